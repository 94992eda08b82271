//! Looks at an optimiser's clock now and then, so that a loop that reads nothing still learns of a stall.

use std::sync::{Mutex, PoisonError};

use futures_util::FutureExt;

use crate::base::{BoxFuture, Result};
use crate::kernels::MAX_SKIPS_IN_A_ROW;
use crate::tensor::Tensor;

/// A look is collected this many steps after it began, so that a healthy run waits only for old work. A run of
/// skips is thus seen within two periods, which is in time to fail its last step.
const PERIOD: u32 = MAX_SKIPS_IN_A_ROW / 2;

type Look = BoxFuture<'static, Result<Vec<u8>>>;

#[derive(Default)]
pub(super) struct Watch {
    /// The mutex only makes the optimiser `Sync`.
    look: Mutex<Option<Look>>,
    /// The steps since the latest look began.
    age: u32,
    /// Whether the latest look found a skipped step. Every step then waits for a look of its own.
    skipping: bool,
}

impl Watch {
    /// Fails as a read of `clock` does. A browser cannot wait for its GPU, so there a look may take more steps.
    pub fn after_step(&mut self, clock: &Tensor) -> Result<()> {
        self.age = self.age.saturating_add(1);
        if self.age < PERIOD && !self.skipping {
            return Ok(());
        }
        self.collect()?;
        if self.look().is_none() {
            *self.look() = Some(clock.peek()?);
            self.age = 0;
        }
        if self.skipping {
            self.collect()?;
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        let Some(outcome) = self.look().as_mut().and_then(FutureExt::now_or_never) else {
            return Ok(());
        };
        *self.look() = None;
        let [scale, ..] = bytemuck::pod_read_unaligned::<[f32; 4]>(&outcome?);
        self.skipping = scale < 0.0;
        Ok(())
    }

    fn look(&mut self) -> &mut Option<Look> {
        self.look.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}
