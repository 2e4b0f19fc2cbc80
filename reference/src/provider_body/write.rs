//! Spelling a record line, once a cutter has decided what goes in it.

use std::collections::HashMap;
use std::io::Write as _;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::{Chain, Ledger, MAX_SERVED_NESTING, Profile, SCHEMA};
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

/// What a record adds to its session.
#[derive(Default)]
pub(super) struct Written {
    pub depth: u32,
    /// Each new piece, with its range in the line unless it was left out.
    pub pieces: Vec<(Digest, Option<Range<usize>>)>,
    pub is_unavailable: bool,
}

/// Replaces the contents of `line` with the body's record.
pub(super) fn record(
    ledger: &Ledger,
    body: &Body,
    digest: Digest,
    plan: Result<Plan, Unsplittable>,
    line: &mut Vec<u8>,
) -> Written {
    line.clear();
    let mut record = Record { profile: ledger.profile, body, digest, chain: None, line };
    let reason = match plan {
        Err(Unsplittable::NotUtf8) => "the body is not valid UTF-8".into(),
        Err(Unsplittable::NotJson) => "the body is not valid JSON".into(),
        Err(Unsplittable::NotObject) => "the body is not a JSON object".into(),
        Ok(plan) => {
            record.chain = plan.chain;
            let split = Split::new(ledger, body, &plan);
            match split.obstacle(ledger.profile, body) {
                Some(reason) => reason,
                None => return record.split(ledger, plan.copy, &split),
            }
        }
    };
    record.whole(&reason)
}

/// The pieces after the copy, sorted into known ones and new parts.
#[derive(Default)]
struct Split<'a> {
    /// Each piece, with its index among the parts unless it is known.
    uses: Vec<(&'a Piece, Option<usize>)>,
    parts: Vec<NewPart<'a>>,
    is_unavailable: bool,
}

struct NewPart<'a> {
    bytes: &'a [u8],
    digest: Digest,
    nesting: usize,
    /// How many of its bytes are whitespace outside strings.
    spaces: usize,
    is_left_out: bool,
}

impl<'a> NewPart<'a> {
    fn new(profile: Profile, body: &Body<'a>, piece: &Piece) -> Self {
        let bytes = &body.bytes[piece.range.clone()];
        let (mut nesting, mut spaces) = (0, 0);
        if !bytes.starts_with(b"\"") {
            nesting = json::nesting(bytes);
            spaces = bytes.len() - json::tokens(bytes).map(|token| token.len()).sum::<usize>();
        }
        let is_left_out = profile == Profile::Current && nesting > MAX_SERVED_NESTING;
        Self { bytes, digest: piece.digest, nesting, spaces, is_left_out }
    }
}

impl<'a> Split<'a> {
    fn new(ledger: &Ledger, body: &Body<'a>, plan: &'a Plan) -> Self {
        let copied = plan.copy.map_or(0, |copy| copy.len);
        let mut split = Self::default();
        let mut indexes = HashMap::new();
        for piece in plan.pieces.iter().filter(|piece| piece.range.start >= copied) {
            let index = match ledger.pieces.get(&piece.digest) {
                Some(Some(_)) => None,
                Some(None) if ledger.profile == Profile::Current => {
                    split.is_unavailable = true;
                    None
                }
                _ => Some(*indexes.entry(piece.digest).or_insert(split.parts.len())),
            };
            if index == Some(split.parts.len()) {
                let part = NewPart::new(ledger.profile, body, piece);
                split.is_unavailable |= part.is_left_out;
                split.parts.push(part);
            }
            split.uses.push((piece, index));
        }
        split
    }

    /// Why these parts cannot go in a line, in the original writer's words where it has some.
    fn obstacle(&self, profile: Profile, body: &Body) -> Option<String> {
        let kept = self.parts.iter().filter(|part| !part.is_left_out);
        let nesting = kept.map(|part| part.nesting).max().unwrap_or(0);
        // A part lies three levels down in its line.
        if nesting + 3 > MAX_NESTING {
            return Some(
                "sessiondata: encode record 1: sessiondata: record cannot be encoded: \
                 a part is valid on its own but not inside a record"
                    .into(),
            );
        }
        let named = self.uses.iter().filter_map(|&(_, index)| Some(&self.parts[index?]));
        let lost: usize = named.filter(|part| !part.is_left_out).map(|part| part.spaces).sum();
        if lost > 0 {
            return Some(format!(
                "the record does not rebuild the body after a round trip: providerbody: \
                 {} rebuilds to {} bytes that do not match its digest",
                body.id,
                body.bytes.len() - lost
            ));
        }
        if profile == Profile::Served && nesting > MAX_SERVED_NESTING {
            return Some(format!("a part nests more than {MAX_SERVED_NESTING} deep"));
        }
        None
    }
}

struct Record<'a> {
    profile: Profile,
    body: &'a Body<'a>,
    digest: Digest,
    chain: Option<Chain>,
    line: &'a mut Vec<u8>,
}

impl Record<'_> {
    fn split(mut self, ledger: &Ledger, copy: Option<Copied>, split: &Split) -> Written {
        let bytes = self.body.bytes;
        let mut at = copy.map_or(0, |copy| copy.len);
        self.open();
        let mut pieces = Vec::new();
        for part in &split.parts {
            if part.is_left_out {
                self.number(r#"{"k":"data","state":"too_large","bytes":"#, part.bytes.len());
                self.digits(r#","sha256":"#, &part.digest.hex());
                self.raw("}");
                pieces.push((part.digest, None));
            } else {
                let range = self.data_part(|record| record.raw(part.bytes));
                pieces.push((part.digest, Some(range)));
            }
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
        Written { depth, pieces, is_unavailable: split.is_unavailable }
    }

    fn whole(mut self, reason: &str) -> Written {
        let bytes = self.body.bytes;
        self.open();
        self.text(r#"{"k":"unknown","text":"#, reason);
        if str::from_utf8(bytes).is_ok() {
            self.raw(r#","data":"#);
            Spelling::Guarded.write(bytes, self.line);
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
        Written::default()
    }

    /// Everything before the first part.
    fn open(&mut self) {
        let Body { id, labels, bytes } = *self.body;
        self.digits(r#"{"ord":1,"off":0,"sha":"#, &self.digest.hex()[..12]);
        self.number(r#","bytes":"#, bytes.len());
        self.text(r#","id":"#, id);
        let has_call = match &*labels.role {
            "request" => self.profile != Profile::Early,
            role => role == "response",
        };
        if has_call {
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
            if record.profile != Profile::Current {
                record.optional(r#","why":"#, why);
            }
            record.optional(r#","model":"#, &labels.keys.model);
            record.optional(r#","session":"#, &labels.keys.session);
            if record.profile != Profile::Current {
                record.optional(r#","run":"#, &labels.keys.run);
            }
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
        Spelling::Plain.write(text.as_ref(), self.line);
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
