//! OTLP over HTTP.

use std::time::Duration;

use bodycut_sim::{Habit, Rng, Settings, Shape, Strategy, Window};
use serde_json::{Value, json};

use crate::exchanges::{assert_calls, numbered};
use crate::harness::{Shell, column, shared};
use crate::rig::captures::{self, Capture, sorted};
use crate::rig::server::{Request, Served, header};
use crate::rig::upstream;

fn any(value: &Value) -> Value {
    match value {
        Value::Array(list) => {
            json!({"arrayValue": {"values": list.iter().map(any).collect::<Vec<_>>()}})
        }
        Value::Object(_) => json!({"kvlistValue": {"values": attributes(value)}}),
        Value::Number(number) => json!({"intValue": number.to_string()}),
        text => json!({"stringValue": text}),
    }
}

fn attributes(object: &Value) -> Value {
    let members = object.as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
    members.map(|(key, value)| json!({"key": key, "value": any(value)})).collect()
}

/// A span whose id is also when it starts, in seconds.
fn span(trace: u64, id: u64, parent: u64, members: Value) -> Value {
    json!({
        "traceId": format!("{trace:032x}"), "spanId": format!("{id:016x}"), "parentSpanId": format!("{parent:016x}"), "name": format!("span {id}"),
        "startTimeUnixNano": (id * 1_000_000_000).to_string(), "endTimeUnixNano": id * 1_000_000_000 + 900_000_000, "attributes": attributes(&members),
    })
}

fn export(spans: &[Value]) -> Request {
    let resource = json!({"attributes": attributes(&json!({"service.name": "shop"}))});
    let body = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]});
    Request::new("POST /v1/traces", body.to_string()).with("content-type", "application/json")
}

fn logs(records: &[Value]) -> Request {
    let body = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]});
    Request::new("POST /v1/logs", body.to_string()).with("content-type", "application/json")
}

/// The attributes of a call whose history is `turns` long, and whose answer is the next.
fn chat(turns: usize) -> Value {
    let message = |index: usize| {
        let role = ["user", "assistant"][index % 2];
        json!({"role": role, "parts": [{"type": "text", "content": format!("secret {index}")}]})
    };
    json!({
        "gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": turns,
        "gen_ai.input.messages": (0..turns).map(message).collect::<Value>().to_string(),
        "gen_ai.output.messages": json!([message(turns)]).to_string(),
    })
}

fn by_time(shell: &Shell) -> Vec<Value> {
    let mut lines = shell.json("history");
    lines.sort_by_key(|line| (line["started"].to_string(), line["number"].as_u64()));
    lines
}

#[test]
fn each_call_is_listed_once_whatever_the_nesting_order_or_repetition_of_its_spans() {
    for seed in bodycut_sim::seeds(0..12) {
        let mut rng = Rng::new(seed);
        let mut spans = Vec::new();
        for turn in 0..4 {
            // The agent's span may name the conversation. Two instrumentors each make a span of the call.
            let id = 10 * turn + 1;
            let conversation = (seed % 2 == 0).then_some("t");
            let agent = json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": conversation, "gen_ai.usage.input_tokens": 99});
            spans.push(span(id, id, 0, agent));
            spans.push(span(id, id + 1, id, chat(2 * turn as usize + 1)));
            spans.push(span(id, id + 2, id + 1, chat(2 * turn as usize + 1)));
        }
        spans.extend(spans.clone().into_iter().filter(|_| rng.one_in(3)));
        rng.shuffle(&mut spans);
        let shell = Shell::new();
        shell.deliver("", &spans.chunks(1 + rng.below(3)).map(export).collect::<Vec<_>>());
        let lines = by_time(&shell);
        assert_eq!(column(&lines, "relation"), ["first", "continues", "continues", "continues"]);
        assert_eq!(column(&lines, "input_tokens"), [1, 3, 5, 7]);
        let sessions = column(&shell.json("ls"), "session");
        assert!(sessions.len() == 1 && (seed % 2 == 1 || sessions == ["shop/t"]), "{sessions:?}");
    }
}

#[test]
fn a_later_call_with_the_awaited_history_takes_in_no_older_session() {
    let shell = Shell::new();
    shell.deliver("", &[export(&[span(1, 1, 0, chat(3))]), export(&[span(9, 9, 0, chat(1))])]);
    assert_eq!(shell.json("ls").len(), 2);
}

#[test]
fn events_make_a_call_in_any_order_and_any_batches() {
    let event = |id: u64, at: u64, name: &str, body: Value| json!({"traceId": format!("{id:032x}"), "spanId": format!("{id:016x}"), "observedTimeUnixNano": id * 1_000_000_000 + at * 1000, "eventName": name, "body": any(&body)});
    let said = |id, at, role: &str, text: &str| {
        event(id, at, &format!("gen_ai.{role}.message"), json!({"content": text}))
    };
    let choice = |id, text: &str| {
        event(id, 9, "gen_ai.choice", json!({"message": {"role": "assistant", "content": text}}))
    };
    let bare = |id| {
        export(&[span(
            id,
            id,
            0,
            json!({"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": id}),
        )])
    };
    let requests = [
        bare(1),
        bare(2),
        logs(&[said(1, 1, "user", "a"), choice(1, "b"), said(2, 1, "user", "a")]),
        logs(&[said(2, 2, "assistant", "b"), said(2, 3, "user", "c"), choice(2, "d")]),
    ];
    for seed in bodycut_sim::seeds(0..10) {
        let mut order: Vec<_> = requests.iter().chain(&requests).collect();
        Rng::new(seed).shuffle(&mut order);
        let shell = Shell::new();
        shell.deliver("", order);
        let lines = by_time(&shell);
        assert_eq!(column(&lines, "relation"), ["first", "continues"]);
        assert_eq!([column(&lines, "added"), column(&lines, "input_tokens")], [[1, 2], [1, 2]]);
        assert_eq!(shell.json("ls").len(), 1);
    }
}

#[test]
fn what_the_exporter_cut_or_left_out_says_so_and_is_no_trim() {
    let whole = chat(3)["gen_ai.input.messages"].as_str().unwrap().to_owned();
    let named = |id, mut members: Value| {
        members["gen_ai.conversation.id"] = json!("t");
        members["gen_ai.operation.name"] = json!("chat");
        span(id, id, 0, members)
    };
    let mut dropped =
        named(4, json!({"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "secret 2"}));
    dropped["droppedAttributesCount"] = json!(3);
    let spans = [
        named(1, chat(3)),
        named(2, json!({"gen_ai.input.messages": whole[..whole.len() / 2]})),
        named(
            3,
            json!({"llm.input_messages.2.message.role": "user", "llm.input_messages.2.message.content": "secret 2"}),
        ),
        dropped,
        named(5, json!({})),
        named(6, chat(5)),
    ];
    let shell = Shell::new();
    shell.write("body.json", r#"{"messages":["never read"]}"#);
    let members = json!({"event.name": "api_request_body", "session.id": "c", "request_body_id": "r", "body_ref": shell.path("body.json"), "body_length": "27"});
    let record = json!({"timeUnixNano": 7_000_000_000u64, "attributes": attributes(&members)});
    shell.deliver("", [&export(&spans), &logs(&[record])]);
    let lines = by_time(&shell);
    assert_eq!(
        column(&lines, "relation"),
        ["first", "unknown", "unknown", "unknown", "unknown", "continues", "unknown"]
    );
    assert_eq!(column(&lines[1..4], "omitted"), ["the exporter cut its request"; 3]);
    assert_eq!(
        [&lines[4]["omitted"], &lines[6]["omitted"]],
        ["the exporter left out its content"; 2]
    );
    assert!(lines[6]["request_bytes"] == 27 && !shell.everything().contains("never read"));
}

#[test]
fn a_session_fails_with_its_latest_root_span() {
    let failed = |mut span: Value| {
        span["status"] = json!({"code": 2, "message": "KeyError: card"});
        span
    };
    let shell = Shell::new();
    let spans = [
        span(1, 2, 1, chat(1)),
        failed(span(1, 3, 1, json!({}))),
        failed(span(1, 1, 0, json!({}))),
    ];
    shell.deliver("", [&export(&spans)]);
    let session = &shell.json("ls")[0];
    assert_eq!(
        [&session["status"], &session["failed_run_name"], &session["error"]],
        ["failed", "span 3", "KeyError: card"]
    );
}

#[test]
fn no_bodies_keeps_no_content() {
    let shell = Shell::new();
    let mut members = chat(3);
    members["app.note"] = json!("secret");
    shell.deliver(
        "--no-bodies",
        [&export(&[span(1, 1, 0, members)]), &logs(&[json!({"body": any(&json!("secret"))})])],
    );
    let call = &shell.json("history")[0];
    assert_eq!(json!([call["model"], call["input_tokens"]]), json!(["m", 3]));
    assert!(!shell.everything().contains("secret"));
}

#[test]
fn answers_and_limits_are_the_specifications() {
    const PROTOBUF: &str = "application/x-protobuf";
    const JSON: &str = "application/json";
    let shell = Shell::new();
    let server = Served::start(shell.limited("ulimit -d 1000000; ulimit -t 30", "serve"));
    let post = |media_type: &str, body: &[u8]| {
        Request::new("POST /v1/traces", body).with("content-type", media_type)
    };
    let nested = |number: u8, inner: &[u8]| {
        let len =
            (0..4).map(|at| (inner.len() >> (7 * at)) as u8 & 0x7f | if at < 3 { 0x80 } else { 0 });
        [number << 3 | 2].into_iter().chain(len).chain(inner.iter().copied()).collect::<Vec<_>>()
    };
    let spans = |spans: &[u8]| nested(1, &nested(2, spans));
    let with_events = |trace: &[u8]| {
        nested(2, &[nested(1, trace), nested(2, b"b"), b"\x5a\0".repeat(90_000)].concat())
    };
    let long_scope = [nested(1, &nested(1, &vec![b's'; 1 << 20])), with_events(b"a")].concat();
    let long_id = with_events(&vec![b't'; 1 << 20]);
    let bomb = zstd::encode_all(&[0; 1 << 20][..], 1).unwrap().repeat(65);
    for (request, status, media_type, text) in [
        (post(PROTOBUF, b""), 200, PROTOBUF, ""),
        (post(JSON, b"{}"), 200, JSON, "{}"),
        (post(PROTOBUF, &spans(b"\x12\0")), 200, PROTOBUF, "needs a trace id"),
        (export(&[json!({"name": "no ids"})]), 200, JSON, r#""rejectedSpans":"1""#),
        (post(PROTOBUF, b"\x0a\x7f"), 400, PROTOBUF, "not an OTLP export"),
        (post(JSON, b"{\"resourceSpans\":["), 400, JSON, "not an OTLP export"),
        (post("text/plain", b""), 415, JSON, "Content-Type"),
        (post(PROTOBUF, &bomb).with("content-encoding", "zstd"), 413, PROTOBUF, "64 MiB"),
        (
            post(PROTOBUF, &spans(&nested(2, &b"\x4a\0".repeat(20 << 20)))),
            413,
            PROTOBUF,
            "attributes",
        ),
        (post(PROTOBUF, &spans(&long_scope)), 413, PROTOBUF, "counted once for each"),
        (post(PROTOBUF, &spans(&long_id)), 413, PROTOBUF, "counted once for each"),
        (
            post(PROTOBUF, &spans(&with_events(b"a").repeat(2)))
                .with("langsmith-project", &"p".repeat(50_000)),
            413,
            PROTOBUF,
            "counted once for each",
        ),
    ] {
        let reply = server.client().send(&request).unwrap();
        assert_eq!(
            (reply.status, header(&reply.headers, "content-type")),
            (status, Some(media_type)),
            "{text}"
        );
        assert!(
            String::from_utf8_lossy(&reply.body).contains(text)
                && reply.body.is_empty() == text.is_empty()
        );
    }
    let blocker = rusqlite::Connection::open(shell.path("bodycut.db")).unwrap();
    blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut client = server.client();
    // An exporter waits no longer than this.
    client.0.get_ref().set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    let reply = client.send(&export(&[span(1, 1, 0, chat(1))])).unwrap();
    assert_eq!((reply.status, reply.retry_after.as_deref()), (503, Some("1")));
}

#[test]
fn a_long_conversation_lands_at_most_twice_what_it_does_through_the_proxy() {
    let plain = Settings::new(Window(128_000), Strategy::None);
    let settings = Settings {
        shape: Shape::OpenAi,
        habits: vec![Habit::Responses],
        max_rounds: Some(60),
        ..plain
    };
    let calls: Vec<_> = settings.calls().collect();
    let answers = std::sync::Mutex::new(calls.clone().into_iter());
    let address = upstream::start(move |_, stream| {
        upstream::respond(
            stream,
            200,
            "",
            &answers.lock().unwrap().next().unwrap().response.unwrap(),
        )
    });
    let landed = |options: &str, requests: Vec<Request>| {
        let shell = Shell::new();
        shell.deliver(options, &requests);
        assert_eq!(numbered(column(&shell.json("history"), "session")), vec![0; calls.len()]);
        shell.ok("compact");
        shell.json("ls")[0]["landed"].as_u64().unwrap()
    };
    let proxied =
        calls.iter().map(|call| Request::new("POST /proxy/p/chat/completions", call.body.clone()));
    let proxied = landed(&format!("--upstream p=http://{address}"), proxied.collect());
    for form in ["attributes", "numbered", "events"] {
        let mut requests = Vec::new();
        for (id, call) in (1..).zip(&calls) {
            let [request, response] = [&call.body, call.response.as_ref().unwrap()]
                .map(|body| serde_json::from_slice::<Value>(body).unwrap());
            let mut members = json!({"gen_ai.operation.name": "chat"});
            let mut records = Vec::new();
            let mut record = |name: String, body: &Value| {
                let at = id * 1_000_000_000 + records.len() as u64 * 7919;
                records.push(json!({"traceId": format!("{id:032x}"), "spanId": format!("{id:016x}"), "timeUnixNano": at, "eventName": name, "body": any(body)}));
            };
            for (index, message) in request["messages"].as_array().unwrap().iter().enumerate() {
                record(format!("gen_ai.{}.message", message["role"].as_str().unwrap()), message);
                for key in ["role", "content"].iter().filter(|_| form == "numbered") {
                    members[format!("gen_ai.prompt.{index}.{key}")] = message[key].clone();
                }
            }
            record("gen_ai.choice".into(), &response["choices"][0]);
            if form == "attributes" {
                members["gen_ai.input.messages"] = json!(request["messages"].to_string());
            }
            if form == "events" {
                requests.push(logs(&records));
            } else {
                members["gen_ai.output.messages"] = json!([response["choices"][0]["message"]]);
            }
            requests.push(export(&[span(id, id, 0, members)]));
        }
        let exported = landed("", requests);
        assert!(exported <= 2 * proxied, "{form}: {exported} against {proxied}");
    }
}

#[test]
fn other_peoples_exports_give_their_results_in_any_order() {
    let Some(root) = shared("otlp") else { return };
    for folder in sorted(&root) {
        let requests = Capture::requests_in(&folder);
        let mut expected =
            captures::json(&folder.join("expect.json"))["calls"].as_array().unwrap().clone();
        // The SDK's attempt and its retry are one span.
        if folder.ends_with("anthropic-sdk-b") {
            expected.retain(|call| call["error"].is_null());
        }
        // This exporter sends no cached count, so we cannot know that one is zero.
        if folder.to_string_lossy().contains("openai-v2") {
            expected.iter_mut().for_each(|call| call["cached_tokens"] = Value::Null);
        }
        for order in
            [requests.iter().collect::<Vec<_>>(), requests.iter().rev().chain(&requests).collect()]
        {
            let shell = Shell::new();
            shell.deliver("", order);
            assert_calls(&shell, &folder.display().to_string(), &by_time(&shell), &expected);
        }
    }
}
