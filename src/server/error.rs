//! Errors, in a shape that the clients of both OpenAI and Anthropic read.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};

use crate::base::Error;

/// An error may quote a request, but never much of it.
const MAX_MESSAGE_BYTES: usize = 1000;

pub(super) type ApiResult<T> = Result<T, ApiError>;

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    pub status: StatusCode,
    pub message: String,
    pub param: Option<String>,
    pub code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { status, message, param: None, code: None }
    }

    /// A fault in the parameter `param`.
    pub fn invalid(param: &str, cause: impl std::fmt::Display) -> Self {
        let param = &param[..param.floor_char_boundary(100)];
        Self {
            param: Some(param.to_owned()),
            ..Self::new(StatusCode::BAD_REQUEST, format!("`{param}`: {cause}"))
        }
    }

    pub fn no_such_model() -> Self {
        let error = Self::new(
            StatusCode::NOT_FOUND,
            "that model is not served here; /v1/models lists those that are",
        );
        Self { param: Some("model".into()), code: Some("model_not_found"), ..error }
    }

    /// A failure of work that had been accepted.
    pub fn failed(error: &Error) -> Self {
        let may_pass = matches!(error, Error::DeviceLost { .. } | Error::OutOfMemory { .. });
        let status =
            if may_pass { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR };
        match error {
            Error::Argument { .. } => Self::new(StatusCode::BAD_REQUEST, error.to_string()),
            _ => Self { code: Some(error.code()), ..Self::new(status, error.to_string()) },
        }
    }

    /// For a panic, which has been printed already.
    pub fn broken() -> Self {
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the server has met a fault of its own; its output has the cause",
        )
    }

    pub fn to_json(&self) -> Value {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        let error = json!({ "message": self.message, "type": kind, "param": self.param, "code": self.code });
        json!({ "type": "error", "error": error })
    }
}

/// Why a request is refused before any work.
impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let refused = |message| Self::new(StatusCode::BAD_REQUEST, message);
        match error {
            Error::Context { .. } | Error::Text { .. } => {
                Self { code: Some("context_length_exceeded"), ..refused(error.to_string()) }
            }
            // A client has no need to know where the model's files lie.
            Error::Format { cause, .. }
            | Error::Unsupported { cause, .. }
            | Error::NotFound { cause, .. } => refused(cause),
            _ if error.concerns_device() => Self::failed(&error),
            _ => refused(error.to_string()),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(&self.to_json())).into_response();
        if [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&self.status) {
            response.headers_mut().insert(header::RETRY_AFTER, 1.into());
        }
        response
    }
}

pub(super) fn json_response(body: &impl Serialize) -> Response {
    let body = serde_json::to_vec(body).expect("a body has only strings as keys");
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}
