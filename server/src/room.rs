//! The memory that requests may take, from their first byte until they are written.
//!
//! A request starts in a small room and moves to a larger one when it must. There are many small
//! ones and a single largest, and no tenant can take all of a size that has several.

use std::sync::Arc;

use bodycut_reference::MAX_BODY;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For each size: its bytes, how many there are, and how many of them one tenant may have.
const SIZES: [(usize, usize, usize); 4] =
    [(128 << 10, 384, 256), (8 << 20, 12, 8), (64 << 20, 3, 2), (MAX_BODY, 1, 1)];

type Counts = [Arc<Semaphore>; SIZES.len()];

pub struct Rooms(Counts);

/// One tenant's allowance.
pub struct Share(Counts);

impl Default for Rooms {
    fn default() -> Self {
        Self(SIZES.map(|(_, rooms, _)| Semaphore::new(rooms).into()))
    }
}

impl Default for Share {
    fn default() -> Self {
        Self(SIZES.map(|(.., each)| Semaphore::new(each).into()))
    }
}

/// Dropping it makes room for others.
#[derive(Default)]
pub struct Room {
    permits: Vec<OwnedSemaphorePermit>,
}

impl Room {
    /// The most bytes that the request may have, as sent and again once decompressed.
    pub fn size(&self) -> usize {
        (self.permits.len() / 2).checked_sub(1).map_or(0, |size| SIZES[size].0)
    }

    /// Waits for room for `bytes`, which must be at most [`MAX_BODY`]. Sizes are always taken in
    /// the same order, so requests cannot wait for each other in a circle.
    pub async fn grow(&mut self, bytes: usize, rooms: &Rooms, share: &Share) {
        while self.size() < bytes.max(1) {
            let size = self.permits.len() / 2;
            let own = share.0[size].clone().acquire_owned().await;
            let common = rooms.0[size].clone().acquire_owned().await;
            self.permits.extend([own, common].map(|permit| permit.expect("they are never closed")));
        }
    }
}
