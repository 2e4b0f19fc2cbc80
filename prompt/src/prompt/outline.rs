//! Finding a request's messages, without parsing again any that an earlier request had.

use std::ops::Range;

use foldhash::HashMap;

use super::answer::RESPONSE_KEYS;
use super::registry::{MessageId, Registry};
use super::text::Cursor;
use super::{Message, Text};
use crate::Json;

const LISTS: [&str; 3] = ["messages", "input", "contents"];
const SYSTEM_FIELDS: [&str; 4] =
    ["system", "instructions", "systemInstruction", "system_instruction"];
/// Members in which a log line wraps its request, and how deep that is followed.
const WRAPPERS: [&str; 4] = ["request", "body", "inputs", "request_body"];
const MAX_WRAPPING: usize = 3;

/// Why a body has no outline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unread {
    /// It is a model's answer.
    Response,
    /// It has no list of messages, or the provider holds the history.
    Unknown,
}

/// Where a request's messages are, and which they are.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// The messages in the order that a model reads them.
    pub ids: Vec<MessageId>,
    /// How many of them, at the front, are the system prompt.
    pub system_len: usize,
    ranges: Vec<Range<u32>>,
    /// The member that holds the first message, if that is not in the list.
    system_field: Option<String>,
    list_path: String,
    /// The request's other members.
    pub(super) members: Vec<(String, Range<usize>)>,
    /// The request, if the body had it as a string. Ranges then refer to this.
    pub(super) unwrapped: Option<Vec<u8>>,
}

impl Outline {
    /// The bytes that a message is written in.
    pub fn range(&self, index: usize) -> Range<usize> {
        self.ranges[index].start as usize..self.ranges[index].end as usize
    }

    /// Where a message is in the request, such as `messages[3]` or `system`.
    pub fn path(&self, index: usize) -> String {
        match &self.system_field {
            Some(field) if index == 0 => field.clone(),
            field => format!("{}[{}]", self.list_path, index - usize::from(field.is_some())),
        }
    }

    /// A message of the body that this was made from.
    pub fn message(&self, index: usize, text: Text) -> Message {
        self.decode(
            index,
            &self.unwrapped.as_deref().map_or(text, Text::whole).slice(self.range(index)),
        )
    }

    /// Roughly its memory, counted in messages.
    pub(crate) fn weight(&self) -> usize {
        32 + self.ids.len() + self.unwrapped.as_ref().map_or(0, |bytes| bytes.len() / 12)
    }

    pub(super) fn decode(&self, index: usize, bytes: &[u8]) -> Message {
        let kind =
            if index == 0 && self.system_field.is_some() { Kind::System } else { Kind::Message };
        kind.read(Json::new(bytes))
    }
}

/// What a value is taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Message,
    System,
    Other,
}

impl Kind {
    fn read(self, value: Json) -> Message {
        if self == Self::System { Message::system(value) } else { Message::read(value) }
    }
}

/// A value that has been read, and the ranges of the pool that it was in.
struct Seen {
    spans: Box<[Range<usize>]>,
    kind: Kind,
    id: MessageId,
}

/// Outlines the requests of one session.
#[derive(Default)]
pub struct Parser {
    registry: Registry,
    /// By its first offset in the pool.
    seen: HashMap<usize, Seen>,
    pool: Option<usize>,
    parsed: u64,
}

impl Parser {
    /// How many different messages it has met. Their ids are below this.
    pub fn distinct_messages(&self) -> usize {
        self.registry.len()
    }

    /// How many bytes of values it has had to read, as opposed to recognise.
    pub fn bytes_parsed(&self) -> u64 {
        self.parsed
    }

    /// The outline of a request, which may be wrapped in a log line.
    pub fn outline(&mut self, text: Text) -> Result<Outline, Unread> {
        if text.pool().is_some() && text.pool() != self.pool {
            self.seen.clear();
            self.pool = text.pool();
        }
        self.document(text, MAX_WRAPPING)
    }

    fn document(&mut self, text: Text, wrapping: usize) -> Result<Outline, Unread> {
        let mut reader =
            Reader { parser: self, cursor: text.cursor(), remembers: text.pool().is_some() };
        if reader.cursor.peek().is_some_and(|(byte, _)| byte == 0xef) {
            reader.cursor.take("\u{feff}".len()).for_each(drop);
        }
        reader.object(wrapping).unwrap_or(Err(Unread::Unknown))
    }
}

struct Reader<'a> {
    parser: &'a mut Parser,
    cursor: Cursor<'a>,
    remembers: bool,
}

/// Methods return `None` where the body is not JSON.
impl Reader<'_> {
    fn object(&mut self, wrapping: usize) -> Option<Result<Outline, Unread>> {
        self.enter(b'{')?;
        let (mut outline, mut system, mut wrapped) = (Outline::default(), None, None);
        while !self.leave(b'}')? {
            let key =
                self.cursor.value().map(|spans| Json::new(&self.cursor.gather(&spans)).text())?;
            let (first, start) = (self.cursor.peek()?.0, self.cursor.at);
            let (is_list, may_wrap) = (
                LISTS.contains(&&*key) && outline.ids.is_empty(),
                WRAPPERS.contains(&&*key) && wrapping > 0,
            );
            match first {
                b'[' if is_list => self.list(key, &mut outline)?,
                b'"' if is_list && key == "input" => {
                    outline.list_path = key;
                    self.push_message(&mut outline)?;
                }
                b'"' | b'[' | b'{' if SYSTEM_FIELDS.contains(&&*key) => {
                    system = Some((key, self.value(Kind::System)?, start..self.cursor.at))
                }
                b'{' if may_wrap => wrapped = wrapped.or(self.object(wrapping - 1)?.ok()),
                b'"' if may_wrap => {
                    let inner = self
                        .cursor
                        .value()
                        .map(|spans| Json::new(&self.cursor.gather(&spans)).text().into_bytes())?;
                    let found = self.parser.document(Text::whole(&inner), wrapping - 1).ok();
                    wrapped = wrapped.or(found.map(|mut found| Outline {
                        unwrapped: found.unwrapped.take().or(Some(inner)),
                        ..found
                    }));
                }
                _ => {
                    self.value(Kind::Other)?;
                    outline.members.extend((first != b'n').then_some((key, start..self.cursor.at)));
                }
            }
        }
        let has = |name: &str| outline.members.iter().any(|(key, _)| key == name);
        let registry = &self.parser.registry;
        if !outline.ids.iter().any(|&id| registry.has_role(id)) {
            let is_response = RESPONSE_KEYS.iter().any(|keys| keys.iter().all(|key| has(key)));
            return Some(wrapped.ok_or(if is_response {
                Unread::Response
            } else {
                Unread::Unknown
            }));
        } else if has("previous_response_id") {
            return Some(Err(Unread::Unknown));
        }
        if let Some((field, id, range)) = system {
            outline.system_field = Some(field);
            outline.ids.insert(0, id);
            outline.ranges.insert(0, range.start as u32..range.end as u32);
        }
        outline.system_len = outline.ids.iter().take_while(|&&id| registry.is_system(id)).count();
        Some(Ok(outline))
    }

    /// LangChain sends a list of prompts, each a list of messages. The first is the call's.
    fn list(&mut self, key: String, outline: &mut Outline) -> Option<()> {
        self.enter(b'[')?;
        let is_nested = self.enter(b'[').is_some();
        outline.list_path = if is_nested { key + "[0]" } else { key };
        while !self.leave(b']')? {
            self.push_message(outline)?;
        }
        while is_nested && !self.leave(b']')? {
            self.value(Kind::Other)?;
        }
        Some(())
    }

    fn push_message(&mut self, outline: &mut Outline) -> Option<()> {
        let start = self.cursor.at as u32;
        outline.ids.push(self.value(Kind::Message)?);
        outline.ranges.push(start..self.cursor.at as u32);
        Some(())
    }

    /// Moves past a value, and returns its id if it is a message.
    #[inline]
    fn value(&mut self, kind: Kind) -> Option<MessageId> {
        let (first, offset) = self.cursor.peek()?;
        // Only a closing quote or bracket proves that a value does not go on in this body.
        let remembers = self.remembers && matches!(first, b'{' | b'[' | b'"');
        if let Some(seen) =
            self.parser.seen.get(&offset).filter(|seen| remembers && seen.kind == kind)
            && self.cursor.skip(&seen.spans)
        {
            return Some(seen.id);
        }
        self.new_value(kind, remembers.then_some(offset))
    }

    /// Reads a value, and remembers it if it has an `offset` in the pool to be known by.
    #[cold]
    fn new_value(&mut self, kind: Kind, offset: Option<usize>) -> Option<MessageId> {
        let start = self.cursor.at;
        let spans = self.cursor.value()?;
        self.parser.parsed += (self.cursor.at - start) as u64;
        let bytes = (kind != Kind::Other).then(|| self.cursor.gather(&spans));
        let id = bytes.map_or(0, |bytes| {
            self.parser.registry.identify(&kind.read(Json::new(&bytes)), &bytes)
        });
        if let Some(offset) = offset {
            self.parser.seen.insert(offset, Seen { spans: spans.into(), kind, id });
        }
        Some(id)
    }

    fn enter(&mut self, bracket: u8) -> Option<()> {
        (self.cursor.peek()?.0 == bracket).then(|| self.cursor.advance(1))
    }

    /// Whether the container ends here.
    #[inline]
    fn leave(&mut self, bracket: u8) -> Option<bool> {
        let ends = self.cursor.peek()?.0 == bracket;
        self.cursor.advance(usize::from(ends));
        Some(ends)
    }
}
