//! Reading exchanges as calls.

use bodycut_prompt::Context;
use bodycut_store::{BodyInfo, Result};
use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{End, ROLE, Start};
use crate::reader::Reader;
use crate::source::{Contexts, Entry, Known, Source};
use crate::{Call, Status, View};

pub struct Exchanges;

#[derive(Default)]
struct Stored {
    start: Option<BodyInfo>,
    request: Option<BodyInfo>,
    response: Option<BodyInfo>,
    end: Option<BodyInfo>,
}

impl Source for Exchanges {
    fn marks(&self, role: &str) -> bool {
        role == ROLE
    }

    fn calls(&self, reader: &mut Reader, bodies: &mut Vec<BodyInfo>) -> Result<Vec<Entry>> {
        let mut calls = Vec::<(String, Stored)>::new();
        let mut indexes = HashMap::default();
        for body in bodies.iter().filter(|body| body.labels.role == ROLE) {
            let id = body.id.rsplit_once(':').map_or(&*body.id, |(id, _)| id);
            if *indexes.entry(id.to_owned()).or_insert(calls.len()) == calls.len() {
                calls.push((id.into(), Stored::default()));
            }
        }
        for body in std::mem::take(bodies) {
            let (id, part) = body.id.rsplit_once(':').unwrap_or_default();
            let stored = indexes.get(id).map(|&index| &mut calls[index].1);
            match (stored, part) {
                (Some(stored), "start") => stored.start = Some(body),
                (Some(stored), "request") => stored.request = Some(body),
                (Some(stored), "response") => stored.response = Some(body),
                (Some(stored), "end") => stored.end = Some(body),
                _ => bodies.push(body),
            }
        }
        let mut contexts = Contexts::default();
        let read = |(id, stored)| entry(reader, id, &stored, &mut contexts);
        let mut entries: Vec<_> = calls.into_iter().map(read).collect();
        // Calls that reach different servers may land in another order.
        entries.sort_by_key(|entry| entry.known.as_ref().and_then(|known| known.call.started));
        Ok(entries)
    }
}

fn facts<T: DeserializeOwned>(reader: &mut Reader, body: Option<&BodyInfo>) -> Option<T> {
    serde_json::from_slice(&reader.bytes(body?)?).ok()
}

fn entry(reader: &mut Reader, id: String, stored: &Stored, contexts: &mut Contexts) -> Entry {
    let start: Option<Start> = facts(reader, stored.start.as_ref());
    let started = start.as_ref().map(|start| start.at);
    let start = start.unwrap_or_default();
    // A cache is the provider's own, and a beta may change how it reads a prompt.
    let beta = Some(start.headers.get("anthropic-beta")).filter(|beta| !beta.is_empty());
    let parameters = json!({"upstream": start.upstream, "anthropic-beta": beta}).to_string().into();
    let context = Context { parameters, model: start.model.clone(), ..Context::default() };
    let mut call = Call {
        id,
        source: "proxy",
        view: View::Wire,
        started,
        model: start.model,
        status: Status::Running,
        omitted: start.omitted,
        ..Call::default()
    };
    if let Some(end) = facts::<End>(reader, stored.end.as_ref()) {
        call.ended = started.map(|at| at.saturating_add(end.took));
        call.first_byte = started.zip(end.first_byte).map(|(at, wait)| at.saturating_add(wait));
        call.http_status = end.status;
        call.status = if end.error.is_some() { Status::Error } else { Status::Ok };
        call.error = end.error;
        call.usage = end.usage.unwrap_or_default();
        call.omitted = call.omitted.or(end.omitted);
    }
    let known =
        Known { call, context: Some(contexts.share(context)), is_timed: false, is_cut: false };
    Entry {
        request: stored.request.as_ref().map(BodyInfo::key),
        response: stored.response.as_ref().map(BodyInfo::key),
        known: Some(known.into()),
    }
}
