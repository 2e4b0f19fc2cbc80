//! Reading prompts in every shape, and comparing two.

use std::sync::Arc;

use bodycut_prompt::history::{Counts, Fate};
use bodycut_prompt::{
    BodyKind, Cache, Context, Detail, Diff, Json, Parser, Prompt, Response, Text,
};
use bodycut_sim::{Habit, Settings, Shape, Strategy, Window};
use serde_json::{Value, json};

fn prompt(parser: &mut Parser, body: &str) -> Prompt<'static> {
    parser.prompt(body.into(), None).unwrap()
}

/// What becomes of the messages and the cache, and each change's fate and title.
fn compare(
    bodies: [&str; 2],
    contexts: [Option<Context>; 2],
) -> (Counts, Cache, Vec<(Fate, String)>) {
    let mut parser = Parser::default();
    let [first, second] = contexts.map(|context| context.map(Arc::new));
    let before = parser.prompt(bodies[0].into(), first.as_ref()).unwrap();
    let after = parser.prompt(bodies[1].into(), second.as_ref()).unwrap();
    let diff = Diff::new(&before, &after, Detail::Full);
    let changes = diff.changes(0).filter(|change| change.fate != Fate::Kept);
    let changes = changes.map(|change| (change.fate, change.title)).collect();
    (diff.counts(), Cache::between(&before, &after), changes)
}

fn reads_alike(messages: [&str; 2], context: Option<Context>) -> bool {
    let [a, b] = messages.map(|message| format!(r#"{{"messages":[{message}]}}"#));
    compare([&a, &b], [context.clone(), context]).0.kept == 1
}

#[test]
fn every_shape_reads_as_the_same_conversation() {
    let texts = |shape| {
        let habits =
            vec![Habit::Tools, Habit::Responses, Habit::CacheMarker, Habit::Unicode, Habit::Spaced];
        let call = Settings { shape, habits, ..Settings::new(Window(32_000), Strategy::None) }
            .calls()
            .nth(4)
            .unwrap();
        let prompt = prompt(&mut Parser::default(), str::from_utf8(&call.body).unwrap());
        let response = call.response.unwrap();
        let kinds = [&call.body, &response].map(|body| BodyKind::of(Text::whole(body)));
        assert_eq!(kinds, [BodyKind::Request, BodyKind::Response], "{shape}");
        let tools = &prompt.settings().tools;
        assert_eq!((tools.len(), &*tools[0].name), (12, "service_health"), "{shape}");
        let messages = (0..prompt.len()).map(|index| prompt.message(index));
        let messages = messages.chain(Response::new(response).messages());
        // Gemini wraps a tool's result in an object.
        let blocks = messages.flat_map(|message| message.blocks);
        blocks
            .map(|block| {
                let output = Json::new(block.text.as_bytes()).get("output").string();
                let text = output.unwrap_or(block.shown().into());
                (block.kind, block.name, text)
            })
            .collect::<Vec<_>>()
    };
    let expected = texts(Shape::OpenAi);
    assert_eq!(expected.len(), 15);
    for shape in [Shape::LangChain, Shape::Responses, Shape::Anthropic, Shape::Gemini] {
        assert!(texts(shape) == expected, "{shape}");
    }
}

#[test]
fn wrapped_lines_read_as_their_requests() {
    let request = json!({"model": "m", "messages": [{"role": "user", "content": "Hi"}]});
    let mut parser = Parser::default();
    let plain = prompt(&mut parser, &request.to_string());
    for line in [
        json!({"custom_id": "1", "body": request}),
        json!({"request": {"url": "u", "body": request}}),
        json!({"body": request.to_string()}),
        json!({"custom_id": "1", "params": request}),
        json!({"answer": {"choices": []}, "any": {"name": {"at": {"all": request}}}}),
        json!({"event": {"args": [request]}}),
        json!({"line": json!({"payload": request.to_string()}).to_string()}),
        json!({"a_result": {"messages": ["other"]}, "input": "Hi", "sent": request}),
        json!({"messages": ["Hi"], "response": {}, "proxy_server_request": request}),
    ] {
        let text = format!("\u{feff}{line:#}");
        let wrapped = prompt(&mut parser, &text);
        assert_eq!(Cache::between(&plain, &wrapped), Cache::Holds, "{line}");
        assert_eq!((wrapped.len(), &*wrapped.message(0).blocks[0].text), (1, "Hi"));
        assert_eq!(wrapped.settings().parameters, plain.settings().parameters);
        assert_eq!(BodyKind::of(Text::whole(text.as_bytes())), BodyKind::Request);
    }
}

#[test]
fn a_model_that_only_the_log_line_names_counts() {
    for line in [
        r#"{"modelId":"M","input":{"body":{"messages":["a"]}}}"#,
        r#"{"url":"/v1/models/M:generateContent","body":{"contents":["a"]}}"#,
    ] {
        let (_, cache, changes) = compare([line, &line.replace('M', "N")], [None, None]);
        assert_eq!((&*cache.broken().unwrap().path, changes.len()), ("model", 1));
    }
}

#[test]
fn odd_values_are_shown_as_they_were_sent() {
    let body =
        r#"{"seed":12345678901234567890,"t":NaN,"messages":[{"role":"user","content":"a\ud83d"}]}"#;
    let prompt = prompt(&mut Parser::default(), body);
    let parameters: Vec<_> =
        prompt.settings().parameters.iter().map(|setting| setting.pretty()).collect();
    assert_eq!(parameters, ["12345678901234567890", "NaN"]);
    assert_eq!(prompt.message(0).blocks[0].text, r"a\ud83d");
    assert!(!reads_alike([r#""a\ud83d""#, r#""a\\ud83d""#], None));
}

#[test]
fn arguments_are_never_shown_as_other_than_they_are() {
    for (arguments, shown) in [
        (
            r#"{"z": 98765432109876543210, "cache_control": 1.10}"#,
            "{\n  \"z\": 98765432109876543210,\n  \"cache_control\": 1.10\n}",
        ),
        (r#"{"path": "a.py", "text": "cut off"#, ""),
        (r#"{"a":1}{"b":2}"#, ""),
        (r#"{"a": 1 "b": 2,}"#, ""),
        ("{'a': 'hello world'}", ""),
        ("[ -f x ] && echo yes", ""),
    ] {
        let call = json!({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]});
        let block = prompt(&mut Parser::default(), &json!({"messages": [call]}).to_string())
            .message(0)
            .blocks
            .remove(0);
        assert_eq!(block.text, arguments);
        assert_eq!(block.shown(), if shown.is_empty() { arguments } else { shown });
    }
}

#[test]
fn each_call_is_there_once_and_each_result_has_its_call() {
    for line in include_str!("shapes.jsonl").lines() {
        let prompt = prompt(&mut Parser::default(), line);
        let blocks: Vec<_> =
            (0..prompt.len()).flat_map(|index| prompt.message(index).blocks).collect();
        for result in blocks.iter().filter(|block| block.is_result() && !block.call_id.is_empty()) {
            let calls: Vec<_> = blocks
                .iter()
                .filter(|call| call.is_call() && call.call_id == result.call_id)
                .collect();
            assert_eq!(calls.len(), 1, "{result:?}");
            assert_eq!(
                (&result.name, result.call_arguments.as_ref()),
                (&calls[0].name, Some(&calls[0].text))
            );
        }
    }
}

#[test]
fn a_reordering_is_named_as_such() {
    let request = |tools: &str, input: &str| {
        format!(
            r#"{{"tools":[{tools}],"messages":[{{"role":"assistant","content":[{{"type":"tool_use","name":"a","input":{input}}}]}}]}}"#
        )
    };
    let base =
        request(r#"{"name":"a","input_schema":{"x":1,"y":2}},{"name":"b"}"#, r#"{"p":1,"q":2}"#);
    for (old, new, why, title) in [
        (
            r#"{"name":"a","input_schema":{"x":1,"y":2}},{"name":"b"}"#,
            r#"{"name":"b"},{"name":"a","input_schema":{"x":1,"y":2}}"#,
            "tools are",
            "the order of the tools",
        ),
        (r#""x":1,"y":2"#, r#""y":2,"x":1"#, "keys are", "a"),
        (r#""p":1,"q":2"#, r#""q":2,"p":1"#, "keys are", "assistant"),
    ] {
        let (counts, cache, changes) = compare([&base, &base.replace(old, new)], [None, None]);
        assert!(cache.broken().unwrap().why.unwrap().contains(why), "{cache:?}");
        assert_eq!((counts.kept, changes), (1, vec![(Fate::Reordered, title.into())]));
    }
    // A provider takes a tool's and a block's own members apart.
    let respelled = base.replace(
        r#""name":"a","input_schema":{"x":1,"y":2}"#,
        r#""input_schema":{"x": 1, "y": 2},"name":"a""#,
    );
    assert_eq!(compare([&base, &respelled], [None, None]).1, Cache::Holds);
}

#[test]
fn a_trace_is_compared_with_its_invocation_parameters() {
    let body = r#"{"messages":["a"]}"#;
    let with = |parameters: &str, records_tools: bool| {
        Some(Context {
            parameters: parameters.into(),
            may_hide_tools: !records_tools,
            ..Context::default()
        })
    };
    assert_eq!(compare([body, body], [with("{}", true), with("{}", true)]).1, Cache::Holds);
    assert_eq!(compare([body, body], [with("{}", false), with("{}", false)]).1.word(), "unknown");
    let (counts, cache, _) = compare(
        [body, body],
        [with(r#"{"system":"Monday"}"#, true), with(r#"{"system":"Sunday"}"#, true)],
    );
    assert_eq!((counts.changed, &*cache.broken().unwrap().path), (1, "system"));
}

#[test]
fn a_tool_result_that_becomes_an_error_has_changed() {
    let [unsaid, no, yes] = [json!(null), json!(false), json!(true)].map(|is_error| {
        json!({"role": "user", "content": [{"type": "tool_result", "content": "r", "is_error": is_error}]}).to_string()
    });
    assert!(reads_alike([&unsaid, &no], None) && !reads_alike([&no, &yes], None));
}

#[test]
fn emoji_that_pythons_client_dropped_are_no_edit_but_others_are() {
    let [whole, respelled, edited] = [
        r#"{"role":"user","content":"é🙂"}"#,
        r#"{"role": "user", "content": "\u00e9"}"#,
        r#"{"role":"user","content":"é"}"#,
    ];
    for (pair, is_same) in [
        ([whole, respelled], true),
        ([respelled, whole], true),
        ([whole, edited], false),
        ([edited, whole], false),
    ] {
        assert_eq!(
            reads_alike(pair, Some(Context { is_traced: true, ..Context::default() })),
            is_same,
            "{pair:?}"
        );
        assert!(!reads_alike(pair, None), "a log has what the provider got");
    }
}

#[test]
fn what_bodies_share_in_a_pool_is_parsed_once() {
    let (mut pool, mut parser) = (String::from(r#"]}{"messages":["#), Parser::default());
    let mut read = |number, pool: &str| {
        // In three pieces, the second of which starts inside a message.
        let spans = [2..20, 20..pool.len() - 1, 0..2];
        let text = Text::pooled(number, pool.as_bytes(), &spans);
        let body = text.to_vec();
        let outline = parser.outline(text, None).unwrap();
        (Prompt::new(outline.into(), move |range| body[range].into()), parser.bytes_parsed())
    };
    let mut prompts = Vec::new();
    for call in 0..500 {
        pool += &format!(r#"{{"role":"user","content":"message {call}"}},"#);
        let (prompt, parsed) = read(0, &pool);
        assert!(prompt.len() == call + 1 && parsed < pool.len() as u64);
        prompts.push(prompt);
    }
    assert_eq!(Cache::between(&prompts[250], &prompts[499]), Cache::Holds);
    let (other, _) = read(1, &pool.replace("message ", "MESSAGE "));
    let counts = Diff::new(&prompts[499], &other, Detail::Brief).counts();
    assert_eq!(counts.kept, 0, "another pool has other bytes at the same offsets");
}

#[test]
fn the_first_place_that_breaks_the_cache_is_named() {
    let base = json!({
        "model": "m", "temperature": 0, "system": [{"type": "text", "text": "It is é 09:00."}],
        "tools": [{"name": "a", "description": "x"}, {"name": "b", "description": "y"}],
        "messages": [{"role": "user", "content": "one"}, {"role": "assistant", "content": [{"type": "text", "text": "two"}]}],
    });
    type Edit = fn(&mut Value);
    let cases: [(Edit, _, &[&str]); 7] = [
        (
            |body| body["messages"].as_array_mut().unwrap().push(json!("three")),
            None,
            &["messages[2]"],
        ),
        (|body| body["temperature"] = json!(1), None, &["temperature"]),
        (|body| body["tools"][1]["cache_control"] = json!({}), None, &[]),
        (|body| body["model"] = json!("n"), Some(("model", 0, 3)), &["model"]),
        (
            |body| body["tools"][1]["description"] = json!("z"),
            Some(("tools[1].description", 0, 3)),
            &["tools"],
        ),
        (
            |body| body["system"][0]["text"] = json!("It is é 09:05."),
            Some(("system[0].text", 12, 3)),
            &["system"],
        ),
        (
            |body| body["messages"][1]["content"] = json!("twice"),
            Some(("messages[1].content", 2, 1)),
            &["messages[1]"],
        ),
    ];
    for (edit, expected, changed) in cases {
        let (mut edited, mut parser) = (base.clone(), Parser::default());
        edit(&mut edited);
        let (before, after) =
            (prompt(&mut parser, &base.to_string()), prompt(&mut parser, &edited.to_string()));
        let diff = Diff::new(&before, &after, Detail::Brief);
        let found = Cache::between(&before, &after).broken().cloned();
        assert_eq!(
            found.as_ref().map(|found| (&*found.path, found.offset, found.messages_after)),
            expected
        );
        assert!(
            found.is_none_or(|found| 0 < found.bytes_after && found.bytes_after <= found.bytes)
        );
        assert_eq!(
            diff.changes(0)
                .filter(|change| !change.lines.is_empty())
                .map(|change| change.path)
                .collect::<Vec<_>>(),
            changed
        );
    }
}

#[test]
fn a_change_deep_in_a_long_line_stays_in_view() {
    let mut parser = Parser::default();
    let [before, after] = ["old", "new"].map(|word| {
        prompt(
            &mut parser,
            &json!({"messages": [format!("{0}{word}{0}", "é".repeat(5000))]}).to_string(),
        )
    });
    let change = Diff::new(&before, &after, Detail::Brief).changes(0).next().unwrap();
    assert!(
        matches!(&change.lines[..], [old, new] if old.sign == '-' && old.text.contains("old") && new.text.contains("new") && new.text.len() < 650)
    );
}
