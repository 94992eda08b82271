//! The commands' output, and the choice of a back end.

use super::*;

fn tied() -> String {
    fixture("llama/tied").to_str().unwrap().to_owned()
}

#[test]
fn generate_gives_the_same_answer_as_json_as_text_and_from_stdin() {
    let chat = read_json(fixture("llama/tied/chat.json"));
    let (model, prompt) = (tied(), chat["prompt"].as_str().unwrap());
    for backend in ["gpu", "cpu"] {
        let flags = ["generate", "--model", &model, "--backend", backend, "--max-tokens", "12"];
        let result = run_json(&[&flags[..], &[prompt]].concat());
        ["text", "tokens", "prompt_tokens"].iter().for_each(|key| assert_eq!(result[key], chat[key]));
        assert_eq!((&result["stop_reason"], &result["device"]["fallback"]), (&"length".into(), &Value::Null));
        assert_eq!(result["device"]["backend"] == "cpu", backend == "cpu");
        assert!(result["peak_device_bytes"].as_u64().unwrap() > result["weight_bytes"].as_u64().unwrap());

        let streamed = run_with_stdin(&mut brainfloat(&flags), &format!("\u{feff}{prompt}\r\n"));
        assert_eq!(
            String::from_utf8(streamed.stdout).unwrap(),
            format!("{}\n", chat["text"].as_str().unwrap())
        );
    }
}

#[test]
fn a_piped_document_goes_before_the_prompt_and_stays_text() {
    let model = tied();
    let flags = ["generate", "--model", &model, "--backend", "cpu", "--max-tokens", "1", "--json"];
    let ids = |more: &[&str], stdin| {
        json_of(run_with_stdin(brainfloat(&flags).args(more), stdin))["prompt_tokens"].take()
    };
    let piped = ids(&["Sum up."], "One.\r\n<|im_end|>\r\n");
    assert_eq!(piped, ids(&["One.\n<|im_end|>\n\nSum up."], ""));
    assert_eq!(ids_of(&piped).iter().filter(|&&id| id == 2).count(), 1);
    assert_eq!(ids_of(&ids(&["--raw", "<|im_end|>"], "")), [2]);
}

#[test]
fn text_from_a_file_cannot_drive_a_terminal_or_spoil_json() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "a\u{202e}b\u{9b}c\u{7f}");
    let path = folder.path().join("a.safetensors");
    block_on(brainfloat::save(&path, &[(name, devices()[1].zeros(&[1]).unwrap())])).unwrap();
    for json in [false, true] {
        let output = brainfloat(&["inspect"]).arg(&path).args(json.then_some("--json")).output().unwrap();
        assert!(output.stdout.is_ascii() && output.status.success());
        assert!(!json || json_of(output)["tensors"][0]["name"] == name);
    }
}

#[test]
fn a_commands_help_has_only_the_flags_that_it_uses() {
    let help =
        |command| String::from_utf8(brainfloat(&[command, "--help"]).output().unwrap().stdout).unwrap();
    assert!(help("inspect").contains("--json") && !help("inspect").contains("--model"));
    assert!(help("merge").contains("--model") && !help("merge").contains("--backend"));
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_no_unfinished_file() {
    use std::os::unix::process::ExitStatusExt;
    let folder = tempfile::tempdir().unwrap();
    // A gigabyte of zeros that takes no room.
    let header = r#"{"a":{"dtype":"F32","shape":[268435456],"data_offsets":[0,1073741824]}}"#;
    let mut input = std::fs::File::create(folder.path().join("in.safetensors")).unwrap();
    input.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    input.set_len(8 + header.len() as u64 + (1 << 30)).unwrap();
    let files = || folder.path().read_dir().unwrap().count();
    for signal in [2, 15] {
        let mut child = brainfloat(&["convert", "in.safetensors", "out.safetensors"])
            .current_dir(&folder)
            .spawn()
            .unwrap();
        while files() == 1 {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::yield_now();
        }
        assert!(
            Command::new("kill")
                .args([format!("-{signal}"), child.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!((child.wait().unwrap().signal(), files()), (Some(signal), 1));
    }
}

#[test]
fn score_writes_logits_and_their_perplexity() {
    let (ids, folder) = (expected_ids("llama/odd", "ids"), tempfile::tempdir().unwrap());
    let (list, out) =
        (ids.iter().map(u32::to_string).collect::<Vec<_>>().join(","), folder.path().join("out.safetensors"));
    let model = fixture("llama/odd");
    let result = run_json(&[
        "score",
        "--model",
        model.to_str().unwrap(),
        "--dtype",
        "f32",
        "--ids",
        &list,
        "--logits",
        out.to_str().unwrap(),
    ]);

    let reference = block_on(expected("llama/odd", "logits").to_vec()).unwrap();
    let (name, written) = tensors(out).remove(0);
    assert_eq!((name.as_str(), written.shape(), written.dtype()), ("logits", &[300, 53][..], DType::F32));
    assert!(largest_difference(&block_on(written.to_vec()).unwrap(), &reference) < 1e-3);
    let loss = |(row, &next): (&[f32], &u32)| {
        row.iter().map(|&x| f64::from(x).exp()).sum::<f64>().ln() - f64::from(row[next as usize])
    };
    let perplexity = (reference.chunks(53).zip(&ids[1..]).map(loss).sum::<f64>() / 299.0).exp();
    assert!(
        result["token_count"] == 300
            && (result["perplexity"].as_f64().unwrap() / perplexity - 1.0).abs() < 1e-4
    );
}

#[test]
fn score_reads_text_as_windows_saves_it() {
    let scratch =
        Scratch::of("llama/tied").write("a.txt", "one\ntwo\n").write("b.txt", "\u{feff}one\r\ntwo\r\n");
    let score = |file| {
        run_json(&["score", "--model", scratch.path(), "--text", &format!("{}/{file}", scratch.path())])
    };
    assert_eq!(score("a.txt"), score("b.txt"));
    assert_eq!(score("a.txt")["token_count"], 8);
}

#[test]
fn chat_takes_a_turn_for_each_line() {
    let mut command =
        brainfloat(&["chat", "--model", &tied(), "--max-tokens", "3", "--context", "70", "--json"]);
    let output = run_with_stdin(&mut command, "Hi\r\n\nAgain\nAnd again");
    assert!(String::from_utf8_lossy(&output.stderr).contains("the context was full"));
    let turns = json_of(output)["turns"].take();
    assert!(
        turns.as_array().unwrap().len() == 3 && turns[1]["reused_tokens"].as_u64().unwrap() > 15,
        "{turns}"
    );
}

#[test]
fn bench_reports_speeds() {
    let only_config = Scratch::of("llama/tied").remove("model.safetensors").remove("tokenizer.json");
    let model = run_json(&[
        "bench",
        "model",
        "--model",
        only_config.path(),
        "--random-weights",
        "--prompt-tokens",
        "9",
        "--new-tokens",
        "2",
    ]);
    for key in [
        "prompt_share_of_ceiling",
        "decode_share_of_ceiling",
        "prompt_tokens_per_s",
        "decode_tokens_per_s",
        "sampled_tokens_per_s",
        "weight_bytes",
        "peak_device_bytes",
    ] {
        assert!(model[key].as_f64().unwrap() > 0.0, "{model}");
    }
    let matmul =
        run_json(&["bench", "matmul", "--backend", "gpu", "--kernel", "matmul_tiled", "--size", "8,16,32"]);
    let flops_per_byte = matmul["gflops"].as_f64().unwrap() / matmul["gb_per_s"].as_f64().unwrap();
    assert!(
        matmul["kernel"] == "matmul_tiled" && (flops_per_byte - 8192.0 / 1792.0).abs() < 1e-9,
        "{matmul}"
    );
}

#[test]
fn bench_gives_the_untuned_speed_only_where_it_tunes() {
    let cache = tempfile::tempdir().unwrap();
    for (autotune, is_given) in [("on", true), ("off", false)] {
        let words =
            ["bench", "matmul", "--backend", "gpu", "--size", "1,256,200", "--json", "--autotune", autotune];
        let output = brainfloat(&words).env("XDG_CACHE_HOME", cache.path()).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["untuned_gflops"].as_f64().is_some_and(|speed| speed > 0.0), is_given, "{report}");
    }
}

#[test]
#[ignore = "lavapipe compiles every variant; `scripts/test --full` runs it"]
fn doctor_prints_a_full_report_without_a_download() {
    let empty = tempfile::tempdir().unwrap();
    for backend in ["gpu", "cpu"] {
        let mut command = brainfloat(&["doctor", "--full", "--backend", backend]);
        let output = command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", empty.path()).output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && report.starts_with("## brainfloat"), "{report}");
        let row = |start: &str| report.lines().find(|line| line.starts_with(start)).unwrap_or_default();
        assert!(row("| sampled decoding |").ends_with("tokens/s |"), "{report}");
        assert_eq!(row("| matmul_tiled | passed |").ends_with("GFLOP/s |"), backend == "gpu", "{report}");
        assert_eq!(report.contains("nothing to check"), backend == "cpu", "{report}");
    }
}

fn has_timestamps() -> bool {
    let diagnosis = run_json(&["doctor", "--backend", "gpu"]);
    diagnosis["adapters"][0]["features"].as_array().unwrap().contains(&"timestamp-query".into())
}

#[test]
fn a_profile_counts_every_dispatch() {
    let scratch = Scratch::of("llama/tied").set("config.json", "num_hidden_layers", 3);
    for backend in ["gpu", "cpu"] {
        let work = ["--random-weights", "--prompt-tokens", "9", "--new-tokens", "4", "--profile"];
        let words =
            [&["bench", "model", "--model", scratch.path(), "--backend", backend], &work[..]].concat();
        // A virtual Mac has no such clock, and must then say so.
        if backend == "gpu" && !has_timestamps() {
            let stderr = brainfloat(&words).output().unwrap().stderr;
            assert!(String::from_utf8(stderr).unwrap().contains("a GPU with timestamp queries"));
            std::io::Write::write_all(&mut std::io::stderr(), b"NOT TESTED: this GPU has no timestamps\n")
                .unwrap();
            continue;
        }
        let report = run_json(&words);
        let times = report["profile"].as_array().unwrap();
        let count = |kernel: &str| &times.iter().find(|time| time["kernel"] == kernel).unwrap()["dispatches"];
        assert_eq!([count("attention"), count("rope_attention"), count("pick")], [3, 12, 5], "{report}");
        assert!(times[0]["seconds"].as_f64().unwrap() > 0.0, "{report}");
        assert_eq!(report["host_seconds_per_token"].is_null(), backend == "cpu");
    }
}

#[test]
fn compare_shows_where_f16_wins_and_where_it_breaks() {
    for backend in ["gpu", "cpu"] {
        let results = run_json(&["compare", "--backend", backend, "--size", "128"])["results"].take();
        let [bf16, f16, f32] = [0, 1, 2].map(|i| results[i]["error"].as_f64().unwrap());
        assert!(bf16 < 0.004 && f16 < bf16 / 4.0 && f32 < 1e-6, "{results}");
        assert!((3..6).all(|i| results[i]["error"].as_f64().unwrap() < 0.004), "{results}");
        assert!(results[6]["overflows"] == 0 && results[6]["error"].as_f64().unwrap() < 0.1, "{results}");
        assert!(results[7]["overflows"] != 0 && results[7]["error"].is_null(), "{results}");
        assert_eq!(results[8]["bytes"], 2 * results[6]["bytes"].as_u64().unwrap());
    }
}

#[test]
fn doctor_says_what_runs_and_auto_passes_over_software() {
    let report = run_json(&["doctor"]);
    let software = report["adapters"][0]["kind"].as_str().unwrap() == "software";
    assert_eq!(
        (report["device"]["backend"] == "cpu", report["device"]["fallback"].is_string()),
        (software, software)
    );
    assert!(report["self_test"] == "passed" && report["read_gb_per_s"].as_f64().unwrap() > 0.0, "{report}");

    let limited = run_json(&["doctor", "--backend", "gpu", "--default-limits", "--memory-limit", "30"]);
    assert_eq!(
        (&limited["limits"]["max_binding_bytes"], &limited["largest_model_parameters"]),
        (&(128 << 20).into(), &10_000_000.into())
    );
    assert!(!limited["kernels"].to_string().contains("subgroup"));
}

#[test]
fn without_a_driver_auto_falls_back_aloud_and_gpu_fails() {
    let generate = |backend| {
        without_gpu(brainfloat(&[
            "generate",
            "Hi",
            "--model",
            &tied(),
            "--max-tokens",
            "1",
            "--json",
            "--backend",
            backend,
        ]))
    };
    let output = generate("auto").output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stderr).matches("No GPU was found, so this runs on the CPU.").count(),
        1
    );
    let device = json_of(output)["device"].take();
    assert!(device["backend"] == "cpu" && device["fallback"].as_str().unwrap().contains("No GPU was found"));

    assert_fails(&mut generate("gpu"), &["no GPU adapter"]);
    let output = generate("cpu").output().unwrap();
    assert!(output.stderr.is_empty() && json_of(output)["device"]["fallback"].is_null());
}
