//! Decides who may use the server.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{ApiError, ApiResult};

pub(crate) struct Guard {
    /// Whether it listens on a loopback address.
    pub is_local: bool,
    pub key: Option<String>,
    /// The web pages that may use it. `*` stands for all.
    pub origins: Vec<String>,
}

/// A key with 128 random bits.
pub(crate) fn new_key() -> Result<String, getrandom::Error> {
    Ok(format!("bf-{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn names_this_machine(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    !host.contains('@')
        && (name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
}

impl Guard {
    /// The request's origin, if that is one that was allowed.
    fn allowed_origin(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let origin = text(headers, header::ORIGIN)?;
        let is_allowed =
            self.origins.iter().any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(origin));
        headers.get(header::ORIGIN).filter(|_| is_allowed).cloned()
    }

    fn admit(&self, request: &Request, is_allowed_page: bool) -> ApiResult<()> {
        let headers = request.headers();
        // A page whose own name has been pointed at this machine still sends that name.
        if self.is_local && !text(headers, header::HOST).is_some_and(names_this_machine) {
            let cause =
                "the Host header does not name this machine; use localhost, or serve with --host and a key";
            return Err(ApiError::new(StatusCode::FORBIDDEN, cause));
        }
        // A browser asks before it sends JSON to another origin, but sends a form or plain text unasked.
        let is_json =
            text(headers, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/json"));
        if headers.contains_key(header::ORIGIN)
            && !is_allowed_page
            && !is_json
            && request.method() != Method::GET
        {
            return Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "this page may not use the server; see --allow-origin",
            ));
        }
        let is_public = request.uri().path() == "/health" || request.method() == Method::OPTIONS;
        let Some(key) = self.key.as_ref().filter(|_| !is_public) else { return Ok(()) };
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer =
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.trim());
        if bearer
            .into_iter()
            .chain(text(headers, "x-api-key"))
            .any(|given| given.as_bytes().ct_eq(key.as_bytes()).into())
        {
            return Ok(());
        }
        let error = ApiError::new(StatusCode::UNAUTHORIZED, "the API key is missing or wrong");
        Err(ApiError { code: Some("invalid_api_key"), ..error })
    }
}

pub(super) async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let origin = guard.allowed_origin(request.headers());
    let mut response = match guard.admit(&request, origin.is_some()) {
        Err(error) => error.into_response(),
        Ok(()) if origin.is_some() && request.method() == Method::OPTIONS => preflight(request.headers()),
        Ok(()) => next.run(request).await,
    };
    if let Some(origin) = origin {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        response.headers_mut().insert(header::VARY, header::ORIGIN.into());
    }
    response
}

fn preflight(asked: &HeaderMap) -> Response {
    let mut response =
        (StatusCode::NO_CONTENT, [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST")]).into_response();
    if let Some(names) = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    response
}
