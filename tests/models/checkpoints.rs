//! The forms that a checkpoint comes in, and the types that it is stored in.

use super::*;

const LLAMAS: [&str; 4] = ["llama/tied", "llama/odd", "llama/biased", "llama/half"];

#[test]
fn any_checkpoint_runs_in_any_storage_type() {
    everywhere(async |device| {
        for (name, activations) in
            LLAMAS.into_iter().flat_map(|name| [(name, DType::F32), (name, device.dtype())])
        {
            let options = LoadOptions::default().activations(activations);
            let model = Model::load(device, fixture(name).to_str().unwrap(), &options).await?;
            let reference = expected(name, "logits").to_vec().await?;
            let got = logits(&model, &expected_ids(name, "ids"));
            let squares =
                |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>();
            let error = (squares(&mut got.iter().zip(&reference).map(|(a, b)| a - b))
                / squares(&mut reference.iter().copied()))
            .sqrt();
            // Two layers round about twenty times in a row, each time by up to half a step.
            let step = match device.dtype() {
                DType::BF16 => 2_f32.powi(-7),
                DType::F16 => 2_f32.powi(-10),
                _ => 2_f32.powi(-18),
            };
            assert!(error < 20_f32.sqrt() * step / 2.0, "{name} with {activations} activations: {error}");
        }
        Ok(())
    });
}

#[test]
fn weights_take_two_bytes_and_are_freed() {
    let values: usize =
        tensors(fixture("llama/tied/model.safetensors")).iter().map(|entry| entry.1.numel()).sum();
    for device in [gpu_options(), cpu_options()].iter().map(open) {
        let model = load(&device, fixture("llama/tied"));
        assert_eq!((model.weight_bytes(), device.live_bytes()), (2 * values as u64, 2 * values as u64));
        drop(model);
        assert_eq!(device.live_bytes(), 0);
    }
}

#[test]
fn weights_larger_than_a_binding_give_the_same_logits() {
    for (name, limit) in [("llama/tied", 3000), ("llama/odd", 1400)] {
        let ids = &expected_ids(name, "ids")[..3];
        for options in [gpu_options(), cpu_options()] {
            let whole = logits(&load(&open(&options), fixture(name)), ids);
            let split = logits(&load(&open(&options.max_tensor_bytes(limit)), fixture(name)), ids);
            assert!(largest_difference(&whole, &split) < 1e-4, "{name}");
        }
    }
}

#[test]
fn a_tied_checkpoint_may_hold_either_matrix_or_both() {
    let device = &devices()[1];
    let run = |scratch: Scratch| {
        let model = load(device, scratch.path());
        (logits(&model, &[5, 6, 7]), model.weight_bytes())
    };
    let with_head = |factor: f64, keep_table: bool| {
        Scratch::of("llama/tied").weights(|weights| {
            let at = weights.iter().position(|entry| entry.0 == "model.embed_tokens.weight").unwrap();
            weights.push(("lm_head.weight".into(), weights[at].1.mul(factor).unwrap()));
            weights.retain(|entry| keep_table || entry.0 != "model.embed_tokens.weight");
        })
    };
    let plain = run(Scratch::of("llama/tied"));
    assert_eq!(run(with_head(1.0, true)), plain);
    assert_eq!(run(with_head(1.0, false)), plain);
    assert_eq!(run(with_head(2.0, true)).0, plain.0.iter().map(|logit| 2.0 * logit).collect::<Vec<_>>());
}

#[test]
fn a_stray_file_beside_the_shards_is_ignored() {
    let stray = std::fs::read(fixture("llama/tied/model.safetensors")).unwrap();
    let run = |scratch: Scratch| logits(&load(&devices()[1], scratch.path()), &[5, 6, 7]);
    assert_eq!(run(Scratch::of("llama/odd").write("old.safetensors", stray)), run(Scratch::of("llama/odd")));
}

#[test]
fn a_262144_row_embedding_runs_at_default_limits() {
    let scratch = Scratch::of("families/gemma3_nested").remove("generation_config.json");
    let mut text = read_json(fixture("families/gemma3_nested/config.json"))["text_config"].take();
    (text["vocab_size"], text["hidden_size"]) = (262_144.into(), 260.into());
    let scratch = scratch.set("config.json", "text_config", text);
    let run = |options: brainfloat::DeviceOptions| {
        let model = block_on(Model::load(
            &open(&options),
            scratch.path(),
            &LoadOptions::default().random_weights(true),
        ));
        logits(&model.unwrap(), &[262_143, 7])
    };
    // The table is 260 MiB: three blocks on the GPU, and one on the CPU.
    let (gpu, cpu) =
        (run(gpu_options().default_limits(true).dtype(DType::F32)), run(cpu_options().dtype(DType::F32)));
    assert!(gpu.len() == 2 * 262_144 && largest_difference(&gpu, &cpu) < 1e-3);
}
