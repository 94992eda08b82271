//! Writes a checkpoint in MLX's affine format, on the host and a slice at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;
use safetensors::Dtype;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::compress::{BITS, GROUP, GROUPS, Packing, Quantised};
use super::export::{CONFIG, Export, set_dtype};
use super::families::Spec;
use super::inputs::Inputs;
use super::matrices::PARTS;
use super::packer::Packer;
use super::pieces::{Origin, Piece, SLICE};
use super::transformer::{BUFFERS, EXPERT_MODULES};
use super::weights::{differ, own_type};
use super::{Config, families};
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::codes::Affine;
use crate::formats::safetensors::Entry;
use crate::formats::{AtomicFile, FLOATS, File, Sink, copy_bytes, file_type, read_as, write};
use crate::kernels::{Code, TILE_ROWS};
use crate::sources::{Checkpoint, OnProgress, Progress, locate, require};

options! {
    /// How to [`quantize`].
    pub struct QuantizeOptions {
        /// The bits of a weight: 4, which is the default, or 8.
        bits: u32 = 4,
        /// How many weights share a scale and a bias: 32, 64 or 128. The default is 64.
        group_size: u32 = GROUP,
        /// The type of the scales, and of the tensors that stay floats. The default is each tensor's own.
        dtype: Option<DType> as Into = None,
        /// A branch, tag or commit of the model on the Hub. The default is `main`.
        revision: Option<String> as Into = None,
    }
}

/// What [`quantize`] wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Quantization {
    /// How many matrices were quantised.
    pub quantized: usize,
    /// The bytes of all tensors.
    pub weight_bytes: u64,
    /// Their bits over the model's weights, so with the scales and with what stays a float.
    pub bits_per_weight: f64,
}

type Stored<'a> = (&'a Entry, &'a dyn File);

/// One of the checkpoint's tensors, and what becomes of it.
struct Written<'a> {
    name: String,
    from: Stored<'a>,
    /// If it is the first expert's, the others'. They are stacked behind it, along a new axis.
    others: Option<Vec<Stored<'a>>>,
    /// `None` for integers, which are copied.
    dtype: Option<DType>,
    code: Option<Code>,
}

/// Writes `model`, a folder or a Hub id, into the folder `out` with its matrices quantised, as a checkpoint that
/// mlx-lm loads too. It needs no device, and the model may be larger than memory.
///
/// Nothing in `out` is replaced until every file is written.
pub async fn quantize(
    model: &str,
    out: impl AsRef<Path>,
    options: &QuantizeOptions,
    on_progress: impl Fn(Progress<'_>) + Send + Sync + 'static,
) -> Result<Quantization> {
    const OP: &str = "quantize";
    let &QuantizeOptions { bits, group_size: group, dtype, .. } = options;
    if !BITS.contains(&bits) || !GROUPS.contains(&group) {
        let got = format!("{bits} bits in groups of {group}");
        return Err(Error::argument(OP, "4 or 8 bits in groups of 32, 64 or 128", got));
    }
    dtype.iter().try_for_each(|dtype| dtype.expect_float(OP))?;
    let on_progress: OnProgress = Arc::new(on_progress);
    let inputs = Inputs::default();
    let located = locate(model, options.revision.as_deref(), on_progress.clone())?;
    let source = inputs.recording(&*located);
    let mut config = Config::read(&*require(&source, CONFIG).await?).await?;
    if Quantised::read(&config)?.is_some() {
        return Err(config.unsupported("the checkpoint is already quantised; use the original model"));
    }
    let mut spec = families::read(&config)?;
    if matches!(&spec, Spec::Transformer(spec) if spec.head.is_none() || spec.names.transposed) {
        return Err(config.unsupported(
            "mlx-lm has no quantised form of this model; use `compress` to quantise it as it loads",
        ));
    }
    let mut checkpoint = Checkpoint::open(&source).await?;
    if let Spec::Transformer(spec) = &mut spec {
        spec.arrange(&mut checkpoint);
        spec.rename_for_mlx(&mut checkpoint);
    }
    Export::check(OP, out.as_ref(), &inputs)?;
    let tensors = plan(&checkpoint, &spec, Packing::Affine { bits, group }, dtype, &mut config).await?;
    let quantized = tensors.iter().filter(|tensor| tensor.code.is_some()).count();
    if quantized == 0 {
        return Err(config.unsupported(format!("no matrix has a width that is a multiple of {group}")));
    }

    let mut export = Export::begin(out.as_ref(), &source, &Default::default()).await?;
    located.keep();
    let parts: Vec<_> = tensors.iter().flat_map(Written::parts).collect();
    let declared: Vec<_> = parts.iter().map(|(name, dtype, shape)| (&**name, *dtype, &**shape)).collect();
    let metadata = [("format".into(), "mlx".into())].into();
    let mut offsets = write::begin(&mut export.weights, &declared, &metadata)?.into_iter();
    let total = tensors.iter().flat_map(Written::stored).map(|(entry, _)| entry.bytes).sum();
    let mut done = 0;
    for tensor in &tensors {
        let mut places: Vec<_> = offsets.by_ref().take(tensor.parts().len()).collect();
        for from in tensor.stored() {
            tensor.write(from, &checkpoint, &mut export.weights, &mut places).await?;
            done += from.0.bytes;
        }
        on_progress(Progress::Load { done, total });
    }
    spell_rope_for_mlx(&mut config.values);
    dtype.into_iter().for_each(|dtype| set_dtype(&mut config.values, dtype));
    for key in ["quantization", "quantization_config"] {
        config.values.insert(key.into(), json!({ "group_size": group, "bits": bits, "mode": "affine" }));
    }
    export.finish(config.values)?;

    let count = |shape: &[usize]| shape.iter().map(|&len| len as u64).product::<u64>();
    let weight_bytes =
        declared.iter().map(|(_, dtype, shape)| count(shape) * dtype.bitsize() as u64 / 8).sum();
    let weights: u64 = tensors.iter().flat_map(Written::stored).map(|(entry, _)| count(&entry.shape)).sum();
    Ok(Quantization { quantized, weight_bytes, bits_per_weight: 8.0 * weight_bytes as f64 / weights as f64 })
}

/// Most of mlx-lm's models pass over `rope_parameters`, and would turn by other angles. They read the older keys.
fn spell_rope_for_mlx(config: &mut Map<String, Value>) {
    if let Some(Value::Object(nested)) = config.get_mut("text_config") {
        spell_rope_for_mlx(nested);
    }
    let Some(all) = config.get("rope_parameters").cloned() else { return };
    let own = all.get("full_attention").unwrap_or(&all);
    let is_scaled = own.get("rope_type").or(own.get("type")).is_some_and(|kind| kind != "default");
    let older = [
        ("rope_theta", &own["rope_theta"]),
        (
            "rope_scaling",
            if is_scaled && config.get("rope_scaling").is_none_or(Value::is_null) {
                own
            } else {
                &Value::Null
            },
        ),
        ("rope_local_base_freq", &all["sliding_attention"]["rope_theta"]),
    ];
    config.extend(
        older
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.into(), value.clone())),
    );
}

/// mlx-lm takes a tied model's one table by the embedding's name, and has no place for anything else.
async fn plan<'a>(
    checkpoint: &'a Checkpoint,
    spec: &Spec,
    packing: Packing,
    chosen: Option<DType>,
    config: &mut Config,
) -> Result<Vec<Written<'a>>> {
    let names = checkpoint
        .entries()
        .map(|entry| &entry.name)
        .filter(|name| !BUFFERS.iter().any(|end| name.ends_with(end)));
    let mut tensors: BTreeMap<_, _> =
        names.map(|name| (name.clone(), checkpoint.get(name).expect("it lists it"))).collect();
    let mut unused = &[][..];
    match spec {
        Spec::Transformer(spec) => {
            unused = spec.names.unused;
            let (body, head) = spec.names.body_and_head(|name| checkpoint.get(name).is_some());
            let tables = [format!("{body}{}.weight", spec.names.embedding), format!("{head}.weight")];
            let tied = spec.head.is_some_and(|head| head.tied);
            if tied && differ(checkpoint, &tables).await? {
                config.values.insert("tie_word_embeddings".into(), false.into());
            } else if let Some(head) = tied.then(|| tensors.remove(&tables[1])).flatten() {
                tensors.insert(tables[0].clone(), head);
            }
        }
        Spec::T5(_) => tensors.retain(|name, _| !name.ends_with("coder.embed_tokens.weight")),
    }
    let mut stacks = stack_experts(&mut tensors);
    let written = |(name, from): (String, Stored<'a>)| {
        let dtype = FLOATS.contains(&from.0.dtype).then(|| chosen.unwrap_or(own_type(from.0)));
        let is_plain = name.contains("relative_attention_bias") || name.ends_with("mlp.gate.weight");
        let stays = is_plain || unused.iter().any(|start| name.starts_with(start));
        let code = match (dtype, &from.0.shape[..]) {
            (Some(dtype), &[rows, width]) if rows * width > 0 && name.ends_with(".weight") && !stays => {
                packing.code(dtype, width)
            }
            _ => None,
        };
        Written { others: stacks.remove(&name), name, from, dtype, code }
    };
    Ok(tensors.into_iter().map(written).collect())
}

/// mlx-lm wants each of the experts' modules in one tensor. The first expert's takes that name, and this gives the others'.
fn stack_experts<'a>(tensors: &mut BTreeMap<String, Stored<'a>>) -> BTreeMap<String, Vec<Stored<'a>>> {
    let mut stacks = BTreeMap::new();
    for module in EXPERT_MODULES {
        let first = format!(".experts.0.{module}.weight");
        let blocks: Vec<_> =
            tensors.keys().filter_map(|name| Some(name.strip_suffix(&first)?.to_owned())).collect();
        for block in blocks {
            let name_of = |expert: usize| format!("{block}.experts.{expert}.{module}.weight");
            let own = tensors.remove(&name_of(0)).expect("it was just found");
            let is_alike = |(entry, _): &Stored| (entry.dtype, &entry.shape) == (own.0.dtype, &own.0.shape);
            let count =
                (1..).take_while(|&expert| tensors.get(&name_of(expert)).is_some_and(is_alike)).count();
            let name = format!("{block}.switch_mlp.{module}.weight");
            stacks.insert(
                name.clone(),
                (1..=count).filter_map(|expert| tensors.remove(&name_of(expert))).collect(),
            );
            tensors.insert(name, own);
        }
    }
    stacks
}

impl<'a> Written<'a> {
    fn stored(&self) -> impl Iterator<Item = Stored<'a>> {
        [self.from].into_iter().chain(self.others.iter().flatten().copied())
    }

    /// The name, the type and the shape of each tensor that it becomes.
    fn parts(&self) -> Vec<(String, Dtype, Vec<usize>)> {
        let Entry { dtype, shape, .. } = self.from.0;
        let dtype = self.dtype.map_or(*dtype, file_type);
        let stacked = |shape: &[usize]| {
            self.others.iter().map(|others| 1 + others.len()).chain(shape.iter().copied()).collect()
        };
        let Some(Code { bits, group, width, .. }) = self.code else {
            return vec![(self.name.clone(), dtype, stacked(shape))];
        };
        let module = self.name.strip_suffix("weight").expect("only weights get a code");
        let forms = [(Dtype::U32, width * bits / 32), (dtype, width / group), (dtype, width / group)];
        let part =
            |(part, (dtype, len))| (format!("{module}{part}"), dtype, stacked(&[shape[0], len as usize]));
        PARTS.into_iter().zip(forms).map(part).collect()
    }

    /// Writes one of its stored tensors at the `offsets` of its parts, and moves those on.
    async fn write(
        &self,
        from: Stored<'_>,
        checkpoint: &Checkpoint,
        sink: &mut AtomicFile,
        offsets: &mut [u64],
    ) -> Result<()> {
        let (entry, file) = from;
        let len: usize = entry.shape.iter().product();
        match (self.dtype, self.code) {
            (_, Some(code)) => {
                let pieces = vec![Piece { name: entry.name.clone(), values: 0..len as u64 }];
                return write_quantised(
                    &Packer::new(code, entry.shape[0], pieces, None),
                    checkpoint,
                    sink,
                    offsets,
                );
            }
            (Some(dtype), None) => {
                for start in (0..len).step_by(SLICE) {
                    let bytes = read_as(from, start as u64, SLICE.min(len - start), dtype).await?;
                    sink.write_at(offsets[0], &bytes)?;
                    offsets[0] += bytes.len() as u64;
                }
            }
            (None, None) => {
                copy_bytes(file, entry.offset..entry.offset + entry.bytes, sink, offsets[0]).await?;
                offsets[0] += entry.bytes;
            }
        }
        Ok(())
    }
}

/// The same tiles as loading would make, on every core, and then in MLX's order.
fn write_quantised(
    packer: &Packer,
    checkpoint: &Checkpoint,
    sink: &mut AtomicFile,
    offsets: &mut [u64],
) -> Result<()> {
    let code = packer.code;
    let job_rows = (SLICE / 4 / code.width as usize).max(1).next_multiple_of(TILE_ROWS);
    let job = |&first: &usize| {
        let rows = job_rows.min(packer.rows - first);
        let mut tiles = vec![[0; TILE_ROWS]; rows.div_ceil(TILE_ROWS) * code.tile_lines()];
        let origin = Origin::Stored(checkpoint);
        pollster::block_on(packer.read(&origin, code.bytes(first) as usize, cast_slice_mut(&mut tiles)))?;
        Ok(Affine::of(code, &tiles, rows))
    };
    let size = code.scale_type().size();
    let stored =
        |all: Vec<u32>| all.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect();
    let firsts: Vec<_> = (0..packer.rows).step_by(job_rows).collect();
    for firsts in firsts.chunks(64) {
        for Affine { words, scales, biases } in firsts.par_iter().map(job).collect::<Result<Vec<_>>>()? {
            let parts: [Vec<u8>; 3] = [cast_slice(&words).to_vec(), stored(scales), stored(biases)];
            for (offset, bytes) in offsets.iter_mut().zip(parts) {
                sink.write_at(*offset, &bytes)?;
                *offset += bytes.len() as u64;
            }
        }
    }
    Ok(())
}
