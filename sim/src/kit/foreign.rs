//! Legal `provider_body/1` records that our writer never emits, built straight from the format.
//!
//! A round trip cannot find a reader's faults on shapes that its own writer does not produce.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bodycut_reference::Digest;
use bodycut_reference::json::Spelling;
use bodycut_reference::provider_body::MAX_DEPTH;

use super::{Fault, Input, Reading, Script, Step};
use crate::Rng;

impl Script {
    /// A session of another writer's records, with a few bodies of our own cut after them.
    pub fn foreign(seed: u64, leaves_out: bool) -> Self {
        let mut writer =
            Writer { rng: Rng::new(seed), leaves_out, bodies: Vec::new(), pieces: Vec::new() };
        let mut steps: Vec<_> = (0..5 + writer.rng.below(20)).map(|_| writer.record()).collect();
        steps.push(Step::Fault(Fault::Redeliver { record: writer.rng.int63() as u16 }));
        let (tools, _) = writer.rng.pick(&writer.pieces);
        let body =
            format!(r#"{{"front":[{}0],"tools":[{tools}],"messages":[1]}}"#, "0,".repeat(2100));
        steps.extend(
            ["own", "own again"].map(|id| Step::Cut(Input::new(id, "request", body.clone()), None)),
        );
        Self(steps)
    }
}

struct Writer {
    rng: Rng,
    /// Whether it makes skeletons and parts that are too large.
    leaves_out: bool,
    bodies: Vec<Earlier>,
    /// Each known piece, and whether its first holder kept its bytes.
    pieces: Vec<(String, bool)>,
}

#[derive(Clone)]
struct Earlier {
    id: String,
    bytes: Vec<u8>,
    depth: u32,
    is_available: bool,
}

/// A record being made.
#[derive(Default)]
struct Draft {
    bytes: Vec<u8>,
    parts: Vec<String>,
    segments: Vec<String>,
    new_pieces: Vec<(String, bool)>,
    is_skeleton: bool,
    lacks_bytes: bool,
}

impl Writer {
    fn record(&mut self) -> Step {
        let id = format!("f{}\u{e9}", self.bodies.len());
        let is_skeleton = self.leaves_out && self.rng.one_in(10);
        let mut draft = Draft { is_skeleton, ..Draft::default() };
        let base_depth =
            self.bodies.last().map(|body| body.depth).filter(|&depth| depth < MAX_DEPTH);
        let mut depth = 0;
        if self.pieces.is_empty() {
            self.data_part(&mut draft);
        }
        for _ in 0..self.rng.below(7) {
            match (self.rng.below(6), base_depth) {
                (0 | 1, Some(base_depth)) => {
                    self.copy(&mut draft, base_depth);
                    depth = base_depth + 1;
                }
                (2, _) if !self.pieces.is_empty() => self.known_piece(&mut draft),
                (3, _) => self.data_part(&mut draft),
                (4, _) if !draft.is_skeleton => self.whole_part(&mut draft),
                _ => self.literal(&mut draft),
            }
        }
        let record = self.line(&id, depth, &mut draft);
        self.pieces.append(&mut draft.new_pieces);
        let is_available = !draft.is_skeleton && !draft.lacks_bytes;
        let reading = if is_available {
            Reading::Body(draft.bytes.clone().into())
        } else {
            Reading::NoBody("unavailable".into())
        };
        self.bodies.push(Earlier { id: id.clone(), bytes: draft.bytes, depth, is_available });
        Step::Add { id, record: record.into(), reading }
    }

    fn line(&mut self, id: &str, depth: u32, draft: &mut Draft) -> String {
        let mut manifest = vec![
            ("schema", self.string("provider_body/1")),
            ("role", "\"request\"".into()),
            ("sha256", format!("\"{}\"", Digest::of(&draft.bytes))),
            ("bytes", draft.bytes.len().to_string()),
            ("depth", depth.to_string()),
            (
                "chain",
                self.rng.pick(&["null", "\"\"", "\"0123456789abcdef\"", "\"another\""]).to_string(),
            ),
            (
                "messages",
                self.rng
                    .pick(&[
                        r#"{"base":"x","keep":2,"add":[]}"#,
                        r#"{"unavailable":true,"count":1}"#,
                    ])
                    .to_string(),
            ),
            ("thread", r#"{"type":"main","previous":null}"#.into()),
        ];
        if !draft.segments.is_empty() || self.rng.one_in(3) {
            manifest.push(("segments", format!("[{}]", draft.segments.join(" , "))));
        } else if self.rng.one_in(2) {
            manifest.push(("segments", "null".into()));
        }
        let state = if draft.is_skeleton { "\"removed\"" } else { "\"available\"" };
        let manifest = self.object(manifest);
        draft.parts.push(self.object(vec![
            ("k", "\"data\"".into()),
            ("data", manifest),
            ("state", state.into()),
        ]));
        // A reader does not check a record's own `sha` and `bytes`.
        let parts = format!("[{}]", draft.parts.join(","));
        let id = self.string(id);
        self.object(vec![
            ("id", id),
            ("parts", parts),
            ("sha", "\"unchecked\"".into()),
            ("bytes", "7".into()),
            ("call", "null".into()),
        ])
    }

    /// Copies may stand anywhere, several times, and end inside a character.
    fn copy(&mut self, draft: &mut Draft, base_depth: u32) {
        let bases: Vec<_> = self.bodies.iter().filter(|body| body.depth == base_depth).collect();
        let base = (*self.rng.pick(&bases)).clone();
        let len = self.rng.below(base.bytes.len().min(3000) + 1);
        if len == 0 && !base.is_available {
            // The format does not say whether an empty copy can be unavailable, so remove the doubt.
            self.data_part_with(draft, true);
        }
        draft.bytes.extend(&base.bytes[..len]);
        draft.lacks_bytes |= !base.is_available;
        let from = self.string(&base.id);
        let copy = self.object(vec![
            ("from", from),
            ("sha256", format!("\"{}\"", Digest::of(&base.bytes))),
            ("len", len.to_string()),
        ]);
        draft.segments.push(self.object(vec![("copy", copy), ("lit", "null".into())]));
    }

    fn known_piece(&mut self, draft: &mut Draft) {
        let (piece, is_kept) = self.rng.pick(&self.pieces).clone();
        draft.bytes.extend(piece.as_bytes());
        draft.lacks_bytes |= !is_kept;
        draft
            .segments
            .push(self.object(vec![("piece", format!("\"{}\"", Digest::of(piece.as_bytes())))]));
    }

    fn data_part(&mut self, draft: &mut Draft) {
        let is_too_large = self.leaves_out && self.rng.one_in(12);
        self.data_part_with(draft, is_too_large);
    }

    fn data_part_with(&mut self, draft: &mut Draft, is_too_large: bool) {
        let salt = self.rng.int63();
        let is_kept = !is_too_large && !draft.is_skeleton;
        let mut kinds = vec![
            format!("{salt}"),
            format!(r#"{{ "a" : [{salt}, "\u0041"] }}"#),
            format!(r#""\ud83d{salt}""#),
        ];
        kinds.extend(is_kept.then(|| "null".into()));
        let data = self.rng.pick(&kinds).clone();
        let mut part = vec![("k", "\"data\"".into()), ("bytes", "1".into())];
        if is_kept {
            part.push(("data", data.clone()));
        } else {
            let state = if is_too_large { "\"too_large\"" } else { "\"removed\"" };
            part.extend([
                ("state", state.into()),
                ("sha256", format!("\"{}\"", Digest::of(data.as_bytes()))),
            ]);
        }
        // A part that no segment names still becomes a known piece.
        let uses = if is_kept { self.rng.below(3) } else { 1 };
        draft.lacks_bytes |= !is_kept;
        self.use_part(draft, part, data.as_bytes(), uses);
        draft.new_pieces.push((data, is_kept));
    }

    fn whole_part(&mut self, draft: &mut Draft) {
        let mut part =
            vec![("k", "\"unknown\"".into()), ("text", "\"a reason of a later day\"".into())];
        let bytes = if self.rng.one_in(2) {
            let bytes = self.rng.bytes(20);
            part.extend([
                ("data", self.string(&BASE64_STANDARD.encode(&bytes))),
                ("encoding", "\"base64\"".into()),
            ]);
            bytes
        } else {
            part.extend([
                ("data", self.string("not {json \u{1f600}\n")),
                ("encoding", "\"\"".into()),
            ]);
            "not {json \u{1f600}\n".into()
        };
        self.use_part(draft, part, &bytes, 1);
    }

    fn use_part(
        &mut self,
        draft: &mut Draft,
        part: Vec<(&str, String)>,
        bytes: &[u8],
        uses: usize,
    ) {
        for _ in 0..uses {
            draft.bytes.extend(bytes);
            draft.segments.push(self.object(vec![("part", draft.parts.len().to_string())]));
        }
        draft.parts.push(self.object(part));
    }

    fn literal(&mut self, draft: &mut Draft) {
        let text = *self.rng.pick(&["", "{\"a\":", "é😀/\u{2028}\0", "\\u0041 \t"]);
        draft.bytes.extend(text.as_bytes());
        if !draft.is_skeleton {
            let members = if text.is_empty() && self.rng.one_in(2) {
                vec![]
            } else {
                vec![("lit", self.string(text))]
            };
            draft.segments.push(self.object(members));
        }
    }

    /// Members in any order and spacing, sometimes with one that no reader knows.
    fn object(&mut self, mut members: Vec<(&str, String)>) -> String {
        if self.rng.one_in(3) {
            members.push((
                "later",
                self.rng.pick(&["1e999", "[[{}]]", "\"\\udc00\"", "null"]).to_string(),
            ));
        }
        self.rng.shuffle(&mut members);
        let space = *self.rng.pick(&["", "", " ", "\t"]);
        let members: Vec<_> = members
            .iter()
            .map(|(key, value)| format!("{space}\"{key}\"{space}:{space}{value}{space}"))
            .collect();
        format!("{{{}}}", members.join(","))
    }

    fn string(&mut self, text: &str) -> String {
        if self.rng.one_in(2) {
            return Spelling::Plain.quote(text);
        }
        format!(
            "\"{}\"",
            text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>()
        )
    }
}
