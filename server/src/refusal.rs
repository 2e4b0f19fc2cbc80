//! Answers that are not success.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bodycut_store::{BodyError, Error};

pub struct Refusal {
    pub status: StatusCode,
    pub why: String,
    /// Whole seconds: Python's client drops the batch if it sees a fraction.
    pub retry_after: Option<u32>,
}

/// Marks a response as a refusal of ours, with its cause.
#[derive(Clone)]
pub struct Why(pub String);

/// Makes `response` known as a refusal, to the log and to its client.
pub fn mark(mut response: Response, why: &str) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Bearer realm="bodycut""#);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response.extensions_mut().insert(Why(why.into()));
    response
}

impl Refusal {
    pub fn bad_request(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn new(status: StatusCode, why: impl ToString) -> Self {
        Self { status, why: why.to_string(), retry_after: None }
    }

    /// Of all answers, 500 with `Retry-After` makes the clients keep their data longest.
    pub fn try_later(why: impl ToString) -> Self {
        Self { retry_after: Some(30), ..Self::new(StatusCode::INTERNAL_SERVER_ERROR, why) }
    }

    pub fn too_fast() -> Self {
        Self {
            retry_after: Some(1),
            ..Self::new(StatusCode::TOO_MANY_REQUESTS, "this key is over its rate limit")
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NoSession(_) | Error::Body(BodyError::NotFound { .. }) => StatusCode::NOT_FOUND,
            Error::Body(BodyError::Conflict { .. }) => StatusCode::CONFLICT,
            Error::EmptyName | Error::Body(BodyError::EmptyId) => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<bodycut_calls::Error> for Refusal {
    fn from(error: bodycut_calls::Error) -> Self {
        match error {
            bodycut_calls::Error::Store(error) => error.into(),
            bodycut_calls::Error::File(_) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            _ => Self::new(StatusCode::NOT_FOUND, error),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, Json(serde_json::json!({"error": self.why}))).into_response();
        response.headers_mut().extend(
            self.retry_after.map(|seconds| (header::RETRY_AFTER, HeaderValue::from(seconds))),
        );
        mark(response, &self.why)
    }
}
