//! Reads `config.json` and `generation_config.json`, with errors that name the file and the key.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::base::{Error, Result};
use crate::formats::{File, TextFile, parse_config};

/// No real model comes near these, and past them sizes could overflow.
pub(super) const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub file: String,
    pub values: Map<String, Value>,
}

impl Config {
    pub async fn read(file: &dyn File) -> Result<Self> {
        Ok(Self { file: file.name().to_owned(), values: parse_config(&TextFile::read(file).await?)? })
    }

    /// `None` if the key is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.values.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value).map_err(|error| self.invalid(format!("{key}: {error}")))
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(format!("{key} is missing")))
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    pub fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        let most = if key.ends_with("_layers") || key == "n_layer" { MAX_LAYERS } else { MAX_SIZE };
        match self.get(key)? {
            Some(size) if size == 0 || size > most => {
                Err(self.invalid(format!("{key} is {size}, not from 1 to {most}")))
            }
            size => Ok(size),
        }
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.optional_size(key)?.map_or_else(|| self.require(key), Ok)
    }

    /// A size that has a narrower limit.
    pub fn size_within(&self, key: &str, range: RangeInclusive<usize>) -> Result<usize> {
        match self.size(key)? {
            size if range.contains(&size) => Ok(size),
            size => Err(self.unsupported(format!(
                "{key} is {size}, not from {} to {}",
                range.start(),
                range.end()
            ))),
        }
    }

    pub fn optional_positive(&self, key: &str) -> Result<Option<f64>> {
        self.get::<f64>(key)?.map(|_| self.positive(key)).transpose()
    }

    pub fn positive(&self, key: &str) -> Result<f64> {
        let value: f64 = self.require(key)?;
        if value > 0.0 {
            Ok(value)
        } else {
            Err(self.invalid(format!("{key} is {value}, not a positive number")))
        }
    }

    pub fn nested(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.get(key)?.map(|values| Self { file: self.file.clone(), values }))
    }

    /// Fills in the keys that are absent, from an object. A null stays.
    #[must_use]
    pub fn with_defaults(&self, defaults: Value) -> Self {
        let mut config = self.clone();
        for (key, value) in defaults.as_object().into_iter().flatten() {
            config.values.entry(key).or_insert_with(|| value.clone());
        }
        config
    }

    /// Sets one key.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.values.insert(key.into(), value.into());
        self
    }

    /// Refuses a setting that would change the result, unless it is absent, null or `allowed`.
    pub fn expect(&self, key: &str, allowed: impl Into<Value>) -> Result<()> {
        let allowed = allowed.into();
        match self.values.get(key) {
            Some(value)
                if !value.is_null()
                    && *value != allowed
                    && value.as_f64().is_none_or(|n| Some(n) != allowed.as_f64()) =>
            {
                Err(self.unsupported(format!("{key} = {value} is not supported; only {allowed} is")))
            }
            _ => Ok(()),
        }
    }

    /// Values given as one or as a list.
    pub fn list<T: DeserializeOwned>(&self, key: &str) -> Result<Option<Vec<T>>> {
        match self.values.get(key) {
            Some(Value::Array(_)) => self.get(key),
            _ => Ok(self.get(key)?.map(|only| vec![only])),
        }
    }

    pub fn invalid(&self, cause: impl std::fmt::Display) -> Error {
        Error::format(&self.file, cause)
    }

    pub fn unsupported(&self, cause: impl std::fmt::Display) -> Error {
        Error::unsupported(&self.file, cause)
    }
}
