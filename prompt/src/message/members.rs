//! An object from which a reader takes what it understands, so that the rest cannot be overlooked.

use std::borrow::Cow;
use std::fmt;

use crate::Json;
use crate::ignored::{self, Place};
use crate::json::{KeyOrder, quoted};

/// Where a value is within its message. Spelling that costs as much as the rest of reading, so
/// there is none unless the message is read for showing.
#[derive(Clone, Default)]
pub struct Path(Option<String>);

impl Path {
    pub fn at(start: &str) -> Self {
        Self(Some(start.into()))
    }

    fn join(&self, step: fmt::Arguments) -> Self {
        Self(self.0.as_ref().map(|path| format!("{path}{step}")))
    }

    pub fn into_text(self) -> String {
        self.0.unwrap_or_default()
    }
}

pub struct Members<'a> {
    /// Those not taken yet. Nulls and cache markers are never among them.
    left: Vec<(Cow<'a, str>, Json<'a>)>,
    /// Where the object is.
    pub path: Path,
}

/// A member's value, and where it is.
#[derive(Clone, Default)]
pub struct Member<'a> {
    pub value: Json<'a>,
    pub path: Path,
}

impl<'a> Member<'a> {
    pub fn members(&self) -> Members<'a> {
        Members::new(self.value, self.path.clone())
    }

    pub fn elements(&self) -> impl Iterator<Item = Member<'a>> {
        let path = |index| self.path.join(format_args!("[{index}]"));
        self.value.elements().enumerate().map(move |(at, value)| Member { value, path: path(at) })
    }
}

impl<'a> Members<'a> {
    pub fn new(object: Json<'a>, path: Path) -> Self {
        let mut left = Vec::with_capacity(if object.is_object() { 8 } else { 0 });
        for (key, value) in object.members() {
            let key = key.word();
            if !value.is_null() && !is_marker(&key, value) {
                left.push((key, value));
            }
        }
        Self { left, path }
    }

    pub fn is_empty(&self) -> bool {
        self.left.is_empty()
    }

    pub fn peek(&self, key: &str) -> Json<'a> {
        self.left.iter().find(|(name, _)| name == key).map(|(_, value)| *value).unwrap_or_default()
    }

    /// Takes the first of `keys` that is there. Its value is null if none is.
    pub fn take(&mut self, keys: &[&str]) -> Member<'a> {
        self.take_if(keys, |_| true)
    }

    /// Likewise, of those whose value `fits`.
    pub fn take_if(&mut self, keys: &[&str], fits: fn(Json<'a>) -> bool) -> Member<'a> {
        for key in keys {
            if let Some(at) = self.left.iter().position(|(name, value)| name == key && fits(*value))
            {
                return Member {
                    value: self.left.remove(at).1,
                    path: self.path.join(format_args!(".{key}")),
                };
            }
        }
        Member::default()
    }

    /// Takes a string, such as a name or an id. Empty if there is none.
    pub fn take_word(&mut self, keys: &[&str]) -> String {
        self.take_if(keys, |value| value.is_string() && !value.is_empty()).value.text()
    }

    pub fn drop_ignored(&mut self, place: Place) {
        self.left.retain(|(key, _)| !ignored::contains(place, key));
    }

    pub fn first_key(&self) -> Option<&str> {
        self.left.iter().map(|(key, _)| &**key).min()
    }

    /// What was not taken, sorted by key.
    pub fn rest(mut self) -> impl Iterator<Item = (Cow<'a, str>, Member<'a>)> {
        self.left.sort_by(|a, b| a.0.cmp(&b.0));
        self.left.into_iter().map(move |(key, value)| {
            let path = self.path.join(format_args!(".{key}"));
            (key, Member { value, path })
        })
    }

    /// What was not taken, as an object.
    pub fn to_json(&self) -> String {
        let spell = |(key, value): &(Cow<str>, Json)| {
            format!("{}:{}", quoted(key), value.compact(KeyOrder::Kept))
        };
        format!("{{{}}}", self.left.iter().map(spell).collect::<Vec<_>>().join(","))
    }
}

/// Vercel's SDK has its markers under each provider's name.
fn is_marker(key: &str, value: Json) -> bool {
    let has_only_markers = |(_, options): (Json, Json)| {
        options.is_object()
            && options.members().all(|(key, _)| ignored::contains(Place::Marker, &key.word()))
    };
    if key == "providerOptions" {
        return value.is_object() && value.members().all(has_only_markers);
    }
    key.len() >= "cachePoint".len() && ignored::contains(Place::Marker, key)
}
