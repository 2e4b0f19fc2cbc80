//! Opening the file: telling whose it is, and connecting as well as its disk allows.

use std::cell::Cell;
use std::fs::OpenOptions;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rustix::fs::{Access, access, statvfs};

use crate::{Error, Result};

/// "bcut"
pub const APPLICATION_ID: i32 = 0x6263_7574;
pub const FORMAT: i32 = 2;
/// On macOS only `fullfsync` reaches the disk. A checkpoint stalls the writer, so they are kept small.
const SETTINGS: &str =
    "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 250; PRAGMA journal_size_limit = 16777216";
/// How often a waiting writer tries the lock.
pub const POLL: Duration = Duration::from_millis(1);
/// The most space that writers leave free, so that a removal has room for its log.
const RESERVE: u64 = 16 << 20;

thread_local! {
    /// How long it keeps trying. SQLite's callback takes no argument of ours.
    pub static PATIENCE: Cell<Duration> = const { Cell::new(Duration::from_secs(60)) };
}

/// A store's file, as it was when it was opened.
#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    /// Its device and inode.
    identity: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contents {
    Blank,
    Format1,
    Current,
}

impl File {
    pub fn find(path: &Path, may_create: bool) -> std::io::Result<Self> {
        // Closing any descriptor of a file drops the process's locks on it, so an existing file is
        // only ever opened by SQLite.
        if may_create
            && !path.exists()
            && let Err(error) =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(error);
        }
        let path = path.canonicalize()?;
        let metadata = path.metadata()?;
        Ok(Self { path, identity: (metadata.dev(), metadata.ino()) })
    }

    /// Fails if the path no longer leads to the file, since nobody would find what is written to it.
    pub fn check_in_place(&self) -> Result<()> {
        match self.path.metadata() {
            Ok(now) if (now.dev(), now.ino()) == self.identity => Ok(()),
            _ => Err(Error::Misplaced(self.path.clone())),
        }
    }

    /// A file that SQLite keeps beside it.
    pub fn sibling(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    pub fn is_writable(&self) -> bool {
        let may_write = |path: &Path| access(path, Access::WRITE_OK).is_ok();
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        may_write(&self.path) && (may_write(folder) || may_write(&self.sibling("-shm")))
    }

    /// Whether the disk takes `bytes` more, and still keeps its reserve.
    pub fn has_room(&self, bytes: u64) -> bool {
        let Ok(disk) = statvfs(&self.path) else { return true };
        let reserve = RESERVE.min(disk.f_blocks * disk.f_frsize / 8);
        disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= bytes + reserve
    }

    fn open(&self, query: &str, access: OpenFlags) -> rusqlite::Result<Connection> {
        let path = percent_encode(self.path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let flags = access | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Connection::open_with_flags(format!("file:{path}?{query}"), flags)
    }

    /// Refuses a newer or foreign file without touching it. A normal connection could checkpoint
    /// or roll back another program's database.
    pub fn peek(&self) -> Result<()> {
        let connection = self.open("immutable=1", OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        match self.contents(&connection) {
            // A file in the middle of a checkpoint looks so until its log is read too.
            Err(error) if error.is_damage() => Ok(()),
            contents => contents.map(drop),
        }
    }

    /// The usual connection, beside any number of others.
    pub fn connect_shared(&self) -> Result<Connection> {
        let mut connection = self.open("", OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_handler(Some(wait_for_lock))?;
        connection.execute_batch(SETTINGS)?;
        Ok(connection)
    }

    /// The only connection, or `None` if there is another. It needs no file for shared memory.
    pub fn connect_alone(&self) -> Result<Option<Connection>> {
        let connection = self.open("", OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(Duration::ZERO)?;
        let lock = format!("PRAGMA locking_mode = EXCLUSIVE; {SETTINGS}; BEGIN EXCLUSIVE; COMMIT");
        match connection.execute_batch(&lock) {
            Err(error) if is_busy(&error) => Ok(None),
            result => Ok(result.map(|()| Some(connection))?),
        }
    }

    /// A connection that writes nothing and makes no file, for a disk that is full or read-only.
    pub fn connect_read_only(&self) -> Result<Connection> {
        let read_only = OpenFlags::SQLITE_OPEN_READ_ONLY;
        let len = |suffix| self.sibling(suffix).metadata().map_or(0, |file| file.len());
        if len("-shm") > 0 && self.sibling("-wal").exists() {
            // A writer may be at work, so follow its log if that can be done.
            let mut connection = self.open("readonly_shm=1", read_only)?;
            connection.busy_handler(Some(wait_for_lock))?;
            if self.contents(&connection).is_ok() {
                return Ok(connection);
            }
        }
        if len("-wal") == 0 {
            return Ok(self.open("immutable=1", read_only)?);
        }
        // A killed writer left its log. With no locks, SQLite indexes that in memory.
        let connection = self.open("vfs=unix-none", read_only)?;
        connection
            .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        Ok(connection)
    }

    pub fn contents(&self, connection: &Connection) -> Result<Contents> {
        let number =
            |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
        let _snapshot =
            connection.is_autocommit().then(|| connection.unchecked_transaction()).transpose()?;
        match (number("application_id")?, number("user_version")?) {
            (APPLICATION_ID, FORMAT) => Ok(Contents::Current),
            (APPLICATION_ID, 1) => Ok(Contents::Format1),
            (APPLICATION_ID, version) => Err(self.refusal(format!(
                "it has format {version}, and this version of bodycut reads up to format {FORMAT}"
            ))),
            // Choosing incremental vacuum writes a first page, ahead of the schema.
            (0, 0)
                if number("page_count")? == 0
                    || number("page_count")? == 1 && number("auto_vacuum")? == 2 =>
            {
                Ok(Contents::Blank)
            }
            _ => Err(self.refusal("it is another program's SQLite database")),
        }
    }

    pub fn refusal(&self, why: impl ToString) -> Error {
        Error::Open { path: self.path.clone(), why: why.to_string() }
    }
}

pub fn is_store(path: &Path) -> bool {
    let mut head = [0; 72];
    path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok()
        && head.starts_with(b"SQLite format 3\0")
        && head.ends_with(&APPLICATION_ID.to_be_bytes())
}

/// SQLite does not wait for the lock that this switch needs.
pub fn use_log(connection: &Connection) -> Result<()> {
    let mut polls = 0;
    loop {
        match connection.execute_batch("PRAGMA journal_mode = WAL") {
            Err(error) if is_busy(&error) && wait_for_lock(polls) => polls += 1,
            result => return Ok(result?),
        }
    }
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn wait_for_lock(polls: i32) -> bool {
    sleep(POLL);
    POLL * polls.unsigned_abs() < PATIENCE.get()
}
