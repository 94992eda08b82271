//! What happens when a driver computes wrongly, refuses a shader or drops work.

use super::*;
use crate::backend::gpu::{DROPS_WRITES, PATCH};
use crate::{Error, SelfTest};

fn open_with(from: &'static str, to: &'static str) -> crate::Result<Device> {
    PATCH.set(Some((from, to)));
    block_on(Device::new(&gpu_options()))
}

#[test]
fn wrong_packed_kernels_fall_back_to_f32() {
    for (from, to, cause) in [
        ("(bits + 0x7fffu + (upper & vec4u(1u)))", "(bits)", "rounding to bf16 gave 0x3dcc for 0x3dcd"),
        (
            "vec4u(low.x, high.x, low.y, high.y)",
            "vec4u(high.x, low.x, high.y, low.y)",
            "the bf16 RMS norm gave",
        ),
        ("_TYPE = 0u;", "_TYPE = nonsense;", "parsing error"),
    ] {
        let device = open_with(from, to).unwrap();
        let info = device.info();
        assert!(info.backend != "cpu" && info.fallback.as_ref().unwrap().contains(cause), "{info:?}");
        assert_eq!((info.dtype, device.self_test()), (DType::F32, SelfTest::Failed));

        let x = device.from_bits(&[0x3f80_u16, 0x4000, 0x4040, 0x4080], &[2, 2], DType::BF16).unwrap();
        let y = x.matmul(&x).unwrap().to(DType::BF16).unwrap();
        assert_eq!(y.dtype(), DType::F32);
        assert_close(&y, &[7.0, 10.0, 15.0, 22.0], 0.0, "a product");
        super::networks::check_logits(&device, "llama/tied");
    }
}

#[test]
fn a_gpu_that_is_wrong_in_f32_too_is_refused() {
    // In every variant of matmul.
    let error = open_with("j < 4u; j++) {\nfinish(", "j < 0u; j++) {\nfinish(").unwrap_err();
    assert!(matches!(&error, Error::Gpu { message } if message.contains("the f32 matmul gave")), "{error}");
}

#[test]
fn an_invalid_shader_is_an_error_and_never_zeros() {
    let device = open_with("f32_Exp(input0, )", "f32_Exp(1)").unwrap();
    let x = device.ones(&[3]).unwrap();
    assert!(matches!(x.exp(), Err(Error::Gpu { message }) if message.contains("map")));
    assert_close(&x.sum(None).unwrap(), &[3.0], 0.0, "a sum afterwards");
}

#[test]
fn dropped_work_is_a_lost_device() {
    let error = open_with("atomicAdd(&status.submissions, 1u);", "").unwrap_err();
    assert!(matches!(&error, Error::DeviceLost { reason } if reason.contains("dropped")), "{error}");
}

#[test]
fn a_batch_whose_writes_were_dropped_is_a_lost_device() {
    // With a dispatch, and with an upload alone.
    for computes in [true, false] {
        let device = open(&gpu_options());
        DROPS_WRITES.set(true);
        let mut x = device.tensor(&[1.0, 2.0], &[2]).unwrap();
        if computes {
            x = x.add(1).unwrap();
        }
        device.empty_cache().unwrap();
        DROPS_WRITES.set(false);
        let error = block_on(x.to_vec()).unwrap_err();
        assert!(matches!(&error, Error::DeviceLost { reason } if reason.contains("dropped")), "{error}");
    }
}

#[test]
fn a_large_product_is_cut_into_bounded_submissions() {
    let device = open(&gpu_options());
    let software = block_on(crate::backend::gpu::Adapter::best()).unwrap().is_software();
    let (x, before) = (device.ones(&[1700, 1700]).unwrap(), device.counters());
    assert_close(&x.linear(&x, None).unwrap().min(None).unwrap(), &[1700.0], 0.0, "every value");
    let after = device.counters();
    assert!(after.largest_submission <= if software { 1 << 32 } else { 1 << 36 }, "{after:?}");
    assert!(
        after.largest_submission * (after.submissions - before.submissions) >= 1700_u64.pow(3),
        "{after:?}"
    );
}
