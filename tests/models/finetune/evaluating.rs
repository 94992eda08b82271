//! From a look at the data to the answers of what was trained.

use super::*;

const DATA: &str = "prompt,completion\nIs it?,Yes.\nAnd that?,No.\n";

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_dry_run_shows_the_counted_tokens_and_writes_nothing() {
    let model = Scratch::of("llama/tied").write("a.csv", "id;prompt;completion\n1;Is it?;Yes.\n");
    let [data, out] = ["a.csv", "out"].map(|name| format!("{}/{name}", model.path()));
    let flags = ["finetune", "--dry-run", "--model", model.path(), "--data", &data, "--backend", "cpu"];
    let shown = stdout_of(brainfloat(&flags).args(["--out", &out]));
    for part in [
        "semicolons",
        "1 record with \"prompt\", \"completion\"",
        "Not used: \"id\"",
        "--- line 2\n<|im_start|>user\nIs it?<|im_end|>\n<|im_start|>assistant\n⟦Yes.<|im_end|>\n⟧",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    assert!(!Path::new(&out).exists());
    let report = run_json(&flags);
    assert_eq!([&report["examples"], &report["counted_tokens"], &report["steps"]], [1, 6, 3]);
}

/// The model's configs name another end token than its tokenizer or its template does.
#[test]
fn what_was_trained_is_what_runs() {
    for eos_token in ["<|im_end|>", "<|endoftext|>"] {
        let model = Scratch::of("llama/tied").set("tokenizer_config.json", "eos_token", eos_token);
        let model =
            model.set("config.json", "eos_token_id", 0).set("generation_config.json", "eos_token_id", 0);
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.csv"), DATA).unwrap();
        std::fs::write(folder.path().join("b.csv"), DATA.replace("No.", "Never.")).unwrap();
        let run = |args: &[&str]| {
            let mut command = brainfloat(args);
            command.args(["--backend", "cpu"]).current_dir(&folder);
            command
        };
        let settings = ["--steps", "80", "--learning-rate", "0.02", "--out", "my adapter"];
        let hint = stdout_of(run(&["finetune", "--model", model.path(), "--data", "a.csv"]).args(settings));
        assert!(hint.ends_with("use it with --lora 'my adapter'\n"), "{hint}");

        // The adapter names its base.
        let output = run(&["generate", "Is it?", "--lora", "my adapter", "--json"]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("note: using {}", model.path())));
        let answer = json_of(output);
        assert_eq!([&answer["text"], &answer["stop_reason"]], ["Yes.", "eos"]);

        let evaluate = ["evaluate", "--data", "b.csv", "--lora", "my adapter", "--max-tokens", "9"];
        let report = json_of(run(&evaluate).arg("--json").output().unwrap());
        let pairs =
            report["examples"].as_array().unwrap().iter().map(|one| [&one["expected"], &one["answer"]]);
        assert_eq!(json!(pairs.collect::<Vec<_>>()), json!([["Yes.", "Yes."], ["Never.", "No."]]));
        assert_eq!([&report["exact_match"], &report["base"]["exact_match"]], [0.5, 0.0]);
        let alone = run_json(&[
            "evaluate",
            "--data",
            &text(folder.path().join("b.csv")),
            "--model",
            model.path(),
            "--max-tokens",
            "9",
            "--backend",
            "cpu",
        ]);
        assert!(
            ["loss", "examples"].iter().all(|key| alone[key] == report["base"][key])
                && alone.get("base").is_none()
        );
        let shown = stdout_of(&mut run(&evaluate));
        assert!(shown.contains("adapter, wrong   No.") && shown.contains("1 of 2 (50%)"), "{shown}");
    }
}

#[test]
fn an_evaluation_gives_transformers_loss() {
    for device in devices().iter().map(wide) {
        let case = counting::case("two");
        let model = load(&device, fixture("llama/tied"));
        let data = Dataset::parse("data", case["record"].to_string()).unwrap();
        let options = brainfloat::EvaluateOptions::default().max_tokens(2);
        let report = block_on(model.evaluate(&data, &options).unwrap().finish()).unwrap();
        assert_near(&[report.loss], &[case["loss"].as_f64().unwrap() as f32], 1e-5, "evaluate");
        assert_eq!((report.examples.len(), &*report.examples[0].expected), (1, "Yes, é."));

        let texts = Dataset::parse("data", r#"{"text": "a"}"#).unwrap();
        let report = block_on(model.evaluate(&texts, &options).unwrap().finish()).unwrap();
        assert!(report.exact_match.is_none() && report.examples.is_empty() && report.loss > 0.0);
    }
}
