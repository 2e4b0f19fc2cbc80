//! The memory that requests may take, from their first byte until they are written.
//!
//! A request starts with a small permit and adds larger ones when it must. There are many small
//! ones and a single largest, and no tenant can take all of a size that has several.

use std::sync::Arc;

use bodycut_reference::MAX_BODY;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

struct Size {
    bytes: usize,
    count: usize,
    per_tenant: usize,
}

const SIZES: [Size; 4] = [
    Size { bytes: 128 << 10, count: 384, per_tenant: 256 },
    Size { bytes: 8 << 20, count: 12, per_tenant: 8 },
    Size { bytes: 64 << 20, count: 3, per_tenant: 2 },
    Size { bytes: MAX_BODY, count: 1, per_tenant: 1 },
];

/// All of a server's permits.
pub struct Pool([Arc<Semaphore>; SIZES.len()]);

/// Those that one tenant may hold.
pub struct Quota([Arc<Semaphore>; SIZES.len()]);

impl Default for Pool {
    fn default() -> Self {
        Self(SIZES.map(|size| Semaphore::new(size.count).into()))
    }
}

impl Default for Quota {
    fn default() -> Self {
        Self(SIZES.map(|size| Semaphore::new(size.per_tenant).into()))
    }
}

/// One request's leave to take memory, until it is dropped.
#[derive(Default)]
pub struct Permit {
    /// For each size so far, the tenant's permit and the pool's.
    held: Vec<[OwnedSemaphorePermit; 2]>,
    bytes: usize,
}

impl Permit {
    /// The most bytes that the request may have, as sent and again once decompressed.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Waits until it covers `bytes`, which must be at most [`MAX_BODY`]. Sizes are always taken in
    /// the same order, so requests cannot wait for each other in a circle.
    pub async fn grow(&mut self, bytes: usize, pool: &Pool, quota: &Quota) {
        while self.bytes < bytes.max(1) {
            let size = self.held.len();
            let own = quota.0[size].clone().acquire_owned().await;
            let common = pool.0[size].clone().acquire_owned().await;
            self.held.push([own, common].map(|permit| permit.expect("they are never closed")));
            self.bytes = SIZES[size].bytes;
        }
    }
}
