//! Lining up two lists of messages.

use std::ops::Range;

use foldhash::HashSet;
use similar::{Algorithm, DiffTag};

use crate::prompt::{MessageId, Outline};

/// A summary is a message or two. More new ones ahead of the old history are something else.
const MAX_INSERTED: usize = 2;
/// Bounds the quadratic search. Beyond it, the lists' middles count as replaced.
const MAX_COMPARISONS: usize = 1 << 27;

/// What became of a run of messages.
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
pub type Run = (Fate, Range<usize>, Range<usize>);

/// Two prompts' messages, lined up.
#[derive(Clone, Debug, Default)]
pub struct Alignment {
    /// In order.
    pub runs: Vec<Run>,
    /// Where history went in one piece, these later messages stand in its place.
    pub(super) gap: Option<Range<usize>>,
    /// How many messages after the system prompt were kept, and whether the last one was.
    pub(super) history_kept: usize,
    pub(super) keeps_last: bool,
}

impl Alignment {
    /// Lines up two outlines of the same [`Parser`](crate::prompt::Parser).
    pub fn new(before: &Outline, after: &Outline) -> Self {
        let mut alignment = Self::default();
        alignment.diff(&before.ids[..before.system_len], &after.ids[..after.system_len]);
        let system_kept = alignment.counts().kept;
        let (old, new) = (&before.ids[before.system_len..], &after.ids[after.system_len..]);
        let front = old.iter().zip(new).take_while(|(a, b)| a == b).count();

        // Trying the usual shapes first keeps a repeated "OK" from being matched with the wrong one.
        let (old_tail, new_tail) =
            if front == old.len() { (front, front) } else { surviving_tail(old, new) };
        let pinned = front.min(old_tail).min(new_tail);
        let (dropped, inserted, tail) =
            (old_tail - pinned, new_tail - pinned, old.len() - old_tail);
        let is_replaced =
            tail == 0 && new[pinned..].iter().take(16).all(|id| !old[pinned..].contains(id));
        if front == old.len() {
            alignment.push(Fate::Kept, front);
        } else if tail > 0 && inserted <= MAX_INSERTED {
            alignment.gap = Some(after.system_len + pinned..after.system_len + new_tail);
            alignment.push(Fate::Kept, pinned);
            if dropped > inserted
                && new[pinned..new_tail].iter().all(|id| !old[pinned..old_tail].contains(id))
            {
                alignment.push(Fate::Dropped, dropped);
                alignment.push(Fate::Added, inserted);
            } else {
                alignment.diff(&old[pinned..old_tail], &new[pinned..new_tail]);
            }
            alignment.push(Fate::Kept, tail);
        } else if is_replaced && old.len() - pinned > new.len() - pinned {
            alignment.gap = Some(
                after.system_len + pinned
                    ..after.ids.len().min(after.system_len + pinned + MAX_INSERTED),
            );
            alignment.push(Fate::Kept, pinned);
            alignment.push(Fate::Dropped, old.len() - pinned);
        } else {
            alignment.diff(old, new);
        }
        alignment.push(Fate::Added, after.ids.len() - alignment.ends().1);
        alignment.history_kept = alignment.counts().kept - system_kept;
        alignment.keeps_last = tail > 0 || front == old.len();
        alignment
    }

    /// How many messages met each fate.
    pub fn counts(&self) -> Counts {
        let total = |wanted| {
            self.runs
                .iter()
                .filter(|(fate, ..)| *fate == wanted)
                .map(|(_, old, new)| old.len().max(new.len()))
                .sum()
        };
        Counts {
            kept: total(Fate::Kept),
            dropped: total(Fate::Dropped),
            changed: total(Fate::Changed),
            added: total(Fate::Added),
        }
    }

    /// Whether the earlier list is a prefix of the later one.
    pub fn only_adds(&self) -> bool {
        matches!(
            self.runs[..],
            [] | [(Fate::Kept | Fate::Added, ..)] | [(Fate::Kept, ..), (Fate::Added, ..)]
        )
    }

    fn diff(&mut self, old: &[MessageId], new: &[MessageId]) {
        let front = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        self.push(Fate::Kept, front);
        let (old, new) = (&old[front..], &new[front..]);
        // The search is quadratic in what differs, so it sees only messages that both lists have.
        let shared = |list: &[MessageId], other: &[MessageId]| -> (Vec<_>, Vec<_>) {
            let other: HashSet<_> = other.iter().collect();
            list.iter().copied().enumerate().filter(|(_, id)| other.contains(id)).unzip()
        };
        let ((old_at, old_ids), (new_at, new_ids)) = (shared(old, new), shared(new, old));
        let ops = (old_ids.len() * new_ids.len() <= MAX_COMPARISONS)
            .then(|| similar::capture_diff_slices(Algorithm::Myers, &old_ids, &new_ids));
        let equal = ops
            .iter()
            .flatten()
            .filter(|op| op.tag() == DiffTag::Equal)
            .flat_map(|op| op.old_range().zip(op.new_range()));
        let (mut old_done, mut new_done) = (0, 0);
        for (old_next, new_next, kept) in
            equal.map(|(old, new)| (old_at[old], new_at[new], 1)).chain([(old.len(), new.len(), 0)])
        {
            let paired = (old_next - old_done).min(new_next - new_done);
            self.push(Fate::Changed, paired);
            self.push(Fate::Dropped, old_next - old_done - paired);
            self.push(Fate::Added, new_next - new_done - paired);
            self.push(Fate::Kept, kept);
            (old_done, new_done) = (old_next + 1, new_next + 1);
        }
    }

    fn ends(&self) -> (usize, usize) {
        self.runs.last().map_or((0, 0), |(_, old, new)| (old.end, new.end))
    }

    fn push(&mut self, fate: Fate, len: usize) {
        let (old, new) = self.ends();
        let (old_end, new_end) = (
            old + if fate == Fate::Added { 0 } else { len },
            new + if fate == Fate::Dropped { 0 } else { len },
        );
        match self.runs.last_mut() {
            Some(last) if last.0 == fate => (last.1.end, last.2.end) = (old_end, new_end),
            _ if len > 0 => self.runs.push((fate, old..old_end, new..new_end)),
            _ => {}
        }
    }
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
