//! A bounded queue, and a background writer that commits it in groups.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Batch, Body, Error, Result, Store, Target};

/// How long a group may keep growing while others wait for its commit.
const GROUP_TIME: Duration = Duration::from_millis(25);
/// How long bodies that nobody waits for may gather before they are written.
const LINGER: Duration = Duration::from_millis(50);
/// How often quiet sessions are sealed.
const SEAL_INTERVAL: Duration = Duration::from_secs(10);
/// Fresh memory costs a caller more in page faults than its copy does, so large buffers are reused.
const MIN_SPARE: usize = 16 << 10;
const MAX_SPARE_BYTES: usize = 16 << 20;
/// What a queued item costs beyond its own bytes.
const ITEM_OVERHEAD: usize = 128;

/// How much of a body [`Recorder::record`] keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Capture {
    /// Nothing.
    Off,
    /// Its id and its length, as the body `{"bytes":N}`.
    Metadata,
    /// All of it.
    #[default]
    Full,
}

/// A recorder's settings.
#[derive(Clone, Copy, Debug)]
pub struct RecorderOptions {
    /// How much to keep.
    pub capture: Capture,
    /// The most bytes that may wait to be written; 64 MiB by default. An empty queue takes any one
    /// body.
    pub queue_bytes: usize,
}

impl Default for RecorderOptions {
    fn default() -> Self {
        Self { capture: Capture::default(), queue_bytes: 64 << 20 }
    }
}

/// What became of all that a recorder was given.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Durably stored, or found to be a repeat.
    pub written: u64,
    /// Turned away because the queue was full.
    pub refused: u64,
    /// Queued, but then not stored: a conflict, or a commit that failed.
    pub failed: u64,
    /// The cause of the latest failure.
    pub last_error: Option<Error>,
}

/// Records bodies from any thread without making it wait for the disk.
///
/// ```
/// use bodycut_store::{Recorder, RecorderOptions, Store};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("bodycut.db");
///
/// let recorder = Recorder::start(Store::open(path)?, RecorderOptions::default());
/// recorder.record("chat", "1", br#"{"messages":["hello"]}"#)?;
/// let counts = recorder.flush();
/// assert_eq!((counts.written, counts.refused, counts.failed), (1, 0, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping it writes what is still queued.
pub struct Recorder {
    shared: Arc<Shared>,
    options: RecorderOptions,
    tenant: String,
    writer: Option<JoinHandle<()>>,
}

type Work = Box<dyn FnOnce(&mut Batch) -> Result<()> + Send>;
type Done = Box<dyn FnOnce(Result<()>) + Send>;

enum Item {
    /// A session's name, an id and a body, end to end.
    Body {
        buffer: Vec<u8>,
        id_at: usize,
        body_at: usize,
    },
    Job {
        work: Work,
        done: Done,
    },
    Flush(mpsc::Sender<()>),
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    wake: Condvar,
}

#[derive(Default)]
struct Queue {
    /// Each tenant that has items, with them and their sizes. The writer takes one of each in turn.
    tenants: VecDeque<(String, VecDeque<(Item, usize)>)>,
    bytes: usize,
    /// Empty buffers, and the total of their capacities.
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
    counts: Counts,
    /// The writer sleeps with no time set for its next group.
    is_asleep: bool,
    /// Someone is waiting for a queued item.
    is_awaited: bool,
    is_closing: bool,
}

impl Queue {
    fn take_spare(&mut self, len: usize) -> Option<Vec<u8>> {
        let fits =
            self.spares.iter().rposition(|spare| (len..2 * len).contains(&spare.capacity()))?;
        self.spare_bytes -= self.spares[fits].capacity();
        Some(self.spares.remove(fits))
    }

    /// Keeps a buffer, at the cost of the oldest ones.
    fn keep_spare(&mut self, mut buffer: Vec<u8>) {
        buffer.clear();
        self.spare_bytes += buffer.capacity();
        self.spares.push(buffer);
        while self.spare_bytes > MAX_SPARE_BYTES {
            self.spare_bytes -= self.spares.remove(0).capacity();
        }
    }

    fn pop(&mut self, tenant: &mut String) -> Option<Item> {
        let (name, mut items) = self.tenants.pop_front()?;
        let (item, size) = items.pop_front()?;
        self.bytes -= size;
        tenant.clone_from(&name);
        if !items.is_empty() {
            self.tenants.push_back((name, items));
        }
        Some(item)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Recorder {
    /// Starts the writer. [`record`](Self::record) uses the store's tenant.
    pub fn start(store: Store, options: RecorderOptions) -> Self {
        let (shared, tenant) = (Arc::<Shared>::default(), store.tenant.clone());
        let writer = Writer { store, shared: shared.clone() };
        Self { shared, options, tenant, writer: Some(thread::spawn(|| writer.run())) }
    }

    /// Queues a copy of a request. It never waits: with no room, it fails and counts that.
    #[inline]
    pub fn record(&self, session: &str, id: &str, body: &[u8]) -> Result<()> {
        match self.options.capture {
            Capture::Off => Ok(()),
            Capture::Metadata => {
                self.queue_body(session, id, format!(r#"{{"bytes":{}}}"#, body.len()).as_bytes())
            }
            Capture::Full => self.queue_body(session, id, body),
        }
    }

    fn queue_body(&self, session: &str, id: &str, body: &[u8]) -> Result<()> {
        let (parts, id_at) = ([session.as_bytes(), id.as_bytes(), body], session.len());
        let len = id_at + id.len() + body.len();
        let spare = (len >= MIN_SPARE).then(|| self.shared.lock().take_spare(len)).flatten();
        // With a little room to spare, it also fits the next call's longer id.
        let mut buffer = spare.unwrap_or_else(|| Vec::with_capacity(len + len / 32));
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
        let size = buffer.capacity();
        self.push(&self.tenant, size, Item::Body { buffer, id_at, body_at: id_at + id.len() })
    }

    /// Queues `work` that holds about `size` bytes, and calls `done` once it is durable or has failed.
    ///
    /// An error from `work` fails its whole group, so it should deal with [`Error::Body`] itself.
    pub fn submit(
        &self,
        tenant: &str,
        size: usize,
        work: impl FnOnce(&mut Batch) -> Result<()> + Send + 'static,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.push(tenant, size, Item::Job { work: Box::new(work), done: Box::new(done) })
    }

    /// Waits until all that [`record`](Self::record) has queued is dealt with.
    pub fn flush(&self) -> Counts {
        let (sender, flushed) = mpsc::channel();
        if self.push(&self.tenant, 0, Item::Flush(sender)).is_ok() {
            flushed.recv().ok();
        }
        self.counts()
    }

    /// The counts so far.
    pub fn counts(&self) -> Counts {
        self.shared.lock().counts.clone()
    }

    fn push(&self, tenant: &str, size: usize, item: Item) -> Result<()> {
        let (size, mut queue) = (size + ITEM_OVERHEAD, self.shared.lock());
        if queue.bytes > 0
            && queue.bytes + size > self.options.queue_bytes
            && !matches!(item, Item::Flush(_))
        {
            queue.counts.refused += 1;
            return Err(Error::QueueFull);
        }
        queue.bytes += size;
        let is_urgent =
            !matches!(item, Item::Body { .. }) || queue.bytes > self.options.queue_bytes / 4;
        match queue.tenants.iter_mut().find(|(name, _)| name == tenant) {
            Some((_, items)) => items.push_back((item, size)),
            // A tenant that had nothing queued goes first, so a busy one barely delays it.
            None => queue.tenants.push_front((tenant.into(), [(item, size)].into())),
        }
        // Waking a thread costs the caller more than all the rest, so it is done only when needed.
        let should_wake = std::mem::take(&mut queue.is_asleep) || is_urgent && !queue.is_awaited;
        queue.is_awaited |= is_urgent;
        drop(queue);
        if should_wake {
            self.shared.wake.notify_one();
        }
        Ok(())
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.shared.lock().is_closing = true;
        self.shared.wake.notify_one();
        self.writer.take().and_then(|writer| writer.join().ok());
    }
}

struct Writer {
    store: Store,
    shared: Arc<Shared>,
}

/// The items of one commit.
#[derive(Default)]
struct Group {
    bodies: u64,
    refusals: Vec<Error>,
    jobs: Vec<Done>,
    /// Dropping these, after the counts are in, wakes those who flush.
    flushes: Vec<mpsc::Sender<()>>,
}

impl Writer {
    fn run(mut self) {
        let mut next_seal = Instant::now() + SEAL_INTERVAL;
        while self.wait(next_seal) {
            self.write_group();
            if Instant::now() >= next_seal {
                // A failure here costs only space, and the next write reports its cause.
                let has_more = self.store.seal_for(GROUP_TIME).unwrap_or(false);
                next_seal = Instant::now() + if has_more { 4 * GROUP_TIME } else { SEAL_INTERVAL };
            }
        }
    }

    /// Waits until there is a reason to write or it is `until`. False once all is done for good.
    fn wait(&self, until: Instant) -> bool {
        let mut queue = self.shared.lock();
        let wake = &self.shared.wake;
        queue.is_asleep = queue.tenants.is_empty();
        let left = until.saturating_duration_since(Instant::now());
        queue = wake
            .wait_timeout_while(queue, left, |queue| queue.is_asleep && !queue.is_closing)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
        queue.is_asleep = false;
        let may_linger =
            |queue: &mut Queue| !queue.tenants.is_empty() && !queue.is_awaited && !queue.is_closing;
        queue = wake
            .wait_timeout_while(queue, LINGER, may_linger)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
        !(queue.is_closing && queue.tenants.is_empty())
    }

    fn write_group(&mut self) {
        let (mut group, mut tenant) = (Group::default(), String::new());
        let pop = |tenant: &mut String| {
            let mut queue = self.shared.lock();
            let item = queue.pop(tenant);
            queue.is_awaited = item.is_some();
            item
        };
        let mut next = pop(&mut tenant);
        if next.is_none() {
            return;
        }
        let write = AssertUnwindSafe(|| {
            self.store.write(|batch| {
                let start = Instant::now();
                while let Some(item) = next.take() {
                    batch.set_tenant(&tenant);
                    group.take(item, Some(batch), &self.shared)?;
                    next = if start.elapsed() < GROUP_TIME { pop(&mut tenant) } else { None };
                }
                Ok(())
            })
        });
        let outcome = catch_unwind(write).unwrap_or(Err(Error::Panicked));
        if let Some(never_started) = next {
            group.take(never_started, None, &self.shared).ok();
        }
        group.report(&self.shared, outcome);
    }
}

impl Group {
    /// Adds an item to the group, and lands it if there is a batch.
    fn take(&mut self, item: Item, batch: Option<&mut Batch>, shared: &Shared) -> Result<()> {
        match item {
            Item::Flush(sender) => self.flushes.push(sender),
            Item::Job { work, done } => {
                self.jobs.push(done);
                batch.map(work).transpose()?;
            }
            Item::Body { buffer, id_at, body_at } => {
                self.bodies += 1;
                let (session, id) =
                    str::from_utf8(&buffer[..body_at]).expect("it was text").split_at(id_at);
                let body = Body::request(id, &buffer[body_at..]);
                match batch.map(|batch| batch.put(Target::named(session), &body)) {
                    Some(Err(error @ (Error::Body(_) | Error::EmptyName))) => {
                        self.refusals.push(error)
                    }
                    other => drop(other.transpose()?),
                }
                if buffer.len() >= MIN_SPARE {
                    shared.lock().keep_spare(buffer);
                }
            }
        }
        Ok(())
    }

    fn report(mut self, shared: &Shared, outcome: Result<()>) {
        let items = self.bodies + self.jobs.len() as u64;
        let failed = if outcome.is_ok() { self.refusals.len() as u64 } else { items };
        {
            let counts = &mut shared.lock().counts;
            counts.written += items - failed;
            counts.failed += failed;
            counts.last_error =
                outcome.clone().err().or(self.refusals.pop()).or(counts.last_error.take());
        }
        self.jobs.into_iter().for_each(|done| done(outcome.clone()));
    }
}
