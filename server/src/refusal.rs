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

impl Refusal {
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
        response
    }
}
