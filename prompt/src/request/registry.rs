//! Numbering messages, so that lists of them compare as lists of numbers.

use foldhash::{HashMap, HashSet};
use twox_hash::{XxHash3_64, XxHash3_128};

use crate::message::{Block, Form, Message};

/// Equal for messages that read the same to a model, within one [`Parser`](super::Parser).
pub type MessageId = u32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Missing,
    System,
    User,
    Assistant,
    Other,
}

impl Role {
    pub fn of(role: &str) -> Self {
        match role {
            "" => Self::Missing,
            "system" => Self::System,
            "user" => Self::User,
            "assistant" => Self::Assistant,
            _ => Self::Other,
        }
    }
}

/// What is remembered of a message, so that it need not be read again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity {
    pub id: MessageId,
    /// Of messages with one id, it is equal for those that a provider cannot tell apart.
    pub spelling: u32,
    pub role: Role,
    pub has_image: bool,
    /// It is a provider's own summary of all that came before it.
    pub is_compaction: bool,
    /// The provider hides it from the model once a user's message follows.
    pub clears: bool,
}

/// Python's tracing client respells a value that has a lone surrogate, with spaces and escapes, and
/// drops every surrogate on the way, so all of its emoji too. The provider still got those. A traced
/// message in that spelling therefore equals one that differs only by characters beyond U+FFFF.
#[derive(Default)]
pub struct Registry {
    by_fingerprint: HashMap<u128, MessageId>,
    /// The traced messages that have such characters, by their fingerprints without them.
    by_stripped: HashMap<u128, MessageId>,
    /// The fingerprints met in that spelling.
    respelled: HashSet<u128>,
}

impl Registry {
    pub fn len(&self) -> usize {
        self.by_fingerprint.len()
    }

    /// `traced` is the JSON that the message was read from, if that is a framework's.
    pub fn identify(&mut self, message: &Message, traced: Option<&[u8]>) -> Identity {
        let meanings: Vec<_> = message.blocks.iter().map(|block| hash(&block.meaning())).collect();
        let meaning = fingerprint(message, meanings.iter().copied());
        let id = match traced {
            Some(written) => self.traced_id(message, meaning, written),
            None => self.id(meaning),
        };
        let has = |wanted: fn(&Block) -> bool| message.blocks.iter().any(wanted);
        Identity {
            id,
            spelling: spelling(message, meanings),
            role: Role::of(&message.role),
            has_image: has(|block| block.kind.contains("image")),
            // A compaction that failed has no content, and changes nothing.
            is_compaction: has(|block| block.kind.starts_with("compaction") && block.text != "{}"),
            clears: has(|block| block.kind == "clear_at" && block.text == "next_user_message"),
        }
    }

    /// The id that a message has once it is hidden from the model.
    pub fn cleared(&mut self, id: MessageId) -> MessageId {
        self.id(XxHash3_128::oneshot(&id.to_le_bytes()))
    }

    fn id(&mut self, fingerprint: u128) -> MessageId {
        let next = self.len() as MessageId;
        *self.by_fingerprint.entry(fingerprint).or_insert(next)
    }

    fn traced_id(&mut self, message: &Message, meaning: u128, written: &[u8]) -> MessageId {
        let is_astral = |c: char| c > '\u{ffff}';
        let has_astral = |block: &Block| !block.text.is_ascii() && block.text.contains(is_astral);
        if message.blocks.iter().any(has_astral) {
            let strip = |block: &Block| hash(&block.meaning().replace(is_astral, ""));
            let stripped = fingerprint(message, message.blocks.iter().map(strip));
            let id = self.id(if self.respelled.contains(&stripped) { stripped } else { meaning });
            self.by_stripped.insert(stripped, id);
            return id;
        }
        let after_colon = memchr::memchr(b':', written).and_then(|colon| written.get(colon + 1));
        if after_colon == Some(&b' ') && written.is_ascii() {
            if let Some(&twin) = self.by_stripped.get(&meaning) {
                return twin;
            }
            self.respelled.insert(meaning);
        }
        self.id(meaning)
    }
}

fn hash(text: &str) -> [u8; 16] {
    XxHash3_128::oneshot(text.as_bytes()).to_le_bytes()
}

/// `texts` has a hash for each block.
fn fingerprint(message: &Message, texts: impl Iterator<Item = [u8; 16]>) -> u128 {
    let mut hashes = Vec::with_capacity(1 + 5 * message.blocks.len());
    hashes.push(hash(&message.role));
    for (block, text) in message.blocks.iter().zip(texts) {
        hashes.extend(block.labels().map(hash));
        hashes.push(text);
    }
    XxHash3_128::oneshot(hashes.as_flattened())
}

/// `hashes` are those of the blocks' meanings. Plain text has no other spelling.
fn spelling(message: &Message, mut hashes: Vec<[u8; 16]>) -> u32 {
    for (block, known) in message.blocks.iter().zip(&mut hashes) {
        if matches!(block.form, Form::Data | Form::Fields) {
            *known = hash(&block.spelling());
        }
    }
    for block in &message.bookkeeping {
        hashes.extend(block.labels().map(hash));
        hashes.push(hash(&block.spelling()));
    }
    XxHash3_64::oneshot(hashes.as_flattened()) as u32
}
