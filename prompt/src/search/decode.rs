//! Finding text however it is written: in JSON, escaped any number of times, or split over a
//! stream's events.

use memchr::{memchr, memrchr};

use super::{Pattern, Snippet};
use crate::escapes::unescape;
use crate::response::assembled;
use crate::{Extent, Json};

/// How many times text may have been escaped beyond its JSON.
const MAX_ESCAPINGS: usize = 4;

/// The matches in any bytes. `decoded` is room to work in.
pub fn search(pattern: &Pattern, bytes: &[u8], decoded: &mut Vec<u8>) -> Vec<Snippet> {
    let mut snippets = Vec::new();
    if pattern.rules_out(bytes) {
        return snippets;
    }
    // A stream's events have some members that its response lacks, so they are searched second.
    for assembles in [true, false] {
        decoded.clear();
        let mut decoder = Decoder { out: decoded, assembles, has_assembled: false };
        decoder.add(bytes);
        let has_assembled = decoder.has_assembled;
        find(pattern, decoded, 0, &mut snippets);
        if !has_assembled || !snippets.is_empty() {
            break;
        }
    }
    snippets
}

/// Writes each key and each value on lines of its own.
struct Decoder<'a> {
    out: &'a mut Vec<u8>,
    assembles: bool,
    has_assembled: bool,
}

impl Decoder<'_> {
    fn add(&mut self, bytes: &[u8]) {
        let json = Json::new(bytes);
        if self.assembles
            && let Some(response) = assembled(bytes)
        {
            self.add_response(&response);
        } else if !self.add_json(json.bytes()) {
            self.out.extend(bytes);
        }
    }

    fn add_response(&mut self, response: &[u8]) {
        self.has_assembled = true;
        self.assembles = false;
        if !self.add_json(response) {
            self.out.extend(response);
        }
        self.assembles = true;
    }

    /// Adds nothing and returns false if words stand between its strings, as they do in prose.
    fn add_json(&mut self, mut json: &[u8]) -> bool {
        let start = self.out.len();
        while !json.is_empty() {
            let (between, rest) = json.split_at(memchr(b'"', json).unwrap_or(json.len()));
            let len = Extent::default().feed(rest);
            if !self.add_scalars(between) || len.is_none() && !rest.is_empty() {
                self.out.truncate(start);
                return false;
            }
            let Some(len) = len else { break };
            let at = self.out.len();
            unescape(&rest[1..len - 1], self.out);
            // A log may have a stream as a string.
            if self.assembles
                && (self.out[at..].starts_with(b"data:") || self.out[at..].starts_with(b"event:"))
                && let Some(response) = assembled(&self.out[at..])
            {
                self.out.truncate(at);
                self.add_response(&response);
            }
            self.out.push(b'\n');
            json = &rest[len..];
        }
        true
    }

    fn add_scalars(&mut self, between: &[u8]) -> bool {
        for word in between.split(|byte| b"{}[],:".contains(byte)).map(<[u8]>::trim_ascii) {
            let is_number = word
                .iter()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'));
            if !is_number && !matches!(word, b"true" | b"false" | b"null" | b"NaN") {
                return false;
            } else if !word.is_empty() {
                self.out.extend(word);
                self.out.push(b'\n');
            }
        }
        true
    }
}

/// A line with a backslash may be escaped again, as a tool's arguments are. It is read in the way
/// that matches most, and as it stands if they are level. Returns how many matched.
fn find(pattern: &Pattern, mut text: &[u8], depth: usize, snippets: &mut Vec<Snippet>) -> usize {
    let mut count = 0;
    let mut deeper = Vec::new();
    while let Some(at) = memchr(b'\\', text).filter(|_| depth < MAX_ESCAPINGS) {
        let start = memrchr(b'\n', &text[..at]).map_or(0, |at| at + 1);
        let end = memchr(b'\n', &text[at..]).map_or(text.len(), |len| at + len + 1);
        count += pattern.find(&text[..start], snippets);
        let line = &text[start..end];
        let before = snippets.len();
        let as_it_stands = pattern.find(line, snippets);
        let plain_end = snippets.len();
        deeper.clear();
        unescape(line, &mut deeper);
        let unescaped =
            if deeper.len() < line.len() { find(pattern, &deeper, depth + 1, snippets) } else { 0 };
        if unescaped > as_it_stands {
            snippets.drain(before..plain_end);
        } else {
            snippets.truncate(plain_end);
        }
        count += unescaped.max(as_it_stands);
        text = &text[end..];
    }
    count + pattern.find(text, snippets)
}
