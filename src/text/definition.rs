//! Builds a tokenizer from `tokenizer.json` and its config, as transformers does.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers::decoders::{byte_fallback::ByteFallback, fuse::Fuse, sequence::Sequence};
use tokenizers::normalizers::{BertNormalizer, Replace};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, Tokenizer, pre_tokenizers};

use super::faults;
use crate::base::{Error, Result};
use crate::formats::{TextFile, parse_json};

/// With `by_class`, the config's `tokenizer_class` has its say.
pub(super) fn build(file: &TextFile, config: &Map<String, Value>, by_class: bool) -> Result<Tokenizer> {
    faults::check(file)?;
    let invalid = |error| Error::format(&file.name, error);
    let mut tokenizer: Tokenizer = parse_json(file)?;
    // These are left over from training, and would silently cut or pad a prompt.
    tokenizer.with_padding(None).with_truncation(None).map_err(invalid)?;
    if by_class && is_of_llama_2(&tokenizer, config) {
        mark_spaces_as_llama_2(&mut tokenizer, config).map_err(invalid)?;
    }
    if by_class {
        apply_encoder_class(&mut tokenizer, config).map_err(invalid)?;
    }
    add_tokens(&mut tokenizer, config).map_err(invalid)?;
    Ok(tokenizer)
}

/// `bos_token` and its like, each saved as a string or as an object with `content`.
pub(super) fn special_tokens(config: &Map<String, Value>) -> BTreeMap<String, String> {
    let extra = config.get("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
    let named = config.iter().filter(|(name, _)| name.ends_with("_token")).chain(extra);
    let content = |token: &Value| Some(token.get("content").unwrap_or(token).as_str()?.to_owned());
    named.filter_map(|(name, token)| Some((name.clone(), content(token)?))).collect()
}

/// Some byte-level tokenizers name Llama 2's class too, and have no byte fallback.
fn is_of_llama_2(tokenizer: &Tokenizer, config: &Map<String, Value>) -> bool {
    let class = config.get("tokenizer_class").and_then(Value::as_str);
    matches!(class, Some("LlamaTokenizer" | "LlamaTokenizerFast"))
        && matches!(tokenizer.get_model(), ModelWrapper::BPE(model) if model.byte_fallback)
}

/// For this class the config, and not `tokenizer.json`, says where a text gets a leading `▁`.
fn mark_spaces_as_llama_2(tokenizer: &mut Tokenizer, config: &Map<String, Value>) -> tokenizers::Result<()> {
    let flag = |key: &str| config.get(key).and_then(Value::as_bool);
    let scheme = match (flag("add_prefix_space"), flag("legacy")) {
        (Some(false), _) => PrependScheme::Never,
        (_, Some(true)) => PrependScheme::Always,
        _ => PrependScheme::First,
    };
    tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
    tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
    if scheme == PrependScheme::Never {
        let steps = vec![Replace::new("▁", " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
        tokenizer.with_decoder(Some(Sequence::new(steps)));
    }
    Ok(())
}

/// For BERT's class the config says how text is normalised, and XLM-R's always splits it at white space.
fn apply_encoder_class(tokenizer: &mut Tokenizer, config: &Map<String, Value>) -> tokenizers::Result<()> {
    let flag = |key: &str| config.get(key).and_then(Value::as_bool);
    match (
        config.get("tokenizer_class").and_then(Value::as_str).map(|class| class.trim_end_matches("Fast")),
        tokenizer.get_model(),
    ) {
        (Some("BertTokenizer" | "MPNetTokenizer"), ModelWrapper::WordPiece(_)) => {
            let [chinese, lowercase] =
                ["tokenize_chinese_chars", "do_lower_case"].map(|key| flag(key).unwrap_or(true));
            tokenizer.with_normalizer(Some(BertNormalizer::new(
                true,
                chinese,
                flag("strip_accents"),
                lowercase,
            )))?;
        }
        (Some("XLMRobertaTokenizer"), ModelWrapper::Unigram(_)) => {
            let scheme = if flag("add_prefix_space") == Some(false) {
                PrependScheme::Never
            } else {
                PrependScheme::Always
            };
            let steps = vec![WhitespaceSplit.into(), Metaspace::new('▁', scheme, true).into()];
            tokenizer.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(steps)));
        }
        _ => {}
    }
    Ok(())
}

/// Adds the tokens that the config declares and `tokenizer.json` lacks.
fn add_tokens(tokenizer: &mut Tokenizer, config: &Map<String, Value>) -> tokenizers::Result<()> {
    let declared = config.get("added_tokens_decoder").and_then(Value::as_object).into_iter().flatten();
    let by_id: BTreeMap<u32, AddedToken> =
        declared.filter_map(|(id, token)| id.parse().ok().zip(AddedToken::deserialize(token).ok())).collect();
    let named = special_tokens(config).into_values().map(|content| AddedToken::from(content, true));
    let mut known: HashSet<_> = tokenizer.get_added_vocabulary().get_vocab().keys().cloned().collect();
    let new = by_id.into_values().chain(named).filter(|token| known.insert(token.content.clone()));
    tokenizer.add_tokens(new)?;
    Ok(())
}
