//! Which call came before each one, and what became of its history.
//!
//! ```
//! use bodycut_prompt::Text;
//! use bodycut_prompt::history::{Bodies, History, Relation, Request};
//!
//! struct Log([&'static str; 2]);
//! impl Bodies for Log {
//!     fn request(&mut self, call: usize) -> Option<Request<'_>> {
//!         Some(Request { text: Text::whole(self.0[call].as_bytes()), context: None })
//!     }
//! }
//! let mut log = Log([r#"{"messages":["a","b"]}"#, r#"{"messages":["b","c"]}"#]);
//! let mut history = History::default();
//! history.add(&mut log, None);
//! history.add(&mut log, None);
//! let steps = history.take_steps();
//! assert_eq!((steps[1].previous, steps[1].relation), (Some(0), Relation::Trimmed));
//! ```

mod align;
pub(crate) mod growth;
mod judge;
mod log;
mod marks;
mod summary;
mod traced;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use twox_hash::XxHash3_64;

pub(crate) use align::{Alignment, Stretch};
pub use align::{Counts, Fate};
pub use marks::{Marks, Turn};
pub use traced::Timing;

use crate::request::Held;
use crate::{Cache, Context, Outline, Response, Text};
use judge::{Judge, Outlines};

/// How many calls that nothing has followed yet can still be matched after
/// [`History::take_steps`].
const CARRIED_CALLS: usize = 4096;

/// A session's bodies, by the number of their call.
pub trait Bodies {
    /// The call's request, if it can be read.
    fn request(&mut self, call: usize) -> Option<Request<'_>>;

    /// The call's response, if that is a body of its own. Few are ever asked for.
    fn response(&mut self, _call: usize) -> Option<Response> {
        None
    }
}

/// A request's bytes, and what is known beside them.
pub struct Request<'a> {
    /// Its body.
    pub text: Text<'a>,
    /// `None` if the body is all there is.
    pub context: Option<&'a Arc<Context>>,
}

/// How a call's history came from that of the call before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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
    /// The request's shape is not known, it was not kept, or it goes on from a call that is not here.
    Unknown,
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
    /// What became of the cache that that call left.
    pub cache: Cache,
    /// The one call whose answer the new summary holds.
    pub summary_by: Option<usize>,
}

impl Step {
    fn first(call: usize, messages: usize) -> Self {
        let counts = Counts { added: messages, ..Counts::default() };
        Self { relation: Relation::First, counts, ..Self::unknown(call, "no call came before it") }
    }

    fn unknown(call: usize, why: &str) -> Self {
        Self {
            call,
            stream: call,
            previous: None,
            relation: Relation::Unknown,
            counts: Counts::default(),
            cache: Cache::Unknown(why.into()),
            summary_by: None,
        }
    }
}

/// Relates a session's calls, one after another.
#[derive(Default)]
pub struct History {
    outlines: Outlines,
    by_content: log::Index,
    by_time: traced::Scopes,
    /// The calls before `responses_read`, by the hashes of their responses' ids.
    by_response: HashMap<u64, u32>,
    responses_read: usize,
    /// The streams of the calls whose steps were taken.
    streams: Vec<u32>,
    /// The steps not taken yet, and whether each was matched by content.
    steps: Vec<(Step, bool)>,
    /// The calls that go into `by_content` again before the next one is matched.
    carried: Vec<usize>,
}

impl History {
    /// Adds the next call, and returns its outline if its request has one.
    ///
    /// Calls with a `timing` must come in the order of their starts, and each is compared with one
    /// that ended before. Any other is compared with its best match by content.
    pub fn add(&mut self, bodies: &mut dyn Bodies, timing: Option<Timing>) -> Option<Rc<Outline>> {
        let call = self.streams.len() + self.steps.len();
        let bodies = RefCell::new(bodies);
        let mut judge = Judge { bodies: &bodies, outlines: &mut self.outlines };
        for earlier in std::mem::take(&mut self.carried) {
            if let Some(outline) = judge.outline(earlier) {
                self.by_content.add(&judge, earlier, &outline);
            }
        }
        let outline = judge.outline(call);
        let step = match (&outline, timing) {
            (Some(outline), _) if outline.held.is_some() => {
                for earlier in self.responses_read..call {
                    if let Some(id) = judge.response(earlier).and_then(|response| response.id()) {
                        self.by_response.insert(XxHash3_64::oneshot(id.as_bytes()), earlier as u32);
                    }
                }
                self.responses_read = call;
                held_step(call, outline, &self.by_response)
            }
            (_, Some(timing)) => self.by_time.step(&mut judge, call, outline.as_ref(), timing),
            (Some(outline), None) => self.by_content.step(&mut judge, call, outline),
            (None, None) => Step::unknown(call, "its request cannot be read as messages"),
        };
        if let Some(timing) = timing {
            self.by_time.add(call, timing);
        }
        self.steps.push((step, timing.is_none()));
        outline
    }

    /// The steps of the calls added since it was last asked. It then forgets most of what it has
    /// read, so asking now and then bounds its memory.
    pub fn take_steps(&mut self) -> Vec<Step> {
        let start = self.streams.len();
        // Where a call has several successors, the one with the longest future keeps its stream.
        // So a side call that quotes the history does not take the stream with it.
        let mut heirs = HashMap::<usize, (usize, usize)>::default();
        for (step, _) in self.steps.iter().rev() {
            let future = 1 + heirs.get(&step.call).map_or(0, |(future, _)| *future);
            if let Some(previous) = step.previous {
                let heir = heirs.entry(previous).or_default();
                *heir = (*heir).max((future, step.call));
            }
        }
        let mut steps = Vec::with_capacity(self.steps.len());
        for (mut step, is_by_content) in std::mem::take(&mut self.steps) {
            if let Some(previous) = step.previous
                && (!is_by_content || heirs[&previous].1 == step.call)
            {
                step.stream = self.streams[previous] as usize;
            }
            self.streams.push(step.stream as u32);
            steps.push(step);
        }
        if self.streams.len() > start {
            self.carried = std::mem::take(&mut self.by_content).open_ends(CARRIED_CALLS);
            self.outlines = Outlines::default();
        }
        steps
    }
}

/// The step of a call whose earlier history is with the provider.
fn held_step(call: usize, outline: &Outline, by_response: &HashMap<u64, u32>) -> Step {
    let mut step = Step::unknown(call, "the provider holds the history");
    if let Some(Held::Response(id)) = &outline.held
        && let Some(&previous) = by_response.get(&XxHash3_64::oneshot(id.as_bytes()))
    {
        step.previous = Some(previous as usize);
        step.relation = Relation::Continues;
        step.counts.added = outline.history().len();
    }
    step
}
