//! The checks of `doctor --full` reach every kernel, and see what is wrong.

use super::fallback::{WRONG_ATTENTION, WRONG_GATHER};
use super::*;
use crate::backend::gpu::PATCH;
use crate::bench::{KernelCheck, check_kernels};

fn check(options: &DeviceOptions) -> Vec<KernelCheck> {
    block_on(check_kernels(options, |check| println!("{check:?}"))).unwrap()
}

fn failed(checks: &[KernelCheck]) -> Vec<&str> {
    checks.iter().filter(|check| check.failure.is_some()).map(|check| check.kernel).collect()
}

#[test]
#[ignore = "lavapipe compiles every variant; `scripts/test --full` runs it"]
fn every_kernel_and_variant_is_checked_and_passes() {
    let checks = check(&gpu_options());
    assert_eq!(failed(&checks), [""; 0]);
    assert!(checks.iter().all(|check| check.shaders > 0));
    let is_checked = |name: &str| checks.iter().any(|check| check.kernel == name);
    assert!(open(&gpu_options()).kernels()[2..].iter().all(|variant| is_checked(variant)));

    // The variants of `matvec` and of the norms share their files, and a merge counts towards its attention. `mark`
    // ends every submission, and `peak` computes nothing of use.
    let elsewhere =
        ["attention_merge", "layer_norm", "mark", "matvec", "peak", "rms_norm", "row_grad", "softmax"];
    let rest: Vec<_> = super::shaders::files_on_disk().into_iter().filter(|file| !is_checked(file)).collect();
    assert_eq!(rest, elsewhere);
}

#[test]
#[ignore = "lavapipe compiles every variant; `scripts/test --full` runs it"]
fn the_kernel_that_is_wrong_or_refused_is_named() {
    let options = gpu_options().default_limits(true);
    for (patch, kernel) in [
        (WRONG_GATHER, "gather"),
        (WRONG_ATTENTION, "attention_tiled"),
        ((WRONG_ATTENTION.0, "nonsense"), "attention_tiled"),
    ] {
        PATCH.set(Some(patch));
        assert_eq!(failed(&check(&options)), [kernel]);
    }
}
