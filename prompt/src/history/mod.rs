//! The continuity check: which call came before each one, and what became of its history.
//!
//! ```
//! use bodycut_prompt::history::{Bodies, Relation, of_log};
//! use bodycut_prompt::prompt::Text;
//!
//! struct Log([&'static str; 2]);
//! impl Bodies for Log {
//!     fn request(&mut self, call: usize) -> Option<Text<'_>> {
//!         Some(Text::whole(self.0[call].as_bytes()))
//!     }
//! }
//! let mut log = Log([r#"{"messages":["a","b"]}"#, r#"{"messages":["b","c"]}"#]);
//! let steps = of_log(2, &mut log);
//! assert_eq!((steps[1].previous, steps[1].relation), (Some(0), Relation::Trimmed));
//! ```

mod align;
mod judge;
mod log;
mod traced;

pub use align::{Alignment, Counts, Fate, Run};
pub use log::of_log;
pub use traced::{Timing, of_trace};

use crate::prompt::Text;

/// A session's bodies, by the number of their call.
pub trait Bodies {
    /// The call's request, if it can be read.
    fn request(&mut self, call: usize) -> Option<Text<'_>>;

    /// The call's response, if there is one. Few are ever asked for.
    fn response(&mut self, _call: usize) -> Option<Vec<u8>> {
        None
    }
}

/// How a call's history came from that of the call before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    /// No call came before it.
    First,
    /// Messages were only added.
    Continues,
    /// Old messages were dropped.
    Trimmed,
    /// Old messages were replaced by a summary.
    Summarised,
    /// Messages were changed in some other way.
    Edited,
    /// The request's shape is not known, or it was not kept.
    Unknown,
}

impl std::fmt::Display for Relation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One call's place in its session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The call's number.
    pub call: usize,
    /// The number of the call that starts its stream.
    pub stream: usize,
    /// The call that it is compared with.
    pub previous: Option<usize>,
    /// The outcome.
    pub relation: Relation,
    /// What became of that call's messages.
    pub counts: Counts,
    /// The one call whose answer the new summary holds.
    pub summary_by: Option<usize>,
}

impl Step {
    fn alone(call: usize, relation: Relation, added: usize) -> Self {
        Self {
            call,
            stream: call,
            previous: None,
            relation,
            counts: Counts { added, ..Counts::default() },
            summary_by: None,
        }
    }
}
