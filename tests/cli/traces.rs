//! What traces say about failures, feedback and projects.

use serde_json::{Value, json};

use crate::harness::{Shell, column, shared};
use crate::rig::captures::Capture;
use crate::rig::server::Request;

/// A post in the session `p/t`, with `more` members.
fn post(id: &str, more: Value) -> Request {
    let mut run = json!({"id": id, "name": id, "run_type": "chain", "session_name": "p", "extra": {"metadata": {"thread_id": "t"}}});
    run.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Request::new("POST /runs", run.to_string())
}

#[test]
fn a_session_has_failed_if_its_latest_top_level_run_did() {
    let shell = Shell::new();
    let failed =
        |at: &str| format!("KeyError('card')Traceback (most recent call last):\n  in {at}");
    let turn = [
        post("agent", json!({"start_time": 1, "end_time": 9, "error": failed("agent")})),
        post(
            "model",
            json!({"start_time": 2, "end_time": 3, "parent_run_id": "agent", "run_type": "llm"}),
        ),
        post(
            "caught",
            json!({"start_time": 4, "end_time": 5, "parent_run_id": "step", "error": "Timeout"}),
        ),
        post(
            "step",
            json!({"start_time": 4, "end_time": 8, "parent_run_id": "agent", "error": failed("step")}),
        ),
        post(
            "charge",
            json!({"start_time": 6, "end_time": 7, "parent_run_id": "step", "error": failed("tool")}),
        ),
    ];
    shell.deliver("", &turn);
    let session = &shell.json("ls")[0];
    assert_eq!(
        [&session["status"], &session["failed_run"], &session["error"]],
        ["failed", "charge", "KeyError('card')"]
    );
    for command in ["ls", "history p/t"] {
        let text = shell.text(command);
        assert!(text.contains("failed in charge") && text.contains("KeyError('card')"), "{text}");
    }
    for (next, status) in [
        (post("again", json!({"start_time": 10})), "running"),
        (
            post(
                "paused",
                json!({"start_time": 11, "end_time": 12, "error": "GraphInterrupt(())"}),
            ),
            "ok",
        ),
    ] {
        shell.deliver("", [&next]);
        assert_eq!(column(&shell.json("ls"), "status"), [status]);
    }
}

#[test]
fn feedback_goes_with_its_run_whichever_comes_first() {
    let requests = [
        post("r", json!({})),
        Request::new("POST /feedback", r#"{"id":"f","run_id":"r","comment":"secret one"}"#),
        Request::new("PATCH /feedback/f", r#"{"comment":"secret two"}"#),
    ];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let shell = Shell::new();
        shell.deliver("", order.map(|index| &requests[index]));
        assert_eq!(column(&shell.json("ls"), "session"), ["p/t"], "{order:?}");
        assert!(shell.text("cat p/t feedback.f").contains("one"));
        assert!(shell.text("cat p/t feedback.f:patch").contains("two"));
        assert_eq!(column(&shell.json("grep secret"), "role"), ["feedback"; 2]);
        shell.ok("rm p/t");
        assert_eq!(shell.everything(), "");
    }
}

#[test]
fn of_two_differing_posts_the_same_one_counts_in_either_order() {
    let posts = ["a", "b"].map(|text| {
        let extra = json!({"metadata": {"thread_id": "t", "ls_model_name": text}});
        post("r", json!({"run_type": "llm", "inputs": {"messages": [text]}, "outputs": text, "end_time": 1, "extra": extra}))
    });
    let outcomes = [[0, 1], [1, 0]].map(|order| {
        let shell = Shell::new();
        shell.deliver("", order.map(|index| &posts[index]));
        let ids = column(&shell.json("ls p/t --all"), "id");
        let mut parts: Vec<_> =
            ids.iter().map(|id| shell.text(&format!("cat p/t {}", id.as_str().unwrap()))).collect();
        parts.sort();
        assert!(
            parts.contains(&r#"{"messages":["a"]}"#.into())
                && parts.contains(&r#"{"messages":["b"]}"#.into())
        );
        let read = ["", " r:request", " r:response", " r:post.extra"]
            .map(|id| shell.text(&format!("cat p/t{id}")));
        (shell.json("history"), read, parts)
    });
    assert_eq!(outcomes[0], outcomes[1]);
}

#[test]
fn projects_named_by_address_or_id_stay_apart() {
    let shell = Shell::new();
    let posts = [
        post("1", json!({"session_name": null, "address": "lrn:agents/shop"})),
        post("2", json!({"session_name": null, "session_id": "id-2"})),
        post("3", json!({"session_name": "default", "session_id": "id-3"})),
        post("4", json!({"session_id": "id-of-p"})),
    ];
    let patch =
        Request::new("PATCH /runs/4", r#"{"run_type":"chain","session_id":"id-of-p","extra":{}}"#);
    shell.deliver("", posts.iter().chain([&patch]));
    assert_eq!(
        column(&shell.json("ls"), "session"),
        ["lrn:agents%252Fshop/t", "id-2/t", "id-3/t", "p/t"]
    );
}

#[test]
fn the_strongest_zstd_is_taken() {
    let shell = Shell::new();
    let mut request = post("r", json!({})).with("content-encoding", "zstd");
    // With no length known beforehand, the frame asks for that level's whole window.
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(27).unwrap();
    std::io::Write::write_all(&mut encoder, &request.body).unwrap();
    request.body = encoder.finish().unwrap();
    shell.deliver("", [&request]);
    assert_eq!(column(&shell.json("ls"), "session"), ["p/t"]);
}

#[test]
fn a_previous_response_is_found_wherever_a_trace_puts_it() {
    let call = |id: &str, start: u64, extra: Value, outputs: Value| {
        let mut extra = extra;
        extra["metadata"]["thread_id"] = json!("t");
        let inputs = json!({"input": "go on"});
        post(
            id,
            json!({"run_type": "llm", "start_time": start, "end_time": start, "inputs": inputs, "outputs": outputs, "extra": extra}),
        )
    };
    let link = json!({"previous_response_id": "resp-a"});
    let shell = Shell::new();
    let calls = [
        call("a", 1, json!({}), json!({"id": "resp-a"})),
        call("b", 2, json!({"invocation_params": link}), json!({})),
        call("c", 3, json!({"metadata": {"ls_invocation_params": link}}), json!({})),
        call("d", 4, json!({}), link),
        call("e", 5, json!({"options": {"previous_response_id": "gone"}}), json!({})),
    ];
    shell.deliver("", &calls);
    let lines = shell.json("history");
    assert_eq!(
        column(&lines, "relation"),
        ["first", "continues", "continues", "continues", "unknown"]
    );
    assert_eq!(column(&lines[1..4], "previous"), ["a"; 3]);
}

#[test]
fn litellm_has_its_thread_and_model_elsewhere_and_counts_seconds() {
    let shell = Shell::new();
    let inputs = json!({"call_type": "completion", "model": "m", "messages": ["a"], "model_parameters": {}, "startTime": 1});
    let run = json!({"name": "LLMRun", "run_type": "llm", "start_time": 1798888093.5, "extra": {"thread_id": "t"}, "inputs": inputs});
    shell.deliver("", [&post("r", run)]);
    let call = &shell.json("ls p/t")[0];
    assert_eq!([&call["model"], &call["started"]], ["m", "2027-01-02T11:08:13.500Z"]);
}

#[test]
fn other_peoples_traces_give_their_results() {
    let Some(folder) = shared("cases/traces") else { return };
    let replay = |name: &str| {
        let shell = Shell::new();
        shell.deliver("", &Capture::requests_in(&folder.join(name)));
        let mut lines = shell.json("history");
        lines.sort_by_key(|line| line["number"].as_u64());
        (shell, lines)
    };
    let (shell, lines) = replay("toolcrash");
    let session = &shell.json("ls")[0];
    assert_eq!(
        [&session["status"], &session["failed_run_name"], &lines[0]["status"]],
        ["failed", "charge", "ok"]
    );

    let (shell, _) = replay("feedback");
    shell.ok("rm fb/zoe");
    assert_eq!(shell.everything(), "");

    let (shell, lines) = replay("litellm");
    assert_eq!(column(&shell.json("ls"), "calls"), [4]);
    assert_eq!(column(&lines, "model"), ["gpt-4.1"; 4]);
    assert_eq!(column(&lines[1..], "cache"), ["holds", "holds", "breaks"]);

    let (_, lines) = replay("selector");
    let is_side: Vec<_> =
        lines.iter().map(|line| line["stream"].as_str().unwrap().starts_with("side:")).collect();
    assert_eq!(is_side, [true, false].repeat(lines.len() / 2));

    assert_eq!(replay("toolchoice").1.last().unwrap()["cache_break"]["path"], "tool_choice");
    assert_eq!(
        replay("oa-tools").1.last().unwrap()["cache_reason"],
        "the trace does not carry the tools"
    );

    let (shell, _) = replay("vercel-gen");
    assert_eq!(shell.text("diff vercel/gen 2").matches("[call ").count(), 2);
}
