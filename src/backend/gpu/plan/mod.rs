//! Maps a launch to a shader and a number of workgroups.

mod attention;
mod product;
mod recurrent;

use product::product;

use super::choices::{Choices, Class};
use super::shader::{Declarations, Shader, Slot};
use super::tiles::Tile;
use super::variant::Variant;
use super::variants::Variants;
use crate::kernels::*;

/// The workgroup size of kernels whose invocations do not cooperate.
const THREADS: u32 = 128;

pub(super) struct Plan<'a> {
    pub shader: Shader,
    pub params: &'a [u8],
    pub groups: u64,
    /// Roughly, the multiply-adds of one workgroup. It bounds submissions.
    pub group_cost: u64,
    /// For a kernel that has several.
    pub variant: Option<Variant>,
    /// For a matrix product: its tile and, where there is a tuner, its class.
    pub tile: Option<Tile>,
    pub class: Option<Class>,
}

pub(super) fn plan<'a>(launch: &'a Launch, variants: &Variants, choices: Option<&Choices>) -> Plan<'a> {
    let quads = |len: u32| u64::from(len.div_ceil(4));
    match &launch.kernel {
        // This drops their code from a build without models.
        Kernel::DeltaGates(_)
        | Kernel::DeltaRule(_)
        | Kernel::Group(_)
        | Kernel::Pick(_)
        | Kernel::Rope(_)
        | Kernel::ShortConv(_)
        | Kernel::Unpack(_)
            if cfg!(not(feature = "models")) =>
        {
            unreachable!("only models launch these")
        }
        Kernel::Attention(p) | Kernel::RopeAttention(p) => attention::attention(launch, p, variants),
        Kernel::AttentionGrad(of, p) => attention::attention_grad(launch, *of, p, variants),
        Kernel::AttentionMerge(p) => attention::attention_merge(launch, p),
        Kernel::BeginStep(p) => {
            Plan::new(launch, p).with("MAX_SKIPS", MAX_SKIPS_IN_A_ROW).aligned(&["clock"]).groups(1, 1, 1)
        }
        Kernel::DeltaGates(p) => recurrent::delta_gates(launch, p),
        Kernel::DeltaRule(p) => recurrent::delta_rule(launch, p, variants),
        Kernel::Peak(p) => peak(launch, p, variants),
        Kernel::Fill(op, p) => {
            Plan::new(launch, p).op(*op as u32, FillOp::NAMES).aligned(&["y"]).invocations(quads(p.len), 16)
        }
        Kernel::Fold(p) => Plan::new(launch, p)
            .aligned(&["y"])
            .invocations(quads(p.planes * p.size[0] * p.size[1]), p.kernel[0] * p.kernel[1]),
        Kernel::Gather(p) => Plan::new(launch, p)
            .aligned(&["earlier", "y"])
            .aligned_if(p.index_inner == 0 && p.inner.is_multiple_of(4), &["x"])
            .invocations(quads(p.outer * p.count * p.inner), 1),
        Kernel::Group(p) => {
            let cost = 32 * u64::from(p.len) * u64::from(p.experts);
            Plan::new(launch, p).with("MAX_EXPERTS", MAX_EXPERTS as u32).groups(THREADS, 1, cost)
        }
        Kernel::LayerNorm(p) => norm(launch, p, variants, &["x", "weight", "bias", "y"]),
        Kernel::Map(formula, p) => map(launch, formula, p),
        Kernel::Matmul(p) => product(launch, p, variants.matmul, variants, choices),
        Kernel::Matvec(p) => product(launch, p, variants.matvec, variants, choices),
        Kernel::Pick(p) => Plan::new(launch, p).groups(1, 1, u64::from(p.k) * 4096),
        Kernel::Reduce(op, p) => reduce(launch, *op, p),
        Kernel::RmsNorm(p) => norm(launch, p, variants, &["x", "weight", "y"]),
        Kernel::Rope(p) => attention::rope(launch, p),
        Kernel::RowGrad(op, p) => {
            norm(launch, p, variants, &["x", "g", "weight", "y"]).op(*op as u32, RowOp::NAMES)
        }
        Kernel::Scan(op, p) => {
            combining(launch, *op, p).invocations(u64::from(p.outer * p.parts * p.inner), p.span)
        }
        Kernel::Scatter(op, p) => {
            combining(launch, *op, p).invocations(u64::from(p.outer * p.rows * p.inner), p.rows)
        }
        Kernel::ShortConv(p) => recurrent::short_conv(launch, p),
        Kernel::Softmax(log, p) => norm(launch, p, variants, &["x", "y"]).with("LOG", *log),
        Kernel::Sort(p) => Plan::new(launch, p).invocations(u64::from(p.rows * p.len), 32),
        Kernel::Step(p) => Plan::new(launch, p)
            .with("STOCHASTIC", p.stochastic)
            .aligned(&["gradient", "clock", "weight", "master", "first", "second"])
            .invocations(quads(p.len), 16),
        Kernel::TopK(p) => top_k(launch, p, variants),
        Kernel::Unfold(p) => Plan::new(launch, p)
            .aligned(&["y"])
            .invocations(quads(p.planes * p.kernel[0] * p.kernel[1] * p.out[0] * p.out[1]), 1),
        Kernel::Unpack(p) => Plan::new(launch, p)
            .code(p.code)
            .aligned(&["x", "earlier", "y"])
            .invocations(quads(p.count * p.inner), 6),
    }
}

/// The shader that ends every submission.
pub(super) fn mark() -> Shader {
    Shader {
        file: "mark",
        constants: vec![("THREADS", 1)],
        slots: Default::default(),
        unchecked: false,
        formula: None,
        declarations: Declarations {
            signature: &Signature { name: "mark", inputs: &[], outputs: &[] },
            params: &[],
            ops: &[],
        },
    }
}

fn peak<'a>(launch: &'a Launch, p: &'a Peak, variants: &Variants) -> Plan<'a> {
    // A software adapter runs a few invocations at a time to their end, so those should read neighbouring memory.
    let threads = if variants.barriers { THREADS } else { 8 };
    let cost = 4 * threads * (4 * PEAK_READS as u32).max(p.turns * PEAK_CHAINS as u32);
    Plan::new(launch, p)
        .with("READS", PEAK_READS as u32)
        .with("CHAINS", PEAK_CHAINS as u32)
        .aligned(&["x", "y"])
        .groups(threads, (p.len / 4 / threads).into(), cost.into())
}

fn map<'a>(launch: &'a Launch, formula: &Formula, p: &'a Walk) -> Plan<'a> {
    let mut plan = Plan::new(launch, p);
    plan.shader.formula = Some(*formula);
    for (input, name) in launch.kernel.signature().inputs.iter().enumerate() {
        plan = plan.aligned_if(p.is_aligned(input), &[name]);
    }
    let advancing = p.strides.iter().enumerate().map(|(slot, strides)| u32::from(strides[0] != 0) << slot);
    plan.with("ADVANCING", advancing.sum::<u32>())
        .with("INNER_AXES", p.rank - 1)
        .with("WHOLE_QUADS", p.has_whole_quads())
        .with("FILLS", p.fills)
        .with("OUTPUT", Walk::OUTPUT as u32)
        .with("CAN_FAIL", formula.can_fail())
        .aligned_if(p.stores_quads(), &["y"])
        .invocations(p.len.div_ceil(4).into(), 4 * formula.terms().count() as u32)
}

/// Plans a kernel that folds the values of its slot `x` by `op`.
fn combining<'a>(launch: &'a Launch, op: CombineOp, p: &'a impl Params) -> Plan<'a> {
    let integers = launch.slot("x").is_some_and(|x| !x.dtype.is_float());
    Plan::new(launch, p).op(op as u32, CombineOp::NAMES).with("INTEGERS", integers)
}

fn reduce<'a>(launch: &'a Launch, op: ReduceOp, p: &'a Reduce) -> Plan<'a> {
    let across = p.inner.is_multiple_of(4);
    let along = p.inner == 1 && p.len.is_multiple_of(4);
    Plan::new(launch, p)
        .op(op as u32, ReduceOp::NAMES)
        .with("ACROSS", across)
        .with("ALONG", along)
        .with("LANES", p.lanes)
        .with("INNER_IS_ONE", p.inner == 1)
        .with("ONE_PART", p.parts == 1)
        .aligned(&["y", "indices"])
        .aligned_if(across, &["x", "center", "origins"])
        .aligned_if(along, &["x"])
        .invocations((p.outer * p.parts * p.inner).div_ceil(4).into(), p.span)
}

/// Plans a norm or a softmax of rows, whose tensors are `slots`.
fn norm<'a>(launch: &'a Launch, p: &'a Norm, variants: &Variants, slots: &[&str]) -> Plan<'a> {
    let variant = variants.traits.usable(variants.norm);
    let (threads, rows) = if variant == Variant::NormRows { (16, 16) } else { (THREADS, 1) };
    Plan { variant: Some(variant), ..Plan::new(launch, p) }
        .with("SHARED", variant != Variant::NormRows)
        .with("SUBGROUPS", variant == Variant::NormSubgroup)
        .aligned_if(p.len.is_multiple_of(4), slots)
        // Every index is below `rows · len`.
        .unchecked()
        .groups(threads, p.rows.div_ceil(rows).into(), u64::from(rows * p.len) * 4)
}

fn top_k<'a>(launch: &'a Launch, p: &'a TopK, variants: &Variants) -> Plan<'a> {
    let variant = variants.traits.usable(variants.top_k);
    let plan = Plan { variant: Some(variant), ..Plan::new(launch, p).file(variant.name()) };
    let parts = u64::from(p.rows) * u64::from(p.parts);
    let longest = p.len.div_ceil(p.parts);
    if variant == Variant::TopKCounting {
        return plan.invocations(parts * u64::from(longest), longest);
    }
    plan.with("MAX_K", MAX_TOP_K as u32).groups(256, parts, u64::from(longest) * 64)
}

impl<'a> Plan<'a> {
    /// A plan for the shader that has the kernel's name.
    fn new<P: Params>(launch: &Launch, params: &'a P) -> Self {
        let signature = launch.kernel.signature();
        let mut shader = Shader {
            file: signature.name,
            constants: Vec::with_capacity(12),
            slots: Default::default(),
            unchecked: false,
            formula: None,
            declarations: Declarations { signature, params: P::FIELDS, ops: &[] },
        };
        for (slot, binding) in shader.slots.iter_mut().zip(launch.inputs.iter().chain(&launch.outputs)) {
            *slot = binding.map(|Binding { dtype, .. }| Slot { dtype, aligned: false, wide: false });
        }
        let params = bytemuck::bytes_of(params);
        Self { shader, params, groups: 0, group_cost: 0, variant: None, tile: None, class: None }
    }

    /// Takes one of the shaders of a kernel that has several.
    fn file(mut self, file: &'static str) -> Self {
        self.shader.file = file;
        self
    }

    /// Lets a native driver drop its guards on indices and divisions, which cost the hot kernels much of their speed.
    ///
    /// The caller vouches that the shader stays within its buffers, and never divides by zero, whatever values
    /// users have put in tensors. The crate's own tests count every access of such a shader that strays.
    fn unchecked(mut self) -> Self {
        self.shader.unchecked = true;
        self
    }

    fn with(mut self, name: &'static str, value: impl Into<u32>) -> Self {
        self.shader.constants.push((name, value.into()));
        self
    }

    fn op(mut self, op: u32, names: &'static [&'static str]) -> Self {
        self.shader.declarations.ops = names;
        self.with("OP", op)
    }

    /// What `lib/coded.wgsl` needs.
    fn code(self, code: Code) -> Self {
        self.with("LOSSLESS", code.is_lossless())
            .with("OCTET_LINES", code.bits / 4)
            .with("SCALE_LINES", code.scale_lines() as u32)
            .with("SCALE_TYPE", code.scales)
            .with("GROUP", if code.is_lossless() { 0 } else { code.group })
    }

    /// Marks these slots, where bound, for vector loads and stores.
    fn aligned(self, slots: &[&str]) -> Self {
        self.marking(slots, |slot| slot.aligned = true)
    }

    /// Marks those of these aligned slots that are packed for loads of eight values.
    fn wide_if(self, condition: bool, slots: &[&str]) -> Self {
        if condition { self.marking(slots, |slot| slot.wide = slot.dtype.is_packed()) } else { self }
    }

    fn marking(mut self, slots: &[&str], mark: fn(&mut Slot)) -> Self {
        for name in slots {
            let place =
                self.shader.declarations.signature.place(name).expect("a plan names its kernel's slots");
            self.shader.slots[place].iter_mut().for_each(mark);
        }
        self
    }

    fn aligned_if(self, condition: bool, slots: &[&str]) -> Self {
        if condition { self.aligned(slots) } else { self }
    }

    fn groups(self, threads: u32, groups: u64, group_cost: u64) -> Self {
        Self { groups, group_cost, ..self.with("THREADS", threads) }
    }

    /// `count` independent invocations that each load about `loads` times.
    fn invocations(self, count: u64, loads: u32) -> Self {
        self.groups(THREADS, count.div_ceil(THREADS.into()), u64::from(THREADS) * u64::from(loads) * 16)
    }
}
