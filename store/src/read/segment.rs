//! Finding bytes in a segment's blocks, and copying them out.

use std::cell::RefCell;
use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;

use lru::LruCache;

use crate::ahead::Needs;
use crate::backend::Key;
use crate::db::{Db, decode_row};
use crate::format::keys::{self, Id};
use crate::format::records::Layout;
use crate::format::rows::{Packed, Segment, Stream};
use crate::{Error, Result};

const CACHED_SEGMENTS: NonZero<usize> = NonZero::new(16).unwrap();
/// How many blocks are fetched and decoded together.
const BLOCKS_AT_ONCE: usize = 8;

/// Some bytes of one block, and where a read wants them.
pub struct Extent {
    /// `None` for zeros.
    pub block: Option<u64>,
    /// How far before the block's end they start.
    pub from_end: usize,
    pub out: Range<usize>,
}

/// A segment as it was at one time.
pub struct View {
    pub id: Id,
    pub row: Segment,
    pub layout: Layout,
}

pub struct SegmentCache(RefCell<LruCache<Id, Arc<View>>>);

impl Default for SegmentCache {
    fn default() -> Self {
        Self(RefCell::new(LruCache::new(CACHED_SEGMENTS)))
    }
}

impl SegmentCache {
    /// A view that has this member. [`Error::Moved`] if the member is gone.
    pub fn view(&self, db: &Db, packed: Packed) -> Result<Arc<View>> {
        let cached = self.0.borrow_mut().get(&packed.segment).cloned();
        let view = match cached {
            Some(view) if packed.member < view.row.members => view,
            _ => {
                let row = db.peek_row(&keys::by_id(keys::SEGMENT, packed.segment))?;
                let view = Arc::new(View::load(db, packed.segment, row.ok_or(Error::Moved)?)?);
                self.0.borrow_mut().put(packed.segment, view.clone());
                view
            }
        };
        if packed.member >= view.row.members || view.row.is_removed(packed.member) {
            return Err(Error::Moved);
        }
        Ok(view)
    }

    /// Asks for what reading a member's records takes: the segment's row, its layout and its records.
    /// Returns whether those have come already.
    pub fn list_needs(&self, packed: Packed, needs: &mut Needs) -> bool {
        let Packed { segment, member, .. } = packed;
        let key = keys::by_id(keys::SEGMENT, segment);
        if needs.has(&key) {
            return true;
        }
        needs.value(key);
        let Some(view) = self.0.borrow().peek(&segment).cloned() else {
            needs.blocks(keys::blocks_after(segment, keys::NOT_TEXT));
            return false;
        };
        needs.blocks(keys::blocks_after(segment, keys::NOT_TEXT | view.row.last_serial));
        let end = view.row.len(Stream::Records);
        // A member that is newer than the view starts in its last block, or in a newer one.
        let records = view.layout.records.get(member as usize).cloned();
        for block in view.record_blocks(records.unwrap_or(end.saturating_sub(1)..end)) {
            needs.block(block);
        }
        false
    }

    /// If this row is a segment's, forgets a view that differs from it.
    pub fn note_row(&self, key: &Key, stored: &[u8]) {
        let id = keys::id_in(key);
        let view = self.0.borrow().peek(&id).cloned();
        if let Some(view) = view
            && *key == keys::by_id(keys::SEGMENT, id)
            && decode_row::<Segment>(key, stored.into()).ok().as_ref() != Some(&view.row)
        {
            self.forget(id);
        }
    }

    pub fn forget(&self, segment: Id) {
        self.0.borrow_mut().pop(&segment);
    }

    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}

impl View {
    pub fn load(db: &Db, id: Id, row: Segment) -> Result<Self> {
        let bytes = read_stream(db, id, &row, Stream::Layout, 0..row.len(Stream::Layout))?;
        match Layout::parse(&bytes) {
            Some(layout) if layout.records.len() == row.members as usize => {
                Ok(Self { id, row, layout })
            }
            _ => Err(Error::damaged_block("a segment's layout is unreadable")),
        }
    }

    /// The blocks of its layout, and of this range of its records.
    pub fn record_blocks(&self, records: Range<usize>) -> Vec<u64> {
        let mut extents = Vec::new();
        self.locate(Stream::Records, records, 0, &mut extents);
        self.locate(Stream::Layout, 0..self.row.len(Stream::Layout), 0, &mut extents);
        extents.iter().filter_map(|extent| extent.block).collect()
    }

    /// Adds the extents of a range of a stream, which is wanted at `out`.
    pub fn locate(
        &self,
        stream: Stream,
        range: Range<usize>,
        out: usize,
        extents: &mut Vec<Extent>,
    ) {
        locate(self.id, &self.row, stream, range, out, extents);
    }
}

fn locate(
    id: Id,
    row: &Segment,
    stream: Stream,
    range: Range<usize>,
    out: usize,
    extents: &mut Vec<Extent>,
) {
    let mut end = 0;
    for block in row.blocks(stream) {
        let start = range.start.max(end);
        end += block.len as usize;
        if start < range.end.min(end) {
            extents.push(Extent {
                block: block.serial.map(|serial| keys::block(id, serial)),
                from_end: end - start,
                out: out + start - range.start..out + range.end.min(end) - range.start,
            });
        }
        if end >= range.end {
            break;
        }
    }
}

/// A range of one of a segment's streams.
pub fn read_stream(
    db: &Db,
    id: Id,
    row: &Segment,
    stream: Stream,
    range: Range<usize>,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; range.len()];
    let mut extents = Vec::new();
    locate(id, row, stream, range, 0, &mut extents);
    copy(db, extents, &mut bytes)?;
    Ok(bytes)
}

/// Fills `out` from the extents, decoding each block once. [`Error::Moved`] if one is not there.
pub fn copy(db: &Db, mut extents: Vec<Extent>, out: &mut [u8]) -> Result<()> {
    for zeros in extents.extract_if(.., |extent| extent.block.is_none()) {
        out[zeros.out].fill(0);
    }
    extents.sort_by_key(|extent| extent.block);
    let by_block: Vec<_> = extents.chunk_by(|a, b| a.block == b.block).collect();
    let _scope = db.read_ahead(|needs| {
        by_block.iter().filter_map(|extents| extents[0].block).for_each(|block| needs.block(block));
        Ok(())
    })?;
    for group in by_block.chunks(BLOCKS_AT_ONCE) {
        let numbers: Vec<_> = group.iter().filter_map(|extents| extents[0].block).collect();
        for (extents, block) in group.iter().zip(db.blocks(&numbers)?) {
            let block = block.ok_or(Error::Moved)??;
            for extent in *extents {
                let Some(start) = block.len().checked_sub(extent.from_end) else {
                    return Err(Error::damaged_block("it is too short"));
                };
                out[extent.out.clone()].copy_from_slice(&block[start..][..extent.out.len()]);
            }
        }
    }
    Ok(())
}
