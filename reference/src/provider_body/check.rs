//! The checks on a record from any writer.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::read::{CopySegment, Object, Part, Record, Segment, Text};
use super::spans::Span;
use super::{Copied, Entry, Ledger, MAX_DEPTH, Spans, SpansOf};
use crate::{Bytes, Digest, Error, MAX_BODY};

/// A new record that has passed its checks, for [`Ledger::add`].
pub struct Checked {
    pub(super) entry: Entry,
    pub(super) spans: Spans,
    /// The pieces that it makes known, with their bytes unless those were left out.
    pub(super) pieces: Vec<(Digest, Option<Bytes>)>,
    /// The chain whose tip it becomes.
    pub(super) chain: Option<Vec<u8>>,
}

/// Why a segment that passed its checks still gives no bytes.
#[derive(Clone, Copy)]
enum Gap {
    LeftOut,
    Damage(&'static str),
}

impl Ledger {
    /// Checks a record against the session. `None` if it is a repeat.
    pub fn check(&self, line: Bytes, bases: &SpansOf) -> Result<Option<Checked>, Error> {
        let record = Record::parse(&line).map_err(|why| Error::damaged("a record", why))?;
        let (entry, spans) =
            self.resolve(&line, &record).map_err(|why| Error::damaged_body(&record.id, why))?;
        if self.is_repeat(&entry.id, entry.digest)? {
            if !entry.is_unavailable {
                let mut body = Vec::new();
                spans.assemble(&entry, bases, &mut body)?;
                entry.check_digest(Digest::of(&body))?;
            }
            return Ok(None);
        }
        let mut pieces = Vec::new();
        for part in record.parts.iter().filter(|part| part.k.0 == "data") {
            match (part_bytes(&line, part), Digest::parse(&part.sha256.0)) {
                (Ok(bytes), _) => pieces.push((Digest::of(&bytes), Some(bytes))),
                (Err(Gap::LeftOut), Some(digest)) => pieces.push((digest, None)),
                (Err(_), _) => {}
            }
        }
        let manifest = record.manifest;
        let is_tip = manifest.role.0 == "request" && !manifest.chain.0.is_empty();
        let chain = is_tip.then(|| manifest.chain.0.into_bytes());
        Ok(Some(Checked { entry, spans, pieces, chain }))
    }

    /// Reads the spans of the body at `place` from its record.
    pub fn spans(&self, place: usize) -> Spans {
        let line = &self.entries()[place].record;
        match Record::parse(line).and_then(|record| self.resolve(line, &record)) {
            Ok((_, spans)) => spans,
            Err(_) => Spans::damaged("its record does not read back"),
        }
    }

    fn resolve(&self, line: &Bytes, record: &Record) -> Result<(Entry, Spans), String> {
        let manifest = &record.manifest;
        let digest = Digest::parse(&manifest.sha256.0).ok_or("it has no SHA-256 digest")?;
        let len = manifest.bytes.unwrap_or(0);
        let depth = manifest.depth.unwrap_or(0);
        if len > MAX_BODY {
            return Err(format!("its length of {len} is over the limit"));
        }
        if depth > MAX_DEPTH {
            return Err(format!("its depth of {depth} is over the limit"));
        }
        let parts: Vec<_> = record.parts.iter().map(|part| part_bytes(line, part)).collect();
        let mut spans = Vec::new();
        let mut damage = None;
        let mut is_unavailable = record.is_skeleton;
        let mut has_copy = false;
        for Object(segment) in manifest.segments.iter().flatten() {
            has_copy |= segment.copy.is_some();
            match self.resolve_segment(segment, &parts, depth)? {
                Ok(span) => spans.push(span),
                Err(Gap::LeftOut) => is_unavailable = true,
                Err(Gap::Damage(why)) => damage = Some(why),
            }
        }
        if depth != 0 && !has_copy {
            return Err(format!("it has depth {depth} but copies nothing"));
        }
        let spans = damage.map_or_else(|| Spans::new(spans, len), Spans::damaged);
        let id = record.id.clone();
        Ok((Entry { id, digest, len, depth, record: line.clone(), is_unavailable }, spans))
    }

    /// The outer error refuses the record. The inner one only keeps it from rebuilding.
    fn resolve_segment(
        &self,
        segment: &Segment,
        parts: &[Result<Bytes, Gap>],
        depth: u32,
    ) -> Result<Result<Span, Gap>, String> {
        Ok(match (&segment.copy, segment.part, &*segment.piece.0, &*segment.lit.0) {
            (Some(Object(copy)), None, "", "") => {
                let copy = self.check_copy(copy, depth)?;
                if self.entries()[copy.base].is_unavailable {
                    Err(Gap::LeftOut)
                } else {
                    Ok(Span::Front(copy))
                }
            }
            (None, Some(index), "", "") => {
                let part = parts.get(index).ok_or_else(|| format!("it has no part {index}"))?;
                part.clone().map(Span::Bytes)
            }
            (None, None, "", text) => Ok(Span::Bytes(Bytes::copy_from_slice(text.as_bytes()))),
            (None, None, piece, "") => {
                let known = Digest::parse(piece).and_then(|digest| self.pieces.get(&digest));
                let known =
                    known.ok_or_else(|| format!("no earlier record holds piece {piece:?}"))?;
                known.clone().map(Span::Bytes).ok_or(Gap::LeftOut)
            }
            _ => return Err("a segment is of two kinds at once".into()),
        })
    }

    fn check_copy(&self, copy: &CopySegment, depth: u32) -> Result<Copied, String> {
        let from = &copy.from.0;
        let len = copy.len.unwrap_or(0);
        let Ok(base) = self.find(from) else {
            return Err(format!("no earlier record holds its base {from:?}"));
        };
        let entry = &self.entries()[base];
        if Digest::parse(&copy.sha256.0) != Some(entry.digest) {
            return Err(format!("its copy does not have the digest of {from:?}"));
        }
        if len > entry.len {
            return Err(format!("it copies {len} bytes of {from:?}, which is shorter"));
        }
        if depth != entry.depth + 1 {
            return Err(format!("it has depth {depth} over a base of depth {}", entry.depth));
        }
        Ok(Copied { base, len })
    }
}

/// The bytes that a part stands for.
fn part_bytes(line: &Bytes, part: &Part) -> Result<Bytes, Gap> {
    if part.is_left_out() {
        return Err(Gap::LeftOut);
    }
    let data = part.data.ok_or(Gap::Damage("a part has no data"))?;
    if part.k.0 != "unknown" {
        return Ok(line.slice_ref(data.get().as_bytes()));
    }
    let Text(text) = Text::of(data).ok_or(Gap::Damage("a whole body is not a string"))?;
    match &*part.encoding.0 {
        "" => Ok(text.into()),
        "base64" => match BASE64_STANDARD.decode(text) {
            Ok(bytes) => Ok(bytes.into()),
            Err(_) => Err(Gap::Damage("its base64 is invalid")),
        },
        _ => Err(Gap::Damage("a part has an unknown encoding")),
    }
}

/// Holds a record's own `sha` and `bytes` to its manifest, as SkyWalking's verifier does and its
/// reader does not. Gives the record's id and what is wrong, if anything is.
pub fn check_summary(line: &[u8]) -> Result<(), (String, String)> {
    let Record { id, manifest, summary: (sha, bytes), is_skeleton, .. } =
        Record::parse(line).map_err(|why| (String::new(), why))?;
    if is_skeleton {
        return Ok(());
    }
    if manifest.sha256.0.get(..12) != Some(&sha) {
        return Err((id, format!("its record's own sha, {sha:?}, is not that of its body")));
    }
    if usize::try_from(bytes) != Ok(manifest.bytes.unwrap_or(0)) {
        return Err((
            id,
            format!("its record's own bytes, {bytes}, is not the length of its body"),
        ));
    }
    Ok(())
}
