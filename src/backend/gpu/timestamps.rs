//! Times each dispatch on the GPU's own clock.

use super::BATCH_DISPATCHES;
use super::readback::Source;
use crate::backend::{Reading, Timings};
use crate::base::Error;
use crate::kernels::Kernel;

const QUERIES: u32 = 2 * BATCH_DISPATCHES as u32;

pub(super) struct Timestamps {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    /// Each submission's kernels, and their start and end ticks.
    pub submissions: Vec<(Vec<Kernel>, Reading)>,
}

impl Timestamps {
    pub fn new(device: &wgpu::Device) -> Self {
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: QUERIES };
        Self {
            queries: device.create_query_set(&descriptor),
            resolved: super::create_buffer(device, u64::from(QUERIES) * 8, wgpu::BufferUsages::QUERY_RESOLVE),
            submissions: Vec::new(),
        }
    }

    /// Apple's GPUs tell the time only between passes, so each dispatch gets one.
    pub fn pass(&self, slot: u32) -> wgpu::ComputePassDescriptor<'_> {
        let writes = wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * slot),
            end_of_pass_write_index: Some(2 * slot + 1),
        };
        wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) }
    }

    /// Gives where the ticks will be.
    pub fn resolve(&self, encoder: &mut wgpu::CommandEncoder, dispatches: u32) -> Source {
        encoder.resolve_query_set(&self.queries, 0..2 * dispatches, &self.resolved, 0);
        (self.resolved.clone(), 0, u64::from(dispatches) * 16)
    }
}

/// The timings, if any were taken. `period` is a tick's length in nanoseconds.
pub(super) fn finish(timestamps: Option<Timestamps>, period: f32) -> Timings {
    Box::pin(async move {
        let mut timings = Vec::new();
        for (kernels, reading) in timestamps.into_iter().flat_map(|timestamps| timestamps.submissions) {
            let ticks: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&reading.await?.1);
            if let Some(wrong) =
                ticks.iter().find(|&&[start, end]| start == 0 || end < start || end == u64::MAX)
            {
                return Err(Error::Gpu { message: format!("its timestamps are unusable: {wrong:?}") });
            }
            let seconds = |[start, end]: [u64; 2]| (end - start) as f64 * f64::from(period) / 1e9;
            timings.extend(kernels.into_iter().zip(ticks.into_iter().map(seconds)));
        }
        Ok(timings)
    })
}
