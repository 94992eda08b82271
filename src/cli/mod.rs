//! The `brainfloat` command. It is in the library so that other front ends can offer it too.

mod audit;
mod batch;
mod bench;
mod cache;
mod chat;
mod compare;
mod data;
mod doctor;
mod embed;
mod evaluate;
mod files;
mod finetune;
mod flags;
mod full_report;
mod generate;
mod headless;
mod input;
mod merge;
mod output;
mod quantize;
mod report;
mod score;
mod serve;
mod shared;
mod signals;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
pub use headless::silence_wayland;
use shared::Shared;

const EXAMPLES: &str = "Examples:
  brainfloat generate \"Why is the sky blue?\"
  brainfloat chat --model HuggingFaceTB/SmolLM2-360M-Instruct
  brainfloat serve --port 8080
  brainfloat embed --input sentences.txt --out vectors.npy
  brainfloat finetune --data chats.jsonl --out my-adapter
  brainfloat evaluate --data test.jsonl --lora my-adapter
  brainfloat audit --model google/flan-t5-small \"Translate to German: Good morning.\"
  brainfloat convert model.safetensors small.safetensors --dtype bf16
  brainfloat compare
  brainfloat doctor --json";

/// bfloat16 on every GPU: runs open models, unconverted.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Subcommand)]
enum Command {
    /// Answer a prompt
    Generate(generate::Generate),
    /// Hold a conversation
    #[command(after_help = "Example:\n  brainfloat chat --system \"Answer briefly.\" --temperature 0.7")]
    Chat(generate::Sampling),
    /// Keep a model loaded behind OpenAI's and Anthropic's APIs
    Serve(serve::Serve),
    /// Give each text a vector, for search and clustering
    Embed(embed::Embed),
    /// Score how well each text matches a query
    Rerank(embed::Rerank),
    /// Train a LoRA adapter on your own examples
    Finetune(finetune::Finetune),
    /// Measure a model or an adapter on held-out examples, and show its answers
    Evaluate(evaluate::Evaluate),
    /// Add a LoRA adapter into a model's weights, as a checkpoint for transformers
    Merge(merge::Merge),
    /// Write a model with 4 or 8 bits a weight, as a checkpoint that mlx-lm loads too
    Quantize(quantize::Quantize),
    /// Measure how well a model predicts a text
    Score(score::Score),
    /// Show each layer's largest activation against fp16's limit
    Audit(audit::Audit),
    /// Show the type, shape and range of each tensor in a file
    Inspect(files::Inspect),
    /// Copy a tensor file into another float type or format
    Convert(files::Convert),
    /// Run the same computations in bf16, f16 and f32
    Compare(compare::Compare),
    /// Measure speed: a model, a matmul, or the whole suite
    Bench(bench::Bench),
    /// Show what will run where, how fast, and what fits
    Doctor(doctor::Doctor),
    /// List, download and delete models
    #[command(subcommand)]
    Cache(cache::Cache),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  brainfloat completions zsh > ~/.zfunc/_brainfloat")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Why a command ended early.
enum Failure {
    /// Exit code 1.
    Error(String),
    /// Exit code 2.
    Usage(String),
    /// Nobody is reading the output any more, as after `| head`.
    Closed,
}

type Outcome<T = ()> = Result<T, Failure>;

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self::Error(error.to_string())
    }
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    // Into memory first, as the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "brainfloat", &mut script);
    terminal::print(&String::from_utf8_lossy(&script))
}

/// Runs a command line, whose first word is the program's name. Help and a misspelled flag end the process.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let matches = flags::hide_unused(Cli::command()).get_matches_from(arguments);
    let Cli { command, shared } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = pollster::block_on(async {
        flags::refuse_unused(&matches)?;
        signals::listen()?;
        match command {
            Command::Generate(args) => args.run(&shared).await,
            Command::Chat(args) => chat::run(&args, &shared).await,
            Command::Serve(args) => args.run(&shared).await,
            Command::Cache(args) => args.run(&shared).await,
            Command::Embed(args) => args.run(&shared).await,
            Command::Rerank(args) => args.run(&shared).await,
            Command::Finetune(args) => args.run(&shared).await,
            Command::Evaluate(args) => args.run(&shared).await,
            Command::Merge(args) => args.run(&shared).await,
            Command::Quantize(args) => args.run(&shared).await,
            Command::Score(args) => args.run(&shared).await,
            Command::Audit(args) => args.run(&shared).await,
            Command::Inspect(args) => args.run(&shared),
            Command::Convert(args) => args.run(&shared),
            Command::Compare(args) => args.run(&shared).await,
            Command::Bench(args) => args.run(&shared).await,
            Command::Doctor(args) => args.run(&shared).await,
            Command::Completions { shell } => completions(shell),
        }
    });
    shared.announce_news();
    let (code, message) = match outcome {
        Ok(()) | Err(Failure::Closed) => return ExitCode::SUCCESS,
        Err(Failure::Error(message)) => (1, message),
        Err(Failure::Usage(message)) => (2, message),
    };
    terminal::tell("error", &message);
    ExitCode::from(code)
}
