//! PEFT's adapters: loading them, refusing them, and merging them.

use serde_json::json;

use super::*;

/// The tiny decoders that `make_lora.py` has made an adapter for.
pub const ADAPTED: [&str; 17] = [
    "llama/odd",
    "llama/biased",
    "families/mistral",
    "families/qwen2",
    "families/qwen3_tied",
    "families/gemma3",
    "families/gemma3_nested",
    "published/gemma2",
    "published/gemma4",
    "published/gemma4_large",
    "published/gpt2",
    "published/granite4",
    "published/lfm2",
    "published/phi3",
    "published/qwen3_moe",
    "published/smollm3",
    "published/qwen3_5",
];
/// All but the last, whose layers have no gradient.
pub const TRAINED: &[&str] = ADAPTED.split_last().unwrap().1;
const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

pub fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_str().unwrap().into()
}

pub fn adapter_of(model: &str) -> String {
    text(fixture("lora").join(model.split_once('/').unwrap().1))
}

/// One of the lists that PEFT gave for a model with its adapter.
pub fn from_peft(model: &str, key: &str) -> Vec<f32> {
    serde_json::from_value(read_json(Path::new(&adapter_of(model)).join("expected.json"))[key].take())
        .unwrap()
}

pub fn load_with(device: &Device, model: &str, lora: &str) -> brainfloat::Result<Model> {
    block_on(Model::load(device, model, &LoadOptions::default().lora(lora.to_owned())))
}

/// The last logits of the fixture `name`'s ids are PEFT's `key`, within 0.001 of the largest.
#[track_caller]
pub fn assert_logits(model: &Model, name: &str, key: &str) {
    let (all, expected) = (logits(model, &expected_ids(name, "ids")), from_peft(name, key));
    let slack = 1e-3 * expected.iter().fold(0.0, |peak: f32, logit| peak.max(logit.abs()));
    let difference = largest_difference(&all[all.len() - expected.len()..], &expected);
    assert!(difference < slack, "{name} on {:?}: {difference}", model.device());
}

fn change_adapter(scratch: Scratch, change: impl FnOnce(&mut Vec<(String, Tensor)>)) -> Scratch {
    let path = Path::new(scratch.path()).join(WEIGHTS);
    let mut weights = tensors(&path);
    change(&mut weights);
    block_on(brainfloat::save(path, &weights)).unwrap();
    scratch
}

#[test]
fn adapters_give_pefts_logits() {
    for device in devices().iter().map(wide) {
        for name in ADAPTED {
            assert_logits(
                &load_with(&device, &text(fixture(name)), &adapter_of(name)).unwrap(),
                name,
                "logits",
            );
        }
        // Token by token, and through an encoder too.
        let name = "families/t5_flan";
        let model = load_with(&device, &text(fixture(name)), &adapter_of(name)).unwrap();
        let options = brainfloat::GenerateOptions::default().max_tokens(12);
        let mut answer = model.generate(expected_ids(name, "ids"), &options).unwrap();
        block_on(answer.finish()).unwrap();
        assert!(answer.tokens().iter().map(|&id| id as f32).eq(from_peft(name, "greedy")));
        assert_ne!(answer.tokens(), expected_ids(name, "greedy"));
    }
}

#[test]
fn a_multimodal_adapter_may_have_the_older_names() {
    let name = "families/gemma3_nested";
    let older = change_adapter(Scratch::of(&adapter_of(name)), |weights| {
        for (key, _) in weights {
            *key = key.replace(".model.model.language_model.", ".model.language_model.model.");
            assert!(key.starts_with("base_model.model.language_model.model.layers."));
        }
    });
    assert_logits(
        &load_with(&wide(&devices()[1]), &text(fixture(name)), older.path()).unwrap(),
        name,
        "logits",
    );
}

#[test]
fn an_adapter_that_would_be_misread_is_refused() {
    let name = "families/mistral";
    let copy = || Scratch::of(&adapter_of(name));
    let set = |key, value: Value| copy().set(CONFIG, key, value);
    let rename = |from, to| change_adapter(copy(), |weights| weights[0].0 = weights[0].0.replace(from, to));
    let add = |key: &str| change_adapter(copy(), |weights| weights.push((key.into(), weights[0].1.clone())));
    for (adapter, cause) in [
        (set("use_dora", json!(true)), "use_dora = true is not supported"),
        (set("rank_pattern", json!({ "q_proj": 2 })), "rank_pattern"),
        (set("alpha_pattern", json!({ "q_proj": 2 })), "alpha_pattern"),
        (set("modules_to_save", json!(["lm_head"])), "modules_to_save"),
        (add("base_model.model.model.layers.0.mlp.up_proj.base_layer.bias"), "up_proj.base_layer.bias"),
        (set("init_lora_weights", json!("pissa")), "pissa"),
        (set("a_later_option", json!(1)), "a_later_option"),
        (set("peft_type", json!("IA3")), "IA3"),
        (set("r", json!(4)), "where r and the model imply [4, 36]"),
        (set("r", json!(0)), "r is 0"),
        (set("target_modules", json!(["q_proj"])), "target_modules does not name"),
        (
            add("base_model.model.model.layers.2.mlp.up_proj.lora_A.weight"),
            "layers.2.mlp.up_proj.lora_A.weight\" has no place",
        ),
        (add("base_model.model.lm_head.lora_A.weight"), "other factor is missing"),
        (rename("lora_A", "lora_magnitude_vector"), "is no LoRA factor"),
        (change_adapter(copy(), |weights| drop(weights.drain(..2))), "is missing"),
        (change_adapter(copy(), |weights| weights[3].1 = weights[3].1.div(0).unwrap()), "is not finite"),
        (change_adapter(set("target_modules", json!(".*")), Vec::clear), "it has no tensors"),
        (copy().remove(WEIGHTS).write("adapter_model.bin", ""), "pickle"),
        (copy().remove(CONFIG), "adapter_config.json: no such file"),
        (Scratch::of(&adapter_of("llama/odd")), "another model's"),
    ] {
        let error = load_with(&devices()[1], &text(fixture(name)), adapter.path()).unwrap_err().to_string();
        assert!(error.starts_with(adapter.path()) && error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_merged_model_gives_the_adapters_logits() {
    for name in ADAPTED {
        let (out, model, lora) = (tempfile::tempdir().unwrap(), text(fixture(name)), adapter_of(name));
        let merge = ["merge", "--model", &model, "--lora", &lora, "--out", &text(&out)];
        assert!(run_json(&merge)["relative_error"].as_f64().unwrap() < 1e-5);
        assert_logits(&load(&devices()[1], &out), name, "logits");
        let config = read_json(out.path().join("config.json"));
        assert_eq!(config.get("dtype").unwrap_or(&config["torch_dtype"]), "float32");
        assert_fails(&mut brainfloat(&merge), &["--overwrite"]);
    }
    let (model, lora) = (Scratch::of(ADAPTED[0]), Scratch::of(&adapter_of(ADAPTED[0])));
    for out in [model.path(), lora.path()] {
        let merge = ["merge", "--model", model.path(), "--lora", lora.path(), "--out", out, "--overwrite"];
        assert_fails(&mut brainfloat(&merge), &["neither the model nor an adapter"]);
    }
}

/// Half of a bf16 step at 1 is 2^-8, so a change of 2^-9 survives only beside the weight.
#[test]
fn a_change_that_merging_in_bf16_rounds_away_is_kept_by_loading_and_warned_of() {
    let (name, device, module) = ("families/mistral", &devices()[1], "model.layers.0.mlp.down_proj");
    let with_weight = |device: &Device, value| {
        Scratch::of(name).weights(|weights| {
            let entry = weights.iter_mut().find(|entry| entry.0.starts_with(module)).unwrap();
            entry.1 = device.full(&[36, 37], value).unwrap();
        })
    };
    let (base, exact) = (with_weight(device, 1.0), with_weight(&wide(device), 1.0 + 2_f64.powi(-9)));
    let config = json!({ "peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": [module] });
    let lora = change_adapter(Scratch::of(&adapter_of(name)).write(CONFIG, config.to_string()), |weights| {
        let factor = |name, shape: [usize; 2], value| {
            (format!("base_model.model.{module}.lora_{name}.weight"), device.full(&shape, value).unwrap())
        };
        *weights = vec![factor("A", [1, 37], 1.0), factor("B", [36, 1], 2_f64.powi(-9))];
    });
    let out = tempfile::tempdir().unwrap();
    let merge = [
        "merge",
        "--model",
        base.path(),
        "--lora",
        lora.path(),
        "--out",
        &text(&out),
        "--json",
        "--dtype",
        "bf16",
    ];
    let output = brainfloat(&merge).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("warning: bf16 rounded away 100.0%"));
    assert_eq!(
        json_of(output),
        json!({ "merged": 1, "changed": 1332, "rounded_away": 1332, "relative_error": 1.0 })
    );

    let run = |model: Model| logits(&model, &expected_ids(name, "ids"));
    let [merged, plain, exact] =
        [&text(&out), base.path(), exact.path()].map(|folder| run(load(&wide(device), folder)));
    let beside = run(load_with(&wide(device), base.path(), lora.path()).unwrap());
    assert_eq!(merged, plain);
    assert!(largest_difference(&beside, &exact) < largest_difference(&plain, &exact) / 20.0);
}
