//! Objects that JavaScript owns, by number. A call holds what it uses, so any may be released at any time.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use wasm_bindgen::prelude::*;

use crate::base::slots::Slots;
use crate::{Error, Result};

pub(super) type Handle = u32;

thread_local! {
    static TABLE: RefCell<Slots<Handle, Rc<dyn Any>>> = RefCell::new(Slots::new());
}

pub(super) fn hold(object: impl Any) -> Handle {
    fn insert(object: Rc<dyn Any>) -> Handle {
        TABLE.with_borrow_mut(|table| table.insert(object))
    }
    insert(Rc::new(object))
}

pub(super) fn get<T: Any>(handle: Handle) -> Result<Rc<T>> {
    let object = find(handle).and_then(|object| object.downcast().ok());
    object.ok_or_else(|| Error::argument("call", "a handle", handle))
}

fn find(handle: Handle) -> Option<Rc<dyn Any>> {
    TABLE.with_borrow(|table| table.get(handle).cloned())
}

/// Gives up JavaScript's share of an object.
#[wasm_bindgen]
pub fn release(handle: Handle) {
    if find(handle).is_some() {
        TABLE.with_borrow_mut(|table| table.remove(handle));
    }
}
