//! Compiles shaders, at once or in the background.

use super::shader::Shader;
use crate::base::{Error, Result};

#[cfg(test)]
thread_local! {
    /// Text to replace in every shader that this thread asks for, to see what a broken driver does.
    pub(crate) static PATCH: std::cell::Cell<Option<(&'static str, &'static str)>> = const { std::cell::Cell::new(None) };
}

/// All that it takes to make one pipeline, on any thread.
pub(super) struct Job {
    device: wgpu::Device,
    pub shader: Shader,
    source: String,
    layout: wgpu::BindGroupLayout,
}

impl Job {
    pub fn new(device: &wgpu::Device, shader: Shader, layout: wgpu::BindGroupLayout) -> Result<Self> {
        let source = shader.source(cfg!(target_arch = "wasm32"));
        let source = source.map_err(|error| Error::Gpu { message: error.to_string() })?;
        #[cfg(test)]
        let source = PATCH.get().iter().fold(source, |source, (from, to)| source.replace(from, to));
        Ok(Self { device: device.clone(), shader, source, layout })
    }

    /// A refusal goes to the thread's error scope, or else to the device's handler.
    pub fn compile(&self) -> wgpu::ComputePipeline {
        let label = Some(self.shader.file);
        let source = wgpu::ShaderSource::Wgsl(self.source.as_str().into());
        let guarded = !self.shader.unchecked;
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            bounds_checks: guarded,
            int_div_checks: guarded,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        let descriptor = wgpu::ShaderModuleDescriptor { label, source };
        // SAFETY: the source is ours. Each of its loops steps a counter to a bound that is fixed before it starts,
        // and a plan says why the other guards can go where it asks for that. A browser keeps them all.
        let module = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&self.layout)],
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

    /// Compiles now, and files the driver's verdict once that is known. A refusal does the device no harm.
    #[cfg(feature = "models")]
    fn compile_into(self, compiled: super::pipelines::Compiled) -> impl Future<Output = ()> {
        let outer = self.device.push_error_scope(wgpu::ErrorFilter::Internal);
        let inner = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
        let pipeline = self.compile();
        let invalid = inner.pop();
        let internal = outer.pop();
        async move {
            let refusal = invalid.await.or(internal.await).map(super::faults::one_line);
            crate::base::lock(&compiled).insert(self.shader, refusal.map_or(Ok(pipeline), Err));
        }
    }
}

/// A browser compiles in a process of its own.
#[cfg(all(feature = "models", target_arch = "wasm32"))]
pub(super) fn in_background(
    jobs: Vec<Job>,
    compiled: super::pipelines::Compiled,
) -> crate::base::BoxFuture<'static, ()> {
    let verdicts: Vec<_> = jobs.into_iter().map(|job| job.compile_into(compiled.clone())).collect();
    Box::pin(async move {
        for verdict in verdicts {
            verdict.await;
        }
    })
}

/// Shares the jobs out among a few threads, which have ended when the future has, or is dropped.
#[cfg(all(feature = "models", not(target_arch = "wasm32")))]
pub(super) fn in_background(
    jobs: Vec<Job>,
    compiled: super::pipelines::Compiled,
) -> crate::base::BoxFuture<'static, ()> {
    use std::sync::{Arc, Mutex};
    use std::thread;

    use futures_util::FutureExt;

    use crate::base::lock;

    /// No thread may be inside the driver when the process ends, so a load that fails waits for them too.
    struct Workers(Arc<Mutex<Vec<Job>>>, Vec<thread::JoinHandle<()>>);

    impl Drop for Workers {
        fn drop(&mut self) {
            lock(&self.0).clear();
            self.1.drain(..).for_each(|worker| _ = worker.join());
        }
    }

    let jobs = Arc::new(Mutex::new(jobs));
    let work = {
        let jobs = jobs.clone();
        let next = move || lock(&jobs).pop();
        move || {
            while let Some(job) = next() {
                // Natively the verdict is known at once.
                job.compile_into(compiled.clone()).now_or_never();
            }
        }
    };
    let count = thread::available_parallelism().map_or(1, usize::from).min(4);
    let spawn = |_| thread::Builder::new().stack_size(8 << 20).spawn(work.clone()).ok();
    let workers = Workers(jobs, (0..count).filter_map(spawn).collect());
    Box::pin(async move {
        work();
        drop(workers);
    })
}
