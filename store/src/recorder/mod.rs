//! Recording without waiting for the disk: a bounded queue, and a writer in the background.

mod job;
mod queue;
mod upkeep;
mod writer;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use bodycut_reference::Bytes;

use crate::{Batch, Error, Result, Store};
pub use job::Job;
use queue::{Item, Queue};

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

/// What a recorder's writer has done, and what waits for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// How many new bodies it has committed.
    pub bodies: u64,
    /// Their bytes.
    pub wire: u64,
    /// Those of their bytes that were no repeats, before compression.
    pub new: u64,
    /// How many commits it has made.
    pub commits: u64,
    /// The time that those took.
    pub commit_time: std::time::Duration,
    /// How many bodies and jobs wait.
    pub queued: u64,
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
/// A second thread packs sessions once they are idle. Dropping the recorder writes what is still
/// queued, and packs for a moment more.
pub struct Recorder {
    queue: Arc<Queue>,
    capture: Capture,
    tenant: String,
    writer: Option<JoinHandle<()>>,
}

impl Recorder {
    /// Starts the writer. [`record`](Self::record) uses the store's tenant.
    pub fn start(store: Store, RecorderOptions { capture, queue_bytes }: RecorderOptions) -> Self {
        let (queue, tenant) = (Arc::new(Queue::new(queue_bytes)), store.tenant.clone());
        let writers_queue = queue.clone();
        Self {
            queue,
            capture,
            tenant,
            writer: Some(thread::spawn(move || writer::run(store, &writers_queue))),
        }
    }

    /// Queues a copy of a request. It never waits: with no room, it fails and counts that.
    #[inline]
    pub fn record(&self, session: &str, id: &str, body: &[u8]) -> Result<()> {
        match self.capture {
            Capture::Off => Ok(()),
            Capture::Metadata => self.queue_body(
                session,
                id,
                format!(r#"{{"bytes":{}}}"#, body.len()).as_bytes(),
                None,
            ),
            Capture::Full => self.queue_body(session, id, body, None),
        }
    }

    /// [`record`](Self::record) with no copy, for a `Vec`, a `String` or an HTTP client's `Bytes`.
    pub fn record_owned(&self, session: &str, id: &str, body: impl Into<Bytes>) -> Result<()> {
        match self.capture {
            Capture::Full => self.queue_body(session, id, &[], Some(body.into())),
            _ => self.record(session, id, &body.into()),
        }
    }

    fn queue_body(&self, session: &str, id: &str, body: &[u8], owned: Option<Bytes>) -> Result<()> {
        let (id_at, body_at) = (session.len(), session.len() + id.len());
        let mut buffer = self.queue.buffer(body_at + body.len());
        [session.as_bytes(), id.as_bytes(), body]
            .iter()
            .for_each(|part| buffer.extend_from_slice(part));
        let size = buffer.capacity() + owned.as_ref().map_or(0, Bytes::len);
        self.queue.push(&self.tenant, size, Item::Body { buffer, id_at, body_at, owned })
    }

    /// Queues `work` that holds about `size` bytes, and calls `done` once it is durable or has failed.
    ///
    /// An error from `work` fails its whole group, so it should deal with [`Error::Body`] itself.
    /// With PostgreSQL the outcome may be [`Error::Raced`], which a [`Job`] is spared.
    pub fn submit(
        &self,
        tenant: &str,
        size: usize,
        work: impl FnOnce(&mut Batch) -> Result<()> + Send + 'static,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.submit_job(tenant, size, job::Once::new(work, done))
    }

    /// Queues a job that holds about `size` bytes.
    pub fn submit_job(&self, tenant: &str, size: usize, job: impl Job + 'static) -> Result<()> {
        self.queue.push(tenant, size, Item::Job(Box::new(job)))
    }

    /// Waits until all that [`record`](Self::record) has queued is dealt with.
    pub fn flush(&self) -> Counts {
        let (sender, flushed) = mpsc::channel();
        if self.queue.push(&self.tenant, 0, Item::Flush(sender)).is_ok() {
            flushed.recv().ok();
        }
        self.counts()
    }

    /// What its writer has done so far.
    pub fn activity(&self) -> Activity {
        self.queue.activity()
    }

    /// The counts so far.
    pub fn counts(&self) -> Counts {
        self.queue.with_counts(|counts| counts.clone())
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.queue.close();
        self.writer.take().and_then(|writer| writer.join().ok());
    }
}
