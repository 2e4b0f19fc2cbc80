//! The sessions that a writer keeps in memory between commits.

use lru::LruCache;

use super::session::Writer;
use super::wanted::{KnownNotes, Wanted};
use crate::Result;
use crate::backend::Key;
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::keys;
use crate::format::rows::{Address, Header, Pool};

/// What is in memory may have been damaged on disk since. It is checked before each commit as far as
/// this many bytes a millisecond allow, which is a few percent of a core.
const CHECKED_PER_MS: i64 = 32 << 10;
const MOST_SAVED_UP: i64 = 1000 * CHECKED_PER_MS;
/// A busier writer still checks a session this often, or less often if it has over 40 MiB stored.
const CHECK_INTERVAL_MS: i64 = 10_000;
const LEAST_CHECKED_PER_MS: i64 = 4 << 10;

struct Slot {
    writer: Writer,
    /// The commit that last used it.
    commit: u64,
    /// Its part of the cache's total.
    memory: usize,
    checked_at: i64,
}

pub struct Cache {
    pub budget: usize,
    slots: LruCache<Key, Slot>,
    memory: usize,
    commit: u64,
    /// The sessions that this commit has used. After a failure they are ahead of the store.
    touched: Vec<Key>,
    /// When this commit began, in Unix milliseconds.
    now: i64,
    /// How many bytes may be checked.
    allowance: i64,
    /// How often `verify` had found damage when the last commit began.
    damage_count: Option<u64>,
    /// How many connections a remote backend had made by then.
    connections: Option<u64>,
    pub known_notes: KnownNotes,
}

impl Cache {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            slots: LruCache::unbounded(),
            memory: 0,
            commit: 0,
            touched: Vec::new(),
            now: 0,
            allowance: 0,
            damage_count: None,
            connections: None,
            known_notes: KnownNotes::default(),
        }
    }

    pub fn begin(&mut self, db: &Db, now: i64, wanted: &Wanted) -> Result<()> {
        for key in std::mem::take(&mut self.touched) {
            self.forget(&key);
        }
        self.commit += 1;
        let earned = (now - self.now).max(0).saturating_mul(CHECKED_PER_MS);
        self.allowance = self.allowance.saturating_add(earned).min(MOST_SAVED_UP);
        self.now = now;
        db.ahead.drop_old_ids(now);
        drop(db.read_ahead(|needs| wanted.list(self, needs))?);
        let connections = db.notice_reconnection()?;
        let has_lost_touch =
            self.connections.replace(connections).is_some_and(|before| before != connections);
        let damage_count = unless_damaged(db.row(&keys::single(keys::DAMAGE_COUNT)))?.flatten();
        if damage_count != self.damage_count || has_lost_touch {
            self.slots.clear();
            self.memory = 0;
            db.uncache()?;
            self.damage_count = damage_count;
        }
        Ok(())
    }

    /// Adds all changes to the commit.
    pub fn flush(&mut self, db: &Db) -> Result<()> {
        for key in &self.touched {
            if let Some(slot) = self.slots.peek_mut(key) {
                slot.writer.flush(db)?;
            }
        }
        Ok(())
    }

    pub fn committed(&mut self) {
        self.touched.clear();
    }

    pub fn cached(&self, key: &Key) -> Option<&Writer> {
        self.slots.peek(key).map(|slot| &slot.writer)
    }

    /// The sessions that this commit has used, in order.
    pub fn touched(&self) -> &[Key] {
        &self.touched
    }

    pub fn cached_mut(&mut self, key: &Key) -> Option<&mut Writer> {
        self.slots.peek_mut(key).map(|slot| &mut slot.writer)
    }

    pub fn forget(&mut self, key: &Key) {
        self.memory -= self.slots.pop(key).map_or(0, |slot| slot.memory);
    }

    /// A session's writer, up to date. With `creates`, the session is made if it is not there.
    pub fn writer(
        &mut self,
        db: &Db,
        tenant: &str,
        name: &str,
        creates: bool,
    ) -> Result<Option<&mut Writer>> {
        let key = keys::header(tenant, name);
        self.make_room(db, &key)?;
        if self.slots.peek(&key).is_none_or(|slot| slot.commit != self.commit) {
            let stored = db.row::<Header>(&key)?;
            let cached = self.slots.peek(&key).map(|slot| slot.writer.header.id);
            if stored.as_ref().map(|header| header.id) != cached {
                self.forget(&key);
            }
            if stored.is_none() && !creates {
                return Ok(None);
            }
            self.touched.push(key.clone());
            match stored {
                Some(header) if self.slots.contains(&key) => self.refresh(db, &key, header)?,
                stored => self.add(db, Address::new(tenant, name), stored)?,
            }
        }
        Ok(self.slots.get_mut(&key).map(|slot| &mut slot.writer))
    }

    fn add(&mut self, db: &Db, address: Address, stored: Option<Header>) -> Result<()> {
        let mut writer = Writer::new(address, stored.clone().unwrap_or_default());
        if stored.is_none() {
            let id = db.new_id()?;
            writer.header = Header { id, pool: Pool::new(id), ..Header::default() };
            writer.is_changed = true;
            db.put(keys::name(&writer.address.tenant, id), &writer.address.name);
        }
        let key = writer.address.key();
        self.slots.put(key, Slot { writer, commit: self.commit, memory: 0, checked_at: self.now });
        Ok(())
    }

    fn refresh(&mut self, db: &Db, key: &Key, stored: Header) -> Result<()> {
        let slot = self.slots.get_mut(key).expect("it is cached");
        slot.writer.catch_up(db, stored)?;
        let cost = slot.writer.check_cost() as i64;
        let interval = CHECK_INTERVAL_MS.max(cost / LEAST_CHECKED_PER_MS);
        if cost <= self.allowance || self.now - slot.checked_at >= interval {
            self.allowance = (self.allowance - cost).max(0);
            slot.checked_at = self.now;
            slot.writer.check(db)?;
        }
        slot.commit = self.commit;
        Ok(())
    }

    /// Over budget, it lets go of the sessions unused for longest, but never of `needed`.
    fn make_room(&mut self, db: &Db, needed: &Key) -> Result<()> {
        // The one handed out last may have grown since.
        if let Some((_, slot)) = self.slots.iter_mut().next() {
            self.memory -= slot.memory;
            slot.memory = slot.writer.memory();
            self.memory += slot.memory;
        }
        self.slots.promote(needed);
        // Nor does a question about another session cost the latest one, however large that is.
        while self.memory > self.budget
            && self.slots.len() > 1
            && let Some((_, mut slot)) = self.slots.pop_lru()
        {
            self.memory -= slot.memory;
            slot.writer.flush(db)?;
        }
        Ok(())
    }
}
