//! The proxy: it passes everything on unchanged, and records the model calls.

mod bodies;
mod job;
mod recording;
mod upstream;

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, Method, Request, Response, StatusCode, Version, header};
use axum::response::IntoResponse;
use bodycut_calls::exchange::{Ending, is_call};
use bodycut_calls::names::unescape;
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::json;

pub use recording::{Backlog, Tally};
pub use upstream::{Link, Upstream};

use crate::State;
use bodies::Relay;
use recording::Recording;

/// Headers that concern one connection, and not the message.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Whether a request is for the proxy. Such a path may hold a key, and so is never logged.
pub fn is_for_proxy(path: &str) -> bool {
    path.starts_with("/proxy/") || path.starts_with("/key/")
}

/// `/proxy/NAME/REST`, perhaps after `/key/KEY`.
struct Address<'a> {
    key: Option<String>,
    name: &'a str,
    /// With its query.
    rest: &'a str,
}

impl<'a> Address<'a> {
    fn parse(mut target: &'a str) -> Option<Self> {
        let mut key = None;
        if let Some(keyed) = target.strip_prefix("/key/") {
            let (secret, rest) = keyed.split_at(keyed.find('/')?);
            key = Some(unescape(secret));
            target = rest;
        }
        let named = target.strip_prefix("/proxy/")?;
        let (name, rest) = named.split_at(named.find(['/', '?']).unwrap_or(named.len()));
        Some(Self { key, name, rest })
    }

    fn path(&self) -> &'a str {
        self.rest.split('?').next().unwrap_or_default()
    }
}

pub async fn forward(state: Arc<State>, request: Request<Incoming>) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    let uri = std::mem::take(&mut head.uri);
    let refuse = |status, why: &str| failure(uri.path(), status, why);
    if let Err(why) =
        crate::access::check_origin(&state.settings.access, &head.method, &uri, &head.headers)
    {
        return refuse(StatusCode::FORBIDDEN, why);
    }
    let Some(address) = uri.path_and_query().and_then(|target| Address::parse(target.as_str()))
    else {
        return refuse(
            StatusCode::NOT_FOUND,
            "a base URL's path is /proxy/NAME or /key/KEY/proxy/NAME",
        );
    };
    let in_header = head.headers.get("x-bodycut-key").map(|value| value.as_bytes());
    let Some(key) =
        state.settings.access.key(address.key.iter().map(String::as_bytes).chain(in_header))
    else {
        return refuse(
            StatusCode::UNAUTHORIZED,
            "this needs a key in x-bodycut-key, or the path /key/KEY/proxy/NAME",
        );
    };
    let Some(link) = state.links.iter().find(|link| link.upstream.name() == address.name) else {
        return refuse(
            StatusCode::NOT_FOUND,
            "there is no upstream of that name; `serve --upstream NAME=URL` adds one",
        );
    };
    // An upstream would take this out of its base path.
    let climbs = percent_decode_str(address.path())
        .decode_utf8_lossy()
        .split(['/', '\\'])
        .any(|step| step.split(';').next() == Some(".."));
    let (Ok(target), false) = (link.upstream.address(address.rest), climbs) else {
        return refuse(StatusCode::BAD_REQUEST, "the path leads out of its upstream");
    };
    if head
        .headers
        .get(header::UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        return refuse(StatusCode::UPGRADE_REQUIRED, "WebSockets are not proxied; use HTTP");
    } else if key.admit().is_err() {
        let mut response = refuse(StatusCode::TOO_MANY_REQUESTS, "this key is over its rate limit");
        response.headers_mut().insert(header::RETRY_AFTER, 1.into());
        return response;
    }

    let mut recording = None;
    let mut body = Relay::new(body);
    if head.method == Method::POST && is_call(address.path()) {
        match Recording::start(&state, &key.tenant, &address, &head.headers, &mut body).await {
            Ok(started) => recording = started,
            Err(error) => {
                return refuse(StatusCode::BAD_REQUEST, &format!("the upload broke off: {error}"));
            }
        }
    } else {
        state.tally.count_other();
    }
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    remove_hop_by_hop(&mut head.headers);
    let is_ours =
        |name: &&HeaderName| **name == header::HOST || name.as_str().starts_with("x-bodycut-");
    for name in head.headers.keys().filter(is_ours).cloned().collect::<Vec<_>>() {
        head.headers.remove(name);
    }
    if is_chunked {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    head.uri = target;
    head.version = Version::HTTP_11;

    // If the client leaves, this future is dropped, and with it the call and its recording.
    match link.send(Request::from_parts(head, Body::new(body))).await {
        Ok(response) => {
            let (mut head, body) = response.into_parts();
            remove_hop_by_hop(&mut head.headers);
            head.version = Version::HTTP_11;
            let mut body = Relay::new(body);
            if let Some(mut recording) = recording {
                recording.begin_answer(head.status, &head.headers);
                body.record(recording);
            }
            Response::from_parts(head, Body::new(body))
        }
        Err(error) => {
            let why = format!("upstream {} did not answer: {}", address.name, causes(&error));
            if let Some(recording) = recording {
                recording.finish(Ending::Broken(why.clone()));
            }
            refuse(StatusCode::BAD_GATEWAY, &why)
        }
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed: Vec<_> = headers.get_all(header::CONNECTION).iter().cloned().collect();
    for name in
        listed.iter().filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(','))
    {
        headers.remove(name.trim());
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}

/// The innermost cause is the one that says something.
fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().unwrap_or(error).to_string()
}

/// An error in the form that the path's provider uses, so that its SDK shows the message.
fn failure(path: &str, status: StatusCode, why: &str) -> Response<Body> {
    let message = format!("bodycut: {why}");
    let is_ours = status.is_server_error();
    let body = if path.contains("/messages") {
        let kind = if is_ours { "api_error" } else { "invalid_request_error" };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    } else if bodycut_prompt::model_in_url(path).is_some() {
        let word = if is_ours { "UNAVAILABLE" } else { "FAILED_PRECONDITION" };
        json!({"error": {"code": status.as_u16(), "message": message, "status": word}})
    } else {
        let kind = if is_ours { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": message, "type": kind, "param": null, "code": null}})
    };
    crate::refusal::mark((status, Json(body)).into_response(), why)
}
