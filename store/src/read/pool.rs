//! Reading a pool: all of its records, and only the text that is needed.

use std::hash::Hasher;
use std::ops::Range;

use bodycut_fast::pack::{Index, Packer};
use bodycut_reference::pack::content_hash_of;
use foldhash::HashSet;
use twox_hash::XxHash3_64;

use super::Source;
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::records::{Catalog, Columns, checksum, push_or_lose};
use crate::format::rows::Home;
use crate::{BodyError, Error, Result};

/// How much of a streamed body is held at a time.
const CHUNK: usize = 1 << 20;
/// How much of one is fetched at a time from a remote backend. It is held compressed.
const WINDOW: usize = 32 * CHUNK;

/// A pool as it stood when it was opened.
pub struct PoolReader {
    source: Source,
    pub catalog: Catalog,
    pub index: Index,
    /// The runs of records that have notes.
    pub noted: Vec<Columns>,
    /// Zeros, which take no memory, where nothing has been loaded.
    text: Vec<u8>,
    /// Sorted, with neighbours joined.
    loaded: Vec<Range<usize>>,
}

impl PoolReader {
    /// Damage costs the records that it touches, and no others.
    pub fn open(db: &Db, mut source: Source) -> Result<Self> {
        let bodies = source.pool().bodies();
        let mut catalog = Catalog::default();
        let mut index = Index::default();
        let mut noted = Vec::new();
        for (first, piece, columns) in source.records(db, 0)? {
            let new_len = match piece.home {
                Home::Own(own) => own.new_len.unwrap_or(0),
                Home::Packed(_) => piece.text_len,
            };
            let pool_len = index.pool_len() + new_len as usize;
            if let Some(columns) = columns {
                catalog.read(&columns, first, |ops| push_or_lose(&mut index, ops));
                if columns.notes().next().is_some() {
                    noted.push(columns);
                }
            }
            for _ in catalog.entries.len()..first + piece.bodies as usize {
                catalog.entries.push(None);
                index.push_lost(pool_len);
            }
        }
        // It may have grown while it was being read.
        catalog.entries.truncate(bodies);
        Ok(Self { source, catalog, index, noted, text: Vec::new(), loaded: Vec::new() })
    }

    /// The text, as far as it has been loaded.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Roughly the memory held.
    pub fn memory(&self) -> usize {
        self.catalog.memory() + self.index.memory() + self.text.len()
    }

    /// Replaces the contents of `spans` with the ranges of the text that make up a body, and loads
    /// them.
    pub fn locate(&mut self, db: &Db, place: usize, spans: &mut Vec<Range<usize>>) -> Result<()> {
        spans.clear();
        spans.extend(self.index.spans(place));
        self.load(db, spans).map_err(|error| self.blame(place, error))
    }

    /// A body in its pieces, checked against its checksum.
    pub fn pieces(&mut self, db: &Db, place: usize) -> Result<Vec<&[u8]>> {
        let mut spans = Vec::new();
        self.locate(db, place, &mut spans)?;
        let pieces: Vec<_> = spans.into_iter().map(|span| &self.text[span]).collect();
        self.check(place, content_hash_of(pieces.iter().copied()))?;
        Ok(pieces)
    }

    /// Replaces the contents of `out` with a body's [`pieces`](Self::pieces), or with nothing.
    pub fn read(&mut self, db: &Db, place: usize, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        out.reserve(self.index.body_len(place));
        for piece in self.pieces(db, place)? {
            out.extend_from_slice(piece);
        }
        Ok(())
    }

    /// Gives `take` a body in chunks, keeping none. The last comes only once all has been checked.
    pub fn stream<E: From<Error>>(
        &mut self,
        db: &Db,
        place: usize,
        mut take: impl FnMut(Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let len = self.index.body_len(place);
        let mut hasher = XxHash3_64::new();
        let mut window = None;
        for start in (0..len.max(1)).step_by(CHUNK) {
            if start % WINDOW == 0 {
                drop(window.take());
                let spans =
                    || self.index.spans_within(place, start..len.min(start + WINDOW)).collect();
                window = Some(self.source.read_text_ahead(db, spans)?);
            }
            let range = start..len.min(start + CHUNK);
            let mut chunk = vec![0; range.len()];
            let mut wanted = Vec::new();
            let mut at = 0;
            for span in self.index.spans_within(place, range.clone()) {
                wanted.push((span.clone(), at));
                at += span.len();
            }
            self.source.copy(db, &wanted, &mut chunk).map_err(|error| self.blame(place, error))?;
            hasher.write(&chunk);
            if range.end == len {
                self.check(place, hasher.finish())?;
            }
            take(chunk)?;
        }
        Ok(())
    }

    /// Loads all text, for cutting more bodies. Any damage is an error.
    pub fn into_packer(mut self, db: &Db) -> Result<(Catalog, Packer)> {
        let text = self.source.text(db, 0..self.index.pool_len())?;
        let is_whole = self.catalog.entries.iter().flatten().count() == self.index.bodies();
        match Packer::resume(self.index, text) {
            Some(packer) if is_whole => Ok((self.catalog, packer)),
            _ => Err(Error::damaged_block("records are missing")),
        }
    }

    fn check(&self, place: usize, content_hash: u64) -> Result<()> {
        let entry = self.catalog.entry(place)?;
        if checksum(&entry.id, content_hash) != entry.checksum {
            return Err(BodyError::damaged_body(&entry.id, "it does not match its checksum").into());
        }
        Ok(())
    }

    fn blame(&self, place: usize, error: Error) -> Error {
        match self.catalog.entry(place) {
            Ok(entry) if error.is_damage() => BodyError::damaged_body(&entry.id, error).into(),
            _ => error,
        }
    }

    fn is_loaded(&self, span: &Range<usize>) -> bool {
        let at = self.loaded.partition_point(|range| range.end < span.end);
        self.loaded.get(at).is_some_and(|range| range.start <= span.start)
    }

    /// The first read takes just its own bytes, which lie in the fewest blocks. More are likely to
    /// follow a second, so that takes whole pieces, unless some other part of one is damaged.
    fn load(&mut self, db: &Db, spans: &[Range<usize>]) -> Result<()> {
        if self.text.is_empty() {
            self.text = vec![0; self.index.pool_len()];
        } else if unless_damaged(self.load_pieces(db, spans))?.is_some() {
            return Ok(());
        }
        let lacking = spans.iter().filter(|span| !self.is_loaded(span));
        let wanted: Vec<_> = lacking.map(|span| (span.clone(), span.start)).collect();
        self.source.copy(db, &wanted, &mut self.text)
    }

    fn load_pieces(&mut self, db: &Db, spans: &[Range<usize>]) -> Result<()> {
        let loaded_to =
            self.loaded.first().map_or(0, |first| if first.start == 0 { first.end } else { 0 });
        let mut wanted: Vec<(Range<usize>, usize)> = Vec::new();
        let mut starts = HashSet::default();
        for span in spans {
            let mut at = span.start;
            while span.end > loaded_to && at < span.end && !self.is_loaded(&(at..span.end)) {
                let Some((_, mut whole)) = self.source.piece_at(at) else {
                    return Err(Error::damaged_block("a pool's text is cut short"));
                };
                whole.end = whole.end.min(self.text.len());
                at = whole.end;
                if !self.is_loaded(&whole) && starts.insert(whole.start) {
                    wanted.push((whole.clone(), whole.start));
                }
            }
        }
        if !wanted.is_empty() {
            self.source.copy(db, &wanted, &mut self.text)?;
            self.loaded.extend(wanted.into_iter().map(|(whole, _)| whole));
            bodycut_fast::pack::join_ranges(&mut self.loaded);
        }
        Ok(())
    }
}
