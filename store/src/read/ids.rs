//! Telling which of a session's closed pools may hold an id, without loading them.

use twox_hash::XxHash3_64;

use super::stored_pool;
use crate::Result;
use crate::ahead::Needs;
use crate::db::Db;
use crate::error::unless_damaged;
use crate::format::keys;
use crate::format::records::Catalog;
use crate::format::rows::{Header, Pool};

/// With 40 bits, one absent id in 200,000 loads a pool in vain when the session has six million.
const HASH_BYTES: usize = 5;
const POOL_BITS: u32 = 24;

#[derive(Default)]
pub struct IdIndex {
    /// An id's hash above its pool's number, sorted.
    entries: Vec<u64>,
    /// The pools whose hashes are damaged. They may hold any id.
    unknown: Vec<u32>,
    pools: u32,
}

fn hash(id: &str) -> u64 {
    XxHash3_64::oneshot(id.as_bytes()) >> POOL_BITS
}

impl IdIndex {
    /// What a pool stores when it is closed: its ids' hashes, sorted, in little-endian.
    pub fn hashes(catalog: &Catalog) -> Vec<u8> {
        let mut hashes: Vec<_> =
            catalog.entries.iter().flatten().map(|entry| hash(&entry.id)).collect();
        hashes.sort_unstable();
        hashes.iter().flat_map(|hash| hash.to_le_bytes().into_iter().take(HASH_BYTES)).collect()
    }

    /// The numbers of the closed pools that may hold `id`.
    pub fn pools_of(&mut self, db: &Db, header: &Header, id: &str) -> Result<Vec<u32>> {
        if self.pools < header.closed_pools {
            self.catch_up(db, header)?;
        }
        let hash = hash(id);
        let first = self.entries.partition_point(|entry| entry >> POOL_BITS < hash);
        let found = self.entries[first..].iter().take_while(|&entry| entry >> POOL_BITS == hash);
        let found = found.map(|entry| (entry % (1 << POOL_BITS)) as u32);
        Ok(found.chain(self.unknown.iter().copied()).collect())
    }

    /// Asks for what [`pools_of`](Self::pools_of) would fetch.
    pub fn list_needs(&self, header: &Header, needs: &mut Needs) {
        for number in self.pools..header.closed_pools {
            let pool = needs.row::<Pool>(keys::closed_pool(header.id, number));
            if let Some(Pool { id, ids: Some(serial), .. }) = pool {
                needs.block(keys::block(id, serial));
            }
        }
    }

    fn catch_up(&mut self, db: &Db, header: &Header) -> Result<()> {
        let _scope = db.read_ahead(|needs| {
            self.list_needs(header, needs);
            Ok(())
        })?;
        let mut added = Vec::new();
        let mut unknown = Vec::new();
        for number in self.pools..header.closed_pools {
            let pool = unless_damaged(stored_pool(db, header, number))?;
            let block = pool.and_then(|pool| Some(keys::block(pool.id, pool.ids?)));
            let Some(Some(Ok(hashes))) = db.blocks(block.as_slice())?.pop() else {
                unknown.push(number);
                continue;
            };
            for hash in hashes.as_chunks::<HASH_BYTES>().0 {
                let mut bytes = [0; 8];
                bytes[..HASH_BYTES].copy_from_slice(hash);
                added.push(u64::from_le_bytes(bytes) << POOL_BITS | u64::from(number));
            }
        }
        self.entries.append(&mut added);
        // This sort merges runs that are in order already.
        self.entries.sort();
        self.unknown.append(&mut unknown);
        self.pools = header.closed_pools;
        Ok(())
    }

    /// Roughly the memory held.
    pub fn memory(&self) -> usize {
        size_of_val(&*self.entries)
    }
}
