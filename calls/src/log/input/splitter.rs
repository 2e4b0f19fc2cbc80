//! Splitting a log into its bodies, a buffer at a time. Only framing is ever dropped.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use bodycut_reference::MAX_BODY;

use super::framing::{self, Framing, is_json};
use super::{har, kind, text};

/// Small enough that a read is still in the cache when it is searched.
const READ: usize = 128 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// Some bodies in one buffer.
#[derive(Default)]
pub struct Chunk {
    buffer: Vec<u8>,
    ranges: Vec<Range<usize>>,
    pub notices: Vec<Notice>,
}

impl Chunk {
    pub fn bodies(&self) -> impl Iterator<Item = &[u8]> {
        self.ranges.iter().map(|range| &self.buffer[range.clone()])
    }

    /// Drops the first `count` bodies.
    pub fn skip(&mut self, count: usize) {
        self.ranges.drain(..count);
    }

    /// Empties it for another use, unless its buffer is too large to keep around.
    pub fn recycle(self) -> Vec<u8> {
        if self.buffer.len() <= 32 << 20 { self.buffer } else { Vec::new() }
    }
}

/// Part of a log that did not become a body.
pub enum Notice {
    /// It ends in something that may still be being written.
    Pending(String),
    Refused(String),
    /// The rest cannot be read.
    Unreadable(String),
}

pub struct Splitter {
    reader: Box<dyn Read + Send>,
    framing: Framing,
    /// Holds `filled` bytes of input, of which `searched` end no body. The rest is spare room.
    buffer: Vec<u8>,
    filled: usize,
    searched: usize,
    is_at_end: bool,
    /// How many lines or values have ended.
    ended: u64,
    /// The line in progress is too long, and is being thrown away.
    is_discarding: bool,
    value: ValueScan,
    requests: std::vec::IntoIter<String>,
}

impl Splitter {
    pub fn new(raw: impl Read + Send + 'static, kind: &str) -> Result<Self> {
        let mut splitter = Self {
            reader: Box::new(text(raw)?),
            framing: Framing::Lines,
            buffer: Vec::new(),
            filled: 0,
            searched: 0,
            is_at_end: false,
            ended: 0,
            is_discarding: false,
            value: ValueScan::default(),
            requests: Default::default(),
        };
        splitter.framing = loop {
            splitter.read()?;
            if let Some(framing) =
                framing::detect(kind, &splitter.buffer[..splitter.filled], splitter.is_at_end)?
            {
                break framing;
            }
        };
        splitter.value.takes_arrays_apart = splitter.framing == Framing::Array;
        Ok(splitter)
    }

    /// The next bodies, as soon as there are any. `spare` is a buffer to go on reading in.
    pub fn next(&mut self, mut spare: Vec<u8>) -> Result<Option<Chunk>> {
        if self.is_at_end && self.filled == 0 && self.requests.len() == 0 {
            return Ok(None);
        }
        let mut chunk = Chunk::default();
        let taken = loop {
            let taken = match self.framing {
                Framing::Lines => self.split_lines(&mut chunk),
                Framing::Values | Framing::Array => self.split_values(&mut chunk)?,
                Framing::Har => return self.split_har(),
            };
            if taken > 0 || self.is_at_end {
                break taken;
            }
            self.read()?;
        };
        let rest = &self.buffer[taken..self.filled];
        spare.resize(spare.len().max(rest.len()), 0);
        spare[..rest.len()].copy_from_slice(rest);
        (self.filled, self.searched) = (rest.len(), self.searched - taken);
        chunk.buffer = std::mem::replace(&mut self.buffer, spare);
        Ok(Some(chunk))
    }

    fn read(&mut self) -> Result<()> {
        self.buffer.resize(self.buffer.len().max(self.filled + READ), 0);
        let len = loop {
            match self.reader.read(&mut self.buffer[self.filled..self.filled + READ]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        (self.filled, self.is_at_end) = (self.filled + len, len == 0);
        Ok(())
    }

    /// This and `split_values` return how much of the buffer they are done with.
    fn split_lines(&mut self, chunk: &mut Chunk) -> usize {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.buffer[self.searched..self.filled])
            .map(|end| self.searched + end)
        {
            self.ended += 1;
            if !std::mem::take(&mut self.is_discarding) {
                add(chunk, "line", self.ended, unframed(&self.buffer, start..end));
            }
            start = end + 1;
        }
        self.searched = self.filled;
        let last = unframed(&self.buffer, start..self.filled);
        if self.is_discarding {
            return self.filled;
        } else if last.len() > MAX_BODY {
            self.is_discarding = true;
        } else if !self.is_at_end {
            return start;
        } else if !last.is_empty() && !is_complete(&self.buffer[last.clone()]) {
            let line = self.ended + 1;
            chunk.notices.push(Notice::Pending(format!(
                "line {line} has no line feed and is not complete JSON"
            )));
            return self.filled;
        }
        add(chunk, "line", self.ended + 1, last);
        self.filled
    }

    fn split_values(&mut self, chunk: &mut Chunk) -> Result<usize> {
        let mut taken = 0;
        while let Some(range) =
            self.value.next(&self.buffer[..self.filled], &mut taken, &mut self.searched)
        {
            self.ended += 1;
            // In JSON a raw carriage return can only be a line end, or the start of one.
            let mut end = range.end;
            if memchr::memchr(b'\r', &self.buffer[range.clone()]).is_some() {
                let mut kept = self.buffer[range.clone()].to_vec();
                kept.dedup_by(|later, earlier| {
                    (*earlier, *later) == (b'\r', b'\n')
                        && std::mem::replace(earlier, b'\n') == b'\r'
                });
                kept.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
                end = range.start + kept.len();
                self.buffer[range.start..end].copy_from_slice(&kept);
            }
            add(chunk, "value", self.ended, range.start..end);
        }
        let (value, open) = (self.ended + 1, self.filled - taken);
        ensure!(open <= MAX_BODY, "value {value} is over the limit of 256 MiB, or never ends");
        if self.is_at_end && open > 0 {
            chunk
                .notices
                .push(Notice::Pending(format!("value {value} is not complete after {open} bytes")));
            (taken, self.searched) = (self.filled, self.filled);
        }
        Ok(taken)
    }

    /// A HAR is read in one go, and its bodies are then handed out a few at a time.
    fn split_har(&mut self) -> Result<Option<Chunk>> {
        if !self.is_at_end || self.filled > 0 {
            self.requests =
                har::request_bodies(self.buffer[..self.filled].chain(&mut self.reader))?
                    .into_iter();
            (self.filled, self.is_at_end) = (0, true);
        }
        let mut chunk = Chunk::default();
        while chunk.buffer.len() < READ
            && let Some(body) = self.requests.next()
        {
            let start = chunk.buffer.len();
            chunk.buffer.extend(body.as_bytes());
            self.ended += 1;
            add(&mut chunk, "request", self.ended, start..start + body.len());
        }
        Ok(Some(chunk).filter(|chunk| !chunk.buffer.is_empty()))
    }
}

fn add(chunk: &mut Chunk, unit: &str, number: u64, range: Range<usize>) {
    if range.len() > MAX_BODY {
        chunk.notices.push(Notice::Refused(format!(
            "{unit} {number} is over the limit of 256 MiB, and was not cut"
        )));
    } else if !range.is_empty() {
        chunk.ranges.push(range);
    }
}

/// A line without its carriage return, or a byte order mark left by joining logs. Empty if blank.
fn unframed(buffer: &[u8], Range { mut start, mut end }: Range<usize>) -> Range<usize> {
    start += if buffer[start..end].starts_with(BOM) { BOM.len() } else { 0 };
    end -= usize::from(buffer[start..end].ends_with(b"\r"));
    if buffer[start..end].trim_ascii_start().is_empty() { start..start } else { start..end }
}

/// A number is never known to be complete, since more digits could follow.
fn is_complete(line: &[u8]) -> bool {
    is_json(line) && !line.last().is_some_and(u8::is_ascii_digit)
}

/// Finds where JSON values end by their brackets and quotes alone, so a broken one is still kept.
#[derive(Default)]
struct ValueScan {
    takes_arrays_apart: bool,
    is_in_array: bool,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl ValueScan {
    /// The next value, which starts at or after `start`. Both offsets move on.
    fn next(&mut self, bytes: &[u8], start: &mut usize, at: &mut usize) -> Option<Range<usize>> {
        loop {
            if self.is_in_string && !self.is_escaped {
                *at +=
                    memchr::memchr3(b'"', b'\\', b'\n', &bytes[*at..]).unwrap_or(bytes.len() - *at);
            }
            let byte = *bytes.get(*at)?;
            let is_gap = self.depth == 0
                && !self.is_in_string
                && (byte.is_ascii_whitespace() || matches!(byte, b',' | b']'));
            if is_gap && *start < *at {
                return Some(std::mem::replace(start, *at)..*at);
            }
            let opens_array =
                byte == b'[' && *start == *at && self.takes_arrays_apart && !self.is_in_array;
            *at += 1;
            if is_gap || opens_array {
                self.is_in_array = opens_array || self.is_in_array && byte != b']';
                *start = *at;
                continue;
            }
            match byte {
                _ if std::mem::take(&mut self.is_escaped) => {}
                b'"' => self.is_in_string = !self.is_in_string,
                // No string spans lines, so a stray quote does not swallow the values after it.
                b'\n' => self.is_in_string = false,
                b'\\' if self.is_in_string => self.is_escaped = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 1 => self.depth -= 1,
                b'}' | b']' => {
                    self.depth = 0;
                    return Some(std::mem::replace(start, *at)..*at);
                }
                _ => {}
            }
        }
    }
}

/// Whether a file is one JSON object, pretty-printed or named `.json`, and so no log.
pub fn is_one_body(path: &Path) -> Result<bool> {
    let kind = kind(path);
    let mut splitter = Splitter::new(File::open(path)?, &kind)?;
    if splitter.framing != Framing::Values && (splitter.framing != Framing::Lines || kind != "json")
    {
        return Ok(false);
    }
    let mut found = 0;
    while let Some(chunk) = splitter.next(Vec::new())? {
        found += chunk.ranges.len() + 2 * chunk.notices.len();
        if found > 1 {
            break;
        }
    }
    Ok(found == 1)
}
