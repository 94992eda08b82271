//! Shares a kernel's jobs out among threads that wait for the next kernel without sleeping.
//!
//! A decoded token is some 150 kernels of a few microseconds each. Forking and joining through the pool costs about as
//! much as such a kernel, and waking a thread far more. So a few of the pool's threads watch one slot for a while.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

/// A helper that has had no work for so long goes back to the pool.
const PATIENCE: Duration = Duration::from_micros(150);

struct Task<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    count: usize,
    next: AtomicUsize,
    has_failed: AtomicBool,
}

impl Task<'_> {
    /// Takes jobs until none is left. It never unwinds, since other threads may be using the task.
    fn join(&self) {
        loop {
            let job = self.next.fetch_add(1, Relaxed);
            if job >= self.count {
                return;
            }
            if catch_unwind(AssertUnwindSafe(|| (self.work)(job))).is_err() {
                self.has_failed.store(true, Relaxed);
            }
        }
    }
}

/// Whether a thread is in [`lead`]. Only that one writes `TASK` and `TURN`.
static IS_LED: AtomicBool = AtomicBool::new(false);
static TASK: AtomicPtr<Task> = AtomicPtr::new(null_mut());
/// Counts the tasks, so that a helper joins each once.
static TURN: AtomicUsize = AtomicUsize::new(0);
/// The helpers that are watching, and those among them that may be using the task.
static HELPERS: AtomicUsize = AtomicUsize::new(0);
static VISITORS: AtomicUsize = AtomicUsize::new(0);

/// Calls `work` once with each number below `count`, and waits. Call it on a thread of the pool. It does nothing and
/// gives false if the crew is busy, with another device or with the job that this is a part of.
pub(super) fn lead(count: usize, work: &(dyn Fn(usize) + Sync)) -> bool {
    if IS_LED.swap(true, SeqCst) {
        return false;
    }
    let task = Task { work, count, next: 0.into(), has_failed: false.into() };
    TASK.store(std::ptr::from_ref(&task).cast_mut().cast(), SeqCst);
    TURN.fetch_add(1, SeqCst);
    for _ in HELPERS.load(Relaxed) + 1..count.min(rayon::current_num_threads()) {
        HELPERS.fetch_add(1, Relaxed);
        rayon::spawn(help);
    }
    task.join();
    TASK.store(null_mut(), SeqCst);
    while !soon(|| VISITORS.load(SeqCst) == 0) {
        std::thread::yield_now();
    }
    IS_LED.store(false, SeqCst);
    assert!(!task.has_failed.into_inner(), "a job has panicked");
    true
}

fn help() {
    let mut joined = 0;
    let mut idle_since = Instant::now();
    while idle_since.elapsed() < PATIENCE {
        if !soon(|| TURN.load(Relaxed) != joined) {
            // The pool may have other work, and the system another thread.
            rayon::yield_now();
            std::thread::yield_now();
            continue;
        }
        joined = TURN.load(SeqCst);
        VISITORS.fetch_add(1, SeqCst);
        // SAFETY: `lead` empties the slot and then waits until there is no visitor. This thread became one before it
        // read the slot, so a task that it finds there outlives the visit.
        if let Some(task) = unsafe { TASK.load(SeqCst).as_ref() } {
            task.join();
        }
        VISITORS.fetch_sub(1, SeqCst);
        idle_since = Instant::now();
    }
    HELPERS.fetch_sub(1, Relaxed);
}

/// Whether `condition` comes true within a few microseconds.
fn soon(condition: impl Fn() -> bool) -> bool {
    (0..256).any(|_| {
        let holds = condition();
        if !holds {
            std::hint::spin_loop();
        }
        holds
    })
}
