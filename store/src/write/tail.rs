//! Appending blocks to a pool, and merging its small ones.
//!
//! A commit adds one small *loose* block to each pool that it touched. Now and then the last blocks
//! are merged and compressed together. Packing does better still, once the session is idle.

use rayon::prelude::*;

use crate::Result;
use crate::ahead::Needs;
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::block::{self, BLOCK_TEXT, Encoding, LOOSE, MERGED};
use crate::format::records::Columns;
use crate::format::rows::{Home, Own, Piece, Pool, text_len};
use crate::read::{Source, list_own_blocks};

/// How many small blocks a pool may end in. Merging costs up to a block's worth of compression.
const MAX_SMALL: usize = 32;
/// Records share their block with at most this much text, since listing a session reads them all.
const TEXT_WITH_RECORDS: usize = 64 << 10;
/// A block with this many records is not merged again.
const FULL_RECORDS: u32 = 4096;

/// Text that a draft has cut.
pub enum Text {
    Plain(Vec<u8>),
    Encoding(Vec<Encoding>),
}

impl Text {
    pub fn start_encoding(text: &[u8]) -> Self {
        Self::Encoding(
            text.chunks(BLOCK_TEXT).map(|chunk| Encoding::start(chunk.into(), MERGED)).collect(),
        )
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain(text) => text.len(),
            Self::Encoding(blocks) => blocks.iter().map(|block| block.len).sum(),
        }
    }

    /// Appends it with the records that add it.
    pub fn append(self, db: &Db, pool: &mut Pool, columns: &Columns) {
        let len = self.len();
        match self {
            Self::Plain(text) => write(db, pool, columns, &text, len, LOOSE),
            Self::Encoding(blocks) => {
                write(db, pool, columns, &[], len, MERGED);
                add_text(
                    db,
                    pool,
                    blocks.into_iter().map(|block| (block.len, block.finish())).collect(),
                    MERGED,
                );
            }
        }
    }
}

/// Appends records and the text that they add. False if the blocks before them proved damaged.
pub fn append(
    db: &Db,
    pool: &mut Pool,
    columns: &Columns,
    text: &[u8],
    merges: bool,
) -> Result<bool> {
    let small = &pool.pieces[first_small(pool)..];
    let is_due = merges || is_full(small) || text_len(small) + text.len() >= BLOCK_TEXT;
    // The blocks to merge are fetched before a commit's text is known, so that waits for the next.
    let must_wait = db.is_remote() && !merges && !is_full(small);
    if !is_due || small.is_empty() || must_wait {
        write(db, pool, columns, text, text.len(), if is_due { MERGED } else { LOOSE });
        return Ok(true);
    }
    let takes_all = merges || text_len(small) + text.len() >= BLOCK_TEXT;
    let small = if takes_all { small } else { without_large_front(small) };
    let first = pool.pieces.len() - small.len();
    let mut source = Source::fixed(Pool { pieces: small.into(), ..Pool::new(pool.id) });
    let Some((mut all_columns, mut all_text)) = unless_damaged(source.contents(db))? else {
        write(db, pool, columns, text, text.len(), MERGED);
        return Ok(false);
    };
    let mut new_len = text.len();
    for piece in pool.pieces.split_off(first) {
        if let Home::Own(own) = piece.home {
            new_len += own.new_len.unwrap_or(0) as usize;
            db.delete_block(pool.id, own.serial);
        }
    }
    all_columns.append(columns);
    all_text.extend(text);
    write(db, pool, &all_columns, &all_text, new_len, MERGED);
    Ok(true)
}

/// Leaves out merged blocks that are much longer than all that follows them. Otherwise each merge would
/// compress the whole tail again.
fn without_large_front(mut small: &[Piece]) -> &[Piece] {
    while let [first, rest @ ..] = small
        && matches!(first.home, Home::Own(own) if own.level == MERGED)
        && rest.len() >= MAX_SMALL / 2
        && (first.text_len == 0 || first.text_len as usize > text_len(rest))
    {
        small = rest;
    }
    small
}

fn is_full(small: &[Piece]) -> bool {
    small.len() >= MAX_SMALL || text_len(small) >= BLOCK_TEXT
}

/// Asks for the blocks that [`append`] would merge, after `coming` more have been added.
pub fn list_needs(pool: &Pool, coming: usize, needs: &mut Needs) {
    let small = &pool.pieces[first_small(pool)..];
    if is_full(small) || small.len() + coming >= MAX_SMALL {
        list_own_blocks(pool, small, needs);
    }
}

/// Merges a pool's last blocks if any of them is loose.
pub fn merge_tail(db: &Db, pool: &mut Pool) -> Result<()> {
    let is_loose = |piece: &Piece| matches!(piece.home, Home::Own(own) if own.level == LOOSE);
    if pool.pieces[first_small(pool)..].iter().any(is_loose) {
        append(db, pool, &Columns::default(), &[], true)?;
    }
    Ok(())
}

/// Where the blocks start that can still be merged.
fn first_small(pool: &Pool) -> usize {
    let is_settled = |piece: &Piece| match piece.home {
        Home::Packed(_) => true,
        Home::Own(own) => {
            own.level > MERGED
                || piece.text_len as usize == BLOCK_TEXT
                || piece.bodies >= FULL_RECORDS
        }
    };
    pool.pieces.iter().rposition(is_settled).map_or(0, |last| last + 1)
}

/// The records add `new_len` bytes of text. `text` may start with the end of what earlier ones added.
fn write(db: &Db, pool: &mut Pool, columns: &Columns, mut text: &[u8], new_len: usize, level: u8) {
    if !columns.is_empty() {
        let with_records =
            if text.len() <= TEXT_WITH_RECORDS { std::mem::take(&mut text) } else { &[] };
        let encoded = block::encode(&[&columns.to_bytes(), with_records].concat(), level);
        let home = add_block(db, pool, encoded, level, Some(new_len as u32));
        pool.pieces.push(Piece {
            bodies: columns.bodies() as u32,
            text_len: with_records.len() as u32,
            home,
        });
    }
    add_text(db, pool, encode(text, level), level);
}

/// Each block, with the length of its text.
fn encode(text: &[u8], level: u8) -> Vec<(usize, Vec<u8>)> {
    let encode = |chunk: &[u8]| (chunk.len(), block::encode(chunk, level));
    if text.len() > BLOCK_TEXT + BLOCK_TEXT / 4 {
        text.par_chunks(BLOCK_TEXT).map(encode).collect()
    } else {
        text.chunks(BLOCK_TEXT).map(encode).collect()
    }
}

fn add_text(db: &Db, pool: &mut Pool, blocks: Vec<(usize, Vec<u8>)>, level: u8) {
    for (len, encoded) in blocks {
        let home = add_block(db, pool, encoded, level, None);
        pool.pieces.push(Piece { bodies: 0, text_len: len as u32, home });
    }
}

fn add_block(db: &Db, pool: &mut Pool, encoded: Vec<u8>, level: u8, new_len: Option<u32>) -> Home {
    pool.last_serial += 1;
    let serial = pool.last_serial;
    Home::Own(Own { serial, stored: db.put_block(pool.id, serial, encoded), level, new_len })
}
