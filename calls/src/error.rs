//! What can go wrong with calls.

use crate::names::escape;

/// A result whose error is this crate's, unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why calls could not be landed or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store refused.
    #[error(transparent)]
    Store(#[from] bodycut_store::Error),
    /// No call goes by this name.
    #[error("no call has the id or number {}", escape(.0))]
    NoCall(String),
    /// Several calls' ids start so.
    #[error("several calls have ids that start with {}; give more of one", escape(.0))]
    Ambiguous(String),
    /// A file cannot be read or written. The text names it, and the cause.
    #[error("{0}")]
    File(String),
}

impl Error {
    /// Whether stored bytes are at fault, so that trying again will not help.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_damage())
    }

    /// Whether the session is not there, or went while it was read.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_gone())
    }

    /// The code that reads files adds context as its errors go up, and this flattens that.
    pub(crate) fn of_file(error: anyhow::Error) -> Self {
        error.downcast().map_or_else(|error| Self::File(format!("{error:#}")), Self::Store)
    }
}
