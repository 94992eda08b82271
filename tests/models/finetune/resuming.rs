//! Checkpoints, and what becomes of a run that breaks off.

use std::io::{BufRead, BufReader};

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

/// The fixture is what `finetune` saved after five steps. Every later release has to go on from it, with the
/// steps and the warm-up that it records.
#[test]
fn a_version_1_checkpoint_resumes() {
    let name = "families/qwen2";
    let options = pefts_options().steps(None).warmup(None);
    let mut training = adapted(&wide(&devices()[1]), name).finetune(&data(), None, &options).unwrap();
    assert!(block_on(training.resume(fixture("lora/checkpoint-v1"))).unwrap());
    assert_eq!(training.report().losses.len(), 5);
    assert_near(&finish(&mut training).unwrap().losses, &from_peft(name, "losses"), 1e-4, name);

    let later = tempfile::tempdir().unwrap();
    let (path, metadata) =
        (later.path().join("checkpoint.safetensors"), [("brainfloat_checkpoint".into(), "2".into())]);
    block_on(brainfloat::save_with_metadata(path, &[] as &[(&str, Tensor)], &metadata.into())).unwrap();
    assert!(matches!(block_on(training.resume(&later)), Err(Error::Unsupported { .. })));
}

#[cfg(unix)]
#[test]
fn a_run_that_is_interrupted_or_killed_resumes_to_the_same_losses() {
    let model = with_tokenizer(MISTRAL);
    for (signal, saving) in [("-INT", "--save-every 1000000"), ("-KILL", "--save-every 1")] {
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
        assert_eq!(child.wait().unwrap().code(), (signal == "-INT").then_some(1));

        let flags = format!("--steps {}", steps + 5);
        let resumed = run(&broken, &format!("{flags} --resume")).output().unwrap();
        let notes = String::from_utf8_lossy(&resumed.stderr).into_owned();
        let lost = if signal == "-INT" { 0 } else { 1 };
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
