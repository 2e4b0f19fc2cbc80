//! Searching bodies as the text that they stand for, and what they repeat only once.
//!
//! ```
//! use bodycut_prompt::Text;
//! use bodycut_prompt::search::{Pattern, Searcher, Syntax};
//!
//! let pattern = Pattern::new("café", Syntax::default())?;
//! let body = br#"{"messages":[{"role":"user","content":"A caf\u00e9, please"}]}"#;
//! let mut searcher = Searcher::new(&pattern);
//! let found = searcher.search(Text::whole(body), 0..body.len(), "metadata");
//! assert_eq!(searcher.found(found[0]).role, "user");
//! assert_eq!(searcher.found(found[0]).snippet.text, "A café, please");
//! # Ok::<(), String>(())
//! ```

mod decode;
mod pattern;

use std::ops::Range;

use foldhash::HashMap;

pub use pattern::{Pattern, Snippet, Syntax};

use crate::ignored::is_one_of;
use crate::request::{LISTS, SYSTEM_FIELDS};
use crate::text::Cursor;
use crate::{Json, Message, Text};

/// How deep in objects lists of messages are looked for. Whatever is deeper is searched whole.
const MAX_DEPTH: usize = 6;
/// Remembering a shorter value would cost more than searching it again.
const MIN_REMEMBERED: usize = 32;

/// A match, and whose text it is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Found {
    /// A message's role, `tools`, `error`, or the word that the search was given for all else.
    pub role: String,
    /// The match, with the text around it.
    pub snippet: Snippet,
}

/// Searches the bodies of one session. It numbers each different match.
pub struct Searcher<'p> {
    pattern: &'p Pattern,
    found: Vec<Found>,
    numbers: HashMap<Found, u32>,
    /// The values that have been searched, by their first offset in the pool.
    seen: HashMap<usize, Seen>,
    pool: Option<usize>,
    spans: Vec<Range<usize>>,
    decoded: Vec<u8>,
}

struct Seen {
    spans: Box<[Range<usize>]>,
    owner: Owner,
    matches: Box<[u32]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// It is a message, which has a role of its own.
    Itself,
    Role(&'static str),
}

impl<'p> Searcher<'p> {
    /// One that has seen nothing.
    pub fn new(pattern: &'p Pattern) -> Self {
        Self {
            pattern,
            found: Vec::new(),
            numbers: HashMap::default(),
            seen: HashMap::default(),
            pool: None,
            spans: Vec::new(),
            decoded: Vec::new(),
        }
    }

    /// The match that has this number.
    pub fn found(&self, number: u32) -> &Found {
        &self.found[number as usize]
    }

    /// The numbers of the matches in a range of a body. `role` is for text that shows none.
    pub fn search(&mut self, body: Text, range: Range<usize>, role: &'static str) -> Vec<u32> {
        if body.pool().is_none() || body.pool() != self.pool {
            self.seen.clear();
            self.pool = body.pool();
        }
        let mut cursor = body.cursor();
        cursor.take(range.start).for_each(drop);
        let mut walk = Walk { searcher: self, cursor, matches: Vec::new() };
        let is_walked = walk.cursor.peek().is_some_and(|(first, _)| first == b'{')
            && walk.object(role, 0).is_some()
            && walk.cursor.at <= range.end
            && body.slice(walk.cursor.at..range.end).trim_ascii().is_empty();
        if is_walked {
            return walk.matches;
        }
        self.search_value(&body.slice(range), Owner::Role(role))
    }

    fn search_value(&mut self, bytes: &[u8], owner: Owner) -> Vec<u32> {
        let snippets = decode::search(self.pattern, bytes, &mut self.decoded);
        if snippets.is_empty() {
            return Vec::new();
        }
        let role = match owner {
            Owner::Role(role) => role.into(),
            Owner::Itself => role_of(&Message::read(Json::new(bytes))),
        };
        let mut numbers = Vec::new();
        for snippet in snippets {
            let found = Found { role: role.clone(), snippet };
            let number = *self.numbers.entry(found).or_insert_with_key(|found| {
                self.found.push(found.clone());
                self.found.len() as u32 - 1
            });
            numbers.push(number);
        }
        numbers
    }
}

/// Some providers put a tool's result in a user's message.
fn role_of(message: &Message) -> String {
    if !message.blocks.is_empty() && message.blocks.iter().all(|block| block.is_result()) {
        "tool".into()
    } else if message.role.is_empty() {
        "metadata".into()
    } else {
        message.role.clone()
    }
}

/// One pass over a body. Methods return `None` where it is not JSON.
struct Walk<'s, 'p, 't> {
    searcher: &'s mut Searcher<'p>,
    cursor: Cursor<'t>,
    matches: Vec<u32>,
}

impl Walk<'_, '_, '_> {
    fn object(&mut self, role: &'static str, depth: usize) -> Option<()> {
        self.cursor.advance(1);
        while !self.enter(b'}')? {
            self.cursor.clone().value(&mut self.searcher.spans)?;
            let key = Json::new(&self.cursor.gather(&self.searcher.spans)).string()?;
            self.value(Owner::Role(role))?;
            let role = match &*key {
                "tools" | "functions" => "tools",
                "error" => "error",
                "response" | "outputs" | "choices" | "candidates" => "assistant",
                "prompt" | "input" if role == "metadata" => "user",
                _ if is_one_of(&key, &SYSTEM_FIELDS) => "system",
                _ => role,
            };
            match self.cursor.peek()?.0 {
                b'{' if depth < MAX_DEPTH => self.object(role, depth + 1)?,
                b'[' if LISTS.contains(&&*key) => self.list(true)?,
                _ => self.value(Owner::Role(role))?,
            }
        }
        Some(())
    }

    /// LangChain sends a list of lists.
    fn list(&mut self, may_nest: bool) -> Option<()> {
        self.cursor.advance(1);
        while !self.enter(b']')? {
            match self.cursor.peek()?.0 {
                b'[' if may_nest => self.list(false)?,
                _ => self.value(Owner::Itself)?,
            }
        }
        Some(())
    }

    fn value(&mut self, owner: Owner) -> Option<()> {
        let (first, offset) = self.cursor.peek()?;
        if let Some(seen) = self.searcher.seen.get(&offset)
            && seen.owner == owner
            && self.cursor.skip(&seen.spans)
        {
            self.matches.extend(&seen.matches);
            return Some(());
        }
        self.cursor.value(&mut self.searcher.spans)?;
        let bytes = self.cursor.gather(&self.searcher.spans);
        let matches = self.searcher.search_value(&bytes, owner);
        self.matches.extend(&matches);
        // Only a closing quote or bracket proves that a value does not go on in another body.
        if matches!(first, b'{' | b'[' | b'"') && bytes.len() >= MIN_REMEMBERED {
            let spans = self.searcher.spans[..].into();
            self.searcher.seen.insert(offset, Seen { spans, owner, matches: matches.into() });
        }
        Some(())
    }

    fn enter(&mut self, bracket: u8) -> Option<bool> {
        let is_next = self.cursor.peek()?.0 == bracket;
        self.cursor.advance(usize::from(is_next));
        Some(is_next)
    }
}
