//! Language models. Options and reports cross as JSON, and `brainfloat/model.py` gives them their Python form.

use std::sync::{Arc, Mutex};

use brainfloat::bindings::from_json;
use brainfloat::{Device, EngineOptions, Event, GenerateOptions, Message, Progress, Prompt};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::json;

use crate::errors::raise;
use crate::job::Job;
use crate::lock;

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a string, a list of messages with `role` and `content`, or a list of token ids"
)]
enum Input {
    Text(String),
    Messages(Vec<Message>),
    Tokens(Vec<u32>),
}

impl From<Input> for Prompt {
    fn from(input: Input) -> Self {
        match input {
            Input::Text(text) => text.into(),
            Input::Messages(messages) => messages.into(),
            Input::Tokens(tokens) => tokens.into(),
        }
    }
}

pub fn parse<T: serde::de::DeserializeOwned>(op: &'static str, json: &str) -> PyResult<T> {
    from_json(op, json).map_err(raise)
}

/// Sends `progress` and `note`, and then the model as `result`.
#[pyfunction]
pub fn load_model(name: String, device: &str, options: &str) -> PyResult<Job> {
    let device = parse("load_model", device)?;
    let options = parse("load_model", options)?;
    Job::start(async move |events| {
        let device = Device::new(&device).await?;
        let (listener, abandoned) = (events.clone(), device.clone());
        let on_progress = move |progress: Progress<'_>| {
            let flow = match progress {
                Progress::Download { file, done, total, .. } => listener.send(
                    "progress",
                    &json!({ "phase": "download", "file": file, "done": done, "total": total }),
                ),
                Progress::Load { done, total, .. } => listener.send(
                    "progress",
                    &json!({ "phase": "load", "file": null, "done": done, "total": total }),
                ),
                Progress::Note { message, .. } => listener.send("note", &message),
                _ => return,
            };
            if flow.is_break() {
                abandoned.destroy();
            }
        };
        let model = brainfloat::Model::load_with_progress(&device, &name, &options, on_progress).await?;
        _ = events.send_object("result", Model(model));
        Ok(())
    })
}

#[pyclass(frozen, module = "brainfloat._core")]
pub struct Model(pub brainfloat::Model);

#[pymethods]
impl Model {
    fn info(&self) -> String {
        let Self(model) = self;
        let info = json!({
            "device": model.device().info(),
            "weight_bytes": model.weight_bytes(),
            "context": model.context(),
            "vocabulary_size": model.vocabulary_size(),
            "embedding_size": model.embedding_size(),
        });
        info.to_string()
    }

    fn encode(&self, py: Python<'_>, text: &str) -> PyResult<Vec<u32>> {
        py.detach(|| self.0.encode(text)).map_err(raise)
    }

    fn decode(&self, py: Python<'_>, tokens: Vec<u32>) -> PyResult<String> {
        py.detach(|| self.0.decode(&tokens)).map_err(raise)
    }

    /// Sends `prompt` and `chunk`, and then the answer.
    fn generate(&self, py: Python<'_>, prompt: &str, options: &str) -> PyResult<Job> {
        let prompt: Input = parse("generate", prompt)?;
        let options = parse("generate", options)?;
        let mut generation = py.detach(|| self.0.generate(prompt, &options)).map_err(raise)?;
        Job::start(async move |events| {
            while let Some(progress) = generation.read_prompt().await? {
                if events.send("prompt", &progress).is_break() {
                    return Ok(());
                }
            }
            while let Some(chunk) = generation.next().await? {
                if events.send("chunk", &chunk).is_break() {
                    return Ok(());
                }
            }
            _ = events.send("result", &generation);
            Ok(())
        })
    }

    /// Sends `step` after each step, and then the answers.
    fn generate_batch(&self, prompts: &str, options: &str) -> PyResult<Job> {
        let prompts: Vec<Input> = parse("generate_batch", prompts)?;
        let options: GenerateOptions = parse("generate_batch", options)?;
        let model = self.0.clone();
        Job::start(async move |events| {
            let mut engine = model.engine(&EngineOptions::default().batch_size(options.batch_size))?;
            let mut answers = Vec::new();
            for prompt in prompts {
                engine.submit(prompt, &options)?;
                answers.push(None);
            }
            while !engine.is_idle() && events.send("step", &()).is_continue() {
                for (id, event) in engine.step().await? {
                    match event {
                        Event::Finished(answer) => {
                            let mut fields = json!(answer);
                            fields["reused_tokens"] = answer.reused_tokens.into();
                            answers[id.index()] = Some(fields);
                        }
                        Event::Failed(error) => return Err(error),
                        _ => {}
                    }
                }
            }
            _ = events.send("result", &answers);
            Ok(())
        })
    }

    fn chat(&self, py: Python<'_>, options: &str) -> PyResult<Chat> {
        let options = parse("chat", options)?;
        let chat = py.detach(|| self.0.chat(&options)).map_err(raise)?;
        Ok(Chat(Arc::new(Mutex::new(chat))))
    }

    /// Sends `step` after each batch, and then the vectors. With a query, each is one score.
    fn embed(&self, query: Option<String>, texts: Vec<String>, options: &str) -> PyResult<Job> {
        let options = parse(if query.is_some() { "rerank" } else { "embed" }, options)?;
        let model = self.0.clone();
        Job::start(async move |events| {
            let mut embedder = model.embedder(query.as_deref(), &texts, &options)?;
            while embedder.next().await?.is_some() {
                if events.send("step", &()).is_break() {
                    return Ok(());
                }
            }
            _ = events.send_object("result", embedder.finish().await?.embeddings);
            Ok(())
        })
    }

    fn score(&self, tokens: Vec<u32>) -> PyResult<Job> {
        let model = self.0.clone();
        Job::start(async move |events| {
            _ = events.send("result", &model.score(&tokens).await?);
            Ok(())
        })
    }

    fn audit(&self, prompt: &str, options: &str) -> PyResult<Job> {
        let prompt: Input = parse("audit", prompt)?;
        let options = parse("audit", options)?;
        let model = self.0.clone();
        Job::start(async move |events| {
            _ = events.send("result", &model.audit(prompt, &options).await?);
            Ok(())
        })
    }

    /// Sends the model with this adapter, or with none.
    fn with_lora(&self, lora: Option<String>) -> PyResult<Job> {
        let base = self.0.without_adapter();
        Job::start(async move |events| {
            let model = if let Some(lora) = lora { base.with_lora(&lora).await? } else { base };
            _ = events.send_object("result", Self(model));
            Ok(())
        })
    }
}

#[pyclass(frozen, module = "brainfloat._core")]
pub struct Chat(Arc<Mutex<brainfloat::Chat>>);

#[pymethods]
impl Chat {
    /// It waits for a turn that is under way.
    fn messages(&self, py: Python<'_>) -> String {
        py.detach(|| json!(lock(&self.0).messages()).to_string())
    }

    /// Sends `prompt` and `chunk`, and then the reply.
    #[allow(clippy::await_holding_lock, reason = "a job has its own thread, and turns must not overlap")]
    fn send(&self, text: String) -> PyResult<Job> {
        let chat = self.0.clone();
        Job::start(async move |events| {
            let on_prompt = |progress| events.send("prompt", &progress);
            let reply =
                lock(&chat).send_with_progress(&text, on_prompt, |chunk| events.send("chunk", chunk)).await?;
            _ = events.send("result", &reply);
            Ok(())
        })
    }
}
