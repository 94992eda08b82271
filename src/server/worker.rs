//! The thread that runs the models. Jobs join and leave between its steps.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use pollster::block_on;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use super::ApiError;
use super::state::Served;
use crate::base::{Error, Result};
use crate::device::{Device, DeviceOptions};
use crate::engine::{Answer, Chunk, Embedder, Embeddings, Engine, EngineOptions, Event, RequestId, Settings};

/// The most tokens that are kept for the next turns of conversations.
const KEPT_TOKENS: usize = 32_768;

pub(super) enum Work {
    /// The prompt and the settings of each answer.
    Generate(Vec<(Vec<u32>, Settings)>),
    Embed(Box<Embedder>),
}

pub(super) struct Job {
    pub work: Work,
    pub updates: UnboundedSender<Update>,
    pub places: OwnedSemaphorePermit,
}

/// A job's first is `Accepted` or `Failed`. The numbers are those of its answers.
pub(super) enum Update {
    Accepted,
    Chunk(usize, Chunk),
    Finished(usize, Answer),
    Embedded(Embeddings),
    Failed(ApiError),
}

/// Who waits for a job. Its places in the queue are free once this is dropped.
struct Client {
    updates: UnboundedSender<Update>,
    _places: OwnedSemaphorePermit,
}

impl Client {
    /// One that has left is noticed before the next step.
    fn tell(&self, update: Update) {
        _ = self.updates.send(update);
    }
}

pub(super) struct Worker {
    pub served: Arc<Served>,
    pub device: DeviceOptions,
    pub batch_size: usize,
    pub on_note: fn(&str),
}

/// The jobs that have been accepted.
#[derive(Default)]
struct Jobs {
    engine: Option<Engine>,
    /// With the request of each answer, until that has ended.
    generating: Vec<(Client, Vec<Option<RequestId>>)>,
    embedding: VecDeque<(Client, Box<Embedder>)>,
}

impl Worker {
    /// Runs until no job can come any more.
    pub fn run(&self, inbox: &Receiver<Job>) {
        let mut jobs = Jobs::default();
        loop {
            let mut first = None;
            if jobs.generating.is_empty() && jobs.embedding.is_empty() {
                // If tuning fails, the device keeps the tiles that it has.
                _ = block_on(self.served.models()[0].1.device().tune_while(&|| self.served.answers() == 0));
                let Ok(job) = inbox.recv() else { return };
                first = Some(job);
                // The device may have been lost meanwhile, as in a computer's sleep.
                if self.is_gone() {
                    jobs = Jobs::default();
                    self.served.mark_lost();
                }
            }
            let step = || {
                for job in first.into_iter().chain(inbox.try_iter()) {
                    self.accept(job, &mut jobs);
                }
                block_on(jobs.step())
            };
            match catch_unwind(AssertUnwindSafe(step)) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => {
                    self.recover(&mut jobs, &ApiError::failed(&error), matches!(error, Error::Gpu { .. }))
                }
                Err(_) => self.recover(&mut jobs, &ApiError::broken(), true),
            }
        }
    }

    fn accept(&self, Job { work, updates, places }: Job, jobs: &mut Jobs) {
        let client = Client { updates, _places: places };
        // Each job tries again to open a device that would not.
        if self.served.is_lost()
            && let Err(error) = self.reopen()
        {
            return client
                .tell(Update::Failed(ApiError::failed(&Error::DeviceLost { reason: error.code().into() })));
        }
        match work {
            Work::Generate(sequences) => match self.submit(sequences, &mut jobs.engine) {
                Ok(ids) => {
                    client.tell(Update::Accepted);
                    jobs.generating.push((client, ids));
                }
                Err(error) => client.tell(Update::Failed(error.into())),
            },
            Work::Embed(embedder) => {
                client.tell(Update::Accepted);
                jobs.embedding.push_back((client, embedder));
            }
        }
    }

    /// Submits all of them or none.
    fn submit(
        &self,
        sequences: Vec<(Vec<u32>, Settings)>,
        engine: &mut Option<Engine>,
    ) -> Result<Vec<Option<RequestId>>> {
        let (_, model) = self.served.models().swap_remove(0);
        let options = EngineOptions::default()
            .batch_size(self.batch_size)
            .kept_tokens(model.context().min(KEPT_TOKENS));
        let engine = match engine {
            Some(engine) => engine,
            None => engine.insert(model.engine(&options)?),
        };
        let mut ids = Vec::new();
        for (prompt, settings) in sequences {
            let id = engine.submit_tokens(prompt, &settings, model.context());
            let id = id.inspect_err(|_| cancel(engine, &mut ids))?;
            ids.push(Some(id));
        }
        Ok(ids)
    }

    fn is_gone(&self) -> bool {
        self.served.models().iter().any(|model| block_on(model.1.device().synchronize()).is_err())
    }

    /// Fails every job, and opens the device again if it is lost or `is_suspect`.
    fn recover(&self, jobs: &mut Jobs, error: &ApiError, is_suspect: bool) {
        let Jobs { generating, embedding, .. } = std::mem::take(jobs);
        if is_suspect || self.is_gone() {
            self.served.mark_lost();
        }
        for client in generating.into_iter().map(|job| job.0).chain(embedding.into_iter().map(|job| job.0)) {
            client.tell(Update::Failed(error.clone()));
        }
        (self.on_note)(&format!("the requests in flight have failed: {}", error.message));
        if self.served.is_lost() {
            _ = self.reopen();
        }
    }

    fn reopen(&self) -> Result<()> {
        let mut models = self.served.models();
        models.iter().for_each(|model| model.1.device().destroy());
        let outcome = block_on(async {
            let device = Device::new(&self.device).await?;
            for (_, model) in &mut models {
                *model = model.reload(&device).await?;
            }
            Ok(device.info())
        });
        match outcome {
            Ok(info) => {
                self.served.restore(models);
                (self.on_note)(&format!("the models are loaded again, on {}", info.adapter));
                Ok(())
            }
            Err(error) => {
                (self.on_note)(&format!("the device could not be opened again: {error}"));
                Err(error)
            }
        }
    }
}

fn cancel(engine: &mut Engine, ids: &mut Vec<Option<RequestId>>) {
    for id in ids.drain(..).flatten() {
        engine.cancel(id);
    }
}

impl Jobs {
    /// One step of all answers, and one batch of texts.
    async fn step(&mut self) -> Result<()> {
        self.generate().await?;
        self.embed().await
    }

    async fn generate(&mut self) -> Result<()> {
        let Some(engine) = self.engine.as_mut().filter(|_| !self.generating.is_empty()) else {
            return Ok(());
        };
        for (_, ids) in self.generating.iter_mut().filter(|(client, _)| client.updates.is_closed()) {
            cancel(engine, ids);
        }
        for (id, event) in engine.step().await? {
            let mut jobs = self.generating.iter_mut();
            let found = jobs
                .find_map(|(client, ids)| Some((client, ids.iter().position(|&own| own == Some(id))?, ids)));
            let Some((client, index, ids)) = found else { continue };
            match event {
                Event::Prompt(_) => {}
                Event::Chunk(chunk) => client.tell(Update::Chunk(index, chunk)),
                Event::Finished(answer) => {
                    ids[index] = None;
                    client.tell(Update::Finished(index, answer));
                }
                Event::Failed(error) => {
                    cancel(engine, ids);
                    client.tell(Update::Failed(ApiError::failed(&error)));
                }
            }
        }
        self.generating.retain(|(_, ids)| ids.iter().any(Option::is_some));
        Ok(())
    }

    /// The jobs take turns.
    async fn embed(&mut self) -> Result<()> {
        self.embedding.retain(|(client, _)| !client.updates.is_closed());
        let Some((client, mut embedder)) = self.embedding.pop_front() else { return Ok(()) };
        match embedder.next().await {
            Ok(Some(_)) => self.embedding.push_back((client, embedder)),
            Ok(None) => client.tell(Update::Embedded(embedder.finish().await?)),
            Err(error) if error.concerns_device() => {
                self.embedding.push_back((client, embedder));
                return Err(error);
            }
            Err(error) => client.tell(Update::Failed(ApiError::failed(&error))),
        }
        Ok(())
    }
}
