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

pub fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// `None` if more must be read first. `kind` is the file's extension.
pub fn detect(kind: &str, head: &[u8], is_all: bool) -> Result<Option<Framing>> {
    let is_enough = is_all || head.len() > LONGEST_LOOK;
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
    let start: Vec<u8> =
        head.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(24).collect();
    if start.len() < 24 && is_pretty && !is_enough {
        return Ok(None);
    }
    let is_har = ["version", "creator", "entries", "pages"]
        .iter()
        .any(|key| start.starts_with(format!(r#"{{"log":{{"{key}""#).as_bytes()));
    Ok(match start[..] {
        _ if kind == "har" || is_har => Some(Framing::Har),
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
