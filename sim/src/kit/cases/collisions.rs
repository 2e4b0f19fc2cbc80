//! Bytes that a short hash, or a hash of a sample, takes to be the same.

use super::{conversation, cut, request};
use crate::kit::{Case, Fault, Rule, Step};

/// Objects whose SHA-256 digests agree in part, found by a birthday search. Each is canonical, so
/// it has the same digest as a body, as a tool and as a first message.
const PAIRS: [(&str, [&str; 2]); 3] = [
    (
        "first-64-bits",
        [r#"{"collision":["xoblhjclnnpbddmgd"]}"#, r#"{"collision":["xodiameacpbpkfhme"]}"#],
    ),
    (
        "first-48-bits",
        [r#"{"collision":["xaaaalpnndikmhimj"]}"#, r#"{"collision":["xaaaakiddhmfiakmp"]}"#],
    ),
    ("last-32-bits", [r#"{"collision":[1012790]}"#, r#"{"collision":[1051687]}"#]),
];

/// Words that CRC-32, Java's string hash, and any sum of bytes confuse, wherever they stand.
const MIDDLES: [(&str, [&str; 2]); 3] =
    [("crc-32", ["plumless", "buckeroo"]), ("times-31", ["Aa", "BB"]), ("sum", ["ab", "ba"])];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, [a, b]) in PAIRS {
        cases.push(Case::new(Rule::WholeDigests, name, told_apart(a, b)));
        let both_new = request("both", format!(r#"{{"tools":[{a},{b},{a}]}}"#));
        cases.push(Case::new(Rule::WholeDigests, format!("{name}-in-one-body"), vec![both_new]));
    }
    for ((name, words), half) in MIDDLES.into_iter().zip([600, 5_000, 70_000]) {
        let side = "s".repeat(half);
        let [a, b] = words.map(|word| format!(r#"{{"a":"{side}{word}{side}"}}"#));
        cases.push(Case::new(Rule::WholeDigests, format!("middle-{name}"), told_apart(&a, &b)));
    }
    let long = |middle| format!("{0}{middle}{0}", "i".repeat(300));
    let (long_a, long_b) = (long("plumless"), long("buckeroo"));
    let ids =
        ["a", "A", "a ", "a\0", "a\0b", "é", "e\u{301}", "1", "01", "__proto__", &long_a, &long_b];
    let ids =
        ids.iter().enumerate().map(|(at, id)| request(id, conversation('a', &at.to_string())));
    cases.push(Case::new(Rule::WholeDigests, "ids", ids.collect()));
    cases
}

/// Meets both as bodies, as pieces and as first messages, before and after a restart.
fn told_apart(a: &str, b: &str) -> Vec<Step> {
    let tools = |tools: &[&str]| format!(r#"{{"tools":[{}]}}"#, tools.join(","));
    let restart = Step::Fault(Fault::Restart);
    vec![
        cut("body a", "response", a),
        cut("body a", "response", b),
        cut("body b", "response", b),
        request("tool a", tools(&[a])),
        restart.clone(),
        request("tool b", tools(&[b])),
        request("both known", tools(&[b, a])),
        request("chain a", conversation('a', a)),
        request("chain b", conversation('b', b)),
        // This finds the tip of chain a only if chain b has another name.
        request("chain a again", conversation('a', &format!("{a},1"))),
        restart,
        cut("body b", "response", a),
        request("both known again", tools(&[a, b])),
    ]
}

#[cfg(test)]
mod tests {
    use bodycut_reference::Digest;

    #[test]
    fn the_pairs_collide_where_their_names_say() {
        for ((name, pair), digits) in super::PAIRS.into_iter().zip([0..16, 0..12, 56..64]) {
            let [a, b] = pair.map(|text| Digest::of(text.as_bytes()).hex());
            assert!(a != b && a[digits.clone()] == b[digits], "{name}");
        }
    }
}
