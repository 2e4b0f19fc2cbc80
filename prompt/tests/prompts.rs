//! Reading prompts in every shape, and comparing two.

use bodycut_prompt::Json;
use bodycut_prompt::diff::{Detail, Diff};
use bodycut_prompt::prompt::{Parser, Prompt, Text, answer, is_response};
use bodycut_sim::{Habit, Settings, Shape, Strategy, Window};
use serde_json::{Value, json};

fn prompt(parser: &mut Parser, body: &str) -> Prompt {
    Prompt::new(parser, Text::whole(body.as_bytes()), Json::default()).unwrap()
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
        assert!(is_response(&response) && !is_response(&call.body), "{shape}");
        assert_eq!(
            (prompt.tools.len(), &*prompt.tools[0].0, prompt.outline.system_len),
            (12, "service_health", 1),
            "{shape}"
        );
        let messages = (0..prompt.outline.ids.len())
            .map(|index| prompt.message(index))
            .chain(answer(&response));
        // Gemini wraps a tool's result in an object.
        let blocks = messages.flat_map(|message| message.blocks);
        blocks
            .map(|block| {
                (
                    block.kind,
                    block.name,
                    Json::new(block.text.as_bytes()).get("output").string().unwrap_or(block.text),
                )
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
    ] {
        let wrapped = prompt(&mut parser, &format!("\u{feff}{line:#}"));
        assert_eq!(
            (&wrapped.outline.ids, &wrapped.parameters, wrapped.message(0).text()),
            (&plain.outline.ids, &plain.parameters, "Hi".into())
        );
    }
}

#[test]
fn odd_values_are_shown_as_they_were_sent() {
    let body = r#"{"seed":12345678901234567890,"t":NaN,"messages":[{"role":"user","content":"a\ud83d"},{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"{\"n\": 98765432109876543210}"}}]}]}"#;
    let prompt = prompt(&mut Parser::default(), body);
    assert_eq!(
        prompt.parameters,
        [("seed".into(), "12345678901234567890".into()), ("t".into(), "NaN".into())]
    );
    assert_eq!(
        [prompt.message(0).text(), prompt.message(1).text()],
        [r"a\xed\xa0\xbd", r#"{"n":98765432109876543210}"#]
    );
}

#[test]
fn a_tool_result_that_becomes_an_error_has_changed() {
    let mut parser = Parser::default();
    let [unsaid, no, yes] = [json!(null), json!(false), json!(true)].map(|is_error| {
        let content = json!([{"type": "tool_result", "content": "r", "is_error": is_error}]);
        prompt(
            &mut parser,
            &json!({"messages": [{"role": "user", "content": content}]}).to_string(),
        )
        .outline
        .ids
    });
    assert!(unsaid == no && no != yes);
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
        let mut parser = Parser::default();
        let [a, b] = pair.map(|message| {
            prompt(&mut parser, &format!(r#"{{"messages":[{message}]}}"#)).outline.ids
        });
        assert_eq!(a == b, is_same, "{pair:?}");
    }
}

#[test]
fn what_bodies_share_in_a_pool_is_parsed_once() {
    let (mut pool, mut parser) = (String::from(r#"]}{"messages":["#), Parser::default());
    for call in 0..500 {
        pool += &format!(r#"{{"role":"user","content":"message {call}"}},"#);
        // In three pieces, the second of which starts inside a message.
        let outline = parser
            .outline(Text::pooled(0, pool.as_bytes(), &[2..20, 20..pool.len() - 1, 0..2]))
            .unwrap();
        assert_eq!(outline.ids, (0..=call).collect::<Vec<_>>());
    }
    assert!(parser.bytes_parsed() < pool.len() as u64);
    let other = pool.replace("message ", "MESSAGE ");
    let outline = parser
        .outline(Text::pooled(1, other.as_bytes(), &[2..20, 20..pool.len() - 1, 0..2]))
        .unwrap();
    assert_eq!(outline.ids[0], 500, "another pool has other bytes at the same offsets");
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
        let found = diff.cache_break();
        assert_eq!(
            found.as_ref().map(|found| (&*found.path, found.offset, found.messages_after)),
            expected
        );
        assert!(
            found.is_none_or(|found| 0 < found.bytes_after && found.bytes_after <= found.bytes)
        );
        assert_eq!(
            diff.changes()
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
    let change = Diff::new(&before, &after, Detail::Brief).changes().next().unwrap();
    assert!(
        matches!(&change.lines[..], [old, new] if old.sign == '-' && old.text.contains("old") && new.text.contains("new") && new.text.len() < 650)
    );
}
