//! A span or a log record, whichever way it was encoded.

use std::sync::Arc;

use bodycut_prompt::{Json, Text, escaped};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::envelope;

/// The names of an envelope's parts that are no attributes.
pub const HEAD: &str = "@head";
const RESOURCE: &str = "@resource";
pub const BODY: &str = "@body";

#[derive(Clone, Debug, Default)]
pub struct Item {
    pub is_span: bool,
    /// The service that sent it.
    pub project: String,
    /// The attributes of its resource, as JSON.
    pub resource: Arc<[u8]>,
    pub head: Head,
    /// A string is its own bytes, and any other value is JSON. A record's body is among them.
    pub attributes: Vec<(String, Bytes)>,
}

/// Ids are in hex, and empty where there are none. Times are in microseconds since 1970.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    pub scope: String,
    /// A span's name, or a record's event name.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// How many attributes its exporter dropped.
    pub dropped: u64,
    /// The lengths of the request and the response, where only those are kept or were sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lengths: Option<[Option<u64>; 2]>,
    pub trace: String,
    /// It is in the body's id.
    #[serde(skip)]
    pub span: String,
    pub parent: String,
    pub start: i64,
    pub took: i64,
}

/// An attribute's value.
pub enum Value {
    Text(Bytes),
    Json(Vec<u8>),
}

impl Value {
    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Text(text) => text,
            Self::Json(json) => json.into(),
        }
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => write_string(text, out),
            Self::Json(json) => out.extend(json),
        }
    }

    pub fn list(values: &[Self]) -> Self {
        let mut json = vec![b'['];
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            value.write_json(&mut json);
        }
        json.push(b']');
        Self::Json(json)
    }

    pub fn object<K: AsRef<str>>(members: &[(K, Self)]) -> Self {
        let mut json = vec![b'{'];
        for (index, (key, value)) in members.iter().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            write_string(key.as_ref().as_bytes(), &mut json);
            json.push(b':');
            value.write_json(&mut json);
        }
        json.push(b'}');
        Self::Json(json)
    }
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    serde_json::to_writer(out, &escaped(text)).expect("a Vec takes all bytes");
}

impl Item {
    /// The start of every item that a resource sends.
    pub fn of_resource(attributes: Vec<(String, Value)>) -> Self {
        let mut item = Self {
            resource: Arc::from(&Value::object(&attributes).into_bytes()[..]),
            ..Self::default()
        };
        let [project, service] =
            Json::new(&item.resource).pick(["openinference.project.name", "service.name"]);
        let name = project.or(service).text();
        if !name.starts_with("unknown_service") {
            item.project = name;
        }
        item
    }

    /// Times that are not known are 0.
    pub fn set_times(&mut self, start_nanos: u64, end_nanos: u64) {
        self.head.start = (start_nanos / 1000) as i64;
        self.head.took = (end_nanos.saturating_sub(start_nanos) / 1000) as i64;
    }

    pub fn get(&self, key: &str) -> Option<&Bytes> {
        self.attributes.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn take(&mut self, key: &str) -> Option<Bytes> {
        let at = self.attributes.iter().position(|(name, _)| name == key)?;
        Some(self.attributes.remove(at).1)
    }

    /// The first of these attributes that is not empty.
    pub fn word(&self, keys: &[&str]) -> Option<String> {
        keys.iter()
            .filter_map(|key| self.get(key))
            .find(|value| !value.is_empty())
            .map(|value| escaped(value))
    }

    pub fn number(&self, keys: &[&str]) -> Option<u64> {
        self.word(keys)?.parse().ok()
    }

    /// What kind of record it is. Older SDKs have that as an attribute.
    pub fn event_name(&self) -> String {
        self.word(&["event.name"]).unwrap_or_else(|| self.head.name.clone())
    }

    pub fn to_envelope(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        envelope::push(&mut bytes, RESOURCE, &self.resource);
        for (key, value) in &self.attributes {
            envelope::push(&mut bytes, key, value);
        }
        // It differs every time, so it comes last and leaves the rest in one piece.
        envelope::push(&mut bytes, HEAD, &serde_json::to_vec(&self.head).expect("a head is JSON"));
        bytes
    }

    /// Reads the head of an envelope of `len` bytes, and the attributes that are wanted.
    pub fn from_envelope(envelope: Text, len: usize, is_wanted: fn(&str) -> bool) -> Option<Self> {
        let mut parts = envelope::parts(envelope, len)?;
        let (_, head) = parts.pop()?;
        let mut item =
            Self { head: serde_json::from_slice(&envelope.slice(head)).ok()?, ..Self::default() };
        for (name, range) in parts.into_iter().skip(1).filter(|(name, _)| is_wanted(name)) {
            item.attributes.push((name, envelope.slice(range).into()));
        }
        Some(item)
    }
}
