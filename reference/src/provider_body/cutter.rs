//! The plain cutter: the specification's steps in the specification's order.

use std::ops::Range;

use super::{
    Chain, Copied, Ledger, MAX_DEPTH, MIN_COPY, MIN_PIECE, Piece, Plan, Profile, Spans,
    Unsplittable,
};
use crate::{Added, Body, Bytes, Cutter, Digest, Error, Outcome, json};

/// The `provider_body/1` cutter that all others must equal.
#[derive(Default)]
pub struct Reference {
    ledger: Ledger,
    /// What each of the ledger's bodies is made of.
    spans: Vec<Spans>,
}

impl Cutter for Reference {
    fn cut(&mut self, body: &Body) -> Result<Outcome, Error> {
        let digest = Digest::of(body.bytes);
        if self.ledger.is_repeat(body.id, digest)? {
            return Ok(Outcome::Repeat);
        }
        body.admit()?;
        let plan = Layout::of(body.bytes).map(|layout| self.plan(body, layout));
        let record = self.ledger.land(body, digest, plan, Vec::new());
        self.spans.push(self.ledger.spans(self.spans.len()));
        Ok(Outcome::Landed(record))
    }

    fn add(&mut self, record: Bytes) -> Result<Added, Error> {
        let Some(checked) = self.ledger.check(record, &|place| &self.spans[place])? else {
            return Ok(Added::Repeat);
        };
        self.spans.push(self.ledger.add(checked));
        Ok(Added::New)
    }

    fn rebuild(&mut self, id: &str, out: &mut Vec<u8>) -> Result<(), Error> {
        self.rebuild_at(self.ledger.find(id)?, out).inspect_err(|_| out.clear())
    }
}

impl Reference {
    /// A cutter that writes as `profile` says.
    pub fn new(profile: Profile) -> Self {
        Self { ledger: Ledger::new(profile), spans: Vec::new() }
    }

    fn rebuild_at(&self, place: usize, out: &mut Vec<u8>) -> Result<(), Error> {
        let entry = &self.ledger.entries()[place];
        self.spans[place].assemble(entry, &|base| &self.spans[base], out)?;
        entry.check_digest(Digest::of(out))
    }

    fn plan(&self, body: &Body, layout: Layout) -> Plan {
        let Layout { pieces, first_message } = layout;
        let chain = first_message
            .filter(|_| body.labels.role == "request")
            .map(|range| Chain::of(&body.bytes[range]));
        let copy = chain.and_then(|chain| {
            let (base, shared) = self.best_base(chain, body.bytes)?;
            Some(Copied { base, len: copy_length(body.bytes, &pieces, shared)? })
        });
        Plan { chain, copy, pieces }
    }

    /// The candidate that shares the longest front with `bytes`, and that length.
    fn best_base(&self, chain: Chain, bytes: &[u8]) -> Option<(usize, usize)> {
        let mut best = None;
        let mut earlier = Vec::new();
        for base in self.ledger.candidates(chain) {
            if self.ledger.entries()[base].depth == MAX_DEPTH
                || self.rebuild_at(base, &mut earlier).is_err()
            {
                continue;
            }
            let shared = earlier.iter().zip(bytes).take_while(|(a, b)| a == b).count();
            if best.is_none_or(|(_, longest)| shared > longest) {
                best = Some((base, shared));
            }
        }
        best
    }
}

/// How much of a `shared` front to copy, so that no piece and no character is split.
pub fn copy_length(bytes: &[u8], pieces: &[Piece], shared: usize) -> Option<usize> {
    let split = pieces.iter().find(|piece| piece.range.contains(&shared));
    let mut len = split.map_or(shared, |piece| piece.range.start);
    while matches!(bytes.get(len), Some(0x80..=0xbf)) {
        len -= 1;
    }
    (len >= MIN_COPY).then_some(len)
}

/// Where a body's pieces and first message lie.
#[derive(Debug, Default)]
pub struct Layout {
    /// Each top-level tool and each other long string value, in order.
    pub pieces: Vec<Piece>,
    /// The first element of the last top-level `messages` array that has one.
    pub first_message: Option<Range<usize>>,
}

impl Layout {
    /// Reads a body that is one JSON object.
    pub fn of(bytes: &[u8]) -> Result<Self, Unsplittable> {
        let text = str::from_utf8(bytes).map_err(|_| Unsplittable::NotUtf8)?;
        if !json::is_valid(text) {
            return Err(Unsplittable::NotJson);
        }
        let tokens: Vec<_> = json::tokens(bytes).collect();
        let token = |index: usize| tokens.get(index).map_or("", |range| &text[range.clone()]);
        if token(0) != "{" {
            return Err(Unsplittable::NotObject);
        }

        let mut layout = Self::default();
        let mut depth = 0;
        // The key of the top-level member being read, if its value is an array.
        let mut list = "";
        let (mut element_start, mut elements_read) = (0, 0);
        for (index, range) in tokens.iter().enumerate() {
            let opens = matches!(token(index), "{" | "[");
            let closes = matches!(token(index), "}" | "]");
            let is_key = token(index + 1) == ":";
            depth -= usize::from(closes);
            if depth == 1 && is_key {
                list = if token(index + 2) == "[" { token(index) } else { "" };
                elements_read = 0;
            }
            if depth == 2 && token(index) != "," {
                if !closes {
                    element_start = range.start;
                }
                if !opens {
                    let element = element_start..range.end;
                    match list {
                        r#""tools""# => layout.pieces.push(Piece::of(bytes, element)),
                        r#""messages""# if elements_read == 0 => {
                            layout.first_message = Some(element)
                        }
                        _ => {}
                    }
                    elements_read += 1;
                }
            }
            let is_long_string = token(index).starts_with('"') && range.len() >= MIN_PIECE;
            if is_long_string && !is_key && list != r#""tools""# {
                layout.pieces.push(Piece::of(bytes, range.clone()));
            }
            depth += usize::from(opens);
        }
        Ok(layout)
    }
}
