//! All that decides a run's losses, but for its steps and its warm-up.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::base::{DType, Result};
use crate::models::Compress;
use crate::train::Training;
use crate::train::examples::Text;

const DTYPE: &str = "dtype";
pub(super) const OWN_TYPES: &str = "use of the checkpoint's own types";
pub(super) const MODEL: &str = "model";
const MAX_LENGTH: &str = "maximum length";
pub(super) const DATA: &str = "data";
pub(super) const VALIDATION: &str = "validation data";
const FIRST_ADAPTER: &str = "first adapter";

/// Settings and digests, by the names that messages give them. Numbers are text, which reads back exactly.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Identity(pub Map<String, Value>);

impl Identity {
    /// Says how `now` differs. Causes come before their effects, so the first difference is the one to blame.
    pub fn difference_from(&self, now: &Self) -> Option<String> {
        // Whether the type was chosen does not matter by itself: the model's digest has any rounding.
        let mut entries = now.0.iter().filter(|(key, _)| *key != OWN_TYPES);
        let then = |key: &str| self.0.get(key).unwrap_or(&Value::Null);
        let (key, value) = entries.find(|(key, value)| then(key) != *value)?;
        Some(format!("{key} was {}, and is now {value}", then(key)))
    }

    /// Whether this is of the same run as `now`, by what every version records alike.
    pub fn is_same_run_as(&self, now: &Self) -> bool {
        let mut comparable = now.clone();
        if !self.0.contains_key(OWN_TYPES) {
            comparable.0.retain(|key, _| ![MODEL, DATA, VALIDATION].contains(&key.as_str()));
        }
        self.difference_from(&comparable).is_none()
    }

    pub fn chosen_dtype(&self) -> Option<DType> {
        let dtype = self.0.get(DTYPE)?.as_str()?.parse().ok();
        dtype.filter(|_| self.0.get(OWN_TYPES) != Some(&Value::Bool(true)))
    }

    pub fn max_length(&self) -> Option<usize> {
        usize::try_from(self.0.get(MAX_LENGTH)?.as_u64()?).ok()
    }
}

impl Training {
    /// For a checkpoint in `folder`.
    pub(super) async fn identity(&self, folder: &Path) -> Result<Identity> {
        if self.model_digest.get().is_none() {
            _ = self.model_digest.set(self.digest_model().await?);
        }
        Ok(self.identity_with(folder, self.model_digest.get().expect("it was just set")))
    }

    /// Every weight, and every number of the config that the results depend on.
    async fn digest_model(&self) -> Result<String> {
        let mut digest = Digest::default();
        digest.add_floats(&self.model.network().numbers());
        for weight in self.model.weights() {
            weight.read(|values| digest.add_floats(values)).await?;
        }
        Ok(digest.finish())
    }

    pub(super) fn identity_with(&self, folder: &Path, model_digest: &str) -> Identity {
        // A run that started from the adapter in its own folder has overwritten it since.
        let lora = self.model.options().lora.as_ref().and_then(|lora| Path::new(lora).canonicalize().ok());
        let in_place = lora.is_some() && lora == folder.canonicalize().ok();
        let first_adapter = self.model.adapter().map(|adapter| {
            let mut digest = Digest::default();
            for factors in adapter.factors.values().chain(adapter.frozen.factors.values()) {
                digest.add_floats(&factors.a);
                digest.add_floats(&factors.b);
            }
            if in_place { "its own output".to_owned() } else { digest.finish() }
        });
        let mut targets = Digest::default();
        for module in self.weights.iter().flatten().flat_map(|lora| lora.modules()) {
            targets.add(module.bytes().map(u32::from));
        }
        let options = &self.options;
        let adapter = &self.settings;
        let identity = json!({
            DTYPE: self.model.device().dtype(),
            OWN_TYPES: self.model.keeps_types(),
            "type of activations": self.model.activations(),
            "quantisation": self.model.options().compress.filter(|&compress| compress != Compress::Lossless),
            MODEL: model_digest,
            MAX_LENGTH: options.max_length,
            DATA: digest_of(self.data.texts()),
            VALIDATION: self.validation.as_ref().map(|validation| digest_of(validation.texts())),
            FIRST_ADAPTER: first_adapter,
            "batch size": options.batch_size,
            "learning rate": options.learning_rate.to_string(),
            "schedule": options.schedule,
            "weight decay": options.weight_decay.to_string(),
            "maximum gradient norm": options.max_grad_norm.to_string(),
            "rank": adapter.rank,
            "alpha": adapter.alpha.to_string(),
            "use of rsLoRA": adapter.rslora,
            "set of targets": targets.finish(),
            "shuffling": options.shuffle,
            "seed": options.seed,
        });
        Identity(identity.as_object().cloned().unwrap_or_default())
    }
}

pub(super) fn digest_of<'a>(texts: impl Iterator<Item = &'a Text>) -> String {
    let mut digest = Digest::default();
    for text in texts {
        digest.add(text.ids.iter().zip(&text.counts).map(|(id, &counts)| id << 1 | u32::from(counts)));
    }
    digest.finish()
}

/// FNV-1a over words. It tells accidents apart, and must never change.
pub(super) struct Digest(u64);

impl Default for Digest {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Digest {
    fn add(&mut self, words: impl Iterator<Item = u32>) {
        self.0 = words.fold(self.0, |hash, word| (hash ^ u64::from(word)).wrapping_mul(0x100_0000_01b3));
    }

    pub fn add_floats(&mut self, values: &[f32]) {
        self.add(values.iter().map(|value| value.to_bits()));
    }

    pub fn finish(&self) -> String {
        format!("{:016x}", self.0)
    }
}
