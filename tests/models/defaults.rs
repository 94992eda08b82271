//! What happens without options, and with a model's own settings.

use brainfloat::{Error, GenerateOptions, StopReason};
use serde_json::json;

use super::generation::{answer, chat_fixture};
use super::*;

const GENERATION: &str = "generation_config.json";

/// A model whose answers never end.
fn endless(name: &str) -> Scratch {
    Scratch::of(name).set(GENERATION, "eos_token_id", json!([]))
}

#[test]
fn a_checkpoint_keeps_its_own_type_unless_another_is_chosen() {
    let reference = block_on(expected("llama/half", "logits").to_vec()).unwrap();
    let retyped = |pick: fn(&str) -> bool| {
        Scratch::of("llama/half").weights(|weights| {
            for (_, weight) in weights.iter_mut().filter(|entry| pick(&entry.0)) {
                *weight = weight.to(DType::F32).unwrap();
            }
        })
    };
    for device in devices() {
        let rounded = load(&device.with_dtype(DType::BF16), fixture("llama/half"));
        let error = |model: &Model| {
            largest_difference(&logits(model, &expected_ids("llama/half", "ids")), &reference)
        };
        for (folder, dtype, bytes) in [
            (retyped(|_| false), DType::F16, rounded.weight_bytes()),
            (retyped(|_| true), DType::F32, 2 * rounded.weight_bytes()),
            // The one f32 matrix takes the two that are stacked with it along.
            (
                retyped(|name| name.ends_with("0.self_attn.k_proj.weight")),
                DType::F16,
                rounded.weight_bytes() + 2 * 64 * 32,
            ),
        ] {
            let model = load(device, folder.path());
            assert_eq!((model.device().dtype(), model.weight_bytes()), (dtype, bytes));
            assert!(
                error(&model) < error(&rounded) / 8.0,
                "{dtype}: {} and {}",
                error(&model),
                error(&rounded)
            );
        }
    }
}

#[test]
fn an_answer_runs_to_the_end_of_the_context_in_a_cache_that_grows() {
    let sliding = endless("llama/tied").set("config.json", "model_type", "mistral").set(
        "config.json",
        "sliding_window",
        300,
    );
    for (folder, options) in [(endless("llama/tied"), gpu_options()), (sliding, cpu_options())] {
        // The template and the tokenizer would bring end tokens of their own.
        let folder = folder.set("tokenizer_config.json", "chat_template", "a").set(
            "tokenizer_config.json",
            "eos_token",
            Value::Null,
        );
        let model = load(&open(&options), folder.path());
        let free = answer(&model, "Hi", &GenerateOptions::default());
        assert_eq!((free.tokens().len(), free.stop_reason()), (511, Some(StopReason::Context)));
        assert_eq!(free.tokens(), answer(&model, "Hi", &GenerateOptions::default().max_tokens(511)).tokens());
    }

    let long = endless("llama/tied")
        .set("config.json", "max_position_embeddings", 1_000_000)
        .remove("tokenizer_config.json");
    let model =
        load(&open(&cpu_options().memory_limit(10 << 20)), long.write("chat_template.jinja", "a").path());
    assert!(block_on(model.generate("Hi", &GenerateOptions::default()).unwrap().next()).is_ok());
    assert_eq!(answer(&model, "Hi", &GenerateOptions::default().raw(true)).tokens().len(), 256);
}

#[test]
fn a_models_stop_strings_and_min_p_are_followed() {
    let (device, chat) = (&devices()[1], chat_fixture());
    let (prompt, text) = (chat["prompt"].as_str().unwrap(), chat["text"].as_str().unwrap());
    let options = GenerateOptions::default().max_tokens(12).seed(1);
    let (at, stop) =
        text.char_indices().skip(2).find(|&(at, c)| c.is_ascii() && text.find(c) == Some(at)).unwrap();
    for strings in [json!(stop), json!(["never", stop])] {
        let model = load(device, Scratch::of("llama/tied").set(GENERATION, "stop_strings", strings).path());
        assert_eq!(answer(&model, prompt, &options).text(), &text[..at]);
        assert_eq!(answer(&model, prompt, &options.clone().stop(vec!["never".into()])).text(), text);
    }
    let hot =
        Scratch::of("llama/tied").set(GENERATION, "do_sample", true).set(GENERATION, "temperature", 9.0);
    let model = load(device, hot.set(GENERATION, "min_p", 1.0).path());
    assert_eq!(answer(&model, prompt, &options).text(), text);
    assert_ne!(answer(&model, prompt, &options.min_p(0.0)).text(), text);
}

#[test]
fn a_setting_stops_only_the_job_that_it_would_change() {
    let (device, chat) = (&devices()[1], chat_fixture());
    let prompt = chat["prompt"].as_str().unwrap();
    let greedy = GenerateOptions::default().max_tokens(12).temperature(0.0);
    for (settings, key, lifted) in [
        (r#""num_beams": 4, "length_penalty": NaN"#, "num_beams", true),
        (r#""do_sample": true, "typical_p": 0.5"#, "typical_p", true),
        (r#""do_sample": true, "top_p": Infinity"#, "top_p", true),
        (r#""no_repeat_ngram_size": 3"#, "no_repeat_ngram_size", false),
    ] {
        let model =
            load(device, Scratch::of("llama/tied").write(GENERATION, format!("{{{settings}}}")).path());
        assert!(
            block_on(model.score(&[3, 4])).is_ok()
                && block_on(model.audit(prompt, &Default::default())).is_ok()
        );
        let error = model.generate(prompt, &Default::default()).unwrap_err().to_string();
        assert!(error.contains(GENERATION) && error.contains(key), "{error}");
        match lifted {
            true => assert_eq!(answer(&model, prompt, &greedy).text(), chat["text"]),
            false => assert!(model.generate(prompt, &greedy).is_err()),
        }
    }

    let config = std::fs::read_to_string(fixture("llama/tied/config.json")).unwrap();
    let config = config.replace("0.02", "-Infinity").replace("\"default\"", "\"dynamic\", \"factor\": 2");
    let model = load(device, Scratch::of("llama/tied").write("config.json", config).path());
    assert_eq!(answer(&model, prompt, &greedy).text(), chat["text"]);
}

#[test]
fn a_text_far_past_the_context_is_refused_unread() {
    let model = load(&devices()[1], fixture("llama/tied"));
    let huge = "a ".repeat(8 << 20);
    for raw in [false, true] {
        let refused = model.generate(&huge, &GenerateOptions::default().raw(raw));
        assert!(matches!(refused, Err(Error::Context { tokens: 513..1_000_000, context: 512 })));
    }
}
