//! Telling from its first bytes how a log separates its bodies.

use anyhow::{Result, bail};
use serde::de::IgnoredAny;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Lines,
    /// JSON values of any layout, one after another.
    Values,
    /// The elements of a JSON array.
    Array,
    Har,
}

/// A first line longer than this is not waited for.
const LONGEST_LOOK: usize = 16 << 20;

/// What would otherwise land as lines of noise, by the bytes at some offset.
const ARCHIVES: [(usize, &[u8], &str); 5] = [
    (0, b"\xfd7zXZ\0", "an xz file"),
    (4, b"1AY&SY", "a bzip2 file"),
    (0, b"PK\x03\x04", "a zip archive"),
    (257, b"ustar\0", "a tar archive"),
    (257, b"ustar  \0", "a tar archive"),
];

pub fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// Enough to know a HAR by.
const TOKEN_BYTES: usize = 24;

fn first_tokens(head: &[u8]) -> Vec<u8> {
    head.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(TOKEN_BYTES).collect()
}

/// Whether text starts with any member that a HAR's `log` may have.
pub fn is_har(head: &[u8]) -> bool {
    let keys = ["version\"", "creator\"", "browser\"", "pages\"", "entries\"", "comment\"", "_"];
    first_tokens(head)
        .strip_prefix(br#"{"log":{""#)
        .is_some_and(|rest| keys.iter().any(|key| rest.starts_with(key.as_bytes())))
}

/// `None` if more must be read first. `kind` is the file's extension.
pub fn detect(kind: &str, head: &[u8], is_all: bool) -> Result<Option<Framing>> {
    let is_enough = is_all || head.len() > LONGEST_LOOK;
    if let Some((.., name)) = ARCHIVES
        .iter()
        .find(|(at, magic, _)| head.get(*at..).is_some_and(|bytes| bytes.starts_with(magic)))
    {
        bail!("it is {name}, and only gzip and zstd are read; unpack it first");
    }
    let head = head.trim_ascii_start();
    if let [b'{' | b'[', 0, _, 0, ..] | [0, b'{' | b'[', 0, ..] = head {
        bail!("it looks like UTF-16 with no byte order mark; save it as UTF-8");
    }
    let line_end = memchr::memchr(b'\n', head);
    if line_end.is_none() && !is_enough {
        return Ok(None);
    }
    let (first_line, rest) = head.split_at(line_end.unwrap_or(head.len()));
    let (first_line, has_more) = (first_line.trim_ascii_end(), !rest.trim_ascii().is_empty());
    if line_end.is_none() && memchr::memmem::find(first_line, b"}\r{").is_some() {
        bail!("its lines end in a carriage return alone; save it with line feeds");
    }
    let is_pretty = matches!(first_line, b"{" | b"[");
    if matches!(kind, "jsonl" | "ndjson") && !is_pretty {
        return Ok(Some(Framing::Lines));
    }
    let start = first_tokens(head);
    if start.len() < TOKEN_BYTES && is_pretty && !is_enough {
        return Ok(None);
    }
    Ok(match start[..] {
        _ if kind == "har" || is_har(head) => Some(Framing::Har),
        [b'[', b'{' | b'[' | b'"' | b']', ..] | [b'['] => match (is_json(first_line), has_more) {
            (true, true) => Some(Framing::Lines),
            (true, false) if !is_enough => None,
            _ => Some(Framing::Array),
        },
        [b'{', ..]
            if is_pretty
                || kind == "json" && matches!(first_line.last(), Some(b',' | b'{' | b'[')) =>
        {
            Some(Framing::Values)
        }
        _ => Some(Framing::Lines),
    })
}
