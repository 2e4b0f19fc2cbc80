//! The cases that are written for particular rules.

mod boundaries;
mod collisions;
mod cutting;
mod left_out;
mod reading;
mod record;

use include_dir::{Dir, File, include_dir};

pub(super) use left_out::predates_left_out;

use super::{Case, Input, Level, Rule, Step};

static GOLDEN: Dir = include_dir!("$CARGO_MANIFEST_DIR/golden/vectors");
static RECIPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/recipes");

/// The rule of each golden vector, by how its name starts. The first row that fits decides.
const GOLDEN_RULES: [(&str, Rule); 40] = [
    ("all-keys", Rule::LineMembers),
    ("base-", Rule::LongestFront),
    ("bom-empty", Rule::WholeNotJson),
    ("cache-control", Rule::ChainCacheMarker),
    ("chain-non-objects", Rule::ChainRaw),
    ("chain-numbers", Rule::ChainNumbers),
    ("chain-surrogates", Rule::ChainDecode),
    ("chain-text-blocks", Rule::ChainTextBlock),
    ("chain-", Rule::ChainEncode),
    ("chains-over-64", Rule::Tips),
    ("chains-refresh", Rule::Tips),
    ("chains-", Rule::Candidates),
    ("copy-threshold", Rule::ShortestCopy),
    ("copy-", Rule::CopyEnd),
    ("depth-", Rule::SkippedCandidates),
    ("duplicate-top-keys", Rule::TopLevelKeys),
    ("escaped-top-keys", Rule::TopLevelKeys),
    ("escaping-by-place", Rule::GuardedString),
    ("identical-new-id", Rule::CopyEnd),
    ("ids-need-escapes", Rule::PlainString),
    ("invalid-json", Rule::WholeNotJson),
    ("invalid-utf8", Rule::WholeNotUtf8),
    ("long-keys", Rule::StringPieces),
    ("nesting-10000-tools", Rule::WholeDeepPart),
    ("nesting-10000", Rule::WholeNotJson),
    ("nesting-300", Rule::DeepPart),
    ("no-messages", Rule::FirstMessage),
    ("non-object", Rule::WholeNotObject),
    ("other-roles", Rule::LineMembers),
    ("outer-whitespace", Rule::Literals),
    ("piece-threshold", Rule::StringPieces),
    ("pretty-bodies", Rule::Literals),
    ("repeat-conflict", Rule::Conflict),
    ("responses", Rule::ChainRole),
    ("same-piece-twice", Rule::KnownPiece),
    ("tools-duplicates", Rule::NewPart),
    ("tools-pretty-copy", Rule::WholeRecord),
    ("tools-pretty", Rule::WholeSpacedPart),
    ("tools-null", Rule::ToolPieces),
    ("tools-", Rule::ToolPieces),
];

pub(super) fn golden() -> impl Iterator<Item = Case> {
    GOLDEN.files().map(read).map(|case| {
        let row = GOLDEN_RULES.iter().find(|(start, _)| case.name.starts_with(start));
        Case { rule: row.map_or(Rule::Vectors, |row| row.1), ..case }
    })
}

/// Sending 256 MiB takes seconds, so each level sends no more of it than it must. The exact level's
/// `too-large` case has an empty id, and so shows which refusal comes first as well.
pub(super) fn recipes(level: Level) -> impl Iterator<Item = Case> {
    RECIPES.files().map(read).filter(move |case| match &*case.name {
        "one-byte-over" => !level.is_exact(),
        "one-byte-over-with-no-id" | "at-the-limit-with-no-id" | "held-id-and-too-large" => {
            level.is_exact()
        }
        _ => true,
    })
}

pub(super) fn written() -> impl Iterator<Item = Case> {
    let groups =
        [cutting::cases, boundaries::cases, collisions::cases, reading::cases, left_out::cases];
    groups.into_iter().flat_map(|cases| cases())
}

fn read(file: &File) -> Case {
    let text = file.contents_utf8().expect("our vectors are UTF-8");
    Case::vector(&file.path().to_string_lossy(), text).expect("our vectors parse")
}

/// A case that the valid level does not ask.
fn exact(rule: Rule, name: &str, steps: Vec<Step>) -> Case {
    Case { is_exact_only: true, ..Case::new(rule, name, steps) }
}

fn cut(id: impl ToString, role: &str, body: impl Into<Vec<u8>>) -> Step {
    Step::Cut(Input::new(id, role, body.into()), None)
}

fn request(id: impl ToString, body: impl Into<Vec<u8>>) -> Step {
    cut(id, "request", body)
}

/// A case of requests, numbered from 0.
fn requests<B: Into<Vec<u8>>>(rule: Rule, name: &str, bodies: impl IntoIterator<Item = B>) -> Case {
    let steps = bodies.into_iter().enumerate().map(|(id, body)| request(id, body));
    Case::new(rule, name, steps.collect())
}

/// The first `len` bytes of a body, which end just inside a short string and hold no piece. Fronts
/// of different letters part at once.
fn front(letter: char, len: usize) -> String {
    let mut front = format!(r#"{{"{letter}":[""#);
    while front.len() + 600 < len {
        front += &(letter.to_string().repeat(500) + r#"",""#);
    }
    let rest = letter.to_string().repeat(len - front.len());
    front + &rest
}

/// A request with a front worth copying, and then these messages.
fn conversation(letter: char, messages: &str) -> String {
    format!(r#"{}"],"messages":[{messages}]}}"#, front(letter, 4500))
}

/// A string token that is just long enough to be a piece.
fn long_string(letter: char) -> String {
    format!("\"{}\"", letter.to_string().repeat(1022))
}

fn nested(depth: usize, inside: &str) -> String {
    format!("{}{inside}{}", "[".repeat(depth), "]".repeat(depth))
}
