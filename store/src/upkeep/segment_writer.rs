//! Adding members to a tenant's open segment.

use bodycut_fast::pack::Packer;
use bodycut_reference::pack::Op;

use crate::backend::Purpose;
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::block::{BLOCK_TEXT, Encoding, PACKED};
use crate::format::keys::{self, Id, MAX_SERIAL};
use crate::format::records::{Columns, Layout};
use crate::format::rows::{Block, Packed, Segment, Stream};
use crate::read::{View, read_stream};
use crate::{Error, Result};

/// The bounds of a segment, and so of what a read, a removal or a writer may have to load.
const MAX_TEXT: usize = 48 << 20;
const MAX_MEMBERS: u32 = 4096;
const MAX_LAYOUT: usize = 256 << 10;
/// What a member costs beyond its records and its text.
const MEMBER_WEIGHT: usize = 16;

/// How long a stream's blocks are. A read of one body needs a block of each.
pub fn block_len(stream: Stream) -> usize {
    if stream == Stream::Text { BLOCK_TEXT } else { BLOCK_TEXT / 4 }
}

pub struct SegmentWriter {
    tenant: String,
    id: Id,
    /// `None` until its first members are stored.
    stored: Option<Segment>,
    packer: Packer,
    /// What the new members add to the layout and the records.
    layout: Vec<u8>,
    records: Vec<u8>,
    weight: u64,
    /// The blocks of text that they have filled, which are compressed while more are added.
    filled: Vec<Encoding>,
}

/// The changes that store a segment's new members.
pub struct Addition {
    row: Segment,
    replaced: Vec<u32>,
    /// Each with its stream, and its place there.
    blocks: Vec<(Stream, usize, Vec<u8>)>,
}

fn is_full(row: &Segment) -> bool {
    row.len(Stream::Text) >= MAX_TEXT
        || row.members >= MAX_MEMBERS
        || row.len(Stream::Layout) >= MAX_LAYOUT
        || row.last_serial >= MAX_SERIAL / 2
}

/// A stream's last block, if new bytes join it. A compacted block stays as it is.
fn open_block(row: &Segment, stream: Stream) -> Option<(u32, usize)> {
    match *row.blocks(stream).last()? {
        Block { serial: Some(serial), len, level: PACKED, .. }
            if (len as usize) < block_len(stream) =>
        {
            Some((serial, len as usize))
        }
        _ => None,
    }
}

/// The tenant's segment that takes members, unless that is full, gone or damaged.
fn open_segment(db: &Db, tenant: &str) -> Result<Option<(Id, Segment)>> {
    let Some(Some(id)) = unless_damaged(db.row(&keys::open_segment(tenant)))? else {
        return Ok(None);
    };
    match unless_damaged(db.row(&keys::by_id(keys::SEGMENT, id)))? {
        Some(Some(row)) if !is_full(&row) => Ok(Some((id, row))),
        _ => Ok(None),
    }
}

impl SegmentWriter {
    /// How much text [`open`](Self::open) would have to load.
    pub fn load_cost(db: &Db, tenant: &str, kept: Option<&Self>) -> Result<usize> {
        Ok(match open_segment(db, tenant)? {
            Some((id, row)) if !kept.is_some_and(|kept| kept.is(id, &row)) => row.len(Stream::Text),
            _ => 0,
        })
    }

    fn is(&self, id: Id, row: &Segment) -> bool {
        self.id == id && self.stored.as_ref() == Some(row)
    }

    /// The writer of the tenant's open segment, or of a new one. `kept` serves if it is up to date.
    pub fn open(db: &Db, tenant: &str, kept: Option<Self>) -> Result<Self> {
        if let Some((id, row)) = open_segment(db, tenant)? {
            // Packing deletes the pools' own blocks, so what takes their place must be sound.
            let serials = row.streams.iter().flatten().filter_map(|block| block.serial);
            let blocks: Vec<_> = serials.map(|serial| keys::block(id, serial)).collect();
            if db.are_sound(&blocks)? {
                return match kept {
                    Some(kept) if kept.is(id, &row) => Ok(kept),
                    _ => Self::load(db, tenant, id, row),
                };
            }
            if db.row(&keys::by_id(keys::SEGMENT, id))? != Some(row) {
                return Err(Error::Raced);
            }
        }
        let id = if db.is_committing() {
            db.new_id()
        } else {
            db.transact(Purpose::Adding, || db.new_id())
        }?;
        Ok(Self::new(tenant, id, None, Packer::default()))
    }

    fn new(tenant: &str, id: Id, stored: Option<Segment>, packer: Packer) -> Self {
        let tenant = tenant.into();
        Self {
            tenant,
            id,
            stored,
            packer,
            layout: Vec::new(),
            records: Vec::new(),
            weight: 0,
            filled: Vec::new(),
        }
    }

    fn load(db: &Db, tenant: &str, id: Id, row: Segment) -> Result<Self> {
        let text = read_stream(db, id, &row, Stream::Text, 0..row.len(Stream::Text))?;
        let View { row, layout, .. } = View::load(db, id, row)?;
        let packer = Packer::resume(layout.index, text);
        let packer = packer.ok_or_else(|| Error::damaged_block("a segment has another length"))?;
        Ok(Self::new(tenant, id, Some(row), packer))
    }

    /// How much text the new members have added.
    pub fn new_text(&self) -> usize {
        self.packer.pool().len() - self.stored.as_ref().map_or(0, |row| row.len(Stream::Text))
    }

    pub fn is_full(&self) -> bool {
        self.packer.pool().len() >= MAX_TEXT || self.packer.index().bodies() >= MAX_MEMBERS as usize
    }

    pub fn add(&mut self, columns: &Columns, text: &[u8]) -> Packed {
        let member = self.packer.index().bodies();
        let ops = self.packer.cut(text);
        assert!(self.packer.equals(member, text), "a cut must give its text back");
        let records = columns.to_bytes();
        Layout::write_member(records.len(), &ops, &mut self.layout);
        let weight = Op::new_len(&ops) as usize + records.len() + MEMBER_WEIGHT;
        self.records.extend(records);
        self.weight += weight as u64;
        for chunk in self.packer.pool()[self.unfilled_start()..].chunks_exact(BLOCK_TEXT) {
            self.filled.push(Encoding::start(chunk.into(), PACKED));
        }
        Packed { segment: self.id, member: member as u32, weight: weight as u32 }
    }

    /// Where the text starts that is in no filled block, stored or not.
    fn unfilled_start(&self) -> usize {
        let settled = |row: &Segment| {
            row.len(Stream::Text) - open_block(row, Stream::Text).map_or(0, |(_, len)| len)
        };
        self.stored.as_ref().map_or(0, settled) + self.filled.len() * BLOCK_TEXT
    }

    /// Compresses what the new members add, together with the end of each stream.
    pub fn compress(&mut self, db: &Db) -> Result<Addition> {
        let mut row = self.stored.clone().unwrap_or_default();
        let mut replaced = Vec::new();
        let mut blocks = Vec::new();
        let text = self.packer.pool();
        let additions = [&self.layout, &self.records, &text[row.len(Stream::Text)..]];
        for (stream, added) in Stream::ALL.into_iter().zip(additions) {
            if added.is_empty() {
                continue;
            }
            let open = open_block(&row, stream);
            let start = |chunk: &[u8]| Encoding::start(chunk.into(), PACKED);
            let mut encodings = Vec::new();
            if stream == Stream::Text {
                let rest = &text[self.unfilled_start()..];
                encodings.append(&mut self.filled);
                encodings.extend(rest.chunks(BLOCK_TEXT).map(start));
            } else {
                let end = row.len(stream);
                let joined = end - open.map_or(0, |(_, len)| len)..end;
                let mut bytes = read_stream(db, self.id, &row, stream, joined)?;
                bytes.extend(added);
                encodings.extend(bytes.chunks(block_len(stream)).map(start));
            }
            if let Some((serial, _)) = open {
                row.streams[stream as usize].pop();
                replaced.push(serial);
            }
            blocks.push((stream, encodings));
        }
        let mut encoded = Vec::new();
        for (stream, encodings) in blocks {
            for encoding in encodings {
                let serial = Some(row.next_serial(stream));
                let block = Block { serial, len: encoding.len as u32, stored: 0, level: PACKED };
                encoded.push((stream, row.blocks(stream).len(), encoding.finish()));
                row.streams[stream as usize].push(block);
            }
        }
        row.members = self.packer.index().bodies() as u32;
        row.weight += self.weight;
        Ok(Addition { row, replaced, blocks: encoded })
    }

    /// Adds the new members to the commit. The writer is of no more use if that fails.
    pub fn write(
        &mut self,
        db: &Db,
        Addition { mut row, replaced, blocks }: Addition,
    ) -> Result<()> {
        let key = keys::by_id(keys::SEGMENT, self.id);
        if db.row(&key)? != self.stored {
            return Err(Error::Raced);
        }
        for serial in replaced {
            db.delete_block(self.id, serial);
        }
        for (stream, at, encoded) in blocks {
            let block = &mut row.streams[stream as usize][at];
            block.stored = db.put_block(self.id, block.serial.expect("it is new"), encoded);
        }
        db.put(key, &row);
        if self.stored.is_none() {
            db.put(keys::open_segment(&self.tenant), &self.id);
        }
        self.stored = Some(row);
        self.layout.clear();
        self.records.clear();
        self.weight = 0;
        Ok(())
    }
}
