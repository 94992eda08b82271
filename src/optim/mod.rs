//! SGD and AdamW. Steps are queued like any other op.

mod options;
mod schedule;
mod state;
mod watch;

pub use options::{AdamWOptions, GroupOptions, Rounding, SgdOptions};
pub use schedule::Schedule;
use watch::Watch;

use crate::base::{DType, Error, Result};
use crate::kernels::{Call, STEP_CLOCK, Step};
use crate::tensor::{Gradients, Tensor};

struct Parameter {
    weight: Tensor,
    /// The master weight and the two moments.
    state: [Option<Tensor>; 3],
    group: GroupOptions,
    /// When the optimiser itself last changed the weight.
    changed_at: u64,
}

impl Parameter {
    /// Lets the master weight take over the values that were written from outside, as by loading a state dict.
    fn follow_weight(&self) -> Result<()> {
        if let Some(master) = self.state[0].as_ref().filter(|_| self.weight.changed_at() != self.changed_at) {
            let weight = self.weight.detach();
            let is_as_left = master.to(weight.dtype())?.eq(&weight)?;
            master.assign("step", &master.where_(&is_as_left, &weight)?)?;
        }
        Ok(())
    }
}

/// Updates tensors from [`Tensor::with_grad`] in place, so every clone and view of them sees the change.
///
/// A step is skipped on the device, and counted, if its gradients are not all finite or their norm is past 1.8e19.
/// Twenty such steps in a row are an [`Error::Overflow`], from the last of them. A browser cannot wait for its GPU,
/// so there it comes from a later step, or from the next read of what was computed from the parameters.
///
/// ```
/// # pollster::block_on(async {
/// # use brainfloat::{Device, Optimizer, SgdOptions};
/// # let device = Device::new(&Default::default()).await?;
/// let w = device.ones(&[1])?.with_grad()?;
/// let mut optimizer = Optimizer::sgd(&[&w], &SgdOptions::default().learning_rate(0.001))?;
/// for _ in 0..100 {
///     optimizer.step(&w.sum(None)?.backward()?)?;
/// }
/// // Each update alone is too small for bf16, but the f32 master weight keeps them.
/// assert!((w.item().await? - 0.9).abs() < 0.002);
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
pub struct Optimizer {
    parameters: Vec<Parameter>,
    settings: Step,
    /// The options' rate, and one that was set in its place.
    first_rate: f64,
    set_rate: Option<f64>,
    schedule: Schedule,
    /// Calls of `step`, skipped ones too.
    steps: u32,
    clock: Tensor,
    watch: Watch,
}

impl Optimizer {
    /// Stochastic gradient descent.
    pub fn sgd(parameters: &[&Tensor], options: &SgdOptions) -> Result<Self> {
        let &SgdOptions { learning_rate, momentum, weight_decay, max_grad_norm, schedule, rounding, seed } =
            options;
        let settings = Step {
            momentum: amount("momentum", momentum)?,
            ..shared_settings(weight_decay, max_grad_norm, rounding, seed)?
        };
        Self::new(parameters, usize::from(momentum > 0.0), rounding, settings, learning_rate, schedule)
    }

    /// Adam with decoupled weight decay. Both moments are kept in f32.
    pub fn adamw(parameters: &[&Tensor], options: &AdamWOptions) -> Result<Self> {
        let &AdamWOptions {
            learning_rate,
            betas,
            eps,
            weight_decay,
            max_grad_norm,
            schedule,
            rounding,
            seed,
        } = options;
        if !betas.iter().all(|beta| (0.0..1.0).contains(beta)) {
            return Err(Error::argument(
                "optimizer",
                "betas from 0 up to but without 1",
                format!("{betas:?}"),
            ));
        }
        let [rate1, rate2] = betas.map(|beta| (1.0 - beta) as f32);
        let shared = shared_settings(weight_decay, max_grad_norm, rounding, seed)?;
        let settings = Step { rate1, rate2, eps: amount("eps", eps)?, ..shared };
        Self::new(parameters, 2, rounding, settings, learning_rate, schedule)
    }

    fn new(
        weights: &[&Tensor],
        moments: usize,
        rounding: Rounding,
        settings: Step,
        learning_rate: f64,
        schedule: Schedule,
    ) -> Result<Self> {
        amount("learning rate", learning_rate)?;
        let first = weights.first().ok_or_else(|| Error::argument("optimizer", "a parameter", "none"))?;
        let wide = first.home().with_dtype(DType::F32);
        let parameter = |(i, &weight): (usize, &&Tensor)| {
            if !weight.is_leaf()
                || !weight.home().is(&wide)
                || weights[..i].iter().any(|w| w.is_same_node(weight))
            {
                let expected = "different tensors from `with_grad`, on one device";
                return Err(Error::argument("optimizer", expected, format!("another as parameter {i}")));
            }
            let keep_master = rounding == Rounding::Master && weight.dtype().is_packed();
            let master = keep_master.then(|| weight.copied("optimizer", DType::F32)).transpose()?;
            let moment = |n: usize| (n < moments).then(|| wide.zeros(weight.shape())).transpose();
            Ok(Parameter {
                weight: weight.clone(),
                state: [master, moment(0)?, moment(1)?],
                group: GroupOptions::default(),
                changed_at: weight.changed_at(),
            })
        };
        let parameters = weights.iter().enumerate().map(parameter).collect::<Result<_>>()?;
        let clock = wide.from_bits(&STEP_CLOCK.map(f32::to_bits), &[STEP_CLOCK.len()], DType::F32)?;
        Ok(Self {
            parameters,
            settings,
            first_rate: learning_rate,
            set_rate: None,
            schedule,
            steps: 0,
            clock,
            watch: Watch::default(),
        })
    }

    /// Gives some of the parameters settings of their own, such as no weight decay for the norms. The schedule scales
    /// a group's learning rate too, and [`set_learning_rate`](Self::set_learning_rate) changes it in proportion.
    pub fn with_group(mut self, parameters: &[&Tensor], options: &GroupOptions) -> Result<Self> {
        amount("learning rate", options.learning_rate.unwrap_or(0.0))?;
        amount("weight decay", options.weight_decay.unwrap_or(0.0))?;
        for (i, weight) in parameters.iter().enumerate() {
            let stranger =
                || Error::argument("with_group", "parameters of this optimiser", format!("another at {i}"));
            let own = self.parameters.iter_mut().find(|own| own.weight.is_same_node(weight));
            own.ok_or_else(stranger)?.group = options.clone();
        }
        Ok(self)
    }

    /// Queues one update of every parameter. A parameter without a gradient is an error, and then none changes.
    pub fn step(&mut self, gradients: &Gradients) -> Result<()> {
        const OP: &str = "step";
        let gradients: Vec<_> =
            self.parameters.iter().map(|p| gradients.get(&p.weight)).collect::<Result<_>>()?;
        let squares: Vec<_> =
            gradients.iter().map(|g| g.sum_of_squares()?.unsqueeze(0)).collect::<Result<_>>()?;
        let rate = self.learning_rate();
        let group_factor =
            if self.first_rate > 0.0 { rate / self.first_rate } else { self.schedule.factor(self.steps) };
        let mut p = Step { learning_rate: rate as f32, ..self.settings };
        let squares = Tensor::join(&squares, 0)?.sum(None)?;
        let clock = &self.clock;
        Tensor::launch(OP, Call::BeginStep { p, squares: &squares, clock })?;
        // Every parameter of every step draws its own random stream.
        p.stream = self.steps.wrapping_mul(self.parameters.len() as u32);
        for (parameter, gradient) in self.parameters.iter_mut().zip(gradients) {
            parameter.follow_weight()?;
            let Parameter { weight, state, group, .. } = &*parameter;
            p.learning_rate = group.learning_rate.map_or(rate, |own| own * group_factor) as f32;
            p.weight_decay = group.weight_decay.map_or(self.settings.weight_decay, |own| own as f32);
            p.len = weight.numel() as u32;
            p.stream = p.stream.wrapping_add(1);
            let [master, first, second] = state.each_ref().map(Option::as_ref);
            Tensor::launch(OP, Call::Step { p, gradient, clock, weight, master, first, second })?;
            weight.mark_changed();
            parameter.changed_at = weight.changed_at();
        }
        self.steps = self.steps.saturating_add(1);
        self.watch.after_step(&self.clock)
    }

    /// The rate of the next step, after the schedule.
    pub fn learning_rate(&self) -> f64 {
        self.set_rate.unwrap_or(self.first_rate) * self.schedule.factor(self.steps)
    }

    /// Sets the rate that the schedule scales. It becomes a part of the [`state`](Self::state).
    pub fn set_learning_rate(&mut self, learning_rate: f64) -> Result<()> {
        amount("learning rate", learning_rate)?;
        self.set_rate = Some(learning_rate);
        Ok(())
    }

    #[cfg(all(feature = "models", not(target_arch = "wasm32")))]
    pub(crate) fn set_schedule(&mut self, schedule: Schedule) {
        self.schedule = schedule;
    }

    /// How many of this optimiser's steps were skipped. This waits for the device;
    /// [`Device::skipped_steps`](crate::Device::skipped_steps) does not.
    pub async fn skipped_steps(&self) -> Result<u32> {
        Ok(self.clock.narrow(0, 1, 1).item().await? as u32)
    }
}

impl std::fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Optimizer({} parameters, {} steps)", self.parameters.len(), self.steps)
    }
}

fn shared_settings(weight_decay: f64, max_grad_norm: f64, rounding: Rounding, seed: u64) -> Result<Step> {
    Ok(Step {
        weight_decay: amount("weight decay", weight_decay)?,
        max_norm: amount("gradient norm", max_grad_norm)?,
        stochastic: (rounding == Rounding::Stochastic).into(),
        seed_low: seed as u32,
        seed_high: (seed >> 32) as u32,
        ..Step::default()
    })
}

fn amount(what: &str, value: f64) -> Result<f32> {
    let fits = value >= 0.0 && (value as f32).is_finite();
    if fits {
        Ok(value as f32)
    } else {
        Err(Error::argument("optimizer", format!("a finite {what} from 0 on"), value))
    }
}
