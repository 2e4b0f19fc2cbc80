//! Choosing and ordering sessions.

use std::cmp::Reverse;

use crate::Listed;

/// Which sessions are wanted. The default takes all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Those that were active at or after this time, in Unix seconds.
    pub since: Option<i64>,
    /// Those that were active at or before this one.
    pub until: Option<i64>,
    /// Only those that have failed.
    pub failed: bool,
    /// Those whose names start so.
    pub prefix: String,
}

impl Filter {
    /// Whether it takes this session.
    pub fn takes(&self, session: &Listed) -> bool {
        let started = session.overview.started.unwrap_or(session.info.updated);
        self.since.is_none_or(|since| session.last_active() >= since)
            && self.until.is_none_or(|until| started <= until)
            && (!self.failed || session.overview.outcome.failure().is_some())
            && session.info.name.starts_with(&self.prefix)
    }

    /// Whether a session's name is all that it looks at.
    pub fn is_by_name(&self) -> bool {
        self.since.is_none() && self.until.is_none() && !self.failed
    }
}

/// What puts a session first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    serde::Deserialize,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    /// The latest activity.
    #[default]
    Time,
    /// The most wire bytes.
    Size,
    /// The most input tokens that no cache held.
    Uncached,
}

impl Order {
    /// The number that it goes by.
    pub fn value(self, session: &Listed) -> u64 {
        let usage = session.overview.usage;
        match self {
            Self::Time => session.last_active().max(0) as u64,
            Self::Size => session.info.wire,
            Self::Uncached => {
                usage.input_tokens.unwrap_or(0).saturating_sub(usage.cached_tokens.unwrap_or(0))
            }
        }
    }

    /// It is least for the session that comes first, and no two have the same.
    pub fn key(self, session: &Listed) -> (Reverse<u64>, &str) {
        (Reverse(self.value(session)), &session.info.name)
    }
}
