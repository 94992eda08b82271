//! Hands commands to the thread pool, which runs them in order while the host goes on. In wasm they run at once.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::machine::{Command, Machine};
use super::threads;
use crate::base::{Error, Result, lock};

/// The host waits rather than run further ahead than this.
const MOST_WAITING: usize = 256;

pub(super) struct Queue {
    machine: Mutex<Machine>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<Command>,
    is_running: bool,
    /// Why nothing runs any more.
    lost: Option<&'static str>,
}

impl Queue {
    pub fn new(machine: Machine) -> Arc<Self> {
        Arc::new(Self { machine: Mutex::new(machine), state: Mutex::default(), changed: Condvar::new() })
    }

    pub fn check(&self) -> Result<()> {
        lock(&self.state).lost.map_or(Ok(()), |reason| Err(Error::DeviceLost { reason: reason.into() }))
    }

    /// Takes all of `commands`.
    pub fn submit(self: &Arc<Self>, commands: &mut Vec<Command>) {
        let mut state = self.wait_while(|state| state.waiting.len() >= MOST_WAITING);
        if state.lost.is_some() {
            return commands.clear();
        }
        state.waiting.append(commands);
        if !std::mem::replace(&mut state.is_running, true) {
            drop(state);
            let queue = self.clone();
            threads::start(move || queue.work());
        }
    }

    /// The machine, once all commands have run.
    pub fn finished(&self) -> MutexGuard<'_, Machine> {
        drop(self.wait_while(|state| state.is_running));
        lock(&self.machine)
    }

    pub fn lose(&self, reason: &'static str) {
        let mut state = lock(&self.state);
        state.lost = Some(reason);
        state.waiting.clear();
    }

    fn work(&self) {
        let mut batch = Vec::new();
        loop {
            {
                let mut state = lock(&self.state);
                std::mem::swap(&mut state.waiting, &mut batch);
                state.is_running = !batch.is_empty();
                self.changed.notify_all();
            }
            if batch.is_empty() {
                return;
            }
            let mut machine = lock(&self.machine);
            if catch_unwind(AssertUnwindSafe(|| batch.drain(..).for_each(|command| machine.obey(command))))
                .is_err()
            {
                self.lose("a kernel has a bug");
            }
        }
    }

    fn wait_while(&self, condition: fn(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(lock(&self.state), condition).unwrap_or_else(PoisonError::into_inner)
    }
}
