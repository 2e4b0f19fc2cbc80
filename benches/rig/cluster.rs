//! A PostgreSQL server of one's own on a loopback port, to kill or to measure.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use super::database::Sql;

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "open-sesame";

pub struct Cluster {
    pub port: u16,
    server: Child,
    settings: Vec<String>,
    folder: tempfile::TempDir,
}

impl Cluster {
    /// `settings` are like `fsync=off`. It asks for a password, and offers TLS as `localhost`.
    pub fn start(settings: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path();
        std::fs::write(home.join("password"), PASSWORD).unwrap();
        if geteuid().is_root() {
            std::os::unix::fs::chown(home, Some(NOBODY), None).unwrap();
        }
        run(
            program("initdb"),
            home,
            "-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --no-sync",
        );
        let certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE \
            -keyout data/server.key -out data/server.crt";
        run("openssl".into(), home, certificate);

        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let usual = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "ssl=on",
            &format!("port={port}"),
        ];
        let settings: Vec<_> =
            usual.iter().chain(settings).map(|setting| format!("--{setting}")).collect();
        let mut cluster = Self { port, server: spawn(home, &settings), settings, folder };
        cluster.wait_until_ready();
        cluster
    }

    /// That of a store, with no TLS.
    pub fn url(&self, schema: &str) -> String {
        url(self.port, schema)
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("data/server.crt")
    }

    /// Its processes, the first one first.
    pub fn processes(&self) -> Vec<u32> {
        let first = self.server.id();
        let others = std::fs::read_to_string(format!("/proc/{first}/task/{first}/children"))
            .unwrap_or_default();
        [first]
            .into_iter()
            .chain(others.split_whitespace().map(|pid| pid.parse().unwrap()))
            .collect()
    }

    /// `kill -9` for each of its processes.
    pub fn kill(&mut self) {
        for pid in self.processes() {
            signal(pid, Signal::KILL);
        }
        self.server.wait().unwrap();
    }

    /// Starts it, if it is not running.
    pub fn wait_until_ready(&mut self) {
        let start = Instant::now();
        while Sql::connect(&self.url("public")).is_err() {
            // It also refuses to start while a process from before a kill is still ending.
            if self.server.try_wait().unwrap().is_some() {
                self.server = spawn(self.folder.path(), &self.settings);
            }
            assert!(start.elapsed().as_secs() < 60, "PostgreSQL does not start");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.server.try_wait().is_ok_and(|status| status.is_none()) {
            signal(self.server.id(), Signal::QUIT);
            self.server.wait().ok();
        }
    }
}

pub fn url(port: u16, schema: &str) -> String {
    format!(
        "postgres://postgres:{PASSWORD}@127.0.0.1:{port}/postgres?sslmode=disable&schema={schema}"
    )
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).ok();
}

fn program(name: &str) -> PathBuf {
    let folder =
        Command::new("pg_config").arg("--bindir").output().expect("PostgreSQL is installed").stdout;
    Path::new(str::from_utf8(&folder).unwrap().trim()).join(name)
}

fn command(program: PathBuf, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(home).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn run(program: PathBuf, home: &Path, arguments: &str) {
    let output = command(program, home).args(arguments.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn spawn(home: &Path, settings: &[String]) -> Child {
    command(program("postgres"), home)
        .args(["-D", "data"])
        .args(settings)
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}
