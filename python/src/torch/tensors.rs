//! Reads PyTorch's tensors as arrays, and makes tensors of arrays.

use brainfloat::arrays::{Array, Input};
use brainfloat::bindings::Value;
use brainfloat::{Error, Result};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList, PyString, PyTuple};

use super::Core;
use super::element::Element;
use super::storage::{Storage, capsule};
use crate::errors::{Unsupported, refuse};
use crate::job::refuse_fork;

pub type Object<'py> = Bound<'py, PyAny>;

impl Core {
    /// Runs an op without the GIL, since the device may make it wait.
    pub fn run<T: Send>(&self, py: Python<'_>, op: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        refuse_fork()?;
        py.detach(op).map_err(refuse)
    }

    pub fn element(&self, dtype: &Object<'_>) -> PyResult<Element> {
        let found = self.dtypes.iter().position(|known| dtype.is(known));
        found
            .map(|at| Element::ALL[at].0)
            .ok_or_else(|| Unsupported::new_err(format!("the device has no {dtype}")))
    }

    /// The array that a tensor on the device stands for.
    pub fn array(&self, tensor: &Object<'_>) -> PyResult<(Array, Element)> {
        match self.input(tensor)? {
            (Input::Array(array), Some(element)) => Ok((array, element)),
            _ => Err(Unsupported::new_err("this op takes no number in place of a tensor")),
        }
    }

    /// As `array`, but also takes a number, or a scalar on the CPU.
    pub fn input(&self, tensor: &Object<'_>) -> PyResult<(Input, Option<Element>)> {
        let py = tensor.py();
        if !tensor.is_instance(self.tensor_type.bind(py))? {
            let number =
                tensor.extract().map_err(|_| Unsupported::new_err(format!("the device has no {tensor}")))?;
            return Ok((Input::Number(number), None));
        }
        let element = self.element(&tensor.getattr(intern!(py, "dtype"))?)?;
        let shape: Vec<usize> = tensor.getattr(intern!(py, "shape"))?.extract()?;
        if shape.contains(&0) {
            return Ok((
                Input::Array(self.run(py, || self.arrays.zeros(&shape, element.dtype()))?),
                Some(element),
            ));
        }
        let Some((storage, offset)) = Storage::at(address(tensor)?) else {
            if shape.is_empty() {
                return Ok((Input::Number(tensor.call_method0(intern!(py, "item"))?.extract()?), None));
            }
            return Err(elsewhere(tensor));
        };
        let strides: Vec<usize> = tensor.call_method0(intern!(py, "stride"))?.extract()?;
        let memory = match storage.memory(element) {
            Some(memory) => memory,
            None => {
                let width = strides.iter().copied().max().unwrap_or(1);
                self.run(py, || storage.memory_as(&self.arrays, element, width))?
            }
        };
        let array = Array::new(memory, &shape, &strides, offset / element.size()).map_err(refuse)?;
        Ok((Input::Array(array), Some(element)))
    }

    /// An argument for one of the crate's ops.
    pub fn value(&self, object: &Object<'_>) -> PyResult<Value> {
        Ok(if object.is_none() {
            Value::Absent("None")
        } else if let Ok(flag) = object.cast::<PyBool>() {
            Value::Bool(flag.is_true())
        } else if let Ok(text) = object.cast::<PyString>() {
            Value::Text(text.extract()?)
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            Value::List(object.try_iter()?.map(|item| self.value(&item?)).collect::<PyResult<_>>()?)
        } else if object.is_instance(self.tensor_type.bind(object.py()))? {
            let (array, _) = self.array(object)?;
            Value::Tensor(self.run(object.py(), || self.arrays.tensor(&array))?)
        } else if let Ok(number) = object.extract() {
            Value::Number(number)
        } else {
            Value::Text(self.element(object)?.dtype().to_string())
        })
    }

    pub fn values(&self, objects: &Bound<'_, PyTuple>) -> PyResult<Vec<Value>> {
        objects.iter().map(|object| self.value(&object)).collect()
    }

    /// A tensor for a new array, which views its memory from the start.
    pub fn tensor<'py>(&self, py: Python<'py>, array: &Array, element: Element) -> PyResult<Object<'py>> {
        self.wrap(
            py,
            Storage::on_device(element, array.memory().clone()),
            element,
            [array.shape(), array.strides()],
        )
    }

    pub fn wrap<'py>(
        &self,
        py: Python<'py>,
        storage: Storage,
        element: Element,
        axes: [&[usize]; 2],
    ) -> PyResult<Object<'py>> {
        self.from_dlpack.bind(py).call1((capsule(py, storage, self.device_type, element, axes)?,))
    }

    /// The address and the length of the bytes of a contiguous tensor on the CPU.
    pub fn host_memory(tensor: &Object<'_>) -> PyResult<HostMemory> {
        let py = tensor.py();
        let start = address(tensor)?;
        let len = tensor.getattr(intern!(py, "nbytes"))?.extract()?;
        let is_usable = tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()?
            && tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()?
            && (len == 0 || start != 0 && Storage::at(start).is_none());
        if is_usable {
            Ok(HostMemory { start, len })
        } else {
            Err(PyValueError::new_err("expected a contiguous CPU tensor"))
        }
    }
}

/// The bytes of a CPU tensor.
#[derive(Clone, Copy)]
pub struct HostMemory {
    start: u64,
    pub len: usize,
}

impl HostMemory {
    /// # Safety
    ///
    /// The tensor lives for as long as the slice is used, and nothing writes to it meanwhile.
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: a contiguous CPU tensor owns `len` bytes from its address on.
        unsafe { std::slice::from_raw_parts(self.start as *const u8, self.len) }
    }

    /// # Safety
    ///
    /// As for `bytes`, and nothing else reads it either.
    pub unsafe fn bytes_mut<'a>(self) -> &'a mut [u8] {
        if self.len == 0 {
            return &mut [];
        }
        // SAFETY: as in `bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.len) }
    }
}

pub fn address(tensor: &Object<'_>) -> PyResult<u64> {
    tensor.call_method0(intern!(tensor.py(), "data_ptr"))?.extract()
}

pub fn elsewhere(tensor: &Object<'_>) -> PyErr {
    let device = tensor.getattr("device").map_or_else(|error| error.to_string(), |device| device.to_string());
    PyRuntimeError::new_err(format!(
        "Expected all tensors to be on the same device, but found at least two devices, brainfloat:0 and {device}!"
    ))
}

pub fn too_many(count: u128) -> Error {
    Error::OutOfMemory { message: format!("a tensor holds fewer than 2^31 values, and this one has {count}") }
}
