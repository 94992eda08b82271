//! Collects what wgpu reports through callbacks, where it would otherwise panic or say nothing.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::base::{Error, Result, lock};

#[derive(Clone, Debug)]
enum Fault {
    Lost(String),
    OutOfMemory,
    Refused(String),
}

/// The first fault of a device. It stays: after one, no result can be trusted.
#[derive(Clone, Default)]
pub(super) struct Faults(Arc<Mutex<Option<Fault>>>);

impl Faults {
    pub fn watch(device: &wgpu::Device) -> Self {
        let faults = Self::default();
        let errors = faults.clone();
        let losses = faults.clone();
        device.on_uncaptured_error(Arc::new(move |error| {
            errors.lock().get_or_insert(match error {
                wgpu::Error::OutOfMemory { .. } => Fault::OutOfMemory,
                other => Fault::Refused(one_line(other)),
            });
        }));
        device.set_device_lost_callback(move |reason, message| {
            losses.lose(if message.is_empty() {
                format!("{reason:?}").to_ascii_lowercase()
            } else {
                message
            });
        });
        faults
    }

    /// Records a loss, and gives the error for the first fault.
    pub fn lose(&self, reason: impl ToString) -> Error {
        self.lock().get_or_insert_with(|| Fault::Lost(reason.to_string())).clone().into()
    }

    pub fn check(&self) -> Result<()> {
        self.lock().clone().map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Runs `create`. Natively its failure is known at once and harms nothing, so the device stays usable.
    /// A browser reports it later, as a fault that stays.
    pub fn attempt<T>(&self, create: impl FnOnce() -> T) -> Result<T> {
        self.check()?;
        let created = create();
        let harmless = self.lock().take_if(|fault| !matches!(fault, Fault::Lost(_)));
        harmless.map_or(Ok(created), |fault| Err(fault.into()))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Fault>> {
        lock(&self.0)
    }
}

pub(super) fn one_line(error: wgpu::Error) -> String {
    error.to_string().split_ascii_whitespace().collect::<Vec<_>>().join(" ")
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Lost(reason) => Self::DeviceLost { reason },
            Fault::Refused(message) => Self::Gpu { message },
            Fault::OutOfMemory => Self::OutOfMemory {
                message: "the GPU refused a buffer; use a smaller model or context, or the CPU back end"
                    .into(),
            },
        }
    }
}
