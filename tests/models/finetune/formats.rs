//! The forms that data comes in. Each has to give the tokens and the loss of the same chat as `messages`.

use brainfloat::DataOptions;

use super::counting::{case, exchanges, with_template};
use super::*;

const QUESTION: &str = "Is it?\n\nThe sky.";
const ANSWER: &str = "Yes, é.";

#[track_caller]
fn assert_reads_as(name: &str, files: &[(&str, Vec<u8>)], options: &DataOptions) {
    let case = case(name);
    let model = with_template(&case["template"]);
    for (file, content) in files {
        let shown = format!("{file}: {:?}", String::from_utf8_lossy(content));
        let data = Dataset::parse_with(file, content, options).expect(&shown);
        let mut training = model.finetune(&data, None, &FinetuneOptions::default().steps(1)).expect(&shown);
        assert_eq!(json!(exchanges(&training)), case["texts"], "{shown}");
        assert_near(
            &finish(&mut training).unwrap().losses,
            &[case["loss"].as_f64().unwrap() as f32],
            1e-5,
            &shown,
        );
    }
}

#[track_caller]
fn assert_records_read_as(name: &str, records: &[Value]) {
    let files: Vec<_> =
        records.iter().map(|record| ("data.jsonl", record.to_string().into_bytes())).collect();
    assert_reads_as(name, &files, &DataOptions::default());
}

fn turn(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

fn shared(from: &str, value: &str) -> Value {
    json!({ "from": from, "value": value })
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn records_of_other_trainers_are_understood() {
    let (question, answer) = (turn("user", QUESTION), turn("assistant", ANSWER));
    let parts = json!([{ "type": "text", "text": "Is it?\n" }, { "type": "text", "text": "\nThe sky." }]);
    assert_records_read_as(
        "one",
        &[
            json!({ "instruction": "Is it?", "input": "The sky.", "output": ANSWER, "text": "written out" }),
            json!({ "instruction": QUESTION, "input": "", "output": ANSWER, "history": [], "system": "" }),
            json!({ "instruction": "Is it?", "context": "The sky.", "response": ANSWER, "category": "qa" }),
            json!({ "Question": QUESTION, "Answer": ANSWER }),
            json!({ "conversations": [shared("human", QUESTION), shared("gpt", ANSWER)] }),
            json!({ "conversations": [question, answer] }),
            json!({ "prompt": [question], "completion": [answer], "label": true }),
            json!({ "prompt": QUESTION, "completion": [answer] }),
            json!({ "messages": [{ "role": "user", "content": parts }, answer] }),
            json!({ "messages": [question, answer], "text": "written out", "prompt": QUESTION }),
            json!({ "messages": json!([question, answer]).to_string() }),
        ],
    );
    assert_records_read_as(
        "system",
        &[
            json!({ "system": "Brief.", "messages": [question, answer] }),
            json!({ "system": "Brief.", "messages": [turn("system", "Brief."), question, answer] }),
            json!({ "system": "Brief.", "instruction": QUESTION, "output": ANSWER }),
            json!({ "conversations": [shared("system", "Brief."), shared("human", QUESTION), shared("gpt", ANSWER)] }),
        ],
    );
    assert_records_read_as(
        "two",
        &[json!({ "history": [["Hi", "Ahoy."]], "instruction": QUESTION, "output": ANSWER })],
    );

    let tool = case("tools")["record"]["tools"][0].take();
    let arguments = r#"{"port": "Ré"}"#;
    let call = json!({ "name": "tide", "arguments": arguments });
    let around = |call: Value, role| {
        json!([turn("user", "Tide?"), call, turn(role, "high"), turn("assistant", "High.")])
    };
    let openai =
        json!({ "role": "assistant", "content": null, "tool_calls": [{ "id": "a", "function": call }] });
    assert_records_read_as(
        "tools",
        &[
            json!({ "tools": [tool], "messages": around(openai, "tool") }),
            json!({ "functions": [tool["function"]], "messages": around(json!({ "role": "assistant", "function_call": call }), "function") }),
            json!({ "tools": json!([tool["function"]]).to_string(), "conversations": around(shared("function_call", &call.to_string()), "observation") }),
        ],
    );
}

#[test]
fn what_is_masked_is_left_out() {
    let (question, answer) = (turn("user", QUESTION), turn("assistant", ANSWER));
    let marks = json!({ "weight": 0, "loss_mask": 0, "loss_weight": 0.0, "masked": true, "train": false, "label": false });
    for (key, value) in marks.as_object().unwrap() {
        let first = json!({ "role": "assistant", "content": "Ahoy.", key: value });
        assert_records_read_as(
            "masked",
            &[json!({ "messages": [turn("user", "Hi"), first, question, answer] })],
        );
        let bad = json!({ "prompt": "a", "completion": "b", key: value });
        assert_records_read_as("one", &[json!([bad, { "messages": [question, answer] }])]);
    }
    let prompt = [turn("user", "Hi"), turn("assistant", "Ahoy."), question];
    assert_records_read_as("masked", &[json!({ "prompt": prompt, "completion": [answer] })]);
}

#[test]
fn tables_are_read_as_spreadsheets_save_them() {
    let csv = format!("prompt,completion\n\"{QUESTION}\",\"{ANSWER}\"\n");
    let semicolons = format!("Prompt;Completion\r\n\"{QUESTION}\";{ANSWER}\r\n");
    let tabs = format!("id\tinstruction\tinput\toutput\n1\tIs it?\tThe sky.\t{ANSWER}\n");
    let messages =
        json!([turn("user", QUESTION), turn("assistant", ANSWER)]).to_string().replace('"', "\"\"");
    let texts = [
        ("a.csv", csv.clone()),
        ("a.CSV", format!("\u{feff}{}", csv.replace('\n', "\r\n"))),
        ("a.csv", format!("Questions, 2026,\nText\n,\n\n{csv},\n\n")),
        ("a.csv", format!("sep=;\r\n{semicolons}")),
        ("a.csv", format!(";Prompt;Completion;;\r;\"{QUESTION}\";{ANSWER};;\r")),
        (
            "a.csv",
            format!(
                "label,prompt,completion\nFALSE,a,b\nlabel,prompt,completion\nTRUE,\"{QUESTION}\",\"{ANSWER}\""
            ),
        ),
        ("a.csv", format!("instruction; input; output\nIs it?; \"The sky.\"; {ANSWER}")),
        ("a.csv", format!("messages\n\"{messages}\"\n")),
        ("a.tsv", tabs.clone()),
        ("a.tsv", tabs.replace("\n1\t", "\n\"1\" or so\t")),
        ("a.txt", tabs.clone()),
        ("data", csv),
        ("a.txt", format!("{{\"prompt\": {QUESTION:?}, \"completion\": {ANSWER:?}, \"score\": NaN}}")),
    ];
    let mut files: Vec<_> = texts.into_iter().map(|(name, text)| (name, text.into_bytes())).collect();
    files.extend([("a.txt", utf16(&tabs.replace('\n', "\r\n"))), ("a.csv", utf16(&semicolons))]);
    assert_reads_as("one", &files, &DataOptions::default());

    let keys = DataOptions::default().prompt_key("Größe".to_owned()).completion_key("label".to_owned());
    let record = json!({ "größe": QUESTION, "label": ANSWER, "prompt": "other" }).to_string();
    assert_reads_as(
        "one",
        &[("a.csv", format!("GRÖßE;label\n\"{QUESTION}\";{ANSWER}").into()), ("a.json", record.into())],
        &keys,
    );
}

#[test]
fn plain_text_is_one_text() {
    let prose = case("windows")["record"]["text"].as_str().unwrap().to_owned();
    let windows = prose.replace('\n', "\r\n");
    let files = [
        ("a.txt", prose.clone().into()),
        ("a.md", format!("\u{feff}{windows}").into()),
        ("a.txt", utf16(&windows)),
        ("data", prose.clone().into()),
        ("a.csv", format!("text\n\"{prose}\"").into()),
    ];
    assert_reads_as("windows", &files, &DataOptions::default());
    let labelled = json!({ "body": prose, "label": "billing" }).to_string();
    assert_reads_as(
        "windows",
        &[("a.jsonl", labelled.into())],
        &DataOptions::default().text_key("body".to_owned()),
    );

    // Prose may start with a bracket or the name of a column, and a column of texts may hold bare commas.
    for (name, content, format) in [
        ("a.txt", "[Enter Hamlet]\nTo be", "plain text"),
        ("a.txt", "Text\n\nwith a title", "plain text"),
        ("a.csv", "text\nOne, two\nThree", "2 records"),
    ] {
        let description = Dataset::parse(name, content).unwrap().description().to_owned();
        assert!(description.contains(format), "{description}");
    }
}

#[test]
fn data_that_could_be_misread_is_refused() {
    let huge = format!("\n{}", json!({ "text": "a".repeat(20 << 20) }));
    for (name, content, causes) in [
        (
            "a.jsonl",
            r#"{"text": "a", "label": "billing"}"#,
            &["line 1", "\"label\"", "--prompt-key text --completion-key label", "--text-key text"][..],
        ),
        ("a.csv", "text,label\na,0", &["line 2", "--completion-key label"]),
        (
            "a.jsonl",
            r#"{"question": "a", "context": "b", "answer": "c"}"#,
            &["\"context\" would be left out"],
        ),
        ("a.jsonl", r#"{"prompt": "a", "chosen": "b", "rejected": "c"}"#, &["--completion-key chosen"]),
        ("a.jsonl", r#"{"prompt": "a", "completion": "b", "label": 0}"#, &["a class or a bad example"]),
        ("a.jsonl", r#"{"q": "a", "a": "b"}"#, &["\"q\", \"a\"", "--prompt-key"]),
        ("a.jsonl", r#"{"prompt": [{"type": "image"}], "completion": "b"}"#, &["type image"]),
        ("a.jsonl", &huge, &["line 2", "8 MiB"]),
        ("a.csv", "Export\nq;a\n1;2", &["line 2", "header", "\"q\", \"a\""]),
        ("a.txt", "q\ta\n1\t2", &["line 1", "header"]),
        ("a.csv", "prompt,completion\n\na,b\nc,d,e", &["line 4", "more cells"]),
        ("a.csv", "prompt,completion\n\"a\nb\",c\nd,", &["line 4", "\"completion\""]),
        ("a.csv", "prompt,completion\na,\"b\nc,d", &["line 2", "quotation mark"]),
        ("a.csv", "prompt,completion\na,\"b\" c", &["line 2", "quotation mark"]),
        ("a.csv", "prompt,completion,Prompt\na,b,c", &["two columns"]),
        ("a.csv", "prompt,completion\n", &["no examples"]),
        ("a.csv", "p\0r\0", &["zero byte"]),
        ("a.parquet", "PAR1", &["Parquet"]),
        ("a.xlsx", "PK\x03\x04", &["CSV"]),
        ("a.txt", "version https://git-lfs.github.com/spec/v1", &["Git LFS"]),
    ] {
        let error = Dataset::parse(name, content).expect_err(causes[0]).to_string();
        assert!(error.starts_with(name) && causes.iter().all(|cause| error.contains(cause)), "{error}");
    }
}

#[test]
fn a_folder_gives_its_training_and_its_validation_data() {
    let (one, two) = (case("one"), case("two"));
    let folder = Scratch::of("llama/tied")
        .write("Train.jsonl", one["record"].to_string())
        .write("valid.jsonl", two["record"].to_string());
    let out = tempfile::tempdir().unwrap();
    let flags = ["--model", folder.path(), "--data", folder.path(), "--backend", "cpu", "--dtype", "f32"];
    let report = run_json(&[&["finetune", "--steps", "1", "--out", &text(&out)], &flags[..]].concat());
    let evaluation = run_json(&[&["evaluate", "--max-tokens", "1"], &flags[..]].concat());
    let [got, expected] = [
        [&report["losses"][0], &report["validation_losses"][0]["loss"], &evaluation["loss"]],
        [&one["loss"], &two["loss"], &two["loss"]],
    ]
    .map(|losses| losses.map(|loss| loss.as_f64().unwrap() as f32));
    assert_near(&got, &expected, 1e-5, "a folder");

    let twice = folder.write("train.csv", "text\na");
    assert!(Dataset::read(twice.path()).unwrap_err().to_string().contains("both Train.jsonl and train.csv"));
    assert!(Dataset::read(&out).unwrap_err().to_string().contains("no train.jsonl"));
}
