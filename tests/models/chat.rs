//! The flags that shape a prompt or an answer, and the commands of a chat.

use super::*;

fn command(name: &str, model: &Scratch, flags: &[&str]) -> Command {
    let mut command = brainfloat(&[name, "--model", model.path(), "--backend", "cpu", "--json"]);
    command.args(flags).current_dir(model.path());
    command
}

/// The ids that each turn of a chat started from.
fn prompts(model: &Scratch, flags: &[&str], typed: &str) -> Vec<Value> {
    let report = json_of(run_with_stdin(command("chat", model, flags).args(["--max-tokens", "3"]), typed));
    report["turns"].as_array().unwrap().iter().map(|turn| turn["prompt_tokens"].clone()).collect()
}

#[test]
fn commands_set_clear_save_and_load_a_conversation() {
    let model = Scratch::of("llama/tied");
    let plain = prompts(&model, &["--system", "Be brief."], "One\nTwo\n");
    let typed = "Other\n/clear\n/help\n/system Be brief.\nOne\n/save a.json\n/save a.json\n/bye\nNever\n";
    assert_eq!(prompts(&model, &[], typed)[1..], plain[..1]);
    assert_eq!(prompts(&model, &[], "/load a.json\r\nTwo\r\n"), plain[1..]);

    let before = read_json(model.0.path().join("config.json"));
    for (typed, cause) in [("/save config.json", "name a new file"), ("/load config.json", "messages")] {
        let output = run_with_stdin(&mut command("chat", &model, &[]), typed);
        assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(cause));
    }
    assert_eq!(read_json(model.0.path().join("config.json")), before);
}

#[test]
fn quotes_and_attachments_make_one_message() {
    let model = Scratch::of("llama/tied").write("note.txt", "\u{FEFF}One\r\n/bye\r\n");
    let generated = |flags: &[&str]| {
        json_of(command("generate", &model, flags).args(["--max-tokens", "1"]).output().unwrap())["prompt_tokens"].take()
    };
    let wanted = generated(&["One\n/bye\n\nWhy?"]);
    assert_eq!(generated(&["--attach", "note.txt", "Why?"]), wanted);
    assert_eq!(prompts(&model, &["--attach", "note.txt"], "Why?\n")[0], wanted);
    assert_eq!(prompts(&model, &[], "\"\"\"One\n/bye\n\nWhy?\"\"\"\n"), [wanted]);
    let model = model.write("empty.txt", "\n");
    for (file, cause) in [("absent.txt", "absent.txt"), ("empty.txt", "empty.txt: it is empty")] {
        assert_fails(&mut command("generate", &model, &["--attach", file, "Why?"]), &[cause]);
    }
}

#[test]
fn a_schema_and_the_templates_variables_are_followed() {
    let template = "{{ greeting }}{{ messages[0].content }}{{ 'No.' if enable_thinking is false }}";
    let model = Scratch::of("llama/tied")
        .write("chat_template.jinja", template)
        .write("schema.json", "\u{FEFF}{\"enum\": [[1, 2]]}\r\n");
    let generated = |flags: &[&str]| json_of(command("generate", &model, flags).output().unwrap());
    let answer =
        generated(&["--schema", "schema.json", "--template-var", "greeting=\"Hi. \"", "--think", "off", "A"]);
    assert_eq!(
        serde_json::from_str::<Value>(answer["text"].as_str().unwrap()).unwrap(),
        serde_json::json!([1, 2])
    );
    assert_eq!(
        answer["prompt_tokens"],
        generated(&["--raw", "--max-tokens", "1", "Hi. ANo."])["prompt_tokens"]
    );
    assert_fails(&mut command("generate", &model, &["--schema", "chat_template.jinja", "A"]), &["not JSON"]);
}

#[test]
fn a_tokenizer_by_itself_gives_transformers_ids() {
    let (chat, folder) = (read_json(fixture("llama/tied/chat.json")), Scratch::of("llama/tied"));
    let folder = folder.remove("model.safetensors").remove("config.json");
    let tokenizer = block_on(brainfloat::Tokenizer::load(folder.path(), None)).unwrap();
    let asked = [brainfloat::Message::user(chat["prompt"].as_str().unwrap())];
    assert_eq!(tokenizer.encode_chat(&asked).unwrap(), ids_of(&chat["prompt_tokens"]));
    assert_eq!(tokenizer.decode(&ids_of(&chat["tokens"])).unwrap(), chat["text"]);
    assert_eq!(tokenizer.decode(&tokenizer.encode("héllo").unwrap()).unwrap(), "héllo");
    let absent = block_on(brainfloat::Tokenizer::load(folder.remove("tokenizer.json").path(), None));
    assert!(absent.unwrap_err().to_string().contains("tokenizer.json"));
}
