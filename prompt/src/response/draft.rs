//! JSON that is put together from a stream's pieces, which stay as they were written.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::Json;
use crate::json::quoted;

/// An object in the making.
#[derive(Default)]
pub struct Draft {
    members: Vec<(String, Value)>,
    places: HashMap<String, usize>,
}

enum Value {
    Written(Vec<u8>),
    Object(Draft),
    /// Objects by their indexes.
    List(BTreeMap<u64, Draft>),
}

impl Draft {
    /// Takes each of an object's members that is not null, in place of any of that name.
    pub fn merge(&mut self, object: Json) {
        for (key, value) in object.members() {
            self.set(&key.text(), value);
        }
    }

    pub fn set(&mut self, key: &str, value: Json) {
        if !value.is_null() {
            *self.value(key) = Value::Written(value.bytes().into());
        }
    }

    /// Joins a string to a string, or a list to a list. A surrogate pair may lie across the seam.
    pub fn append(&mut self, key: &str, piece: Json) {
        let bytes = piece.bytes();
        if piece.is_null() {
            return;
        }
        match self.value(key) {
            Value::Written(text) if text.starts_with(b"\"") && piece.is_string() => {
                text.pop();
                text.extend(&bytes[1..]);
            }
            Value::Written(list) if piece.is_array() && list.starts_with(b"[") => {
                if Json::new(list).is_empty() {
                    *list = bytes.into();
                } else if !piece.is_empty() {
                    list.pop();
                    list.push(b',');
                    list.extend(&bytes[1..]);
                }
            }
            other => *other = Value::Written(bytes.into()),
        }
    }

    /// A member that was set or joined.
    pub fn get(&self, key: &str) -> Json<'_> {
        match self.places.get(key).map(|&at| &self.members[at].1) {
            Some(Value::Written(bytes)) => Json::new(bytes),
            _ => Json::default(),
        }
    }

    pub fn object(&mut self, key: &str) -> &mut Self {
        let value = self.value(key);
        if !matches!(value, Value::Object(_)) {
            let mut draft = Self::default();
            if let Value::Written(bytes) = value {
                draft.merge(Json::new(bytes));
            }
            *value = Value::Object(draft);
        }
        let Value::Object(draft) = value else { unreachable!("it was made an object") };
        draft
    }

    pub fn list(&mut self, key: &str) -> &mut BTreeMap<u64, Self> {
        let value = self.value(key);
        if !matches!(value, Value::List(_)) {
            *value = Value::List(BTreeMap::new());
        }
        let Value::List(list) = value else { unreachable!("it was made a list") };
        list
    }

    /// The element of a list that has this index, or the first if the index is missing.
    pub fn element(&mut self, key: &str, index: Json) -> &mut Self {
        self.list(key).entry(index.number().unwrap_or(0)).or_default()
    }

    pub fn remove(&mut self, key: &str) {
        *self.value(key) = Value::Written(b"null".into());
    }

    fn value(&mut self, key: &str) -> &mut Value {
        if !self.places.contains_key(key) {
            self.places.insert(key.into(), self.members.len());
            self.members.push((key.into(), Value::Written(b"null".into())));
        }
        &mut self.members[self.places[key]].1
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (index, (key, value)) in self.members.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            out.extend(quoted(key).as_bytes());
            out.push(b':');
            match value {
                Value::Written(bytes) => out.extend(bytes),
                Value::Object(draft) => draft.write(out),
                Value::List(list) => {
                    out.push(b'[');
                    for (index, draft) in list.values().enumerate() {
                        if index > 0 {
                            out.push(b',');
                        }
                        draft.write(out);
                    }
                    out.push(b']');
                }
            }
        }
        out.push(b'}');
    }
}
