//! The contract that every cutter keeps, whatever its format.

use std::sync::LazyLock;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The longest body that any format takes: 256 MiB.
pub const MAX_BODY: usize = 256 << 20;

/// One session's cutter. A call that returns an error has changed nothing.
pub trait Cutter {
    /// Turns a body into a record of what the session lacks.
    fn cut(&mut self, body: &Body) -> Result<Outcome, Error>;

    /// Takes in a record that was landed earlier. Records must come in the order they were cut.
    fn add(&mut self, record: Bytes) -> Result<Added, Error>;

    /// Replaces the contents of `out` with the exact bytes of the body called `id`.
    fn rebuild(&mut self, id: &str, out: &mut Vec<u8>) -> Result<(), Error>;

    /// [`rebuild`](Self::rebuild) into a new buffer.
    fn rebuilt(&mut self, id: &str) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        self.rebuild(id, &mut out).map(|()| out)
    }
}

/// The bytes of one request or response, with its name.
#[derive(Clone, Copy, Debug)]
pub struct Body<'a> {
    /// Names the body within its session. Never empty.
    pub id: &'a str,
    /// What the body is and where it came from.
    pub labels: &'a Labels,
    /// Any bytes at all.
    pub bytes: &'a [u8],
}

impl<'a> Body<'a> {
    /// A request with no further labels.
    pub fn request(id: &'a str, bytes: &'a [u8]) -> Self {
        static REQUEST: LazyLock<Labels> = LazyLock::new(|| Labels::new("request", ""));
        Self { id, labels: &REQUEST, bytes }
    }

    /// The checks that every format makes on a body whose id is new.
    pub fn admit(&self) -> Result<(), Error> {
        if self.bytes.len() > MAX_BODY {
            Err(Error::TooLarge { id: self.id.into() })
        } else if self.id.is_empty() {
            Err(Error::EmptyId)
        } else {
            Ok(())
        }
    }
}

/// What a `provider_body/1` record says about its body. Labels never decide repeats or conflicts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Labels {
    /// Normally `request` or `response`.
    pub role: String,
    /// Where the body was read.
    pub src: String,
    /// How the body relates to calls and runs.
    pub keys: Keys,
}

impl Labels {
    /// Labels with no keys.
    pub fn new(role: &str, src: &str) -> Self {
        Self { role: role.into(), src: src.into(), keys: Keys::default() }
    }
}

/// The optional keys of a record. An empty one is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keys {
    /// The model that was called.
    pub model: String,
    /// The session's name.
    pub session: String,
    /// The run whose prompt this is.
    pub run: String,
    /// The model call.
    pub call: String,
    /// The request that a response answers.
    pub request: String,
    /// The request before this one.
    pub previous_request: String,
}

/// What cutting a body came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The body was new, and this is its record.
    Landed(Bytes),
    /// The session already holds these bytes under this id.
    Repeat,
}

/// What adding a record came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    /// The session gained a body.
    New,
    /// The session already held it.
    Repeat,
}

/// Why a cutter or reader refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The id is taken by other bytes.
    #[error("body {id:?} is already held with different bytes")]
    Conflict {
        /// The contested id.
        id: String,
    },
    /// The body is longer than [`MAX_BODY`].
    #[error("body {id:?} is over the limit of 256 MiB")]
    TooLarge {
        /// The refused body.
        id: String,
    },
    /// The id is empty.
    #[error("a body needs an id that is not empty")]
    EmptyId,
    /// No body has this id.
    #[error("there is no body {id:?}")]
    NotFound {
        /// The id asked for.
        id: String,
    },
    /// The records are sound, but their writer left out bytes that this body needs.
    #[error("body {id:?} is unavailable: its writer left out bytes that it needs")]
    Unavailable {
        /// The body that cannot be rebuilt.
        id: String,
    },
    /// Landed bytes are not what their writer wrote.
    #[error("{place} is damaged: {why}")]
    Damaged {
        /// The body, record or line.
        place: String,
        /// The check that failed.
        why: String,
    },
}

impl Error {
    /// Damage at some place.
    pub fn damaged(place: impl ToString, why: impl ToString) -> Self {
        Self::Damaged { place: place.to_string(), why: why.to_string() }
    }

    /// Damage to the body called `id`.
    pub fn damaged_body(id: &str, why: impl ToString) -> Self {
        Self::damaged(format_args!("body {id:?}"), why)
    }

    /// One word for the kind of refusal, as the conformance protocol spells it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Conflict { .. } => "conflict",
            Self::TooLarge { .. } => "too_large",
            Self::EmptyId => "empty_id",
            Self::NotFound { .. } => "not_found",
            Self::Unavailable { .. } => "unavailable",
            Self::Damaged { .. } => "damaged",
        }
    }
}
