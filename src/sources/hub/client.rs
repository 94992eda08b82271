//! The Hub's side of HTTP: addresses, the token, redirects, and what each refusal means.

use std::fmt::Display;
use std::time::Duration;

use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Body};

use super::Settings;
use super::cache::Key;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 10;
const RETRIES: u32 = 4;

pub(super) struct Client {
    agent: Agent,
    model: String,
    settings: Settings,
}

/// A file's content, as the Hub describes it.
pub(super) struct Blob {
    pub etag: Key,
    pub size: u64,
}

pub(super) enum Lookup {
    Found {
        commit: Key,
        blob: Blob,
    },
    /// Mirrors do not say which commit lacks the file.
    Absent {
        commit: Option<Key>,
    },
}

/// Why one attempt failed.
pub(super) enum Failure {
    /// Another attempt may succeed.
    Transient(Error),
    /// As `Transient`, but the attempt got further than any before it, and so does not count.
    Interrupted(Error),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Client {
    pub(super) fn new(model: &str, settings: Settings) -> Self {
        let tls =
            TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(settings.proxy.clone())
            .user_agent(concat!("brainfloat/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(settings.timeout));
        Self { agent: config.build().into(), model: model.into(), settings }
    }

    /// Asks what `file` is at `revision`, without fetching it.
    pub(super) fn look_up(&self, revision: &str, file: &str, retry: bool) -> Result<Lookup> {
        self.attempt(retry, || {
            let response = self.send(Method::HEAD, revision, file, 0)?;
            let commit = header(&response, "x-repo-commit").and_then(Key::new);
            if response.status() == 404 {
                return Ok(Lookup::Absent { commit });
            }
            let found = commit.zip(blob(&response)).map(|(commit, blob)| Lookup::Found { commit, blob });
            let cause = "the answer lacks a valid commit, etag or size; check HF_ENDPOINT and any proxy";
            Ok(found.ok_or_else(|| self.error(file, cause))?)
        })
    }

    /// Asks for `file` from byte `from` on. The server is free to send all of it.
    pub(super) fn get(&self, commit: &Key, file: &str, from: u64) -> Result<Response<Body>, Failure> {
        self.send(Method::GET, commit.as_str(), file, from)
    }

    /// Runs `once`, and with `retry` runs it again after failures that may pass.
    pub(super) fn attempt<T>(&self, retry: bool, mut once: impl FnMut() -> Result<T, Failure>) -> Result<T> {
        let mut failures = 0;
        loop {
            match once() {
                Ok(value) => return Ok(value),
                Err(Failure::Interrupted(_)) if retry => failures = 0,
                Err(Failure::Transient(_)) if retry && failures < RETRIES => {}
                Err(Failure::Transient(e) | Failure::Interrupted(e) | Failure::Final(e)) => return Err(e),
            }
            std::thread::sleep(self.settings.backoff * (1 << failures));
            failures += 1;
        }
    }

    pub(super) fn error(&self, file: &str, cause: impl Display) -> Error {
        Error::Network { file: format!("{}/{file}", self.model), cause: cause.to_string() }
    }

    /// Follows redirects by hand, because a redirect's own headers describe the file, and because the
    /// token has to follow a renamed model within the Hub but must not reach a storage host.
    fn send(&self, method: Method, revision: &str, file: &str, from: u64) -> Result<Response<Body>, Failure> {
        let Settings { endpoint, token, .. } = &self.settings;
        let mut url = format!("{endpoint}/{}/resolve/{revision}/{}", self.model, percent_encode(file));
        let mut commit = None;
        for _ in 0..MAX_REDIRECTS {
            let mut request = Request::builder().method(&method).uri(&url);
            if let Some(token) = token.as_ref().filter(|_| origin(&url) == origin(endpoint)) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if from > 0 {
                request = request.header("range", format!("bytes={from}-"));
            }
            let request = request.body(()).map_err(|error| {
                self.error(file, format!("cannot form a request ({error}); check HF_ENDPOINT and HF_TOKEN"))
            })?;
            let mut response = self.agent.run(request).map_err(|error| {
                let host = origin(&url).rsplit(['/', '@']).next().unwrap_or_default();
                let cause =
                    format!("cannot reach {host} ({error}); check the network, or name a local folder");
                Failure::Transient(self.error(file, cause))
            })?;
            commit = commit.or_else(|| response.headers().get("x-repo-commit").cloned());
            if let Some(commit) = &commit {
                response.headers_mut().insert("x-repo-commit", commit.clone());
            }
            let described = method == Method::HEAD && commit.is_some() && blob(&response).is_some();
            match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(_) if described => return Ok(response),
                Some(location) => url = resolve(&url, location),
                None => return self.accept(file, response, origin(&url) == origin(endpoint)),
            }
        }
        Err(self.error(file, "too many redirects").into())
    }

    /// Turns a refusal into an error. A 404 for the file alone is left to the caller.
    fn accept(
        &self,
        file: &str,
        response: Response<Body>,
        from_hub: bool,
    ) -> Result<Response<Body>, Failure> {
        let refused = |cause: String| Err(Error::not_found(&self.model, cause).into());
        let answered = || self.error(file, format!("the server answered {}", response.status()));
        let sign_in = match self.settings.token {
            Some(_) => "check that your token gives access",
            None => "set HF_TOKEN",
        };
        match (response.status().as_u16(), header(&response, "x-error-code")) {
            (_, Some("GatedRepo")) => refused(format!(
                "this model is gated; accept its terms at {}/{} and {sign_in}",
                self.settings.endpoint, self.model
            )),
            (_, Some("RevisionNotFound")) => refused("this model has no main branch".into()),
            // The Hub does not tell a stranger whether a private model exists.
            (401 | 403, _) | (_, Some("RepoNotFound")) if from_hub => refused(format!(
                "no such folder, and no such model or adapter on the Hub; check the name, or if it is private, {sign_in}"
            )),
            (200 | 206 | 404 | 416, _) => Ok(response),
            (408 | 429 | 500.., _) => Err(Failure::Transient(answered())),
            _ => Err(answered().into()),
        }
    }
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The `x-linked-` headers describe the file behind a redirect; the plain ones describe only this answer.
fn blob(response: &Response<Body>) -> Option<Blob> {
    let own = |name| header(response, name).filter(|_| response.status() == 200);
    let etag = header(response, "x-linked-etag").or_else(|| own("etag"))?;
    let size = header(response, "x-linked-size").or_else(|| own("content-length"))?;
    Some(Blob { etag: Key::new(etag.trim_start_matches("W/").trim_matches('"'))?, size: size.parse().ok()? })
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(path, _)| &url[..path])
}

/// The address that a redirect from `url` to `location` means.
fn resolve(url: &str, location: &str) -> String {
    let base = if location.starts_with("https://") || location.starts_with("http://") {
        ""
    } else if location.starts_with("//") {
        url.split("//").next().unwrap_or_default()
    } else if location.starts_with('/') {
        origin(url)
    } else {
        url.split('?').next().unwrap_or_default().trim_end_matches(|c| c != '/')
    };
    format!("{base}{location}")
}

fn percent_encode(path: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.bytes().map(encode).collect()
}
