//! Erasing the bytes of removed sessions.
//!
//! Nothing is cut again. In a segment, what only removed members used becomes zeros, so every offset
//! stays, and only the blocks that held it are written. Each commit is small, for a disk that is
//! nearly full, and doing any step twice does no harm.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::backend::{Key, Purpose};
use crate::db::Db;
use crate::error::{unless_damaged, until_won};
use crate::format::block;
use crate::format::keys::{self, Id};
use crate::format::records::Layout;
use crate::format::rows::{Home, NoteRow, Packed, Pool, Segment, Stream, Tombstone};
use crate::read::{Source, View, read_stream, stored_pool};
use crate::{Error, Result};

const TOMBSTONES_AT_ONCE: usize = 8192;
const KEYS_PER_COMMIT: usize = 500;
/// Deleting a block writes zeros over it, through the log.
const BYTES_PER_COMMIT: usize = 256 << 10;

/// Erases all sessions that have tombstones.
pub fn sweep(db: &Db) -> Result<()> {
    let (tombstones, _) = db.rows::<Tombstone>(&[keys::TOMBSTONE])?;
    for tombstones in tombstones.chunks(TOMBSTONES_AT_ONCE) {
        let mut members = BTreeMap::<Id, (&str, Vec<Packed>)>::new();
        let mut notes = Vec::new();
        let mut owners = Vec::new();
        let mut rows = Vec::new();
        for (key, Tombstone { tenant, header }) in tombstones {
            for number in 0..=header.closed_pools {
                let Some(pool) = unless_damaged(stored_pool(db, header, number))? else { continue };
                for piece in &pool.pieces {
                    if let Home::Packed(packed) = piece.home {
                        members
                            .entry(packed.segment)
                            .or_insert((tenant, Vec::new()))
                            .1
                            .push(packed);
                    }
                }
                owners.push(pool.id);
                if pool.is_offered {
                    rows.push(keys::by_id(keys::UNPACKED, pool.id));
                }
                notes.extend(note_keys(db, tenant, pool)?.into_iter().map(|key| (key, header.id)));
            }
            rows.extend(
                (0..header.closed_pools).map(|number| keys::closed_pool(header.id, number)),
            );
            rows.push(key.clone());
        }
        // The notes' keys are in the records, so they go first. The tombstone goes last.
        notes.sort_unstable();
        notes.dedup();
        for notes in notes.chunks(KEYS_PER_COMMIT) {
            free(db, || delete_notes(db, notes))?;
        }
        delete_blocks(db, &owners)?;
        for (segment, (tenant, members)) in members {
            until_won(|| erase_members(db, tenant, segment, &members))?;
        }
        for rows in rows.chunks(KEYS_PER_COMMIT) {
            delete(db, rows)?;
        }
    }
    Ok(())
}

fn free(db: &Db, work: impl Fn() -> Result<()>) -> Result<()> {
    until_won(|| db.transact(Purpose::Freeing, &work))
}

fn delete(db: &Db, keys: &[Key]) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    free(db, || {
        keys.iter().for_each(|key| db.delete(key.clone()));
        Ok(())
    })
}

fn note_keys(db: &Db, tenant: &str, pool: Pool) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    for (_, _, columns) in Source::fixed(pool).records(db, 0)? {
        let columns = columns.unwrap_or_default();
        keys.extend(columns.notes().map(|note| keys::note(tenant, note.kind, note.key)));
    }
    Ok(keys)
}

fn delete_notes(db: &Db, notes: &[(Key, Id)]) -> Result<()> {
    let _scope = db.read_keys_ahead(notes.iter().map(|(key, _)| key.clone()))?;
    for (key, session) in notes {
        // Another session may have had a note under the key since.
        match unless_damaged(db.row::<NoteRow>(key))? {
            Some(Some(note)) if note.session != *session => {}
            Some(None) => {}
            _ => db.delete(key.clone()),
        }
    }
    Ok(())
}

/// Deletes all blocks of these pools or segments.
fn delete_blocks(db: &Db, owners: &[Id]) -> Result<()> {
    let mut keys = Vec::new();
    let mut bytes = 0;
    for &owner in owners {
        for (key, len) in db.sizes(keys::blocks_of(owner))? {
            keys.push(key);
            bytes += len;
            if bytes >= BYTES_PER_COMMIT || keys.len() >= KEYS_PER_COMMIT {
                delete(db, &std::mem::take(&mut keys))?;
                bytes = 0;
            }
        }
    }
    delete(db, &keys)
}

fn erase_members(db: &Db, tenant: &str, id: Id, members: &[Packed]) -> Result<()> {
    let key = keys::by_id(keys::SEGMENT, id);
    // With its row gone or damaged, nothing in the segment can be read.
    let Some(Some(stored)) = unless_damaged(db.row::<Segment>(&key))? else {
        return delete_segment(db, tenant, id, None);
    };
    let mut row = stored.clone();
    members.iter().for_each(|&packed| row.mark_removed(packed));
    if (0..row.members).all(|member| row.is_removed(member)) {
        return delete_segment(db, tenant, id, Some(&stored));
    }
    let layout = match View::load(db, id, stored.clone()) {
        Ok(view) => view.layout,
        Err(Error::Moved) if db.row(&key)?.as_ref() != Some(&stored) => return Err(Error::Raced),
        Err(error) if error.is_damage() || matches!(error, Error::Moved) => {
            return delete_segment(db, tenant, id, Some(&stored));
        }
        Err(error) => return Err(error),
    };
    let mut eraser = Eraser { db, id, stored, row };
    let mut is_going = vec![false; layout.records.len()];
    for packed in members.iter().filter(|packed| packed.member < eraser.row.members) {
        is_going[packed.member as usize] = true;
    }
    for stream in [Stream::Text, Stream::Records] {
        let kept = reach(&layout, stream, |member| !eraser.row.is_removed(member as u32));
        eraser.erase(stream, &reach(&layout, stream, |member| is_going[member]), &kept)?;
    }
    eraser.commit(|_| ())
}

/// The ranges of a stream that the chosen members use, sorted.
fn reach(layout: &Layout, stream: Stream, is_chosen: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
    if stream == Stream::Text {
        return layout.index.reach(is_chosen);
    }
    let members = (0..layout.records.len()).filter(|&member| is_chosen(member));
    members.map(|member| layout.records[member].clone()).collect()
}

/// The parts of sorted `ranges` that lie within `block`, counted from its start.
fn within(ranges: &[Range<usize>], block: &Range<usize>) -> Vec<Range<usize>> {
    let first = ranges.partition_point(|range| range.end <= block.start);
    let inside = ranges[first..].iter().take_while(|range| range.start < block.end);
    let clip = |range: &Range<usize>| {
        range.start.saturating_sub(block.start)..range.end.min(block.end) - block.start
    };
    inside.map(clip).collect()
}

struct Eraser<'a> {
    db: &'a Db,
    id: Id,
    stored: Segment,
    /// With the changes that are not committed yet.
    row: Segment,
}

impl Eraser<'_> {
    /// In each block that holds something of `going`, zeros all but `kept`.
    fn erase(
        &mut self,
        stream: Stream,
        going: &[Range<usize>],
        kept: &[Range<usize>],
    ) -> Result<()> {
        let mut end = 0;
        for at in 0..self.row.blocks(stream).len() {
            let old = self.row.blocks(stream)[at];
            let range = end..end + old.len as usize;
            end = range.end;
            let Some(serial) = old.serial else { continue };
            let kept = within(kept, &range);
            let is_kept =
                |gone: &Range<usize>| within(&kept, gone).first() == Some(&(0..gone.len()));
            if within(going, &range).iter().all(is_kept) {
                continue;
            }
            let (db, id) = (self.db, self.id);
            if kept.is_empty() {
                let block = &mut self.row.streams[stream as usize][at];
                block.serial = None;
                block.stored = 0;
                self.commit(|_| db.delete_block(id, serial))?;
                continue;
            }
            let before = match read_stream(db, id, &self.row, stream, range) {
                Ok(bytes) => bytes,
                // Nobody can read it, but it may still show what was removed. It stays missing.
                Err(error) if error.is_damage() || matches!(error, Error::Moved) => {
                    self.commit(|_| db.delete_block(id, serial))?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let mut after = vec![0; before.len()];
            for range in kept {
                after[range.clone()].copy_from_slice(&before[range]);
            }
            if after != before {
                let encoded = block::encode(&after, old.level);
                self.commit(|row| {
                    let new_serial = row.next_serial(stream);
                    let block = &mut row.streams[stream as usize][at];
                    block.serial = Some(new_serial);
                    block.stored = db.put_block(id, new_serial, encoded);
                    db.delete_block(id, serial);
                })?;
            }
        }
        Ok(())
    }

    /// A member that was added meanwhile may use what was to be erased, so any change is a lost race.
    fn commit(&mut self, change: impl FnOnce(&mut Segment)) -> Result<()> {
        let key = keys::by_id(keys::SEGMENT, self.id);
        self.db.transact(Purpose::Freeing, || {
            if self.db.row(&key)?.as_ref() != Some(&self.stored) {
                return Err(Error::Raced);
            }
            change(&mut self.row);
            if self.row != self.stored {
                self.db.put(key.clone(), &self.row);
            }
            Ok(())
        })?;
        self.stored = self.row.clone();
        Ok(())
    }
}

/// `stored` is its row as it was read, if that could be done.
fn delete_segment(db: &Db, tenant: &str, id: Id, stored: Option<&Segment>) -> Result<()> {
    db.transact(Purpose::Freeing, || {
        let key = keys::by_id(keys::SEGMENT, id);
        if unless_damaged(db.row::<Segment>(&key))?.flatten().as_ref() != stored {
            return Err(Error::Raced);
        }
        db.delete(key);
        if unless_damaged(db.row(&keys::open_segment(tenant)))? == Some(Some(id)) {
            db.delete(keys::open_segment(tenant));
        }
        Ok(())
    })?;
    delete_blocks(db, &[id])
}
