//! Each awkward byte sequence at each offset modulo 64, for scanners that read in blocks.

use super::{cut, front, request, requests};
use crate::kit::{Case, Input, Rule, Step};

const BLOCK: usize = 64;
const NAME: &str = "every-offset";

#[rustfmt::skip]
const ESCAPES: [&str; 17] = [
    r#"\""#, r"\\", r"\/", r"\b", r"\f", r"\n", r"\r", r"\t", r#"\\\""#, r"\\\\", r"\u0000",
    r"\u0041", r"\u00e9", r"\u2028", r"\ud83d\ude00", r"\ud83d", r"\ude00",
];
/// Characters of each length, those that a spelling escapes, and their neighbours.
#[rustfmt::skip]
const CHARACTERS: [&str; 18] = [
    "\u{feff}", "é", "€", "😀", "\u{2028}", "\u{2029}", "\u{2027}", "\u{202a}", "\u{20a8}", "\u{fffd}",
    "\u{10ffff}", "\u{7f}", "\u{80}", "<", ">", "&", " ", "]},",
];
const BAD_ESCAPES: [&str; 5] = [r"\x", r"\u12g4", r"\u+123", r"\U0041", "\\é"];
#[rustfmt::skip]
const BAD_UTF8: [&[u8]; 8] = [
    b"\x80", b"\xc3", b"\xc0\xaf", b"\xe2\x80", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf0\x9f\x98",
    b"\xf4\x90\x80\x80",
];

pub fn cases() -> Vec<Case> {
    let controls = (0..0x20).map(|byte| vec![byte]);
    let not_json: Vec<_> = controls.chain(BAD_ESCAPES.map(Vec::from)).collect();
    let each = |body: fn(usize) -> String| (0..BLOCK).map(body);
    let labels = (0..BLOCK).map(|offset| {
        let mut input = Input::new(raw_text(offset), "request", "{}");
        input.labels.src = raw_text(offset);
        Step::Cut(input, None)
    });
    let literals = each(|offset| format!(r#"{{"a":{}}}"#, short_strings(offset)));
    let literals = literals.enumerate().map(|(id, body)| cut(id, "response", body));
    let messages = each(|offset| format!(r#"{{"messages":[{}]}}"#, short_strings(offset)));
    let tools = each(|offset| format!(r#"{{"tools":[{},1]}}"#, short_strings(offset)));
    let spaced = each(|offset| format!(r#"{{"tools":[["{}\\" ]]}}"#, "a".repeat(offset)));
    vec![
        Case::new(Rule::PlainString, NAME, labels.collect()),
        requests(Rule::GuardedString, NAME, each(raw_text)),
        Case::new(Rule::Literals, NAME, literals.collect()),
        requests(Rule::ChainEncode, NAME, messages),
        requests(Rule::ToolPieces, NAME, tools),
        requests(Rule::StringPieces, NAME, each(long_strings)),
        requests(Rule::WholeSpacedPart, NAME, spaced),
        requests(Rule::WholeNotJson, NAME, one_in_each(not_json)),
        requests(Rule::WholeNotUtf8, NAME, one_in_each(BAD_UTF8.map(Vec::from).into())),
        Case::new(Rule::CopyEnd, NAME, copy_ends()),
        requests(Rule::Literals, "each-character-first", literal_starts()),
        requests(Rule::Lengths, "across-any-buffer", dense_bodies()),
    ]
}

fn pad(text: &mut String) {
    while !text.len().is_multiple_of(BLOCK) {
        text.push('b');
    }
}

/// Each of `specials`, `offset` bytes into a block of its own.
fn in_blocks<'a>(offset: usize, specials: impl IntoIterator<Item = &'a str>) -> String {
    let mut text = String::new();
    for special in specials {
        text += &"a".repeat(offset);
        text += special;
        pad(&mut text);
    }
    text
}

/// Text that is not JSON, with every control in it.
fn raw_text(offset: usize) -> String {
    let ascii: Vec<_> = ('\0'..' ').chain(['"', '\\', '/']).map(String::from).collect();
    in_blocks(offset, ascii.iter().map(String::as_str).chain(CHARACTERS))
}

/// An object in which each special ends a key, and stands inside that key's value. Each of those
/// strings starts a whole number of blocks after the first.
fn short_strings(offset: usize) -> String {
    let mut members = String::new();
    for special in ESCAPES.into_iter().chain(CHARACTERS) {
        let lead = "a".repeat(offset);
        members += &format!(r#""{lead}{special}":["#);
        members += &"1".repeat(BLOCK - (members.len() + 1) % BLOCK);
        members += &format!(r#","{lead}{special}b"#);
        pad(&mut members);
        members.extend(["b".repeat(BLOCK - 3).as_str(), r#""],"#]);
    }
    members.pop();
    format!("{{{members}}}")
}

/// Pieces that hold each special, and pieces that end with an escape.
fn long_strings(offset: usize) -> String {
    let all = in_blocks(offset, ESCAPES.into_iter().chain(CHARACTERS));
    let lead = "a".repeat(1024 + offset);
    format!(r#"{{"a":"{all}","b":"{lead}\\","c":"{lead}\"","d":"{lead}😀"}}"#)
}

/// One fault spoils a whole body, so each gets a body for each offset.
fn one_in_each(faults: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let mut bodies = Vec::new();
    for fault in faults {
        for offset in 0..BLOCK {
            let (before, after) = ("a".repeat(offset), "b".repeat(2 * BLOCK - offset));
            bodies
                .push([b"{\"a\":\"", before.as_bytes(), &fault, after.as_bytes(), b"\"}"].concat());
        }
    }
    bodies
}

/// Bodies that part in the last byte of a character, one byte later each time.
fn copy_ends() -> Vec<Step> {
    let mut steps = Vec::new();
    for offset in 0..BLOCK {
        for last in ['😀', '😁'] {
            let front = front('a', 4150) + &"a".repeat(offset);
            steps.push(request(steps.len(), format!(r#"{front}{last}"],"messages":[1]}}"#)));
        }
    }
    steps
}

/// Bodies that part from the one before just where a special starts.
fn literal_starts() -> Vec<String> {
    let specials = ESCAPES.into_iter().chain(CHARACTERS).flat_map(|special| ["b", special]);
    specials.map(|text| format!(r#"{}{text}"],"messages":[1]}}"#, front('a', 4150))).collect()
}

/// Nothing but one special, at two alignments, so that a buffer of any size ends inside one. Each
/// is in a key, which is a literal, and in the first message, which has a piece.
fn dense_bodies() -> Vec<String> {
    let mut bodies = Vec::new();
    for (special, len) in [
        ("€", 1 << 20),
        ("😀", 1 << 16),
        ("\u{2028}", 1 << 16),
        (r"\\", 1 << 16),
        (r"\ud83d\ude00", 1 << 16),
    ] {
        for lead in ["", "a"] {
            let text = lead.to_owned() + &special.repeat(len / special.len() + 64);
            bodies.push(format!(r#"{{"{text}":1,"messages":[{{"a":"{text}"}}]}}"#));
        }
    }
    bodies
}
