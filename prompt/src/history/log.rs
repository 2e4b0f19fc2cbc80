//! A log has no run tree, so each call's predecessor is the best match by content.

use foldhash::HashMap;

use super::judge::{Candidate, Judge, history, system};
use super::{Alignment, Bodies, Relation, Step};
use crate::prompt::{MessageId, Outline, Unread};

/// How many calls that hold one of a prompt's messages are lined up with it.
const MAX_CANDIDATES: usize = 4;

/// The steps of a log's `calls` bodies. Bodies that are responses get none.
pub fn of_log(calls: usize, bodies: &mut dyn Bodies) -> Vec<Step> {
    let (mut judge, mut index, mut steps) = (Judge::new(bodies), Index::default(), Vec::new());
    for call in 0..calls {
        match judge.outline(call) {
            Err(Unread::Response) => {}
            Err(Unread::Unknown) => steps.push(Step::alone(call, Relation::Unknown, 0)),
            Ok(outline) => {
                let earlier = index.best_match(&mut judge, call, &outline);
                let first = || Step::alone(call, Relation::First, outline.ids.len());
                steps.push(
                    earlier.map_or_else(first, |earlier| judge.step(call, &outline, &earlier)),
                );
                index.add(call, &outline, judge.parser.distinct_messages());
            }
        }
    }
    name_streams(calls, &mut steps);
    steps
}

#[derive(Default)]
struct Index {
    /// For each message, the latest call that had it and the first.
    latest: Vec<u32>,
    earliest: Vec<u32>,
    /// By a call's last message and length, the latest calls that ended so.
    by_ending: HashMap<(MessageId, usize), Vec<usize>>,
    by_system: HashMap<Vec<MessageId>, usize>,
}

const NOBODY: u32 = u32::MAX;

impl Index {
    fn add(&mut self, call: usize, outline: &Outline, distinct_messages: usize) {
        self.latest.resize(distinct_messages, NOBODY);
        self.earliest.resize(distinct_messages, call as u32);
        history(outline).iter().for_each(|&id| self.latest[id as usize] = call as u32);
        if let Some(&last) = history(outline).last() {
            let calls = self.by_ending.entry((last, outline.ids.len())).or_default();
            calls.insert(0, call);
            calls.truncate(MAX_CANDIDATES);
        }
        self.by_system.insert(system(outline).into(), call);
    }

    fn best_match(&self, judge: &mut Judge, call: usize, outline: &Outline) -> Option<Candidate> {
        // The newest messages say most about where a prompt came from, unless many calls have them.
        let known = history(outline)
            .iter()
            .rev()
            .filter(|&&id| self.latest.get(id as usize).is_some_and(|&call| call != NOBODY));
        let youngest = known.clone().take(64).max_by_key(|&&id| self.earliest[id as usize]);
        let mut calls = Vec::new();
        for holder in youngest.into_iter().chain(known).map(|&id| self.latest[id as usize] as usize)
        {
            if !calls.contains(&holder) {
                calls.push(holder);
            }
            if calls.len() == MAX_CANDIDATES {
                break;
            }
        }
        let mut candidates = Vec::new();
        for other in calls {
            match judge.candidate(other, outline) {
                // No other call can have more of it than the one with its youngest message.
                Some(other) if candidates.is_empty() && other.alignment.only_adds() => {
                    return Some(other);
                }
                other => candidates.push(other.filter(|other| judge.follows(call, outline, other))),
            }
        }
        let closest = candidates.into_iter().flatten().max_by_key(|other| {
            let Alignment { history_kept, keeps_last, .. } = other.alignment;
            let has_same_system = system(&other.outline) == system(outline);
            (other.distinct_kept(4), keeps_last, history_kept, has_same_system, other.call)
        });
        if closest.as_ref().is_some_and(|closest| closest.alignment.only_adds()) {
            return closest;
        }

        // A prompt continues the call that it extends, though another branch or a side call that
        // quoted the history has that call's answer too.
        let shortest =
            closest.as_ref().map_or(0, |closest| closest.alignment.history_kept.saturating_sub(2));
        let endings = (outline.system_len + shortest..outline.ids.len())
            .rev()
            .filter_map(|last| self.by_ending.get(&(outline.ids[last], last + 1)));
        let mut prefixes = endings
            .flatten()
            .take(4 * MAX_CANDIDATES)
            .filter_map(|&other| judge.candidate(other, outline));
        let is_fork = |prefix: &Candidate| {
            prefix.alignment.only_adds()
                && closest.as_ref().is_none_or(|closest| {
                    let is_detour = !closest.alignment.keeps_last
                        || system(&closest.outline) != system(outline);
                    is_detour && closest.alignment.history_kept <= prefix.alignment.history_kept + 1
                })
        };
        prefixes.find(is_fork).or(closest).or_else(|| {
            // With no message in common, only a summary ties a prompt to the calls before it.
            let latest = judge.candidate(
                *self.by_system.get(system(outline)).filter(|_| outline.system_len > 0)?,
                outline,
            )?;
            judge.follows(call, outline, &latest).then_some(latest)
        })
    }
}

/// Where a call has several successors, the one with the longest future keeps its stream. So a
/// side call that quotes the history does not take the stream with it.
fn name_streams(calls: usize, steps: &mut [Step]) {
    let mut heirs: Vec<Option<(usize, usize)>> = vec![None; calls];
    for step in steps.iter().rev() {
        let future = 1 + heirs[step.call].map_or(0, |(future, _)| future);
        if let Some(heir) = step.previous.map(|previous| &mut heirs[previous]) {
            *heir = (*heir).max(Some((future, step.call)));
        }
    }
    let mut streams = vec![0; calls];
    for step in steps {
        let inherited = step
            .previous
            .filter(|&previous| heirs[previous].is_some_and(|(_, heir)| heir == step.call));
        step.stream = inherited.map_or(step.call, |previous| streams[previous]);
        streams[step.call] = step.stream;
    }
}
