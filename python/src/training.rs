//! Data, fine-tuning and evaluation.
#![allow(clippy::await_holding_lock, reason = "a job has its own thread, and a run takes one job at a time")]

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use brainfloat::EarlierRun;
use pyo3::prelude::*;
use serde_json::json;

use crate::errors::raise;
use crate::job::Job;
use crate::lock;
use crate::models::{Model, parse};

/// How Python's users ask to resume and to overwrite.
const CHOICES: [&str; 2] = ["`resume=True`", "`overwrite=True`"];

#[pyclass(frozen, module = "brainfloat._core")]
pub struct Dataset(Arc<brainfloat::Dataset>);

#[pymethods]
impl Dataset {
    #[staticmethod]
    fn read(py: Python<'_>, path: PathBuf, options: &str) -> PyResult<Self> {
        let options = parse("data", options)?;
        py.detach(|| brainfloat::Dataset::read_with(path, &options)).map(Arc::new).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn parse(py: Python<'_>, name: &str, content: &str, options: &str) -> PyResult<Self> {
        let options = parse("data", options)?;
        py.detach(|| brainfloat::Dataset::parse_with(name, content, &options))
            .map(Arc::new)
            .map(Self)
            .map_err(raise)
    }

    /// Sends `answer` for each answer, and then the report. With an adapter, that has the base's under `base`.
    fn evaluate(&self, model: &Model, options: &str) -> PyResult<Job> {
        let options = parse("evaluate", options)?;
        let data = self.0.clone();
        let mut models = vec![model.0.clone()];
        models.extend(model.0.has_adapter().then(|| model.0.without_adapter()));
        Job::start(async move |events| {
            let mut reports = Vec::new();
            for model in models {
                let mut evaluation = model.evaluate(&data, &options)?;
                while evaluation.next().await?.is_some() {
                    if events.send("answer", &()).is_break() {
                        return Ok(());
                    }
                }
                reports.push(evaluation.finish().await?);
            }
            let mut report = json!(reports[0]);
            report["base"] = json!(reports.get(1));
            _ = events.send("result", &report);
            Ok(())
        })
    }
}

#[pyclass(frozen, module = "brainfloat._core")]
pub struct Training(Arc<Mutex<brainfloat::Training>>);

#[pymethods]
impl Training {
    /// Sends the run, which has not taken a step yet.
    #[staticmethod]
    fn start(model: &Model, data: &Dataset, validation: Option<&Dataset>, options: &str) -> PyResult<Job> {
        let options = parse("finetune", options)?;
        let model = model.0.clone();
        let data = data.0.clone();
        let validation = validation.map(|validation| validation.0.clone());
        Job::start(async move |events| {
            let training = model.finetune(&data, validation.as_deref(), &options)?;
            _ = events.send_object("result", Self(Arc::new(Mutex::new(training))));
            Ok(())
        })
    }

    fn preview(&self, py: Python<'_>, count: usize) -> PyResult<String> {
        py.detach(|| lock(&self.0).preview(count)).map(|preview| json!(preview).to_string()).map_err(raise)
    }

    /// Runs in `folder`, if there is one. Sends each `step`, the `report` and the tuned model.
    fn run(&self, folder: Option<&RunFolder>) -> PyResult<Job> {
        let training = self.0.clone();
        let folder = folder.map(|folder| folder.0.clone());
        Job::start(async move |events| {
            let mut training = lock(&training);
            let mut claim = folder.as_ref().map(|folder| lock(folder));
            let mut folder = match claim.as_deref_mut() {
                // Python was interrupted before this thread had started.
                Some(None) => return Ok(()),
                claim => claim.and_then(Option::as_mut),
            };
            if let Some(folder) = &mut folder {
                folder.begin(&mut training).await?;
            }
            while let Some(step) = match &mut folder {
                Some(folder) => folder.next(&mut training).await?,
                None => training.next().await?,
            } {
                if events.send("step", &step).is_break() {
                    return Ok(());
                }
            }
            _ = events.send("report", training.report());
            _ = events.send_object("result", Model(training.model().await?));
            Ok(())
        })
    }

    /// Writes the adapter and a checkpoint, unless another run has the folder.
    fn save(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        let save = || {
            let _claim = brainfloat::RunFolder::claim_for(&folder, EarlierRun::Overwrite, CHOICES)?;
            pollster::block_on(lock(&self.0).save(&folder))
        };
        py.detach(save).map_err(raise)
    }
}

/// A run's claim on its folder, until it is closed.
#[pyclass(frozen, module = "brainfloat._core")]
pub struct RunFolder(Arc<Mutex<Option<brainfloat::RunFolder>>>);

#[pymethods]
impl RunFolder {
    #[new]
    fn claim(
        py: Python<'_>,
        out: PathBuf,
        resume: bool,
        overwrite: bool,
        save_every: Option<NonZeroU32>,
    ) -> PyResult<Self> {
        let earlier = match (resume, overwrite) {
            (true, _) => EarlierRun::Resume,
            (_, true) => EarlierRun::Overwrite,
            _ => EarlierRun::Refuse,
        };
        let folder = py.detach(|| brainfloat::RunFolder::claim_for(&out, earlier, CHOICES)).map_err(raise)?;
        Ok(Self(Arc::new(Mutex::new(Some(folder.save_every(save_every))))))
    }

    /// Waits for a step that is under way, saves it, and gives the folder up.
    fn close(&self, py: Python<'_>, training: Option<&Training>) -> PyResult<()> {
        let close = || {
            let folder = lock(&self.0).take();
            let Some((mut folder, training)) = folder.zip(training) else { return Ok(()) };
            pollster::block_on(folder.save(&lock(&training.0)))
        };
        py.detach(close).map_err(raise)
    }
}
