//! Who may read and write what.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bodycut_reference::Digest;
use governor::{DefaultDirectRateLimiter, RateLimiter};

use crate::Shared;
use crate::permits::Quota;
use crate::proxy::Backlog;
use crate::refusal::Refusal;

/// How many writes a key may make at once under a rate bound: one from each of a client's senders.
const BURST: NonZeroU32 = NonZeroU32::new(8).unwrap();

/// Who may use a server.
pub struct Access(Mode);

/// Secrets are looked up by digest, so the time that a lookup takes says nothing about them.
enum Mode {
    Open { token: String, anyone: Arc<Key> },
    Keys { path: PathBuf, per_second: Option<NonZeroU32>, keys: RwLock<Keys> },
}

type Keys = HashMap<Digest, Arc<Key>>;

pub struct Tenant {
    pub name: String,
    pub quota: Quota,
    pub backlog: Backlog,
}

pub struct Key {
    pub tenant: Arc<Tenant>,
    may_read: bool,
    rate: Option<DefaultDirectRateLimiter>,
}

impl Key {
    /// A rate bound allows only a short burst, since a burst is what others feel.
    fn new(tenant: Arc<Tenant>, may_read: bool, per_second: Option<NonZeroU32>) -> Arc<Self> {
        let quota = per_second.map(|rate| governor::Quota::per_second(rate).allow_burst(BURST));
        Arc::new(Self { tenant, may_read, rate: quota.map(RateLimiter::direct) })
    }

    /// Counts a write against the rate bound.
    pub fn admit(&self) -> Result<(), Refusal> {
        match &self.rate {
            Some(rate) if rate.check().is_err() => Err(Refusal::too_fast()),
            _ => Ok(()),
        }
    }
}

fn tenant(name: &str) -> Arc<Tenant> {
    Arc::new(Tenant { name: name.into(), quota: Quota::default(), backlog: Backlog::default() })
}

/// A tenant that `old` has keeps its place in every queue.
fn read_keys(path: &Path, per_second: Option<NonZeroU32>, old: &Keys) -> io::Result<Keys> {
    let text = io::read_to_string(bodycut_calls::log::text(std::fs::File::open(path)?)?)?;
    let mut keys = Keys::new();
    let mut tenants: HashMap<_, _> =
        old.values().map(|key| (&*key.tenant.name, key.tenant.clone())).collect();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let fault = |why| Err(io::Error::other(format!("line {number} {why}")));
        let (secret, name, may_read) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "write-only"] => return fault("has no tenant's name before write-only"),
            [secret, name] => (secret, name, true),
            [secret, name, "write-only"] => (secret, name, false),
            _ => return fault("is not a key, a space and a tenant's name, and perhaps write-only"),
        };
        if line.starts_with(['{', '"']) {
            return fault("looks like JSON; write a key, a space and a tenant's name");
        }
        let tenant = tenants.entry(name).or_insert_with(|| tenant(name)).clone();
        if keys
            .insert(Digest::of(secret.as_bytes()), Key::new(tenant, may_read, per_second))
            .is_some()
        {
            return fault("repeats an earlier key");
        }
    }
    if keys.is_empty() {
        return Err(io::Error::other("it has no keys"));
    }
    Ok(keys)
}

impl Access {
    /// For loopback: anyone writes for this tenant, and a new [`token`](Self::token) reads.
    pub fn open(tenant_name: &str) -> io::Result<Self> {
        let mut secret = [0; 24];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        let anyone = Key::new(tenant(tenant_name), true, None);
        Ok(Self(Mode::Open { token: hex::encode(secret), anyone }))
    }

    /// Reads a key, its tenant's name and perhaps `write-only` from each line. Each key may write
    /// `per_second` times. Errors name lines and never quote them.
    pub fn from_keys_file(path: &Path, per_second: Option<NonZeroU32>) -> io::Result<Self> {
        let keys = read_keys(path, per_second, &Keys::new())?.into();
        Ok(Self(Mode::Keys { path: path.into(), per_second, keys }))
    }

    /// Reads the keys file again, if there is one. After an error, the keys are as they were.
    pub fn reload(&self) -> io::Result<()> {
        let Mode::Keys { path, per_second, keys } = &self.0 else { return Ok(()) };
        let old = keys.read().unwrap_or_else(PoisonError::into_inner).clone();
        let new = read_keys(path, *per_second, &old)?;
        *keys.write().unwrap_or_else(PoisonError::into_inner) = new;
        Ok(())
    }

    /// What reading takes where there are no keys.
    pub fn token(&self) -> Option<&str> {
        if let Mode::Open { token, .. } = &self.0 { Some(token) } else { None }
    }

    /// The key that any of `secrets` is.
    pub(crate) fn key<'a>(&self, mut secrets: impl Iterator<Item = &'a [u8]>) -> Option<Arc<Key>> {
        match &self.0 {
            Mode::Open { anyone, .. } => Some(anyone.clone()),
            Mode::Keys { keys, .. } => {
                let keys = keys.read().unwrap_or_else(PoisonError::into_inner);
                secrets.find_map(|secret| keys.get(&Digest::of(secret)).cloned())
            }
        }
    }

    pub(crate) fn writer(&self, headers: &HeaderMap) -> Result<Arc<Key>, Refusal> {
        let why = "this needs a key from the server's keys file";
        self.key(secrets(headers)).ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, why))
    }

    /// The name of the tenant that the request may read.
    pub(crate) fn reader(&self, headers: &HeaderMap, uri: &Uri) -> Result<String, Refusal> {
        if let Some(token) = self.token() {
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
        let key = self.writer(headers)?;
        if !key.may_read {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "this key may only write"));
        }
        Ok(key.tenant.name.clone())
    }
}

fn secrets(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let authorization =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer = authorization.filter(|(scheme, _)| {
        scheme.eq_ignore_ascii_case("bearer") || scheme.eq_ignore_ascii_case("token")
    });
    let keys = ["x-bodycut-key", "x-api-key"].into_iter().filter_map(|name| headers.get(name));
    keys.map(HeaderValue::as_bytes).chain(bearer.map(|(_, secret)| secret.trim().as_bytes()))
}

/// Keeps other web pages out, and keeps browsers from treating stored bytes as anything but data.
pub async fn guard(server: Shared, request: Request, next: Next) -> Response {
    let access = &server.settings.access;
    let mut response =
        match check_origin(access, request.method(), request.uri(), request.headers()) {
            Ok(()) => next.run(request).await,
            Err(why) => Refusal::new(StatusCode::FORBIDDEN, why).into_response(),
        };
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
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

/// A page elsewhere can point a public name of its own at this machine, but not use one of these.
fn is_private(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().to_ascii_lowercase();
    !name.contains('.')
        || name.ends_with(".localhost")
        || name.ends_with(".internal")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

pub fn check_origin(
    access: &Access,
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<(), &'static str> {
    let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
    if access.token().is_some() && !text("host").is_none_or(is_private) {
        return Err("without --keys, the server answers only to addresses and local names");
    }
    // Browsers name the origin of every write, and our page makes none.
    let is_read = matches!(*method, Method::GET | Method::HEAD);
    let is_own =
        |origin: &str| is_read && origin.split_once("://").map(|(_, host)| host) == text("host");
    // Behind another server, the page's origin is that one's, and its own files are no secret.
    let is_page_file = is_read && uri.path().starts_with("/page/");
    let is_link_to_page =
        is_read && uri.path() == "/" && text("sec-fetch-mode") == Some("navigate");
    if !text("origin").is_none_or(is_own) && !is_page_file
        || matches!(text("sec-fetch-site"), Some("cross-site" | "same-site")) && !is_link_to_page
    {
        return Err("other web pages may not use this server");
    }
    Ok(())
}
