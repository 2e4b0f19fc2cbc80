//! The ids of a trace's parts.

use bodycut_prompt::Text;
use bodycut_store::{BodyError, BodyInfo, BodyKey, Error, Result, Session};
use foldhash::HashMap;

use super::wire::Op;
use super::{ATTACHMENT, MODEL_RUN, OTHER_RUN, PATCHED_INPUTS, REQUEST, TOOL_RUN};
use crate::rivals::{self, FIRST, plain_id, rank, split_id};
use crate::source::Listing;
use crate::{Content, envelope};

/// The run and the operation of a body that is an envelope.
pub fn envelope_of(body: &BodyInfo) -> Option<(&str, Op)> {
    if ![MODEL_RUN, TOOL_RUN, OTHER_RUN].contains(&&*body.labels.role) {
        return None;
    }
    let (run, op) = split_id(&body.id)?;
    Some((run, Op::parse(op)?))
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
    let mut resolve = |suffix: &str| rivals::resolve(session, &bodies, &format!("{run}:{suffix}"));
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
    let parts = envelope::parts(Text::whole(&bytes), bytes.len()).unwrap_or_default();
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
            let parts = envelope::parts(Text::whole(&bytes), bytes.len());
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
