//! Which session an input lands in, and how much of it is there. Both are kept in notes.

use bodycut_reference::pack::{content_hash, varint};
use bodycut_store::{Batch, Result, Wanted};

use super::input::Input;

/// Under a path: the progress in the session that is named after it.
const OWN_SESSION: u8 = b'h';
/// Under a path and a session's name: the progress in any other session.
const OTHER_SESSION: u8 = b'p';

/// How many of a log's bodies have landed, and a digest of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub bodies: u64,
    digest: u64,
}

impl Progress {
    /// After one more body, which has this hash.
    pub fn advanced(self, hash: u64) -> Self {
        let digest = content_hash([self.digest, hash].map(u64::to_le_bytes).as_flattened());
        Self { bodies: self.bodies + 1, digest }
    }

    fn parse(mut value: &[u8]) -> Option<Self> {
        let bodies = varint::read(&mut value)?;
        Some(Self { bodies, digest: u64::from_le_bytes(value.try_into().ok()?) })
    }

    /// That of `path` in `session`, if it was ever cut there.
    pub fn read(batch: &Batch, session: &str, path: &[u8]) -> Result<Option<Self>> {
        let note = match batch.note(OWN_SESSION, path)? {
            Some(own) if own.session == session => Some(own),
            _ => batch.note(OTHER_SESSION, &other_key(session, path))?,
        };
        Ok(note.and_then(|note| Self::parse(&note.value)))
    }

    /// With `claims_path`, the session becomes the path's own, unless it has one.
    pub fn write(
        self,
        batch: &mut Batch,
        session: &str,
        path: &[u8],
        claims_path: bool,
    ) -> Result<()> {
        let mut value = Vec::new();
        varint::write(self.bodies, &mut value);
        value.extend(self.digest.to_le_bytes());
        if batch.note(OWN_SESSION, path)?.map_or(claims_path, |own| own.session == session) {
            batch.set_note(session, OWN_SESSION, path, &value)
        } else {
            batch.set_note(session, OTHER_SESSION, &other_key(session, path), &value)
        }
    }
}

fn other_key(session: &str, path: &[u8]) -> Vec<u8> {
    [path, b"\0", session.as_bytes()].concat()
}

/// Where an input lands.
pub struct Destination {
    wanted: String,
    /// The user named the session, so it may be shared.
    is_chosen: bool,
    own_name: String,
    /// A pipe has none, and so no progress.
    path: Option<Vec<u8>>,
}

impl Destination {
    pub fn new(input: &Input, session: Option<&str>) -> Self {
        Self {
            wanted: session.map_or_else(|| input.name(), Into::into),
            is_chosen: session.is_some(),
            own_name: input.name(),
            path: input.identity(),
        }
    }

    /// The name that its session has, unless another path has taken it.
    pub fn wanted(&self) -> &str {
        &self.wanted
    }

    /// Says what finding its session and its progress will use.
    pub fn list_wanted(&self, wanted: &mut Wanted) {
        wanted.session(&self.wanted);
        if let Some(path) = &self.path {
            wanted.note(OWN_SESSION, path);
        }
    }

    pub fn has_path(&self) -> bool {
        self.path.is_some()
    }

    /// The session, as things stand within this commit.
    pub fn session(&self, batch: &mut Batch) -> Result<String> {
        let (Some(path), false) = (&self.path, self.is_chosen) else {
            return Ok(self.wanted.clone());
        };
        match batch.note(OWN_SESSION, path)? {
            Some(own) => Ok(own.session),
            None => self.free_name(batch),
        }
    }

    /// `NAME`, or a free `NAME-N` that follows a taken one. Thousands of logs may have one name, so
    /// it doubles the number and then halves the gap.
    fn free_name(&self, batch: &mut Batch) -> Result<String> {
        let name = |number: u64| match number {
            1 => self.wanted.clone(),
            _ => format!("{}-{number}", self.wanted),
        };
        let mut taken = 0;
        let mut free = 1;
        while batch.has_session(&name(free))? {
            taken = free;
            free *= 2;
        }
        while free - taken > 1 {
            let middle = taken.midpoint(free);
            if batch.has_session(&name(middle))? {
                taken = middle;
            } else {
                free = middle;
            }
        }
        Ok(name(free))
    }

    pub fn progress(&self, batch: &Batch, session: &str) -> Result<Option<Progress>> {
        self.path.as_ref().map_or(Ok(None), |path| Progress::read(batch, session, path))
    }

    pub fn note(&self, batch: &mut Batch, session: &str, progress: Progress) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        progress.write(batch, session, path, !self.is_chosen || self.wanted == self.own_name)
    }
}
