//! Whole conversations through the proxy: what is kept of each call, and its session.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::{Arc, Mutex};

use bodycut_calls::Calls;
use bodycut_prompt::Parser;
use bodycut_sim::{Habit, Rng, Settings, Shape, Strategy, Window};
use serde_json::{Value, json};

use crate::harness::{Shell, call_body, column, shared};
use crate::rig::captures::{json, sorted};
use crate::rig::server::{Request, Served, read_body, read_head};
use crate::rig::upstream::{self, begin_stream, respond, send_piece};

/// What the mock answers next.
#[derive(Clone, Default)]
struct Script {
    status: u16,
    headers: String,
    pieces: Vec<Vec<u8>>,
    is_stream: bool,
    /// `upstream closed early` or `client closed early`, if either.
    ending: String,
}

impl Script {
    fn whole(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, pieces: vec![body.into()], ..Self::default() }
    }
}

struct Proxy {
    shell: Shell,
    address: String,
    script: Arc<Mutex<Script>>,
    server: Option<Served>,
}

impl Proxy {
    fn new() -> Self {
        let script = Arc::<Mutex<Script>>::default();
        let next = script.clone();
        let address = upstream::start(move |_, stream| {
            let script = next.lock().unwrap().clone();
            if !script.is_stream {
                return respond(stream, script.status, &script.headers, &script.pieces.concat());
            }
            begin_stream(stream, &script.headers)?;
            script.pieces.iter().try_for_each(|piece| send_piece(stream, piece).map(drop))?;
            match &*script.ending {
                "upstream closed early" => Ok(false),
                "client closed early" => stream.read_to_end(&mut Vec::new()).map(|_| false),
                _ => send_piece(stream, b""),
            }
        });
        Self { shell: Shell::new(), address, script, server: None }
    }

    /// Makes a call, and asserts that the client gets just what the upstream sent.
    fn call(&mut self, request: &Request, script: Script) {
        *self.script.lock().unwrap() = script.clone();
        let options = format!("--upstream p=http://{}", self.address);
        let mut client = self.server.get_or_insert_with(|| self.shell.serve(&options)).client();
        client.start(request).unwrap();
        let (line, headers) = read_head(&mut client.0).unwrap();
        let sent = script.pieces.concat();
        let mut got = Vec::new();
        if script.ending == "client closed early" {
            while got.len() < sent.len() {
                got.extend(crate::rig::server::read_piece(&mut client.0).unwrap());
            }
        } else {
            let outcome = read_body(&mut client.0, &headers, &mut got);
            assert_eq!(outcome.is_err(), script.ending == "upstream closed early");
        }
        assert!(got == sent && line.contains(&script.status.to_string()), "{line}");
    }

    /// The lines of `history`, in the order that the calls were made.
    fn stop(&mut self) -> Vec<Value> {
        self.server.take().unwrap().stop();
        let mut lines = self.shell.json("history");
        let store = bodycut_store::Store::open(self.shell.path("bodycut.db")).unwrap();
        let mut starts = HashMap::new();
        for session in store.sessions().unwrap() {
            let mut calls = Calls::open(store.session(&session.name).unwrap()).unwrap();
            starts.extend(
                (0..calls.len())
                    .map(|index| calls.get(index).unwrap())
                    .map(|call| (call.id, call.started)),
            );
        }
        lines.sort_by_key(|line| starts[line["call"].as_str().unwrap()]);
        lines
    }
}

/// Each value as the order of its first appearance.
pub fn numbered(values: Vec<Value>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let mut number = |value| {
        let next = numbers.len();
        *numbers.entry(value).or_insert(next)
    };
    values.into_iter().map(&mut number).collect()
}

fn post(body: impl Into<Vec<u8>>) -> Request {
    Request::new("POST /proxy/p/chat/completions", body)
}

#[test]
fn streams_split_at_any_byte_and_broken_anywhere_are_kept_as_they_passed() {
    for seed in bodycut_sim::seeds(0..12) {
        let mut rng = Rng::new(seed);
        let shape =
            [Shape::OpenAi, Shape::Responses, Shape::Anthropic, Shape::Gemini][seed as usize % 4];
        let habits = vec![Habit::Tools, Habit::Responses, Habit::Unicode, Habit::CacheMarker];
        let plain = Settings::new(Window(8_000), Strategy::Trim);
        let settings =
            Settings { seed, shape, habits, conversations: 3, max_rounds: Some(14), ..plain };
        let mut proxy = Proxy::new();
        let mut expected = Vec::new();
        for call in settings.calls() {
            let response = serde_json::from_slice(&call.response.unwrap()).unwrap();
            let stream = shape.stream(&response, &mut rng).unwrap().concat().into_bytes();
            // An attempt that breaks off is made again.
            let lens = [rng.below(stream.len()), stream.len()];
            for &len in &lens[usize::from(!rng.one_in(5))..] {
                let mut rest = &stream[..len];
                let mut pieces = Vec::new();
                while !rest.is_empty() {
                    pieces
                        .push(rest.split_off(..rest.len().min(1 + rng.below(900))).unwrap().into());
                }
                let ending = if len < stream.len() { "upstream closed early" } else { "" };
                let script = Script {
                    status: 200,
                    pieces,
                    is_stream: true,
                    ending: ending.into(),
                    ..Script::default()
                };
                proxy.call(&post(call.body.clone()), script);
                expected.push((
                    call.truth.conversation,
                    call.body.clone(),
                    stream[..len].to_vec(),
                    len < stream.len(),
                ));
            }
            if rng.one_in(20) {
                proxy.stop();
            }
        }
        proxy.call(&post("{}"), Script::whole(200, "{}"));
        let mut lines = proxy.stop();
        lines.pop();
        let conversations = expected.iter().map(|(conversation, ..)| json!(conversation)).collect();
        assert_eq!(numbered(column(&lines, "session")), numbered(conversations));
        let store = bodycut_store::Store::open(proxy.shell.path("bodycut.db")).unwrap();
        for (line, (_, request, response, is_broken)) in lines.iter().zip(expected) {
            let body = |side| call_body(&store, line, side);
            assert!(body("request") == request && body("response") == response);
            assert_eq!(line["status"] == "error", is_broken);
            assert!(is_broken || line["output_tokens"].is_u64(), "{line}");
        }
    }
}

/// Each call is messages separated by `|`, which alternate, then `=>` and its answer or `!`.
fn sessions_of(calls: &[&str]) -> Vec<usize> {
    let mut proxy = Proxy::new();
    for call in calls {
        let (prompt, answer) = call.split_once("=>").unwrap();
        let texts: Vec<_> = prompt.split('|').collect();
        let role = |index: usize| if (texts.len() - index) % 2 == 1 { "user" } else { "assistant" };
        let messages: Vec<_> = texts
            .iter()
            .enumerate()
            .map(|(index, text)| json!({"role": role(index), "content": text}))
            .collect();
        let response = json!({"choices": [{"message": {"role": "assistant", "content": answer}}]});
        let script = Script::whole(if answer == "!" { 500 } else { 200 }, response.to_string());
        proxy.call(&post(json!({"messages": messages}).to_string()), script);
    }
    numbered(column(&proxy.stop(), "session"))
}

#[test]
fn conversations_that_start_alike_stay_apart_and_a_retry_stays_with_its_attempt() {
    assert_eq!(
        sessions_of(&["Hi=>a", "Hi=>b", "Hi|a|x=>c", "Hi|b|y=>d", "Hi|a|x|c|z=>e"]),
        [0, 1, 0, 1, 0]
    );
    assert_eq!(
        sessions_of(&["Hi=>a", "Hi=>a", "Hi|a|x=>c", "Hi|a|y=>d", "Hi|a|x|c|z=>e"]),
        [0, 1, 1, 0, 1]
    );
    assert_eq!(
        sessions_of(&["Hi=>!", "Hi=>!", "Hi=>a", "Hi=>b", "Hi|a|x=>!", "Hi|a|x=>c"]),
        [0, 0, 0, 1, 0, 0]
    );
}

#[test]
fn history_or_the_latest_answer_is_enough() {
    assert_eq!(
        sessions_of(&["p=>same", "q=>same", "p|rewritten|x=>same", "q|rewritten|y=>same"]),
        [0, 1, 0, 1]
    );
    let long = "An answer that is long enough to be known by.";
    assert_eq!(
        sessions_of(&[&format!("p|a|x=>{long}"), "q=>b", &format!("{long}|y=>c")]),
        [0, 1, 0]
    );
    assert_eq!(sessions_of(&["p=>a", "p|a|x=>b", "p|a|fork=>c", "other|a|x=>d"]), [0, 0, 0, 1]);
}

#[test]
fn a_header_or_a_clients_own_id_names_the_session() {
    let mut proxy = Proxy::new();
    let ask = || post(r#"{"input":"Hi"}"#);
    for request in [
        ask().with("x-bodycut-session", "mine").with("thread-id", "t"),
        ask().with("thread-id", "t"),
        ask().with("x-claude-code-session-id", "c"),
        post(r#"{"input":"Hi","conversation":{"id":"conv"}}"#),
        post(r#"{"input":"More","previous_response_id":"r"}"#),
    ] {
        proxy.call(&request, Script::whole(200, r#"{"id":"r"}"#));
    }
    let lines = proxy.stop();
    assert_eq!(column(&lines, "session"), ["mine", "p/t", "p/c", "p/conv", "p/conv"]);
    assert_eq!(lines[4]["relation"], "continues");
}

#[test]
fn a_model_in_the_path_counts_for_the_cache() {
    let mut proxy = Proxy::new();
    for model in ["a", "a", "b"] {
        let line = format!("POST /proxy/p/v1/models/{model}:generateContent");
        proxy.call(
            &Request::new(&line, r#"{"contents":["Hi"]}"#).with("x-bodycut-session", "s"),
            Script::whole(200, "{}"),
        );
    }
    let lines = proxy.stop();
    assert_eq!(
        [column(&lines, "model"), column(&lines, "cache")],
        [["a", "a", "b"], ["unknown", "holds", "breaks"]]
    );
}

/// Holds the lines of `history`, in the order of time, to the calls of an `expect.json`.
pub fn assert_calls(shell: &Shell, name: &str, lines: &[Value], expected: &[Value]) {
    assert_eq!(lines.len(), expected.len(), "{name}");
    assert_eq!(
        numbered(column(lines, "session")),
        numbered(column(expected, "conversation")),
        "{name}"
    );
    let sessions: HashSet<_> = column(lines, "session").into_iter().collect();
    assert_eq!(shell.json("ls").len(), sessions.len(), "{name}");
    let store = bodycut_store::Store::open(shell.path("bodycut.db")).unwrap();
    for (line, expected) in lines.iter().zip(expected) {
        let context = format!("{name}: {line}\nis not {expected}");
        let session = line["session"].as_str().unwrap();
        // A `prompt_cache_key` may span conversations, so it names no session.
        let id = expected["conversation_id"].as_str().unwrap_or_default();
        let is_cache_key = name.contains("exchanges/openai-");
        assert!(is_cache_key || session.ends_with(id), "{context}");
        assert_eq!(line["status"] == "error", !expected["error"].is_null(), "{context}");
        for key in ["model", "input_tokens", "cached_tokens", "output_tokens"] {
            // The true count may still be in the response that a span carries.
            let is_right = [Some(&expected[key]), expected["export_says"].get(key)]
                .contains(&Some(&line[key]));
            assert!(is_right, "{key} in {context}");
        }
        let mut calls = Calls::open(store.session(session).unwrap()).unwrap();
        let index = calls.find(line["call"].as_str().unwrap()).unwrap();
        let Some(prompt) = calls.prompt(index, &mut Parser::default()).unwrap() else {
            assert!(line["omitted"].is_string() && line["relation"] == "unknown", "{context}");
            continue;
        };
        let relation = if expected["relation"] == "retry" {
            &json!("continues")
        } else {
            &expected["relation"]
        };
        assert_eq!(&line["relation"], relation, "{context}");
        let last = expected["last_user_or_tool_text"].as_str().unwrap();
        let mut blocks = (0..prompt.len()).flat_map(|index| prompt.message(index).blocks);
        assert!(
            blocks
                .any(|block| block.text.contains(last)
                    || block.text.contains(&json!(last).to_string())),
            "{context}"
        );

        let messages = calls.answer(index).unwrap().unwrap_or_default().messages();
        let blocks = || messages.iter().flat_map(|message| &message.blocks);
        let text: String =
            blocks().filter(|block| block.kind == "text").map(|block| &*block.text).collect();
        assert_eq!(text, expected["answer_text"].as_str().unwrap_or_default(), "{context}");
        let names: Vec<_> =
            blocks().filter(|block| block.is_call()).map(|block| json!(block.name)).collect();
        let calls = expected["tool_calls"].as_array().cloned().unwrap_or_default();
        assert_eq!(
            names,
            calls.iter().map(|call| call.get("name").unwrap_or(call).clone()).collect::<Vec<_>>(),
            "{context}"
        );
    }
}

#[test]
fn other_peoples_exchanges_give_their_results() {
    let Some(root) = shared("exchanges") else { return };
    for folder in sorted(&root).into_iter().filter(|folder| !folder.ends_with("codex-websocket-a"))
    {
        let mut proxy = Proxy::new();
        for file in sorted(&folder).into_iter().filter(|file| file.extension().unwrap() == "body") {
            let facts = json(&file.with_extension("json"));
            let headers = |key: &str| {
                let all = facts[key].as_object().unwrap().iter();
                let all = all
                    .map(|(name, value)| (name.to_lowercase(), value.as_str().unwrap().to_owned()));
                all.filter(|(name, _)| {
                    !["host", "content-length", "transfer-encoding"].contains(&&**name)
                })
            };
            let line = format!(
                "{} /proxy/p{}",
                facts["method"].as_str().unwrap(),
                facts["path"].as_str().unwrap()
            );
            let request = Request {
                line,
                headers: headers("headers").collect(),
                body: std::fs::read(&file).unwrap(),
            };
            let script = Script {
                status: facts["status"].as_u64().unwrap() as u16,
                headers: headers("response_headers")
                    .map(|(name, value)| format!("{name}: {value}\r\n"))
                    .collect(),
                pieces: std::fs::read(file.with_extension("response"))
                    .unwrap()
                    .chunks(97)
                    .map(Vec::from)
                    .collect(),
                is_stream: facts["response_headers"]["Transfer-Encoding"].is_string(),
                ending: facts["ended"].as_str().unwrap_or_default().into(),
            };
            proxy.call(&request, script);
        }
        let lines = proxy.stop();
        let expected = json(&folder.join("expect.json"));
        assert_calls(
            &proxy.shell,
            &folder.display().to_string(),
            &lines,
            expected["calls"].as_array().unwrap(),
        );
    }
}
