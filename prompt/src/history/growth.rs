//! Histories that are one string, which grows with each call.

use std::collections::BTreeSet;

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use crate::Prompt;

/// How many of its last bytes a text is looked up by.
const ENDING: usize = 64;

/// The history's text, if it is one message of one text.
pub fn only_text(prompt: &Prompt) -> Option<String> {
    let outline = &prompt.outline;
    if outline.history().len() != 1 {
        return None;
    }
    let [block] = prompt.unlabelled(outline.system_len).blocks.try_into().ok()?;
    (block.kind == "text").then_some(block.text)
}

/// Whether the later prompt is the earlier one, with more turns at the end of its only text.
pub fn has_grown(before: &Prompt, after: &Prompt) -> bool {
    before.outline.system() == after.outline.system() && has_grown_history(before, after)
}

/// The same, whatever their system prompts.
pub fn has_grown_history(before: &Prompt, after: &Prompt) -> bool {
    let is_single = |prompt: &Prompt| prompt.outline.history().len() == 1;
    if !is_single(before) || !is_single(after) {
        return false;
    }
    let role = |prompt: &Prompt| prompt.outline.identity(prompt.outline.system_len).role;
    let (Some(old), Some(new)) = (only_text(before), only_text(after)) else { return false };
    let Some(added) = new.strip_prefix(&old) else { return false };
    // "cats" is no continuation of "cat".
    let has_new_line = old.ends_with('\n') || added.contains('\n');
    let has_new_word = old.ends_with(char::is_whitespace) || added.starts_with(char::is_whitespace);
    role(before) == role(after)
        && !added.is_empty()
        && (has_new_line || has_new_word && after.outline.is_text)
}

/// The calls whose history is one text, by how that ends.
#[derive(Default)]
pub struct Texts {
    lengths: BTreeSet<usize>,
    calls: HashMap<u64, usize>,
}

impl Texts {
    pub fn add(&mut self, call: usize, text: &str) {
        self.lengths.insert(text.len());
        self.calls.insert(key(text.as_bytes()), call);
    }

    /// The calls whose text this one may start with, latest first.
    pub fn fronts_of(&self, text: &str) -> Vec<usize> {
        let fronts = self.lengths.range(..text.len()).map(|&len| key(&text.as_bytes()[..len]));
        let mut calls: Vec<_> = fronts.filter_map(|key| self.calls.get(&key).copied()).collect();
        calls.sort_unstable_by(|a, b| b.cmp(a));
        calls
    }
}

/// Conversations often end alike, so it takes in a text's start and middle too.
fn key(text: &[u8]) -> u64 {
    let mut key = text.len() as u64;
    for end in [ENDING.min(text.len()), text.len() / 2, text.len()] {
        key = XxHash3_64::oneshot_with_seed(key, &text[end.saturating_sub(ENDING)..end]);
    }
    key
}
