//! What a session remembers: its records, known pieces and tips.

use std::collections::HashMap;

use super::read::Record;
use super::{Chain, Checked, MAX_CANDIDATES, MAX_TIPS, Plan, Profile, Spans, Unsplittable, write};
use crate::{Body, Bytes, Digest, Error, Labels};

/// A session's records, known pieces and tips. A body's *place* is its number among them, from 0.
#[derive(Default)]
pub struct Ledger {
    pub(super) profile: Profile,
    entries: Vec<Entry>,
    by_id: HashMap<String, usize>,
    /// `None` for a piece whose first holder left its bytes out.
    pub(super) pieces: HashMap<Digest, Option<Bytes>>,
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
    /// A writer left out bytes that it needs.
    pub is_unavailable: bool,
}

impl Entry {
    /// The labels that the record carries.
    pub fn labels(&self) -> Labels {
        Record::parse(&self.record).map(Record::into_labels).unwrap_or_default()
    }

    /// Fails unless the digest of the assembled body is the one that its record gives.
    pub fn check_digest(&self, digest: Digest) -> Result<(), Error> {
        if digest != self.digest {
            return Err(Error::damaged_body(&self.id, "it does not match its digest"));
        }
        Ok(())
    }
}

impl Ledger {
    /// An empty session, whose records will be written as `profile` says.
    pub fn new(profile: Profile) -> Self {
        Self { profile, ..Self::default() }
    }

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

    /// Whether a record has made this piece known.
    pub fn knows_piece(&self, digest: Digest) -> bool {
        self.pieces.contains_key(&digest)
    }

    /// The places of the tips to try as a base: the chain's own, then the newest of the others.
    pub fn candidates(&self, chain: Chain) -> Vec<usize> {
        let own = self.tips.iter().filter(|(name, _)| name == chain.digits());
        let others = self.tips.iter().rev().filter(|(name, _)| name != chain.digits());
        own.chain(others).take(MAX_CANDIDATES).map(|&(_, entry)| entry).collect()
    }

    /// Writes and remembers the record of a body whose id is new. It is spelled in `line`.
    pub fn land(
        &mut self,
        body: &Body,
        digest: Digest,
        plan: Result<Plan, Unsplittable>,
        mut line: Vec<u8>,
    ) -> Bytes {
        let chain = plan.as_ref().ok().and_then(|plan| plan.chain);
        let written = write::record(self, body, digest, plan, &mut line);
        let record = Bytes::from(line);
        for (digest, range) in written.pieces {
            self.pieces.entry(digest).or_insert(range.map(|range| record.slice(range)));
        }
        let entry = Entry {
            id: body.id.into(),
            digest,
            len: body.bytes.len(),
            depth: written.depth,
            record: record.clone(),
            is_unavailable: written.is_unavailable,
        };
        self.push(entry, chain.as_ref().map(Chain::digits));
        record
    }

    /// Remembers the record that was [checked](Self::check) last, and hands back its spans.
    pub fn add(&mut self, checked: Checked) -> Spans {
        for (digest, bytes) in checked.pieces {
            self.pieces.entry(digest).or_insert(bytes);
        }
        self.push(checked.entry, checked.chain.as_deref());
        checked.spans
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
}
