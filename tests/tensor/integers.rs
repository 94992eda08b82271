//! Signed integers, against Rust's own checked arithmetic.

use brainfloat::{DType, Error, Result, Tensor};

use crate::support::{in_private, on_both};

const EDGES: [i32; 11] = [i32::MIN, -(1 << 24) - 1, -46_341, -7, -1, 0, 1, 2, 31, 46_340, i32::MAX];

async fn read(x: &Tensor) -> Result<Vec<i32>> {
    assert_eq!(x.dtype(), DType::I32);
    Ok(x.to_bits::<u32>().await?.into_iter().map(|bits| bits as i32).collect())
}

#[test]
fn arithmetic_is_exact_or_an_error() {
    type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;
    type Exact = fn(i64, i64) -> Option<i64>;
    fn floor(a: i64, b: i64) -> Option<i64> {
        (b != 0).then(|| (a as f64 / b as f64).floor() as i64)
    }
    let ops: [(Op, Exact); 8] = [
        (|a, b| a.add(b), |a, b| Some(a + b)),
        (|a, b| a.sub(b), |a, b| Some(a - b)),
        (|a, b| a.mul(b), |a, b| Some(a * b)),
        (|a, b| a.floor_divide(b), floor),
        (|a, b| a.remainder(b), |a, b| Some(a - floor(a, b)? * b)),
        (|a, b| a.maximum(b), |a, b| Some(a.max(b))),
        (|a, _| a.neg(), |a, _| Some(-a)),
        (|a, b| a.pow(b.clamp(0.0, 33.0)?), |a, b| a.checked_pow(b.clamp(0, 33) as u32)),
    ];
    in_private(
        |options| options,
        async |device| {
            for (number, (op, exact)) in ops.iter().enumerate() {
                for [a, b] in EDGES.iter().flat_map(|&a| EDGES.map(|b| [a, b])) {
                    let got = read(&op(&device.integers(&[a], &[1])?, &device.integers(&[b], &[1])?)?).await;
                    match (exact(a.into(), b.into()).and_then(|exact| i32::try_from(exact).ok()), got) {
                        (Some(exact), Ok(got)) => assert_eq!(got, [exact], "op {number} of {a} and {b}"),
                        (None, Err(Error::Overflow { .. } | Error::Argument { .. })) => {}
                        (exact, got) => panic!("op {number} of {a} and {b} gave {got:?} for {exact:?}"),
                    }
                }
            }
            Ok(())
        },
    );
}

#[test]
fn casts_truncate_and_never_wrap() {
    in_private(
        |options| options,
        async |device| {
            let floats = device.with_dtype(DType::F32);
            let x = floats.tensor(&[-2.9, 2.9, -2_147_483_648.0], &[3])?.to(DType::I32)?;
            assert_eq!(read(&x).await?, [-2, 2, i32::MIN]);
            assert_eq!(x.to(DType::U32)?.to_bits::<u32>().await?, [0, 2, 0]);
            assert_eq!(x.div(4)?.to_vec().await?, [-0.5, 0.5, -536_870_912.0]);
            let too_large = [
                floats.full(&[1], 2e31_f64)?,
                floats.full(&[1], f64::NAN)?,
                device.indices(&[1 << 31], &[1])?,
            ];
            for x in too_large {
                assert!(matches!(read(&x.to(DType::I32)?).await, Err(Error::Overflow { .. })));
            }
            Ok(())
        },
    );
}

#[test]
fn integers_reduce_sort_index_and_print() {
    on_both(async |device| {
        let large = (1 << 24) + 1;
        let x = device.integers(&[large - 1, -5, large, 3, 0, -large], &[2, 3])?;
        assert_eq!(read(&x.sum(0)?).await?, [large + 2, -5, 0]);
        assert_eq!(read(&x.max(None)?).await?, [large]);
        assert_eq!(x.argmax(1)?.to_bits::<u32>().await?, [2, 0]);
        assert_eq!(read(&x.sort(1, false)?.values).await?, [-5, large - 1, large, -large, 0, 3]);
        assert_eq!(read(&x.lt(0)?.sum(None)?).await?, [2]);
        assert_eq!(read(&x.index_select(1, &device.integers(&[1], &[1])?)?).await?, [-5, 0]);
        assert!(x.slice(1, 1, 2)?.format().await?.starts_with("tensor([[-5],"));
        Ok(())
    });
}
