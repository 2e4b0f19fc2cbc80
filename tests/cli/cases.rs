//! The small inputs in `corpus/cases`, against their expected results.

use serde_json::{Value, json};

use crate::harness::{Shell, column, repository};
use crate::rig::captures;
use crate::rig::server::Request;

#[test]
fn each_logs_last_call_has_its_relation_and_cache_verdict() {
    let shell = Shell::new();
    shell.ok("cut @corpus/cases/prompts");
    let expected = captures::json(&repository("corpus/cases/prompts/expect.json"));
    let mut faults = Vec::new();
    for (name, expected) in expected.as_object().unwrap() {
        let lines = shell.json(&format!("history {name}"));
        let last = lines.iter().max_by_key(|line| line["number"].as_u64()).unwrap();
        let is_allowed =
            |cache: &Value| expected["cache"].as_array().is_none_or(|all| all.contains(cache));
        if !expected["relation"].is_null() && expected["relation"] != last["relation"]
            || !is_allowed(&last["cache"])
        {
            faults.push(format!("{name}: {last}"));
        }
        assert_eq!(last["cache_break"]["path"].is_string(), last["cache"] == "breaks");
        if !last["previous"].is_null() {
            let diff = &shell.json(&format!("diff {name} {}", last["call"].as_str().unwrap()))[0];
            assert_eq!(
                [&diff["cache"], &diff["cache_break"]],
                [&last["cache"], &last["cache_break"]]
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_archive_lands_its_decoded_bodies_and_no_header_also_from_a_folder() {
    for (file, calls) in [("mitm.zhar", 2), ("base64.har", 1), ("zstd-body.har", 3)] {
        for name in [file, "capture"] {
            let shell = Shell::new();
            shell.write(
                &format!("in/{name}"),
                std::fs::read(repository(&format!("corpus/cases/files/{file}"))).unwrap(),
            );
            assert_eq!(column(&shell.json("cut in"), "calls"), [calls], "{file}");
            let relations = column(&shell.json("history"), "relation");
            assert!(relations.len() == calls && !relations.contains(&json!("unknown")), "{file}");
            assert!(!shell.text("cat").contains("Bearer"), "{file}");
        }
    }
    Shell::new()
        .fails("cut @corpus/cases/files/playwright.har", "2 of its bodies are in other files");
}

#[test]
fn padding_is_passed_over_and_a_comment_is_refused() {
    let shell = Shell::new();
    shell.fails(
        "cut @corpus/cases/files/array-after-comment.json",
        "a comment or other text stands before the JSON on line 2",
    );
    assert!(!shell.path("bodycut.db").exists());
    assert_eq!(column(&shell.json("cut @corpus/cases/files/padded.jsonl.gz"), "calls"), [2]);
    for text in [
        "# export\n[{\"a\":1},{\"a\":2}]\n",
        "Exported:\n{\n \"a\": 1\n}\n",
        "/* x */ [\n{\"a\":1}\n]",
        "[\n// x\n{\"a\":1}\n]",
    ] {
        shell.write("a.json", text);
        shell.fails("-s other.db cut a.json", "comment");
    }
}

#[test]
fn transcripts_and_answers_are_kept_exactly_and_are_no_calls() {
    for name in ["transcript", "batch-output"] {
        let shell = Shell::new();
        let path = format!("corpus/cases/files/{name}.jsonl");
        assert_eq!(column(&shell.json(&format!("cut @{path}")), "calls"), [0]);
        assert!(shell.ok("cat") == std::fs::read(repository(&path)).unwrap());
        let history = shell.run(&format!("history {name}"));
        assert!(history.stderr.contains("hold no requests") && history.ok().is_empty());
        assert_eq!(column(&shell.json("ls"), "calls"), [0]);
    }
}

#[test]
fn the_page_shows_what_was_sent_and_what_came_back() {
    let shell = Shell::new();
    shell.ok("cut @corpus/cases/display");
    let server = shell.serve("");
    let view = |session: &str, id: u32| {
        let read = |name: &str| {
            let line = format!("GET /read/{name}?session={session}&id={id}&token={}", server.token);
            let reply = server.client().send(&Request::new(&line, "")).unwrap();
            assert_eq!(reply.status, 200);
            String::from_utf8(reply.body).unwrap()
        };
        read("call") + &read("messages")
    };
    for (session, id, text) in [
        ("nasty", 9, r#""cache_control": "no-store""#),
        ("nasty", 9, r#""cache_control": {"#),
        ("nasty", 10, r#"{"path": "a.py", "text": "cut off here"#),
        ("nasty", 10, r#"{"a": 1 "b": 2,}"#),
        ("nasty", 5, r"not json caf\xe9"),
        ("answers", 1, "I cannot help with that."),
        ("answers", 3, "SECRET THINKING"),
        ("answers", 3, "length"),
        ("answers", 5, "rate limit"),
        ("answers", 9, "{bad"),
        ("answers", 11, "wrapped answer"),
    ] {
        let quoted = json!(text).to_string();
        assert!(
            view(session, id).contains(&quoted[1..quoted.len() - 1]),
            "no {text} in {}",
            view(session, id)
        );
    }
    let diff = shell.text("diff nasty 1 11");
    assert!(diff.contains("[result of w({\"city\":\"Oslo\"}) c2]\n+ -5"), "{diff}");
}
