//! Named parts in one body, each as the bytes that it is, so that their repeats are found.
//!
//! Each part is its length in decimal, a space, its name, a line feed, its bytes and a line feed.

use std::ops::Range;

use bodycut_prompt::Text;

pub fn push(envelope: &mut Vec<u8>, name: &str, bytes: &[u8]) {
    envelope.extend(format!("{} {}\n", bytes.len(), name.replace('\n', " ")).as_bytes());
    envelope.extend(bytes);
    envelope.push(b'\n');
}

/// The name and range of each part of an envelope of `len` bytes.
pub fn parts(envelope: Text, len: usize) -> Option<Vec<(String, Range<usize>)>> {
    let mut parts = Vec::new();
    let mut at = 0;
    while at < len {
        let mut line = envelope.slice(at..at + 64);
        if !line.contains(&b'\n') {
            line = envelope.slice(at..len);
        }
        line.truncate(memchr::memchr(b'\n', &line)?);
        let (part_len, name) = str::from_utf8(&line).ok()?.split_once(' ')?;
        let start = at + line.len() + 1;
        let end = start.checked_add(part_len.parse().ok()?).filter(|&end| end < len)?;
        parts.push((name.into(), start..end));
        at = end + 1;
    }
    Some(parts)
}
