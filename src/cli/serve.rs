//! `serve`.

use std::net::TcpListener;

use crate::LoadOptions;
use crate::cli::shared::Shared;
use crate::cli::signals::{self, Response};
use crate::cli::terminal::tell;
use crate::cli::{Failure, Outcome};
use crate::engine::MAX_BATCH_SIZE;
use crate::server::{Guard, Server, new_key};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  brainfloat serve
  brainfloat serve --model Qwen/Qwen3-0.6B --embedding-model sentence-transformers/all-MiniLM-L6-v2")]
pub struct Serve {
    /// The address to listen on. Any but a loopback address needs a key
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// What clients have to give as their key [default: none on a loopback address, and otherwise a new one]
    #[arg(long, value_name = "KEY", env = "BRAINFLOAT_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Let web pages of this origin use the server, such as http://localhost:3000; may be given several times
    #[arg(long, value_name = "ORIGIN", value_parser = origin)]
    allow_origin: Vec<String>,
    /// Also serve this embedding model or reranker; may be given several times
    #[arg(long, value_name = "ID|DIR")]
    embedding_model: Vec<String>,
    /// How many answers run together
    #[arg(long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_BATCH_SIZE as i64))]
    batch_size: u16,
}

/// As a browser sends it: without a path.
fn origin(text: &str) -> Result<String, &'static str> {
    let origin = text.strip_suffix('/').unwrap_or(text);
    let is_origin = origin == "*"
        || origin.split_once("://").is_some_and(|(_, host)| !host.is_empty() && !host.contains('/'));
    if is_origin {
        Ok(origin.to_owned())
    } else {
        Err("expected a scheme and a host, such as http://localhost:3000, or *")
    }
}

impl Serve {
    pub async fn run(self, shared: &Shared) -> Outcome {
        if self
            .api_key
            .as_ref()
            .is_some_and(|key| key.is_empty() || !key.chars().all(|c| c.is_ascii_graphic()))
        {
            return Err(Failure::Usage("a key has letters, digits or ASCII's signs, and no spaces".into()));
        }
        // The port is taken first, so that one that is in use costs no download.
        let host = self.host.trim_matches(['[', ']']);
        let cannot_listen =
            |error| Failure::Error(format!("cannot listen on {host}, port {}: {error}", self.port));
        let listener = TcpListener::bind((host, self.port)).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;

        let name = shared.model_name().await?;
        let mut models = vec![(name.clone(), shared.load(&name, &shared.load_options()).await?)];
        for name in self.embedding_model {
            let model = shared.load(&name, &LoadOptions::default()).await?;
            if !model.embeds() && !model.reranks() {
                return Err(Failure::Error(format!(
                    "{name}: it neither embeds nor reranks; give it as --model"
                )));
            }
            models.push((name, model));
        }

        let is_local = address.ip().is_loopback();
        let mut key = self.api_key;
        if key.is_none() && !is_local {
            let made = new_key()
                .map_err(|error| Failure::Error(format!("cannot make a key: {error}; give --api-key")))?;
            tell(
                "note",
                &format!("other machines can reach this address, so clients need the API key {made}"),
            );
            key = Some(made);
        }
        signals::respond(Response::WindDown(
            "finishing the answers that have begun; a second signal leaves at once",
        ));
        tell("note", &format!("listening on http://{address}"));
        let server = Server {
            models,
            device: shared.device_options(),
            batch_size: self.batch_size.into(),
            guard: Guard { is_local, key, origins: self.allow_origin },
            on_note: |note| tell("note", note),
        };
        Ok(server.run(listener, signals::take_interrupt)?)
    }
}
