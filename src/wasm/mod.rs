//! The exports that the npm package in `web/package` calls, and nothing else should.
//!
//! An exception that passed through Rust would skip its destructors and leave locks held. So the package
//! hands over only primitives, handles and its own arrays, and every call out to JavaScript is caught.

mod device;
mod handles;
mod reader;
mod tuning;

// The build with models has the tensors too, so that a page that uses both can load one file.
#[cfg(feature = "models")]
mod models;
mod tensors;

use std::cell::Cell;

use futures_util::FutureExt;
use serde::Serialize;
use wasm_bindgen::prelude::*;
use web_sys::js_sys::{self, Function, Promise, Reflect};

use crate::bindings::from_json;
use crate::{Error, Result};

thread_local! {
    /// What JavaScript threw at the core, kept while the core passes a stand-in for it up the stack.
    static THROWN: Cell<Option<JsValue>> = const { Cell::new(None) };
}

const STAND_IN: &str = "JavaScript";

/// Carries an exception through the core, so that the caller catches the very value that was thrown.
fn thrown(exception: JsValue) -> Error {
    THROWN.set(Some(exception));
    Error::argument(STAND_IN, "a result", "an exception")
}

/// A plain `{ code, message }`, from which the package makes an error of the right class.
impl From<Error> for JsValue {
    fn from(error: Error) -> Self {
        let failure = js_sys::Object::new();
        let set = |key: &str, value: Self| _ = Reflect::set(&failure, &key.into(), &value);
        set("code", error.code().into());
        set("message", error.to_string().into());
        if let (Error::Argument { op: STAND_IN, .. }, Some(exception)) = (error, THROWN.take()) {
            set("thrown", exception);
        }
        failure.into()
    }
}

/// Has `report` called with the message of a panic, after which pending promises would never settle.
#[wasm_bindgen(js_name = onPanic)]
pub fn on_panic(report: Function) {
    std::panic::set_hook(Box::new(move |panic| _ = report.call1(&JsValue::NULL, &panic.to_string().into())));
}

/// Starts `work` now and not in a microtask, so that it sees the device as it is at the call.
fn promise<T: Into<JsValue>>(work: impl Future<Output = Result<T>> + 'static) -> Promise {
    let mut work = Box::pin(work);
    match work.as_mut().now_or_never() {
        Some(Ok(value)) => Promise::resolve(&value.into()),
        Some(Err(error)) => Promise::reject(&error.into()),
        None => wasm_bindgen_futures::future_to_promise(async { Ok(work.await?.into()) }),
    }
}

/// As `promise`, for work that has no result.
fn promise_nothing(work: impl Future<Output = Result<()>> + 'static) -> Promise {
    promise(async move {
        work.await?;
        Ok(JsValue::UNDEFINED)
    })
}

fn to_json(value: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(value).expect("every key is a string")
}
