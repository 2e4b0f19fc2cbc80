//! Running the binary in a scratch folder.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bodycut_sim::{Settings, Strategy, Window};
use serde_json::Value;

use crate::rig::server::{Request, Served};

pub struct Shell(tempfile::TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Shell {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// `line` is split at spaces. A word that starts with `@` is a path in the repository.
    pub fn command(&self, line: &str) -> Command {
        self.limited("", line)
    }

    /// The command under the limits that the shell commands in `setup` put on it.
    pub fn limited(&self, setup: &str, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{setup}\nexec \"$@\""), "sh", env!("CARGO_BIN_EXE_bodycut")]);
        command.args(
            line.split(' ').map(|word| word.strip_prefix('@').map_or(word.into(), repository)),
        );
        command.current_dir(self.0.path()).env_remove("BODYCUT_STORE");
        // No test may reach beyond loopback.
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.ends_with("_PROXY")
                || ["OPENAI_", "ANTHROPIC_", "GOOGLE_"].iter().any(|start| upper.starts_with(start))
            {
                command.env_remove(name);
            }
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts `serve` with more `options`, if any.
    pub fn serve(&self, options: &str) -> Served {
        Served::start(self.command(format!("serve {options}").trim()))
    }

    /// Sends `requests` to a server of its own, which must accept them all, and stops it.
    pub fn deliver<'a>(&self, options: &str, requests: impl IntoIterator<Item = &'a Request>) {
        let server = self.serve(options);
        let mut client = server.client();
        for request in requests {
            let reply = client.send(request).unwrap();
            assert!(
                matches!(reply.status, 200..=202),
                "{}: {}",
                request.line,
                String::from_utf8_lossy(&reply.body)
            );
        }
        server.stop();
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(self.command(line), b"")
    }

    /// The stdout of a command that must succeed.
    pub fn ok(&self, line: &str) -> Vec<u8> {
        self.run(line).ok()
    }

    pub fn text(&self, line: &str) -> String {
        String::from_utf8(self.ok(line)).unwrap()
    }

    pub fn json(&self, line: &str) -> Vec<Value> {
        self.text(&format!("--json {line}"))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// All that the store holds, as text.
    pub fn everything(&self) -> String {
        let mut store = bodycut_store::Store::open(self.path("bodycut.db")).unwrap();
        let mut text = String::new();
        for tenant in store.tenants().unwrap() {
            store.set_tenant(&tenant);
            for session in store.sessions().unwrap() {
                text += &session.name;
                for body in store.session(&session.name).unwrap().bodies().unwrap() {
                    text += &String::from_utf8_lossy(&store.get(&session.name, &body.id).unwrap());
                }
            }
        }
        text
    }

    /// Asserts that a command exits 1 and names `cause`.
    pub fn fails(&self, line: &str, cause: &str) {
        self.run(line).fails(cause);
    }
}

impl Ran {
    pub fn of(mut command: Command, stdin: &[u8]) -> Self {
        let mut child = command.spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || pipe.write_all(stdin).ok());
            child.wait_with_output().unwrap()
        });
        Self {
            code: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Vec<u8> {
        assert_eq!(
            self.code,
            Some(0),
            "{}{}",
            self.stderr,
            String::from_utf8_lossy(&self.stdout[..self.stdout.len().min(2000)])
        );
        self.stdout
    }

    #[track_caller]
    pub fn fails(self, cause: &str) -> Vec<u8> {
        let said = format!(
            "{}{}",
            self.stderr,
            String::from_utf8_lossy(&self.stdout[..self.stdout.len().min(4000)])
        );
        assert!(
            self.code == Some(1) && said.contains(cause),
            "exit {:?}, and no {cause:?} in: {said}",
            self.code
        );
        self.stdout
    }
}

/// Waits for what another process does.
#[track_caller]
pub fn eventually(mut has_happened: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !has_happened() {
        assert!(start.elapsed().as_secs() < 30, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The first calls of a simulated conversation, as JSON Lines.
pub fn log(seed: u64, calls: usize) -> Vec<u8> {
    let settings = Settings { seed, ..Settings::new(Window(32_000), Strategy::Trim) };
    settings
        .calls()
        .take(calls)
        .flat_map(|call| [call.body, b"\n".into()])
        .collect::<Vec<_>>()
        .concat()
}

/// A short conversation.
pub fn rounds(rounds: usize) -> Settings {
    Settings { max_rounds: Some(rounds), ..Settings::new(Window(32_000), Strategy::Trim) }
}

/// The request or the response of the call that a line of `history --json` is about.
pub fn call_body(store: &bodycut_store::Store, line: &Value, side: &str) -> Vec<u8> {
    let id = format!("{}:{side}", line["call"].as_str().unwrap());
    store.get(line["session"].as_str().unwrap(), &id).unwrap()
}

/// One member of each object.
pub fn column(objects: &[Value], key: &str) -> Vec<Value> {
    objects.iter().map(|object| object[key].clone()).collect()
}

/// A folder of other people's data under `$BODYCUT_SHARED`. Without that, it says what is skipped.
pub fn shared(folder: &str) -> Option<PathBuf> {
    let root = std::env::var_os("BODYCUT_SHARED");
    if root.is_none() {
        // The test runner would swallow `eprintln!`.
        writeln!(std::io::stderr(), "skipped {folder}, since BODYCUT_SHARED is not set").ok();
    }
    Some(Path::new(&root?).join(folder))
}
