//! Landing what sessions have in common, such as a system prompt and tools, once per tenant.
//!
//! A pool's first block is compressed with the front of a similar pool, its *donor*, as a zstd
//! prefix. That front never changes, and before a donor is deleted its dependents get another.

use bodycut_fast::pack::sketch;

use crate::block::{Donor, decompress};
use crate::error::unless_damaged;
use crate::sql::{BlockRow, Db, PoolId, PoolRow, PoolState};
use crate::{Error, Result};

/// How much of a pool's front is looked at and lent.
const OPENING: usize = 256 << 10;
/// The longest chain of donors that a read may have to follow.
const MAX_RANK: u32 = 3;
/// The size of a sketch.
const MARKS: usize = 16;

/// A block's text.
pub fn read_text(db: &Db, block: &BlockRow) -> Result<Vec<u8>> {
    read_ranked(db, block, MAX_RANK)
}

/// Puts a block's text in `out`, which must be just as long.
pub fn read_text_into(db: &Db, block: &BlockRow, out: &mut [u8]) -> Result<()> {
    fill(db, block, MAX_RANK, out)
}

fn read_ranked(db: &Db, block: &BlockRow, rank: u32) -> Result<Vec<u8>> {
    let mut text = vec![0; block.place.text.len()];
    fill(db, block, rank, &mut text).map(|()| text)
}

fn fill(db: &Db, block: &BlockRow, rank: u32, out: &mut [u8]) -> Result<()> {
    let prefix = block.donor.map(|donor| lent(db, donor, rank)).transpose()?.unwrap_or_default();
    decompress(&db.block_text(block.id)?, &prefix, out)
}

/// The text that `donor` lends.
pub fn read_prefix(db: &Db, donor: Donor) -> Result<Vec<u8>> {
    lent(db, donor, MAX_RANK)
}

fn lent(db: &Db, donor: Donor, rank: u32) -> Result<Vec<u8>> {
    let first = db.block_at(donor.pool, 0)?.zip(rank.checked_sub(1));
    let (first, rank) = first.ok_or_else(|| {
        Error::damaged_block("the block that it is compressed against is missing")
    })?;
    let mut text = read_ranked(db, &first, rank)?;
    text.truncate(donor.len);
    Ok(text)
}

/// Finds the donor for a pool that begins with `text`, and offers the pool as a donor itself.
pub fn choose(db: &Db, pool: &mut PoolRow, text: &[u8]) -> Result<Option<(Donor, Vec<u8>)>> {
    let opening = &text[..text.len().min(OPENING)];
    // A mark costs a row, so a short text gets few.
    let marks = sketch(opening, MARKS.min(opening.len() / 1024 + 1));
    // Ranks fall along every chain, so there is no cycle.
    let ceiling = if db.dependent(pool.id)?.is_some() { pool.rank } else { MAX_RANK };
    let mut votes: Vec<(PoolId, u32)> = Vec::new();
    for &mark in &marks {
        votes.extend(
            db.marked_pool(&pool.tenant, mark)?
                .filter(|&(other, rank)| other != pool.id && rank < ceiling),
        );
    }
    let votes_for =
        |candidate: &(PoolId, u32)| votes.iter().filter(|&vote| vote == candidate).count();
    let mut chosen = None;
    pool.rank = 0;
    if let Some(&(other, rank)) =
        votes.iter().max_by_key(|&candidate| (votes_for(candidate), -candidate.0))
        && let Some(prefix) = unless_damaged(read_prefix(db, Donor { pool: other, len: OPENING }))?
    {
        chosen = Some((Donor { pool: other, len: prefix.len() }, prefix));
        pool.rank = rank + 1;
    }
    // What a donor already covers gives later pools no reason to prefer this one.
    let is_covered = chosen.is_some() && 2 * votes.len() > marks.len();
    if pool.rank < MAX_RANK && pool.state != PoolState::Stale && !is_covered {
        marks.iter().try_for_each(|&mark| db.add_mark(pool, mark))?;
    }
    Ok(chosen)
}
