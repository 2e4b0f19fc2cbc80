//! `history` and `diff` on logs in the store.

use serde_json::{Value, json};

use crate::harness::{Ran, Shell, column};

fn cut(shell: &Shell, lines: &[Value]) {
    Ran::of(
        shell.command("cut - --session s"),
        lines.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes(),
    )
    .ok();
}

#[test]
fn history_agrees_with_the_simulator_in_every_shape() {
    for (shape, strategy) in ["langchain", "openai", "responses", "anthropic", "gemini"]
        .into_iter()
        .zip(["trim", "summarise"].into_iter().cycle())
    {
        let (shell, sim) = (
            Shell::new(),
            format!(
                "sim --window 32K --strategy {strategy} --shape {shape} --with all --conversations 3 --rounds 70"
            ),
        );
        Ran::of(shell.command("cut -"), &shell.ok(&sim)).ok();
        let mut lines = shell.json("history stdin");
        lines.sort_by_key(|line| line["number"].as_u64());
        let truth = shell.json(&format!("{sim} --truth"));
        assert_eq!(column(&lines, "relation"), column(&truth, "relation"), "{shape}");
        let mut streams = std::collections::HashMap::new();
        for (line, truth) in lines.iter().zip(&truth) {
            assert_eq!(
                *streams
                    .entry(format!("{} {}", truth["conversation"], truth["stream"]))
                    .or_insert(&line["call"]),
                &line["stream"]
            );
            assert_eq!(line["summary_by"].is_string(), line["relation"] == "summarised");
        }
    }
}

#[test]
fn wrapped_lines_have_a_history_and_others_are_unknown() {
    let shell = Shell::new();
    let request = |texts: &[&str]| json!({"messages": texts.iter().map(|text| json!({"role": "user", "content": text})).collect::<Vec<_>>()});
    cut(
        &shell,
        &[
            json!({"body": request(&["a"])}),
            json!({"query": "a"}),
            json!({"request": {"body": request(&["a", "b"]).to_string()}}),
        ],
    );
    let lines = shell.json("history");
    assert_eq!(column(&lines, "relation"), ["first", "continues", "unknown"]);
    assert_eq!(
        [&lines[1]["session"], &lines[1]["call"], &lines[1]["stream"], &lines[1]["previous"]],
        ["s", "3", "1", "1"]
    );
    shell.fails("diff s 1 2", "no list of messages");
    shell.fails("diff s 1", "no predecessor");
}

#[test]
fn diff_names_the_cache_break_and_keeps_text_harmless() {
    let shell = Shell::new();
    let request = |clock: &str, more: &[Value]| {
        let messages = [&[json!({"role": "user", "content": "Hi"})], more].concat();
        json!({"temperature": more.len(), "system": [{"type": "text", "text": format!("It is {clock}.")}], "messages": messages})
    };
    cut(
        &shell,
        &[
            request("09:00", &[]),
            request("09:05", &[json!({"role": "assistant", "content": "\u{1b}[2JHello"})]),
        ],
    );
    let text = shell.text("diff s 2");
    for expected in [
        "1 → 2: 1 kept, 0 dropped, 1 changed, 1 added",
        "system[0].text, after 10 characters",
        "3 messages",
        "- It is 09:00.\n+ It is 09:05.",
        "temperature changed",
    ] {
        assert!(text.contains(expected), "no {expected:?} in {text}");
    }
    assert!(!text.contains('\u{1b}'));
    assert_eq!(shell.json("diff s 2 1")[0]["counts"]["dropped"], 1);

    let mut coloured = shell.command("diff s 2");
    coloured.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR");
    let coloured = String::from_utf8(Ran::of(coloured, b"").ok()).unwrap();
    assert!(coloured.contains("\u{1b}[31m- It is 09:00.") && !coloured.contains("\u{1b}[2J"));
}
