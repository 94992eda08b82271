//! `--compress`, `quantize`, and checkpoints that MLX has quantised.

use brainfloat::{Compress, QuantizeOptions};
use serde_json::json;

use super::*;

const IDS: [u32; 12] = [1, 200, 5, 40, 17, 17, 258, 0, 31, 32, 9, 48];

/// The tied Llama with its tokenizer, but with seeded weights whose widths are whole groups.
pub(super) fn wider() -> Scratch {
    let scratch = Scratch::of("llama/tied").weights(|weights| {
        for (seed, (name, weight)) in (0..).zip(weights) {
            let longer = |&len: &usize| match len {
                48 => 192,
                16 => 64,
                80 => 128,
                _ => len,
            };
            let shape: Vec<_> = weight.shape().iter().map(longer).collect();
            *weight = devices()[1]
                .normal(&shape, if name.contains("norm") { 1.0 } else { 0.0 }, 0.08, seed)
                .unwrap();
        }
    });
    let sizes = [("hidden_size", 192), ("head_dim", 32), ("intermediate_size", 128)];
    sizes.into_iter().fold(scratch, |scratch, (key, size)| scratch.set("config.json", key, size))
}

fn compressed(device: &Device, folder: &str, compress: Compress) -> Model {
    block_on(Model::load(device, folder, &LoadOptions::default().compress(compress))).unwrap()
}

/// The logits' largest difference, as a share of the largest logit.
fn distance(a: &Model, b: &Model) -> f32 {
    let expected = logits(a, &IDS);
    largest_difference(&expected, &logits(b, &IDS))
        / expected.iter().fold(0.0, |peak, logit| logit.abs().max(peak))
}

#[test]
fn each_setting_takes_its_share_of_the_memory_and_keeps_the_logits_near() {
    let scratch = wider();
    let device = &devices()[1];
    let plain = load(device, scratch.path());
    for (compress, share, least, most) in [
        (Compress::Lossless, 0.77, 0.0, 2e-3),
        (Compress::Q8, 0.54, 2e-3, 0.04),
        (Compress::Q4, 0.29, 0.04, 0.5),
    ] {
        let model = compressed(device, scratch.path(), compress);
        let taken = model.weight_bytes() as f64 / plain.weight_bytes() as f64;
        assert!((taken - share).abs() < 0.01, "{compress:?} takes {taken}");
        assert!(
            (least..most).contains(&distance(&plain, &model)),
            "{compress:?}: {}",
            distance(&plain, &model)
        );
    }
}

#[test]
fn a_lossless_model_gives_transformers_answer_also_in_blocks() {
    let chat = read_json(fixture("llama/tied/chat.json"));
    let folder = fixture("llama/tied");
    for backend in ["gpu", "cpu"] {
        let flags = ["--model", folder.to_str().unwrap(), "--backend", backend, "--max-tokens", "12"];
        let result = run_json(
            &[&["generate", chat["prompt"].as_str().unwrap(), "--compress", "Lossless"], &flags[..]].concat(),
        );
        assert_eq!(result["tokens"], chat["tokens"]);
        assert!(
            result["weight_bytes"].as_u64().unwrap() < load(&devices()[1], &folder).weight_bytes() * 9 / 10
        );
    }
    let scratch = wider();
    let small = open(&cpu_options().max_tensor_bytes(20_000));
    for compress in [Compress::Lossless, Compress::Q4] {
        let [whole, in_blocks] =
            [&devices()[1], &small].map(|device| compressed(device, scratch.path(), compress));
        assert!(distance(&whole, &in_blocks) < 2e-3, "{compress:?}");
    }
}

#[test]
fn a_matrix_that_would_not_gain_stays_as_pairs() {
    // Over 60 exponents, few of a row's weights would have a code.
    let scratch = wider().weights(|weights| {
        let weight =
            &mut weights.iter_mut().find(|entry| entry.0.ends_with("0.mlp.down_proj.weight")).unwrap().1;
        *weight =
            weight.mul(devices()[1].uniform(weight.shape(), -42.0, 0.0, 1).unwrap().exp().unwrap()).unwrap();
    });
    let usual = compressed(&devices()[1], wider().path(), Compress::Lossless).weight_bytes();
    for device in [open(&cpu_options()), open(&gpu_options().default_limits(true))] {
        let model = compressed(&device, scratch.path(), Compress::Lossless);
        let more = (model.weight_bytes() - usual) as f64 / (192.0 * 128.0);
        assert!((0.45..0.5).contains(&more), "{more} more bytes a weight");
        assert!(device.live_bytes() < model.weight_bytes() + 4096, "its tiles were kept");
        assert!(distance(&load(&devices()[1], scratch.path()), &model) < 2e-3);
    }
}

#[test]
fn a_setting_that_changes_nothing_says_so() {
    for (model, compress, note) in [
        ("llama/biased", "lossless", "nothing was compressed"),
        ("llama/tied", "q4", "nothing was quantised"),
    ] {
        let folder = fixture(model);
        let words = [
            "score",
            "--ids",
            "5,6",
            "--backend",
            "cpu",
            "--compress",
            compress,
            "--model",
            folder.to_str().unwrap(),
        ];
        let output = brainfloat(&words).output().unwrap();
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stderr).contains(note),
            "{output:?}"
        );
    }
}

#[test]
fn a_quantised_checkpoint_holds_what_loading_would_make() {
    let scratch = wider();
    let out = tempfile::tempdir().unwrap();
    let path = out.path().to_str().unwrap();
    for (bits, compress) in [("4", Compress::Q4), ("8", Compress::Q8)] {
        let report =
            run_json(&["quantize", "--model", scratch.path(), "--out", path, "--bits", bits, "--overwrite"]);
        let extra = report["bits_per_weight"].as_f64().unwrap() - bits.parse::<f64>().unwrap();
        assert!((0.5..0.54).contains(&extra) && report["quantized"] == 15, "{report}");
        let config = read_json(out.path().join("config.json"));
        assert_eq!(
            config["quantization"],
            json!({ "group_size": 64, "bits": bits.parse::<u32>().unwrap(), "mode": "affine" })
        );
        let (written, packed) =
            (load(&devices()[1], path), compressed(&devices()[1], scratch.path(), compress));
        assert_eq!((distance(&written, &packed), written.weight_bytes()), (0.0, packed.weight_bytes()));
        assert_eq!(written.encode("Hi").unwrap(), packed.encode("Hi").unwrap());
    }
    assert_fails(&mut brainfloat(&["quantize", "--model", scratch.path(), "--out", path]), &["--overwrite"]);
    let in_place = ["quantize", "--model", scratch.path(), "--out", scratch.path(), "--overwrite"];
    assert_fails(&mut brainfloat(&in_place), &["neither the model"]);
    let odd =
        block_on(brainfloat::quantize(scratch.path(), path, &QuantizeOptions::default().bits(3), |_| ()));
    assert!(odd.unwrap_err().to_string().contains("3 bits"));
}

#[test]
fn other_quantisations_are_refused_by_name() {
    let with = |settings: Value| Scratch::of("quantised/wide").set("config.json", "quantization", settings);
    let infinite = wider().scale("1.mlp.up_proj.weight", f64::INFINITY);
    let no_biases =
        Scratch::of("quantised/wide").weights(|weights| weights.retain(|entry| entry.0 != "lm_head.biases"));
    for (model, flags, cause) in [
        (with(json!({ "bits": 4, "group_size": 32, "mode": "mxfp4" })), "", "quantised with mxfp4"),
        (with(json!({ "bits": 3, "group_size": 64 })), "", "3 bits in groups of 64"),
        (
            with(json!({ "bits": 4, "group_size": 64, "lm_head": { "bits": 6 } })),
            "",
            "6 bits in groups of 64",
        ),
        (Scratch::of("quantised/wide").set("config.json", "intermediate_size", 96), "", "in 4 or 8 bits"),
        (no_biases, "", "\"lm_head.biases\" is missing"),
        (Scratch::of("quantised/half"), "--compress=q4", "already quantised to 8 bits"),
        (infinite, "--compress=q8", "\"model.layers.1.mlp.up_proj.weight\" has an infinite"),
    ] {
        let mut command = brainfloat(&["score", "--ids", "5,6", "--backend", "cpu", "--model", model.path()]);
        assert_fails(command.args(flags.split_whitespace()), &[cause]);
    }
    let (model, out) = (Scratch::of("quantised/wide"), tempfile::tempdir().unwrap());
    let places = ["--model", model.path(), "--out", out.path().to_str().unwrap()];
    assert_fails(brainfloat(&["quantize"]).args(places), &["already quantised"]);
    assert_fails(
        brainfloat(&["merge", "--lora"]).arg(fixture("lora/biased")).args(places),
        &["original model"],
    );
}

#[test]
fn an_adapter_learns_on_every_setting() {
    let scratch =
        wider().write("data.jsonl", "{\"text\": \"Seven yellow submarines sailed south.\"}\n".repeat(4));
    let train = |flags: &str| {
        let out = tempfile::tempdir().unwrap();
        let mut command = brainfloat(&[
            "finetune",
            "--json",
            "--steps",
            "8",
            "--learning-rate",
            "0.003",
            "--model",
            scratch.path(),
        ]);
        command.arg("--data").arg(scratch.0.path().join("data.jsonl")).arg("--out").arg(out.path());
        let report = json_of(command.args(flags.split(' ')).output().unwrap());
        let losses: Vec<f32> = serde_json::from_value(report["losses"].clone()).unwrap();
        assert!(losses[7] < 0.8 * losses[0], "{flags}: {losses:?}");
        losses
    };
    let plain = train("--backend cpu");
    for (setting, most) in [("lossless", 1e-4), ("q8", 0.05), ("q4", 0.5)] {
        let losses = train(&format!("--backend cpu --compress {setting}"));
        assert!(largest_difference(&plain, &losses) < most, "{setting}: {losses:?}, not {plain:?}");
    }
}
