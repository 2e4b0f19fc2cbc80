//! Another program as a [`Subject`], over one JSON object per line on its stdin and stdout.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bodycut_reference::{Labels, MAX_BODY};
use serde::Deserialize;
use serde_json::json;

use super::vector::BodyText;
use super::{Answer, Breakdown, Input, Request, Subject};

/// A long request gets a second more for each this many bytes.
const BYTES_PER_SECOND: usize = 4 << 20;

/// A running adapter. It is started again after each breakdown.
pub struct Program {
    command: Vec<OsString>,
    patience: Duration,
    process: Option<Process>,
    is_quiet: bool,
}

impl Program {
    /// Starts `command`. Taking longer than `patience` over one answer counts as hanging.
    pub fn start(command: &[OsString], patience: Duration) -> io::Result<Self> {
        let process = Some(Process::spawn(command, Stdio::inherit())?);
        Ok(Self { command: command.into(), patience, process, is_quiet: false })
    }

    fn exchange(&mut self, request: Request) -> Result<Answer, Breakdown> {
        let process = match &mut self.process {
            Some(process) => process,
            empty => {
                // Shrinking repeats a crash many times. One stack trace is enough.
                let stderr = if self.is_quiet { Stdio::null() } else { Stdio::inherit() };
                let process = Process::spawn(&self.command, stderr);
                empty.insert(
                    process.map_err(|e| Breakdown::Crashed(format!("it did not start: {e}")))?,
                )
            }
        };
        let line = spell(request);
        let extra = Duration::from_secs((line.len() / BYTES_PER_SECOND) as u64);
        let patience = self.patience.saturating_add(extra);
        // A program that has gone is noticed by its missing answer.
        process.requests.send(line).ok();
        match process.answers.recv_timeout(patience) {
            Ok(line) => parse(&line).map_err(|why| {
                let start = String::from_utf8_lossy(&line[..line.len().min(120)]);
                Breakdown::Garbled(format!("it wrote {start:?}: {why}"))
            }),
            Err(RecvTimeoutError::Timeout) => Err(Breakdown::Hung(format!(
                "no answer within {patience:?} (does it flush stdout?)"
            ))),
            Err(RecvTimeoutError::Disconnected) => Err(Breakdown::Crashed(process.last_words())),
        }
    }
}

impl Subject for Program {
    fn ask(&mut self, request: Request) -> Result<Answer, Breakdown> {
        self.exchange(request).inspect_err(|_| (self.process, self.is_quiet) = (None, true))
    }
}

/// Threads do the reading and writing, so that a full or silent pipe cannot block the judge.
struct Process {
    child: Child,
    requests: Sender<String>,
    answers: Receiver<Vec<u8>>,
}

impl Process {
    fn spawn(command: &[OsString], stderr: Stdio) -> io::Result<Self> {
        let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        let mut child = command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()?;
        let mut stdin = child.stdin.take().expect("piped");
        let mut stdout = BufReader::new(child.stdout.take().expect("piped"));
        let (requests, to_write) = mpsc::channel::<String>();
        let (read, answers) = mpsc::sync_channel(1);
        thread::spawn(move || {
            to_write.iter().try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        thread::spawn(move || {
            loop {
                let mut line = Vec::new();
                let len = stdout.by_ref().take(2 * MAX_BODY as u64).read_until(b'\n', &mut line);
                if len.unwrap_or(0) == 0 || read.send(line).is_err() {
                    break;
                }
            }
        });
        Ok(Self { child, requests, answers })
    }

    /// A process closes its stdout a moment before it can be waited for.
    fn last_words(&mut self) -> String {
        for _ in 0..500 {
            if let Ok(Some(status)) = self.child.try_wait() {
                return format!("it ended with {status}");
            }
            thread::sleep(Duration::from_millis(2));
        }
        "it closed its stdout".into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn spell(request: Request) -> String {
    let (members, key, bytes) = match request {
        Request::Open => return format!("{}\n", json!({"op": "open"})),
        Request::Rebuild(id) => return format!("{}\n", json!({"op": "rebuild", "id": id})),
        Request::Add(record) => (json!({"op": "add"}), "record_b64", record),
        Request::Cut(Input { id, labels: Labels { role, src, keys }, bytes }) => {
            let members = json!({"op": "cut", "id": id, "role": role, "src": src, "keys": keys});
            (members, "body_b64", bytes)
        }
    };
    // Base64 needs no escapes, so a body of 256 MiB is encoded straight into its line.
    let mut line = members.to_string();
    line.pop();
    line.reserve(bytes.len() / 3 * 4 + 32);
    line += &format!(r#","{key}":""#);
    BASE64_STANDARD.encode_string(bytes, &mut line);
    line + "\"}\n"
}

fn parse(line: &[u8]) -> Result<Answer, String> {
    #[derive(Deserialize)]
    struct Reply {
        error: Option<String>,
        record: Option<String>,
        #[serde(flatten)]
        body: BodyText,
        repeat: Option<bool>,
        ok: Option<bool>,
    }
    let reply: Reply = serde_json::from_slice(line).map_err(|error| error.to_string())?;
    (reply.error.map(Answer::Refused))
        .or(reply.record.map(|record| Answer::Record(record.into())))
        .or(reply.body.into_bytes()?.map(Answer::Body))
        .or((reply.repeat == Some(true)).then_some(Answer::Repeat))
        .or((reply.ok == Some(true)).then_some(Answer::Done))
        .ok_or_else(|| "expected one of ok, record, repeat, body_b64 and error".into())
}
