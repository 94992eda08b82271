//! Fine-tuning: trains a LoRA adapter on a frozen model.

mod answer;
#[cfg(not(target_arch = "wasm32"))]
mod checkpoint;
mod cross_entropy;
mod data;
mod evaluate;
mod examples;
#[cfg(not(target_arch = "wasm32"))]
mod folder;
mod loss;
mod options;
mod order;
mod preview;
mod start;

#[cfg(not(target_arch = "wasm32"))]
pub use checkpoint::SavedRun;
#[cfg(feature = "cli")]
pub(crate) use data::read_prompts;
pub use data::{DataOptions, Dataset, Split};
pub use evaluate::{EvaluateOptions, EvaluatedExample, Evaluation, EvaluationReport};
use examples::{Examples, Text};
#[cfg(not(target_arch = "wasm32"))]
pub use folder::{EarlierRun, RunFolder};
use loss::{Meter, default_budget};
use options::OP;
pub use options::{FinetuneOptions, ScheduleKind};
use order::Order;
pub use preview::{Preview, PreviewSpan, PreviewText};
use serde::Serialize;
use web_time::Instant;

use crate::base::{DType, Error, Result};
use crate::layers::{Layer, Lora};
use crate::models::{Adapter, Model, Part};
use crate::optim::Optimizer;
use crate::tensor::{Gradients, Tensor};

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
    /// How many records have nothing to learn: no wanted answer, or none within the maximum length.
    pub skipped: usize,
    /// How many of those trained on were cut at the maximum length.
    pub truncated: usize,
    /// How many validation records have nothing to learn.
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
    sources: Sources,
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
    /// It takes a pass over the weights, so it is made once.
    #[cfg(not(target_arch = "wasm32"))]
    model_digest: std::sync::OnceLock<String>,
}

/// What a run's examples are made from.
struct Sources {
    data: Dataset,
    validation: Option<Dataset>,
}

impl Sources {
    fn examples(&self, model: &Model, max_length: Option<usize>) -> Result<(Examples, Option<Examples>)> {
        let examples = |data| Examples::new(model, data, max_length);
        Ok((examples(&self.data)?, self.validation.as_ref().map(examples).transpose()?))
    }
}

impl Model {
    /// Starts to train a LoRA adapter: a copy of this model's own, or else a new one. The model does not change.
    /// Without `validation`, any that lay beside `data` in its folder is used.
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
        self.expect_decoder_only(OP)?;
        if let Some(Layer { name, .. }) =
            self.network().stack().layers.iter().find(|layer| !layer.has_gradient())
        {
            let got = format!(
                "{name}, whose gated linear attention has no gradient yet; train it with PEFT instead"
            );
            return Err(Error::argument(OP, "layers that have gradients", got));
        }
        let mut settings = options.first_adapter(self)?;
        let sources = Sources { data: data.clone(), validation: validation.or(data.validation()).cloned() };
        let (data, validation) = sources.examples(self, options.max_length)?;
        let steps = options.steps.unwrap_or(3 * data.all.len().div_ceil(options.batch_size) as u32);

        let weights = map_weights(&self.upload_adapter(&settings)?, Tensor::with_grad)?;
        settings.factors.clear();
        let parameters: Vec<_> = weights.iter().flatten().flat_map(|lora| &lora.weights).collect();
        let optimizer = Optimizer::adamw(&parameters, &options.optimizer(steps))?;
        let mut training = Training {
            model: self.clone(),
            options: options.clone(),
            sources,
            data,
            order: Order::default(),
            validation,
            settings,
            weights,
            last_good: None,
            failed: false,
            optimizer,
            budget: options.activation_bytes.unwrap_or_else(|| default_budget(self)),
            work: (0, 0.0),
            report: TrainingReport { steps, ..TrainingReport::default() },
            #[cfg(not(target_arch = "wasm32"))]
            model_digest: Default::default(),
        };
        training.count_examples();
        Ok(training)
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
        let done = self.report.losses.len() as u32;
        let steps = self.report.steps;
        if done >= steps {
            return Ok(None);
        }
        if self.report.validation_losses.is_empty() {
            self.validate().await?;
        }
        let start = Instant::now();
        let step = done + 1;
        let examples = self.order.batch(self.data.all.len(), done, &self.options);
        let batch: Vec<_> = examples.iter().flat_map(|&example| &self.data.all[example].texts).collect();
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

        let due =
            step == steps || step.is_multiple_of(self.options.validate_every.unwrap_or(steps.div_ceil(4)));
        let validation_loss = if due { self.validate().await? } else { None };
        if step == steps && validation_loss.is_none() {
            // No later step would notice that this one has ruined the adapter.
            self.try_weights().await?;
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
        self.model.with_factors(self.adapter().await?)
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

    /// The names and contents of `adapter`'s text files, for a model that goes by the name of `base`.
    pub(crate) fn text_files(&self, adapter: &Adapter, base: Option<&str>) -> Vec<(&'static str, String)> {
        adapter.text_files(&self.model.modules(), base)
    }

    /// Makes the examples again, with another maximum length.
    #[cfg(not(target_arch = "wasm32"))]
    fn set_max_length(&mut self, max_length: Option<usize>) -> Result<()> {
        (self.data, self.validation) = self.sources.examples(&self.model, max_length)?;
        self.options.max_length = max_length;
        self.order = Order::default();
        self.count_examples();
        Ok(())
    }

    fn count_examples(&mut self) {
        self.report.examples = self.data.all.len();
        self.report.skipped = self.data.skipped;
        self.report.truncated = self.data.truncated;
        self.report.validation_skipped = self.validation.as_ref().map_or(0, |validation| validation.skipped);
    }

    /// The mean loss of the counted tokens under the weights as they are now, and its gradients if `learn`.
    async fn measure(&self, texts: &[&Text], learn: bool) -> Result<(f32, Option<Gradients>)> {
        let network = || {
            let mut weights = self.weights.iter();
            self.model.network().adapted(&mut |part| {
                if let Part::Layer(linear) = part {
                    linear.update = weights.next().and_then(Option::as_ref).map(Lora::update).transpose()?;
                }
                Ok(())
            })
        };
        Meter { model: &self.model, budget: self.budget, network }.measure(texts, learn).await
    }

    /// Ends the run unless the weights as they are now give a finite loss on one text.
    pub(crate) async fn try_weights(&mut self) -> Result<()> {
        if self.failed {
            return Ok(());
        }
        let shortest = self.data.texts().min_by_key(|text| text.ids.len()).expect("there is an example");
        let (loss, _) = self.measure(&[shortest], false).await?;
        self.approve(loss)
    }

    async fn validate(&mut self) -> Result<Option<f32>> {
        let Some(validation) = &self.validation else { return Ok(None) };
        let texts: Vec<_> = validation.texts().collect();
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
        let done = self.report.losses.len();
        let way_out = match done {
            _ if self.model.activations() == DType::F16 => "f16 overflows past 65,504, so use bf16",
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

/// The same adapter, with `change` of each weight.
fn map_weights(weights: &[Option<Lora>], change: fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Option<Lora>>> {
    let mut weights = weights.to_vec();
    for weight in weights.iter_mut().flatten().flat_map(|lora| &mut lora.weights) {
        *weight = change(weight)?;
    }
    Ok(weights)
}
