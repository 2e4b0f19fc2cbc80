//! Recorded traffic of real LangSmith clients.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::server::Request;

pub struct Capture {
    pub name: String,
    pub requests: Vec<Request>,
    /// What its `expect.json` says of each model call.
    pub llm_runs: Vec<Value>,
}

impl Capture {
    /// The project's own captures.
    pub fn corpus() -> Vec<Self> {
        Self::all_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus/captures"))
    }

    /// Each `NAME.jsonl.zst` in `folder`, and each folder of `NNN.json` and `NNN.body` files.
    pub fn all_in(folder: &Path) -> Vec<Self> {
        let captures = sorted(folder).into_iter().filter_map(|path| {
            let file_name = path.file_name()?.to_str()?;
            let (name, requests, expect): (_, Vec<_>, _) = if path.is_dir() {
                (file_name, Self::requests_in(&path), path.join("expect.json"))
            } else {
                let name = file_name.strip_suffix(".jsonl.zst")?;
                let text = zstd::decode_all(std::fs::File::open(&path).unwrap()).unwrap();
                let requests = serde_json::Deserializer::from_slice(&text)
                    .into_iter::<Value>()
                    .map(Result::unwrap)
                    .map(|line| {
                        let decoded = line["body_b64"]
                            .as_str()
                            .map(|text| BASE64_STANDARD.decode(text).unwrap());
                        request(
                            &line,
                            decoded.unwrap_or_else(|| line["body"].as_str().unwrap().into()),
                        )
                    });
                (name, requests.collect(), folder.join(format!("{name}.expect.json")))
            };
            Some(Self {
                name: name.into(),
                requests,
                llm_runs: json(&expect)["llm_runs"].as_array()?.clone(),
            })
        });
        captures.collect()
    }

    /// The requests in a folder of `NNN.json` and `NNN.body` files.
    pub fn requests_in(folder: &Path) -> Vec<Request> {
        let mut bodies = sorted(folder);
        bodies.retain(|file| file.extension().is_some_and(|extension| extension == "body"));
        let read = |body: &std::path::PathBuf| {
            request(&json(&body.with_extension("json")), std::fs::read(body).unwrap())
        };
        bodies.iter().map(read).collect()
    }
}

pub fn json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub fn sorted(folder: &Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn request(recorded: &Value, body: Vec<u8>) -> Request {
    let headers = recorded["headers"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name.to_lowercase(), value.as_str().unwrap().into()));
    let line =
        format!("{} {}", recorded["method"].as_str().unwrap(), recorded["path"].as_str().unwrap());
    Request {
        line,
        headers: headers
            .filter(|(name, _)| {
                matches!(&**name, "content-type" | "content-encoding" | "langsmith-project")
            })
            .collect(),
        body,
    }
}
