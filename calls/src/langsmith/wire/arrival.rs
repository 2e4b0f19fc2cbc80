//! One post or patch of one run, and the form in which its parts are stored together.

use std::fmt;

use bytes::Bytes;

use bodycut_prompt::{Json, Text};

/// The name of the part that holds a run's id, type, times and other small members.
pub const HEAD: &str = "head";

/// What an arrival does to its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// It starts it, and may end it too.
    Post,
    /// It updates it, usually with its end.
    Patch,
}

impl Op {
    /// Reads `post` or `patch`.
    pub fn parse(word: &str) -> Option<Self> {
        [Self::Post, Self::Patch].into_iter().find(|op| op.word() == word)
    }

    fn word(self) -> &'static str {
        if self == Self::Post { "post" } else { "patch" }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.word())
    }
}

/// Some bytes as they were sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// Such as `inputs` or `extra`.
    pub name: String,
    /// Usually one JSON value.
    pub bytes: Bytes,
}

/// A file that came with a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// Its name and bytes.
    pub part: Part,
    /// Its media type.
    pub media_type: String,
}

/// One post or patch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// Which of the two.
    pub op: Op,
    /// The run's id.
    pub run: String,
    /// Its parts, in the order they were sent.
    pub parts: Vec<Part>,
    /// Its files.
    pub attachments: Vec<Attachment>,
}

impl Arrival {
    /// The part called `name`.
    pub fn part(&self, name: &str) -> Json<'_> {
        self.parts
            .iter()
            .find(|part| part.name == name)
            .map(|part| Json::new(&part.bytes))
            .unwrap_or_default()
    }

    /// Takes out the part called `name`.
    pub fn take(&mut self, name: &str) -> Option<Bytes> {
        Some(self.parts.remove(self.parts.iter().position(|part| part.name == name)?).bytes)
    }

    /// Replaces the contents of `out` with the parts as one *envelope*, as they are stored.
    pub fn write_envelope(&self, out: &mut Vec<u8>) {
        out.clear();
        for Part { name, bytes } in &self.parts {
            crate::envelope::push(out, name, bytes);
        }
    }

    /// Reads the wanted parts of an [envelope](Self::write_envelope) of `len` bytes.
    pub fn from_envelope(
        op: Op,
        run: &str,
        envelope: Text,
        len: usize,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let mut parts = Vec::new();
        for (name, range) in crate::envelope::parts(envelope, len)? {
            if is_wanted(&name) {
                parts.push(Part { name, bytes: envelope.slice(range).into() });
            }
        }
        Some(Self { op, run: run.into(), parts, attachments: Vec::new() })
    }
}
