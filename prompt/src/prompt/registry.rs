//! Numbering messages, so that lists of them compare as lists of numbers.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use twox_hash::XxHash3_128;

use super::Message;

/// Equal for messages that read the same to a model, within one [`Parser`](super::Parser).
pub type MessageId = u32;

/// Python's client respells a value that has a lone surrogate, with spaces and escapes, and drops
/// every surrogate on the way, so all of its emoji too. The provider still got those. A message in
/// that spelling therefore equals one that differs only by characters beyond U+FFFF.
#[derive(Default)]
pub struct Registry {
    by_fingerprint: HashMap<u128, MessageId>,
    /// The messages that have such characters, by their fingerprints without them.
    by_stripped: HashMap<u128, MessageId>,
    /// The fingerprints met in that spelling.
    respelled: HashSet<u128>,
    /// By id: whether the message has a role, and whether that is the system's.
    roles: Vec<(bool, bool)>,
}

impl Registry {
    pub fn len(&self) -> usize {
        self.roles.len()
    }

    pub fn has_role(&self, id: MessageId) -> bool {
        self.roles[id as usize].0
    }

    pub fn is_system(&self, id: MessageId) -> bool {
        self.roles[id as usize].1
    }

    /// `written` is the JSON that the message was read from.
    pub fn identify(&mut self, message: &Message, written: &[u8]) -> MessageId {
        let exact = fingerprint(message, Cow::Borrowed);
        let is_astral = |c: char| c > '\u{ffff}';
        let has_astral = message
            .blocks
            .iter()
            .any(|block| !block.text.is_ascii() && block.text.contains(is_astral));
        let stripped =
            has_astral.then(|| fingerprint(message, |text| text.replace(is_astral, "").into()));
        let is_spaced = memchr::memchr(b':', written)
            .is_some_and(|colon| written.get(colon + 1) == Some(&b' '));
        let twin = match stripped {
            Some(stripped) => {
                self.by_fingerprint.get(&stripped).filter(|_| self.respelled.contains(&stripped))
            }
            None if is_spaced && written.is_ascii() => self.by_stripped.get(&exact).or_else(|| {
                self.respelled.insert(exact);
                None
            }),
            None => None,
        };
        let id = twin.copied().unwrap_or_else(|| {
            *self.by_fingerprint.entry(exact).or_insert_with(|| {
                self.roles.push((!message.role.is_empty(), message.role == "system"));
                (self.roles.len() - 1) as MessageId
            })
        });
        self.by_stripped.extend(stripped.map(|stripped| (stripped, id)));
        id
    }
}

fn fingerprint<'a>(message: &'a Message, view: impl Fn(&'a str) -> Cow<'a, str>) -> u128 {
    let fields = message
        .blocks
        .iter()
        .flat_map(|block| [&block.kind, &block.name, &block.text])
        .chain([&message.role]);
    let hashes: Vec<_> =
        fields.map(|field| XxHash3_128::oneshot(view(field).as_bytes()).to_le_bytes()).collect();
    XxHash3_128::oneshot(hashes.as_flattened())
}
