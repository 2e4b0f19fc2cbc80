//! Reading a session's bodies, so that damage to one costs no other.

use std::ops::Range;

use bodycut_prompt::Text;
use bodycut_store::{BodyError, BodyInfo, BodyKey, Error, Result, Session};

/// So many damaged bodies are named.
const MAX_DAMAGE: usize = 1000;

pub struct Reader<'a> {
    pub session: Session<'a>,
    /// The bodies that could not be read so far.
    pub damage: Vec<BodyError>,
    /// The first error that was no body's own fault.
    failure: Option<Error>,
    spans: Vec<Range<usize>>,
}

impl<'a> Reader<'a> {
    pub fn new(session: Session<'a>) -> Self {
        Self { session, damage: Vec::new(), failure: None, spans: Vec::new() }
    }

    pub fn body(&mut self, key: BodyKey) -> Option<BodyInfo> {
        let body = self.session.body(key);
        self.set_aside(body)
    }

    /// A body as it lies in its pool. Only the parts of it that are looked at cost anything.
    pub fn text(&mut self, body: &BodyInfo) -> Option<Text<'_>> {
        match self.session.locate(body, &mut self.spans) {
            Ok(pool) => Some(Text::pooled(body.pool, pool, &self.spans)),
            Err(error) => {
                note(error, &mut self.damage, &mut self.failure);
                None
            }
        }
    }

    pub fn bytes(&mut self, body: &BodyInfo) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.session.read(body, &mut bytes);
        self.set_aside(read).map(|()| bytes)
    }

    /// Turns an error into nothing to read, and keeps it for later.
    pub fn set_aside<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| note(error, &mut self.damage, &mut self.failure)).ok()
    }

    /// Fails if anything but damage was set aside.
    pub fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

fn note(error: Error, damage: &mut Vec<BodyError>, failure: &mut Option<Error>) {
    match error {
        Error::Body(error) if damage.len() < MAX_DAMAGE && !damage.contains(&error) => {
            damage.push(error);
        }
        Error::Body(_) => {}
        error => _ = failure.get_or_insert(error),
    }
}
