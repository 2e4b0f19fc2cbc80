//! What can go wrong with a store.

use std::path::PathBuf;
use std::sync::Arc;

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
    /// The file cannot be used as a store, and was left as it is.
    #[error("cannot open the store {path:?}: {why}")]
    Open {
        /// The file.
        path: PathBuf,
        /// The cause.
        why: String,
    },
    /// Another process deleted or moved the bytes being read.
    #[error("the session was removed or rewritten while it was being read; try again")]
    Moved,
    /// The session is gone, but its bytes may linger in the store's log.
    #[error(
        "another process keeps the store's log in use, so removed bytes may still be in it; run `bodycut compact` later"
    )]
    LogInUse,
    /// The recorder's queue has no room.
    #[error("the recorder's queue is full")]
    QueueFull,
    /// The recorder's writer failed in a way that it should not.
    #[error("the recorder's writer panicked")]
    Panicked,
    /// SQLite failed, for example on a full disk.
    #[error("the store's database failed: {0}")]
    Database(Arc<rusqlite::Error>),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl Error {
    /// Whether stored bytes are at fault, so that trying again will not help.
    pub(crate) fn is_damage(&self) -> bool {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType,
        };
        match self {
            Self::Body(error) => matches!(error, BodyError::Damaged { .. }),
            Self::Database(error) => {
                error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseCorrupt)
                    || matches!(
                        **error,
                        FromSqlConversionFailure(..)
                            | IntegralValueOutOfRange(..)
                            | InvalidColumnType(..)
                    )
            }
            _ => false,
        }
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
