//! Bad input gets one line that names the file and the cause.

use serde_json::json;

use super::*;

fn generate(model: &str, more: &[&str]) -> Command {
    brainfloat(&[&["generate", "Hi", "--model", model, "--backend", "cpu"], more].concat())
}

#[test]
fn a_damaged_model_is_refused() {
    let (tied, odd) = (|| Scratch::of("llama/tied"), || Scratch::of("llama/odd"));
    let whole = std::fs::read(fixture("llama/tied/model.safetensors")).unwrap();
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:5af571cb\nsize 269060552\n";
    let extra =
        |weights: &mut Vec<(String, Tensor)>| weights.push(("model.extra".into(), weights[0].1.clone()));
    let quantised = |weights: &mut Vec<(String, Tensor)>| weights[0].1 = weights[0].1.to(DType::U32).unwrap();
    for (scratch, causes) in [
        (tied().write("model.safetensors", &whole[..whole.len() - 1]), ["model.safetensors", "cut off"]),
        (tied().write("model.safetensors", pointer), ["model.safetensors", "Git LFS pointer"]),
        (
            tied().remove("model.safetensors").write("pytorch_model.bin", "PK"),
            ["pytorch_model.bin", "pickle"],
        ),
        (tied().remove("config.json").write("model.gguf", "GGUF"), ["config.json", "GGUF"]),
        (tied().write("config.json", "{"), ["config.json", "line 1"]),
        (tied().remove("tokenizer.json"), ["tokenizer.json", "no such file"]),
        (
            odd().remove("model-00002-of-00002.safetensors"),
            ["model-00002-of-00002.safetensors", "no such file"],
        ),
        (
            tied().set("config.json", "tie_word_embeddings", false),
            ["model.safetensors", "\"lm_head.weight\" is missing"],
        ),
        (tied().weights(extra), ["model.safetensors", "\"model.extra\" has no place"]),
        (tied().weights(quantised), ["model.safetensors", "quantised"]),
        (
            tied().set("config.json", "intermediate_size", 81),
            ["model.safetensors", "config.json implies [81, 48]"],
        ),
        (tied().scale("layers.0.mlp.up_proj.weight", f64::NAN), ["not finite", "bf16"]),
    ] {
        assert_fails(&mut generate(scratch.path(), &[]), &causes);
    }
}

#[test]
fn an_unsupported_config_is_refused_before_the_weights_are_opened() {
    for (key, value, cause) in [
        ("model_type", json!("mamba"), "\"mamba\" is not supported"),
        ("architectures", json!(["LlamaForSequenceClassification"]), "LlamaForSequenceClassification"),
        ("rope_parameters", json!({ "rope_type": "spiral" }), "\"spiral\" is not supported"),
        ("rope_scaling", json!({ "type": "linear" }), "factor is missing"),
        ("partial_rotary_factor", json!(0.5), "partial_rotary_factor"),
        ("quantization_config", json!({ "quant_method": "awq" }), "quantised with awq"),
        ("hidden_act", json!("relu2"), "\"relu2\""),
        ("num_attention_heads", json!(0), "num_attention_heads is 0"),
        ("num_key_value_heads", json!(4), "cannot share"),
        ("num_hidden_layers", json!(1_000_000_000), "num_hidden_layers"),
        ("hidden_size", json!("wide"), "hidden_size"),
        ("head_dim", json!(7), "head_dim 7"),
    ] {
        let scratch = Scratch::of("llama/tied").remove("model.safetensors").set("config.json", key, value);
        assert_fails(&mut generate(scratch.path(), &[]), &["config.json", cause]);
    }
    let beams = Scratch::of("llama/tied").set("generation_config.json", "num_beams", 4);
    assert_fails(&mut generate(beams.path(), &[]), &["generation_config.json", "num_beams"]);
}

#[test]
fn what_does_not_fit_is_refused() {
    let tied = Scratch::of("llama/tied");
    assert_fails(&mut generate(tied.path(), &["--context", "5"]), &["do not fit in the context of 5"]);
    assert_fails(
        &mut generate(tied.path(), &["--memory-limit", "0"]),
        &["out of memory", "config.json", "0.00 MB of the memory limit"],
    );
    let long = Scratch::of("llama/tied").set("config.json", "max_position_embeddings", 1_000_000);
    assert_fails(
        &mut generate(long.path(), &["--memory-limit", "10", "--max-tokens", "900000"]),
        &["KV cache"],
    );
    assert_fails(&mut brainfloat(&["score", "--model", tied.path(), "--ids", "1,259"]), &["below 259"]);
    assert_fails(
        &mut brainfloat(&["score", "--model", tied.path(), "--text", "absent.txt"]),
        &["absent.txt"],
    );
    let huge = Scratch::of("llama/tied").scale("norm.weight", 1e6);
    assert_fails(&mut generate(huge.path(), &["--dtype", "f16"]), &["overflows f16", "use bf16"]);
}

#[test]
fn a_model_that_cannot_be_had_is_explained() {
    assert_fails(&mut generate("./no/such/folder", &[]), &["./no/such/folder", "no such folder"]);
    let (cache, closed) =
        (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr());
    let mut command = generate("some/model", &[]);
    command.env("HF_HUB_CACHE", cache.path()).env("HF_ENDPOINT", format!("http://{}", closed.unwrap()));
    assert_fails(command.env("NO_PROXY", "127.0.0.1"), &["some/model", "config.json"]);
    assert_fails(command.env("HF_HUB_OFFLINE", "1"), &["some/model", "HF_HUB_OFFLINE"]);
}

#[test]
fn wrong_usage_exits_with_2() {
    for args in [
        &["generate", "Hi", "--temperature=-1"][..],
        &["generate", "Hi", "--top-p", "NaN"],
        &["generate", "Hi", "--dtype", "u32"],
        &["generate", "Hi", "--raw", "--system", "Be brief."],
        &["generate"],
        &["score"],
        &["finetune", "--data", "a.csv"],
        &["inspect", "a.npy", "--model", "m"],
        &["--lora", "a", "inspect", "a.npy"],
        &["convert", "a.npy", "b.npy", "--backend", "cpu"],
        &["merge", "--lora", "a", "--out", "b", "--context", "9"],
        &["compare", "--dtype", "f16"],
        &["doctor", "--model", "m"],
        &["audit", "Hi", "--activations", "f16"],
        &["bench", "--model", "m"],
        &["bench", "--lora", "a", "matmul"],
        &["completions", "bash", "--json"],
        &["score", "--ids", "1", "--text", "a.txt"],
        &["bench", "matmul", "--size", "1,2"],
        &["bench", "model", "--new-tokens", "0"],
    ] {
        assert_eq!(brainfloat(args).output().unwrap().status.code(), Some(2), "{args:?}");
    }
}

#[cfg(unix)]
#[test]
fn an_endless_line_is_refused() {
    let mut chat =
        brainfloat(&["chat", "--model", fixture("llama/tied").to_str().unwrap(), "--backend", "cpu"]);
    assert_fails(chat.stdin(std::fs::File::open("/dev/zero").unwrap()), &["stdin", "16 MiB"]);
}

#[test]
fn an_output_that_is_an_input_is_refused() {
    let (model, adapter) = (Scratch::of("llama/tied").write("text.npy", "Hi"), Scratch::of("adapters/mlx"));
    let inside = |scratch: &Scratch, name: &str| format!("{}/{name}", scratch.path());
    let text = inside(&model, "text.npy");
    let score = |out: &str| {
        brainfloat(&[
            "score",
            "--model",
            model.path(),
            "--lora",
            adapter.path(),
            "--text",
            &text,
            "--logits",
            out,
        ])
    };
    std::fs::hard_link(inside(&model, "model.safetensors"), inside(&adapter, "link.safetensors")).unwrap();
    for out in [
        inside(&model, "./model.safetensors"),
        inside(&adapter, "link.safetensors"),
        inside(&adapter, "adapters.safetensors"),
        text.clone(),
    ] {
        let before = std::fs::read(&out).unwrap();
        assert_fails(&mut score(&out), &[&out, "one of the inputs"]);
        assert!(std::fs::read(&out).unwrap() == before);
    }
    assert!(score(&inside(&model, "expected.safetensors")).output().unwrap().status.success());
}
