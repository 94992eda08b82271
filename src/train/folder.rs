//! A run's folder on disk: PEFT's two files, and a checkpoint to resume from.
//!
//! The checkpoint is one safetensors file, so it is always whole. Its tensors are the optimiser's state, which
//! includes the adapter, and its metadata has a version, the losses so far and what the run depends on.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Examples, Training, ValidationLoss};
use crate::formats::{AtomicFile, remove_file, write_file};
use crate::models::{CONFIG_FILE, WEIGHTS_FILE};
use crate::{Error, Result, TensorFile, save_with_metadata};

const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
const VERSION_KEY: &str = "brainfloat_checkpoint";
const VERSION: &str = "1";
const RUN_KEY: &str = "run";

#[derive(Deserialize, Serialize)]
struct Run {
    identity: Map<String, Value>,
    steps: u32,
    warmup: u32,
    losses: Vec<f32>,
    validation_losses: Vec<(u32, f32)>,
}

impl Training {
    /// Writes the adapter into `folder` as PEFT's two files, and a checkpoint for [`resume`](Self::resume). Each
    /// file replaces an older one whole or not at all. After a failure, only the last good adapter is written.
    pub async fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, adapter) = (folder.as_ref(), self.adapter().await?);
        std::fs::create_dir_all(folder).map_err(Error::io(folder))?;
        if !self.failed {
            let run = Run {
                identity: self.identity(folder).await?,
                steps: self.report.steps,
                warmup: self.options.warmup_for(self.report.steps),
                losses: self.report.losses.clone(),
                validation_losses: self.report.validation_losses.iter().map(|v| (v.step, v.loss)).collect(),
            };
            let metadata = [(VERSION_KEY.into(), VERSION.into()), (RUN_KEY.into(), json!(run).to_string())];
            let state = self.optimizer.live_state()?;
            save_with_metadata(folder.join(CHECKPOINT_FILE), &state, &metadata.into()).await?;
        }

        let mut weights = AtomicFile::create(&folder.join(WEIGHTS_FILE))?;
        adapter.write(&mut weights)?;
        let (config, path) = (self.config(&adapter, self.model.0.name.as_deref()), folder.join(CONFIG_FILE));
        if std::fs::read(&path).is_ok_and(|old| old == config.as_bytes()) {
            return weights.finish();
        }
        // Another run's config may never stand beside these weights, not even for a moment.
        remove_file(&path)?;
        weights.finish()?;
        write_file(&path, config.as_bytes())
    }

    /// Goes on from the checkpoint in `folder`, to the losses that an unbroken run would have had. Gives false if
    /// there is none. It is an error if the model, the data or a setting other than the steps has changed.
    /// Steps and warm-up that the options leave open are the checkpoint's.
    pub async fn resume(&mut self, folder: impl AsRef<Path>) -> Result<bool> {
        let path = folder.as_ref().join(CHECKPOINT_FILE);
        let file = match TensorFile::open(&path) {
            Err(Error::NotFound { .. }) => return Ok(false),
            file => file?,
        };
        let (name, entry) = (path.display(), |key| file.metadata().get(key).map_or("", String::as_str));
        match entry(VERSION_KEY) {
            VERSION => {}
            "" => return Err(Error::format(name, "this is not a checkpoint of `finetune`")),
            other => {
                return Err(Error::unsupported(name, format!("version {other:?} needs a later brainfloat")));
            }
        }
        let run: Run = serde_json::from_str(entry(RUN_KEY)).map_err(|error| Error::format(&name, error))?;
        let warmup = self.options.warmup.unwrap_or(run.warmup);
        let identity = self.identity(folder.as_ref()).await?.into_iter();
        let pairs =
            identity.map(|(key, now)| (run.identity.get(&key).cloned().unwrap_or_default(), now, key));
        for (then, now, key) in pairs.chain([(run.warmup.into(), warmup.into(), "warm-up".into())]) {
            if then != now {
                let cause =
                    format!("this run's {key} was {then}, and is now {now}; resume it as it was started");
                return Err(Error::format(name, cause));
            }
        }
        let (done, steps) = (run.losses.len(), self.options.steps.unwrap_or(run.steps));
        if done > steps as usize {
            return Err(Error::format(
                name,
                format!("this run has made {done} steps, and {steps} are asked for"),
            ));
        }
        let state = file.load_all(self.model.device()).await?;
        self.optimizer.load_state(&state).await.map_err(|error| match error {
            Error::Argument { .. } | Error::Shape { .. } | Error::DType { .. } => Error::format(name, error),
            other => other,
        })?;
        drop(state);
        (self.report.steps, self.options.warmup) = (steps, Some(warmup));
        self.optimizer.set_schedule(self.options.optimizer(steps).schedule);
        self.model.device().empty_cache()?;
        (self.failed, self.last_good, self.report.losses) = (false, None, run.losses);
        self.report.validation_losses =
            run.validation_losses.into_iter().map(|(step, loss)| ValidationLoss { step, loss }).collect();
        self.report.peak_device_bytes = self.model.device().peak_bytes();
        Ok(true)
    }

    /// All that decides the losses, but for the steps and warm-up. The first that differs is blamed, so causes
    /// come before their effects. Numbers are text, which reads back exactly.
    async fn identity(&self, folder: &Path) -> Result<Map<String, Value>> {
        let mut rows = Vec::new();
        for linear in self.model.linears() {
            rows.extend(linear.blocks[0].narrow(0, 0, 1).to_vec().await?);
        }
        let tokens = |examples: &Examples| {
            let tokens = examples.all.iter().flatten().flat_map(|text| text.ids.iter().zip(&text.counts));
            digest(tokens.map(|(id, &counts)| id << 1 | u32::from(counts)))
        };
        // A run that started from the adapter in its own folder has overwritten it since.
        let lora = self.model.0.options.lora.as_ref().and_then(|lora| Path::new(lora).canonicalize().ok());
        let in_place = lora.is_some() && lora == folder.canonicalize().ok();
        let first = self.model.0.adapter.as_ref().map(|adapter| match in_place {
            true => "its own output".to_owned(),
            false => {
                digest(adapter.factors.values().flat_map(|f| f.a.iter().chain(&f.b)).map(|x| x.to_bits()))
            }
        });
        let targets = self.weights.iter().flatten().flat_map(|lora| lora.modules()).flat_map(str::bytes);
        let (options, adapter) = (&self.options, &self.settings);
        let identity = json!({
            "dtype": self.model.device().dtype(),
            "type of activations": self.model.0.options.activations,
            "model": digest(rows.into_iter().map(f32::to_bits)),
            "maximum length": options.max_length,
            "data": tokens(&self.data),
            "validation data": self.validation.as_ref().map(tokens),
            "first adapter": first,
            "batch size": options.batch_size,
            "learning rate": options.learning_rate.to_string(),
            "schedule": options.schedule,
            "weight decay": options.weight_decay.to_string(),
            "maximum gradient norm": options.max_grad_norm.to_string(),
            "rank": adapter.rank,
            "alpha": adapter.alpha.to_string(),
            "use of rsLoRA": adapter.rslora,
            "set of targets": digest(targets.map(u32::from)),
            "shuffling": options.shuffle,
            "seed": options.seed,
        });
        Ok(identity.as_object().cloned().unwrap_or_default())
    }
}

/// FNV-1a over words. It tells accidents apart, and must never change.
fn digest(words: impl Iterator<Item = u32>) -> String {
    let mix = |hash: u64, word| (hash ^ u64::from(word)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", words.fold(0xcbf2_9ce4_8422_2325, mix))
}
