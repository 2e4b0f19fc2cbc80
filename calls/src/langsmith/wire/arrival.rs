//! One post or patch of one run, and the form in which its parts are stored together.

use std::fmt;

use bytes::Bytes;

use bodycut_prompt::Json;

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

    /// Replaces the contents of `out` with the parts as one *envelope*: for each, its length, a
    /// space, its name, a line feed, its bytes and a line feed.
    pub fn write_envelope(&self, out: &mut Vec<u8>) {
        out.clear();
        for Part { name, bytes } in &self.parts {
            out.extend(format!("{} {}\n", bytes.len(), name.replace('\n', " ")).as_bytes());
            out.extend(bytes);
            out.push(b'\n');
        }
    }

    /// Reads what [`write_envelope`](Self::write_envelope) wrote.
    pub fn from_envelope(op: Op, run: &str, mut envelope: Bytes) -> Option<Self> {
        let mut parts = Vec::new();
        while !envelope.is_empty() {
            let line = envelope.split_to(memchr::memchr(b'\n', &envelope)? + 1);
            let (len, name) = str::from_utf8(&line[..line.len() - 1]).ok()?.split_once(' ')?;
            let len = len.parse().ok().filter(|&len: &usize| envelope.get(len) == Some(&b'\n'))?;
            parts.push(Part { name: name.into(), bytes: envelope.split_to(len + 1).split_to(len) });
        }
        Some(Self { op, run: run.into(), parts, attachments: Vec::new() })
    }
}
