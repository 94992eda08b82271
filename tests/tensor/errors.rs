//! Wrong arguments give typed errors that say what was expected, and never a panic.

use brainfloat::{
    AdamWOptions, AttentionOptions, Conv2dOptions, DType, Error, Optimizer, Pool2dOptions, Result,
    SgdOptions, Tensor,
};

use crate::common::{block_on, cpu_options, devices, open};
use crate::support::{in_private, on_both};

/// Asserts each call's kind of error, its op, and a part of what it got.
macro_rules! refused {
    ($($call:expr => $kind:ident $op:literal $got:literal,)*) => {$(
        match $call {
            Err(Error::$kind { op: $op, expected, got }) if !expected.is_empty() && got.contains($got) => {}
            other => panic!("{} gave {other:?}", stringify!($call)),
        }
    )*};
}

#[test]
fn a_message_has_the_op_what_it_expected_and_what_it_got() -> Result<()> {
    let x = devices()[1].ones(&[2, 3])?;
    let message = |result: Result<Tensor>| result.unwrap_err().to_string();
    assert_eq!(message(x.matmul(&x)), "matmul: expected [.., m, k] and [.., k, n], got [2, 3] and [2, 3]");
    assert_eq!(message(x.sum(2)), "sum: expected an axis from -2 to 1, got 2");
    assert_eq!(message(x.gt(0)?.exp()), "exp: expected bf16, f16 or f32 (cast with `to`), got u32");
    Ok(())
}

#[test]
fn wrong_shapes_axes_and_types_are_refused_at_once() {
    on_both(async |device| {
        let (x, pair, image) = (device.ones(&[2, 3])?, device.ones(&[2])?, device.ones(&[1, 2, 3, 3])?);
        let (ids, scalar) = (device.indices(&[0, 1, 0], &[3])?, device.ones(&[])?);
        let (conv, pool, attention) =
            (Conv2dOptions::default(), Pool2dOptions::default(), AttentionOptions::default());
        refused! {
            device.tensor(&[1.0], &[2]) => Shape "tensor" "1",
            device.zeros(&[1; 9]) => Shape "zeros" "9",
            x.add(&pair) => Shape "add" "[2, 3] and [2]",
            x.reshape(&[4, -1]) => Shape "reshape" "[4, -1]",
            x.reshape(&[-1, -1]) => Shape "reshape" "[-1, -1]",
            x.expand(&[3]) => Shape "expand" "[2, 3]",
            x.cat(&[&pair], 0) => Shape "cat" "[2]",
            x.matmul(&scalar) => Shape "matmul" "[2, 3] and []",
            x.linear(&x, Some(&x)) => Shape "linear" "[2, 3]",
            x.linear(&device.ones(&[4, 2])?, None) => Shape "linear" "[4, 2]",
            x.rms_norm(&pair, 1e-5) => Shape "rms_norm" "[2]",
            x.layer_norm(None, Some(&pair), 1e-5) => Shape "layer_norm" "[2]",
            x.cross_entropy(&ids, None) => Shape "cross_entropy" "[3]",
            x.gather(0, &ids) => Shape "gather" "[3]",
            pair.embedding(&ids) => Shape "embedding" "[2]",
            x.rope(&pair, &pair) => Shape "rope" "[2, 3]",
            x.scaled_dot_product_attention(&x, &x, Some(&ids), &attention) => Shape "scaled_dot_product_attention" "[3]",
            x.scaled_dot_product_attention(&pair, &x, None, &attention) => Shape "scaled_dot_product_attention" "[2]",
            image.conv2d(&device.ones(&[1, 3, 1, 1])?, None, &conv) => Shape "conv2d" "[1, 3, 1, 1]",
            image.max_pool2d([4, 1], &pool) => Shape "max_pool2d" "[3, 3]",
            x.with_grad()?.backward() => Shape "backward" "[2, 3]",
            x.item().await => Shape "item" "[2, 3]",

            x.softmax(-3) => Axis "softmax" "-3",
            scalar.sum(0) => Axis "sum" "scalar",
            x.transpose(0, 2) => Axis "transpose" "2",
            x.permute(&[0, 0]) => Axis "permute" "[0, 0]",

            ids.exp() => DType "exp" "u32",
            ids.softmax(0) => DType "softmax" "u32",
            ids.with_grad() => DType "with_grad" "u32",
            x.matmul(&ids) => DType "matmul" "u32",
            x.where_(&x, 0) => DType "where" "bf16",
            x.embedding(&pair) => DType "embedding" "bf16",
            x.cross_entropy(&pair, Some(0)) => DType "cross_entropy" "bf16",
            image.conv2d(&image, Some(&ids.slice(0, 0, 1)?), &conv) => DType "conv2d" "u32",
            x.to_bits::<u32>().await => DType "to_bits" "u32",
            device.from_bits(&[0_u16], &[1], DType::F32) => DType "from_bits" "u16",

            x.clamp(None, None) => Argument "clamp" "neither",
            x.dropout(1.5, 0) => Argument "dropout" "1.5",
            device.arange(0.0, 1.0, 0.0) => Argument "arange" "by 0",
            device.uniform(&[1], 1.0, 1.0, 0) => Argument "uniform" "1 and 1",
            device.uniform(&[1], -1e39, -9e38, 0) => Argument "uniform" "-1",
            device.normal(&[1], 0.0, -1.0, 0) => Argument "normal" "-1",
            device.normal(&[1], 0.0, 1e39, 0) => Argument "normal" "1",
            ids.device().full(&[1], -1.0) => Argument "full" "-1",
        }
        Ok(())
    });
}

#[test]
fn optimizers_refuse_what_they_cannot_train() -> Result<()> {
    let w = devices()[1].ones(&[1])?.with_grad()?;
    let (sgd, adamw) = (SgdOptions::default, AdamWOptions::default);
    refused! {
        Optimizer::sgd(&[], &sgd()) => Argument "optimizer" "none",
        Optimizer::sgd(&[&w.detach()], &sgd()) => Argument "optimizer" "parameter 0",
        Optimizer::sgd(&[&w.neg()?], &sgd()) => Argument "optimizer" "parameter 0",
        Optimizer::sgd(&[&w, &w.clone()], &sgd()) => Argument "optimizer" "parameter 1",
        Optimizer::sgd(&[&w], &sgd().learning_rate(f64::NAN)) => Argument "optimizer" "NaN",
        Optimizer::sgd(&[&w], &sgd().momentum(-1.0)) => Argument "optimizer" "-1",
        Optimizer::adamw(&[&w], &adamw().betas([0.9, 1.0])) => Argument "optimizer" "1.0",
        Optimizer::adamw(&[&w], &adamw())?.set_learning_rate(f64::INFINITY) => Argument "optimizer" "inf",
    }
    Ok(())
}

#[test]
fn tensors_on_two_devices_do_not_mix() -> Result<()> {
    let [gpu, cpu] = devices();
    let (a, b) = (gpu.ones(&[2, 2])?, cpu.ones(&[2, 2])?);
    refused! {
        a.add(&b) => Argument "add" "two",
        b.matmul(&a) => Argument "matmul" "two",
        a.cat(&[&b], 0) => Argument "cat" "two",
        a.embedding(&cpu.indices(&[0], &[1])?) => Argument "embedding" "two",
        Optimizer::sgd(&[&a.with_grad()?, &b.with_grad()?], &SgdOptions::default()) => Argument "optimizer" "1",
    }
    Ok(())
}

#[test]
fn memory_limits_are_errors_that_leave_the_device_usable() {
    in_private(
        |options| options.max_tensor_bytes(1024).memory_limit(2048),
        async |device| {
            assert!(matches!(device.zeros(&[513]), Err(Error::TooLarge { bytes: 1026, limit: 1024 })));
            let (a, b) = (device.ones(&[512])?, device.ones(&[512])?);
            assert!(matches!(a.add(&b), Err(Error::OutOfMemory { .. })));
            drop(b);
            assert_eq!(a.add(&a)?.to_vec().await?, [2.0; 512]);
            Ok(())
        },
    );
}

/// Arguments are checked above the back ends, so the CPU stands for both.
#[test]
fn absurd_arguments_never_panic() -> Result<()> {
    let device = open(&cpu_options().max_tensor_bytes(1 << 16));
    let shapes: [&[usize]; 10] =
        [&[], &[0], &[2], &[2, 2], &[0, 2], &[2, 0], &[1, 2, 2, 2], &[0, 2, 2, 2], &[2, 0, 2, 2], &[1; 8]];
    let mut tensors = vec![device.ones(&[1])?.expand(&[1 << 15, 1 << 15])?, device.zeros(&[0, 1 << 30])?];
    for shape in shapes {
        tensors.extend([device.ones(shape)?.with_grad()?, device.with_dtype(DType::U32).zeros(shape)?]);
    }
    let (mut accepted, mut refused) = (0, 0);
    let mut attempt = |results: &[Result<Tensor>]| {
        for result in results {
            let Ok(y) = result else {
                refused += 1;
                continue;
            };
            accepted += 1;
            // Whatever was accepted can be printed and differentiated, or says why not.
            assert!(y.to_string().starts_with("tensor("));
            _ = y.sum(None).and_then(|loss| loss.backward());
        }
    };

    let sizes = [0, 1, 2, 1 << 31, usize::MAX - 1, usize::MAX];
    let numbers = [f64::NAN, f64::INFINITY, f64::MIN, f64::MIN_POSITIVE, 0.0, -1.0, 1e10];
    for (n, m) in sizes.into_iter().flat_map(|n| sizes.map(|m| (n, m))) {
        let (conv, pool) = (Conv2dOptions::default, Pool2dOptions::default);
        attempt(&[
            device.zeros(&[n, m]),
            device.tensor(&[], &[n, m]),
            device.rope_tables(&[1], n, 1e4).map(|t| t.0),
        ]);
        for x in &tensors {
            attempt(&[x.reshape(&[n, m]), x.expand(&[n, m]), x.var(None, n), x.avg_pool2d([n, m], &pool())]);
            attempt(&[x.max_pool2d([n, 2], &pool().stride([m, 1]).padding([m, 0]))]);
            attempt(
                &[conv().stride([n, m]), conv().padding([n, m]), conv().dilation([n, 1]).groups(m)]
                    .map(|options| x.conv2d(x, None, &options)),
            );
        }
    }
    for (a, b) in numbers.into_iter().flat_map(|a| numbers.map(|b| (a, b))) {
        for device in [device.clone(), device.with_dtype(DType::F16), device.with_dtype(DType::U32)] {
            attempt(&[device.full(&[1], a), device.arange(a, b, 1.0), device.arange(0.0, a, b)]);
            attempt(&[
                device.uniform(&[3], a, b, 0),
                device.normal(&[3], a, b, 0),
                device.rope_tables(&[u32::MAX], 2, a).map(|t| t.0),
            ]);
        }
        for x in &tensors {
            attempt(&[
                x.pow(a),
                x.eq(a),
                x.clamp(a, b),
                x.dropout(a, 0),
                x.layer_norm(None, None, a),
                x.masked_fill(x, a),
            ]);
        }
    }
    for x in &tensors {
        for axis in [isize::MIN, -1, 0, 1, isize::MAX] {
            attempt(&[
                x.sum(axis),
                x.var(axis, 1),
                x.max(axis),
                x.argmin(axis),
                x.softmax(axis),
                x.log_softmax(axis),
            ]);
            attempt(&[
                x.flatten(axis),
                x.squeeze(axis),
                x.unsqueeze(axis),
                x.transpose(axis, 0),
                x.permute(&[axis]),
            ]);
            attempt(&[
                x.slice(0, axis, 1),
                x.slice(axis, 0, axis),
                x.reshape(&[axis]),
                x.reshape(&[axis, -1]),
            ]);
            tensors
                .iter()
                .for_each(|y| attempt(&[x.cat(&[y], axis), x.gather(axis, y), x.index_select(axis, y)]));
        }
        for y in &tensors {
            attempt(&[
                x.div(y),
                x.where_(y, x),
                x.matmul(y),
                x.linear(y, None),
                x.embedding(y),
                x.rope(y, y),
            ]);
            attempt(&[
                x.rms_norm(y, 0.0),
                x.cross_entropy(y, Some(1)),
                x.conv2d(y, None, &Conv2dOptions::default()),
            ]);
            let causal = AttentionOptions::default().is_causal(true);
            attempt(&[None, Some(y)].map(|mask| x.scaled_dot_product_attention(y, y, mask, &causal)));
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} and {refused}");
    _ = block_on(device.synchronize());
    assert_eq!(block_on(device.ones(&[2])?.sum(None)?.item())?, 2.0);
    Ok(())
}
