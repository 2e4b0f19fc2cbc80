//! The tuned `provider_body/1` cutter.
//!
//! Nearly every byte of a request is a front that the session has seen. So each body is compared
//! once against a tree of those fronts, and hashing and parsing resume from the last checkpoint
//! that it shares with any of them.

mod fronts;
mod scan;

use std::sync::OnceLock;

use bodycut_reference::provider_body::{
    Chain, Copied, Ledger, MAX_DEPTH, Plan, Profile, Spans, copy_length,
};
use bodycut_reference::{Added, Body, Bytes, Cutter, Error, MAX_BODY, Outcome};
use foldhash::HashMap;

use fronts::{Fronts, NodeId, Study};

/// How far the tree may outgrow what its last cut needed before it is dropped.
const DEFAULT_CACHE: usize = 64 << 20;

/// Writes the same records as the reference cutter, in time that follows the new bytes.
pub struct Fast {
    ledger: Ledger,
    /// What each of the ledger's bodies is made of. Cutting never asks, so our own records are
    /// read only when one is rebuilt.
    spans: Vec<OnceLock<Spans>>,
    fronts: Fronts,
    /// Where each body that is in the tree ends, by its place in the ledger.
    ends: HashMap<usize, NodeId>,
    cache: usize,
    /// The size at which the tree is dropped. `None` until the first use after a drop.
    limit: Option<usize>,
    scanned: u64,
}

impl Default for Fast {
    fn default() -> Self {
        Self::with_cache(DEFAULT_CACHE)
    }
}

impl Fast {
    /// A cutter that writes as `profile` says.
    pub fn new(profile: Profile) -> Self {
        Self { ledger: Ledger::new(profile), ..Self::default() }
    }

    /// A cutter that keeps about `bytes` of recent bodies at hand. Records do not depend on it.
    pub fn with_cache(bytes: usize) -> Self {
        Self {
            ledger: Ledger::default(),
            spans: Vec::new(),
            fronts: Fronts::default(),
            ends: HashMap::default(),
            cache: bytes,
            limit: None,
            scanned: 0,
        }
    }

    /// The session's records.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// How many bytes it has hashed and parsed, rather than resumed after.
    pub fn bytes_scanned(&self) -> u64 {
        self.scanned
    }

    fn study(&mut self, body: &[u8]) -> Study {
        let study = self.fronts.study(body);
        self.scanned += study.scanned as u64;
        study
    }

    /// Drops the tree when it is too large. The tips come back from their records when needed, and
    /// the limit leaves room for them, so that huge bodies do not drop it on every call.
    fn bound_memory(&mut self) {
        let size = self.fronts.size();
        if size > *self.limit.get_or_insert(self.cache + 2 * size) {
            (self.fronts, self.limit) = (Fronts::default(), None);
            self.ends.clear();
        }
    }

    fn spans(&self, place: usize) -> &Spans {
        self.spans[place].get_or_init(|| self.ledger.spans(place))
    }

    fn rebuild_at(&mut self, place: usize, out: &mut Vec<u8>) -> Result<NodeId, Error> {
        let entry = &self.ledger.entries()[place];
        self.spans(place).assemble(entry, &|base| self.spans(base), out)?;
        // A body in the tree has been seen to match its digest.
        if let Some(&end) = self.ends.get(&place) {
            return Ok(end);
        }
        let study = self.study(out);
        self.ledger.entries()[place].check_digest(study.digest)?;
        self.ends.insert(place, study.end);
        Ok(study.end)
    }

    /// About the length of a record. Sessions keep their lines, so growing one by doubling is waste.
    fn likely_len(&self, body: &Body, plan: &Plan) -> usize {
        const MEMBERS: usize = 800;
        const PER_PIECE: usize = 90;
        let mut literal = body.bytes.len() - plan.copy.map_or(0, |copy| copy.len);
        let mut len = MEMBERS;
        for piece in &plan.pieces {
            literal -= piece.range.len();
            len += PER_PIECE;
            if !self.ledger.knows_piece(piece.digest) {
                len += piece.range.len();
            }
        }
        len + literal * 5 / 4
    }

    /// The candidate that shares the longest front with the body that ends at `end`.
    fn best_base(&mut self, chain: Chain, end: NodeId) -> Option<Copied> {
        let mut best: Option<Copied> = None;
        for base in self.ledger.candidates(chain) {
            let entry = &self.ledger.entries()[base];
            if entry.depth == MAX_DEPTH || entry.is_unavailable {
                continue;
            }
            let at_hand = self.ends.get(&base).copied();
            let Some(base_end) = at_hand.or_else(|| self.rebuild_at(base, &mut Vec::new()).ok())
            else {
                continue;
            };
            let len = self.fronts.shared(base_end, end);
            if best.is_none_or(|best| len > best.len) {
                best = Some(Copied { base, len });
            }
        }
        best
    }
}

impl Cutter for Fast {
    fn cut(&mut self, body: &Body) -> Result<Outcome, Error> {
        if body.bytes.len() > MAX_BODY {
            // Refused without being read. No body this long is held, so a known id is a conflict.
            let conflict = Error::Conflict { id: body.id.into() };
            self.ledger.find(body.id).map_or_else(|_| body.admit(), |_| Err(conflict))?;
        }
        self.bound_memory();
        let Study { digest, end, object, .. } = self.study(body.bytes);
        if self.ledger.is_repeat(body.id, digest)? {
            return Ok(Outcome::Repeat);
        }
        body.admit()?;
        let plan = object.map(|object| {
            let chain = object.chain.filter(|_| body.labels.role == "request");
            let best = chain.and_then(|chain| self.best_base(chain, end));
            let mut pieces = self.fronts.pieces_after(&object, best.map_or(0, |best| best.len));
            let copy = best.and_then(|best| {
                Some(Copied { len: copy_length(body.bytes, &pieces, best.len)?, ..best })
            });
            if copy.is_none() && best.is_some() {
                pieces = self.fronts.pieces_after(&object, 0);
            }
            Plan { chain, copy, pieces }
        });
        self.ends.insert(self.ledger.entries().len(), end);
        let len = plan.as_ref().map_or(body.bytes.len(), |plan| self.likely_len(body, plan));
        let record = self.ledger.land(body, digest, plan, Vec::with_capacity(len));
        self.spans.push(OnceLock::new());
        Ok(Outcome::Landed(record))
    }

    fn add(&mut self, record: Bytes) -> Result<Added, Error> {
        let Some(checked) = self.ledger.check(record, &|place| self.spans(place))? else {
            return Ok(Added::Repeat);
        };
        self.spans.push(self.ledger.add(checked).into());
        Ok(Added::New)
    }

    fn rebuild(&mut self, id: &str, out: &mut Vec<u8>) -> Result<(), Error> {
        self.bound_memory();
        self.rebuild_at(self.ledger.find(id)?, out).map(drop).inspect_err(|_| out.clear())
    }
}
