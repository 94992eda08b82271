//! Data files, and which of their tokens count.

use super::*;

#[test]
fn only_answers_count_however_a_template_writes_them() {
    let plain = "{% for m in messages %}{{ m.role[0] + ':' + m.content + '.' }}{% endfor %}";
    let thinks =
        plain.replace("m.content", "('hm,' if loop.last and m.role == 'assistant' else '') + m.content");
    let marks = plain.replace("m.content", "('!' if loop.last and m.role == 'user' else '') + m.content");
    let dated = "{{ strftime_now('%y') }}".to_owned() + &plain.replace("'.'", "'.ce.'");
    let ask = |prompt| format!("{{% if add_generation_prompt %}}{prompt}{{% endif %}}");
    let turns = [("user", "b"), ("assistant", "c"), ("user", "d"), ("assistant", "e")];
    let chat =
        json!({ "messages": turns.map(|(role, content)| json!({ "role": role, "content": content })) });
    let completion = json!({ "prompt": "b t", "completion": "he" });
    // Each text as its beginning, and the tokens that count after that.
    for (template, record, texts) in [
        (json!(plain.to_owned() + &ask("a:")), &chat, &[("u:b.a:", "c."), ("u:b.a:c.u:d.a:", "e.")][..]),
        (json!(thinks + &ask("a:")), &chat, &[("u:b.a:", "hm,c."), ("u:b.a:c.u:d.a:", "hm,e.")]),
        (json!(plain.to_owned() + &ask("a:so")), &chat, &[("u:b.a:", "c."), ("u:b.a:c.u:d.a:", "e.")]),
        // Only the last question is marked, as Mistral's templates mark it with the system message.
        (json!(marks + &ask("a:")), &chat, &[("u:!b.a:", "c."), ("u:b.a:c.u:!d.a:", "e.")]),
        // The date is fixed, and an answer is not mistaken for the same letter in the end of its turn.
        (
            json!(dated + &ask("a:so")),
            &chat,
            &[("25u:b.ce.a:", "c.ce."), ("25u:b.ce.a:c.ce.u:d.ce.a:", "e.ce.")],
        ),
        // "th" is one token, which the prompt and the completion share.
        (Value::Null, &completion, &[("<s>b ", "the</s>")]),
    ] {
        let folder = with_tokenizer(MISTRAL).set("tokenizer_config.json", "chat_template", template.clone());
        let model = load(&wide(&devices()[1]), folder.path());
        let total = |text: &str| {
            let ids = &model.encode(text).unwrap()[1..];
            let predictions = (ids.len() - 1) as f64;
            [block_on(model.score(ids)).unwrap().perplexity.ln() * predictions, predictions]
        };
        let (mut sum, mut count) = (0.0, 0.0);
        for (start, counted) in texts {
            let (before, after) = (total(start), total(&format!("{start}{counted}")));
            (sum, count) = (sum + after[0] - before[0], count + after[1] - before[1]);
        }
        let data = Dataset::parse("data", record.to_string()).unwrap();
        let got = losses(&model, &data, &FinetuneOptions::default().steps(1));
        assert_near(&got, &[(sum / count) as f32], 1e-5, &template.to_string());
    }
}

#[test]
fn data_as_people_save_it_gives_the_clean_result() {
    let (model, clean) =
        (adapted(&devices()[1], MISTRAL), std::fs::read_to_string(fixture("lora/data.jsonl")).unwrap());
    let records: Vec<Value> = clean.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let run =
        |content: &str| losses(&model, &Dataset::parse("data", content).unwrap(), &pefts_options().steps(3));
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\n{}", clean.replace('\n', "\n \t\n\u{feff}")),
        clean.trim_end().to_owned(),
        json!(records).to_string(),
        format!("\u{feff}{:#}\n", json!(records)).replace('\n', "\r\n"),
        clean.replace("\"assistant\"", "\"Assistant\"").replace("\"text\"", "\"Text\""),
        clean
            .replace("{\"text\"", "{\"id\": 7, \"messages\": null, \"tools\": [], \"weight\": 1.0, \"text\""),
    ] {
        assert_eq!(run(&variant), run(&clean), "{variant}");
    }
}

#[test]
fn a_malformed_record_is_named_by_its_line() {
    let good = r#"{"text": "a"}"#;
    let deep = format!("{{\"text\": {}", "[".repeat(100_000));
    for (bad, cause) in [
        (r#"{"text": "a""#, "invalid JSON"),
        (r#"{"text": "a"},"#, "invalid JSON"),
        (&deep, "recursion limit"),
        ("7", "expected an object"),
        (r#"{"input": "a"}"#, "expected \"messages\""),
        (r#"{"prompt": "a"}"#, "\"completion\""),
        (r#"{"completion": "a"}"#, "\"prompt\" is missing"),
        (r#"{"system": "a", "messages": []}"#, "the first of"),
        (r#"{"text": 7}"#, "\"text\" is not a string"),
        (r#"{"text": "a", "messages": []}"#, "only one of"),
        (r#"{"messages": "a"}"#, "not an array"),
        (r#"{"messages": [{"role": "user"}]}"#, "message 1: \"content\" is missing"),
        (r#"{"messages": [{"role": "gpt", "content": ""}]}"#, "the role \"gpt\""),
        (
            r#"{"messages": [{"role": "assistant", "content": "", "weight": 0}]}"#,
            "\"weight\" is not supported",
        ),
    ] {
        let error =
            Dataset::parse("chats", format!("{good}\r\n\r\n{bad}\r\n{good}")).unwrap_err().to_string();
        assert!(error.starts_with("chats: line 3: ") && error.contains(cause), "{error}");
    }
    for (content, cause) in [
        (&b"[\n{\"text\": \"a\"},\n{\"txt\":\n1}]"[..], "line 3: expected"),
        (b"[\n{\"text\":\nnonsense}]", "line 3: invalid JSON"),
        (b"[{\"text\": \"a\"}\n{\"text\": \"a\"}]", "line 2: invalid JSON: expected `,`"),
        (b"[{\"text\": \"a\"},\n", "cut off"),
        (b"[{\"text\": \"a\"}]\n[]", "line 2: there is more"),
        (b"\n{\"text\": \"caf\xE9\"}", "line 2: this is not UTF-8"),
        (b"\n", "no examples"),
        (b"[ ]", "no examples"),
    ] {
        let error = Dataset::parse("chats", content).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
