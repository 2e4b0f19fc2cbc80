//! Every body's operations, and the walk that turns them into ranges of the pool.
//!
//! No body's full list of ranges is ever kept, which would be quadratic. A walk goes down from the
//! body asked for and visits only the records that hold its bytes.

use std::ops::Range;

use bodycut_reference::MAX_BODY;
use bodycut_reference::pack::{Extent, Op};

/// Where a stretch's bytes are: the place of an earlier body, or [`POOL`].
pub(super) type Source = u32;
pub(super) const POOL: Source = Source::MAX;

/// An operation with its numbers resolved.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    /// Where it lies in its body.
    start: u32,
    end: u32,
    pub source: Source,
    /// Where it starts in its source.
    pub from: usize,
    pub is_new: bool,
}

impl Stretch {
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The range of the source that holds `range` of the body.
    #[inline]
    fn translate(&self, range: Range<usize>) -> Range<usize> {
        self.from + range.start - self.start as usize..self.from + range.end - self.start as usize
    }
}

/// Which bytes of the pool each body is made of. A body's *place* is its number, from 0.
#[derive(Default)]
pub struct Index {
    stretches: Vec<Stretch>,
    /// Each body's range of `stretches`.
    bodies: Vec<Range<usize>>,
    pool_len: usize,
}

impl Index {
    /// How many bodies there are.
    pub fn bodies(&self) -> usize {
        self.bodies.len()
    }

    /// The length of the body at `place`.
    pub fn body_len(&self, place: usize) -> usize {
        self.stretches(place).last().map_or(0, |last| last.end as usize)
    }

    /// The length of the pool that the bodies so far have made.
    pub fn pool_len(&self) -> usize {
        self.pool_len
    }

    /// Roughly the memory held.
    pub fn memory(&self) -> usize {
        size_of_val(&*self.stretches) + size_of_val(&*self.bodies)
    }

    /// Adds a body. `None`, with nothing changed, if one of its ranges is not there.
    pub fn push(&mut self, ops: &[Op]) -> Option<()> {
        let first = self.stretches.len();
        let Some(pool_len) = self.resolve(ops) else {
            self.stretches.truncate(first);
            return None;
        };
        self.bodies.push(first..self.stretches.len());
        self.pool_len = pool_len;
        Some(())
    }

    /// Adds an empty stand-in for a body whose record is lost, after which the pool has `pool_len`
    /// bytes. Later bodies that copy from it cannot be pushed; all others can.
    pub fn push_lost(&mut self, pool_len: usize) {
        self.bodies.push(0..0);
        self.pool_len = pool_len;
    }

    fn resolve(&mut self, ops: &[Op]) -> Option<usize> {
        let size = |number: u64| usize::try_from(number).ok();
        let pool_len = self.pool_len.checked_add(size(Op::new_len(ops))?)?;
        let (mut at, mut next_new) = (0usize, self.pool_len);
        for op in ops {
            let (source, source_len, from, len) = match *op {
                Op::New { len } => {
                    next_new += size(len)?;
                    (POOL, pool_len, next_new - size(len)?, size(len)?)
                }
                Op::Pool { from, len } => (POOL, pool_len, size(from)?, size(len)?),
                Op::Body { back, shift, extent } => {
                    let place = self.bodies().checked_sub(size(back).filter(|&back| back > 0)?)?;
                    let (source_len, from) =
                        (self.body_len(place), at.checked_add_signed(shift.try_into().ok()?)?);
                    let len = match extent {
                        Extent::Len(len) => size(len)?,
                        Extent::AllBut(len) => {
                            source_len.checked_sub(from)?.checked_sub(size(len)?)?
                        }
                    };
                    (place as Source, source_len, from, len)
                }
            };
            (len > 0 && from.checked_add(len)? <= source_len && at + len <= MAX_BODY)
                .then_some(())?;
            let is_new = matches!(op, Op::New { .. });
            self.stretches.push(Stretch {
                start: at as u32,
                end: (at + len) as u32,
                source,
                from,
                is_new,
            });
            at += len;
        }
        Some(pool_len)
    }

    #[inline]
    pub(super) fn stretches(&self, place: usize) -> &[Stretch] {
        &self.stretches[self.bodies[place].clone()]
    }

    #[inline]
    fn stretch_at(&self, source: Source, offset: usize) -> &Stretch {
        let stretches = self.stretches(source as usize);
        &stretches[stretches.partition_point(|stretch| stretch.end as usize <= offset)]
    }

    /// The ranges of the pool that make up the body at `place`, in order.
    pub fn spans(&self, place: usize) -> impl Iterator<Item = Range<usize>> {
        self.walk::<false>(place as Source, 0..self.body_len(place))
    }

    /// The ranges of the pool that make up `range` of the body at `place`, which must lie within it.
    pub fn spans_within(
        &self,
        place: usize,
        range: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> {
        self.walk::<false>(place as Source, range)
    }

    /// All ranges of the pool that the chosen bodies use, sorted and joined. It visits each record
    /// once, however many bodies copy from it.
    pub fn reach(&self, is_chosen: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
        let mut wanted = vec![Vec::new(); self.bodies()];
        let mut in_pool = Vec::new();
        for place in (0..self.bodies()).rev() {
            let mut ranges = std::mem::take(&mut wanted[place]);
            if is_chosen(place) {
                ranges.push(0..self.body_len(place));
            }
            join_ranges(&mut ranges);
            for mut range in ranges {
                while !range.is_empty() {
                    let stretch = self.stretch_at(place as Source, range.start);
                    let inside = range.start..range.end.min(stretch.end as usize);
                    range.start = inside.end;
                    match stretch.source {
                        POOL => in_pool.push(stretch.translate(inside)),
                        source => wanted[source as usize].push(stretch.translate(inside)),
                    }
                }
            }
        }
        join_ranges(&mut in_pool);
        in_pool
    }

    pub(super) fn walk<const BACKWARDS: bool>(
        &self,
        source: Source,
        range: Range<usize>,
    ) -> Walk<'_, BACKWARDS> {
        Walk {
            index: self,
            next: (!range.is_empty()).then_some((source, range)),
            later: Vec::new(),
            steps: 0,
        }
    }

    /// The deepest source that holds all of `range` in one piece. Naming that one spares every
    /// later walk the records in between.
    pub(super) fn deepest(
        &self,
        mut source: Source,
        mut range: Range<usize>,
    ) -> (Source, Range<usize>) {
        while source != POOL {
            let stretch = self.stretch_at(source, range.start);
            if range.end > stretch.end as usize {
                break;
            }
            (source, range) = (stretch.source, stretch.translate(range));
        }
        (source, range)
    }
}

/// Sorts ranges, and joins those that overlap or touch.
pub fn join_ranges(ranges: &mut Vec<Range<usize>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut joined: Vec<Range<usize>> = Vec::with_capacity(ranges.len());
    for range in ranges.drain(..) {
        match joined.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => joined.push(range),
        }
    }
    *ranges = joined;
}

/// The ranges of the pool behind a range of a body.
pub(super) struct Walk<'a, const BACKWARDS: bool> {
    index: &'a Index,
    /// The top of `later`, kept apart so that a short walk allocates nothing.
    next: Option<(Source, Range<usize>)>,
    later: Vec<(Source, Range<usize>)>,
    /// How many stretches it has gone through.
    pub steps: usize,
}

impl<const BACKWARDS: bool> Iterator for Walk<'_, BACKWARDS> {
    type Item = Range<usize>;

    #[inline]
    fn next(&mut self) -> Option<Range<usize>> {
        let (mut source, mut range) = self.next.take().or_else(|| self.later.pop())?;
        while source != POOL {
            let stretch =
                self.index.stretch_at(source, if BACKWARDS { range.end - 1 } else { range.start });
            let inside =
                range.start.max(stretch.start as usize)..range.end.min(stretch.end as usize);
            let rest = if BACKWARDS { range.start..inside.start } else { inside.end..range.end };
            if !rest.is_empty() {
                self.later.extend(self.next.replace((source, rest)));
            }
            (source, range) = (stretch.source, stretch.translate(inside));
            self.steps += 1;
        }
        Some(range)
    }
}
