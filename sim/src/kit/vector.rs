//! A case as a vector file: one JSON object for each step.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bodycut_reference::{Bytes, Digest, Labels};
use serde::{Deserialize, Serialize};

use super::recipe::Ingredient;
use super::{Case, Expected, Fault, Input, PROFILES, Reading, Recipe, Rule, Script, Step};

/// Bytes as a vector or an adapter spells them: as text, or else in base64.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct BodyText {
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_b64: Option<String>,
}

impl BodyText {
    fn new(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self { body: Some(text.into()), body_b64: None },
            Err(_) => Self { body: None, body_b64: Some(BASE64_STANDARD.encode(bytes)) },
        }
    }

    pub fn into_bytes(self) -> Result<Option<Bytes>, String> {
        let Some(encoded) = self.body_b64 else { return Ok(self.body.map(Bytes::from)) };
        match BASE64_STANDARD.decode(encoded) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error) => Err(format!("body_b64 is not base64: {error}")),
        }
    }
}

/// The optional first line.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<Fault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(flatten)]
    labels: Option<Labels>,
    #[serde(flatten)]
    body: BodyText,
    #[serde(skip_serializing_if = "Option::is_none")]
    recipe: Option<Vec<Ingredient>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bodies: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    add: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    records_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repeat: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rebuild_error: Option<String>,
}

impl Case {
    /// Reads a vector file. An error names the line.
    pub fn vector(file_name: &str, text: &str) -> Result<Self, String> {
        let name = file_name.strip_suffix(".jsonl").unwrap_or(file_name);
        let mut case = Self::new(Rule::Vectors, name, Vec::new());
        for (index, line) in text.lines().enumerate() {
            if !line.trim().is_empty() {
                case.read_line(line).map_err(|why| format!("line {}: {why}", index + 1))?;
            }
        }
        Ok(case)
    }

    fn read_line(&mut self, line: &str) -> Result<(), String> {
        if self.script.0.is_empty()
            && let Ok(Header { rule, profile }) = serde_json::from_str(line)
        {
            self.rule = rule.parse().map_err(|_| format!("there is no rule {rule:?}"))?;
            if let Some(profile) = profile {
                let known = PROFILES.iter().find(|(name, _)| *name == profile);
                self.profile = known.ok_or(format!("there is no profile {profile:?}"))?.1;
            }
            return Ok(());
        }
        let line: Line = serde_json::from_str(line).map_err(|error| error.to_string())?;
        self.script.0.push(line.into_step()?);
        Ok(())
    }

    /// The case as a vector file.
    pub fn to_vector(&self) -> String {
        let profile = PROFILES.iter().find(|(_, profile)| *profile == self.profile);
        let header = Header {
            rule: self.rule.to_string(),
            profile: profile.map(|(name, _)| (*name).into()),
        };
        serde_json::to_string(&header).expect("plain data") + "\n" + &self.script.to_vector()
    }
}

impl Script {
    /// The steps as lines of a vector file.
    pub fn to_vector(&self) -> String {
        let line = |step| serde_json::to_string(&Line::of(step)).expect("plain data") + "\n";
        self.0.iter().map(line).collect()
    }
}

impl Line {
    fn into_step(self) -> Result<Step, String> {
        if let Some(fault) = self.fault {
            return Ok(Step::Fault(fault));
        }
        let id = self.id.ok_or("it has no id")?;
        let body = self.body.into_bytes()?;
        let is_repeat = self.repeat == Some(true);
        if let Some(record) = self.add {
            let reading = match (self.error, body) {
                (Some(kind), _) => Reading::Refused(kind),
                _ if is_repeat => Reading::Repeat,
                (None, Some(body)) => Reading::Body(body),
                (None, None) => Reading::NoBody(self.rebuild_error.unwrap_or("unavailable".into())),
            };
            return Ok(Step::Add { id, record: record.into(), reading });
        }
        let labels = self.labels.ok_or("its role, src or keys have the wrong type")?;
        if let Some(pieces) = self.recipe {
            let records = match self.records_sha256 {
                Some(text) => Some(Digest::parse(&text).ok_or("its records_sha256 is no digest")?),
                None => None,
            };
            let recipe = Recipe { id, labels, pieces, bodies: self.bodies.unwrap_or(1), records };
            recipe.check()?;
            return Ok(Step::Recipe(recipe));
        }
        let bytes = body.ok_or("it has no body, body_b64 or recipe")?;
        let expected = match (self.record, self.error) {
            (Some(record), _) => Some(Expected::Record(record.into())),
            (None, Some(text)) => Some(Expected::Refused(refusal_kind(text))),
            (None, None) => is_repeat.then_some(Expected::Repeat),
        };
        Ok(Step::Cut(Input { id, labels, bytes }, expected))
    }

    fn of(step: &Step) -> Self {
        let text = |record: &Bytes| Some(String::from_utf8_lossy(record).into_owned());
        let mut line = Self::default();
        match step {
            Step::Fault(fault) => line.fault = Some(*fault),
            Step::Add { id, record, reading } => {
                line.id = Some(id.clone());
                line.add = text(record);
                match reading {
                    Reading::Body(body) => line.body = BodyText::new(body),
                    Reading::NoBody(kind) => line.rebuild_error = Some(kind.clone()),
                    Reading::Repeat => line.repeat = Some(true),
                    Reading::Refused(kind) => line.error = Some(kind.clone()),
                }
            }
            Step::Recipe(recipe) => {
                line.id = Some(recipe.id.clone());
                line.labels = Some(recipe.labels.clone());
                line.recipe = Some(recipe.pieces.clone());
                line.bodies = Some(recipe.bodies);
                line.records_sha256 = recipe.records.map(|digest| digest.to_string());
            }
            Step::Cut(input, expected) => {
                line.id = Some(input.id.clone());
                line.labels = Some(input.labels.clone());
                line.body = BodyText::new(&input.bytes);
                match expected {
                    Some(Expected::Record(record)) => line.record = text(record),
                    Some(Expected::Repeat) => line.repeat = Some(true),
                    Some(Expected::Refused(kind)) => line.error = Some(kind.clone()),
                    None => {}
                }
            }
        }
        line
    }
}

/// The golden vectors hold the original's sentences. Ours hold the kind itself.
fn refusal_kind(text: String) -> String {
    let kinds = [
        ("is held with digest", "conflict"),
        ("without an id", "empty_id"),
        (" claims ", "too_large"),
    ];
    kinds.iter().find(|(words, _)| text.contains(words)).map_or(text, |(_, kind)| (*kind).into())
}
