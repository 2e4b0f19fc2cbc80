//! With no run tree, each call's predecessor is its best match by content.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::growth::{self, Texts};
use super::judge::{Candidate, Judge};
use super::{Alignment, Step};
use crate::Outline;
use crate::request::{MessageId, Role};

/// How many calls that hold one of a prompt's messages are lined up with it.
const MAX_CANDIDATES: usize = 4;

/// What is known of one message.
#[derive(Clone, Copy)]
struct Holders {
    /// The latest call that had it in its history, if any did.
    latest: Option<u32>,
    earliest: u32,
    /// A bit for each prompt that ended with it, chosen by that prompt's hash.
    endings: u64,
}

#[derive(Default)]
pub struct Index {
    /// By message id.
    holders: Vec<Holders>,
    /// By the hash of a whole prompt's messages, the latest call that had just those.
    by_prompt: HashMap<u64, usize>,
    by_system: HashMap<Vec<MessageId>, usize>,
    by_tools: HashMap<u64, usize>,
    /// By the hash of its text, a message that a history started with.
    openings: HashMap<u64, MessageId>,
    texts: Texts,
    /// The calls that no other has followed.
    open_ends: BTreeSet<usize>,
}

/// The earlier calls that a prompt extends exactly.
struct Prefixes {
    /// The one that it continues.
    chosen: usize,
    longest: usize,
}

impl Index {
    /// The latest `most` calls that no other has followed, in order.
    pub fn open_ends(self, most: usize) -> Vec<usize> {
        let skipped = self.open_ends.len().saturating_sub(most);
        self.open_ends.into_iter().skip(skipped).collect()
    }

    pub fn step(&mut self, judge: &mut Judge, call: usize, outline: &Rc<Outline>) -> Step {
        let step = match self.best_match(judge, call, outline) {
            Some(earlier) => {
                self.open_ends.remove(&earlier.call);
                judge.step(call, outline, &earlier)
            }
            None => Step::first(call, outline.ids.len()),
        };
        self.add(judge, call, outline);
        step
    }

    pub fn add(&mut self, judge: &Judge, call: usize, outline: &Rc<Outline>) {
        let unheld = Holders { latest: None, earliest: call as u32, endings: 0 };
        self.holders.resize(judge.outlines.parser.distinct_messages(), unheld);
        if let Some(&first) = outline.history().first()
            && self.holders[first as usize].latest.is_none()
            && let Some(hash) = opening_hash(judge, call, outline)
        {
            self.openings.insert(hash, first);
        }
        for &id in outline.history() {
            self.holders[id as usize].latest = Some(call as u32);
        }
        if let Some(&last) = outline.history().last() {
            let hash = outline.ids.iter().fold(0, |hash, &id| extend_hash(hash, id));
            self.holders[last as usize].endings |= ending_bit(hash);
            self.by_prompt.insert(hash, call);
        }
        self.by_system.insert(outline.system().into(), call);
        if let Some(tools) = tools_hash(outline) {
            self.by_tools.insert(tools, call);
        }
        if let Some(text) = growth::only_text(&judge.prompt(call, outline)) {
            self.texts.add(call, &text);
        }
        self.open_ends.insert(call);
    }

    fn best_match(
        &self,
        judge: &mut Judge,
        call: usize,
        outline: &Rc<Outline>,
    ) -> Option<Candidate> {
        let holders = self.likely_holders(outline);
        let prefixes = self.prefixes(outline);
        // No other call can have more of it than the one with its youngest message.
        if let Some(prefixes) = &prefixes
            && holders.first() == Some(&prefixes.longest)
        {
            let grown = self.grown_text(judge, call, outline, Some(prefixes.chosen));
            return grown.or_else(|| judge.candidate(prefixes.chosen, outline));
        }
        let mut candidates = Vec::new();
        for holder in holders {
            let candidate = judge.candidate(holder, outline);
            candidates.extend(candidate.filter(|other| judge.follows(call, outline, other)));
        }
        let closest = candidates.into_iter().max_by_key(|other| {
            let Alignment { history_kept, keeps_last, .. } = other.alignment;
            let has_same_system = other.outline.system() == outline.system();
            (other.distinct_kept(4), keeps_last, history_kept, has_same_system, other.call)
        });
        match (prefixes, closest) {
            (Some(prefixes), Some(closest))
                if is_rewritten(judge, call, outline, &prefixes, &closest) =>
            {
                Some(closest)
            }
            (Some(prefixes), _) => judge.candidate(prefixes.chosen, outline),
            (None, Some(closest)) => Some(closest),
            (None, None) => self
                .grown_text(judge, call, outline, None)
                .or_else(|| self.summarised_call(judge, call, outline))
                .or_else(|| self.same_opening(judge, call, outline)),
        }
    }

    /// The newest messages say most about where a prompt came from, unless many calls have them.
    fn likely_holders(&self, outline: &Outline) -> Vec<usize> {
        let known = outline.history().iter().rev().filter_map(|&id| {
            let holders = self.holders.get(id as usize)?;
            Some((holders.earliest, holders.latest? as usize))
        });
        let youngest = known.clone().take(64).max_by_key(|(earliest, _)| *earliest);
        let mut calls = Vec::new();
        for (_, holder) in youngest.into_iter().chain(known) {
            if !calls.contains(&holder) {
                calls.push(holder);
            }
            if calls.len() == MAX_CANDIDATES {
                break;
            }
        }
        calls
    }

    /// It chooses the latest. But where conversations start alike and take turns, a longer one that
    /// still waits for its next call is the nearer.
    fn prefixes(&self, outline: &Outline) -> Option<Prefixes> {
        let mut found: Option<Prefixes> = None;
        let mut hash = 0;
        for (index, &id) in outline.ids.iter().enumerate() {
            hash = extend_hash(hash, id);
            let Some(holders) = self.holders.get(id as usize) else { break };
            if holders.endings & ending_bit(hash) == 0 {
                continue;
            }
            let Some(&call) = self.by_prompt.get(&hash) else { continue };
            let found = found.get_or_insert(Prefixes { chosen: call, longest: call });
            found.longest = call;
            let is_shorter = index + 1 < outline.ids.len();
            if call > found.chosen || is_shorter && self.open_ends.contains(&call) {
                found.chosen = call;
            }
        }
        found
    }

    /// The latest call, if it is later than `after`, whose only text has grown into this one's.
    fn grown_text(
        &self,
        judge: &mut Judge,
        call: usize,
        outline: &Rc<Outline>,
        after: Option<usize>,
    ) -> Option<Candidate> {
        let prompt = judge.prompt(call, outline);
        let mut calls = self.texts.fronts_of(&growth::only_text(&prompt)?);
        calls.retain(|&other| Some(other) > after);
        // The first texts of other conversations may be fronts of this one too.
        calls.sort_by_key(|other| !self.open_ends.contains(other));
        calls.into_iter().take(MAX_CANDIDATES).find_map(|other| {
            let other = judge.candidate(other, outline)?;
            let before = judge.prompt(other.call, &other.outline);
            growth::has_grown_history(&before, &prompt).then_some(other)
        })
    }

    /// The latest call that opened with the same words, though with another speaker or picture.
    fn same_opening(
        &self,
        judge: &mut Judge,
        call: usize,
        outline: &Rc<Outline>,
    ) -> Option<Candidate> {
        let opening = self.openings.get(&opening_hash(judge, call, outline)?)?;
        let other = judge.candidate(self.holders[*opening as usize].latest? as usize, outline)?;
        let is_alike = other.outline.system() == outline.system()
            && other.outline.history().len() <= outline.history().len();
        is_alike.then_some(other)
    }

    /// With no message in common, only a summary ties a prompt to the latest call of its agent. An
    /// agent is known by its system prompt, or else by its tools.
    fn summarised_call(
        &self,
        judge: &mut Judge,
        call: usize,
        outline: &Rc<Outline>,
    ) -> Option<Candidate> {
        let same_system = self.by_system.get(outline.system());
        let latest = same_system.or_else(|| self.by_tools.get(&tools_hash(outline)?))?;
        let latest = judge.candidate(*latest, outline)?;
        let summary = judge.summary(call, outline, &latest)?;
        let is_known_agent = same_system.is_some() && outline.system_len > 0;
        let had_history = latest.outline.history().len() > 1;
        (is_known_agent || summary.is_declared && had_history).then_some(latest)
    }
}

/// A trim or an edit may leave a conversation's first messages in place, and those are an early
/// call's prompt. So `closest` counts if it explains more than that call does.
fn is_rewritten(
    judge: &mut Judge,
    call: usize,
    outline: &Rc<Outline>,
    prefixes: &Prefixes,
    closest: &Candidate,
) -> bool {
    if closest.alignment.only_adds() {
        return false;
    }
    let (Some(chosen), Some(longest)) =
        (judge.outline(prefixes.chosen), judge.outline(prefixes.longest))
    else {
        return true;
    };
    let more_kept = closest.alignment.history_kept.saturating_sub(longest.history().len());
    if prefixes.chosen > closest.call && (more_kept <= 2 || is_one_turn(outline, chosen.ids.len()))
    {
        return false;
    }
    // Another branch, or a side call that quoted the history, has the prefix's answer too.
    let is_detour = !closest.alignment.keeps_last || closest.outline.system() != outline.system();
    !(is_detour && more_kept <= 1) || judge.summary(call, outline, closest).is_some()
}

/// Whether the messages from `start` on are one answer and what came in reply to it.
fn is_one_turn(outline: &Outline, start: usize) -> bool {
    let is_answer = |index: &usize| outline.identity(*index).role == Role::Assistant;
    let mut rest = (start..outline.ids.len()).peekable();
    rest.peek().is_none_or(is_answer) && !rest.skip_while(is_answer).any(|index| is_answer(&index))
}

/// The hash of the text of the history's first message, if that has any.
fn opening_hash(judge: &Judge, call: usize, outline: &Rc<Outline>) -> Option<u64> {
    outline.history().first()?;
    let message = judge.prompt(call, outline).unlabelled(outline.system_len);
    let hash = |hash: Option<u64>, text: &str| {
        Some(XxHash3_64::oneshot_with_seed(hash.unwrap_or(0), text.as_bytes()))
    };
    message.texts().fold(None, hash)
}

fn tools_hash(outline: &Outline) -> Option<u64> {
    outline.settings.iter().find(|member| member.key() == "tools").map(|member| member.hash)
}

fn extend_hash(hash: u64, id: MessageId) -> u64 {
    (hash.rotate_left(23) ^ (u64::from(id) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn ending_bit(hash: u64) -> u64 {
    1 << (hash >> 58)
}
