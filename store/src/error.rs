//! What can go wrong with a store.

use std::path::PathBuf;

use crate::BodyError;

/// A result whose error is the store's, unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the store refused. Nothing that was stored is lost by any of these.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A body was refused, is not there, or is damaged.
    #[error(transparent)]
    Body(#[from] BodyError),
    /// The tenant has no such session.
    #[error("there is no session {0:?}")]
    NoSession(String),
    /// A session's name is empty.
    #[error("a session needs a name that is not empty")]
    EmptyName,
    /// The file or the database cannot be used as a store, and was left as it is.
    #[error("cannot open the store {path:?}: {why}")]
    Open {
        /// The file, or the URL without its password.
        path: PathBuf,
        /// The cause.
        why: String,
    },
    /// Another process deleted the session being read.
    #[error("the session was removed while it was being read")]
    Moved,
    /// Another writer changed what a commit was worked out from, so nothing landed. A SQLite store
    /// has one writer at a time, and never gives this.
    #[error("another writer got there first; try again")]
    Raced,
    /// The session is gone, but its bytes may linger in the store's log.
    #[error(
        "another process keeps the store's log in use, so removed bytes may still be in it; run `bodycut compact` later"
    )]
    LogInUse,
    /// There is no room, beyond what is kept free for removals.
    #[error(
        "the store's disk is full; `bodycut rm` frees space, and with none at all left it must be the only process that has the store open"
    )]
    Full,
    /// The file or its disk may not be written.
    #[error("the store is read-only")]
    ReadOnly,
    /// The store's file, or its log, is no longer where it was opened.
    #[error("{0:?} was deleted, renamed or replaced while it was open, so nothing more is written")]
    Misplaced(PathBuf),
    /// The recorder's queue has no room.
    #[error("the recorder's queue is full")]
    QueueFull,
    /// The recorder's writer failed in a way that it should not.
    #[error("the recorder's writer panicked")]
    Panicked,
    /// The backend failed.
    #[error("the store's database failed: {0}")]
    Database(String),
}

impl Error {
    /// Whether stored bytes are at fault, so that trying again will not help.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Body(BodyError::Damaged { .. }))
    }

    /// Whether the session is not there, or went while it was read.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::NoSession(_) | Self::Moved)
    }

    pub(crate) fn damaged_block(why: &str) -> Self {
        BodyError::damaged("a stored block", why).into()
    }
}

/// Turns damage into `None`, for work that can go on without the damaged part.
pub(crate) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_damage() => Ok(None),
        other => other.map(Some),
    }
}

/// Runs `work` again while it loses races to other writers, up to a limit.
pub(crate) fn until_won<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..100 {
        match work() {
            Err(Error::Raced) => {}
            outcome => return outcome,
        }
    }
    Err(Error::Raced)
}
