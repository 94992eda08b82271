//! Brings bytes back from the GPU, through reused staging buffers.

use std::sync::{Arc, Mutex};

use super::faults::Faults;
use crate::backend::Reading;
use crate::base::{Result, lock};
use crate::kernels::Status;

/// A staging buffer holds the status and then the data, which starts here.
pub(super) const DATA_OFFSET: u64 = size_of::<Status>() as u64;

/// A submission to wait for. A browser gives none.
pub(super) type Submission = Option<wgpu::SubmissionIndex>;

/// A buffer, an offset into it and a number of bytes.
pub(super) type Source = (wgpu::Buffer, u64, u64);

/// A read that is yet to be submitted.
pub(super) struct Staged {
    source: Source,
    staging: Staging,
}

impl Staged {
    pub fn copy(&self, encoder: &mut wgpu::CommandEncoder, status: &wgpu::Buffer) {
        let (source, offset, bytes) = &self.source;
        encoder.copy_buffer_to_buffer(status, 0, &self.staging.0, 0, DATA_OFFSET);
        if *bytes > 0 {
            encoder.copy_buffer_to_buffer(source, *offset, &self.staging.0, DATA_OFFSET, *bytes);
        }
    }
}

pub(super) struct Readback {
    device: wgpu::Device,
    faults: Faults,
    /// The staging buffer that was used last, if it is back.
    spare: Arc<Mutex<Option<Staging>>>,
}

/// Destroyed on drop, since a browser would otherwise wait for its garbage collector.
struct Staging(wgpu::Buffer);

impl Drop for Staging {
    fn drop(&mut self) {
        self.0.destroy();
    }
}

impl Readback {
    pub fn new(device: &wgpu::Device, faults: &Faults) -> Self {
        Self { device: device.clone(), faults: faults.clone(), spare: Arc::default() }
    }

    pub fn stage(&self, source: Source) -> Result<Staged> {
        let size = DATA_OFFSET + source.2;
        let spare = lock(&self.spare).take();
        if let Some(staging) = spare.filter(|staging| staging.0.size() >= size) {
            return Ok(Staged { source, staging });
        }
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let descriptor =
            wgpu::BufferDescriptor { label: Some("readback"), size, usage, mapped_at_creation: false };
        self.faults.attempt(|| Staged { source, staging: Staging(self.device.create_buffer(&descriptor)) })
    }

    /// Waits for `submission`, the `count`th, which holds the copy.
    pub fn finish(&self, Staged { source, staging }: Staged, submission: Submission, count: u64) -> Reading {
        let range = 0..DATA_OFFSET + source.2;
        let (sender, mapped) = futures_channel::oneshot::channel();
        staging.0.map_async(wgpu::MapMode::Read, range.clone(), |result| _ = sender.send(result));
        #[cfg(target_arch = "wasm32")]
        if let (Some(buffer), Some(device)) = (staging.0.as_webgpu(), self.device.as_webgpu()) {
            crate::base::browser::hurry_map(buffer, device);
        }
        let device = self.device.clone();
        let faults = self.faults.clone();
        let spare = self.spare.clone();
        Box::pin(async move {
            wait(&device, &faults, submission)?;
            mapped.await.map_err(|error| faults.lose(error))?.map_err(|error| faults.lose(error))?;
            let view = staging.0.get_mapped_range(range).map_err(|error| faults.lose(error))?;
            let status: Status = bytemuck::pod_read_unaligned(&view[..size_of::<Status>()]);
            let data = view[DATA_OFFSET as usize..].to_vec();
            drop(view);
            staging.0.unmap();
            *lock(&spare) = Some(staging);

            faults.check()?;
            if status.submissions != count as u32 {
                // A browser may yet have to tell that it refused the work. This waits for all that it has to say.
                #[cfg(target_arch = "wasm32")]
                device.push_error_scope(wgpu::ErrorFilter::Validation).pop().await;
                return Err(faults.lose("the system dropped queued work, perhaps for lack of memory"));
            }
            Ok((status, data))
        })
    }
}

/// Blocks until `submission` is done. A browser cannot wait, and calls back by itself.
pub(super) fn wait(device: &wgpu::Device, faults: &Faults, submission: Submission) -> Result<()> {
    if cfg!(not(target_arch = "wasm32")) {
        let wait = wgpu::PollType::Wait { submission_index: submission, timeout: None };
        device.poll(wait).map_err(|error| faults.lose(error))?;
    }
    faults.check()
}
