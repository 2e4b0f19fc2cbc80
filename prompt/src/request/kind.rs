//! Telling a log's requests from its other lines, mostly by their first bytes.

use super::Parser;
use super::outline::is_output;
use super::parser::{LISTS, SYSTEM_FIELDS};
use crate::ignored::is_one_of;
use crate::json::is_separator;
use crate::{Extent, Json, Response, Text};

/// How many bytes are looked at before all of them are.
const HEAD: usize = 2048;

/// What a body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyKind {
    /// A request, perhaps with its response beside it.
    Request,
    /// A model's answer, or a provider's error.
    Response,
    /// One message, as a transcript has them.
    Message,
    /// Anything else, which may be a request in a shape that is not known.
    Unknown,
}

impl BodyKind {
    /// What `text` holds. For most requests, this takes no longer for being long.
    pub fn of(text: Text) -> Self {
        if starts_as_request(&text.slice(0..HEAD)) {
            return Self::Request;
        }
        let bytes = text.to_vec();
        if Parser::skimming().outline(Text::whole(&bytes), None).is_some() {
            Self::Request
        } else if Response::within(&bytes).is_some() {
            Self::Response
        } else if is_message(Json::new(&bytes))
            || Json::new(&bytes).members().any(|(_, value)| is_message(value))
        {
            Self::Message
        } else {
            Self::Unknown
        }
    }

    /// The id by which a log line names its request, if it has one near its start.
    pub fn request_id(text: Text) -> Option<String> {
        let head = text.slice(0..256);
        let [custom, request, camel] =
            Json::new(&head).pick(["custom_id", "request_id", "requestId"]);
        custom.or(request).or(camel).string()
    }
}

fn is_message(value: Json) -> bool {
    let [role, content, parts] = value.pick(["role", "content", "parts"]);
    role.is_string() && !content.or(parts).is_null()
}

/// Whether the first members are such as only a request has.
fn starts_as_request(head: &[u8]) -> bool {
    let Some(mut rest) = Json::new(head).bytes().strip_prefix(b"{") else { return false };
    loop {
        skip_separators(&mut rest);
        let Some(len @ 1..) = Extent::default().feed(rest) else { return false };
        let key = Json::new(&rest[..len]).text();
        rest = &rest[len..];
        skip_separators(&mut rest);
        if matches!(&*key, "object" | "role" | "choices") || is_output(&key) && key.len() < 9 {
            return false;
        } else if LISTS.contains(&&*key) && rest.starts_with(b"[") {
            return true;
        }
        match Extent::default().feed(rest) {
            Some(len) => rest = &rest[len..],
            None if LISTS.contains(&&*key) && rest.starts_with(b"\"") => return true,
            None if key == "tools" || is_one_of(&key, &SYSTEM_FIELDS) => return true,
            None if rest.starts_with(b"{") && !is_output(&key) => rest = &rest[1..],
            None => return false,
        }
    }
}

fn skip_separators(bytes: &mut &[u8]) {
    *bytes = &bytes[bytes.iter().take_while(|&&byte| is_separator(byte)).count()..];
}
