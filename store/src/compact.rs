//! Recompressing everything as tightly as zstd can.

use crate::block::{Block, COMPACT, Columns};
use crate::error::unless_damaged;
use crate::sql::Db;
use crate::{Result, Store, donor, remove};

/// Small blocks are swapped in together, since each commit waits for the disk.
const BLOCKS_PER_COMMIT: usize = 64;
const TEXT_PER_COMMIT: usize = 4 << 20;

impl Store {
    /// Recompresses every tenant's blocks, and gives free space back. Others may read and write
    /// meanwhile. `progress` gets the bytes of text done and to do in all.
    pub fn compact(&mut self, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        self.seal()?;
        let db = &self.db;
        let mut blocks = Vec::new();
        for pool in db.pools()? {
            blocks.extend(db.blocks(pool)?.into_iter().filter(|block| block.level < COMPACT));
        }
        let total = blocks.iter().map(|block| block.place.text.len() as u64).sum();
        let (mut done, mut ready, mut ready_text) = (0, Vec::new(), 0);
        for (position, block) in blocks.iter().enumerate() {
            // A damaged block stays as it is.
            ready.extend(
                unless_damaged(recompress(db, block.id))?.flatten().map(|tighter| (block, tighter)),
            );
            ready_text += block.place.text.len();
            if ready.len() == BLOCKS_PER_COMMIT
                || ready_text >= TEXT_PER_COMMIT
                || position + 1 == blocks.len()
            {
                db.write(|| {
                    // A block that a writer has changed since has another id.
                    for (old, tighter) in ready.drain(..) {
                        if db.block(old.id)?.is_some() {
                            db.delete_block(old)?;
                            db.add_block(old.pool, &tighter)?;
                        }
                    }
                    Ok::<_, crate::Error>(())
                })?;
                done += std::mem::take(&mut ready_text) as u64;
                progress(done, total);
            }
        }
        remove::sweep(db)
    }
}

/// `None` if the block is gone.
fn recompress(db: &Db, id: i64) -> Result<Option<Block>> {
    let plain = db.snapshot(|| {
        let Some(block) = db.block(id)? else { return Ok(None) };
        let prefix = block.donor.map(|donor| donor::read_prefix(db, donor)).transpose()?;
        Ok(Some((
            Columns::decode(&db.block_catalog(id)?)?,
            donor::read_text(db, &block)?,
            prefix,
            block,
        )))
    })?;
    Ok(plain.map(|(columns, text, prefix, block)| {
        Block::encode(block.place, &columns, &text, COMPACT, block.donor.zip(prefix.as_deref()))
    }))
}
