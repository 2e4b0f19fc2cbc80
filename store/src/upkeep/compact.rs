//! Recompressing everything as tightly as zstd can, and writing again what had to be mended.

use std::ops::Range;

use rayon::prelude::*;

use super::PoolRow;
use super::erase::sweep;
use super::pack::Eagerness;
use super::segment_writer::block_len;
use crate::backend::{Chore, Purpose};
use crate::db::Db;
use crate::error::{unless_damaged, until_won};
use crate::format::block::{self, COMPACT};
use crate::format::keys::{self, Id};
use crate::format::parity;
use crate::format::rows::{Address, Block, Home, Segment, Stream};
use crate::read::{Listed, stored_pool};
use crate::{Result, Store};

/// This many of a segment's blocks become one. A read then decompresses more, but they share more.
const JOINED: usize = 4;

/// Neighbouring blocks that become one.
struct Job {
    owner: Id,
    serials: Vec<u32>,
    len: usize,
    place: Place,
}

enum Place {
    Segment(Stream),
    Pool { address: Address, session: Id, number: u32 },
}

impl Store {
    /// Packs and recompresses every tenant's blocks, and gives free space back. Others may read and
    /// write meanwhile. `progress` gets the bytes done and to do in all.
    pub fn compact(&mut self, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        self.db.uncache()?;
        rewrite_mended(&self.db)?;
        sweep(&self.db)?;
        self.pack(Eagerness::Everything, &|| true)?;
        self.forget_written();
        let db = &self.db;
        let mut jobs = segment_jobs(db)?;
        jobs.extend(pool_jobs(db)?);
        let total = jobs.iter().map(|job| job.len as u64).sum();
        let mut done = 0;
        for jobs in jobs.chunks(2 * rayon::current_num_threads()) {
            let contents: Vec<_> = jobs.iter().map(|job| job.read(db)).collect::<Result<_>>()?;
            let encode = |bytes: Option<Vec<u8>>| Some(block::encode(&bytes?, COMPACT));
            let encoded: Vec<_> = contents.into_par_iter().map(encode).collect();
            until_won(|| {
                db.transact(Purpose::Adding, || {
                    for (job, encoded) in jobs.iter().zip(&encoded) {
                        if let Some(encoded) = encoded {
                            unless_damaged(job.write(db, encoded.clone()))?;
                        }
                    }
                    Ok(())
                })
            })?;
            done += jobs.iter().map(|job| job.len as u64).sum::<u64>();
            progress(done, total);
        }
        db.backend.tidy(Chore::Vacuum)
    }
}

fn rewrite_mended(db: &Db) -> Result<()> {
    for key in db.spoiled()?.mended {
        let rewrite = || {
            // A block may be deleted meanwhile, and must not come back.
            let stored = db.fetch_expecting(&key)?;
            if let Some((payload, true)) = stored.and_then(|stored| parity::open(&key, stored)) {
                db.put_payload(key.clone(), payload);
            }
            Ok(())
        };
        until_won(|| db.transact(Purpose::Adding, rewrite))?;
    }
    Ok(())
}

fn segment_jobs(db: &Db) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for (key, row) in db.rows::<Segment>(&[keys::SEGMENT])?.0 {
        let owner = keys::id_in(&key);
        for stream in Stream::ALL {
            let blocks = row.blocks(stream);
            for run in runs(db, owner, blocks, JOINED * block_len(stream))? {
                let run = &blocks[run];
                if run.len() > 1 || run[0].level < COMPACT {
                    let serials = run.iter().filter_map(|block| block.serial).collect();
                    let len = run.iter().map(|block| block.len as usize).sum();
                    jobs.push(Job { owner, serials, len, place: Place::Segment(stream) });
                }
            }
        }
    }
    Ok(jobs)
}

/// Runs of neighbours with at most `most` bytes each. Zeros and damaged blocks stay as they are.
fn runs(db: &Db, owner: Id, blocks: &[Block], most: usize) -> Result<Vec<Range<usize>>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut len = 0;
    for (at, block) in blocks.iter().enumerate() {
        let Some(serial) = block.serial else { continue };
        if !db.are_sound(&[keys::block(owner, serial)])? {
            continue;
        }
        len += block.len as usize;
        match runs.last_mut() {
            Some(run) if run.end == at && len <= most => run.end += 1,
            _ => {
                runs.push(at..at + 1);
                len = block.len as usize;
            }
        }
    }
    Ok(runs)
}

/// The blocks of pools that are too long to pack.
fn pool_jobs(db: &Db) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    let sessions = Listed::all(db, None, &mut |_| ())?;
    let _scope = Listed::read_sizes_ahead(db, &sessions)?;
    for Listed { address, header } in sessions {
        for number in 0..=header.closed_pools {
            let pool = unless_damaged(stored_pool(db, &header, number))?.unwrap_or_default();
            // What is still offered has landed since packing, and will be packed in its turn.
            if pool.is_offered {
                continue;
            }
            for piece in &pool.pieces {
                if let Home::Own(own) = piece.home
                    && own.level < COMPACT
                {
                    jobs.push(Job {
                        owner: pool.id,
                        serials: vec![own.serial],
                        len: piece.text_len as usize,
                        place: Place::Pool { address: address.clone(), session: header.id, number },
                    });
                }
            }
        }
    }
    Ok(jobs)
}

impl Job {
    /// The blocks' bytes end to end, unless one is gone or damaged.
    fn read(&self, db: &Db) -> Result<Option<Vec<u8>>> {
        let numbers: Vec<_> =
            self.serials.iter().map(|&serial| keys::block(self.owner, serial)).collect();
        let mut bytes = Vec::new();
        for block in db.blocks(&numbers)? {
            let Some(Ok(block)) = block else { return Ok(None) };
            bytes.extend_from_slice(&block);
        }
        Ok(Some(bytes))
    }

    /// Puts the new block in the place of the old ones, if they are still there.
    fn write(&self, db: &Db, encoded: Vec<u8>) -> Result<()> {
        match &self.place {
            Place::Segment(stream) => {
                let key = keys::by_id(keys::SEGMENT, self.owner);
                let Some(mut row) = db.row::<Segment>(&key)? else { return Ok(()) };
                let is_ours = |run: &[Block]| {
                    run.iter().map(|block| block.serial).eq(self.serials.iter().copied().map(Some))
                };
                let Some(at) = row.blocks(*stream).windows(self.serials.len()).position(is_ours)
                else {
                    return Ok(());
                };
                let serial = row.next_serial(*stream);
                let stored = db.put_block(self.owner, serial, encoded);
                let block =
                    Block { serial: Some(serial), len: self.len as u32, stored, level: COMPACT };
                row.streams[*stream as usize].splice(at..at + self.serials.len(), [block]);
                db.put(key, &row);
            }
            Place::Pool { address, session, number } => {
                let Some(mut row) = PoolRow::read(db, address, *session, *number)? else {
                    return Ok(());
                };
                let found = row.pool.pieces.iter_mut().find_map(|piece| match &mut piece.home {
                    Home::Own(own) if own.serial == self.serials[0] => Some(own),
                    _ => None,
                });
                let Some(own) = found else { return Ok(()) };
                row.pool.last_serial += 1;
                own.serial = row.pool.last_serial;
                own.stored = db.put_block(self.owner, own.serial, encoded);
                own.level = COMPACT;
                row.write(db);
            }
        }
        for &serial in &self.serials {
            db.delete_block(self.owner, serial);
        }
        Ok(())
    }
}
