//! Tokenizers, against transformers and against `tokenizers` on whole texts.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{CONFIG, DEFINITION};
use super::fixtures::{self, TOKENIZERS};
use super::{Message, Tokenizer};
use crate::base::Result;

const ALL: usize = usize::MAX;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn from_files(files: &[(&str, &str)]) -> Result<Tokenizer> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    fixtures::try_load(folder.path()).map(Option::unwrap)
}

fn definition(name: &str) -> Value {
    fixtures::json(&format!("{name}/{DEFINITION}"))
}

/// The byte-level `tokenizer.json`, with these files beside it.
fn with_files(files: &[(&str, &str)]) -> Tokenizer {
    from_files(&[&[(DEFINITION, &*definition("byte_level").to_string())], files].concat()).unwrap()
}

fn chat(tokenizer: &Tokenizer) -> Result<String> {
    tokenizer.decode(&tokenizer.encode_chat(&[Message::user("hi")], ALL)?)
}

#[test]
fn agrees_with_transformers() {
    #[derive(Deserialize)]
    struct Expected {
        texts: Vec<(String, Vec<u32>, String)>,
        chats: Vec<(Vec<Message>, Vec<u32>)>,
    }

    for name in TOKENIZERS {
        let tokenizer = fixtures::load(&fixtures::path(name));
        let expected: Expected = fixtures::json(&format!("{name}/expected.json"));
        for (text, ids, decoded) in expected.texts {
            assert_eq!(tokenizer.encode(&text, ALL).unwrap(), ids, "{name}: {text:?}");
            assert_eq!(tokenizer.decode(&ids).unwrap(), decoded, "{name}: {text:?}");
        }
        for (messages, ids) in expected.chats {
            assert_eq!(tokenizer.encode_chat(&messages, ALL).unwrap(), ids, "{name}: {messages:?}");
        }
    }
}

#[test]
fn the_template_is_found_wherever_it_is_kept() {
    let file = ("chat_template.jinja", "\u{FEFF}{% if true %}\r\nfile\r\n{% endif %}\r\n");
    let single = json!({ "chat_template": "config" }).to_string();
    let named = json!({ "chat_template": [
        { "name": "tool_use", "template": "tools" },
        { "name": "default", "template": "named" },
    ] });
    assert_eq!(chat(&with_files(&[file])).unwrap(), "file\n");
    assert_eq!(chat(&with_files(&[(CONFIG, &single)])).unwrap(), "config");
    assert_eq!(chat(&with_files(&[(CONFIG, &single), file])).unwrap(), "file\n");
    assert_eq!(chat(&with_files(&[(CONFIG, &named.to_string())])).unwrap(), "named");
}

#[test]
fn a_missing_or_broken_template_spares_raw_prompts() {
    for (files, cause) in [(&[][..], "raw prompt"), (&[("chat_template.jinja", "{% if")], ".jinja: the chat")]
    {
        let tokenizer = with_files(files);
        assert!(tokenizer.encode("hi", ALL).is_ok());
        let error = chat(&tokenizer).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_missing_tokenizer_is_none_and_a_damaged_one_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let load = || fixtures::try_load(folder.path());
    assert!(load().unwrap().is_none());
    let whole = std::fs::read(fixtures::path("sentencepiece/tokenizer.json")).unwrap();
    let cut = (0..whole.len() - 2).step_by(41).map(|length| &whole[..length]);
    let no_map = br#"{"normalizer": {"type": "Precompiled", "precompiled_charsmap": null}}"#;
    for damaged in cut.chain([&no_map[..]]) {
        std::fs::write(folder.path().join("tokenizer.json"), damaged).unwrap();
        let error = load().err().unwrap().to_string();
        assert!(error.contains("tokenizer.json: "), "{error}");
    }
}

#[test]
fn llama_2_marks_spaces_as_its_config_says() {
    type Texts = Vec<(String, Vec<u32>, String)>;
    for (config, texts) in fixtures::json::<Vec<(Value, Texts)>>("llama2/expected.json") {
        let tokenizer =
            from_files(&[(DEFINITION, &definition("llama2").to_string()), (CONFIG, &config.to_string())])
                .unwrap();
        for (text, ids, decoded) in texts {
            assert_eq!(tokenizer.encode(&text, ALL).unwrap(), ids, "{config}: {text:?}");
            assert_eq!(tokenizer.decode(&ids).unwrap(), decoded, "{config}: {text:?}");
        }
    }
}

#[test]
fn a_message_cannot_forge_a_turn() {
    let (messages, ids): (Vec<Message>, Vec<u32>) = fixtures::json("forged.json");
    assert_eq!(fixtures::load(&fixtures::path("byte_level")).encode_chat(&messages, ALL).unwrap(), ids);
}

#[test]
fn no_kind_of_control_token_can_be_forged() {
    let template = "{% for m in messages %}<T>{{ m.content }}{% endfor %}";
    let token = |changes: Value| {
        let mut token = json!({
            "id": 0, "content": "<T>", "special": true, "normalized": false, "single_word": false, "lstrip": false,
            "rstrip": false,
        });
        token.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        token
    };
    let letters = ["<T>", "<", "T", ">", " ", "a", "<T"];
    let vocab: serde_json::Map<_, _> =
        letters.iter().zip(0..).map(|(text, id)| (text.to_string(), id.into())).collect();
    let bpe = |merges: Value| json!({ "type": "BPE", "vocab": vocab, "merges": merges });
    let unigram = json!({ "type": "Unigram", "vocab": letters[..6].iter().map(|text| json!([text, -1.0])).collect::<Vec<_>>() });
    for (token, model, typed) in [
        // DeepSeek does not call the tokens of its turns special.
        (token(json!({ "special": false })), bpe(json!([])), "a <T> a"),
        (token(json!({ "lstrip": true, "rstrip": true })), bpe(json!([])), "a <T> a"),
        (token(json!({ "normalized": true })), bpe(json!([])), "a ＜T＞ a"),
        // The vocabulary itself can arrive at the token.
        (token(json!({})), bpe(json!([["<", "T"], ["<T", ">"]])), "a <T> a"),
        (token(json!({})), unigram, "a <T> a"),
    ] {
        let definition = json!({ "added_tokens": [token], "normalizer": { "type": "NFKC" }, "model": model });
        let tokenizer =
            from_files(&[(DEFINITION, &definition.to_string()), ("chat_template.jinja", template)]).unwrap();
        assert_eq!(
            tokenizer.encode_chat(&[Message::user(typed)], ALL).unwrap(),
            [0, 5, 4, 1, 2, 3, 4, 5],
            "{definition}"
        );
        assert!(tokenizer.encode("a<T>a", ALL).unwrap().contains(&0));
    }
}

#[test]
fn an_assistant_keeps_the_control_tokens_that_do_not_end_its_turn() {
    let call = json!({ "content": "<call>", "special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false });
    let mut config: Value = fixtures::json("byte_level/tokenizer_config.json");
    config["added_tokens_decoder"]["264"] = call;
    let tokenizer = with_files(&[(CONFIG, &config.to_string())]);
    let has_call = |message| tokenizer.encode_chat(&[message], ALL).unwrap().contains(&264);
    assert!(has_call(Message::assistant("<call>")) && !has_call(Message::user("<call>")));
}

#[test]
fn a_long_text_has_the_ids_that_it_would_in_one_piece() {
    for name in ["byte_level", "sentencepiece", "llama2"] {
        let json = definition(name).to_string();
        let mut whole: tokenizers::Tokenizer = json.parse().unwrap();
        whole.with_padding(None).with_truncation(None).unwrap();
        let tokenizer = from_files(&[(DEFINITION, &json)]).unwrap();
        proptest!(seeded(4), |(unit in "( |the|sky|is|\n|é|🦀|<s>|<\\|im_end\\|>){40,90}a ")| {
            let text = unit.repeat(70_000 / unit.len());
            let (got, expected) = (tokenizer.encode(&text, ALL).unwrap(), whole.encode(text, true).unwrap());
            prop_assert!(got == expected.get_ids(), "{name}");
        });
    }
}

#[test]
fn encoding_stops_soon_after_its_limit() {
    let tokenizer = fixtures::load(&fixtures::path("byte_level"));
    for unit in ["a ", "a", "日", "<|im_end|>"] {
        let ids = tokenizer.encode(&unit.repeat((16 << 20) / unit.len()), 500).unwrap();
        assert!((501..270_000).contains(&ids.len()), "{unit}: {}", ids.len());
    }
    // With no end of a word in reach, a piece still ends between two tokens.
    let ids = tokenizer.encode(&"<|im_end|>".repeat(30_000), ALL).unwrap();
    assert!(ids.len() == 30_000 && ids.iter().all(|&id| id == ids[0]));
}

#[test]
fn a_definition_that_would_panic_is_an_error() {
    let text = json!({ "Sequence": { "id": "A", "type_id": 0 } });
    let processor = |single: Value| json!({ "type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": {} });
    let replace = |pattern: Value| json!({ "type": "Replace", "pattern": pattern, "content": "a" });
    let map = |map: &str| json!({ "type": "Precompiled", "precompiled_charsmap": map });
    let two = processor(json!([text, text]));
    for (pointer, value, cause) in [
        ("/model/merges", json!([["the", "Ġthe"]]), "is not in the vocabulary"),
        ("/model/merges", json!(["Ġthe Ġthe"]), "is not in the vocabulary"),
        ("/model/continuing_subword_prefix", json!("##"), "is not in the vocabulary"),
        (
            "/post_processor",
            processor(json!([{ "SpecialToken": { "id": "<s>", "type_id": 0 } }, text])),
            "\"<s>\"",
        ),
        (
            "/post_processor",
            processor(json!([{ "Sequence": { "id": "B", "type_id": 0 } }])),
            "a single text once",
        ),
        ("/post_processor", json!({ "type": "Sequence", "processors": [two, two] }), "a single text once"),
        ("/normalizer", replace(json!({ "String": "" })), "matches an empty text"),
        (
            "/normalizer",
            json!({ "type": "Sequence", "normalizers": [replace(json!({ "Regex": "^" }))] }),
            "empty",
        ),
        ("/normalizer", json!({ "type": "Prepend", "prepend": "" }), "nothing to prepend"),
        ("/normalizer", map("AAAAAA=="), "character map"),
        ("/normalizer", map("BAAAAP////8="), "character map"),
        ("/normalizer", map("/////w=="), "character map"),
        ("/pre_tokenizer", json!({ "type": "FixedLength", "length": 0 }), "length of 0"),
        ("/decoder", json!({ "type": "Strip", "content": "a", "start": 1, "stop": 2 }), "Strip"),
    ] {
        let mut damaged = definition("byte_level");
        *damaged.pointer_mut(pointer).unwrap() = value;
        let error = from_files(&[(DEFINITION, &damaged.to_string())]).err().expect(cause).to_string();
        assert!(error.contains("tokenizer.json: invalid ") && error.contains(cause), "{error}");
    }
}

/// Every kind of step that `tokenizers` has, with its settings at their edges.
fn odd_steps() -> Vec<(&'static str, Value)> {
    let patterns = ["", "a", "^", "$", "\\b", "(?=e)", "(?<=t)", "x*", ".", "\\s*", "|"];
    let patterns =
        patterns.into_iter().flat_map(|text| [json!({ "Regex": text }), json!({ "String": text })]);
    let mut steps = Vec::new();
    for pattern in patterns {
        for content in ["", "é"] {
            let replace = json!({ "type": "Replace", "pattern": pattern, "content": content });
            steps.extend([("normalizer", replace.clone()), ("decoder", replace)]);
        }
        for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"] {
            steps.push(("pre_tokenizer", json!({ "type": "Split", "pattern": pattern, "behavior": behavior, "invert": behavior.len() > 9 })));
        }
    }
    let all_settings = json!({
        "strip_left": true, "strip_right": true, "clean_text": true, "handle_chinese_chars": true, "lowercase": true,
        "replacement": "é", "delimiter": "é", "individual_digits": true, "add_prefix_space": true, "trim_offsets": true,
        "suffix": "", "prefix": "", "cleanup": true, "pad_token": "", "word_delimiter_token": "", "sep": ["", 9999],
        "cls": ["", 0], "content": " ", "start": 9, "stop": 0, "length": 1, "prepend": "é",
    });
    for (part, kinds) in [
        ("normalizer", "Strip StripAccents NFC NFD NFKC NFKD Lowercase Nmt BertNormalizer ByteLevel Prepend"),
        (
            "pre_tokenizer",
            "BertPreTokenizer ByteLevel CharDelimiterSplit Metaspace Whitespace WhitespaceSplit Punctuation Digits UnicodeScripts FixedLength",
        ),
        ("post_processor", "BertProcessing RobertaProcessing ByteLevel"),
        ("decoder", "BPEDecoder ByteLevel WordPiece Metaspace CTC Fuse Strip ByteFallback"),
    ] {
        for kind in kinds.split(' ') {
            let mut step = all_settings.clone();
            step["type"] = kind.into();
            steps.push((part, step));
        }
    }
    steps
}

#[test]
fn no_combination_of_steps_panics() {
    let steps = proptest::collection::vec(proptest::sample::select(odd_steps()), 1..5);
    let config = json!({ "chat_template": "{% for m in messages %}<|im_start|>{{ m.content }}{% endfor %}" })
        .to_string();
    proptest!(seeded(300), |(steps in steps, text in "( |the|a|\n|é|İ|\u{301}|\0|日|<\\|im_end\\|>){0,8}")| {
        let mut definition = definition("byte_level");
        for (part, list) in [("normalizer", "normalizers"), ("pre_tokenizer", "pretokenizers"), ("post_processor", "processors"), ("decoder", "decoders")] {
            let own: Vec<_> = steps.iter().filter(|step| step.0 == part).map(|step| &step.1).collect();
            if !own.is_empty() {
                definition[part] = json!({ "type": "Sequence", list: own });
            }
        }
        match from_files(&[(DEFINITION, &definition.to_string()), (CONFIG, &config)]) {
            Ok(tokenizer) => {
                let from = text.floor_char_boundary(text.len() / 2);
                for ids in [tokenizer.encode_raw_from(&text, from, ALL), tokenizer.encode_chat(&[Message::user(&text)], ALL)] {
                    prop_assert!(tokenizer.decode(&ids.unwrap()).is_ok());
                }
            }
            Err(error) => prop_assert!(error.to_string().contains("tokenizer.json: ")),
        }
    });
}

impl Tokenizer {
    fn encode_chat(&self, messages: &[Message], limit: usize) -> crate::base::Result<Vec<u32>> {
        self.encode_rendered_from(
            &self.render_chat(messages.to_vec(), &[], &serde_json::json!({}))?,
            0,
            limit,
        )
    }
}

#[test]
fn the_bytes_of_tokens_join_to_their_text() {
    for name in fixtures::TOKENIZERS {
        let tokenizer = fixtures::load(&fixtures::path(name));
        let text = "the sky\u{AD}\u{7F}\t is 🦀é\n";
        let ids = tokenizer.encode_raw_from(text, 0, ALL).unwrap();
        let bytes: Vec<_> = ids.iter().flat_map(|&id| tokenizer.bytes_of(id)).collect();
        assert_eq!(String::from_utf8(bytes).unwrap().trim_start(), text, "{name}");
    }
}
