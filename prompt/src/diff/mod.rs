//! What changed between two prompts.

mod lines;

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use serde::Serialize;

pub use lines::Line;

use crate::history::{Alignment, Counts, Fate, Stretch};
use crate::json::quoted;
use crate::{Block, Json, Message, Prompt, Setting};

/// The differences between two prompts of the same [`Parser`](crate::Parser).
pub struct Diff<'a> {
    before: &'a Prompt<'a>,
    after: &'a Prompt<'a>,
    counts: Counts,
    settings: Vec<Change>,
    /// Each is one change.
    messages: Vec<Stretch>,
    detail: Detail,
}

/// How much text the changes hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Long messages are cut short, and messages dropped together are one change.
    Brief,
    /// All of it.
    Full,
}

/// One parameter, tool or message that differs, or a run of messages that do not.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    /// What became of it.
    pub fate: Fate,
    /// Where it is: in the later prompt, unless it was dropped.
    pub path: String,
    /// A message's role, a tool's name, or for a run of messages their number.
    pub title: String,
    /// Its text, or just the lines around what changed.
    pub lines: Vec<Line>,
}

impl<'a> Diff<'a> {
    /// Lines the two up. Messages are decoded only as [`changes`](Self::changes) reaches them.
    pub fn new(before: &'a Prompt<'a>, after: &'a Prompt<'a>, detail: Detail) -> Self {
        let alignment = Alignment::new(&before.outline, &after.outline);
        let mut diff = Self {
            before,
            after,
            counts: alignment.counts(),
            settings: setting_changes(before, after),
            messages: Vec::new(),
            detail,
        };
        for stretch in alignment.stretches {
            diff.add(stretch);
        }
        diff
    }

    /// What became of the messages. Those that a model reads alike count as kept.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// How many [`changes`](Self::changes) there are.
    pub fn change_count(&self) -> usize {
        self.settings.len() + self.messages.len()
    }

    /// Parameters, then tools, then messages, from the change numbered `from` on.
    pub fn changes(&self, from: usize) -> impl Iterator<Item = Change> {
        (from..self.change_count()).map(|index| {
            let mut change = match self.settings.get(index) {
                Some(change) => change.clone(),
                None => self.message_change(&self.messages[index - self.settings.len()]),
            };
            if self.detail == Detail::Brief {
                lines::abridge(&mut change.lines);
            }
            change
        })
    }

    fn add(&mut self, Stretch { fate, old, new }: Stretch) {
        if fate == Fate::Dropped && self.detail == Detail::Brief {
            return self.messages.push(Stretch { fate, old, new });
        }
        let nth = |range: &Range<usize>, nth: usize| match range.is_empty() {
            true => range.clone(),
            false => range.start + nth..range.start + nth + 1,
        };
        for index in 0..old.len().max(new.len()) {
            let mut one = Stretch { fate, old: nth(&old, index), new: nth(&new, index) };
            if fate == Fate::Kept
                && self.before.outline.identity(one.old.start).spelling
                    != self.after.outline.identity(one.new.start).spelling
            {
                one.fate = Fate::Respelled;
            }
            match self.messages.last_mut() {
                Some(last) if last.fate == Fate::Kept && one.fate == Fate::Kept => {
                    last.old.end = one.old.end;
                    last.new.end = one.new.end;
                }
                _ => self.messages.push(one),
            }
        }
    }

    fn message_change(&self, Stretch { fate, old, new }: &Stretch) -> Change {
        let mut fate = *fate;
        let path =
            if new.is_empty() { self.before.path(old.start) } else { self.after.path(new.start) };
        if fate == Fate::Kept || fate == Fate::Dropped && self.detail == Detail::Brief {
            let title = format!("{} message{}", old.len(), if old.len() == 1 { "" } else { "s" });
            let lines = if fate == Fate::Kept { Vec::new() } else { self.list_dropped(old) };
            return Change { fate, path, title, lines };
        }
        let old_at = old.clone().next();
        let new_at = new.clone().next();
        let old = old_at.map(|index| self.before.message(index));
        let new = new_at.map(|index| self.after.message(index));
        let mut roles: Vec<_> = old.iter().chain(&new).map(|message| &*message.role).collect();
        roles.dedup();
        let mut lines = lines::between(old.as_ref().map(render), new.as_ref().map(render));
        let pair = old.as_ref().zip(new.as_ref());
        if fate == Fate::Respelled && pair.is_some_and(|(old, new)| has_reordered_keys(old, new)) {
            fate = Fate::Reordered;
        } else if fate == Fate::Respelled || lines.is_empty() {
            let old = old_at.map(|index| spell_out(&self.before.unlabelled(index)));
            let new = new_at.map(|index| spell_out(&self.after.unlabelled(index)));
            lines = lines::between(old, new);
        }
        Change { fate, path, title: roles.join(" → "), lines }
    }

    fn list_dropped(&self, dropped: &Range<usize>) -> Vec<Line> {
        let mut lines = Vec::new();
        for index in dropped.clone().take(lines::BRIEF_LINES / 2) {
            let message = self.before.message(index);
            let text = render(&message);
            let end = text.floor_char_boundary(100);
            let more = if end < text.len() { "…" } else { "" };
            let text = format!("{}: {}{more}", message.role, text[..end].replace('\n', " "));
            lines.push(Line { sign: '-', text });
        }
        if dropped.len() > lines.len() {
            lines.push(Line::context("…"));
        }
        lines
    }
}

fn has_reordered_keys(old: &Message, new: &Message) -> bool {
    let is_reordered = |(old, new): (&Block, &Block)| {
        old.reads_like(new) && old.spelling() != new.spelling() && old.shown() != new.shown()
    };
    old.blocks.iter().zip(&new.blocks).any(is_reordered)
}

fn setting_changes(before: &Prompt, after: &Prompt) -> Vec<Change> {
    let old = before.settings();
    let new = after.settings();
    let mut changes = Vec::new();
    for (old, new) in pair_by_name(&old.parameters, &new.parameters) {
        if let Some(change) = setting_change(old, new) {
            changes.push(Change { path: change.title, title: "parameter".into(), ..change });
        }
    }
    // A log line may name the model beside its request.
    let models = [before, after].map(|prompt| quoted(prompt.outline.model()));
    if models[0] != models[1] && !changes.iter().any(|change| change.path.contains("model")) {
        let [old, new] = models.map(Some);
        let lines = lines::between(old, new);
        let title = "parameter".into();
        changes.insert(0, Change { fate: Fate::Changed, path: "model".into(), title, lines });
    }

    let pairs = pair_by_name(&old.tools, &new.tools);
    let mut both: Vec<_> = pairs.iter().filter_map(|&(old, new)| old.zip(new)).collect();
    changes.extend(pairs.into_iter().filter_map(|(old, new)| setting_change(old, new)));
    let names = |pairs: &[(&Setting, &Setting)]| {
        pairs.iter().map(|(tool, _)| &*tool.name).collect::<Vec<_>>().join("\n")
    };
    let new_order = names(&both);
    both.sort_by_key(|(tool, _)| old.tools.element_offset(tool));
    if names(&both) != new_order {
        let lines = lines::between(Some(names(&both)), Some(new_order));
        let title = "the order of the tools".into();
        changes.push(Change { fate: Fate::Reordered, path: "tools".into(), title, lines });
    }
    changes
}

/// It is titled with the setting's name.
fn setting_change(old: Option<&Setting>, new: Option<&Setting>) -> Option<Change> {
    let fate = match (old, new) {
        (None, _) => Fate::Added,
        (_, None) => Fate::Dropped,
        (Some(old), Some(new)) if old.json == new.json || old.spelling() == new.spelling() => {
            return None;
        }
        (Some(old), Some(new)) if old.meaning() == new.meaning() => Fate::Reordered,
        _ => Fate::Changed,
    };
    let lines = lines::between(old.map(Setting::pretty), new.map(Setting::pretty));
    Some(Change { fate, path: "tools".into(), title: new.or(old)?.name.clone(), lines })
}

/// Each of `new` with its namesake in `old`, and then those that only `old` has.
pub(crate) fn pair_by_name<'a>(
    old: &'a [Setting],
    new: &'a [Setting],
) -> Vec<(Option<&'a Setting>, Option<&'a Setting>)> {
    let mut unpaired = HashMap::<&str, VecDeque<usize>>::default();
    for (index, setting) in old.iter().enumerate() {
        unpaired.entry(&setting.name).or_default().push_back(index);
    }
    let mut pairs = Vec::new();
    for setting in new {
        let namesake = unpaired.get_mut(&*setting.name).and_then(VecDeque::pop_front);
        pairs.push((namesake.map(|index| &old[index]), Some(setting)));
    }
    let mut dropped: Vec<_> = unpaired.into_values().flatten().collect();
    dropped.sort_unstable();
    pairs.extend(dropped.into_iter().map(|index| (Some(&old[index]), None)));
    pairs
}

fn render(message: &Message) -> String {
    message.blocks.iter().map(render_block).collect::<Vec<_>>().join("\n")
}

fn render_block(block: &Block) -> String {
    let Block { kind, name, call_id, text, .. } = block;
    let id = if call_id.is_empty() { String::new() } else { format!(" {call_id}") };
    if block.is_call() {
        let word = if kind == "tool_call" { "call" } else { "invalid call" };
        return format!("[{word}{id}] {name}({text})");
    } else if kind == "text" {
        return text.clone();
    } else if !block.is_result() {
        return format!("[{kind}] {text}");
    }
    let word = kind.trim_start_matches("tool_");
    let call = match &block.call_arguments {
        Some(arguments) if arguments.len() <= 60 => format!(" {name}({arguments})"),
        _ if name.is_empty() => String::new(),
        _ => format!(" {name}"),
    };
    let label =
        if call.is_empty() && id.is_empty() { word.into() } else { format!("{word} of{call}{id}") };
    format!("[{label}]\n{text}")
}

/// All that is known of a message, for a difference that its usual form does not show.
fn spell_out(message: &Message) -> String {
    let line = |block: &Block| {
        let [kind, name, call_id, form] = block.labels();
        let text = quoted(&block.text);
        let text = if form == "json" && Json::new(block.text.as_bytes()).is_valid() {
            &block.text
        } else {
            &text
        };
        let words = [&*block.path, kind, name, call_id].into_iter().filter(|word| !word.is_empty());
        let note = if form == "escaped" { " (not UTF-8)" } else { "" };
        format!("{}: {text}{note}", words.collect::<Vec<_>>().join(" "))
    };
    let mut lines = vec![format!("role: {}", message.role)];
    lines.extend(message.blocks.iter().chain(&message.bookkeeping).map(line));
    lines.join("\n")
}
