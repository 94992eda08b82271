//! Picks the next token from the largest logits, in transformers' order: repetition penalty, temperature,
//! top-k, top-p.

use std::collections::HashSet;

use super::GenerateOptions;
use crate::backend::cpu::{random_bits, unit_interval};
use crate::models::Defaults;
use crate::{Error, Result};

pub(super) struct Sampler {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    penalty: f32,
    /// The tokens that the penalty applies to.
    seen: HashSet<u32>,
    key: [u32; 2],
    draws: u32,
}

impl Sampler {
    pub fn new(options: &GenerateOptions, defaults: &Defaults, prompt: &[u32]) -> Result<Self> {
        let temperature = options.temperature.unwrap_or(defaults.temperature);
        let top_p = options.top_p.unwrap_or(defaults.top_p);
        let penalty = options.repetition_penalty.unwrap_or(defaults.repetition_penalty);
        for (valid, expected, got) in [
            (temperature >= 0.0 && temperature.is_finite(), "a temperature from 0 on", temperature),
            ((0.0..=1.0).contains(&top_p), "a top-p from 0 to 1", top_p),
            (penalty > 0.0 && (penalty as f32).is_normal(), "a positive repetition penalty", penalty),
        ] {
            if !valid {
                return Err(Error::argument("generate", expected, got));
            }
        }
        let top_k = match options.top_k.unwrap_or(defaults.top_k) {
            _ if temperature == 0.0 => 1,
            0 => usize::MAX,
            top_k => top_k,
        };
        let now = || web_time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        let seed = options.seed.unwrap_or_else(now);
        let (seen, key) = (prompt.iter().copied().collect(), [seed as u32, (seed >> 32) as u32]);
        Ok(Self { temperature, top_k, top_p, penalty: penalty as f32, seen, key, draws: 0 })
    }

    /// How many of the largest logits the choice can depend on.
    pub fn candidates(&self) -> usize {
        match self.penalty {
            1.0 => self.top_k,
            // It only lowers the tokens seen, so the others among these stay on top.
            1.0.. => self.top_k.saturating_add(self.seen.len()),
            _ => usize::MAX,
        }
    }

    /// `candidates` are tokens with their logits, largest first.
    pub fn pick(&mut self, mut candidates: Vec<(u32, f32)>) -> u32 {
        if self.penalty != 1.0 {
            for (_, logit) in candidates.iter_mut().filter(|(token, _)| self.seen.contains(token)) {
                *logit = if *logit < 0.0 { *logit * self.penalty } else { *logit / self.penalty };
            }
            candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
        }
        candidates.truncate(self.top_k);
        let token = candidates[if candidates.len() == 1 { 0 } else { self.draw(&candidates) }].0;
        self.seen.insert(token);
        token
    }

    fn draw(&mut self, candidates: &[(u32, f32)]) -> usize {
        let weights =
            candidates.iter().map(|(_, logit)| (f64::from(logit - candidates[0].1) / self.temperature).exp());
        let running: Vec<f64> =
            weights.scan(0.0, |sum, weight| Some(*sum + weight).inspect(|next| *sum = *next)).collect();
        let last = running.len() - 1;
        // The fewest tokens whose probabilities reach top-p.
        let last = running.partition_point(|&sum| sum < self.top_p * running[last]).min(last);
        self.draws += 1;
        let target = f64::from(unit_interval(random_bits(self.key, 0, self.draws)[0])) * running[last];
        running.partition_point(|&sum| sum <= target).min(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each of four tokens with probabilities 0.4, 0.3, 0.2 and 0.1 is drawn.
    fn frequencies(options: GenerateOptions) -> [f64; 4] {
        let defaults = Defaults {
            end_tokens: vec![],
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            repetition_penalty: 1.0,
            max_tokens: 1,
        };
        let mut sampler = Sampler::new(&options.seed(7), &defaults, &[]).unwrap();
        let mut counts = [0.0; 4];
        for _ in 0..20_000 {
            counts[sampler.pick((0..).zip([0.4, 0.3, 0.2, 0.1].map(f32::ln)).collect()) as usize] += 1.0;
        }
        counts.map(|count| count / 20_000.0)
    }

    #[test]
    fn draws_follow_the_distribution() {
        let options = GenerateOptions::default;
        for (options, weights) in [
            (options(), [4.0, 3.0, 2.0, 1.0]),
            (options().temperature(0.5), [16.0, 9.0, 4.0, 1.0]),
            (options().temperature(0.0), [1.0, 0.0, 0.0, 0.0]),
            (options().top_k(2), [4.0, 3.0, 0.0, 0.0]),
            (options().top_p(0.75), [4.0, 3.0, 2.0, 0.0]),
            (options().top_p(0.0), [1.0, 0.0, 0.0, 0.0]),
            (options().top_k(3).top_p(0.75), [4.0, 3.0, 0.0, 0.0]),
        ] {
            for (got, weight) in frequencies(options.clone()).into_iter().zip(weights) {
                let p: f64 = weight / weights.iter().sum::<f64>();
                assert!(
                    (got - p).abs() <= 4.0 * (p * (1.0 - p) / 20_000.0).sqrt(),
                    "{options:?}: {got} for {p}"
                );
            }
        }
    }
}
