//! The pictures and files within messages.

use super::{Block, Form};
use crate::Json;

/// How deep in its block each provider has a file's members.
const MAX_DEPTH: usize = 3;

/// A picture or a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Media {
    /// Such as `image/png`. It is `image` for a picture of no known type, and empty for a file.
    pub media_type: String,
    /// Its address, or its bytes as a `data:` URL.
    pub url: String,
}

impl Media {
    /// Whether it is a picture.
    pub fn is_image(&self) -> bool {
        self.media_type.starts_with("image")
    }

    /// How many bytes it has, if the message holds them.
    pub fn size(&self) -> Option<usize> {
        let (_, data) = self.url.strip_prefix("data:")?.split_once(";base64,")?;
        Some(data.trim_end_matches('=').len() * 3 / 4)
    }
}

#[derive(Default)]
struct Found {
    media_type: Option<String>,
    data: Option<String>,
    url: Option<String>,
}

impl Block {
    /// The picture or file that it is.
    pub fn media(&self) -> Option<Media> {
        if self.form != Form::Fields {
            return None;
        }
        let mut found = Found::default();
        found.add(self.json(), 0);
        let is_image = self.kind.contains("image");
        if let Some(url) = found.url {
            let own =
                url.strip_prefix("data:").and_then(|rest| Some(rest.split_once(';')?.0.into()));
            let media_type = own.or(found.media_type).or(is_image.then(|| "image".into()))?;
            return Some(Media { media_type, url });
        }
        let mut media_type = found.media_type?;
        if is_image && !media_type.contains('/') {
            media_type.insert_str(0, "image/");
        }
        Some(Media { url: format!("data:{media_type};base64,{}", found.data?), media_type })
    }
}

impl Found {
    fn add(&mut self, object: Json, depth: usize) {
        for (key, value) in object.members() {
            let Some(text) = value.string() else {
                if depth < MAX_DEPTH {
                    self.add(value, depth + 1);
                }
                continue;
            };
            let is_url =
                ["data:", "http://", "https://"].iter().any(|start| text.starts_with(start));
            match &*key.text().replace('_', "").to_ascii_lowercase() {
                "mediatype" | "mimetype" | "format" => self.media_type = Some(text),
                "url" | "imageurl" | "filedata" | "fileuri" | "image" | "data" if is_url => {
                    self.url = Some(text);
                }
                // Anthropic's documents may be plain text.
                "data" | "bytes" | "base64" | "image" if !object.get("type").is("text") => {
                    self.data = Some(text);
                }
                _ => {}
            }
        }
    }
}
