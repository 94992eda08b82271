//! `embed` and `rerank`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Instant;

use crate::cli::input::read_file_or_stdin;
use crate::cli::report::print_model_report;
use crate::cli::shared::Shared;
use crate::cli::terminal::{bar, print_json, print_table, tell};
use crate::cli::{Failure, Outcome, output};
use crate::{DType, EmbedOptions, Embeddings, Error, Model, Ranking, TensorWriter};

const EMBEDDING_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const RERANKING_MODEL: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";

#[derive(clap::Args)]
#[command(after_help = format!("The default model is {EMBEDDING_MODEL}.

Examples:
  brainfloat embed \"A cat sleeps.\" \"A kitten naps.\"
  brainfloat embed --input sentences.txt --out vectors.npy"))]
pub struct Embed {
    #[command(flatten)]
    texts: TextArgs,
    /// Write the vectors, f32 [texts, width], to this .npy or .safetensors file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(after_help = format!("The default model is {RERANKING_MODEL}.

Example:
  brainfloat rerank \"How do tides work?\" --input passages.txt"))]
pub struct Rerank {
    /// What the texts are measured against
    query: String,
    #[command(flatten)]
    texts: TextArgs,
}

#[derive(clap::Args)]
struct TextArgs {
    /// The texts. Without any, they are the lines of --input or of what is piped in
    #[arg(value_name = "TEXT")]
    texts: Vec<String>,
    /// A file with a text on each line that is not blank; - for stdin
    #[arg(long, value_name = "FILE", conflicts_with = "texts")]
    input: Option<PathBuf>,
    /// Which of the model's own prompts goes in front, such as query
    #[arg(long, value_name = "NAME")]
    prompt_name: Option<String>,
    /// Cut a text that is too long for the model, which is otherwise an error
    #[arg(long)]
    truncate: bool,
}

#[derive(serde::Serialize)]
struct Timed {
    #[serde(flatten)]
    found: Embeddings,
    texts_per_s: f64,
}

struct Texts {
    texts: Vec<String>,
    /// Where they are from a file: its name, and each one's line.
    lines: Option<(String, Vec<usize>)>,
    options: EmbedOptions,
}

impl TextArgs {
    fn read(&self) -> Outcome<Texts> {
        let options = EmbedOptions::default().prompt_name(self.prompt_name.clone()).truncate(self.truncate);
        if !self.texts.is_empty() {
            return Ok(Texts { texts: self.texts.clone(), lines: None, options });
        }
        if self.input.is_none() && std::io::stdin().is_terminal() {
            return Err(Failure::Usage("give texts, as arguments, with --input or on stdin".into()));
        }
        let (name, content) = read_file_or_stdin(self.input.as_deref().unwrap_or("-".as_ref()))?;
        let numbered = (1..).zip(content.split(['\n', '\r']).map(str::trim));
        let (lines, texts): (Vec<_>, Vec<_>) =
            numbered.filter(|(_, text)| !text.is_empty()).map(|(line, text)| (line, text.to_owned())).unzip();
        if texts.is_empty() {
            return Err(Failure::Error(format!("{name}: there are no texts")));
        }
        Ok(Texts { texts, lines: Some((name, lines)), options })
    }
}

impl Texts {
    async fn run(&self, model: &Model, query: Option<&str>) -> Outcome<Embeddings> {
        let mut embedder =
            model.embedder(query, &self.texts, &self.options).map_err(|error| self.blame(error))?;
        let progress = bar("reading {wide_bar} {pos}/{len} {eta}", self.texts.len() as u64);
        while let Some(done) = embedder.next().await? {
            progress.set_position(done as u64);
        }
        drop(progress);
        let found = embedder.finish().await?;
        if found.truncated > 0 {
            tell("note", &format!("{} of {} texts were cut", found.truncated, self.texts.len()));
        }
        Ok(found)
    }

    /// Names a text as the user gave it.
    fn blame(&self, error: Error) -> Failure {
        let Error::Text { index, cause, .. } = error else { return error.into() };
        let cause = cause.replace("`truncate`", "--truncate");
        Failure::Error(match &self.lines {
            Some((name, lines)) => format!("{name}: line {} {cause}", lines[index]),
            None => format!("text {} {cause}", index + 1),
        })
    }
}

impl Embed {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let texts = self.texts.read()?;
        let model = shared.model_or(EMBEDDING_MODEL).await?;
        // The file is started before the work, so that a bad name costs none.
        let mut file = None;
        if let Some(out) = &self.out {
            output::refuse_input("--out", out, self.texts.input.as_deref(), &model)?;
            let shape = [texts.texts.len(), model.embedding_size().unwrap_or(0)];
            file = Some(TensorWriter::create(out, "embeddings", &shape, DType::F32)?);
        }
        let start = Instant::now();
        let found = texts.run(&model, None).await?;
        let texts_per_s = texts.texts.len() as f64 / start.elapsed().as_secs_f64();
        if let Some(mut file) = file {
            found.embeddings.iter().try_for_each(|vector| file.write(vector))?;
            file.finish()?;
        }
        if shared.json {
            return print_model_report(&model, Timed { found, texts_per_s });
        }
        if self.out.is_none() {
            for vector in &found.embeddings {
                print_json(vector)?;
            }
        }
        Ok(())
    }
}

impl Rerank {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let texts = self.texts.read()?;
        let model = shared.model_or(RERANKING_MODEL).await?;
        let ranking = Ranking::from(texts.run(&model, Some(&self.query)).await?);
        if shared.json {
            return print_model_report(&model, &ranking);
        }
        let mut ranked: Vec<_> = ranking.scores.iter().zip(texts.texts).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(a.0));
        print_table(
            &["score", "text"],
            2,
            ranked.into_iter().map(|(score, text)| vec![format!("{score:.4}"), text]),
        )
    }
}
