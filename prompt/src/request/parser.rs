//! Reading a body as a tree of members, without parsing again any value that an earlier body had.

use std::ops::Range;

use foldhash::HashMap;
use twox_hash::XxHash3_64;

use super::registry::{Identity, Registry, Role};
use crate::ignored::is_one_of;
use crate::text::Cursor;
use crate::{Json, Message, Text};

/// The members that may hold a request's messages.
pub const LISTS: [&str; 4] = ["messages", "input", "contents", "prompt"];
pub const SYSTEM_FIELDS: [&str; 5] =
    ["system", "instructions", "system_instruction", "system_instructions", "system_prompt"];
/// How deep in objects a request is looked for.
const MAX_DEPTH: usize = 6;

/// One member of an object.
pub struct Node {
    pub key: String,
    /// The first byte of its value, and where that is in the body.
    pub first: u8,
    pub range: Range<usize>,
    pub content: Content,
}

pub enum Content {
    /// The hash of any other value.
    Opaque(u64),
    Messages(List),
    System(Identity),
    Object(Vec<Node>),
}

#[derive(Default)]
pub struct List {
    pub messages: Vec<(Identity, Range<u32>)>,
    /// LangChain sends a list of prompts, each a list of messages. The first is the call's, and this
    /// is the hash of any others.
    pub nested: Option<u64>,
}

impl Node {
    /// Equal for values that are written alike.
    pub fn hash(&self) -> u64 {
        let of_identity =
            |identity: &Identity| u64::from(identity.id) << 32 | u64::from(identity.spelling);
        let words: Vec<u64> = match &self.content {
            Content::Opaque(hash) => return *hash,
            Content::System(identity) => return of_identity(identity),
            Content::Messages(list) => {
                list.messages.iter().map(|(identity, _)| of_identity(identity)).collect()
            }
            Content::Object(nodes) => {
                nodes.iter().flat_map(|node| [hash(node.key.as_bytes()), node.hash()]).collect()
            }
        };
        hash(words.iter().map(|word| word.to_le_bytes()).collect::<Vec<_>>().as_flattened())
    }

    pub fn members(&self) -> &[Self] {
        if let Content::Object(nodes) = &self.content { nodes } else { &[] }
    }
}

fn hash(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// What a value is taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Message,
    System,
    Opaque,
    /// A message of which only its place is wanted.
    Skipped,
}

/// A value that has been read, and the ranges of the pool that it was in.
struct Seen {
    spans: Box<[Range<usize>]>,
    kind: Kind,
    value: Value,
}

#[derive(Clone, Copy, Default)]
struct Value {
    identity: Identity,
    hash: u64,
}

/// Reads the requests of one session. Only prompts of the same parser can be compared.
#[derive(Default)]
pub struct Parser {
    pub(super) registry: Registry,
    /// By its first offset in the pool.
    seen: HashMap<usize, Seen>,
    pool: Option<usize>,
    parsed: u64,
    /// It only finds where messages are, and the roles of the first ones.
    is_skimming: bool,
}

impl Parser {
    /// One that is many times as quick, for a request's model, its response and where its messages
    /// are. Its outlines cannot be compared.
    pub fn skimming() -> Self {
        Self { is_skimming: true, ..Self::default() }
    }

    /// How many different messages it has met. Their ids are below this.
    pub(crate) fn distinct_messages(&self) -> usize {
        self.registry.len()
    }

    /// How many bytes of values it has had to read, as opposed to recognise.
    pub fn bytes_parsed(&self) -> u64 {
        self.parsed
    }

    /// The members of the object that `text` is. `None` if it is none.
    pub(super) fn members(&mut self, text: Text, is_traced: bool) -> Option<Vec<Node>> {
        let remembers = text.pool().is_some();
        if remembers && text.pool() != self.pool {
            self.seen.clear();
            self.pool = text.pool();
        }
        let mut cursor = text.cursor();
        if cursor.peek()?.0 == 0xef {
            cursor.take("\u{feff}".len()).for_each(drop);
        }
        Reader { parser: self, cursor, remembers, is_traced, spans: Vec::new() }.object(0)
    }
}

struct Reader<'a> {
    parser: &'a mut Parser,
    cursor: Cursor<'a>,
    remembers: bool,
    is_traced: bool,
    /// Those of the latest value.
    spans: Vec<Range<usize>>,
}

/// Methods return `None` where the body is not JSON.
impl Reader<'_> {
    fn object(&mut self, depth: usize) -> Option<Vec<Node>> {
        if !self.enter(b'{')? {
            return None;
        }
        let mut nodes = Vec::new();
        while !self.enter(b'}')? {
            self.cursor.value(&mut self.spans)?;
            let key = Json::new(&self.cursor.gather(&self.spans)).text();
            let (first, _) = self.cursor.peek()?;
            let start = self.cursor.at;
            let content = match first {
                b'[' if LISTS.contains(&&*key) => Content::Messages(self.list()?),
                b'"' if LISTS.contains(&&*key) => Content::Messages(List {
                    messages: vec![self.message(Kind::Message)?],
                    nested: None,
                }),
                b'"' | b'[' | b'{' if is_one_of(&key, &SYSTEM_FIELDS) => {
                    Content::System(self.value(Kind::System)?.identity)
                }
                b'{' if depth < MAX_DEPTH => Content::Object(self.object(depth + 1)?),
                _ => Content::Opaque(self.value(Kind::Opaque)?.hash),
            };
            if first != b'n' {
                nodes.push(Node { key, first, range: start..self.cursor.at, content });
            }
        }
        Some(nodes)
    }

    fn list(&mut self) -> Option<List> {
        self.enter(b'[')?;
        let is_nested = self.enter(b'[')?;
        let mut list = List::default();
        let mut has_history = false;
        while !self.enter(b']')? {
            let is_skipped = self.parser.is_skimming && has_history;
            let (identity, range) =
                self.message(if is_skipped { Kind::Skipped } else { Kind::Message })?;
            has_history |= !matches!(identity.role, Role::Missing | Role::System);
            list.messages.push((identity, range));
        }
        if is_nested {
            let mut others = 0;
            while !self.enter(b']')? {
                others = hash(
                    [others, self.value(Kind::Opaque)?.hash].map(u64::to_le_bytes).as_flattened(),
                );
            }
            list.nested = Some(others);
        }
        Some(list)
    }

    #[inline]
    fn message(&mut self, kind: Kind) -> Option<(Identity, Range<u32>)> {
        let start = self.cursor.at as u32;
        let identity = self.value(kind)?.identity;
        Some((identity, start..self.cursor.at as u32))
    }

    /// Moves past a value.
    #[inline]
    fn value(&mut self, kind: Kind) -> Option<Value> {
        let (first, offset) = self.cursor.peek()?;
        // Only a closing quote or bracket proves that a value does not go on in this body.
        if !self.remembers || !matches!(first, b'{' | b'[' | b'"') {
            return self.new_value(kind);
        }
        if let Some(seen) = self.parser.seen.get(&offset)
            && seen.kind == kind
            && self.cursor.skip(&seen.spans)
        {
            return Some(seen.value);
        }
        let value = self.new_value(kind)?;
        self.parser.seen.insert(offset, Seen { spans: self.spans[..].into(), kind, value });
        Some(value)
    }

    #[cold]
    fn new_value(&mut self, kind: Kind) -> Option<Value> {
        self.cursor.value(&mut self.spans)?;
        let bytes = || self.cursor.gather(&self.spans);
        if self.parser.is_skimming {
            let role = match kind {
                Kind::Opaque | Kind::Skipped => Role::Missing,
                Kind::System => Role::System,
                Kind::Message => Role::of(&Message::role_of(Json::new(&bytes()))),
            };
            return Some(Value { identity: Identity { role, ..Identity::default() }, hash: 0 });
        }
        let bytes = bytes();
        self.parser.parsed += bytes.len() as u64;
        let message = match kind {
            Kind::Opaque | Kind::Skipped => {
                return Some(Value { hash: hash(&bytes), ..Value::default() });
            }
            Kind::Message => Message::read(Json::new(&bytes)),
            Kind::System => Message::system(Json::new(&bytes)),
        };
        let traced = if self.is_traced { Some(&*bytes) } else { None };
        Some(Value { identity: self.parser.registry.identify(&message, traced), hash: 0 })
    }

    /// Moves past `bracket`, if that comes next.
    #[inline]
    fn enter(&mut self, bracket: u8) -> Option<bool> {
        let is_next = self.cursor.peek()?.0 == bracket;
        self.cursor.advance(usize::from(is_next));
        Some(is_next)
    }
}
