//! Adapters that hold more than the factors of layers, and those of mlx-lm.

use brainfloat::{Dataset, FinetuneOptions, GenerateOptions};
use serde_json::json;

use super::adapters::{load_with, text};
use super::*;

/// One of the cases of `make_adapters.py`.
struct Case {
    adapter: String,
    model: String,
    expected: Value,
}

fn cases() -> Vec<Case> {
    let case = |folder: std::path::PathBuf| {
        let expected = read_json(folder.join("expected.json"));
        Case { adapter: text(folder), model: text(fixture(expected["model"].as_str().unwrap())), expected }
    };
    let cases: Vec<_> =
        fixture("adapters").read_dir().unwrap().map(|entry| case(entry.unwrap().path())).collect();
    assert_eq!(cases.len(), 10);
    cases
}

impl Case {
    #[track_caller]
    fn check(&self, model: &Model) {
        let ids = ids_of(&self.expected["ids"]);
        if let Some(greedy) = self.expected.get("greedy") {
            let mut answer = model.generate(ids, &GenerateOptions::default().max_tokens(12)).unwrap();
            block_on(answer.finish()).unwrap();
            return assert_eq!(answer.tokens(), ids_of(greedy), "{}", self.adapter);
        }
        let expected: Vec<f32> = serde_json::from_value(self.expected["logits"].clone()).unwrap();
        let slack = 1e-3 * expected.iter().fold(0.0, |peak: f32, logit| peak.max(logit.abs()));
        let all = logits(model, &ids);
        let difference = largest_difference(&all[all.len() - model.vocabulary_size()..], &expected);
        assert!(difference < slack, "{} on {:?}: {difference}", self.adapter, model.device());
    }
}

#[test]
fn they_give_their_trainers_logits() {
    for case in cases() {
        for device in devices().iter().map(wide) {
            case.check(&load_with(&device, &case.model, &case.adapter).unwrap());
        }
    }
}

#[test]
fn they_are_merged_into_a_model_that_loads_without_rounding() {
    for case in cases() {
        let out = tempfile::tempdir().unwrap();
        run_json(&["merge", "--model", &case.model, "--lora", &case.adapter, "--out", &text(&out)]);
        case.check(&load(&devices()[1], &out));
    }
}

#[test]
fn a_vision_towers_factors_are_merged_too() {
    let (model, out) = (fixture("families/gemma3_nested"), tempfile::tempdir().unwrap());
    let adapter = fixture("adapters/vision");
    run_json(&["merge", "--model", &text(&model), "--lora", &text(&adapter), "--out", &text(&out)]);
    let values = |file: std::path::PathBuf, end: &str| {
        let name = format!("vision_tower.encoder.layers.0.self_attn.q_proj.{end}");
        block_on(tensors(file).iter().find(|entry| entry.0.ends_with(&name)).unwrap().1.to_vec()).unwrap()
    };
    let [a, b] =
        ["lora_A.weight", "lora_B.weight"].map(|end| values(adapter.join("adapter_model.safetensors"), end));
    let [before, after] =
        [&model, out.path()].map(|folder| values(folder.join("model.safetensors"), "weight"));
    // The matrix is 4 by 4, the rank 2 and the scale 1.5.
    let sum =
        |at: usize| before[at] + 1.5 * (0..2).map(|r| b[at / 4 * 2 + r] * a[r * 4 + at % 4]).sum::<f32>();
    assert!(largest_difference(&after, &(0..16).map(sum).collect::<Vec<_>>()) < 1e-6 && after != before);
}

#[test]
fn training_one_further_keeps_all_that_it_had() {
    let data = Dataset::parse("data", r#"{"text": "ahoy"}"#).unwrap();
    let device = wide(&devices()[1]);
    let tokenizer = std::fs::read(fixture("lora/tokenizer.json")).unwrap();
    for case in cases().into_iter().filter(|case| case.expected.get("logits").is_some()) {
        let adapter = Scratch::of(&case.adapter)
            .write("tokenizer.json", &tokenizer)
            .write("tokenizer_config.json", "{}");
        let model = load_with(&device, &case.model, adapter.path()).unwrap();
        let mut training =
            model.finetune(&data, None, &FinetuneOptions::default().steps(1).learning_rate(0.0)).unwrap();
        block_on(training.next()).unwrap();
        let out = tempfile::tempdir().unwrap();
        block_on(training.save(&out)).unwrap();
        case.check(&block_on(training.model()).unwrap());
        let saved = load_with(&device, &case.model, &text(&out)).unwrap();
        case.check(&saved);
        assert_eq!(saved.encode("a").unwrap(), [1, 3]);
    }
}

#[test]
fn an_adapters_own_tokenizer_and_template_are_used() {
    let device = &devices()[1];
    let base = Scratch::of("llama/tied");
    let base_with_file = Scratch::of("llama/tied").write("chat_template.jinja", "base");
    let adapter = || Scratch::of("adapters/mlx");
    let file = |name| std::fs::read(fixture("lora").join(name)).unwrap();
    let ids = |base: &Scratch, text: &str| load(device, base.path()).encode(text).unwrap();
    let own_template = json!({ "chat_template": "own" }).to_string();
    for (base, adapter, expected) in [
        (&base, adapter().write("chat_template.jinja", "own"), ids(&base, "own")),
        (&base_with_file, adapter().write("tokenizer_config.json", own_template), ids(&base, "own")),
        (
            &base,
            adapter().write("tokenizer_config.json", "{}"),
            ids(&base, "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n"),
        ),
        (
            &base_with_file,
            adapter()
                .write("tokenizer.json", file("tokenizer.json"))
                .write("tokenizer_config.json", file("tokenizer_config.json")),
            // <s>user:a</s>\nassistant:
            vec![1, 23, 21, 7, 20, 43, 3, 2, 40, 3, 21, 21, 11, 21, 22, 3, 16, 22, 43],
        ),
    ] {
        let out = tempfile::tempdir().unwrap();
        run_json(&["merge", "--model", base.path(), "--lora", adapter.path(), "--out", &text(&out)]);
        for model in [load_with(device, base.path(), adapter.path()).unwrap(), load(device, &out)] {
            assert_eq!(model.prompt_tokens("a", &Default::default()).unwrap(), expected);
        }
    }
}

#[test]
fn one_that_would_be_misread_is_refused() {
    const CONFIG: &str = "adapter_config.json";
    for (model, adapter, cause) in [
        (
            "llama/tied",
            Scratch::of("adapters/mlx").set(CONFIG, "fine_tune_type", "dora"),
            "\"dora\" is not supported",
        ),
        (
            "llama/tied",
            Scratch::of("adapters/mlx").set(CONFIG, "lora_parameters", json!({ "rank": 2 })),
            "scale is missing",
        ),
        ("llama/half", Scratch::of("adapters/mlx"), "another model's"),
        ("llama/tied", Scratch::of("adapters/head"), "where the model implies"),
        (
            "families/mistral_tied",
            Scratch::of("adapters/saved_tied").set(CONFIG, "modules_to_save", json!(["lm_head"])),
            "is missing",
        ),
    ] {
        let error = load_with(&devices()[1], &text(fixture(model)), adapter.path()).unwrap_err().to_string();
        assert!(error.starts_with(adapter.path()) && error.contains(cause), "{cause}: {error}");
    }
}
