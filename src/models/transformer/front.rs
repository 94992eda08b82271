//! What comes before the first layer: the embeddings of tokens, of their positions and of their types.

use super::{InputSpec, TransformerSpec};
use crate::base::{DType, Error, Result};
use crate::device::Device;
use crate::layers::{Batch, Embedding, Input, Linear, Norm, RelativeBias};
use crate::models::weights::Weights;
use crate::ops::Fusion;
use crate::tensor::Tensor;

#[derive(Clone)]
pub(super) struct Front {
    device: Device,
    spec: InputSpec,
    pub tokens: Embedding,
    positions: Option<Embedding>,
    types: Option<Embedding>,
    pub norm: Option<Norm>,
    pub relative: Option<RelativeBias>,
    pub per_layer: Option<PerLayerEmbedding>,
}

/// Each layer's own embedding of a token: a row of a second table, plus a projection of the token's usual embedding.
#[derive(Clone)]
pub(super) struct PerLayerEmbedding {
    table: Embedding,
    pub projection: Linear,
    norm: Norm,
}

impl Front {
    pub fn load(
        spec: &TransformerSpec,
        weights: &mut Weights,
        body: &str,
        tokens: Embedding,
    ) -> Result<Self> {
        let &TransformerSpec { names, hidden, input, .. } = spec;
        let name = |module: &str| format!("{body}{module}");
        let mut table =
            |module: &str, rows: usize, width: usize| weights.plain_table((name(module), rows), width);
        let positions = input.positions.map(|rows| table(names.positions, rows, hidden)).transpose()?;
        let types = input.types.map(|rows| table(names.types, rows, hidden)).transpose()?;
        let mut relative = None;
        if let Some(buckets) = input.relative {
            let table = table("encoder.relative_attention_bias", buckets.count, spec.layers[0].heads.heads)?;
            relative = Some(RelativeBias { table, buckets });
        }
        let norm =
            names.input_norm.map(|module| weights.norm(&name(module), hidden, spec.norm)).transpose()?;
        let mut per_layer = None;
        if let Some(width) = input.per_layer {
            let all = spec.layers.len() * width;
            per_layer = Some(PerLayerEmbedding {
                table: Embedding {
                    table: weights.linear(
                        &[(name("embed_tokens_per_layer"), spec.vocabulary)],
                        all,
                        false,
                    )?,
                },
                projection: weights.linear(&[(name("per_layer_model_projection"), all)], hidden, false)?,
                norm: weights.norm(&name("per_layer_projection_norm"), width, spec.norm)?,
            });
        }
        Ok(Self {
            device: weights.device().clone(),
            spec: input,
            tokens,
            positions,
            types,
            norm,
            relative,
            per_layer,
        })
    }

    /// The first layer's input.
    pub fn embed(&self, batch: &Batch) -> Result<Tensor> {
        // A sum of several embeddings is rounded once.
        let dtype = if self.positions.is_some() { DType::F32 } else { batch.activations };
        let mut x = match (&batch.input, self.spec.table_scale) {
            (Input::Ids(ids), Some(scale)) => {
                self.tokens.forward(ids, dtype)?.mul(self.device.dtype().round(scale))?
            }
            (Input::Ids(ids), None) => self.tokens.forward(ids, dtype)?,
            (Input::Embeddings(x), _) => x.to(dtype)?.contiguous()?,
        };
        if let Some(scale) = self.spec.scale {
            x = x.mul(scale)?;
        }
        if let Some(table) = &self.types {
            let types = batch.types.clone().map_or_else(|| self.device.indices(&[0], &[1]), Ok)?;
            x = x.add(table.forward(&types, dtype)?)?;
        }
        if let Some(table) = &self.positions {
            x = x.add(table.forward(&self.position_ids(batch)?, dtype)?)?;
        }
        if let Some(norm) = &self.norm {
            x = norm.forward(&x)?;
        }
        x.to(batch.activations)
    }

    fn position_ids(&self, batch: &Batch) -> Result<Tensor> {
        let indices = |values: Vec<u32>| self.device.indices(&values, &[values.len()]);
        let (Some(padding), Input::Ids(ids)) = (self.spec.padding, &batch.input) else {
            let first = self.spec.padding.map_or(0, |padding| padding + 1);
            return indices(batch.positions().map(|position| first + position as u32).collect());
        };
        // The ids are on the device, so the tokens other than padding are counted there.
        let counts = ids.ne(padding)?.to(DType::I32)?;
        let so_far = counts.cumsum(0)?;
        let first_rows =
            indices(batch.positions().enumerate().map(|(row, position)| (row - position) as u32).collect())?;
        let before_text = so_far.sub(&counts)?.index_select(0, &first_rows)?;
        so_far.sub(before_text)?.mul(counts)?.add(padding)
    }

    /// `[rows, layers, width]`, if the layers have embeddings of their own. `x` is what `embed` gave.
    pub fn embed_per_layer(&self, batch: &Batch, x: &Tensor) -> Result<Option<Tensor>> {
        let Some(PerLayerEmbedding { table, projection, norm }) = &self.per_layer else { return Ok(None) };
        let Input::Ids(ids) = &batch.input else {
            return Err(Error::argument(
                "hidden_states",
                "ids, which each of this model's layers looks up",
                "embeddings",
            ));
        };
        let width = norm.weight.numel();
        let shape = [x.shape()[0], projection.rows() / width, width];
        let looked_up =
            table.forward(ids, DType::F32)?.mul(self.device.dtype().round((width as f32).sqrt()))?;
        let projected = projection.forward_normed(x, None, Fusion::default(), DType::F32)?;
        let projected = norm.forward(&projected.mul((x.shape()[1] as f64).powf(-0.5))?.reshape(&shape)?)?;
        projected.add(looked_up.reshape(&shape)?)?.mul(0.5_f64.sqrt())?.to(batch.activations).map(Some)
    }
}
