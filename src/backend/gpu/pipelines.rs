//! Compiles shaders, and caches pipelines and bind groups.

use super::faults::Faults;
use super::shader::Shader;
use crate::base::{Error, Result};
use crate::kernels::{BufferId, MAX_INPUTS, MAX_OUTPUTS};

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

#[cfg(test)]
thread_local! {
    /// Text to replace in every shader that this thread compiles, to see what a broken driver does.
    pub(crate) static PATCH: std::cell::Cell<Option<(&'static str, &'static str)>> = const { std::cell::Cell::new(None) };
}

pub(super) struct Pipelines {
    device: wgpu::Device,
    faults: Faults,
    /// Bindings 0 and 1 of every shader.
    params: wgpu::Buffer,
    status: wgpu::Buffer,
    /// By the number of inputs and of outputs.
    layouts: [[Option<wgpu::BindGroupLayout>; MAX_OUTPUTS + 1]; MAX_INPUTS + 1],
    pipelines: HashMap<Shader, wgpu::ComputePipeline>,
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
            pipelines: HashMap::default(),
            bind_groups: HashMap::default(),
            bind_groups_made: 0,
        }
    }

    pub fn pipeline(&mut self, shader: &Shader) -> Result<wgpu::ComputePipeline> {
        if let Some(pipeline) = self.pipelines.get(shader) {
            return Ok(pipeline.clone());
        }
        let source = shader.source(cfg!(target_arch = "wasm32"));
        let source = source.map_err(|error| Error::Gpu { message: error.to_string() })?;
        let (inputs, outputs) = shader.slots.split_at(MAX_INPUTS);
        let layout = self.layout(inputs.iter().flatten().count(), outputs.iter().flatten().count());
        let pipeline = self.faults.attempt(|| self.compile(shader, source, &layout))?;
        self.pipelines.insert(shader.clone(), pipeline.clone());
        Ok(pipeline)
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

    fn layout(&mut self, inputs: usize, outputs: usize) -> wgpu::BindGroupLayout {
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

    fn compile(
        &self,
        shader: &Shader,
        source: String,
        layout: &wgpu::BindGroupLayout,
    ) -> wgpu::ComputePipeline {
        let label = Some(shader.file);
        #[cfg(test)]
        let source = PATCH.get().iter().fold(source, |source, (from, to)| source.replace(from, to));
        let descriptor =
            wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
        let guarded = !shader.unchecked;
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            bounds_checks: guarded,
            int_div_checks: guarded,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        // SAFETY: the source is ours. Each of its loops steps a counter to a bound that is fixed before it starts,
        // and a plan says why the other guards can go where it asks for that. A browser keeps them all.
        let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(layout)],
            immediate_size: 0,
        });
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layout),
            module: &module,
            entry_point: Some("main"),
            // Every shader writes its workgroup memory before it reads it.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        })
    }
}
