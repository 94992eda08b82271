//! Finds what is wrong with a `tokenizer.json`, where `tokenizers` would panic on it and not say.
//!
//! A panic cannot be caught in wasm, so these checks come before the library sees the file.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use tokenizers::utils::SysRegex;

use crate::base::{Error, Result};
use crate::formats::{TextFile, parse_json};

/// What a fault is, in words.
type Check = Result<(), String>;

#[derive(Deserialize)]
struct Definition<'a> {
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(default)]
    decoder: Value,
    #[serde(borrow)]
    model: Option<Model<'a>>,
}

#[derive(Deserialize)]
struct Model<'a> {
    continuing_subword_prefix: Option<String>,
    #[serde(borrow)]
    vocab: Option<&'a RawValue>,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Pair(String, String),
    Line(String),
}

pub(super) fn check(file: &TextFile) -> Result<()> {
    let definition: Definition = parse_json(file)?;
    let checks = [
        ("normalizer", steps(&definition.normalizer, "normalizers").into_iter().try_for_each(normalizer)),
        (
            "pre_tokenizer",
            steps(&definition.pre_tokenizer, "pretokenizers").into_iter().try_for_each(splitter),
        ),
        ("post_processor", post_processors(&steps(&definition.post_processor, "processors"))),
        ("decoder", steps(&definition.decoder, "decoders").into_iter().try_for_each(decoder)),
        ("model", definition.model.as_ref().map_or(Ok(()), merges)),
    ];
    for (part, check) in checks {
        check.map_err(|cause| Error::format(&file.name, format!("invalid {part}: {cause}")))?;
    }
    Ok(())
}

/// A part's steps in order, out of any sequences, which list theirs under `key`.
fn steps<'a>(part: &'a Value, key: &str) -> Vec<&'a Value> {
    match part[key].as_array() {
        Some(inner) => inner.iter().flat_map(|step| steps(step, key)).collect(),
        None => vec![part],
    }
}

fn normalizer(step: &Value) -> Check {
    if step["type"] == "Precompiled" || step.get("precompiled_charsmap").is_some() {
        let map = step["precompiled_charsmap"].as_str().and_then(|map| BASE64_STANDARD.decode(map).ok());
        map.as_deref().and_then(character_map).ok_or("the character map of Precompiled is damaged")?;
    }
    if step["prepend"] == "" {
        return Err("Prepend has nothing to prepend".into());
    }
    let pattern = &step["pattern"];
    let regex = pattern["Regex"].as_str().and_then(|regex| SysRegex::new(regex).ok());
    // What is put before a text's first character has no place in the original, which later steps look up.
    let matches_nothing = |regex: SysRegex| {
        let texts = (0..128).map(|byte| format!("{}a ", char::from(byte)));
        texts.chain(["é".into()]).any(|text| regex.find_iter(&text).next() == Some((0, 0)))
    };
    if step["content"] != "" && (pattern["String"] == "" || regex.is_some_and(matches_nothing)) {
        return Err("the pattern of Replace matches an empty text".into());
    }
    Ok(())
}

/// Walks SentencePiece's double-array trie. `None` if a search could leave it, or the replacements after it.
fn character_map(map: &[u8]) -> Option<()> {
    let (size, rest) = map.split_first_chunk()?;
    let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize / 4 * 4)?;
    let replacements = str::from_utf8(replacements).ok()?;
    let units: Vec<_> = trie.as_chunks().0.iter().map(|&unit| u32::from_le_bytes(unit)).collect();
    let offset = |unit: u32| ((unit >> 10) << ((unit & 0x200) >> 6)) as usize;
    let mut pending = vec![offset(*units.first()?)];
    let mut seen = vec![false; units.len()];
    while let Some(node) = pending.pop() {
        for byte in 1..=255 {
            let unit = *units.get(node ^ byte)?;
            if unit & 0x8000_00FF != byte as u32 || std::mem::replace(&mut seen[node ^ byte], true) {
                continue;
            }
            let child = node ^ byte ^ offset(unit);
            if unit & 0x100 != 0 {
                replacements.get((units.get(child)? & 0x7FFF_FFFF) as usize..)?;
            }
            pending.push(child);
        }
    }
    Some(())
}

fn splitter(step: &Value) -> Check {
    if step["length"] == 0 {
        return Err("FixedLength has a length of 0".into());
    }
    Ok(())
}

fn post_processors(steps: &[&Value]) -> Check {
    let mut templates = 0;
    for step in steps {
        let Some(pieces) = step["single"].as_array() else { continue };
        templates += 1;
        for name in pieces.iter().filter_map(|piece| piece["SpecialToken"]["id"].as_str()) {
            if step["special_tokens"].get(name).is_none() {
                return Err(format!("TemplateProcessing names the token {name:?}, and does not define it"));
            }
        }
        if pieces.iter().filter_map(|piece| piece["Sequence"]["id"].as_str()).ne(["A"]) {
            return Err("TemplateProcessing does not hold a single text once".into());
        }
    }
    if templates > 1 {
        return Err("there is more than one TemplateProcessing".into());
    }
    Ok(())
}

fn decoder(step: &Value) -> Check {
    // It reads before the start of a token that is shorter than that.
    if step["stop"].as_u64().is_some_and(|stop| stop > 0) {
        return Err("Strip is not supported at the end of a token".into());
    }
    Ok(())
}

/// Each merge has to give a token. What does not parse here is left for `tokenizers` to report.
fn merges(model: &Model) -> Check {
    let Some((vocab, merges)) = model.vocab.zip(model.merges) else { return Ok(()) };
    let Ok(vocab) = serde_json::from_str::<HashMap<String, IgnoredAny>>(vocab.get()) else { return Ok(()) };
    let Ok(merges) = serde_json::from_str::<Vec<Merge>>(merges.get()) else { return Ok(()) };
    let prefix = model.continuing_subword_prefix.as_ref().map_or(0, String::len);
    for merge in &merges {
        let (left, right) = match merge {
            Merge::Pair(left, right) => (left.as_str(), right.as_str()),
            Merge::Line(line) if line.starts_with("#version") => continue,
            Merge::Line(line) => line.split_once(' ').unwrap_or((line, "")),
        };
        if right.get(prefix..).is_none_or(|right| !vocab.contains_key(&[left, right].concat())) {
            return Err(format!("the merge of {left:?} and {right:?} is not in the vocabulary"));
        }
    }
    Ok(())
}
