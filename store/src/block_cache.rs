//! The decoded blocks that were used last. A block's bytes never change, so none is ever out of date.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use crate::Result;

/// A block's bytes once decoded, or what is wrong with it.
pub type Decoded = Result<Arc<Vec<u8>>>;

/// Its clones are the same cache.
#[derive(Clone)]
pub struct BlockCache(Arc<Mutex<State>>);

struct State {
    blocks: LruCache<u64, Decoded>,
    bytes: usize,
    limit: usize,
}

impl BlockCache {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(State { blocks: LruCache::unbounded(), bytes: 0, limit })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_limit(&self, bytes: usize) {
        self.lock().limit = bytes;
    }

    pub fn has(&self, number: u64) -> bool {
        self.lock().blocks.contains(&number)
    }

    pub fn get(&self, numbers: &[u64]) -> Vec<Option<Decoded>> {
        let mut state = self.lock();
        numbers.iter().map(|number| state.blocks.get(number).cloned()).collect()
    }

    pub fn put(&self, number: u64, block: Decoded) {
        let state = &mut *self.lock();
        state.bytes += cost(&block);
        state.bytes -= state.blocks.put(number, block).as_ref().map_or(0, cost);
        while state.bytes > state.limit
            && let Some((_, old)) = state.blocks.pop_lru()
        {
            state.bytes -= cost(&old);
        }
    }

    pub fn clear(&self) {
        let mut state = self.lock();
        state.blocks.clear();
        state.bytes = 0;
    }
}

fn cost(block: &Decoded) -> usize {
    128 + block.as_ref().map_or(0, |bytes| bytes.len())
}
