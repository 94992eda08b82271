//! Chooses what a device runs on: the fallback table.

use std::sync::{Arc, Mutex};

use super::memory::{gpu_memory, system_memory};
use super::pool::Pool;
use super::self_test::self_test;
use super::tuner::{Store, Tuner};
use super::{Backend, Device, DeviceInfo, DeviceOptions, SelfTest, Shared, State};
use crate::backend::cpu::Cpu;
use crate::backend::gpu::{Adapter, Gpu, Limits};
use crate::backend::{self, Cuts, Executor};
use crate::base::{DType, Error, Result};
use crate::kernels::Status;

/// Kernels index with 32 bits, and wasm cannot allocate more than this at once.
const MAX_TENSOR_BYTES: u64 = if cfg!(target_arch = "wasm32") { i32::MAX as u64 } else { u32::MAX as u64 };

/// Why [`Backend::Auto`] passes over an adapter.
const ONLY_SOFTWARE: &str = "only a software adapter";

#[cfg(test)]
thread_local! {
    /// Has [`Backend::Auto`] take a software adapter on this thread, as it would a hardware one.
    pub(crate) static TAKES_SOFTWARE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// A back end that is ready for use.
struct Opened {
    backend: Box<dyn Executor>,
    info: DeviceInfo,
    cuts: Cuts,
    tuner: Option<Tuner>,
    kernels: Vec<&'static str>,
    limits: Option<Limits>,
    /// The most that it can allocate, where that is known.
    memory: Option<u64>,
    /// Whether 16-bit types are stored as such.
    packs: bool,
    self_test: SelfTest,
}

impl DeviceOptions {
    fn storage_type(&self) -> DType {
        self.dtype.unwrap_or(DType::BF16)
    }
}

impl Device {
    /// Every adapter, best first.
    pub(crate) async fn adapters() -> Vec<crate::backend::gpu::AdapterInfo> {
        Adapter::all().await.into_iter().map(|adapter| adapter.info).collect()
    }

    /// How to get an adapter, on a machine that has no hardware one.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn how_to_get_a_gpu() -> &'static str {
        crate::backend::gpu::why_none()
    }

    /// Opens a device, and checks its kernels against known answers.
    ///
    /// | when | what runs | [`DeviceInfo::fallback`] |
    /// |---|---|---|
    /// | a GPU passes the self-test | packed bf16 on that GPU | `None` |
    /// | a kernel's variant fails | the same, with the next variant | the reason |
    /// | only its packed kernels fail | f32 storage on that GPU | the reason |
    /// | there is no working GPU, or only a software adapter | the CPU back end | the reason |
    ///
    /// [`Backend::Gpu`] takes software adapters too, and fails in place of the last row.
    pub async fn new(options: &DeviceOptions) -> Result<Self> {
        Self::with_store(options, None).await
    }

    /// `store` keeps the tuner's choices, in place of the user's cache folder.
    pub(crate) async fn with_store(options: &DeviceOptions, store: Option<Box<dyn Store>>) -> Result<Self> {
        options.storage_type().expect_float("device")?;
        if let Some(bytes @ ..64) = options.max_tensor_bytes {
            return Err(Error::argument("device", "a limit of at least 64 bytes for a tensor", bytes));
        }
        let opened = match options.backend {
            Backend::Cpu => open_cpu(options, None).await?,
            Backend::Gpu => open_gpu(options, store).await?,
            Backend::Auto => match open_gpu(options, store).await {
                Ok(opened) => opened,
                Err(error @ Error::Argument { .. }) => return Err(error),
                Err(reason) => open_cpu(options, Some(reason)).await?,
            },
        };
        Self::assemble(opened, options).await
    }

    /// The best adapter's GPU as it comes: without a self-test, a fallback or a tuner.
    #[cfg(feature = "models")]
    pub(crate) async fn untested(options: &DeviceOptions) -> Result<Self> {
        let adapter = &Adapter::best().await?;
        let gpu = Gpu::open(adapter, options.default_limits, options.kernel.as_deref()).await?;
        Self::assemble(Opened::gpu(gpu, adapter, options.storage_type()), options).await
    }

    /// The CPU in place of this GPU, which has failed a kernel that has no other variant. If the user asked for a GPU,
    /// it is the error.
    #[cfg(feature = "models")]
    pub(crate) async fn stand_in(&self, message: String) -> Result<Self> {
        if self.shared.options.backend != Backend::Auto {
            return Err(Error::Gpu { message: format!("{message}; the CPU back end can run this") });
        }
        let options = self.shared.options.clone().kernel(None);
        let cpu = Self::assemble(open_cpu(&options, Some(Error::Gpu { message })).await?, &options).await?;
        Ok(Self { shared: cpu.shared, ..self.clone() })
    }

    async fn assemble(mut opened: Opened, options: &DeviceOptions) -> Result<Self> {
        let limits = opened.limits.as_ref();
        let max_bytes = [limits.map(|limits| limits.max_binding_bytes), options.max_tensor_bytes];
        // A system can swap, but wasm cannot grow.
        let most = opened.memory.filter(|_| cfg!(target_arch = "wasm32")).unwrap_or(u64::MAX);
        let pool = Pool::new(
            max_bytes.into_iter().flatten().fold(MAX_TENSOR_BYTES, u64::min),
            options.memory_limit.map(|limit| limit.min(most)).or(opened.memory),
        );
        // The self-test overflows on purpose.
        let (baseline, _) = opened.backend.read(None)?.await?;
        Ok(Self::of_parts(opened, options, pool, baseline))
    }

    fn of_parts(opened: Opened, options: &DeviceOptions, pool: Pool, baseline: Status) -> Self {
        let Opened { backend, info, cuts, tuner, kernels, limits, packs, self_test, .. } = opened;
        let state = Mutex::new(State {
            announced: backend.notes().len(),
            backend,
            pool,
            baseline,
            status: baseline,
            verdicts: Default::default(),
            work: Default::default(),
            #[cfg(feature = "models")]
            proven: Vec::new(),
        });
        let dtype = options.dtype.is_some().then_some(info.dtype);
        let options = options.clone();
        let shared = Shared { state, info, cuts, tuner, kernels, limits, packs, self_test, options };
        Self { shared: Arc::new(shared), dtype, dtype_is_named: false }
    }

    /// A device whose ops launch what this one's would, but only into a recording, which the function takes. Reading
    /// from it gives zeros.
    #[cfg(feature = "models")]
    pub(crate) fn recorder(&self) -> (Self, impl FnOnce() -> backend::recorder::Recording + use<>) {
        self.recorder_with(self.shared.cuts)
    }

    /// A recorder whose ops cut up their work in another way.
    #[cfg(feature = "models")]
    pub(crate) fn recorder_with(
        &self,
        cuts: Cuts,
    ) -> (Self, impl FnOnce() -> backend::recorder::Recording + use<>) {
        let recording = Arc::<Mutex<_>>::default();
        let Shared { info, limits, packs, self_test, options, .. } = &*self.shared;
        let opened = Opened {
            backend: Box::new(backend::recorder::Recorder(recording.clone())),
            info: info.clone(),
            cuts,
            tuner: None,
            kernels: Vec::new(),
            limits: limits.clone(),
            memory: None,
            packs: *packs,
            self_test: *self_test,
        };
        let mut pool = Pool::new(self.max_tensor_bytes(), None);
        pool.is_exact = true;
        let shared = Self::of_parts(opened, options, pool, Status::default()).shared;
        (Self { shared, ..self.clone() }, move || std::mem::take(&mut crate::base::lock(&recording)))
    }

    #[cfg(feature = "models")]
    pub(crate) fn is_recorder(&self) -> bool {
        self.lock().pool.is_exact
    }
}

impl Opened {
    fn gpu(gpu: Gpu, adapter: &Adapter, dtype: DType) -> Self {
        let name = adapter.info.name.clone();
        Self {
            info: DeviceInfo { backend: adapter.info.backend, adapter: name, dtype, fallback: None },
            tuner: None,
            cuts: gpu.cuts(),
            kernels: gpu.traits().names(),
            limits: Some(gpu.limits()),
            memory: gpu_memory(adapter),
            packs: true,
            self_test: if gpu.notes().is_empty() { SelfTest::Passed } else { SelfTest::Failed },
            backend: Box::new(gpu),
        }
    }
}

async fn open_gpu(options: &DeviceOptions, store: Option<Box<dyn Store>>) -> Result<Opened> {
    let adapter = &Adapter::best().await?;
    let is_passed_over = adapter.is_software() && options.backend == Backend::Auto;
    #[cfg(test)]
    let is_passed_over = is_passed_over && !TAKES_SOFTWARE.get();
    if is_passed_over {
        return Err(Error::NoAdapter { reason: ONLY_SOFTWARE.to_owned() });
    }
    let packed =
        if options.storage_type() == DType::F16 { &[DType::BF16, DType::F16][..] } else { &[DType::BF16] };
    let (mut gpu, why_f32) = match tested(adapter, options, packed).await {
        Ok(gpu) => (gpu, None),
        Err(Error::Gpu { message }) => {
            (tested(&Adapter::best().await?, options, &[DType::F32]).await?, Some(message))
        }
        Err(error) => return Err(error),
    };
    let tuner = match options.kernel.is_none() && options.autotune.unwrap_or(!adapter.is_software()) {
        true => Some(Tuner::new(&mut gpu, adapter, options.default_limits, store).await),
        false => None,
    };
    let mut opened = Opened { tuner, ..Opened::gpu(gpu, adapter, options.storage_type()) };
    if let Some(message) = why_f32 {
        opened.packs = false;
        opened.self_test = SelfTest::Failed;
        opened.info.dtype = DType::F32;
        opened.info.fallback =
            Some(format!("storing f32, in twice the memory, as this GPU failed the self-test: {message}"));
    }
    Ok(opened)
}

/// A GPU that has passed the self-test in each of `dtypes`, with the best variants that do.
async fn tested(adapter: &Adapter, options: &DeviceOptions, dtypes: &[DType]) -> Result<Gpu> {
    let open =
        async |adapter: &Adapter| Gpu::open(adapter, options.default_limits, options.kernel.as_deref()).await;
    let mut gpu = open(adapter).await?;
    loop {
        let failed = gpu.traits().failed;
        let tiles = gpu.unproven_tiles();
        match self_test(&mut gpu, dtypes, &tiles).await {
            Err(Error::Gpu { .. }) if gpu.traits().failed != failed => {
                // A failed shader can spoil a device, and a browser's adapter gives only one, so it starts afresh.
                let spoilt = std::mem::replace(&mut gpu, open(&Adapter::best().await?).await?);
                gpu.avoid(spoilt.traits().failed, spoilt.notes().to_vec());
            }
            outcome => return outcome.map(|()| gpu),
        }
    }
}

async fn open_cpu(options: &DeviceOptions, reason: Option<Error>) -> Result<Opened> {
    let mut cpu = Cpu::open(options.kernel.as_deref())?;
    self_test(&mut cpu, &[options.storage_type()], &[]).await?;
    let gpu_failed = matches!(reason, Some(Error::Gpu { .. }));
    let fallback = reason.map(why_the_cpu);
    Ok(Opened {
        info: DeviceInfo { backend: "cpu", adapter: cpu.name(), dtype: options.storage_type(), fallback },
        cuts: cpu.cuts(),
        tuner: None,
        kernels: Cpu::kernels(),
        limits: None,
        memory: system_memory(),
        packs: true,
        self_test: if gpu_failed { SelfTest::Failed } else { SelfTest::Passed },
        backend: Box::new(cpu),
    })
}

/// One plain sentence. In a browser it has the cure too; natively most machines need none, and `doctor` gives it.
fn why_the_cpu(error: Error) -> String {
    match error {
        Error::NoAdapter { reason } if reason == ONLY_SOFTWARE => {
            format!("No GPU was found, {reason}, so this runs on the CPU.")
        }
        Error::NoAdapter { reason } if cfg!(target_arch = "wasm32") => {
            format!("No GPU was found, so this runs on the CPU: {reason}.")
        }
        Error::NoAdapter { .. } => "No GPU was found, so this runs on the CPU.".to_owned(),
        Error::Gpu { message } => format!("The GPU failed, so this runs on the CPU: {message}."),
        other => format!("The GPU could not be opened, so this runs on the CPU: {other}."),
    }
}
