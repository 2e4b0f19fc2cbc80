//! Who may read and write what.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bodycut_reference::Digest;

use super::Shared;
use super::refusal::Refusal;
use super::room::Share;

/// How many writes a key may make at once under a rate bound: one from each of a client's senders.
const BURST: u32 = 8;

/// Secrets are looked up by digest, so the time that a lookup takes says nothing about them.
pub enum Access {
    /// Any key writes, and the token reads.
    Open {
        token: String,
        anyone: Arc<Key>,
    },
    Keys(HashMap<Digest, Arc<Key>>),
}

pub struct Tenant {
    pub name: String,
    pub share: Share,
}

pub struct Key {
    pub tenant: Arc<Tenant>,
    /// The time that one write uses up, and how far ahead the key has used up its time.
    rate: Option<(Duration, Mutex<Instant>)>,
}

impl Key {
    fn new(tenant: Arc<Tenant>, per_second: Option<u32>) -> Arc<Self> {
        Arc::new(Self {
            tenant,
            rate: per_second
                .map(|rate| (Duration::from_secs(1) / rate, Mutex::new(Instant::now()))),
        })
    }

    /// Counts a write against the rate bound, which allows only a short burst, since a burst is
    /// what others feel.
    pub fn admit(&self) -> Result<(), Refusal> {
        let Some((cost, used_until)) = &self.rate else { return Ok(()) };
        let (mut used_until, now) =
            (used_until.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let next = now.max(*used_until) + *cost;
        (next <= now + *cost * BURST).then(|| *used_until = next).ok_or_else(Refusal::too_fast)
    }
}

fn tenant(name: &str) -> Arc<Tenant> {
    Arc::new(Tenant { name: name.into(), share: Share::default() })
}

impl Access {
    pub fn open(tenant_name: &str) -> Result<Self> {
        let mut secret = [0; 24];
        getrandom::fill(&mut secret)?;
        Ok(Self::Open { token: hex::encode(secret), anyone: Key::new(tenant(tenant_name), None) })
    }

    /// Errors name lines and never quote them.
    pub fn from_keys_file(path: &Path, per_second: Option<u32>) -> Result<Self> {
        let text =
            std::io::read_to_string(bodycut_calls::log::input::text(std::fs::File::open(path)?)?)?;
        let (mut keys, mut tenants) = (HashMap::new(), HashMap::new());
        for (number, line) in (1..)
            .zip(text.lines().map(str::trim))
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        {
            let [key, name] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                bail!("line {number} is not a key, a space and a tenant's name");
            };
            ensure!(
                !line.starts_with(['{', '"']),
                "line {number} looks like JSON; write a key, a space and a tenant's name"
            );
            let key_of_tenant =
                Key::new(tenants.entry(name).or_insert_with(|| tenant(name)).clone(), per_second);
            ensure!(
                keys.insert(Digest::of(key.as_bytes()), key_of_tenant).is_none(),
                "line {number} repeats an earlier key"
            );
        }
        ensure!(!keys.is_empty(), "it has no keys");
        Ok(Self::Keys(keys))
    }

    pub fn token(&self) -> Option<&str> {
        if let Self::Open { token, .. } = self { Some(token) } else { None }
    }

    pub fn writer(&self, headers: &HeaderMap) -> Result<Arc<Key>, Refusal> {
        match self {
            Self::Open { anyone, .. } => Ok(anyone.clone()),
            Self::Keys(keys) => secrets(headers)
                .find_map(|secret| keys.get(&Digest::of(secret)).cloned())
                .ok_or_else(|| {
                    Refusal::new(
                        StatusCode::UNAUTHORIZED,
                        "this needs a key from the server's keys file",
                    )
                }),
        }
    }

    /// The name of the tenant that the request may read.
    pub fn reader(&self, headers: &HeaderMap, uri: &Uri) -> Result<String, Refusal> {
        if let Self::Open { token, .. } = self {
            let in_query = uri
                .query()
                .into_iter()
                .flat_map(|query| query.split('&'))
                .filter_map(|pair| pair.strip_prefix("token="));
            if !secrets(headers)
                .chain(in_query.map(str::as_bytes))
                .any(|secret| Digest::of(secret) == Digest::of(token.as_bytes()))
            {
                return Err(Refusal::new(
                    StatusCode::UNAUTHORIZED,
                    "this needs the token that the server printed when it started",
                ));
            }
        }
        self.writer(headers).map(|key| key.tenant.name.clone())
    }
}

fn secrets(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let authorization =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer = authorization.filter(|(scheme, _)| {
        scheme.eq_ignore_ascii_case("bearer") || scheme.eq_ignore_ascii_case("token")
    });
    headers
        .get("x-api-key")
        .map(HeaderValue::as_bytes)
        .into_iter()
        .chain(bearer.map(|(_, secret)| secret.trim().as_bytes()))
}

/// Keeps other web pages out, and keeps browsers from treating stored bytes as anything but data.
pub async fn guard(server: Shared, request: Request, next: Next) -> Response {
    let mut response = match check_origin(&server.settings.access, &request) {
        Ok(()) => next.run(request).await,
        Err(why) => Refusal::new(StatusCode::FORBIDDEN, why).into_response(),
    };
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check_origin(access: &Access, request: &Request) -> Result<(), &'static str> {
    let text =
        |name| request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
    // A page elsewhere can point a name of its own at this machine, but not use one of these.
    let is_local = |host: &str| {
        let name = host
            .parse::<Authority>()
            .map(|authority| authority.host().to_ascii_lowercase())
            .unwrap_or_default();
        name == "localhost"
            || name
                .trim_matches(['[', ']'])
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback())
    };
    if access.token().is_some() && !text("host").is_none_or(is_local) {
        return Err("without --keys, the server answers only to localhost and loopback addresses");
    }
    // Browsers name the origin of every write, and our page makes none.
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let is_own =
        |origin: &str| is_read && origin.split_once("://").map(|(_, host)| host) == text("host");
    let is_link_to_page =
        is_read && request.uri().path() == "/" && text("sec-fetch-mode") == Some("navigate");
    if !text("origin").is_none_or(is_own)
        || matches!(text("sec-fetch-site"), Some("cross-site" | "same-site")) && !is_link_to_page
    {
        return Err("other web pages may not use this server");
    }
    Ok(())
}
