//! One device shared between threads.

use brainfloat::{Device, Error, Gradients, Optimizer, Tensor};
use rayon::prelude::*;

use crate::common::{block_on, devices};
use crate::support::gradient;

const _: () = {
    const fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Tensor, Gradients, Optimizer, Error)>();
};

/// Large enough that the CPU back end spreads it over its own threads.
const LEN: usize = 200_000;

fn work(shared: &Tensor, n: u32) {
    fn sendable<T: Send>(future: T) -> T {
        future
    }
    let y = shared.mul(n).unwrap();
    assert!(block_on(sendable(y.to_vec())).unwrap() == vec![n as f32; LEN]);
    assert!(block_on(gradient(shared, |x| x.mul(&y))).unwrap() == vec![n as f32; LEN]);
}

#[test]
fn threads_share_a_device_and_its_tensors() {
    for device in devices() {
        let shared = &device.ones(&[LEN]).unwrap();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || (0..6).for_each(|i| work(shared, thread * 6 + i)));
            }
        });
    }
}

#[test]
fn a_device_works_from_the_callers_rayon_pool() {
    for device in devices() {
        let shared = device.ones(&[LEN]).unwrap();
        let run = || (0..24).into_par_iter().for_each(|n| work(&shared, n));
        run();
        rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap().install(run);
    }
}
