//! Users' own kernels.

use brainfloat::{CustomKernel, DType, Device, KernelOptions, Result, RunOptions, Tensor};

use crate::common::{FLOATS, block_on, devices, gpu_options, open};
use crate::support::{compare, vector};

fn unary(device: &Device, code: &str) -> Result<CustomKernel> {
    block_on(device.compile_kernel(code, KernelOptions::new(&["x"], &["y"])))
}

fn apply(kernel: &CustomKernel, x: &Tensor, options: &RunOptions) -> Result<Tensor> {
    Ok(kernel.run(&[x], &[], options)?.remove(0))
}

#[test]
fn every_type_is_read_and_rounded_as_by_a_cast() -> Result<()> {
    let device = &devices()[0];
    // Neighbours in a word are written by invocations that are far apart.
    let scattered = "fn each(i: u32) { let at = i * 100u % y_len(); y_store(at, x_load(at) * 1.01); }";
    let quads = "fn each(i: u32) { if i % 4u == 0u { y_store4(i, x_load4(i) * 1.01); } }";
    let wide = device.with_dtype(DType::F32).uniform(&[43, 7], 0.0, 900.0, 1)?;
    for kernel in [unary(device, scattered)?, unary(device, quads)?] {
        let types = [DType::BF16, DType::F16, DType::F32, DType::U32, DType::I32];
        for (from, to) in
            types.into_iter().zip(types.into_iter().cycle().skip(4)).chain([(DType::BF16, DType::BF16)])
        {
            let x = wide.to(from)?.transpose(0, 1)?;
            let y = apply(&kernel, &x, &RunOptions::default().output(&[7, 43], to))?;
            let wanted = block_on(x.to_vec())?.into_iter().map(|value| f64::from(value * 1.01));
            let wanted: Vec<_> =
                wanted.map(|value| if to.is_float() { value } else { value.trunc() }).collect();
            assert_eq!((y.dtype(), block_on(compare(&y, &wanted))), (to, Ok(())), "from {from}");
        }
    }
    Ok(())
}

#[test]
fn nothing_outside_a_tensor_is_read_or_written() -> Result<()> {
    let device = open(&gpu_options());
    let code = "fn each(i: u32) {
        y_store(i + 1u, x_load(i + 2u) + x_load(0xfffffff0u + i));
        y_store4(0x40000000u + i, vec4f(3.4e38));
        var own = array<f32, 2>();
        own[i * 1000000u] = f32(7u / (i - i));
    }";
    let kernel = unary(&device, code)?;
    for device in FLOATS.map(|dtype| device.with_dtype(dtype)) {
        // The buffers of both tensors have held other values, and are longer than they are.
        drop([device.full(&[8], 9.0)?, device.full(&[8], 9.0)?]);
        let x = vector(&device, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?.slice(0, 0, 5)?;
        assert_eq!(
            block_on(apply(&kernel, &x, &RunOptions::default())?.to_vec())?,
            [0.0, 3.0, 4.0, 5.0, 0.0]
        );
    }
    assert_eq!(device.overflows(), 0);
    let large = unary(&device, "fn each(i: u32) { y_store(i, 1e9); }")?;
    block_on(apply(&large, &device.with_dtype(DType::F16).ones(&[3])?, &RunOptions::default())?.to_vec())?;
    assert_eq!(device.overflows(), 3);

    let spoilt = device.ones(&[2])?.index_select(0, &device.indices(&[5], &[1])?)?;
    assert_eq!(
        block_on(apply(&kernel, &spoilt, &RunOptions::default())?.to_vec()).unwrap_err().code(),
        "index"
    );
    Ok(())
}

#[test]
fn an_own_entry_point_has_workgroups_shapes_and_any_names() -> Result<()> {
    let device = &devices()[0];
    // These names are also those of our own library.
    let code = "var<workgroup> status: array<f32, 4>;
        const p = 4u;
        fn narrow() -> f32 { return status[0] + status[1] + status[2] + status[3]; }
        @compute @workgroup_size(p)
        fn main(@builtin(workgroup_id) at: vec3u, @builtin(local_invocation_index) lane: u32) {
            let row = at.y * words_shape(1) + at.x;
            for (var i = lane; i < words_shape(-1); i += p) { status[lane] += words_load(row * words_shape(2) + i); }
            workgroupBarrier();
            if lane == 0u { sums_store(row, narrow() + params.zero); }
            bits_store_bits(0u, 0xfffffff0u + words_dim());
        }";
    let names = KernelOptions::new(&["words"], &["sums", "bits"]).params(&["zero"]).entry_point("main");
    let kernel = block_on(device.compile_kernel(code, names))?;
    let x = device.arange(0.0, 30.0, 1.0)?.reshape(&[2, 3, 5])?;
    let options = RunOptions::default().output(&[2, 3], DType::F32).output(&[], DType::U32);
    let outputs = kernel.run(&[&x], &[0.5], &options.clone().workgroups([3, 2, 1]))?;
    assert_eq!(block_on(outputs[0].to_vec())?, [10.5, 35.5, 60.5, 85.5, 110.5, 135.5]);
    assert_eq!(block_on(outputs[1].to_bits::<u32>())?, [0xffff_fff3]);
    for wrong in [options.clone(), options.workgroups([70_000, 1, 1])] {
        assert!(kernel.run(&[&x], &[0.5], &wrong).unwrap_err().to_string().contains("`workgroups`"));
    }
    Ok(())
}

#[test]
fn each_reaches_past_one_dispatch_and_takes_no_values_too() -> Result<()> {
    let device = &devices()[0];
    let code = "fn each(i: u32) { y_store_bits(i, i); }";
    let kernel = block_on(device.compile_kernel(code, KernelOptions::new(&[], &["y"])))?;
    for len in [0, 65_535 * 64 + 70] {
        let y = kernel.run(&[], &[], &RunOptions::default().output(&[len], DType::U32))?.remove(0);
        assert!(block_on(y.to_bits::<u32>())?.into_iter().eq(0..len as u32));
    }
    Ok(())
}

#[test]
fn a_gradient_joins_the_graph_and_a_missing_one_is_an_error() -> Result<()> {
    let device = devices()[0].with_dtype(DType::F32);
    let code = "fn each(i: u32) { product_store(i, a_load(i) * b_load(i)); square_store(i, a_load(i) * a_load(i)); }";
    let bare =
        block_on(device.compile_kernel(code, KernelOptions::new(&["a", "b"], &["product", "square"])))?;
    let (a, b) = (vector(&device, &[1.0, 2.0])?.with_grad()?, vector(&device, &[5.0, 7.0])?.with_grad()?);
    let backward = |kernel: &CustomKernel| {
        let outputs = kernel.run(&[&a, &b], &[], &RunOptions::default())?;
        outputs[0].mul(10)?.add(&outputs[1])?.sum(None)?.backward()
    };
    let gradients = backward(&bare.clone().with_gradient(|run, g| {
        let [a, b] = [&run.inputs[0], &run.inputs[1]];
        Ok(vec![Some(g[0].mul(b)?.add(g[1].mul(a)?.mul(2)?)?), Some(g[0].mul(a)?)])
    }))?;
    assert_eq!(block_on(gradients.get(&a)?.to_vec())?, [52.0, 74.0]);
    assert_eq!(block_on(gradients.get(&b)?.to_vec())?, [10.0, 20.0]);
    assert!(backward(&bare).unwrap_err().to_string().contains("a gradient for each custom kernel"));
    let misshapen = bare.with_gradient(|_, g| Ok(vec![None, Some(g[0].sum(None)?)]));
    assert!(backward(&misshapen).unwrap_err().to_string().contains("the gradient of `b`"));
    Ok(())
}

#[test]
fn what_does_not_compile_gives_the_users_line_and_harms_nothing() -> Result<()> {
    let [gpu, cpu] = devices();
    let cases: [(&str, &[&str]); 6] = [
        ("\u{FEFF}fn each(i: u32) {\r\n\r\n  y_store(i, missing);\r\n}", &["line 3, column 14", "missing"]),
        ("fn each(i: u32) {\n  let a = 1\n}", &["line 3", "`;`"]),
        ("fn each(i: u32) {\n  let a = 1;\n  y_store(x_load(i), 1.0);\n}", &["line 3"]),
        ("fn each(i: u32) {\n  let a = 1;\n  let b = x_load(i) + i;\n}", &["line 3"]),
        ("fn other() {}", &["`fn each(i: u32)`"]),
        ("fn each(i: u32) {\n", &["close its braces"]),
    ];
    for (code, causes) in cases {
        let error = unary(gpu, code).unwrap_err().to_string();
        println!("{error}");
        assert!(causes.iter().all(|cause| error.contains(cause)) && !error.contains(['\n', '│']), "{error}");
    }
    let code = "fn each(i: u32) {}";
    for names in [
        KernelOptions::new(&["y"], &["y"]),
        KernelOptions::new(&[], &["a b"]),
        KernelOptions::new(&["x"], &[]),
    ] {
        assert_eq!(block_on(gpu.compile_kernel(code, names)).unwrap_err().code(), "argument");
    }
    let absent = KernelOptions::new(&[], &["y"]).entry_point("absent");
    assert!(block_on(gpu.compile_kernel(code, absent)).unwrap_err().to_string().contains("absent"));
    assert!(unary(cpu, code).unwrap_err().to_string().contains("CPU back end, which cannot run WGSL"));
    assert!(apply(&unary(gpu, code)?, &cpu.ones(&[1])?, &RunOptions::default()).is_err());
    assert_eq!(block_on(gpu.ones(&[2])?.sum(None)?.item())?, 2.0);
    Ok(())
}
