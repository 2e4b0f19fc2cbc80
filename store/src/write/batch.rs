//! Landing bodies within one commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bodycut_reference::pack::content_hash;

use super::pool::OpenPool;
use super::session::Writer;
use super::{Part, Wanted};
use crate::backend::Purpose;
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::keys;
use crate::format::records::{NewRecord, checksum, id_number};
use crate::format::rows::{Address, Header, NoteRow};
use crate::read::{Listed, Session};
use crate::{Body, BodyError, Error, Labels, Result, Store, upkeep};

const MAX_NEW_BYTES: usize = 16 << 20;
/// A remote backend locks each key of a commit, and has room for only so many.
const MAX_REMOTE_KEYS: usize = 512;

/// The session that a body goes to. It is made if it is not there.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// Its name.
    pub session: &'a str,
}

impl<'a> Target<'a> {
    /// The session of this name.
    pub fn named(session: &'a str) -> Self {
        Self { session }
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
    /// Its id, as a number.
    pub number: u64,
    /// XXH3-64 of its bytes.
    pub content_hash: u64,
    /// Whether it is one JSON value.
    pub is_json: bool,
}

/// A few bytes that a source keeps with a session, such as how much of a log has landed. A note is
/// committed and copied with the session's bodies, and is removed with them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The session that it is kept with.
    pub session: String,
    /// Whatever the source likes.
    pub value: Vec<u8>,
}

/// The id, labels and bytes of a body from [`Batch::take_session`].
pub type Taken = (String, Arc<Labels>, Vec<u8>);

/// One commit in the making; see [`Store::write`].
///
/// An [`Error::Body`] leaves the batch as it was, so other bodies can still be put.
pub struct Batch<'a> {
    store: &'a mut Store,
    tenant: String,
    /// When its bodies count as having landed, in Unix seconds.
    now: i64,
    has_parts: bool,
    started: Instant,
    new_bytes: usize,
    /// How many bodies it has landed, and their lengths.
    bodies: u64,
    wire: u64,
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.store.db.abort();
    }
}

impl<'a> Batch<'a> {
    /// With nothing `wanted` the work cannot be done again, so it holds what it reads.
    pub(crate) fn begin(store: &'a mut Store, wanted: Option<&Wanted>) -> Result<Self> {
        let tenant = store.tenant.clone();
        let started = Instant::now();
        let mut batch = Self {
            store,
            tenant,
            now: 0,
            has_parts: false,
            started,
            new_bytes: 0,
            bodies: 0,
            wire: 0,
        };
        batch.take_turn(wanted)?;
        batch.now = (batch.store.clock)() / 1000;
        Ok(batch)
    }

    fn take_turn(&mut self, wanted: Option<&Wanted>) -> Result<()> {
        let Store { db, cache, clock, .. } = &mut *self.store;
        db.begin(Purpose::Adding)?;
        self.started = Instant::now();
        self.new_bytes = 0;
        if wanted.is_none() {
            db.ahead.holds.set(true);
        }
        cache.begin(db, clock(), wanted.unwrap_or(&Wanted::default()))
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        let segment = if self.has_parts { self.store.pack_drafts(&self.tenant)? } else { None };
        let Store { db, cache, .. } = &mut *self.store;
        cache.flush(db)?;
        db.commit()?;
        cache.committed();
        if segment.is_some() {
            self.store.segment = segment;
        }
        self.store.unsealed_bytes += self.new_bytes;
        Ok(())
    }

    /// Commits what it has, seals if much has gathered, and goes on as a new batch.
    pub(crate) fn commit_and_go_on(&mut self) -> Result<()> {
        self.commit()?;
        if self.store.is_seal_due() {
            self.store.seal()?;
        }
        self.take_turn(None)
    }

    /// Makes session names refer to `tenant`'s sessions from here on.
    pub fn set_tenant(&mut self, tenant: &str) {
        tenant.clone_into(&mut self.tenant);
    }

    /// Fetches at once what `list` says is about to be used, if the store is in PostgreSQL.
    pub fn read_ahead(&mut self, list: impl FnOnce(&mut Wanted)) -> Result<()> {
        let Store { db, cache, .. } = &*self.store;
        if db.is_remote() {
            let mut wanted = Wanted::new(&self.tenant);
            list(&mut wanted);
            drop(db.read_ahead(|needs| wanted.list(cache, needs))?);
        }
        Ok(())
    }

    /// Lands a body unless the session holds it. Other bytes under its id are a conflict.
    pub fn put(&mut self, target: Target, body: &Body) -> Result<Put> {
        if self.is_repeat(target.session, body)? {
            return Ok(Put::Repeat);
        }
        self.land(target, body, content_hash(body.bytes))?;
        Ok(Put::Landed)
    }

    pub(crate) fn is_repeat(&mut self, session: &str, body: &Body) -> Result<bool> {
        let Some(pieces) = self.pieces(session, body.id)? else { return Ok(false) };
        let mut rest = body.bytes;
        let starts_alike = pieces.iter().all(|piece| rest.split_off(..piece.len()) == Some(piece));
        if starts_alike && rest.is_empty() {
            return Ok(true);
        }
        Err(BodyError::Conflict { id: body.id.into() }.into())
    }

    /// Lands a request under the session's next number.
    pub fn append(&mut self, session: &str, bytes: &[u8]) -> Result<Appended> {
        let mut number = 1 + self.header(session)?.map_or(0, |header| header.last_number);
        // Ids this long are not tracked as numbers, so any of them may be taken.
        while id_number(&number.to_string()).is_none()
            && self.holds(session, &number.to_string())?
        {
            number += 1;
        }
        let id = number.to_string();
        let content_hash = content_hash(bytes);
        let pool = self.land(Target::named(session), &Body::request(&id, bytes), content_hash)?;
        Ok(Appended { number, content_hash, is_json: pool.is_last_json(bytes) })
    }

    /// Lands the next part of a [`Draft`](crate::Draft). False, with nothing landed, unless the
    /// session has just the draft's earlier parts.
    pub fn add_part(&mut self, session: &str, part: Part) -> Result<bool> {
        let header = self.header(session)?;
        let has = header.map_or((0, 0), |header| (header.bodies, header.closed_pools));
        if has != part.before
            || part.session.get().is_some_and(|&id| header.is_none_or(|header| header.id != id))
        {
            return Ok(false);
        }
        self.new_bytes += part.new_len();
        self.has_parts = true;
        let now = self.now;
        let (db, writer) = self.writer_or_new(session)?;
        let id = *part.session.get_or_init(|| writer.header.id);
        writer.header.updated = writer.header.updated.max(now);
        for run in part.runs {
            writer.add_run(db, run)?;
        }
        self.store.written.insert(id);
        Ok(true)
    }

    /// Whether the session has a body called `id`.
    pub fn holds(&mut self, session: &str, id: &str) -> Result<bool> {
        let Some((db, writer)) = self.writer(session)? else { return Ok(false) };
        Ok(writer.find(db, id)?.is_some())
    }

    /// A body's bytes, if it is there. That includes what this batch has put.
    pub fn get(&mut self, session: &str, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.pieces(session, id)?.map(|pieces| pieces.concat()))
    }

    fn pieces(&mut self, session: &str, id: &str) -> Result<Option<Vec<&[u8]>>> {
        let Some((db, writer)) = self.writer(session)? else { return Ok(None) };
        writer.find(db, id)?.map(|held| writer.pieces(db, held)).transpose()
    }

    /// Whether there is a session of this name.
    pub fn has_session(&mut self, name: &str) -> Result<bool> {
        Ok(self.writer(name)?.is_some())
    }

    /// The tenant's latest note under `key`. Each kind of note has keys of its own.
    pub fn note(&self, kind: u8, key: &[u8]) -> Result<Option<Note>> {
        let db = &self.store.db;
        let Some(NoteRow { session, value }) = db.row(&keys::note(&self.tenant, kind, key))? else {
            return Ok(None);
        };
        let name = db.row(&keys::name(&self.tenant, session))?;
        Ok(name.map(|session| Note { session, value }))
    }

    /// Keeps a note with `session`, in place of any other of this kind and key.
    pub fn set_note(&mut self, session: &str, kind: u8, key: &[u8], value: &[u8]) -> Result<()> {
        let row_key = keys::note(&self.tenant, kind, key);
        let (db, writer) = self.writer_or_new(session)?;
        writer.add_note(kind, key, value);
        let id = writer.header.id;
        db.put(row_key.clone(), &NoteRow { session: id, value: value.into() });
        if db.is_remote() {
            self.store.cache.known_notes.add(row_key, id, session);
        }
        Ok(())
    }

    /// Makes what lands from here on count as having landed at this time, so that moving old bodies
    /// does not make a session young. A session's age never grows by it.
    pub fn backdate(&mut self, unix_seconds: i64) {
        self.now = unix_seconds;
    }

    /// The total length of a session's bodies, or 0 if it is not there.
    pub fn wire(&mut self, session: &str) -> Result<u64> {
        Ok(self.header(session)?.map_or(0, |header| header.wire))
    }

    /// Keeps with the session `to` each note that is now kept with `from`.
    pub fn move_notes(&mut self, from: &str, to: &str) -> Result<()> {
        let Some((db, writer)) = self.writer(from)? else { return Ok(()) };
        writer.flush(db)?;
        let listed = Listed { address: writer.address.clone(), header: writer.header.clone() };
        let mut session = Session::open(db, listed)?;
        let mut keys = std::collections::BTreeSet::new();
        for pool in 0..session.pool_count() {
            let notes = session.pool(pool)?.noted.iter().flat_map(|columns| columns.notes());
            keys.extend(notes.map(|note| (note.kind, note.key.to_vec())));
        }
        self.read_ahead(|wanted| keys.iter().for_each(|(kind, key)| wanted.note(*kind, key)))?;
        for (kind, key) in keys {
            if let Some(note) = self.note(kind, &key)?.filter(|note| note.session == from) {
                self.set_note(to, kind, &key, &note.value)?;
            }
        }
        Ok(())
    }

    /// Gives a session another name, however large it is. False if that is taken, or it is not there.
    pub fn rename(&mut self, from: &str, to: &str) -> Result<bool> {
        if to.is_empty() || self.has_session(to)? {
            return Ok(false);
        }
        let address = Address::new(&self.tenant, to);
        let Some((db, writer)) = self.writer(from)? else { return Ok(false) };
        let old_key = writer.address.key();
        writer.move_to(db, address)?;
        self.store.cache.forget(&old_key);
        Ok(true)
    }

    /// Removes a small session, and returns those of its bodies that can be read, with their ids
    /// and labels. Its blocks are erased by the next upkeep, removal or compaction.
    pub fn take_session(&mut self, name: &str) -> Result<Vec<Taken>> {
        let Some((db, writer)) = self.writer(name)? else { return Ok(Vec::new()) };
        writer.flush(db)?;
        let address = writer.address.clone();
        let listed = || Listed { address: address.clone(), header: writer.header.clone() };
        let mut bodies = Vec::new();
        Session::open(db, listed())?.for_each(|session, body| {
            let mut bytes = Vec::new();
            if unless_damaged(session.read(&body, &mut bytes))?.is_some() {
                bodies.push((body.id, body.labels, bytes));
            }
            Ok::<_, Error>(())
        })?;
        upkeep::bury(db, listed());
        self.store.cache.forget(&address.key());
        Ok(bodies)
    }

    /// Whether it has gone on for `time`, or has so many new bytes that storing them will take about
    /// as long as other writers should have to wait.
    pub fn is_due(&self, time: Duration) -> bool {
        let db = &self.store.db;
        let has_many_keys = db.is_remote() && db.keys_used() > MAX_REMOTE_KEYS;
        has_many_keys || self.new_bytes > MAX_NEW_BYTES || self.started.elapsed() > time
    }

    /// How many bodies it has landed, their bytes, and those that were no repeats.
    pub(crate) fn landed(&self) -> [u64; 3] {
        [self.bodies, self.wire, self.new_bytes as u64]
    }

    /// Makes this commit write, with no change that can be seen, to learn whether the store takes writes.
    pub fn probe(&mut self) -> Result<()> {
        let db = &self.store.db;
        // In a file, a new id is a write. A remote backend is sent the deletion.
        db.delete(keys::name(&self.tenant, db.new_id()?));
        Ok(())
    }

    /// Lands a body whose id is new.
    pub(crate) fn land(
        &mut self,
        target: Target,
        body: &Body,
        content_hash: u64,
    ) -> Result<&mut OpenPool> {
        body.admit()?;
        if target.session.is_empty() {
            return Err(Error::EmptyName);
        }
        let Store { db, cache, written, .. } = &mut *self.store;
        let limit = cache.budget / 3 * 2;
        let writer = cache.writer(db, &self.tenant, target.session, true)?.expect("it is made");
        writer.header.updated = writer.header.updated.max(self.now);
        written.insert(writer.header.id);
        let record = NewRecord {
            id: body.id,
            labels: body.labels,
            checksum: checksum(body.id, content_hash),
        };
        let (pool, new_len) = writer.land(db, &record, body.bytes, limit)?;
        self.new_bytes += new_len;
        self.bodies += 1;
        self.wire += body.bytes.len() as u64;
        Ok(pool)
    }

    fn header(&mut self, name: &str) -> Result<Option<&Header>> {
        Ok(self.writer(name)?.map(|(_, writer)| &writer.header))
    }

    /// The header of a session that is made if it is not there, for changing its totals.
    pub(crate) fn header_mut(&mut self, address: &Address) -> Result<&mut Header> {
        self.set_tenant(&address.tenant);
        let (_, writer) = self.writer_or_new(&address.name)?;
        writer.is_changed = true;
        Ok(&mut writer.header)
    }

    fn writer(&mut self, name: &str) -> Result<Option<(&Db, &mut Writer)>> {
        let Store { db, cache, .. } = &mut *self.store;
        Ok(cache.writer(db, &self.tenant, name, false)?.map(|writer| (&*db, writer)))
    }

    fn writer_or_new(&mut self, name: &str) -> Result<(&Db, &mut Writer)> {
        if name.is_empty() {
            return Err(Error::EmptyName);
        }
        let Store { db, cache, .. } = &mut *self.store;
        let writer = cache.writer(db, &self.tenant, name, true)?.expect("it is made");
        if writer.header.bodies == 0 {
            writer.header.updated = writer.header.updated.max(self.now);
        }
        Ok((db, writer))
    }
}
