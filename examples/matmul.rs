//! Multiplies two matrices in each storage type. The product is past f16's range, and exact in bf16.
//!
//! `cargo run --example matmul`

use brainfloat::{DType, Device, DeviceOptions, Result};

fn main() -> Result<()> {
    pollster::block_on(async {
        let device = Device::new(&DeviceOptions::default()).await?;
        let info = device.info();
        println!("{} ({})", info.adapter, info.backend);
        if let Some(reason) = info.fallback {
            eprintln!("{reason}");
        }

        for dtype in [DType::BF16, DType::F16, DType::F32] {
            let device = device.with_dtype(dtype);
            let a = device.tensor(&[1.0, 2.0, 512.0, 512.0], &[2, 2])?;
            let b = device.tensor(&[0.5, 256.0, 0.25, 256.0], &[2, 2])?;
            println!("{}", a.matmul(&b)?);
        }
        println!("overflows: {}", device.overflows());
        Ok(())
    })
}
