//! The device: one back end, its memory, and what it has noticed.

mod kernel_check;
mod memory;
mod open;
mod pool;
#[cfg(feature = "models")]
mod proof;
#[cfg(feature = "models")]
mod replay;
mod self_test;
#[cfg(feature = "models")]
mod shrink;
mod storage;
mod tuner;
mod verdicts;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

#[cfg(test)]
pub(crate) use open::TAKES_SOFTWARE;
pub(crate) use pool::Lifetime;
use pool::Pool;
#[cfg(feature = "models")]
pub(crate) use replay::{Replay, steps};
use serde::{Deserialize, Serialize};
pub(crate) use storage::Storage;
#[cfg(all(feature = "js", target_arch = "wasm32"))]
pub(crate) use tuner::Store;
use tuner::Tuner;
use verdicts::Verdicts;

use crate::backend::gpu::{CustomPipelines, Gpu, Limits};
use crate::backend::{self, Cuts, Range};
use crate::base::options::options;
use crate::base::{BoxFuture, DType, Error, Result, lock};
use crate::kernels::{CustomLaunch, Launch, Status};

/// What a device should run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// A hardware GPU if there is one that works, otherwise the CPU.
    Auto,
    /// Any wgpu adapter, software ones included. An error where there is none.
    Gpu,
    /// The CPU, without touching the GPU.
    Cpu,
}

options! {
    /// How to open a [`Device`].
    pub struct DeviceOptions {
        /// What to run on. The default is [`Backend::Auto`].
        backend: Backend = Backend::Auto,
        /// The storage type of new tensors, and of a model's weights and KV cache. By default new tensors are bf16,
        /// and a model keeps its checkpoint's type.
        dtype: Option<DType> as Into = None,
        /// Ask for no more than WebGPU's default limits, and for no optional feature.
        default_limits: bool = false,
        /// Forces one of [`Device::kernels`], in place of the choice for the adapter.
        kernel: Option<String> as Into = None,
        /// Whether a GPU looks for its fastest matrix kernels as it works, and remembers them; see [`Device::tune`].
        /// The default is yes on hardware, unless `kernel` is set. Tuning never changes a result's bits.
        autotune: Option<bool> as Into = None,
        /// The most bytes to allocate. The default is the GPU's memory, or the system's where the device shares it.
        memory_limit: Option<u64> as Into = None,
        /// Lowers the size limit of one tensor, to try out a smaller GPU.
        max_tensor_bytes: Option<u64> as Into = None,
    }
}

/// What a [`Device`] runs on, and why.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// `metal`, `vulkan`, `dx12`, `gl`, `webgpu` or `cpu`.
    pub backend: &'static str,
    /// The GPU's name, or the CPU's instruction set and threads.
    pub adapter: String,
    /// The storage type of new tensors.
    pub dtype: DType,
    /// Why the device is not what was asked for, if it is not. Show this to the user.
    pub fallback: Option<String>,
}

/// The outcome of a device's check against known answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SelfTest {
    /// Every answer was right.
    Passed,
    /// The GPU failed, and a fallback is in use.
    Failed,
}

/// A GPU or the CPU, on which tensors live. Clones are cheap and share it; so may threads.
///
/// Ops check their arguments at once and queue their work. What only the device can notice (overflow, an
/// index out of range, a skipped step) is learnt at a readback.
#[derive(Clone)]
pub struct Device {
    shared: Arc<Shared>,
    /// `None` until the user chooses one.
    dtype: Option<DType>,
    /// Whether `with_dtype` named it for this very handle, so that the caller expects values to be rounded to it.
    dtype_is_named: bool,
}

struct Shared {
    state: Mutex<State>,
    info: DeviceInfo,
    cuts: Cuts,
    tuner: Option<Tuner>,
    kernels: Vec<&'static str>,
    limits: Option<Limits>,
    packs: bool,
    self_test: SelfTest,
    options: DeviceOptions,
}

struct State {
    backend: Box<dyn backend::Executor>,
    pool: Pool,
    /// The status after the self-test, and at the latest readback.
    baseline: Status,
    status: Status,
    verdicts: Verdicts,
    work: crate::kernels::Work,
    /// How many of the back end's notes the user has been given.
    announced: usize,
    /// The shaders that have given the CPU's results.
    #[cfg(feature = "models")]
    proven: Vec<u64>,
}

impl Device {
    /// What this device runs on, and why.
    pub fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo { dtype: self.dtype(), ..self.shared.info.clone() };
        for note in self.lock().backend.notes() {
            info.fallback = Some(info.fallback.map_or(note.clone(), |earlier| format!("{earlier}; {note}")));
        }
        info
    }

    /// What [`DeviceInfo::fallback`] has gained since the device was opened, or since this was last called.
    pub(crate) fn news(&self) -> Vec<String> {
        let state = &mut *self.lock();
        let notes = state.backend.notes();
        notes[std::mem::replace(&mut state.announced, notes.len())..].to_vec()
    }

    /// The storage type of the tensors that this handle creates.
    pub fn dtype(&self) -> DType {
        self.dtype.unwrap_or(self.shared.info.dtype)
    }

    /// The type that the user chose for this handle, if any.
    pub(crate) fn chosen_dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// A handle on the same device that creates tensors of `dtype`.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { shared: self.shared.clone(), dtype: Some(self.stored(dtype)), dtype_is_named: true }
    }

    /// As `with_dtype`, for a type that the caller did not ask for by name.
    pub(crate) fn defaulting_to(&self, dtype: DType) -> Self {
        Self { dtype_is_named: false, ..self.with_dtype(dtype) }
    }

    pub(crate) fn dtype_is_named(&self) -> bool {
        self.dtype_is_named
    }

    /// What [`DeviceOptions::kernel`] may name on this device. On a GPU: the `hardware` and `software` sets,
    /// and each variant of a kernel that has several. On the CPU: the instruction sets.
    pub fn kernels(&self) -> &[&'static str] {
        &self.shared.kernels
    }

    /// Waits until all queued work is done. This counts as a readback, and reports a bad index or a stalled
    /// optimiser that no read has reported yet.
    pub async fn synchronize(&self) -> Result<()> {
        // Without a trial of the tuner, since this is how benchmarks stop their clocks.
        self.fetch(None)?.await.map(drop)
    }

    /// Finishes tuning for the matrix products that this device has run so far, which can take seconds.
    ///
    /// Left alone, a device tunes its costliest products a little at each readback of a tensor after the first, for
    /// about a second in all, and the next run goes on from there. It never does while a model writes text. Without
    /// [`DeviceOptions::autotune`] this does nothing.
    pub async fn tune(&self) -> Result<()> {
        self.tune_while(&|| true).await
    }

    /// As `tune`, but it stops within a few milliseconds, or one shader's compilation, once `goes_on` says no.
    pub(crate) async fn tune_while(&self, goes_on: tuner::GoesOn<'_>) -> Result<()> {
        let Some(tuner) = &self.shared.tuner else { return Ok(()) };
        tuner.finish(&|| self.lock().backend.read(None), goes_on).await
    }

    /// Runs `work` on the tiles that a new user gets. `None` if the device does not tune itself.
    pub(crate) async fn untuned<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        if self.shared.tuner.is_none() {
            return Ok(None);
        }
        self.lock().backend.use_winners(false);
        let outcome = work.await;
        self.lock().backend.use_winners(true);
        outcome.map(Some)
    }

    /// The bytes held by live tensors.
    pub fn live_bytes(&self) -> u64 {
        self.lock().pool.live_bytes
    }

    /// The most bytes that were ever allocated at once, idle pooled buffers included.
    pub fn peak_bytes(&self) -> u64 {
        self.lock().pool.peak_bytes
    }

    /// The size limit of one tensor. Only a model's weights may be larger.
    pub fn max_tensor_bytes(&self) -> u64 {
        self.lock().pool.max_buffer_bytes
    }

    /// Frees the idle buffers that the device keeps for reuse.
    pub fn empty_cache(&self) -> Result<()> {
        let state = &mut *self.lock();
        state.pool.trim(&mut *state.backend, 0);
        state.backend.flush()
    }

    /// How many finite results had been rounded to infinity by the latest readback.
    pub fn overflows(&self) -> u64 {
        let state = self.lock();
        state.status.overflows.wrapping_sub(state.baseline.overflows).into()
    }

    /// How many optimiser steps had been skipped by the latest readback, for a gradient that was not finite.
    pub fn skipped_steps(&self) -> u64 {
        self.lock().status.skipped_steps.into()
    }

    /// Gives up the device now. Every later call on it or on its tensors fails with
    /// [`Error::DeviceLost`](crate::Error::DeviceLost).
    pub fn destroy(&self) {
        self.lock().backend.destroy();
    }

    /// How `dtype` is really stored: f32 stands in where packing failed the self-test.
    pub(crate) fn stored(&self, dtype: DType) -> DType {
        if dtype.is_packed() && !self.shared.packs { DType::F32 } else { dtype }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub(crate) fn cuts(&self) -> &Cuts {
        &self.shared.cuts
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.shared.limits.is_some()
    }

    pub(crate) fn limits(&self) -> Option<&Limits> {
        self.shared.limits.as_ref()
    }

    pub(crate) fn self_test(&self) -> SelfTest {
        self.shared.self_test
    }

    pub(crate) fn memory_limit(&self) -> Option<u64> {
        self.lock().pool.budget
    }

    /// Refuses at the start what would run out of memory on the way.
    pub(crate) fn check_room(&self, bytes: u64, purpose: &str) -> Result<()> {
        self.lock().pool.check_room(bytes, purpose)
    }

    pub(crate) fn counters(&self) -> backend::Counters {
        self.lock().backend.counters()
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn readbacks(&self) -> u64 {
        self.lock().pool.readbacks
    }

    pub(crate) fn work(&self) -> crate::kernels::Work {
        self.lock().work
    }

    pub(crate) fn profile(&self, on: bool) -> Result<backend::Timings> {
        self.lock().backend.profile(on)
    }

    #[cfg(feature = "models")]
    pub(crate) fn force(&self, tile: Option<backend::gpu::Tile>) {
        self.lock().backend.force(tile.map(backend::gpu::Tile::number));
    }

    pub(crate) fn run(&self, mut launch: Launch) -> Result<()> {
        let mut state = self.lock();
        state.work.add(&launch);
        state.verdicts.track(&mut launch);
        state.backend.run(&launch)
    }

    /// Has `work` use the GPU itself. The CPU back end refuses.
    pub(crate) fn on_gpu<T>(&self, op: &'static str, work: impl FnOnce(&mut Gpu) -> Result<T>) -> Result<T> {
        let state = &mut *self.lock();
        let got =
            "one on the CPU back end, which cannot run WGSL; the back end `gpu` takes software adapters too";
        work(state.backend.as_gpu().ok_or_else(|| Error::argument(op, "a device on a GPU", got))?)
    }

    pub(crate) fn run_custom(&self, launch: &CustomLaunch, pipelines: &mut CustomPipelines) -> Result<()> {
        let (inputs, outputs) = launch.bindings.split_at(launch.source.inputs.len());
        self.lock().verdicts.pass_on(None, inputs.iter(), outputs.iter());
        self.on_gpu("run", |gpu| gpu.run_custom(launch, pipelines))
    }

    /// As `fetch`, and then gives the tuner its turn.
    fn readback(&self, range: Range) -> Result<BoxFuture<'static, Result<Vec<u8>>>> {
        let device = self.clone();
        let pending = self.fetch(Some(range))?;
        Ok(Box::pin(async move {
            let data = pending.await?;
            if let Some(tuner) = &device.shared.tuner {
                tuner.after_readback(&|| device.lock().backend.read(None)).await?;
            }
            Ok(data)
        }))
    }

    /// Submits the read at once. Only the wait for it, and the verdict on it, are left to the future.
    fn fetch(&self, range: Option<Range>) -> Result<BoxFuture<'static, Result<Vec<u8>>>> {
        let device = self.clone();
        let state = &mut *self.lock();
        let ticket = state.verdicts.ticket(range.map(|range| range.buffer));
        let pending = state.backend.read(range)?;
        state.pool.age(&mut *state.backend);
        Ok(Box::pin(async move {
            let (status, data) = pending.await?;
            debug_assert_eq!(status.stray_accesses, 0, "a shader without bounds checks left its buffer");
            if device.lock().verdicts.is_behind(&status) {
                let pending = device.lock().backend.read_log()?;
                let (status, log) = pending.await?;
                device.lock().verdicts.read_log(&status, &bytemuck::pod_collect_to_vec(&log));
            }
            let state = &mut *device.lock();
            state.notice(status);
            state.verdicts.judge(&ticket)?;
            Ok(data)
        }))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.shared.state)
    }
}

impl State {
    fn notice(&mut self, status: Status) {
        // Readbacks may finish out of order.
        if (status.submissions.wrapping_sub(self.status.submissions) as i32) < 0 {
            return;
        }
        if status.stalls != self.status.stalls {
            self.verdicts.note_stall(status.last_stall);
        }
        self.status = status;
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.info()).finish()
    }
}
