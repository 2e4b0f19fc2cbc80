//! Spelling a record line, once a cutter has decided what goes in it.

use std::collections::HashMap;
use std::io::Write as _;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::{Chain, Ledger, SCHEMA};
use crate::json::{self, MAX_NESTING, Spelling};
use crate::{Body, Digest};

/// A range of a body that is landed once per session and then named by its digest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Where it lies in its body.
    pub range: Range<usize>,
    /// The digest of those bytes.
    pub digest: Digest,
}

impl Piece {
    /// The piece at `range` of `bytes`.
    pub fn of(bytes: &[u8], range: Range<usize>) -> Self {
        Self { digest: Digest::of(&bytes[range.clone()]), range }
    }
}

/// A front taken from an earlier body.
#[derive(Clone, Copy, Debug)]
pub struct Copied {
    /// The earlier body's place in the [`Ledger`].
    pub base: usize,
    /// How many bytes.
    pub len: usize,
}

/// A cutter's decisions about a body that is a JSON object.
#[derive(Debug, Default)]
pub struct Plan {
    /// The chain whose tip the body becomes.
    pub chain: Option<Chain>,
    /// The front to copy.
    pub copy: Option<Copied>,
    /// The pieces in order. Those that the copy covers may be left out.
    pub pieces: Vec<Piece>,
}

/// Why a body has no pieces and is written whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsplittable {
    /// It is not UTF-8.
    NotUtf8,
    /// It is not one JSON value.
    NotJson,
    /// It is a JSON value, but no object.
    NotObject,
}

/// A record line and what it adds to its session.
pub(super) struct Written {
    pub line: Vec<u8>,
    pub depth: u32,
    /// Each new piece, with its range in the line.
    pub pieces: Vec<Piece>,
}

pub(super) fn record(
    ledger: &Ledger,
    body: &Body,
    digest: Digest,
    plan: Result<Plan, Unsplittable>,
) -> Written {
    let mut record = Record { body, digest, chain: None, line: Vec::new() };
    let reason = match plan {
        Err(Unsplittable::NotUtf8) => "the body is not valid UTF-8".into(),
        Err(Unsplittable::NotJson) => "the body is not valid JSON".into(),
        Err(Unsplittable::NotObject) => "the body is not a JSON object".into(),
        Ok(plan) => {
            record.chain = plan.chain;
            let split = Split::new(ledger, &plan);
            match split.obstacle(body) {
                Some(reason) => reason,
                None => return record.split(ledger, plan.copy, &split),
            }
        }
    };
    record.whole(&reason)
}

/// The pieces after the copy, sorted into known ones and new parts.
struct Split<'a> {
    /// Each piece, with its index among the parts unless it is known.
    uses: Vec<(&'a Piece, Option<usize>)>,
    parts: Vec<&'a Piece>,
}

impl<'a> Split<'a> {
    fn new(ledger: &Ledger, plan: &'a Plan) -> Self {
        let copied = plan.copy.map_or(0, |copy| copy.len);
        let (mut parts, mut indexes) = (Vec::new(), HashMap::new());
        let uses = plan.pieces.iter().filter(|piece| piece.range.start >= copied).map(|piece| {
            let part = (!ledger.holds_piece(piece.digest)).then(|| {
                *indexes.entry(piece.digest).or_insert_with(|| {
                    parts.push(piece);
                    parts.len() - 1
                })
            });
            (piece, part)
        });
        Self { uses: uses.collect(), parts }
    }

    /// Why the original writer could not put these parts in a line, in its own words.
    fn obstacle(&self, body: &Body) -> Option<String> {
        let mut spaces = vec![0; self.parts.len()];
        for (part, spaces) in self.parts.iter().zip(&mut spaces) {
            let bytes = &body.bytes[part.range.clone()];
            if bytes.starts_with(b"\"") {
                continue;
            }
            // A part lies three levels down in its line.
            if json::nesting(bytes) + 3 > MAX_NESTING {
                return Some(
                    "sessiondata: encode record 1: sessiondata: record cannot be encoded: \
                     a part is valid on its own but not inside a record"
                        .into(),
                );
            }
            *spaces = bytes.len() - json::tokens(bytes).map(|token| token.len()).sum::<usize>();
        }
        let lost: usize = self.uses.iter().filter_map(|&(_, part)| Some(spaces[part?])).sum();
        (lost > 0).then(|| {
            format!(
                "the record does not rebuild the body after a round trip: providerbody: \
                 {} rebuilds to {} bytes that do not match its digest",
                body.id,
                body.bytes.len() - lost
            )
        })
    }
}

struct Record<'a> {
    body: &'a Body<'a>,
    digest: Digest,
    chain: Option<Chain>,
    line: Vec<u8>,
}

impl Record<'_> {
    fn split(mut self, ledger: &Ledger, copy: Option<Copied>, split: &Split) -> Written {
        let bytes = self.body.bytes;
        let mut at = copy.map_or(0, |copy| copy.len);
        // Sessions keep their lines, so reserve about what this one needs instead of doubling.
        let total = |pieces: &mut dyn Iterator<Item = &Piece>| pieces.map(|p| p.range.len()).sum();
        let in_pieces: usize = total(&mut split.uses.iter().map(|(piece, _)| *piece));
        let in_parts: usize = total(&mut split.parts.iter().copied());
        let literal = bytes.len() - at - in_pieces;
        self.line.reserve_exact(in_parts + literal * 5 / 4 + split.uses.len() * 90 + 800);

        self.open();
        let mut pieces = Vec::with_capacity(split.parts.len());
        for part in &split.parts {
            let range = self.data_part(|record| record.raw(&bytes[part.range.clone()]));
            pieces.push(Piece { range, digest: part.digest });
            self.raw(",");
        }
        let base = copy.map(|copy| (&ledger.entries()[copy.base], copy.len));
        let depth = base.map_or(0, |(base, _)| base.depth + 1);
        self.close(depth, "", |record| {
            if let Some((base, len)) = base {
                record.text(r#"{"copy":{"from":"#, &base.id);
                record.digits(r#","sha256":"#, &base.digest.hex());
                record.number(r#","len":"#, len);
                record.raw("}},");
            }
            for (piece, part) in &split.uses {
                record.literal(&bytes[at..piece.range.start]);
                match part {
                    Some(index) => record.number(r#"{"part":"#, *index),
                    None => record.digits(r#"{"piece":"#, &piece.digest.hex()),
                }
                record.raw("},");
                at = piece.range.end;
            }
            record.literal(&bytes[at..]);
            record.line.pop();
        });
        Written { line: self.line, depth, pieces }
    }

    fn whole(mut self, reason: &str) -> Written {
        let bytes = self.body.bytes;
        self.open();
        self.text(r#"{"k":"unknown","text":"#, reason);
        if str::from_utf8(bytes).is_ok() {
            self.raw(r#","data":"#);
            Spelling::Guarded.write(bytes, &mut self.line);
        } else {
            self.digits(r#","data":"#, BASE64_STANDARD.encode(bytes).as_bytes());
            self.raw(r#","encoding":"base64""#);
        }
        self.raw(r#","state":"available""#);
        if !bytes.is_empty() {
            self.number(r#","bytes":"#, bytes.len());
        }
        self.raw("},");
        self.close(0, reason, |record| record.raw(r#"{"part":0}"#));
        Written { line: self.line, depth: 0, pieces: Vec::new() }
    }

    /// Everything before the first part.
    fn open(&mut self) {
        let Body { id, labels, bytes } = *self.body;
        self.digits(r#"{"ord":1,"off":0,"sha":"#, &self.digest.hex()[..12]);
        self.number(r#","bytes":"#, bytes.len());
        self.text(r#","id":"#, id);
        if matches!(&*labels.role, "request" | "response") {
            self.optional(r#","call":"#, &labels.keys.call);
        }
        if labels.role == "request" {
            self.optional(r#","run":"#, &labels.keys.run);
        }
        self.optional(r#","model":"#, &labels.keys.model);
        self.raw(r#","parts":["#);
    }

    /// The manifest part and the end of the line.
    fn close(&mut self, depth: u32, why: &str, segments: impl FnOnce(&mut Self)) {
        let Body { labels, bytes, .. } = *self.body;
        self.data_part(|record| {
            record.text(r#"{"schema":"#, SCHEMA);
            record.text(r#","role":"#, &labels.role);
            record.text(r#","src":"#, &labels.src);
            record.digits(r#","sha256":"#, &record.digest.hex());
            record.number(r#","bytes":"#, bytes.len());
            record.number(r#","depth":"#, depth as usize);
            if let Some(chain) = record.chain {
                record.digits(r#","chain":"#, chain.digits());
            }
            record.optional(r#","why":"#, why);
            record.optional(r#","model":"#, &labels.keys.model);
            record.optional(r#","session":"#, &labels.keys.session);
            record.optional(r#","run":"#, &labels.keys.run);
            record.optional(r#","call":"#, &labels.keys.call);
            record.optional(r#","request":"#, &labels.keys.request);
            record.optional(r#","previous_request":"#, &labels.keys.previous_request);
            record.raw(r#","segments":["#);
            segments(record);
            record.raw("]}");
        });
        self.raw("]}");
    }

    /// Writes a `data` part, and returns where its data lies in the line.
    fn data_part(&mut self, data: impl FnOnce(&mut Self)) -> Range<usize> {
        self.raw(r#"{"k":"data","data":"#);
        let start = self.line.len();
        data(self);
        let range = start..self.line.len();
        self.number(r#","state":"available","bytes":"#, range.len());
        self.raw("}");
        range
    }

    fn literal(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.text(r#"{"lit":"#, bytes);
            self.raw("},");
        }
    }

    fn optional(&mut self, key: &str, text: &str) {
        if !text.is_empty() {
            self.text(key, text);
        }
    }

    fn text(&mut self, key: &str, text: impl AsRef<[u8]>) {
        self.raw(key);
        Spelling::Plain.write(text.as_ref(), &mut self.line);
    }

    /// A string that is known to need no escapes.
    fn digits(&mut self, key: &str, digits: &[u8]) {
        for bytes in [key.as_bytes(), b"\"", digits, b"\""] {
            self.raw(bytes);
        }
    }

    fn number(&mut self, key: &str, number: usize) {
        write!(self.line, "{key}{number}").expect("a Vec takes all bytes");
    }

    fn raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.line.extend_from_slice(bytes.as_ref());
    }
}
