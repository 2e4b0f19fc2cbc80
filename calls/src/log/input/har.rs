//! The bodies in an HTTP Archive. Headers, cookies and URLs never leave this file.

use std::io::{BufReader, Read};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bodycut_prompt::Json;
use bodycut_reference::MAX_BODY;
use bodycut_reference::json::unquote;
use serde::Deserialize;
use serde_json::value::RawValue;

/// A request that has a body, and its answer.
pub struct Exchange {
    pub request: Vec<u8>,
    /// Its status and body, if it has a body or failed.
    pub response: Option<(u16, Vec<u8>)>,
}

#[derive(Default)]
pub struct Bodies {
    pub exchanges: Vec<Exchange>,
    /// How many bodies the archive only names a file for.
    pub elsewhere: usize,
}

#[derive(Deserialize)]
struct Archive {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    request: Option<Message>,
    response: Option<Message>,
}

/// Values are raw, since an oddity in one, such as a lone surrogate, must not fail the file.
#[derive(Deserialize)]
struct Message {
    status: Option<Box<RawValue>>,
    headers: Option<Box<RawValue>>,
    #[serde(alias = "postData")]
    content: Option<Content>,
}

#[derive(Deserialize)]
struct Content {
    text: Option<Box<RawValue>>,
    #[serde(alias = "_encoding")]
    encoding: Option<Box<RawValue>>,
    /// Playwright's names for a body that is in a file of its own.
    #[serde(rename = "_file", alias = "_sha1")]
    file: Option<Box<RawValue>>,
}

fn json(raw: &Option<Box<RawValue>>) -> Json<'_> {
    Json::new(raw.as_ref().map_or(&[], |raw| raw.get().as_bytes()))
}

pub fn read(reader: impl Read) -> Result<Bodies> {
    let archive: Archive =
        serde_json::from_reader(BufReader::new(reader)).context("it is not a whole HAR file")?;
    let mut bodies = Bodies::default();
    for Entry { request, response } in archive.log.entries {
        let request =
            request.map(|request| request.body(&mut bodies.elsewhere)).unwrap_or_default();
        if request.is_empty() {
            continue;
        }
        let response = response.and_then(|response| {
            let status = json(&response.status).number().and_then(|status| status.try_into().ok());
            let body = response.body(&mut bodies.elsewhere);
            (!body.is_empty() || status >= Some(400)).then(|| (status.unwrap_or(0), body))
        });
        bodies.exchanges.push(Exchange { request, response });
    }
    Ok(bodies)
}

impl Message {
    /// What cannot be decoded stays as the archive has it.
    fn body(&self, elsewhere: &mut usize) -> Vec<u8> {
        let Some(content) = &self.content else { return Vec::new() };
        let written = json(&content.text);
        let text = match &content.text {
            Some(raw) if written.is_string() => unquote(raw.get()),
            _ => String::new(),
        };
        if text.is_empty() && content.file.is_some() {
            *elsewhere += 1;
        }
        if !json(&content.encoding).is("base64") {
            return text.into();
        }
        let Ok(bytes) = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) else {
            return text.into();
        };
        let names_encoding =
            |header: &Json| header.get("name").text().eq_ignore_ascii_case("content-encoding");
        let header = json(&self.headers).elements().find(names_encoding).unwrap_or_default();
        let mut decoded = Vec::new();
        match crate::encoding::decode(&header.get("value").text(), &bytes, MAX_BODY, &mut decoded) {
            Ok(()) => decoded,
            Err(_) => bytes,
        }
    }
}
