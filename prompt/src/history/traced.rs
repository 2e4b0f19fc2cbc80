//! A traced call is compared with the one before it under the same tool run.

use foldhash::HashMap;

use super::judge::{Candidate, Judge, system};
use super::{Bodies, Relation, Step};
use crate::prompt::Outline;

/// How many of a scope's calls back a predecessor is looked for, past side calls and branches.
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

impl Timing<'_> {
    /// A call that never ended may still be running beside the others of its trace, but no later.
    fn precedes(&self, later: &Self) -> bool {
        self.end.map_or(self.trace != later.trace, |end| end <= later.start)
    }
}

/// The steps of `calls`, which must be sorted by their start.
pub fn of_trace(calls: &[Timing], bodies: &mut dyn Bodies) -> Vec<Step> {
    let (mut judge, mut steps) = (Judge::new(bodies), Vec::<Step>::new());
    let mut scopes: HashMap<&str, Vec<usize>> = HashMap::default();
    let mut calls = calls.to_vec();
    for call in 0..calls.len() {
        let timing = &calls[call].clone();
        let scope = scopes.entry(timing.scope).or_default();
        // JS stamps an end in a background callback, which can run after the next call has started.
        // A prompt that holds a call's answer proves that the call was over.
        for &other in scope.iter().rev().take(LATE_ENDS) {
            if !calls[other].precedes(timing) && judge.holds_answer(call, other) {
                calls[other].end = Some(timing.start);
            }
        }
        let mut ended: Vec<_> = scope
            .iter()
            .rev()
            .copied()
            .filter(|&other| calls[other].precedes(timing))
            .take(REACH)
            .collect();
        ended.sort_by_key(|&other| {
            std::cmp::Reverse(calls[other].end.unwrap_or(calls[other].start))
        });
        let mut step = match (judge.outline(call), ended.first()) {
            (Err(_), previous) => {
                Step { previous: previous.copied(), ..Step::alone(call, Relation::Unknown, 0) }
            }
            (Ok(outline), latest) => {
                match (predecessor(&mut judge, &calls, &ended, call, &outline), latest) {
                    (Some(earlier), _) => judge.step(call, &outline, &earlier),
                    (None, Some(&latest)) if judge.outline(latest).is_err() => {
                        Step { previous: Some(latest), ..Step::alone(call, Relation::Unknown, 0) }
                    }
                    (None, _) => Step::alone(call, Relation::First, outline.ids.len()),
                }
            }
        };
        step.stream = step.previous.map_or(call, |previous| steps[previous].stream);
        steps.push(step);
        scope.push(call);
    }
    steps
}

/// `ended` has the calls that ended before this one started, latest first.
fn predecessor(
    judge: &mut Judge,
    calls: &[Timing],
    ended: &[usize],
    call: usize,
    outline: &Outline,
) -> Option<Candidate> {
    let is_related = |judge: &mut Judge, other: &Candidate| {
        let has_same_system = outline.system_len > 0 && system(&other.outline) == system(outline);
        has_same_system || judge.follows(call, outline, other)
    };
    // Calls that have nothing to do with this one are side calls, and are passed over.
    let (position, mut best) = ended.iter().enumerate().find_map(|(position, &other)| {
        let other = judge.candidate(other, outline)?;
        is_related(judge, &other).then_some((position, other))
    })?;
    let (latest, is_own_prompt) = (best.call, system(&best.outline) == system(outline));
    // A call that ran beside it is another branch's latest. And if it borrowed the history under a
    // prompt of its own, the call before it is the main stream's latest.
    let (is_extended, quoted) = (best.is_extended_by(outline), best.alignment.history_kept);
    for (nth, &other) in ended[position + 1..].iter().enumerate() {
        let ran_beside = !calls[other].precedes(&calls[latest]);
        if !ran_beside && (is_own_prompt || nth >= SIDE_CALLS) {
            continue;
        }
        let score =
            |other: &Candidate| (other.alignment.only_adds(), other.alignment.counts().kept);
        // A prompt that merely changes with each call has moved on by a whole turn.
        let is_rival = |other: &Candidate| {
            ran_beside || !is_extended || quoted <= other.alignment.history_kept + 1
        };
        if let Some(other) = judge
            .candidate(other, outline)
            .filter(|other| is_rival(other) && score(other) > score(&best))
        {
            best = other;
        }
    }
    Some(best)
}
