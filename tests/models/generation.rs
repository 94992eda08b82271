//! Generating, chatting and auditing with tiny models.

use std::ops::ControlFlow;

use brainfloat::{Error, GenerateOptions, Generation, Message, Prompt, StopReason, bench};

use super::*;

fn options(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(max_tokens)
}

pub fn answer(model: &Model, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Generation {
    let mut answer = model.generate(prompt, options).unwrap();
    block_on(answer.finish()).unwrap();
    answer
}

pub fn chat_fixture() -> Value {
    read_json(fixture("llama/tied/chat.json"))
}

#[test]
fn greedy_tokens_equal_transformers() {
    for device in devices() {
        for name in ["llama/tied", "llama/odd", "llama/biased", "llama/half"] {
            let answer = answer(&load(device, fixture(name)), expected_ids(name, "ids"), &options(12));
            assert_eq!(
                (answer.tokens(), answer.stop_reason()),
                (&expected_ids(name, "greedy")[..], Some(StopReason::Length))
            );
        }
        for name in ["mistral", "qwen2", "qwen3_tied", "gemma3", "gemma3_nested", "t5", "t5_flan"]
            .map(|n| format!("families/{n}"))
        {
            let model = load(&wide(device), fixture(&name));
            for (penalty, key) in [(1.0, "greedy"), (1.6, "penalized")] {
                let answer =
                    answer(&model, expected_ids(&name, "ids"), &options(12).repetition_penalty(penalty));
                assert_eq!(answer.tokens(), expected_ids(&name, key), "{name} {key} on {device:?}");
            }
        }
    }
}

#[test]
fn the_stream_joins_to_transformers_text() {
    let (model, chat) = (load(&devices()[1], fixture("llama/tied")), chat_fixture());
    let mut answer = model.generate(chat["prompt"].as_str().unwrap(), &options(12)).unwrap();
    let (mut text, mut tokens) = (String::new(), Vec::new());
    while let Some(chunk) = block_on(answer.next()).unwrap() {
        text += &chunk.text;
        tokens.extend(chunk.token);
    }
    assert_eq!(
        (answer.prompt_tokens(), tokens),
        (&ids_of(&chat["prompt_tokens"])[..], ids_of(&chat["tokens"]))
    );
    assert_eq!((text.as_str(), answer.text()), (chat["text"].as_str().unwrap(), text.as_str()));
}

#[test]
fn an_answer_ends_for_each_reason() {
    let (device, chat) = (&devices()[1], chat_fixture());
    let (prompt, tokens, text) =
        (ids_of(&chat["prompt_tokens"]), ids_of(&chat["tokens"]), chat["text"].as_str().unwrap());
    let ends = vec![1, tokens[1], 2];
    for scratch in [
        Scratch::of("llama/tied").set("generation_config.json", "eos_token_id", ends.clone()),
        Scratch::of("llama/tied").remove("generation_config.json").set("config.json", "eos_token_id", ends),
    ] {
        let answer = answer(&load(device, scratch.path()), prompt.clone(), &options(12));
        assert_eq!((answer.tokens(), answer.stop_reason()), (&tokens[..1], Some(StopReason::Eos)));
    }

    let model = load(device, fixture("llama/tied"));
    let (at, stop) =
        text.char_indices().skip(2).find(|&(at, c)| c.is_ascii() && text.find(c) == Some(at)).unwrap();
    let stopped = answer(&model, prompt.clone(), &options(12).stop(vec!["never".into(), stop.into()]));
    assert_eq!((stopped.text(), stopped.stop_reason()), (&text[..at], Some(StopReason::Stop)));
    assert_eq!(answer(&model, prompt.clone(), &options(0)).tokens(), [0; 0]);

    let short = LoadOptions::default().context(prompt.len() + 3);
    let model = block_on(Model::load(device, fixture("llama/tied").to_str().unwrap(), &short)).unwrap();
    let cut = answer(&model, prompt, &options(usize::MAX));
    assert_eq!((cut.tokens(), cut.stop_reason()), (&tokens[..3], Some(StopReason::Context)));
}

#[test]
fn sampling_follows_the_seed_and_the_models_defaults() {
    let sampling = Scratch::of("llama/tied").set("generation_config.json", "do_sample", true);
    let sampling = sampling.set("generation_config.json", "temperature", 3.0);
    let tokens = |device: &Device, folder: &Path, options: GenerateOptions| {
        answer(&load(&wide(device), folder), "Hi", &options).tokens().to_vec()
    };
    let ([gpu, cpu], plain) = (devices(), fixture("llama/tied"));
    let first = tokens(cpu, sampling.0.path(), options(8).seed(1));
    assert_eq!(first, tokens(gpu, &plain, options(8).seed(1).temperature(3.0)));
    assert_ne!(first, tokens(cpu, sampling.0.path(), options(8).seed(2)));
    assert_eq!(tokens(cpu, sampling.0.path(), options(8).top_k(1)), tokens(cpu, &plain, options(8)));
}

#[test]
fn memory_is_flat_over_many_generations() {
    for device in [gpu_options(), cpu_options()].iter().map(open) {
        let model = load(&device, fixture("llama/tied"));
        let mut after_warm_up = None;
        for round in 0..200 {
            let mut answer = model.generate(vec![5, 6, 7], &options(2)).unwrap();
            (0..1 + round % 2).for_each(|_| _ = block_on(answer.next()).unwrap());
            drop(answer);
            if round > 1 {
                let now = (device.live_bytes(), device.peak_bytes());
                assert_eq!(*after_warm_up.get_or_insert(now), now);
            }
        }
    }
}

#[test]
fn a_device_lost_between_tokens_is_an_error() {
    for options in [gpu_options(), cpu_options()] {
        let model = load(&open(&options), fixture("llama/tied"));
        let mut answer = model.generate("Hi", &Default::default()).unwrap();
        block_on(answer.next()).unwrap();
        model.device().destroy();
        assert!(matches!(block_on(answer.next()), Err(Error::DeviceLost { .. })));
        assert!(block_on(answer.next()).is_err());
    }
}

#[test]
fn a_lost_device_fails_an_engines_step_and_not_one_request() {
    for options in [gpu_options(), cpu_options()] {
        let model = load(&open(&options), fixture("llama/tied"));
        let mut engine = model.engine(&Default::default()).unwrap();
        engine.submit("Hi", &Default::default()).unwrap();
        model.device().destroy();
        assert!(matches!(block_on(engine.step()), Err(Error::DeviceLost { .. })));
    }
}

#[test]
fn a_decoded_token_costs_five_dispatches_a_layer_and_no_bind_group_or_buffer() {
    let device = open(&gpu_options().kernel("hardware".to_owned()));
    let cost = |layers: u32| {
        let scratch = Scratch::of("llama/tied").set("config.json", "num_hidden_layers", layers);
        let model =
            block_on(Model::load(&device, scratch.path(), &LoadOptions::default().random_weights(true)))
                .unwrap();
        block_on(bench::model(&model, &bench::ModelOptions::default().prompt_tokens(5).new_tokens(4)))
            .unwrap()
    };
    let (small, large) = (cost(2), cost(5));
    assert_eq!(
        (
            large.dispatches_per_token - small.dispatches_per_token,
            large.bind_groups_per_token,
            large.allocations_per_token
        ),
        (15.0, 0.0, 0.0)
    );
}

#[test]
fn a_sliding_layer_keeps_only_its_window() {
    let model = load(&devices()[1], fixture("families/mistral"));
    let speed =
        block_on(bench::model(&model, &bench::ModelOptions::default().prompt_tokens(480).new_tokens(4)))
            .unwrap();
    // Two layers of keys and values, two heads of ten, and the 18 pages that a chunk of 256 and the window
    // can touch. The whole text would have 31.
    assert_eq!(speed.kv_cache_bytes, 2 * 2 * 2 * 10 * (18 * 16) * 2);
}

#[test]
fn chat_reuses_its_cache_and_answers_as_a_fresh_run_does() {
    let sliding = Scratch::of("llama/tied").set("config.json", "model_type", "mistral").set(
        "config.json",
        "sliding_window",
        24,
    );
    for (folder, device) in [(fixture("llama/tied"), &devices()[0]), (sliding.0.path().into(), &devices()[1])]
    {
        let limited = LoadOptions::default().context(150);
        let model = block_on(Model::load(&wide(device), folder.to_str().unwrap(), &limited)).unwrap();
        let options = options(4).system("Be brief.".to_owned());
        let mut chat = model.chat(&options).unwrap();
        let (mut reused, mut forgotten) = (0, 0);
        for text in ["One", "Two", "Three", "Four", "Five"] {
            let reply = block_on(chat.send(text, |_| ControlFlow::Continue(()))).unwrap();
            let (last, before) = chat.messages().split_last().unwrap();
            let fresh = answer(&model, before, &options);
            assert_eq!(
                (&reply.prompt_tokens[..], &reply.tokens[..]),
                (fresh.prompt_tokens(), fresh.tokens())
            );
            assert_eq!(*last, Message::assistant(fresh.text()));
            (reused, forgotten) = (reused + reply.reused_tokens, forgotten + reply.forgotten_messages);
        }
        assert!(reused > 100 && forgotten > 0, "{reused} {forgotten}");

        let cut = block_on(chat.send("Six", |_| ControlFlow::Break(()))).unwrap();
        assert_eq!((cut.tokens.len(), cut.stop_reason), (1, None));
        let (before, long) = (chat.messages().to_vec(), "long ".repeat(50));
        assert!(matches!(
            block_on(chat.send(&long, |_| ControlFlow::Continue(()))),
            Err(Error::Context { .. })
        ));
        assert_eq!(chat.messages(), before);
    }
}

#[test]
fn a_full_chat_keeps_as_many_turns_as_fit_in_half_its_context() {
    let model = load(&devices()[1], fixture("llama/tied"));
    let mut chat = model.chat(&options(2)).unwrap();
    let mut send = |text: &str| block_on(chat.send(text, |_| ControlFlow::Continue(()))).unwrap();
    let reply = std::iter::repeat_with(|| send("Hi")).find(|reply| reply.forgotten_messages > 0).unwrap();
    // A turn has fewer than 30 tokens.
    assert!((226..=256).contains(&reply.prompt_tokens.len()), "{}", reply.prompt_tokens.len());
    assert_eq!(send(&"a".repeat(400)).prompt_tokens.len(), 419);
}

#[test]
fn f16_overflow_is_an_error_that_audit_locates() {
    let loud = Scratch::of("llama/tied").scale("layers.1.mlp.down_proj.weight", 32_768.0);
    for device in [gpu_options(), cpu_options()].iter().map(open) {
        let run = |dtype| {
            let options = LoadOptions::default().activations(dtype);
            let model = block_on(Model::load(&device.with_dtype(dtype), loud.path(), &options)).unwrap();
            (block_on(model.generate("Hi", &Default::default()).unwrap().next()), model)
        };
        let (failed, model) = run(DType::F16);
        assert!(
            matches!(&failed, Err(Error::Overflow { message }) if message.contains("use bf16")),
            "{failed:?}"
        );
        assert!(run(DType::BF16).0.is_ok());
        let audit = block_on(model.audit("Hi", &Default::default())).unwrap();
        let layers: Vec<_> = audit.layers.iter().map(|layer| (layer.name.as_str(), layer.f16_safe)).collect();
        assert_eq!(
            (audit.f16_safe, layers),
            (false, vec![("model.layers.0", true), ("model.layers.1", false)])
        );
    }
}
