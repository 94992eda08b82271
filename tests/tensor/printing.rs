//! Tensors as text.

use brainfloat::DType;

use crate::support::{on_both, vector};

#[test]
fn values_line_up_with_the_fewest_digits_that_identify_them() {
    on_both(async |device| {
        let x = device.tensor(&[0.1, -2.0, 262_144.0, f32::NAN, f32::NEG_INFINITY, 1e-20], &[2, 3])?;
        let expected = "\
tensor([[     0.1,     -2.0, 262144.0],
        [     NaN,     -inf,    1e-20]], shape=[2, 3], dtype=bf16)";
        assert_eq!((x.to_string(), x.format().await?), (expected.to_owned(), expected.to_owned()));
        assert_eq!(format!("{x:?}"), "tensor(shape=[2, 3], dtype=bf16)");
        assert_eq!(
            vector(device, &[1.0 + 1.0 / 128.0])?.to_string(),
            "tensor([1.01], shape=[1], dtype=bf16)"
        );
        Ok(())
    });
}

#[test]
fn scalars_indices_and_empty_tensors_print() {
    on_both(async |device| {
        assert_eq!(device.full(&[], 2.5)?.to_string(), "tensor(2.5, shape=[], dtype=bf16)");
        assert_eq!(device.zeros(&[2, 0])?.to_string(), "tensor([], shape=[2, 0], dtype=bf16)");
        let expected = "tensor([[[         7]],\n\n        [[4294967295]]], shape=[2, 1, 1], dtype=u32)";
        assert_eq!(device.indices(&[7, u32::MAX], &[2, 1, 1])?.to_string(), expected);
        Ok(())
    });
}

#[test]
fn a_large_tensor_shows_its_edges() {
    on_both(async |device| {
        let x = device.with_dtype(DType::U32).arange(0.0, 1600.0, 1.0)?.reshape(&[16, 100])?;
        let expected = "\
tensor([[   0,    1,    2, ...,   97,   98,   99],
        [ 100,  101,  102, ...,  197,  198,  199],
        [ 200,  201,  202, ...,  297,  298,  299],
        ...,
        [1300, 1301, 1302, ..., 1397, 1398, 1399],
        [1400, 1401, 1402, ..., 1497, 1498, 1499],
        [1500, 1501, 1502, ..., 1597, 1598, 1599]], shape=[16, 100], dtype=u32)";
        assert_eq!(x.to_string(), expected);
        Ok(())
    });
}
