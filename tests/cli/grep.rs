//! Finding text, choosing sessions, and taking a customer out.

use std::collections::BTreeSet;
use std::process::Command;

use bodycut_sim::{Habit, Rng, Settings, Strategy, Window};
use serde_json::{Value, json};

use crate::harness::{Ran, Shell, column};
use crate::rig::captures::Capture;
use crate::rig::server::Request;

/// Whether any key or string has `word`, as it stands or as the JSON that it holds.
fn has(value: &Value, word: &str) -> bool {
    match value {
        Value::String(text) => {
            text.contains(word)
                || serde_json::from_str::<Value>(text).is_ok_and(|inner| has(&inner, word))
        }
        Value::Array(list) => list.iter().any(|element| has(element, word)),
        Value::Object(members) => {
            members.iter().any(|(key, value)| key.contains(word) || has(value, word))
        }
        other => other.to_string().contains(word),
    }
}

fn strings<'a>(value: &'a Value, all: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => all.push(text),
        Value::Array(list) => list.iter().for_each(|element| strings(element, all)),
        Value::Object(members) => members.values().for_each(|value| strings(value, all)),
        _ => {}
    }
}

#[test]
fn it_finds_what_a_scan_of_every_rebuilt_body_finds() {
    for seed in bodycut_sim::seeds(0..10) {
        let mut rng = Rng::new(seed);
        let shell = Shell::new();
        for name in ["a", "b", "c"] {
            let mut settings = Settings::random(&mut rng);
            settings.habits.retain(|habit| *habit != Habit::Responses);
            let settings = Settings { window: Window(8_000), strategy: Strategy::Trim, ..settings };
            let lines = settings.calls().take(25).flat_map(|call| [call.body, b"\n".into()]);
            shell.write(&format!("logs/{name}.jsonl"), lines.collect::<Vec<_>>().concat());
        }
        shell.ok("cut logs");
        let parse = |line: Value| {
            let body: Value = serde_json::from_str(line["text"].as_str().unwrap()).unwrap();
            (line["session"].clone(), line["id"].as_str().unwrap().parse::<u64>().unwrap(), body)
        };
        let bodies: Vec<_> = shell.json("cat").into_iter().map(parse).collect();
        for _ in 0..8 {
            let mut all = Vec::new();
            strings(&bodies[rng.below(bodies.len())].2, &mut all);
            let lines: Vec<_> = all
                .iter()
                .flat_map(|text| text.split(['\n', '\r', '\0', '\\', '"']))
                .filter(|line| line.len() > 3)
                .collect();
            let line: Vec<_> = lines[rng.below(lines.len())].chars().collect();
            let word: String =
                line[rng.below(line.len())..].iter().take(4 + rng.below(30)).collect();

            let mut command = shell.command("grep --json -F --");
            command.arg(&word);
            let hits = String::from_utf8(Ran::of(command, b"").ok()).unwrap();
            let hits: Vec<Value> =
                hits.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            for session in ["a", "b", "c"] {
                let holders =
                    bodies.iter().filter(|(name, _, body)| name == session && has(body, &word));
                let holders: BTreeSet<_> = holders.map(|(_, id, _)| *id).collect();
                let ids = |key: &str| -> BTreeSet<u64> {
                    let own = hits.iter().filter(|hit| hit["session"] == session);
                    own.filter_map(|hit| hit[key].as_str()?.parse().ok()).collect()
                };
                let [firsts, lasts] = [ids("first"), ids("last")];
                assert_eq!(
                    [firsts.first(), lasts.last()],
                    [holders.first(), holders.last()],
                    "{word:?}"
                );
                assert!(firsts.is_subset(&holders) && lasts.is_subset(&holders), "{word:?}");
            }
            assert!(
                hits.iter().all(|hit| hit["text"].as_str().unwrap().contains(&word)),
                "{word:?}"
            );
        }
    }
}

#[test]
fn a_hit_is_shown_once_with_the_calls_that_saw_it_and_the_one_that_dropped_it() {
    let shell = Shell::new();
    let turn = |at: usize| {
        let text = if at == 2 { "a Refund for order 7".into() } else { format!("turn {at}") };
        json!({"role": (["user", "assistant"][at % 2]), "content": text})
    };
    let request = |turns: std::ops::Range<usize>| {
        let system = json!({"role": "system", "content": "Help."});
        format!(
            "{}\n",
            json!({"messages": std::iter::once(system).chain(turns.map(turn)).collect::<Value>()})
        )
    };
    shell.write("chat.jsonl", [0..1, 0..3, 0..5, 0..7, 4..9, 4..11].map(request).concat());
    shell.ok("cut chat.jsonl");
    assert_eq!(
        shell.text("grep -i refund"),
        "chat  2..4, dropped by 5  user: a Refund for order 7\n"
    );
    let hit = &shell.json(r"grep -w Help")[0];
    assert_eq!(
        json!([hit["first"], hit["last"], hit["dropped_by"], hit["role"]]),
        json!(["1", "6", null, "system"])
    );
    let codes = [
        "grep refund",
        "grep -F turn.1",
        "grep -w efund",
        "grep (",
        "grep a missing",
        r"grep ^turn.\d{2}$",
    ];
    assert_eq!(codes.map(|line| shell.run(line).code.unwrap()), [1, 1, 1, 2, 2, 0]);
}

#[test]
fn escapes_encodings_and_events_hide_nothing() {
    let event =
        |text: &str| format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]}));
    let stream = event("for Jo") + &event("sé/🌱.");
    let utf16 = "\u{feff}{\"a\":\"José/🌱\"}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bodies: [Vec<u8>; 11] = [
        r#"{"messages":["\u004aos\u00E9\/\ud83c\udf31"]}"#.into(),
        r#"{"messages":[{"tool_calls":[{"function":{"arguments":"{\"to\":\"Jos\\u00e9/🌱\"}"}}]}]}"#.into(),
        r#"{"metadata":{"José/🌱":1}}"#.into(),
        r#"{"tools":[{"description":"José/🌱"}],"messages":[]}"#.into(),
        r#"{"messages":["cut off at Jos\u00e9/🌱"#.into(),
        "{\"a\":1}\n{\"b\":\"José/🌱\"}".into(),
        [b"\xff [INFO] \"", "José/🌱".as_bytes()].concat(),
        "3 x\nabc\n José/🌱".into(),
        json!({"response": {"body_raw": stream}}).to_string().into(),
        stream.into(),
        utf16,
    ];
    let shell = Shell::new();
    let puts = bodies
        .iter()
        .enumerate()
        .map(|(at, body)| Request::new(&format!("PUT /bodies/s{at}/1"), &**body));
    shell.deliver("", &puts.collect::<Vec<_>>());
    let all = column(&shell.json("ls"), "session");
    assert_eq!(column(&shell.json("grep -F José/🌱"), "session"), all);
    assert_eq!(column(&shell.json("grep -li JOSÉ"), "session"), all);
}

#[test]
fn a_traces_errors_are_found_and_its_runs_repeat_no_hit() {
    let shell = Shell::new();
    let capture =
        Capture::corpus().into_iter().find(|capture| capture.name == "long-conversation").unwrap();
    let run =
        json!({"id": "r", "session_name": "p", "run_type": "tool", "error": "KeyError: caf\u{e9}"});
    let failed = Request::new("POST /runs", run.to_string());
    shell.deliver("", capture.requests.iter().chain([&failed]));
    assert_eq!(column(&shell.json("grep café"), "role"), ["error"]);

    let last = shell.json("export --jsonl demo/long-conversation").pop().unwrap();
    let question =
        last["messages"].as_array().unwrap().iter().find(|message| message["role"] == "user");
    let mut command = shell.command("grep --json -F");
    command.arg(question.unwrap()["content"].as_str().unwrap());
    let hit: Value = serde_json::from_slice(&Ran::of(command, b"").ok()).unwrap();
    assert_eq!(json!([hit["first_number"], hit["last"]]), json!([1, last["call"]]));
}

#[test]
fn grep_into_rm_leaves_the_text_nowhere() {
    let shell = Shell::new();
    let body = |text: &str| {
        json!({"messages": [format!("{} {text}", "A shared prompt. ".repeat(50))]}).to_string()
    };
    let puts = ["o'neil%20%22q%22%5C", "-x", "kept", "also"].map(|name| {
        Request::new(
            &format!("PUT /bodies/{name}/1"),
            body(if name == "kept" { "Bo" } else { "Zelda Quux" }),
        )
    });
    shell.deliver("", &puts);
    shell.ok("compact");
    let pipe = |options: &str| {
        let mut command = Command::new("sh");
        command.args([
            "-c",
            &format!("$0 grep -l Zelda | xargs $0 rm {options}"),
            env!("CARGO_BIN_EXE_bodycut"),
        ]);
        let output =
            command.env_remove("BODYCUT_STORE").current_dir(shell.path("")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(pipe("--dry-run").matches("would remove").count(), 3);
    assert_eq!(shell.json("ls").len(), 4);
    assert_eq!(pipe("").matches("removed").count(), 3);
    assert!(!shell.everything().contains("Zelda") && shell.run("grep Zelda").code == Some(1));

    assert_eq!(shell.text("rm --dry-run --older-than 1d"), "");
    assert_eq!(shell.run("rm missing kept kept").fails("missing"), b"removed kept\n");
}

#[test]
fn every_command_takes_the_same_filters() {
    let shell = Shell::new();
    let run = |name: &str, day: u32, tokens: u32, error: Option<&str>| {
        let time = format!("2026-03-0{day}T10:00:00Z");
        let outputs = json!({"choices": [], "usage": {"prompt_tokens": 900, "prompt_tokens_details": {"cached_tokens": 900 - tokens}}});
        let run = json!({
            "id": name, "run_type": "llm", "session_name": "p", "extra": {"metadata": {"thread_id": name}}, "start_time": time,
            "end_time": time, "error": error, "inputs": {"messages": ["word ".repeat(100 * day as usize % 300 + 1)]}, "outputs": outputs,
        });
        Request::new("POST /runs", run.to_string())
    };
    shell.deliver(
        "",
        &[run("a1", 1, 800, None), run("a2", 2, 5, Some("no")), run("b", 3, 70, None)],
    );
    for (options, expected) in [
        ("--since 2026-03-02", &["p/a2", "p/b"][..]),
        ("--until 2026-03-02", &["p/a1", "p/a2"]),
        ("--since 2026-03-02T12:00:00+02:00 --until 2026-03-02T10:00", &["p/a2"]),
        ("--failed", &["p/a2"]),
        ("--prefix p/a", &["p/a1", "p/a2"]),
        ("--since 100y --prefix p/b", &["p/b"]),
    ] {
        for command in ["ls", "history", "grep -l word", "export --jsonl"] {
            assert_eq!(
                column(&shell.json(&format!("{command} {options}")), "session"),
                expected,
                "{command} {options}"
            );
        }
    }
    let sorted = |order: &str| column(&shell.json(&format!("ls --sort {order}")), "session");
    assert_eq!(
        ["time", "size", "uncached"].map(sorted),
        [["p/b", "p/a2", "p/a1"], ["p/a2", "p/a1", "p/b"], ["p/a1", "p/b", "p/a2"]]
    );
    assert!(shell.json("ls --since 1h").is_empty() && shell.run("ls --since soon").code == Some(2));
}
