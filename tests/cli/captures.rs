//! Real clients' traffic against its expected results.
//!
//! `BODYCUT_CAPTURES=DIR` adds the captures in another folder.

use bodycut_fast::provider_body::Fast;
use bodycut_reference::{Cutter, Digest, sd};
use bodycut_sim::Rng;
use serde_json::{Value, json};

use crate::harness::{Shell, column};
use crate::rig::captures::Capture;
use crate::rig::server::Request;

fn corpus(name: &str) -> Capture {
    Capture::corpus().into_iter().find(|capture| capture.name == name).unwrap()
}

fn assert_expected(shell: &Shell, capture: &Capture) -> Vec<Value> {
    let lines = shell.json("history");
    assert_eq!(lines.len(), capture.llm_runs.len(), "{}", capture.name);
    let line_of = |run: &Value| lines.iter().find(|line| line["call"] == run["run_id"]).unwrap();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    for run in &capture.llm_runs {
        let (line, context) = (line_of(run), format!("{}, {}", capture.name, run["run_id"]));
        for (side, expected) in [("request", &run["inputs"]), ("response", &run["outputs"])] {
            let body = shell.ok(&format!(
                "cat {} {}:{side}",
                text(&line["session"]),
                text(&run["run_id"])
            ));
            assert_eq!(
                (&expected["sha256"], &expected["length"]),
                (&json!(Digest::of(&body).to_string()), &json!(body.len())),
                "{context}"
            );
        }
        let session = match &run["thread"] {
            thread if thread.is_null() || thread == "" => {
                format!("demo@{}", text(&run["trace_id"]))
            }
            thread => format!("demo/{}", text(thread)),
        };
        assert_eq!(
            percent_encoding::percent_decode_str(&text(&line["session"])).decode_utf8_lossy(),
            session,
            "{context}"
        );
        assert_eq!(
            [&line["tool_run_id"], &line["previous"]],
            [&run["tool_run_id"], &run["previous_run_id"]],
            "{context}"
        );
        assert_eq!(
            text(&line["stream"]).starts_with("summariser:"),
            run["auxiliary"] == true,
            "{context}"
        );
        // That client traced messages which the provider never got.
        if capture.name != "js-traceable" {
            assert_eq!(line["relation"], run["relation"], "{context}");
        }
        assert_eq!(line["summary_by"].is_string(), run["relation"] == "summarised", "{context}");
    }
    assert_eq!(
        column(&shell.json("ls"), "calls").iter().map(|calls| calls.as_u64().unwrap()).sum::<u64>(),
        lines.len() as u64
    );
    shell.ok("verify");
    lines
}

#[test]
fn every_capture_replays_in_order_shuffled_and_twice() {
    let more = std::env::var_os("BODYCUT_CAPTURES").map(|folder| Capture::all_in(folder.as_ref()));
    for capture in Capture::corpus().into_iter().chain(more.into_iter().flatten()) {
        let in_order: Vec<_> = capture.requests.iter().collect();
        let (mut shuffled, reversed) =
            (in_order.repeat(2), in_order.iter().copied().rev().collect());
        Rng::new(1).shuffle(&mut shuffled);
        let mut outcomes = Vec::new();
        for requests in [in_order.clone(), reversed, shuffled, in_order.repeat(2)] {
            let shell = Shell::new();
            shell.deliver("", requests);
            let mut lines = assert_expected(&shell, &capture);
            lines.sort_by_key(|line| line["call"].to_string());
            outcomes.push(lines);
        }
        assert!(outcomes.iter().all(|lines| *lines == outcomes[0]), "{}", capture.name);
    }
}

#[test]
fn every_part_can_be_read_back() {
    let (shell, capture) = (Shell::new(), corpus("nested-agent"));
    shell.deliver("", &capture.requests);
    let wire = String::from_utf8(
        capture.requests.iter().flat_map(|request| request.body.clone()).collect(),
    )
    .unwrap();
    let parts = shell.json("ls demo/nested-agent --all");
    assert_eq!(parts.len(), wire.matches("Content-Disposition").count());
    for part in parts.iter().step_by(5) {
        let text = shell.text(&format!("cat demo/nested-agent {}", part["id"].as_str().unwrap()));
        assert!(
            part["bytes"] == text.len() && wire.contains(&format!("\r\n\r\n{text}\r\n--")),
            "{part}"
        );
    }
    let table = shell.text("history demo/nested-agent");
    assert_eq!(table.matches("└ tool ").count(), 2, "{table}");
}

#[test]
fn no_bodies_keeps_the_shape_and_no_content() {
    let (full, shapes, capture) = (Shell::new(), Shell::new(), corpus("js-agent"));
    let extras = [
        Request::new("PUT /bodies/plain/1", "a secret"),
        Request::new(
            "POST /runs/batch",
            r#"{"post":[{"id":"e","error":"a secret","tags":["a secret"]},"a secret"]}"#,
        ),
    ];
    full.deliver("", &capture.requests);
    shapes.deliver("--no-bodies", capture.requests.iter().chain(&extras));
    assert_eq!(shapes.json("ls demo/js-agent"), full.json("ls demo/js-agent"));
    assert!(
        column(&shapes.json("history demo/js-agent"), "relation")
            .iter()
            .all(|relation| relation == "unknown")
    );

    let store = bodycut_store::Store::open(shapes.path("bodycut.db")).unwrap();
    for session in store.sessions().unwrap() {
        for body in store.session(&session.name).unwrap().bodies().unwrap() {
            let text = String::from_utf8(store.get(&session.name, &body.id).unwrap()).unwrap();
            assert!(
                !["secret", "content", "messages", "tools\":"]
                    .iter()
                    .any(|word| text.contains(word)),
                "{text}"
            );
        }
    }
}

#[test]
fn a_traced_session_is_exported_as_skywalkings_receiver_names_it() {
    let (shell, capture) = (Shell::new(), corpus("nested-agent"));
    shell.deliver("", &capture.requests);
    shell.ok("export demo/nested-agent out.sd");
    assert!(shell.ok("-s out.sd cat") == shell.ok("cat demo/nested-agent"));

    let (file, mut reader) =
        (sd::File::parse("", shell.read("out.sd").into()).unwrap(), Fast::default());
    assert_eq!(
        [&file.header.adapter, &file.header.dialect, &file.header.src],
        ["langsmith-ingest/0.1.0", "langsmith/1", "."]
    );
    file.records.into_iter().for_each(|record| _ = reader.add(record).unwrap());
    let ledger = reader.ledger();
    for run in &capture.llm_runs {
        let id = run["run_id"].as_str().unwrap();
        let keys = |side| {
            json!(ledger.entries()[ledger.find(&format!("{id}:{side}")).unwrap()].labels().keys)
        };
        let prompt =
            if run["tool_run_id"].is_null() { &run["trace_id"] } else { &run["tool_run_id"] };
        let expected = |run: &Value, request| json!({"model": "scripted-1", "session": "demo/nested-agent", "run": run, "call": id, "request": request, "previous_request": ""});
        assert_eq!(
            [keys("request"), keys("response")],
            [expected(prompt, ""), expected(&json!(""), id)]
        );
    }
}
