//! `score`.

use std::path::PathBuf;

use crate::{DType, GenerateOptions, TensorWriter};

use crate::cli::input::read_text;
use crate::cli::report::print_model_report;
use crate::cli::shared::Shared;
use crate::cli::terminal::print;
use crate::cli::{Outcome, output};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true))]
#[command(after_help = "Examples:
  brainfloat score --text article.txt
  brainfloat score --ids 1,2,3 --logits logits.safetensors")]
pub struct Score {
    /// A UTF-8 text file
    #[arg(long, value_name = "FILE", group = "input")]
    text: Option<PathBuf>,
    /// Token ids, for which no tokenizer is needed
    #[arg(long, value_name = "1,2,3", value_delimiter = ',', group = "input")]
    ids: Vec<u32>,
    /// Write `logits`, f32 [tokens, vocabulary], to this safetensors file
    #[arg(long, value_name = "OUT")]
    logits: Option<PathBuf>,
}

impl Score {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let text = self
            .text
            .as_ref()
            .map(|path| read_text(path.display(), std::fs::File::open(path)))
            .transpose()?;
        let model = shared.model().await?;
        if let Some(out) = &self.logits {
            output::refuse_input("--logits", out, self.text.as_deref(), &model)?;
        }
        let ids = match text {
            Some(text) => model.prompt_tokens(text, &GenerateOptions::default().raw(true))?,
            None => self.ids,
        };
        let score = match self.logits {
            None => model.score(&ids).await?,
            Some(path) => {
                let mut file =
                    TensorWriter::create(path, "logits", &[ids.len(), model.vocabulary_size()], DType::F32)?;
                let score = model.score_with_logits(&ids, |rows| file.write(rows)).await?;
                file.finish()?;
                score
            }
        };
        if shared.json {
            return print_model_report(&model, &score);
        }
        if score.token_count == 1 {
            return print("1 token; a perplexity needs two\n");
        }
        print(&format!("{} tokens, perplexity {:.4}\n", score.token_count, score.perplexity))
    }
}
