//! Models behind OpenAI's and Anthropic's HTTP APIs.
//!
//! One thread speaks HTTP, a few read and tokenize requests, and one more, in `worker.rs`, runs the models. Each API is
//! a translation to and from the one request of `ask.rs`.

mod answers;
mod ask;
mod blocks;
mod chat;
mod completions;
mod error;
mod fields;
mod guard;
mod messages;
mod namespaces;
mod responses;
mod state;
#[cfg(test)]
mod tests;
mod turns;
mod vectors;
mod worker;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use answers::answer;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use error::{ApiError, ApiResult, json_response};
pub(crate) use guard::{Guard, new_key};
use serde_json::{Value, json};
use state::{Served, Shared};

use crate::base::{Error, Result};
use crate::device::DeviceOptions;
use crate::models::Model;

/// How many requests are read and tokenized at a time.
const READERS: usize = 4;
/// How long clients may take to read the last answers, once the server is stopping.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);

pub(crate) struct Server {
    /// Each with the name that it is served by. At most the first generates.
    pub models: Vec<(String, Model)>,
    /// What a lost device is opened again with.
    pub device: DeviceOptions,
    pub batch_size: usize,
    pub guard: Guard,
    /// Hears what the person who runs it should know. That is never a request's text.
    pub on_note: fn(&str),
}

impl Server {
    /// Serves until `should_stop` says so, and then until every request that it has accepted is answered.
    pub fn run(self, listener: TcpListener, should_stop: impl Fn() -> bool + Send + 'static) -> Result<()> {
        let failure = |cause| Error::Io { file: "the server".into(), cause };
        let Self { models, device, batch_size, guard, on_note } = self;
        let (jobs, inbox) = std::sync::mpsc::channel();
        let shared = Arc::new(Shared::new(models, jobs));
        let worker = worker::Worker { served: shared.served.clone(), device, batch_size, on_note };
        let worker =
            std::thread::Builder::new().name("brainfloat-engine".into()).spawn(move || worker.run(&inbox));
        let worker = worker.map_err(failure)?;

        // Chat templates recurse, so a reader has as much stack as a main thread.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().max_blocking_threads(READERS).thread_stack_size(8 << 20);
        let runtime = runtime.build().map_err(failure)?;
        let outcome = runtime.block_on(serve(listener, routes(shared.clone(), guard), &shared, should_stop));
        // With these goes the last way to send the worker a job, which ends it.
        drop((runtime, shared));
        worker.join().expect("the worker catches its panics");
        outcome.map_err(failure)
    }
}

async fn serve(
    listener: TcpListener,
    routes: Router,
    shared: &Shared,
    should_stop: impl Fn() -> bool,
) -> std::io::Result<()> {
    listener.set_nonblocking(true)?;
    // Each token is sent at once.
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| _ = stream.set_nodelay(true));
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let serving = axum::serve(listener, routes).with_graceful_shutdown(async { _ = stopped.await });
    let winding_down = async {
        while !should_stop() {
            tokio::time::sleep(POLL).await;
        }
        _ = stop.send(());
        let mut idle = Duration::ZERO;
        while idle < GRACE {
            tokio::time::sleep(POLL).await;
            idle = if shared.served.answers() == 0 { idle + POLL } else { Duration::ZERO };
        }
    };
    tokio::select! {
        outcome = serving => outcome,
        () = winding_down => Ok(()),
    }
}

fn routes(shared: Arc<Shared>, guard: Guard) -> Router {
    Router::new()
        .route("/health", get(health))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*name}", get(one_model))
        .route("/v1/chat/completions", post(answer::<chat::Chat>))
        .route("/v1/completions", post(answer::<completions::Completions>))
        .route("/v1/responses", post(answer::<responses::Responses>))
        .route("/v1/messages", post(answer::<messages::Messages>))
        .route("/v1/messages/count_tokens", post(messages::count_tokens))
        .route("/v1/embeddings", post(vectors::embed))
        .route("/v1/rerank", post(vectors::rerank))
        .fallback(async || {
            ApiError::new(StatusCode::NOT_FOUND, "there is no such route; the API is under /v1")
        })
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::check))
        .with_state(shared)
}

async fn health(State(shared): State<Arc<Shared>>) -> ApiResult<Response> {
    if shared.served.is_lost() {
        return Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the device was lost, and is not open again yet",
        ));
    }
    Ok(json_response(&json!({ "status": "ok", "answers": shared.served.answers() })))
}

fn describe(served: &Served, (name, model): &(String, Model)) -> Value {
    json!({
        "id": name, "object": "model", "created": served.since, "owned_by": "brainfloat", "max_model_len": model.context(),
    })
}

async fn list_models(State(shared): State<Arc<Shared>>) -> Response {
    let data: Vec<_> = shared.served.models().iter().map(|model| describe(&shared.served, model)).collect();
    json_response(&json!({ "object": "list", "data": data }))
}

async fn one_model(State(shared): State<Arc<Shared>>, Path(name): Path<String>) -> ApiResult<Response> {
    let models = shared.served.models();
    let model = models.iter().find(|model| model.0 == name).ok_or_else(ApiError::no_such_model)?;
    Ok(json_response(&describe(&shared.served, model)))
}
