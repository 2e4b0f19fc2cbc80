//! Whether writing works.

use std::sync::Mutex;

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::Shared;
use crate::refusal::Refusal;

/// Why the latest write failed or timed out, until one succeeds.
#[derive(Default)]
pub struct Health(Mutex<Option<String>>);

impl Health {
    pub fn failure(&self) -> Option<String> {
        self.0.lock().ok()?.clone()
    }

    /// Says so once when writing starts to fail, and once when it works again.
    pub fn set_failure(&self, now: Option<String>) {
        let Ok(mut failure) = self.0.lock() else { return };
        match &now {
            _ if *failure == now => {}
            Some(why) => tracing::error!("cannot write, so clients are asked to try later: {why}"),
            None => tracing::info!("writing works again"),
        }
        *failure = now;
    }
}

pub async fn report(server: Shared) -> Result<Json<Value>, Refusal> {
    match server.health.failure() {
        None => Ok(Json(json!({"status": "ok"}))),
        Some(why) => Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why)),
    }
}
