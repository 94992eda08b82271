//! What a cache gives when the Hub moves on or is out of reach, and when it is damaged or cannot be written.

use super::*;

const CONFIG: &[u8] = b"{\"a\": 1}\n";
/// Of `CONFIG`, by `git hash-object`.
const GIT_ID: &str = "cb5b2f69babc53f9145b45ad20b9a075d48717ef";
const GENERATION: &str = "generation_config.json";

/// A Hub at `commit`, each of whose files holds the commit's name.
fn at_commit(commit: &'static str, request: &Request) -> Reply {
    let file = request.path.rsplit('/').next().unwrap();
    Reply::new(200, commit.as_bytes()).with("x-repo-commit", commit).with("etag", format!("{commit}-{file}"))
}

fn with_config(body: &'static [u8]) -> Server {
    Server::new(move |_, _| Reply::new(200, body).with("x-repo-commit", COMMIT).with("etag", GIT_ID))
}

fn offline(cache: &TempDir) -> Hub {
    hub(Settings { offline: true, ..settings(&unreachable(), cache) })
}

/// A cache as another program leaves it, with `files` under the model's folder.
fn foreign(files: &[(&str, &str)]) -> TempDir {
    let cache = tempdir().unwrap();
    for (path, text) in [("refs/main", "c1"), ("snapshots/c1/config.json", "{}")].iter().chain(files) {
        cache::write(&cached(&cache, path), text).unwrap();
    }
    cache
}

#[test]
fn a_new_commit_counts_only_once_it_has_loaded() {
    let cache = tempdir().unwrap();
    load(&hub(settings(&Server::new(|request, _| at_commit("c1", request)), &cache)), &["a", "b"]).unwrap();
    let breaking = Server::new(|request, _| Reply {
        cut: request.path.ends_with("/b").then_some(1),
        ..at_commit("c2", request)
    });
    assert_fails(load(&hub(settings(&breaking, &cache)), &["a", "b"]), "broke off");
    assert_eq!(load(&offline(&cache), &["a", "b"]).unwrap(), b"c1c1");

    let (fallback, notes) = noting(settings(&unreachable(), &cache));
    assert_eq!(load(&fallback, &["a", "b"]).unwrap(), b"c1c1");
    assert_noted(&notes, &["using the cached owner/name", "cannot reach"]);

    load(&hub(settings(&Server::new(|request, _| at_commit("c2", request)), &cache)), &["a", "b"]).unwrap();
    assert_eq!(load(&offline(&cache), &["a", "b"]).unwrap(), b"c2c2");
}

#[test]
fn a_small_file_has_to_match_its_git_object_id() {
    let cache = tempdir().unwrap();
    assert_fails(read(&hub(settings(&with_config(b"{\"a\": 2}\n"), &cache)), "a"), "Git SHA-1 checksum");
    assert!(!cached(&cache, &format!("blobs/{GIT_ID}")).exists());
    assert_eq!(read(&hub(settings(&with_config(CONFIG), &cache)), "a").unwrap(), CONFIG);
}

#[test]
fn a_damaged_file_is_downloaded_again_whoever_cached_it() {
    for damaged in [&CONFIG[..4], b"", b"{\"a\": 2}\n", b"{\"a\": 1, \"mine\": 2}\n"] {
        for is_ours in [true, false] {
            let (server, cache) = (with_config(CONFIG), tempdir().unwrap());
            load(&hub(settings(&server, &cache)), &["a", "b"]).unwrap();
            fs::write(cached(&cache, &format!("blobs/{GIT_ID}")), damaged).unwrap();
            if is_ours {
                assert_fails(read(&offline(&cache), "b"), "the cached copy is damaged");
            } else {
                fs::remove_dir_all(cached(&cache, ".brainfloat")).unwrap();
            }
            let (online, notes) = noting(settings(&server, &cache));
            assert_eq!(read(&online, "b").unwrap(), CONFIG);
            assert_noted(&notes, &["owner/name/b differs from the Hub's"]);
            assert_eq!(
                fs::read(cached(&cache, &format!(".brainfloat/replaced/{COMMIT}/b"))).unwrap(),
                damaged
            );
        }
    }
}

#[test]
fn a_large_file_that_is_cut_short_is_downloaded_again() {
    let size = blob::SMALL_BYTES + 1;
    let server = Server::new(move |_, _| {
        Reply::new(200, &vec![0; size as usize]).with("x-repo-commit", "c1").with("etag", "large")
    });
    // Without symbolic links, Python puts the file itself in the snapshot.
    let cache = foreign(&[("snapshots/c1/weights", "cut")]);
    let hub = hub(settings(&server, &cache));
    read(&hub, "config.json").unwrap();
    assert_eq!(read(&hub, "weights").unwrap().len() as u64, size);
}

#[test]
fn a_cache_that_cannot_be_written_serves_its_model_with_a_note() {
    let cache = tempdir().unwrap();
    let old = Server::new(|request, _| at_commit("c1", request));
    load(&hub(settings(&old, &cache)), &["a", "b"]).unwrap();
    // Permissions would not stop root.
    fs::remove_dir_all(cache.path().join(".locks")).unwrap();
    fs::write(cache.path().join(".locks"), "").unwrap();

    let (moved, notes) = noting(settings(&Server::new(|request, _| at_commit("c2", request)), &cache));
    assert_eq!(load(&moved, &["a", "b"]).unwrap(), b"c1c1");
    assert_noted(&notes, &["using the cached owner/name", "newer commit cannot be stored"]);

    let (unmoved, notes) = noting(settings(&old, &cache));
    assert_eq!(load(&unmoved, &["a", "b"]).unwrap(), b"c1c1");
    assert!(notes.lock().unwrap().is_empty());
    assert_fails(read(&unmoved, "c"), "set HF_HOME");
}

#[test]
fn a_file_that_could_not_be_fetched_is_not_absent() {
    for status in [401, 403, 500] {
        let server = Server::new(move |request, _| match request.path.ends_with(GENERATION) {
            true => Reply::new(status, b""),
            false => serve(request),
        });
        let cache = tempdir().unwrap();
        let online = hub(settings(&server, &cache));
        load(&online, &["a"]).unwrap();
        for hub in [online, offline(&cache)] {
            let error = block_on(hub.open(GENERATION)).err().unwrap().to_string();
            assert!(error.contains(GENERATION), "{error}");
        }
        assert!(block_on(offline(&cache).open_if_known(GENERATION)).unwrap().is_none());
    }
}

#[test]
fn a_file_that_the_hub_has_is_never_absent_offline() {
    let cache = tempdir().unwrap();
    load(&hub(settings(&Server::new(|request, _| serve(request)), &cache)), &["a", "optional"]).unwrap();
    fs::remove_file(cached(&cache, &format!("snapshots/{COMMIT}/optional"))).unwrap();
    let error = block_on(offline(&cache).open_if_known("optional")).err().unwrap().to_string();
    assert!(error.starts_with("owner/name/optional: not in the cache"), "{error}");
}

#[test]
fn a_mirrors_404_holds_offline_and_is_asked_again_online() {
    let lacking = Server::new(|request, _| match request.path.ends_with(GENERATION) {
        true => Reply::new(404, b""),
        false => serve(request),
    });
    let cache = tempdir().unwrap();
    let first = hub(settings(&lacking, &cache));
    load(&first, &["a"]).unwrap();
    for hub in [first, offline(&cache)] {
        assert!(block_on(hub.open(GENERATION)).unwrap().is_none());
    }
    let mended = hub(settings(&Server::new(|request, _| serve(request)), &cache));
    assert!(load(&mended, &["a", GENERATION]).is_ok());
}

#[test]
fn other_programs_caches_say_what_is_absent_in_their_own_ways() {
    let tree = r#"{"format_version": 1, "files": {"listed": {"size": 1, "blob_id": "b"}}}"#;
    let mark = (".no_exist/c1/generation_config.json", "");
    let old_lock = ("../.locks/models--owner--name/main.lock", "");
    for (files, file, is_absent) in [
        (vec![], "chat_template.jinja", true),
        (vec![], GENERATION, false),
        (vec![mark], GENERATION, true),
        (vec![mark], "tokenizer_config.json", false),
        (vec![("trees/c1.json", tree)], GENERATION, true),
        (vec![("trees/c1.json", tree)], "listed", false),
        (vec![("snapshots/c1/.gitattributes", "")], GENERATION, true),
        (vec![old_lock], GENERATION, true),
        (vec![old_lock, (".no_exist/c1/other", "")], GENERATION, false),
    ] {
        let cache = foreign(&files);
        let found = block_on(offline(&cache).open(file)).map(|file| file.is_some());
        assert_eq!(found.ok(), is_absent.then_some(false), "{file} with {files:?}");
    }
}

#[test]
fn each_revision_has_its_own_commit_and_pythons_ref() {
    let server = Server::new(|request, _| match request.path.split('/').nth(4).unwrap() {
        "main" | "c1" => at_commit("c1", request),
        "refs%2Fpr%2F1" | "v1%23b" | "c2" => at_commit("c2", request),
        _ => Reply::new(404, b"").with("x-error-code", "RevisionNotFound"),
    });
    let cache = tempdir().unwrap();
    let at = |revision, offline| {
        let settings = Settings { offline, ..settings(&server, &cache) };
        Hub::new("owner/name", Some(revision), settings, Arc::new(|_| ()))
    };
    for offline in [false, true] {
        for (revision, commit) in [("main", "c1"), ("refs/pr/1", "c2"), ("v1#b", "c2"), ("c1", "c1")] {
            assert_eq!(load(&at(revision, offline).unwrap(), &["a"]).unwrap(), commit.as_bytes());
        }
    }
    assert_eq!(fs::read_to_string(cached(&cache, "refs/refs/pr/1")).unwrap(), "c2");
    assert!(!cached(&cache, "refs/c1").exists());
    assert_fails(read(&at("v9", false).unwrap(), "a"), "no branch, tag or commit \"v9\"");
    for revision in ["", "..", "../../x", "/etc", "a//b", "a\\b", "a\nb"] {
        let error = at(revision, false).err().unwrap().to_string();
        assert!(error.starts_with("revision: expected a branch") && !error.contains('\n'), "{error}");
    }
}
