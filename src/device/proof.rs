//! Proves the shaders that some recorded work needs against the CPU back end, before that work relies on them.

use super::Device;
use super::replay::{Replay, steps};
use crate::backend::Route;
use crate::backend::recorder::Recording;
use crate::base::{BoxFuture, Error, Result};
use crate::kernels::Launch;

impl Device {
    /// How this GPU would run `launch`.
    pub(crate) fn route(&self, launch: &Launch) -> Route {
        self.lock().backend.route(launch).expect("only a GPU's launches are recorded")
    }

    /// Starts to compile what `launches` need, if anything is missing. The future waits for that.
    pub(crate) fn start_compiling(&self, launches: &[Launch]) -> Option<BoxFuture<'static, ()>> {
        self.lock().backend.prepare(launches)
    }

    /// Compiles what `launches` need. A variant that the driver refuses gives way, and the device takes no harm.
    pub(crate) async fn compile(&self, launches: &[Launch]) {
        while let Some(compiling) = self.start_compiling(launches) {
            compiling.await;
        }
    }

    /// Checks each shader of the recording that is new to this device. A variant that fails gives way, and where none is
    /// left the result is an [`Error::Gpu`].
    pub(crate) async fn prove(&self, mut recording: Recording) -> Result<()> {
        let launches = std::mem::take(&mut recording.launches);
        self.compile(&launches).await;
        let mut replay = Replay::new(recording)?;
        for step in steps(&launches) {
            loop {
                let shaders: Vec<_> = step.iter().map(|launch| self.route(launch).shader).collect();
                if shaders.iter().all(|shader| self.lock().proven.contains(shader)) {
                    break;
                }
                match replay.check(self, step).await {
                    Ok(_) => self.lock().proven.extend(shaders),
                    Err(Error::Gpu { message }) if self.lock().backend.give_way(&step[0], &message) => {
                        self.compile(&launches).await;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
