//! Landing bodies within one commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bodycut_reference::pack::{checksum, content_hash};
use foldhash::HashMap;

use crate::cache::{Cache, OpenPool, Pool};
use crate::catalog::id_number;
use crate::sql::{Db, Holding, PoolId, SessionId, SessionRow};
use crate::{Body, BodyError, Error, Labels, Result};

const MAX_NEW_BYTES: usize = 16 << 20;

/// The session that a body goes to. It is made if it is not there.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// Its name.
    pub session: &'a str,
    /// Sessions of one group share a pool. That suits short ones that repeat each other.
    pub group: Option<&'a str>,
    /// Marks the session as written by the trace receiver, which [counts calls](Batch::count_call)
    /// itself.
    pub is_traced: bool,
}

impl<'a> Target<'a> {
    /// A session with a pool of its own.
    pub fn named(session: &'a str) -> Self {
        Self { session, group: None, is_traced: false }
    }
}

/// What putting a body came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    /// The body was new.
    Landed,
    /// The session already holds these bytes under this id.
    Repeat,
}

/// What [`Batch::append`] learned about a body on the way.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    /// XXH3-64 of its bytes.
    pub content_hash: u64,
    /// Whether it is one JSON value.
    pub is_json: bool,
}

/// How much of a log has landed in a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// Whether the session is named after the log.
    pub is_home: bool,
    /// How many of the log's bodies.
    pub bodies: u64,
    /// The caller's digest of them.
    pub digest: u64,
}

/// The id, labels and bytes of a body from [`Batch::take_session`].
pub type Taken = (String, Arc<Labels>, Vec<u8>);

/// One commit in the making; see [`Store::write`](crate::Store::write).
///
/// An [`Error::Body`] leaves the batch as it was, so other bodies can still be put.
pub struct Batch<'a> {
    db: &'a Db,
    cache: &'a mut Cache,
    tenant: String,
    /// The sessions met so far, by tenant and name.
    known: HashMap<String, HashMap<String, usize>>,
    sessions: Vec<Touched>,
    /// The sessions to delete at the end.
    taken: Vec<SessionId>,
    should_seal: bool,
    started: Instant,
    new_bytes: usize,
}

struct Touched {
    row: SessionRow,
    holdings: Vec<Holding>,
    /// The first holding that differs from the database, if any does.
    changed_from: Option<usize>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(db: &'a Db, cache: &'a mut Cache, tenant: &str) -> Self {
        Self {
            db,
            cache,
            tenant: tenant.into(),
            known: HashMap::default(),
            sessions: Vec::new(),
            taken: Vec::new(),
            should_seal: false,
            started: Instant::now(),
            new_bytes: 0,
        }
    }

    /// Makes session names refer to `tenant`'s sessions from here on.
    pub fn set_tenant(&mut self, tenant: &str) {
        tenant.clone_into(&mut self.tenant);
    }

    /// Lands a body unless the session holds it. Other bytes under its id are a conflict.
    pub fn put(&mut self, target: Target, body: &Body) -> Result<Put> {
        if let Some((pool, place)) = self.find(target.session, body.id)? {
            let is_same = match self.cache.pool(self.db, pool)? {
                Pool::Open(pool) => pool.packer.equals(place, body.bytes),
                closed => closed.read(self.db, place)? == body.bytes,
            };
            return if is_same {
                Ok(Put::Repeat)
            } else {
                Err(BodyError::Conflict { id: body.id.into() }.into())
            };
        }
        self.land(target, body).map(|_| Put::Landed)
    }

    /// Lands a request under the session's next number.
    pub fn append(&mut self, session: &str, bytes: &[u8]) -> Result<Appended> {
        let mut number =
            1 + self.session(session)?.map_or(0, |session| self.sessions[session].row.last_number);
        // Ids this long are not tracked as numbers, so any of them may be taken.
        while id_number(&number.to_string()).is_none()
            && self.holds(session, &number.to_string())?
        {
            number += 1;
        }
        let (pool, content_hash) =
            self.land(Target::named(session), &Body::request(&number.to_string(), bytes))?;
        let index = pool.packer.index();
        Ok(Appended { content_hash, is_json: pool.json.is_json(index, index.bodies() - 1, bytes) })
    }

    /// Whether the session has a body called `id`.
    pub fn holds(&mut self, session: &str, id: &str) -> Result<bool> {
        Ok(self.find(session, id)?.is_some())
    }

    /// A body's bytes, if it is there. That includes what this batch has put.
    pub fn get(&mut self, session: &str, id: &str) -> Result<Option<Vec<u8>>> {
        let found = self.find(session, id)?;
        found.map(|(pool, place)| self.cache.pool(self.db, pool)?.read(self.db, place)).transpose()
    }

    /// Whether there is a session of this name.
    pub fn has_session(&mut self, name: &str) -> Result<bool> {
        Ok(self.session(name)?.is_some())
    }

    /// The session that is named after the log at `path`.
    pub fn home_of(&self, path: &[u8]) -> Result<Option<String>> {
        self.db.home_of(&self.tenant, path)
    }

    /// How much of the log at `path` has landed in `session`.
    pub fn source(&mut self, session: &str, path: &[u8]) -> Result<Option<Source>> {
        self.session(session)?
            .map_or(Ok(None), |session| self.db.source(self.sessions[session].row.id, path))
    }

    /// Notes how much of the log at `path` has landed in `session`.
    pub fn set_source(&mut self, session: &str, path: &[u8], source: Source) -> Result<()> {
        let session = self.session_or_new(session)?;
        self.db.set_source(self.sessions[session].row.id, path, source)
    }

    /// The session noted for `run`.
    pub fn route(&self, run: &str) -> Result<Option<String>> {
        self.db.route(&self.tenant, run)
    }

    /// Notes the session of `run`, for as long as that session lasts.
    pub fn set_route(&mut self, run: &str, session: &str) -> Result<()> {
        let session = self.session_or_new(session)?;
        self.db.set_route(&self.tenant, run, self.sessions[session].row.id)
    }

    /// Counts one more call in a traced session.
    pub fn count_call(&mut self, session: &str) -> Result<()> {
        let session = self.session_or_new(session)?;
        let Touched { row, holdings, changed_from } = &mut self.sessions[session];
        row.calls += 1;
        changed_from.get_or_insert(holdings.len());
        Ok(())
    }

    /// Removes a small session, and returns its bodies with their ids and labels. Its blocks are
    /// erased by the next removal or compaction. Nothing more may be put in it in this batch.
    pub fn take_session(&mut self, name: &str) -> Result<Vec<Taken>> {
        let Some(session) = self.session(name)? else { return Ok(Vec::new()) };
        let (Touched { row, holdings, .. }, mut bodies) = (&self.sessions[session], Vec::new());
        for holding in holdings.iter().filter(|_| !self.taken.contains(&row.id)) {
            let pool = self.cache.pool(self.db, holding.pool)?;
            for (place, entry) in pool.catalog().entries.clone().into_iter().enumerate() {
                if let Some(entry) = entry.filter(|entry| entry.session == row.id) {
                    bodies.push((entry.id, entry.labels, pool.read(self.db, place)?));
                }
            }
        }
        self.taken.push(row.id);
        Ok(bodies)
    }

    /// Whether it has gone on for `time`, or has so many new bytes that storing them will take about
    /// as long as other writers should have to wait.
    pub fn is_due(&self, time: Duration) -> bool {
        self.new_bytes > MAX_NEW_BYTES || self.started.elapsed() > time
    }

    /// Says that nothing more is coming for these sessions, so that this commit seals them.
    pub fn seal(&mut self) {
        self.should_seal = true;
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.cache.flush(self.db, self.should_seal)?;
        for session in &self.sessions {
            let Some(first) = session.changed_from else { continue };
            self.db.update_session(&session.row)?;
            for (position, holding) in session.holdings.iter().enumerate().skip(first) {
                self.db.set_holding(session.row.id, position, *holding)?;
            }
        }
        if self.taken.is_empty() { Ok(()) } else { self.db.delete_sessions(&self.taken) }
    }

    fn land(&mut self, target: Target, body: &Body) -> Result<(&mut OpenPool, u64)> {
        body.admit()?;
        let session = self.session_or_new(target.session)?;
        let id = self.pool_with_room(session, target.group)?;
        let Pool::Open(pool) = self.cache.pool(self.db, id)? else { unreachable!("it has room") };
        let Touched { row, holdings, changed_from } = &mut self.sessions[session];

        let hash = content_hash(body.bytes);
        let new_len = pool.land(row.id, body.id, body.labels, body.bytes, checksum(body.id, hash));
        self.new_bytes += new_len;
        if holdings.last().is_none_or(|last| last.pool != id) {
            holdings.push(Holding { pool: id, records: 0, text_len: 0 });
        }
        let position = holdings.len() - 1;
        holdings[position].records += 1;
        holdings[position].text_len += new_len;
        *changed_from = Some(changed_from.map_or(position, |first| first.min(position)));
        row.is_traced |= target.is_traced;
        row.calls += u64::from(body.labels.role == "request" && !target.is_traced);
        row.bodies += 1;
        row.wire += body.bytes.len() as u64;
        row.last_number = row.last_number.max(id_number(body.id).unwrap_or(0));
        Ok((pool, hash))
    }

    fn pool_with_room(&mut self, session: usize, group: Option<&str>) -> Result<PoolId> {
        if let Some(last) = self.sessions[session].holdings.last()
            && self.cache.has_room(self.db, last.pool)?
        {
            return Ok(last.pool);
        }
        if let Some(group) = group
            && let Some(shared) = self.db.shared_pool(&self.tenant, group)?
            && self.cache.has_room(self.db, shared)?
        {
            return Ok(shared);
        }
        self.db.add_pool(&self.tenant, group)
    }

    fn find(&mut self, session: &str, id: &str) -> Result<Option<(PoolId, usize)>> {
        let Some(session) = self.session(session)? else { return Ok(None) };
        let Touched { row, holdings, .. } = &self.sessions[session];
        for holding in holdings.iter().rev() {
            if let Some(place) = self.cache.pool(self.db, holding.pool)?.catalog().find(row.id, id)
            {
                return Ok(Some((holding.pool, place)));
            }
        }
        Ok(None)
    }

    fn session(&mut self, name: &str) -> Result<Option<usize>> {
        if let Some(&known) = self.known.get(&self.tenant).and_then(|names| names.get(name)) {
            return Ok(Some(known));
        }
        self.db.session_row(&self.tenant, name)?.map(|row| self.touch(name, row)).transpose()
    }

    fn session_or_new(&mut self, name: &str) -> Result<usize> {
        match self.session(name)? {
            Some(session) => Ok(session),
            None if name.is_empty() => Err(Error::EmptyName),
            None => self.touch(name, self.db.add_session(&self.tenant, name)?),
        }
    }

    fn touch(&mut self, name: &str, row: SessionRow) -> Result<usize> {
        self.sessions.push(Touched {
            holdings: self.db.holdings(row.id)?,
            row,
            changed_from: None,
        });
        self.known
            .entry(self.tenant.clone())
            .or_default()
            .insert(name.into(), self.sessions.len() - 1);
        Ok(self.sessions.len() - 1)
    }
}
