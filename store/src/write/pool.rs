//! A pool that is all in memory, and takes bodies.

use bodycut_fast::pack::{JsonCheck, Packer};
use bodycut_reference::pack::Op;

use crate::format::records::{Catalog, Columns, NewRecord};

/// A pool takes this many bodies, so that finding an id never loads more records than that.
const MAX_BODIES: usize = 32_768;

#[derive(Default)]
pub struct OpenPool {
    pub catalog: Catalog,
    pub packer: Packer,
    json: JsonCheck,
    /// Some of its stored blocks are damaged, so nothing more may lean on it.
    pub is_unsound: bool,
}

impl OpenPool {
    pub fn resume(catalog: Catalog, packer: Packer) -> Self {
        Self { catalog, packer, ..Self::default() }
    }

    pub fn memory(&self) -> usize {
        self.packer.memory() + self.catalog.memory()
    }

    /// Whether it takes a body of `len` bytes, if a pool should have at most `limit`. A new pool
    /// starts with a whole body, so closing one of about that size would gain nothing.
    pub fn has_room(&self, limit: usize, len: usize) -> bool {
        !self.is_unsound
            && self.catalog.entries.len() < MAX_BODIES
            && self.memory() <= limit.max(3 * len)
    }

    /// Appends the body's record to `columns`, and returns how many of its bytes were new.
    pub fn cut(&mut self, record: &NewRecord, bytes: &[u8], columns: &mut Columns) -> usize {
        let place = self.catalog.entries.len();
        let ops = self.packer.cut(bytes);
        assert!(self.packer.equals(place, bytes), "a cut must give its body back");
        self.catalog.write(record, &ops, columns);
        Op::new_len(&ops) as usize
    }

    /// Whether the body that was cut last, which is `bytes`, is one JSON value.
    pub fn is_last_json(&mut self, bytes: &[u8]) -> bool {
        let index = self.packer.index();
        self.json.is_json(index, index.bodies() - 1, bytes)
    }
}
