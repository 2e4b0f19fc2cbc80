//! Cutting a failing script down to the least that still fails in the same way.

use std::time::{Duration, Instant};

use bodycut_reference::provider_body::Reference;
use bodycut_reference::{Bytes, Labels};

use super::subject::answer;
use super::{
    Answer, Expected, Failure, Fault, Finding, Request, Script, Standard, Step, Subject, judge,
};

impl Finding {
    /// Makes the case as small as it can within `patience`, while it fails for the same cause.
    pub fn shrink(&mut self, subject: &mut dyn Subject, standard: Standard, patience: Duration) {
        let mut shrinker = Shrinker {
            subject,
            standard,
            steps: std::mem::take(&mut self.case.script.0),
            failure: self.failure.clone(),
            deadline: Instant::now() + patience,
        };
        // A vector's answers hold only for its exact steps. If the failure needs them, it stays whole.
        let has_answers = shrinker.steps.iter().any(Step::has_answer);
        if !has_answers || shrinker.try_edit(|steps| steps.iter_mut().for_each(Step::drop_answer)) {
            while shrinker.drop_steps() | shrinker.drop_labels() | shrinker.drop_bytes() {}
            record_answers(&mut shrinker.steps, standard);
        }
        self.case.script = Script(shrinker.steps);
        self.failure = shrinker.failure;
    }
}

impl Step {
    fn has_answer(&self) -> bool {
        match self {
            Self::Cut(_, expected) => expected.is_some(),
            Self::Recipe(recipe) => recipe.records.is_some(),
            _ => false,
        }
    }

    pub(super) fn drop_answer(&mut self) {
        match self {
            Self::Cut(_, expected) => *expected = None,
            Self::Recipe(recipe) => recipe.records = None,
            _ => {}
        }
    }
}

struct Shrinker<'a> {
    subject: &'a mut dyn Subject,
    standard: Standard,
    steps: Vec<Step>,
    failure: Failure,
    deadline: Instant,
}

/// Each pass says whether it made the script smaller.
impl Shrinker<'_> {
    fn try_edit(&mut self, edit: impl FnOnce(&mut Vec<Step>)) -> bool {
        if Instant::now() > self.deadline {
            return false;
        }
        let mut script = Script(self.steps.clone());
        edit(&mut script.0);
        if script.0 == self.steps {
            return false;
        }
        match judge(self.subject, self.standard, &script) {
            Err(failure)
                if failure.invariant == self.failure.invariant
                    && failure.cause == self.failure.cause =>
            {
                self.steps = script.0;
                self.failure = failure;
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

/// Writes the reference's answers into the steps, up to the first that loses records or is a recipe.
fn record_answers(steps: &mut [Step], standard: Standard) {
    let mut reference = Reference::new(standard.profile);
    for step in steps {
        match step {
            Step::Cut(input, expected) => {
                *expected = Some(match answer(&mut reference, Request::Cut(input)) {
                    Answer::Record(record) => Expected::Record(record),
                    Answer::Refused(kind) => Expected::Refused(kind),
                    _ => Expected::Repeat,
                });
            }
            Step::Add { record, .. } => drop(answer(&mut reference, Request::Add(record))),
            Step::Recipe(_) | Step::Fault(Fault::CutShort { .. }) => return,
            Step::Fault(_) => {}
        }
    }
}
