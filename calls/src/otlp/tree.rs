//! Attributes such as `gen_ai.prompt.3.role`, as the list of objects that they spell.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::item::Value;

/// No convention's keys have more steps than this.
const MAX_STEPS: usize = 16;

pub struct Numbered {
    pub list: Value,
    /// No number is missing, from 0 to the last.
    pub is_whole: bool,
}

#[derive(Default)]
struct Node<'a> {
    value: Option<&'a Bytes>,
    elements: BTreeMap<usize, Node<'a>>,
    members: BTreeMap<&'a str, Node<'a>>,
}

/// Whether a key is `start` and then a number.
pub fn is_numbered(key: &str, start: &str) -> bool {
    key.strip_prefix(start).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// `None` if no attribute is numbered after `start`.
pub fn numbered(attributes: &[(String, Bytes)], start: &str) -> Option<Numbered> {
    let mut root = Node::default();
    for (key, value) in attributes.iter().filter(|(key, _)| is_numbered(key, start)) {
        let mut node = &mut root;
        for step in key[start.len()..].splitn(MAX_STEPS, '.') {
            node = match (step.parse(), step) {
                (Ok(index), _) => node.elements.entry(index).or_default(),
                // OpenInference names each element's type.
                (_, "message" | "tool_call" | "message_content") => node,
                (_, "contents") => node.members.entry("content").or_default(),
                _ => node.members.entry(step).or_default(),
            };
        }
        node.value = Some(value);
    }
    let last = *root.elements.last_key_value()?.0;
    Some(Numbered { is_whole: last == root.elements.len() - 1, list: root.to_value() })
}

impl Node<'_> {
    fn to_value(&self) -> Value {
        if !self.elements.is_empty() {
            Value::list(&self.elements.values().map(Self::to_value).collect::<Vec<_>>())
        } else if !self.members.is_empty() {
            let members = self.members.iter().map(|(key, node)| (key, node.to_value()));
            Value::object(&members.collect::<Vec<_>>())
        } else {
            Value::Text(self.value.cloned().unwrap_or_default())
        }
    }
}
