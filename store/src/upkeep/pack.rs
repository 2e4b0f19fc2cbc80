//! Packing the tails of idle pools into segments, which their tenant's sessions share.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::{PoolRow, SegmentWriter};
use crate::backend::{Chore, Purpose};
use crate::db::Db;
use crate::error::{unless_damaged, until_won};
use crate::format::keys;
use crate::format::records::Columns;
use crate::format::rows::{Home, Offer, Packed, Piece, Pool, text_len};
use crate::read::{Source, list_own_blocks};
use crate::write::merge_tail;
use crate::{Error, Result, Store};

/// After this many seconds with no body, a session is idle. Each packing adds a block to what a read
/// may need, so a tail under half of what is packed already waits until the session is asleep.
const IDLE: i64 = 10;
const ASLEEP: i64 = 300;
/// A longer tail keeps its own blocks: it would be written twice, and gains little from others.
pub const MAX_TAIL: usize = 8 << 20;
/// A segment with more text than this is loaded only for tails of a sixteenth as much.
const ALWAYS_LOADED: usize = 4 << 20;
/// The bounds of one commit.
const MAX_NEW_TEXT: usize = 4 << 20;
const MAX_READ: usize = 16 << 20;
const MAX_POOLS: usize = 256;
/// About how much of the tails is fetched together.
const READ_AT_ONCE: usize = 1 << 20;
/// A long job seals whenever it has landed this many new bytes.
const SEAL_BYTES: usize = 8 << 20;

/// Which pools to pack. Those that this store has written to always count as idle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Eagerness {
    /// The idle ones, in a process that stays.
    Staying,
    /// The idle ones, in a process that may soon leave.
    Leaving,
    /// All count as idle.
    Stopping,
    /// All count as asleep.
    Everything,
}

impl PoolRow {
    fn tail(&self) -> &[Piece] {
        &self.pool.pieces[self.pool.tail_start()..]
    }
}

impl Store {
    /// Packs what this store has written, and what else is idle, and gives the space back. Dropping
    /// a store that has written does this too.
    pub fn seal(&mut self) -> Result<()> {
        match self.pack_written().and_then(|()| self.db.backend.tidy(Chore::Shrink)) {
            // Packing needs room for a second copy, and all has landed without it.
            Err(Error::Full) => {
                self.forget_written();
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Whether so much has landed since the last [`seal`](Self::seal) that a long job should seal now.
    pub fn is_seal_due(&self) -> bool {
        self.unsealed_bytes >= SEAL_BYTES || self.written.len() >= MAX_POOLS
    }

    /// What a store that stays open should do every few seconds: pack the sessions that are idle,
    /// finish removals, and give the space back. A [`Recorder`](crate::Recorder) does this itself.
    pub fn upkeep(&mut self) -> Result<()> {
        self.upkeep_while(&|| true)
    }

    pub(crate) fn upkeep_while(&mut self, goes_on: &dyn Fn() -> bool) -> Result<()> {
        if !self.claims_upkeep()? {
            return Ok(());
        }
        self.pack(Eagerness::Staying, goes_on)?;
        if goes_on() {
            super::erase::sweep(&self.db)?;
            self.db.backend.tidy(Chore::Shrink)?;
        }
        Ok(())
    }

    /// Packs until `deadline`. The next process to seal or to serve packs the rest.
    pub(crate) fn pack_until(&mut self, deadline: Instant) -> Result<()> {
        if self.claims_upkeep()? {
            self.pack(Eagerness::Stopping, &|| Instant::now() < deadline)?;
        }
        self.db.backend.tidy(Chore::Shrink)
    }

    /// Of the servers on one database, one packs for all. The others would only do its work again.
    fn claims_upkeep(&self) -> Result<bool> {
        self.db.backend.remote().map_or(Ok(true), |remote| remote.claim_upkeep())
    }

    fn pack_written(&mut self) -> Result<()> {
        let left = self.pack(Eagerness::Leaving, &|| true)?;
        for rows in left.chunks(MAX_POOLS) {
            until_won(|| self.db.transact(Purpose::Adding, || merge_tails(&self.db, rows)))?;
        }
        self.forget_written();
        Ok(())
    }

    /// Packs the sessions that the commit in the making has whole from drafts, so that their text is
    /// compressed and written once. Returns the segment's writer, to keep if the commit lands.
    pub(crate) fn pack_drafts(&mut self, tenant: &str) -> Result<Option<SegmentWriter>> {
        let Self { db, cache, segment, .. } = self;
        let mut keys = Vec::new();
        let mut waiting = 0;
        for key in cache.touched() {
            if let Some(writer) = cache.cached(key).filter(|writer| writer.address.tenant == tenant)
                && let Some((_, text)) = writer.whole_draft()
            {
                keys.push(key.clone());
                waiting += text.len();
            }
        }
        // Another server may add to the segment meanwhile, and that must not cost these bodies.
        if keys.is_empty()
            || db.is_remote()
            || !is_worth_loading(SegmentWriter::load_cost(db, tenant, segment.as_ref())?, waiting)
        {
            return Ok(None);
        }
        let mut keys = keys.iter().peekable();
        let mut open = segment.take();
        while keys.peek().is_some() {
            let kept = open.take();
            let segment = open.insert(SegmentWriter::open(db, tenant, kept).map_err(lost_race)?);
            while !segment.is_full()
                && let Some(key) = keys.next()
            {
                if let Some(writer) = cache.cached_mut(key)
                    && let Some((columns, text)) = writer.whole_draft()
                {
                    let packed = segment.add(columns, text);
                    writer.set_packed(packed);
                }
            }
            let addition = segment.compress(db).map_err(lost_race)?;
            segment.write(db, addition)?;
        }
        Ok(open)
    }

    pub(crate) fn forget_written(&mut self) {
        self.written.clear();
        self.unsealed_bytes = 0;
    }

    /// Returns the pools that this store has written to, and that it left unpacked.
    pub(super) fn pack(
        &mut self,
        eagerness: Eagerness,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Vec<PoolRow>> {
        let now = (self.clock)() / 1000;
        let mut by_tenant = BTreeMap::<String, Vec<PoolRow>>::new();
        let mut left = Vec::new();
        let (offers, _) = self.db.rows::<Offer>(&[keys::UNPACKED])?;
        let scope = self.db.read_ahead(|needs| {
            for (_, offer) in &offers {
                PoolRow::list_needs(&offer.address, offer.session, offer.number, needs);
            }
            Ok(())
        })?;
        for (_, Offer { address, session, number }) in offers {
            let row = unless_damaged(PoolRow::read(&self.db, &address, session, number))?;
            let Some(row) = row.flatten() else { continue };
            let idle_for = now - row.header.updated;
            let is_ours = self.written.contains(&session);
            let is_idle = idle_for >= IDLE || is_ours || eagerness == Eagerness::Stopping;
            let is_asleep = idle_for >= ASLEEP || eagerness == Eagerness::Everything;
            let tail_len = text_len(row.tail());
            let is_worth_it = 2 * tail_len >= row.pool.text_len() - tail_len;
            if is_asleep || row.is_closed() || is_idle && is_worth_it {
                by_tenant.entry(address.tenant).or_default().push(row);
            } else if is_ours {
                left.push(row);
            }
        }
        drop(scope);
        for (tenant, rows) in by_tenant {
            let waiting: usize = rows.iter().map(|row| text_len(row.tail())).sum();
            let cost = SegmentWriter::load_cost(&self.db, &tenant, self.segment.as_ref())?;
            // A process that stays pays for the load once, and one that leaves pays each time.
            let is_overdue = rows.iter().any(|row| now - row.header.updated >= ASLEEP);
            let must =
                eagerness == Eagerness::Everything || eagerness == Eagerness::Staying && is_overdue;
            if !must && !is_worth_loading(cost, waiting) {
                left.extend(rows.into_iter().filter(|row| self.written.contains(&row.header.id)));
                continue;
            }
            let mut rows = VecDeque::from(rows);
            while !rows.is_empty() && goes_on() {
                until_won(|| self.pack_some(&tenant, &mut rows, goes_on))?;
            }
        }
        Ok(left)
    }

    /// Packs the first of `rows` in one commit, and takes them off. A pool that has changed since is
    /// taken off too, and waits for the next time.
    fn pack_some(
        &mut self,
        tenant: &str,
        rows: &mut VecDeque<PoolRow>,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<()> {
        let db = &self.db;
        let mut writer = None;
        let mut members = Vec::new();
        let mut read = 0;
        let mut tails = VecDeque::new();
        for at in 0..rows.len().min(MAX_POOLS) {
            if tails.is_empty() {
                tails = read_tails(db, rows.range(at..rows.len().min(MAX_POOLS)))?;
            }
            let Some((columns, text)) = tails.pop_front().flatten() else {
                members.push(None);
                continue;
            };
            let writer = match &mut writer {
                Some(writer) => writer,
                None => writer.insert(
                    SegmentWriter::open(db, tenant, self.segment.take()).map_err(lost_race)?,
                ),
            };
            members.push(Some(writer.add(&columns, &text)));
            read += text.len();
            if writer.is_full()
                || writer.new_text() >= MAX_NEW_TEXT
                || read >= MAX_READ
                || !goes_on()
            {
                break;
            }
        }
        let addition =
            writer.as_mut().map(|writer| writer.compress(db)).transpose().map_err(lost_race)?;
        let mut changed = Vec::new();
        let outcome = db.transact(Purpose::Adding, || {
            let _scope = PoolRow::read_again_ahead(db, rows.range(..members.len()))?;
            for (at, (row, packed)) in rows.iter().zip(&members).enumerate() {
                match unless_damaged(row.read_again(db))?.flatten() {
                    Some(now) if now.pool.pieces.starts_with(&row.pool.pieces) => {
                        replace_tail(db, row, now, *packed);
                    }
                    _ => changed.push(at),
                }
            }
            // Its text must not reach the segment: the session may have been removed.
            if changed.iter().any(|&at| members[at].is_some()) {
                return Err(Error::Raced);
            }
            match (&mut writer, addition) {
                (Some(writer), Some(addition)) => writer.write(db, addition),
                _ => Ok(()),
            }
        });
        if outcome.is_ok() {
            rows.drain(..members.len());
            self.segment = writer.or(self.segment.take());
        } else {
            for at in changed.into_iter().rev() {
                rows.remove(at);
            }
        }
        outcome
    }
}

fn is_worth_loading(segment_text: usize, waiting_text: usize) -> bool {
    segment_text <= ALWAYS_LOADED.max(16 * waiting_text)
}

/// A segment's block that has gone was replaced by another process.
fn lost_race(error: Error) -> Error {
    if let Error::Moved = error { Error::Raced } else { error }
}

/// The records and text of a pool's tail, unless it is empty, too long or damaged.
type Tail = Option<(Columns, Vec<u8>)>;

/// The tails of the first few of `rows`.
fn read_tails<'a>(db: &Db, rows: impl Iterator<Item = &'a PoolRow>) -> Result<VecDeque<Tail>> {
    let mut pools = Vec::new();
    let mut bytes = 0;
    for row in rows {
        let tail = row.tail();
        let is_packed = !tail.is_empty() && text_len(tail) <= MAX_TAIL;
        pools.push(is_packed.then(|| Pool { pieces: tail.into(), ..Pool::new(row.pool.id) }));
        bytes += text_len(tail);
        if bytes >= READ_AT_ONCE {
            break;
        }
    }
    let _scope = db.read_ahead(|needs| {
        pools.iter().flatten().for_each(|pool| list_own_blocks(pool, &pool.pieces, needs));
        Ok(())
    })?;
    let read = |pool: Option<Pool>| match pool {
        Some(pool) => unless_damaged(Source::fixed(pool).contents(db)),
        None => Ok(None),
    };
    pools.into_iter().map(read).collect()
}

/// Puts a member in the place of what was the pool's tail, and withdraws the offer of that tail.
fn replace_tail(db: &Db, before: &PoolRow, mut now: PoolRow, packed: Option<Packed>) {
    let has_grown = now.pool.pieces.len() > before.pool.pieces.len();
    if let Some(packed) = packed {
        let tail = before.tail();
        for piece in tail {
            if let Home::Own(own) = piece.home {
                db.delete_block(now.pool.id, own.serial);
            }
        }
        let bodies = tail.iter().map(|piece| piece.bodies).sum();
        let piece = Piece { bodies, text_len: text_len(tail) as u32, home: Home::Packed(packed) };
        now.pool.pieces.splice(before.pool.tail_start()..before.pool.pieces.len(), [piece]);
    }
    if !has_grown {
        now.pool.is_offered = false;
        db.delete(keys::by_id(keys::UNPACKED, now.pool.id));
    }
    now.write(db);
}

fn merge_tails(db: &Db, rows: &[PoolRow]) -> Result<()> {
    let _scope = PoolRow::read_again_ahead(db, rows.iter())?;
    for row in rows {
        if let Some(Some(mut now)) = unless_damaged(row.read_again(db))? {
            let serial = now.pool.last_serial;
            merge_tail(db, &mut now.pool)?;
            if now.pool.last_serial != serial {
                now.write(db);
            }
        }
    }
    Ok(())
}
