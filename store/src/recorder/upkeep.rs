//! The thread that packs idle sessions and empties the log, on a connection of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::Store;
use crate::backend::Chore;

/// How often the log is moved into the file, and after how many of those sessions are packed.
const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_PACK: u32 = 3;
/// How long it goes on packing once it is told to stop.
const LAST_PACK: Duration = Duration::from_millis(300);

/// Dropping it stops the thread, and waits for that.
pub struct Upkeep {
    running: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Upkeep {
    /// With no second connection there is no upkeep, which costs only space.
    pub fn start(store: &Store) -> Self {
        let (running, stop) = mpsc::channel();
        let thread = store
            .connect()
            .ok()
            .map(|store| thread::spawn(move || on_half_the_cores(move || run(store, &stop))));
        Self { running: Some(running), thread }
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.running = None;
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// Leaves the others to the writer and to requests.
fn on_half_the_cores(work: impl FnOnce() + Send) {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    match rayon::ThreadPoolBuilder::new().num_threads(cores.div_ceil(2)).build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}

/// A failure here costs only space, and the next write reports its cause.
fn run(mut store: Store, stop: &Receiver<()>) {
    let goes_on = || stop.try_recv() == Err(TryRecvError::Empty);
    let mut ticks = 0;
    while stop.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        ticks = (ticks + 1) % TICKS_PER_PACK;
        if ticks == 0 {
            catch_unwind(AssertUnwindSafe(|| store.upkeep_while(&goes_on))).ok();
        }
        store.db.backend.tidy(Chore::Checkpoint).ok();
    }
    store.pack_until(Instant::now() + LAST_PACK).ok();
}
