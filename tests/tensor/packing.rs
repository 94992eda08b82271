//! Odd lengths, shared words, empty tensors and very many workgroups.

use brainfloat::{AttentionOptions, Conv2dOptions, DType, Error, Pool2dOptions, Tensor};

use crate::common::everywhere;
use crate::support::{full, gradient, on_both, vector};

#[test]
fn odd_lengths_have_no_extra_value() {
    everywhere(async |device| {
        for len in [1, 3, 257] {
            let values: Vec<_> = (0..len).map(|i| i as f32).collect();
            assert_eq!(vector(device, &values)?.to_vec().await?, values);
            assert_eq!(vector(device, &values)?.slice(0, 1, len)?.to_vec().await?, values[1..]);
        }
        assert_eq!(vector(device, &[-3.0, -2.0, -1.0])?.max(None)?.item().await?, -1.0);
        assert_eq!(device.zeros(&[3])?.exp()?.sum(None)?.item().await?, 3.0);
        assert_eq!(
            device.arange(1.0, 10.0, 1.0)?.reshape(&[3, 3])?.sum(1)?.to_vec().await?,
            [6.0, 15.0, 24.0]
        );
        Ok(())
    });
}

#[test]
fn neighbours_in_one_word_are_both_written() {
    everywhere(async |device| {
        let transposed = device.arange(1.0, 16.0, 1.0)?.reshape(&[3, 5])?.transpose(0, 1)?;
        let expected = [1, 6, 11, 2, 7, 12, 3, 8, 13, 4, 9, 14, 5, 10, 15].map(|n| n as f32);
        assert_eq!(transposed.to_vec().await?, expected);
        let joined = vector(device, &[1.0, 2.0, 3.0])?.cat(&[&vector(device, &[4.0, 5.0])?], 0)?;
        assert_eq!(joined.to_vec().await?, [1.0, 2.0, 3.0, 4.0, 5.0]);
        let one = device.ones(&[1])?;
        assert_eq!(one.cat(&[&vector(device, &[7.0, 8.0])?, &one], 0)?.to_vec().await?, [1.0, 7.0, 8.0, 1.0]);
        Ok(())
    });
}

#[test]
fn an_odd_transpose_and_join_give_the_same_bits_every_time() {
    const N: usize = 257;
    let bits: Vec<_> = (0..N * N).map(|i| i as u16).collect();
    let transposed: Vec<_> = (0..N * N).map(|i| bits[i % N * N + i / N]).collect();
    on_both(async |device| {
        let x = device.from_bits(&bits, &[N, N], DType::BF16)?;
        for _ in 0..100 {
            assert!(x.transpose(0, 1)?.to_bits::<u16>().await? == transposed);
            assert!(
                x.slice(1, 0, 1)?.cat(&[&x.slice(1, 1, N as isize)?], 1)?.to_bits::<u16>().await? == bits
            );
        }
        Ok(())
    });
}

#[test]
fn empty_tensors_give_what_pytorch_gives() {
    everywhere(async |device| {
        let empty = device.tensor(&[], &[0, 3])?;
        let sum = empty.add(device.ones(&[3])?)?;
        assert_eq!((sum.shape(), sum.to_vec().await?), (&[0, 3][..], vec![]));
        assert_eq!(empty.sum(0)?.to_vec().await?, [0.0; 3]);
        assert_eq!(empty.max(1)?.shape(), [0]);
        assert!(empty.mean(None)?.item().await?.is_nan());
        assert_eq!(device.zeros(&[2, 0])?.matmul(&empty)?.to_vec().await?, [0.0; 6]);
        let bias = vector(device, &[1.0, 2.0, 3.0])?;
        assert_eq!(
            device.zeros(&[1, 0])?.linear(&empty.transpose(0, 1)?, Some(&bias))?.to_vec().await?,
            [1.0, 2.0, 3.0]
        );
        assert!(matches!(empty.max(None), Err(Error::Shape { op: "max", .. })));
        assert!(matches!(empty.argmin(0), Err(Error::Shape { op: "argmin", .. })));
        Ok(())
    });
}

#[test]
fn an_empty_batch_gives_weights_a_zero_gradient() {
    type Op<'a> = &'a dyn Fn(&Tensor) -> brainfloat::Result<Tensor>;
    on_both(async |device| {
        let (rows, none) = (device.zeros(&[0, 2])?, device.indices(&[], &[0])?);
        let images = device.zeros(&[0, 1, 2, 2])?;
        let attention = AttentionOptions::default().is_causal(true);
        let ops: [Op; 9] = [
            &|w| rows.matmul(w)?.softmax(1)?.log_softmax(0),
            &|w| rows.rms_norm(&w.sum(0)?, 1e-5),
            &|w| rows.layer_norm(Some(&w.sum(0)?), None, 1e-5),
            &|w| w.embedding(&none),
            &|w| w.slice(0, 1, 1)?.cat(&[&rows], 0),
            &|w| rows.matmul(w)?.cross_entropy(&none, None),
            &|w| rows.scaled_dot_product_attention(w, w, None, &attention),
            &|w| w.scaled_dot_product_attention(&rows, &rows, None, &attention),
            &|w| {
                let y = images.conv2d(&w.reshape(&[1, 1, 2, 2])?, None, &Conv2dOptions::default())?;
                y.max_pool2d([1, 1], &Pool2dOptions::default())
            },
        ];
        for (i, op) in ops.into_iter().enumerate() {
            assert_eq!(gradient(&device.ones(&[2, 2])?, op).await?, [0.0; 4], "op {i}");
        }
        Ok(())
    });
}

#[test]
fn more_rows_than_one_dispatch_has_workgroups() {
    const ROWS: usize = 65_537;
    everywhere(async |device| {
        assert!(device.zeros(&[ROWS, 2])?.softmax(1)?.to_vec().await? == vec![0.5; 2 * ROWS]);
        let [a, b] =
            [device.full(&[ROWS, 1, 1], 2.0)?.with_grad()?, device.full(&[ROWS, 1, 1], 3.0)?.with_grad()?];
        let y = a.matmul(&b)?;
        let gradients = y.mean(None)?.mul(ROWS as f64)?.backward()?;
        for (tensor, expected) in [(&y, 6.0), (gradients.get(&a)?, 3.0), (gradients.get(&b)?, 2.0)] {
            assert!(tensor.to_vec().await?.iter().all(|value| (value - expected).abs() < 1e-6));
        }
        Ok(())
    });
}

#[test]
fn more_values_than_one_dispatch_has_invocations() {
    const LEN: usize = (1 << 25) + 1;
    on_both(async |device| {
        let ones = device.zeros(&[LEN])?.add(1)?;
        assert_eq!(ones.slice(0, -3, LEN as isize)?.to_vec().await?, [1.0; 3]);
        if full() {
            assert!(ones.to_bits::<u16>().await?.iter().all(|&bits| bits == 0x3f80));
        }
        drop(ones);
        device.empty_cache()
    });
}

#[test]
fn ranges_count_up_and_down() {
    everywhere(async |device| {
        assert_eq!(device.arange(1.0, 2.1, 0.25)?.to_vec().await?, [1.0, 1.25, 1.5, 1.75, 2.0]);
        assert_eq!(device.arange(3.0, -3.0, -2.0)?.to_vec().await?, [3.0, 1.0, -1.0]);
        assert_eq!(device.arange(3.0, 3.0, 1.0)?.shape(), [0]);
        let indices = device.with_dtype(DType::U32).arange(4e9 + 1.0, 4e9 - 2.0, -1.0)?;
        assert_eq!(indices.to_bits::<u32>().await?, [4_000_000_001, 4_000_000_000, 3_999_999_999]);
        Ok(())
    });
}
