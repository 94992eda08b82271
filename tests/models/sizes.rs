//! A model that cannot fit is refused before its weights are fetched, and one that can is not.

#[path = "../../src/sources/hub/mock.rs"]
#[allow(dead_code, reason = "the Hub's own tests use the rest")]
mod mock;

use mock::{Reply, Server};
use serde_json::json;

use super::*;

const WEIGHTS: &str = "model.safetensors";

/// A model of 1,176,960 values in `dtype`, whose config says that they are `declared`.
fn model(dtype: DType, declared: &str) -> Scratch {
    const INTERMEDIATE: usize = 4000;
    let device = devices()[1].with_dtype(dtype);
    let scratch = Scratch::of("llama/tied").weights(|weights| {
        for (_, weight) in weights {
            let shape: Vec<_> =
                weight.shape().iter().map(|&len| if len == 80 { INTERMEDIATE } else { len }).collect();
            *weight = device.full(&shape, 0.01).unwrap();
        }
    });
    scratch.set("config.json", "intermediate_size", INTERMEDIATE).set("config.json", "dtype", declared)
}

fn sharded(scratch: Scratch) -> Scratch {
    let path = scratch.0.path().join(WEIGHTS);
    let names = tensors(&path).into_iter().map(|(name, _)| (name, json!("shard.safetensors")));
    let index = json!({ "weight_map": serde_json::Map::from_iter(names) }).to_string();
    let bytes = std::fs::read(path).unwrap();
    scratch.remove(WEIGHTS).write("shard.safetensors", bytes).write("model.safetensors.index.json", index)
}

/// Runs the model from a Hub, with an empty cache. Gives the error, if any, and whether weights were requested.
fn run(model: &Scratch, flags: &str) -> (Option<String>, bool) {
    let folder = model.0.path().to_owned();
    let hub = Server::new(move |request, _| {
        let file = request.path.rsplit('/').next().unwrap();
        let reply = match std::fs::read(folder.join(file)) {
            Ok(bytes) => Reply::new(200, &bytes).with("etag", file.replace('.', "-")),
            Err(_) => Reply::new(404, b"").with("x-error-code", "EntryNotFound"),
        };
        reply.with("x-repo-commit", "1".repeat(40))
    });
    let home = tempfile::tempdir().unwrap();
    let mut command = brainfloat(&["score", "--ids", "5,6", "--model", "owner/name", "--backend", "cpu"]);
    command.args(flags.split(' ')).env_clear().env("HF_ENDPOINT", &hub.url).env("HF_HOME", home.path());
    // Windows has no sockets without it.
    command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
    let output = command.output().unwrap();
    let error = (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap());
    (error, hub.requests("GET").iter().any(|request| request.path.ends_with(".safetensors")))
}

#[test]
fn a_model_that_cannot_fit_costs_no_download() {
    let narrow = model(DType::BF16, "bfloat16");
    let wide = model(DType::F32, "float32");
    let shards = sharded(model(DType::F32, "float32"));
    for (model, flags, sizes, way_out) in [
        (
            &narrow,
            "--memory-limit 2",
            "2.35 MB, and 2.00 MB",
            "use --compress lossless (1.84 MB), a smaller model",
        ),
        (&narrow, "--memory-limit 4 --dtype f32", "4.71 MB, and 4.00 MB", "use the type bf16"),
        (&wide, "--memory-limit 4", "4.71 MB, and 4.00 MB", "use the type bf16"),
        (&shards, "--memory-limit 4", "4.71 MB, and 4.00 MB", "use the type bf16"),
    ] {
        let (error, fetched) = run(model, flags);
        let error = error.expect(flags);
        assert!(["owner/name", sizes, way_out].iter().all(|part| error.contains(part)), "{error}");
        assert!(!fetched, "{flags}");
    }
}

#[test]
fn a_model_that_fits_is_not_refused() {
    let wide = model(DType::F32, "float32");
    assert_eq!(run(&wide, "--memory-limit 5"), (None, true));
    assert_eq!(run(&wide, "--memory-limit 3 --dtype bf16"), (None, true));
    // Its weights were converted, and its config was not.
    assert_eq!(run(&model(DType::BF16, "float32"), "--memory-limit 3"), (None, true));
}

#[test]
fn a_limit_of_just_the_weights_is_enough_to_load() {
    for name in ["llama/tied", "llama/half", "families/gemma3_nested", "families/t5"] {
        let device = open(&cpu_options());
        let model = load(&device, fixture(name));
        let tight = open(&cpu_options().memory_limit(device.live_bytes()));
        assert_eq!(load(&tight, fixture(name)).weight_bytes(), model.weight_bytes());
    }
}

#[test]
fn a_model_that_cannot_fit_names_the_settings_that_would() {
    let model = super::compress::wider().weights(|weights| {
        weights.iter_mut().find(|entry| entry.0.contains("embed_tokens")).unwrap().1 =
            devices()[1].normal(&[16_000, 192], 0.0, 0.1, 1).unwrap();
    });
    let model = model.set("config.json", "vocab_size", 16_000);
    for (flags, fitting) in [
        ("--memory-limit 6", &["lossless", "q8", "q4"][..]),
        ("--memory-limit 5 --compress lossless", &["q8", "q4"]),
        ("--memory-limit 3", &["q4"]),
        ("--memory-limit 1 --compress q4", &[]),
    ] {
        let (error, fetched) = run(&model, flags);
        let error = error.expect(flags);
        let named =
            ["lossless", "q8", "q4"].into_iter().filter(|name| error.contains(&format!("--compress {name}")));
        assert!(named.eq(fitting.iter().copied()) && !fetched, "{error}");
    }
    assert_eq!(run(&model, "--memory-limit 3 --compress q4"), (None, true));
}
