//! A session to play, and its form as a vector file.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bodycut_reference::{Body, Bytes, Labels};
use serde::{Deserialize, Serialize};

/// The steps of one session.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script(pub Vec<Step>);

/// One thing that happens to a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// A body arrives. A vector also says what the reference answers.
    Cut(Input, Option<Expected>),
    /// A legal `provider_body/1` record from another writer arrives.
    Add {
        /// The id in the record.
        id: String,
        /// The record line.
        record: Bytes,
        /// What it rebuilds to, or `None` if it is unavailable.
        body: Option<Bytes>,
    },
    /// Something goes wrong.
    Fault(Fault),
}

/// A body that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// Its id.
    pub id: String,
    /// Its labels.
    pub labels: Labels,
    /// Its bytes.
    pub bytes: Bytes,
}

impl Input {
    /// A body with a role and no other labels.
    pub fn new(id: impl ToString, role: &str, bytes: impl Into<Bytes>) -> Self {
        Self { id: id.to_string(), labels: Labels::new(role, ""), bytes: bytes.into() }
    }

    /// As a cutter takes it.
    pub fn body(&self) -> Body<'_> {
        Body { id: &self.id, labels: &self.labels, bytes: &self.bytes }
    }
}

/// The reference's answer to a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expected {
    /// This record.
    Record(Bytes),
    /// A repeat.
    Repeat,
    /// A refusal of this kind.
    Refused(String),
}

/// What can go wrong. Numbers are taken modulo what exists, so any fault fits any session.
///
/// A *file* is the records landed between two restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, arbitrary::Arbitrary)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The cutter stops, and a new one reads all landed records.
    Restart,
    /// A landed record is added again.
    Redeliver {
        /// Which one.
        record: u16,
    },
    /// The newest file loses its end for good, and a new cutter goes on from what is left.
    CutShort {
        /// How many of its bytes remain.
        keep: u32,
    },
    /// A new cutter reads the records with one byte changed. Then a restart reads the good ones.
    Flip {
        /// Which record.
        record: u16,
        /// Which of its bytes.
        byte: u32,
        /// Which bit of that.
        bit: u8,
    },
    /// A new cutter reads all files but one. Then a restart reads them all.
    LoseFile {
        /// Which one.
        file: u16,
    },
}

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
        let decoded = self.body_b64.map(|text| BASE64_STANDARD.decode(text)).transpose();
        let decoded = decoded.map_err(|error| format!("body_b64 is not base64: {error}"))?;
        Ok(decoded.map(Bytes::from).or(self.body.map(Bytes::from)))
    }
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
    add: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repeat: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Script {
    /// Reads a vector file. An error names the line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines = text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty());
        let steps = lines
            .map(|(at, line)| Step::parse(line).map_err(|why| format!("line {}: {why}", at + 1)));
        steps.collect::<Result<_, _>>().map(Self)
    }

    /// The script as a vector file.
    pub fn to_vector(&self) -> String {
        self.0
            .iter()
            .map(|step| serde_json::to_string(&step.line()).expect("plain data") + "\n")
            .collect()
    }
}

impl Step {
    fn parse(line: &str) -> Result<Self, String> {
        let line: Line = serde_json::from_str(line).map_err(|error| error.to_string())?;
        if let Some(fault) = line.fault {
            return Ok(Self::Fault(fault));
        }
        let (id, body) = (line.id.ok_or("it has no id")?, line.body.into_bytes()?);
        if let Some(record) = line.add {
            return Ok(Self::Add { id, record: record.into(), body });
        }
        let labels = line.labels.ok_or("its role, src or keys have the wrong type")?;
        let bytes = body.ok_or("it has neither body nor body_b64")?;
        let expected = (line.record.map(|record| Expected::Record(record.into())))
            .or(line.error.map(|text| Expected::Refused(refusal_kind(text))))
            .or(line.repeat.filter(|&repeat| repeat).map(|_| Expected::Repeat));
        Ok(Self::Cut(Input { id, labels, bytes }, expected))
    }

    fn line(&self) -> Line {
        let text = |record: &Bytes| Some(String::from_utf8_lossy(record).into_owned());
        let mut line = Line::default();
        match self {
            Self::Fault(fault) => line.fault = Some(*fault),
            Self::Add { id, record, body } => {
                (line.id, line.add) = (Some(id.clone()), text(record));
                line.body = body.as_deref().map(BodyText::new).unwrap_or_default();
            }
            Self::Cut(Input { id, labels, bytes }, expected) => {
                (line.id, line.labels, line.body) =
                    (Some(id.clone()), Some(labels.clone()), BodyText::new(bytes));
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
