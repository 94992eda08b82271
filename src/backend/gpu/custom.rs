//! Compiles and runs users' own kernels, with every check that wgpu has.

use super::pipelines::Buffers;
use super::shader::custom::{self, EACH_ENTRY_POINT, THREADS};
use super::{BATCH_DISPATCHES, Gpu, MAX_GROUPS, faults};
use crate::backend::Executor;
use crate::base::{BoxFuture, DType, Error, Result};
use crate::kernels::{CustomLaunch, CustomSource};

/// A kernel's pipeline for each mix of types that it has met. The kernel owns them, so they go when it does.
#[derive(Default)]
pub(crate) struct CustomPipelines(Vec<(Vec<DType>, wgpu::ComputePipeline)>);

impl Gpu {
    /// Compiles a kernel for bf16, and gives the verdict. Its code cannot see the types, so that holds for all.
    pub fn check_custom(&mut self, source: &CustomSource) -> Result<BoxFuture<'static, Result<()>>> {
        self.faults.check()?;
        let dtypes = vec![DType::BF16; source.inputs.len() + source.outputs.len()];
        let code = code_for(source, &dtypes)?;
        let outer = self.device.push_error_scope(wgpu::ErrorFilter::Internal);
        let inner = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
        let (module, _) = self.compile_custom(source, &code);
        let (invalid, internal) = (inner.pop(), outer.pop());
        let lines = source.code.lines().count();
        let each = if source.entry_point.is_none() { " have `fn each(i: u32)`," } else { "" };
        Ok(Box::pin(async move {
            let Some(error) = invalid.await.or(internal.await) else { return Ok(()) };
            let got = match diagnose(module, &code).await {
                Some((Some([line, column]), cause)) if line as usize <= lines => {
                    format!("an error at line {line}, column {column}: {cause}")
                }
                Some((_, cause)) => format!(
                    "an error after its end ({cause}); it has to close its braces,{each} and not declare the names of \
                     its loads and stores"
                ),
                None => faults::one_line(error),
            };
            Err(Error::argument("compile_kernel", "valid WGSL", got))
        }))
    }

    /// A refusal goes to the thread's error scope, or else to the device's handler.
    fn compile_custom(
        &mut self,
        source: &CustomSource,
        code: &str,
    ) -> (wgpu::ShaderModule, wgpu::ComputePipeline) {
        let descriptor =
            wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(code.into()) };
        let module = self.device.create_shader_module(descriptor);
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&self.pipelines.layout(source.inputs.len(), source.outputs.len()))],
            immediate_size: 0,
        });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&layout),
            module: &module,
            entry_point: Some(source.entry_point.as_deref().unwrap_or(EACH_ENTRY_POINT)),
            compilation_options: Default::default(),
            cache: None,
        });
        (module, pipeline)
    }

    pub fn run_custom(&mut self, launch: &CustomLaunch, known: &mut CustomPipelines) -> Result<()> {
        self.faults.check()?;
        let CustomLaunch { source, bindings, sizes, params, workgroups } = launch;
        let dtypes: Vec<_> = bindings.iter().map(|binding| binding.dtype).collect();
        let pipeline = match known.0.iter().find(|entry| entry.0 == dtypes) {
            Some((_, pipeline)) => pipeline.clone(),
            None => {
                let code = code_for(source, &dtypes)?;
                let (_, pipeline) = self.faults.clone().attempt(|| self.compile_custom(source, &code))?;
                known.0.push((dtypes, pipeline.clone()));
                pipeline
            }
        };
        let buffers = Buffers::of(bindings.iter(), source.inputs.len());
        let bind_group = self.pipelines.bind_group(&buffers, |id| &self.buffers[id.0].inner);
        let params = [bytemuck::cast_slice(sizes), bytemuck::cast_slice(params)].concat();

        // The user's own grid is one dispatch, since its code sees the ids of its workgroups.
        let groups =
            if workgroups.is_some() { 1 } else { sizes[source.inputs.len()].len().div_ceil(THREADS).into() };
        for first_group in (0..groups).step_by(MAX_GROUPS as usize) {
            if self.batch.dispatches.len() == BATCH_DISPATCHES {
                self.flush()?;
            }
            let grid = workgroups.unwrap_or([MAX_GROUPS.min(groups - first_group) as u32, 1, 1]);
            self.record(&pipeline, &bind_group, &buffers, grid, first_group, &params);
        }
        // Its cost is unknown, so it ends the batch.
        self.flush()
    }
}

fn code_for(source: &CustomSource, dtypes: &[DType]) -> Result<String> {
    custom::source(source, dtypes).map_err(|error| Error::Gpu { message: error.to_string() })
}

/// The line and the column of a module's first error, and its cause.
type Diagnosis = (Option<[u32; 2]>, String);

#[cfg(target_arch = "wasm32")]
async fn diagnose(module: wgpu::ShaderModule, _: &str) -> Option<Diagnosis> {
    let mut messages = module.get_compilation_info().await.messages.into_iter();
    let first = messages.find(|message| message.message_type == wgpu::CompilationMessageType::Error)?;
    let place = first.location.map(|at| [at.line_number, at.line_position]);
    Some((place, first.message.trim().lines().next()?.to_owned()))
}

/// wgpu gives only a page of text, and the place of the whole function. naga knows the very expression.
#[cfg(not(target_arch = "wasm32"))]
async fn diagnose(_: wgpu::ShaderModule, code: &str) -> Option<Diagnosis> {
    use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};
    let place = |at: wgpu::naga::SourceLocation| [at.line_number, at.line_position];
    let module = match wgpu::naga::front::wgsl::parse_str(code) {
        Ok(module) => module,
        Err(error) => return Some((error.location(code).map(place), error.message().to_owned())),
    };
    let error = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).err()?;
    let innermost =
        std::iter::successors(Some(error.as_inner() as &dyn std::error::Error), |error| error.source());
    Some((error.spans().last().map(|(span, _)| place(span.location(code))), innermost.last()?.to_string()))
}
