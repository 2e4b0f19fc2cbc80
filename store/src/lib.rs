//! Sessions of bodies in one SQLite file, cut with `pack/1`.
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
//! `docs/store.md` describes the file.

mod batch;
mod block;
mod cache;
mod catalog;
mod compact;
mod donor;
mod error;
mod pool;
mod recorder;
mod remove;
mod seal;
mod session;
mod sql;

use std::path::Path;

pub use batch::{Appended, Batch, Put, Source, Taken, Target};
pub use bodycut_reference::{Body, Error as BodyError, Labels};
pub use error::{Error, Result};
pub use recorder::{Capture, Counts, Recorder, RecorderOptions};
pub use session::{BodyInfo, Damage, Session, Verified};
pub use sql::SessionInfo;

/// The tenant that a store works for until it is told otherwise.
pub const DEFAULT_TENANT: &str = "default";

/// An open store. Any number of processes may have the same file open.
pub struct Store {
    db: sql::Db,
    cache: cache::Cache,
    tenant: String,
    /// Whether it has written anything that [`seal`](Self::seal) could tighten.
    has_written: bool,
}

impl Store {
    /// Opens the store at `path`, or makes one that only its owner can read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        sql::Db::open(path.as_ref(), true).map(Self::new)
    }

    /// Opens the store at `path`, which must exist.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        sql::Db::open(path.as_ref(), false).map(Self::new)
    }

    fn new(db: sql::Db) -> Self {
        Self {
            db,
            cache: cache::Cache::default(),
            tenant: DEFAULT_TENANT.into(),
            has_written: false,
        }
    }

    /// Makes session names refer to `tenant`'s sessions. Tenants share no bytes.
    pub fn set_tenant(&mut self, tenant: &str) {
        tenant.clone_into(&mut self.tenant);
    }

    /// Bounds the memory that writing keeps for recent sessions; the default is 192 MiB. Content
    /// is found again within two thirds of that, and lands anew beyond it.
    pub fn set_memory_budget(&mut self, bytes: usize) {
        self.cache.budget = bytes;
    }

    /// The tenants that have sessions, sorted.
    pub fn tenants(&self) -> Result<Vec<String>> {
        self.db.tenants()
    }

    /// The tenant's sessions, oldest first.
    pub fn sessions(&self) -> Result<Vec<SessionInfo>> {
        self.db.sessions(&self.tenant)
    }

    /// Opens one session for reading.
    pub fn session(&self, name: &str) -> Result<Session<'_>> {
        Session::open(&self.db, &self.tenant, name)
    }

    /// Lands one request durably.
    pub fn put(&mut self, session: &str, id: &str, bytes: &[u8]) -> Result<Put> {
        self.write(|batch| batch.put(Target::named(session), &Body::request(id, bytes)))
    }

    /// One body's exact bytes.
    pub fn get(&self, session: &str, id: &str) -> Result<Vec<u8>> {
        let mut session = self.session(session)?;
        let (body, mut bytes) = (session.find(id)?, Vec::new());
        session.read(&body, &mut bytes).map(|()| bytes)
    }

    /// Lands all that `work` puts in one durable commit, or nothing if it fails.
    ///
    /// Other writers wait meanwhile, so `work` should be short and wait for nothing.
    pub fn write<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Batch) -> Result<T, E>,
    ) -> Result<T, E> {
        self.has_written = true;
        let Self { db, cache, tenant, .. } = self;
        cache.begin();
        let value = db.write(|| {
            let mut batch = Batch::new(db, cache, tenant);
            let value = work(&mut batch)?;
            batch.finish()?;
            Ok::<_, E>(value)
        })?;
        cache.committed();
        Ok(value)
    }
}

impl Drop for Store {
    /// Everything written is durable already, so a failure to seal costs only space.
    fn drop(&mut self) {
        if self.has_written && !std::thread::panicking() {
            self.seal().ok();
        }
    }
}
