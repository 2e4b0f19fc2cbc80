//! Bodies given by how to make them, which keeps a vector of 256 MiB to one line.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bodycut_reference::{Digest, Labels, MAX_BODY};
use serde::{Deserialize, Serialize};

use super::Input;

/// The most that one recipe may make, over all of its bodies.
const MAX_BYTES: u64 = 2 * MAX_BODY as u64;
const MAX_BODIES: u64 = 1 << 20;

/// A run of bodies. In the id and in text, `#` stands for the body's number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub(super) id: String,
    pub(super) labels: Labels,
    pub(super) pieces: Vec<Ingredient>,
    /// How many bodies. They are numbered from 0.
    pub(super) bodies: u64,
    /// The digest of the reference's records, each followed by a line feed.
    pub(super) records: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub(super) enum Ingredient {
    Text(String),
    /// Here `#` counts the repeats, from `from`.
    Repeat {
        repeat: String,
        times: u64,
        #[serde(default)]
        from: u32,
    },
    Base64 {
        b64: String,
    },
}

impl Recipe {
    /// Refuses a recipe that cannot be made, before any of it is.
    pub(super) fn check(&self) -> Result<(), String> {
        // A count has at most ten digits.
        let longest = |text: &str| (text.len() + 9 * text.matches('#').count()).max(1) as u64;
        let mut len = longest(&self.id);
        for piece in &self.pieces {
            len = len.saturating_add(match piece {
                Ingredient::Text(text) => longest(text),
                Ingredient::Repeat { repeat, times, .. } => longest(repeat).saturating_mul(*times),
                Ingredient::Base64 { b64 } => match BASE64_STANDARD.decode(b64) {
                    Ok(bytes) => bytes.len() as u64,
                    Err(error) => return Err(format!("its b64 is not base64: {error}")),
                },
            });
        }
        if self.bodies > MAX_BODIES || len.saturating_mul(self.bodies) > MAX_BYTES {
            return Err("its recipe makes over 512 MiB, or over 2^20 bodies".into());
        }
        Ok(())
    }

    /// The bodies, made one at a time.
    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        (0..self.bodies).map(|number| Input {
            id: numbered(&self.id, number),
            labels: self.labels.clone(),
            bytes: self.bytes(number).into(),
        })
    }

    fn bytes(&self, number: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        for piece in &self.pieces {
            match piece {
                Ingredient::Text(text) => bytes.extend(numbered(text, number).as_bytes()),
                Ingredient::Repeat { repeat, times, from } => {
                    for count in 0..*times {
                        bytes.extend(numbered(repeat, u64::from(*from) + count).as_bytes());
                    }
                }
                Ingredient::Base64 { b64 } => {
                    BASE64_STANDARD.decode_vec(b64, &mut bytes).expect("checked when it was read");
                }
            }
        }
        bytes
    }
}

fn numbered(text: &str, number: u64) -> String {
    text.replace('#', &number.to_string())
}
