//! Sessions, and the rows that hang on them.

use rusqlite::Row;
use rusqlite::types::Value;
use uuid::Uuid;

use super::{Db, PoolId, PoolState};
use crate::{Result, Source};

pub type SessionId = i64;

/// A session's name and sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionInfo {
    /// Any text but the empty one.
    pub name: String,
    /// Whether the trace receiver wrote to it.
    pub is_traced: bool,
    /// How many model calls it has: in a log, its bodies with the role `request`.
    pub calls: u64,
    /// How many bodies it has.
    pub bodies: u64,
    /// Their total length.
    pub wire: u64,
    /// The compressed bytes that hold them. A shared pool is divided by what each session added.
    pub landed: u64,
    /// When a body last landed in it, in Unix seconds.
    pub updated: i64,
}

/// What a writer keeps up to date.
pub struct SessionRow {
    pub id: SessionId,
    pub is_traced: bool,
    pub calls: u64,
    pub bodies: u64,
    pub wire: u64,
    pub last_number: u64,
}

/// A session's part of a pool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Holding {
    pub pool: PoolId,
    pub records: usize,
    pub text_len: usize,
}

/// A record counts as 100 bytes of text when a pool's stored bytes are divided.
macro_rules! select_info {
    ($rest:literal) => {
        concat!(
            "SELECT name, is_traced, calls, bodies, wire, updated, s.id,
                (SELECT total(1.0 * stored * (h.text_len + 100 * h.records) / (p.text_len + 100 * p.records))
                 FROM holdings h JOIN pools p ON p.id = h.pool WHERE h.session = s.id)
             FROM sessions s ",
            $rest
        )
    };
}

fn info(row: &Row) -> rusqlite::Result<SessionInfo> {
    Ok(SessionInfo {
        name: row.get(0)?,
        is_traced: row.get(1)?,
        calls: row.get(2)?,
        bodies: row.get(3)?,
        wire: row.get(4)?,
        updated: row.get(5)?,
        landed: row.get::<_, f64>(7)?.round() as u64,
    })
}

impl Db {
    pub fn tenants(&self) -> Result<Vec<String>> {
        self.all("SELECT DISTINCT tenant FROM sessions ORDER BY 1", [], |row| row.get(0))
    }

    pub fn sessions(&self, tenant: &str) -> Result<Vec<SessionInfo>> {
        self.all(select_info!("WHERE +tenant = ? ORDER BY s.id"), [tenant], info)
    }

    pub fn session_info(
        &self,
        tenant: &str,
        name: &str,
    ) -> Result<Option<(SessionId, SessionInfo)>> {
        self.one(select_info!("WHERE tenant = ? AND name = ?"), [tenant, name], |row| {
            Ok((row.get(6)?, info(row)?))
        })
    }

    pub fn session_row(&self, tenant: &str, name: &str) -> Result<Option<SessionRow>> {
        let sql = "SELECT id, is_traced, calls, bodies, wire, last_number FROM sessions WHERE tenant = ? AND name = ?";
        self.one(sql, [tenant, name], |row| {
            let (id, is_traced, calls, bodies, wire, last_number) = row.try_into()?;
            Ok(SessionRow { id, is_traced, calls, bodies, wire, last_number })
        })
    }

    pub fn add_session(&self, tenant: &str, name: &str) -> Result<SessionRow> {
        let id = self.insert(
            "INSERT INTO sessions (tenant, name, updated) VALUES (?, ?, unixepoch())",
            [tenant, name],
        )?;
        Ok(SessionRow { id, is_traced: false, calls: 0, bodies: 0, wire: 0, last_number: 0 })
    }

    pub fn update_session(&self, row: &SessionRow) -> Result<()> {
        let sql = "UPDATE sessions SET is_traced = ?, calls = ?, bodies = ?, wire = ?, last_number = ?, updated = unixepoch() WHERE id = ?";
        self.run(sql, (row.is_traced, row.calls, row.bodies, row.wire, row.last_number, row.id))
            .map(drop)
    }

    /// The tenant's sessions in which nothing has landed since `before`, at most `limit` of them.
    pub fn idle_sessions(
        &self,
        tenant: &str,
        before: i64,
        limit: usize,
    ) -> Result<Vec<(SessionId, String)>> {
        let sql = "SELECT id, name FROM sessions WHERE tenant = ? AND updated < ? LIMIT ?";
        self.all(sql, (tenant, before, limit), |row| row.try_into())
    }

    /// Forgets the sessions and marks their pools as stale. The blocks are still there.
    pub fn delete_sessions(&self, sessions: &[SessionId]) -> Result<()> {
        for session in sessions {
            let sql = "UPDATE pools SET state = ? WHERE id IN (SELECT pool FROM holdings WHERE session = ?)";
            self.run(sql, (PoolState::Stale as u8, session))?;
            self.run("DELETE FROM holdings WHERE session = ?", [session])?;
            self.run("DELETE FROM sessions WHERE id = ?", [session])?;
        }

        Ok(())
    }

    pub fn holdings(&self, session: SessionId) -> Result<Vec<Holding>> {
        self.all(
            "SELECT pool, records, text_len FROM holdings WHERE session = ? ORDER BY position",
            [session],
            |row| {
                row.try_into().map(|(pool, records, text_len)| Holding { pool, records, text_len })
            },
        )
    }

    pub fn set_holding(&self, session: SessionId, position: usize, holding: Holding) -> Result<()> {
        let sql = "INSERT INTO holdings VALUES (?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET records = excluded.records, text_len = excluded.text_len";
        self.run(sql, (session, position, holding.pool, holding.records, holding.text_len))
            .map(drop)
    }

    /// The sessions with bodies in `pool`, each with its name and how many it has there.
    pub fn holders(&self, pool: PoolId) -> Result<Vec<(SessionId, String, usize)>> {
        let sql = "SELECT session, name, records FROM holdings JOIN sessions ON id = session WHERE pool = ? ORDER BY 1";
        self.all(sql, [pool], |row| row.try_into())
    }

    pub fn move_holding(
        &self,
        session: SessionId,
        from: PoolId,
        to: PoolId,
        text_len: usize,
    ) -> Result<()> {
        let sql = "UPDATE holdings SET pool = ?, text_len = ? WHERE session = ? AND pool = ?";
        self.run(sql, (to, text_len, session, from)).map(drop)
    }

    /// The name of the session that is named after `path`.
    pub fn home_of(&self, tenant: &str, path: &[u8]) -> Result<Option<String>> {
        let sql = "SELECT name FROM sources JOIN sessions ON id = session WHERE path = ? AND +tenant = ? AND is_home";
        self.one(sql, (path, tenant), |row| row.get(0))
    }

    pub fn source(&self, session: SessionId, path: &[u8]) -> Result<Option<Source>> {
        self.one(
            "SELECT is_home, bodies, digest FROM sources WHERE path = ? AND session = ?",
            (path, session),
            |row| {
                row.try_into().map(|(is_home, bodies, digest): (_, _, i64)| Source {
                    is_home,
                    bodies,
                    digest: digest as u64,
                })
            },
        )
    }

    pub fn set_source(&self, session: SessionId, path: &[u8], source: Source) -> Result<()> {
        let row = (path, session, source.is_home, source.bodies, source.digest as i64);
        self.run("INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn route(&self, tenant: &str, run: &str) -> Result<Option<String>> {
        let sql = "SELECT name FROM routes r JOIN sessions ON id = session WHERE r.tenant = ? AND run = ?";
        self.one(sql, (tenant, run_key(run)), |row| row.get(0))
    }

    pub fn set_route(&self, tenant: &str, run: &str, session: SessionId) -> Result<()> {
        self.run("INSERT OR REPLACE INTO routes VALUES (?, ?, ?)", (tenant, run_key(run), session))
            .map(drop)
    }

    /// Deletes the routes and sources of sessions that are gone. The search takes no lock, since an
    /// index by session would double the size of the routes.
    pub fn delete_leftovers(&self) -> Result<()> {
        for (table, key) in [("routes", "tenant, run"), ("sources", "path, session")] {
            let is_leftover = "session NOT IN (SELECT id FROM sessions)";
            let mut keys: Vec<(Value, Value)> =
                self.all(&format!("SELECT {key} FROM {table} WHERE {is_leftover}"), [], |row| {
                    row.try_into()
                })?;
            let delete = format!("DELETE FROM {table} WHERE ({key}) = (?, ?) AND {is_leftover}");
            self.write_in_slices(|| {
                keys.pop().map_or(Ok(false), |key| self.run(&delete, key).map(|_| true))
            })?;
        }
        Ok(())
    }
}

/// There is a row for every run, so a UUID is kept in half the space. Its order stays.
fn run_key(run: &str) -> Value {
    let uuid = Uuid::try_parse(run).ok().filter(|uuid| uuid.to_string() == run);
    uuid.map_or_else(|| Value::Text(run.into()), |uuid| Value::Blob(uuid.as_bytes().into()))
}
