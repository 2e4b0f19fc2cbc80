//! What a body is made of, and putting it together.

use super::{Copied, Entry};
use crate::{Bytes, Error};

/// A record's segments, each resolved to the bytes or the earlier body that it names.
pub struct Spans(Result<Vec<Span>, &'static str>);

/// Gives the spans of the body at a place in the ledger.
pub type SpansOf<'a> = dyn Fn(usize) -> &'a Spans + 'a;

pub(super) enum Span {
    Bytes(Bytes),
    Front(Copied),
}

impl Span {
    fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Front(copy) => copy.len,
        }
    }
}

impl Spans {
    /// The spans of a body of `len` bytes.
    pub(super) fn new(mut spans: Vec<Span>, len: usize) -> Self {
        // With no empty span and no false length, rebuilding takes time in step with its output.
        spans.retain(|span| span.len() > 0);
        if spans.iter().map(Span::len).sum::<usize>() != len {
            return Self::damaged("its segments do not add up to its length");
        }
        Self(Ok(spans))
    }

    pub(super) fn damaged(why: &'static str) -> Self {
        Self(Err(why))
    }

    /// Replaces the contents of `out` with the body of `entry`, whose spans these are. The caller
    /// must still [check its digest](Entry::check_digest).
    pub fn assemble(&self, entry: &Entry, bases: &SpansOf, out: &mut Vec<u8>) -> Result<(), Error> {
        out.clear();
        if entry.is_unavailable {
            return Err(Error::Unavailable { id: entry.id.clone() });
        }
        self.append_front(entry.len, bases, out).map_err(|why| Error::damaged_body(&entry.id, why))
    }

    fn append_front(
        &self,
        len: usize,
        bases: &SpansOf,
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        let end = out.len() + len;
        for span in self.0.as_ref().map_err(|why| *why)? {
            let wanted = span.len().min(end - out.len());
            match span {
                _ if wanted == 0 => break,
                Span::Bytes(bytes) => out.extend_from_slice(&bytes[..wanted]),
                Span::Front(copy) => bases(copy.base).append_front(wanted, bases, out)?,
            }
        }
        Ok(())
    }
}
