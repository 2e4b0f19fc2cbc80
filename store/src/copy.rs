//! Copying sessions into another store: the backup, the merge and the move.

use std::time::Duration;

use bodycut_reference::pack::content_hash;
use foldhash::HashMap;

use crate::db::Db;
use crate::format::keys::Id;
use crate::format::records::StoredNote;
use crate::format::rows::{Address, Header};
use crate::read::{Listed, Session};
use crate::{Batch, Body, BodyError, Damage, Error, Result, Store, Target};

/// How long one commit may keep other writers out; see [`Batch::is_due`].
pub const COMMIT_TIME: Duration = Duration::from_millis(300);

/// The notes of this many bodies are looked up together.
const NOTES_AHEAD: usize = 64;
/// How often the sessions are listed, while some keep going away before their turn.
const MAX_PASSES: usize = 8;

/// Which sessions to copy.
#[derive(Clone, Copy, Debug)]
pub enum Selection<'a> {
    /// Those of every tenant.
    Everything,
    /// Those of the store's tenant.
    Tenant,
    /// These of the store's tenant.
    Sessions(&'a [String]),
}

/// What [`Store::copy_to`] has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copied {
    /// The sessions that it read.
    pub sessions: u64,
    /// The bodies that were new to the other store.
    pub bodies: u64,
    /// Their total length.
    pub wire: u64,
    /// The bodies that the other store held already.
    pub already_held: u64,
}

/// What [`Store::copy_to`] tells its caller as it goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CopyEvent {
    /// It has dealt with a body of this length.
    Progress(usize),
    /// Something could not be read, and was left out.
    Damaged(Damage),
    /// The other store holds other bytes under a body's id, or damaged ones, and keeps them.
    Conflict(Damage),
}

impl Store {
    /// Adds sessions to `other`, with their tenants, labels, notes and times. Both stores may be in
    /// use. Each session is copied as it stood at one moment, and nothing is overwritten, so doing
    /// it again adds only what is new. All that can be read of a damaged store is copied.
    ///
    /// ```
    /// use bodycut_store::{Selection, Store};
    /// # let folder = tempfile::tempdir()?;
    /// # let [path, backup_path] = ["a.db", "b.db"].map(|name| folder.path().join(name));
    ///
    /// let mut store = Store::open(path)?;
    /// store.put("chat", "1", b"hello")?;
    /// let mut backup = Store::open(backup_path)?;
    /// let copied = store.copy_to(&mut backup, Selection::Everything, |_| ())?;
    /// assert_eq!((copied.bodies, backup.get("chat", "1")?), (1, b"hello".to_vec()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn copy_to(
        &self,
        other: &mut Store,
        selection: Selection,
        mut tell: impl FnMut(CopyEvent),
    ) -> Result<Copied> {
        let mut sessions = self.select(selection, |damage| tell(CopyEvent::Damaged(damage)))?;
        let copied = other.write(|batch| {
            let mut copier = Copier {
                batch,
                tell: &mut tell,
                copied: Copied::default(),
                done: HashMap::default(),
            };
            // A session that has gone may have been merged into one that was listed without it.
            for _ in 0..MAX_PASSES {
                if copier.pass(&self.db, sessions)? || matches!(selection, Selection::Sessions(_)) {
                    break;
                }
                sessions = self.select(selection, drop)?;
            }
            Ok::<_, Error>(Copied { sessions: copier.done.len() as u64, ..copier.copied })
        })?;
        other.seal()?;
        Ok(copied)
    }

    fn select(&self, selection: Selection, mut report: impl FnMut(Damage)) -> Result<Vec<Listed>> {
        match selection {
            Selection::Everything => Listed::all(&self.db, None, &mut report),
            Selection::Tenant => Listed::all(&self.db, Some(&self.tenant), &mut report),
            Selection::Sessions(names) => names.iter().map(|name| self.find(name)).collect(),
        }
    }
}

struct Copier<'a, 'b> {
    batch: &'a mut Batch<'b>,
    tell: &'a mut dyn FnMut(CopyEvent),
    copied: Copied,
    /// The sessions that it has copied, and how many bodies each had.
    done: HashMap<Id, u64>,
}

/// How a session's copy is going.
#[derive(Default)]
struct Progress {
    /// The latest body was new there, so the notes after it are too.
    is_new: bool,
    /// The two sessions differ, so this one's notes say nothing true of the other.
    has_conflict: bool,
}

impl Copier<'_, '_> {
    /// Copies those that have changed since any earlier pass. Returns whether all were still there.
    fn pass(&mut self, db: &Db, sessions: Vec<Listed>) -> Result<bool> {
        let mut is_complete = true;
        for listed in sessions {
            let Header { id, bodies, updated, .. } = listed.header;
            let before = self.done.get(&id).copied();
            if before == Some(bodies) {
                continue;
            }
            let address = listed.address.clone();
            let held = self.copied.already_held;
            match Session::open(db, listed).and_then(|open| self.session(&address, updated, open)) {
                Err(Error::Moved) => is_complete = false,
                outcome => {
                    outcome?;
                    self.done.insert(id, bodies);
                }
            }
            // What an earlier pass has counted does not count again.
            let counted = before.unwrap_or(0);
            self.copied.already_held = held.max(self.copied.already_held.saturating_sub(counted));
        }
        Ok(is_complete)
    }

    fn session(&mut self, address: &Address, updated: i64, mut session: Session) -> Result<()> {
        self.batch.set_tenant(&address.tenant);
        self.batch.backdate(updated);
        let target = Target::named(&address.name);
        let mut progress =
            Progress { is_new: !self.batch.has_session(&address.name)?, has_conflict: false };
        for pool in 0..session.pool_count() {
            let noted = session.pool(pool)?.noted.clone();
            let mut notes = noted.iter().flat_map(|columns| columns.notes()).peekable();
            let mut bytes = Vec::new();
            let mut coming = notes.clone();
            for body in session.bodies_in(pool)? {
                if body.place % NOTES_AHEAD == 0 {
                    let mut soon = Vec::new();
                    while let Some(note) =
                        coming.next_if(|note| note.place <= body.place + NOTES_AHEAD)
                    {
                        soon.push(note);
                    }
                    self.batch.read_ahead(|wanted| {
                        soon.iter().for_each(|note| wanted.note(note.kind, note.key))
                    })?;
                }
                while let Some(note) = notes.next_if(|note| note.place <= body.place) {
                    self.note(address, &note, &progress)?;
                }
                if self.batch.is_due(COMMIT_TIME) {
                    self.batch.commit_and_go_on()?;
                }
                (self.tell)(CopyEvent::Progress(body.len));
                let read = session.read(&body, &mut bytes);
                let mut report = |damage| (self.tell)(CopyEvent::Damaged(damage));
                if Damage::report(read, address, Some(&body.id), &mut report)?.is_some() {
                    let body = Body { id: &body.id, labels: &body.labels, bytes: &bytes };
                    self.body(address, target, &body, &mut progress)?;
                }
            }
            // Later notes may be of bodies that landed after the session was opened.
            let count = session.pool(pool)?.catalog.entries.len();
            for note in notes.filter(|note| note.place <= count) {
                self.note(address, &note, &progress)?;
            }
        }
        let mut report = |damage| (self.tell)(CopyEvent::Damaged(damage));
        Damage::report(session.check_records(), address, None, &mut report)?;
        Ok(())
    }

    fn body(
        &mut self,
        address: &Address,
        target: Target,
        body: &Body,
        progress: &mut Progress,
    ) -> Result<()> {
        progress.is_new = false;
        match self.batch.is_repeat(target.session, body) {
            Ok(true) => self.copied.already_held += 1,
            Ok(false) => {
                self.batch.land(target, body, content_hash(body.bytes))?;
                self.copied.bodies += 1;
                self.copied.wire += body.bytes.len() as u64;
                progress.is_new = true;
            }
            Err(Error::Body(error)) => {
                let why = match error {
                    BodyError::Conflict { .. } => {
                        "the other store holds other bytes under this id".into()
                    }
                    damage => format!("in the other store, {damage}"),
                };
                (self.tell)(CopyEvent::Conflict(Damage::in_session(address, Some(body.id), why)));
                progress.has_conflict = true;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn note(&mut self, address: &Address, note: &StoredNote, progress: &Progress) -> Result<()> {
        let is_wanted = match self.batch.note(note.kind, note.key)? {
            None => true,
            Some(held) => held.session == address.name && progress.is_new,
        };
        if is_wanted && !progress.has_conflict {
            self.batch.set_note(&address.name, note.kind, note.key, note.value)?;
        }
        Ok(())
    }
}
