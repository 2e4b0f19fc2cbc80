//! What an operator watches: `/metrics`, and the log of refusals. Neither names a tenant.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use crate::Shared;
use crate::refusal::Why;

const LOGGED_PER_MINUTE: NonZeroU32 = NonZeroU32::new(20).unwrap();

pub struct Refusals {
    by_status: Mutex<BTreeMap<u16, u64>>,
    log: DefaultDirectRateLimiter,
}

impl Default for Refusals {
    fn default() -> Self {
        Self {
            by_status: Mutex::default(),
            log: RateLimiter::direct(Quota::per_minute(LOGGED_PER_MINUTE)),
        }
    }
}

impl Refusals {
    /// Counts and logs an answer if it is a refusal of ours. `path` must hold no secret.
    pub fn note(&self, method: &Method, path: &str, response: &Response) {
        let Some(Why(why)) = response.extensions().get() else { return };
        let status = response.status().as_u16();
        *self
            .by_status
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(status)
            .or_default() += 1;
        if self.log.check().is_ok() {
            tracing::warn!("refused {method} {path:.200} with {status}: {why:.400}");
        }
    }
}

/// In Prometheus's text format.
pub async fn report(server: Shared) -> impl IntoResponse {
    let activity = server.recorder.activity();
    let proxied = server.tally.totals();
    let mut text = String::new();
    let mut family = |name: &str, kind: &str, help: &str, samples: &[(&str, &dyn Display)]| {
        writeln!(text, "# HELP bodycut_{name} {help}\n# TYPE bodycut_{name} {kind}").ok();
        for (suffix, value) in samples {
            writeln!(text, "bodycut_{name}{suffix} {value}").ok();
        }
    };
    for (name, kind, help, value) in [
        ("bodies_total", "counter", "Bodies that have landed.", activity.bodies),
        ("wire_bytes_total", "counter", "Their bytes.", activity.wire),
        (
            "new_bytes_total",
            "counter",
            "Those of their bytes that were no repeats, before compression.",
            activity.new,
        ),
        ("proxied_calls_total", "counter", "Model calls through the proxy.", proxied.calls),
        (
            "unrecorded_calls_total",
            "counter",
            "Those that the store did not take.",
            proxied.unrecorded,
        ),
        ("queue_depth", "gauge", "Writes that wait for the writer.", activity.queued),
        (
            "writable",
            "gauge",
            "0 while the latest write has failed.",
            server.health.failure().is_none().into(),
        ),
    ] {
        family(name, kind, help, &[("", &value)]);
    }
    let seconds = activity.commit_time.as_secs_f64();
    family(
        "commit_seconds",
        "summary",
        "The time that commits take.",
        &[("_sum", &seconds), ("_count", &activity.commits)],
    );
    let by_status =
        server.refusals.by_status.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let labels: Vec<_> =
        by_status.keys().map(|status| format!(r#"{{status="{status}"}}"#)).collect();
    let samples: Vec<_> = labels
        .iter()
        .zip(by_status.values())
        .map(|(label, count)| (&**label, count as _))
        .collect();
    family("refusals_total", "counter", "Requests that were refused.", &samples);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
