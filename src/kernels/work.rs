//! What a launch is called in a profile, and the least that it asks of any hardware.

use super::{Kernel, Launch};

/// The work of matrix products and attention, beside which the rest of a model's is small.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub multiply_adds: u64,
    /// Of weights and the KV cache, each read once.
    pub bytes: u64,
}

impl Work {
    pub fn add(&mut self, launch: &Launch) {
        let (rows, values, operand) = match launch.kernel {
            // The launch for the first block of experts counts for all.
            Kernel::Matmul(p) | Kernel::Matvec(p) if p.first_matrix > 0 => return,
            Kernel::Matmul(p) | Kernel::Matvec(p) if p.code.is_some() => {
                self.bytes += u64::from(p.batch) * p.code.bytes((p.n << p.gated) as usize);
                (p.batch * p.m, (u64::from(p.n) * u64::from(p.k)) << p.gated, None)
            }
            Kernel::Matmul(p) | Kernel::Matvec(p) => {
                (p.m, (u64::from(p.batch) * u64::from(p.n) * u64::from(p.k)) << p.gated, launch.slot("b"))
            }
            Kernel::Attention(p) | Kernel::RopeAttention(p) => {
                let keys = u64::from(p.spans) * u64::from(p.mean_keys);
                let values = keys * u64::from(p.kv_heads * (p.head_dim + p.value_dim));
                (p.queries * p.heads / p.kv_heads, values, launch.slot("keys").or(launch.slot("cache")))
            }
            _ => return,
        };
        self.multiply_adds += u64::from(rows) * values;
        self.bytes += operand.map_or(0, |operand| values * operand.dtype.size() as u64);
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { multiply_adds: self.multiply_adds - earlier.multiply_adds, bytes: self.bytes - earlier.bytes }
    }
}

impl Kernel {
    /// Its name, with a product's M×K×N.
    pub fn label(&self) -> String {
        let name = self.signature().name;
        match self {
            Self::Matmul(p) | Self::Matvec(p) => format!("{name} {}×{}×{}", p.m, p.k, p.n << p.gated),
            _ => name.to_owned(),
        }
    }
}
