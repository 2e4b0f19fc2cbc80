//! What a commit is going to look at, so that it can all be fetched at once.

use std::num::NonZero;

use foldhash::HashSet;
use lru::LruCache;

use super::Cache;
use crate::Result;
use crate::ahead::Needs;
use crate::backend::Key;
use crate::format::keys::{self, Id};
use crate::format::rows::{Header, NoteRow};

const KNOWN_NOTES: NonZero<usize> = NonZero::new(32_768).unwrap();

/// The sessions and notes that some work will use. With PostgreSQL they are then fetched together,
/// and anything else costs a round trip of its own. It changes no outcome.
#[derive(Debug, Default)]
pub struct Wanted {
    pub(crate) tenant: String,
    sessions: HashSet<Key>,
    /// Each with its tenant, and whether bodies may go to its session.
    notes: Vec<(Key, String, bool)>,
    pub(crate) bytes: usize,
}

impl Wanted {
    pub(crate) fn new(tenant: &str) -> Self {
        Self { tenant: tenant.into(), ..Self::default() }
    }

    /// A session that may be asked about or written to, whether it is there or not.
    pub fn session(&mut self, name: &str) {
        self.sessions.insert(keys::header(&self.tenant, name));
    }

    /// So many bytes of bodies, which bound how much more joins the commit.
    pub fn bodies(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// A note that may be read or set.
    pub fn note(&mut self, kind: u8, key: &[u8]) {
        self.add_note(kind, key, false);
    }

    /// A note, and whichever session it is kept with.
    pub fn noted_session(&mut self, kind: u8, key: &[u8]) {
        self.add_note(kind, key, true);
    }

    fn add_note(&mut self, kind: u8, key: &[u8], takes_bodies: bool) {
        self.notes.push((keys::note(&self.tenant, kind, key), self.tenant.clone(), takes_bodies));
    }

    pub(crate) fn count(&self) -> usize {
        self.sessions.len() + self.notes.len()
    }

    pub(crate) fn list(&self, cache: &Cache, needs: &mut Needs) -> Result<()> {
        needs.value(keys::single(keys::DAMAGE_COUNT));
        for key in &self.sessions {
            list_session(cache, key.clone(), true, needs)?;
            needs.ids += usize::from(cache.cached(key).is_none());
        }
        for (key, tenant, takes_bodies) in &self.notes {
            let known = cache.known_notes.0.peek(key);
            let session = match needs.row::<NoteRow>(key.clone()) {
                Some(note) => Some(note.session),
                None if needs.has(key) => None,
                None => known.map(|(session, _)| *session),
            };
            let Some(session) = session else { continue };
            let known = known.filter(|(known, _)| *known == session).map(|(_, name)| name.clone());
            if let Some(name) = needs.row(keys::name(tenant, session)).or(known) {
                list_session(cache, keys::header(tenant, &name), *takes_bodies, needs)?;
            }
        }
        Ok(())
    }
}

fn list_session(cache: &Cache, key: Key, takes_bodies: bool, needs: &mut Needs) -> Result<()> {
    let cached = cache.cached(&key);
    let is_asked = needs.has(&key);
    match needs.row::<Header>(key) {
        Some(stored) => {
            let cached = cached.filter(|writer| writer.header.id == stored.id);
            super::session::list_needs(cached, &stored, takes_bodies, needs)
        }
        None => {
            if let Some(writer) = cached.filter(|_| !is_asked) {
                writer.list_likely_needs(needs);
            }
            Ok(())
        }
    }
}

/// The sessions of the notes that a writer has met lately. Those notes are likely to lead there still,
/// so the sessions are fetched with them.
pub struct KnownNotes(LruCache<Key, (Id, String)>);

impl Default for KnownNotes {
    fn default() -> Self {
        Self(LruCache::sparse(KNOWN_NOTES))
    }
}

impl KnownNotes {
    pub fn add(&mut self, note: Key, session: Id, name: &str) {
        self.0.put(note, (session, name.into()));
    }
}
