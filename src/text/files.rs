//! The files in which transformers keeps a tokenizer.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::base::Result;
use crate::formats::{TextFile, parse_config};
use crate::sources::Source;

pub(super) const DEFINITION: &str = "tokenizer.json";
pub(super) const CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";

/// Those of a folder's tokenizer files that exist. Clones are cheap.
#[derive(Clone, Default)]
pub(crate) struct TokenizerFiles(BTreeMap<&'static str, Arc<TextFile>>);

/// A chat template's source, and how messages name the file that holds it.
pub(super) struct TemplateSource {
    pub file: String,
    pub default: Option<String>,
    /// For a conversation that offers tools, where the model has a template of its own for that.
    pub tool_use: Option<String>,
}

impl TokenizerFiles {
    pub const NAMES: [&str; 4] = [DEFINITION, CONFIG, SPECIAL_TOKENS, TEMPLATE];

    /// A model's files. Without `tokenizer.json` there are none.
    pub async fn of_model(source: &dyn Source) -> Result<Self> {
        let mut files = Self::default();
        for name in Self::NAMES {
            if name == SPECIAL_TOKENS && files.config()?.contains_key("added_tokens_decoder") {
                continue;
            }
            match source.open(name).await? {
                Some(file) => _ = files.0.insert(name, TextFile::read(&*file).await?.into()),
                None if name == DEFINITION => break,
                None => {}
            }
        }
        Ok(files)
    }

    /// An adapter's files. It may have any of them.
    pub async fn of_adapter(source: &dyn Source) -> Result<Self> {
        let mut files = Self::default();
        for name in Self::NAMES {
            if let Some(file) = source.open_if_known(name).await? {
                files.0.insert(name, TextFile::read(&*file).await?.into());
            }
        }
        Ok(files)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `tokenizer.json` is among them.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn has_vocabulary(&self) -> bool {
        self.definition().is_some()
    }

    /// Each file's name within its folder, and its text.
    pub fn texts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(name, file)| (*name, &*file.text))
    }

    /// An adapter's files, with those of its `base` for what they do not say.
    pub fn over(&self, base: &Self) -> Result<Self> {
        let mut files = base.clone();
        if self.0.contains_key(CONFIG) {
            files.0.remove(SPECIAL_TOKENS);
        }
        files.0.extend(self.0.clone());
        // A template may be in either of two files, so the one that counts becomes the one that is read first.
        let own = self.template()?;
        if own.default.is_some() {
            files.0.retain(|name, _| *name != TEMPLATE || self.0.contains_key(name));
        } else if let TemplateSource { file, default: Some(text), .. } = base.template()?
            && self.0.contains_key(CONFIG)
        {
            files.0.insert(TEMPLATE, TextFile { name: file, text }.into());
        }
        Ok(files)
    }

    pub(super) fn definition(&self) -> Option<&TextFile> {
        self.0.get(DEFINITION).map(Arc::as_ref)
    }

    /// The settings, with the special tokens that older checkpoints keep in a file of their own.
    pub(super) fn config(&self) -> Result<Map<String, Value>> {
        let parse = |name| self.0.get(name).map_or(Ok(Map::new()), |file| parse_config(file));
        let mut config = parse(CONFIG)?;
        if !config.contains_key("added_tokens_decoder") {
            config.extend(parse(SPECIAL_TOKENS)?);
        }
        Ok(config)
    }

    pub(super) fn template(&self) -> Result<TemplateSource> {
        if let Some(file) = self.0.get(TEMPLATE) {
            let default = Some(file.text.clone());
            return Ok(TemplateSource { file: file.name.clone(), default, tool_use: None });
        }
        let config = self.config()?;
        // The config holds one template, or a list of named ones.
        let named = |name: &str| match config.get("chat_template")? {
            Value::Array(list) => list.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
            only => only.as_str().filter(|_| name == "default"),
        };
        let file = match (self.0.get(CONFIG), self.definition()) {
            (Some(config), _) => config.name.clone(),
            (None, Some(definition)) => definition.name.replace(DEFINITION, CONFIG),
            (None, None) => CONFIG.to_owned(),
        };
        Ok(TemplateSource {
            file,
            default: named("default").map(String::from),
            tool_use: named("tool_use").map(String::from),
        })
    }
}
