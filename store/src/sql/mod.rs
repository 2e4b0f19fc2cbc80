//! All of the store's SQL. This file opens the database and runs transactions.

mod pools;
mod sessions;

use std::cell::Cell;
use std::fs::{OpenOptions, Permissions};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Params, Row, Transaction,
    TransactionBehavior,
};

pub use pools::{BlockRow, PoolId, PoolRow, PoolState};
pub use sessions::{Holding, SessionId, SessionInfo, SessionRow};

use crate::{Error, Result};

/// "bcut"
const APPLICATION_ID: i32 = 0x6263_7574;
const FORMAT_VERSION: i32 = 1;
/// On macOS only `fullfsync` reaches the disk. A checkpoint stalls the writer, so they are kept small.
const SETTINGS: &str =
    "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 250; PRAGMA journal_size_limit = 16777216";
/// How long upkeep holds the write lock at a time.
pub const LOCK_SLICE: Duration = Duration::from_millis(200);
/// How often a waiting writer tries the lock.
const POLL: Duration = Duration::from_millis(1);

thread_local! {
    /// How long it keeps trying. SQLite's callback takes no argument of ours.
    static PATIENCE: Cell<Duration> = const { Cell::new(Duration::from_secs(60)) };
}

pub struct Db {
    connection: Connection,
    /// Since when it has held the write lock with no real pause, and when it last let go.
    streak: Cell<(Instant, Instant)>,
}

impl Db {
    pub fn open(path: &Path, may_create: bool) -> Result<Self> {
        Self::connect(path, may_create)
            .map_err(|why| Error::Open { path: path.into(), why: why.to_string() })
    }

    fn connect(path: &Path, may_create: bool) -> Result<Self, Box<dyn std::error::Error>> {
        // Closing any descriptor of a file drops the process's locks on it, so an existing file is
        // only ever opened by SQLite.
        if may_create
            && let Err(error) =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(error.into());
        }
        let path = path.canonicalize()?;
        let uri = format!("file:{}", percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC));
        let flags = OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;

        // A normal connection could checkpoint or roll back another program's database.
        let peek = Connection::open_with_flags(
            format!("{uri}?immutable=1"),
            flags | OpenFlags::SQLITE_OPEN_READ_ONLY,
        )?;
        match identify(&peek) {
            // A file in the middle of a checkpoint looks so until its log is read too.
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {}
            identity => _ = identity??,
        }
        drop(peek);

        let mut connection =
            Connection::open_with_flags(uri, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_handler(Some(wait_for_lock))?;
        connection.set_prepared_statement_cache_capacity(64);
        let db = Self { connection, streak: Cell::new((Instant::now(), Instant::now())) };
        db.connection.execute_batch(SETTINGS)?;
        if identify(&db.connection)?? == Identity::Blank {
            std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            db.initialise()?;
        }
        // SQLite does not wait for the lock that this switch needs.
        for polls in 0.. {
            match db.connection.execute_batch("PRAGMA journal_mode = WAL") {
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && wait_for_lock(polls) => {}
                result => return Ok(result.map(|()| db)?),
            }
        }
        unreachable!("waiting for the lock gives up")
    }

    fn initialise(&self) -> Result<()> {
        self.connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        self.write(|| {
            // Another process may have got here first.
            if identify(&self.connection)? == Ok(Identity::Blank) {
                self.connection.execute_batch(include_str!("schema.sql"))?;
                self.connection.pragma_update(None, "application_id", APPLICATION_ID)?;
                self.connection.pragma_update(None, "user_version", FORMAT_VERSION)?;
            }
            Ok(())
        })
    }

    /// Runs `work` with the write lock, and commits durably if it succeeds.
    pub fn write<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        // SQLite's lock has no queue, so a busy writer must step aside for those who poll.
        let (mut since, released) = self.streak.get();
        if released.elapsed() > 2 * POLL {
            since = Instant::now();
        } else if since.elapsed() > LOCK_SLICE {
            sleep(2 * POLL);
            since = Instant::now();
        }
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)
                .map_err(Error::from)?;
        let value = work()?;
        transaction.commit().map_err(Error::from)?;
        self.streak.set((since, Instant::now()));
        Ok(value)
    }

    /// Calls `step` until it returns `false`, letting go of the write lock every so often.
    pub fn write_in_slices(&self, mut step: impl FnMut() -> Result<bool>) -> Result<()> {
        while self.write_slice(LOCK_SLICE, &mut step)? {}
        Ok(())
    }

    /// Calls `step` in one transaction for about `slice`, and says whether it has more to do.
    pub fn write_slice(
        &self,
        slice: Duration,
        mut step: impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        self.write(|| {
            let start = Instant::now();
            while step()? {
                if start.elapsed() > slice {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    /// Runs `work` on one state of the database.
    pub fn snapshot<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_outermost = self.connection.is_autocommit();
        let _transaction =
            is_outermost.then(|| self.connection.unchecked_transaction()).transpose()?;
        work()
    }

    /// Gives free pages back to the file system.
    pub fn shrink(&self) -> Result<()> {
        let has_free_pages =
            || Ok(self.one("PRAGMA freelist_count", [], |row| row.get::<_, i64>(0))? > Some(0));
        if !has_free_pages()? {
            return Ok(());
        }
        self.write_in_slices(|| {
            self.all("PRAGMA incremental_vacuum(256)", [], |_| Ok(()))
                .and_then(|_| has_free_pages())
        })
    }

    /// Moves the write-ahead log into the file and empties it.
    pub fn empty_log(&self) -> Result<()> {
        // It keeps writers out while it waits for readers, so each try is short.
        let patience = PATIENCE.replace(LOCK_SLICE);
        let deadline = Instant::now() + Duration::from_secs(10);
        let outcome = loop {
            match self.one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)) {
                Ok(Some(true)) if Instant::now() < deadline => sleep(5 * POLL),
                Ok(Some(true)) => break Err(Error::LogInUse),
                other => break other.map(drop),
            }
        };
        PATIENCE.set(patience);
        outcome
    }

    /// What SQLite finds wrong with its own structures.
    pub fn structural_faults(&self) -> Result<Vec<String>> {
        let mut faults =
            self.all("PRAGMA integrity_check(5)", [], |row| row.get::<_, String>(0))?;
        faults.retain(|fault| fault != "ok");
        Ok(faults)
    }

    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        Ok(self.connection.prepare_cached(sql)?.insert(params)?)
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect::<Result<_, _>>()?)
    }
}

fn wait_for_lock(polls: i32) -> bool {
    sleep(POLL);
    POLL * polls.unsigned_abs() < PATIENCE.get()
}

#[derive(PartialEq)]
enum Identity {
    Blank,
    Ours,
}

/// The inner error says why the file is not for us.
fn identify(connection: &Connection) -> rusqlite::Result<Result<Identity, String>> {
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
    let _snapshot =
        connection.is_autocommit().then(|| connection.unchecked_transaction()).transpose()?;
    Ok(match (number("application_id")?, number("user_version")?) {
        (APPLICATION_ID, FORMAT_VERSION) => Ok(Identity::Ours),
        (APPLICATION_ID, version) => Err(format!(
            "it has format {version}, and this version of bodycut reads format {FORMAT_VERSION}"
        )),
        // Choosing incremental vacuum writes a first page, ahead of the schema.
        (0, 0)
            if number("page_count")? == 0
                || number("page_count")? == 1 && number("auto_vacuum")? == 2 =>
        {
            Ok(Identity::Blank)
        }
        _ => Err("it is another program's SQLite database".into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_connection_syncs_fully_and_wipes_what_it_deletes() {
        let folder = tempfile::tempdir().unwrap();
        for may_create in [true, false] {
            let db = Db::open(&folder.path().join("a?b#c%.db"), may_create).unwrap();
            let pragma = |name| {
                db.connection
                    .pragma_query_value(None, name, |row| row.get::<_, rusqlite::types::Value>(0))
                    .unwrap()
            };
            assert_eq!(pragma("synchronous"), 2.into());
            assert_eq!(pragma("secure_delete"), 1.into());
            assert_eq!(pragma("auto_vacuum"), 2.into());
            assert_eq!(pragma("journal_mode"), String::from("wal").into());
        }
    }
}
