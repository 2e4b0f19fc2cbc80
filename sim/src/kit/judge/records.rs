//! What must hold of a record that the subject has just written.

use std::collections::HashMap;

use bodycut_reference::json::{self, Spelling};
use bodycut_reference::provider_body::{Layout, MAX_DEPTH, MAX_SERVED_NESTING};
use bodycut_reference::{Bytes, Digest, Error};

use super::{Judge, Verdict, refused};
use crate::kit::fields::{self, Fields, Mismatch};
use crate::kit::{Answer, Input, Invariant};

impl Judge<'_> {
    pub(super) fn check_exact(&self, input: &Input, expected: &Answer, got: &Answer) -> Verdict {
        let what = format!("cutting {}", super::quoted(&input.id));
        let (Answer::Record(expected), Answer::Record(got)) = (expected, got) else {
            return self.same(Invariant::EqualsReference, &what, expected, got);
        };
        let Some(Mismatch { field, rule, detail }) = fields::mismatch(expected, got, &input.bytes)
        else {
            return Ok(());
        };
        let detail = format!("{what}: {field} differs (see rule {rule}):{detail}");
        let cause = format!("{field} {rule}");
        let mut failure = self.failure(Invariant::EqualsReference, &cause, detail);
        failure.field = Some((field, rule));
        Err(failure)
    }

    /// The worst body for `provider_body/1` is a list of one-digit tools, at 45 times its size.
    pub(super) fn check_size(&mut self, input: &Input, record: &[u8]) -> Verdict {
        self.longest_id = self.longest_id.max(input.id.len());
        let labels = serde_json::to_string(&input.labels).map_or(0, |text| text.len());
        let bound = 48 * (input.bytes.len() + self.longest_id) + 4 * labels + 1024;
        if record.len() <= bound {
            return Ok(());
        }
        let id = super::quoted(&input.id);
        let detail = format!("the record of {id} has {} bytes, over {bound}", record.len());
        Err(self.failure(Invariant::SizeBound, "", detail))
    }

    /// Gives the record to the plain reader, and returns what rebuilding it must answer.
    pub(super) fn check_readable(&mut self, input: &Input, record: &Bytes) -> Verdict<Answer> {
        let what = format!("the plain reader, given the record of {}", super::quoted(&input.id));
        let is_provider_body = self.standard.level.is_provider_body();
        if is_provider_body && record.contains(&b'\n') {
            let detail = format!("{what}, says: it is not one line");
            return Err(self.failure(Invariant::BackwardReferences, "lines", detail));
        }
        let mut rebuilt = Answer::Body(input.bytes.clone());
        let mut read = self.reader.add(record.clone()).and_then(|_| self.reader.rebuilt(&input.id));
        if let Err(Error::Unavailable { .. }) = read {
            let id = format!("\0restored {}", self.model.len());
            if let Some(restored) = restore(&id, record, &input.bytes) {
                read = self.reader.add(restored.into()).and_then(|_| self.reader.rebuilt(&id));
                rebuilt = refused("unavailable");
            }
        }
        match read {
            Ok(body) => {
                let sent = Answer::Body(input.bytes.clone());
                self.same(Invariant::RoundTrip, &what, &sent, &Answer::Body(body.into()))?;
                Ok(rebuilt)
            }
            Err(error) => {
                let is_too_deep = is_provider_body && claimed_depth(record) > Some(MAX_DEPTH);
                let invariant =
                    if is_too_deep { Invariant::DepthBound } else { Invariant::BackwardReferences };
                let cause = match &error {
                    Error::Damaged { why, .. } => why.split('"').next().unwrap_or_default(),
                    other => other.kind(),
                };
                Err(self.failure(invariant, cause, format!("{what}, says: {error}")))
            }
        }
    }
}

fn claimed_depth(record: &[u8]) -> Option<u32> {
    fields::get(&Fields::of(record)?.manifest, "depth")?.parse().ok()
}

/// The record under another id, with the bytes put back that a writer may leave out: those of a
/// piece too deep for a line, and of a piece that an earlier record left out.
fn restore(id: &str, record: &[u8], body: &[u8]) -> Option<String> {
    let Fields { parts, mut manifest, segments, .. } = Fields::of(record)?;
    let mut pieces = HashMap::new();
    for piece in Layout::of(body).ok()?.pieces {
        pieces.insert(piece.digest, str::from_utf8(&body[piece.range]).ok()?);
    }
    let named = |members, key| pieces.get(&Digest::parse(&fields::text(members, key)?)?).copied();
    let mut restored = Vec::new();
    for segment in &segments {
        let index = fields::get(segment, "part").and_then(|index| index.parse::<usize>().ok());
        let left_out = index.and_then(|index| named(parts.get(index)?, "sha256"));
        let too_deep =
            left_out.filter(|piece| json::nesting(piece.as_bytes()) > MAX_SERVED_NESTING);
        restored.push(match too_deep.or_else(|| named(segment, "piece")) {
            Some(piece) => format!(r#"{{"lit":{}}}"#, Spelling::Plain.quote(piece)),
            None => serde_json::to_string(segment).ok()?,
        });
    }
    let segments = format!("[{}]", restored.join(","));
    manifest.insert("segments".into(), serde_json::from_str(&segments).ok()?);
    let mut spelled = String::new();
    for part in &parts {
        spelled += &(serde_json::to_string(part).ok()? + ",");
    }
    let (id, manifest) = (Spelling::Plain.quote(id), serde_json::to_string(&manifest).ok()?);
    Some(format!(r#"{{"id":{id},"parts":[{spelled}{{"k":"data","data":{manifest}}}]}}"#))
}
