//! Simulated conversations as a LangSmith client would trace them, in each transport.

use std::io::Write;

use bodycut_sim::{Call, Habit, Settings};
use serde_json::{Value, json};

use super::server::Request;

/// A post or a patch.
#[derive(Clone)]
pub struct Operation {
    pub verb: &'static str,
    pub run: String,
    pub head: Value,
    pub parts: Vec<(&'static str, Vec<u8>)>,
}

/// The id of the run of call number `index`.
pub fn run_id(prefix: &str, index: usize) -> String {
    format!("{prefix}-{index:05}")
}

/// Each call is a trace: a root, a tool if the call is a nested agent's, and the model run.
/// `thread` names a conversation's thread, and may give an empty name.
pub fn trace(
    prefix: &str,
    settings: &Settings,
    thread: impl Fn(usize) -> String,
) -> (Vec<Call>, Vec<Operation>) {
    let habits = [&settings.habits[..], &[Habit::Responses]].concat();
    let calls: Vec<_> = Settings { habits, ..settings.clone() }.calls().collect();
    let mut operations = Vec::new();
    for (index, call) in calls.iter().enumerate() {
        let (id, time) = (run_id(prefix, index), 1_800_000_000_000 + 10 * index);
        let root = format!("{id}-root");
        let tool = (call.truth.stream > 0)
            .then(|| format!("{prefix}-tool-{}-{}", call.truth.conversation, call.truth.stream));
        let extra = json!({"metadata": {"thread_id": thread(call.truth.conversation), "ls_model_name": "sim-1"}}).to_string().into_bytes();
        let mut add = |verb,
                       run: &str,
                       run_type: &str,
                       ancestors: &[&String],
                       is_ended: bool,
                       mut parts: Vec<_>| {
            let order: Vec<_> = ancestors
                .iter()
                .map(|ancestor| format!("0Z{ancestor}"))
                .chain([format!("0Z{run}")])
                .collect();
            let head = json!({
                "id": run, "name": run_type, "run_type": run_type, "session_name": "sim", "trace_id": root,
                "dotted_order": order.join("."), "start_time": time, "end_time": is_ended.then_some(time + 5),
            });
            parts.push(("extra", extra.clone()));
            operations.push(Operation { verb, run: run.into(), head, parts });
        };
        add("post", &root, "chain", &[], true, vec![("inputs", br#"{"input":"go on"}"#.into())]);
        if let Some(tool) = tool.as_ref().filter(|_| call.truth.kept == 0) {
            add("post", tool, "tool", &[&root], true, Vec::new());
        }
        let ancestors: Vec<_> = [&root].into_iter().chain(&tool).collect();
        add(
            "post",
            &id,
            "llm",
            &ancestors,
            false,
            vec![("inputs", call.body.clone()), ("outputs", b"{}".into())],
        );
        add(
            "patch",
            &id,
            "llm",
            &ancestors,
            true,
            vec![("outputs", call.response.clone().unwrap())],
        );
    }
    (calls, operations)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Multipart,
    Zstd,
    Gzip,
    Batch,
    /// One operation to a request.
    Single,
}

impl Transport {
    pub const ALL: [Self; 5] = [Self::Multipart, Self::Zstd, Self::Gzip, Self::Batch, Self::Single];

    /// The requests that carry `operations`.
    pub fn requests(self, operations: &[Operation]) -> Vec<Request> {
        let plain = match self {
            Self::Multipart | Self::Zstd | Self::Gzip => vec![multipart(operations)],
            Self::Batch => {
                let list = |verb| {
                    operations
                        .iter()
                        .filter(|op| op.verb == verb)
                        .map(Operation::object)
                        .collect::<Vec<_>>()
                        .join(&b',')
                };
                vec![Request::new(
                    "POST /runs/batch",
                    [br#"{"post":["#, &list("post")[..], br#"],"patch":["#, &list("patch"), b"]}"]
                        .concat(),
                )]
            }
            Self::Single => {
                let line = |op: &Operation| {
                    if op.verb == "post" {
                        "POST /runs".into()
                    } else {
                        format!("PATCH /runs/{}", op.run)
                    }
                };
                operations.iter().map(|op| Request::new(&line(op), op.object())).collect()
            }
        };
        plain.into_iter().map(|request| self.compress(request)).collect()
    }

    fn compress(self, request: Request) -> Request {
        match self {
            Self::Zstd => {
                Request { body: zstd::encode_all(&request.body[..], 1).unwrap(), ..request }
                    .with("content-encoding", "zstd")
            }
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&request.body).unwrap();
                Request { body: encoder.finish().unwrap(), ..request }
                    .with("content-encoding", "gzip")
            }
            _ => request,
        }
    }
}

pub const MULTIPART_TYPE: &str = "multipart/form-data; boundary=7d3f1c9a5b2e4f60";

pub fn multipart(operations: &[Operation]) -> Request {
    let mut body = Vec::new();
    for Operation { verb, run, head, parts } in operations {
        let head = head.to_string().into_bytes();
        for (suffix, bytes) in [(String::new(), &head)]
            .into_iter()
            .chain(parts.iter().map(|(name, bytes)| (format!(".{name}"), bytes)))
        {
            write!(body, "--7d3f1c9a5b2e4f60\r\nContent-Disposition: form-data; name=\"{verb}.{run}{suffix}\"\r\nContent-Type: application/json\r\n\r\n").unwrap();
            body.extend([bytes, &b"\r\n"[..]].concat());
        }
    }
    body.extend(b"--7d3f1c9a5b2e4f60--\r\n");
    Request::new("POST /runs/multipart", body).with("content-type", MULTIPART_TYPE)
}

impl Operation {
    fn object(&self) -> Vec<u8> {
        let mut object = self.head.to_string().into_bytes();
        object.pop();
        self.parts.iter().for_each(|(name, bytes)| {
            object.extend([format!(r#","{name}":"#).as_bytes(), bytes].concat())
        });
        object.push(b'}');
        object
    }
}
