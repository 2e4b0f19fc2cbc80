//! Sessions built as edits of earlier bodies, with sizes that crowd the formats' thresholds.
//!
//! Random bytes are almost never JSON and never share 4,096 bytes. Moves are, and do. The fuzzer,
//! the property tests and the seeded suite all draw them through `arbitrary`.

use arbitrary::{Arbitrary, Unstructured};
use bodycut_reference::json::MAX_NESTING;
use bodycut_reference::provider_body::{MIN_COPY, MIN_PIECE};
use serde::de::IgnoredAny;

use super::{Fault, Input, Script, Step};
use crate::Rng;

/// Keeps one session quick, whatever the moves.
const MAX_BODIES: usize = 120;
const MAX_BODY_LEN: usize = 48 << 10;

/// One edit of an earlier body, or a fault.
#[derive(Clone, Debug, Arbitrary)]
pub struct Move {
    edit: Edit,
    /// Mostly the newest body; see [`Session::apply`].
    base: u8,
    /// Mostly a request under a new id; see [`Session::emit`].
    naming: u8,
}

impl Move {
    /// The move that some random bytes stand for.
    pub fn draw(entropy: &[u8]) -> Self {
        Unstructured::new(entropy).arbitrary().expect("missing bytes count as zeros")
    }
}

#[derive(Clone, Debug, Arbitrary)]
enum Edit {
    /// A new conversation.
    Start {
        frame: u8,
        front: u8,
        first: Value,
        second: Value,
        tool: Value,
    },
    Append(Value),
    /// Many calls in a row, which reaches the depth limit.
    Grow(u8),
    /// Many conversations that differ in their first message, and sometimes just ahead of it.
    Branch(u8),
    /// Changes one character, mostly near the shortest copy.
    Retouch(u16),
    /// Drops some bytes from the history and puts in a value.
    Replace {
        at: u16,
        len: u16,
        value: Value,
    },
    /// Puts in any bytes anywhere.
    Splice {
        at: u16,
        bytes: [u8; 3],
        len: u8,
    },
    Truncate(u16),
    Resend,
    Fault(Fault),
}

#[derive(Clone, Debug, Arbitrary)]
enum Value {
    /// A string within a few bytes of becoming a piece.
    Threshold {
        len: u8,
        filler: u8,
    },
    Text {
        len: u16,
        filler: u8,
    },
    /// A message in one of the spellings that the chain name equates.
    Message {
        spelling: u8,
        filler: u8,
        is_long: bool,
    },
    /// Short strings, inside which a copy may end.
    List {
        len: u8,
        filler: u8,
    },
    Odd(u8),
    Nested(u8),
}

#[rustfmt::skip]
const ODD: [&str; 40] = [
    "null", "true", "false", "0", "-0", "1E+2", "1e999", "0.10", "12345678901234567890", "[]", "{}",
    "[ ]", "{ \"a\" : [ 1 ,\n2 ] }", r#""""#, r#""\ud83d""#, r#""\ud83d\ude00\u00e9\/""#, "\"<&>\u{2028}\u{7f}\"",
    r#"{"b":1.0,"a":-0.0,"b":2e-7}"#, r#"{"a":1e400}"#, r#"{"tools":[1],"messages":[2]}"#,
    r#"{"content":[{"type":"text","other":1}]}"#, r#"{"content":[1,{"cache_control":1}]}"#,
    r#"1],"tools":[2,"x",{}"#, r#"1],"messages":[{"a":1}"#, r#"1],"messages":["#, r#"1],"tools":{"a":[3]},"x":["#,
    "01", "1.", "-", "1e", "tru", "[1,]", "[}", r#"{"a"}"#, "{1:2}", r#""\x""#, r#""\u12g4""#, "\"\t\"", "1 2", "",
];

/// `len` bytes of string contents. Fillers repeat, so that pieces do.
fn text(len: usize, filler: u8) -> String {
    let unit = ["a", "é", "€", "😀", "\\n", "\\u00e9", "b\\\"", ""][usize::from(filler % 8)];
    if unit.is_empty() {
        // Text without a period, in which a content-defined anchor is one of a kind.
        return Rng::new(filler.into())
            .bytes(len)
            .iter()
            .map(|byte| char::from(b'a' + byte % 26))
            .collect();
    }
    let pad = char::from(b'k' + filler / 8 % 3).to_string();
    unit.repeat(len / unit.len()) + &pad.repeat(len % unit.len())
}

fn short_strings(len: usize, filler: u8) -> String {
    let strings = (0..len / 400).map(|_| format!("\"{}\",", text(397, filler)));
    format!("[{}\"{}\"]", strings.collect::<String>(), text(len % 400, filler))
}

impl Value {
    fn json(&self) -> String {
        match *self {
            Self::Threshold { len, filler } => {
                format!("\"{}\"", text(MIN_PIECE - 4 + usize::from(len % 4), filler))
            }
            Self::Text { len, filler } => format!("\"{}\"", text(usize::from(len) % 6000, filler)),
            Self::List { len, filler } => short_strings(usize::from(len) * 20, filler),
            Self::Odd(index) => ODD[usize::from(index) % ODD.len()].into(),
            Self::Message { spelling, filler, is_long } => {
                let text = text(if is_long { 2500 } else { 12 }, filler);
                match spelling % 3 {
                    0 => format!(r#"{{"role":"user","content":"{text}"}}"#),
                    1 => format!(
                        r#"{{"content":[{{"type":"text","text":"{text}"}}],"role":"user"}}"#
                    ),
                    _ => format!(
                        r#"{{"role":"user","content":[{{"text":"{text}","type":"text","cache_control":{{}}}}]}}"#
                    ),
                }
            }
            Self::Nested(choice) => {
                let limit = if choice < 240 { 64 } else { MAX_NESTING };
                let depth = limit - usize::from(choice % 5);
                format!("{}\"{}\"{}", "[".repeat(depth), text(2100, 0), "]".repeat(depth))
            }
        }
    }
}

/// A body, and where its history lies.
#[derive(Clone, Default)]
struct Draft {
    bytes: Vec<u8>,
    first_message: usize,
    /// How many bytes follow the last message.
    tail: usize,
}

impl Draft {
    fn new(frame: u8, front: u8, messages: [&str; 2], tool: &str) -> Self {
        // A front of up to the shortest copy, so that later edits fall on either side of it.
        let front_len = [0, 3000, MIN_COPY - 48 + usize::from(front / 4), MIN_COPY + 200]
            [usize::from(front % 4)];
        let system = text(if front % 8 == 7 { 1500 } else { 0 }, 0);
        let front =
            format!(r#"{{"front":{},"system":"{system}","#, short_strings(front_len, frame / 8));
        let tools = format!(r#""tools":[{tool},{{"name":"t"}}]"#);
        let (open, close) = match frame % 8 {
            0 | 1 => (r#""messages":["#.into(), "]}".into()),
            2 | 3 => (r#""messages":[["#.into(), "]]}".into()),
            4 => (format!(r#"{tools},"messages":["#), "]}".into()),
            5 => (r#""messages":["#.into(), format!("],{tools}}}")),
            6 => ("\n \"messages\" : [ ".into(), format!(" ] ,\t{tools} }}\r\n")),
            _ => (r#""input":["#.into(), "]}".into()),
        };
        let bytes = [&*front, &open, &messages.join(","), &close].concat().into_bytes();
        Self { bytes, first_message: front.len() + open.len(), tail: close.len() }
    }

    fn splice(&mut self, at: usize, len: usize, bytes: &[u8]) {
        let at = at.min(self.bytes.len());
        self.bytes.splice(at..self.bytes.len().min(at + len), bytes.iter().copied());
    }

    fn append(&mut self, value: &str) {
        self.splice(self.bytes.len().saturating_sub(self.tail), 0, format!(",{value}").as_bytes());
    }

    /// Changes a letter, or the last byte of a longer character, at or after `at`.
    fn retouch(&mut self, at: usize) {
        let is_safe =
            |pair: &[u8]| matches!(pair, [b'a' | b'k'..=b'm', _] | [0x80..=0xbf, ..0x80 | 0xc0..]);
        let found = self.bytes.windows(2).skip(at).position(is_safe);
        if let Some(found) = found {
            self.bytes[at + found] ^= 2;
        }
    }

    /// The first comma at or after `at` that follows a value, where cutting leaves valid JSON likely.
    fn seam(&self, at: usize) -> usize {
        let found = self
            .bytes
            .windows(2)
            .skip(at)
            .position(|pair| matches!(pair, [b'"' | b'}' | b']', b',']));
        found.map_or(self.bytes.len().saturating_sub(self.tail), |found| at + found + 1)
    }
}

struct Session {
    drafts: Vec<Draft>,
    steps: Vec<Step>,
    /// How many more bytes of bodies it may have.
    room: usize,
}

impl Session {
    fn apply(&mut self, Move { edit, base, naming }: &Move) {
        let back = usize::from(base.saturating_sub(160)).min(self.drafts.len().saturating_sub(1));
        let start = || Draft::new(0, 2, ["{}", "1"], "");
        let mut draft = self.drafts.iter().nth_back(back).cloned().unwrap_or_else(start);
        let anywhere = |at: u16| usize::from(at) % (draft.bytes.len() + 1);
        match *edit {
            Edit::Start { frame, front, ref first, ref second, ref tool } => {
                draft = Draft::new(frame, front, [&first.json(), &second.json()], &tool.json());
            }
            Edit::Append(ref value) => draft.append(&value.json()),
            Edit::Grow(calls) => {
                for call in 0..calls % 44 {
                    if self.is_full() {
                        return;
                    }
                    draft.append(&call.to_string());
                    self.emit(&draft, 0);
                }
            }
            Edit::Branch(count) => {
                for branch in 0..if count < 200 { count % 12 } else { 60 + count % 8 } {
                    if self.is_full() {
                        return;
                    }
                    let mut branched = draft.clone();
                    branched.splice(
                        draft.first_message,
                        0,
                        format!("{{\"n\":{branch}}},").as_bytes(),
                    );
                    if count % 3 == 0 {
                        branched.retouch(
                            draft.first_message.saturating_sub(usize::from(branch) * 379 % 1000),
                        );
                    }
                    self.emit(&branched, 0);
                    self.keep(branched);
                }
                draft.append("0");
            }
            Edit::Retouch(at) if at % 2 == 0 => {
                draft.retouch(MIN_COPY - 4 + usize::from(at / 2 % 8))
            }
            Edit::Retouch(at) => draft.retouch(anywhere(at / 2)),
            Edit::Replace { at, len, ref value } => {
                let start = draft.seam(anywhere(at));
                let end = draft.seam(start + usize::from(len % 4096)).max(start);
                draft.splice(start, end - start, format!(",{}", value.json()).as_bytes());
            }
            Edit::Splice { at, bytes, len } => {
                draft.splice(anywhere(at), usize::from(len / 4 % 4), &bytes[..usize::from(len % 4)])
            }
            Edit::Truncate(len) => draft.bytes.truncate(anywhere(len)),
            Edit::Resend => {}
            Edit::Fault(fault) => {
                // A fault reads the session back, which costs about as much as a body.
                self.room = self.room.saturating_sub(MIN_COPY);
                return self.steps.push(Step::Fault(fault));
            }
        }
        self.emit(&draft, *naming);
        // A conversation that has stopped being JSON has little more to teach, and one that nests
        // to the limit is slow to go on with.
        let Ok(text) = str::from_utf8(&draft.bytes) else { return };
        let is_json = || serde_json::from_str::<IgnoredAny>(text).is_ok();
        if (self.steps.len().is_multiple_of(4) || is_json()) && !text.contains(&"[".repeat(100)) {
            self.keep(draft);
        }
    }

    fn is_full(&self) -> bool {
        self.room == 0 || self.steps.len() >= MAX_BODIES
    }

    fn keep(&mut self, draft: Draft) {
        if draft.bytes.len() <= MAX_BODY_LEN {
            self.drafts.push(draft);
        }
    }

    fn emit(&mut self, draft: &Draft, naming: u8) {
        self.room = self.room.saturating_sub(draft.bytes.len());
        if self.is_full() || draft.bytes.len() > MAX_BODY_LEN {
            return;
        }
        let step = self.steps.len();
        let mut input = Input::new(step, "request", draft.bytes.clone());
        match naming {
            ..200 => {}
            200..215 => input.labels.role = "response".into(),
            215..235 => input.id = step.saturating_sub(1).to_string(),
            235..240 => input.id.clear(),
            _ => {
                input.id = format!("\"{step}\"\n<é>\u{2028}");
                let keys = &mut input.labels.keys;
                (keys.model, keys.run, keys.call) = ("m\\".into(), "r".into(), "c".into());
            }
        }
        self.steps.push(Step::Cut(input, None));
    }
}

impl Script {
    /// The session that `moves` make, until its bodies have `room` bytes.
    pub fn from_moves(moves: &[Move], room: usize) -> Self {
        let mut session = Session { drafts: Vec::new(), steps: Vec::new(), room };
        for step in moves {
            if session.is_full() {
                break;
            }
            session.apply(step);
        }
        Self(session.steps)
    }

    /// The session that random bytes stand for. This is how fuzz inputs are read.
    pub fn from_entropy(bytes: &[u8], room: usize) -> Self {
        let mut entropy = Unstructured::new(bytes);
        let moves =
            std::iter::from_fn(|| (!entropy.is_empty()).then(|| entropy.arbitrary().ok())?);
        Self::from_moves(&moves.collect::<Vec<_>>(), room)
    }
}
