//! The endpoints that write: LangSmith's, and one for a plain body.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use bodycut_calls::langsmith::Prepared;
use bodycut_calls::langsmith::wire::{self, Delivery, MAX_PARTS, Route, UNREADABLE};
use bodycut_calls::names::unescape;
use bodycut_store::{Error, Labels, Put, Target};
use serde_json::{Value, json};

use crate::Shared;
use crate::intake::{Intake, Limits, Undecodable};
use crate::refusal::Refusal;

type Answer = Result<(StatusCode, Json<Value>), Refusal>;

/// Python's sender dies if `batch_ingest_config` lacks any of these members.
pub async fn info() -> Json<Value> {
    Json(json!({
        "version": "0.18.0",
        "instance_flags": {"zstd_compression_enabled": true, "gzip_body_enabled": true},
        "batch_ingest_config": {
            "use_multipart_endpoint": true,
            "size_limit": 100,
            "size_limit_bytes": 4 << 20,
            "scale_up_qsize_trigger": 200,
            "scale_up_nthreads_limit": 8,
            "scale_down_nempty_trigger": 4,
        },
    }))
}

pub async fn multipart(server: Shared, headers: HeaderMap, body: Body) -> Answer {
    let content_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    ingest(server, Route::Multipart(content_type.into()), &headers, body).await
}

pub async fn batch(server: Shared, headers: HeaderMap, body: Body) -> Answer {
    ingest(server, Route::Batch, &headers, body).await
}

pub async fn post_run(server: Shared, headers: HeaderMap, body: Body) -> Answer {
    ingest(server, Route::Post, &headers, body).await
}

pub async fn patch_run(
    server: Shared,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    ingest(server, Route::Patch(id), &headers, body).await
}

pub async fn feedback(server: Shared, headers: HeaderMap, body: Body) -> Answer {
    ingest(server, Route::Feedback, &headers, body).await
}

pub async fn update_feedback(
    server: Shared,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    ingest(server, Route::FeedbackUpdate(id), &headers, body).await
}

pub async fn unknown(uri: Uri) -> Refusal {
    const LANGSMITH_ENDS: [&str; 5] =
        ["/info", "/runs", "/runs/batch", "/runs/multipart", "/feedback"];
    let is_langsmith = LANGSMITH_ENDS.iter().any(|end| uri.path().ends_with(end));
    let advice = if is_langsmith { "; LANGSMITH_ENDPOINT takes no path" } else { "" };
    Refusal::new(StatusCode::NOT_FOUND, format_args!("nothing is served at this path{advice}"))
}

/// The router adds `Allow`.
pub async fn wrong_method(method: Method) -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("this path does not take {method}"))
}

async fn ingest(server: Shared, route: Route, headers: &HeaderMap, body: Body) -> Answer {
    let (intake, body) = Intake::receive(&server, headers, body, Limits::usual(headers)).await?;
    let (prepared, fault) = intake.compute(|| {
        let (delivery, why) = match body {
            Ok(body) => (wire::decode(&route, body), "no run can be read in it".into()),
            Err(Undecodable { raw, why }) => {
                let mut delivery = Delivery::default();
                delivery.keep_raw(UNREADABLE, raw);
                (Ok(delivery), why)
            }
        };
        let delivery = delivery.map_err(|_| {
            Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format_args!("a request may have at most {MAX_PARTS} parts"),
            )
        })?;
        // Only a request in which nothing makes sense is an error, since clients drop it then.
        let is_nonsense = delivery.arrivals.is_empty()
            && !delivery.strays.is_empty()
            && delivery.strays.iter().all(|stray| stray.name == UNREADABLE);
        Ok::<_, Refusal>((
            Prepared::new(delivery, server.settings.keeps_content),
            is_nonsense.then_some(why),
        ))
    })?;
    intake.commit(prepared, Prepared::list_wanted, Prepared::land).await?;
    match fault {
        None => Ok((StatusCode::ACCEPTED, Json(json!({})))),
        Some(why) => Err(Refusal::bad_request(format_args!(
            "{why}; it is kept raw in the session @unplaced"
        ))),
    }
}

/// The session and the id in `/bodies/SESSION/ID`. Only the session may hold bare slashes.
pub fn body_address(uri: &Uri) -> Result<(String, String), Refusal> {
    let names = uri.path().split_once("/bodies/").and_then(|(_, rest)| rest.rsplit_once('/'));
    match names {
        Some((session, id)) if !session.is_empty() && !id.is_empty() => {
            Ok((unescape(session), unescape(id)))
        }
        _ => Err(Refusal::new(StatusCode::NOT_FOUND, "a body's path is /bodies/SESSION/ID")),
    }
}

pub async fn put_body(server: Shared, uri: Uri, headers: HeaderMap, body: Body) -> Answer {
    let (intake, body) = Intake::receive(&server, &headers, body, Limits::usual(&headers)).await?;
    let (session, id) = body_address(&uri)?;
    let mut bytes = body.map_err(|body| Refusal::bad_request(body.why))?;
    if !server.settings.keeps_content {
        bytes = bodycut_calls::stand_in(&bytes).into();
    }
    let labels = Labels::new(if id.ends_with(":response") { "response" } else { "request" }, "");
    let outcome = intake.commit(
        session,
        |session, wanted| wanted.session(session),
        move |session, batch| {
            match batch.put(
                Target::named(session),
                &bodycut_store::Body { id: &id, labels: &labels, bytes: &bytes },
            ) {
                // A refused body is this request's affair, and must not fail the others in its commit.
                Err(refused @ Error::Body(_)) => Ok(Err(refused)),
                outcome => outcome.map(Ok),
            }
        },
    );
    Ok(match outcome.await?? {
        Put::Landed => (StatusCode::CREATED, Json(json!({"outcome": "landed"}))),
        Put::Repeat => (StatusCode::OK, Json(json!({"outcome": "repeat"}))),
    })
}
