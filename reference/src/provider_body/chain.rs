//! The chain name: a digest of the first message that ignores how it was spelled.

use std::collections::BTreeMap;

use crate::Digest;
use crate::json::{self, Spelling};

/// Names the conversation that a request belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chain([u8; 16]);

impl Chain {
    /// The name that a first message, which must be valid JSON, gives its body.
    pub fn of(first_message: &[u8]) -> Self {
        Digest::of(&canonical(first_message)).into()
    }

    /// The 16 hex digits.
    pub fn digits(&self) -> &[u8] {
        &self.0
    }
}

impl From<Digest> for Chain {
    fn from(digest: Digest) -> Self {
        Self(*digest.hex().first_chunk().expect("64 digits"))
    }
}

/// The text that is hashed for the chain name of a first message, which must be valid JSON.
///
/// ```
/// use bodycut_reference::provider_body::canonical;
///
/// assert_eq!(canonical(br#"{"b": 1.0, "a": "<"}"#), br#"{"a":"\u003c","b":1}"#);
/// ```
pub fn canonical(first_message: &[u8]) -> Vec<u8> {
    if first_message.starts_with(b"{")
        && let Ok(text) = str::from_utf8(first_message)
        && let Some(mut tree) = Tree::decode(text)
    {
        tree.drop_cache_markers();
        return tree.encode();
    }
    first_message.to_vec()
}

/// A decoded value. Nodes name each other by index, since 10,000 levels would overflow the stack
/// of recursive code. The root is first.
struct Tree(Vec<Node>);

enum Node {
    /// A number, `true`, `false` or `null`, already in its canonical spelling.
    Literal(String),
    Text(String),
    Array(Vec<usize>),
    Object(BTreeMap<String, usize>),
}

impl Tree {
    /// `None` if a number overflows a double.
    fn decode(text: &str) -> Option<Self> {
        let (mut nodes, mut open, mut key) = (Vec::new(), Vec::<usize>::new(), None);
        for range in json::tokens(text.as_bytes()) {
            let token = &text[range];
            let node = match token.as_bytes()[0] {
                b',' | b':' => continue,
                b'}' | b']' => {
                    open.pop();
                    continue;
                }
                b'{' => Node::Object(BTreeMap::new()),
                b'[' => Node::Array(Vec::new()),
                b'"' => Node::Text(json::unquote(token)),
                b't' | b'f' | b'n' => Node::Literal(token.into()),
                _ => Node::Literal(canonical_number(token)?),
            };
            let index = nodes.len();
            match open.last().map(|&parent| &mut nodes[parent]) {
                Some(Node::Array(elements)) => elements.push(index),
                Some(Node::Object(members)) => {
                    let Some(name) = key.take() else {
                        key = Some(json::unquote(token));
                        continue;
                    };
                    members.insert(name, index);
                }
                _ => {}
            }
            if matches!(node, Node::Array(_) | Node::Object(_)) {
                open.push(index);
            }
            nodes.push(node);
        }
        Some(Self(nodes))
    }

    fn member(&self, object: usize, key: &str) -> Option<usize> {
        let Node::Object(members) = &self.0[object] else { return None };
        members.get(key).copied()
    }

    /// Undoes what a prompt-cache marker does to a message: the marker itself, and the list of one
    /// text block that carries it.
    fn drop_cache_markers(&mut self) {
        let Some(content) = self.member(0, "content") else { return };
        let Node::Array(blocks) = &self.0[content] else { return };
        let blocks = blocks.clone();
        for &block in &blocks {
            if let Node::Object(members) = &mut self.0[block] {
                members.remove("cache_control");
            }
        }
        if let [block] = blocks[..]
            && matches!(&self.0[block], Node::Object(members) if members.len() == 2)
            && let Some(kind) = self.member(block, "type")
            && matches!(&self.0[kind], Node::Text(kind) if kind == "text")
        {
            match self.member(block, "text") {
                Some(text) => self.0.swap(content, text),
                None => self.0[content] = Node::Literal("null".into()),
            }
        }
    }

    fn encode(&self) -> Vec<u8> {
        enum Step<'a> {
            Value(usize),
            Text(&'a str),
            Raw(&'a str),
        }
        let mut out = Vec::new();
        let mut pending = vec![Step::Value(0)];
        while let Some(step) = pending.pop() {
            let (open, items, close): (_, Vec<_>, _) = match step {
                Step::Raw(raw) => {
                    out.extend(raw.as_bytes());
                    continue;
                }
                Step::Text(text) => {
                    Spelling::Guarded.write(text.as_bytes(), &mut out);
                    continue;
                }
                Step::Value(index) => match &self.0[index] {
                    Node::Literal(literal) => {
                        pending.push(Step::Raw(literal));
                        continue;
                    }
                    Node::Text(text) => {
                        pending.push(Step::Text(text));
                        continue;
                    }
                    Node::Array(items) => ("[", items.iter().map(|&v| (None, v)).collect(), "]"),
                    Node::Object(items) => {
                        ("{", items.iter().map(|(k, &v)| (Some(k), v)).collect(), "}")
                    }
                },
            };
            // Last in, first out: push the container's parts backwards.
            pending.push(Step::Raw(close));
            for (position, (key, value)) in items.into_iter().enumerate().rev() {
                pending.push(Step::Value(value));
                if let Some(key) = key {
                    pending.extend([Step::Raw(":"), Step::Text(key)]);
                }
                if position > 0 {
                    pending.push(Step::Raw(","));
                }
            }
            pending.push(Step::Raw(open));
        }
        out
    }
}

/// The format spells doubles as JavaScript does, except that it keeps the sign of zero.
fn canonical_number(token: &str) -> Option<String> {
    let number: f64 = token.parse().ok().filter(|number: &f64| number.is_finite())?;
    let sign = if number.is_sign_negative() { "-" } else { "" };
    Some(format!("{sign}{}", ryu_js::Buffer::new().format_finite(number.abs())))
}
