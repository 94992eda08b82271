//! The wgpu back end: records dispatches, and submits them in short batches of one pass each.

mod adapter;
#[cfg(test)]
mod catalogue;
mod choices;
mod compile;
mod custom;
mod faults;
#[cfg(not(target_arch = "wasm32"))]
mod mapped;
mod memory;
mod pipelines;
mod plan;
mod readback;
mod shader;
#[cfg(all(feature = "js", target_arch = "wasm32"))]
mod sharing;
mod tiles;
mod timestamps;
mod traits;
mod variant;
mod variants;

use std::collections::VecDeque;

pub(crate) use adapter::Adapter;
#[cfg(not(target_arch = "wasm32"))]
pub(crate) use adapter::why_none;
pub use adapter::{AdapterInfo, Limits};
pub(crate) use choices::{Choice, Choices, Class};
pub(crate) use custom::CustomPipelines;
use faults::Faults;
use pipelines::{Buffers, PARAMS_ALIGN, PARAMS_BYTES, Pipelines};
use plan::Plan;
use readback::{DATA_OFFSET, Readback, Source, Submission};
pub(crate) use tiles::{TILES, Tile};
use timestamps::Timestamps;
pub(crate) use traits::Traits;
pub(crate) use variant::Variant;
use variants::Variants;
#[cfg(test)]
pub(crate) use {catalogue::on_amd, catalogue::plans, compile::PATCH, shader::REWRITE, shader::Shader};

use slab::Slab;

use super::{Counters, Cuts, Executor, Range, Reading};
use crate::base::{Error, Result};
use crate::kernels::{BadLookup, BufferId, Header, Kernel, LOGGED_LOOKUPS, Launch};

/// A batch ends at this many dispatches, so that the GPU starts while the host still records. A decoded token
/// of up to about forty layers is one batch.
const BATCH_DISPATCHES: usize = 256;
/// A batch ends at this many uploaded bytes. With `MAX_IN_FLIGHT` it bounds wgpu's staging memory.
const BATCH_UPLOAD: u64 = 4 << 20;
/// Natively, the host waits rather than run further ahead than this many submissions.
const MAX_IN_FLIGHT: usize = 4;
/// WebGPU's default limit for one dispatch.
const MAX_GROUPS: u64 = 65_535;
/// The log of bad lookups, which follows the status in its buffer.
const LOG_BYTES: u64 = LOGGED_LOOKUPS as u64 * size_of::<BadLookup>() as u64;

#[cfg(test)]
thread_local! {
    /// Makes this thread's writes vanish, as they do when Metal kills the command buffer that holds them.
    pub(crate) static DROPS_WRITES: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

struct Buffer {
    inner: wgpu::Buffer,
    /// The number of the last batch that uses it, counting from one.
    last_batch: u64,
}

struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    grid: [u32; 3],
    /// Where its parameters start among the batch's.
    params_at: u32,
}

/// Work that is recorded and not yet submitted.
#[derive(Default)]
struct Batch {
    dispatches: Vec<Dispatch>,
    params: Vec<u8>,
    /// While profiling, what each dispatch runs.
    kernels: Vec<Kernel>,
    cost: u64,
    uploaded: u64,
    /// Buffers to destroy once the batch is on its way.
    freed: Vec<wgpu::Buffer>,
}

impl Batch {
    /// An empty one with as much room, since decoding records the same batch again.
    fn next(&self) -> Self {
        let dispatches = self.dispatches.len();
        let params = self.params.len();
        Self {
            dispatches: Vec::with_capacity(dispatches),
            params: Vec::with_capacity(params),
            ..Self::default()
        }
    }
}

pub(crate) struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Faults,
    variants: Variants,
    /// Why each variant that has given way did.
    notes: Vec<String>,
    /// With a tuner, its winners, and whether products use them.
    choices: Option<Choices>,
    uses_winners: bool,
    timestamps: Option<Timestamps>,
    pipelines: Pipelines,
    readback: Readback,
    buffers: Slab<Buffer>,
    params: wgpu::Buffer,
    status: wgpu::Buffer,
    batch: Batch,
    /// The most multiply-adds in a batch: well under a second's worth, after which a system may kill it.
    batch_cost: u64,
    in_flight: VecDeque<Submission>,
    counters: Counters,
}

impl Gpu {
    pub async fn open(adapter: &Adapter, default_limits: bool, kernel: Option<&str>) -> Result<Self> {
        let (device, queue, traits) = adapter.open(default_limits).await?;
        let variants = Variants::choose(traits, kernel)?;
        let faults = Faults::watch(&device);
        let params_bytes = PARAMS_BYTES * BATCH_DISPATCHES as u64;
        let params = faults.attempt(|| create_buffer(&device, params_bytes, wgpu::BufferUsages::UNIFORM))?;
        let status = faults
            .attempt(|| create_buffer(&device, DATA_OFFSET + LOG_BYTES, wgpu::BufferUsages::STORAGE))?;
        Ok(Self {
            pipelines: Pipelines::new(&device, &faults, &params, &status),
            readback: Readback::new(&device, &faults),
            notes: Vec::new(),
            choices: None,
            uses_winners: true,
            timestamps: None,
            buffers: Slab::new(),
            batch: Batch::default(),
            batch_cost: match adapter.info.kind {
                "discrete" => 1 << 36,
                "software" => 1 << 32,
                _ => 1 << 34,
            },
            in_flight: VecDeque::new(),
            counters: Counters::default(),
            device,
            queue,
            faults,
            variants,
            params,
            status,
        })
    }

    pub fn cuts(&self) -> Cuts {
        self.variants.cuts()
    }

    pub fn traits(&self) -> Traits {
        self.variants.traits
    }

    /// From now on products take their tiles from the result, and note their work in it.
    pub fn start_tuning(&mut self) -> Choices {
        self.choices.insert(Choices::default()).clone()
    }

    /// Avoids the variants that `failed` on another device of the same adapter, as `notes` explain.
    pub fn avoid(&mut self, failed: u32, notes: Vec<String>) {
        self.variants.traits.failed = failed;
        self.notes = notes;
    }

    /// The tiles that must pass the self-test besides the smallest: all of the matrix units', if they are in use.
    pub fn unproven_tiles(&self) -> Vec<Tile> {
        let Variants { traits, matmul, .. } = self.variants;
        let is_in_use = traits.usable(matmul) == Variant::MatmulCooperative && !traits.software;
        TILES.into_iter().filter(|tile| is_in_use && tile.variant == Variant::MatmulCooperative).collect()
    }

    fn plan<'a>(&self, launch: &'a Launch) -> Plan<'a> {
        plan::plan(launch, &self.variants, self.choices.as_ref().filter(|_| self.uses_winners))
    }

    /// Plans a launch with the best variant that the driver takes.
    fn compile<'a>(&mut self, launch: &'a Launch) -> Result<(Plan<'a>, wgpu::ComputePipeline)> {
        loop {
            let plan = self.plan(launch);
            match self.pipelines.pipeline(&plan.shader) {
                Err(Error::Gpu { message }) if self.give_way(launch, &message) => {}
                outcome => return Ok((plan, outcome?)),
            }
        }
    }

    pub fn limits(&self) -> Limits {
        Limits::of(&self.device.limits())
    }

    fn current_batch(&self) -> u64 {
        self.counters.submissions + 1
    }

    fn header(&self, first_group: u64) -> Header {
        Header {
            first_group: first_group as u32,
            submission: self.current_batch() as u32,
            ..Header::default()
        }
    }

    /// Adds a dispatch to the batch, which has room for it.
    fn record(
        &mut self,
        pipeline: &wgpu::ComputePipeline,
        bind_group: &wgpu::BindGroup,
        buffers: &Buffers,
        grid: [u32; 3],
        first_group: u64,
        params: &[u8],
    ) {
        for id in buffers.ids.iter().flatten() {
            self.buffers[id.0].last_batch = self.current_batch();
        }
        let header = self.header(first_group);
        let batch = &mut self.batch;
        let params_at = batch.params.len() as u32;
        batch.dispatches.push(Dispatch {
            pipeline: pipeline.clone(),
            bind_group: bind_group.clone(),
            grid,
            params_at,
        });
        batch.params.extend_from_slice(bytemuck::bytes_of(&header));
        batch.params.extend_from_slice(params);
        batch.params.resize(batch.params.len().next_multiple_of(PARAMS_ALIGN), 0);
    }

    fn write_buffer(&self, buffer: &wgpu::Buffer, offset: u64, data: &[u8]) {
        #[cfg(test)]
        if DROPS_WRITES.get() {
            return;
        }
        self.queue.write_buffer(buffer, offset, data);
    }

    /// Submits the batch, and then reads `source` if there is one.
    fn submit(&mut self, source: Option<Source>) -> Result<Option<Reading>> {
        self.faults.check()?;
        // Before the batch is taken, so that a refusal loses no work.
        let staged = source.map(|source| self.readback.stage(source)).transpose()?;
        let mark = self.pipelines.pipeline(&plan::mark())?;
        let no_buffers = self.pipelines.bind_group(&Buffers::default(), |id| &self.buffers[id.0].inner);
        let next = self.batch.next();
        let mut batch = std::mem::replace(&mut self.batch, next);
        // The mark reads the first header, so even a batch of uploads has one.
        if batch.params.is_empty() {
            batch.params.extend_from_slice(bytemuck::bytes_of(&self.header(0)));
        }
        self.write_buffer(&self.params, 0, &batch.params);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        let timestamps = self.timestamps.as_ref().filter(|_| cfg!(feature = "models"));
        for (slot, dispatch) in (0..).zip(&batch.dispatches) {
            if let Some(timestamps) = timestamps {
                drop(pass);
                pass = encoder.begin_compute_pass(&timestamps.pass(slot));
            }
            pass.set_pipeline(&dispatch.pipeline);
            pass.set_bind_group(0, &dispatch.bind_group, &[dispatch.params_at]);
            let [x, y, z] = dispatch.grid;
            pass.dispatch_workgroups(x, y, z);
        }
        if timestamps.is_some() {
            drop(pass);
            pass = encoder.begin_compute_pass(&Default::default());
        }
        pass.set_pipeline(&mark);
        pass.set_bind_group(0, &no_buffers, &[0]);
        pass.dispatch_workgroups(1, 1, 1);
        drop(pass);
        staged.iter().for_each(|staged| staged.copy(&mut encoder, &self.status));
        let commands = encoder.finish();
        let start = web_time::Instant::now();
        let submission = self.queue.submit([commands]);
        self.counters.submit_seconds += start.elapsed().as_secs_f64();
        batch.freed.iter().for_each(wgpu::Buffer::destroy);

        self.counters.dispatches += batch.dispatches.len() as u64 + 1;
        self.counters.submissions += 1;
        self.counters.largest_submission = self.counters.largest_submission.max(batch.cost);
        self.in_flight.push_back(submission.clone());
        if self.in_flight.len() > MAX_IN_FLIGHT
            && let Some(oldest) = self.in_flight.pop_front()
        {
            readback::wait(&self.device, &self.faults, oldest)?;
        }
        if cfg!(feature = "models") && !batch.kernels.is_empty() {
            self.read_timestamps(batch.kernels, submission.clone())?;
        }
        self.faults.check()?;
        Ok(staged.map(|staged| self.readback.finish(staged, submission, self.counters.submissions)))
    }

    /// In a submission of its own, after `timed` has ended: before that, Metal can resolve stale times.
    fn read_timestamps(&mut self, kernels: Vec<Kernel>, timed: Submission) -> Result<()> {
        let Some(timestamps) = &mut self.timestamps else { return Ok(()) };
        readback::wait(&self.device, &self.faults, timed)?;
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let staged = self.readback.stage(timestamps.resolve(&mut encoder, kernels.len() as u32))?;
        staged.copy(&mut encoder, &self.status);
        let submission = self.queue.submit([encoder.finish()]);
        timestamps
            .submissions
            .push((kernels, self.readback.finish(staged, submission, self.counters.submissions)));
        Ok(())
    }
}

fn create_buffer(device: &wgpu::Device, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    let usage = usage | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

impl Executor for Gpu {
    fn as_gpu(&mut self) -> Option<&mut Gpu> {
        Some(self)
    }

    fn allocate(&mut self, bytes: u64) -> Result<BufferId> {
        let inner =
            self.faults.attempt(|| create_buffer(&self.device, bytes, wgpu::BufferUsages::STORAGE))?;
        self.counters.allocations += 1;
        Ok(BufferId(self.buffers.insert(Buffer { inner, last_batch: 0 })))
    }

    fn free(&mut self, id: BufferId) {
        self.pipelines.forget(id);
        let buffer = self.buffers.remove(id.0);
        if buffer.last_batch == self.current_batch() || self.batch.uploaded > 0 {
            self.batch.freed.push(buffer.inner);
        } else {
            buffer.inner.destroy();
        }
    }

    fn write(&mut self, id: BufferId, offset: u64, data: &[u8]) -> Result<()> {
        for (i, piece) in (0..).zip(data.chunks(BATCH_UPLOAD as usize)) {
            // A write lands before the batch that it is submitted with, so earlier uses must go first.
            if self.buffers[id.0].last_batch == self.current_batch() || self.batch.uploaded >= BATCH_UPLOAD {
                self.flush()?;
            }
            self.write_buffer(&self.buffers[id.0].inner, offset + i * BATCH_UPLOAD, piece);
            self.batch.uploaded += piece.len() as u64;
        }
        self.faults.check()
    }

    #[cfg(not(target_arch = "wasm32"))]
    fn fill(&mut self, buffers: &[(BufferId, usize)], filler: &super::Filler) -> Result<bool> {
        if !self.device.features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS) {
            return Ok(false);
        }
        let mut mapped = Vec::new();
        for &(id, len) in buffers {
            // Nothing has used the buffer yet, so one that is born mapped can take its place.
            self.pipelines.forget(id);
            let buffer = &mut self.buffers[id.0].inner;
            buffer.destroy();
            *buffer = self.faults.attempt(|| mapped::create(&self.device, buffer.size()))?;
            mapped.push((buffer.clone(), len));
        }
        mapped::fill(&mapped, filler).map(|()| true)
    }

    fn run(&mut self, launch: &Launch) -> Result<()> {
        self.faults.check()?;
        let (plan, pipeline) = self.compile(launch)?;
        if let Some(tile) = plan.tile {
            self.counters.product = (tile.variant.name(), Some([tile.rows, tile.columns]));
        }
        if let Some((choices, class)) = self.choices.as_ref().zip(plan.class) {
            choices.meet(class, plan.groups * plan.group_cost);
        }
        let buffers = Buffers::of(launch.bindings(), launch.inputs.iter().flatten().count());
        let bind_group = self.pipelines.bind_group(&buffers, |id| &self.buffers[id.0].inner);

        // One cut keeps a dispatch within both the limit on workgroups and the bound on a batch's work.
        let most = (self.batch_cost / plan.group_cost.max(1)).clamp(1, MAX_GROUPS);
        for first_group in (0..plan.groups).step_by(most as usize) {
            let groups = most.min(plan.groups - first_group);
            let cost = groups * plan.group_cost;
            if self.batch.dispatches.len() == BATCH_DISPATCHES || self.batch.cost + cost > self.batch_cost {
                self.flush()?;
            }
            self.record(&pipeline, &bind_group, &buffers, [groups as u32, 1, 1], first_group, plan.params);
            self.batch.kernels.extend(self.timestamps.as_ref().map(|_| launch.kernel));
            self.batch.cost += cost;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if !self.batch.dispatches.is_empty() || self.batch.uploaded > 0 {
            self.submit(None)?;
        }
        Ok(())
    }

    fn read(&mut self, range: Option<Range>) -> Result<Reading> {
        let source = match range {
            Some(Range { buffer, offset, bytes }) => (self.buffers[buffer.0].inner.clone(), offset, bytes),
            None => (self.status.clone(), 0, 0),
        };
        Ok(self.submit(Some(source))?.expect("it was given a source"))
    }

    fn read_log(&mut self) -> Result<Reading> {
        let source = (self.status.clone(), DATA_OFFSET, LOG_BYTES);
        Ok(self.submit(Some(source))?.expect("it was given a source"))
    }

    fn destroy(&mut self) {
        self.faults.lose("it was destroyed");
        self.device.destroy();
    }

    fn counters(&self) -> Counters {
        Counters { bind_groups: self.pipelines.bind_groups_made, ..self.counters }
    }

    fn force(&mut self, candidate: Option<usize>) {
        let tile = candidate.map(|number| TILES[number]);
        self.variants.forced_tile = tile;
    }

    fn use_winners(&mut self, on: bool) {
        self.uses_winners = on;
    }

    fn give_way(&mut self, launch: &Launch, cause: &str) -> bool {
        let Some(variant) = self.plan(launch).variant else { return false };
        let Some(next) = self.variants.traits.give_up(variant) else { return false };
        self.notes.push(format!(
            "running {} in place of {}, which failed on this GPU: {cause}",
            next.name(),
            variant.name()
        ));
        true
    }

    #[cfg(feature = "models")]
    fn route(&self, launch: &Launch) -> Option<super::Route> {
        use std::hash::BuildHasher;
        let Plan { shader, variant, tile, .. } = self.plan(launch);
        Some(super::Route {
            name: variant.map_or(shader.file, Variant::name),
            shader: foldhash::quality::FixedState::default().hash_one(&shader),
            candidate: tile.map(Tile::number),
        })
    }

    fn notes(&self) -> &[String] {
        &self.notes
    }

    #[cfg(feature = "models")]
    fn prepare(&mut self, launches: &[Launch]) -> Option<crate::base::BoxFuture<'static, ()>> {
        let mut shaders = Vec::new();
        for launch in launches {
            let mut shader = self.plan(launch).shader;
            while self.pipelines.refusal(&shader).is_some_and(|cause| self.give_way(launch, &cause)) {
                shader = self.plan(launch).shader;
            }
            if !shaders.contains(&shader) {
                shaders.push(shader);
            }
        }
        self.pipelines.prepare(shaders)
    }

    fn profile(&mut self, on: bool) -> Result<super::Timings> {
        if !self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            let expected = "a GPU with timestamp queries, opened without default limits";
            return Err(Error::argument("profile", expected, "one without them"));
        }
        self.flush()?;
        let next = self.faults.attempt(|| on.then(|| Timestamps::new(&self.device)))?;
        let done = std::mem::replace(&mut self.timestamps, next);
        Ok(timestamps::finish(done, self.queue.get_timestamp_period()))
    }
}

impl Drop for Gpu {
    /// A browser would otherwise keep the memory until its garbage collector runs.
    fn drop(&mut self) {
        if cfg!(target_arch = "wasm32") {
            self.device.destroy();
        }
    }
}
