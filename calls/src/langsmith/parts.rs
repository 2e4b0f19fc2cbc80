//! The ids of a trace's parts.
//!
//! Arrivals may disagree, so that one id has several bodies. Which of them counts depends on their
//! bytes alone, and never on which came first. It answers to the plain id. If that is not the one
//! stored under it, the one that is answers to `ID~first`.

use std::cmp::Reverse;

use bodycut_prompt::Text;
use bodycut_reference::pack::content_hash;
use bodycut_store::{BodyError, BodyInfo, BodyKey, Error, Result, Session};
use foldhash::HashMap;

use super::wire::{Op, envelope_parts};
use super::{ATTACHMENT, MODEL_RUN, OTHER_RUN, PATCHED_INPUTS, REQUEST, TOOL_RUN};
use crate::Content;
use crate::source::Listing;

const FIRST: &str = "~first";

/// A body's run, and what it is of that run, such as `post` or `response`.
pub fn split_id(id: &str) -> Option<(&str, &str)> {
    plain_id(id).rsplit_once(':')
}

fn plain_id(id: &str) -> &str {
    match id.rsplit_once('~') {
        Some((plain, hash)) if hash.len() == 16 && u64::from_str_radix(hash, 16).is_ok() => plain,
        _ => id,
    }
}

/// The run and the operation of a body that is an envelope.
pub fn envelope_of(body: &BodyInfo) -> Option<(&str, Op)> {
    if ![MODEL_RUN, TOOL_RUN, OTHER_RUN].contains(&&*body.labels.role) {
        return None;
    }
    let (run, op) = split_id(&body.id)?;
    Some((run, Op::parse(op)?))
}

/// Sorts the bodies of one id, best first: by a response's end, then by length, then by hash.
pub fn rank(session: &mut Session, rivals: &mut [&BodyInfo]) {
    if rivals.len() > 1 {
        rivals.sort_by_cached_key(|body| {
            let mut bytes = Vec::new();
            let hash = session.read(body, &mut bytes).ok().map(|()| content_hash(&bytes));
            Reverse((hash.is_some(), body.labels.src.clone(), body.len, hash))
        });
    }
}

pub fn find(session: &mut Session, id: &str) -> Result<Option<Content>> {
    let Some((run, suffix)) = id.rsplit_once(':') else { return Ok(None) };
    let mut is_run = false;
    for op in [Op::Post, Op::Patch] {
        let envelope = unless_missing(session.find(&format!("{run}:{op}")))?;
        is_run |= envelope.is_some_and(|body| envelope_of(&body).is_some());
    }
    if !is_run {
        return Ok(None);
    }
    let bodies = session.bodies()?;
    let mut resolve = |suffix: &str| {
        let id = format!("{run}:{suffix}");
        let mut rivals: Vec<_> = match id.strip_suffix(FIRST) {
            Some(stored) => bodies.iter().filter(|body| body.id == stored).collect(),
            None => {
                bodies.iter().filter(|body| body.id == id || plain_id(&body.id) == id).collect()
            }
        };
        rank(session, &mut rivals);
        rivals.first().copied()
    };
    let mut found = resolve(suffix);
    if found.is_none() && suffix == REQUEST {
        found = resolve(PATCHED_INPUTS);
    }
    if let Some(body) = found {
        return Ok(Some(Content::Body(body.clone())));
    }
    let Some((envelope, name)) = suffix.split_once('.') else { return Ok(None) };
    let Some(envelope) = resolve(envelope) else { return Ok(None) };
    let mut bytes = Vec::new();
    session.read(envelope, &mut bytes)?;
    let parts = envelope_parts(Text::whole(&bytes), bytes.len()).unwrap_or_default();
    let part = parts.into_iter().find(|(part, _)| part == name);
    Ok(part.map(|(_, range)| Content::Bytes(bytes[range].into())))
}

/// The bodies that are not listed as themselves.
pub fn list(session: &mut Session) -> Result<Vec<(BodyKey, Listing)>> {
    let bodies = session.bodies()?;
    let mut rivals = HashMap::<_, Vec<_>>::default();
    for body in &bodies {
        rivals.entry(plain_id(&body.id)).or_default().push(body);
    }
    rivals.values_mut().for_each(|rivals| rank(session, rivals));
    let mut listings = Vec::new();
    let mut bytes = Vec::new();
    for body in &bodies {
        let is_outdone = rivals.get(&*body.id).is_some_and(|rivals| rivals[0].id != body.id);
        let is_outdone = is_outdone && body.labels.role != super::RAW;
        let id = if is_outdone { format!("{}{FIRST}", body.id) } else { body.id.clone() };
        let role = &body.labels.role;
        if envelope_of(body).is_some() {
            session.read(body, &mut bytes)?;
            let parts = envelope_parts(Text::whole(&bytes), bytes.len());
            let not_envelope = || BodyError::damaged_body(&body.id, "it is not an envelope");
            for (name, range) in parts.ok_or_else(not_envelope)? {
                listings.push((body.key(), (format!("{id}.{name}"), role.clone(), range.len())));
            }
        } else if is_outdone || role == ATTACHMENT {
            let kind = if role == ATTACHMENT { &body.labels.src } else { role };
            listings.push((body.key(), (id, kind.clone(), body.len)));
        }
    }
    Ok(listings)
}

fn unless_missing(found: Result<BodyInfo>) -> Result<Option<BodyInfo>> {
    match found {
        Err(Error::Body(_)) => Ok(None),
        found => found.map(Some),
    }
}
