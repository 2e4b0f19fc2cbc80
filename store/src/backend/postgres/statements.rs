//! Keys and changes as the arguments of the functions in `schema.sql`.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use sqlx::PgConnection;
use twox_hash::XxHash3_64;

use crate::backend::{Changes, Gather, Gathered, Key};

/// An index takes keys of about 2,700 bytes, and a session's name may be longer.
pub const MAX_KEY: usize = 1024;
/// The server has room for about 6,400 locks by default. A commit that needs more than this many
/// locks the whole store instead.
pub const MAX_LOCKS: usize = 1024;

/// The key as the index has it.
fn indexed(key: &[u8]) -> Vec<u8> {
    if key.len() <= MAX_KEY { key.into() } else { [&key[..MAX_KEY], &Sha256::digest(key)].concat() }
}

/// Who sends statements: a store's number in its database, and one of its writers.
#[derive(Clone, Copy)]
pub struct Sender {
    pub store: i64,
    pub writer: i64,
}

impl Sender {
    /// No row's key is empty or starts with a zero, so those are free for other things to lock.
    pub fn lock(self, name: &[u8]) -> i64 {
        XxHash3_64::oneshot_with_seed(self.store as u64, name) as i64
    }

    fn lock_of(self, key: &Key) -> i64 {
        match key {
            Key::Row(key) => self.lock(key),
            Key::Block(number) => self.lock(&[&[0][..], &number.to_le_bytes()].concat()),
        }
    }

    pub async fn gather(
        self,
        connection: &mut PgConnection,
        gather: &Gather,
        takes_locks: bool,
    ) -> sqlx::Result<Gathered> {
        let held = if takes_locks { &gather.held[..] } else { &[] };
        let mut locks: Vec<_> = held.iter().map(|key| self.lock_of(key)).collect();
        locks.sort_unstable();
        let mut keys = Vec::new();
        let mut numbers = Vec::new();
        for key in &gather.keys {
            match key {
                Key::Row(key) => keys.push(indexed(key)),
                Key::Block(number) => numbers.push(*number as i64),
            }
        }
        let starts: Vec<_> = gather.blocks.iter().map(|range| range.start as i64).collect();
        let ends: Vec<_> = gather.blocks.iter().map(|range| range.end as i64).collect();
        type Found = (Option<Vec<u8>>, Option<i64>, Option<Vec<u8>>);
        let found: Vec<Found> = sqlx::query_as("SELECT * FROM gather($1, $2, $3, $4, $5, $6, $7)")
            .bind(self.writer)
            .bind(locks)
            .bind(keys)
            .bind(numbers)
            .bind(starts)
            .bind(ends)
            .bind(gather.ids as i32)
            .fetch_all(connection)
            .await?;
        let mut gathered = Gathered::default();
        for (key, number, value) in found {
            let number = number.unwrap_or(0) as u64;
            match value {
                Some(value) => {
                    gathered.values.push((key.map_or(Key::Block(number), Key::Row), value))
                }
                None => gathered.ids.push(number),
            }
        }
        Ok(gathered)
    }

    /// Each lock of a commit, and whether it is shared. A block that it only writes needs none, since
    /// the row that names the block has one.
    pub fn locks(self, changes: &Changes, locks_all: bool) -> BTreeMap<i64, bool> {
        let mut locks = BTreeMap::new();
        for key in changes.expected.keys() {
            locks.insert(self.lock_of(key), true);
        }
        for key in changes.writes.keys() {
            if matches!(key, Key::Row(_)) || changes.expected.contains_key(key) {
                locks.insert(self.lock_of(key), false);
            }
        }
        let locks_all = locks_all || locks.len() > MAX_LOCKS;
        if locks_all {
            locks.clear();
        }
        locks.insert(self.lock(b""), !locks_all);
        // A commit that is sent again waits for its first sending, which may still be running.
        locks.insert(self.writer, false);
        locks
    }

    /// Whether the commit landed, now or when it was sent before.
    pub async fn land(
        self,
        connection: &mut PgConnection,
        serial: i64,
        changes: &Changes,
        locks: &BTreeMap<i64, bool>,
        holds_locks: bool,
    ) -> sqlx::Result<bool> {
        let expected = Arrays::of(&changes.expected);
        let writes = Arrays::of(&changes.writes);
        sqlx::query_scalar(
            "SELECT land($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
        )
        .bind(self.writer)
        .bind(serial)
        .bind(Vec::from_iter(locks.keys().copied()))
        .bind(Vec::from_iter(locks.values().copied()))
        .bind(holds_locks)
        .bind(expected.keys)
        .bind(expected.rows)
        .bind(expected.numbers)
        .bind(expected.blocks)
        .bind(writes.keys)
        .bind(writes.whole_keys)
        .bind(writes.rows)
        .bind(writes.numbers)
        .bind(writes.blocks)
        .fetch_one(connection)
        .await
    }
}

#[derive(Default)]
struct Arrays<'a> {
    keys: Vec<Vec<u8>>,
    whole_keys: Vec<Option<&'a [u8]>>,
    rows: Vec<Option<&'a [u8]>>,
    numbers: Vec<i64>,
    blocks: Vec<Option<&'a [u8]>>,
}

impl<'a> Arrays<'a> {
    fn of(values: &'a BTreeMap<Key, Option<Vec<u8>>>) -> Self {
        let mut arrays = Self::default();
        for (key, value) in values {
            match key {
                Key::Row(key) => {
                    arrays.keys.push(indexed(key));
                    arrays.whole_keys.push((key.len() > MAX_KEY).then_some(key));
                    arrays.rows.push(value.as_deref());
                }
                Key::Block(number) => {
                    arrays.numbers.push(*number as i64);
                    arrays.blocks.push(value.as_deref());
                }
            }
        }
        arrays
    }
}
