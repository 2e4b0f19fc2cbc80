//! What cutting tells its caller.

use std::fmt::Display;
use std::time::Duration;

use bodycut_prompt::{BodyKind, Text};
use bodycut_reference::Cutter;

use super::input::{Chunk, Feed, Notice};
use crate::sd::SdSession;

/// Something that happened while cutting.
#[derive(Debug)]
pub enum Event {
    /// An input of this many bytes, if that is known, is being read.
    Started(Option<u64>),
    /// So many more of its bytes have been read.
    Read(u64),
    /// Something that the user should know.
    Notice(String),
    /// A session's bodies have landed.
    Done(Summary),
}

/// What one input did to one session.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Summary {
    /// The session's name.
    pub session: String,
    /// How many of the new bodies are requests.
    pub calls: u64,
    /// How many bodies were new.
    pub bodies: u64,
    /// Their length.
    pub wire: u64,
    /// How much the session grew.
    pub landed: u64,
    /// How many bodies had landed before.
    pub already_held: u64,
    /// How many of the new ones are not JSON.
    pub not_json: u64,
    /// How many may still be being written, and have not landed.
    pub pending: u64,
    /// How many were left out of a SkyWalking file by its writer.
    pub unavailable: u64,
    /// How many could not land.
    pub refused: u64,
    /// How long it took.
    #[serde(skip)]
    pub took: Duration,
}

/// A summary in the making.
#[derive(Clone, Default)]
pub struct Counts {
    pub summary: Summary,
    /// The new bodies whose shape is not known. They are calls, unless this is a transcript.
    unknown: u64,
    is_transcript: bool,
}

impl Counts {
    pub fn finish(mut self) -> Summary {
        if !self.is_transcript {
            self.summary.calls += self.unknown;
        }
        self.summary
    }
}

/// Counts, and tells what it must.
pub struct Report<'a> {
    pub counts: Counts,
    pub tell: &'a mut dyn FnMut(Event),
}

impl<'a> Report<'a> {
    pub fn new(session: &str, tell: &'a mut dyn FnMut(Event)) -> Self {
        let summary = Summary { session: session.into(), ..Summary::default() };
        Self { counts: Counts { summary, ..Counts::default() }, tell }
    }

    pub fn count_new(&mut self, body: &[u8], kind: BodyKind, is_json: bool) {
        self.counts.summary.bodies += 1;
        self.counts.summary.wire += body.len() as u64;
        self.counts.summary.not_json += u64::from(!is_json && kind != BodyKind::Response);
        match kind {
            BodyKind::Request => self.counts.summary.calls += 1,
            BodyKind::Unknown => self.counts.unknown += 1,
            BodyKind::Message => self.counts.is_transcript = true,
            BodyKind::Response => {}
        }
    }

    pub fn count_line(&mut self, body: &[u8], is_json: bool) {
        self.count_new(body, BodyKind::of(Text::whole(body)), is_json);
    }

    pub fn notice(&mut self, text: impl Display) {
        (self.tell)(Event::Notice(text.to_string()));
    }

    pub fn refuse(&mut self, why: impl Display) {
        self.counts.summary.refused += 1;
        self.notice(why);
    }

    pub fn leave_pending(&mut self, why: impl Display) {
        self.counts.summary.pending += 1;
        self.notice(format_args!("{why}; it is pending and has not landed"));
    }

    /// Reports what a chunk left out, and gives its buffer back.
    pub fn finish_chunk(&mut self, feed: &mut Feed, chunk: Chunk) {
        (self.tell)(Event::Read(feed.newly_read()));
        let name = &feed.name;
        for notice in &chunk.notices {
            match notice {
                Notice::Refused(why) => self.refuse(format_args!("{name}: {why}")),
                Notice::Unreadable(why) => {
                    self.refuse(format_args!("cannot read on in {name}: {why}"))
                }
                Notice::Pending(why) => self.leave_pending(format_args!("{name}: {why}")),
            }
        }
        feed.recycle(chunk);
    }

    /// Rebuilds one body of an `.sd` input, and says whether that worked.
    pub fn rebuild(&mut self, source: &mut SdSession, id: &str, bytes: &mut Vec<u8>) -> bool {
        match source.cutter.rebuild(id, bytes) {
            Ok(()) => {
                (self.tell)(Event::Read(bytes.len() as u64));
                return true;
            }
            Err(bodycut_reference::Error::Unavailable { .. }) => {
                self.counts.summary.unavailable += 1
            }
            Err(error) => self.refuse(format_args!("{:?}: {error}", source.first_path)),
        }
        false
    }
}
