//! Runs futures that have no need of an executor.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// The future's result, if it has one without waiting. Nothing is woken when it can go on.
pub(crate) fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}
