//! Decides how a model's matrices are compressed, from the user's setting and the checkpoint's config.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Config;
use crate::base::{DType, Result};
use crate::kernels::{Code, MAX_CODED_WIDTH};

/// MLX's default, and ours.
pub(super) const GROUP: u32 = 64;
/// What we read and write of MLX's affine format.
pub(super) const BITS: [u32; 2] = [4, 8];
pub(super) const GROUPS: [u32; 3] = [32, 64, 128];

/// How to hold a model's matrices in less memory. They are packed as they load, and kernels read them as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compress {
    /// Every bit of bf16 weights, in three quarters of the memory.
    Lossless,
    /// Rounded to 8 bits, with a scale and a bias for each 64 weights.
    Q8,
    /// The same with 4 bits.
    Q4,
}

impl Compress {
    /// From the least loss to the most.
    pub(super) const ALL: [Self; 3] = [Self::Lossless, Self::Q8, Self::Q4];

    pub(crate) fn name(self) -> &'static str {
        ["lossless", "q8", "q4"][self as usize]
    }

    pub(super) fn packing(self) -> Packing {
        match self {
            Self::Lossless => Packing::Lossless,
            Self::Q8 => Packing::Affine { bits: 8, group: GROUP },
            Self::Q4 => Packing::Affine { bits: 4, group: GROUP },
        }
    }
}

/// What is done to matrices that are stored as floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    Lossless,
    Affine { bits: u32, group: u32 },
}

impl Packing {
    /// The code for a matrix that would otherwise lie in `dtype`, if it can have one. As in MLX, a row has to be whole
    /// groups.
    pub fn code(self, dtype: DType, width: usize) -> Option<Code> {
        let code = match self {
            Self::Lossless => {
                (dtype == DType::BF16 && width.is_multiple_of(8)).then(|| Code::lossless(width))
            }
            Self::Affine { bits, group } => {
                width.is_multiple_of(group as usize).then(|| Code::affine(bits, group, dtype, width))
            }
        };
        code.filter(|_| width <= MAX_CODED_WIDTH)
    }

    /// For a model none of whose matrices gets a code.
    pub fn why_unused(self) -> &'static str {
        match self {
            Self::Lossless => {
                "nothing was compressed: the lossless code is for bf16 matrices whose width is a multiple of 8"
            }
            Self::Affine { .. } => {
                "nothing was quantised: that needs matrices whose width is a multiple of 64"
            }
        }
    }

    /// The least that a weight takes.
    pub fn bits(self) -> f64 {
        match self {
            Self::Lossless => 12.0,
            Self::Affine { bits, group } => f64::from(bits) + 32.0 / f64::from(group),
        }
    }
}

/// How a config says that its checkpoint is quantised. Each tensor's own shape has the last word.
#[derive(Clone, Copy, Debug)]
pub(super) struct Quantised {
    /// For the layers that it does not name.
    pub usual: Packing,
    /// The fewest bits of any layer.
    pub least: Packing,
}

impl Quantised {
    /// Refuses, by name, whatever is not MLX's affine format in a size that we read.
    pub fn read(config: &Config) -> Result<Option<Self>> {
        let find = |key| config.nested(key).map(|inner| inner.filter(|inner| !inner.values.is_empty()));
        let way_out = "use the original model, or one from MLX with 4 or 8 bits";
        let refuse =
            |what: &str| config.unsupported(format!("the checkpoint is quantised with {what}; {way_out}"));
        let of_transformers = find("quantization_config")?;
        if let Some(method) =
            of_transformers.as_ref().map(|all| all.get::<String>("quant_method")).transpose()?.flatten()
        {
            return Err(refuse(&method));
        }
        let Some(all) = find("quantization")?.or(of_transformers) else { return Ok(None) };
        let packing = |layer: &Config| {
            let either = |key| layer.values.get(key).or(all.values.get(key)).unwrap_or(&Value::Null);
            if let Some(mode) = either("mode").as_str().filter(|&mode| mode != "affine") {
                return Err(refuse(mode));
            }
            let known = |key, sizes: &[u32]| sizes.iter().copied().find(|&size| *either(key) == size);
            match (known("bits", &BITS), known("group_size", &GROUPS)) {
                (Some(bits), Some(group)) => Ok(Packing::Affine { bits, group }),
                _ if either("bits").is_null() || either("group_size").is_null() => {
                    Err(refuse("an unnamed method"))
                }
                _ => Err(refuse(&format!("{} bits in groups of {}", either("bits"), either("group_size")))),
            }
        };
        let usual = packing(&all)?;
        let mut least = usual;
        for (name, _) in all.values.iter().filter(|(_, value)| value.is_object()) {
            let own = packing(&all.nested(name)?.expect("it is an object"))?;
            if own.bits() < least.bits() {
                least = own;
            }
        }
        Ok(Some(Self { usual, least }))
    }
}

/// What loading does to float matrices. Those that a quantised checkpoint has were left so on purpose, unless the
/// weights are made up.
pub(super) fn packing(
    config: &Config,
    compress: Option<Compress>,
    is_made_up: bool,
) -> Result<Option<Packing>> {
    let wanted = compress.map(Compress::packing);
    let Some(Quantised { usual, .. }) = Quantised::read(config)? else { return Ok(wanted) };
    match (wanted, usual) {
        (Some(Packing::Affine { bits, .. }), Packing::Affine { bits: own, .. }) if bits != own => {
            let cause = format!(
                "the checkpoint is already quantised to {own} bits; leave compress out, or use the original model"
            );
            Err(config.unsupported(cause))
        }
        _ if is_made_up => Ok(Some(usual)),
        _ => Ok(wanted.filter(|&wanted| wanted == Packing::Lossless)),
    }
}
