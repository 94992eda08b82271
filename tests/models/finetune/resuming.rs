//! Checkpoints, and what becomes of a run that breaks off.

use super::*;

#[test]
fn a_lost_device_is_an_error_and_its_checkpoint_resumes_on_another() {
    let (folder, options) = (tempfile::tempdir().unwrap(), pefts_options());
    let start = |device: &Device| adapted(&wide(device), MISTRAL).finetune(&data(), None, &options).unwrap();
    let device = open(&gpu_options());
    let mut training = start(&device);
    (0..4).for_each(|_| _ = block_on(training.next()).unwrap());
    block_on(training.save(&folder)).unwrap();
    device.destroy();
    assert!(matches!(block_on(training.next()), Err(Error::DeviceLost { .. })));
    assert!(matches!(block_on(training.save(&folder)), Err(Error::DeviceLost { .. })));

    let mut training = start(&devices()[1]);
    assert!(block_on(training.resume(&folder)).unwrap() && training.report().losses.len() == 4);
    assert_near(&finish(&mut training).unwrap().losses, &from_peft(MISTRAL, "losses"), 1e-4, "resumed");
}

/// The fixtures are what each version saved after five steps. Every later release has to go on from them, with the
/// steps, the warm-up and the maximum length that they record.
#[test]
fn a_checkpoint_of_each_version_resumes() {
    let name = "families/qwen2";
    let options = pefts_options().steps(None).warmup(None).max_length(None);
    let start = || adapted(&wide(&devices()[1]), name).finetune(&data(), None, &options).unwrap();
    for folder in ["lora/checkpoint-v1", "lora/checkpoint-v2"] {
        let mut training = start();
        assert!(block_on(training.resume(fixture(folder))).unwrap());
        assert_eq!(training.report().losses.len(), 5);
        assert_near(&finish(&mut training).unwrap().losses, &from_peft(name, "losses"), 1e-4, name);
    }

    let mut training = start();
    let later = tempfile::tempdir().unwrap();
    let (path, metadata) =
        (later.path().join("checkpoint.safetensors"), [("brainfloat_checkpoint".into(), "3".into())]);
    block_on(brainfloat::save_with_metadata(path, &[] as &[(&str, Tensor)], &metadata.into())).unwrap();
    assert!(matches!(block_on(training.resume(&later)), Err(Error::Unsupported { .. })));
}

/// Version 1 by default rounded an f16 model to bf16 and cut long examples, and it made other tokens of this data.
#[test]
fn a_version_1_run_with_default_settings_resumes_on_its_data_and_on_no_other() {
    let (model, out) = (with_tokenizer("llama/half"), Scratch::of("lora/checkpoint-v1-defaults"));
    let data = Path::new(out.path()).join("data.jsonl");
    let other = model.0.path().join("other.jsonl");
    std::fs::write(&other, std::fs::read_to_string(&data).unwrap().replace("yes.", "yes!")).unwrap();
    let resume = |data: &Path| {
        let mut command =
            brainfloat(&["finetune", "--model", model.path(), "--data", &text(data), "--out", out.path()]);
        command
            .args("--resume --rank 1 --targets 1.self_attn.v_proj --steps 3 --backend cpu --json".split(' '));
        command
    };
    assert_fails(&mut resume(&other), &["data was"]);
    // The second time, it is a checkpoint of today's version.
    for _ in 0..2 {
        let report = json_of(resume(&data).output().unwrap());
        assert!(
            report["losses"].as_array().unwrap().len() == 3 && report["device"]["dtype"] == "bf16",
            "{report}"
        );
    }
}

#[test]
fn no_change_to_the_model_goes_unnoticed() {
    let (out, options) = (tempfile::tempdir().unwrap(), FinetuneOptions::default().steps(2).rank(1));
    let start = |model: Scratch| load(&devices()[1], model.path()).finetune(&data(), None, &options).unwrap();
    let model = || with_tokenizer(MISTRAL);
    let mut training = start(model());
    block_on(training.next()).unwrap();
    block_on(training.save(&out)).unwrap();

    let with_last_value_changed = |name: &str| {
        model().weights(|weights| {
            let weight = &mut weights.iter_mut().find(|entry| entry.0.ends_with(name)).unwrap().1;
            let mut values = block_on(weight.to_vec()).unwrap();
            *values.last_mut().unwrap() += 1.0;
            *weight = weight.device().tensor(&values, weight.shape()).unwrap();
        })
    };
    let weights = ["embed_tokens.weight", "lm_head.weight", "model.norm.weight", "1.self_attn.v_proj.weight"];
    let settings =
        json!({ "rope_parameters": { "rope_theta": 99 }, "rms_norm_eps": 0.1, "sliding_window": 5 });
    let configs = settings
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| model().set("config.json", key, value.clone()));
    for changed in weights.into_iter().map(with_last_value_changed).chain(configs) {
        let error = block_on(start(changed).resume(&out)).unwrap_err().to_string();
        assert!(error.contains("this run's model was"), "{error}");
    }
    assert!(block_on(start(model().set("config.json", "transformers_version", "9")).resume(&out)).unwrap());

    // Weights in blocks, on another device, are the same weights.
    let in_blocks = load(&open(&gpu_options().max_tensor_bytes(3000)), model().path());
    assert!(block_on(in_blocks.finetune(&data(), None, &options).unwrap().resume(&out)).unwrap());
}

#[cfg(unix)]
#[test]
fn a_run_that_is_interrupted_or_killed_resumes_to_the_same_losses() {
    use std::io::{BufRead, BufReader};

    let model = with_tokenizer(MISTRAL);
    for (signal, saving) in [("-INT", "--save-every 1000000"), ("-TERM", ""), ("-KILL", "--save-every 1")] {
        let [broken, whole] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let run = |out: &TempDir, flags: &str| {
            command(&model, out.path(), &format!("--schedule constant --batch-size 3 {flags}"))
        };
        let mut child =
            run(&broken, &format!("--steps 1000000 {saving}")).stderr(Stdio::piped()).spawn().unwrap();
        let mut steps = 0;
        for line in BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap) {
            steps += usize::from(line.starts_with("note: step "));
            if line.starts_with("note: step 4/") {
                assert!(
                    Command::new("kill").args([signal, &child.id().to_string()]).status().unwrap().success()
                );
            }
        }
        assert_eq!(child.wait().unwrap().code(), (signal != "-KILL").then_some(1));

        let flags = format!("--steps {}", steps + 5);
        let resumed = run(&broken, &format!("{flags} --resume")).output().unwrap();
        let notes = String::from_utf8_lossy(&resumed.stderr).into_owned();
        let lost = usize::from(signal == "-KILL");
        assert!(
            (steps - lost..=steps).any(|step| notes.contains(&format!("resuming after step {step}\n"))),
            "{notes}"
        );
        assert_eq!(json_of(resumed)["losses"], json_of(run(&whole, &flags).output().unwrap())["losses"]);
        let [a, b] =
            [&broken, &whole].map(|out| std::fs::read(out.path().join("adapter_model.safetensors")).unwrap());
        assert!(a == b);
    }
}

#[test]
fn an_output_is_neither_overwritten_nor_resumed_with_other_settings() {
    let (model, parent) = (with_tokenizer(MISTRAL), tempfile::tempdir().unwrap());
    let out = parent.path().join("new/adapter");
    let run = |flags: &str| command(&model, &out, flags);
    let first = json_of(run("--steps 2 --resume --targets v_proj,q_proj --rank 2").output().unwrap());
    assert!(
        first["examples"] == 8 && first["skipped"] == 2 && first["device"]["backend"] == "cpu",
        "{first}"
    );
    assert!(first["tokens_per_s"].as_f64() > Some(0.0) && first["peak_device_bytes"].as_u64() > Some(0));
    let config = read_json(out.join("adapter_config.json"));
    assert_eq!(
        [&config["r"], &config["lora_alpha"], &config["target_modules"]],
        [&json!(2), &json!(4.0), &json!(["q_proj", "v_proj"])]
    );

    assert_fails(&mut run("--steps 2"), &["already exists", "--resume", "--overwrite"]);
    assert_fails(&mut run("--steps 2 --resume --rank 2"), &["set of targets was"]);
    let same = "--resume --targets q_proj,v_proj --rank 2";
    assert_fails(&mut run(&format!("{same} --seed 1")), &["seed was 0, and is now 1"]);
    assert_fails(&mut run(&format!("{same} --warmup 1")), &["warm-up was 0"]);
    assert_fails(
        run(same).arg("--validation").arg(fixture("lora/data.jsonl")),
        &["validation data was null"],
    );
    assert_fails(run(same).arg("--lora").arg(&out), &["first adapter was null"]);
    assert_fails(
        &mut command(&model, &parent.path().join("missing/../new/adapter"), ""),
        &["already exists"],
    );
    std::fs::write(out.join(".brainfloat-stale"), "").unwrap();
    assert_fails(&mut run(&format!("{same} --steps 1")), &["has made 2 steps"]);
    let other = with_tokenizer(MISTRAL).scale("layers.1.self_attn.q_proj.weight", 2.0);
    assert_fails(&mut command(&other, &out, same), &["model was"]);
    assert_eq!(json_of(run(same).output().unwrap())["losses"], first["losses"]);
    assert!(!out.join(".brainfloat-stale").exists());

    json_of(run("--steps 1 --overwrite").output().unwrap());
    assert_eq!(read_json(out.join("adapter_config.json"))["r"], 8);
    std::fs::remove_file(out.join("checkpoint.safetensors")).unwrap();
    assert_fails(&mut run("--resume"), &["no checkpoint"]);
}
