//! Calls from logs and from bodies put one by one.

use serde_json::{Value, json};

use crate::harness::{Ran, Shell, column};
use crate::rig::server::Request;

fn request(text: &str) -> String {
    json!({"model": "m", "messages": [{"role": "user", "content": text}]}).to_string()
}

fn response(tokens: u64) -> String {
    json!({"choices": [{"message": {"role": "assistant", "content": "Yes"}}], "usage": {"prompt_tokens": tokens}}).to_string()
}

fn put(id: &str, body: &str) -> Request {
    Request::new(&format!("PUT /bodies/p/t/{id}"), body)
}

fn tokens_by_call(lines: &[Value]) -> Value {
    lines
        .iter()
        .map(|line| (line["call"].as_str().unwrap(), line["input_tokens"].clone()))
        .collect()
}

#[test]
fn a_response_goes_with_its_own_request_in_any_order() {
    let puts = [
        put("a:request", &request("a")),
        put("b:response", &response(2)),
        put("b:request", &request("b")),
        put("a:response", &response(1)),
    ];
    for start in 0..puts.len() {
        let shell = Shell::new();
        shell.deliver("", puts[start..].iter().chain(&puts[..start]));
        assert_eq!(tokens_by_call(&shell.json("ls p/t")), json!({"a": 1, "b": 2}));
        assert_eq!(column(&shell.json("history"), "model"), ["m", "m"]);
    }
}

#[test]
fn a_trace_hides_no_other_call_of_its_session() {
    let shell = Shell::new();
    let run = json!({"id": "r", "run_type": "llm", "session_name": "p", "extra": {"metadata": {"thread_id": "t"}}});
    let failure = r#"{"error":{"message":"slow down"}}"#;
    let puts =
        [put("a:request", &request("a")), put("a:response", failure), put("plain", &request("a"))];
    shell.deliver("", puts.iter().chain([&Request::new("POST /runs", run.to_string())]));
    let lines = shell.json("history");
    assert_eq!(column(&lines, "call"), ["a", "plain", "r"]);
    assert_eq!(column(&lines, "view"), ["wire", "wire", "framework"]);
    assert_eq!(column(&lines, "status"), ["error", "unknown", "running"]);
    assert_eq!([&lines[0]["error"], &lines[1]["relation"]], ["slow down", "continues"]);
    assert_eq!(column(&shell.json("ls"), "calls"), [3]);
}

#[test]
fn responses_in_a_log_are_no_calls() {
    let shell = Shell::new();
    let log = shell.ok("sim --window 8K --shape anthropic --with responses --rounds 10");
    shell.write("a.jsonl", &log);
    let summary = &shell.json("cut a.jsonl")[0];
    assert_eq!([&summary["calls"], &summary["bodies"]], [10, 20]);
    assert_eq!(column(&shell.json("ls"), "calls"), [10]);
    assert_eq!(column(&shell.json("ls a"), "status"), ["ok"; 10]);
    let roles = ["request", "response"].repeat(10);
    assert_eq!(column(&shell.json("ls a --all"), "role"), roles);
    shell.ok("export a out.sd");
    assert_eq!(column(&shell.json("-s out.sd ls a"), "role"), roles);
    shell.ok("-s back.db cut out.sd");
    assert_eq!(shell.json("-s back.db history"), shell.json("history"));
}

#[test]
fn a_logged_response_is_paired_only_on_evidence() {
    let named =
        |id: &str, key: &str, body: &str| format!(r#"{{"custom_id":"{id}","{key}":{body}}}"#);
    let (a, b) = (request("a"), request("b"));
    for (lines, expected) in [
        ([a.clone(), b.clone(), response(2), request("c")], json!({"1": null, "2": 2, "4": null})),
        ([a.clone(), b.clone(), response(1), response(2)], json!({"1": null, "2": null})),
        (
            [
                named("x", "body", &a),
                named("y", "body", &b),
                named("x", "response", &response(1)),
                named("y", "response", &response(2)),
            ],
            json!({"1": 1, "2": 2}),
        ),
    ] {
        let shell = Shell::new();
        Ran::of(shell.command("cut -"), (lines.join("\n") + "\n").as_bytes()).ok();
        assert_eq!(tokens_by_call(&shell.json("ls stdin")), expected);
    }
}

#[test]
fn an_archives_responses_land_with_their_requests() {
    let shell = Shell::new();
    let entry = |text: &str, status: u16, answer: &str| {
        let headers = json!([{"name": "Set-Cookie", "value": "secret"}]);
        json!({"request": {"postData": {"text": request(text)}}, "response": {"status": status, "headers": headers, "content": {"text": answer}}})
    };
    let stream = format!(
        "data: {}\n\ndata: [DONE]\n\n",
        json!({"choices": [], "usage": {"prompt_tokens": 2}})
    );
    let entries =
        [entry("a", 200, &response(1)), entry("b", 200, &stream), entry("c", 502, "Bad gateway")];
    for count in [2, 3] {
        shell.write("a.har", json!({"log": {"entries": entries[..count]}}).to_string());
        shell.ok("cut a.har");
    }
    let lines = shell.json("ls a");
    assert_eq!(tokens_by_call(&lines), json!({"1": 1, "2": 2, "3": null}));
    assert_eq!(column(&lines, "error"), [json!(null), json!(null), json!("HTTP 502")]);
    assert_eq!([shell.text("cat a 2"), shell.text("cat a 2:response")], [request("b"), stream]);
    assert!(!shell.text("cat").contains("secret"));
    assert_eq!(column(&shell.json("ls"), "status"), ["failed"]);
}

#[test]
fn a_half_written_file_waits() {
    let shell = Shell::new();
    let whole = request("a");
    for len in [0, 10, whole.len() - 1, whole.len()] {
        shell.write("in/1.json", &whole[..len]);
        assert_eq!(shell.json("cut in")[0]["pending"], u64::from(len < whole.len()));
    }
    assert_eq!(shell.text("cat"), whole + "\n");
}

#[test]
fn a_call_goes_by_its_id_its_number_or_the_start_of_its_id() {
    let shell = Shell::new();
    let puts = ["first", "fine", "other"].map(|id| put(&format!("{id}:request"), &request(id)));
    shell.deliver("", &puts);
    for name in ["fine", "fine:request", "2", "fin"] {
        assert_eq!(shell.json(&format!("diff p/t o {name}"))[0]["call"], "fine");
    }
    assert_eq!(
        [shell.text("cat p/t 2:request"), shell.text("cat p/t o:request")],
        [request("fine"), request("other")]
    );
    shell.fails("diff p/t fi 3", "several calls");
    shell.fails("diff p/t 4", "no call");
    // A missing body is never stood in for by another.
    shell.fails("cat p/t 2", "no body");
}

#[test]
fn a_body_that_is_not_kept_says_so_and_is_still_told_from_others() {
    let shell = Shell::new();
    let server = shell.serve("--no-bodies");
    let statuses = ["one", "one", "two"]
        .map(|text| server.client().send(&put("1", &request(text))).unwrap().status);
    assert_eq!(statuses, [201, 200, 409]);
    let line = &shell.json("history")[0];
    assert_eq!(line["request_bytes"], request("one").len());
    assert_eq!(line["cache_reason"], "its request was not kept");
}

#[test]
fn a_list_follows_new_bodies_and_waits_for_no_writer() {
    let shell = Shell::new();
    for calls in 1..=3 {
        Ran::of(shell.command("cut -"), format!("{}\n{}\n", request("a"), response(5)).as_bytes())
            .ok();
        let writer = rusqlite::Connection::open(shell.path("bodycut.db")).unwrap();
        if calls == 3 {
            writer.execute_batch("BEGIN IMMEDIATE").unwrap();
        }
        for _ in 0..2 {
            let session = &shell.json("ls")[0];
            assert_eq!([&session["calls"], &session["input_tokens"]], [calls, 5 * calls]);
        }
        let store = bodycut_store::Store::open(shell.path("bodycut.db")).unwrap();
        assert_eq!(store.sessions().unwrap()[0].index.is_empty(), calls == 3);
    }
}

#[test]
fn the_history_of_many_calls_takes_bounded_memory() {
    let shell = Shell::new();
    let mut log = String::new();
    // Conversations of two calls, one of which lies across the end of each part.
    for number in 0..150_001 {
        let more = if number % 2 == 0 { r#","b""# } else { "" };
        log += &format!("{{\"messages\":[\"a{}\"{more}]}}\n", (number + 1) / 2);
    }
    Ran::of(shell.command("cut -"), log.as_bytes()).ok();
    let table = Ran::of(shell.limited("ulimit -d 150000", "history"), b"").ok();
    assert_eq!(String::from_utf8(table).unwrap().matches("continues").count(), 75_000);
}
