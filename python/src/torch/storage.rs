//! What stands behind a PyTorch storage on the device.
//!
//! PyTorch keeps a tensor's shape, strides and aliases itself. Its data pointer is an address that no process can
//! map, and that names a [`Storage`] and a byte in it. Such tensors are made through DLPack, whose deleter says when
//! the last view has gone, so nothing here depends on PyTorch's C++.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use brainfloat::Result;
use brainfloat::arrays::{Array, Arrays, Memory};
use pyo3::prelude::*;
use slab::Slab;

use super::element::Element;
use crate::job::is_forked;
use crate::lock;

/// An address is this, plus a storage's number shifted by `OFFSET_BITS`, plus an offset in bytes.
const BASE: u64 = 1 << 62;
const OFFSET_BITS: u32 = 37;

static STORAGES: Mutex<Slab<Arc<Storage>>> = Mutex::new(Slab::new());

pub struct Storage(Mutex<Held>);

enum Held {
    Device(Element, Arc<Memory>),
    /// PyTorch's own bytes: of a type that the device lacks, or of one that is not known yet.
    Host(Vec<u8>),
}

impl Storage {
    pub fn on_device(element: Element, memory: Arc<Memory>) -> Self {
        Self(Mutex::new(Held::Device(element, memory)))
    }

    pub fn on_host(bytes: Vec<u8>) -> Self {
        Self(Mutex::new(Held::Host(bytes)))
    }

    /// The storage that `address` lies in, and its offset there. `None` for the address of real memory.
    pub fn at(address: u64) -> Option<(Arc<Self>, usize)> {
        let rest = address.checked_sub(BASE)?;
        let storage = lock(&STORAGES).get((rest >> OFFSET_BITS) as usize)?.clone();
        Some((storage, (rest % (1 << OFFSET_BITS)) as usize))
    }

    /// Its memory, if that is on the device and holds `element`.
    pub fn memory(&self, element: Element) -> Option<Arc<Memory>> {
        match &*self.0.try_lock().ok()? {
            Held::Device(own, memory) if *own == element => Some(memory.clone()),
            _ => None,
        }
    }

    /// As `memory`, but first takes its bytes as `element` and moves them there, in rows of `width` if it can.
    pub fn memory_as(&self, arrays: &Arrays, element: Element, width: usize) -> Result<Arc<Memory>> {
        let mut held = lock(&self.0);
        if let Held::Device(own, memory) = &*held
            && *own == element
        {
            return Ok(memory.clone());
        }
        let bytes = held.on_host(arrays)?;
        bytes.resize(bytes.len().next_multiple_of(element.size()), 0);
        let len = bytes.len() / element.size();
        let shape = if width > 0 && len.is_multiple_of(width) { [len / width, width] } else { [len, 1] };
        let memory = upload(arrays, element, bytes, &shape)?.memory().clone();
        *held = Held::Device(element, memory.clone());
        Ok(memory)
    }

    /// Fills `into` with PyTorch's bytes from `start` on. False if there are not so many.
    pub fn read(&self, arrays: &Arrays, start: usize, into: &mut [u8]) -> Result<bool> {
        let held = lock(&self.0);
        let downloaded;
        let bytes = match &*held {
            Held::Host(bytes) => bytes.get(start..),
            Held::Device(element, memory) => {
                let first = start / element.size();
                let len = (start + into.len()).div_ceil(element.size()) - first;
                downloaded = download(arrays, *element, &Array::new(memory.clone(), &[len], &[1], first)?)?;
                downloaded.get(start % element.size()..)
            }
        };
        Ok(bytes.and_then(|bytes| bytes.get(..into.len())).map(|bytes| into.copy_from_slice(bytes)).is_some())
    }

    /// Overwrites PyTorch's bytes from `start` on, which moves the storage to the host. False if they do not fit.
    pub fn write(&self, arrays: &Arrays, start: usize, from: &[u8]) -> Result<bool> {
        let mut held = lock(&self.0);
        let place = held.on_host(arrays)?.get_mut(start..start + from.len());
        Ok(place.map(|place| place.copy_from_slice(from)).is_some())
    }
}

impl Held {
    fn on_host(&mut self, arrays: &Arrays) -> Result<&mut Vec<u8>> {
        if let Self::Device(element, memory) = self {
            let whole = Array::new(memory.clone(), &[memory.count()], &[1], 0)?;
            *self = Self::Host(download(arrays, *element, &whole)?);
        }
        let Self::Host(bytes) = self else { unreachable!("it has just been moved") };
        Ok(bytes)
    }
}

/// An array of values in PyTorch's bytes.
pub fn upload(arrays: &Arrays, element: Element, bytes: &[u8], shape: &[usize]) -> Result<Array> {
    arrays.upload(element.encode(bytes)?.as_deref().unwrap_or(bytes), shape, element.dtype())
}

/// An array's values in PyTorch's bytes.
pub fn download(arrays: &Arrays, element: Element, array: &Array) -> Result<Vec<u8>> {
    Ok(element.decode(pollster::block_on(arrays.download(array))?))
}

/// DLPack's `DLManagedTensor`, followed by what it points to.
#[repr(C)]
struct Managed {
    data: u64,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    axes: Vec<i64>,
}

const _: () = assert!(size_of::<usize>() == 8, "addresses have 64 bits");

/// # Safety
///
/// `managed` is from `capsule`, and is not used again.
unsafe extern "C" fn delete(managed: *mut Managed) {
    // A fork has the locks of its parent's threads, but not the threads.
    if is_forked() {
        return;
    }
    // SAFETY: it was a box, and DLPack calls the deleter once.
    let managed = unsafe { Box::from_raw(managed) };
    let storage = lock(&STORAGES).remove(((managed.data - BASE) >> OFFSET_BITS) as usize);
    // Only now that the list is free again, since this waits for the device.
    drop(storage);
}

/// A DLPack capsule for a tensor that views `storage` from its start. PyTorch must take it.
pub fn capsule<'py>(
    py: Python<'py>,
    storage: Storage,
    device_type: i32,
    element: Element,
    [shape, strides]: [&[usize]; 2],
) -> PyResult<Bound<'py, PyAny>> {
    let axes: Vec<_> = shape.iter().chain(strides).map(|&n| n as i64).collect();
    let code = match element {
        Element::I64 | Element::I32 | Element::I16 | Element::I8 => 0,
        Element::U8 => 1,
        Element::F32 | Element::F16 => 2,
        Element::BF16 => 4,
        Element::Bool => 6,
    };
    let number = lock(&STORAGES).insert(Arc::new(storage)) as u64;
    let managed = Box::new(Managed {
        data: BASE + (number << OFFSET_BITS),
        device: [device_type, 0],
        rank: shape.len() as i32,
        code,
        bits: 8 * element.size() as u8,
        lanes: 1,
        shape: axes.as_ptr(),
        strides: axes[shape.len()..].as_ptr(),
        byte_offset: 0,
        context: std::ptr::null_mut(),
        deleter: delete,
        axes,
    });
    // SAFETY: the name is static, and the call gives a new reference or sets an error.
    unsafe {
        let capsule = pyo3::ffi::PyCapsule_New(Box::into_raw(managed).cast(), c"dltensor".as_ptr(), None);
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}
