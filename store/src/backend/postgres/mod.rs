//! The backend that is a schema in PostgreSQL, which any number of processes write at once.
//!
//! No transaction stays open. A commit is one statement, which locks its keys, checks that they are
//! as expected, and writes.

mod address;
mod link;
mod setup;
mod statements;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use sqlx::PgConnection;

use super::{Backend, Changes, Chore, Gather, Gathered, Key, Purpose, Remote, Visit};
use crate::{Error, Result};
use address::Address;
use link::{Link, SILENCE};
use statements::{MAX_KEY, MAX_LOCKS, Sender};

/// How long a commit waits for a server that has gone away, and how long anything else does.
const WRITER_PATIENCE: Duration = Duration::from_secs(30);
const READER_PATIENCE: Duration = Duration::from_secs(3);
/// How often a commit is tried. Each try may wait half a second for its locks.
const MAX_TRIES: u32 = 60;
const VACUUM_TIME: Duration = Duration::from_secs(24 * 3600);
/// How many connections are kept for the next reader.
const MAX_IDLE: usize = 4;
/// A scan asks for few values at first, since many stop early, and then for more each time.
const FIRST_PAGE: i64 = 16;
const MAX_ROWS: i64 = 16_384;
const MAX_BLOCKS: i64 = 64;

/// A store that has been found in its database.
pub struct Database {
    address: Address,
    store: i64,
    idle: Mutex<Vec<Link>>,
}

impl Database {
    /// An error is why it cannot be used.
    pub fn find(url: &str, may_create: bool) -> Result<Arc<Self>, String> {
        let address = Address::parse(url)?;
        let mut link = Link::new().map_err(|error| error.to_string())?;
        let found = link.run(&address, Duration::ZERO, SILENCE, async |connection| {
            setup::find_store(connection, &address, may_create).await
        });
        let store = found.map_err(|error| match error.into() {
            Error::Database(why) => why,
            other => other.to_string(),
        })??;
        Ok(Arc::new(Self { address, store, idle: Mutex::new(vec![link]) }))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Link>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Postgres {
    database: Arc<Database>,
    /// It is taken when this is dropped.
    link: RefCell<Option<Link>>,
    sender: Sender,
    /// That of its latest commit.
    serial: Cell<i64>,
    patience: Cell<Duration>,
    /// How many keys it has locked in this turn.
    held: Cell<usize>,
    /// The connection that has the claim on upkeep. It is not the one for commits, since those
    /// release all that they hold.
    claim: RefCell<Option<Link>>,
}

impl Postgres {
    pub fn new(database: Arc<Database>) -> Result<Self> {
        Ok(Self {
            link: RefCell::new(Some(take_link(&database)?)),
            sender: Sender { store: database.store, writer: fastrand::i64(..) },
            database,
            serial: Cell::new(0),
            patience: Cell::new(READER_PATIENCE),
            held: Cell::new(0),
            claim: RefCell::default(),
        })
    }

    fn with_link<T>(&self, work: impl FnOnce(&mut Link) -> T) -> T {
        work(self.link.borrow_mut().as_mut().expect("it is taken only when dropped"))
    }

    fn run<T>(&self, work: impl AsyncFn(&mut PgConnection) -> sqlx::Result<T>) -> sqlx::Result<T> {
        self.with_link(|link| link.run(&self.database.address, self.patience.get(), SILENCE, work))
    }

    fn land(&self, changes: &Changes, locks_all: bool) -> sqlx::Result<bool> {
        let locks = self.sender.locks(changes, locks_all);
        let holds_locks = self.held.get() > 0;
        let sendings = Cell::new(0);
        for tries in 1..=MAX_TRIES {
            let outcome = self.run(async |connection| {
                sendings.update(|count| count + 1);
                self.sender.land(connection, self.serial.get(), changes, &locks, holds_locks).await
            });
            let code = outcome.as_ref().err().map_or("", link::code);
            // What it waited for in vain may be its own first sending, which may yet land.
            let is_in_doubt = sendings.get() > tries && matches!(code, "55P03" | "40P01");
            // Work that holds its rows cannot be done again, and has lost no race.
            let is_kept_waiting = holds_locks && code == "55P03";
            if !is_in_doubt && (!is_kept_waiting || tries == MAX_TRIES) {
                return outcome;
            }
        }
        Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()))
    }

    fn scan_rows(&self, start: &[u8], end: &[u8], visit: &mut Visit) -> Result<()> {
        // Long keys are in order only as far as they are indexed.
        let mut from = start[..start.len().min(MAX_KEY)].to_vec();
        let to = if end.len() > MAX_KEY {
            [&end[..MAX_KEY], &[u8::MAX; 33]].concat()
        } else {
            end.into()
        };
        let mut limit = FIRST_PAGE;
        loop {
            type Row = (Vec<u8>, Option<Vec<u8>>, Vec<u8>);
            let page: Vec<Row> = self.run(async |connection| {
                let select =
                    "SELECT * FROM rows WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";
                sqlx::query_as(select).bind(&from).bind(&to).bind(limit).fetch_all(connection).await
            })?;
            let is_last = (page.len() as i64) < limit;
            for (key, whole_key, value) in page {
                from = [&key[..], &[0]].concat();
                let key = whole_key.unwrap_or(key);
                if (start..end).contains(&&key[..]) && visit(Key::Row(key), &value).is_break() {
                    return Ok(());
                }
            }
            if is_last {
                return Ok(());
            }
            limit = MAX_ROWS.min(32 * limit);
        }
    }

    fn scan_blocks(&self, mut range: Range<i64>, visit: &mut Visit) -> Result<()> {
        loop {
            let page: Vec<(i64, Vec<u8>)> = self.run(async |connection| {
                let select = "SELECT * FROM blocks WHERE number >= $1 AND number < $2 ORDER BY number LIMIT $3";
                let query = sqlx::query_as(select).bind(range.start).bind(range.end);
                query.bind(MAX_BLOCKS).fetch_all(connection).await
            })?;
            for (number, value) in &page {
                range.start = number + 1;
                if visit(Key::Block(*number as u64), value).is_break() {
                    return Ok(());
                }
            }
            if (page.len() as i64) < MAX_BLOCKS {
                return Ok(());
            }
        }
    }

    /// The bytes of its tables and their indexes.
    pub fn size(&self) -> Result<u64> {
        let select = "SELECT pg_total_relation_size('rows') + pg_total_relation_size('blocks')";
        let size: i64 =
            self.run(async |connection| sqlx::query_scalar(select).fetch_one(connection).await)?;
        Ok(size as u64)
    }
}

fn take_link(database: &Database) -> Result<Link> {
    match database.idle().pop() {
        Some(link) => Ok(link),
        None => Link::new().map_err(|error| Error::Database(error.to_string())),
    }
}

impl Backend for Postgres {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let gathered = self.gather(&Gather { keys: keys.into(), ..Gather::default() })?;
        let values = HashMap::from_iter(gathered.values);
        Ok(keys.iter().map(|key| values.get(key).cloned()).collect())
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visit) -> Result<Option<String>> {
        match (range.start, range.end) {
            (Key::Row(start), Key::Row(end)) => self.scan_rows(&start, &end, visit)?,
            (Key::Block(start), Key::Block(end)) => {
                self.scan_blocks(start as i64..end as i64, visit)?
            }
            _ => unreachable!("a range is of rows or of blocks"),
        }
        Ok(None)
    }

    fn begin(&self, purpose: Purpose) -> Result<()> {
        self.patience.set(if purpose == Purpose::Indexing {
            Duration::ZERO
        } else {
            WRITER_PATIENCE
        });
        Ok(())
    }

    fn commit(&self, changes: &Changes) -> Result<()> {
        self.serial.update(|serial| serial + 1);
        let outcome = match self.land(changes, false) {
            // The server has no room for so many locks.
            Err(error) if link::code(&error) == "53200" => self.land(changes, true),
            outcome => outcome,
        };
        if outcome.is_ok() {
            self.held.set(0);
        }
        self.abort();
        if outcome? { Ok(()) } else { Err(Error::Raced) }
    }

    fn abort(&self) {
        self.patience.set(Duration::ZERO);
        if self.held.take() > 0 && self.with_link(|link| link.is_connected()) {
            let release = async |connection: &mut PgConnection| {
                sqlx::raw_sql("SELECT release()").execute(connection).await
            };
            if self.run(release).is_err() {
                self.with_link(Link::disconnect);
            }
        }
        self.patience.set(READER_PATIENCE);
    }

    fn tidy(&self, chore: Chore) -> Result<()> {
        if chore == Chore::Vacuum {
            let vacuum = async |connection: &mut PgConnection| {
                sqlx::raw_sql("VACUUM rows, blocks").execute(connection).await
            };
            self.with_link(|link| {
                link.run(&self.database.address, READER_PATIENCE, VACUUM_TIME, vacuum)
            })?;
        }
        Ok(())
    }

    fn faults(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn connect(&self) -> Result<Box<dyn Backend>> {
        let other = Self::new(self.database.clone())?;
        // A caller may do without it, if it learns now that the server has none to spare.
        other.with_link(|link| {
            link.run(&self.database.address, Duration::ZERO, SILENCE, async |_| Ok(()))
        })?;
        Ok(Box::new(other))
    }

    fn remote(&self) -> Option<&dyn Remote> {
        Some(self)
    }
}

impl Remote for Postgres {
    fn gather(&self, gather: &Gather) -> Result<Gathered> {
        // Beyond the limit, a turn relies on the check when it commits.
        let takes_locks = self.held.get() + gather.held.len() <= MAX_LOCKS;
        if takes_locks {
            self.held.update(|held| held + gather.held.len());
        }
        Ok(self.run(async |connection| self.sender.gather(connection, gather, takes_locks).await)?)
    }

    fn connections(&self) -> u64 {
        self.with_link(|link| link.connections)
    }

    fn claim_upkeep(&self) -> Result<bool> {
        let lock = self.sender.lock(b"\0upkeep");
        let mut claim = self.claim.borrow_mut();
        let mut link = claim.take().map_or_else(|| take_link(&self.database), Ok)?;
        let is_ours = link.run(&self.database.address, Duration::ZERO, SILENCE, async |connection| {
            // A holder that has stalled loses its connection, and so its claim.
            let claim = "SELECT pg_try_advisory_lock($1), set_config('idle_session_timeout', '5min', false)";
            sqlx::query_scalar(claim).bind(lock).fetch_one(connection).await
        });
        *claim = Some(link);
        Ok(is_ours?)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let mut idle = self.database.idle();
        if self.held.get() == 0 && idle.len() < MAX_IDLE {
            idle.extend(self.link.take());
        }
    }
}
