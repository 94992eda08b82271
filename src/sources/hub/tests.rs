mod access;
mod caches;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pollster::block_on;
use tempfile::{TempDir, tempdir};

use super::mock::{Reply, Request, Server};
use super::*;
use crate::sources::{Checkpoint, require};

const COMMIT: &str = "12fd25f77366fa6b3b4b768ec3050bf629380bac";
/// Of `content()`, by Python's `hashlib`.
const SHA256: &str = "0cd0bf930677960951dda8588edcb6b293c0c3b26ef3ba72cddff4ddfc6822c7";

fn content() -> Vec<u8> {
    (0..10_000).map(|i| (i % 251) as u8).collect()
}

/// What a Hub in good order answers. It has every file but `absent` and safetensors.
fn serve(request: &Request) -> Reply {
    let reply = match request.start() {
        _ if request.path.ends_with("absent") || request.path.contains("safetensors") => {
            Reply::new(404, b"").with("x-error-code", "EntryNotFound")
        }
        0 => Reply::new(200, &content()),
        from => Reply::new(206, &content()[from..]).with("content-range", format!("bytes {from}-9999/10000")),
    };
    reply.with("x-repo-commit", COMMIT).with("etag", format!("\"{SHA256}\""))
}

/// A Hub whose lookups are sound and whose downloads are up to `get`.
fn with_downloads(get: impl Fn(&Request, usize) -> Reply + Send + 'static) -> Server {
    Server::new(move |request, nth| if request.method == "GET" { get(request, nth) } else { serve(request) })
}

/// A server that hangs up with no valid answer.
fn unreachable() -> Server {
    Server::new(|_, _| Reply::new(0, b""))
}

fn settings(server: &Server, cache: &TempDir) -> Settings {
    Settings {
        endpoint: server.url.parse().unwrap(),
        cache: cache.path().into(),
        token: None,
        offline: false,
        proxy: None,
        timeout: Duration::from_secs(30),
        backoff: Duration::from_millis(1),
    }
}

fn hub(settings: Settings) -> Hub {
    noting(settings).0
}

type Notes = Arc<Mutex<Vec<String>>>;

fn noting(settings: Settings) -> (Hub, Notes) {
    let notes = Notes::default();
    let log = notes.clone();
    let on_progress = move |progress: Progress<'_>| {
        if let Progress::Note { message } = progress {
            log.lock().unwrap().push(message.into());
        }
    };
    (Hub::new("owner/name", None, settings, Arc::new(on_progress)).unwrap(), notes)
}

#[track_caller]
fn assert_noted(notes: &Notes, parts: &[&str]) {
    let notes = notes.lock().unwrap();
    assert!(notes.len() == 1 && parts.iter().all(|part| notes[0].contains(part)), "{notes:?}");
}

/// Reads `files` as a load that succeeds does, and gives them end to end.
fn load(hub: &Hub, files: &[&str]) -> Result<Vec<u8>, String> {
    let contents: Vec<_> = files.iter().map(|file| read(hub, file)).collect::<Result<_, _>>()?;
    hub.keep();
    Ok(contents.concat())
}

fn read(hub: &Hub, file: &str) -> Result<Vec<u8>, String> {
    let file = block_on(require(hub, file)).map_err(|error| error.to_string())?;
    Ok(fs::read(file.name()).unwrap())
}

fn cached(cache: &TempDir, path: &str) -> PathBuf {
    cache.path().join("models--owner--name").join(path)
}

fn starts(server: &Server) -> Vec<usize> {
    server.requests("GET").iter().map(Request::start).collect()
}

#[track_caller]
fn assert_fails(result: Result<Vec<u8>, String>, cause: &str) {
    let error = result.map(|bytes| bytes.len()).unwrap_err();
    assert!(error.starts_with("owner/name") && error.contains(cause) && !error.contains('\n'), "{error}");
}

#[test]
fn model_ids_follow_the_hubs_rules() {
    for id in ["gpt2", "HuggingFaceTB/SmolLM2-1.7B-Instruct", "a_b/c"] {
        assert!(is_model_id(id), "{id}");
    }
    for id in ["", "./a", "../a", "/a", "a/", "a/b/c", "~/a", "a--b", "a b", "C:\\a", "https://a/b"] {
        assert!(!is_model_id(id), "{id}");
    }
}

#[test]
fn fills_the_cache_as_python_does_and_pins_the_commit() {
    let (server, cache) = (Server::new(|request, _| serve(request)), tempdir().unwrap());
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = reports.clone();
    let on_progress = move |progress: Progress<'_>| log.lock().unwrap().push(format!("{progress:?}"));
    let first = Hub::new("owner/name", None, settings(&server, &cache), Arc::new(on_progress)).unwrap();
    assert_eq!(read(&first, "a"), Ok(content()));
    assert_eq!(read(&first, "sub/b c"), Ok(content()));
    assert_fails(read(&first, "absent"), "no such file");
    first.keep();

    let last = reports.lock().unwrap().pop().unwrap();
    assert_eq!(last, r#"Download { file: "a", done: 10000, total: 10000 }"#);
    assert_eq!(server.requests("HEAD")[1].path, format!("/owner/name/resolve/{COMMIT}/sub/b%20c"));
    assert_eq!(fs::read_to_string(cached(&cache, "refs/main")).unwrap(), COMMIT);
    assert!(cached(&cache, &format!(".no_exist/{COMMIT}/absent")).is_file());
    if cfg!(unix) {
        let link = fs::read_link(cached(&cache, &format!("snapshots/{COMMIT}/a"))).unwrap();
        assert_eq!(link, Path::new("../../blobs").join(SHA256));
    }

    // A warm cache costs one request, to learn the commit.
    let second = hub(settings(&server, &cache));
    assert_eq!((read(&second, "a"), read(&second, "sub/b c")), (Ok(content()), Ok(content())));
    assert_fails(read(&second, "absent"), "no such file");
    assert_eq!((server.requests("HEAD").len(), server.requests("GET").len()), (4, 1));
}

#[test]
fn without_the_hub_the_cache_serves_what_it_has() {
    let (down, cache) = (unreachable(), tempdir().unwrap());
    let offline = || hub(Settings { offline: true, ..settings(&down, &cache) });
    assert_fails(read(&offline(), "a"), "not in the cache, and HF_HUB_OFFLINE is set");
    assert!(down.requests("HEAD").is_empty());
    assert_fails(read(&hub(settings(&down, &cache)), "a"), "cannot reach 127.0.0.1");

    load(&hub(settings(&Server::new(|request, _| serve(request)), &cache)), &["a"]).unwrap();
    for hub in [offline(), hub(settings(&down, &cache))] {
        assert_eq!(read(&hub, "a"), Ok(content()));
        let asked = down.requests("HEAD").len();
        assert!(block_on(hub.open("optional")).unwrap().is_none());
        assert_fails(read(&hub, "b"), "not in the cache");
        assert_eq!(down.requests("HEAD").len(), asked);
    }
}

#[test]
fn each_refusal_has_its_own_message() {
    for (status, code, cause) in [
        (401, "", "no such model"),
        (404, "RepoNotFound", "no such model"),
        (401, "GatedRepo", "gated; accept its terms"),
        (403, "GatedRepo", "set HF_TOKEN"),
        (503, "", "503"),
        (200, "", "check HF_ENDPOINT"),
    ] {
        let server = Server::new(move |_, _| Reply::new(status, b"").with("x-error-code", code));
        assert_fails(read(&hub(settings(&server, &tempdir().unwrap())), "a"), cause);
    }
}

#[test]
fn the_token_follows_a_rename_but_stays_on_the_hub() {
    let storage = Server::new(|_, _| Reply::new(200, &content()));
    let signed = format!("{}/signed", storage.url);
    let server = Server::new(move |request, _| match request.path.strip_prefix("/owner/name") {
        Some(rest) => Reply::new(307, b"moved").with("location", format!("/owner/renamed{rest}")),
        None => Reply::new(302, b"found")
            .with("location", &signed)
            .with("x-repo-commit", COMMIT)
            .with("x-linked-etag", SHA256)
            .with("x-linked-size", 10_000),
    });
    let cache = tempdir().unwrap();
    let hub = hub(Settings { token: Some("secret".into()), ..settings(&server, &cache) });
    assert_eq!(read(&hub, "a"), Ok(content()));
    assert_eq!(server.requests("GET")[1].headers["authorization"], "Bearer secret");
    assert!(!storage.requests("GET")[0].headers.contains_key("authorization"));
}

#[test]
fn a_download_that_keeps_breaking_resumes_to_the_end() {
    let server = with_downloads(|request, nth| match nth {
        1 => Reply::new(503, b""),
        _ => Reply { cut: Some(1000), ..serve(request) },
    });
    assert_eq!(read(&hub(settings(&server, &tempdir().unwrap())), "a"), Ok(content()));
    assert_eq!(starts(&server), [0, 1000, 1000, 2000, 3000, 4000, 5000, 6000, 7000, 8000, 9000]);
}

#[test]
fn a_stalled_download_is_resumed() {
    let server = with_downloads(|request, nth| match nth {
        0 => Reply { cut: Some(1000), stall: true, ..serve(request) },
        _ => serve(request),
    });
    let cache = tempdir().unwrap();
    let hub = hub(Settings { timeout: Duration::from_millis(500), ..settings(&server, &cache) });
    assert_eq!(read(&hub, "a"), Ok(content()));
    assert!(starts(&server).len() > 1);
}

#[test]
fn a_later_run_resumes_even_if_the_server_ignores_the_range() {
    for honours_range in [true, false] {
        let cache = tempdir().unwrap();
        let failing = with_downloads(|_, _| Reply { cut: Some(4000), ..Reply::new(200, &content()) });
        assert_fails(read(&hub(settings(&failing, &cache)), "a"), "broke off");
        assert!(!cached(&cache, &format!("blobs/{SHA256}")).exists());

        let server = with_downloads(move |request, _| match honours_range {
            true => serve(request),
            false => Reply::new(200, &content()),
        });
        assert_eq!(read(&hub(settings(&server, &cache)), "a"), Ok(content()));
        assert_eq!(starts(&server), [4000]);
    }
}

#[test]
fn a_damaged_part_is_fetched_afresh() {
    for length in [4000, 10_000, 20_000] {
        let (server, cache) = (Server::new(|request, _| serve(request)), tempdir().unwrap());
        fs::create_dir_all(cached(&cache, "blobs")).unwrap();
        fs::write(cached(&cache, &format!("blobs/{SHA256}.incomplete")), vec![7; length]).unwrap();
        assert_eq!(read(&hub(settings(&server, &cache)), "a"), Ok(content()));
    }
}

#[test]
fn a_wrong_body_is_never_cached() {
    for (body, cause) in [
        (b"<!doctype html><title>Sign in</title>".to_vec(), "HTML page"),
        (vec![7; 10_000], "SHA-256"),
        (vec![7; 10_001], "longer than"),
    ] {
        let server = with_downloads(
            move |request, nth| if nth == 0 { Reply::new(200, &body) } else { serve(request) },
        );
        let cache = tempdir().unwrap();
        assert_fails(read(&hub(settings(&server, &cache)), "config.json"), cause);
        assert_eq!(read(&hub(settings(&server, &cache)), "config.json"), Ok(content()));
        assert_eq!(starts(&server), [0, 0]);
    }
}

#[test]
fn no_name_leads_out_of_the_cache() {
    for name in ["etag", "x-repo-commit"] {
        let server = Server::new(move |request, _| serve(request).with(name, "../outside"));
        let cache = tempdir().unwrap();
        let hub = hub(settings(&server, &cache));
        assert_fails(read(&hub, "a"), "valid commit, etag or size");
        assert_fails(read(&hub, "../a"), "outside the model's folder");
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
    }
}

#[test]
fn loads_at_the_same_time_share_one_download() {
    let (server, cache) = (Server::new(|request, _| serve(request)), tempdir().unwrap());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(read(&hub(settings(&server, &cache)), "a"), Ok(content())));
        }
    });
    assert_eq!(starts(&server), [0]);
}

#[test]
fn a_pickle_is_refused_without_a_download() {
    let (server, cache) = (Server::new(|request, _| serve(request)), tempdir().unwrap());
    let error = block_on(Checkpoint::open(&hub(settings(&server, &cache)))).err().unwrap();
    assert!(error.to_string().contains("pickle"), "{error}");
    assert!(starts(&server).is_empty());
}
