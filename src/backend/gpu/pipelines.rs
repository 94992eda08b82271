//! Caches pipelines and bind groups.

use std::sync::{Arc, Mutex};

use super::compile::Job;
use super::faults::Faults;
use super::shader::Shader;
use crate::base::{Error, Result, lock};
use crate::kernels::{Binding, BufferId, MAX_INPUTS, MAX_OUTPUTS};

/// Every dispatch looks in two of these, and their keys are ours, so the hash is a fast one.
type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// The most bytes of uniform buffer that one dispatch reads.
pub(super) const PARAMS_BYTES: u64 = 512;
/// WebGPU's default alignment of dynamic offsets.
pub(super) const PARAMS_ALIGN: usize = 256;

/// The cache starts again at this size, so that a program whose buffers never repeat stays bounded.
const MAX_BIND_GROUPS: usize = 8192;

/// A dispatch's buffers, inputs first, and how many of them are inputs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Buffers {
    pub ids: [Option<BufferId>; MAX_INPUTS + MAX_OUTPUTS],
    pub inputs: usize,
}

impl Buffers {
    pub fn of<'a>(bindings: impl Iterator<Item = &'a Binding>, inputs: usize) -> Self {
        let mut buffers = Self { inputs, ..Self::default() };
        for (id, binding) in buffers.ids.iter_mut().zip(bindings) {
            *id = Some(binding.buffer);
        }
        buffers
    }
}

/// Each shader's pipeline, or why the driver refused it.
pub(super) type Compiled = Arc<Mutex<HashMap<Shader, Result<wgpu::ComputePipeline, String>>>>;

pub(super) struct Pipelines {
    device: wgpu::Device,
    faults: Faults,
    /// Bindings 0 and 1 of every shader.
    params: wgpu::Buffer,
    status: wgpu::Buffer,
    /// By the number of inputs and of outputs.
    layouts: [[Option<wgpu::BindGroupLayout>; MAX_OUTPUTS + 1]; MAX_INPUTS + 1],
    compiled: Compiled,
    bind_groups: HashMap<Buffers, wgpu::BindGroup>,
    pub bind_groups_made: u64,
}

impl Pipelines {
    pub fn new(device: &wgpu::Device, faults: &Faults, params: &wgpu::Buffer, status: &wgpu::Buffer) -> Self {
        Self {
            device: device.clone(),
            faults: faults.clone(),
            params: params.clone(),
            status: status.clone(),
            layouts: Default::default(),
            compiled: Compiled::default(),
            bind_groups: HashMap::default(),
            bind_groups_made: 0,
        }
    }

    pub fn pipeline(&mut self, shader: &Shader) -> Result<wgpu::ComputePipeline> {
        if let Some(known) = lock(&self.compiled).get(shader) {
            return known.clone().map_err(|message| Error::Gpu { message });
        }
        let job = self.job(shader.clone())?;
        let pipeline = self.faults.attempt(|| job.compile())?;
        lock(&self.compiled).insert(job.shader, Ok(pipeline.clone()));
        Ok(pipeline)
    }

    /// Starts to compile those of `shaders` that are new, if any are. The future waits for them.
    #[cfg(feature = "models")]
    pub fn prepare(&mut self, mut shaders: Vec<Shader>) -> Option<crate::base::BoxFuture<'static, ()>> {
        shaders.retain(|shader| !lock(&self.compiled).contains_key(shader));
        let jobs: Vec<_> = shaders.into_iter().filter_map(|shader| self.job(shader).ok()).collect();
        (!jobs.is_empty()).then(|| super::compile::in_background(jobs, self.compiled.clone()))
    }

    /// What the driver said of a shader that was prepared, if it refused it.
    #[cfg(feature = "models")]
    pub fn refusal(&self, shader: &Shader) -> Option<String> {
        lock(&self.compiled).get(shader)?.as_ref().err().cloned()
    }

    fn job(&mut self, shader: Shader) -> Result<Job> {
        let (inputs, outputs) = shader.slots.split_at(MAX_INPUTS);
        let layout = self.layout(inputs.iter().flatten().count(), outputs.iter().flatten().count());
        Job::new(&self.device, shader, layout)
    }

    pub fn bind_group<'a>(
        &mut self,
        buffers: &Buffers,
        find: impl Fn(BufferId) -> &'a wgpu::Buffer,
    ) -> wgpu::BindGroup {
        if let Some(group) = self.bind_groups.get(buffers) {
            return group.clone();
        }
        let layout = self.layout(buffers.inputs, buffers.ids.iter().flatten().count() - buffers.inputs);
        let params = wgpu::BufferBinding {
            buffer: &self.params,
            offset: 0,
            size: wgpu::BufferSize::new(PARAMS_BYTES),
        };
        let resources = [wgpu::BindingResource::Buffer(params), self.status.as_entire_binding()]
            .into_iter()
            .chain(buffers.ids.iter().flatten().map(|&id| find(id).as_entire_binding()));
        let entries: Vec<_> = (0..)
            .zip(resources)
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries };
        let group = self.device.create_bind_group(&descriptor);

        if self.bind_groups.len() == MAX_BIND_GROUPS {
            self.bind_groups.clear();
        }
        self.bind_groups_made += 1;
        self.bind_groups.insert(*buffers, group.clone());
        group
    }

    /// Drops the bind groups of a buffer that is being freed.
    pub fn forget(&mut self, buffer: BufferId) {
        self.bind_groups.retain(|buffers, _| !buffers.ids.contains(&Some(buffer)));
    }

    pub fn layout(&mut self, inputs: usize, outputs: usize) -> wgpu::BindGroupLayout {
        let create = || {
            let entry = |binding: usize| wgpu::BindGroupLayoutEntry {
                binding: binding as u32,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty: match binding {
                        0 => wgpu::BufferBindingType::Uniform,
                        _ => {
                            wgpu::BufferBindingType::Storage { read_only: (2..2 + inputs).contains(&binding) }
                        }
                    },
                    has_dynamic_offset: binding == 0,
                    min_binding_size: None,
                },
                count: None,
            };
            let entries: Vec<_> = (0..2 + inputs + outputs).map(entry).collect();
            self.device
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        };
        self.layouts[inputs][outputs].get_or_insert_with(create).clone()
    }
}
