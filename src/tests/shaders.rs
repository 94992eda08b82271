//! Every shader variant, translated to Metal's language and written out for the browser's test.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::backend::gpu::{Shader, plans};
use crate::base::layout::Layout;
use crate::kernels::*;

const DOMAINS: [DType; 3] = [DType::F32, DType::I32, DType::U32];

/// For each kernel, launches that reach every branch of its plan. `wide` makes lengths multiples of four.
fn launches(dtype: DType, wide: bool) -> Vec<Launch> {
    let (n, float, f32, u32) = (if wide { 64 } else { 6 }, Some(dtype), Some(DType::F32), Some(DType::U32));
    let mut all = Vec::new();
    let mut add = |kernel, inputs: &[Option<DType>], outputs: &[Option<DType>]| {
        let bind = |dtype: &Option<DType>| dtype.map(|dtype| Binding { buffer: BufferId(0), dtype });
        let inputs = std::array::from_fn(|i| inputs.get(i).and_then(bind));
        let outputs = std::array::from_fn(|i| outputs.get(i).and_then(bind));
        all.push(Launch { kernel, inputs, outputs });
    };
    // Optional operands are bound in one of the two rounds.
    let maybe = |dtype: Option<DType>| dtype.filter(|_| wide);

    let i32 = Some(DType::I32);
    let dense = Layout::contiguous(&[n as usize; 2]);
    let strided = if wide { dense.clone() } else { dense.permuted(&[1, 0]) };
    let walk = Walk::filling([&strided, &dense, &dense], &dense);
    let cast = |from, to| Kernel::Map(Formula::cast(from, to), walk);
    add(cast(dtype, if wide { DType::F32 } else { DType::U32 }), &[float], &[if wide { f32 } else { u32 }]);
    add(cast(DType::F32, dtype), &[f32], &[float]);
    add(cast(dtype, DType::I32), &[float], &[i32]);
    add(Kernel::Map(Formula::cast(dtype, dtype), Walk::new([&dense], &strided)), &[float], &[float]);
    // An integer times a number, rounded, plus a float.
    let sources = [Some(Source::Input(0)), Some(Source::Number(5)), None];
    let mut chain = Formula::of(Term { op: MapOp::Mul, domain: DType::I32, dtype, sources });
    let sources = [Some(Source::Term(0)), Some(Source::Input(1)), None];
    chain.push(Term { op: MapOp::Add, domain: DType::F32, dtype, sources });
    add(Kernel::Map(chain, walk), &[u32, float], &[float]);
    add(Kernel::Sort(Sort::default()), &[float, maybe(u32)], &[u32]);
    add(Kernel::Scatter(CombineOp::Last, Gather::default()), &[float, u32], &[float]);
    let gather = Gather { inner: n, ..Gather::default() };
    add(Kernel::Gather(gather), &[float, u32, maybe(f32)], &[f32]);
    let norm = Norm { rows: 1, len: n, eps: 0.0 };
    add(Kernel::RmsNorm(norm), &[float, float], &[float]);
    add(Kernel::LayerNorm(norm), &[float, maybe(float), maybe(f32)], &[float, maybe(f32)]);
    add(Kernel::Softmax(wide, norm), &[float], &[float]);
    add(Kernel::RowGrad(RowOp::RmsNorm, norm), &[float, f32, maybe(float), maybe(f32)], &[float]);
    add(Kernel::Rope(Rope::default()), &[float, maybe(f32), maybe(float), u32], &[float; 2]);
    add(Kernel::Rope(Rope { backwards: 1, ..Rope::default() }), &[f32; 2], &[f32]);
    add(
        Kernel::Step(Step { stochastic: wide.into(), ..Step::default() }),
        &[float, f32],
        &[float, maybe(f32), f32, maybe(f32)],
    );
    add(Kernel::Unfold(Windows::default()), &[float], &[float]);
    for (inner, parts) in [(1, 32), (n, 1)] {
        let p = Reduce { outer: 1, len: n, inner, span: n, parts, lanes: parts, scale: 1.0 };
        add(Kernel::Reduce(ReduceOp::Max, p), &[float, None, maybe(u32)], &[float, u32]);
    }
    for (strides, m) in [([0, 0, n, 1], n), ([0, 0, 1, n], 4096)] {
        let gated = u32::from(strides[3] == 1);
        // Only operands that lie along their rows take vector loads at a ragged depth.
        let k = n - u32::from(strides[2] == 1 && dtype != DType::F32);
        let p = Matmul { a: strides, b: strides, batch: 1, m, n, k, y_stride: n, ..Matmul::default() };
        add(Kernel::Matmul(p), &[float, float, None, maybe(float), maybe(float)], &[float]);
        add(
            Kernel::Matvec(Matmul { gated, m: 1, ..p }),
            &[f32, float, None, maybe(float), maybe(f32), maybe(float)],
            &[float],
        );
        add(
            Kernel::Matvec(Matmul { gated, rank: n, ..p }),
            &[f32, float, None, None, None, float, f32, f32],
            &[float],
        );
    }
    let code = match dtype {
        DType::BF16 if wide => Code::lossless(64),
        _ => Code::affine(if wide { 4 } else { 8 }, 32, dtype, 64),
    };
    let exceptions = u32.filter(|_| code.is_lossless());
    let p = Matmul { a: [0, 0, 64, 1], code, batch: 1, m: 4096, n, k: 64, y_stride: n, ..Matmul::default() };
    add(Kernel::Matmul(p), &[float, u32, exceptions], &[float]);
    for m in [1, 8] {
        add(
            Kernel::Matvec(Matmul { m, gated: wide.into(), ..p }),
            &[float, u32, exceptions, None, None, maybe(float)],
            &[float],
        );
    }
    let routed = Matmul { matrices: 2, m: 16, ..p };
    add(Kernel::Matmul(routed), &[f32, u32, exceptions, None, None, u32], &[f32]);
    let routed = Matmul { m: 1, code: Code::default(), b: [0, 0, 64, 1], ..routed };
    add(Kernel::Matvec(routed), &[f32, float, None, None, None, None, None, None, u32], &[f32]);
    let taps = ShortConv { channels: n, pitch: n, taps: 3, gated: wide.into(), ..ShortConv::default() };
    add(Kernel::ShortConv(taps), &[float, float, maybe(float), u32], &[f32; 2]);
    let heads = Delta { key_dim: if wide { 16 } else { n }, value_dim: n, ..Delta::default() };
    add(Kernel::DeltaGates(heads), &[f32, float, float, u32], &[f32]);
    add(Kernel::DeltaRule(heads), &[f32, f32, u32], &[f32; 2]);
    add(Kernel::Group(Group::default()), &[u32], &[u32; 3]);
    add(Kernel::Unpack(Gather { code, ..gather }), &[u32, exceptions, u32, maybe(float)], &[float]);
    for queries in [1, 2] {
        let head_dim = if wide && dtype == DType::BF16 { MAX_HEAD_DIM as u32 } else { n };
        let sizes = Attention {
            queries,
            heads: 1,
            kv_heads: 1,
            head_dim,
            value_dim: head_dim,
            cap: if wide { 0.0 } else { 50.0 },
            ..Attention::default()
        };
        let p = Attention { paged: wide.into(), ..sizes };
        let mask = [maybe(float), Some(if wide { DType::U32 } else { dtype })][queries as usize - 1];
        if queries == 1 {
            add(Kernel::RopeAttention(p), &[float, f32, maybe(float), u32], &[float, maybe(f32), float]);
        }
        add(Kernel::Attention(p), &[float, float, float, u32, mask], &[float, maybe(f32)]);
        add(Kernel::AttentionMerge(p), &[f32, f32, u32], &[float, maybe(f32)]);
        for &of in GradientOf::ALL.iter().filter(|_| dtype == DType::BF16) {
            add(Kernel::AttentionGrad(of, sizes), &[float, float, float, u32, mask, f32], &[f32]);
        }
    }
    add(Kernel::BeginStep(Step::default()), &[f32], &[f32]);
    add(Kernel::Fold(Windows::default()), &[f32], &[f32]);
    for values in [f32, i32] {
        add(Kernel::Scatter(CombineOp::Max, gather), &[values, u32], &[values]);
        add(
            Kernel::Scan(CombineOp::Product, Scan::default()),
            &[values, maybe(values)],
            &[maybe(values), values],
        );
    }
    add(Kernel::Peak(Peak::default()), &[maybe(u32)], &[if wide { u32 } else { f32 }]);
    add(Kernel::Pick(Pick::default()), &[f32, u32], &[u32]);
    add(Kernel::TopK(TopK { parts: 1, ..TopK::default() }), &[float, maybe(u32)], &[f32, u32]);

    if dtype == DType::BF16 && wide {
        for (&op, domain) in MapOp::ALL.iter().flat_map(|op| DOMAINS.map(|domain| (op, domain))) {
            let sources =
                [0, 1, 2].map(|input| (usize::from(input) < op.arity()).then_some(Source::Input(input)));
            let formula = Formula::of(Term { op, domain, dtype, sources });
            if op.works_in(domain) {
                add(Kernel::Map(formula, walk), &[float, i32, u32][..op.arity()], &[float]);
            }
        }
        FillOp::ALL.iter().for_each(|&op| add(Kernel::Fill(op, Fill::default()), &[], &[float]));
        let p = Reduce { outer: 1, len: n, inner: 1, span: n, parts: 1, lanes: 1, scale: 1.0 };
        ReduceOp::ALL.iter().for_each(|&op| add(Kernel::Reduce(op, p), &[float, f32], &[f32]));
    }
    all
}

pub(super) fn all_launches() -> Vec<Launch> {
    let rounds = DType::FLOATS.into_iter().flat_map(|dtype| [false, true].map(|wide| launches(dtype, wide)));
    rounds.flatten().collect()
}

fn catalogue() -> Vec<Shader> {
    let mut seen = std::collections::HashSet::new();
    plans(&all_launches()).into_iter().filter(|shader| seen.insert(shader.clone())).collect()
}

/// The names of the shaders that are no libraries.
pub(super) fn files_on_disk() -> BTreeSet<String> {
    let kinds = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders")).unwrap();
    let kinds = kinds.map(|kind| kind.unwrap().path()).filter(|kind| !kind.ends_with("lib"));
    let files = kinds.flat_map(|kind| std::fs::read_dir(kind).unwrap());
    files
        .filter_map(|entry| Some(entry.ok()?.file_name().to_str()?.strip_suffix(".wgsl")?.to_owned()))
        .collect()
}

#[test]
fn the_catalogue_has_every_file_and_both_sides_of_every_switch() {
    let mut values: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for shader in catalogue() {
        shader
            .constants
            .iter()
            .for_each(|&(name, value)| _ = values.entry((shader.file, name)).or_default().insert(value));
    }
    let files: BTreeSet<_> = values.keys().map(|key| key.0.to_owned()).collect();
    assert_eq!(files, files_on_disk());
    // A matvec's `a` is never loaded along its rows, and only a matvec has a norm. The tiled attention never decodes, and decoding never turns
    // backwards. A gradient has no cache, and merging looks at no key.
    let never = [
        ("matvec", "a_ALONG_ROWS"),
        ("matmul_cooperative", "NORMED"),
        ("matmul_registers", "NORMED"),
        ("matmul_tiled", "NORMED"),
        ("attention_tiled", "ROTATES"),
        ("attention_rows", "BACKWARDS"),
        ("attention_workgroup", "BACKWARDS"),
        ("attention_grad_rows", "PAGED"),
        ("attention_grad_tiled", "PAGED"),
        ("attention_merge", "PAGED"),
        ("attention_merge", "MASKED"),
        ("attention_merge", "CAPPED"),
    ];
    let fixed = values.iter().filter(|&(key, values)| values.iter().eq([&0]) && !never.contains(key));
    assert_eq!(fixed.collect::<Vec<_>>(), []);
}

#[test]
fn every_variant_translates_for_metal_and_directx() {
    use naga::back::{hlsl, msl};
    use naga::valid::{Capabilities, ValidationFlags, Validator};
    let optional = Capabilities::SUBGROUP | Capabilities::COOPERATIVE_MATRIX | Capabilities::SHADER_FLOAT16;
    let mut for_browser = Vec::new();
    for shader in catalogue() {
        let (name, source) = (
            format!("{} {:?} {:?}", shader.file, shader.constants, shader.slots),
            shader.source(false).unwrap(),
        );
        let module = naga::front::wgsl::parse_str(&source)
            .unwrap_or_else(|e| panic!("{name}: {}", e.emit_to_string(&source)));
        let info =
            Validator::new(ValidationFlags::all(), Capabilities::default() | optional).validate(&module);
        let info = info.unwrap_or_else(|error| panic!("{name}: {}", error.emit_to_string(&source)));
        // Metal's matrix units take f32, so those for f16 need only be valid.
        let cooperative = shader.file == "matmul_cooperative";
        if shader.constants.contains(&("HALF", 1)) {
            continue;
        }
        // The oldest languages that wgpu offers subgroups in, and cooperative matrices.
        let options = msl::Options { lang_version: (2, 2 + u8::from(cooperative)), ..Default::default() };
        let (metal, translated) =
            msl::write_string(&module, &info, &options, &Default::default()).expect(&name);
        assert!(
            matches!(translated.entry_point_names[..], [Ok(_)]) && metal.contains("kernel void"),
            "{name}"
        );
        if cooperative && shader.constants.contains(&("ROWS", 64)) {
            // A matrix that is loaded once serves a whole row or column of the subgroup's results.
            let loads = metal.matches("= NagaCooperativeLoad(").count();
            let multiplies = metal.matches("= NagaCooperativeMultiplyAdd(").count();
            assert_eq!((loads, multiplies), (16, 32), "{name}");
        }
        if !cooperative {
            let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() };
            let pipeline = Default::default();
            let mut text = String::new();
            let translated = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None);
            assert!(matches!(translated.expect(&name).entry_point_names[..], [Ok(_)]), "{name}");
            for_browser.push(serde_json::json!({ "name": name, "source": shader.source(true).unwrap() }));
        }
    }
    let target = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("target");
    std::fs::create_dir_all(&target).unwrap();
    std::fs::write(target.join("shaders.json"), serde_json::to_vec(&for_browser).unwrap()).unwrap();
}
