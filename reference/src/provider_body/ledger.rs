//! What a session remembers: its records, checked against each other, and how they rebuild.

use std::collections::HashMap;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::read::{CopySegment, Part, Record, Text};
use super::{Chain, Copied, MAX_CANDIDATES, MAX_DEPTH, MAX_TIPS, Plan, Unsplittable, write};
use crate::{Added, Body, Bytes, Digest, Error, Labels, MAX_BODY};

/// A session's records, known pieces and tips.
#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    by_id: HashMap<String, usize>,
    /// `None` for a piece whose first holder left its bytes out.
    pieces: HashMap<Digest, Option<Bytes>>,
    /// Chain names with their latest entry, oldest first.
    tips: Vec<(Vec<u8>, usize)>,
}

/// One body of a session.
pub struct Entry {
    /// The body's id.
    pub id: String,
    /// The body's digest.
    pub digest: Digest,
    /// The body's length.
    pub len: usize,
    /// How many copies lie behind it.
    pub depth: u32,
    /// The record line, without a line feed.
    pub record: Bytes,
    /// Read from `record` when first needed.
    spans: OnceLock<Result<Vec<Span>, Gap>>,
}

impl Entry {
    /// The labels that the record carries.
    pub fn labels(&self) -> Labels {
        Record::parse(&self.record).map(Record::into_labels).unwrap_or_default()
    }
}

/// A stretch of a body that is not empty.
enum Span {
    Bytes(Bytes),
    Front(Copied),
}

impl Span {
    fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Front(copy) => copy.len,
        }
    }
}

/// Why a record that passed its checks still does not rebuild.
#[derive(Clone, Copy)]
enum Gap {
    LeftOut,
    Damage(&'static str),
}

impl Ledger {
    /// The bodies, in the order they were landed.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The place of the body called `id`.
    pub fn find(&self, id: &str) -> Result<usize, Error> {
        self.by_id.get(id).copied().ok_or_else(|| Error::NotFound { id: id.into() })
    }

    /// Whether `id` is held with this digest. Held with another, it is a conflict.
    pub fn is_repeat(&self, id: &str, digest: Digest) -> Result<bool, Error> {
        match self.by_id.get(id) {
            Some(&held) if self.entries[held].digest != digest => {
                Err(Error::Conflict { id: id.into() })
            }
            held => Ok(held.is_some()),
        }
    }

    /// A piece that was left out does not count, or a new body would be unavailable from the start.
    pub(super) fn holds_piece(&self, digest: Digest) -> bool {
        matches!(self.pieces.get(&digest), Some(Some(_)))
    }

    /// The places of the tips to try as a base: the chain's own, then the newest of the others.
    pub fn candidates(&self, chain: Chain) -> Vec<usize> {
        let own = self.tips.iter().filter(|(name, _)| name == chain.digits());
        let others = self.tips.iter().rev().filter(|(name, _)| name != chain.digits());
        own.chain(others).take(MAX_CANDIDATES).map(|&(_, entry)| entry).collect()
    }

    /// Writes and remembers the record of a body whose id is new.
    pub fn land(&mut self, body: &Body, digest: Digest, plan: Result<Plan, Unsplittable>) -> Bytes {
        let chain = plan.as_ref().ok().and_then(|plan| plan.chain);
        let write::Written { line, depth, pieces } = write::record(self, body, digest, plan);
        let record = Bytes::from(line);
        for piece in pieces {
            self.pieces.entry(piece.digest).or_insert_with(|| Some(record.slice(piece.range)));
        }
        let (id, len, spans) = (body.id.into(), body.bytes.len(), OnceLock::new());
        let entry = Entry { id, digest, len, depth, record: record.clone(), spans };
        self.push(entry, chain.as_ref().map(Chain::digits));
        record
    }

    /// Checks and remembers a record from any writer.
    pub fn add(&mut self, line: Bytes) -> Result<Added, Error> {
        let record = Record::parse(&line).map_err(|why| Error::damaged("a record", why))?;
        let entry =
            self.check(&line, &record).map_err(|why| Error::damaged_body(&record.id, why))?;
        if self.is_repeat(&entry.id, entry.digest)? {
            return match self.rebuild_entry(&entry, &mut Vec::new()) {
                Ok(()) | Err(Error::Unavailable { .. }) => Ok(Added::Repeat),
                Err(damage) => Err(damage),
            };
        }
        for part in record.parts.iter().filter(|part| part.k.0 == "data") {
            if part.is_left_out() {
                if let Some(digest) = Digest::parse(&part.sha256.0) {
                    self.pieces.entry(digest).or_insert(None);
                }
            } else if let Ok(bytes) = part_bytes(&line, part) {
                self.pieces.entry(Digest::of(&bytes)).or_insert(Some(bytes));
            }
        }
        let chain = record.manifest.chain.0.as_bytes();
        let is_tip = record.manifest.role.0 == "request" && !chain.is_empty();
        self.push(entry, is_tip.then_some(chain));
        Ok(Added::New)
    }

    fn push(&mut self, entry: Entry, chain: Option<&[u8]>) {
        let place = self.entries.len();
        if let Some(chain) = chain {
            self.tips.retain(|(name, _)| name != chain);
            self.tips.push((chain.into(), place));
            if self.tips.len() > MAX_TIPS {
                self.tips.remove(0);
            }
        }
        self.by_id.insert(entry.id.clone(), place);
        self.entries.push(entry);
    }

    /// Makes the record checks, and resolves each segment to the bytes or the body that it names.
    fn check(&self, line: &Bytes, record: &Record) -> Result<Entry, String> {
        let manifest = &record.manifest;
        let digest = Digest::parse(&manifest.sha256.0).ok_or("it has no SHA-256 digest")?;
        let (len, depth) = (manifest.bytes.unwrap_or(0), manifest.depth.unwrap_or(0));
        if len > MAX_BODY || depth > MAX_DEPTH {
            return Err(format!("its length of {len} or its depth of {depth} is over the limit"));
        }
        let parts: Vec<_> = record.parts.iter().map(|part| part_bytes(line, part)).collect();
        let mut spans = Vec::new();
        let segments = || manifest.segments.iter().flatten().flatten();
        for segment in segments() {
            spans.push(match (&segment.copy, segment.part, &*segment.piece.0, &*segment.lit.0) {
                (Some(copy), None, "", "") => {
                    let copy = self.check_copy(copy, depth)?;
                    // A body that does not rebuild has no front to give, however short.
                    match self.entries[copy.base].spans.get() {
                        Some(Err(gap)) => Err(*gap),
                        _ => Ok(Span::Front(copy)),
                    }
                }
                (None, Some(index), "", "") => parts
                    .get(index)
                    .ok_or(format!("it has no part {index}"))?
                    .clone()
                    .map(Span::Bytes),
                (None, None, "", text) => Ok(Span::Bytes(Bytes::copy_from_slice(text.as_bytes()))),
                (None, None, piece, "") => {
                    let known = Digest::parse(piece).and_then(|digest| self.pieces.get(&digest));
                    let known = known.ok_or(format!("no earlier record holds piece {piece:?}"))?;
                    known.clone().map(Span::Bytes).ok_or(Gap::LeftOut)
                }
                _ => return Err("a segment is of two kinds at once".into()),
            });
        }
        if depth != 0 && segments().all(|segment| segment.copy.is_none()) {
            return Err(format!("it has depth {depth} but copies nothing"));
        }
        let spans = spans.into_iter().collect::<Result<Vec<_>, _>>().and_then(|mut spans| {
            // With no empty span and no false length, rebuilding takes time in step with its output.
            spans.retain(|span| span.len() > 0);
            let adds_up = spans.iter().map(Span::len).sum::<usize>() == len;
            adds_up.then_some(spans).ok_or(Gap::Damage("its segments do not add up to its length"))
        });
        let spans = OnceLock::from(if record.is_skeleton { Err(Gap::LeftOut) } else { spans });
        Ok(Entry { id: record.id.clone(), digest, len, depth, record: line.clone(), spans })
    }

    fn check_copy(&self, copy: &CopySegment, depth: u32) -> Result<Copied, String> {
        let (from, len) = (&copy.from.0, copy.len.unwrap_or(0));
        let base =
            self.find(from).map_err(|_| format!("no earlier record holds its base {from:?}"))?;
        let entry = &self.entries[base];
        let fits = Digest::parse(&copy.sha256.0) == Some(entry.digest)
            && len <= entry.len
            && depth == entry.depth + 1;
        fits.then_some(Copied { base, len })
            .ok_or_else(|| format!("its copy does not fit the digest, length or depth of {from:?}"))
    }

    /// Replaces the contents of `out` with the body at `place`, checked against its digest.
    pub fn rebuild(&self, place: usize, out: &mut Vec<u8>) -> Result<(), Error> {
        self.rebuild_entry(&self.entries[place], out)
    }

    fn rebuild_entry(&self, entry: &Entry, out: &mut Vec<u8>) -> Result<(), Error> {
        self.assemble(entry, out, Digest::of)
    }

    /// [`rebuild`](Self::rebuild) for a caller with a faster way to the digest of the result.
    pub fn assemble(
        &self,
        entry: &Entry,
        out: &mut Vec<u8>,
        digest_of: impl FnOnce(&[u8]) -> Digest,
    ) -> Result<(), Error> {
        out.clear();
        let gap = match self.append_front(entry, entry.len, out) {
            Ok(()) if digest_of(out) == entry.digest => return Ok(()),
            Ok(()) => Gap::Damage("it does not match its digest"),
            Err(gap) => gap,
        };
        out.clear();
        Err(match gap {
            Gap::LeftOut => Error::Unavailable { id: entry.id.clone() },
            Gap::Damage(why) => Error::damaged_body(&entry.id, why),
        })
    }

    fn append_front(&self, entry: &Entry, len: usize, out: &mut Vec<u8>) -> Result<(), Gap> {
        let spans = entry.spans.get_or_init(|| {
            let read =
                Record::parse(&entry.record).and_then(|read| self.check(&entry.record, &read));
            let spans = read.ok().and_then(|read| read.spans.into_inner());
            spans.unwrap_or(Err(Gap::Damage("its record does not read back")))
        });
        let end = out.len() + len;
        for span in spans.as_ref().map_err(|gap| *gap)? {
            let wanted = span.len().min(end - out.len());
            match span {
                _ if wanted == 0 => break,
                Span::Bytes(bytes) => out.extend_from_slice(&bytes[..wanted]),
                Span::Front(copy) => self.append_front(&self.entries[copy.base], wanted, out)?,
            }
        }
        Ok(())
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
        "base64" => BASE64_STANDARD
            .decode(text)
            .map(Bytes::from)
            .or(Err(Gap::Damage("its base64 is invalid"))),
        _ => Err(Gap::Damage("a part has an unknown encoding")),
    }
}
