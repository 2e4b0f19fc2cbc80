//! A pool's records apart from their operations: whose they are, and what they are called.

use std::sync::Arc;

use bodycut_fast::pack::Index;
use bodycut_reference::pack::{Op, varint};
use foldhash::HashMap;

use crate::block::{Columns, Place};
use crate::error::unless_damaged;
use crate::sql::{Db, PoolId, SessionId};
use crate::{Error, Labels, Result};

#[derive(Clone)]
pub struct Entry {
    pub session: SessionId,
    pub id: String,
    pub labels: Arc<Labels>,
    pub checksum: u64,
    /// How many bytes it added to the pool.
    pub new_len: usize,
}

#[derive(Default)]
pub struct Catalog {
    /// By place. `None` where a block's records cannot be read.
    pub entries: Vec<Option<Entry>>,
    /// The places of the first `indexed` entries. Appending and listing need no lookups.
    by_id: HashMap<SessionId, HashMap<String, usize>>,
    indexed: usize,
    /// Labels by their stored spelling. Most records have one of a few.
    labels: HashMap<Vec<u8>, Arc<Labels>>,
    memory: usize,
}

impl Catalog {
    /// Reads all records of a pool. Damage costs the records that it touches and no others.
    pub fn load(db: &Db, pool: PoolId) -> Result<(Self, Index)> {
        let (mut catalog, mut index) = (Self::default(), Index::default());
        for block in db.blocks(pool)?.iter().filter(|block| !block.place.records.is_empty()) {
            let Place { records, records_end, .. } = &block.place;
            let stored = unless_damaged(db.block_catalog(block.id))?.unwrap_or_default();
            // Each record has eight bytes of checksum there, so a count beyond that is false.
            if records.start != catalog.entries.len()
                || records.len() > stored.len().max(crate::block::BLOCK_RECORDS)
            {
                break;
            }
            if let Some(columns) = unless_damaged(Columns::decode(&stored))? {
                catalog.read(&columns, records.len(), &mut index);
            }
            for _ in catalog.entries.len()..records.end {
                catalog.entries.push(None);
                index.push_lost(*records_end);
            }
        }
        Ok((catalog, index))
    }

    /// Stops at the first record that cannot be read.
    fn read(&mut self, columns: &Columns, count: usize, index: &mut Index) -> Option<()> {
        let (mut names, mut all_ops, mut ops) = (&columns.names[..], &columns.ops[..], Vec::new());
        for checksum in columns.checksums.as_chunks().0.iter().take(count) {
            let session = varint::read(&mut names)? as SessionId;
            let id = match varint::read_bytes(&mut names)? {
                [] => (self.entries.len() as i64 + varint::read_signed(&mut names)?).to_string(),
                text => str::from_utf8(text).ok()?.into(),
            };
            let labels = self.labels(varint::read_bytes(&mut names)?)?;
            Op::read_all(&mut all_ops, &mut ops)?;
            let new_len = Op::new_len(&ops) as usize;
            if index.push(&ops).is_none() {
                // It copies from a lost record. Being empty, it will fail its checksum.
                index.push_lost(index.pool_len() + new_len);
            }
            self.remember(Entry {
                session,
                id,
                labels,
                checksum: u64::from_le_bytes(*checksum),
                new_len,
            });
        }
        Some(())
    }

    /// Adds a record, and appends its stored form to `columns`.
    pub fn write(
        &mut self,
        session: SessionId,
        id: &str,
        labels: &Labels,
        checksum: u64,
        ops: &[Op],
        columns: &mut Columns,
    ) {
        varint::write(session as u64, &mut columns.names);
        match id_number(id) {
            // Ids that count up are all the same distance from their places.
            Some(number) => {
                varint::write_bytes(&[], &mut columns.names);
                varint::write_signed(number as i64 - self.entries.len() as i64, &mut columns.names);
            }
            None => varint::write_bytes(id.as_bytes(), &mut columns.names),
        }
        let is_role_alone = labels.src.is_empty()
            && labels.keys == Default::default()
            && !labels.role.starts_with('{');
        let json = if is_role_alone { None } else { serde_json::to_vec(labels).ok() };
        let spelled = json.as_deref().unwrap_or(labels.role.as_bytes());
        varint::write_bytes(spelled, &mut columns.names);
        Op::write_all(ops, &mut columns.ops);
        columns.checksums.extend(checksum.to_le_bytes());
        let labels = self.labels(spelled).expect("labels read back");
        self.remember(Entry {
            session,
            id: id.into(),
            labels,
            checksum,
            new_len: Op::new_len(ops) as usize,
        });
    }

    fn labels(&mut self, spelled: &[u8]) -> Option<Arc<Labels>> {
        if !self.labels.contains_key(spelled) {
            let labels = match spelled {
                [b'{', ..] => serde_json::from_slice(spelled).ok()?,
                role => Labels::new(str::from_utf8(role).ok()?, ""),
            };
            self.memory += size_of::<Labels>() + 2 * spelled.len();
            self.labels.insert(spelled.into(), labels.into());
        }
        self.labels.get(spelled).cloned()
    }

    fn remember(&mut self, entry: Entry) {
        // Its place in `by_id` is counted now, so that a lookup does not grow the total.
        self.memory += size_of::<Entry>() + 2 * (entry.id.len() + 48);
        self.entries.push(Some(entry));
    }

    pub fn find(&mut self, session: SessionId, id: &str) -> Option<usize> {
        for (place, entry) in self.entries.iter().enumerate().skip(self.indexed) {
            if let Some(entry) = entry {
                self.by_id.entry(entry.session).or_default().insert(entry.id.clone(), place);
            }
        }
        self.indexed = self.entries.len();
        self.by_id.get(&session)?.get(id).copied()
    }

    pub fn entry(&self, place: usize) -> Result<&Entry> {
        self.entries[place].as_ref().ok_or_else(|| Error::damaged_block("a record is unreadable"))
    }

    /// Roughly the memory held.
    pub fn memory(&self) -> usize {
        self.memory
    }
}

/// The number that `id` spells in the usual way, if it has at most 18 digits.
pub fn id_number(id: &str) -> Option<u64> {
    let is_plain = id.len() <= 18 && !id.starts_with(['0', '+']);
    is_plain.then(|| id.parse().ok())?
}
