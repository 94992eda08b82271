//! `embed` and `rerank`, against sentence-transformers.

use brainfloat::{EmbedOptions, Error};

use super::*;

const ENCODERS: [&str; 7] = ["bert", "roberta", "xlm_roberta", "mpnet", "modernbert", "gemma", "qwen3"];
const RERANKERS: [&str; 3] = ["rank_bert", "rank_xlm_roberta", "rank_modernbert"];
/// The text that is too long for every model.
const LONG: usize = 3;

pub(super) fn input<T: serde::de::DeserializeOwned>(key: &str) -> T {
    serde_json::from_value(read_json(fixture("sentences/inputs.json"))[key].take()).unwrap()
}

fn texts() -> Vec<String> {
    input("texts")
}

fn cutting() -> EmbedOptions {
    EmbedOptions::default().truncate(true)
}

fn folder(name: &str) -> String {
    fixture("sentences").join(name).to_str().unwrap().to_owned()
}

/// Within 0.001 of the largest of the values that the fixture has as `key`.
#[track_caller]
fn assert_matches(got: &[f32], name: &str, key: &str) {
    let wanted = block_on(expected(&format!("sentences/{name}"), key).to_vec()).unwrap();
    let peak = wanted.iter().fold(0.0, |peak, value| value.abs().max(peak));
    assert!(largest_difference(got, &wanted) < 1e-3 * peak, "{name} {key}: {got:?}, not {wanted:?}");
}

#[test]
fn every_encoder_matches_sentence_transformers() {
    let hardware = open(&gpu_options().kernel("hardware".to_owned()));
    for device in devices().iter().chain([&hardware]).map(wide) {
        for name in ENCODERS {
            let model = load(&device, folder(name));
            let found = block_on(model.embed(&texts(), &cutting())).unwrap();
            assert_matches(&found.embeddings.concat(), name, "embeddings");
            assert_eq!((found.truncated, Some(found.embeddings[0].len())), (1, model.embedding_size()));
            if ["modernbert", "gemma", "qwen3"].contains(&name) {
                let found =
                    block_on(model.embed(&texts(), &cutting().prompt_name("query".to_owned()))).unwrap();
                assert_matches(&found.embeddings.concat(), name, "query");
            }
        }
        for name in RERANKERS {
            let model = load(&device, folder(name));
            let ranking = block_on(model.rerank(&input::<String>("query"), &texts(), &cutting())).unwrap();
            assert_matches(&ranking.scores, name, "scores");
        }
    }
}

#[test]
fn a_text_has_the_same_vector_in_any_batch() {
    let model = load(&wide(&devices()[1]), folder("modernbert"));
    let many: Vec<_> = texts().into_iter().cycle().take(40 * texts().len()).collect();
    let mut embedder = model.embedder(None, &many, &cutting()).unwrap();
    assert!(block_on(embedder.next()).unwrap().is_some_and(|done| done < many.len() / 2));
    let found = block_on(embedder.finish()).unwrap();
    for round in found.embeddings.chunks(texts().len()) {
        assert_matches(&round.concat(), "modernbert", "embeddings");
    }
    assert!(block_on(model.embed(&[""; 0], &cutting())).unwrap().embeddings.is_empty());
}

#[test]
fn a_text_that_is_too_long_is_named() {
    let model = load(&devices()[1], folder("bert"));
    let error = block_on(model.embed(&texts(), &EmbedOptions::default())).unwrap_err();
    assert!(matches!(error, Error::Text { index: LONG, .. }) && error.to_string().contains("48"), "{error}");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("short\r\n\r\n{}\r\n", texts()[LONG])).unwrap();
    for (words, name) in [(&["embed"][..], "bert"), (&["rerank", "why?"], "rank_bert")] {
        let mut command = brainfloat(words);
        command.args(["--backend", "cpu", "--model", &folder(name), "--input"]).arg(file.path());
        assert_fails(&mut command, &["line 3", "--truncate"]);
    }
}

#[test]
fn a_model_of_another_kind_says_what_it_does() {
    let tied = fixture("llama/tied").to_str().unwrap().to_owned();
    for (words, model, cause) in [
        (&["generate", "Hi"][..], folder("bert"), "`embed`"),
        (&["score", "--ids", "5,6"], folder("bert"), "`embed`"),
        (&["bench", "model"], folder("bert"), "`embed`"),
        (&["embed", "Hi"], folder("rank_bert"), "`rerank`"),
        (&["rerank", "Hi", "Ho"], folder("bert"), "`embed`"),
        (&["embed", "Hi"], tied, "modules.json"),
        (&["embed", "Hi", "--prompt-name", "poem"], folder("gemma"), "document, query"),
    ] {
        assert_fails(brainfloat(words).args(["--backend", "cpu", "--model", &model]), &[cause]);
    }
}

#[test]
fn the_commands_print_and_write_the_results() {
    let (model, ranker, texts) = (folder("bert"), folder("rank_bert"), texts());
    let texts: Vec<_> = texts.iter().map(String::as_str).collect();
    let flags = ["--backend", "cpu", "--truncate", "--model"];
    let report = run_json(&[&["embed"], &texts[..], &flags, &[&model]].concat());
    let vectors: Vec<Vec<f32>> = serde_json::from_value(report["embeddings"].clone()).unwrap();
    assert_matches(&vectors.concat(), "bert", "embeddings");
    assert_eq!(report["truncated"], 1);

    let saved = format!("\u{feff}{}\r\n\r\n{}\r\n", texts[0], texts[1]);
    let piped = run_with_stdin(brainfloat(&["embed"]).args(flags).arg(&model), &saved).stdout;
    let lines = String::from_utf8(piped).unwrap();
    let printed: Vec<Vec<f32>> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(largest_difference(&printed.concat(), &vectors[..2].concat()) < 1e-5);

    let out = tempfile::tempdir().unwrap();
    let path = out.path().join("vectors.npy");
    let written = run_with_stdin(brainfloat(&["embed", "--out"]).arg(&path).args(flags).arg(&model), &saved);
    assert!(written.status.success() && written.stdout.is_empty());
    let matrix = &tensors(&path)[0].1;
    assert_eq!((matrix.shape(), block_on(matrix.to_vec()).unwrap()), (&[2, 18][..], printed.concat()));
    let own = Scratch::of("sentences/roberta");
    let weights = format!("{}/model.safetensors", own.path());
    assert_fails(
        brainfloat(&["embed", "Hi", "--out", &weights]).args(flags).arg(own.path()),
        &["one of the inputs"],
    );

    let query: String = input("query");
    let rerank = [&["rerank", &query], &texts[..], &flags, &[&ranker]].concat();
    let scores: Vec<f32> = serde_json::from_value(run_json(&rerank)["scores"].take()).unwrap();
    assert_matches(&scores, "rank_bert", "scores");
    let table = String::from_utf8(brainfloat(&rerank).output().unwrap().stdout).unwrap();
    let best = scores.iter().copied().fold(f32::MIN, f32::max);
    assert!(table.lines().nth(1).unwrap().starts_with(&format!("{best:.4}")), "{table}");
}
