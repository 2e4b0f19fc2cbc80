//! The tuned `pack/1` cutter and decoder.
//!
//! [`Pack`] is the [`Cutter`]. A store that keeps ids and text in its own way uses the layers
//! under it: a [`Packer`] to cut, and an [`Index`] to find a body's bytes in the pool.
//!
//! ```
//! use bodycut_fast::pack::Pack;
//! use bodycut_reference::{Body, Cutter, Outcome};
//!
//! let (mut pack, history) = (Pack::default(), "a long history ".repeat(1000));
//! pack.cut(&Body::request("1", history.as_bytes()))?;
//! let outcome = pack.cut(&Body::request("2", (history + "and more").as_bytes()))?;
//! assert!(matches!(outcome, Outcome::Landed(record) if record.len() < 30));
//! # Ok::<(), bodycut_reference::Error>(())
//! ```

mod anchors;
mod index;
mod json_check;
mod matcher;
mod packer;

use bodycut_reference::pack::{Record, checksum, content_hash};
use bodycut_reference::{Added, Body, Bytes, Cutter, Error, Outcome};
use foldhash::HashMap;

pub use index::{Index, join_ranges};
pub use json_check::JsonCheck;
pub use packer::Packer;

/// A `pack/1` session in memory. Its records are not yet compressed.
#[derive(Default)]
pub struct Pack {
    packer: Packer,
    /// Each id's place and record.
    held: HashMap<String, (usize, Bytes)>,
}

impl Cutter for Pack {
    fn cut(&mut self, body: &Body) -> Result<Outcome, Error> {
        let Body { id, bytes, .. } = *body;
        if let Some(&(place, _)) = self.held.get(id) {
            let is_same = self.packer.equals(place, bytes);
            return is_same
                .then_some(Outcome::Repeat)
                .ok_or_else(|| Error::Conflict { id: id.into() });
        }
        body.admit()?;
        let checksum = checksum(id, content_hash(bytes));
        let (place, pool_len) = (self.packer.index().bodies(), self.packer.pool().len());
        let ops = self.packer.cut(bytes);
        let record = Bytes::from(
            Record { id, ops, checksum, new: &self.packer.pool()[pool_len..] }.to_bytes(),
        );
        self.held.insert(id.into(), (place, record.clone()));
        Ok(Outcome::Landed(record))
    }

    fn add(&mut self, bytes: Bytes) -> Result<Added, Error> {
        let record = Record::parse(&bytes)?;
        let id = record.id.to_owned();
        if let Some((_, held)) = self.held.get(&id) {
            return (Record::parse(held)? == record)
                .then_some(Added::Repeat)
                .ok_or(Error::Conflict { id });
        }
        let place = self.packer.index().bodies();
        self.packer
            .add(&record.ops, record.new)
            .ok_or_else(|| Error::damaged_body(&id, "a range is out of bounds"))?;
        self.held.insert(id, (place, bytes.clone()));
        Ok(Added::New)
    }

    fn rebuild(&mut self, id: &str, out: &mut Vec<u8>) -> Result<(), Error> {
        let (place, record) = self.held.get(id).ok_or_else(|| Error::NotFound { id: id.into() })?;
        self.packer.read(*place, 0..self.packer.index().body_len(*place), out);
        if checksum(id, content_hash(out)) == Record::parse(record)?.checksum {
            return Ok(());
        }
        out.clear();
        Err(Error::damaged_body(id, "it does not match its checksum"))
    }
}
