//! The device behind `brainfloat.torch`. Its methods take and give PyTorch's tensors.

mod element;
mod storage;
mod tensors;

use brainfloat::arrays::{Array, Arrays, Input};
use brainfloat::{Axes, DType, Device, Error, Result};
use element::Element;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use serde_json::json;
use storage::Storage;
use tensors::{Object, address, elsewhere, too_many};

use crate::errors::{raise, refuse};
use crate::job::refuse_fork;
use crate::models::parse;

#[pyclass(frozen, module = "brainfloat._core")]
pub struct Core {
    arrays: Arrays,
    tensor_type: Py<PyAny>,
    /// In the order of [`Element::ALL`].
    dtypes: Vec<Py<PyAny>>,
    /// Makes a tensor of a DLPack capsule, which names a device of this type.
    from_dlpack: Py<PyAny>,
    device_type: i32,
}

/// Opening the device, and its state.
#[pymethods]
impl Core {
    #[new]
    fn new(torch: &Object<'_>, options: &str, from_dlpack: Py<PyAny>, device_type: i32) -> PyResult<Self> {
        refuse_fork()?;
        let options = parse("device", options)?;
        let device = torch.py().detach(|| pollster::block_on(Device::new(&options))).map_err(raise)?;
        let dtypes = Element::ALL
            .iter()
            .map(|(_, name)| Ok(torch.getattr(*name)?.unbind()))
            .collect::<PyResult<_>>()?;
        let tensor_type = torch.getattr("Tensor")?.unbind();
        Ok(Self { arrays: Arrays::new(device), tensor_type, dtypes, from_dlpack, device_type })
    }

    /// As JSON, once nothing waits to be fused.
    fn status(&self, py: Python<'_>) -> PyResult<String> {
        let device = self.arrays.device();
        self.run(py, || {
            self.arrays.settle()?;
            let counts = self.arrays.counts();
            let memory = json!({ "live": device.live_bytes(), "peak": device.peak_bytes() });
            Ok(json!({ "memory": memory, "counts": counts }).to_string())
        })
    }

    fn info(&self) -> String {
        json!(self.arrays.device().info()).to_string()
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, || self.arrays.settle())?;
        py.detach(|| pollster::block_on(self.arrays.device().synchronize())).map_err(raise)
    }

    fn empty_cache(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, || self.arrays.device().empty_cache())
    }

    /// Gives up the device, as if the system had taken it away.
    fn destroy(&self) {
        self.arrays.device().destroy();
    }

    /// Whether this address is one of the device's.
    #[staticmethod]
    fn holds(address: u64) -> bool {
        Storage::at(address).is_some()
    }

    /// A tensor of zeros, in a storage that is just large enough for these strides.
    fn zeros<'py>(
        &self,
        shape: Vec<usize>,
        strides: Vec<usize>,
        dtype: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let py = dtype.py();
        let element = self.element(dtype)?;
        let reach = shape
            .iter()
            .zip(&strides)
            .map(|(&len, &stride)| (len as u128).saturating_sub(1) * stride as u128);
        let len = if shape.contains(&0) { 0 } else { 1 + reach.sum::<u128>() };
        let len = i32::try_from(len).map_err(|_| raise(too_many(len)))? as usize;
        let storage = self.run(py, || match self.arrays.zeros(&[len], element.dtype()) {
            Ok(array) => Ok(Storage::on_device(element, array.memory().clone())),
            // It is split once an op shows how long its rows are.
            Err(Error::TooLarge { .. }) => self.host_zeros(len * element.size()),
            Err(error) => Err(error),
        })?;
        self.wrap(py, storage, element, [&shape, &strides])
    }

    /// A vector of zero bytes that stay on the host until they are used as a type that the device has.
    fn zero_bytes<'py>(&self, py: Python<'py>, len: usize) -> PyResult<Object<'py>> {
        self.wrap(py, self.run(py, || self.host_zeros(len))?, Element::U8, [&[len], &[1]])
    }

    /// A copy of a contiguous CPU tensor.
    fn upload<'py>(&self, tensor: &Object<'py>) -> PyResult<Object<'py>> {
        let element = self.element(&tensor.getattr("dtype")?)?;
        let shape: Vec<usize> = tensor.getattr("shape")?.extract()?;
        // SAFETY: the caller holds the tensor, and writing to one while it is copied is a race in PyTorch too.
        let bytes = unsafe { Self::host_memory(tensor)?.bytes() };
        let array = self.run(tensor.py(), || storage::upload(&self.arrays, element, bytes, &shape))?;
        self.tensor(tensor.py(), &array, element)
    }

    /// Fills a contiguous CPU tensor of the same shape and type.
    fn download(&self, py: Python<'_>, tensor: &Object<'_>, into: &Object<'_>) -> PyResult<()> {
        let (array, element) = self.array(tensor)?;
        refuse_fork()?;
        let bytes =
            py.detach(|| storage::download(&self.arrays, element, &array)).map_err(|error| match error {
                Error::TooLarge { .. } => refuse(error),
                error => raise(error),
            })?;
        let into = Self::host_memory(into)?;
        if into.len != bytes.len() {
            return Err(PyValueError::new_err("the two tensors differ in size"));
        }
        // SAFETY: the caller holds the tensor, which it has just made.
        unsafe { into.bytes_mut() }.copy_from_slice(&bytes);
        Ok(())
    }

    /// Fills a contiguous CPU tensor with the bytes from the start of `tensor` on, whatever its type and strides.
    fn read_bytes(&self, py: Python<'_>, tensor: &Object<'_>, into: &Object<'_>) -> PyResult<()> {
        let (storage, start) = Storage::at(address(tensor)?).ok_or_else(|| elsewhere(tensor))?;
        refuse_fork()?;
        // SAFETY: the caller holds the tensor, which it has just made.
        let into = unsafe { Self::host_memory(into)?.bytes_mut() };
        within(py.detach(|| storage.read(&self.arrays, start, into)))
    }

    /// The reverse of `read_bytes`.
    fn write_bytes(&self, py: Python<'_>, tensor: &Object<'_>, from: &Object<'_>) -> PyResult<()> {
        let (storage, start) = Storage::at(address(tensor)?).ok_or_else(|| elsewhere(tensor))?;
        refuse_fork()?;
        // SAFETY: as in `upload`.
        let from = unsafe { Self::host_memory(from)?.bytes() };
        within(py.detach(|| storage.write(&self.arrays, start, from)))
    }

    /// An elementwise op, such as `Add`, which computes as `dtype` does and gives that type.
    #[pyo3(signature = (name, dtype, *operands))]
    fn map<'py>(
        &self,
        name: &str,
        dtype: &Object<'py>,
        operands: &Bound<'py, PyTuple>,
    ) -> PyResult<Object<'py>> {
        let element = self.element(dtype)?;
        let inputs = self.inputs(operands)?;
        let array = self.run(dtype.py(), || {
            let array = self.arrays.map(name, element.domain(), element.dtype(), &inputs)?;
            let stays_in_range = matches!(name, "And" | "Or" | "Xor");
            if stays_in_range { Ok(array) } else { element.wrap(&self.arrays, array) }
        })?;
        self.tensor(dtype.py(), &array, element)
    }

    /// As `map`, for an op that gives booleans.
    #[pyo3(signature = (name, dtype, *operands))]
    fn test<'py>(
        &self,
        name: &str,
        dtype: &Object<'py>,
        operands: &Bound<'py, PyTuple>,
    ) -> PyResult<Object<'py>> {
        let element = self.element(dtype)?;
        let mut inputs = self.inputs(operands)?;
        let array = self.run(dtype.py(), || {
            // Both sides are rounded to the type first, so that a stored 0.1 equals 0.1.
            for input in inputs.iter_mut().filter(|_| element.dtype().size() == 2) {
                if !matches!(input, Input::Array(array) if array.dtype() == element.dtype()) {
                    *input = Input::Array(self.arrays.map(
                        "Copy",
                        DType::F32,
                        element.dtype(),
                        std::slice::from_ref(input),
                    )?);
                }
            }
            self.arrays.map(name, element.domain(), DType::I32, &inputs)
        })?;
        self.tensor(dtype.py(), &array, Element::Bool)
    }

    /// A copy in `dtype`.
    fn cast<'py>(&self, tensor: &Object<'py>, dtype: &Object<'py>) -> PyResult<Object<'py>> {
        let (array, from) = self.array(tensor)?;
        let to = self.element(dtype)?;
        let array = self.run(dtype.py(), || self.converted(array, from, to))?;
        self.tensor(dtype.py(), &array, to)
    }

    /// Overwrites `target` with a tensor or a number, which is broadcast and cast.
    fn assign(&self, py: Python<'_>, target: &Object<'_>, source: &Object<'_>) -> PyResult<()> {
        let (target, to) = self.array(target)?;
        let source = self.input(source)?;
        self.run(py, || {
            let source = match source {
                (Input::Array(array), Some(from)) if from != to => {
                    Input::Array(self.converted(array, from, to)?)
                }
                (source, _) => source,
            };
            self.arrays.assign(&target, source)
        })
    }

    fn cat<'py>(&self, parts: Vec<Object<'py>>, axis: isize, dtype: &Object<'py>) -> PyResult<Object<'py>> {
        let parts: Vec<_> = parts.iter().map(|part| Ok(self.array(part)?.0)).collect::<PyResult<_>>()?;
        self.make(dtype, |dtype| self.arrays.cat(&parts, axis, dtype))
    }

    /// The sum of floats along `axes`, or of all, times `scale`.
    fn sum<'py>(
        &self,
        x: &Object<'py>,
        axes: Option<Vec<isize>>,
        scale: f64,
        keepdim: bool,
        dtype: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let (x, _) = self.array(x)?;
        let axes = axes.map_or(None.into(), |axes| Axes::from(&axes[..]));
        self.make(dtype, |dtype| self.arrays.sum(&x, &axes, scale, keepdim, dtype))
    }

    /// `a` times `b`, or times its transpose, plus `bias`. All have one type.
    fn matmul<'py>(
        &self,
        a: &Object<'py>,
        b: &Object<'py>,
        transposed: bool,
        bias: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let py = a.py();
        let (a, element) = self.array(a)?;
        let like_a = |x: &Object<'py>| match self.array(x)? {
            (array, own) if own == element => Ok(array),
            _ => Err(crate::errors::Unsupported::new_err("a product's operands differ in type")),
        };
        let b = like_a(b)?;
        let bias = bias.map(like_a).transpose()?;
        let y = self.run(py, || self.arrays.matmul(&a, &b, transposed, bias.as_ref(), element.dtype()))?;
        self.tensor(py, &y, element)
    }

    fn embedding<'py>(
        &self,
        py: Python<'py>,
        table: &Object<'py>,
        ids: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let (table, element) = self.array(table)?;
        let (ids, _) = self.array(ids)?;
        self.tensor(py, &self.run(py, || self.arrays.embedding(&table, &ids))?, element)
    }

    /// One of the crate's ops, by its name. The result is cast to `dtype`.
    #[pyo3(signature = (name, dtype, *arguments))]
    fn call<'py>(
        &self,
        name: &str,
        dtype: &Object<'py>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Object<'py>> {
        let arguments = self.values(arguments)?;
        self.make(dtype, |dtype| self.arrays.call(name, arguments, dtype))
    }

    /// As `call`, for an op that runs only if its result is ever read.
    #[pyo3(signature = (name, shape, dtype, *arguments))]
    fn call_later<'py>(
        &self,
        name: String,
        shape: Vec<usize>,
        dtype: &Object<'py>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Object<'py>> {
        let arguments = self.values(arguments)?;
        self.make(dtype, |dtype| self.arrays.call_later(name, arguments, &shape, dtype))
    }

    /// As `call`, for an op that gives several results.
    #[pyo3(signature = (name, dtypes, *arguments))]
    fn call_for_list<'py>(
        &self,
        name: &str,
        dtypes: Vec<Object<'py>>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Vec<Object<'py>>> {
        let values = self.values(arguments)?;
        let results = self.run(arguments.py(), || self.arrays.call_for_list(name, values))?;
        dtypes
            .iter()
            .zip(results)
            .map(|(dtype, y)| self.make(dtype, |dtype| self.arrays.adopt(&y, dtype)))
            .collect()
    }

    /// The gradients of the op `name` for its arguments at `places`, if `g` is its result's. It runs the op again.
    #[pyo3(signature = (name, g, places, *arguments))]
    fn gradients<'py>(
        &self,
        name: &str,
        g: &Object<'py>,
        places: Vec<usize>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Vec<Object<'py>>> {
        let values = self.values(arguments)?;
        let (g, _) = self.array(g)?;
        let found = self
            .run(arguments.py(), || self.arrays.gradients(name, values, &places, &self.arrays.tensor(&g)?))?;
        let adopt = |(place, gradient)| {
            self.make(&arguments.get_item(place)?.getattr("dtype")?, |dtype| {
                self.arrays.adopt(&gradient, dtype)
            })
        };
        places.into_iter().zip(found).map(adopt).collect()
    }

    /// One of the crate's ways to make a tensor, such as `arange`. The arguments follow the type.
    #[pyo3(signature = (name, dtype, *arguments))]
    fn create<'py>(
        &self,
        name: &str,
        dtype: &Object<'py>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Object<'py>> {
        let mut values =
            vec![brainfloat::bindings::Value::Device(self.arrays.device().clone()), self.value(dtype)?];
        values.extend(self.values(arguments)?);
        self.make(dtype, |dtype| self.arrays.adopt(&brainfloat::bindings::create(name, values)?, dtype))
    }
}

impl Core {
    /// Runs `op`, which gets the type to store, and makes a tensor of `dtype` of its result.
    fn make<'py>(
        &self,
        dtype: &Object<'py>,
        op: impl FnOnce(DType) -> Result<Array> + Send,
    ) -> PyResult<Object<'py>> {
        let element = self.element(dtype)?;
        self.tensor(dtype.py(), &self.run(dtype.py(), || op(element.dtype()))?, element)
    }

    fn inputs(&self, operands: &Bound<'_, PyTuple>) -> PyResult<Vec<Input>> {
        operands.iter().map(|operand| Ok(self.input(&operand)?.0)).collect()
    }

    fn converted(&self, array: Array, from: Element, to: Element) -> Result<Array> {
        if to == Element::Bool && from != to {
            return self.arrays.map(
                "Ne",
                from.domain(),
                DType::I32,
                &[Input::Array(array), Input::Number(0.0)],
            );
        }
        let array = self.arrays.cast(array, to.dtype())?;
        if from == to || from == Element::Bool { Ok(array) } else { to.wrap(&self.arrays, array) }
    }

    fn host_zeros(&self, len: usize) -> Result<Storage> {
        self.arrays.check_room(len as u64)?;
        let refused = |()| Error::OutOfMemory { message: format!("the system refused {len} bytes") };
        bytemuck::try_zeroed_vec(len).map(Storage::on_host).map_err(refused)
    }
}

fn within(fits: Result<bool>) -> PyResult<()> {
    if fits.map_err(raise)? {
        Ok(())
    } else {
        Err(PyRuntimeError::new_err("a tensor reaches past its storage"))
    }
}
