//! The lines of a change.

use std::time::Duration;

use serde::Serialize;
use similar::{ChangeTag, DiffTag, TextDiff};

use crate::cache::common_front;

/// How much of a long line is shown before its first difference, in bytes.
const LINE_CONTEXT: usize = 160;
/// A brief change has so many lines of each sign, of so many bytes.
pub const BRIEF_LINES: usize = 16;
const BRIEF_WIDTH: usize = 600;

/// A line of a [`Change`](super::Change).
#[derive(Clone, Debug, Serialize)]
pub struct Line {
    /// `-`, `+`, or a space for context.
    pub sign: char,
    /// Without its line feed.
    pub text: String,
}

impl Line {
    pub(super) fn context(text: impl Into<String>) -> Self {
        Self { sign: ' ', text: text.into() }
    }
}

/// All of a text that only one side has, or the lines around what differs.
pub fn between(old: Option<String>, new: Option<String>) -> Vec<Line> {
    let all =
        |sign, text: String| text.lines().map(|text| Line { sign, text: text.into() }).collect();
    match (old, new) {
        (Some(old), Some(new)) => differences(&(old + "\n"), &(new + "\n")),
        (Some(old), None) => all('-', old),
        (None, new) => all('+', new.unwrap_or_default()),
    }
}

fn differences(old: &str, new: &str) -> Vec<Line> {
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(old, new);
    let mut lines = Vec::new();
    for group in diff.grouped_ops(2) {
        if !lines.is_empty() {
            lines.push(Line::context("…"));
        }
        for op in group {
            let old_start = op.old_range().start;
            let new_start = op.new_range().start;
            // Long lines are cut so that the first difference between them is in view.
            let mut skipped = 0;
            if op.tag() == DiffTag::Replace {
                let same = common_front(diff.old_slices()[old_start], diff.new_slices()[new_start]);
                skipped = same.saturating_sub(LINE_CONTEXT);
            }
            for change in diff.iter_changes(&op) {
                let is_first =
                    change.old_index() == Some(old_start) || change.new_index() == Some(new_start);
                let mut text = change.value().trim_end_matches('\n').to_owned();
                if is_first && skipped > 0 {
                    text.replace_range(..text.floor_char_boundary(skipped), "…");
                }
                let sign = match change.tag() {
                    ChangeTag::Delete => '-',
                    ChangeTag::Insert => '+',
                    ChangeTag::Equal => ' ',
                };
                lines.push(Line { sign, text });
            }
        }
    }
    lines
}

/// Keeps the first lines of each sign, and says how much is left out.
pub fn abridge(lines: &mut Vec<Line>) {
    let before = lines.len();
    let mut counts = [0; 3];
    lines.retain(|line| {
        let count = &mut counts[" -+".find(line.sign).unwrap_or(0)];
        *count += 1;
        *count <= BRIEF_LINES
    });
    for line in lines.iter_mut().filter(|line| line.text.len() > BRIEF_WIDTH) {
        let more = line.text.split_off(line.text.floor_char_boundary(BRIEF_WIDTH)).len();
        line.text += &format!("… ({more} more bytes)");
    }
    if lines.len() < before {
        lines.push(Line::context(format!("… ({} more lines)", before - lines.len())));
    }
}
