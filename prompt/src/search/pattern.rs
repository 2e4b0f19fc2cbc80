//! What is looked for, in ripgrep's syntax, and what a match looks like.

use std::ops::Range;

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};

use crate::escaped;

/// How many bytes of its line a snippet has on each side of its match.
const AROUND: usize = 60;
/// A longer match is shown only so far.
const MAX_SHOWN: usize = 400;

/// How a pattern is read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Syntax {
    /// It is plain text, and no regular expression.
    pub is_literal: bool,
    /// Upper and lower case are alike.
    pub ignores_case: bool,
    /// It matches whole words only.
    pub is_word: bool,
}

/// A regular expression. A match lies within one line.
#[derive(Clone, Debug)]
pub struct Pattern {
    matcher: RegexMatcher,
    /// For plain text, what any JSON that holds it must have as it is written.
    sign: Option<RegexMatcher>,
}

/// A match within the text around it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Snippet {
    /// It starts or ends with `…` where its line goes on.
    pub text: String,
    /// The bytes of `text` that matched.
    pub matched: Range<usize>,
}

impl Pattern {
    /// Fails with what is wrong with it.
    pub fn new(pattern: &str, syntax: Syntax) -> Result<Self, String> {
        let built = RegexMatcherBuilder::new()
            .fixed_strings(syntax.is_literal)
            .case_insensitive(syntax.ignores_case)
            .word(syntax.is_word)
            .multi_line(true)
            .line_terminator(Some(b'\n'))
            .build(pattern);
        Ok(Self { matcher: built.map_err(|error| error.to_string())?, sign: sign(pattern, syntax) })
    }

    /// Whether a value cannot match, so that decoding it can be spared.
    pub(super) fn rules_out(&self, value: &[u8]) -> bool {
        // An array, or objects on several lines, may be the pieces of a stream.
        matches!(value.first(), Some(b'{' | b'"'))
            && self.sign.as_ref().is_some_and(|sign| sign.is_match(value) == Ok(false))
            && memchr::memchr(b'\n', value).is_none()
    }

    /// Adds a snippet for each match that the one before does not show. Returns how many matched.
    pub(super) fn find(&self, text: &[u8], snippets: &mut Vec<Snippet>) -> usize {
        let mut count = 0;
        let mut shown = 0;
        let visit = |found: grep_matcher::Match| {
            count += 1;
            if count == 1 || found.end() > shown {
                shown = add_snippet(text, found.start()..found.end(), snippets);
            }
            true
        };
        self.matcher.find_iter(text, visit).ok();
        count
    }
}

/// Plain text's longest word is there as it stands, unless a letter is escaped or a stream splits it.
/// The last two escapes are of the characters that are `k` and `s` in another case.
fn sign(pattern: &str, syntax: Syntax) -> Option<RegexMatcher> {
    const OTHER_WAYS: &str = "u00[2-7]|data:|event:|u212[aA]|u017[fF]";
    let is_plain = syntax.is_literal || !pattern.contains(|c| r"\.+*?()|[]{}^$".contains(c));
    let words = pattern.split(|c: char| !c.is_ascii_alphanumeric());
    let word = words.max_by_key(|word| word.len()).filter(|word| is_plain && word.len() > 1)?;
    let flags = if syntax.ignores_case { "i" } else { "" };
    RegexMatcher::new(&format!("(?{flags}:{word})|{OTHER_WAYS}")).ok()
}

/// Returns where in `text` it ends.
fn add_snippet(text: &[u8], found: Range<usize>, snippets: &mut Vec<Snippet>) -> usize {
    let is_inside = |at: usize| text.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let boundary = |at: usize| (at..at + 3).find(|&at| !is_inside(at)).unwrap_or(at);
    let match_end = boundary(found.end.min(found.start + MAX_SHOWN));
    let from = boundary(found.start.saturating_sub(AROUND)).min(found.start);
    let to = boundary(text.len().min(match_end + AROUND));
    let start = memchr::memrchr(b'\n', &text[from..found.start]).map_or(from, |at| from + at + 1);
    let end = memchr::memchr(b'\n', &text[match_end..to]).map_or(to, |at| match_end + at);
    if start == end {
        return end;
    }

    let goes_on =
        |byte: Option<&u8>| if byte.is_some_and(|&byte| byte != b'\n') { "…" } else { "" };
    let before = goes_on(text[..start].last()).to_owned() + &escaped(&text[start..found.start]);
    let matched = escaped(&text[found.start..match_end]);
    let after = escaped(&text[match_end..end]) + goes_on(text.get(end));
    snippets.push(Snippet {
        matched: before.len()..before.len() + matched.len(),
        text: before + &matched + after.trim_end_matches('\r'),
    });
    end
}
