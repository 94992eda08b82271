//! Puts an adapter beside a model's weights.

use std::sync::Arc;

use super::adapter::{Frozen, HEAD, Places, current};
use super::network::Part;
use super::weights::Weights;
use super::{Adapter, AdapterFiles, Loaded, Model, Module};
use crate::base::{Error, Result};
use crate::layers::{Factors, Linear, Lora};
use crate::sources::OnProgress;
use crate::tensor::Tensor;
use crate::text::Tokenizer;

impl Model {
    /// The same model without its adapter. It shares the weights.
    #[must_use]
    pub fn without_adapter(&self) -> Self {
        self.0.base.clone().unwrap_or_else(|| self.clone())
    }

    /// Whether it has an adapter.
    pub fn has_adapter(&self) -> bool {
        self.adapter().is_some()
    }

    fn visit(&self, mut see: impl FnMut(Part)) {
        _ = self.0.network.adapted(&mut |part| {
            see(part);
            Ok(())
        });
    }

    /// The linear layers that training adapts.
    pub(crate) fn linears(&self) -> Vec<Linear> {
        let mut linears = Vec::new();
        self.visit(|part| {
            if let Part::Layer(linear) = part {
                linears.push(linear.clone());
            }
        });
        linears
    }

    /// The modules that those layers stack.
    pub(crate) fn modules(&self) -> Vec<Module> {
        self.linears().iter().flat_map(modules_of).collect()
    }

    fn places(&self) -> Places {
        let mut tables = Vec::new();
        let mut norms = Vec::new();
        self.visit(|part| match part {
            Part::Embedding(table) | Part::Head(table) => tables.push(table.clone()),
            Part::Norm { parts, .. } => norms.extend(parts.iter().map(|(name, _)| name.clone())),
            Part::Layer(_) => {}
        });
        Places {
            modules: self.modules(),
            embedding: modules_of(&tables[0]).remove(0),
            tied: tables.get(1).is_some_and(|head| head.modules == tables[0].modules),
            norms,
            unused: self.network().unused(),
        }
    }

    /// The adapter's share of each linear layer.
    pub(crate) fn upload_adapter(&self, adapter: &Adapter) -> Result<Vec<Option<Lora>>> {
        self.linears().iter().map(|linear| Lora::new(linear, &adapter.factors, adapter.scale())).collect()
    }

    /// A model that shares these weights, with the adapter in `files` in place of any that this one has.
    pub(crate) async fn with_adapter(&self, files: AdapterFiles) -> Result<Self> {
        let base = self.without_adapter();
        let adapter = files.fit(&base.places())?;
        let frozen = &*adapter.frozen;
        let mut loaded = Loaded { base: Some(base.clone()), ..Loaded::clone(&base.0) };
        if !frozen.tokenizer.is_empty() {
            let own = base.tokenizer().map(Tokenizer::files).cloned().unwrap_or_default();
            if let Some(tokenizer) = Tokenizer::new(
                frozen.tokenizer.over(&own)?,
                base.0.tokenizer_by_class,
                &base.0.defaults.end_tokens,
            )? {
                loaded.tokenizer = Ok(tokenizer);
            }
        }

        let mut weights =
            Weights::new(base.device(), frozen.file.as_ref().map(|file| &file.0), base.0.keeps_types);
        let mut replacer = Replacer { frozen, weights: &mut weights, embedding: None };
        let update = |factors: Option<&Factors>, table: &Linear| -> Result<Option<[Tensor; 2]>> {
            let Some(factors) = factors else { return Ok(None) };
            let by_module = [(table.modules[0].0.clone(), factors.clone())].into();
            Lora::new(table, &by_module, adapter.scale())?.as_ref().map(Lora::update).transpose()
        };
        loaded.network = base.0.network.adapted(&mut |part| {
            match part {
                Part::Embedding(table) => {
                    replacer.table(&current(&table.modules[0].0), table)?;
                    table.update = update(frozen.embedding_factors(), table)?;
                }
                Part::Head(table) => {
                    replacer.table(HEAD, table)?;
                    table.update = update(frozen.factors.get(HEAD), table)?;
                }
                Part::Norm { parts, shift, weight } => replacer.norm(parts, shift, weight)?,
                Part::Layer(_) => {}
            }
            Ok(())
        })?;
        if frozen.file.is_some() {
            // The rest of the file is factors, or for images.
            weights.ignore(|_| true);
            loaded.weights = [&base.0.weights[..], &weights.by_name()].concat().into();
            let quiet: OnProgress = Arc::new(|_| ());
            weights.upload(&quiet).await?;
        }
        Self(Arc::new(loaded)).with_factors(adapter)
    }

    /// This model with other factors for its layers. What is frozen in `adapter` has to be in place already.
    pub(crate) fn with_factors(&self, adapter: Adapter) -> Result<Self> {
        let network = self.0.network.adapted(&mut |part| {
            if let Part::Layer(linear) = part {
                let lora = Lora::new(linear, &adapter.factors, adapter.scale())?;
                linear.update = lora.as_ref().map(Lora::update).transpose()?;
            }
            Ok(())
        })?;
        let adapter = Some(Arc::new(adapter));
        let base = Some(self.without_adapter());
        Ok(Self(Arc::new(Loaded { network, adapter, base, ..Loaded::clone(&self.0) })))
    }
}

fn modules_of(linear: &Linear) -> Vec<Module> {
    let module =
        |(name, rows): &(String, usize)| Module { name: name.clone(), rows: *rows, width: linear.width() };
    linear.modules.iter().map(module).collect()
}

/// Swaps a model's tensors for those that an adapter has whole.
struct Replacer<'a, 'b> {
    frozen: &'a Frozen,
    weights: &'a mut Weights<'b>,
    /// The embedding if it was replaced, which a tied output layer then shares.
    embedding: Option<Linear>,
}

impl Replacer<'_, '_> {
    fn table(&mut self, module: &str, table: &mut Linear) -> Result<()> {
        let Some(stored) = self.frozen.replaced.get(&format!("{module}.weight")) else { return Ok(()) };
        let module = stored.strip_suffix(".weight").unwrap_or(stored);
        *table = match self.embedding.take_if(|embedding| embedding.modules[0].0 == module) {
            Some(embedding) => embedding,
            None => {
                let rows = self.weights.rows_of(stored);
                self.weights.linear(&[(module.to_owned(), rows)], table.width(), false)?
            }
        };
        self.embedding = Some(table.clone());
        Ok(())
    }

    fn norm(&mut self, parts: &[(String, usize)], shift: f32, weight: &mut Tensor) -> Result<()> {
        let stored =
            |(name, len): &(String, usize)| Some((self.frozen.replaced.get(&current(name))?.clone(), *len));
        let found: Vec<_> = parts.iter().filter_map(stored).collect();
        if found.len() == parts.len() {
            *weight = self.weights.vector(&found, shift)?;
        } else if let (Some((name, _)), Some((file, _))) = (found.first(), &self.frozen.file) {
            let cause = format!("tensor {name:?} is there without the other norm of its attention");
            return Err(Error::unsupported(file.name(), cause));
        }
        Ok(())
    }
}
