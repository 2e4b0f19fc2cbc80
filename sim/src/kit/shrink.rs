//! Cutting a failing script down to the least that still fails in the same way.

use std::time::{Duration, Instant};

use bodycut_reference::provider_body::Reference;
use bodycut_reference::{Bytes, Labels};

use super::subject::answer;
use super::{Answer, Expected, Failure, Fault, Level, Request, Script, Step, Subject, judge};

/// Shrinking settles for what it has by then, so that a verdict still comes within a minute.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) fn shrink(
    subject: &mut dyn Subject,
    level: Level,
    script: &Script,
    failure: Failure,
) -> (Script, Failure) {
    let steps = script.0.iter().take(failure.step + 1).cloned().collect();
    let mut shrinker =
        Shrinker { subject, level, steps, failure, deadline: Instant::now() + PATIENCE };
    // A vector's answers hold only for its exact steps. If the failure needs them, it stays whole.
    let has_answers = shrinker.steps.iter().any(|step| matches!(step, Step::Cut(_, Some(_))));
    if !has_answers
        || shrinker.try_edit(|steps| steps.iter_mut().for_each(|step| set_answer(step, None)))
    {
        while shrinker.drop_steps() | shrinker.drop_labels() | shrinker.drop_bytes() {}
        record_answers(&mut shrinker.steps);
    }
    (Script(shrinker.steps), shrinker.failure)
}

struct Shrinker<'a> {
    subject: &'a mut dyn Subject,
    level: Level,
    steps: Vec<Step>,
    failure: Failure,
    deadline: Instant,
}

/// Each pass says whether it made the script smaller.
impl Shrinker<'_> {
    fn try_edit(&mut self, edit: impl FnOnce(&mut Vec<Step>)) -> bool {
        let mut script = Script(self.steps.clone());
        edit(&mut script.0);
        if script.0 == self.steps || Instant::now() > self.deadline {
            return false;
        }
        match judge(self.subject, self.level, &script) {
            Err(failure) if failure.invariant == self.failure.invariant => {
                (self.steps, self.failure) = (script.0, failure);
                true
            }
            _ => false,
        }
    }

    fn drop_steps(&mut self) -> bool {
        let mut shrank = false;
        for (at, len) in halvings(self.steps.len(), usize::MAX) {
            shrank |= self.try_edit(|steps| {
                drop(steps.drain(at.min(steps.len())..(at + len).min(steps.len())))
            });
        }
        shrank
    }

    fn drop_labels(&mut self) -> bool {
        self.try_edit(|steps| {
            for step in steps {
                if let Step::Cut(input, _) = step {
                    input.labels = Labels::new(&input.labels.role, "");
                }
            }
        })
    }

    /// First from all bodies at once, which keeps their fronts alike, and then from each.
    fn drop_bytes(&mut self) -> bool {
        let mut shrank = false;
        let each = (0..self.steps.len()).map(|index| index..index + 1);
        for chosen in std::iter::once(0..self.steps.len()).chain(each) {
            let longest = bodies(&mut self.steps[chosen.clone()]).map(|bytes| bytes.len()).max();
            for (at, len) in halvings(longest.unwrap_or(0), 48) {
                shrank |= self.try_edit(|steps| {
                    for bytes in bodies(&mut steps[chosen.clone()]).filter(|bytes| at < bytes.len())
                    {
                        *bytes =
                            [&bytes[..at], &bytes[bytes.len().min(at + len)..]].concat().into();
                    }
                });
            }
        }
        shrank
    }
}

/// Ranges to try dropping from `total` items, as start and length: large to small, back to front,
/// and at most about `per_size` of each size.
fn halvings(total: usize, per_size: usize) -> impl Iterator<Item = (usize, usize)> {
    let sizes =
        std::iter::successors(Some(total.next_power_of_two()), |&len| (len > 1).then_some(len / 2));
    sizes.flat_map(move |len| {
        (0..total).step_by(len.max(total / per_size)).rev().map(move |at| (at, len))
    })
}

fn bodies(steps: &mut [Step]) -> impl Iterator<Item = &mut Bytes> {
    steps.iter_mut().filter_map(|step| match step {
        Step::Cut(input, _) => Some(&mut input.bytes),
        _ => None,
    })
}

fn set_answer(step: &mut Step, answer: Option<Expected>) {
    if let Step::Cut(_, expected) = step {
        *expected = answer;
    }
}

/// Writes the reference's answers into the steps, up to the first fault that loses records.
fn record_answers(steps: &mut [Step]) {
    let mut reference = Reference::default();
    for step in steps {
        let request = match &*step {
            Step::Cut(input, _) => Request::Cut(input),
            Step::Add { record, .. } => Request::Add(record),
            Step::Fault(Fault::CutShort { .. }) => return,
            Step::Fault(_) => continue,
        };
        let expected = match answer(&mut reference, request) {
            Answer::Record(record) => Expected::Record(record),
            Answer::Refused(kind) => Expected::Refused(kind),
            _ => Expected::Repeat,
        };
        set_answer(step, Some(expected));
    }
}
