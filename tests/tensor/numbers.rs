//! Rounding, accumulation and special values, on inputs that have broken similar software.

use brainfloat::{AttentionOptions, DType, Error, Gelu, Tensor};
use half::{bf16, f16};

use crate::common::everywhere;
use crate::support::{compare, gradient, in_private, is_cpu, on_both, vector};

#[test]
fn narrowing_rounds_to_nearest_even_on_host_and_device() {
    let pairs: [(u32, u16); 11] = [
        (0x3dcc_cccd, 0x3dcd),
        (0x3f80_8000, 0x3f80),
        (0x3f81_8000, 0x3f82),
        (0x3f80_8001, 0x3f81),
        (0x7f7f_7fff, 0x7f7f),
        (0x7f7f_ffff, 0x7f80),
        (0x0001_0000, 0x0001),
        (0x0000_8000, 0x0000),
        (0x0001_8000, 0x0002),
        (0x007f_ffff, 0x0080),
        (0x8000_0000, 0x8000),
    ];
    let (wide, narrow) = (pairs.map(|pair| pair.0), pairs.map(|pair| pair.1));
    on_both(async |device| {
        assert_eq!(vector(device, &wide.map(f32::from_bits))?.to_bits::<u16>().await?, narrow);
        let cast = device.from_bits(&wide, &[wide.len()], DType::F32)?.to(DType::BF16)?;
        assert_eq!(cast.to_bits::<u16>().await?, narrow);
        Ok(())
    });
}

#[test]
fn narrowing_keeps_nan() {
    let bits = [0x7f80_0001_u32, 0x7fff_ffff, 0xffff_ffff];
    everywhere(async |device| {
        let cast = device.from_bits(&bits, &[3], DType::F32)?.to(device.dtype())?;
        for x in [cast, vector(device, &bits.map(f32::from_bits))?] {
            assert!(x.to_vec().await?.iter().all(|value| value.is_nan()));
        }
        Ok(())
    });
}

#[test]
fn moves_keep_every_bit_pattern() {
    let bits: Vec<_> = (0..=u16::MAX).collect();
    let transposed: Vec<_> = bits.iter().map(|bits| bits.swap_bytes()).collect();
    on_both(async |device| {
        for dtype in [DType::BF16, DType::F16] {
            let x = device.from_bits(&bits, &[256, 256], dtype)?;
            assert_eq!(x.transpose(0, 1)?.to_bits::<u16>().await?, transposed);
            let rows = device.with_dtype(DType::U32).arange(0.0, 256.0, 1.0)?;
            let rejoined = x.slice(1, 0, 101)?.cat(&[&x.slice(1, 101, 256)?], 1)?;
            for same in [x.with_grad()?, x.embedding(&rows)?, rejoined, x] {
                assert_eq!(same.to_bits::<u16>().await?, bits);
            }
        }
        Ok(())
    });
}

#[test]
fn casts_to_indices_truncate_and_saturate() {
    everywhere(async |device| {
        let x = vector(device, &[2.75, -3.0, 256.0, f32::NAN, f32::INFINITY, 0.5])?;
        assert_eq!(x.to(DType::U32)?.to_bits::<u32>().await?, [2, 0, 256, 0, u32::MAX, 0]);
        assert_eq!(
            device.indices(&[0, 3, 256], &[3])?.to(device.dtype())?.to_vec().await?,
            [0.0, 3.0, 256.0]
        );
        Ok(())
    });
}

#[test]
fn indices_compare_and_choose_exactly_past_the_reach_of_f32() {
    on_both(async |device| {
        let x = device.indices(&[u32::MAX, u32::MAX - 1, 7], &[3])?;
        let last = x.eq(u32::MAX)?;
        assert_eq!(last.to_bits::<u32>().await?, [1, 0, 0]);
        assert_eq!(x.where_(&last.eq(0)?, 1)?.to_bits::<u32>().await?, [1, u32::MAX - 1, 7]);
        Ok(())
    });
}

#[test]
fn mixed_types_give_f32_and_numbers_never_promote() {
    on_both(async |device| {
        let (x, half) = (vector(device, &[256.0])?, vector(&device.with_dtype(DType::F16), &[0.5])?);
        let described = async |y: Tensor| Ok::<_, brainfloat::Error>((y.dtype(), y.sum(None)?.item().await?));
        assert_eq!(described(x.add(&half)?).await?, (DType::F32, 256.5));
        assert_eq!(described(x.cat(&[&half], 0)?).await?, (DType::F32, 256.5));
        assert_eq!(described(x.matmul(&half)?).await?, (DType::F32, 128.0));
        assert_eq!(described(x.add(0.5)?).await?, (DType::BF16, 256.0));
        assert_eq!(described(x.mul(device.indices(&[2], &[1])?)?).await?, (DType::BF16, 512.0));
        assert_eq!(vector(device, &[0.1])?.eq(0.1)?.item().await?, 1.0);
        Ok(())
    });
}

#[test]
fn sums_do_not_stall() {
    everywhere(async |device| {
        let ones = device.ones(&[1000])?;
        assert_eq!(ones.sum(None)?.item().await?, 1000.0);
        assert_eq!(ones.mean(None)?.item().await?, 1.0);
        assert_eq!(ones.matmul(&ones)?.item().await?, 1000.0);
        let many = device.ones(&[65536])?;
        let expected = if device.dtype() == DType::F16 { f32::INFINITY } else { 65536.0 };
        assert_eq!(many.sum(None)?.item().await?, expected);
        assert_eq!(many.matmul(&many)?.item().await?, expected);
        let ids = device.indices(&[1; 1000], &[1000])?;
        assert_eq!(gradient(&device.zeros(&[3, 1])?, |w| w.embedding(&ids)).await?, [0.0, 1000.0, 0.0]);
        Ok(())
    });
}

#[test]
fn softmax_neither_stalls_nor_overflows() {
    everywhere(async |device| {
        assert_eq!(device.zeros(&[1024])?.softmax(0)?.to_vec().await?, [1.0 / 1024.0; 1024]);
        let extremes = device.tensor(&[1000.0, 1000.0, -1000.0, -1000.0], &[2, 2])?;
        assert_eq!(extremes.softmax(1)?.to_vec().await?, [0.5; 4]);
        assert_eq!(extremes.log_softmax(0)?.to_vec().await?, [0.0, 0.0, -2000.0, -2000.0]);
        Ok(())
    });
}

#[test]
fn activations_saturate_without_overflow() {
    /// An op, its inputs, and its values and slopes there.
    type Row = (fn(&Tensor) -> brainfloat::Result<Tensor>, [f32; 4], [f64; 4], [f64; 4]);
    let table: [Row; 3] = [
        (Tensor::tanh, [44.0, 45.0, 100.0, -100.0], [1.0, 1.0, 1.0, -1.0], [0.0; 4]),
        (|x| x.gelu(Gelu::Tanh), [11.0, 21.0, -14.0, 0.0], [11.0, 21.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.5]),
        (Tensor::silu, [100.0, -100.0, 6e4, 0.0], [100.0, 0.0, 6e4, 0.0], [1.0, 0.0, 1.0, 0.5]),
    ];
    everywhere(async |device| {
        for (op, x, values, slopes) in table {
            let x = vector(device, &x)?;
            compare(&op(&x)?, &values).await.unwrap();
            let got = gradient(&x, op).await?;
            assert!(
                got.iter().zip(slopes).all(|(&got, want)| (f64::from(got) - want).abs() < 1e-30),
                "{got:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn infinite_and_huge_constants_reach_the_kernels() {
    on_both(async |device| {
        assert_eq!(device.full(&[3], f64::NEG_INFINITY)?.to_bits::<u16>().await?, [0xff80; 3]);
        assert_eq!(vector(device, &[-3e38, -2e38])?.max(None)?.item().await?, bf16::from_f32(-2e38).to_f32());
        assert_eq!(vector(device, &[3e38, 2e38])?.min(None)?.item().await?, bf16::from_f32(2e38).to_f32());
        Ok(())
    });
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() {
    everywhere(async |device| {
        let options = AttentionOptions::default();
        let [q, k] = [device.zeros(&[2, 1])?.with_grad()?, device.zeros(&[2, 1])?.with_grad()?];
        let v = device.tensor(&[2.0, 4.0], &[2, 1])?.with_grad()?;
        let y =
            q.scaled_dot_product_attention(&k, &v, Some(&device.indices(&[1, 1, 0, 0], &[2, 2])?), &options)?;
        assert_eq!(y.to_vec().await?, [3.0, 0.0]);
        let gradients = y.sum(None)?.backward()?;
        for (leaf, expected) in [(&q, 0.0), (&k, 0.0), (&v, 0.5)] {
            assert_eq!(gradients.get(leaf)?.to_vec().await?, [expected; 2]);
        }

        let last = device.with_dtype(DType::U32).arange(0.0, 129.0, 1.0)?.eq(128)?;
        let v = device.ones(&[129])?.masked_fill(&last, 7.0)?.unsqueeze(1)?;
        let y = q.scaled_dot_product_attention(&device.zeros(&[129, 1])?, &v, Some(&last), &options)?;
        assert_eq!(y.to_vec().await?, [7.0, 7.0]);
        Ok(())
    });
}

/// transformers masks with a type's lowest value, which must still count as visible beside a causal mask.
#[test]
fn the_lowest_finite_mask_outranks_a_hidden_key() {
    on_both(async |device| {
        let (zeros, v) = (device.zeros(&[2, 1])?, device.tensor(&[2.0, 4.0], &[2, 1])?);
        let (mask, options) =
            (device.full(&[2], bf16::MIN.into())?, AttentionOptions::default().is_causal(true));
        assert_eq!(
            zeros.scaled_dot_product_attention(&zeros, &v, Some(&mask), &options)?.to_vec().await?,
            [2.0, 3.0]
        );
        Ok(())
    });
}

#[test]
fn rotary_angles_keep_their_precision() {
    everywhere(async |device| {
        // The two pairs turn at frequencies 1 and 0.01.
        let (cos, sin) = device.rope_tables(&[256, 257, 100_000, 4095], 4, 10_000.0)?;
        let y = vector(device, &[1.0, 1.0, 0.0, 0.0])?.expand(&[4, 4])?.rope(&cos, &sin)?;
        let turned = |angle: f64| [angle.cos(), angle.sin()];
        let fast = y.slice(1, 0, 1)?.cat(&[&y.slice(1, 2, 3)?], 1)?;
        compare(&fast, [256.0, 257.0, 1e5, 4095.0].map(turned).as_flattened()).await.unwrap();
        assert!((cos.to_vec().await?[7] + 0.99403).abs() < 1e-5);
        Ok(())
    });
}

#[test]
fn nan_and_infinity_are_told_by_their_bits() {
    everywhere(async |device| {
        let x = vector(device, &[1.0, f32::NAN, f32::INFINITY, -0.0])?;
        for (mask, expected) in [
            (x.isfinite()?, [1, 0, 0, 1]),
            (x.isnan()?, [0, 1, 0, 0]),
            (x.eq(&x)?, [1, 0, 1, 1]),
            (x.ne(0)?, [1, 1, 1, 0]),
            (x.ge(0)?, [1, 0, 1, 1]),
            (x.relu()?.isnan()?, [0, 1, 0, 0]),
            (x.minimum(0)?.isnan()?, [0, 1, 0, 0]),
            (x.clamp(0.0, 1.0)?.isnan()?, [0, 1, 0, 0]),
            (x.softmax(0)?.isnan()?, [1; 4]),
        ] {
            assert_eq!(mask.to_bits::<u32>().await?, expected);
        }
        for reduced in [x.sum(None)?, x.max(None)?, x.min(None)?] {
            assert!(reduced.item().await?.is_nan());
        }
        assert_eq!([x.argmax(None)?.item().await?, x.argmin(None)?.item().await?], [1.0; 2]);
        Ok(())
    });
}

#[test]
fn infinity_survives_arithmetic() {
    everywhere(async |device| {
        let x = vector(device, &[f32::INFINITY, 1.0])?;
        assert_eq!(x.mul(device.full(&[2], 2.0)?)?.to_vec().await?, [f32::INFINITY, 2.0]);
        assert_eq!(x.sum(None)?.item().await?, f32::INFINITY);
        assert!(x.sub(&x)?.to_vec().await?[0].is_nan());
        Ok(())
    });
}

#[test]
fn subnormals_compare_as_themselves_and_arithmetic_keeps_or_flushes_them() {
    on_both(async |device| {
        let x = device.from_bits(&[0_u16, 1, 2, 0x8001], &[4], DType::BF16)?;
        assert_eq!(x.gt(0)?.to_bits::<u32>().await?, [0, 1, 1, 0]);
        assert_eq!(x.max(None)?.to_bits::<u16>().await?, [2]);
        let doubled = x.add(&x)?.to_bits::<u16>().await?;
        println!("doubled: {doubled:x?}");
        assert!(
            doubled == [0, 2, 4, 0x8002] || (!is_cpu(device) && doubled.iter().all(|bits| bits << 1 == 0))
        );
        // An f16 subnormal is a normal f32.
        let tiny = device.with_dtype(DType::F16).full(&[1], f16::MIN_POSITIVE_SUBNORMAL.into())?;
        assert_eq!(tiny.mul(3)?.to_bits::<u16>().await?, [3]);
        Ok(())
    });
}

#[test]
fn overflow_is_counted_by_the_next_readback() {
    in_private(
        |options| options.dtype(DType::F16),
        async |device| {
            // Leaves huge values in a pooled buffer, behind the end of the next tensor.
            drop(vector(device, &[6e4; 8])?);
            let doubled = vector(device, &[4e4, 1.0, f32::INFINITY, -4e4, 2.0])?.mul(2)?;
            assert_eq!(device.overflows(), 0);
            assert_eq!(doubled.to_vec().await?, [f32::INFINITY, 2.0, f32::INFINITY, f32::NEG_INFINITY, 4.0]);
            assert_eq!(device.overflows(), 2);
            Ok(())
        },
    );
}

#[test]
fn ignored_labels_count_for_nothing() {
    everywhere(async |device| {
        let logits = device.zeros(&[2, 4])?;
        let loss = |labels: [u32; 2]| {
            move |x: &Tensor| x.cross_entropy(&device.indices(&labels, &[2])?, Some(u32::MAX))
        };
        compare(&loss([2, u32::MAX])(&logits)?, &[4_f64.ln()]).await.unwrap();
        assert_eq!(
            gradient(&logits, loss([2, u32::MAX])).await?,
            [0.25, 0.25, -0.75, 0.25, 0.0, 0.0, 0.0, 0.0]
        );
        assert!(loss([u32::MAX; 2])(&logits)?.item().await?.is_nan());
        assert_eq!(gradient(&logits, loss([u32::MAX; 2])).await?, [0.0; 8]);
        Ok(())
    });
}

#[test]
fn arange_rounds_only_to_a_type_that_was_named() {
    on_both(async |device| {
        for [start, end, step] in
            [[0.0, 257.0, 1.0], [-4.0, 4.0, 0.0625], [4096.0, 0.0, -64.0], [1e6, 1e6, 1.0]]
        {
            let expected: Vec<_> =
                (0..((end - start) / step) as usize).map(|i| (start + i as f64 * step) as f32).collect();
            assert_eq!(device.arange(start, end, step)?.to_vec().await?, expected);
        }
        let tenths: Vec<_> = (0..10).map(|i| f64::from(i) / 10.0).collect();
        compare(&device.arange(0.0, 1.0, 0.1)?, &tenths).await.unwrap();

        let handles = [device.clone(), device.ones(&[1])?.device()];
        for [start, end, step] in [
            [0.0, 1000.0, 1.0],
            [0.0, 259.0, 1.0],
            [257.0, 258.0, 1.0],
            [-1001.0, 0.0, 500.0],
            [0.5, 200.0, 1.0],
            [0.0, 1.0, 0.001],
            [0.1, 1e39, 3e38],
        ] {
            for handle in &handles {
                let error = handle.arange(start, end, step).unwrap_err();
                assert!(
                    matches!(error, Error::DType { .. }) && error.to_string().contains("`dtype`"),
                    "{error}"
                );
            }
        }
        let wide = device.with_dtype(DType::F32).ones(&[1])?.device();
        assert!(wide.arange(16_777_215.0, 16_777_218.0, 1.0).is_err());
        assert_eq!(wide.arange(1000.0, 1002.0, 1.0)?.to_vec().await?, [1000.0, 1001.0]);
        let named = device.with_dtype(DType::BF16);
        assert_eq!(named.arange(256.0, 260.0, 1.0)?.to_vec().await?, [256.0, 256.0, 258.0, 260.0]);
        Ok(())
    });
}
