//! The thread that removes idle sessions.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bodycut_store::{Result, Store};

/// It looks every tenth of the age that is kept, within these bounds.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3600));

pub struct Retention {
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Retention {
    pub fn start(mut store: Store, keep: Duration) -> Self {
        let (running, stop) = mpsc::channel();
        let thread = thread::spawn(move || {
            loop {
                if let Err(error) = remove(&mut store, keep) {
                    tracing::error!("cannot remove idle sessions: {error}");
                }
                if stop.recv_timeout((keep / 10).clamp(PAUSES.0, PAUSES.1))
                    != Err(RecvTimeoutError::Timeout)
                {
                    break;
                }
            }
        });
        Self { running, thread }
    }

    /// Waits for a removal that is under way.
    pub fn stop(self) {
        drop(self.running);
        self.thread.join().ok();
    }
}

/// One tenant's failure spares no other's sessions.
fn remove(store: &mut Store, keep: Duration) -> Result<()> {
    let mut outcome = Ok(());
    for tenant in store.tenants()? {
        store.set_tenant(&tenant);
        match bodycut_calls::remove_older_than(store, keep).map(|names| names.len()) {
            Ok(0) => {}
            Ok(count) => tracing::info!("removed idle sessions of {tenant:?}: {count}"),
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}
