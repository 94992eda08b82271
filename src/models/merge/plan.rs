//! Decides where each tensor of a merged model comes from, and what is added to it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::base::{Error, Result};
use crate::formats::File;
use crate::formats::safetensors::Entry;
use crate::layers::Factors;
use crate::models::adapter::{Places, current, transpose};
use crate::models::families::Spec;
use crate::models::weights::differ;
use crate::models::{Adapter, AdapterFiles, Module};
use crate::sources::Checkpoint;

/// One tensor of the merged model.
pub(super) struct Merged<'a> {
    pub name: &'a str,
    pub from: (&'a Entry, &'a dyn File),
    /// As the tensor lies in its file.
    pub factors: Option<Cow<'a, Factors>>,
}

pub(super) struct Plan<'a> {
    pub adapter: Adapter,
    checkpoint: &'a Checkpoint,
    /// The names of the embedding's weight and the output layer's. A tied checkpoint may lack either.
    tables: [String; 2],
    /// Whether the two are one matrix in the model, and the adapter makes them differ.
    unties: bool,
    is_decoder: bool,
    /// Whether the layers' matrices are stored as [in, out].
    transposed: bool,
}

impl<'a> Plan<'a> {
    pub async fn new(checkpoint: &'a Checkpoint, spec: &Spec, files: AdapterFiles) -> Result<Self> {
        let (embedding, head, tied, unused, transposed) = match spec {
            Spec::Transformer(spec) => {
                let (body, head) = spec.names.body_and_head(|name| checkpoint.get(name).is_some());
                let tied = spec.head.is_some_and(|head| head.tied);
                (
                    format!("{body}{}", spec.names.embedding),
                    head,
                    tied,
                    spec.names.unused,
                    spec.names.transposed,
                )
            }
            Spec::T5(spec) => ("shared".to_owned(), "lm_head", spec.tied, &[][..], false),
        };
        let tables = [&*embedding, head].map(|module| format!("{module}.weight"));
        let shape = tables.iter().find_map(|name| checkpoint.get(name)).map(|(entry, _)| &entry.shape[..]);
        let Some(&[rows, width]) = shape else {
            return Err(Error::format(checkpoint.name(), format!("tensor {:?} is missing", tables[0])));
        };
        let is_decoder = matches!(spec, Spec::Transformer(_));
        let for_text =
            || checkpoint.entries().filter(|entry| !unused.iter().any(|start| entry.name.starts_with(start)));
        let norms = for_text().filter(|entry| is_decoder && entry.name.ends_with("norm.weight"));
        let places = Places {
            modules: for_text().filter_map(|entry| module_of(entry, transposed)).collect(),
            embedding: Module { name: embedding, rows, width },
            tied: tied && !differ(checkpoint, &tables).await?,
            norms: norms.map(|entry| entry.name.clone()).collect(),
            unused,
        };
        let adapter = files.fit(&places)?;

        let mut plan = Self { adapter, checkpoint, tables, unties: false, is_decoder, transposed };
        let [of_embedding, of_head] =
            plan.tables.each_ref().map(|name| (plan.replacement(name), plan.factors(name)));
        plan.unties = places.tied && of_embedding != of_head;
        Ok(plan)
    }

    pub fn tensors(&self) -> Result<Vec<Merged<'_>>> {
        let mut names: BTreeSet<_> = self.checkpoint.entries().map(|entry| &entry.name).collect();
        if self.unties {
            names.extend(&self.tables);
        }
        let tensors: Vec<_> = names.iter().map(|name| self.tensor(name)).collect::<Result<_>>()?;
        // Fitting the adapter has not looked at a vision tower.
        let known: BTreeSet<_> = names.into_iter().chain(&self.tables).map(|name| current(name)).collect();
        let frozen = &self.adapter.frozen;
        let mut changed = frozen
            .factors
            .keys()
            .map(|module| format!("{module}.weight"))
            .chain(frozen.replaced.keys().cloned());
        match changed.find(|name| !known.contains(name)) {
            Some(name) => Err(Error::format(
                self.checkpoint.name(),
                format!("it lacks {name:?}, which the adapter changes"),
            )),
            None => Ok(tensors),
        }
    }

    fn tensor<'s>(&'s self, name: &'s str) -> Result<Merged<'s>> {
        let own = self
            .checkpoint
            .get(name)
            .or_else(|| self.tables.iter().find_map(|twin| self.checkpoint.get(twin)));
        let file = self.adapter.frozen.file.as_ref();
        let replacement = self.replacement(name).zip(file).and_then(|(stored, (file, _))| file.get(stored));
        let own = own.expect("the checkpoint has one of the tables");
        let from = replacement.unwrap_or(own);
        let rank = self.adapter.rank;
        let factors =
            self.factors(name).map(|factors @ Factors { a, b }| match self.transposed && is_in_layer(name) {
                true => Cow::Owned(Factors { a: transpose(b, b.len() / rank), b: transpose(a, rank) }),
                false => Cow::Borrowed(factors),
            });

        let resized = from.0.shape != own.0.shape && !self.tables.iter().any(|table| table == name);
        if resized
            || factors
                .as_deref()
                .is_some_and(|Factors { a, b }| from.0.shape != [b.len() / rank, a.len() / rank])
        {
            let cause =
                format!("tensor {name:?} has another shape than the adapter implies; is it another model's?");
            return Err(Error::format(self.checkpoint.name(), cause));
        }
        Ok(Merged { name, from, factors })
    }

    /// The name in the adapter's file of the tensor that takes the place of `name`.
    fn replacement(&self, name: &str) -> Option<&String> {
        self.adapter.frozen.replaced.get(&current(name))
    }

    fn factors(&self, name: &str) -> Option<&Factors> {
        let module = name.strip_suffix(".weight")?;
        self.adapter.factors.get(module).or_else(|| self.adapter.frozen.factors.get(&current(module)))
    }

    /// Brings the model's config up to date with what the adapter did to the embedding and the output layer.
    pub fn describe_in(&self, config: &mut Map<String, Value>) {
        if let Some(Value::Object(nested)) = config.get_mut("text_config") {
            self.describe_in(nested);
        }
        // T5 also scales its output by this setting. Two tables that differ are kept apart whatever it says.
        if self.unties && self.is_decoder {
            config.insert("tie_word_embeddings".into(), false.into());
        }
        if self.replacement(&self.tables[0]).is_some()
            && !config.contains_key("text_config")
            && let Ok(embedding) = self.tensor(&self.tables[0])
        {
            config.insert("vocab_size".into(), embedding.from.0.shape[0].into());
        }
    }
}

/// The module whose weight this is, if it is one in a layer.
fn module_of(entry: &Entry, transposed: bool) -> Option<Module> {
    let (name, &[rows, width]) = (entry.name.strip_suffix(".weight")?, &entry.shape[..]) else { return None };
    let [rows, width] = if transposed { [width, rows] } else { [rows, width] };
    (is_in_layer(name) && rows * width > 0).then(|| Module { name: name.into(), rows, width })
}

fn is_in_layer(name: &str) -> bool {
    [".layers.", ".block.", "transformer.h.", ".per_layer_model_projection"]
        .iter()
        .any(|part| current(name).contains(part))
}
