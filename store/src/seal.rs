//! Writing a pool's new records, and merging small blocks into large ones.
//!
//! A commit adds one small *loose* block to each pool that it touched. *Sealing* merges a pool's
//! last blocks and compresses them together, which is where most of the saving comes from.

use std::time::Duration;

use crate::block::{BLOCK_RECORDS, BLOCK_TEXT, Block, Columns, LOOSE, Place, SEALED};
use crate::error::unless_damaged;
use crate::sql::{BlockRow, Db, LOCK_SLICE, PoolRow, PoolState};
use crate::{Result, Store, donor};

/// How many loose blocks a pool may have. Sealing costs up to a block's worth of compression.
const MAX_LOOSE: usize = 64;

/// What follows a pool's stored records.
#[derive(Clone, Copy)]
pub struct Addition<'a> {
    pub columns: &'a Columns,
    pub text: &'a [u8],
}

impl Store {
    /// Compresses what recent commits left in small rows, and gives the space back. Dropping a
    /// store that has written does this too.
    pub fn seal(&mut self) -> Result<()> {
        while self.seal_for(LOCK_SLICE)? {}
        self.has_written = false;
        self.db.shrink()
    }

    /// Seals for about `slice`, and says whether there is more to do.
    pub(crate) fn seal_for(&mut self, slice: Duration) -> Result<bool> {
        let db = &self.db;
        if db.loose_pool()?.is_none() {
            return Ok(false);
        }
        db.write_slice(slice, || {
            let Some(pool) = db.loose_pool()? else { return Ok(false) };
            let nothing = Addition { columns: &Columns::default(), text: &[] };
            store(db, &mut db.pool(pool)?, nothing, true).map(|()| true)
        })
    }
}

/// Appends to a pool, and seals it if that is asked for or due.
pub fn store(db: &Db, pool: &mut PoolRow, addition: Addition, seal: bool) -> Result<()> {
    let Addition { columns, text } = addition;
    let records_end = pool.text_len + text.len();
    let records = pool.records..pool.records + columns.checksums.len() / 8;
    let place = Place { text: pool.text_len..records_end, records, records_end, is_full: false };
    (pool.records, pool.text_len) = (place.records.end, records_end);

    // Blocks end at multiples of their size, so crossing one fills a block.
    let fills_block = place.text.start / BLOCK_TEXT < place.text.end / BLOCK_TEXT;
    if seal || fills_block || pool.loose >= MAX_LOOSE {
        let mut tail = db.blocks(pool.id)?;
        tail.retain(|block| !block.place.is_full);
        match unless_damaged(merge(db, &tail, &place, addition))? {
            Some((place, columns, text)) => {
                write_sealed(db, pool, place, &columns, &text)?;
                tail.iter().try_for_each(|block| db.delete_block(block))?;
            }
            // The damaged blocks stay as they are, and nothing more is built on them.
            None => {
                pool.state =
                    if pool.state == PoolState::Open { PoolState::Closed } else { pool.state };
                write_sealed(db, pool, place, columns, text)?;
            }
        }
        pool.loose = 0;
    } else {
        db.add_block(pool.id, &Block::encode(place, columns, text, LOOSE, None))?;
        pool.loose += 1;
    }
    db.update_pool(pool)
}

fn merge(
    db: &Db,
    tail: &[BlockRow],
    last: &Place,
    addition: Addition,
) -> Result<(Place, Columns, Vec<u8>)> {
    let first = tail.first().map_or(last, |block| &block.place);
    let (mut columns, mut text) = (Columns::default(), Vec::new());
    for block in tail {
        columns.append(&Columns::decode(&db.block_catalog(block.id)?)?);
        text.extend(donor::read_text(db, block)?);
    }
    columns.append(addition.columns);
    text.extend(addition.text);
    let place = Place {
        text: first.text.start..last.text.end,
        records: first.records.start..last.records.end,
        ..last.clone()
    };
    if (place.text.len(), place.records.len()) != (text.len(), columns.checksums.len() / 8) {
        return Err(crate::Error::damaged_block("its neighbours do not join up"));
    }
    Ok((place, columns, text))
}

/// Splits the text at multiples of the block size. The first block takes all the records.
fn write_sealed(
    db: &Db,
    pool: &mut PoolRow,
    whole: Place,
    columns: &Columns,
    text: &[u8],
) -> Result<()> {
    let none = Columns::default();
    let (mut columns, mut records, mut start) = (columns, whole.records, whole.text.start);
    while start < whole.text.end || !records.is_empty() {
        let boundary = (start + 1).next_multiple_of(BLOCK_TEXT);
        let end = boundary.min(whole.text.end);
        let is_full = end == boundary || records.len() >= BLOCK_RECORDS;
        let place = Place {
            text: start..end,
            records: records.clone(),
            records_end: whole.records_end,
            is_full,
        };
        add_sealed(
            db,
            pool,
            place,
            columns,
            &text[start - whole.text.start..end - whole.text.start],
        )?;
        (columns, records.start, start) = (&none, records.end, end);
    }
    Ok(())
}

/// Adds one sealed block. A pool's first text gets a donor, which may change the pool's rank.
pub fn add_sealed(
    db: &Db,
    pool: &mut PoolRow,
    place: Place,
    columns: &Columns,
    text: &[u8],
) -> Result<()> {
    let is_first = place.text.start == 0 && !text.is_empty();
    let donor = if is_first { donor::choose(db, pool, text)? } else { None };
    let donor = donor.as_ref().map(|(donor, prefix)| (*donor, &prefix[..]));
    db.add_block(pool.id, &Block::encode(place, columns, text, SEALED, donor))
}
