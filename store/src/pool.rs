//! Reading a pool: all of its records, and only the blocks of text that are needed.

use std::ops::Range;

use bodycut_fast::pack::{Index, Packer};
use bodycut_reference::pack::{checksum, content_hash_of};

use crate::catalog::Catalog;
use crate::sql::{Db, PoolId, PoolRow};
use crate::{BodyError, Error, Result, donor};

/// A pool as it stood when it was opened. It holds no transaction, since text never changes.
pub struct PoolReader {
    pub row: PoolRow,
    pub catalog: Catalog,
    pub index: Index,
    /// Zeros, which take no memory, where nothing has been loaded.
    text: Vec<u8>,
    /// Sorted, with neighbours joined.
    loaded: Vec<Range<usize>>,
    /// Blocks that failed once, which need not be tried for every body.
    damaged: Vec<(Range<usize>, Error)>,
}

impl PoolReader {
    pub fn open(db: &Db, pool: PoolId) -> Result<Self> {
        let (row, (catalog, index)) =
            db.snapshot(|| Ok((db.pool(pool)?, Catalog::load(db, pool)?)))?;
        Ok(Self { text: Vec::new(), row, catalog, index, loaded: Vec::new(), damaged: Vec::new() })
    }

    /// The text, as far as it has been loaded.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Lets go of all text.
    pub fn unload(&mut self) {
        (self.text, self.loaded) = (Vec::new(), Vec::new());
    }

    /// Replaces the contents of `spans` with the ranges of the text that make up a body, and loads
    /// them.
    pub fn locate(&mut self, db: &Db, place: usize, spans: &mut Vec<Range<usize>>) -> Result<()> {
        spans.clear();
        spans.extend(self.index.spans(place));
        if self.loaded.first() == Some(&(0..self.row.text_len))
            && self.index.pool_len() <= self.row.text_len
        {
            return Ok(());
        }
        spans.iter().try_for_each(|span| self.load(db, span.clone())).map_err(|error| {
            match self.catalog.entry(place) {
                Ok(entry) if error.is_damage() => BodyError::damaged_body(&entry.id, error).into(),
                _ => error,
            }
        })
    }

    /// A body in its pieces, checked against its checksum.
    pub fn pieces(&mut self, db: &Db, place: usize) -> Result<Vec<&[u8]>> {
        let mut spans = Vec::new();
        self.locate(db, place, &mut spans)?;
        let (entry, pieces) = (
            self.catalog.entry(place)?,
            spans.into_iter().map(|span| &self.text[span]).collect::<Vec<_>>(),
        );
        let is_whole =
            checksum(&entry.id, content_hash_of(pieces.iter().copied())) == entry.checksum;
        is_whole.then_some(pieces).ok_or_else(|| {
            BodyError::damaged_body(&entry.id, "it does not match its checksum").into()
        })
    }

    /// Replaces the contents of `out` with a body's [`pieces`](Self::pieces), or with nothing.
    pub fn read(&mut self, db: &Db, place: usize, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        out.reserve(self.index.body_len(place));
        self.pieces(db, place)?.into_iter().for_each(|piece| out.extend_from_slice(piece));
        Ok(())
    }

    /// Loads all text, for cutting more bodies. Any damage is an error.
    pub fn into_packer(mut self, db: &Db) -> Result<(Catalog, Packer)> {
        self.load(db, 0..self.row.text_len)?;
        let is_whole = self.catalog.entries.iter().flatten().count() == self.row.records;
        let packer = Packer::resume(self.index, self.text).filter(|_| is_whole);
        Ok((self.catalog, packer.ok_or_else(|| Error::damaged_block("records are missing"))?))
    }

    fn load(&mut self, db: &Db, span: Range<usize>) -> Result<()> {
        let mut at = span.start;
        while at < span.end {
            match self.loaded.get(self.loaded.partition_point(|range| range.end <= at)) {
                Some(range) if range.start <= at => at = range.end,
                _ => self.load_block(db, at)?,
            }
        }
        Ok(())
    }

    /// Blocks are found by offset, since another process may have merged them meanwhile.
    fn load_block(&mut self, db: &Db, at: usize) -> Result<()> {
        if let Some((_, error)) = self.damaged.iter().find(|(range, _)| range.contains(&at)) {
            return Err(error.clone());
        }
        if self.text.is_empty() {
            self.text = vec![0; self.row.text_len];
        }
        let range = db.snapshot(|| {
            let Some(block) = db.block_at(self.row.id, at)?.filter(|_| at < self.row.text_len)
            else {
                let is_being_deleted = db.holders(self.row.id)?.is_empty();
                return Err(if is_being_deleted {
                    Error::Moved
                } else {
                    Error::damaged_block("it is missing")
                });
            };
            let range = block.place.text.start..block.place.text.end.min(self.row.text_len);
            // A block that has grown since may not fit, or could spoil loaded text if it is damaged.
            let is_apart = self
                .loaded
                .iter()
                .all(|loaded| loaded.end <= range.start || range.end <= loaded.start);
            let out = &mut self.text[range.clone()];
            let outcome = if is_apart && range == block.place.text {
                donor::read_text_into(db, &block, out)
            } else {
                donor::read_text(db, &block).map(|text| out.copy_from_slice(&text[..out.len()]))
            };
            self.damaged.extend(
                outcome.clone().err().filter(Error::is_damage).map(|error| (range.clone(), error)),
            );
            outcome.map(|()| range)
        })?;
        self.loaded.push(range);
        self.loaded.sort_by_key(|range| range.start);
        self.loaded.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
        Ok(())
    }
}
