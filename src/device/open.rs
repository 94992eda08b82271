//! Chooses what a device runs on: the fallback table.

use std::sync::{Arc, Mutex};

use super::memory::{gpu_memory, system_memory};
use super::pool::Pool;
use super::self_test::self_test;
use super::tuner::{Store, Tuner};
use super::{Backend, Device, DeviceInfo, DeviceOptions, SelfTest, Shared, State};
use crate::backend::cpu::Cpu;
use crate::backend::gpu::{Adapter, Gpu, Limits};
use crate::backend::{self, Cuts};
use crate::base::{DType, Error, Result};

/// Kernels index with 32 bits, and wasm cannot allocate more than this at once.
const MAX_TENSOR_BYTES: u64 = if cfg!(target_arch = "wasm32") { i32::MAX as u64 } else { u32::MAX as u64 };

/// Why [`Backend::Auto`] passes over an adapter.
const ONLY_SOFTWARE: &str = "only a software adapter";

/// A back end that is ready for use.
struct Opened {
    backend: Box<dyn backend::Executor>,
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
    /// | only its subgroup kernels fail | the same, without subgroups | the reason |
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

    async fn assemble(opened: Opened, options: &DeviceOptions) -> Result<Self> {
        let Opened { mut backend, info, cuts, tuner, kernels, limits, memory, packs, self_test } = opened;
        let max_bytes = [limits.as_ref().map(|limits| limits.max_binding_bytes), options.max_tensor_bytes];
        // A system can swap, but wasm cannot grow.
        let most = memory.filter(|_| cfg!(target_arch = "wasm32")).unwrap_or(u64::MAX);
        let pool = Pool::new(
            max_bytes.into_iter().flatten().fold(MAX_TENSOR_BYTES, u64::min),
            options.memory_limit.map(|limit| limit.min(most)).or(memory),
        );
        // The self-test overflows on purpose.
        let (baseline, _) = backend.read(None)?.await?;
        let state = Mutex::new(State {
            backend,
            pool,
            baseline,
            status: baseline,
            verdicts: Default::default(),
            work: Default::default(),
        });
        let dtype = options.dtype.is_some().then_some(info.dtype);
        Ok(Self {
            shared: Arc::new(Shared { state, info, cuts, tuner, kernels, limits, packs, self_test }),
            dtype,
            dtype_is_named: false,
        })
    }
}

async fn open_gpu(options: &DeviceOptions, store: Option<Box<dyn Store>>) -> Result<Opened> {
    let adapter = &Adapter::best().await?;
    if adapter.is_software() && options.backend == Backend::Auto {
        return Err(Error::NoAdapter { reason: ONLY_SOFTWARE.to_owned() });
    }
    let attempt = async |adapter: &Adapter, subgroups: bool, dtypes: &[DType]| {
        let mut gpu =
            Gpu::open(adapter, options.default_limits, subgroups, options.kernel.as_deref()).await?;
        for &dtype in dtypes {
            self_test(&mut gpu, dtype).await?;
        }
        Ok(gpu)
    };
    let packed =
        if options.storage_type() == DType::F16 { &[DType::BF16, DType::F16][..] } else { &[DType::BF16] };
    let (gpu, packs, fallback) = match attempt(adapter, true, packed).await {
        Ok(gpu) => (gpu, true, None),
        // A failed shader can spoil a device, and a browser's adapter gives only one, so each try starts afresh.
        Err(Error::Gpu { message }) => {
            let because = |change| Some(format!("{change}, as this GPU failed the self-test: {message}"));
            match attempt(&Adapter::best().await?, false, packed).await {
                Ok(gpu) => (gpu, true, because("running without subgroups")),
                Err(_) => {
                    let gpu = attempt(&Adapter::best().await?, false, &[DType::F32]).await?;
                    (gpu, false, because("storing f32, in twice the memory"))
                }
            }
        }
        Err(error) => return Err(error),
    };
    let self_test = if fallback.is_none() { SelfTest::Passed } else { SelfTest::Failed };
    let dtype = if packs { options.storage_type() } else { DType::F32 };
    let info =
        DeviceInfo { backend: adapter.info.backend, adapter: adapter.info.name.clone(), dtype, fallback };
    let tuner = match options.kernel.is_none() && options.autotune.unwrap_or(!adapter.is_software()) {
        true => Some(Tuner::new(&gpu, adapter, options.default_limits, store).await),
        false => None,
    };
    Ok(Opened {
        info,
        tuner,
        cuts: gpu.cuts(),
        kernels: gpu.traits().names(),
        limits: Some(gpu.limits()),
        memory: gpu_memory(adapter),
        packs,
        self_test,
        backend: Box::new(gpu),
    })
}

async fn open_cpu(options: &DeviceOptions, reason: Option<Error>) -> Result<Opened> {
    let mut cpu = Cpu::open(options.kernel.as_deref())?;
    self_test(&mut cpu, options.storage_type()).await?;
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
