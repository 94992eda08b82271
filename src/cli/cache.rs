//! `cache`.

use serde_json::json;

use crate::cli::Outcome;
use crate::cli::report::megabytes;
use crate::cli::shared::Shared;
use crate::cli::terminal::{print, print_json, print_table, progress_bars};
use crate::sources::Catalogue;

#[derive(clap::Subcommand)]
#[command(after_help = "The cache is the one that Python's Hugging Face libraries use too.

Examples:
  brainfloat cache list
  brainfloat cache pull HuggingFaceTB/SmolLM2-360M-Instruct
  brainfloat cache remove HuggingFaceTB/SmolLM2-360M-Instruct")]
pub enum Cache {
    /// Show the models that have been downloaded
    List,
    /// Download a model or an adapter, without loading it
    Pull {
        /// Its id on the Hugging Face Hub
        id: String,
    },
    /// Delete one model, with all its revisions
    Remove {
        /// Its id, exactly as `cache list` shows it
        id: String,
    },
}

impl Cache {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let catalogue = Catalogue::from_env()?;
        let (verb, models) = match self {
            Self::List => (None, catalogue.list()?),
            Self::Pull { id } => {
                crate::models::pull(&id, shared.revision.as_deref(), progress_bars()).await?;
                (Some("pulled"), vec![catalogue.find(&id)?])
            }
            Self::Remove { id } => (Some("removed"), vec![catalogue.remove(&id)?]),
        };
        if shared.json {
            return print_json(&json!({ "models": models }));
        }
        if let Some(verb) = verb {
            return print(&format!("{verb} {}, {} MB\n", models[0].id, megabytes(models[0].bytes)));
        }
        let rows = models.into_iter().map(|model| {
            vec![model.id, if model.complete { "yes" } else { "no" }.to_owned(), megabytes(model.bytes)]
        });
        print_table(&["model", "complete", "MB"], 2, rows)
    }
}
