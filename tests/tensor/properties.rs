//! Random shapes, views and broadcasts against plain loops on the host. Values are small whole numbers, so
//! every back end must give the same bits.

use brainfloat::{DType, Device, Result, Tensor};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::common::block_on;
use crate::support::{full, variants};

/// A row-major array on the host.
#[derive(Clone, Debug)]
struct Host {
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl Host {
    fn from_fn(shape: &[usize], mut value: impl FnMut(Vec<usize>) -> f32) -> Self {
        let place = |flat: usize| {
            (0..shape.len())
                .map(|axis| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis])
                .collect()
        };
        Self {
            shape: shape.to_vec(),
            values: (0..shape.iter().product()).map(|flat| value(place(flat))).collect(),
        }
    }

    /// Whole numbers from −5 to 5.
    fn scrambled(shape: &[usize], mut seed: u32) -> Self {
        Self::from_fn(shape, |_| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            ((seed >> 16) % 11) as f32 - 5.0
        })
    }

    /// Where the value for `place` lies, with broadcasting.
    fn flat(&self, place: &[usize]) -> usize {
        let own = &place[place.len() - self.shape.len()..];
        own.iter().zip(&self.shape).fold(0, |flat, (&at, &len)| flat * len + at % len)
    }

    fn at(&self, place: &[usize]) -> f32 {
        self.values[self.flat(place)]
    }

    fn upload(&self, device: &Device) -> Result<Tensor> {
        device.tensor(&self.values, &self.shape)
    }

    async fn expect(&self, tensor: &Tensor) -> Result<()> {
        let rounded = self.upload(&tensor.device())?.to_vec().await?;
        assert_eq!(
            (tensor.shape(), tensor.to_vec().await?),
            (&self.shape[..], rounded),
            "on {:?}",
            tensor.device()
        );
        Ok(())
    }
}

/// A rearrangement. Its numbers are taken modulo what the tensor allows.
#[derive(Clone, Copy, Debug)]
enum Move {
    Transpose(usize, usize),
    Slice(usize, usize, usize),
    /// Adds an axis, and expands it to a length of two.
    Repeat(usize),
    Flatten(usize),
    /// Joins the tensor to itself.
    Double(usize),
}

impl Move {
    fn any() -> impl Strategy<Value = Self> {
        let n = || 0..60_usize;
        prop_oneof![
            3 => (n(), n()).prop_map(|(a, b)| Self::Transpose(a, b)),
            3 => (n(), n(), n()).prop_map(|(axis, start, len)| Self::Slice(axis, start, len)),
            1 => n().prop_map(Self::Repeat),
            1 => n().prop_map(Self::Flatten),
            1 => n().prop_map(Self::Double),
        ]
    }

    fn apply(self, host: &Host, x: &Tensor) -> Result<(Host, Tensor)> {
        let (rank, mut shape) = (host.shape.len(), host.shape.clone());
        let moved = |shape: &[usize], back: &dyn Fn(&mut Vec<usize>)| {
            Host::from_fn(shape, |mut place| {
                back(&mut place);
                host.at(&place)
            })
        };
        Ok(match self {
            Self::Transpose(a, b) => {
                let (a, b) = (a % rank, b % rank);
                shape.swap(a, b);
                (moved(&shape, &|place| place.swap(a, b)), x.transpose(a as isize, b as isize)?)
            }
            Self::Slice(axis, start, len) => {
                let axis = axis % rank;
                let start = start % shape[axis];
                shape[axis] = 1 + len % (shape[axis] - start);
                let y = x.slice(axis as isize, start as isize, (start + shape[axis]) as isize)?;
                (moved(&shape, &|place| place[axis] += start), y)
            }
            Self::Repeat(axis) => {
                let axis = axis % (rank + 1);
                shape.insert(axis, 2);
                (moved(&shape, &|place| _ = place.remove(axis)), x.unsqueeze(axis as isize)?.expand(&shape)?)
            }
            Self::Flatten(axis) => {
                let merged = shape.drain(axis % rank..).product();
                shape.push(merged);
                (Host { shape, values: host.values.clone() }, x.flatten((axis % rank) as isize)?)
            }
            Self::Double(axis) => {
                shape[axis % rank] *= 2;
                (moved(&shape, &|_| ()), x.cat(&[x], (axis % rank) as isize)?)
            }
        })
    }
}

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    vec(prop::sample::select(&[1, 2, 3, 4, 5, 8][..]), 1..=4)
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    vec(Move::any(), 0..=3)
}

fn rearranged(host: Host, x: Tensor, moves: &[Move]) -> Result<(Host, Tensor)> {
    moves.iter().try_fold((host, x), |(host, x), step| step.apply(&host, &x))
}

/// Checks `property` on every variant of the devices, for the same inputs on every run.
fn check<S: Strategy>(inputs: S, property: impl AsyncFn(&Device, &S::Value) -> Result<()>) {
    let cases = if full() { 256 } else { 32 };
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        Ok(variants().iter().try_for_each(|device| block_on(property(device, &input)))?)
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn views_read_the_right_values_and_send_gradients_back_to_them() {
    check((shapes(), moves(), any::<u32>()), async |device, (shape, moves, seed)| {
        let host = Host::scrambled(shape, *seed);
        let x = host.upload(device)?.with_grad()?;
        let (expected, y) = rearranged(host.clone(), x.clone(), moves)?;
        expected.expect(&y).await?;

        // The same moves on each value's own position tell where it went.
        let (origins, _) =
            rearranged(Host::from_fn(shape, |place| host.flat(&place) as f32), x.detach(), moves)?;
        let (upstream, mut sums) = (Host::scrambled(y.shape(), !seed), Host::from_fn(shape, |_| 0.0));
        origins
            .values
            .iter()
            .zip(&upstream.values)
            .for_each(|(&at, share)| sums.values[at as usize] += share);
        let loss = y.to(DType::F32)?.mul(upstream.upload(&device.with_dtype(DType::F32))?)?.sum(None)?;
        sums.expect(loss.backward()?.get(&x)?).await
    });
}

#[test]
fn operands_broadcast_and_their_gradients_sum() {
    check((shapes(), any::<[u8; 2]>(), any::<u32>()), async |device, (shape, masks, seed)| {
        // Each operand loses some leading axes, and has a length of one on some others.
        let [a, b] = masks.map(|mask| {
            let lens =
                shape.iter().enumerate().map(|(axis, &len)| if (mask >> axis) & 1 == 0 { len } else { 1 });
            Host::scrambled(&lens.skip(usize::from(mask >> 7)).collect::<Vec<_>>(), seed ^ u32::from(mask))
        });
        let rank = a.shape.len().max(b.shape.len());
        let len =
            |x: &Host, axis: usize| (axis + x.shape.len()).checked_sub(rank).map_or(1, |own| x.shape[own]);
        let both: Vec<_> = (0..rank).map(|axis| len(&a, axis).max(len(&b, axis))).collect();
        let mut sums = Host::from_fn(&a.shape, |_| 0.0);
        let product = Host::from_fn(&both, |place| {
            sums.values[a.flat(&place)] += b.at(&place);
            a.at(&place) * b.at(&place)
        });
        let x = a.upload(device)?.with_grad()?;
        let y = x.mul(b.upload(device)?)?;
        product.expect(&y).await?;
        sums.expect(y.sum(None)?.backward()?.get(&x)?).await
    });
}

#[test]
fn views_feed_arithmetic_reductions_and_products() {
    check((shapes(), moves(), 0..60_usize, any::<u32>()), async |device, (shape, moves, axis, seed)| {
        let host = Host::scrambled(shape, *seed);
        let (a, x) = rearranged(host.clone(), host.upload(device)?, moves)?;
        let b = Host::scrambled(&a.shape, !seed);
        Host::from_fn(&a.shape, |place| b.at(&place) - a.at(&place))
            .expect(&b.upload(device)?.sub(&x)?)
            .await?;

        let along = |axis: usize, weight: &dyn Fn(usize) -> f32| {
            let mut shape = a.shape.clone();
            let len = shape.remove(axis);
            Host::from_fn(&shape, |place| {
                (0..len).map(|i| weight(i) * a.at(&[&place[..axis], &[i], &place[axis..]].concat())).sum()
            })
        };
        let (axis, last) = (axis % x.dim(), x.dim() - 1);
        along(axis, &|_| 1.0).expect(&x.sum(axis as isize)?).await?;
        let column = Host::scrambled(&a.shape[last..], *seed);
        along(last, &|i| column.values[i]).expect(&x.matmul(&column.upload(device)?)?).await
    });
}
