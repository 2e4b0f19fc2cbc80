//! Finding what a body shares with its session.
//!
//! The search runs from the back. The first known text that it meets is what the conversation's
//! previous call added, so the anchor there names that call, however many others came between. One
//! comparison then carries the match through the whole history.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;

use super::anchors::{self, DENSE, SPARSE, WINDOW};
use super::index::{Index, Source};
use crate::{common_prefix, common_suffix};

/// Shorter matches are left to the compressor, which codes them in fewer bytes.
const MIN_MATCH: usize = 256;
/// After a match this long, a difference is likely a small edit, with more of the same before it.
const REJOIN_AFTER: usize = 1024;
/// The longest such edit, and the shortest stretch worth copying between two of them.
const MAX_EDIT: usize = 48;
const MIN_REJOIN: usize = 8;

/// This far into new bytes, such as an image, short matches are too rare to pay for dense anchors.
const LONG_NOVELTY: usize = 16 << 10;

/// A table with more anchors than this is not in the processor's cache.
const CACHED_ANCHORS: usize = 16 << 10;
/// The most anchors that are then looked up together.
const MAX_AHEAD: usize = 32;

/// For each anchor's key, the latest body that had it, and where.
pub type Anchors = HashMap<u32, (Source, u32)>;

/// A range of the new body that stands elsewhere too.
pub struct Match {
    pub range: Range<usize>,
    /// An earlier body, or the new body itself, among its new bytes.
    pub source: Source,
    pub from: usize,
    /// Finding its bytes took far longer than comparing them.
    pub is_tangled: bool,
}

/// Goes through a body's anchors, last first.
struct Search<'a> {
    body: &'a [u8],
    floor: usize,
    /// Where the unmatched bytes end, and those that it has not searched.
    ceiling: usize,
    below: usize,
    /// Those that it has found in advance, with their keys.
    ahead: VecDeque<(usize, u32)>,
}

impl Search<'_> {
    #[inline]
    fn next(&mut self, table: &Anchors) -> Option<(usize, u32)> {
        if table.len() > CACHED_ANCHORS && self.ahead.is_empty() {
            // The longer it has found no match, the less likely one is to make this a waste.
            for _ in 0..MAX_AHEAD.min((self.ceiling - self.below) / 64) {
                let Some(anchor) = self.find() else { break };
                self.ahead.push_back(anchor);
            }
            // Side by side, these wait for memory at the same time and not in turn.
            let known = self.ahead.iter().filter(|(_, key)| table.contains_key(key));
            std::hint::black_box(known.count());
        }
        self.ahead.pop_front().or_else(|| self.find())
    }

    #[inline]
    fn find(&mut self) -> Option<(usize, u32)> {
        let spacing = if self.ceiling - self.below < LONG_NOVELTY { DENSE } else { SPARSE };
        let at = anchors::last(&self.body[..self.below], self.floor, spacing)?;
        self.below = anchors::before(at);
        Some((at, anchors::key(self.body, at)))
    }

    /// Goes on before a match that starts at `ceiling`.
    fn restart(&mut self, ceiling: usize) {
        (self.ceiling, self.below) = (ceiling, ceiling);
        self.ahead.clear();
    }
}

pub struct Matcher<'a> {
    pub index: &'a Index,
    pub pool: &'a [u8],
    pub body: &'a [u8],
}

impl Matcher<'_> {
    /// The body's matches, in order. `likely` is an earlier body that starts as this one does.
    pub fn matches(&self, likely: Option<Source>, anchors: &mut Anchors) -> Vec<Match> {
        let this = self.index.bodies() as Source;
        let front = likely.map(|source| self.grow(source, 0, 0, self.body.len()));
        let front = front.filter(|front| front.range.len() >= MIN_MATCH);
        let floor = front.as_ref().map_or(0, |front| front.range.end);

        // Last first. Everything from `search.ceiling` on is settled.
        let mut found: Vec<Match> = Vec::new();
        // Anchors from here up lie in a match that proved too short.
        let mut tried = usize::MAX;
        let end = self.body.len();
        let mut search =
            Search { body: self.body, floor, ceiling: end, below: end, ahead: VecDeque::new() };
        while let Some((at, key)) = search.next(anchors) {
            let Some((source, there)) =
                anchors.insert(key, (this, at as u32)).filter(|_| at < tried)
            else {
                continue;
            };
            let candidate = if source == this {
                self.grow_within(there as usize, at, search.ceiling, &found)
            } else {
                self.grow(source, there as usize, at, search.ceiling)
            };
            if source == this && !candidate.range.is_empty() {
                // Only new bytes can be a source, so the first sighting stays the anchor.
                anchors.insert(key, (this, there));
            }
            if candidate.range.len() < MIN_MATCH {
                tried = candidate.range.start + WINDOW;
                continue;
            }
            let may_rejoin = source != this && candidate.range.len() >= REJOIN_AFTER;
            found.push(candidate);
            while let Some(more) = found
                .last()
                .filter(|last| may_rejoin && last.range.start > floor)
                .and_then(|last| self.rejoin(last))
            {
                found.push(more);
            }
            search.restart(found[found.len() - 1].range.start);
        }
        let front = front.map(|front| Match { range: 0..floor.min(search.ceiling), ..front });
        found.extend(front.filter(|front| !front.range.is_empty()));
        found.reverse();
        found
    }

    /// The match around `at` here and `there` in an earlier body, ending by `ceiling`.
    pub fn grow(&self, source: Source, there: usize, at: usize, ceiling: usize) -> Match {
        let (mut range, mut spans) = (at..at, 0);
        let source_end = self.index.body_len(source as usize).min(there + ceiling - at);
        let mut onwards = self.index.walk::<false>(source, there..source_end);
        for span in onwards.by_ref() {
            let (theirs, ours) = (&self.pool[span], &self.body[range.end..]);
            let is_whole = ours.starts_with(theirs);
            range.end += if is_whole { theirs.len() } else { common_prefix(theirs, ours) };
            spans += 1;
            if !is_whole {
                break;
            }
        }
        let mut backwards = self.index.walk::<true>(source, there.saturating_sub(at)..there);
        for span in backwards.by_ref() {
            let shared = common_suffix(&self.pool[span.clone()], &self.body[..range.start]);
            range.start -= shared;
            spans += 1;
            if shared < span.len() {
                break;
            }
        }
        let is_tangled = onwards.steps + backwards.steps > 8 * spans + range.len() / 64 + 64;
        Match { source, from: there - (at - range.start), range, is_tangled }
    }

    /// The match around `at` and a later position of this body, within the new bytes there.
    fn grow_within(&self, there: usize, at: usize, ceiling: usize, found: &[Match]) -> Match {
        let above = found.partition_point(|settled| settled.range.start >= there);
        let new_end =
            above.checked_sub(1).map_or(self.body.len(), |above| found[above].range.start);
        let after = common_prefix(&self.body[at..ceiling.min(there)], &self.body[there..new_end]);
        // If those new bytes are not settled yet, they will start where this match ends.
        let new_start = found.get(above).map_or(at + after, |settled| settled.range.end);
        let range = match self.body.get(new_start..there) {
            Some(new) => at - common_suffix(&self.body[..at], new)..at + after,
            None => at..at,
        };
        Match {
            source: self.index.bodies() as Source,
            from: there - (at - range.start),
            range,
            is_tangled: false,
        }
    }

    /// The match before a small edit, at the same alignment as `later`.
    fn rejoin(&self, later: &Match) -> Option<Match> {
        let reach = (MAX_EDIT + MIN_REJOIN).min(later.from).min(later.range.start);
        let spans = self.index.walk::<true>(later.source, later.from - reach..later.from);
        let theirs = spans.flat_map(|span| self.pool[span].iter().rev());
        let mut run = 0;
        let end = theirs.zip(self.body[..later.range.start].iter().rev()).position(|(a, b)| {
            run = if a == b { run + 1 } else { 0 };
            run == MIN_REJOIN
        })?;
        let edit = end + 1 - MIN_REJOIN;
        let at = later.range.start - edit;
        Some(self.grow(later.source, later.from - edit, at, at))
    }
}
