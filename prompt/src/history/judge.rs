//! Naming the relation between two calls, on no more than the evidence.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::{Alignment, Bodies, Fate, Relation, Step};
use crate::prompt::{Message, MessageId, Outline, Parser, Unread, answer};

/// Outlines beyond this many messages in all are forgotten, and read again if they are needed.
const CACHED_MESSAGES: usize = 1 << 20;
/// How many calls back the writer of a summary is looked for.
const WRITER_REACH: usize = 32;
/// A shorter answer could be in a summary by chance.
const MIN_SUMMARY: usize = 20;
/// How frameworks introduce a summary, as opposed to how users ask for one.
const SUMMARY_OPENINGS: [&str; 9] = [
    "is a summary of",
    "summary so far",
    "conversation summary",
    "summary of earlier",
    "summary of previous",
    "summary of the conversation",
    "<summary>",
    "continued from a previous conversation",
    "was compacted",
];

pub struct Judge<'a> {
    bodies: &'a mut dyn Bodies,
    pub parser: Parser,
    outlines: HashMap<usize, Rc<Outline>>,
    /// The cached calls, oldest first, and the total of their messages.
    cached: VecDeque<usize>,
    cached_messages: usize,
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
        let (old, new, kept) =
            (history(&self.outline), history(later), self.alignment.history_kept);
        let is_tail = self.alignment.keeps_last
            && self.alignment.gap.as_ref().is_some_and(|gap| gap.is_empty() || kept > 1);
        let is_anchored = is_tail || old.first() == new.first();
        kept > 0
            && (is_anchored || 2 * kept >= old.len().min(new.len()) && self.distinct_kept(3) == 3)
    }

    /// How many different messages of its history were kept, counting no further than `most`.
    pub fn distinct_kept(&self, most: usize) -> usize {
        let runs = self.alignment.runs.iter().filter(|(fate, ..)| *fate == Fate::Kept);
        let mut seen = HashSet::default();
        for index in runs
            .flat_map(|(_, old, _)| old.clone())
            .filter(|&index| index >= self.outline.system_len)
        {
            if seen.insert(self.outline.ids[index]) && seen.len() == most {
                break;
            }
        }
        seen.len()
    }

    /// Whether all of its history is still there at the front, whatever the system prompt.
    pub fn is_extended_by(&self, later: &Outline) -> bool {
        history(later).starts_with(history(&self.outline))
    }
}

pub fn system(outline: &Outline) -> &[MessageId] {
    &outline.ids[..outline.system_len]
}

pub fn history(outline: &Outline) -> &[MessageId] {
    &outline.ids[outline.system_len..]
}

impl<'a> Judge<'a> {
    pub fn new(bodies: &'a mut dyn Bodies) -> Self {
        Self {
            bodies,
            parser: Parser::default(),
            outlines: HashMap::default(),
            cached: VecDeque::new(),
            cached_messages: 0,
        }
    }

    pub fn outline(&mut self, call: usize) -> Result<Rc<Outline>, Unread> {
        if let Some(outline) = self.outlines.get(&call) {
            return Ok(outline.clone());
        }
        let outline =
            Rc::new(self.parser.outline(self.bodies.request(call).ok_or(Unread::Unknown)?)?);
        while self.cached_messages > CACHED_MESSAGES
            && let Some(oldest) =
                self.cached.pop_front().and_then(|oldest| self.outlines.remove(&oldest))
        {
            self.cached_messages -= oldest.weight();
        }
        self.cached_messages += outline.weight();
        self.cached.push_back(call);
        self.outlines.insert(call, outline.clone());
        Ok(outline)
    }

    pub fn candidate(&mut self, call: usize, later: &Outline) -> Option<Candidate> {
        let outline = self.outline(call).ok()?;
        Some(Candidate { call, alignment: Alignment::new(&outline, later), outline })
    }

    /// Whether `call` can be shown to go on from `earlier`, by their messages or by a summary.
    pub fn follows(&mut self, call: usize, outline: &Outline, earlier: &Candidate) -> bool {
        let is_same_agent =
            earlier.alignment.history_kept > 0 || system(&earlier.outline) == system(outline);
        earlier.shares_history(outline)
            || is_same_agent && self.summary(call, outline, earlier).is_some()
    }

    /// Whether the prompt of `call` is that of `earlier`, followed by its answer.
    pub fn holds_answer(&mut self, call: usize, earlier: usize) -> bool {
        let (Ok(outline), Ok(before)) = (self.outline(call), self.outline(earlier)) else {
            return false;
        };
        let next = outline.system_len + history(&before).len();
        next < outline.ids.len()
            && history(&outline).starts_with(history(&before))
            && self
                .bodies
                .response(earlier)
                .and_then(|response| answer(&response).into_iter().next())
                .is_some_and(|said| {
                    let message = self.message(call, &outline, next);
                    message.role == "assistant" && message.text() == said.text()
                })
    }

    /// The step of `call`, with its stream left for the caller to set.
    pub fn step(&mut self, call: usize, outline: &Outline, earlier: &Candidate) -> Step {
        let alignment = &earlier.alignment;
        let mut step = Step {
            previous: Some(earlier.call),
            counts: alignment.counts(),
            ..Step::alone(call, Relation::Edited, 0)
        };
        if alignment.only_adds() {
            step.relation = Relation::Continues;
        } else if let Some(writer) = self.summary(call, outline, earlier) {
            (step.relation, step.summary_by) = (Relation::Summarised, writer);
        } else if let Some(gap) = &alignment.gap {
            // With nothing kept, only a turn that is already under way shows that it is the same
            // conversation with less of it.
            let is_under_way = |judge: &mut Self| {
                (gap.start..outline.ids.len())
                    .take(4)
                    .any(|index| judge.message(call, outline, index).role != "user")
            };
            if gap.is_empty() && alignment.keeps_last
                || alignment.history_kept == 0 && is_under_way(self)
            {
                step.relation = Relation::Trimmed;
            }
        }
        step
    }

    /// `Some` if history was replaced by a summary, with the call that wrote it if that shows.
    fn summary(
        &mut self,
        call: usize,
        outline: &Outline,
        earlier: &Candidate,
    ) -> Option<Option<usize>> {
        let Alignment { runs, gap, keeps_last, .. } = &earlier.alignment;
        let new_system = runs
            .iter()
            .filter(|(fate, ..)| *fate != Fate::Kept)
            .flat_map(|(.., new)| new.clone())
            .take_while(|&index| index < outline.system_len);
        // A short history may be replaced by as many messages, which looks like an edit of its front.
        let front = (history(outline).first() != history(&earlier.outline).first())
            .then_some(outline.system_len..outline.ids.len().min(outline.system_len + 1));
        let is_shorter = gap.is_some() && earlier.alignment.counts().dropped > 0;
        for index in gap.clone().or(front)?.chain(new_system.filter(|_| is_shorter)) {
            let message = self.message(call, outline, index);
            let text = message.text();
            // A summariser's prompt may quote an old summary, but not on its first line.
            let first_line = text[..text.floor_char_boundary(200)]
                .trim_start()
                .lines()
                .next()
                .unwrap_or_default();
            let opening = if message.role == "system" { &text } else { first_line }.to_lowercase();
            let old_system = (0..earlier.outline.system_len).filter(|_| message.role == "system");
            let old_system: String = old_system
                .map(|index| {
                    self.message(earlier.call, &earlier.outline, index).text().to_lowercase()
                })
                .collect();
            let says = |words: &str| opening.contains(words) && !old_system.contains(words);
            // Such words after old history, in place of the newest, are a user's on another branch.
            let replaces_old = *keeps_last || earlier.alignment.history_kept == 0;
            let says_so = replaces_old && SUMMARY_OPENINGS.iter().any(|words| says(words))
                || *keeps_last && is_shorter && says("summary");
            // An answer that comes back as the assistant's turn is only the conversation going on.
            if message.role == "tool"
                || !(says_so
                    || message.is_marked_summary
                    || gap.is_some() && message.role != "assistant")
            {
                continue;
            }
            // Unless the message says what it is, the answer must be most of it: a prompt that
            // quotes the history holds old answers too.
            let least = if says_so || message.is_marked_summary {
                0
            } else {
                text.len().saturating_sub(old_system.len()) / 2
            };
            let writers = self.quoted_calls(call, earlier.call, &text, least.max(MIN_SUMMARY));
            if says_so || message.is_marked_summary || !writers.is_empty() {
                return Some(writers.first().copied().filter(|_| writers.len() == 1));
            }
        }
        None
    }

    /// The calls with an answer of at least `least` bytes in `text`: those since `previous`, or else
    /// that one and the one before.
    fn quoted_calls(
        &mut self,
        call: usize,
        previous: usize,
        text: &str,
        least: usize,
    ) -> Vec<usize> {
        let mut quoted = |calls: std::ops::Range<usize>| {
            let is_quoted = |other: &usize| {
                let said = self
                    .bodies
                    .response(*other)
                    .map(|response| answer(&response))
                    .unwrap_or_default();
                let mut blocks = said
                    .iter()
                    .flat_map(|message| &message.blocks)
                    .filter(|block| block.kind == "text");
                blocks.any(|block| {
                    block.text.trim().len() >= least && text.contains(block.text.trim())
                })
            };
            calls.filter(is_quoted).collect::<Vec<_>>()
        };
        let oldest = call.saturating_sub(WRITER_REACH);
        let since = (previous + 1).clamp(oldest, call);
        Some(quoted(since..call))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| quoted(since.saturating_sub(2).max(oldest)..since))
    }

    fn message(&mut self, call: usize, outline: &Outline, index: usize) -> Message {
        self.bodies.request(call).map(|text| outline.message(index, text)).unwrap_or_default()
    }
}
