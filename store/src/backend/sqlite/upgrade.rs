//! The file's part in a migration from format 1.
//!
//! The new tables are filled beside the old ones while nobody else has the file open. One commit
//! then drops the old ones and changes the version, so a kill leaves one format or the other whole.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::file::{Contents, FORMAT, File};
use super::format1::Format1;
use super::{Mode, Opened, SCHEMA, Sqlite};
use crate::{Error, Result};

/// How long another process may keep the file open before it is taken for an older bodycut.
const PATIENCE: Duration = Duration::from_secs(3);
const OLD_TABLES: [&str; 7] =
    ["sessions", "pools", "holdings", "blocks", "marks", "sources", "routes"];

/// A store of format 1 that is about to be migrated.
pub struct Upgrade {
    file: File,
    old: Arc<Mutex<Connection>>,
    /// Why the file cannot be written, if it cannot.
    obstacle: Option<Error>,
}

impl Upgrade {
    pub(super) fn start(opened: Sqlite) -> Result<Opened> {
        let file = opened.file.clone();
        if let Mode::ReadOnly(why) = opened.mode() {
            let old = opened.connection.clone();
            return Ok(Opened::Format1(Self { file, old, obstacle: Some(why) }));
        }
        drop(opened);
        let start = Instant::now();
        loop {
            // The other process may be a new one that is migrating. Then this waits for it.
            let alone = file.connect_alone()?;
            let contents = match &alone {
                Some(connection) => file.contents(connection)?,
                None => file.contents(&file.connect_shared()?)?,
            };
            if contents != Contents::Format1 {
                drop(alone);
                return Sqlite::open_file(file);
            }
            if let Some(connection) = alone {
                let old = Arc::new(Mutex::new(connection));
                return Ok(Opened::Format1(Self { file, old, obstacle: None }));
            }
            if start.elapsed() > PATIENCE {
                return Err(file.refusal(
                    "it has format 1 and must be migrated, but another process has it open; stop \
                     any older bodycut and try again",
                ));
            }
            // Two processes that both want it alone must not keep in step.
            sleep(Duration::from_millis(5 + u64::from(std::process::id() % 23)));
        }
    }

    pub fn old(&self) -> Format1 {
        Format1::new(self.old.clone())
    }

    /// Empty tables in the file itself. Those of a migration that was killed are dropped.
    pub fn in_place(&self) -> Result<Sqlite> {
        if let Some(why) = &self.obstacle {
            return Err(why.clone());
        }
        let mut new =
            Sqlite::new(self.file.clone(), Connection::open_in_memory()?, Mode::Migrating);
        new.connection = self.old.clone();
        self.drop_new_tables()?;
        self.run(SCHEMA)?;
        Ok(new)
    }

    /// Makes the new tables the store.
    pub fn switch(&self) -> Result<()> {
        let drops = OLD_TABLES.map(|table| format!("DROP TABLE {table};")).concat();
        self.run(&format!("{drops} PRAGMA user_version = {FORMAT};"))
    }

    pub fn refusal(&self, why: String) -> Error {
        self.file.refusal(why)
    }

    /// Connects to the migrated store in the usual way.
    pub fn reopen(self) -> Result<Sqlite> {
        let Self { file, old, .. } = self;
        drop(old);
        match Sqlite::open_file(file)? {
            Opened::Current(sqlite) => {
                // The old tables' pages are only space, so this may fail.
                sqlite.erase().ok();
                Ok(sqlite)
            }
            Opened::Format1(upgrade) => Err(upgrade.file.refusal("it is still format 1")),
        }
    }

    /// Empty tables in a temporary file, for a store that cannot be migrated where it is.
    pub fn in_copy(&self) -> Result<Sqlite> {
        if self.obstacle.is_none() {
            self.drop_new_tables().ok();
        }
        let connection = Connection::open("")?;
        connection.execute_batch(SCHEMA)?;
        Ok(Sqlite::new(self.file.clone(), connection, Mode::Migrating))
    }

    fn drop_new_tables(&self) -> Result<()> {
        self.run("DROP TABLE IF EXISTS rows; DROP TABLE IF EXISTS blobs;")
    }

    fn run(&self, statements: &str) -> Result<()> {
        let mut connection = self.old.lock().unwrap_or_else(PoisonError::into_inner);
        let transaction = connection.transaction()?;
        transaction.execute_batch(statements)?;
        Ok(transaction.commit()?)
    }
}

impl Sqlite {
    /// The same tables, which refuse every write for this reason.
    pub fn read_only(&self, why: Error) -> Result<Self> {
        let mut copy =
            Self::new(self.file.clone(), Connection::open_in_memory()?, Mode::ReadOnly(why));
        copy.connection = self.connection.clone();
        Ok(copy)
    }
}
