//! A traced call is compared with the one before it under the same tool run.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::Step;
use super::judge::{Candidate, Judge};
use crate::Outline;

/// How many of a scope's calls are remembered, and how many of those that have ended are looked at
/// for a predecessor, past side calls and branches.
const REMEMBERED: usize = 1024;
const REACH: usize = 64;
/// How many of them are checked for an end that was stamped late.
const LATE_ENDS: usize = 4;
/// How many side calls in a row may quote the history.
const SIDE_CALLS: usize = 3;

/// Where and when a traced call ran.
#[derive(Clone, Copy, Debug)]
pub struct Timing<'a> {
    /// Calls are compared only within one scope, such as the nearest tool run around them.
    pub scope: &'a str,
    /// Its trace.
    pub trace: &'a str,
    /// When it started, in any unit.
    pub start: i64,
    /// When it ended, if that is known.
    pub end: Option<i64>,
}

#[derive(Clone, Copy)]
struct Timed {
    call: usize,
    trace: u64,
    start: i64,
    end: Option<i64>,
}

impl Timed {
    fn new(call: usize, Timing { trace, start, end, .. }: Timing) -> Self {
        Self { call, trace: XxHash3_64::oneshot(trace.as_bytes()), start, end }
    }

    /// A call that never ended may still be running beside the others of its trace, but no later.
    fn precedes(&self, later: &Self) -> bool {
        self.end.map_or(self.trace != later.trace, |end| end <= later.start)
    }
}

/// Each scope's latest calls, latest first.
#[derive(Default)]
pub struct Scopes(HashMap<String, VecDeque<Timed>>);

impl Scopes {
    pub fn add(&mut self, call: usize, timing: Timing) {
        let scope = self.0.entry(timing.scope.into()).or_default();
        scope.truncate(REMEMBERED - 1);
        scope.push_front(Timed::new(call, timing));
    }

    pub fn step(
        &mut self,
        judge: &mut Judge,
        call: usize,
        outline: Option<&Rc<Outline>>,
        timing: Timing,
    ) -> Step {
        let this = Timed::new(call, timing);
        let scope = self.0.entry(timing.scope.into()).or_default();
        // JS stamps an end in a background callback, which can run after the next call has started.
        // A prompt that holds a call's answer proves that the call was over.
        for other in scope.iter_mut().take(LATE_ENDS) {
            if !other.precedes(&this) && judge.holds_answer(call, other.call) {
                other.end = Some(this.start);
            }
        }
        let mut ended: Vec<_> =
            scope.iter().copied().filter(|other| other.precedes(&this)).take(REACH).collect();
        ended.sort_by_key(|other| Reverse(other.end.unwrap_or(other.start)));
        let previous = ended.first().map(|latest| latest.call);

        let Some(outline) = outline else {
            return Step {
                previous,
                ..Step::unknown(call, "its request cannot be read as messages")
            };
        };
        match predecessor(judge, &ended, call, outline) {
            Some(earlier) => judge.step(call, outline, &earlier),
            None if previous.is_some_and(|latest| judge.outline(latest).is_none()) => Step {
                previous,
                ..Step::unknown(call, "the request before cannot be read as messages")
            },
            None => Step::first(call, outline.ids.len()),
        }
    }
}

/// `ended` has the calls that ended before this one started, latest first.
fn predecessor(
    judge: &mut Judge,
    ended: &[Timed],
    call: usize,
    outline: &Rc<Outline>,
) -> Option<Candidate> {
    // Calls that have nothing to do with this one are side calls, and are passed over.
    let mut rest = ended.iter();
    let (latest, mut best) = rest.find_map(|timed| {
        let other = judge.candidate(timed.call, outline)?;
        let has_same_system = outline.system_len > 0 && other.outline.system() == outline.system();
        (has_same_system || judge.follows(call, outline, &other)).then_some((timed, other))
    })?;
    let is_own_prompt = best.outline.system() == outline.system();
    let is_extended = best.is_extended_by(outline);
    let quoted = best.alignment.history_kept;
    let score = |other: &Candidate| (other.alignment.only_adds(), other.alignment.counts().kept);
    // A call that ran beside it is another branch's latest. And if it borrowed the history under a
    // prompt of its own, the call before it is the main stream's latest.
    for (nth, timed) in rest.enumerate() {
        let ran_beside = !timed.precedes(latest);
        if !ran_beside && (is_own_prompt || nth >= SIDE_CALLS) {
            continue;
        }
        let Some(other) = judge.candidate(timed.call, outline) else { continue };
        // A prompt that merely changes with each call has moved on by a whole turn.
        let is_rival = ran_beside || !is_extended || quoted <= other.alignment.history_kept + 1;
        if is_rival && score(&other) > score(&best) {
            best = other;
        }
    }
    Some(best)
}
