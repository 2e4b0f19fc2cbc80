//! A session's bytes by id. A source may store several parts in one body.

use bodycut_prompt::{BodyKind, Json};
use bodycut_reference::pack::content_hash;
use bodycut_store::{BodyError, BodyInfo, BodyKey, Session};

use crate::reader::Reader;
use crate::source::{self, SOURCES};
use crate::{Calls, Error, Result};

/// What an id names.
pub enum Content {
    /// A stored body.
    Body(BodyInfo),
    /// Part of one.
    Bytes(Vec<u8>),
}

/// A stored body, or a part that [`for_each_part`] lists.
pub fn find_part(session: &mut Session, id: &str) -> Result<Content> {
    for source in SOURCES {
        if let Some(content) = source.find_part(session, id)? {
            return Ok(content);
        }
    }
    Ok(Content::Body(session.find(id)?))
}

/// Visits all that [`find_part`] can give: each id, with its kind and its length.
pub fn for_each_part<E: From<Error>>(
    session: &mut Session,
    mut visit: impl FnMut(&str, &str, usize) -> Result<(), E>,
) -> Result<(), E> {
    let mut listings = Vec::new();
    for present in source::present(session).map_err(Error::Store)? {
        listings.append(&mut present.source.parts(session).map_err(Error::Store)?);
    }
    listings.sort_by_key(|(key, _)| *key);
    let mut listings = listings.into_iter().peekable();
    for pool in 0..session.pool_count() {
        for body in session.bodies_in(pool).map_err(Error::Store)? {
            if listings.peek().is_none_or(|(key, _)| *key != body.key()) {
                visit(&body.id, &body.labels.role, body.len)?;
            }
            while let Some((_, (id, kind, len))) = listings.next_if(|(key, _)| *key == body.key()) {
                visit(&id, &kind, len)?;
            }
        }
    }
    Ok(session.check_records().map_err(Error::Store)?)
}

/// Visits a log's bodies in the order they landed. In any other session it visits each call's
/// request and response, and then the bodies that were put beside them. Returns the damage that may
/// have hidden some.
pub fn for_each_body<E: From<Error>>(
    mut session: Session,
    mut visit: impl FnMut(&mut Session, &BodyInfo) -> Result<(), E>,
) -> Result<Vec<BodyError>, E> {
    if source::present(&mut session).map_err(Error::Store)?.is_empty() {
        for pool in 0..session.pool_count() {
            for body in session.bodies_in(pool).map_err(Error::Store)? {
                visit(&mut session, &body)?;
            }
        }
        let mut reader = Reader::new(session);
        let records = reader.session.check_records();
        reader.set_aside(records);
        reader.check().map_err(Error::Store)?;
        return Ok(reader.damage);
    }
    let mut calls = Calls::open(session)?;
    let keys = calls.entries.iter().flat_map(|entry| [entry.request, entry.response]).flatten();
    for key in keys.chain(calls.strays.iter().copied()) {
        let body = calls.reader.session.body(key).map_err(Error::Store)?;
        visit(&mut calls.reader.session, &body)?;
    }
    Ok(calls.reader.damage)
}

impl Calls<'_> {
    /// Visits the bodies that were cut from logs or put one by one, in the order they landed. Each
    /// comes with what it is: a `request`, a `response`, or some `other` line.
    pub fn for_each_logged<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&BodyInfo, &'static str) -> Result<(), E>,
    ) -> Result<(), E> {
        for (key, role) in self.logged() {
            let Some(body) = self.reader.body(key) else { continue };
            visit(&body, role.unwrap_or_else(|| self.stray_role(&body)))?;
        }
        Ok(self.reader.check().map_err(Error::Store)?)
    }

    /// The logged bodies in the order they landed, each with its role in its call if it has one.
    pub(crate) fn logged(&self) -> Vec<(BodyKey, Option<&'static str>)> {
        let mut logged: Vec<_> = self.strays.iter().map(|&key| (key, None)).collect();
        for entry in self.entries.iter().filter(|entry| entry.known.is_none()) {
            logged.extend(entry.request.map(|key| (key, Some("request"))));
            logged.extend(entry.response.map(|key| (key, Some("response"))));
        }
        logged.sort_unstable();
        logged
    }

    pub(crate) fn stray_role(&mut self, body: &BodyInfo) -> &'static str {
        let kind = self.reader.text(body).map(BodyKind::of);
        if kind == Some(BodyKind::Response) { "response" } else { "other" }
    }

    /// The part `CALL:PART`, where the call goes by any name that [`find`](Self::find) takes.
    pub fn find_part(&mut self, id: &str) -> Result<Content> {
        let not_found = || Error::Store(BodyError::NotFound { id: id.into() }.into());
        let (name, part) = id.rsplit_once(':').ok_or_else(not_found)?;
        let index = self.find(name)?;
        let [request, response] = self.bodies(index)?;
        match part {
            "request" => request.map(Content::Body).ok_or_else(not_found),
            "response" => response.map(Content::Body).ok_or_else(not_found),
            _ => {
                let id = format!("{}:{part}", self.id(index));
                find_part(self.session(), &id)
            }
        }
    }
}

/// What is stored in place of a body that is not kept. The hash tells a repeat from other bytes.
pub fn stand_in(body: &[u8]) -> Vec<u8> {
    format!(r#"{{"bytes":{},"hash":"{:016x}"}}"#, body.len(), content_hash(body)).into()
}

/// The length of the body that this one stands in for. A recorder's stand-ins have no hash.
pub(crate) fn stand_in_len(reader: &mut Reader, body: &BodyInfo) -> Option<u64> {
    if body.len > 64 {
        return None;
    }
    let bytes = reader.text(body)?.to_vec();
    let json = Json::new(&bytes);
    if !json.members().all(|(key, _)| key.is("bytes") || key.is("hash")) {
        return None;
    }
    json.get("bytes").number()
}
