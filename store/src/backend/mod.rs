//! Where a store's bytes live: an ordered map with atomic commits.
//!
//! The engine does all cutting, compressing and checking, so a backend is small. It holds all SQL.

#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod sqlite;

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use crate::Result;

/// The name of a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// A small value that may change. These sort by their bytes.
    Row(Vec<u8>),
    /// A large value, under a number below 2^63.
    Block(u64),
}

/// One commit. In both maps, `None` is no value.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// What the commit was worked out from.
    pub expected: BTreeMap<Key, Option<Vec<u8>>>,
    /// What it writes and deletes.
    pub writes: BTreeMap<Key, Option<Vec<u8>>>,
}

/// What a commit is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It may be refused when space is low.
    Adding,
    /// It is part of a removal, and may use the last of the space.
    Freeing,
    /// It can be done without, so it may be refused like `Adding`, and hardly waits for a lock.
    Indexing,
}

/// Housekeeping, which changes no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Drop what is cached, so that the next reads see what is really stored.
    Uncache,
    /// Move commits from a log to their lasting place, if that needs no waiting.
    Checkpoint,
    /// Give free space back.
    Shrink,
    /// Shrink, and leave no copy of any deleted value, if the backend can see to that.
    Erase,
    /// Erase, and do whatever else makes the room of deleted values usable, however long it takes.
    Vacuum,
}

/// Takes each key and value of a scan, and says whether to go on.
pub type Visit<'a> = dyn FnMut(Key, &[u8]) -> ControlFlow<()> + 'a;

/// One connection to a store's bytes.
pub trait Backend: Send {
    /// The values of `keys` at one moment. One that is too damaged to fetch is empty.
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Visits a range of rows or of blocks in order, going round damage as far as it can. Returns
    /// what the damage was, if there was any.
    fn scan(&self, range: Range<Key>, visit: &mut Visit) -> Result<Option<String>>;

    /// Says that a commit or an abort will follow. A backend with one writer at a time waits for
    /// its turn here, so that the commit cannot lose a race.
    fn begin(&self, purpose: Purpose) -> Result<()>;

    /// Makes all of the writes durable, or none. Fails with [`Error::Raced`](crate::Error::Raced)
    /// if a value is not as expected. After any other error the commit may have landed.
    fn commit(&self, changes: &Changes) -> Result<()>;

    /// Ends a turn with no change.
    fn abort(&self);

    /// Does a chore.
    fn tidy(&self, chore: Chore) -> Result<()>;

    /// What is wrong with the backend's own structures.
    fn faults(&self) -> Result<Vec<String>>;

    /// Another connection to the same bytes.
    fn connect(&self) -> Result<Box<dyn Backend>>;

    /// Itself, if it is in another process.
    fn remote(&self) -> Option<&dyn Remote> {
        None
    }
}

/// What to fetch in one round trip.
#[derive(Clone, Debug, Default)]
pub struct Gather {
    /// Single values.
    pub keys: Vec<Key>,
    /// Ranges of blocks.
    pub blocks: Vec<Range<u64>>,
    /// Keys that others should not change until the commit or the abort.
    pub held: Vec<Key>,
    /// How many ids it wants.
    pub ids: usize,
}

/// The answer to a [`Gather`].
#[derive(Clone, Debug, Default)]
pub struct Gathered {
    /// Those values that there are, at one moment.
    pub values: Vec<(Key, Vec<u8>)>,
    /// Numbers above 0 that were never given before, in order.
    pub ids: Vec<u64>,
}

/// A backend that has many writers at once, and whose every call is a round trip.
pub trait Remote {
    /// Fetches many things at once.
    fn gather(&self, gather: &Gather) -> Result<Gathered>;

    /// A number that grows when it has lost touch. The store may then be one restored from a backup.
    fn connections(&self) -> u64;

    /// Whether this connection is the one that packs idle sessions. It stays so while it lives.
    fn claim_upkeep(&self) -> Result<bool>;
}
