//! A backend in memory, with no lock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bodycut_store::backend::{
    Backend, Changes, Chore, Gather, Gathered, Key, Purpose, Remote, Visit,
};
use bodycut_store::{Error, Result};

#[derive(Clone, Default)]
pub struct Memory {
    values: Arc<Mutex<BTreeMap<Key, Vec<u8>>>>,
    last_id: Arc<AtomicU64>,
    is_remote: bool,
}

impl Memory {
    /// One that the engine treats as it does PostgreSQL.
    pub fn remote() -> Self {
        Self { is_remote: true, ..Self::default() }
    }
}

impl Backend for Memory {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let values = self.values.lock().unwrap();
        Ok(keys.iter().map(|key| values.get(key).cloned()).collect())
    }

    fn scan(&self, range: Range<Key>, visit: &mut Visit) -> Result<Option<String>> {
        let values = self.values.lock().unwrap();
        _ = values.range(range).try_for_each(|(key, value)| visit(key.clone(), value));
        Ok(None)
    }

    fn begin(&self, _: Purpose) -> Result<()> {
        Ok(())
    }

    fn commit(&self, changes: &Changes) -> Result<()> {
        let mut values = self.values.lock().unwrap();
        if changes.expected.iter().any(|(key, value)| values.get(key) != value.as_ref()) {
            return Err(Error::Raced);
        }
        for (key, value) in &changes.writes {
            match value {
                Some(value) => values.insert(key.clone(), value.clone()),
                None => values.remove(key),
            };
        }
        Ok(())
    }

    fn abort(&self) {}

    fn tidy(&self, _: Chore) -> Result<()> {
        Ok(())
    }

    fn faults(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn connect(&self) -> Result<Box<dyn Backend>> {
        Ok(Box::new(self.clone()))
    }

    fn remote(&self) -> Option<&dyn Remote> {
        self.is_remote.then_some(self)
    }
}

impl Remote for Memory {
    fn gather(&self, gather: &Gather) -> Result<Gathered> {
        let values = self.values.lock().unwrap();
        let single = gather.keys.iter().filter_map(|key| values.get_key_value(key));
        let ranges = gather
            .blocks
            .iter()
            .flat_map(|range| values.range(Key::Block(range.start)..Key::Block(range.end)));
        Ok(Gathered {
            values: single.chain(ranges).map(|(key, value)| (key.clone(), value.clone())).collect(),
            ids: (0..gather.ids).map(|_| self.last_id.fetch_add(1, Relaxed) + 1).collect(),
        })
    }

    fn connections(&self) -> u64 {
        1
    }

    fn claim_upkeep(&self) -> Result<bool> {
        Ok(true)
    }
}
