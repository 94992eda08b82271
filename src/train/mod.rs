//! Fine-tuning: trains a LoRA adapter on a frozen model.

mod data;
mod examples;
#[cfg(not(target_arch = "wasm32"))]
mod folder;
#[cfg(not(target_arch = "wasm32"))]
mod merge;
mod options;
mod order;
mod start;

pub use data::Dataset;
use examples::{Examples, Text};
#[cfg(not(target_arch = "wasm32"))]
pub use merge::{Merge, merge};
use options::OP;
pub use options::{FinetuneOptions, ScheduleKind};
use order::Order;
use serde::Serialize;
use web_time::Instant;

use crate::models::{Adapter, Decoder, Texts};
use crate::nn::Lora;
use crate::{DType, Error, Gradients, Model, Optimizer, Result, Tensor, no_grad};

/// One update.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TrainingStep {
    /// Its number, from 1.
    pub step: u32,
    /// How many the run has.
    pub steps: u32,
    /// The mean cross-entropy of its batch's counted tokens, before the update.
    pub loss: f32,
    /// As in the report.
    pub tokens_per_s: f64,
    /// The loss on the validation data after the update, at the steps where it is measured.
    pub validation_loss: Option<f32>,
}

/// The mean cross-entropy of all the validation data's counted tokens.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ValidationLoss {
    /// How many updates came before it.
    pub step: u32,
    /// The loss.
    pub loss: f32,
}

/// A run so far.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TrainingReport {
    /// How many steps the run has in all.
    pub steps: u32,
    /// Each step's loss, before its update. A resumed run has the earlier ones too.
    pub losses: Vec<f32>,
    /// From before the first step to after the last. Empty without validation data.
    pub validation_losses: Vec<ValidationLoss>,
    /// How many examples are trained on.
    pub examples: usize,
    /// How many more have nothing to learn within the maximum length.
    pub skipped: usize,
    /// How many of those trained on were cut at the maximum length.
    pub truncated: usize,
    /// How many validation examples have nothing to learn within the maximum length.
    pub validation_skipped: usize,
    /// All the batches' tokens, counted or not, over the time of their steps, without validation.
    pub tokens_per_s: f64,
    /// The most bytes that were ever on the device.
    pub peak_device_bytes: u64,
}

/// A run of [`Model::finetune`]. The work is done by [`next`](Self::next), and dropping it stops the run.
pub struct Training {
    model: Model,
    options: FinetuneOptions,
    data: Examples,
    order: Order,
    validation: Option<Examples>,
    /// Without factors: those are in `weights`.
    settings: Adapter,
    /// For each of the network's linear layers.
    weights: Vec<Option<Lora>>,
    /// A copy of the latest weights that gave a finite loss.
    last_good: Option<Vec<Option<Lora>>>,
    failed: bool,
    optimizer: Optimizer,
    /// The bytes of activations that the backward pass may keep.
    budget: u64,
    /// The tokens and the seconds of this process's steps.
    work: (u64, f64),
    report: TrainingReport,
}

impl Model {
    /// Starts to train a LoRA adapter: a copy of this model's own, or else a new one. The model does not change.
    ///
    /// ```no_run
    /// # pollster::block_on(async {
    /// # use brainfloat::{Dataset, Device, Model};
    /// # let device = Device::new(&Default::default()).await?;
    /// let model = Model::load(&device, "HuggingFaceTB/SmolLM2-135M-Instruct", &Default::default()).await?;
    /// let mut training = model.finetune(&Dataset::read("chats.jsonl")?, None, &Default::default())?;
    /// while let Some(step) = training.next().await? {
    ///     println!("step {}: loss {}", step.step, step.loss);
    /// }
    /// training.save("my-adapter").await?;
    /// let tuned = training.model().await?;
    /// # Ok::<_, brainfloat::Error>(()) }).unwrap();
    /// ```
    pub fn finetune(
        &self,
        data: &Dataset,
        validation: Option<&Dataset>,
        options: &FinetuneOptions,
    ) -> Result<Training> {
        options.check()?;
        decoder_of(self)?;
        let mut settings = options.first_adapter(self)?;
        let examples = |data| Examples::new(self, data, options.max_length.min(self.context()));
        let (data, validation) = (examples(data)?, validation.map(examples).transpose()?);
        let steps = options.steps.unwrap_or(3 * data.all.len().div_ceil(options.batch_size) as u32);

        let weights = map_weights(&self.upload_adapter(&settings)?, Tensor::with_grad)?;
        settings.factors.clear();
        let parameters: Vec<_> = weights.iter().flatten().flat_map(|lora| &lora.weights).collect();
        let optimizer = Optimizer::adamw(&parameters, &options.optimizer(steps))?;
        // The other half of what is free is for gradients, logits and the layer that is running.
        let device = self.device();
        let free = device.memory_limit().map_or(u64::MAX, |limit| limit.saturating_sub(device.live_bytes()));
        let budget =
            options.activation_bytes.unwrap_or((self.weight_bytes() / 4).max(320 << 20).min(free / 2));
        let report = TrainingReport {
            steps,
            examples: data.all.len(),
            skipped: data.skipped,
            truncated: data.truncated,
            validation_skipped: validation.as_ref().map_or(0, |validation| validation.skipped),
            ..TrainingReport::default()
        };
        Ok(Training {
            model: self.clone(),
            options: options.clone(),
            data,
            order: Order::default(),
            validation,
            settings,
            weights,
            last_good: None,
            failed: false,
            optimizer,
            budget,
            work: (0, 0.0),
            report,
        })
    }
}

impl Training {
    /// Makes one more update. `None` means that the run has ended.
    ///
    /// A loss or a gradient that is not finite is an [`Error::Overflow`], and ends the run. Its adapter is then
    /// the last one that gave a finite loss.
    pub async fn next(&mut self) -> Result<Option<TrainingStep>> {
        if self.failed {
            return Err(self.failure("loss"));
        }
        let (done, steps) = (self.report.losses.len() as u32, self.report.steps);
        if done >= steps {
            return Ok(None);
        }
        if self.report.validation_losses.is_empty() {
            self.validate().await?;
        }
        let (start, step) = (Instant::now(), done + 1);
        let examples = self.order.batch(self.data.all.len(), done, &self.options);
        let batch: Vec<_> = examples.iter().flat_map(|&example| &self.data.all[example]).collect();
        let first = examples[0];
        let tokens: u64 = batch.iter().map(|text| text.ids.len() as u64).sum();
        let (loss, gradients) = self.measure(&batch, true).await?;
        self.approve(loss)?;
        self.optimizer.step(&gradients.expect("a batch has a text"))?;
        self.report.losses.push(loss);
        if self.optimizer.skipped_steps().await? > 0 {
            self.failed = true;
            return Err(self.failure("gradient"));
        }
        self.work = (self.work.0 + tokens, self.work.1 + start.elapsed().as_secs_f64());
        let tokens_per_s = self.work.0 as f64 / self.work.1.max(1e-6);
        self.report.tokens_per_s = tokens_per_s;

        let due = step == steps || step % self.options.validate_every.unwrap_or(steps.div_ceil(4)) == 0;
        let validation_loss = if due { self.validate().await? } else { None };
        if step == steps && validation_loss.is_none() {
            // No later step would notice that this one has ruined the adapter.
            let (loss, _) = self.measure(&[&self.data.all[first][0]], false).await?;
            self.approve(loss)?;
        }
        self.report.peak_device_bytes = self.model.device().peak_bytes();
        Ok(Some(TrainingStep { step, steps, loss, tokens_per_s, validation_loss }))
    }

    /// The run so far.
    pub fn report(&self) -> &TrainingReport {
        &self.report
    }

    /// The model with a copy of the adapter as it is now. It shares the frozen weights.
    pub async fn model(&self) -> Result<Model> {
        self.model.with_adapter(self.adapter().await?)
    }

    /// Reads the adapter back.
    pub(crate) async fn adapter(&self) -> Result<Adapter> {
        // The latest update has not been tried yet, unless it was the run's last.
        let latest = Some(&self.weights).filter(|_| !self.failed);
        for weights in latest.into_iter().chain(&self.last_good) {
            let mut adapter = self.settings.clone();
            for lora in weights.iter().flatten() {
                lora.read(&mut adapter.factors).await?;
            }
            if adapter.factors.values().flat_map(|f| f.a.iter().chain(&f.b)).all(|value| value.is_finite()) {
                return Ok(adapter);
            }
        }
        Err(self.failure("loss"))
    }

    /// The text of `adapter`'s config, for a model that goes by the name of `base`.
    pub(crate) fn config(&self, adapter: &Adapter, base: Option<&str>) -> String {
        adapter.config(&self.model.modules(), base)
    }

    /// The mean loss of the counted tokens, and its gradients if `learn`. As many texts run together as fit.
    /// An overflow makes it infinite, which a GPU's own arithmetic may not.
    async fn measure(&self, texts: &[&Text], learn: bool) -> Result<(f32, Option<Gradients>)> {
        let counted = texts.iter().flat_map(|text| &text.counts).filter(|&&counts| counts).count();
        let room = decoder_of(&self.model)?.tokens_within(self.budget);
        let device = self.model.device();
        let overflows = device.synchronize().await.map(|()| device.overflows())?;
        let (mut rest, mut total, mut gradients) = (texts.iter().peekable(), 0.0, None::<Gradients>);
        while rest.peek().is_some() {
            let mut part = Texts::default();
            while let Some(text) =
                rest.next_if(|text| part.ids.is_empty() || part.ids.len() + text.ids.len() <= room)
            {
                text.pack(&mut part);
            }
            let share = || self.loss(&part)?.div(counted as f64);
            let mut loss = if learn { share()? } else { no_grad(share)? };
            if learn {
                let found = loss.backward()?;
                gradients = Some(if let Some(earlier) = gradients { earlier.add(found)? } else { found });
                loss = loss.detach();
            }
            total += f64::from(loss.item().await?);
        }
        Ok((if device.overflows() == overflows { total as f32 } else { f32::INFINITY }, gradients))
    }

    fn loss(&self, texts: &Texts) -> Result<Tensor> {
        let mut weights = self.weights.iter();
        let decoder = decoder_of(&self.model)?.with_linears(&mut |linear| {
            linear.update = weights.next().and_then(Option::as_ref).map(Lora::update).transpose()?;
            Ok(())
        })?;
        decoder.loss(texts, self.model.0.options.activations, self.budget)
    }

    async fn validate(&mut self) -> Result<Option<f32>> {
        let Some(validation) = &self.validation else { return Ok(None) };
        let texts: Vec<_> = validation.all.iter().flatten().collect();
        let (loss, _) = self.measure(&texts, false).await?;
        self.approve(loss)?;
        self.report.validation_losses.push(ValidationLoss { step: self.report.losses.len() as u32, loss });
        Ok(Some(loss))
    }

    /// Keeps a copy of the weights if the `loss` that they gave is finite, and otherwise ends the run.
    fn approve(&mut self, loss: f32) -> Result<()> {
        self.failed = !loss.is_finite();
        if self.failed {
            return Err(self.failure("loss"));
        }
        self.last_good = Some(map_weights(&self.weights, |weight| weight.copied(OP, DType::F32))?);
        Ok(())
    }

    fn failure(&self, what: &str) -> Error {
        let (done, types) =
            (self.report.losses.len(), [self.model.device().dtype(), self.model.0.options.activations]);
        let way_out = match done {
            _ if types.contains(&DType::F16) => "f16 overflows past 65,504, so use bf16",
            0 => "the model's weights may be damaged",
            _ => "lower the learning rate",
        };
        Error::Overflow {
            message: format!(
                "the {what} is not finite after {done} step{}; {way_out}",
                if done == 1 { "" } else { "s" }
            ),
        }
    }
}

impl std::fmt::Debug for Training {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Training({} of {} steps)", self.report.losses.len(), self.report.steps)
    }
}

fn decoder_of(model: &Model) -> Result<&Decoder> {
    model.0.network.decoder().ok_or_else(|| Error::argument(OP, "a decoder-only model", "an encoder-decoder"))
}

/// The same adapter, with `change` of each weight.
fn map_weights(weights: &[Option<Lora>], change: fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Option<Lora>>> {
    let mut weights = weights.to_vec();
    for weight in weights.iter_mut().flatten().flat_map(|lora| &mut lora.weights) {
        *weight = change(weight)?;
    }
    Ok(weights)
}
