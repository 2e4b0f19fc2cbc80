//! Reading many sessions on several cores.

use std::sync::{Mutex, PoisonError, mpsc};

use bodycut_store::Store;

/// A thread takes at most so many sessions in a row, so that all threads need much the same blocks.
const MAX_RUN: usize = 16;
/// The most threads in all of a process's reads, since each has a connection of its own.
const MAX_THREADS: usize = 8;

static THREADS: Mutex<usize> = Mutex::new(0);

/// Some of [`MAX_THREADS`], for as long as it lives.
struct Share(usize);

impl Share {
    /// One thread is no quicker than the caller's own.
    fn take(wanted: usize) -> Self {
        let mut threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
        let granted = wanted.min(MAX_THREADS - *threads);
        let granted = if granted > 1 { granted } else { 0 };
        *threads += granted;
        Self(granted)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *THREADS.lock().unwrap_or_else(PoisonError::into_inner) -= self.0;
    }
}

/// Calls `read` for each name, on up to eight cores. `visit` gets the outcomes in order, and returns
/// whether to go on.
pub fn for_each_session<T: Send, E>(
    store: &Store,
    names: &[String],
    read: impl Fn(&Store, &str) -> T + Sync,
    mut visit: impl FnMut(&str, T) -> Result<bool, E>,
) -> Result<(), E> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = Share::take(cores.min(names.len()));
    // A database may have no connection to spare, and a read-only file of format 1 has none.
    let stores: Vec<_> = (0..share.0).map_while(|_| store.connect_reader().ok()).collect();
    let threads = stores.len();
    let run = names.len().div_ceil(4 * threads.max(1)).clamp(1, MAX_RUN);
    std::thread::scope(|scope| {
        let mut outcomes = Vec::new();
        for (thread, store) in stores.into_iter().enumerate() {
            let (sender, receiver) = mpsc::sync_channel(2 * run);
            outcomes.push(receiver);
            let read = &read;
            scope.spawn(move || {
                let mut own = names.chunks(run).skip(thread).step_by(threads).flatten();
                own.try_for_each(|name| sender.send(read(&store, name)).ok());
            });
        }
        for (place, name) in names.iter().enumerate() {
            let outcome = match threads {
                0 => read(store, name),
                _ => outcomes[place / run % threads].recv().expect("its thread has not panicked"),
            };
            if !visit(name, outcome)? {
                break;
            }
        }
        Ok(())
    })
}
