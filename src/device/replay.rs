//! Runs recorded launches on a GPU and on the CPU back end from the same inputs, and compares the results.

use std::collections::BTreeMap;

use super::Device;
use super::shrink::{is_shrunk, shrink};
use crate::backend::cpu::Cpu;
use crate::backend::recorder::Recording;
use crate::backend::{BUFFER_ALIGN, Executor, Range, Reading};
use crate::base::threefry::{random_bits, unit_interval};
use crate::base::{DType, Error, Result};
use crate::kernels::{Binding, BufferId, Kernel, Launch};

/// The most that a float may be off, as a share of the largest in its buffer. WGSL allows a sine an error of 2^-11,
/// and a 16-bit value may round the other way.
const F32_TOLERANCE: f32 = 1.0 / 512.0;
const PACKED_TOLERANCE: f32 = 1.0 / 64.0;
/// Made-up values repeat after so many, a prime.
const PERIOD: u32 = 1021;

/// The launches in groups, after each of which all back ends must agree. Within one they deal out work as they like.
pub(crate) fn steps(launches: &[Launch]) -> impl Iterator<Item = &[Launch]> {
    launches.chunk_by(|launch, next| match (&launch.kernel, &next.kernel) {
        (Kernel::Attention(p) | Kernel::RopeAttention(p), _) => p.splits > 1,
        (Kernel::Reduce(_, p), _) => p.parts > 1,
        (Kernel::Sort(p), _) => p.run < p.len,
        (_, Kernel::Map(_, p)) => p.half == 1,
        (_, Kernel::Scatter(_, p)) => p.half == 1,
        _ => false,
    })
}

/// The buffers of a recording, on the CPU. What neither the host nor a launch has written is made up.
pub(crate) struct Replay {
    recording: Recording,
    cpu: Cpu,
    /// The CPU's buffer for each recorded one that has been used.
    buffers: BTreeMap<BufferId, BufferId>,
}

impl Replay {
    pub fn new(recording: Recording) -> Result<Self> {
        Ok(Self { recording, cpu: Cpu::open(None)?, buffers: BTreeMap::new() })
    }

    /// Runs a step on the CPU alone, for later ones that read its results. Those of a large one are made up.
    pub fn follow(&mut self, step: &[Launch]) -> Result<()> {
        if is_shrunk(&step[0]) { Ok(()) } else { self.run(step) }
    }

    fn run(&mut self, step: &[Launch]) -> Result<()> {
        self.place(step)?;
        step.iter().try_for_each(|launch| self.cpu.run(&rebound(launch, &self.buffers)))
    }

    /// Runs a step on both, and gives the largest error as a share of the largest result. Too large a one is an
    /// [`Error::Gpu`] that says where.
    pub async fn check(&mut self, device: &Device, step: &[Launch]) -> Result<f32> {
        let route = device.route(&step[0]);
        let small = shrink(&step[0], &mut self.recording);
        let step = small.as_ref().map_or(step, std::slice::from_ref);
        self.place(step)?;
        let mut inputs = BTreeMap::new();
        for binding in step.iter().flat_map(Launch::bindings) {
            inputs.insert(binding.buffer, self.read(binding.buffer).await?);
        }
        let outputs: Vec<_> = step[step.len() - 1].outputs.iter().flatten().copied().collect();
        let readings = {
            let gpu = &mut *device.lock().backend;
            gpu.force(route.candidate);
            debug_assert_eq!(gpu.route(&step[0]), Some(route), "shrinking has changed a shader");
            let mut buffers = BTreeMap::new();
            let readings = submit(gpu, step, &inputs, &outputs, &mut buffers);
            gpu.force(None);
            buffers.into_values().for_each(|buffer| gpu.free(buffer));
            readings?
        };
        self.run(step)?;
        let mut largest = 0.0_f32;
        for (Binding { buffer, dtype }, reading) in outputs.into_iter().zip(readings) {
            let len = self.recording.buffers[buffer.0].bytes as usize;
            let error = compare(&reading.await?.1[..len], &self.read(buffer).await?[..len], dtype);
            largest = largest
                .max(error.map_err(|fault| Error::Gpu { message: format!("{} {fault}", route.name) })?);
        }
        Ok(largest)
    }

    /// Gives the CPU each of the step's buffers that it lacks.
    fn place(&mut self, step: &[Launch]) -> Result<()> {
        for &Binding { buffer, dtype } in step.iter().flat_map(Launch::bindings) {
            if self.buffers.contains_key(&buffer) {
                continue;
            }
            let bytes = self.bytes(buffer);
            let own = self.cpu.allocate(bytes)?;
            self.cpu.write(own, 0, &made_up(dtype, bytes as usize, buffer.0 as u32))?;
            for (offset, data) in &self.recording.buffers[buffer.0].writes {
                self.cpu.write(own, *offset, data)?;
            }
            self.buffers.insert(buffer, own);
        }
        Ok(())
    }

    fn bytes(&self, buffer: BufferId) -> u64 {
        self.recording.buffers[buffer.0].bytes.max(1).next_multiple_of(BUFFER_ALIGN)
    }

    async fn read(&mut self, buffer: BufferId) -> Result<Vec<u8>> {
        let range = Range { buffer: self.buffers[&buffer], offset: 0, bytes: self.bytes(buffer) };
        Ok(self.cpu.read(Some(range))?.await?.1)
    }
}

/// Copies `inputs` into new `buffers`, runs the step, and starts to read `outputs`.
fn submit(
    gpu: &mut dyn Executor,
    step: &[Launch],
    inputs: &BTreeMap<BufferId, Vec<u8>>,
    outputs: &[Binding],
    buffers: &mut BTreeMap<BufferId, BufferId>,
) -> Result<Vec<Reading>> {
    for (&recorded, data) in inputs {
        let own = gpu.allocate(data.len() as u64)?;
        buffers.insert(recorded, own);
        gpu.write(own, 0, data)?;
    }
    step.iter().try_for_each(|launch| gpu.run(&rebound(launch, buffers)))?;
    let whole = |id| Range { buffer: buffers[id], offset: 0, bytes: inputs[id].len() as u64 };
    outputs.iter().map(|output| gpu.read(Some(whole(&output.buffer)))).collect()
}

fn rebound(launch: &Launch, buffers: &BTreeMap<BufferId, BufferId>) -> Launch {
    let mut launch = *launch;
    for binding in launch.inputs.iter_mut().chain(&mut launch.outputs).flatten() {
        binding.buffer = buffers[&binding.buffer];
    }
    launch
}

/// Floats in (−1, 1), or integers below four, which any table has rows for.
pub(super) fn made_up(dtype: DType, bytes: usize, seed: u32) -> Vec<u8> {
    let value = |i| {
        let [bits, _] = random_bits([seed, 0], 0, i);
        if dtype.is_float() { 2.0 * unit_interval(bits) - 1.0 } else { (bits % 4) as f32 }
    };
    let period = dtype.encode_all(&(0..PERIOD).map(value).collect::<Vec<_>>());
    let mut data = period.repeat(bytes.div_ceil(period.len()));
    data.truncate(bytes);
    data
}

/// The largest error as a share of the largest `right` value, or what is wrong.
fn compare(got: &[u8], right: &[u8], dtype: DType) -> Result<f32, String> {
    let wrong = |got: &dyn std::fmt::Display, right: &dyn std::fmt::Display| {
        Err(format!("gave {got} where the CPU gave {right}"))
    };
    if !dtype.is_float() {
        let differing =
            dtype.unpack(got).into_iter().zip(dtype.unpack(right)).find(|(got, right)| got != right);
        return differing.map_or(Ok(0.0), |(got, right)| wrong(&got, &right));
    }
    let right = dtype.decode_all(right);
    let scale = right
        .iter()
        .filter(|value| value.is_finite())
        .fold(f32::MIN_POSITIVE, |most, value| value.abs().max(most));
    let tolerance = if dtype.is_packed() { PACKED_TOLERANCE } else { F32_TOLERANCE };
    let mut largest = 0.0_f32;
    for (got, right) in dtype.decode_all(got).into_iter().zip(right) {
        let error =
            if got == right || (got.is_nan() && right.is_nan()) { 0.0 } else { (got - right).abs() / scale };
        if error.is_nan() || error > tolerance {
            return wrong(&got, &right);
        }
        largest = largest.max(error);
    }
    Ok(largest)
}
