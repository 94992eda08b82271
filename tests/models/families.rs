//! The decoders of `make_published.py`, and what recurrent layers and experts add.

use std::ops::ControlFlow;

use brainfloat::{Compress, GenerateOptions, Message};
use serde_json::json;

use super::finetune::with_tokenizer;
use super::generation::answer;
use super::*;

fn published() -> Vec<String> {
    let folders = std::fs::read_dir(fixture("published")).unwrap();
    let names = folders.map(|entry| format!("published/{}", entry.unwrap().file_name().display()));
    let names: Vec<_> = names.collect();
    assert_eq!(names.len(), 15);
    names
}

fn greedy(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(max_tokens).temperature(0.0)
}

fn peak(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |peak, value| value.abs().max(peak))
}

#[test]
fn each_gives_transformers_tokens_alone_and_in_a_batch() {
    for device in devices().iter().map(wide) {
        for name in published() {
            let (model, ids) = (load(&device, fixture(&name)), expected_ids(&name, "ids"));
            let alone = answer(&model, ids.clone(), &greedy(12));
            assert_eq!(alone.tokens(), expected_ids(&name, "greedy"), "{name} on {device:?}");
            let prompts = [&ids[3..9], &ids[..30], &ids, &ids[..1], &ids].map(<[u32]>::to_vec);
            let options = greedy(12).repetition_penalty(1.6).batch_size(3);
            let answers = block_on(model.generate_batch(prompts, &options)).unwrap();
            for together in [&answers[2], &answers[4]] {
                let tokens = &together.as_ref().unwrap().tokens;
                assert_eq!(*tokens, expected_ids(&name, "penalized"), "{name} on {device:?}");
            }
        }
    }
}

/// The family with widths of whole groups. Its weights are to be made up.
fn widened(name: &str) -> Scratch {
    let mut config = read_json(fixture(name).join("config.json"));
    let text = if config["text_config"].is_object() { &mut config["text_config"] } else { &mut config };
    let widths = [("hidden_size", 128), ("n_embd", 192), ("head_dim", 64), ("global_head_dim", 64)];
    let inner =
        ["intermediate_size", "moe_intermediate_size", "shared_intermediate_size", "linear_value_head_dim"];
    for (key, width) in widths.into_iter().chain(inner.map(|key| (key, 64))) {
        text.get_mut(key).into_iter().for_each(|value| *value = width.into());
    }
    text["block_multiple_of"] = 64.into();
    Scratch::of(name).write("config.json", config.to_string())
}

#[test]
fn each_runs_compressed() {
    let names = ["gemma2", "gemma4", "gpt2", "granite4", "lfm2", "phi3", "qwen3_5", "qwen3_moe", "smollm3"];
    for (device, name) in devices().iter().flat_map(|device| names.map(|name| (device, name))) {
        // Every family's products are the same kernels, but for those of experts.
        if device.info().backend != "cpu" && name != "qwen3_moe" && !full() {
            continue;
        }
        let scratch = widened(&format!("published/{name}"));
        let run = |compress: Option<Compress>| {
            let options = LoadOptions::default().random_weights(true).compress(compress);
            let model = block_on(Model::load(device, scratch.path(), &options)).unwrap();
            let all = [logits(&model, &[7]), logits(&model, &(3..43).collect::<Vec<_>>())].concat();
            (model.weight_bytes() as f64, all)
        };
        let (bytes, plain) = run(None);
        for (compress, share, most) in [(Compress::Lossless, 0.85, 2e-3), (Compress::Q8, 0.65, 0.05)] {
            let (packed_bytes, packed) = run(Some(compress));
            let distance = largest_difference(&plain, &packed) / peak(&plain);
            assert!(
                packed_bytes < share * bytes && distance < most,
                "{name} {compress:?}: {packed_bytes} of {bytes}, {distance}"
            );
        }
    }
}

#[test]
fn an_expert_that_is_not_chosen_is_not_read() {
    // Of each pair of opposite rows one wins, so the three pairs keep the last expert out.
    let with_last_expert = |factor: f64| {
        Scratch::of("published/qwen3_moe").weights(|weights| {
            for (name, weight) in weights {
                if name.ends_with("mlp.gate.weight") {
                    let rows = weight.slice(0, 0, 3).unwrap();
                    let last = weight.slice(0, 0, 1).unwrap().mul(0.0).unwrap();
                    *weight = rows.cat(&[&rows.neg().unwrap(), &last], 0).unwrap();
                } else if name.contains("experts.6.") {
                    *weight = weight.mul(factor).unwrap();
                }
            }
        })
    };
    let (sound, poisoned) = (with_last_expert(1.0), with_last_expert(f64::NAN));
    let ids = expected_ids("published/qwen3_moe", "ids");
    for device in devices() {
        for ids in [&ids[..1], &ids] {
            assert_eq!(logits(&load(device, poisoned.path()), ids), logits(&load(device, sound.path()), ids));
        }
    }
}

#[test]
fn experts_that_lie_in_several_tensors_give_the_same_logits() {
    let name = "published/qwen3_moe";
    let wanted = block_on(expected(name, "logits").to_vec()).unwrap();
    for options in [cpu_options(), gpu_options()] {
        let model = load(&wide(&open(&options.max_tensor_bytes(15_000))), fixture(name));
        assert!(
            largest_difference(&logits(&model, &expected_ids(name, "ids")), &wanted) < 1e-3 * peak(&wanted)
        );
    }
}

#[test]
fn a_chat_goes_on_from_its_recurrent_state() {
    for device in devices().iter().map(wide) {
        for name in ["published/qwen3_5", "published/lfm2"] {
            let model = load(&device, with_tokenizer(name).path());
            let mut chat = model.chat(&greedy(6)).unwrap();
            let (mut messages, mut earlier) = (Vec::new(), 0_usize);
            for text in ["which way does the tide run?", "and after 6?", "thanks."] {
                let reply = block_on(chat.send(text, |_| ControlFlow::Continue(()))).unwrap();
                messages.push(Message::user(text));
                assert_eq!(reply.tokens, answer(&model, messages, &greedy(6)).tokens(), "{name}");
                assert!(reply.reused_tokens + 8 >= earlier, "{name}: {} of {earlier}", reply.reused_tokens);
                (messages, earlier) = (chat.messages().to_vec(), reply.prompt_tokens.len());
            }
            assert_eq!(chat.messages().len(), 6);
        }
    }
}

#[test]
fn a_batch_shares_the_recurrent_state_of_a_common_start() {
    let model = load(&wide(&devices()[1]), fixture("published/qwen3_5_large"));
    let prompts: Vec<Vec<u32>> =
        (0..5).map(|i| (0..37).map(|at| 3 + at % 29).chain([40 + i, 4]).collect()).collect();
    let answers = block_on(model.generate_batch(prompts.clone(), &greedy(9).batch_size(3))).unwrap();
    for (i, (together, prompt)) in answers.into_iter().map(Result::unwrap).zip(prompts).enumerate() {
        assert_eq!(together.tokens, answer(&model, prompt, &greedy(9)).tokens());
        assert_eq!(together.reused_tokens, if i == 0 { 0 } else { 37 }, "{i}");
    }
}

#[test]
fn training_says_that_linear_attention_has_no_gradient() {
    let (model, out) = (with_tokenizer("published/qwen3_5"), tempfile::tempdir().unwrap());
    let mut command = brainfloat(&["finetune", "--backend", "cpu", "--model", model.path(), "--data"]);
    assert_fails(command.arg(fixture("lora/data.jsonl")).arg("--out").arg(out.path()), &["gradient"]);
}

#[test]
fn what_is_lacking_is_refused_by_name_before_the_weights() {
    for (name, key, value, cause) in [
        ("published/smollm3", "model_type", json!("falcon_mamba"), "\"falcon_mamba\""),
        ("published/gemma4_large", "enable_moe_block", json!(true), "experts"),
        ("published/granite4", "layer_types", json!(["mamba", "attention"]), "Mamba"),
        (
            "published/gpt2",
            "architectures",
            json!(["GPT2ForTokenClassification"]),
            "GPT2ForTokenClassification",
        ),
        ("sentences/rank_bert", "id2label", json!({ "0": "no", "1": "yes" }), "2 labels"),
    ] {
        let scratch = Scratch::of(name).remove("model.safetensors").set("config.json", key, value);
        let mut command = brainfloat(&["generate", "Hi", "--backend", "cpu", "--model", scratch.path()]);
        assert_fails(&mut command, &["config.json", cause, "PyTorch device"]);
    }
}
