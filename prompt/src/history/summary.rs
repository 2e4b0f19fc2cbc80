//! Telling a summary from any other rewrite.

use std::ops::Range;
use std::rc::Rc;

use super::Fate;
use super::judge::{Candidate, Judge};
use crate::request::Role;
use crate::{Outline, Prompt};

/// How many calls back the writer of a summary is looked for.
const WRITER_REACH: usize = 32;
/// A shorter answer could be in a summary by chance.
const MIN_ANSWER: usize = 20;
/// After kept messages of the user's, a shorter one that speaks of a summary is asking for one.
const MIN_LATE_SUMMARY: usize = 100;
/// How many new messages, after the system prompt, may be the summary.
const MAX_SUSPECTS: usize = 4;
/// How frameworks introduce a summary, as opposed to how users ask for one.
const OPENINGS: [&str; 10] = [
    "is a summary of",
    "produced a summary of",
    "summary so far",
    "conversation summary",
    "summary of earlier",
    "summary of previous",
    "summary of the conversation",
    "<summary>",
    "continued from a previous conversation",
    "was compacted",
];

pub struct Summary {
    /// The call that wrote it, if that shows.
    pub writer: Option<usize>,
    /// The message says what it is, or is marked so.
    pub is_declared: bool,
}

/// How the earlier history fared, which decides how much a message must prove.
struct Loss {
    /// The newest message is still there, so what is new before it took the place of old ones.
    keeps_last: bool,
    keeps_nothing: bool,
    /// The user's messages are there, and none of the answers.
    keeps_only_questions: bool,
    is_shorter: bool,
    /// The earlier system prompt, in lower case. What that said already is no news.
    old_system: String,
}

impl Judge<'_, '_> {
    /// The summary that took the place of history of `earlier`, if one did.
    pub fn summary(
        &mut self,
        call: usize,
        outline: &Rc<Outline>,
        earlier: &Candidate,
    ) -> Option<Summary> {
        if let Some(index) = outline.compaction()
            && !earlier.outline.ids.contains(&outline.ids[index])
        {
            return Some(Summary { writer: None, is_declared: true });
        } else if earlier.alignment.only_adds() {
            return None;
        }
        let before = self.prompt(earlier.call, &earlier.outline);
        let after = self.prompt(call, outline);
        let mut loss = Loss::new(earlier);
        let suspects = suspects(outline, earlier, &loss);
        if suspects.iter().any(|&index| outline.identity(index).role == Role::System) {
            loss.old_system = lower_case(&before, 0..earlier.outline.system_len);
        }
        for index in suspects {
            let message = after.unlabelled(index);
            let is_system = message.role == "system";
            let is_declared = message.is_marked_summary
                || message.role != "tool"
                    && message.texts().any(|text| loss.declares(text, is_system));
            // An answer that comes back as the assistant's turn is only the conversation going on,
            // unless a side call gave it, or the last question asked for a summary.
            let mut calls = earlier.call.saturating_sub(1)..call;
            if message.role == "assistant" && !is_declared {
                let last = before.len().saturating_sub(1)..before.len();
                let was_asked = loss.keeps_nothing
                    && index > outline.system_len
                    && lower_case(&before, last).contains("summar");
                calls.start = earlier.call + usize::from(!was_asked);
            }
            let is_in_place = earlier.alignment.gap.is_some() || loss.keeps_only_questions;
            if !is_declared && (message.role == "tool" || !is_in_place) {
                continue;
            }
            // Unless the message says what it is, the answer must be most of it: a prompt that
            // quotes the history holds old answers too.
            let old_len = if is_system { loss.old_system.len() } else { 0 };
            let is_enough = |text: &str, answer: &str| {
                is_declared || answer.len() >= text.len().saturating_sub(old_len) / 2
            };
            let texts: Vec<_> = message.texts().collect();
            let mut writers = self.quoted(earlier.call + 1..calls.end, call, &texts, is_enough);
            if writers.is_empty() {
                writers = self.quoted(calls.start..earlier.call + 1, call, &texts, is_enough);
            }
            if is_declared || !writers.is_empty() {
                let writer = if let [only] = writers[..] { Some(only) } else { None };
                return Some(Summary { writer, is_declared });
            }
        }
        None
    }

    /// Those of `calls` that gave an answer which is in one of `texts`.
    fn quoted(
        &mut self,
        calls: Range<usize>,
        later: usize,
        texts: &[&str],
        is_enough: impl Fn(&str, &str) -> bool,
    ) -> Vec<usize> {
        let mut writers = Vec::new();
        if texts.iter().all(|text| text.len() < MIN_ANSWER) {
            return writers;
        }
        for call in calls.start.max(later.saturating_sub(WRITER_REACH))..calls.end {
            let messages = self.response(call).unwrap_or_default().messages();
            let mut answers = messages.iter().flat_map(|message| message.texts()).map(summary_in);
            let is_quoted = |answer: &str| {
                answer.len() >= MIN_ANSWER
                    && texts.iter().any(|text| is_enough(text, answer) && text.contains(answer))
            };
            if answers.any(is_quoted) {
                writers.push(call);
            }
        }
        writers
    }
}

impl Loss {
    fn new(earlier: &Candidate) -> Self {
        let alignment = &earlier.alignment;
        let role = |index| earlier.outline.identity(index).role;
        let had_answers =
            (0..earlier.outline.ids.len()).any(|index| role(index) == Role::Assistant);
        let is_question = |index| matches!(role(index), Role::User | Role::System);
        let keeps_only_questions = had_answers && earlier.kept().all(is_question);
        Self {
            keeps_last: alignment.keeps_last,
            keeps_nothing: alignment.history_kept == 0,
            keeps_only_questions,
            is_shorter: alignment.counts().dropped > 0
                && (alignment.gap.is_some() || keeps_only_questions),
            old_system: String::new(),
        }
    }

    /// Whether a text says that it is a summary.
    fn declares(&self, text: &str, is_system: bool) -> bool {
        // A summariser's prompt may quote an old summary, but not on its first line.
        let start = after_reminders(text);
        let first_line = start[..start.floor_char_boundary(200)].lines().next().unwrap_or_default();
        let opening = if is_system { text } else { first_line }.to_lowercase();
        let says = |words: &str| {
            opening.contains(words) && !(is_system && self.old_system.contains(words))
        };
        // Such words after old history, in place of the newest, are a user's on another branch.
        let replaces_old = self.keeps_last
            || self.keeps_nothing
            || self.keeps_only_questions && text.len() >= MIN_LATE_SUMMARY;
        replaces_old && OPENINGS.iter().any(|words| says(words))
            || self.keeps_last && self.is_shorter && says("summary")
    }
}

/// The indexes of the later messages that may be a summary.
fn suspects(later: &Outline, earlier: &Candidate, loss: &Loss) -> Vec<usize> {
    let stretches = earlier.alignment.stretches.iter();
    let new = stretches.filter(|stretch| stretch.fate != Fate::Kept);
    let new = new.flat_map(|stretch| stretch.new.clone());
    let history = new.clone().filter(|&index| index >= later.system_len);
    let mut suspects: Vec<_> = match earlier.alignment.gap.clone() {
        _ if loss.keeps_only_questions => history.take(MAX_SUSPECTS).collect(),
        Some(gap) => gap.collect(),
        // A short history may be replaced by as many messages, which looks like an edit of its front.
        None => history.take_while(|&index| index == later.system_len).collect(),
    };
    if loss.is_shorter {
        suspects.extend(new.take_while(|&index| index < later.system_len));
    }
    suspects
}

/// Agents put notes of their own before a user's text.
fn after_reminders(mut text: &str) -> &str {
    while text.trim_start().starts_with("<system-reminder>")
        && let Some((_, rest)) = text.split_once("</system-reminder>")
    {
        text = rest;
    }
    text.trim_start()
}

/// A summariser may be told to think first, and to put the summary in tags.
fn summary_in(answer: &str) -> &str {
    let tagged = answer.split_once("<summary>").and_then(|(_, rest)| rest.split_once("</summary>"));
    tagged.map_or(answer, |(summary, _)| summary).trim()
}

fn lower_case(prompt: &Prompt, messages: Range<usize>) -> String {
    let mut text = String::new();
    for index in messages {
        text.extend(prompt.unlabelled(index).texts());
    }
    text.to_lowercase()
}
