//! Calls as JSON Lines.

use std::io::Read;
use std::process::Stdio;

use bodycut_calls::PART_CALLS;
use serde_json::{Value, json};

use crate::harness::{Shell, column};

fn exported(lines: &[Value], options: &str) -> Vec<Value> {
    let shell = Shell::new();
    shell.write("chat.jsonl", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    shell.ok("cut chat.jsonl");
    shell.json(format!("export --jsonl {options}").trim())
}

#[test]
fn every_providers_shape_becomes_openais() {
    let schema = json!({"type": "object"});
    let url = "data:image/png;base64,AAAA";
    let call = json!({"id": "c", "type": "function", "function": {"name": "f", "arguments": r#"{"n":1}"#}});
    let chat = json!({
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        "messages": [
            {"role": "system", "content": "Help."},
            {"role": "user", "content": [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": url}}]},
            {"role": "assistant", "content": "Wait", "tool_calls": [call]},
            {"role": "tool", "content": "4", "tool_call_id": "c"},
            {"role": "user", "content": "And?"},
        ],
    });
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    let anthropic = json!({
        "system": "Help.", "tools": [{"name": "f", "input_schema": schema}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Look"}, image]},
            {"role": "assistant", "content": [{"type": "text", "text": "Wait"}, {"type": "tool_use", "id": "c", "name": "f", "input": {"n": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "4"}, {"type": "text", "text": "And?"}]},
        ],
    });
    let responses = json!({
        "instructions": "Help.", "tools": [{"type": "function", "name": "f", "parameters": schema}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Look"}, {"type": "input_image", "image_url": url}]},
            {"role": "assistant", "content": "Wait"},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": r#"{"n":1}"#},
            {"type": "function_call_output", "call_id": "c", "output": "4"},
            {"role": "user", "content": "And?"},
        ],
    });
    let gemini = json!({
        "systemInstruction": {"parts": [{"text": "Help."}]}, "tools": [{"functionDeclarations": [{"name": "f", "parameters": schema}]}],
        "contents": [
            {"role": "user", "parts": [{"text": "Look"}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]},
            {"role": "model", "parts": [{"text": "Wait"}, {"functionCall": {"id": "c", "name": "f", "args": {"n": 1}}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "c", "response": "4"}}, {"text": "And?"}]},
        ],
    });
    for request in [&chat, &anthropic, &responses, &gemini] {
        let line = &exported(std::slice::from_ref(request), "")[0];
        assert_eq!(
            [&line["messages"], &line["tools"]],
            [&chat["messages"], &chat["tools"]],
            "{request}"
        );
    }
}

#[test]
fn what_does_not_fit_is_kept_and_marked() {
    let thinking = json!({"type": "thinking", "thinking": "Hm."});
    let request = json!({"top_k": 3, "tools": [{"type": "web_search"}], "messages": [{"role": "user", "content": "Hi", "mood": "glad"}]});
    let response = json!({"role": "assistant", "content": [thinking, {"type": "text", "text": "Yes"}], "stop_reason": "end_turn"});
    let lines = exported(&[request, response, json!({"odd": 1})], "");
    let [line, odd] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!(column(line["messages"][0]["unmapped"].as_array().unwrap(), "text"), ["glad"]);
    assert_eq!(line["tools"], json!([{"unmapped": {"type": "web_search"}}]));
    let answer = &line["response"];
    assert_eq!(
        json!([
            answer["content"],
            answer["unmapped"][0]["text"],
            line["finish_reason"],
            line["parameters"]["top_k"]
        ]),
        json!(["Yes", "Hm.", "end_turn", 3])
    );
    assert_eq!(json!([odd["messages"], odd["unmapped"]["request"]]), json!([null, r#"{"odd":1}"#]));
}

#[test]
fn last_gives_the_end_of_each_stretch_of_history() {
    let turn = |at: usize| json!({"role": (["user", "assistant"][at % 2]), "content": format!("turn {at}")});
    let requests = [0..1, 0..3, 0..5, 2..7, 2..9]
        .map(|turns| json!({"messages": turns.map(turn).collect::<Value>()}));
    assert_eq!(column(&exported(&requests, "--last"), "call"), ["3", "5"]);

    // Where the provider holds the history, no later call has it.
    let answer = json!({"id": "r", "object": "response", "output": [turn(1)]});
    let held = [
        json!({"input": [turn(0)]}),
        answer,
        json!({"previous_response_id": "r", "input": [turn(2)]}),
    ];
    assert_eq!(column(&exported(&held, "--last"), "partial"), [false, true]);
}

#[test]
fn cat_gives_json_when_it_is_asked_to() {
    let shell = Shell::new();
    shell.write("s.jsonl", b"{\"a\":1}\ncaf\xe9\n");
    shell.ok("cut s.jsonl");
    let expected = [
        json!({"session": "s", "id": "1", "text": "{\"a\":1}"}),
        json!({"session": "s", "id": "2", "base64": "Y2Fm6Q=="}),
    ];
    assert_eq!(shell.json("cat"), expected);
    let ran = shell.run("--json run -- true");
    assert!(ran.code == Some(2) && ran.stderr.contains("no --json"));
}

#[test]
fn a_session_that_goes_before_its_turn_costs_no_other() {
    for line in ["cat", "export --jsonl", "history --json"] {
        let shell = Shell::new();
        // The first two are too long to be read ahead, and the command waits in the first, since
        // nobody takes its output yet.
        let call = |number: u32| {
            format!(
                "{}\n",
                json!({"messages": [{"role": "user", "content": format!("{number:100}")}]})
            )
        };
        shell.write("a.jsonl", (0..20_000).map(call).collect::<String>());
        shell.write("b.jsonl", (0..20_000).map(call).collect::<String>());
        shell.write("c.jsonl", call(777_777));
        shell.ok("cut a.jsonl b.jsonl c.jsonl");
        let mut command = shell.command(line);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        shell.ok("rm b");
        let ran = child.wait_with_output().unwrap();
        assert!(
            ran.status.success() && ran.stderr.starts_with(b"bodycut: b was removed"),
            "{line}"
        );
        assert_eq!(ran.stdout.iter().filter(|&&byte| byte == b'\n').count(), 20_001, "{line}");
    }
}

#[test]
fn sessions_come_whole_and_in_order_however_long_their_lines() {
    let shell = Shell::new();
    let lengths = [10, 3 << 20, 20, 5 << 20, 30];
    for (number, length) in lengths.into_iter().enumerate() {
        let call = json!({"messages": [{"role": "user", "content": "a".repeat(length)}]});
        shell.write(&format!("logs/{number}.jsonl"), format!("{call}\n{call}\n"));
    }
    shell.ok("cut logs");
    let length = |line: &Value| line["messages"][0]["content"].as_str().unwrap().len();
    assert!(shell.json("export --jsonl --last").iter().map(length).eq(lengths));
    assert_eq!(shell.json("export --jsonl").len(), 10);
}

#[test]
fn last_leaves_out_a_call_that_the_next_part_continues() {
    let ask = |number: usize| json!({"role": "user", "content": format!("question {number}")});
    let mut lines: Vec<_> =
        (0..PART_CALLS).map(|number| json!({"messages": [ask(number)]})).collect();
    lines.push(json!({"messages": [ask(PART_CALLS - 1), {"role": "assistant", "content": "a"}]}));
    let numbers = column(&exported(&lines, "--last"), "number");
    assert_eq!(numbers[PART_CALLS - 2..], [PART_CALLS - 1, PART_CALLS + 1]);
}
