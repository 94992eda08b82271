//! Published checkpoints, fetched from the Hub, against what transformers gives in fp32.

use super::*;

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FLAN: &str = "google/flan-t5-small";

/// Whether to run real weights on this back end. A software adapter takes minutes, so it waits for the full tests.
fn is_due(backend: &str) -> bool {
    backend == "cpu" || full()
}

#[test]
fn smollm2_answers_as_transformers_does() {
    let expected = read_json(fixture("smollm2/expected.json"));
    for (backend, count) in [("gpu", 16), ("cpu", 48)].into_iter().filter(|run| is_due(run.0)) {
        let result = run_json(&[
            "generate",
            "Why is the sky blue?",
            "--backend",
            backend,
            "--max-tokens",
            &count.to_string(),
        ]);
        assert_eq!(result["prompt_tokens"], expected["prompt_tokens"]);
        assert_eq!(ids_of(&result["tokens"]), ids_of(&expected["tokens"])[..count], "{backend}");
        let [weights, peak] = ["weight_bytes", "peak_device_bytes"].map(|key| result[key].as_u64().unwrap());
        assert!(weights == 2 * 134_515_008 && peak < weights * 6 / 5, "{result}");
    }
}

#[test]
fn smollm2_scores_a_long_text_as_transformers_does() {
    let expected = read_json(fixture("smollm2/expected.json"));
    let ids = ids_of(&expected["ids"]);
    for device in devices().iter().filter(|device| is_due(device.info().backend)) {
        let model = load(&wide(device), SMOLLM2);
        assert_eq!(
            model.encode(&std::fs::read_to_string(fixture("smollm2/long.txt")).unwrap()).unwrap(),
            ids
        );
        let all = logits(&model, &ids);
        for (row, sample) in
            all.chunks(model.vocabulary_size()).step_by(16).zip(expected["samples"].as_array().unwrap())
        {
            let got: Vec<_> = ids_of(&sample["ids"]).iter().map(|&id| row[id as usize]).collect();
            let reference: Vec<f32> = serde_json::from_value(sample["logits"].clone()).unwrap();
            assert!(largest_difference(&got, &reference) < 0.005, "{sample} on {device:?}: {got:?}");
        }
    }
    let perplexity = block_on(load(&devices()[1], SMOLLM2).score(&ids)).unwrap().perplexity;
    assert!((perplexity / expected["perplexity"].as_f64().unwrap() - 1.0).abs() < 0.002, "{perplexity}");
}

#[test]
fn flan_t5_works_in_bf16_and_overflows_f16() {
    let expected = read_json(fixture("families/flan-t5-small.json"));
    let prompt = expected["prompt"].as_str().unwrap();
    for backend in ["gpu", "cpu"].into_iter().filter(|backend| is_due(backend)) {
        let args = |command, dtype| {
            [command, prompt, "--model", FLAN, "--backend", backend, "--dtype", dtype, "--activations", dtype]
        };
        let result = run_json(&args("generate", "bf16"));
        ["prompt_tokens", "tokens", "text"].iter().for_each(|key| assert_eq!(result[key], expected[key]));
        assert_fails(&mut brainfloat(&args("generate", "f16")), &["overflow", "use bf16"]);

        let audit = run_json(&args("audit", "f32"));
        let peak = audit["layers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|layer| layer["max_abs"].as_f64().unwrap())
            .fold(0.0, f64::max);
        assert!(
            audit["f16_safe"] == false && (peak / expected["peak"].as_f64().unwrap() - 1.0).abs() < 1e-3,
            "{audit}"
        );
    }
}

/// Its embedding is larger than one binding. The quick run takes a model of its width with one random layer.
#[test]
fn the_largest_smollm2_runs_at_default_limits() {
    let flags = ["--backend", "gpu", "--default-limits"];
    let mut scratch = Scratch::of("llama/tied");
    for (key, value) in
        [("vocab_size", 49_152), ("hidden_size", 2048), ("intermediate_size", 8192), ("num_hidden_layers", 1)]
    {
        scratch = scratch.set("config.json", key, value);
    }
    // The CPU holds the table in one piece. These ids lie in its first block on the GPU, and in its last.
    let on = |options: brainfloat::DeviceOptions| {
        let model = block_on(Model::load(
            &open(&options),
            scratch.path(),
            &LoadOptions::default().random_weights(true),
        ));
        logits(&model.unwrap(), &[5, 49_151, 40_000])
    };
    let whole = on(cpu_options());
    let peak = whole.iter().fold(0.0, |peak, logit| logit.abs().max(peak));
    assert!(peak > 0.01 && largest_difference(&on(gpu_options().default_limits(true)), &whole) < 1e-3 * peak);
    if full() {
        let generate = [
            "generate",
            "The capital of France is",
            "--raw",
            "--max-tokens",
            "1",
            "--model",
            "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        ];
        assert_eq!(run_json(&[&generate[..], &flags].concat())["text"], " Paris");
    }
}

#[test]
fn gpt2_and_granite_continue_as_transformers_does() {
    for (name, expected) in read_json(fixture("sentences/greedy.json")).as_object().unwrap() {
        for backend in
            ["gpu", "cpu"].into_iter().filter(|backend| is_due(backend) && (full() || name.ends_with("gpt2")))
        {
            let count = if backend == "cpu" { 32 } else { 8 };
            let flags = ["--raw", "--model", name, "--backend", backend, "--max-tokens", &count.to_string()];
            let result =
                run_json(&[&["generate", expected["prompt"].as_str().unwrap()], &flags[..]].concat());
            assert_eq!(result["prompt_tokens"], expected["prompt_tokens"]);
            assert_eq!(
                ids_of(&result["tokens"]),
                ids_of(&expected["tokens"])[..count],
                "{name} on {backend}"
            );
        }
    }
}

fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

/// The quick run takes the two default models, on the CPU.
#[test]
fn encoders_in_bf16_agree_with_sentence_transformers() {
    let (texts, query) =
        (embeddings::input::<Vec<String>>("real_texts"), embeddings::input::<String>("query"));
    let options = brainfloat::EmbedOptions::default().truncate(true);
    let references = tensors(fixture("sentences/real.safetensors"));
    for (name, reference) in references.iter().filter(|(name, _)| full() || name.contains("MiniLM-L6")) {
        let wanted = block_on(reference.to_vec()).unwrap();
        let is_small = name.contains("MiniLM-L6");
        for device in devices().iter().filter(|device| device.info().backend == "cpu" || (full() && is_small))
        {
            let model = load(&device.with_dtype(DType::BF16), name);
            let Some(width) = model.embedding_size() else {
                let scores = block_on(model.rerank(&query, &texts, &options)).unwrap().scores;
                let order = |scores: &[f32]| {
                    let mut places: Vec<_> = (0..scores.len()).collect();
                    places.sort_by(|&a, &b| scores[a].total_cmp(&scores[b]));
                    places
                };
                assert!(
                    order(&scores) == order(&wanted) && largest_difference(&scores, &wanted) < 0.05,
                    "{scores:?}"
                );
                continue;
            };
            let found = block_on(model.embed(&texts, &options)).unwrap().embeddings;
            let least = found.iter().zip(wanted.chunks(width)).map(|(a, b)| cosine(a, b)).fold(1.0, f64::min);
            println!("{name} on {}: a cosine of {least:.6}", device.info().backend);
            assert!(least >= 0.9995, "{name}: {least}");
        }
    }
}
