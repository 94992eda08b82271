//! Objects that JavaScript owns, by number. A call holds what it uses, so any may be released at any time.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use slab::Slab;
use wasm_bindgen::prelude::*;

use crate::{Error, Result};

pub(super) type Handle = u32;

thread_local! {
    static TABLE: RefCell<Slab<Rc<dyn Any>>> = const { RefCell::new(Slab::new()) };
}

pub(super) fn hold(object: impl Any) -> Handle {
    TABLE.with_borrow_mut(|table| table.insert(Rc::new(object)) as Handle)
}

pub(super) fn get<T: Any>(handle: Handle) -> Result<Rc<T>> {
    let object = TABLE.with_borrow(|table| table.get(handle as usize).cloned());
    let object = object.and_then(|object| object.downcast().ok());
    object.ok_or_else(|| Error::argument("call", "a handle", handle))
}

/// Takes over an object that JavaScript has handed over.
pub(super) fn take<T: Any + Clone>(handle: Handle) -> Result<T> {
    let object = get::<T>(handle)?;
    release(handle);
    Ok(Rc::unwrap_or_clone(object))
}

/// Gives up JavaScript's share of an object.
#[wasm_bindgen]
pub fn release(handle: Handle) {
    TABLE.with_borrow_mut(|table| table.try_remove(handle as usize));
}
