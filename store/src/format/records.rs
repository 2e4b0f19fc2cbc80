//! Records: each body's id, labels, operations and checksum, and the notes between them.

use std::ops::Range;
use std::sync::Arc;

use bodycut_fast::pack::Index;
use bodycut_reference::pack::{Op, varint};
use foldhash::HashMap;

use crate::{Error, Labels, Result};

/// A run of records, with like fields together, since those compress alike.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Columns {
    names: Vec<u8>,
    notes: Vec<u8>,
    ops: Vec<u8>,
    checksums: Vec<u8>,
}

/// A note as its session keeps it.
#[derive(Clone, Copy)]
pub struct StoredNote<'a> {
    /// How many of the pool's bodies came before it.
    pub place: usize,
    pub kind: u8,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl Columns {
    pub fn bodies(&self) -> usize {
        self.checksums.len() / 4
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.notes.is_empty()
    }

    pub fn append(&mut self, later: &Self) {
        self.names.extend(&later.names);
        self.notes.extend(&later.notes);
        self.ops.extend(&later.ops);
        self.checksums.extend(&later.checksums);
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for column in [&self.names, &self.notes, &self.ops] {
            varint::write_bytes(column, &mut bytes);
        }
        bytes.extend(&self.checksums);
        bytes
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut column = || varint::read_bytes(&mut bytes).map(Vec::from);
        let (names, notes, ops) = (column()?, column()?, column()?);
        Some(Self { names, notes, ops, checksums: bytes.into() })
    }

    pub fn add_note(&mut self, note: &StoredNote) {
        varint::write(note.place as u64, &mut self.notes);
        self.notes.push(note.kind);
        varint::write_bytes(note.key, &mut self.notes);
        varint::write_bytes(note.value, &mut self.notes);
    }

    pub fn notes(&self) -> impl Iterator<Item = StoredNote<'_>> + Clone {
        let mut rest = &self.notes[..];
        std::iter::from_fn(move || {
            Some(StoredNote {
                place: varint::read(&mut rest)? as usize,
                kind: *rest.split_off_first()?,
                key: varint::read_bytes(&mut rest)?,
                value: varint::read_bytes(&mut rest)?,
            })
        })
    }
}

/// A record apart from its operations.
#[derive(Clone)]
pub struct Entry {
    pub id: String,
    pub labels: Arc<Labels>,
    pub checksum: u32,
    /// How many bytes it added to the pool.
    pub new_len: usize,
}

/// The low half of a `pack/1` checksum. Damage is found by each block's own, so this is only a
/// second line.
pub fn checksum(id: &str, content_hash: u64) -> u32 {
    bodycut_reference::pack::checksum(id, content_hash) as u32
}

/// A pool's entries.
#[derive(Default)]
pub struct Catalog {
    /// By place. `None` where records cannot be read.
    pub entries: Vec<Option<Entry>>,
    /// The places of the first `indexed` entries. Appending and listing need no lookups.
    by_id: HashMap<String, usize>,
    indexed: usize,
    /// Labels by their stored spelling. Most records have one of a few.
    labels: HashMap<Vec<u8>, Arc<Labels>>,
    memory: usize,
}

impl Catalog {
    /// Adds the records in `columns` that it lacks, and gives `take` the operations of each. The
    /// first has the place `first`. It stops at one that cannot be read.
    pub fn read(
        &mut self,
        columns: &Columns,
        first: usize,
        mut take: impl FnMut(&[Op]),
    ) -> Option<()> {
        let mut names = &columns.names[..];
        let mut all_ops = &columns.ops[..];
        let mut ops = Vec::new();
        for (place, checksum) in (first..).zip(columns.checksums.as_chunks().0) {
            let id = match varint::read_bytes(&mut names)? {
                [] => (place as i64).checked_add(varint::read_signed(&mut names)?)?.to_string(),
                text => str::from_utf8(text).ok()?.into(),
            };
            let labels = self.labels(varint::read_bytes(&mut names)?)?;
            Op::read_all(&mut all_ops, &mut ops)?;
            if place == self.entries.len() {
                take(&ops);
                let checksum = u32::from_le_bytes(*checksum);
                let new_len = Op::new_len(&ops) as usize;
                self.remember(Entry { id, labels, checksum, new_len });
            }
        }
        Some(())
    }

    /// Adds a record, and appends its stored form to `columns`.
    pub fn write(&mut self, record: &NewRecord, ops: &[Op], columns: &mut Columns) {
        let NewRecord { id, labels, checksum } = *record;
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
        let new_len = Op::new_len(ops) as usize;
        self.remember(Entry { id: id.into(), labels, checksum, new_len });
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

    pub fn find(&mut self, id: &str) -> Option<usize> {
        for (place, entry) in self.entries.iter().enumerate().skip(self.indexed) {
            if let Some(entry) = entry {
                self.by_id.insert(entry.id.clone(), place);
            }
        }
        self.indexed = self.entries.len();
        self.by_id.get(id).copied()
    }

    pub fn entry(&self, place: usize) -> Result<&Entry> {
        let entry = self.entries.get(place).and_then(Option::as_ref);
        entry.ok_or_else(|| Error::damaged_block("a record is unreadable"))
    }

    /// Roughly the memory held.
    pub fn memory(&self) -> usize {
        self.memory
    }
}

/// What is known of a record before its body is cut.
#[derive(Clone, Copy)]
pub struct NewRecord<'a> {
    pub id: &'a str,
    pub labels: &'a Labels,
    pub checksum: u32,
}

/// A body that copies from a lost record is taken as empty, so that it fails its checksum.
pub fn push_or_lose(index: &mut Index, ops: &[Op]) {
    if index.push(ops).is_none() {
        index.push_lost(index.pool_len() + Op::new_len(ops) as usize);
    }
}

/// The number that `id` spells in the usual way, if it has at most 18 digits.
pub fn id_number(id: &str) -> Option<u64> {
    let is_plain = id.len() <= 18 && !id.starts_with(['0', '+']);
    is_plain.then(|| id.parse().ok())?
}

/// Where a segment's members are. To `pack/1`, each member's text is a body.
#[derive(Default)]
pub struct Layout {
    pub index: Index,
    /// Each member's range of the stream of records.
    pub records: Vec<Range<usize>>,
}

impl Layout {
    pub fn write_member(records_len: usize, ops: &[Op], out: &mut Vec<u8>) {
        varint::write(records_len as u64, out);
        Op::write_all(ops, out);
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut layout = Self::default();
        let mut ops = Vec::new();
        let mut at = 0usize;
        while !bytes.is_empty() {
            let end = at.checked_add(varint::read(&mut bytes)?.try_into().ok()?)?;
            layout.records.push(at..end);
            at = end;
            Op::read_all(&mut bytes, &mut ops)?;
            layout.index.push(&ops)?;
        }
        Some(layout)
    }
}
