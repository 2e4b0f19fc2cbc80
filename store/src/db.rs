//! The engine's view of a backend: checked and typed values, and the commit in the making.

use std::cell::{Cell, RefCell};
use std::collections::btree_map::Entry;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ahead::Ahead;
use crate::backend::{Backend, Changes, Key, Purpose};
use crate::block_cache::{BlockCache, Decoded};
use crate::format::keys::{self, Id};
use crate::format::{block, parity};
use crate::read::SegmentCache;
use crate::{BodyError, Error, Result};

/// Blocks with fewer stored bytes than this in all are not worth another thread.
const PARALLEL_BYTES: usize = 256 << 10;

type Rows<T> = Vec<(Key, T)>;

pub struct Db {
    pub backend: Box<dyn Backend>,
    /// Reads see its writes, and the rows that they fetch become what it expects.
    changes: RefCell<Option<Changes>>,
    /// The last commit lost a race.
    has_lost: Cell<bool>,
    pub decoded: BlockCache,
    pub segments: SegmentCache,
    pub ahead: Ahead,
}

/// Aborts the commit unless it has been made.
struct Turn<'a>(&'a Db);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Db {
    pub fn new(backend: Box<dyn Backend>, cache_limit: usize) -> Self {
        Self {
            backend,
            changes: RefCell::default(),
            has_lost: Cell::new(false),
            decoded: BlockCache::new(cache_limit),
            segments: SegmentCache::default(),
            ahead: Ahead::default(),
        }
    }

    /// Commits all that `work` writes, if it succeeds.
    pub fn transact<T>(&self, purpose: Purpose, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.begin(purpose)?;
        let _turn = Turn(self);
        let value = work()?;
        self.commit()?;
        Ok(value)
    }

    pub fn begin(&self, purpose: Purpose) -> Result<()> {
        self.backend.begin(purpose)?;
        self.ahead.clear();
        // Or a long commit could be outrun by short ones for ever.
        self.ahead.holds.set(self.has_lost.take() && purpose != Purpose::Indexing);
        self.changes.replace(Some(Changes::default()));
        Ok(())
    }

    pub fn is_committing(&self) -> bool {
        self.changes.borrow().is_some()
    }

    /// How many values the commit has read or written.
    pub fn keys_used(&self) -> usize {
        let changes = self.changes.borrow();
        changes.as_ref().map_or(0, |changes| changes.expected.len().max(changes.writes.len()))
    }

    pub fn commit(&self) -> Result<()> {
        let changes = self.end().expect("a commit was begun");
        if changes.writes.is_empty() {
            self.backend.abort();
            return Ok(());
        }
        let outcome = self.backend.commit(&changes);
        self.has_lost.set(matches!(outcome, Err(Error::Raced)));
        outcome
    }

    pub fn abort(&self) {
        if self.end().is_some() {
            self.backend.abort();
        }
    }

    fn end(&self) -> Option<Changes> {
        let changes = self.changes.take()?;
        self.ahead.clear();
        self.ahead.holds.set(false);
        Some(changes)
    }

    /// Values as they are stored, or as this commit will store them.
    pub fn fetch(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let unwritten: Vec<_> = match &*self.changes.borrow() {
            Some(changes) => {
                keys.iter().filter(|key| !changes.writes.contains_key(key)).cloned().collect()
            }
            None => return self.stored(keys),
        };
        let mut stored = if unwritten.is_empty() { Vec::new() } else { self.stored(&unwritten)? };
        let mut changes = self.changes.borrow_mut();
        let Changes { expected, writes } = changes.as_mut().expect("a commit was begun");
        stored.reverse();
        let mut values = Vec::with_capacity(keys.len());
        for key in keys {
            if let Some(written) = writes.get(key) {
                values.push(written.clone());
                continue;
            }
            let value = stored.pop().expect("a value for each key");
            if let Key::Row(_) = key {
                match expected.entry(key.clone()) {
                    Entry::Vacant(entry) => drop(entry.insert(value.clone())),
                    Entry::Occupied(entry) if *entry.get() != value => {
                        self.has_lost.set(true);
                        return Err(Error::Raced);
                    }
                    Entry::Occupied(_) => {}
                }
            }
            values.push(value);
        }
        Ok(values)
    }

    /// One value, which the commit then expects even if it is a block.
    pub fn fetch_expecting(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let value = self.fetch(std::slice::from_ref(key))?.pop().flatten();
        if let Some(changes) = &mut *self.changes.borrow_mut() {
            changes.expected.entry(key.clone()).or_insert_with(|| value.clone());
        }
        Ok(value)
    }

    pub fn row<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        let stored = self.fetch(std::slice::from_ref(key))?.pop().flatten();
        stored.map(|stored| decode_row(key, stored)).transpose()
    }

    /// A row as it is stored, which the commit does not expect to stay so.
    pub fn peek_row<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        let stored = self.stored(std::slice::from_ref(key))?.pop().flatten();
        stored.map(|stored| decode_row(key, stored)).transpose()
    }

    /// The rows that start with `prefix`, and what was damaged among them.
    pub fn rows<T: DeserializeOwned>(&self, prefix: &[u8]) -> Result<(Rows<T>, Vec<String>)> {
        let mut rows = Vec::new();
        let mut damage = Vec::new();
        let broken = self.backend.scan(keys::under(prefix), &mut |key, stored| {
            match decode_row(&key, stored.into()) {
                Ok(row) => rows.push((key, row)),
                Err(error) => {
                    let Key::Row(spoiled) = &key else { unreachable!("it scans rows") };
                    let mended = parity::mend_key(spoiled, stored);
                    rows.extend(mended.and_then(|key| {
                        let row = decode_row(&key, stored.into()).ok()?;
                        Some((key, row))
                    }));
                    damage.push(error.to_string());
                }
            }
            ControlFlow::Continue(())
        })?;
        damage.extend(broken);
        // All upkeep starts with a scan.
        self.notice_reconnection()?;
        Ok((rows, damage))
    }

    /// The keys of a range, each with its value's length.
    pub fn sizes(&self, range: Range<Key>) -> Result<Vec<(Key, usize)>> {
        let mut sizes = Vec::new();
        self.backend.scan(range, &mut |key, stored| {
            sizes.push((key, stored.len()));
            ControlFlow::Continue(())
        })?;
        Ok(sizes)
    }

    pub fn put(&self, key: Key, row: &impl Serialize) {
        self.put_payload(key, postcard::to_allocvec(row).expect("rows are plain data"));
    }

    /// Stores what [`block::encode`] gave, and returns how many bytes that takes.
    pub fn put_block(&self, owner: Id, serial: u32, encoded: Vec<u8>) -> u32 {
        self.put_payload(Key::Block(keys::block(owner, serial)), encoded) as u32
    }

    pub fn put_payload(&self, key: Key, payload: Vec<u8>) -> usize {
        let stored = parity::protect(&key, payload);
        let len = stored.len();
        self.write(key, Some(stored));
        len
    }

    pub fn delete(&self, key: Key) {
        self.write(key, None);
    }

    pub fn delete_block(&self, owner: Id, serial: u32) {
        self.delete(Key::Block(keys::block(owner, serial)));
    }

    fn write(&self, key: Key, value: Option<Vec<u8>>) {
        self.changes.borrow_mut().as_mut().expect("a commit was begun").writes.insert(key, value);
    }

    /// An id that nothing has had.
    pub fn new_id(&self) -> Result<Id> {
        if let Some(remote) = self.backend.remote() {
            return self.remote_id(remote);
        }
        let key = keys::single(keys::LAST_ID);
        let id = self.row::<Id>(&key)?.unwrap_or(0) + 1;
        self.put(key, &id);
        Ok(id)
    }

    /// Blocks, decoded. `None` for one that is not there.
    pub fn blocks(&self, numbers: &[u64]) -> Result<Vec<Option<Decoded>>> {
        let mut blocks = self.decoded.get(numbers);
        // A damaged block may have been replaced since, so it is looked for again.
        let is_lacking = |&at: &usize| !matches!(blocks[at], Some(Ok(_)));
        let lacking: Vec<_> = (0..numbers.len()).filter(is_lacking).collect();
        if lacking.is_empty() {
            return Ok(blocks);
        }
        let keys: Vec<_> = lacking.iter().map(|&at| Key::Block(numbers[at])).collect();
        let stored = self.fetch(&keys)?;
        let bytes: usize = stored.iter().flatten().map(Vec::len).sum();
        let decode = |(&at, stored): (&usize, Option<Vec<u8>>)| {
            let stored = stored?;
            // Trying to mend is slow, so it is not tried twice.
            Some(
                blocks[at]
                    .clone()
                    .unwrap_or_else(|| decode_block(&Key::Block(numbers[at]), stored)),
            )
        };
        let decoded: Vec<_> = if keys.len() > 1 && bytes > PARALLEL_BYTES {
            lacking.par_iter().zip(stored).map(decode).collect()
        } else {
            lacking.iter().zip(stored).map(decode).collect()
        };
        let changes = self.changes.borrow();
        for ((at, key), block) in lacking.into_iter().zip(&keys).zip(decoded) {
            // If this commit fails, another may use the number for other bytes.
            let is_stored =
                changes.as_ref().is_none_or(|changes| !changes.writes.contains_key(key));
            if is_stored
                && blocks[at].is_none()
                && let Some(block) = &block
            {
                self.decoded.put(numbers[at], block.clone());
            }
            blocks[at] = block;
        }
        Ok(blocks)
    }

    /// Whether these blocks can be read as they are stored now, whatever is cached.
    pub fn are_sound(&self, numbers: &[u64]) -> Result<bool> {
        self.backend.tidy(crate::backend::Chore::Uncache)?;
        for numbers in numbers.chunks(64) {
            let keys: Vec<_> = numbers.iter().copied().map(Key::Block).collect();
            for (key, stored) in keys.iter().zip(self.fetch(&keys)?) {
                if stored.and_then(|stored| parity::open(key, stored)).is_none() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Makes later reads see what is stored now, damage included.
    pub fn uncache(&self) -> Result<()> {
        self.decoded.clear();
        self.segments.clear();
        self.backend.tidy(crate::backend::Chore::Uncache)
    }
}

pub fn decode_row<T: DeserializeOwned>(key: &Key, stored: Vec<u8>) -> Result<T> {
    let row =
        parity::open(key, stored).and_then(|(payload, _)| postcard::from_bytes(&payload).ok());
    row.ok_or_else(|| BodyError::damaged("a stored row", "it does not match its checksum").into())
}

fn decode_block(key: &Key, stored: Vec<u8>) -> Decoded {
    match parity::open(key, stored) {
        Some((payload, _)) => block::decode(&payload).map(Arc::new),
        None => Err(Error::damaged_block("it does not match its checksum, and cannot be mended")),
    }
}
