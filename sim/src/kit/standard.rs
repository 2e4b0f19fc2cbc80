//! What a subject is held to.

use bodycut_reference::Cutter;
use bodycut_reference::pack::Plain;
use bodycut_reference::provider_body::{Profile, Reference};

use super::{Case, Subject, cases};

/// SkyWalking's profiles, by the names that users give them.
pub const PROFILES: [(&str, Profile); 3] =
    [("matched", Profile::Matched), ("before-0.5", Profile::Early), ("current", Profile::Current)];

/// How much is asked of a subject.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    /// `provider_body/1`, with the reference's very bytes and refusals.
    Exact,
    /// `provider_body/1`, with any records that the reference reader rebuilds.
    Valid,
    /// Another format, whose plain reader this function makes. Only the invariants for any format
    /// apply.
    Format(fn() -> Box<dyn Cutter>),
}

impl Level {
    /// `pack/1`.
    pub const PACK: Self = Self::Format(|| Box::new(Plain::default()));

    pub(super) fn is_provider_body(self) -> bool {
        !matches!(self, Self::Format(_))
    }

    pub(super) fn is_exact(self) -> bool {
        matches!(self, Self::Exact)
    }

    pub(super) fn reader(self) -> Box<dyn Cutter> {
        match self {
            Self::Format(reader) => reader(),
            _ => Box::new(Reference::default()),
        }
    }
}

/// A level, and whose records count as exact. A [`Level`] alone stands for the default profile.
#[derive(Clone, Copy, Debug)]
pub struct Standard {
    /// How much is asked.
    pub level: Level,
    /// Whose records the exact level expects.
    pub profile: Profile,
    knows_left_out: bool,
}

impl From<Level> for Standard {
    fn from(level: Level) -> Self {
        Self::new(level, Profile::default())
    }
}

impl Standard {
    /// `level`, for a cutter of `profile`.
    pub fn new(level: Level, profile: Profile) -> Self {
        Self { level, profile, knows_left_out: profile != Profile::Early }
    }

    /// The cutter that the default profile matches predates left-out bytes. A subject that reads
    /// every form of them just as that one does is spared their rules; one that knows any is not.
    pub fn fitted_to(mut self, subject: &mut dyn Subject) -> Self {
        if self.profile == Profile::Matched && self.level.is_provider_body() {
            self.knows_left_out = !cases::predates_left_out(subject);
        }
        self
    }

    /// Why `case` is not asked, if it is not.
    pub fn excuses(&self, case: &Case) -> Option<&'static str> {
        if case.is_exact_only && !self.level.is_exact() {
            Some("only the exact level asks this")
        } else if case.rule.is_about_left_out() && !self.knows_left_out {
            Some("the cutter predates left-out bytes")
        } else {
            None
        }
    }
}
