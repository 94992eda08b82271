//! Rate limits, and where secrets go.

use std::time::Instant;

use super::*;

const LIMITED: &str = r#""resolvers";r=0;t=1"#;

#[test]
fn a_rate_limit_is_waited_out_with_a_note() {
    for (method, name, value) in [("HEAD", "ratelimit", LIMITED), ("GET", "retry-after", "1")] {
        let server = Server::new(move |request, nth| match request.method == method && nth == 0 {
            true => Reply::new(429, b"").with(name, value),
            false => serve(request),
        });
        let cache = tempdir().unwrap();
        let (hub, notes) = noting(settings(&server, &cache));
        let start = Instant::now();
        assert_eq!(read(&hub, "a"), Ok(content()));
        assert!(start.elapsed() >= Duration::from_secs(1));
        assert_noted(&notes, &["waiting 1 s", "429", "HF_TOKEN"]);
    }
}

#[test]
fn a_wait_past_the_limit_is_an_error_at_once() {
    for seconds in [301, u64::MAX] {
        let server = Server::new(move |_, _| Reply::new(429, b"").with("retry-after", seconds));
        let error = read(&hub(settings(&server, &tempdir().unwrap())), "a");
        assert_fails(error.clone(), "HF_TOKEN");
        assert_fails(error, &format!("try again in {seconds} s, since a load waits at most 300 s"));
        assert_eq!(server.requests("HEAD").len(), 1);
    }
}

#[test]
fn a_cached_model_does_not_wait_for_a_rate_limit() {
    let cache = tempdir().unwrap();
    let whole = Server::new(|_, _| Reply::new(200, b"w").with("x-repo-commit", "c1").with("etag", "e"));
    load(&hub(settings(&whole, &cache)), &["model.safetensors"]).unwrap();
    let limited = Server::new(|_, _| Reply::new(429, b"").with("ratelimit", LIMITED));
    let (hub, notes) = noting(settings(&limited, &cache));
    assert_eq!(read(&hub, "model.safetensors").unwrap(), b"w");
    assert_noted(&notes, &["using the cached", "429"]);
    assert_eq!(limited.requests("HEAD").len(), 1);
}

#[test]
fn the_token_never_travels_in_the_clear() {
    let server = Server::new(|_, _| Reply::new(401, b""));
    // The mock is also the proxy, so that a request for another host stays on this machine.
    let sent_to = |endpoint: &str| {
        let cache = tempdir().unwrap();
        let settings = Settings {
            endpoint: endpoint.parse().unwrap(),
            token: Some("secret".into()),
            proxy: Some(ureq::Proxy::new(&server.url).unwrap()),
            ..settings(&server, &cache)
        };
        let error = read(&hub(settings), "a");
        (server.requests("HEAD").pop().unwrap().headers.remove("authorization"), error)
    };
    assert_eq!(sent_to(&server.url).0.as_deref(), Some("Bearer secret"));
    assert!(server.requests("CONNECT").is_empty());

    let (token, error) = sent_to("http://hub.invalid");
    assert_eq!(token, None);
    assert_fails(error, "give HF_ENDPOINT as https://");
}

#[test]
fn no_message_has_an_addresss_secrets() {
    let gated = Server::new(|_, _| Reply::new(403, b"").with("x-error-code", "GatedRepo"));
    let signed = format!("{}/file?signature=secret", unreachable().url);
    let redirecting = Server::new(move |_, _| Reply::new(302, b"").with("location", &signed));
    for server in [gated, redirecting, unreachable()] {
        let cache = tempdir().unwrap();
        let endpoint = format!("{}/?key=secret", server.url.replace("//", "//me:secret@"));
        let settings = Settings { endpoint: endpoint.parse().unwrap(), ..settings(&server, &cache) };
        let error = read(&hub(settings), "a").unwrap_err();
        assert!(error.contains("127.0.0.1") && !error.contains("secret"), "{error}");
    }
}
