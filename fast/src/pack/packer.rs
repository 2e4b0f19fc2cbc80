//! A session's pool and index, and the cutting of bodies against them.

use std::ops::Range;

use bodycut_reference::pack::{Extent, Op};
use foldhash::HashMap;

use super::anchors::{self, WINDOW};
use super::index::{Index, POOL, Source};
use super::matcher::{Anchors, Match, Matcher};

/// Cuts bodies that have no ids yet. Its memory follows the novel bytes.
#[derive(Default)]
pub struct Packer {
    index: Index,
    pool: Vec<u8>,
    anchors: Anchors,
    /// For the key of a body's first bytes, the latest body that started so.
    fronts: HashMap<u32, Source>,
    /// How many bodies have their anchors in the tables. Reading needs none.
    anchored: usize,
}

impl Packer {
    /// Goes on from a stored session. `None` if `pool` is not as long as `index` says.
    pub fn resume(index: Index, pool: Vec<u8>) -> Option<Self> {
        (index.pool_len() == pool.len()).then(|| Self { index, pool, ..Self::default() })
    }

    /// The bodies so far.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Every novel byte so far.
    pub fn pool(&self) -> &[u8] {
        &self.pool
    }

    /// Its [`pool`](Self::pool), with no copy.
    pub fn into_pool(self) -> Vec<u8> {
        self.pool
    }

    /// Roughly the memory held.
    pub fn memory(&self) -> usize {
        self.pool.len()
            + self.index.memory()
            + 16 * (self.anchors.capacity() + self.fronts.capacity())
    }

    /// Adds a body of at most 256 MiB, whose new bytes extend the [`pool`](Self::pool).
    pub fn cut(&mut self, body: &[u8]) -> Vec<Op> {
        self.anchor_added_bodies();
        let likely = self.note_front(self.index.bodies(), body);
        let matches = Matcher { index: &self.index, pool: &self.pool, body }
            .matches(likely, &mut self.anchors);

        // The new bytes before each match, and after the last, with their place in the pool.
        let mut gaps = Vec::with_capacity(matches.len() + 1);
        let mut at = 0;
        for range in matches
            .iter()
            .map(|found| found.range.clone())
            .chain(std::iter::once(body.len()..body.len()))
        {
            gaps.push((at..range.start, self.pool.len()));
            self.pool.extend_from_slice(&body[at..range.start]);
            at = range.end;
        }
        let mut ops = Vec::with_capacity(2 * gaps.len());
        for (position, (gap, _)) in gaps.iter().enumerate() {
            if !gap.is_empty() {
                ops.push(Op::New { len: gap.len() as u64 });
            }
            if let Some(found) = matches.get(position) {
                self.spell(found, &gaps, &mut ops);
            }
        }
        self.index.push(&ops).expect("matches lie within their sources");
        self.anchored += 1;
        ops
    }

    fn spell(&self, found: &Match, gaps: &[(Range<usize>, usize)], ops: &mut Vec<Op>) {
        let pool =
            |range: Range<usize>| Op::Pool { from: range.start as u64, len: range.len() as u64 };
        let (this, len) = (self.index.bodies(), found.range.len());
        if found.source as usize == this {
            let (gap, start) = &gaps[gaps.partition_point(|(gap, _)| gap.end <= found.from)];
            let from = start + found.from - gap.start;
            return ops.push(pool(from..from + len));
        }
        let (source, range) = self.index.deepest(found.source, found.from..found.from + len);
        if source == POOL || found.is_tangled {
            return ops.extend(self.index.walk::<false>(source, range).map(pool));
        }
        let left_off = self.index.body_len(source as usize) - range.end;
        ops.push(Op::Body {
            back: (this - source as usize) as u64,
            shift: range.start as i64 - found.range.start as i64,
            extent: if left_off < len {
                Extent::AllBut(left_off as u64)
            } else {
                Extent::Len(len as u64)
            },
        });
    }

    /// Adds a body from its record. `None`, with nothing changed, if the record does not fit.
    pub fn add(&mut self, ops: &[Op], new: &[u8]) -> Option<()> {
        (Op::new_len(ops) == new.len() as u64).then_some(())?;
        self.index.push(ops)?;
        self.pool.extend_from_slice(new);
        Some(())
    }

    /// Whether the body at `place` is `bytes`.
    pub fn equals(&self, place: usize, mut bytes: &[u8]) -> bool {
        self.index.body_len(place) == bytes.len()
            && self
                .index
                .spans(place)
                .all(|span| bytes.split_off(..span.len()) == Some(&self.pool[span]))
    }

    /// Replaces the contents of `out` with `range` of the body at `place`.
    pub fn read(&self, place: usize, range: Range<usize>, out: &mut Vec<u8>) {
        out.clear();
        out.reserve(range.len());
        self.index
            .walk::<false>(place as Source, range)
            .for_each(|span| out.extend_from_slice(&self.pool[span]));
    }

    fn note_front(&mut self, place: usize, body: &[u8]) -> Option<Source> {
        (body.len() >= WINDOW)
            .then(|| self.fronts.insert(anchors::key(body, WINDOW), place as Source))?
    }

    /// Gives bodies that came from records the anchors that cutting them would have left: those in
    /// their new bytes, and the last few of each copy.
    fn anchor_added_bodies(&mut self) {
        const END_OF_COPY: usize = 128;
        let mut text = Vec::new();
        for place in self.anchored..self.index.bodies() {
            self.read(place, 0..self.index.body_len(place).min(WINDOW), &mut text);
            self.note_front(place, &text);
            for stretch in self.index.stretches(place) {
                let Range { mut start, end } = stretch.range();
                if !stretch.is_new {
                    start = start.max(end.saturating_sub(END_OF_COPY));
                }
                start = start.saturating_sub(WINDOW);
                self.read(place, start..end, &mut text);
                let found = anchors::all(&text)
                    .map(|at| (anchors::key(&text, at), (place as Source, (start + at) as u32)));
                self.anchors.extend(found);
            }
        }
        self.anchored = self.index.bodies();
    }
}
