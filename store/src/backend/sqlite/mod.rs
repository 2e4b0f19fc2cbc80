//! The backend that is one SQLite file.

mod convert;
mod file;
pub mod format1;
mod upgrade;

use std::cell::{Cell, RefCell};
use std::fs::Permissions;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension};

pub use file::is_store;
pub use upgrade::Upgrade;

use super::{Backend, Changes, Chore, Key, Purpose, Visit};
use crate::{Error, Result};
use file::{APPLICATION_ID, Contents, FORMAT, File, PATIENCE, POLL, use_log};

const SCHEMA: &str = "
    CREATE TABLE rows (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;
    CREATE TABLE blobs (key INTEGER PRIMARY KEY, value BLOB);";
/// How long a writer may hold the lock, commit after commit, before it lets others in.
const LOCK_SLICE: Duration = Duration::from_millis(200);

/// The statement for a key's table.
macro_rules! sql {
    ($key:expr, $before:literal, $after:literal) => {
        match $key {
            Key::Row(_) => concat!($before, " rows ", $after),
            Key::Block(_) => concat!($before, " blobs ", $after),
        }
    };
}

pub struct Sqlite {
    file: File,
    /// A migration reads the old tables through the same connection.
    connection: Arc<Mutex<Connection>>,
    mode: RefCell<Mode>,
    purpose: Cell<Purpose>,
    /// Since when it has held the write lock with no real pause, and when it last let go.
    streak: Cell<(Instant, Instant)>,
}

#[derive(Clone)]
enum Mode {
    Shared,
    /// It cannot write, for this reason.
    ReadOnly(Error),
    /// The disk has no room even for a log, so a removal writes in place and keeps others out.
    InPlace,
    /// It takes a migration, in the file or in a temporary copy.
    Migrating,
}

pub enum Opened {
    Current(Sqlite),
    Format1(Upgrade),
}

impl Sqlite {
    pub fn open(path: &Path, may_create: bool) -> Result<Opened> {
        let refusal = |why: String| Error::Open { path: path.into(), why };
        let file = File::find(path, may_create).map_err(|error| refusal(error.to_string()))?;
        Self::open_file(file).map_err(|error| match error {
            Error::Open { why, .. } | Error::Database(why) => refusal(why),
            other => refusal(other.to_string()),
        })
    }

    fn open_file(file: File) -> Result<Opened> {
        file.peek()?;
        let (connection, mode) = connect(&file)?;
        let contents = file.contents(&connection)?;
        let sqlite = Self::new(file, connection, mode.clone());
        match (contents, mode) {
            (Contents::Format1, _) => return Upgrade::start(sqlite),
            (Contents::Blank, Mode::ReadOnly(why)) => return Err(why),
            (Contents::Blank, _) => sqlite.initialise()?,
            (Contents::Current, _) => {}
        }
        Ok(Opened::Current(sqlite))
    }

    fn new(file: File, connection: Connection, mode: Mode) -> Self {
        Self {
            file,
            connection: Arc::new(Mutex::new(connection)),
            mode: RefCell::new(mode),
            purpose: Cell::new(Purpose::Adding),
            streak: Cell::new((Instant::now(), Instant::now())),
        }
    }

    fn initialise(&self) -> Result<()> {
        std::fs::set_permissions(&self.file.path, Permissions::from_mode(0o600))
            .map_err(|error| self.file.refusal(error))?;
        let connection = self.lock();
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; BEGIN IMMEDIATE")?;
        // Another process may have got here first.
        if self.file.contents(&connection)? == Contents::Blank {
            connection.execute_batch(SCHEMA)?;
            connection.pragma_update(None, "application_id", APPLICATION_ID)?;
            connection.pragma_update(None, "user_version", FORMAT)?;
        }
        connection.execute_batch("COMMIT")?;
        use_log(&connection)
    }

    fn lock(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn mode(&self) -> Mode {
        self.mode.borrow().clone()
    }

    /// Connects again in the usual way, or else for reading.
    fn reconnect(&self) -> Result<()> {
        let mut connection = self.lock();
        *connection = Connection::open_in_memory()?;
        let (fresh, mode) = connect(&self.file)?;
        *connection = fresh;
        self.mode.replace(mode);
        Ok(())
    }

    /// Fails with [`Error::Full`] if another connection has the file open.
    fn write_in_place(&self) -> Result<()> {
        *self.lock() = Connection::open_in_memory()?;
        if let Ok(Some(alone)) = self.file.connect_alone()
            && alone.execute_batch("PRAGMA journal_mode = MEMORY").is_ok()
        {
            *self.lock() = alone;
            self.mode.replace(Mode::InPlace);
            return Ok(());
        }
        self.reconnect()?;
        Err(Error::Full)
    }

    /// Goes back to a log, now that there may be room for one.
    fn stop_writing_in_place(&self) -> Result<()> {
        if let Mode::InPlace = self.mode() {
            use_log(&self.lock())?;
            self.reconnect()?;
        }
        Ok(())
    }

    fn take_turn(&self) -> Result<()> {
        // SQLite's lock has no queue, so a busy writer must step aside for those who poll.
        let (mut since, released) = self.streak.get();
        if released.elapsed() > 2 * POLL {
            since = Instant::now();
        } else if since.elapsed() > LOCK_SLICE {
            sleep(2 * POLL);
            since = Instant::now();
        }
        self.streak.set((since, released));
        Ok(self.lock().execute_batch("BEGIN IMMEDIATE")?)
    }

    fn apply(&self, changes: &Changes) -> Result<()> {
        let connection = self.lock();
        // Deleting comes first, so that the new values can have the pages.
        for (key, _) in changes.writes.iter().filter(|(_, value)| value.is_none()) {
            connection.prepare_cached(sql!(key, "DELETE FROM", "WHERE key = ?"))?.execute([key])?;
        }
        for (key, value) in changes.writes.iter().filter(|(_, value)| value.is_some()) {
            let upsert =
                sql!(key, "INSERT INTO", "VALUES (?, ?) ON CONFLICT DO UPDATE SET value = ?2");
            connection.prepare_cached(upsert)?.execute((key, value))?;
        }
        Ok(connection.execute_batch("COMMIT")?)
    }

    fn commit_adding(&self, changes: &Changes) -> Result<()> {
        if let Mode::Migrating = self.mode() {
            return self.apply(changes);
        }
        // A value goes to the log, and from there to the file.
        let bytes: usize = changes.writes.values().flatten().map(Vec::len).sum();
        if !self.file.has_room(2 * bytes as u64) {
            return Err(Error::Full);
        }
        self.check_in_place()?;
        self.apply(changes)?;
        self.check_in_place()
    }

    fn check_in_place(&self) -> Result<()> {
        self.file.check_in_place()?;
        let log = self.file.sibling("-wal");
        if log.exists() { Ok(()) } else { Err(Error::Misplaced(log)) }
    }

    fn commit_freeing(&self, changes: &Changes) -> Result<()> {
        match self.apply(changes) {
            Err(Error::Full) if matches!(self.mode(), Mode::Shared) => {
                self.abort();
                self.write_in_place()?;
                // The lock was let go in between.
                let keys: Vec<_> = changes.expected.keys().cloned().collect();
                if !self.get(&keys)?.iter().eq(changes.expected.values()) {
                    return Err(Error::Raced);
                }
                self.take_turn()?;
                self.apply(changes)?;
            }
            other => other?,
        }
        if !self.file.has_room(0) {
            // What this commit has freed is the room for the next one.
            self.tidy(Chore::Checkpoint).and_then(|()| self.shrink()).ok();
        }
        Ok(())
    }

    fn shrink(&self) -> Result<()> {
        let free_pages = || self.lock().query_row("PRAGMA freelist_count", [], |row| row.get(0));
        while free_pages().map(|count: i64| count > 0)? {
            // Each page that moves goes through the log first.
            let is_tight = !self.file.has_room(0);
            let vacuum = format!("PRAGMA incremental_vacuum({})", if is_tight { 32 } else { 2048 });
            self.take_turn()?;
            let outcome = run_to_end(&self.lock(), &vacuum);
            let outcome = outcome.and_then(|()| self.apply(&Changes::default()));
            self.abort();
            outcome?;
            if is_tight {
                self.tidy(Chore::Checkpoint)?;
            }
        }
        Ok(())
    }

    /// Moves the write-ahead log into the file and empties it.
    fn empty_log(&self) -> Result<()> {
        // It keeps writers out while it waits for readers, so each try is short.
        let patience = PATIENCE.replace(LOCK_SLICE);
        let deadline = Instant::now() + Duration::from_secs(10);
        let outcome = loop {
            match self.lock().query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)) {
                Ok(true) if Instant::now() < deadline => sleep(5 * POLL),
                Ok(true) => break Err(Error::LogInUse),
                Ok(false) => break Ok(()),
                Err(error) => break Err(error.into()),
            }
        };
        PATIENCE.set(patience);
        outcome
    }

    fn erase(&self) -> Result<()> {
        let erase = || self.shrink().and_then(|()| self.empty_log());
        match self.mode() {
            Mode::Shared => match erase() {
                Err(Error::Full) => self.write_in_place()?,
                outcome => return outcome,
            },
            Mode::ReadOnly(Error::Full) => self.write_in_place()?,
            Mode::ReadOnly(why) => return Err(why),
            Mode::InPlace | Mode::Migrating => {}
        }
        self.shrink()?;
        self.stop_writing_in_place()
    }

    fn scan_one_way(&self, sql: &str, range: &Range<Key>, visit: &mut Visit) -> Result<()> {
        let connection = self.lock();
        let mut statement = connection.prepare_cached(sql)?;
        let mut rows = statement.query([&range.start, &range.end])?;
        while let Some(row) = rows.next()? {
            let key = match range.start {
                Key::Row(_) => Key::Row(bytes(row.get_ref(0)?).into()),
                Key::Block(_) => Key::Block(row.get(0)?),
            };
            if visit(key, bytes(row.get_ref(1)?)).is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Backend for Sqlite {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let connection = self.lock();
        let needs_snapshot = keys.len() > 1 && connection.is_autocommit();
        let _snapshot = needs_snapshot.then(|| connection.unchecked_transaction()).transpose()?;
        let mut values = Vec::with_capacity(keys.len());
        for key in keys {
            let mut select =
                connection.prepare_cached(sql!(key, "SELECT value FROM", "WHERE key = ?"))?;
            let value = select.query_row([key], |row| Ok(bytes(row.get_ref(0)?).to_vec()));
            values.push(match value.optional().map_err(Error::from) {
                Err(error) if error.is_damage() => Some(Vec::new()),
                value => value?,
            });
        }
        Ok(values)
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visit) -> Result<Option<String>> {
        let upwards =
            sql!(range.start, "SELECT key, value FROM", "WHERE key >= ? AND key < ? ORDER BY key");
        let mut last = None;
        let outcome = self.scan_one_way(upwards, &range, &mut |key, value| {
            last = Some(key.clone());
            visit(key, value)
        });
        let damage = match outcome {
            Err(error) if error.is_damage() => error,
            outcome => return outcome.map(|()| None),
        };
        // What lies beyond a damaged page can be reached from the other end.
        let downwards = sql!(
            range.start,
            "SELECT key, value FROM",
            "WHERE key >= ? AND key < ? ORDER BY key DESC"
        );
        let outcome = self.scan_one_way(downwards, &range, &mut |key, value| {
            if Some(&key) <= last.as_ref() {
                return std::ops::ControlFlow::Break(());
            }
            visit(key, value)
        });
        crate::error::unless_damaged(outcome)?;
        Ok(Some(damage.to_string()))
    }

    fn begin(&self, purpose: Purpose) -> Result<()> {
        self.purpose.set(purpose);
        if purpose == Purpose::Adding {
            self.stop_writing_in_place()?;
        }
        if let Mode::ReadOnly(Error::Full) = self.mode() {
            self.reconnect()?;
        }
        match self.mode() {
            Mode::ReadOnly(Error::Full) if purpose == Purpose::Freeing => self.write_in_place()?,
            Mode::ReadOnly(why) => return Err(why),
            _ => {}
        }
        if purpose == Purpose::Indexing {
            let patience = PATIENCE.replace(POLL);
            let turn = self.take_turn();
            PATIENCE.set(patience);
            return turn;
        }
        self.take_turn()
    }

    /// The lock has been held since [`begin`](Self::begin), so all is as expected.
    fn commit(&self, changes: &Changes) -> Result<()> {
        let outcome = match self.purpose.get() {
            Purpose::Adding | Purpose::Indexing => self.commit_adding(changes),
            Purpose::Freeing => self.commit_freeing(changes),
        };
        self.abort();
        if let Err(Error::Misplaced(_)) = outcome {
            // The log stays behind when a file is renamed, so put its commits in the file.
            self.tidy(Chore::Checkpoint).ok();
        }
        outcome
    }

    fn abort(&self) {
        let connection = self.lock();
        if !connection.is_autocommit() {
            connection.execute_batch("ROLLBACK").ok();
        }
        self.streak.set((self.streak.get().0, Instant::now()));
    }

    fn tidy(&self, chore: Chore) -> Result<()> {
        match chore {
            Chore::Uncache => Ok(self.lock().release_memory()?),
            Chore::Erase | Chore::Vacuum => self.erase(),
            _ if matches!(self.mode(), Mode::ReadOnly(_)) => Ok(()),
            Chore::Checkpoint => run_to_end(&self.lock(), "PRAGMA wal_checkpoint(PASSIVE)"),
            Chore::Shrink => self.shrink(),
        }
    }

    fn faults(&self) -> Result<Vec<String>> {
        let connection = self.lock();
        let check = || -> Result<Vec<String>> {
            let mut statement = connection.prepare("PRAGMA integrity_check(5)")?;
            Ok(statement.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        };
        match check() {
            Ok(faults) => Ok(faults.into_iter().filter(|fault| fault != "ok").collect()),
            Err(error) if error.is_damage() => Ok(vec![error.to_string()]),
            Err(error) => Err(error),
        }
    }

    fn connect(&self) -> Result<Box<dyn Backend>> {
        self.file.check_in_place()?;
        match Self::open_file(self.file.clone())? {
            Opened::Current(sqlite) => Ok(Box::new(sqlite)),
            Opened::Format1(_) => Err(self.file.refusal("it still has format 1")),
        }
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        if let Mode::InPlace = self.mode() {
            use_log(&self.lock()).ok();
        }
    }
}

fn connect(file: &File) -> Result<(Connection, Mode)> {
    let shared = || {
        if !file.is_writable() {
            return Err(Error::ReadOnly);
        }
        let connection = file.connect_shared()?;
        if file.contents(&connection)? != Contents::Blank {
            use_log(&connection)?;
        }
        Ok(connection)
    };
    match shared() {
        Ok(connection) => Ok((connection, Mode::Shared)),
        Err(why @ (Error::ReadOnly | Error::Full)) => {
            Ok((file.connect_read_only()?, Mode::ReadOnly(why)))
        }
        Err(error) => Err(error),
    }
}

fn run_to_end(connection: &Connection, sql: &str) -> Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query([])?;
    while rows.next()?.is_some() {}
    Ok(())
}

/// Damage can change a value's type. Its checksum will tell.
fn bytes(value: ValueRef<'_>) -> &[u8] {
    value.as_bytes().unwrap_or_default()
}
