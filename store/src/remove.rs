//! Deleting sessions for good.
//!
//! One short commit makes a session vanish and marks its pools as stale. A *sweep* then erases
//! their bytes in small steps. If it is interrupted, the next `remove` or `compact` finishes it.

use foldhash::HashMap;

use crate::block::Columns;
use crate::cache::OpenPool;
use crate::catalog::Catalog;
use crate::error::unless_damaged;
use crate::pool::PoolReader;
use crate::sql::{BlockRow, Db, PoolId, PoolRow, PoolState, SessionId};
use crate::{Error, Result, Store, donor, seal};

impl Store {
    /// Deletes a session. When this returns, its bytes are in neither the file nor its log.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        let db = &self.db;
        let existed = db.write(|| {
            let session = db.session_row(&self.tenant, name)?;
            session.map(|session| db.delete_sessions(&[session.id])).transpose()
        })?;
        sweep(db)?;
        existed.ok_or_else(|| Error::NoSession(name.into()))
    }

    /// Deletes the tenant's sessions in which nothing has landed since `unix_seconds`, and returns
    /// their names.
    pub fn remove_idle_since(&mut self, unix_seconds: i64) -> Result<Vec<String>> {
        let (db, mut removed) = (&self.db, Vec::new());
        db.write_in_slices(|| {
            let (ids, names): (Vec<_>, Vec<_>) =
                db.idle_sessions(&self.tenant, unix_seconds, 1000)?.into_iter().unzip();
            removed.extend(names);
            db.delete_sessions(&ids).map(|()| !ids.is_empty())
        })?;
        sweep(db).map(|()| removed)
    }
}

pub fn sweep(db: &Db) -> Result<()> {
    let mut stale = db.write(|| db.delete_stale_marks().and_then(|()| db.stale_pools()))?;
    for &pool in &stale {
        loop {
            match rewrite(db, pool) {
                // Another process removed one more of its sessions, or rewrote it first.
                Err(Error::Moved) => {}
                result => break result?,
            }
        }
    }
    // A pool is newer than its donor as a rule, so going backwards spares most moves of dependents.
    db.write_in_slices(|| {
        let Some(&pool) = stale.last() else { return Ok(false) };
        if let Some(dependent) = db.dependent(pool)? {
            change_donor(db, &dependent)?;
        } else if let Some(block) = db.blocks(pool)?.pop() {
            db.delete_block(&block)?;
        } else {
            db.delete_pool(pool)?;
            stale.pop();
        }
        Ok(true)
    })?;
    db.delete_leftovers()?;
    db.shrink()?;
    db.empty_log()
}

/// Cuts the bodies that other sessions still have in a stale pool into a new one.
fn rewrite(db: &Db, stale: PoolId) -> Result<()> {
    let holders = db.holders(stale)?;
    if holders.is_empty() {
        return Ok(());
    }
    // Nothing is appended to a stale pool, so the slow part needs no lock.
    let mut old = PoolReader::open(db, stale)?;
    let row = PoolRow {
        state: PoolState::Open,
        records: 0,
        text_len: 0,
        loose: 0,
        rank: 0,
        ..old.row.clone()
    };
    let mut new = OpenPool::new(row, Catalog::default(), Default::default());
    let mut text_lens: HashMap<SessionId, usize> =
        holders.iter().map(|holder| (holder.0, 0)).collect();
    let mut bytes = Vec::new();
    for place in 0..old.catalog.entries.len() {
        let Some(entry) = old.catalog.entries[place].clone() else { continue };
        let Some(text_len) = text_lens.get_mut(&entry.session) else { continue };
        // A damaged body moves as no bytes with its old checksum, so it is still reported.
        unless_damaged(old.read(db, place, &mut bytes))?;
        *text_len += new.land(entry.session, &entry.id, &entry.labels, &bytes, entry.checksum);
    }
    db.write(|| {
        if db.holders(stale)? != holders {
            return Err(Error::Moved);
        }
        new.row.id = db.add_pool(&new.row.tenant, new.row.shared_by.as_deref())?;
        // Its sessions may have gone on in a later pool, and must not come back to this one.
        new.row.state = PoolState::Closed;
        new.flush(db, true)?;
        text_lens.iter().try_for_each(|(&session, &text_len)| {
            db.move_holding(session, stale, new.row.id, text_len)
        })
    })
}

fn change_donor(db: &Db, block: &BlockRow) -> Result<()> {
    let read =
        || Ok((Columns::decode(&db.block_catalog(block.id)?)?, donor::read_text(db, block)?));
    let Some((columns, text)) = unless_damaged(read())? else { return db.disown_block(block) };
    let mut pool = db.pool(block.pool)?;
    seal::add_sealed(db, &mut pool, block.place.clone(), &columns, &text)?;
    db.delete_block(block)?;
    db.update_pool(&pool)
}
