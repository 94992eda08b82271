//! Finds the fastest tile for each class of matrix product that a GPU runs.
//!
//! Each tile in turn challenges its class's winner so far, and must give the same bits. Trials run on a second wgpu
//! device, so a shader that a driver refuses or miscompiles never touches the user's. Progress is saved after each,
//! and the next run goes on.

mod cache;
mod trial;

use std::sync::{Mutex, MutexGuard};

pub(crate) use cache::Store;
use cache::{Cache, default_store};
use trial::{Verdict, trial};
use web_time::Instant;

use crate::backend::Reading;
use crate::backend::gpu::{Adapter, Choice, Choices, Gpu, TILES, Traits};
use crate::base::{Error, Result, lock};

/// The time that a device spends on trials that nobody asked for.
const UNASKED_SECONDS: f64 = 1.0;
/// A class that has cost less than this is not worth such a trial.
const HOT_COST: u64 = 1 << 28;

pub(super) struct Tuner {
    choices: Choices,
    traits: Traits,
    default_limits: bool,
    cache: Cache,
    /// Taken out while a trial runs, so that there is only one at a time.
    session: Mutex<Option<Session>>,
}

#[derive(Default)]
struct Session {
    /// Kept between trials, for its compiled shaders.
    gpu: Option<Gpu>,
    readbacks: u64,
    /// On unasked trials: in all, and on the longest.
    spent: f64,
    longest: f64,
}

/// The session, until this is dropped, as it also is with a future that is given up.
struct Lease<'a>(&'a Tuner, Session);

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        *self.0.lock() = Some(std::mem::take(&mut self.1));
    }
}

/// Waits for the user's own work, which would disturb a trial's timing.
pub(super) type Idle<'a> = &'a (dyn Fn() -> Result<Reading> + Sync);

/// Whether there is still time to tune.
pub(crate) type GoesOn<'a> = &'a (dyn Fn() -> bool + Sync);

impl Tuner {
    /// Gives `gpu` the choices that were saved for its adapter.
    pub async fn new(
        gpu: &mut Gpu,
        adapter: &Adapter,
        default_limits: bool,
        store: Option<Box<dyn Store>>,
    ) -> Self {
        let choices = gpu.start_tuning();
        let traits = gpu.traits();
        let cache = Cache::new(store.or_else(default_store), &adapter.info, &traits);
        let saved = cache.load().await;
        *choices.lock() = saved;
        Self { choices, traits, default_limits, cache, session: Mutex::new(Some(Session::default())) }
    }

    /// Runs every trial that is left for the classes that the device has met.
    pub async fn finish(&self, idle: Idle<'_>, goes_on: GoesOn<'_>) -> Result<()> {
        let mut lease = loop {
            idle()?.await?;
            if let Some(lease) = self.lease() {
                break lease;
            }
        };
        while let Some(next) = self.next(|choice| choice.cost > 0).filter(|_| goes_on()) {
            self.challenge(&mut lease.1.gpu, next, goes_on).await?;
        }
        lease.1.gpu = None;
        Ok(())
    }

    /// Runs one trial, unless this is the device's first result or the time is used up.
    pub async fn after_readback(&self, idle: Idle<'_>) -> Result<()> {
        let Some(mut lease) = self.lease() else { return Ok(()) };
        let session = &mut lease.1;
        session.readbacks += 1;
        // A trial that was cut short would start again in every run. So each ends, and one starts only if the longest
        // would still fit.
        let left = UNASKED_SECONDS - session.spent;
        let next = self.next(|choice| choice.cost >= HOT_COST);
        let Some(next) = next.filter(|_| session.readbacks > 1 && session.longest < left) else {
            session.gpu = None;
            return Ok(());
        };
        idle()?.await?;
        let start = Instant::now();
        // After a failure the user's own device is sound, and keeps the tiles that it has.
        let outcome = self.challenge(&mut session.gpu, next, &|| true).await;
        let seconds = if outcome.is_ok() { start.elapsed().as_secs_f64() } else { UNASKED_SECONDS };
        (session.spent, session.longest) = (session.spent + seconds, session.longest.max(seconds));
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Option<Session>> {
        lock(&self.session)
    }

    fn lease(&self) -> Option<Lease<'_>> {
        let session = self.lock().take()?;
        Some(Lease(self, session))
    }

    /// Of the classes that are `due`, the costliest one that has a tile left to try, with that tile.
    fn next(&self, due: fn(&Choice) -> bool) -> Option<(Choice, usize)> {
        let with_tile = |choice: &Choice| {
            let suits = |&index: &usize| choice.class.suits(TILES[index], &self.traits);
            Some((*choice, (choice.tried..TILES.len()).find(suits)?))
        };
        self.choices
            .lock()
            .iter()
            .filter(|choice| due(choice))
            .filter_map(with_tile)
            .max_by_key(|next| next.0.cost)
    }

    /// One trial.
    async fn challenge(
        &self,
        gpu: &mut Option<Gpu>,
        (choice, index): (Choice, usize),
        goes_on: GoesOn<'_>,
    ) -> Result<()> {
        let mut own = match gpu.take() {
            Some(own) => own,
            None => Gpu::open(&Adapter::best().await?, self.default_limits, None).await?,
        };
        own.avoid(self.traits.failed, Vec::new());
        // Saved first, so that a tile that takes the driver down is not tried again.
        self.record(Choice { tried: index + 1, ..choice });
        let tiles = [choice.winner.map(|winner| TILES[winner]), Some(TILES[index])];
        let verdict = match trial(&mut own, choice.class, tiles, goes_on).await {
            // It was wrong or refused, which can spoil a device.
            Err(Error::Gpu { .. }) => return Ok(()),
            // It was refused, and what ran was another variant.
            Ok(_) if own.traits().failed != self.traits.failed => return Ok(()),
            outcome => outcome?,
        };
        match verdict {
            Verdict::Faster => self.record(Choice { tried: index + 1, winner: Some(index), ..choice }),
            Verdict::Slower => {}
            Verdict::Stopped => self.record(choice),
        }
        *gpu = Some(own);
        Ok(())
    }

    fn record(&self, new: Choice) {
        let all = {
            let mut choices = self.choices.lock();
            for choice in choices.iter_mut().filter(|choice| choice.class == new.class) {
                *choice = Choice { cost: choice.cost, ..new };
            }
            choices.clone()
        };
        self.cache.save(&all);
    }
}
