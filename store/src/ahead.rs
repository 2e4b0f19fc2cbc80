//! Reading ahead, so that a remote backend is asked a few times and not once for each value.
//!
//! It only saves round trips. Whatever was not read ahead is fetched when it is needed, and with a
//! backend in the same process nothing is read ahead at all.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use serde::de::DeserializeOwned;

use crate::backend::{Gather, Key, Remote};
use crate::db::{Db, decode_row};
use crate::format::keys::{self, Id};
use crate::{Error, Result};

/// Sessions are listed by their ids, so ids are not kept for longer than this many milliseconds.
const ID_LIFE: i64 = 1000;
const MAX_SPARE_IDS: usize = 4096;

/// What has been read ahead. It lasts until its commit ends, or else as long as a [`Scope`] does.
#[derive(Default)]
pub struct Ahead {
    values: RefCell<HashMap<Key, Option<Vec<u8>>>>,
    ranges: RefCell<HashSet<Range<u64>>>,
    scopes: Cell<usize>,
    /// This commit keeps others from changing the rows that it reads.
    pub holds: Cell<bool>,
    ids: RefCell<Ids>,
    /// How many connections the backend had made when that was last looked at.
    connections: Cell<u64>,
}

#[derive(Default)]
struct Ids {
    spare: VecDeque<Id>,
    /// How many were used since the spare ones were last dropped, and when that was.
    used: usize,
    since: i64,
}

impl Ahead {
    pub fn clear(&self) {
        self.values.borrow_mut().clear();
        self.ranges.borrow_mut().clear();
    }

    /// Makes the next read of these see what is stored then.
    pub fn forget(&self, keys: &[Key]) {
        for key in keys {
            self.values.borrow_mut().remove(key);
        }
        self.ranges.borrow_mut().clear();
    }

    pub fn drop_old_ids(&self, now: i64) {
        let mut ids = self.ids.borrow_mut();
        if !(0..ID_LIFE).contains(&(now - ids.since)) {
            *ids = Ids { since: now, ..Ids::default() };
        }
    }
}

/// Keeps what was read ahead.
#[must_use]
pub struct Scope<'a>(&'a Db);

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let ahead = &self.0.ahead;
        ahead.scopes.update(|scopes| scopes - 1);
        if ahead.scopes.get() == 0 && !self.0.is_committing() {
            ahead.clear();
        }
    }
}

/// What one round trip is to bring. It leaves out what is at hand.
pub struct Needs<'a> {
    pub db: &'a Db,
    keys: HashSet<Key>,
    ranges: HashSet<Range<u64>>,
    /// How many new ids may be used.
    pub ids: usize,
}

impl Needs<'_> {
    /// The row, if it is at hand and sound. Otherwise it may be there after this round trip.
    pub fn row<T: DeserializeOwned>(&mut self, key: Key) -> Option<T> {
        match self.db.ahead.values.borrow().get(&key) {
            Some(stored) => decode_row(&key, stored.clone()?).ok(),
            None => {
                self.keys.insert(key);
                None
            }
        }
    }

    pub fn value(&mut self, key: Key) {
        if !self.has(&key) {
            self.keys.insert(key);
        }
    }

    pub fn has(&self, key: &Key) -> bool {
        self.db.ahead.values.borrow().contains_key(key)
    }

    pub fn block(&mut self, number: u64) {
        if !self.db.decoded.has(number) {
            self.value(Key::Block(number));
        }
    }

    /// Whichever of these blocks there are.
    pub fn blocks(&mut self, numbers: Range<u64>) {
        if !self.db.ahead.ranges.borrow().contains(&numbers) {
            self.ranges.insert(numbers);
        }
    }

    /// How much it asks for so far.
    pub fn count(&self) -> usize {
        self.keys.len() + self.ranges.len()
    }
}

impl Db {
    pub fn is_remote(&self) -> bool {
        self.backend.remote().is_some()
    }

    /// After a lost connection the store may be one restored from a backup, which gives the same ids
    /// and block numbers again. So it then forgets what it has. Returns how often it has connected.
    pub fn notice_reconnection(&self) -> Result<u64> {
        let connections = self.backend.remote().map_or(0, |remote| remote.connections());
        let before = self.ahead.connections.replace(connections);
        if before != 0 && before != connections {
            self.ahead.ids.borrow_mut().spare.clear();
            self.uncache()?;
        }
        Ok(connections)
    }

    /// Fetches what `list` asks for. What arrives may show more that is needed, so it does that
    /// again until nothing is lacking.
    pub fn read_ahead(&self, mut list: impl FnMut(&mut Needs) -> Result<()>) -> Result<Scope<'_>> {
        self.ahead.scopes.update(|scopes| scopes + 1);
        let scope = Scope(self);
        let Some(remote) = self.backend.remote() else { return Ok(scope) };
        // The limit is for a session that others keep changing.
        for _ in 0..8 {
            let mut needs =
                Needs { db: self, keys: HashSet::default(), ranges: HashSet::default(), ids: 0 };
            match list(&mut needs) {
                // The read itself will meet this, and deal with it.
                Err(error) if error.is_damage() || matches!(error, Error::Moved) => {}
                outcome => outcome?,
            }
            if needs.count() == 0 {
                break;
            }
            let Needs { keys, ranges, ids, .. } = needs;
            self.gather(remote, Vec::from_iter(keys), Vec::from_iter(ranges), ids)?;
        }
        Ok(scope)
    }

    pub fn read_keys_ahead(&self, keys: impl Iterator<Item = Key> + Clone) -> Result<Scope<'_>> {
        self.read_ahead(|needs| {
            keys.clone().for_each(|key| needs.value(key));
            Ok(())
        })
    }

    /// Values as they are stored, or were when they were read ahead.
    pub fn stored(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        if !self.is_remote() {
            return self.backend.get(keys);
        }
        let _scope = self.read_keys_ahead(keys.iter().cloned())?;
        let values = self.ahead.values.borrow();
        Ok(keys.iter().map(|key| values[key].clone()).collect())
    }

    /// An id from a remote backend.
    pub fn remote_id(&self, remote: &dyn Remote) -> Result<Id> {
        if self.ahead.ids.borrow().spare.is_empty() {
            self.gather(remote, Vec::new(), Vec::new(), 1)?;
        }
        let mut ids = self.ahead.ids.borrow_mut();
        ids.used += 1;
        Ok(ids.spare.pop_front().expect("one was asked for"))
    }

    fn gather(
        &self,
        remote: &dyn Remote,
        keys: Vec<Key>,
        blocks: Vec<Range<u64>>,
        needed_ids: usize,
    ) -> Result<()> {
        let ahead = &self.ahead;
        let mut gather = Gather { keys, blocks, ..Gather::default() };
        if ahead.holds.get() {
            gather.held.extend(gather.keys.iter().filter(|key| !keys::is_common(key)).cloned());
        }
        let mut ids = ahead.ids.borrow_mut();
        if ids.spare.len() < needed_ids {
            // Getting ids costs a write, so a busy writer takes many at once.
            gather.ids = needed_ids + MAX_SPARE_IDS.min(needed_ids - 1 + 2 * ids.used);
        }
        let gathered = remote.gather(&gather)?;
        ids.spare.extend(gathered.ids);
        let mut values = ahead.values.borrow_mut();
        values.extend(gather.keys.into_iter().map(|key| (key, None)));
        for (key, value) in gathered.values {
            self.segments.note_row(&key, &value);
            values.insert(key, Some(value));
        }
        ahead.ranges.borrow_mut().extend(gather.blocks);
        Ok(())
    }
}
