//! What waits to be written: a queue for each tenant, under one lock.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use bodycut_reference::Bytes;

use super::{Activity, Counts, Job};
use crate::{Body, Error, Result};

/// How long bodies that nobody waits for may gather before they are written.
const LINGER: Duration = Duration::from_millis(50);
/// How many bytes may gather.
const MAX_LINGERING: usize = 8 << 20;
/// Fresh memory costs a caller more in page faults than its copy does, so large buffers are reused.
const MIN_SPARE: usize = 16 << 10;
const MAX_SPARE_BYTES: usize = 16 << 20;
/// What a queued item costs beyond its own bytes.
const ITEM_OVERHEAD: usize = 128;

pub enum Item {
    /// A session's name and an id, end to end, and then the body unless that is `owned`.
    Body {
        buffer: Vec<u8>,
        id_at: usize,
        body_at: usize,
        owned: Option<Bytes>,
    },
    Job(Box<dyn Job>),
    /// Its sender is dropped once all before it is dealt with.
    Flush(#[allow(dead_code, reason = "it is held to be dropped")] mpsc::Sender<()>),
}

impl Item {
    pub fn is_awaited(&self) -> bool {
        match self {
            Self::Body { .. } => false,
            Self::Job(job) => job.is_awaited(),
            Self::Flush(_) => true,
        }
    }

    /// Its session and its body, if it is one.
    pub fn body(&self) -> Option<(&str, Body<'_>)> {
        let Self::Body { buffer, id_at, body_at, owned } = self else { return None };
        let (names, copied) = buffer.split_at(*body_at);
        let (session, id) = str::from_utf8(names).expect("it was text").split_at(*id_at);
        Some((session, Body::request(id, owned.as_deref().unwrap_or(copied))))
    }
}

pub struct Queue {
    state: Mutex<State>,
    wake: Condvar,
    /// The most bytes that may wait.
    limit: usize,
}

#[derive(Default)]
struct State {
    /// Each tenant that has items, with them and their sizes. The writer takes one of each in turn.
    tenants: VecDeque<(String, VecDeque<(Item, usize)>)>,
    bytes: usize,
    /// Empty buffers, and the total of their capacities.
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
    counts: Counts,
    activity: Activity,
    /// The writer sleeps with no time set for its next group.
    is_asleep: bool,
    /// Someone is waiting for a queued item.
    is_awaited: bool,
    is_closing: bool,
}

impl Queue {
    pub fn new(limit: usize) -> Self {
        Self { state: Mutex::default(), wake: Condvar::new(), limit }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn with_counts<T>(&self, work: impl FnOnce(&mut Counts) -> T) -> T {
        work(&mut self.lock().counts)
    }

    pub fn is_short(&self) -> bool {
        self.lock().bytes < MAX_LINGERING
    }

    pub fn activity(&self) -> Activity {
        let state = self.lock();
        let queued = state.tenants.iter().map(|(_, items)| items.len() as u64).sum();
        Activity { queued, ..state.activity }
    }

    pub fn count_commit(&self, [bodies, wire, new]: [u64; 3], time: Duration) {
        let activity = &mut self.lock().activity;
        activity.bodies += bodies;
        activity.wire += wire;
        activity.new += new;
        activity.commits += 1;
        activity.commit_time += time;
    }

    pub fn push(&self, tenant: &str, size: usize, item: Item) -> Result<()> {
        let (size, mut state) = (size + ITEM_OVERHEAD, self.lock());
        if state.bytes > 0 && state.bytes + size > self.limit && !matches!(item, Item::Flush(_)) {
            state.counts.refused += 1;
            return Err(Error::QueueFull);
        }
        state.bytes += size;
        let is_urgent = item.is_awaited() || state.bytes > MAX_LINGERING.min(self.limit / 4);
        match state.tenants.iter_mut().find(|(name, _)| name == tenant) {
            Some((_, items)) => items.push_back((item, size)),
            None => state.tenants.push_back((tenant.into(), [(item, size)].into())),
        }
        // Waking a thread costs the caller more than all the rest, so it is done only when needed.
        let should_wake = std::mem::take(&mut state.is_asleep) || is_urgent && !state.is_awaited;
        state.is_awaited |= is_urgent;
        drop(state);
        if should_wake {
            self.wake.notify_one();
        }
        Ok(())
    }

    /// The next item, with its tenant's name.
    pub fn pop(&self) -> Option<(String, Item)> {
        let mut state = self.lock();
        state.is_awaited = !state.tenants.is_empty();
        let (name, mut items) = state.tenants.pop_front()?;
        let (item, size) = items.pop_front()?;
        state.bytes -= size;
        if !items.is_empty() {
            state.tenants.push_back((name.clone(), items));
        }
        Some((name, item))
    }

    /// Waits until there is a reason to write. False once all is done for good.
    pub fn wait(&self) -> bool {
        let wait = |state, time, condition: fn(&mut State) -> bool| {
            self.wake
                .wait_timeout_while(state, time, condition)
                .unwrap_or_else(PoisonError::into_inner)
                .0
        };
        let mut state = self.lock();
        state.is_asleep = state.tenants.is_empty();
        state.is_awaited &= !state.is_asleep;
        state = wait(state, Duration::MAX, |state| state.is_asleep && !state.is_closing);
        state.is_asleep = false;
        state = wait(state, LINGER, |state| {
            !state.tenants.is_empty() && !state.is_awaited && !state.is_closing
        });
        !(state.is_closing && state.tenants.is_empty())
    }

    pub fn close(&self) {
        self.lock().is_closing = true;
        self.wake.notify_one();
    }

    /// An empty buffer for `len` bytes.
    pub fn buffer(&self, len: usize) -> Vec<u8> {
        if len < MIN_SPARE {
            return Vec::with_capacity(len);
        }
        let mut state = self.lock();
        let Some(fits) =
            state.spares.iter().rposition(|spare| (len..2 * len).contains(&spare.capacity()))
        else {
            drop(state);
            // With a little room to spare, it will also fit a later call's longer id.
            return Vec::with_capacity(len + len / 32);
        };
        state.spare_bytes -= state.spares[fits].capacity();
        state.spares.remove(fits)
    }

    /// Keeps a large buffer for [`buffer`](Self::buffer), at the cost of the oldest ones.
    pub fn recycle(&self, mut buffer: Vec<u8>) {
        if buffer.len() < MIN_SPARE {
            return;
        }
        buffer.clear();
        let mut state = self.lock();
        state.spare_bytes += buffer.capacity();
        state.spares.push(buffer);
        while state.spare_bytes > MAX_SPARE_BYTES {
            state.spare_bytes -= state.spares.remove(0).capacity();
        }
    }
}
