//! Long work on a thread of its own. Python waits for it without the GIL, and sees Ctrl-C meanwhile.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use brainfloat::Result;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use serde::Serialize;

use crate::errors::raise;
use crate::lock;

/// How long a signal may wait for its handler.
const PATIENCE: Duration = Duration::from_millis(50);

static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Notes that this process is a fork of one that had opened a device, whose threads and driver it lacks.
#[pyfunction]
pub fn mark_forked() {
    IS_FORKED.store(true, Ordering::Relaxed);
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

pub fn refuse_fork() -> PyResult<()> {
    let message =
        "brainfloat cannot be used in a fork of a process that has used it; start processes with 'spawn'";
    if is_forked() { Err(PyRuntimeError::new_err(message)) } else { Ok(()) }
}

/// Makes an event's Python value.
type Event = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// An event with its kind, or the error that ended the work.
type Message = Result<(&'static str, Event)>;

/// Where a job's work sends its events. Each waits until Python asks for it.
#[derive(Clone)]
pub struct Events(SyncSender<Message>);

impl Events {
    /// Sends a value as JSON. It breaks once nobody listens any more.
    pub fn send(&self, kind: &'static str, value: &impl Serialize) -> ControlFlow<()> {
        self.send_object(kind, serde_json::to_string(value).expect("reports have only strings as keys"))
    }

    pub fn send_object<T>(&self, kind: &'static str, value: T) -> ControlFlow<()>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        match self.0.send(Ok((kind, Box::new(|py| value.into_py_any(py))))) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    }
}

/// An iterator over pairs of an event's kind and its value. Closing or dropping it stops the work at its next event.
#[pyclass(frozen, module = "brainfloat._core")]
pub struct Job(Mutex<Option<Receiver<Message>>>);

impl Job {
    pub fn start(work: impl AsyncFnOnce(&Events) -> Result<()> + Send + 'static) -> PyResult<Self> {
        refuse_fork()?;
        let (sender, receiver) = sync_channel(0);
        let run = move || {
            let events = Events(sender);
            if let Err(error) = pollster::block_on(work(&events)) {
                _ = events.0.send(Err(error));
            }
        };
        // As much stack as the command has, since chat templates recurse.
        std::thread::Builder::new().name("brainfloat-job".into()).stack_size(8 << 20).spawn(run)?;
        Ok(Self(Mutex::new(Some(receiver))))
    }
}

#[pymethods]
impl Job {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<(&'static str, Py<PyAny>)>> {
        loop {
            match py.detach(|| lock(&self.0).as_ref().map(|receiver| receiver.recv_timeout(PATIENCE))) {
                Some(Ok(event)) => {
                    let (kind, event) = event.map_err(raise)?;
                    return Ok(Some((kind, event(py)?)));
                }
                Some(Err(RecvTimeoutError::Timeout)) => py.check_signals()?,
                Some(Err(RecvTimeoutError::Disconnected)) | None => return Ok(None),
            }
        }
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| lock(&self.0).take());
    }
}
