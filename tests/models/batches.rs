//! Several sequences at once: the engine, `generate_batch` and `hidden_states`.

use std::ops::ControlFlow;
use std::task::{Context, Waker};

use brainfloat::{Answer, Engine, EngineOptions, Error, Event, GenerateOptions, StopReason};
use serde_json::json;

use super::generation::answer;
use super::*;

fn options(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(max_tokens)
}

/// Prompts of many lengths, of which some start alike.
fn prompts(count: u32) -> Vec<Vec<u32>> {
    (0..count).map(|i| (0..1 + i * 7 % 23).map(|at| 3 + (at * at + i / 3) % 40).collect()).collect()
}

/// Steps to the end, and gives each request's result in the order in which they ended.
fn drain(engine: &mut Engine) -> Vec<(usize, Result<Answer, Error>)> {
    let mut ended = Vec::new();
    while !engine.is_idle() {
        for (id, event) in block_on(engine.step()).unwrap() {
            match event {
                Event::Finished(answer) => ended.push((id.index(), Ok(answer))),
                Event::Failed(error) => ended.push((id.index(), Err(error))),
                _ => {}
            }
        }
    }
    ended
}

#[test]
fn models_and_engines_can_move_between_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>(_: T) {}
    shared::<Model>();
    let model = load(&devices()[1], fixture("llama/tied"));
    let mut engine = model.engine(&Default::default()).unwrap();
    engine.submit(expected_ids("llama/tied", "ids"), &options(12)).unwrap();
    sent(engine.step());
    let ended = std::thread::spawn(move || drain(&mut engine)).join().unwrap();
    assert_eq!(ended[0].1.as_ref().unwrap().tokens, expected_ids("llama/tied", "greedy"));
}

#[test]
fn a_batch_gives_transformers_tokens_beside_other_prompts() {
    for device in devices() {
        for name in ["mistral", "qwen3_tied", "gemma3", "t5_flan"].map(|name| format!("families/{name}")) {
            let model = load(&wide(device), fixture(&name));
            let mut prompts = prompts(6);
            prompts.insert(4, expected_ids(&name, "ids"));
            for (penalty, key) in [(1.0, "greedy"), (1.6, "penalized")] {
                let options = options(12).repetition_penalty(penalty).batch_size(3);
                let answers = block_on(model.generate_batch(prompts.clone(), &options)).unwrap();
                assert_eq!(
                    answers[4].as_ref().unwrap().tokens,
                    expected_ids(&name, key),
                    "{name} on {device:?}"
                );
            }
        }
    }
}

#[test]
fn requests_with_different_options_answer_as_they_do_alone() {
    for device in devices() {
        let model = load(&wide(device), fixture("llama/tied"));
        let options = |i: usize| match i % 4 {
            0 => options(3 + 5 * i),
            1 => options(20).temperature(2.0).seed(i as u64),
            2 => options(9).temperature(1.0).top_k(3).seed(1).repetition_penalty(1.3),
            _ => options(i % 3),
        };
        let mut prompts = prompts(12);
        prompts[5] = (0..300).map(|i| 3 + i % 50).collect();
        let mut engine = model.engine(&EngineOptions::default().batch_size(5)).unwrap();
        for (i, prompt) in prompts.iter().enumerate() {
            engine.submit(prompt.clone(), &options(i)).unwrap();
        }
        let ended = drain(&mut engine);
        assert_eq!(ended.len(), prompts.len());
        // A finished sequence gives its place to the next, so a late short answer ends before an early long one.
        let place = |index: usize| ended.iter().position(|ended| ended.0 == index);
        assert!(place(7) < place(4));
        for (i, together) in ended {
            let (together, alone) = (together.unwrap(), answer(&model, prompts[i].clone(), &options(i)));
            assert_eq!(
                (&together.tokens[..], together.stop_reason),
                (alone.tokens(), alone.stop_reason()),
                "{i}"
            );
            assert_eq!((&*together.text, &together.prompt_tokens), (alone.text(), &prompts[i]));
        }
    }
}

#[test]
fn a_common_start_runs_once_and_changes_no_answer() {
    for device in devices() {
        // One has full attention, and one has sliding layers beside it.
        for name in ["llama/tied", "families/gemma3"] {
            let model = load(&wide(device), fixture(name));
            let start = (0..37).map(|i| 3 + i % 29);
            let prompts: Vec<Vec<u32>> = (0..7).map(|i| start.clone().chain([40 + i, 4]).collect()).collect();
            let options = options(20).batch_size(4);
            let answers = block_on(model.generate_batch(prompts.clone(), &options)).unwrap();
            for (i, (together, prompt)) in answers.into_iter().map(Result::unwrap).zip(prompts).enumerate() {
                assert_eq!(together.tokens, answer(&model, prompt, &options).tokens(), "{name} {i}");
                // By the time of the fifth, a sliding layer has given the common pages back.
                if i < 4 || name == "llama/tied" {
                    assert_eq!(together.reused_tokens, if i == 0 { 0 } else { 37 }, "{name} {i}");
                }
            }
        }
    }
}

#[test]
fn the_cache_is_at_most_twice_the_pages_in_use() {
    let long = Scratch::of("llama/tied").set("config.json", "max_position_embeddings", 1_000_000);
    let model = load(&devices()[1], long.path());
    let mut engine = model.engine(&Default::default()).unwrap();
    for prompt in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        engine.submit(prompt, &Default::default()).unwrap();
    }
    assert_eq!(engine.cache_bytes(), 0);
    let mut most_in_use = 0;
    for _ in 0..80 {
        block_on(engine.step()).unwrap();
        most_in_use = engine.cache_bytes_in_use().max(most_in_use);
        assert!(engine.cache_bytes() <= 2 * most_in_use);
    }
    assert!(most_in_use > 0);
}

#[test]
fn where_memory_is_short_requests_take_turns() {
    let roomy = load(&wide(&devices()[1]), fixture("llama/tied"));
    let expected = block_on(roomy.generate_batch(prompts(8), &options(150))).unwrap();
    let mut engine = roomy.engine(&Default::default()).unwrap();
    engine.submit(vec![5], &options(1)).unwrap();
    drain(&mut engine);
    // The page of one layer is half of that, and the longest answer needs 11.
    let limit = 16 * engine.cache_bytes() / 2;
    for options_of_device in [gpu_options(), cpu_options()] {
        let model = load(&wide(&open(&options_of_device.max_tensor_bytes(limit))), fixture("llama/tied"));
        let mut engine = model.engine(&Default::default()).unwrap();
        for prompt in prompts(8) {
            engine.submit(prompt, &options(150)).unwrap();
        }
        for (i, answer) in drain(&mut engine) {
            assert_eq!(answer.unwrap().tokens, expected[i].as_ref().unwrap().tokens);
        }
        assert!(engine.cache_bytes() <= 2 * limit);
        // An answer without a limit ends where memory does.
        let endless = answer(&model, "Hi", &Default::default());
        assert_eq!(endless.stop_reason(), Some(StopReason::Context));
        assert_eq!(endless.prompt_tokens().len() + endless.tokens().len(), 16 * 16);
    }
}

#[test]
fn an_overflow_or_a_bad_id_fails_only_its_own_request() {
    // The row of token 7 is past f16's range, and all others are as they were.
    let loud = Scratch::of("families/mistral").weights(|weights| {
        let table = &mut weights.iter_mut().find(|entry| entry.0.ends_with("embed_tokens.weight")).unwrap().1;
        let factors: Vec<_> = (0..table.shape()[0]).map(|row| if row == 7 { 1e9 } else { 1.0 }).collect();
        *table = table.mul(table.device().tensor(&factors, &[factors.len(), 1]).unwrap()).unwrap();
    });
    let prompts = [vec![3, 4, 5], vec![3, 7], vec![u32::MAX], vec![6; 40]];
    for device in [gpu_options(), cpu_options()].iter().map(open) {
        let in_f16 = LoadOptions::default().activations(DType::F16);
        let model = block_on(Model::load(&device, loud.path(), &in_f16)).unwrap();
        let results = block_on(model.generate_batch(prompts.clone(), &options(4))).unwrap();
        assert!(matches!(&results[1], Err(Error::Overflow { message }) if message.contains("use bf16")));
        assert!(matches!(results[2], Err(Error::Index { .. })), "{:?}", results[2]);

        // Nor does an overflow in another engine on the device, between two steps.
        for i in [0, 3] {
            let mut alone = model.generate(prompts[i].clone(), &options(4)).unwrap();
            while block_on(alone.next()).unwrap().is_some() {
                assert!(block_on(model.generate(prompts[1].clone(), &options(1)).unwrap().next()).is_err());
            }
            assert_eq!(results[i].as_ref().unwrap().tokens, alone.tokens());
        }
    }
}

#[test]
fn cancelling_and_dropped_steps_leave_the_other_answers_as_they_were() {
    for device in devices() {
        let model = load(&wide(device), fixture("llama/tied"));
        let options = options(10).repetition_penalty(1.5).temperature(1.0).seed(3);
        let mut engine = model.engine(&EngineOptions::default().batch_size(2)).unwrap();
        let ids: Vec<_> =
            prompts(4).into_iter().map(|prompt| engine.submit(prompt, &options).unwrap()).collect();
        for _ in 0..3 {
            block_on(engine.step()).unwrap();
        }
        let [running, waiting] = [0, 2].map(|i| engine.cancel(ids[i]).unwrap());
        assert_eq!((running.tokens.len(), running.stop_reason, waiting.tokens.len()), (3, None, 0));
        assert!(engine.cancel(ids[0]).is_none());
        _ = std::pin::pin!(engine.step()).poll(&mut Context::from_waker(Waker::noop()));

        let ended = drain(&mut engine);
        assert_eq!(ended.iter().map(|ended| ended.0).collect::<Vec<_>>(), [1, 3]);
        for (i, together) in ended {
            assert_eq!(together.unwrap().tokens, answer(&model, prompts(4).remove(i), &options).tokens());
        }
    }
}

#[test]
fn a_long_prompt_shows_its_progress_and_stops_within_a_chunk() {
    let long = Scratch::of("llama/tied").set("config.json", "max_position_embeddings", 8192);
    let model = load(&wide(&devices()[1]), long.path());
    let mut generation = model.generate(vec![5; 600], &options(2)).unwrap();
    let progress = std::iter::from_fn(|| block_on(generation.read_prompt()).unwrap());
    assert_eq!(
        progress.map(|at| (at.read, at.total)).collect::<Vec<_>>(),
        [(256, 600), (512, 600), (600, 600)]
    );
    assert_eq!(generation.tokens(), [0; 0]);
    block_on(generation.finish()).unwrap();
    assert_eq!(generation.tokens(), answer(&model, vec![5; 600], &options(2)).tokens());

    // A chat has the model's whole context, and goes on from where it was stopped.
    let mut chat = model.chat(&options(2)).unwrap();
    let text = "a".repeat(4500);
    let stopped =
        block_on(chat.send_with_progress(&text, |_| ControlFlow::Break(()), |_| panic!("no token is due")));
    assert_eq!((stopped.unwrap().stop_reason, chat.messages().len()), (None, 0));
    let reply = block_on(chat.send(&text, |_| ControlFlow::Continue(()))).unwrap();
    assert_eq!((reply.reused_tokens, reply.tokens.len()), (256, 2));
    assert!(reply.prompt_tokens.len() > 4500);
}

#[test]
fn hidden_states_of_ids_or_embeddings_give_transformers_logits() {
    for device in devices().iter().map(wide) {
        let model = load(&device, fixture("llama/tied"));
        let tensor = |file: &str, name: &str| {
            let file = brainfloat::TensorFile::open(fixture("llama/tied").join(file)).unwrap();
            block_on(file.load(&device, name)).unwrap()
        };
        let table = tensor("model.safetensors", "model.embed_tokens.weight").to(DType::F32).unwrap();
        let ids = tensor("expected.safetensors", "ids");
        let expected = tensor("expected.safetensors", "logits");
        let peak = |x: &Tensor| block_on(x.abs().unwrap().max(None).unwrap().item()).unwrap();

        let texts = [ids.slice(0, 2, 7).unwrap(), ids];
        let embedded = texts.each_ref().map(|ids| table.embedding(ids).unwrap());
        for inputs in [&texts, &embedded] {
            let states = model.hidden_states(inputs).unwrap();
            let logits = states[1].linear(&table, None).unwrap();
            assert!(peak(&logits.sub(&expected).unwrap()) < 1e-3 * peak(&expected));
            assert_eq!(states[0].shape()[0], 5);
        }
        // The gradient of the embeddings, against the change that a small step along it makes.
        let total = |x: &Tensor| {
            let states = model.hidden_states(std::slice::from_ref(x)).unwrap();
            states[0].linear(&table, None).unwrap().sin().unwrap().sum(None).unwrap()
        };
        let x = embedded[0].with_grad().unwrap();
        let slope = total(&x).backward().unwrap().get(&x).unwrap().clone();
        let step = slope.mul(1e-4 / f64::from(peak(&slope))).unwrap();
        let predicted = block_on(slope.mul(&step).unwrap().sum(None).unwrap().item()).unwrap();
        let [after, before] =
            [x.add(&step), x.sub(&step)].map(|x| block_on(total(&x.unwrap()).item()).unwrap());
        assert!(((after - before) / 2.0 / predicted - 1.0).abs() < 0.02, "{after} {before} {predicted}");

        let mixed = [texts[0].clone(), embedded[0].clone()];
        assert!(matches!(model.hidden_states(&mixed), Err(Error::Shape { .. })));
    }
}

#[test]
fn an_adapter_costs_four_more_dispatches_a_layer() {
    let device = open(&gpu_options().kernel("hardware".to_owned()));
    let base = load(&device, fixture("llama/tied"));
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("data.jsonl"), r#"{"text": "Every linear layer gets an adapter."}"#)
        .unwrap();
    let mut finetune =
        brainfloat(&["finetune", "--data", "data.jsonl", "--steps", "1", "--out", "lora", "--json"]);
    finetune.args(["--backend", "cpu", "--model"]).arg(fixture("llama/tied")).current_dir(folder.path());
    json_of(finetune.output().unwrap());
    let with_lora = LoadOptions::default().lora(folder.path().join("lora").display().to_string());
    let adapted =
        block_on(Model::load(&device, fixture("llama/tied").to_str().unwrap(), &with_lora)).unwrap();

    let work = brainfloat::bench::ModelOptions::default().prompt_tokens(5).new_tokens(4);
    let [plain, adapted] =
        [base, adapted].map(|model| block_on(brainfloat::bench::model(&model, &work)).unwrap());
    assert_eq!(adapted.dispatches_per_token - plain.dispatches_per_token, 4.0 * plain.layers as f64);
}

#[test]
fn the_command_answers_a_file_of_prompts_in_order() {
    let chat = super::generation::chat_fixture();
    let prompt = &chat["prompt"];
    let text = prompt.as_str().unwrap();
    let records = [
        json!({ "id": 1, "Prompt": "Hi" }),
        json!({ "prompt": prompt }),
        json!({ "messages": [{ "role": "user", "content": prompt }] }),
    ];
    let lines = records.each_ref().map(Value::to_string);
    let scratch = Scratch::of("llama/tied")
        .write("prompts.jsonl", format!("\u{FEFF}{}\r\n", lines.join("\r\n\r\n")))
        .write("array.JSON", serde_json::to_string_pretty(&records).unwrap());
    let generate = |input: &str| {
        let mut command = brainfloat(&["generate", "--model", ".", "--max-tokens", "12", "--backend", "cpu"]);
        command.args(["--batch-size", "2", "--input", input]).current_dir(scratch.path());
        command
    };

    let report = json_of(generate("prompts.jsonl").arg("--json").output().unwrap());
    let results = report["results"].as_array().unwrap();
    let expected = json!({
        "text": chat["text"], "prompt_tokens": chat["prompt_tokens"], "tokens": chat["tokens"], "stop_reason": "length",
    });
    assert_eq!(results[1..], [expected.clone(), expected]);
    assert!(results[0] != results[1] && report["tokens_per_s"].as_f64().unwrap() > 0.0);
    for output in [
        generate("array.JSON").output().unwrap(),
        run_with_stdin(&mut generate("-"), &lines.join("\n")),
        run_with_stdin(&mut generate("-"), &format!("Hi\r\n\r\n{text}\n{text}")),
    ] {
        let printed = String::from_utf8(output.stdout).unwrap();
        let objects: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(&objects, results);
    }

    let too_long = json!({ "prompt": "long ".repeat(500) }).to_string();
    for (record, cause) in [
        (r#"{"prompt": "Hi""#, "invalid JSON"),
        (r#"{"question": "Hi"}"#, "neither a \"prompt\" nor \"messages\""),
        (r#"{"messages": [{"role": "assistant", "content": "Hi"}]}"#, "end with an answer"),
        (r#"{"messages": [{"role": "usr", "content": "Hi"}]}"#, "\"usr\""),
        (&too_long, "context"),
    ] {
        std::fs::write(scratch.0.path().join("bad.jsonl"), format!("{}\n\n{record}", lines[0])).unwrap();
        assert_fails(&mut generate("bad.jsonl"), &["bad.jsonl: line 3: ", cause]);
    }
}
