//! OTLP over HTTP. Its answers are the specification's, which differ from LangSmith's.

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bodycut_calls::otlp::{Encoding, Export, Refused, Signal};
use prost::Message;
use serde_json::json;

use crate::Shared;
use crate::intake::{Intake, Limits};
use crate::refusal::Refusal;

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

/// The size is the one that the specification advises. Python's exporter gives up on a batch 10 s
/// after its first attempt, so an answer must leave it time for another.
const LIMITS: Limits = Limits { bytes: 64 << 20, hold: std::time::Duration::from_secs(4) };

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    rejected: u64,
    #[prost(string, tag = "2")]
    error_message: String,
}

pub async fn traces(server: Shared, headers: HeaderMap, body: Body) -> Response {
    answer(server, Signal::Traces, &headers, body).await
}

pub async fn logs(server: Shared, headers: HeaderMap, body: Body) -> Response {
    answer(server, Signal::Logs, &headers, body).await
}

async fn answer(server: Shared, signal: Signal, headers: &HeaderMap, body: Body) -> Response {
    let media_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let encoding = match &*media_type.unwrap_or_default().trim().to_ascii_lowercase() {
        PROTOBUF | "application/protobuf" => Some(Encoding::Protobuf),
        JSON => Some(Encoding::Json),
        _ => None,
    };
    let reply = |status, protobuf: Vec<u8>, json: serde_json::Value| match encoding {
        Some(Encoding::Protobuf) => {
            (status, [(header::CONTENT_TYPE, PROTOBUF)], protobuf).into_response()
        }
        _ => (status, [(header::CONTENT_TYPE, JSON)], json.to_string()).into_response(),
    };
    match take(server, signal, encoding, headers, body).await {
        Ok(0) => reply(StatusCode::OK, Vec::new(), json!({})),
        Ok(rejected) => {
            let error_message = "a span needs a trace id and a span id".to_owned();
            let json = json!({"partialSuccess": {"rejectedSpans": rejected.to_string(), "errorMessage": error_message}});
            let partial_success = Some(PartialSuccess { rejected, error_message });
            reply(StatusCode::OK, ExportResponse { partial_success }.encode_to_vec(), json)
        }
        Err(Refusal { mut status, why, retry_after }) => {
            // Of the answers that ask for a retry, only this one is obeyed by every exporter.
            if retry_after.is_some() {
                status = StatusCode::SERVICE_UNAVAILABLE;
            }
            let json = json!({"message": why});
            let mut response = reply(status, Status { message: why.clone() }.encode_to_vec(), json);
            if retry_after.is_some() {
                response.headers_mut().insert(header::RETRY_AFTER, 1.into());
            }
            crate::refusal::mark(response, &why)
        }
    }
}

/// Returns how many spans were rejected, once the others are on disk.
async fn take(
    server: Shared,
    signal: Signal,
    encoding: Option<Encoding>,
    headers: &HeaderMap,
    body: Body,
) -> Result<u64, Refusal> {
    let (intake, body) = Intake::receive(&server, headers, body, LIMITS).await?;
    let unsupported = || {
        Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format_args!("Content-Type must be {PROTOBUF} or {JSON}"),
        )
    };
    let encoding = encoding.ok_or_else(unsupported)?;
    let body = body.map_err(|body| Refusal::bad_request(body.why))?;
    let refusal = |refused| match refused {
        Refused::Malformed(_) => Refusal::bad_request(refused),
        Refused::TooLarge => Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, refused),
    };
    let mut export = intake.compute(|| Export::decode(signal, encoding, body)).map_err(refusal)?;
    if let Some(project) = headers.get("langsmith-project").filter(|name| !name.is_empty()) {
        export.set_project(&String::from_utf8_lossy(project.as_bytes())).map_err(refusal)?;
    }
    let rejected = export.rejected();
    let keeps_content = server.settings.keeps_content;
    intake
        .commit(export, Export::list_wanted, move |export, batch| export.land(batch, keeps_content))
        .await?;
    Ok(rejected)
}
