//! Sessions of bodies in one SQLite file or in PostgreSQL, cut with `pack/1`.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("bodycut.db");
//! let mut store = bodycut_store::Store::open(path)?;
//! store.put("chat", "1", br#"{"messages":["hello"]}"#)?; // durable once it returns
//! assert_eq!(store.get("chat", "1")?, br#"{"messages":["hello"]}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Store::write`] lands many bodies in one commit, and a [`Recorder`] does so in the background.
//! `docs/store.md` has the guarantees.

mod ahead;
pub mod backend;
mod block_cache;
mod copy;
mod db;
mod error;
mod format;
mod location;
mod migrate;
mod read;
mod recorder;
mod upkeep;
mod write;

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use foldhash::HashSet;

pub use bodycut_reference::{Body, Error as BodyError, Labels};
pub use copy::{COMMIT_TIME, Copied, CopyEvent, Selection};
pub use error::{Error, Result};
#[doc(hidden)]
pub use format::check_decoders;
pub use location::Location;
pub use read::{BodyInfo, BodyKey, Damage, Session, SessionInfo, Verified};
pub use recorder::{Activity, Capture, Counts, Job, Recorder, RecorderOptions};
pub use write::{Appended, Batch, Draft, Note, Part, Put, Taken, Target, Wanted};

use backend::Backend;
use format::keys::Id;
use format::rows::Address;
use read::Listed;

/// The tenant that a store works for until it is told otherwise.
pub const DEFAULT_TENANT: &str = "default";
const DEFAULT_BUDGET: usize = 192 << 20;

/// Whether `path` is a file that starts as a store of any format does.
///
/// Closing a file drops the process's locks on it, so do not ask about a store that is open.
pub fn is_store(path: &Path) -> bool {
    backend::sqlite::is_store(path)
}

/// An open store. Any number of processes may have the same one open.
///
/// Its calls block, so in async code make them on a thread that may block, or use a [`Recorder`].
pub struct Store {
    db: db::Db,
    cache: write::Cache,
    /// The segment that it packed into last.
    segment: Option<upkeep::SegmentWriter>,
    /// Gives the time in Unix milliseconds.
    clock: Arc<dyn Fn() -> i64 + Send + Sync>,
    tenant: String,
    /// The sessions that it has written to since it last sealed, and their new bytes.
    written: HashSet<Id>,
    unsealed_bytes: usize,
}

impl Store {
    /// Opens the store at a path or a `postgres://` URL, or makes one. Only its owner can read a new file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Location::new(path.as_ref()).open(true, |_, _| ())
    }

    /// Opens the store at a path or a URL, which must exist.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        Location::new(path.as_ref()).open(false, |_, _| ())
    }

    /// A store whose bytes live in `backend`.
    pub fn with_backend(backend: Box<dyn Backend>) -> Self {
        let now =
            || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        Self {
            db: db::Db::new(backend, DEFAULT_BUDGET / 3),
            cache: write::Cache::new(DEFAULT_BUDGET),
            segment: None,
            clock: Arc::new(now),
            tenant: DEFAULT_TENANT.into(),
            written: HashSet::default(),
            unsealed_bytes: 0,
        }
    }

    /// The same store and tenant, on a connection of its own, for another thread.
    pub fn connect(&self) -> Result<Self> {
        let mut other = Self::with_backend(self.db.backend.connect()?);
        other.set_tenant(&self.tenant);
        other.clock = self.clock.clone();
        other.set_memory_budget(self.cache.budget / 4);
        Ok(other)
    }

    /// [`connect`](Self::connect) for a thread that reads beside this one. The two share their recent
    /// blocks, since one session may need any block of those that it was packed with.
    pub fn connect_reader(&self) -> Result<Self> {
        let mut other = self.connect()?;
        other.db.decoded = self.db.decoded.clone();
        Ok(other)
    }

    /// Makes the store take the time from `clock`, in Unix milliseconds.
    pub fn set_clock(&mut self, clock: impl Fn() -> i64 + Send + Sync + 'static) {
        self.clock = Arc::new(clock);
    }

    /// Makes session names refer to `tenant`'s sessions. Tenants share no bytes.
    pub fn set_tenant(&mut self, tenant: &str) {
        tenant.clone_into(&mut self.tenant);
    }

    /// The tenant that it works for.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// Bounds the memory that writing keeps for recent sessions; the default is 192 MiB. Content
    /// is found again within two thirds of that. Reading keeps a third as much of recent blocks.
    pub fn set_memory_budget(&mut self, bytes: usize) {
        self.cache.budget = bytes;
        self.db.decoded.set_limit(bytes / 3);
    }

    /// Opens one session for reading.
    pub fn session(&self, name: &str) -> Result<Session<'_>> {
        Session::open(&self.db, self.find(name)?)
    }

    fn find(&self, name: &str) -> Result<Listed> {
        let found = Listed::find(&self.db, Address::new(&self.tenant, name))?;
        found.ok_or_else(|| Error::NoSession(name.into()))
    }

    /// Lands one request durably.
    pub fn put(&mut self, session: &str, id: &str, bytes: &[u8]) -> Result<Put> {
        let body = Body::request(id, bytes);
        let mut wanted = Wanted::new(&self.tenant);
        wanted.session(session);
        self.write_until_won(&wanted, |batch| batch.put(Target::named(session), &body))
    }

    /// One body's exact bytes.
    pub fn get(&self, session: &str, id: &str) -> Result<Vec<u8>> {
        let mut session = self.session(session)?;
        let body = session.find(id)?;
        let mut bytes = Vec::new();
        session.read(&body, &mut bytes)?;
        Ok(bytes)
    }

    /// Lands all that `work` puts in one durable commit, or nothing if it fails.
    ///
    /// Other writers wait meanwhile, so `work` should be short and wait for nothing. In PostgreSQL only
    /// those to the same sessions do, and if two wait for each other, one gets [`Error::Raced`].
    pub fn write<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Batch) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut batch = Batch::begin(self, None)?;
        let value = work(&mut batch)?;
        batch.commit()?;
        Ok(value)
    }

    /// Keeps nobody waiting, and so may have to run `work` again.
    fn write_until_won<T>(
        &mut self,
        wanted: &Wanted,
        mut work: impl FnMut(&mut Batch) -> Result<T>,
    ) -> Result<T> {
        error::until_won(|| {
            let mut batch = Batch::begin(self, Some(wanted))?;
            let value = work(&mut batch)?;
            batch.commit()?;
            Ok(value)
        })
    }
}

impl Drop for Store {
    /// Everything written is durable already, so a failure to seal costs only space.
    fn drop(&mut self) {
        if !self.written.is_empty() && !std::thread::panicking() {
            self.seal().ok();
        }
    }
}
