//! Whether writing works.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use bodycut_store::{Batch, DEFAULT_TENANT, Job};
use serde_json::{Value, json};

use crate::Shared;
use crate::refusal::Refusal;

/// How old a failure must be before a health check makes the server try a write of its own.
const PROBE_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Health {
    /// Why the latest write failed or timed out, and when, until one succeeds.
    failure: Mutex<Option<(String, Instant)>>,
    is_probing: AtomicBool,
    commits: AtomicU64,
}

impl Health {
    /// It grows with each write that succeeds.
    pub fn commits(&self) -> u64 {
        self.commits.load(Ordering::Relaxed)
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().ok()?.as_ref().map(|(why, _)| why.clone())
    }

    fn starts_probe(&self) -> bool {
        let is_due = self.failure.lock().is_ok_and(|failure| {
            failure.as_ref().is_some_and(|(_, when)| when.elapsed() >= PROBE_AFTER)
        });
        is_due && !self.is_probing.swap(true, Ordering::Relaxed)
    }

    /// Says so once when writing starts to fail, and once when it works again.
    pub fn set_failure(&self, now: Option<String>) {
        self.commits.fetch_add(now.is_none().into(), Ordering::Relaxed);
        let Ok(mut failure) = self.failure.lock() else { return };
        match &now {
            _ if failure.as_ref().map(|(why, _)| why) == now.as_ref() => {}
            Some(why) => tracing::error!("cannot write: {why}"),
            None => tracing::info!("writing works again"),
        }
        *failure = now.map(|why| (why, Instant::now()));
    }
}

/// A load balancer sends nothing to a server that is failing, so no client's write would show that
/// the store is back.
struct Probe(Arc<Health>);

impl Job for Probe {
    fn land(&mut self, batch: &mut Batch) -> bodycut_store::Result<()> {
        batch.probe()
    }

    fn finish(self: Box<Self>, outcome: bodycut_store::Result<()>) {
        self.0.set_failure(outcome.err().map(|error| error.to_string()));
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.0.is_probing.store(false, Ordering::Relaxed);
    }
}

pub async fn report(server: Shared) -> Result<Json<Value>, Refusal> {
    let failure = server.health.failure();
    if server.health.starts_probe() {
        server.recorder.submit_job(DEFAULT_TENANT, 0, Probe(server.health.clone())).ok();
    }
    match failure {
        None => Ok(Json(json!({"status": "ok", "unrecorded": server.tally.totals().unrecorded}))),
        Some(why) => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why)),
    }
}
