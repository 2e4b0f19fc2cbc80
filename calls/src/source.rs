//! What a source of calls must do. A new one is a folder that implements [`Source`], and a line in
//! [`SOURCES`].

use std::sync::Arc;

use bodycut_prompt::Context;
use bodycut_store::{BodyInfo, BodyKey, Result, Session};

use crate::reader::Reader;
use crate::{Call, Content, Outcome};

/// Whatever none of these takes is read as a [log](crate::log).
pub const SOURCES: [&dyn Source; 3] =
    [&crate::langsmith::LangSmith, &crate::exchange::Exchanges, &crate::otlp::Otlp];

/// An adapter from some of a session's stored bodies to calls.
pub trait Source: Sync {
    /// Whether a body with this role shows that the source has written to its session.
    fn marks(&self, role: &str) -> bool;

    /// Takes its own out of `bodies`, and returns their calls in the order that they started.
    fn calls(&self, reader: &mut Reader, bodies: &mut Vec<BodyInfo>) -> Result<Vec<Entry>>;

    /// How its latest work went, if it knows more than its last call's status.
    fn outcome(&self, _reader: &mut Reader) -> Result<Option<Outcome>> {
        Ok(None)
    }

    /// What `id` names, if that is not simply the body stored under it.
    fn find_part(&self, _session: &mut Session, _id: &str) -> Result<Option<Content>> {
        Ok(None)
    }

    /// What those bodies are listed as that are not listed as themselves, in the order they landed.
    fn parts(&self, _session: &mut Session) -> Result<Vec<(BodyKey, Listing)>> {
        Ok(Vec::new())
    }
}

/// A part's id, kind and length.
pub type Listing = (String, String, usize);

/// Where a call's bodies are. It is small, since a log may have millions.
pub struct Entry {
    pub request: Option<BodyKey>,
    pub response: Option<BodyKey>,
    /// `None` for a call of a log.
    pub known: Option<Box<Known>>,
}

impl Entry {
    pub fn whole_request(&self) -> Option<BodyKey> {
        if self.known.as_ref().is_some_and(|known| known.is_cut) { None } else { self.request }
    }
}

/// What a source knows of a call. What it leaves open is read from the bodies.
pub struct Known {
    pub call: Call,
    pub context: Option<Arc<Context>>,
    /// The calls of one scope follow each other in time, and so need not be matched by content.
    pub is_timed: bool,
    /// Only part of its request was kept, which must not be taken for the whole.
    pub is_cut: bool,
}

/// Most calls have the same tools and parameters, and so share them.
#[derive(Default)]
pub struct Contexts(foldhash::HashSet<Arc<Context>>);

impl Contexts {
    pub fn share(&mut self, context: Context) -> Arc<Context> {
        let shared = self.0.get(&context).cloned().unwrap_or_else(|| context.into());
        self.0.insert(shared.clone());
        shared
    }
}

/// A source that has written to a session, and the first and last bodies that show it.
pub struct Present {
    pub source: &'static dyn Source,
    pub bodies: [BodyKey; 2],
}

/// The sources that have written to a session.
pub fn present(session: &mut Session) -> Result<Vec<Present>> {
    let mut found = [const { None }; SOURCES.len()];
    session.for_each(|_, body| {
        for (source, found) in SOURCES.into_iter().zip(&mut found) {
            if source.marks(&body.labels.role) {
                found.get_or_insert(Present { source, bodies: [body.key(); 2] }).bodies[1] =
                    body.key();
            }
        }
        Ok::<_, bodycut_store::Error>(())
    })?;
    Ok(found.into_iter().flatten().collect())
}
