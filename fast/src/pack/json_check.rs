//! Telling whether a body is JSON without reading again what it copied.

use foldhash::HashMap;

use super::Index;
use super::index::{POOL, Stretch};
use crate::grammar::{Cursor, Listener, Open};

/// The least distance between marks.
const SPACING: usize = 1024;
/// Older marks are forgotten once this many newer ones are held, which only costs time.
const MAX_MARKS: usize = 1 << 18;

/// A place in a body, just after a closed value, that a pass reached with no error.
#[derive(Clone, Copy)]
struct Mark {
    at: usize,
    open: Open,
}

/// Checks the bodies of one [`Index`] as they are cut.
///
/// If a body reaches a mark of a range that it copied, with the same containers open, it must reach
/// the range's later marks too, so it skips to the last.
#[derive(Default)]
pub struct JsonCheck {
    newer: HashMap<usize, Vec<Mark>>,
    older: HashMap<usize, Vec<Mark>>,
    newer_marks: usize,
    skipped: u64,
}

impl JsonCheck {
    /// How many bytes it has not had to read.
    pub fn bytes_skipped(&self) -> u64 {
        self.skipped
    }

    /// Whether `body`, which is at `place` in `index`, is one JSON value in UTF-8.
    pub fn is_json(&mut self, index: &Index, place: usize, body: &[u8]) -> bool {
        let stretches = index.stretches(place);
        let mut pass = Pass {
            check: self,
            stretches,
            marks: Vec::new(),
            checked: 0,
            is_utf8: true,
            due: 0,
            skipped: 0,
        };
        let is_json = Cursor::new(body, 0, Open::default()).finish(&mut pass);
        pass.check_utf8(body, body.len());
        let Pass { marks, is_utf8, skipped, .. } = pass;
        self.skipped += skipped as u64;
        if is_utf8 && marks.len() > 1 {
            self.newer_marks += marks.len();
            self.newer.insert(place, marks);
            if self.newer_marks > MAX_MARKS {
                (self.older, self.newer_marks) = (std::mem::take(&mut self.newer), 0);
            }
        }
        is_json && is_utf8
    }
}

struct Pass<'a> {
    check: &'a JsonCheck,
    /// Those that the cursor has not passed yet.
    stretches: &'a [Stretch],
    marks: Vec<Mark>,
    /// How far the body has been checked for UTF-8.
    checked: usize,
    is_utf8: bool,
    /// Where the next mark is due.
    due: usize,
    skipped: usize,
}

impl Pass<'_> {
    fn check_utf8(&mut self, body: &[u8], to: usize) {
        self.is_utf8 &= simdutf8::basic::from_utf8(&body[self.checked..to]).is_ok();
    }

    /// Skips to the last mark of the copy that the cursor is in, if it stands on one of them.
    fn skip_copy(&mut self, cursor: &mut Cursor) -> Option<()> {
        while self.stretches.first()?.range().end <= cursor.at {
            self.stretches = &self.stretches[1..];
        }
        let copy = self.stretches.first().filter(|stretch| stretch.source != POOL)?;
        let (source, range) = (copy.source as usize, copy.range());
        let marks = self.check.newer.get(&source).or_else(|| self.check.older.get(&source))?;
        let marks = &marks[marks
            .binary_search_by_key(&(copy.from + cursor.at - range.start), |mark| mark.at)
            .ok()?..];
        (cursor.open()? == marks[0].open).then_some(())?;
        let marks = &marks[..marks.partition_point(|mark| mark.at <= copy.from + range.len())];

        self.check_utf8(cursor.body, cursor.at);
        self.marks.extend(
            marks.iter().map(|mark| Mark { at: range.start + mark.at - copy.from, ..*mark }),
        );
        let last = self.marks.last()?;
        self.skipped += last.at - cursor.at;
        cursor.jump(last.at, last.open);
        (self.checked, self.due) = (last.at, last.at + SPACING);
        Some(())
    }
}

impl Listener for Pass<'_> {
    fn value_ends(&mut self, cursor: &mut Cursor, is_closed: bool) {
        if is_closed
            && self.skip_copy(cursor).is_none()
            && cursor.at >= self.due
            && let Some(open) = cursor.open()
        {
            self.marks.push(Mark { at: cursor.at, open });
            self.due = cursor.at + SPACING;
        }
    }
}
