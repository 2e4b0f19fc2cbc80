//! What changed between two prompts, and where a provider's cache stops matching.

use std::time::Duration;

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use crate::Json;
use crate::history::{Alignment, Counts, Fate, Run};
use crate::prompt::{Message, Prompt};

/// How much of a long line is shown before its first difference, in bytes.
const LINE_CONTEXT: usize = 160;
/// A brief change has so many lines of each sign, of so many bytes.
const BRIEF_LINES: usize = 16;
const BRIEF_WIDTH: usize = 600;

/// The differences between two prompts of the same [`Parser`](crate::prompt::Parser).
pub struct Diff<'a> {
    before: &'a Prompt,
    after: &'a Prompt,
    alignment: Alignment,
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

/// A line of a [`Change`].
#[derive(Clone, Debug, Serialize)]
pub struct Line {
    /// `-`, `+`, or a space for context.
    pub sign: char,
    /// Without its line feed.
    pub text: String,
}

/// The first place where the earlier prompt stops being a prefix of the later one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Break {
    /// Such as `system[0].text`.
    pub path: String,
    /// How many characters of the text there are still the same.
    pub offset: usize,
    /// How many messages of the later prompt lie at or after it.
    pub messages_after: usize,
    /// The bytes that those messages, and any tools from there on, are written in.
    pub bytes_after: usize,
    /// The same for the whole later prompt.
    pub bytes: usize,
}

impl<'a> Diff<'a> {
    /// Lines the two up. Messages are decoded only as [`changes`](Self::changes) reaches them.
    pub fn new(before: &'a Prompt, after: &'a Prompt, detail: Detail) -> Self {
        Self { before, after, detail, alignment: Alignment::new(&before.outline, &after.outline) }
    }

    /// What became of the messages.
    pub fn counts(&self) -> Counts {
        self.alignment.counts()
    }

    /// How many [`changes`](Self::changes) there are.
    pub fn change_count(&self) -> usize {
        self.setting_changes().count()
            + self.alignment.runs.iter().map(|run| self.changes_in(run)).sum::<usize>()
    }

    /// Parameters, then tools, then messages.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let messages = self.alignment.runs.iter().flat_map(move |run| {
            (0..self.changes_in(run)).map(move |nth| self.message_change(run, nth))
        });
        self.setting_changes().chain(messages).map(|mut change| {
            if self.detail == Detail::Brief {
                change.abridge();
            }
            change
        })
    }

    fn setting_changes(&self) -> impl Iterator<Item = Change> {
        let (before, after) = (self.before, self.after);
        let parameters = named_changes(&before.parameters, &after.parameters).map(|change| {
            Change { path: change.title.clone(), title: "parameter".into(), ..change }
        });
        parameters.chain(
            named_changes(&before.tools, &after.tools)
                .map(|change| Change { path: "tools".into(), ..change }),
        )
    }

    fn is_one_change(&self, fate: Fate) -> bool {
        fate == Fate::Kept || fate == Fate::Dropped && self.detail == Detail::Brief
    }

    fn changes_in(&self, (fate, old, new): &Run) -> usize {
        if self.is_one_change(*fate) { 1 } else { old.len().max(new.len()) }
    }

    fn message_change(&self, (fate, old, new): &Run, nth: usize) -> Change {
        let (fate, before, after) = (*fate, self.before, self.after);
        let path = if new.is_empty() {
            before.outline.path(old.start + nth)
        } else {
            after.outline.path(new.start + nth)
        };
        if self.is_one_change(fate) {
            let listed = old
                .clone()
                .take(if fate == Fate::Kept { 0 } else { BRIEF_LINES / 2 })
                .map(|index| before.message(index))
                .map(|message| {
                    let text = render(&message);
                    Line {
                        sign: '-',
                        text: format!(
                            "{}: {}",
                            message.role,
                            text[..text.floor_char_boundary(100)].replace('\n', " ")
                        ),
                    }
                });
            let mut lines: Vec<_> = listed.collect();
            lines.extend(
                (fate == Fate::Dropped && old.len() > lines.len())
                    .then(|| Line { sign: ' ', text: "…".into() }),
            );
            return Change {
                fate,
                path,
                title: format!("{} message{}", old.len(), if old.len() == 1 { "" } else { "s" }),
                lines,
            };
        }
        let (old, new) = (
            old.clone().nth(nth).map(|index| before.message(index)),
            new.clone().nth(nth).map(|index| after.message(index)),
        );
        let mut roles: Vec<_> =
            [&old, &new].into_iter().flatten().map(|message| &*message.role).collect();
        roles.dedup();
        Change {
            fate,
            path,
            title: roles.join(" → "),
            lines: lines(old.as_ref().map(render).as_deref(), new.as_ref().map(render).as_deref()),
        }
    }

    /// `None` if the later prompt only adds to the earlier one. Providers cache per model, and in
    /// the order tools, system prompt, messages.
    pub fn cache_break(&self) -> Option<Break> {
        let (before, after) = (self.before, self.after);
        let messages = after.outline.ids.len();
        let bytes_from = |tool: usize, message: usize| {
            after.tools[tool..].iter().map(|(_, json)| json.len()).sum::<usize>()
                + (message..messages).map(|index| after.outline.range(index).len()).sum::<usize>()
        };
        let at = |path, offset, tool, message| Break {
            path,
            offset,
            messages_after: messages - message,
            bytes_after: bytes_from(tool, message),
            bytes: bytes_from(0, 0),
        };

        let model = |prompt: &'a Prompt| prompt.parameters.iter().find(|(key, _)| key == "model");
        if model(before) != model(after) {
            return Some(at("model".into(), 0, 0, 0));
        }
        if before.tools != after.tools {
            let index =
                before.tools.iter().zip(&after.tools).take_while(|(old, new)| old == new).count();
            let json = |prompt: &'a Prompt| {
                prompt
                    .tools
                    .get(index)
                    .map(|(_, json)| Json::new(json.as_bytes()))
                    .unwrap_or_default()
            };
            return Some(at(
                format!("tools[{index}]{}", differing_path(json(before), json(after), 16)),
                0,
                index,
                0,
            ));
        }
        let index = before
            .outline
            .ids
            .iter()
            .zip(&after.outline.ids)
            .take_while(|(old, new)| old == new)
            .count();
        if index == before.outline.ids.len() {
            return None;
        } else if index == messages {
            return Some(at(before.outline.path(index), 0, after.tools.len(), index));
        }
        let (old, new) = (before.message(index), after.message(index));
        let block =
            old.blocks.iter().zip(&new.blocks).take_while(|(old, new)| old.reads_like(new)).count();
        let (path, shared) = match (old.blocks.get(block), new.blocks.get(block)) {
            _ if old.role != new.role => ("", ""),
            (Some(old), Some(new)) => (&*new.path, &new.text[..common_front(&old.text, &new.text)]),
            (old, new) => (new.or(old).map_or("", |block| &*block.path), ""),
        };
        let mut found =
            at(after.outline.path(index) + path, shared.chars().count(), after.tools.len(), index);
        found.bytes_after = found.bytes_after.saturating_sub(
            shared.len() + new.blocks[..block].iter().map(|block| block.text.len()).sum::<usize>(),
        );
        Some(found)
    }
}

fn common_front(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

/// The path to the first difference between two canonical values.
fn differing_path(old: Json, new: Json, depth: usize) -> String {
    let steps = |value| {
        Json::members(value).map(|(key, value)| (format!(".{}", key.text()), value)).chain(
            Json::elements(value).enumerate().map(|(index, value)| (format!("[{index}]"), value)),
        )
    };
    let (old, new): (Vec<_>, Vec<_>) = (steps(old).collect(), steps(new).collect());
    let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    match (old.get(same), new.get(same)) {
        (Some((step, old)), Some((new_step, new))) if step == new_step && depth > 0 => {
            format!("{step}{}", differing_path(*old, *new, depth - 1))
        }
        (Some((step, _)), Some((new_step, _))) => step.min(new_step).clone(),
        (Some((step, _)), None) | (None, Some((step, _))) if same > 0 => step.clone(),
        _ => String::new(),
    }
}

/// The changes between two lists of names and canonical JSON, each titled with its name.
fn named_changes<'a>(
    before: &'a [(String, String)],
    after: &'a [(String, String)],
) -> impl Iterator<Item = Change> {
    let find = |list: &'a [(String, String)], name: &str| {
        list.iter().find(|(other, _)| other == name).map(|(_, json)| json)
    };
    let names = after
        .iter()
        .chain(before.iter().filter(move |(name, _)| find(after, name).is_none()))
        .map(|(name, _)| name);
    names.filter_map(move |name| {
        let (old, new) = (find(before, name), find(after, name));
        let fate = match (old, new) {
            _ if old == new => return None,
            (None, _) => Fate::Added,
            (_, None) => Fate::Dropped,
            _ => Fate::Changed,
        };
        let [old, new] =
            [old, new].map(|json| json.map(|json| Json::new(json.as_bytes()).pretty()));
        Some(Change {
            fate,
            path: String::new(),
            title: name.clone(),
            lines: lines(old.as_deref(), new.as_deref()),
        })
    })
}

fn render(message: &Message) -> String {
    let blocks = message.blocks.iter().map(|block| match &*block.kind {
        "text" | "tool_result" => block.text.clone(),
        "tool_call" => format!("{}({})", block.name, block.text),
        kind => format!("[{kind}] {}", block.text),
    });
    blocks.collect::<Vec<_>>().join("\n")
}

fn lines(old: Option<&str>, new: Option<&str>) -> Vec<Line> {
    let (Some(old), Some(new)) = (old, new) else {
        let sign = if old.is_some() { '-' } else { '+' };
        return old
            .or(new)
            .unwrap_or_default()
            .lines()
            .map(|text| Line { sign, text: text.into() })
            .collect();
    };
    let (old, new) = (format!("{old}\n"), format!("{new}\n"));
    let (diff, mut lines) = (
        TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(&old, &new),
        Vec::new(),
    );
    for group in diff.grouped_ops(2) {
        lines.extend((!lines.is_empty()).then(|| Line { sign: ' ', text: "…".into() }));
        for op in group {
            // Long lines are cut so that the first difference between them is in view.
            let firsts = diff
                .old_slices()
                .get(op.old_range().start)
                .zip(diff.new_slices().get(op.new_range().start));
            let same = firsts
                .filter(|_| op.tag() == similar::DiffTag::Replace)
                .map_or(0, |(old, new)| common_front(old, new));
            lines.extend(diff.iter_changes(&op).map(|change| {
                let is_first = change.old_index() == Some(op.old_range().start)
                    || change.new_index() == Some(op.new_range().start);
                let (text, skip) = (
                    change.value().trim_end_matches('\n'),
                    if is_first { same.saturating_sub(LINE_CONTEXT) } else { 0 },
                );
                let sign = match change.tag() {
                    ChangeTag::Delete => '-',
                    ChangeTag::Insert => '+',
                    ChangeTag::Equal => ' ',
                };
                Line {
                    sign,
                    text: format!(
                        "{}{}",
                        if skip > 0 { "…" } else { "" },
                        &text[text.floor_char_boundary(skip)..]
                    ),
                }
            }));
        }
    }
    lines
}

impl Change {
    /// Keeps the first lines of each sign, and says how much is left out.
    fn abridge(&mut self) {
        let (mut counts, before) = ([0; 3], self.lines.len());
        self.lines.retain(|line| {
            let count = &mut counts[" -+".find(line.sign).unwrap_or(0)];
            *count += 1;
            *count <= BRIEF_LINES
        });
        for line in self.lines.iter_mut().filter(|line| line.text.len() > BRIEF_WIDTH) {
            let more = line.text.split_off(line.text.floor_char_boundary(BRIEF_WIDTH)).len();
            line.text += &format!("… ({more} more bytes)");
        }
        let left_out = before - self.lines.len();
        self.lines.extend(
            (left_out > 0)
                .then(|| Line { sign: ' ', text: format!("… ({left_out} more lines)") }),
        );
    }
}
