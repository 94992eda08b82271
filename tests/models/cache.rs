//! The `cache` command, with a Hub on the loopback interface.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;

/// Serves the tiny Llama under every id, and gives its address.
fn hub() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let name = head[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            let (status, body) = match std::fs::read(fixture("llama/tied").join(name)) {
                Ok(body) => ("200 OK", body),
                Err(_) => ("404 Not Found\r\nx-error-code: EntryNotFound", Vec::new()),
            };
            let (commit, hash, len) = ("1".repeat(40), Sha256::digest(&body), body.len());
            let fields = format!("x-repo-commit: {commit}\r\netag: \"{hash:x}\"\r\ncontent-length: {len}");
            _ = write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\n{fields}\r\n\r\n");
            _ = stream.write_all(if head[0].starts_with("GET") { &body } else { &[] });
        }
    });
    address
}

#[test]
fn a_model_is_pulled_listed_and_removed_by_itself() {
    let (hub, home) = (hub(), tempfile::tempdir().unwrap());
    let command = |args: &[&str]| {
        let mut command = brainfloat(args);
        command.env("HF_ENDPOINT", &hub).env("HF_HUB_CACHE", home.path()).env("HF_HOME", home.path());
        command.env_remove("HF_TOKEN").env_remove("HF_HUB_OFFLINE").env("NO_PROXY", "*").arg("--json");
        command
    };
    let models = |args: &[&str]| json_of(command(args).output().unwrap())["models"].take();
    assert_eq!(models(&["cache", "list"]), json!([]));
    let pulled = ["a/tiny", "a/tiny-2"].map(|id| models(&["cache", "pull", id])[0].take());
    let weights = fixture("llama/tied/model.safetensors").metadata().unwrap().len();
    assert!(
        pulled[0]["complete"] == true
            && (weights..2 * weights).contains(&pulled[0]["bytes"].as_u64().unwrap())
    );
    assert_eq!(models(&["cache", "list"]), json!(pulled));

    let (dataset, unfinished) =
        (home.path().join("datasets--a--tiny"), home.path().join("models--b--c/blobs"));
    [&dataset, &unfinished].iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
    for id in ["a", "a/TINY", "..", "a/*"] {
        assert_fails(&mut command(&["cache", "remove", id]), &["no such model"]);
    }
    assert_eq!(models(&["cache", "remove", "a/tiny"]), json!(pulled[..1]));
    assert_eq!(
        models(&["cache", "list"]),
        json!([pulled[1], { "id": "b/c", "bytes": 0, "complete": false }])
    );
    assert!(dataset.exists());

    let chat = read_json(fixture("llama/tied/chat.json"));
    let mut offline = command(&["generate", "--model", "a/tiny-2", "--backend", "cpu", "--max-tokens", "12"]);
    let answer =
        json_of(offline.arg(chat["prompt"].as_str().unwrap()).env("HF_HUB_OFFLINE", "1").output().unwrap());
    assert_eq!(answer["text"], chat["text"]);
}
