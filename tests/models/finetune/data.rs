//! JSON as people save it, and its faults.

use super::*;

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
        clean.replace('\n', "\n{\"prompt\": null, \"completion\": null}\n"),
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
    let deep = format!("{{\"text\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for (bad, cause) in [
        (r#"{"text": "a""#, "invalid JSON"),
        (r#"{"text": "a"},"#, "invalid JSON"),
        (&deep, "recursion limit"),
        ("7", "expected an object"),
        (r#"{"txt": "a"}"#, "expected \"messages\""),
        (r#"{"prompt": "a"}"#, "\"completion\""),
        (r#"{"completion": "a"}"#, "\"prompt\" is missing"),
        (r#"{"system": "a", "messages": [{"role": "system", "content": "b"}]}"#, "differs"),
        (r#"{"text": 7}"#, "\"text\" is not a string"),
        (r#"{"completion": "a", "messages": []}"#, "only one of"),
        (r#"{"messages": "a"}"#, "not an array"),
        (r#"{"messages": [{"role": "user"}]}"#, "message 1: \"content\" is missing"),
        (r#"{"messages": [{"role": "narrator", "content": ""}]}"#, "the role \"narrator\""),
        (
            r#"{"messages": [{"role": "assistant", "content": "", "weight": 0.5}]}"#,
            "\"weight\" is neither 0 nor 1",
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
