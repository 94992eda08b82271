//! The Hub's side of HTTP: the token, redirects, and what each refusal means.

use std::fmt::Display;
use std::time::Duration;

use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, Body};
use url::Url;

use super::blob::Blob;
use super::cache::Key;
use super::retry::{self, Failure};
use super::{Settings, address};
use crate::base::{Error, Result};
use crate::sources::{OnProgress, Progress, without_secrets};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 10;

pub(super) struct Client {
    agent: Agent,
    model: String,
    settings: Settings,
    on_progress: OnProgress,
}

/// What the Hub says of a file.
pub(super) struct Lookup {
    /// Mirrors do not say which commit lacks a file.
    pub commit: Option<Key>,
    /// `None` means that there is no such file.
    pub blob: Option<Blob>,
}

impl Client {
    pub(super) fn new(model: &str, settings: Settings, on_progress: OnProgress) -> Self {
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
        Self { agent: config.build().into(), model: model.into(), settings, on_progress }
    }

    /// Asks what `file` is at `revision`, without fetching it.
    pub(super) fn look_up(&self, revision: &str, file: &str, retry: bool) -> Result<Lookup> {
        let once = || {
            let response = self.send(Method::HEAD, revision, file, 0)?;
            let lookup = Lookup {
                commit: header(&response, "x-repo-commit").and_then(Key::new),
                blob: blob(&response),
            };
            if response.status() == 404 {
                return Ok(Lookup { blob: None, ..lookup });
            }
            if lookup.commit.is_none() || lookup.blob.is_none() {
                let cause = "the answer lacks a valid commit, etag or size; check HF_ENDPOINT and any proxy";
                return Err(self.error(file, cause).into());
            }
            Ok(lookup)
        };
        if retry { self.persist(once) } else { once().map_err(Failure::into_error) }
    }

    /// Asks for `file` from byte `from` on. The server is free to send all of it.
    pub(super) fn get(&self, commit: &Key, file: &str, from: u64) -> Result<Response<Body>, Failure> {
        self.send(Method::GET, commit.as_str(), file, from)
    }

    /// Runs `once` again after failures that may pass.
    pub(super) fn persist<T>(&self, once: impl FnMut() -> Result<T, Failure>) -> Result<T> {
        retry::persist(self.settings.backoff, &|message| (self.on_progress)(Progress::Note { message }), once)
    }

    pub(super) fn error(&self, file: &str, cause: impl Display) -> Error {
        Error::Network { file: format!("{}/{file}", self.model), cause: cause.to_string() }
    }

    /// Follows redirects by hand, because a redirect's own headers describe the file, and because the
    /// token has to follow a renamed model within the Hub but must not reach a storage host.
    fn send(&self, method: Method, revision: &str, file: &str, from: u64) -> Result<Response<Body>, Failure> {
        let mut url = address::of_file(&self.settings.endpoint, &self.model, revision, file);
        let mut commit = None;
        for _ in 0..MAX_REDIRECTS {
            let mut response = self.send_once(&method, &url, file, from)?;
            commit = commit.or_else(|| response.headers().get("x-repo-commit").cloned());
            if let Some(commit) = &commit {
                response.headers_mut().insert("x-repo-commit", commit.clone());
            }
            let described = method == Method::HEAD && commit.is_some() && blob(&response).is_some();
            match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(_) if described => return Ok(response),
                Some(location) => {
                    let invalid = |error| self.error(file, format!("a redirect is invalid ({error})"));
                    url = url.join(location).map_err(invalid)?;
                }
                None => return self.accept(revision, file, response, self.is_hub(&url)),
            }
        }
        Err(self.error(file, "too many redirects").into())
    }

    fn send_once(
        &self,
        method: &Method,
        url: &Url,
        file: &str,
        from: u64,
    ) -> Result<Response<Body>, Failure> {
        let token = self.settings.token.as_ref().filter(|_| self.is_hub(url) && address::is_private(url));
        let mut request = Request::builder().method(method).uri(url.as_str());
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if from > 0 {
            request = request.header("range", format!("bytes={from}-"));
        }
        let mut request = request.body(()).map_err(|error| {
            self.error(file, format!("cannot form a request ({error}); check HF_ENDPOINT and HF_TOKEN"))
        })?;
        // Without TLS, a proxy and the network before it could read the token.
        if token.is_some() && url.scheme() == "http" {
            request = self.agent.configure_request(request).proxy(None).build();
        }
        self.agent.run(request).map_err(|error| {
            let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
            let error = error.to_string().replace(url.as_str(), &without_secrets(url.as_str()));
            let cause = format!("cannot reach {host} ({error}); check the network, or name a local folder");
            Failure::Transient(self.error(file, cause))
        })
    }

    fn is_hub(&self, url: &Url) -> bool {
        url.origin() == self.settings.endpoint.origin()
    }

    /// Turns a refusal into an error. A 404 for the file alone is left to the caller.
    fn accept(
        &self,
        revision: &str,
        file: &str,
        response: Response<Body>,
        from_hub: bool,
    ) -> Result<Response<Body>, Failure> {
        let Settings { endpoint, token, .. } = &self.settings;
        let refused = |cause: String| Err(Error::not_found(&self.model, cause).into());
        let sign_in = match token {
            None => "set HF_TOKEN",
            Some(_) if address::is_private(endpoint) => {
                "check the account behind HF_TOKEN or your saved token"
            }
            Some(_) => "give HF_ENDPOINT as https://, since HF_TOKEN is never sent in the clear",
        };
        let status = response.status();
        let answered = format!("the server answered {status}");
        let cause = match (status.as_u16(), header(&response, "x-error-code")) {
            (_, Some("GatedRepo")) => {
                let hub = without_secrets(endpoint.as_str());
                let page = format!("{}/{}", hub.trim_end_matches('/'), self.model);
                return refused(format!(
                    "this model is gated; accept its terms at {page} and {sign_in} to get {file}"
                ));
            }
            (_, Some("RevisionNotFound")) => {
                return refused(format!("this model has no branch, tag or commit {revision:?}"));
            }
            // The Hub does not tell a stranger whether a private model exists.
            (401 | 403, _) | (_, Some("RepoNotFound")) if from_hub => {
                return refused(format!(
                    "no such folder, and no such model or adapter on the Hub ({status} for {file}); \
                     check the name, or if it is private, {sign_in}"
                ));
            }
            (200 | 206 | 404 | 416, _) => return Ok(response),
            (429, _) => format!("{answered}; for a higher rate limit, {sign_in}"),
            (408 | 500.., _) => answered,
            _ => return Err(self.error(file, answered).into()),
        };
        Err(match retry::requested_wait(response.headers()) {
            Some(wait) => Failure::Postponed(self.error(file, cause), wait),
            None => Failure::Transient(self.error(file, cause)),
        })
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
