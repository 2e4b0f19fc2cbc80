//! Naming the relation between two calls, on no more than the evidence.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::{Alignment, Bodies, Fate, Relation, Step, growth};
use crate::request::Role;
use crate::{Cache, Outline, Parser, Prompt, Response};

/// Outlines beyond this many messages in all are forgotten, and read again if they are needed.
const CACHED_MESSAGES: usize = 1 << 20;

/// The latest calls' outlines.
#[derive(Default)]
pub struct Outlines {
    pub parser: Parser,
    by_call: HashMap<usize, Rc<Outline>>,
    /// The cached calls, oldest first, and the total of their weights.
    order: VecDeque<usize>,
    weight: usize,
}

pub struct Judge<'a, 'b> {
    pub bodies: &'a RefCell<&'b mut dyn Bodies>,
    pub outlines: &'a mut Outlines,
}

/// An earlier call, lined up with the one being judged.
pub struct Candidate {
    pub call: usize,
    pub outline: Rc<Outline>,
    pub alignment: Alignment,
}

impl Candidate {
    /// Whether the two share more history than chance would give them, such as one "OK".
    fn shares_history(&self, later: &Outline) -> bool {
        let old = self.outline.history();
        let new = later.history();
        let kept = self.alignment.history_kept;
        let is_tail = self.alignment.keeps_last
            && self.alignment.gap.as_ref().is_some_and(|gap| gap.is_empty() || kept > 1);
        let is_anchored = is_tail || old.first() == new.first();
        kept > 0
            && (is_anchored || 2 * kept >= old.len().min(new.len()) && self.distinct_kept(3) == 3)
    }

    /// The indexes of the messages of its history that were kept.
    pub fn kept(&self) -> impl Iterator<Item = usize> {
        let stretches = self.alignment.stretches.iter();
        let kept = stretches.filter(|stretch| stretch.fate == Fate::Kept);
        kept.flat_map(|stretch| stretch.old.clone()).filter(|&at| at >= self.outline.system_len)
    }

    /// How many different messages of its history were kept, counting no further than `most`.
    pub fn distinct_kept(&self, most: usize) -> usize {
        let mut seen = HashSet::default();
        for index in self.kept() {
            seen.insert(self.outline.ids[index]);
            if seen.len() == most {
                break;
            }
        }
        seen.len()
    }

    /// Whether all of its history is still there at the front, whatever the system prompt.
    pub fn is_extended_by(&self, later: &Outline) -> bool {
        later.history().starts_with(self.outline.history())
    }
}

impl<'a> Judge<'a, '_> {
    pub fn outline(&mut self, call: usize) -> Option<Rc<Outline>> {
        let cache = &mut *self.outlines;
        if let Some(outline) = cache.by_call.get(&call) {
            return Some(outline.clone());
        }
        let mut bodies = self.bodies.borrow_mut();
        let request = bodies.request(call)?;
        let outline = Rc::new(cache.parser.outline(request.text, request.context)?);
        while cache.weight > CACHED_MESSAGES
            && let Some(oldest) = cache.order.pop_front()
        {
            cache.weight -= cache.by_call.remove(&oldest).map_or(0, |oldest| oldest.weight());
        }
        cache.weight += outline.weight();
        cache.order.push_back(call);
        cache.by_call.insert(call, outline.clone());
        Some(outline)
    }

    pub fn prompt(&self, call: usize, outline: &Rc<Outline>) -> Prompt<'a> {
        let bodies = self.bodies;
        Prompt::new(outline.clone(), move |range| {
            let mut bodies = bodies.borrow_mut();
            bodies.request(call).map(|request| request.text.slice(range)).unwrap_or_default()
        })
    }

    pub fn response(&mut self, call: usize) -> Option<Response> {
        let own = self.bodies.borrow_mut().response(call);
        own.or_else(|| {
            let outline = self.outline(call)?;
            self.prompt(call, &outline).response()
        })
    }

    /// A call whose history is partly with the provider cannot be lined up with another.
    pub fn candidate(&mut self, call: usize, later: &Outline) -> Option<Candidate> {
        let outline = self.outline(call).filter(|outline| outline.held.is_none())?;
        Some(Candidate { call, alignment: Alignment::new(&outline, later), outline })
    }

    /// Whether `call` can be shown to go on from `earlier`, by their messages or by a summary.
    pub fn follows(&mut self, call: usize, outline: &Rc<Outline>, earlier: &Candidate) -> bool {
        if earlier.shares_history(outline) {
            return true;
        }
        let before = self.prompt(earlier.call, &earlier.outline);
        let is_same_agent =
            earlier.alignment.history_kept > 0 || earlier.outline.system() == outline.system();
        growth::has_grown_history(&before, &self.prompt(call, outline))
            || is_same_agent && self.summary(call, outline, earlier).is_some()
    }

    /// Whether the prompt of `call` is that of `earlier`, followed by its answer.
    pub fn holds_answer(&mut self, call: usize, earlier: usize) -> bool {
        let (Some(outline), Some(before)) = (self.outline(call), self.outline(earlier)) else {
            return false;
        };
        let next = outline.system_len + before.history().len();
        if next >= outline.ids.len() || !outline.history().starts_with(before.history()) {
            return false;
        }
        let answers = self.response(earlier).unwrap_or_default().messages();
        let message = self.prompt(call, &outline).unlabelled(next);
        message.role == "assistant"
            && answers.first().is_some_and(|answer| answer.gist() == message.gist())
    }

    /// The step of `call`, with its stream left for the caller to set.
    pub fn step(&mut self, call: usize, outline: &Rc<Outline>, earlier: &Candidate) -> Step {
        let before = self.prompt(earlier.call, &earlier.outline);
        let after = self.prompt(call, outline);
        let mut step = Step {
            call,
            stream: call,
            previous: Some(earlier.call),
            relation: Relation::Edited,
            counts: earlier.alignment.counts(),
            cache: Cache::between(&before, &after),
            summary_by: None,
        };
        if growth::has_grown(&before, &after) {
            step.relation = Relation::Continues;
        } else if let Some(summary) = self.summary(call, outline, earlier) {
            step.relation = Relation::Summarised;
            step.summary_by = summary.writer;
        } else if earlier.alignment.only_adds() {
            step.relation = Relation::Continues;
        } else if is_trim(&earlier.alignment, outline) {
            step.relation = Relation::Trimmed;
        }
        step
    }
}

fn is_trim(alignment: &Alignment, later: &Outline) -> bool {
    let Some(gap) = &alignment.gap else { return false };
    // With nothing kept, only a turn that is already under way shows that it is the same
    // conversation with less of it.
    let mut rest = (gap.start..later.ids.len()).take(4);
    let is_under_way = rest.any(|index| later.identity(index).role != Role::User);
    gap.is_empty() && alignment.keeps_last || alignment.history_kept == 0 && is_under_way
}
