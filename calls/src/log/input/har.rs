//! The request bodies of an HTTP Archive. Headers, cookies and URLs are never even decoded.

use std::io::{BufReader, Read};

use anyhow::{Context, Result};
use bodycut_reference::json::unquote;
use serde::Deserialize;
use serde_json::value::RawValue;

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
    request: Option<Request>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    post_data: Option<PostData>,
}

#[derive(Deserialize)]
struct PostData {
    /// Raw, since a lone surrogate in one body must not fail the file.
    text: Option<Box<RawValue>>,
}

pub fn request_bodies(reader: impl Read) -> Result<Vec<String>> {
    let archive: Archive =
        serde_json::from_reader(BufReader::new(reader)).context("it is not a whole HAR file")?;
    let texts = archive.log.entries.into_iter().filter_map(|entry| entry.request?.post_data?.text);
    Ok(texts
        .filter(|text| text.get().starts_with('"'))
        .map(|text| unquote(text.get()))
        .filter(|body| !body.is_empty())
        .collect())
}
