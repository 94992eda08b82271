//! A run's folder on disk: PEFT's files, and a checkpoint to resume from.
//!
//! The checkpoint is one safetensors file, so it is always whole. Its tensors are the optimiser's state, which
//! includes the adapter, and its metadata has a version, the losses so far and what the run depends on.

mod identity;
mod version1;

use std::path::Path;

use identity::Identity;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Training, ValidationLoss};
use crate::base::{DType, Error, Result};
use crate::formats::{AtomicFile, TensorFile, write::save_to};
use crate::models::{CONFIG_FILE, WEIGHTS_FILE};
use crate::text::TokenizerFiles;

const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
const VERSION_KEY: &str = "brainfloat_checkpoint";
const VERSION: u32 = 2;
const RUN_KEY: &str = "run";

#[derive(Deserialize, Serialize)]
struct Run {
    identity: Identity,
    steps: u32,
    warmup: u32,
    losses: Vec<f32>,
    validation_losses: Vec<(u32, f32)>,
}

/// A checkpoint that [`Training::save`] wrote. It tells how to load the model and the data for
/// [`Training::resume`], where the user leaves that open.
pub struct SavedRun {
    /// How messages name the file.
    name: String,
    file: TensorFile,
    version: u32,
    run: Run,
}

impl SavedRun {
    /// Opens the checkpoint in `folder`, if there is one.
    pub fn open(folder: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = folder.as_ref().join(CHECKPOINT_FILE);
        let file = match TensorFile::open(&path) {
            Err(Error::NotFound { .. }) => return Ok(None),
            file => file?,
        };
        let name = path.display().to_string();
        let entry = |key| file.metadata().get(key).map_or("", String::as_str);
        let version = match entry(VERSION_KEY) {
            "" => return Err(Error::format(name, "this is not a checkpoint of `finetune`")),
            text => text.parse().ok().filter(|version| (1..=VERSION).contains(version)).ok_or_else(|| {
                Error::unsupported(&name, format!("version {text:?} needs a later brainfloat"))
            })?,
        };
        let run = serde_json::from_str(entry(RUN_KEY)).map_err(|error| Error::format(&name, error))?;
        Ok(Some(Self { name, file, version, run }))
    }

    /// The type to choose for the device. `None` if the model kept the types of its checkpoint.
    pub fn dtype(&self) -> Option<DType> {
        self.run.identity.chosen_dtype()
    }

    /// The run's [`max_length`](crate::FinetuneOptions::max_length).
    pub fn max_length(&self) -> Option<usize> {
        self.run.identity.max_length()
    }

    fn refusal(&self, cause: String) -> Error {
        Error::format(&self.name, cause)
    }
}

impl std::fmt::Debug for SavedRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SavedRun({:?}, {} of {} steps)", self.name, self.run.losses.len(), self.run.steps)
    }
}

impl Training {
    /// Writes the adapter into `folder` as PEFT's files, and a checkpoint for [`resume`](Self::resume). No file
    /// replaces an older one until all are written. After a failure, only the last good adapter is written.
    pub async fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        Self::check_folder(folder)?;
        let adapter = self.adapter().await?;
        let identity = self.identity(folder).await?;
        std::fs::create_dir_all(folder).map_err(Error::io(folder))?;

        let mut files = Vec::new();
        if !self.failed {
            files.push(self.write_checkpoint(folder, identity.clone()).await?);
        }
        let mut weights = AtomicFile::create(&folder.join(WEIGHTS_FILE))?;
        adapter.write(&mut weights).await?;
        files.push(weights);
        let mut config_changes = false;
        let texts = self.text_files(&adapter, self.model.name());
        for (name, text) in &texts {
            if std::fs::read(folder.join(name)).is_ok_and(|old| old == text.as_bytes()) {
                continue;
            }
            config_changes |= *name == CONFIG_FILE;
            files.push(AtomicFile::with_text(&folder.join(name), text)?);
        }

        // What another run left may not stand beside these weights, not even for a moment.
        let saved = SavedRun::open(folder).ok().flatten();
        let is_own = saved.is_some_and(|saved| saved.run.identity.is_same_run_as(&identity));
        let mut stale = Vec::from_iter(config_changes.then_some(CONFIG_FILE));
        if !is_own && folder.join(CONFIG_FILE).exists() {
            stale.extend(
                TokenizerFiles::NAMES.into_iter().filter(|name| texts.iter().all(|(own, _)| own != name)),
            );
            stale.extend(self.failed.then_some(CHECKPOINT_FILE));
        }
        let stale: Vec<_> = stale.into_iter().map(|name| folder.join(name)).collect();
        AtomicFile::finish_together(files, &stale)
    }

    /// Refuses a folder that [`save`](Self::save) would, so that a program can do so before it trains.
    pub fn check_folder(folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        if folder.join("config.json").exists() {
            let cause = "this folder holds a model, which an adapter beside it would change; name another";
            return Err(Error::unsupported(folder.display(), cause));
        }
        Ok(())
    }

    async fn write_checkpoint(&self, folder: &Path, identity: Identity) -> Result<AtomicFile> {
        let run = Run {
            identity,
            steps: self.report.steps,
            warmup: self.options.warmup_for(self.report.steps),
            losses: self.report.losses.clone(),
            validation_losses: self.report.validation_losses.iter().map(|v| (v.step, v.loss)).collect(),
        };
        let metadata = [(VERSION_KEY.into(), VERSION.to_string()), (RUN_KEY.into(), json!(run).to_string())];
        let mut file = AtomicFile::create(&folder.join(CHECKPOINT_FILE))?;
        save_to(&mut file, &self.optimizer.live_state()?, &metadata.into()).await?;
        Ok(file)
    }

    /// Goes on from the checkpoint in `folder`, to the losses that an unbroken run would have had. Gives false if
    /// there is none. It is an error if the model, the data or a setting other than the steps has changed.
    /// The steps, the warm-up and the maximum length are the checkpoint's where the options leave them open.
    pub async fn resume(&mut self, folder: impl AsRef<Path>) -> Result<bool> {
        let folder = folder.as_ref();
        let Some(saved) = SavedRun::open(folder)? else { return Ok(false) };
        if self.options.max_length.is_none() && saved.max_length().is_some() {
            self.set_max_length(saved.max_length())?;
        }
        let identity = match saved.version {
            1 => version1::identity(self, folder).await?,
            _ => self.identity(folder).await?,
        };
        let run = &saved.run;
        let warmup = self.options.warmup.unwrap_or(run.warmup);
        let difference = run.identity.difference_from(&identity);
        let warmup_difference =
            (warmup != run.warmup).then(|| format!("warm-up was {}, and is now {warmup}", run.warmup));
        if let Some(difference) = difference.or(warmup_difference) {
            return Err(saved.refusal(format!("this run's {difference}; resume it as it was started")));
        }
        let done = run.losses.len();
        let steps = self.options.steps.unwrap_or(run.steps);
        if done > steps as usize {
            return Err(saved.refusal(format!("this run has made {done} steps, and {steps} are asked for")));
        }

        let state = saved.file.load_all(self.model.device()).await?;
        self.optimizer.load_state(&state).await.map_err(|error| match error {
            Error::Argument { .. } | Error::Shape { .. } | Error::DType { .. } => {
                saved.refusal(error.to_string())
            }
            other => other,
        })?;
        drop(state);
        self.report.steps = steps;
        self.options.warmup = Some(warmup);
        self.optimizer.set_schedule(self.options.optimizer(steps).schedule);
        self.model.device().empty_cache()?;
        self.failed = false;
        self.last_good = None;
        self.report.losses = run.losses.clone();
        self.report.validation_losses =
            run.validation_losses.iter().map(|&(step, loss)| ValidationLoss { step, loss }).collect();
        self.report.peak_device_bytes = self.model.device().peak_bytes();
        Ok(true)
    }
}
