//! `generate`, and the flags that `chat` and `audit` share with it.

use std::io::{BufRead, IsTerminal};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use indicatif::ProgressBar;
use serde_json::Value;

use crate::cli::input::read_text;
use crate::cli::report::print_model_report;
use crate::cli::shared::{Shared, number};
use crate::cli::terminal::{bar, print, tell};
use crate::cli::{Failure, Outcome, batch};
use crate::engine::MAX_BATCH_SIZE;
use crate::{GenerateOptions, PromptProgress, StopReason};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  brainfloat generate \"Why is the sky blue?\"
  brainfloat generate --raw --temperature 0.8 --seed 1 \"Once upon a time\"
  cat report.txt | brainfloat generate \"Summarise this.\"
  brainfloat generate --attach letter.txt --schema address.json \"Who wrote this, and from where?\"
  brainfloat generate --model ./my-model --json < prompt.txt
  brainfloat generate --input prompts.jsonl > answers.jsonl")]
pub struct Generate {
    #[command(flatten)]
    prompt: PromptArgs,
    /// Answer every prompt in a file, and print a JSON object for each: JSON Lines with "prompt" or "messages", or
    /// a prompt a line; - for stdin
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    input: Option<PathBuf>,
    /// How many prompts of --input run together
    #[arg(long, value_name = "N", default_value_t = 8, requires = "input")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_BATCH_SIZE as i64))]
    batch_size: u16,
    #[command(flatten)]
    sampling: Sampling,
}

#[derive(clap::Args)]
pub struct PromptArgs {
    /// The prompt. Text that is piped in goes before it, or is the whole prompt without one or with -
    prompt: Option<String>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long)]
    pub raw: bool,
}

/// What is not given comes from the model's generation_config.json.
#[derive(clap::Args)]
pub struct Sampling {
    /// A system message
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The most tokens in an answer [default: the model's, or as many as it takes; 256 with --raw]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// 0 always takes the likeliest token [default: the model's]
    #[arg(long, value_name = "T", value_parser = number("a number from 0 on", |n| n >= 0.0))]
    temperature: Option<f64>,
    /// Sample among this many likeliest tokens; 0 for all [default: the model's, or 50]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample among the fewest tokens whose probabilities reach this [default: the model's]
    #[arg(long, value_name = "P", value_parser = number("a number from 0 to 1", |n| (0.0..=1.0).contains(&n)))]
    top_p: Option<f64>,
    /// Sample among the tokens at least this share as likely as the likeliest [default: the model's]
    #[arg(long, value_name = "P", value_parser = number("a number from 0 to 1", |n| (0.0..=1.0).contains(&n)))]
    min_p: Option<f64>,
    /// Above 1, makes tokens that the text already has less likely [default: the model's]
    #[arg(long, value_name = "X", value_parser = number("a positive number", |n| n > 0.0))]
    repetition_penalty: Option<f64>,
    /// Makes sampling repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// End the answer before this text; may be given several times [default: the model's]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Put this text file before the prompt; may be given several times
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Answer with JSON that fits the JSON schema in this file
    #[arg(long, value_name = "FILE", conflicts_with = "stop")]
    schema: Option<PathBuf>,
    /// Whether a model that can reason does so [default: its chat template's]
    #[arg(long, value_name = "on|off", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    think: Option<bool>,
    /// Give the chat template a variable; may be given several times
    #[arg(long, value_name = "KEY=JSON", value_parser = template_var)]
    template_var: Vec<(String, Value)>,
}

fn template_var(text: &str) -> Result<(String, Value), String> {
    let (key, json) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=JSON")?;
    let value = serde_json::from_str(json)
        .map_err(|_| format!("the value is not JSON; a text needs quotes, as in '{key}=\"text\"'"))?;
    Ok((key.to_owned(), value))
}

fn read_schema(path: &PathBuf) -> Outcome<Value> {
    let text = read_text(path.display(), std::fs::File::open(path))?;
    serde_json::from_str(&text)
        .map_err(|error| Failure::Error(format!("{}: it is not JSON: {error}", path.display())))
}

impl Sampling {
    /// The attached files, each with a blank line after it.
    pub fn attachments(&self) -> Outcome<String> {
        let mut all = String::new();
        for path in &self.attach {
            let text = read_text(path.display(), std::fs::File::open(path))?;
            if text.trim().is_empty() {
                return Err(Failure::Error(format!("{}: it is empty", path.display())));
            }
            all.extend([text.strip_suffix('\n').unwrap_or(&text), "\n\n"]);
        }
        Ok(all)
    }

    pub fn options(&self) -> Outcome<GenerateOptions> {
        Ok(GenerateOptions::default()
            .schema(self.schema.as_ref().map(read_schema).transpose()?)
            .think(self.think)
            .template_vars(self.template_var.iter().cloned().collect())
            .system(self.system.clone())
            .max_tokens(self.max_tokens)
            .temperature(self.temperature)
            .top_k(self.top_k)
            .top_p(self.top_p)
            .min_p(self.min_p)
            .repetition_penalty(self.repetition_penalty)
            .seed(self.seed)
            .stop(self.stop.clone()))
    }
}

impl PromptArgs {
    pub fn read(&self) -> Outcome<String> {
        let stdin = std::io::stdin();
        let given = self.prompt.as_deref().filter(|&prompt| prompt != "-");
        let asks_for_stdin = self.prompt.is_some() && given.is_none();
        let mut text = String::new();
        if asks_for_stdin || is_piped(&stdin) {
            text = read_text("stdin", Ok(stdin))?;
        }
        // The newline that ends a file or an `echo` is not part of the prompt.
        text.truncate(text.strip_suffix('\n').unwrap_or(&text).len());
        match given {
            Some(prompt) if text.trim().is_empty() => Ok(prompt.to_owned()),
            Some(prompt) => Ok(text + "\n\n" + prompt),
            None if text.is_empty() => {
                Err(Failure::Usage("give a prompt, as an argument or on stdin".into()))
            }
            None => Ok(text),
        }
    }
}

/// Whether stdin is something to read to its end. `nohup` leaves one that is open only for writing.
fn is_piped(stdin: &std::io::Stdin) -> bool {
    !stdin.is_terminal() && stdin.lock().fill_buf().is_ok()
}

/// Shows how much of a long prompt has run. A prompt of one chunk shows nothing.
#[derive(Default)]
pub struct PromptBar(Option<ProgressBar>);

impl PromptBar {
    pub fn show(&mut self, PromptProgress { read, total, .. }: PromptProgress) {
        if read == total {
            self.0 = None;
            return;
        }
        let start = || bar("reading the prompt {wide_bar} {pos}/{len} tokens {eta}", total as u64);
        self.0.get_or_insert_with(start).set_position(read as u64);
    }
}

/// Says why an answer was cut off, if it was.
pub fn announce(reason: Option<StopReason>) {
    match reason {
        Some(StopReason::Length) => tell("note", "the answer was cut off; raise --max-tokens for more"),
        Some(StopReason::Context) => tell("note", "the answer was cut off, as the context is full"),
        _ => {}
    }
}

impl Generate {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let Sampling { system, think, template_var, attach, .. } = &self.sampling;
        let for_template = [
            ("--system", system.is_some()),
            ("--think", think.is_some()),
            ("--template-var", !template_var.is_empty()),
        ];
        if let Some((flag, _)) = for_template.iter().find(|(_, is_given)| *is_given && self.prompt.raw) {
            return Err(Failure::Usage(format!("{flag} needs the chat template, which --raw turns off")));
        }
        let options = self.sampling.options()?.raw(self.prompt.raw);
        if let Some(input) = &self.input {
            if !attach.is_empty() {
                return Err(Failure::Usage(
                    "--attach goes before one prompt; with --input, use --system".into(),
                ));
            }
            return batch::run(input, &options.batch_size(self.batch_size.into()), shared).await;
        }
        let prompt = self.sampling.attachments()? + &self.prompt.read()?;
        let model = shared.model().await?;
        let mut answer = model.generate(prompt, &options)?;
        let mut prompt_bar = PromptBar::default();
        while let Some(progress) = answer.read_prompt().await? {
            prompt_bar.show(progress);
        }
        if shared.json {
            answer.finish().await?;
            return print_model_report(&model, &answer);
        }
        let ended = loop {
            match answer.next().await {
                // What is piped on has to be JSON, so it has no reasoning.
                Ok(Some(chunk)) => {
                    print(if options.schema.is_some() { &chunk.content } else { &chunk.text })?
                }
                ended => break ended,
            }
        };
        if ended.is_ok() || !answer.text().is_empty() {
            print("\n")?;
        }
        announce(answer.stop_reason());
        Ok(ended.map(drop)?)
    }
}
