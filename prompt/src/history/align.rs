//! Lining up two lists of messages.

use std::ops::Range;

use foldhash::HashSet;
use similar::{Algorithm, DiffTag};

use crate::Outline;
use crate::request::MessageId;

/// A summary is a message or two. More new ones ahead of the old history are something else.
const MAX_INSERTED: usize = 2;
/// Bounds the quadratic search. Beyond it, the lists' middles count as replaced.
const MAX_COMPARISONS: usize = 1 << 27;

/// What became of messages, or of a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// They are in both lists.
    Kept,
    /// They are in the earlier list only.
    Dropped,
    /// Each stands where another stood.
    Changed,
    /// They are in the later list only.
    Added,
    /// The same keys or tools are in another order.
    Reordered,
    /// A model reads it as before, but a provider gets something else.
    Respelled,
}

/// How many messages met each [`Fate`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[allow(missing_docs)]
pub struct Counts {
    pub kept: usize,
    pub dropped: usize,
    pub changed: usize,
    pub added: usize,
}

/// Messages with one fate, and their indexes in the earlier prompt and in the later one.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub fate: Fate,
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// Two prompts' messages, lined up.
#[derive(Clone, Debug, Default)]
pub struct Alignment {
    /// In order.
    pub stretches: Vec<Stretch>,
    /// Where history went in one piece, these later messages stand in its place.
    pub(super) gap: Option<Range<usize>>,
    /// How many messages after the system prompt were kept, and whether the last one was.
    pub(super) history_kept: usize,
    pub(super) keeps_last: bool,
}

impl Alignment {
    /// Lines up two outlines of the same parser.
    pub fn new(before: &Outline, after: &Outline) -> Self {
        let mut alignment = Self::default();
        alignment.diff(before.system(), after.system());
        let system_kept = alignment.counts().kept;
        // What the provider holds is still there, though the later request does not have it.
        if after.held.is_none() {
            alignment.align_history(before.history(), after.history(), after.system_len);
        }
        alignment.push(Fate::Added, after.ids.len() - alignment.ends().1);
        alignment.history_kept = alignment.counts().kept - system_kept;
        alignment
    }

    /// Trying the usual shapes first keeps a repeated "OK" from being matched with the wrong one.
    /// `start` is the index of `new` in its prompt.
    fn align_history(&mut self, old: &[MessageId], new: &[MessageId], start: usize) {
        let front = common_front(old, new);
        if front == old.len() {
            self.keeps_last = true;
            return self.push(Fate::Kept, front);
        }
        let (old_tail, new_tail) = surviving_tail(old, new);
        let pinned = front.min(old_tail).min(new_tail);
        let dropped = &old[pinned..old_tail];
        let inserted = &new[pinned..new_tail];
        let are_new = |ids: &[MessageId]| ids.iter().take(16).all(|id| !dropped.contains(id));
        self.keeps_last = old_tail < old.len();
        if self.keeps_last && inserted.len() <= MAX_INSERTED {
            self.gap = Some(start + pinned..start + new_tail);
            self.push(Fate::Kept, pinned);
            if dropped.len() > inserted.len() && are_new(inserted) {
                self.push(Fate::Dropped, dropped.len());
                self.push(Fate::Added, inserted.len());
            } else {
                self.diff(dropped, inserted);
            }
            self.push(Fate::Kept, old.len() - old_tail);
        } else if !self.keeps_last && dropped.len() > inserted.len() && are_new(inserted) {
            self.gap = Some(start + pinned..start + new.len().min(pinned + MAX_INSERTED));
            self.push(Fate::Kept, pinned);
            self.push(Fate::Dropped, dropped.len());
        } else {
            self.diff(old, new);
        }
    }

    /// How many messages met each fate.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for Stretch { fate, old, new } in &self.stretches {
            match fate {
                Fate::Dropped => counts.dropped += old.len(),
                Fate::Changed => counts.changed += old.len(),
                Fate::Added => counts.added += new.len(),
                _ => counts.kept += old.len(),
            }
        }
        counts
    }

    /// Whether the earlier list is a prefix of the later one.
    pub fn only_adds(&self) -> bool {
        match &self.stretches[..] {
            [] => true,
            [only] => matches!(only.fate, Fate::Kept | Fate::Added),
            [first, second] => first.fate == Fate::Kept && second.fate == Fate::Added,
            _ => false,
        }
    }

    fn diff(&mut self, old: &[MessageId], new: &[MessageId]) {
        let front = common_front(old, new);
        self.push(Fate::Kept, front);
        let old = &old[front..];
        let new = &new[front..];
        let mut old_done = 0;
        let mut new_done = 0;
        for (old_at, new_at) in common_messages(old, new) {
            self.replace(old_at - old_done, new_at - new_done);
            self.push(Fate::Kept, 1);
            old_done = old_at + 1;
            new_done = new_at + 1;
        }
        self.replace(old.len() - old_done, new.len() - new_done);
    }

    fn replace(&mut self, old_len: usize, new_len: usize) {
        let paired = old_len.min(new_len);
        self.push(Fate::Changed, paired);
        self.push(Fate::Dropped, old_len - paired);
        self.push(Fate::Added, new_len - paired);
    }

    fn ends(&self) -> (usize, usize) {
        self.stretches.last().map_or((0, 0), |last| (last.old.end, last.new.end))
    }

    fn push(&mut self, fate: Fate, len: usize) {
        let (old_start, new_start) = self.ends();
        let old = old_start..old_start + if fate == Fate::Added { 0 } else { len };
        let new = new_start..new_start + if fate == Fate::Dropped { 0 } else { len };
        match self.stretches.last_mut() {
            Some(last) if last.fate == fate => {
                last.old.end = old.end;
                last.new.end = new.end;
            }
            _ if len > 0 => self.stretches.push(Stretch { fate, old, new }),
            _ => {}
        }
    }
}

fn common_front(old: &[MessageId], new: &[MessageId]) -> usize {
    old.iter().zip(new).take_while(|(old, new)| old == new).count()
}

/// The indexes in both lists of a longest sequence of messages that they share.
fn common_messages(old: &[MessageId], new: &[MessageId]) -> Vec<(usize, usize)> {
    if old.is_empty() || new.is_empty() {
        return Vec::new();
    }
    // The search is quadratic in what differs, so it sees only messages that both lists have.
    let shared = |list: &[MessageId], other: &[MessageId]| -> (Vec<_>, Vec<_>) {
        let other: HashSet<_> = other.iter().collect();
        list.iter().copied().enumerate().filter(|(_, id)| other.contains(id)).unzip()
    };
    let (old_at, old_ids) = shared(old, new);
    let (new_at, new_ids) = shared(new, old);
    if old_ids.len() * new_ids.len() > MAX_COMPARISONS {
        return Vec::new();
    }
    let ops = similar::capture_diff_slices(Algorithm::Myers, &old_ids, &new_ids);
    let equal = ops.iter().filter(|op| op.tag() == DiffTag::Equal);
    let pairs = equal.flat_map(|op| op.old_range().zip(op.new_range()));
    pairs.map(|(old, new)| (old_at[old], new_at[new])).collect()
}

/// Where the longest end of `old` that is anywhere in `new` starts, in each of them.
fn surviving_tail(old: &[MessageId], new: &[MessageId]) -> (usize, usize) {
    let mut best = (0, new.len());
    for end in (1..=new.len()).rev() {
        if end < best.0 {
            break;
        }
        let len = old.iter().rev().zip(new[..end].iter().rev()).take_while(|(a, b)| a == b).count();
        if len > 0 && len >= best.0 {
            best = (len, end - len);
        }
    }
    (old.len() - best.0, best.1)
}
