//! Whether writing works.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::Shared;
use crate::refusal::Refusal;

#[derive(Default)]
pub struct Health {
    /// Why the latest write failed or timed out, until one succeeds.
    failure: Mutex<Option<String>>,
    commits: AtomicU64,
}

impl Health {
    /// It grows with each write that succeeds.
    pub fn commits(&self) -> u64 {
        self.commits.load(Ordering::Relaxed)
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().ok()?.clone()
    }

    /// Says so once when writing starts to fail, and once when it works again.
    pub fn set_failure(&self, now: Option<String>) {
        self.commits.fetch_add(now.is_none().into(), Ordering::Relaxed);
        let Ok(mut failure) = self.failure.lock() else { return };
        match &now {
            _ if *failure == now => {}
            Some(why) => tracing::error!("cannot write: {why}"),
            None => tracing::info!("writing works again"),
        }
        *failure = now;
    }
}

pub async fn report(server: Shared) -> Result<Json<Value>, Refusal> {
    match server.health.failure() {
        None => Ok(Json(json!({"status": "ok", "unrecorded": server.tally.totals().unrecorded}))),
        Some(why) => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why)),
    }
}
