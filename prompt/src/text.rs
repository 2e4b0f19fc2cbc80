//! A body that lies in pieces, and a cursor over it.

use std::borrow::Cow;
use std::ops::Range;

use crate::Extent;
use crate::json::is_separator;

/// A body as ranges of a pool of text that other bodies share.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    bytes: &'a [u8],
    /// `None` if the body is all of `bytes`, and shares nothing.
    pooled: Option<(usize, &'a [Range<usize>])>,
}

impl<'a> Text<'a> {
    /// A body in one piece.
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes, pooled: None }
    }

    /// The body that is `spans` of `bytes`. Within one `pool`, equal offsets must hold equal bytes.
    pub fn pooled(pool: usize, bytes: &'a [u8], spans: &'a [Range<usize>]) -> Self {
        Self { bytes, pooled: Some((pool, spans)) }
    }

    pub(crate) fn pool(self) -> Option<usize> {
        self.pooled.map(|(pool, _)| pool)
    }

    pub(crate) fn cursor(self) -> Cursor<'a> {
        match self.pooled {
            Some((_, spans)) => Cursor { bytes: self.bytes, span: 0..0, later: spans, at: 0 },
            None => Cursor { bytes: self.bytes, span: 0..self.bytes.len(), later: &[], at: 0 },
        }
    }

    /// A copy of the body.
    pub fn to_vec(self) -> Vec<u8> {
        self.slice(0..usize::MAX)
    }

    /// A copy of part of the body.
    pub fn slice(self, range: Range<usize>) -> Vec<u8> {
        let mut cursor = self.cursor();
        cursor.take(range.start).for_each(drop);
        cursor.take(range.len()).map(|span| &self.bytes[span]).collect::<Vec<_>>().concat()
    }
}

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    /// What is left of the current span, and the spans after it.
    span: Range<usize>,
    later: &'a [Range<usize>],
    /// The offset in the body.
    pub at: usize,
}

impl<'a> Cursor<'a> {
    /// The rest of the current span, which is empty only at the end.
    #[inline]
    fn span(&mut self) -> Range<usize> {
        while self.span.is_empty()
            && let Some(next) = self.later.split_off_first()
        {
            self.span = next.clone();
        }
        self.span.clone()
    }

    pub fn advance(&mut self, len: usize) {
        self.span.start += len;
        self.at += len;
    }

    /// Moves to the next byte that starts a value or closes a container, and returns it with its
    /// offset in the pool.
    #[inline]
    pub fn peek(&mut self) -> Option<(u8, usize)> {
        loop {
            let offset = self.span().next()?;
            if !is_separator(self.bytes[offset]) {
                return Some((self.bytes[offset], offset));
            }
            self.advance(1);
        }
    }

    /// Moves on by `len` bytes, yielding the ranges of the pool that they are in.
    pub fn take(&mut self, mut len: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let span = self.span();
            let step = span.len().min(len);
            if step == 0 {
                return None;
            }
            self.advance(step);
            len -= step;
            Some(span.start..span.start + step)
        })
    }

    /// Moves past `spans`, if those are just what comes next.
    #[inline]
    pub fn skip(&mut self, spans: &[Range<usize>]) -> bool {
        let mut ahead = self.clone();
        for known in spans {
            let span = ahead.span();
            if span.start != known.start || span.end < known.end {
                return false;
            }
            ahead.advance(known.len());
        }
        *self = ahead;
        true
    }

    /// Moves past one value, and puts the ranges of the pool that it is in into `spans`.
    pub fn value(&mut self, spans: &mut Vec<Range<usize>>) -> Option<()> {
        let mut extent = Extent::default();
        spans.clear();
        loop {
            let span = self.span();
            if span.is_empty() {
                return None;
            }
            let end = extent.feed(&self.bytes[span.clone()]);
            let len = end.unwrap_or(span.len());
            if len > 0 {
                spans.push(span.start..span.start + len);
            }
            self.advance(len);
            if end.is_some() {
                return if spans.is_empty() { None } else { Some(()) };
            }
        }
    }

    pub fn gather(&self, spans: &[Range<usize>]) -> Cow<'a, [u8]> {
        match spans {
            [span] => self.bytes[span.clone()].into(),
            _ => spans
                .iter()
                .map(|span| &self.bytes[span.clone()])
                .collect::<Vec<_>>()
                .concat()
                .into(),
        }
    }
}
