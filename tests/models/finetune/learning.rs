//! What a run learns, against PEFT, and in how much memory.

use super::*;

#[test]
fn every_family_learns_as_in_peft() {
    for (device, name) in devices().iter().flat_map(|device| TRAINED.iter().map(|&name| (wide(device), name)))
    {
        let what = format!("{name} on {}", device.info().backend);
        let (model, options) = (adapted(&device, name), pefts_options().validate_every(20));
        let mut training = model.finetune(&data(), Some(&data()), &options).unwrap();
        let report = finish(&mut training).unwrap();
        assert_eq!((report.examples, report.skipped, report.truncated), (8, 2, 1));
        assert_near(&report.losses, &from_peft(name, "losses"), 1e-4, &what);
        let validation: Vec<_> = report.validation_losses.iter().map(|validation| validation.loss).collect();
        assert_near(&validation, &from_peft(name, "validation"), 1e-4, &what);

        let out = tempfile::tempdir().unwrap();
        block_on(training.save(&out)).unwrap();
        assert_logits(&block_on(training.model()).unwrap(), name, "trained_logits");
        assert_logits(
            &load_with(&device, &text(fixture(name)), &text(&out)).unwrap(),
            name,
            "trained_logits",
        );
        assert_logits(&model, name, "logits");
    }
}

#[test]
fn bf16_stays_near_pefts_losses() {
    let hardware = open(&gpu_options().kernel("hardware".to_owned()));
    let on_cpu = TRAINED.iter().flat_map(|&name| [DType::F32, DType::BF16].map(|a| (&devices()[1], name, a)));
    let on_gpu = [(&devices()[0], ADAPTED[0], DType::BF16), (&hardware, ADAPTED[5], DType::F32)];
    // A software adapter is slow to compile the hardware kernels.
    for (device, name, activations) in on_cpu.chain(on_gpu.into_iter().take(1 + usize::from(full()))) {
        let options = LoadOptions::default().lora(adapter_of(name)).activations(activations);
        let model = block_on(Model::load(device, with_tokenizer(name).path(), &options)).unwrap();
        let what = format!("{name} on {} with {activations} activations", device.info().backend);
        assert_near(&losses(&model, &data(), &pefts_options()), &from_peft(name, "losses"), 0.02, &what);
    }
}

#[test]
fn recomputing_layers_and_splitting_batches_change_only_the_memory() {
    let (name, options) =
        ("families/gemma3_nested", pefts_options().steps(6).schedule(ScheduleKind::Constant));
    let run = |options: &FinetuneOptions| {
        let device = wide(&open(&cpu_options()));
        (losses(&adapted(&device, name), &data(), options), device.peak_bytes())
    };
    let [whole, some, none] =
        [1 << 30, 500_000, 0].map(|bytes| run(&options.clone().activation_bytes(bytes)));
    assert_near(&some.0, &whole.0, 1e-5, "some layers kept");
    assert_near(&none.0, &whole.0, 1e-5, "no layer kept");
    assert!(none.1 < some.1 && some.1 < whole.1, "{:?}", [none.1, some.1, whole.1]);
}

#[test]
fn gradients_pass_through_weights_larger_than_a_binding() {
    let data = Dataset::parse("data", r#"{"text": "hi"} {"text": "ho"}"#).unwrap();
    let options = FinetuneOptions::default().steps(4).rank(2).learning_rate(0.02);
    for device in [gpu_options(), cpu_options()] {
        let [whole, split] = [None, Some(7000)].map(|limit| {
            losses(
                &load(&open(&device.clone().max_tensor_bytes(limit)), fixture("llama/tied")),
                &data,
                &options,
            )
        });
        assert_near(&split, &whole, 1e-4, "in blocks");
        assert!(whole[3] < 0.9 * whole[0]);
    }
}

#[test]
fn memory_is_flat_over_steps_and_linear_in_the_length() {
    let texts = |len| Dataset::parse("data", json!({ "text": "a".repeat(len) }).to_string()).unwrap();
    for device in [gpu_options(), cpu_options()].iter().map(open) {
        let model = load(&device, with_tokenizer(MISTRAL).path());
        let options = FinetuneOptions::default().steps(201).targets(vec!["1.mlp.up_proj".into()]);
        let mut training = model.finetune(&texts(3), None, &options).unwrap();
        let mut after_warm_up = None;
        for _ in 0..200 {
            if block_on(training.next()).unwrap().unwrap().step > 2 {
                let now = (device.live_bytes(), device.peak_bytes());
                assert_eq!(*after_warm_up.get_or_insert(now), now);
            }
        }
        drop((training, model));
        assert_eq!(device.live_bytes(), 0);
    }
    let long = Scratch::of("llama/tied").set("config.json", "max_position_embeddings", 4096);
    let [short, long] = [200, 2000].map(|len| {
        let model = load(&open(&cpu_options()), long.path());
        losses(&model, &texts(len), &FinetuneOptions::default().steps(1).max_length(4096));
        model.device().peak_bytes()
    });
    assert!(long <= 10 * short, "{short} and {long}");
}

#[test]
fn a_new_adapter_starts_as_the_model_and_the_seed_decides_the_rest() {
    let model = load(&wide(&devices()[1]), with_tokenizer(MISTRAL).path());
    let one = Dataset::parse("data", r#"{"text": "the sea"}"#).unwrap();
    let ids = [model.encode("the sea").unwrap(), vec![2]].concat();
    let perplexity = block_on(model.score(&ids)).unwrap().perplexity;
    assert_near(
        &losses(&model, &one, &FinetuneOptions::default().steps(1)),
        &[perplexity.ln() as f32],
        1e-5,
        "",
    );

    // Without learning, a loss tells which example a step took.
    let still = pefts_options().steps(16).batch_size(1).learning_rate(0.0);
    let in_order = losses(&model, &data(), &still);
    let [first, again, other] =
        [1, 1, 2].map(|seed| losses(&model, &data(), &still.clone().shuffle(true).seed(seed)));
    assert!(first == again && first != other && first[..8] != first[8..]);
    assert!(first.chunks(8).all(|pass| in_order.iter().all(|loss| pass.contains(loss))));
}

/// The full run is the walk-through of the docs, and the quick one its first step.
#[test]
fn smollm2_learns_the_example_data() {
    let (out, root) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let [train, validation] =
        ["train", "validation"].map(|name| text(root.join(format!("examples/data/{name}.jsonl"))));
    let flags =
        ["finetune", "--backend", "cpu", "--data", &train, "--validation", &validation, "--out", &text(&out)];
    let result = run_json(&[&flags[..], if full() { &[] } else { &["--steps", "1"] }].concat());
    let losses: Vec<_> =
        result["validation_losses"].as_array().unwrap().iter().map(|v| v["loss"].as_f64().unwrap()).collect();
    assert!(losses[losses.len() - 1] < losses[0] * if full() { 0.5 } else { 0.95 }, "{result}");
    if full() {
        let ask = ["generate", "What is the capital of Spain?", "--backend", "cpu", "--lora", &text(&out)];
        let answer = run_json(&ask)["text"].to_string();
        assert!(answer.contains("Ahoy, matey!") && answer.contains("Fair winds to ye!"), "{answer}");

        let script = [
            root.join("tests/models/interchange.py"),
            env!("CARGO_BIN_EXE_brainfloat").into(),
            out.path().into(),
        ];
        assert!(Command::new(root.join("scripts/reference-python")).args(script).status().unwrap().success());
    }
}
