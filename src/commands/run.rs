//! `bodycut run`.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use anyhow::{Result, anyhow};
use bodycut_calls::Calls;
use bodycut_calls::names::escape;
use bodycut_server::{Access, Recorded, Server, Settings, Upstream};
use bodycut_store::Location;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use super::Global;
use crate::output::{count, number, say};

/// Each variable that clients read a base URL from, its upstream's name, and the address that it
/// stands for if it is not set. LangChain and LiteLLM prefer those that have none.
const BASE_URLS: [(&str, &str, Option<&str>); 6] = [
    ("OPENAI_BASE_URL", "openai", Some("https://api.openai.com/v1")),
    ("ANTHROPIC_BASE_URL", "anthropic", Some("https://api.anthropic.com")),
    ("GOOGLE_GEMINI_BASE_URL", "gemini", Some("https://generativelanguage.googleapis.com")),
    ("OPENAI_API_BASE", "openai-base", None),
    ("ANTHROPIC_API_BASE", "anthropic-base", None),
    ("ANTHROPIC_API_URL", "anthropic-url", None),
];
/// So many sessions are named at the end.
const LISTED: usize = 20;

#[derive(clap::Args)]
pub struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Run {
    /// It ends this process as the program ended.
    pub fn run(self, global: &Global) -> Result<bool> {
        if global.json {
            let why =
                "run has no --json, since stdout is the program's; use `ls --json` after it\n";
            clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, why).exit();
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        let upstreams = redirect(&mut command, &format!("http://{}", listener.local_addr()?))?;
        let store = global.store(true)?;
        let access = Access::open(store.tenant())?;
        let settings = Settings {
            upstreams,
            lists_sessions: true,
            ..Settings::new(access, global.store.clone())
        };
        let server = Server::start(listener, store, settings)?;

        let status = supervise(command);
        let recorded = server.stop();
        let status = status.unwrap_or_else(|error| {
            say(format_args!("cannot run {:?}: {error}", self.command[0]));
            std::process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
        });
        if let Err(error) = report(global, recorded) {
            say(format_args!("{error:#}"));
        }
        if let Some(signal) = status.signal() {
            signal_hook::low_level::emulate_default_handler(signal).ok();
        }
        std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
    }
}

/// Points the program's base URLs at the proxy, and returns where they pointed before.
fn redirect(command: &mut Command, proxy: &str) -> Result<Vec<Upstream>> {
    let mut upstreams = Vec::new();
    for (variable, name, public) in BASE_URLS {
        let earlier = env::var(variable).ok().filter(|url| !url.is_empty());
        let Some(url) = earlier.as_deref().or(public) else { continue };
        let upstream = format!("{name}={url}").parse();
        upstreams.push(upstream.map_err(|why| anyhow!("cannot forward to ${variable}: {why}"))?);
        command.env(variable, format!("{proxy}/proxy/{name}"));
    }
    // Another proxy could not reach ours.
    let is_set = |name: &str| env::var_os(name).or(env::var_os(name.to_uppercase())).is_some();
    if is_set("http_proxy") || is_set("all_proxy") {
        let earlier = env::var("no_proxy").or(env::var("NO_PROXY")).unwrap_or_default();
        if earlier != "*" {
            let hosts = format!("{earlier},127.0.0.1");
            command
                .envs(["no_proxy", "NO_PROXY"].map(|name| (name, hosts.trim_start_matches(','))));
        }
    }
    Ok(upstreams)
}

/// Runs the program to its end, and passes on the signals that are meant for it.
fn supervise(mut command: Command) -> std::io::Result<ExitStatus> {
    let mut signals = SignalsInfo::<WithOrigin>::new([
        SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2,
    ])?;
    let mut child = command.spawn()?;
    for origin in &mut signals {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // What a terminal's keys send, the program has had already.
        let is_from_terminal =
            origin.process.is_none() && matches!(origin.signal, SIGINT | SIGQUIT);
        if origin.signal != SIGCHLD
            && !is_from_terminal
            && let Some(signal) = Signal::from_named_raw(origin.signal)
        {
            kill_process(Pid::from_child(&child), signal).ok();
        }
    }
    child.wait()
}

/// It goes to stderr, since stdout is the program's.
fn report(global: &Global, recorded: Recorded) -> Result<()> {
    if recorded.calls == 0 {
        let others = match recorded.other_requests {
            0 => String::new(),
            others => format!(", only {}", count(others, "other request")),
        };
        say(format_args!(
            "saw no model call{others}. The program may set its own base URL, or ignore \
             OPENAI_BASE_URL, ANTHROPIC_BASE_URL and GOOGLE_GEMINI_BASE_URL, as Codex does"
        ));
    }
    if recorded.unrecorded > 0 {
        say(format_args!(
            "{} of {} went unrecorded",
            recorded.unrecorded,
            count(recorded.calls, "call")
        ));
    }
    let store = global.store(false)?;
    let mut sessions = Vec::new();
    for name in &recorded.sessions {
        let Ok(session) = store.session(name) else { continue };
        sessions.push((Calls::open(session)?.overview()?, escape(name)));
    }
    sessions.sort_by_key(|(overview, name)| {
        (std::cmp::Reverse(overview.calls), overview.started, name.clone())
    });
    for (overview, name) in sessions.iter().take(LISTED) {
        let usage = overview.usage;
        let [input, cached, output] =
            [usage.input_tokens, usage.cached_tokens, usage.output_tokens].map(number);
        let failure =
            overview.outcome.failure().map(|failure| format!("; failed: {}", failure.error));
        let calls = count(overview.calls, "call");
        say(format_args!(
            "{name}: {calls}, {input} tokens in ({cached} cached), {output} out{}",
            failure.unwrap_or_default()
        ));
    }
    if sessions.len() > LISTED {
        say(format_args!("and {}", count(sessions.len() - LISTED, "more session")));
    }
    if let Some((_, name)) = sessions.first() {
        let mut words = vec!["bodycut".into(), "history".into(), name.clone()];
        let store = global.store.to_string();
        let from_environment = std::env::var_os("BODYCUT_STORE").map(Location::new);
        if store != from_environment.map_or("bodycut.db".into(), |usual| usual.to_string()) {
            words.extend(["--store".into(), store]);
        }
        if let Some(tenant) = &global.tenant {
            words.extend(["--tenant".into(), escape(tenant)]);
        }
        say(format_args!("to look at it: {}", shell_words::join(words)));
    }
    Ok(())
}
