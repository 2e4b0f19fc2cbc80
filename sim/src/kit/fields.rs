//! Records member by member, to say where two differ and which rule decides that member.

use std::collections::BTreeMap;

use bodycut_reference::json::unquote;
use bodycut_reference::provider_body::{Layout, MIN_COPY, canonical};
use serde_json::value::RawValue;

use super::Rule;
use super::invariant::first_difference;

/// The longest text that is shown in full.
const SHOWN: usize = 100;
const CANONICAL_SHOWN: usize = 2000;

/// An object's members as they are spelled.
pub(super) type Members<'a> = BTreeMap<String, &'a RawValue>;

/// A record, taken apart but not checked.
pub(super) struct Fields<'a> {
    pub record: Members<'a>,
    /// All but the manifest's.
    pub parts: Vec<Members<'a>>,
    pub manifest: Members<'a>,
    pub segments: Vec<Members<'a>>,
}

impl<'a> Fields<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let mut record: Members = serde_json::from_slice(line).ok()?;
        let mut parts: Vec<Members> = serde_json::from_str(record.remove("parts")?.get()).ok()?;
        let mut manifest_part = parts.pop()?;
        let mut manifest: Members =
            serde_json::from_str(manifest_part.remove("data")?.get()).ok()?;
        let segments = manifest.remove("segments").map_or("null", RawValue::get);
        let segments: Option<_> = serde_json::from_str(segments).ok()?;
        Some(Self { record, parts, manifest, segments: segments.unwrap_or_default() })
    }

    /// Why the body was written whole, if it was.
    fn reason(&self) -> Option<&str> {
        let first = self.parts.first()?;
        (get(first, "k") == Some(r#""unknown""#)).then(|| get(first, "text").unwrap_or("\"\""))
    }
}

pub(super) fn get<'a>(members: &Members<'a>, key: &str) -> Option<&'a str> {
    members.get(key).map(|raw| raw.get())
}

/// The text of a member that is a string.
pub(super) fn text(members: &Members, key: &str) -> Option<String> {
    get(members, key).filter(|token| token.starts_with('"')).map(unquote)
}

/// Where a record departs from the expected one.
pub(super) struct Mismatch {
    pub field: String,
    pub rule: Rule,
    pub detail: String,
}

impl Mismatch {
    fn new(field: String, rule: Rule, expected: Option<&str>, got: Option<&str>) -> Self {
        let detail = match (expected, got) {
            (Some(expected), Some(got)) if expected.len().max(got.len()) > SHOWN => {
                format!(" {}", first_difference(expected.as_bytes(), got.as_bytes()))
            }
            _ => {
                let show = |text: Option<&str>| shorten(text.unwrap_or("nothing"), SHOWN);
                format!("\n  expected {}\n  got      {}", show(expected), show(got))
            }
        };
        Self { field, rule, detail }
    }
}

fn shorten(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    format!("{}… ({} bytes)", &text[..text.floor_char_boundary(most)], text.len())
}

/// `None` if `got` is as good as `expected`, which is the reference's record of `body`.
pub(super) fn mismatch(expected: &[u8], got: &[u8], body: &[u8]) -> Option<Mismatch> {
    if expected == got {
        return None;
    }
    if let (Some(ours), Some(theirs)) = (Fields::of(expected), Fields::of(got)) {
        if let Some(mismatch) = first_field(&ours, &theirs, body) {
            return Some(mismatch);
        }
        if without_left_out(expected) == without_left_out(got) {
            return None;
        }
    }
    let detail = format!(" {}", first_difference(expected, got));
    Some(Mismatch { field: "the spelling of the line".into(), rule: Rule::LineMembers, detail })
}

/// The line with each left-out part cut down to its length, since its members have no set order.
fn without_left_out(line: &[u8]) -> Option<String> {
    let mut text = str::from_utf8(line).ok()?.to_owned();
    let record: Members = serde_json::from_slice(line).ok()?;
    for part in serde_json::from_str::<Vec<&RawValue>>(get(&record, "parts")?).ok()? {
        if !serde_json::from_str::<Members>(part.get()).ok()?.contains_key("data") {
            text = text.replacen(part.get(), &part.get().len().to_string(), 1);
        }
    }
    Some(text)
}

/// Causes come before their effects: a wrong copy changes the depth, the parts and their lengths.
fn first_field(ours: &Fields, theirs: &Fields, body: &[u8]) -> Option<Mismatch> {
    if ours.reason() != theirs.reason() {
        let rule = whole_rule(ours.reason().or(theirs.reason())?);
        let field = "the reason to write it whole".into();
        return Some(Mismatch::new(field, rule, ours.reason(), theirs.reason()));
    }
    let (chain, their_chain) = (get(&ours.manifest, "chain"), get(&theirs.manifest, "chain"));
    if chain != their_chain {
        return Some(chain_mismatch(chain, their_chain, body));
    }
    let none = Members::new();
    for index in 0..ours.segments.len().max(theirs.segments.len()) {
        let expected = ours.segments.get(index).unwrap_or(&none);
        let got = theirs.segments.get(index).unwrap_or(&none);
        if let Some(mismatch) = segment_mismatch(index, expected, got) {
            return Some(mismatch);
        }
    }
    for index in 0..ours.parts.len().max(theirs.parts.len()) {
        let expected = ours.parts.get(index).unwrap_or(&none);
        let got = theirs.parts.get(index).unwrap_or(&none);
        let rule = match ours.reason() {
            Some(_) if get(expected, "data") != get(got, "data") => Rule::GuardedString,
            Some(_) => Rule::WholeRecord,
            None if get(expected, "state") != get(got, "state") => Rule::DeepPart,
            None => Rule::NewPart,
        };
        if let Some(mismatch) = member_mismatch(&format!("parts[{index}]."), rule, expected, got) {
            return Some(mismatch);
        }
    }
    member_mismatch("manifest.", Rule::LineMembers, &ours.manifest, &theirs.manifest)
        .or_else(|| member_mismatch("", Rule::LineMembers, &ours.record, &theirs.record))
}

fn member_mismatch(path: &str, rule: Rule, expected: &Members, got: &Members) -> Option<Mismatch> {
    let key = expected.keys().chain(got.keys()).find(|key| get(expected, key) != get(got, key))?;
    let is_respelled = text(expected, key).is_some() && text(expected, key) == text(got, key);
    let rule = if is_respelled && rule != Rule::GuardedString { Rule::PlainString } else { rule };
    Some(Mismatch::new(format!("{path}{key}"), rule, get(expected, key), get(got, key)))
}

fn whole_rule(reason: &str) -> Rule {
    let rules = [
        ("UTF-8", Rule::WholeNotUtf8),
        ("not valid JSON", Rule::WholeNotJson),
        ("JSON object", Rule::WholeNotObject),
        ("cannot be encoded", Rule::WholeDeepPart),
        ("round trip", Rule::WholeSpacedPart),
    ];
    rules.iter().find(|(words, _)| reason.contains(words)).map_or(Rule::WholeRecord, |rule| rule.1)
}

fn chain_mismatch(expected: Option<&str>, got: Option<&str>, body: &[u8]) -> Mismatch {
    let mut mismatch = Mismatch::new("manifest.chain".into(), Rule::ChainRole, expected, got);
    if expected.is_some()
        && let Ok(Layout { first_message: Some(range), .. }) = Layout::of(body)
    {
        let hashed = canonical(&body[range]);
        if got.is_some() {
            mismatch.rule = if hashed[0] == b'{' { Rule::ChainEncode } else { Rule::ChainRaw };
        }
        let shown = shorten(&String::from_utf8_lossy(&hashed), CANONICAL_SHOWN);
        mismatch.detail += &format!("\n  the canonical text is {shown}");
    }
    mismatch
}

fn segment_mismatch(index: usize, expected: &Members, got: &Members) -> Option<Mismatch> {
    let path = format!("manifest.segments[{index}]");
    let either_has = |key| expected.contains_key(key) || got.contains_key(key);
    let copy_of = |segment| serde_json::from_str::<Members>(get(segment, "copy")?).ok();
    let rule = match (copy_of(expected), copy_of(got)) {
        (Some(expected), Some(got)) => {
            let is_same_base = text(&expected, "from") == text(&got, "from");
            let rule = if is_same_base { Rule::CopyEnd } else { Rule::LongestFront };
            return member_mismatch(&format!("{path}.copy."), rule, &expected, &got);
        }
        (Some(copy), None) | (None, Some(copy)) => {
            let len = get(&copy, "len").and_then(|len| len.parse().ok());
            if len <= Some(MIN_COPY + 4) { Rule::ShortestCopy } else { Rule::Candidates }
        }
        _ if either_has("lit") => Rule::Literals,
        _ if either_has("piece") => Rule::KnownPiece,
        _ => Rule::NewPart,
    };
    if expected.keys().eq(got.keys()) {
        return member_mismatch(&format!("{path}."), rule, expected, got);
    }
    let spell = |segment: &Members| serde_json::to_string(segment).ok().filter(|text| text != "{}");
    Some(Mismatch::new(path, rule, spell(expected).as_deref(), spell(got).as_deref()))
}
