//! Rotary position settings, in both spellings of the config and with their scalings.

use std::f64::consts::TAU;

use serde_json::json;

use super::config::{Config, MAX_SIZE};
use crate::base::{DType, Result};
use crate::device::Device;
use crate::layers::Batch;
use crate::ops::{rope_frequencies, rope_table};
use crate::tensor::Tensor;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    /// One for each pair of values that turns.
    frequencies: Vec<f32>,
    /// LongRoPE's: the shortest text that takes other frequencies, and those.
    long: Option<(usize, Vec<f32>)>,
    /// Multiplies the cosines and sines.
    amplitude: f32,
    /// The positions that it is made for.
    pub context: usize,
}

impl Rope {
    /// From `rope_scaling` or `rope_parameters`, whichever `config` has, with `rope_theta` beside or inside.
    pub fn read(config: &Config, head_dim: usize) -> Result<Self> {
        Self::read_with(config, head_dim, false)
    }

    /// As `read`, for a family in which `partial_rotary_factor` says how much of a head turns.
    pub fn read_partial(config: &Config, head_dim: usize) -> Result<Self> {
        Self::read_with(config, head_dim, true)
    }

    fn read_with(config: &Config, head_dim: usize, may_be_partial: bool) -> Result<Self> {
        let parameters = config.nested("rope_scaling")?.or(config.nested("rope_parameters")?);
        let parameters =
            parameters.unwrap_or_else(|| Config { values: Default::default(), ..config.clone() });
        if let Some((key, _)) = parameters.values.iter().find(|(_, value)| value.is_object()) {
            return Err(
                config.unsupported(format!("RoPE settings for {key} are not supported in this architecture"))
            );
        }
        let inner_theta =
            config.nested("rope_parameters")?.map(|p| p.get::<f64>("rope_theta")).transpose()?.flatten();
        let defaults = json!({
            "rope_theta": inner_theta.or(config.get("rope_theta")?).unwrap_or(10_000.0),
            "rope_type": parameters.get("type")?.unwrap_or_else(|| "default".to_owned()),
            "original_max_position_embeddings": config.size("max_position_embeddings")?,
            "partial_rotary_factor": config.get("partial_rotary_factor")?.unwrap_or(1.0),
        });
        let p = parameters.with_defaults(defaults);
        let kind: String = p.require("rope_type")?;
        if !may_be_partial && kind != "proportional" {
            [config, &p].iter().try_for_each(|config| config.expect("partial_rotary_factor", 1.0))?;
        }
        let share = p.positive("partial_rotary_factor")?;
        let turning = (head_dim as f64 * share) as usize;
        let width = if kind == "proportional" { head_dim } else { turning };
        if share > 1.0 || width == 0 || width % 2 == 1 {
            return Err(config
                .unsupported(format!("RoPE cannot turn {turning} of a head's {head_dim} values in pairs")));
        }

        let mut rope = Self {
            frequencies: rope_frequencies(width, p.positive("rope_theta")?),
            long: None,
            amplitude: 1.0,
            context: config.size("max_position_embeddings")?,
        };
        match kind.as_str() {
            // Dynamic scaling starts past `max_position_embeddings`, where the context ends.
            "default" | "dynamic" => {}
            // The pairs span the whole head, and the slowest stand still.
            "proportional" => {
                rope.frequencies[turning / 2..].fill(0.0);
                rope.slow(p.with_defaults(json!({ "factor": 1 })).positive("factor")?, |_, _| 1.0);
            }
            "longrope" => rope.longrope(&p)?,
            "linear" => rope.slow(p.positive("factor")?, |_, _| 1.0),
            "llama3" => rope.llama3(&p)?,
            "yarn" => rope.yarn(&p)?,
            other => {
                let cause = format!(
                    "RoPE type {other:?} is not supported; default, dynamic, linear, llama3, longrope, proportional and yarn are"
                );
                return Err(config.unsupported(cause));
            }
        }
        Ok(rope)
    }

    /// See [`Cache::announce`](crate::layers::Cache::announce).
    pub fn long_from(&self) -> Option<usize> {
        self.long.as_ref().map(|(from, _)| *from)
    }

    /// The cosines and sines of a batch's positions, in f32 and a row for each.
    pub fn table(&self, device: &Device, batch: &Batch) -> Result<Tensor> {
        let mut table = Vec::new();
        for (positions, text_len) in batch.texts() {
            let long = self.long.as_ref().filter(|(from, _)| text_len >= *from);
            let frequencies = long.map_or(&self.frequencies, |(_, frequencies)| frequencies);
            table.extend(rope_table(positions.map(|position| position as u32), frequencies));
        }
        table.iter_mut().for_each(|value| *value *= self.amplitude);
        let width = 2 * self.frequencies.len();
        device.with_dtype(DType::F32).tensor(&table, &[table.len() / width, width])
    }

    /// All that decides its table.
    #[cfg(not(target_arch = "wasm32"))]
    pub fn numbers(&self) -> impl Iterator<Item = f32> {
        let long = self
            .long
            .iter()
            .flat_map(|(from, frequencies)| frequencies.iter().copied().chain([*from as f32]));
        self.frequencies.iter().copied().chain([self.amplitude]).chain(long)
    }

    /// Each pair is slowed by a factor of its own, and by another in a text past the original context.
    fn longrope(&mut self, p: &Config) -> Result<()> {
        let original = p.size("original_max_position_embeddings")?;
        let slowed = |key: &str| {
            let factors: Vec<f32> = p.require(key)?;
            if factors.len() != self.frequencies.len() || !factors.iter().all(|&factor| factor > 0.0) {
                return Err(p.invalid(format!("{key} is not {} positive numbers", self.frequencies.len())));
            }
            Ok(self.frequencies.iter().zip(factors).map(|(frequency, factor)| frequency / factor).collect())
        };
        let (short, long) = (slowed("short_factor")?, slowed("long_factor")?);
        self.frequencies = short;
        self.long = Some((original + 1, long));
        let factor: f64 = p.get("factor")?.unwrap_or(self.context as f64 / original as f64);
        let sharpening = (1.0 + factor.max(1.0).ln() / (original as f64).ln()).sqrt();
        self.amplitude = p.get("attention_factor")?.unwrap_or(sharpening) as f32;
        Ok(())
    }

    /// Moves each frequency towards itself over `factor`, by the share that its pair's number and it give.
    fn slow(&mut self, factor: f64, share: impl Fn(f64, f64) -> f64) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let share = share(pair as f64, f64::from(*frequency)).clamp(0.0, 1.0);
            *frequency = (f64::from(*frequency) * (1.0 - share + share / factor)) as f32;
        }
    }

    /// Pairs that turn few times over the original context are slowed, and those that turn often are not.
    fn llama3(&mut self, p: &Config) -> Result<()> {
        let few = p.positive("low_freq_factor")?;
        let many = p.positive("high_freq_factor")?;
        let context = p.positive("original_max_position_embeddings")?;
        if many < few {
            return Err(p.invalid("high_freq_factor is below low_freq_factor"));
        }
        self.slow(p.positive("factor")?, |_, frequency| (many - context * frequency / TAU) / (many - few));
        Ok(())
    }

    /// As llama3, but the ramp is linear in the pair's number, and the scores are sharpened.
    fn yarn(&mut self, p: &Config) -> Result<()> {
        let p = p.with_defaults(json!({ "beta_fast": 32, "beta_slow": 1, "truncate": true }));
        let factor = p.positive("factor")?;
        let pairs = self.frequencies.len() as f64;
        let context = p.positive("original_max_position_embeddings")?;
        let theta = p.positive("rope_theta")?;
        let pair_turning =
            |key| p.positive(key).map(|turns| pairs * (context / (turns * TAU)).ln() / theta.ln());
        let mut low = pair_turning("beta_fast")?;
        let mut high = pair_turning("beta_slow")?;
        if p.flag("truncate")? {
            (low, high) = (low.floor(), high.ceil());
        }
        let low = low.max(0.0);
        let high = high.min(2.0 * pairs - 1.0);
        self.slow(factor, |pair, _| (pair - low) / if high == low { 0.001 } else { high - low });

        // Publishers add yarn to a config without raising `max_position_embeddings`.
        self.context = self.context.max(((context * factor) as usize).min(MAX_SIZE));

        let sharpening = |weight: f64| 0.1 * weight * factor.max(1.0).ln() + 1.0;
        let weight = |key| p.get::<f64>(key).map(|weight| weight.filter(|&weight| weight != 0.0));
        let derived =
            weight("mscale")?.zip(weight("mscale_all_dim")?).map(|(a, b)| sharpening(a) / sharpening(b));
        self.amplitude = p.get("attention_factor")?.or(derived).unwrap_or(sharpening(1.0)) as f32;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(values: serde_json::Value) -> Result<Rope> {
        let config = Config { file: "config.json".into(), values: Default::default() };
        Rope::read(&config.with_defaults(values).with_defaults(json!({ "max_position_embeddings": 64 })), 4)
    }

    #[test]
    fn yarn_lengthens_the_context() {
        assert_eq!(read(json!({ "rope_scaling": { "type": "yarn", "factor": 4 } })).unwrap().context, 256);
    }

    #[test]
    fn both_spellings_give_the_base() {
        let old = read(json!({ "rope_theta": 500_000, "rope_scaling": null })).unwrap();
        assert_eq!(
            old,
            read(json!({ "rope_parameters": { "rope_theta": 5e5, "rope_type": "default" } })).unwrap()
        );
        assert!(old.frequencies[0] == 1.0 && (old.frequencies[1] - 0.001_414_21).abs() < 1e-8);
    }
}
