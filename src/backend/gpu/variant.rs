//! The shaders of the kernels that have several, and which stands in for which.

/// One way to run a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Variant {
    MatmulRegisters,
    MatmulTiled,
    MatmulCooperative,
    MatvecRows,
    MatvecWorkgroup,
    MatvecSubgroup,
    AttentionRows,
    AttentionTiled,
    AttentionWorkgroup,
    AttentionSubgroup,
    AttentionGradRows,
    AttentionGradTiled,
    NormRows,
    NormWorkgroup,
    NormSubgroup,
    TopKCounting,
    TopKWorkgroup,
}

use Variant::*;

impl Variant {
    /// Each with its name, in the enum's order.
    pub const ALL: [(Self, &str); 17] = [
        (MatmulRegisters, "matmul_registers"),
        (MatmulTiled, "matmul_tiled"),
        (MatmulCooperative, "matmul_cooperative"),
        (MatvecRows, "matvec_rows"),
        (MatvecWorkgroup, "matvec_workgroup"),
        (MatvecSubgroup, "matvec_subgroup"),
        (AttentionRows, "attention_rows"),
        (AttentionTiled, "attention_tiled"),
        (AttentionWorkgroup, "attention_workgroup"),
        (AttentionSubgroup, "attention_subgroup"),
        (AttentionGradRows, "attention_grad_rows"),
        (AttentionGradTiled, "attention_grad_tiled"),
        (NormRows, "norm_rows"),
        (NormWorkgroup, "norm_workgroup"),
        (NormSubgroup, "norm_subgroup"),
        (TopKCounting, "top_k_counting"),
        (TopKWorkgroup, "top_k_workgroup"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    /// The variants that can run whatever this one does, the fastest on hardware first.
    pub fn stand_ins(self) -> &'static [Self] {
        match self {
            MatmulRegisters | MatmulTiled | MatmulCooperative => &[MatmulTiled, MatmulRegisters],
            MatvecRows | MatvecWorkgroup | MatvecSubgroup => &[MatvecSubgroup, MatvecWorkgroup, MatvecRows],
            AttentionRows | AttentionTiled | AttentionWorkgroup | AttentionSubgroup => {
                &[AttentionSubgroup, AttentionWorkgroup, AttentionRows]
            }
            AttentionGradRows | AttentionGradTiled => &[AttentionGradTiled, AttentionGradRows],
            NormRows | NormWorkgroup | NormSubgroup => &[NormSubgroup, NormWorkgroup, NormRows],
            TopKCounting | TopKWorkgroup => &[TopKWorkgroup, TopKCounting],
        }
    }

    pub fn is_matvec(self) -> bool {
        matches!(self, MatvecRows | MatvecWorkgroup | MatvecSubgroup)
    }

    pub fn uses_subgroups(self) -> bool {
        matches!(self, MatvecSubgroup | AttentionSubgroup | NormSubgroup)
    }
}
