//! Users' own kernels, in WGSL.

use std::sync::{Arc, Mutex};

use crate::backend::gpu::CustomPipelines;
use crate::base::options::options;
use crate::base::{DType, Error, Result, lock};
use crate::device::Device;
use crate::kernels::{
    CustomLaunch, CustomSizes, CustomSource, MAX_CUSTOM_PARAMS, MAX_CUSTOM_TENSORS, MAX_OUTPUTS,
};
use crate::tensor::Tensor;

const MAX_CODE_BYTES: usize = 1 << 20;
/// WebGPU's default limit, along each axis.
const MAX_WORKGROUPS: u32 = 65_535;

/// The names by which a kernel's code knows its arguments.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct KernelOptions {
    inputs: Vec<String>,
    outputs: Vec<String>,
    params: Vec<String>,
    entry_point: Option<String>,
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl KernelOptions {
    /// A kernel with these tensors: from one to four outputs, and at most seven in all.
    pub fn new(inputs: &[&str], outputs: &[&str]) -> Self {
        Self { inputs: owned(inputs), outputs: owned(outputs), ..Self::default() }
    }

    /// Up to 32 numbers, which the code reads as the f32 `params.NAME`.
    #[must_use]
    pub fn params(self, names: &[&str]) -> Self {
        Self { params: owned(names), ..self }
    }

    /// The code's own `@compute` function. Without one, its `fn each(i: u32)` is called for every value of the first
    /// output.
    #[must_use]
    pub fn entry_point(self, name: &str) -> Self {
        Self { entry_point: Some(name.to_owned()), ..self }
    }
}

options! {
    /// What one run of a [`CustomKernel`] makes.
    pub struct RunOptions {
        /// The shape of each output. The default is the first input's.
        shapes: Vec<Option<Vec<usize>>> = Vec::new(),
        /// The type of each output. The default is the first input's, or without inputs the device's.
        dtypes: Vec<Option<DType>> = Vec::new(),
        /// How many workgroups run the kernel's own entry point, up to 65,535 along each axis.
        workgroups: Option<[u32; 3]> as Into = None,
    }
}

impl RunOptions {
    /// Sets the shape and the type of the next output, starting with the first.
    #[must_use]
    pub fn output(mut self, shape: &[usize], dtype: DType) -> Self {
        self.shapes.push(Some(shape.to_vec()));
        self.dtypes.push(Some(dtype));
        self
    }
}

/// What the gradient of a [`CustomKernel`] is computed from.
#[derive(Debug)]
#[non_exhaustive]
pub struct KernelRun {
    /// What the run was given.
    pub inputs: Vec<Tensor>,
    /// Its numbers.
    pub params: Vec<f32>,
    /// What it made.
    pub outputs: Vec<Tensor>,
}

type Gradient = dyn Fn(&KernelRun, &[Tensor]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// WGSL that reads and writes tensors of any type. Clones are cheap.
///
/// For each tensor `x` the code has `x_load(i)`, `x_load4(i)`, `x_load_bits(i)`, `x_len()`, `x_dim()` and
/// `x_shape(axis)`. For each output `y` it also has `y_store(i, value)`, `y_store4(i, values)` and
/// `y_store_bits(i, bits)`. Indices count values in row-major order. Outside a tensor, a load gives zero and a store is
/// dropped. Outputs start as zeros.
///
/// ```
/// # pollster::block_on(async {
/// use brainfloat::{Backend, Device, DeviceOptions, KernelOptions, RunOptions};
///
/// let device = Device::new(&DeviceOptions::default().backend(Backend::Gpu)).await?;
/// let code = "fn each(i: u32) { y_store(i, x_load(i) * params.gain); }";
/// let kernel = device.compile_kernel(code, KernelOptions::new(&["x"], &["y"]).params(&["gain"])).await?;
/// let x = device.tensor(&[1.0, 2.0, 3.0], &[3])?;
/// let outputs = kernel.run(&[&x], &[0.5], &RunOptions::default())?;
/// assert_eq!(outputs[0].to_vec().await?, [0.5, 1.0, 1.5]);
/// # Ok::<_, brainfloat::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct CustomKernel {
    device: Device,
    source: Arc<CustomSource>,
    pipelines: Arc<Mutex<CustomPipelines>>,
    gradient: Option<Arc<Gradient>>,
}

impl Device {
    /// Compiles a [`CustomKernel`]. An error in the code gives its line. The CPU back end refuses.
    pub async fn compile_kernel(&self, code: &str, options: KernelOptions) -> Result<CustomKernel> {
        const OP: &str = "compile_kernel";
        let KernelOptions { inputs, outputs, params, entry_point } = options;
        if !(1..=MAX_OUTPUTS).contains(&outputs.len()) || inputs.len() + outputs.len() > MAX_CUSTOM_TENSORS {
            let expected =
                format!("from 1 to {MAX_OUTPUTS} `outputs`, and with `inputs` at most {MAX_CUSTOM_TENSORS}");
            return Err(Error::argument(OP, expected, format!("{} and {}", outputs.len(), inputs.len())));
        }
        if params.len() > MAX_CUSTOM_PARAMS {
            return Err(Error::argument(OP, format!("at most {MAX_CUSTOM_PARAMS} `params`"), params.len()));
        }
        if code.len() > MAX_CODE_BYTES {
            return Err(Error::argument(OP, "at most 1 MiB of code", format!("{} bytes", code.len())));
        }
        let names: Vec<_> = inputs.iter().chain(&outputs).chain(&params).collect();
        for (at, name) in names.iter().enumerate() {
            if !is_name(name) || names[..at].contains(name) {
                let expected = "different names that start with a letter, have no sign but `_`, and not the prefix `bf_`";
                return Err(Error::argument(OP, expected, format!("{name:?}")));
            }
        }
        // WGSL allows no byte order mark.
        let code = code.trim_start_matches('\u{FEFF}').to_owned();
        let source = CustomSource { code, inputs, outputs, params, entry_point };
        self.on_gpu(OP, |gpu| gpu.check_custom(&source))?.await?;
        Ok(CustomKernel {
            device: self.clone(),
            source: source.into(),
            pipelines: Arc::default(),
            gradient: None,
        })
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
        && !name.starts_with("bf_")
}

impl CustomKernel {
    /// The same kernel, with a gradient. That gets the run and the f32 gradient of each output, and gives one for each
    /// input, in its shape. `None` stands for zeros. It is called once for each output that a loss depends on, with zeros
    /// for the others.
    #[must_use]
    pub fn with_gradient(
        self,
        gradient: impl Fn(&KernelRun, &[Tensor]) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Self {
        Self { gradient: Some(Arc::new(gradient)), ..self }
    }

    /// Queues a run, and gives its outputs. The arguments are in the order of their names.
    pub fn run(&self, inputs: &[&Tensor], params: &[f32], options: &RunOptions) -> Result<Vec<Tensor>> {
        self.check(inputs, params, options)?;
        let mut outputs = Vec::new();
        for (at, name) in self.source.outputs.iter().enumerate() {
            let shape =
                options.shapes.get(at).and_then(Option::as_deref).or(inputs.first().map(|x| x.shape()));
            let shape =
                shape.ok_or_else(|| Error::argument("run", format!("a shape for `{name}`"), "none"))?;
            let dtype = options.dtypes.get(at).copied().flatten().or(inputs.first().map(|x| x.dtype()));
            outputs.push(self.device.with_dtype(dtype.unwrap_or(self.device.dtype())).zeros(shape)?);
        }
        let compact = inputs.iter().map(|x| x.compact("run")).collect::<Result<Vec<_>>>()?;
        let mut sizes = [CustomSizes::default(); MAX_CUSTOM_TENSORS];
        let mut bindings = Vec::new();
        for (sizes, tensor) in sizes.iter_mut().zip(compact.iter().chain(&outputs)) {
            tensor.check_unchanged()?;
            *sizes = CustomSizes::of(tensor.shape());
            bindings.push(tensor.binding());
        }
        let launch =
            CustomLaunch { source: &self.source, bindings, sizes, params, workgroups: options.workgroups };
        self.device.run_custom(&launch, &mut lock(&self.pipelines))?;
        Ok(self.with_rules(inputs, params, outputs))
    }

    fn check(&self, inputs: &[&Tensor], params: &[f32], options: &RunOptions) -> Result<()> {
        let source = &*self.source;
        for (names, given) in [(&source.inputs, inputs.len()), (&source.params, params.len())] {
            if names.len() != given {
                return Err(Error::argument("run", format!("a value for each of {names:?}"), given));
            }
        }
        let described = options.shapes.len().max(options.dtypes.len());
        if described > source.outputs.len() {
            return Err(Error::argument("run", format!("the outputs {:?}", source.outputs), described));
        }
        if let Some(at) = inputs.iter().position(|x| !x.home().is(&self.device)) {
            return Err(Error::argument(
                "run",
                format!("`{}` on the kernel's device", source.inputs[at]),
                "another",
            ));
        }
        match (&source.entry_point, options.workgroups) {
            (None, None) => Ok(()),
            (Some(_), Some(grid)) if grid.iter().all(|&count| count <= MAX_WORKGROUPS) => Ok(()),
            (Some(_), Some(grid)) => Err(Error::argument(
                "run",
                "at most 65,535 `workgroups` along each axis",
                format!("{grid:?}"),
            )),
            (Some(_), None) => {
                Err(Error::argument("run", "`workgroups` for the kernel's entry point", "none"))
            }
            (None, Some(_)) => Err(Error::argument("run", "no `workgroups` without an entry point", "some")),
        }
    }

    /// Puts the float outputs into the graph. Without a gradient, a `backward` that reaches one fails.
    fn with_rules(&self, inputs: &[&Tensor], params: &[f32], outputs: Vec<Tensor>) -> Vec<Tensor> {
        let tracked: Arc<[bool]> = inputs.iter().map(|x| x.records_gradient()).collect();
        let detached = inputs.iter().map(|x| x.detach()).collect();
        let run = Arc::new(KernelRun { inputs: detached, params: params.to_vec(), outputs: outputs.clone() });
        let attach = |(at, output): (usize, Tensor)| {
            if !output.dtype().is_float() {
                return output;
            }
            let (kernel, run, tracked) = (self.clone(), run.clone(), tracked.clone());
            output.with_joint_rule(inputs, move |gradient| kernel.backward(&run, &tracked, at, gradient))
        };
        outputs.into_iter().enumerate().map(attach).collect()
    }

    /// The f32 gradients of the `tracked` inputs, from that of one output.
    fn backward(
        &self,
        run: &KernelRun,
        tracked: &[bool],
        output: usize,
        gradient: &Tensor,
    ) -> Result<Vec<Tensor>> {
        const OP: &str = "backward";
        let Some(rule) = &self.gradient else {
            return Err(Error::argument(OP, "a gradient for each custom kernel on the way", "one without"));
        };
        let wide = self.device.with_dtype(DType::F32);
        let mut gradients = Vec::new();
        for (at, y) in run.outputs.iter().enumerate() {
            gradients.push(if at == output { gradient.clone() } else { wide.zeros(y.shape())? });
        }
        let found = rule(run, &gradients)?;
        if found.len() != run.inputs.len() {
            return Err(Error::argument(
                OP,
                format!("a gradient for each of {:?}", self.source.inputs),
                found.len(),
            ));
        }
        let mut shares = Vec::new();
        for (at, share) in found.into_iter().enumerate().filter(|&(at, _)| tracked[at]) {
            let shape = run.inputs[at].shape();
            shares.push(match share {
                None => wide.zeros(shape)?,
                Some(share) if share.shape() == shape => share.to(DType::F32)?,
                Some(share) => {
                    return Err(share.wrong_shape(
                        OP,
                        format!("{shape:?} as the gradient of `{}`", self.source.inputs[at]),
                    ));
                }
            });
        }
        Ok(shares)
    }
}

impl std::fmt::Debug for CustomKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CustomKernel({:?} -> {:?})", self.source.inputs, self.source.outputs)
    }
}
