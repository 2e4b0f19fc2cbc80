//! Telling from its first bytes how a log separates its bodies.

use anyhow::{Result, bail};
use bodycut_prompt::Json;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Lines,
    /// JSON values of any layout, one after another.
    Values,
    /// The elements of a JSON array.
    Array,
    Har,
}

/// How far into a log JSON that spans lines is looked for.
const PREAMBLE_LINES: usize = 50;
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

fn is_json(bytes: &[u8]) -> bool {
    Json::new(bytes).is_valid()
}

/// Fails for a file that must be unpacked by other means.
pub fn refuse_archive(head: &[u8]) -> Result<()> {
    for (at, magic, name) in ARCHIVES {
        if head.get(at..).is_some_and(|bytes| bytes.starts_with(magic)) {
            bail!("it is {name}, and only gzip, zlib and zstd are read; unpack it first");
        }
    }
    Ok(())
}

/// Fails if JSON that spans lines comes after other text, since each of its lines would be a body.
fn refuse_preamble(head: &[u8]) -> Result<()> {
    let is_comment = [&b"//"[..], b"/*", b"#"].iter().any(|start| head.starts_with(start));
    for (number, line) in (1..).zip(head.split(|&byte| byte == b'\n').take(PREAMBLE_LINES)) {
        let line = line.trim_ascii();
        let opens = line.ends_with(b"[") || line.ends_with(b"{") && !is_json(line);
        let is_array = line.starts_with(b"[{") || is_har(line);
        if number > 1 && (matches!(line, b"[" | b"{" | b"[{") || is_comment && is_array)
            || is_comment && opens && (number > 1 || line.starts_with(b"/*"))
        {
            bail!("a comment or other text stands before the JSON on line {number}; remove it");
        } else if line.starts_with(b"{") && is_json(line) {
            break;
        }
    }
    Ok(())
}

/// Enough to know a HAR by.
pub const HAR_HEAD: usize = 4096;
const TOKEN_BYTES: usize = 24;

fn first_tokens(head: &[u8]) -> Vec<u8> {
    head.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(TOKEN_BYTES).collect()
}

/// Whether text starts an object whose `log` starts with any member that a HAR's may have.
pub fn is_har(head: &[u8]) -> bool {
    let keys = ["version\"", "creator\"", "browser\"", "pages\"", "entries\"", "comment\"", "_"];
    let head = &head[..head.len().min(HAR_HEAD)];
    memchr::memmem::find_iter(head, br#""log""#).any(|at| {
        let tokens = first_tokens(&head[at..]);
        let rest = tokens.strip_prefix(br#""log":{""#).unwrap_or_default();
        keys.iter().any(|key| rest.starts_with(key.as_bytes()))
            && is_json(&[&head[..at], br#""log":0}"#].concat())
    })
}

/// Whether there is a HAR in text, after any comment.
pub fn holds_har(head: &[u8]) -> bool {
    memchr::memchr(b'{', head).is_some_and(|start| is_har(&head[start..]))
}

/// `None` if more must be read first. `kind` is the file's extension.
pub fn detect(kind: &str, head: &[u8], is_all: bool) -> Result<Option<Framing>> {
    let is_enough = is_all || head.len() > LONGEST_LOOK;
    refuse_archive(head)?;
    let head = head.trim_ascii_start();
    if let [b'{' | b'[', 0, _, 0, ..] | [0, b'{' | b'[', 0, ..] = head {
        bail!("it looks like UTF-16 with no byte order mark; save it as UTF-8");
    }
    let line_end = memchr::memchr(b'\n', head);
    if line_end.is_none() && !is_enough {
        return Ok(None);
    }
    let (first_line, rest) = head.split_at(line_end.unwrap_or(head.len()));
    let first_line = first_line.trim_ascii_end();
    let has_more = !rest.trim_ascii().is_empty();
    if line_end.is_none() && memchr::memmem::find(first_line, b"}\r{").is_some() {
        bail!("its lines end in a carriage return alone; save it with line feeds");
    }
    let is_pretty = matches!(first_line, b"{" | b"[");
    if !is_pretty && !first_line.starts_with(b"{") && !first_line.starts_with(b"[{") {
        refuse_preamble(head)?;
    }
    if matches!(kind, "jsonl" | "ndjson") && !is_pretty && !is_har(head) {
        return Ok(Some(Framing::Lines));
    }
    let start = first_tokens(head);
    if start.len() < TOKEN_BYTES && is_pretty && !is_enough {
        return Ok(None);
    }
    Ok(match start[..] {
        _ if matches!(kind, "har" | "zhar") || is_har(head) => Some(Framing::Har),
        [b'[', ..] if is_pretty => Some(Framing::Array),
        [b'[', b'{' | b'[' | b'"' | b']', ..] => match (is_json(first_line), has_more) {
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
