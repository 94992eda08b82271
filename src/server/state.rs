//! What the routes share, and the way of a request from its body to the worker.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::fields::Fields;
use super::worker::{Job, Update, Work};
use super::{ApiError, ApiResult};
use crate::base::lock;
use crate::models::Model;

const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);
/// The most answers that run or wait.
const MAX_ANSWERS: usize = 256;

/// What the routes share with the worker.
pub(super) struct Served {
    models: Mutex<Vec<(String, Model)>>,
    is_lost: AtomicBool,
    places: Arc<Semaphore>,
    /// When the server started, in seconds since 1970.
    pub since: u64,
}

pub(super) struct Shared {
    pub served: Arc<Served>,
    jobs: mpsc::Sender<Job>,
}

pub(super) fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

impl Served {
    pub fn models(&self) -> Vec<(String, Model)> {
        lock(&self.models).clone()
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    pub fn mark_lost(&self) {
        self.is_lost.store(true, Ordering::Relaxed);
    }

    pub fn restore(&self, models: Vec<(String, Model)>) {
        *lock(&self.models) = models;
        self.is_lost.store(false, Ordering::Relaxed);
    }

    /// How many answers run or wait.
    pub fn answers(&self) -> usize {
        MAX_ANSWERS - self.places.available_permits()
    }

    /// The model that a request names, which has to be able to do `task`, as `can` tells.
    ///
    /// Tools often send a fixed name such as `gpt-4o`, which stands for whatever is served. A Hub id or a path means
    /// one very model, so it has to be right.
    pub fn choose(
        &self,
        fields: &mut Fields,
        task: &str,
        can: fn(&Model) -> bool,
    ) -> ApiResult<(String, Model)> {
        let name: String = fields.take("model")?.unwrap_or_default();
        let mut models = self.models();
        // The engine runs the first.
        if task == "generate" {
            models.truncate(1);
        }
        if models.iter().any(|model| model.0 == name) || name.contains(['/', '\\']) {
            models.retain(|model| model.0 == name);
        }
        if models.is_empty() {
            return Err(ApiError::no_such_model());
        }
        let found = models.into_iter().find(|model| can(&model.1));
        found.ok_or_else(|| {
            fields.invalid("model", format!("it does not {task}; the server needs {}", flag_for(task)))
        })
    }

    fn take_places(&self, count: usize) -> ApiResult<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_many_owned(count as u32).map_err(|_| {
            ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MAX_ANSWERS} answers are running or waiting; try again soon"),
            )
        })
    }
}

fn flag_for(task: &str) -> &'static str {
    if task == "generate" { "a --model that does" } else { "an --embedding-model that does" }
}

impl Shared {
    pub fn new(models: Vec<(String, Model)>, jobs: mpsc::Sender<Job>) -> Self {
        let places = Arc::new(Semaphore::new(MAX_ANSWERS));
        Self {
            served: Arc::new(Served { models: models.into(), is_lost: false.into(), places, since: now() }),
            jobs,
        }
    }

    /// Takes a place in the queue, and has `read` take the request's parameters on another thread.
    pub async fn read<T: Send + 'static>(
        &self,
        body: Body,
        read: impl FnOnce(&Served, Fields) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<(T, OwnedSemaphorePermit)> {
        let too_slow =
            |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took more than a minute to come");
        let body = tokio::time::timeout(BODY_TIME, receive(body)).await.map_err(too_slow)??;
        let (served, place) = (self.served.clone(), self.served.take_places(1)?);
        let work = move || Ok((read(&served, Fields::parse(&body)?)?, place));
        tokio::task::spawn_blocking(work).await.map_err(|_| ApiError::broken())?
    }

    /// Gives the worker a job, and waits until it is accepted. Dropping the receiver cancels it.
    pub async fn submit(
        &self,
        work: Work,
        mut places: OwnedSemaphorePermit,
    ) -> ApiResult<UnboundedReceiver<Update>> {
        if let Work::Generate(sequences) = &work {
            places.merge(self.served.take_places(sequences.len() - 1)?);
        }
        // The worker never waits for a client, and what piles up for one is at most its answers.
        let (sender, mut updates) = unbounded_channel();
        self.jobs.send(Job { work, updates: sender, places }).map_err(|_| ApiError::broken())?;
        match updates.recv().await {
            Some(Update::Accepted) => Ok(updates),
            Some(Update::Failed(error)) => Err(error),
            _ => Err(ApiError::broken()),
        }
    }
}

async fn receive(body: Body) -> ApiResult<Vec<u8>> {
    let mut pieces = body.into_data_stream();
    let (mut bytes, mut len) = (Vec::new(), 0);
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "the body broke off"))?;
        len += piece.len();
        if len <= MAX_BODY_BYTES {
            bytes.extend_from_slice(&piece);
        } else if len > 16 * MAX_BODY_BYTES {
            // Up to here it is read and dropped, as many clients see no answer until they have sent everything.
            break;
        }
    }
    if len > MAX_BODY_BYTES {
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is past the limit of 8 MiB"));
    }
    Ok(bytes)
}
