//! The list of sessions.

use std::cmp::Reverse;

use bodycut_calls::Listed;
use bodycut_calls::names::escape;
use serde_json::json;

use super::{Answer, Params, Reader};

pub fn list(reader: &Reader, params: &Params) -> Answer {
    let filter = params.filter()?;
    let order = params.sort;
    let mut sessions = bodycut_calls::list(&reader.store, |damage| tracing::warn!("{damage}"))?;
    sessions.retain(|session| filter.takes(session) && params.takes_name(&session.info.name));
    sessions.sort_unstable_by(|a, b| order.key(a).cmp(&order.key(b)));

    let start = params.cursor()?.map_or(0, |(value, name)| {
        sessions.partition_point(|session| order.key(session) <= (Reverse(value), &name))
    });
    let end = sessions.len().min(start + params.limit(100));
    let last = sessions[start..end].last().filter(|_| end < sessions.len());
    let total = |of: fn(&Listed) -> u64| sessions.iter().map(of).sum::<u64>();
    Ok(json!({
        "total": sessions.len(),
        "calls": total(|session| session.overview.calls),
        "wire": total(|session| session.info.wire),
        "landed": total(|session| session.info.landed),
        "items": sessions[start..end],
        "next": last.map(|last| format!("{}:{}", order.value(last), escape(&last.info.name))),
    }))
}
