//! The members of a record line that a reader knows. All others are skipped, whatever their shape.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::SCHEMA;
use crate::json::{self, MAX_NESTING};
use crate::{Keys, Labels};

/// A record line, with its manifest taken off the parts.
pub(super) struct Record<'a> {
    pub id: String,
    pub parts: Vec<Part<'a>>,
    pub manifest: Manifest,
    /// Retention took the record's text out.
    pub is_skeleton: bool,
    /// The record's own `sha` and `bytes`.
    pub summary: (String, i64),
    run: String,
}

impl<'a> Record<'a> {
    pub fn parse(line: &'a [u8]) -> Result<Self, String> {
        let text = str::from_utf8(line).map_err(|error| error.to_string())?;
        let Object(Line { id, run, parts, sha, bytes, .. }) =
            serde_json::from_str(text).map_err(|e| e.to_string())?;
        if line.len() > 2 * MAX_NESTING && json::nesting(line) > MAX_NESTING {
            return Err(format!("it nests more than {MAX_NESTING} deep"));
        }
        if id.0.is_empty() {
            return Err("it has no id".into());
        }
        let mut parts: Vec<Part> = parts.into_iter().flatten().map(|part| part.0).collect();
        let last = parts.pop().filter(|last| last.k.0 == "data");
        let Some(Part { data: Some(manifest), state, .. }) = last else {
            return Err("its last part is not a manifest".into());
        };
        let Object::<Manifest>(manifest) =
            serde_json::from_str(manifest.get()).map_err(|e| format!("in its manifest, {e}"))?;
        if manifest.schema.0 != SCHEMA {
            return Err(format!("its schema is {:?}, not {SCHEMA}", manifest.schema.0));
        }
        let is_skeleton = state.0 == "removed";
        let summary = (sha.0, bytes.unwrap_or(0));
        Ok(Self { id: id.0, parts, manifest, is_skeleton, summary, run: run.0 })
    }

    pub fn into_labels(self) -> Labels {
        let manifest = self.manifest;
        let keys = Keys {
            model: manifest.model.0,
            session: manifest.session.0,
            // Later writers keep the run on the record alone.
            run: if manifest.run.0.is_empty() { self.run } else { manifest.run.0 },
            call: manifest.call.0,
            request: manifest.request.0,
            previous_request: manifest.previous_request.0,
        };
        Labels { role: manifest.role.0, src: manifest.src.0, keys }
    }
}

/// A string member. `null` and absence are the empty text.
#[derive(Default)]
pub(super) struct Text(pub String);

impl Text {
    pub fn of(raw: &RawValue) -> Option<Self> {
        match raw.get() {
            "null" => Some(Self::default()),
            token => token.starts_with('"').then(|| Self(json::unquote(token))),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(<&RawValue>::deserialize(deserializer)?)
            .ok_or_else(|| D::Error::custom("expected a string"))
    }
}

/// An object's members. `null` has none. Serde alone would also take them as an array.
pub(super) struct Object<T>(pub T);

impl<'de, T: Default + Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Members(PhantomData)).map(Self)
    }
}

struct Members<T>(PhantomData<T>);

impl<'de, T: Default + Deserialize<'de>> Visitor<'de> for Members<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(members))
    }
}

/// Members that start with `_` are read only to check their type.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line<'a> {
    id: Text,
    run: Text,
    #[serde(borrow)]
    parts: Option<Vec<Object<Part<'a>>>>,
    #[serde(rename = "ord")]
    _ord: Option<i64>,
    #[serde(rename = "off")]
    _off: Option<i64>,
    sha: Text,
    bytes: Option<i64>,
    #[serde(rename = "call")]
    _call: Text,
    #[serde(rename = "model")]
    _model: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Part<'a> {
    pub k: Text,
    /// Unlike any other member, a `null` here is present: it is the piece `null`.
    #[serde(borrow, deserialize_with = "present")]
    pub data: Option<&'a RawValue>,
    pub encoding: Text,
    pub state: Text,
    pub sha256: Text,
    #[serde(rename = "text")]
    _text: Text,
    #[serde(rename = "bytes")]
    _bytes: Option<i64>,
}

impl Part<'_> {
    /// Whether the writer took the data out on purpose.
    pub fn is_left_out(&self) -> bool {
        matches!(&*self.state.0, "too_large" | "removed")
    }
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    schema: Text,
    pub role: Text,
    src: Text,
    pub sha256: Text,
    pub bytes: Option<usize>,
    pub depth: Option<u32>,
    pub chain: Text,
    model: Text,
    session: Text,
    run: Text,
    call: Text,
    request: Text,
    previous_request: Text,
    pub segments: Option<Vec<Object<Segment>>>,
    #[serde(rename = "why")]
    _why: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Segment {
    pub lit: Text,
    pub part: Option<usize>,
    pub piece: Text,
    pub copy: Option<Object<CopySegment>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CopySegment {
    pub from: Text,
    pub sha256: Text,
    pub len: Option<usize>,
}
