//! Records written by hand, so that a case can change one thing in them.

use bodycut_reference::Digest;
use bodycut_reference::json::Spelling;

use crate::kit::{Reading, Step};

/// A record, and the body that it claims to be.
#[derive(Clone)]
pub struct Record {
    id: String,
    body: Vec<u8>,
    pub line: String,
}

impl Record {
    /// A request with no chain.
    pub fn new(
        id: &str,
        body: impl AsRef<[u8]>,
        depth: u32,
        parts: &[&str],
        segments: &[&str],
    ) -> Self {
        let body = body.as_ref().to_vec();
        let (digest, len) = (Digest::of(&body).to_string(), body.len());
        let manifest = format!(
            r#"{{"schema":"provider_body/1","role":"request","src":"s","sha256":"{digest}","bytes":{len},"depth":{depth},"segments":[{}]}}"#,
            segments.join(",")
        );
        let parts: String = parts.iter().map(|part| format!("{part},")).collect();
        let line = format!(
            r#"{{"ord":1,"off":0,"sha":"{}","bytes":{len},"id":{},"parts":[{parts}{{"k":"data","data":{manifest},"state":"available","bytes":{}}}]}}"#,
            &digest[..12],
            Spelling::Plain.quote(id),
            manifest.len()
        );
        Self { id: id.into(), body, line }
    }

    /// A body that is one literal.
    pub fn text(id: &str, body: &str) -> Self {
        Self::new(id, body, 0, &[], &[&lit(body)])
    }

    /// The record with the last `old` in its line replaced.
    pub fn with(&self, old: &str, new: &str) -> Self {
        let (before, after) = self.line.rsplit_once(old).expect("the line has what is replaced");
        self.spelled(format!("{before}{new}{after}"))
    }

    /// The same claim in another line.
    pub fn spelled(&self, line: String) -> Self {
        Self { line, ..self.clone() }
    }

    /// The record with another value for the length in its manifest.
    pub fn with_length(&self, length: impl std::fmt::Display) -> Self {
        let old = format!(r#""bytes":{},"depth""#, self.body.len());
        self.with(&old, &format!(r#""bytes":{length},"depth""#))
    }

    /// The record with one digit of its manifest's digest changed.
    pub fn with_wrong_digit(&self, at: usize) -> Self {
        let digest = digest(&self.body);
        self.with(&format!(r#"{digest}","bytes""#), &format!(r#"{}","bytes""#, spoil(&digest, at)))
    }

    pub fn in_chain(&self, chain: &str) -> Self {
        self.with(r#","segments""#, &format!(r#","chain":"{chain}","segments""#))
    }

    /// The record with its manifest part marked as retention marks it.
    pub fn removed(&self) -> Self {
        self.with(r#""state":"available""#, r#""state":"removed""#)
    }

    /// A segment that copies the first `len` bytes of this body.
    pub fn copy(&self, len: impl std::fmt::Display) -> String {
        let (from, digest) = (Spelling::Plain.quote(&self.id), digest(&self.body));
        format!(r#"{{"copy":{{"from":{from},"sha256":"{digest}","len":{len}}}}}"#)
    }

    pub fn added(&self) -> Step {
        self.step(Reading::Body(self.body.clone().into()))
    }

    /// It is added, but its body is `damaged` or `unavailable`.
    pub fn added_but(&self, kind: &str) -> Step {
        self.step(Reading::NoBody(kind.into()))
    }

    pub fn repeated(&self) -> Step {
        self.step(Reading::Repeat)
    }

    pub fn refused(&self, kind: &str) -> Step {
        self.step(Reading::Refused(kind.into()))
    }

    fn step(&self, reading: Reading) -> Step {
        Step::Add { id: self.id.clone(), record: self.line.clone().into(), reading }
    }
}

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    Digest::of(bytes.as_ref()).to_string()
}

/// `digest` with the digit at `at` changed.
pub fn spoil(digest: &str, at: usize) -> String {
    let other = if &digest[at..=at] == "0" { '1' } else { '0' };
    format!("{}{other}{}", &digest[..at], &digest[at + 1..])
}

pub fn lit(text: &str) -> String {
    format!(r#"{{"lit":{}}}"#, Spelling::Plain.quote(text))
}

pub fn piece(bytes: &str) -> String {
    format!(r#"{{"piece":"{}"}}"#, digest(bytes))
}

pub fn part(index: impl std::fmt::Display) -> String {
    format!(r#"{{"part":{index}}}"#)
}

/// A part that holds a piece.
pub fn data(piece: &str) -> String {
    format!(r#"{{"k":"data","data":{piece},"state":"available","bytes":{}}}"#, piece.len())
}
