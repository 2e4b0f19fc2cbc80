//! A pool's records and text, wherever its pieces are stored.

use std::ops::Range;

use super::segment::{Extent, copy, read_stream};
use crate::ahead::{Needs, Scope};
use crate::backend::Key;
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::keys::{self, Id};
use crate::format::records::Columns;
use crate::format::rows::{Address, Header, Home, Piece, Pool, Stream};
use crate::{Error, Result};

pub struct Source {
    pool: Pool,
    /// Where each piece's text ends.
    ends: Vec<usize>,
    /// The session's key and id and the pool's number, by which it is looked up again.
    origin: Option<(Key, Id, u32)>,
}

/// A session's pool as it is stored, given the session's header.
pub fn stored_pool(db: &Db, header: &Header, number: u32) -> Result<Pool> {
    if number >= header.closed_pools {
        return Ok(header.pool.clone());
    }
    let pool = db.row(&keys::closed_pool(header.id, number))?;
    pool.ok_or_else(|| Error::damaged_block("the list of a pool's blocks is missing"))
}

/// Asks for what reading a pool's records takes. Returns whether its segments are at hand.
pub fn list_record_needs(pool: &Pool, from: usize, needs: &mut Needs) -> bool {
    let mut has_segments = true;
    for (_, piece) in with_records(pool, from) {
        match piece.home {
            Home::Own(own) => needs.block(keys::block(pool.id, own.serial)),
            Home::Packed(packed) => has_segments &= needs.db.segments.list_needs(packed, needs),
        }
    }
    has_segments
}

/// Asks for the blocks of these pieces of a pool, apart from those that are packed.
pub fn list_own_blocks(pool: &Pool, pieces: &[Piece], needs: &mut Needs) {
    for piece in pieces {
        if let Home::Own(own) = piece.home {
            needs.block(keys::block(pool.id, own.serial));
        }
    }
}

/// Each piece that has records, from the one with the body at `from` on, with its first body's place.
fn with_records(pool: &Pool, from: usize) -> Vec<(usize, Piece)> {
    let mut pieces = Vec::new();
    let mut place = 0;
    for &piece in &pool.pieces {
        let has_records = !matches!(piece.home, Home::Own(own) if own.new_len.is_none());
        if has_records && (from == 0 || place + piece.bodies as usize > from) {
            pieces.push((place, piece));
        }
        place += piece.bodies as usize;
    }
    pieces
}

impl Source {
    /// A pool that follows what upkeep does to it.
    pub fn open(db: &Db, address: &Address, header: &Header, number: u32) -> Result<Self> {
        let pool = stored_pool(db, header, number);
        if pool.is_err() {
            current_header(db, &address.key(), header.id)?;
        }
        Ok(Self { origin: Some((address.key(), header.id, number)), ..Self::fixed(pool?) })
    }

    /// Just these pieces. If upkeep moves them, they count as damaged.
    pub fn fixed(pool: Pool) -> Self {
        let mut end = 0;
        let ends = pool.pieces.iter().map(|piece| {
            end += piece.text_len as usize;
            end
        });
        Self { ends: ends.collect(), pool, origin: None }
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The piece whose text has the byte at `offset`, and that text's range.
    pub fn piece_at(&self, offset: usize) -> Option<(Piece, Range<usize>)> {
        let at = self.ends.partition_point(|&end| end <= offset);
        let piece = *self.pool.pieces.get(at)?;
        Some((piece, self.ends[at] - piece.text_len as usize..self.ends[at]))
    }

    /// Each piece that has records, from the one with the body at `from` on: the place of its first
    /// body, and its records unless they are damaged.
    pub fn records(
        &mut self,
        db: &Db,
        from: usize,
    ) -> Result<Vec<(usize, Piece, Option<Columns>)>> {
        self.following(db, |source, is_last_try| {
            let _scope = db.read_ahead(|needs| {
                list_record_needs(&source.pool, from, needs);
                Ok(())
            })?;
            let mut runs = Vec::new();
            for (place, piece) in with_records(&source.pool, from) {
                let columns = match source.columns(db, piece) {
                    Err(Error::Moved) if is_last_try => None,
                    columns => unless_damaged(columns)?,
                };
                runs.push((place, piece, columns));
            }
            Ok(runs)
        })
    }

    fn columns(&self, db: &Db, piece: Piece) -> Result<Columns> {
        let columns = match piece.home {
            Home::Own(own) => {
                let block = db.blocks(&[keys::block(self.pool.id, own.serial)])?.pop().flatten();
                let block = block.ok_or(Error::Moved)??;
                let len = block.len().checked_sub(piece.text_len as usize);
                len.and_then(|len| Columns::parse(&block[..len]))
            }
            Home::Packed(packed) => {
                let view = db.segments.view(db, packed)?;
                let range = view.layout.records[packed.member as usize].clone();
                Columns::parse(&read_stream(db, view.id, &view.row, Stream::Records, range)?)
            }
        };
        match columns {
            Some(columns) if columns.bodies() == piece.bodies as usize => Ok(columns),
            _ => Err(Error::damaged_block("its records are unreadable")),
        }
    }

    /// Copies each range of the pool's text to its offset in `out`.
    pub fn copy(
        &mut self,
        db: &Db,
        wanted: &[(Range<usize>, usize)],
        out: &mut [u8],
    ) -> Result<()> {
        self.following(db, |source, _| {
            let mut extents = Vec::new();
            for (range, at) in wanted {
                source.locate(db, range.clone(), *at, &mut extents)?;
            }
            copy(db, extents, out)
        })
    }

    /// Asks for the blocks that hold a range of the pool's text.
    pub fn list_text_needs(&self, range: Range<usize>, needs: &mut Needs) -> Result<()> {
        let mut extents = Vec::new();
        self.locate(needs.db, range, 0, &mut extents)?;
        extents.iter().filter_map(|extent| extent.block).for_each(|block| needs.block(block));
        Ok(())
    }

    pub fn read_text_ahead<'a>(
        &self,
        db: &'a Db,
        ranges: impl Fn() -> Vec<Range<usize>>,
    ) -> Result<Scope<'a>> {
        db.read_ahead(|needs| {
            ranges().into_iter().try_for_each(|range| self.list_text_needs(range, needs))
        })
    }

    pub fn text(&mut self, db: &Db, range: Range<usize>) -> Result<Vec<u8>> {
        let mut text = vec![0; range.len()];
        self.copy(db, &[(range, 0)], &mut text)?;
        Ok(text)
    }

    /// All of its records and text, end to end. Any damage is an error.
    pub fn contents(&mut self, db: &Db) -> Result<(Columns, Vec<u8>)> {
        let mut all = Columns::default();
        for (_, _, columns) in self.records(db, 0)? {
            all.append(&columns.ok_or_else(|| Error::damaged_block("its records are unreadable"))?);
        }
        Ok((all, self.text(db, 0..self.pool.text_len())?))
    }

    fn locate(
        &self,
        db: &Db,
        mut range: Range<usize>,
        mut out: usize,
        extents: &mut Vec<Extent>,
    ) -> Result<()> {
        while !range.is_empty() {
            let Some((piece, whole)) = self.piece_at(range.start) else {
                return Err(Error::damaged_block("a pool's text is cut short"));
            };
            let inside = range.start - whole.start..range.end.min(whole.end) - whole.start;
            range.start += inside.len();
            match piece.home {
                Home::Own(own) => {
                    extents.push(Extent {
                        block: Some(keys::block(self.pool.id, own.serial)),
                        from_end: whole.len() - inside.start,
                        out: out..out + inside.len(),
                    });
                    out += inside.len();
                }
                Home::Packed(packed) => {
                    let view = db.segments.view(db, packed)?;
                    let member = packed.member as usize;
                    if view.layout.index.body_len(member) != whole.len() {
                        return Err(Error::damaged_block("a segment's member has another length"));
                    }
                    for span in view.layout.index.spans_within(member, inside) {
                        view.locate(Stream::Text, span.clone(), out, extents);
                        out += span.len();
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether everything that the pool needs can be read as it is stored now.
    pub fn is_sound(&mut self, db: &Db) -> Result<bool> {
        let check = self.following(db, |source, _| {
            let mut extents = Vec::new();
            source.locate(db, 0..source.pool.text_len(), 0, &mut extents)?;
            let mut blocks = Vec::new();
            for piece in &source.pool.pieces {
                match piece.home {
                    Home::Own(own) => blocks.push(keys::block(source.pool.id, own.serial)),
                    Home::Packed(packed) => {
                        let view = db.segments.view(db, packed)?;
                        // A view from before a removal or a compaction names other blocks.
                        let row = db.peek_row(&keys::by_id(keys::SEGMENT, view.id))?;
                        if row.as_ref() != Some(&view.row) {
                            return Err(Error::Moved);
                        }
                        let records = view.layout.records[packed.member as usize].clone();
                        blocks.extend(view.record_blocks(records));
                    }
                }
            }
            blocks.extend(extents.iter().filter_map(|extent| extent.block));
            blocks.sort_unstable();
            blocks.dedup();
            if db.are_sound(&blocks)? { Ok(()) } else { Err(Error::Moved) }
        });
        Ok(unless_damaged(check)?.is_some())
    }

    /// Runs `work`, and again if upkeep has moved what it needs. What is missing when nothing has
    /// moved is damaged; `work` is told of that last try, in case it can do without.
    fn following<T>(
        &mut self,
        db: &Db,
        mut work: impl FnMut(&Self, bool) -> Result<T>,
    ) -> Result<T> {
        let mut before = None;
        let mut is_last_try = false;
        loop {
            let outcome = work(self, is_last_try);
            if !is_last_try && !matches!(outcome, Err(Error::Moved)) {
                return outcome;
            }
            let mut segments = Vec::new();
            for piece in &self.pool.pieces {
                if let Home::Packed(packed) = piece.home {
                    db.segments.forget(packed.segment);
                    segments.push(keys::by_id(keys::SEGMENT, packed.segment));
                }
            }
            db.ahead.forget(&segments);
            let segments = db.stored(&segments)?;
            // This comes second, so that a removal which changed a segment is seen as one.
            if let Some((key, session, number)) = self.origin.clone() {
                db.ahead.forget(&[key.clone(), keys::closed_pool(session, number)]);
                let header = current_header(db, &key, session)?;
                let pool = stored_pool(db, &header, number)?;
                *self = Self { origin: self.origin.take(), ..Self::fixed(pool) };
            }
            let now = Some((segments, self.pool.clone()));
            if is_last_try && now == before {
                return match outcome {
                    Err(Error::Moved) => Err(Error::damaged_block("it is missing")),
                    outcome => outcome,
                };
            }
            is_last_try = now == before;
            before = now;
        }
    }
}

/// [`Error::Moved`] if the session has been removed.
fn current_header(db: &Db, key: &Key, session: Id) -> Result<Header> {
    match db.row::<Header>(key)? {
        Some(header) if header.id == session => Ok(header),
        _ => Err(Error::Moved),
    }
}
