//! The parameters of a request. Each has to be taken, or else the request is refused, so none is passed over unseen.

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{ApiError, ApiResult};

/// A parameter that is null counts as absent.
pub(super) struct Fields {
    /// Where this object lies in the request, with a dot after it.
    path: String,
    map: Map<String, Value>,
}

impl Fields {
    pub fn parse(body: &[u8]) -> ApiResult<Self> {
        let body = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body);
        let refuse =
            |error| ApiError::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {error}"));
        Ok(Self::of("", serde_json::from_slice(body).map_err(refuse)?))
    }

    fn of(path: &str, mut map: Map<String, Value>) -> Self {
        map.retain(|_, value| !value.is_null());
        Self { path: path.to_owned(), map }
    }

    pub fn invalid(&self, key: &str, cause: impl std::fmt::Display) -> ApiError {
        ApiError::invalid(&format!("{}{key}", self.path), cause)
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> ApiResult<Option<T>> {
        self.map
            .swap_remove(key)
            .map(serde_json::from_value)
            .transpose()
            .map_err(|error| self.invalid(key, error))
    }

    pub fn require<T: DeserializeOwned>(&mut self, key: &str) -> ApiResult<T> {
        self.take(key)?.ok_or_else(|| self.invalid(key, "it is missing"))
    }

    /// A list, of which one item may stand by itself.
    pub fn list<T: DeserializeOwned>(&mut self, key: &str) -> ApiResult<Vec<T>> {
        if let Some(only) = self.map.get_mut(key).filter(|value| !value.is_array()) {
            *only = vec![only.take()].into();
        }
        Ok(self.take(key)?.unwrap_or_default())
    }

    /// Has `read` take the parameters of the object `key`, if there is one.
    pub fn within<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&mut Self) -> ApiResult<T>,
    ) -> ApiResult<Option<T>> {
        let Some(map) = self.take(key)? else { return Ok(None) };
        let mut inner = Self::of(&format!("{}{key}.", self.path), map);
        let found = read(&mut inner)?;
        inner.finish().map(|()| Some(found))
    }

    /// For parameters that cannot change an answer.
    pub fn ignore(&mut self, keys: &[&str]) {
        self.map.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// For a parameter that is supported only at the value that changes nothing.
    pub fn only(&mut self, key: &str, neutral: impl Into<Value>) -> ApiResult<()> {
        let neutral = neutral.into();
        match self.map.swap_remove(key) {
            Some(value) if value != neutral => Err(self.invalid(key, format!("only {neutral} is supported"))),
            _ => Ok(()),
        }
    }

    pub fn finish(self) -> ApiResult<()> {
        match self.map.keys().next() {
            Some(key) => Err(ApiError {
                code: Some("unsupported_parameter"),
                ..self.invalid(key, "it is not supported")
            }),
            None => Ok(()),
        }
    }
}
