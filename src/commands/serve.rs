//! `bodycut serve`.

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bodycut_server::{Access, Server, Settings, Upstream};
use bodycut_store::DEFAULT_TENANT;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Global;
use crate::output::{self, say};

#[derive(clap::Args)]
pub struct Serve {
    /// The address. Any but loopback needs --keys; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:1984", value_parser = address)]
    listen: SocketAddr,
    /// A file with a key and its tenant's name on each line. SIGHUP rereads it
    #[arg(long, value_name = "FILE", conflicts_with = "tenant")]
    keys: Option<PathBuf>,
    /// Forward /proxy/NAME/ to this provider, and record the calls. It may be given many times
    #[arg(long, value_name = "NAME=URL")]
    upstream: Vec<String>,
    /// Remove each session in which nothing has landed for this long, like 30d
    #[arg(long, value_name = "AGE", value_parser = age)]
    keep: Option<Duration>,
    /// Keep only the shape of each call: ids, times, model, tokens and sizes
    #[arg(long)]
    no_bodies: bool,
    /// Refuse a key's writes beyond this many a second. Clients drop what is refused for long
    #[arg(long, value_name = "N", requires = "keys")]
    rate_limit: Option<NonZeroU32>,
}

fn address(text: &str) -> std::io::Result<SocketAddr> {
    text.to_socket_addrs()?.min().ok_or(std::io::ErrorKind::NotFound.into())
}

fn age(text: &str) -> Result<Duration> {
    let age = humantime::parse_duration(text)?;
    ensure!(age.as_secs() > 0, "it must be a second or more; leave it out to keep everything");
    Ok(age)
}

impl Serve {
    pub fn run(self, global: &Global) -> Result<bool> {
        let access = match &self.keys {
            Some(path) => Access::from_keys_file(path, self.rate_limit)
                .with_context(|| format!("cannot use the keys in {path:?}"))?,
            None => {
                ensure!(
                    self.listen.ip().is_loopback(),
                    "{} is not a loopback address, so it needs --keys",
                    self.listen
                );
                Access::open(global.tenant.as_deref().unwrap_or(DEFAULT_TENANT))?
            }
        };
        let mut upstreams = Vec::<Upstream>::new();
        for (number, text) in (1..).zip(&self.upstream) {
            let upstream: Upstream =
                text.parse().map_err(|why| anyhow!("cannot use upstream {number}: {why}"))?;
            let name = upstream.name();
            ensure!(
                upstreams.iter().all(|other| other.name() != name),
                "two upstreams are named {name}"
            );
            upstreams.push(upstream);
        }
        let listener = std::net::TcpListener::bind(self.listen)
            .with_context(|| format!("cannot listen on {}", self.listen))?;
        let settings = Settings {
            upstreams,
            keep: self.keep,
            keeps_content: !self.no_bodies,
            ..Settings::new(access, global.store.clone())
        };
        let url = format!("http://{}", listener.local_addr()?);
        let greeting = greeting(&url, &settings);
        // Each open stream takes two descriptors, and a shell's usual limit is 1,024.
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();
        let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
        let server = Server::start(listener, global.whole_store(true)?, settings)?;
        say(greeting);
        if global.json {
            let mut out = output::stdout();
            output::json_line(&mut out, &json!({"url": url, "token": server.access().token()}))?;
            out.flush()?;
        }
        for _ in signals.forever().take_while(|&signal| signal == SIGHUP) {
            match (&self.keys, server.access().reload()) {
                (None, _) => {}
                (Some(path), Ok(())) => say(format_args!("read the keys in {path:?} again")),
                (Some(path), Err(error)) => {
                    say(format_args!("the old keys stay; cannot use those in {path:?}: {error}"));
                }
            }
        }
        say("stopping");
        server.stop();
        Ok(true)
    }
}

fn greeting(url: &str, settings: &Settings) -> String {
    let (key, page) = match settings.access.token() {
        Some(token) => ("any", format!("{url}/?token={token}")),
        None => ("KEY", url.into()),
    };
    let mut lines = vec![format!("listening on {url}")];
    let keyed = if settings.access.token().is_some() { "" } else { "/key/KEY" };
    for upstream in &settings.upstreams {
        lines.push(format!("use the base URL  {url}{keyed}/proxy/{}", upstream.name()));
    }
    lines.push(format!(
        "trace to it with  LANGSMITH_TRACING=true LANGSMITH_ENDPOINT={url} LANGSMITH_API_KEY={key}"
    ));
    lines.push(format!("or export with    OTEL_EXPORTER_OTLP_ENDPOINT={url} OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"));
    lines.push(format!("read it at        {page}"));
    if !settings.keeps_content {
        lines.push("only the shape of calls is kept".into());
    }
    lines.join("\n  ")
}
