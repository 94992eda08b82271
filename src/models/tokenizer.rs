//! A model's tokenizer, by itself.

use super::Config;
use crate::base::Result;
use crate::sources::Source;
use crate::text::{self, Message, TokenizerFiles};

/// Turns text into a model's ids and back, without its weights and without a device. Clones are cheap.
///
/// ```no_run
/// # pollster::block_on(async {
/// let tokenizer = brainfloat::Tokenizer::load("HuggingFaceTB/SmolLM2-135M-Instruct", None).await?;
/// assert_eq!(tokenizer.decode(&tokenizer.encode("Hello")?)?, "Hello");
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Tokenizer(text::Tokenizer);

impl Tokenizer {
    /// Loads from a folder, or else from a revision of a Hub id. It reads only the tokenizer's files and the config.
    #[cfg(not(target_arch = "wasm32"))]
    pub async fn load(model: &str, revision: Option<&str>) -> Result<Self> {
        Self::from_source(&*crate::sources::locate(model, revision, std::sync::Arc::new(|_| ()))?).await
    }

    pub(crate) async fn from_source(source: &dyn Source) -> Result<Self> {
        let files = TokenizerFiles::of_model(source).await?;
        let by_class = match source.open("config.json").await? {
            Some(file) => super::files::tokenizer_by_class(&Config::read(&*file).await?),
            None => true,
        };
        text::Tokenizer::new(files, by_class, &[])?.map(Self).ok_or_else(|| source.missing("tokenizer.json"))
    }

    /// The ids of plain text, with the start or end token that the tokenizer adds.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.0.encode(text, usize::MAX)
    }

    /// The ids of a conversation after the chat template, up to where the assistant's answer would start.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let text = self.0.render_chat(messages.to_vec(), &[], &serde_json::Map::new().into())?;
        self.0.encode_rendered_from(&text, 0, usize::MAX)
    }

    /// The text of ids, without special tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.0.decode(ids)
    }

    /// How many ids there are.
    pub fn vocabulary_size(&self) -> usize {
        self.0.len() as usize
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tokenizer({} ids)", self.vocabulary_size())
    }
}
