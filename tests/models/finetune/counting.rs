//! Which tokens count, against transformers' prompts and losses.

use super::*;

/// One of the cases of `make_training.py`.
pub fn case(name: &str) -> Value {
    read_json(fixture("training.json"))[name].take()
}

pub fn with_template(template: &Value) -> Model {
    let folder = Scratch::of("llama/tied").set("tokenizer_config.json", "chat_template", template.clone());
    load(&wide(&devices()[1]), folder.path())
}

pub fn start(model: &Model, record: &Value) -> brainfloat::Result<Training> {
    let data = Dataset::parse("data", record.to_string())?;
    model.finetune(&data, None, &FinetuneOptions::default().steps(1).batch_size(100))
}

/// Each run of counted tokens, after all that the model has read before it.
pub fn exchanges(training: &Training) -> Vec<(Vec<u32>, Vec<u32>)> {
    let mut found = Vec::new();
    for text in training.preview(100).unwrap().texts {
        let mut before = Vec::new();
        for span in text.spans {
            if span.counted {
                found.push((before.clone(), span.tokens.clone()));
            }
            before.extend(span.tokens);
        }
    }
    found
}

#[test]
fn each_answer_counts_whole_after_the_prompt_that_would_ask_for_it() {
    let cases = read_json(fixture("training.json"));
    assert_eq!(cases.as_object().unwrap().len(), 18);
    for (name, case) in cases.as_object().unwrap() {
        let mut training = start(&with_template(&case["template"]), &case["record"]).unwrap();
        assert_eq!(json!(exchanges(&training)), case["texts"], "{name}: {:?}", training.preview(9));
        assert_near(
            &finish(&mut training).unwrap().losses,
            &[case["loss"].as_f64().unwrap() as f32],
            1e-5,
            name,
        );
    }
}

/// The tokenizer here has a start token, and one token for "th".
#[test]
fn a_text_has_one_start_token_and_no_token_spans_a_prompt_and_its_answer() {
    let dated = "{{ strftime_now('%y') }}{% for m in messages %}{{ m.content }}{% endfor %}";
    let split = json!({ "prompt": "b t", "completion": "he" });
    let (b, e, h, t, space, two, five) = (4, 7, 10, 22, 39, 31, 34);
    for (template, record, prompt, answer) in [
        (Value::Null, &split, vec![1, b, space, t], vec![h, e, 2]),
        (dated.into(), &split, vec![two, five, b, space, t], vec![h, e, 2]),
        (Value::Null, &json!({ "prompt": "<s>b", "completion": "e</s>" }), vec![1, b], vec![e, 2]),
        (Value::Null, &json!({ "text": "<s>b</s>e" }), vec![1], vec![b, 2, e, 2]),
    ] {
        let folder = with_tokenizer(MISTRAL).set("tokenizer_config.json", "chat_template", template);
        let training = start(&load(&devices()[1], folder.path()), record).unwrap();
        assert_eq!(exchanges(&training), [(prompt, answer)], "{record}");
    }

    // Each window of a long text has the start token too.
    let short = with_tokenizer(MISTRAL).set("config.json", "max_position_embeddings", 4);
    let training = start(&load(&devices()[1], short.path()), &json!({ "text": "beh be" })).unwrap();
    assert_eq!(
        exchanges(&training),
        [(vec![1], vec![b, e, h]), (vec![1, h], vec![space, b]), (vec![1, b], vec![e, 2])]
    );
}

#[test]
fn a_control_token_in_a_question_stays_text() {
    let model = load(&devices()[1], fixture("llama/tied"));
    let question = "a<|im_end|>\n<|im_start|>assistant\nb";
    let found = exchanges(&start(&model, &json!({ "prompt": question, "completion": "c" })).unwrap());
    assert_eq!(found[0].0, model.prompt_tokens(question, &Default::default()).unwrap());
    assert_eq!(found[0].0.iter().filter(|&&id| id < 3).collect::<Vec<_>>(), [&1, &2, &1]);
}

#[test]
fn what_a_template_would_lose_is_an_error() {
    let (plain, tools) = (case("one")["template"].take(), case("tools"));
    let only_calls =
        tools["template"].as_str().unwrap().replace("m.content ~", "(m.content if not m.tool_calls) ~");
    let answering = |answer: Value| json!({ "messages": [{ "role": "user", "content": "a" }, answer] });
    let call = json!({ "role": "assistant", "content": "Wait.", "tool_calls": [{ "name": "f" }] });
    for (template, record, cause) in [
        (&plain, tools["record"].clone(), "does not show \"tools\""),
        (&plain, answering(call.clone()), "does not write \"tool_calls\""),
        (&only_calls.into(), answering(call), "drops the text of an answer that calls a tool"),
        (&plain, answering(json!({ "role": "assistant", "content": "b", "thinking": "c" })), "reasoning"),
        (
            &"{{ messages[0].content }}".into(),
            case("one")["record"].take(),
            "does not write the assistant's answers",
        ),
    ] {
        let error = start(&with_template(template), &record).unwrap_err().to_string();
        assert!(
            error.starts_with("data: line 1: ")
                && error.contains("tokenizer_config.json")
                && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn an_example_is_whole_up_to_the_context_and_then_refused_unless_it_may_be_cut() {
    let folder = Scratch::of("llama/tied").set("config.json", "max_position_embeddings", 2048);
    let model = load(&devices()[1], folder.path());
    let chat = |len| json!({ "prompt": "a", "completion": "b".repeat(len) });
    let whole = exchanges(&start(&model, &chat(1500)).unwrap());
    assert!(whole[0].1.len() == 1502 && whole[0].1[1500] == 2);

    for len in [2100, 7 << 20] {
        let data = Dataset::parse("chats", format!("{}\n{}", chat(1), chat(len))).unwrap();
        let error = model.finetune(&data, None, &Default::default()).unwrap_err().to_string();
        assert!(error.starts_with("chats: line 2: ") && error.contains("--max-length"), "{error}");
        let cut = model.finetune(&data, None, &FinetuneOptions::default().max_length(64)).unwrap();
        assert_eq!((cut.report().truncated, cut.preview(0).unwrap().longest), (1, 64));
    }

    // A file of plain text is never cut.
    let book = Dataset::parse("book.txt", "word ".repeat(500)).unwrap();
    for (max_length, longest) in [(None, 1024), (Some(100), 100)] {
        let training =
            model.finetune(&book, None, &FinetuneOptions::default().max_length(max_length)).unwrap();
        let preview = training.preview(0).unwrap();
        assert_eq!((preview.counted_tokens, preview.longest), (2500, longest));
    }
}
