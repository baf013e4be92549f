//! DLPack, in both directions, through host memory.

use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
};
use dlpark::metadata::Dynamic;
use dlpark::python::ImportedDlpack;
use dlpark::{Managed, ManagedTensorBase};
use mlx_spark_array::{Array, Device, Dtype, Tensor};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use super::foreign::{self, Foreign};
use crate::error::{Result, raise};
use crate::eval::detached;

const HOST: DLDevice = DLDevice { device_type: DLDeviceType::CPU, device_id: 0 };

fn data_type(dtype: Dtype) -> DLDataType {
    let code = match dtype {
        Dtype::Bool => DLDataTypeCode::BOOL,
        Dtype::BF16 => DLDataTypeCode::BFLOAT,
        Dtype::C64 => DLDataTypeCode::COMPLEX,
        _ if dtype.is_float() => DLDataTypeCode::FLOAT,
        _ if dtype.is_signed() => DLDataTypeCode::INT,
        _ => DLDataTypeCode::UINT,
    };
    DLDataType { code, bits: 8 * dtype.size() as u8, lanes: 1 }
}

fn refusal(error: impl std::fmt::Display) -> PyErr {
    PyBufferError::new_err(format!("[dlpack] {error}"))
}

/// The device of an exported tensor, which is always the host.
pub fn device(_a: &Array) -> (u32, i32) {
    (HOST.device_type.0, HOST.device_id)
}

/// Computes the array and exports its host memory as a DLPack capsule.
pub fn export<'py>(
    py: Python<'py>,
    a: &Array,
    stream: Option<&Bound<'py, PyAny>>,
    max_version: Option<(u32, u32)>,
    dl_device: Option<(u32, i32)>,
    copy: Option<bool>,
) -> Result<Bound<'py, PyAny>> {
    if stream.is_some() || dl_device.is_some_and(|requested| requested != device(a)) {
        return Err(refusal("arrays are exported in host memory, which has no stream").into());
    }
    let mut tensor = detached(py, || a.tensor_on(Device::Cpu))?;
    // PyTorch aborts the process when it is given a negative stride.
    let is_reversed = tensor.strides().iter().any(|&stride| stride < 0);
    if is_reversed && copy == Some(false) {
        return Err(refusal("a reversed array cannot be exported without a copy").into());
    }
    if is_reversed || copy == Some(true) {
        tensor = foreign::cast(py, tensor, a.dtype())?;
    }
    Ok(match max_version {
        Some((1.., _)) => managed::<DLManagedTensorVersioned>(tensor)?.into_bound_py_any(py)?,
        _ => managed::<DLManagedTensor>(tensor)?.into_bound_py_any(py)?,
    })
}

fn managed<M: ManagedTensorBase>(tensor: Tensor) -> PyResult<Managed<M>> {
    let (data, dtype) = (tensor.data(), data_type(tensor.dtype()));
    let layout =
        Dynamic::new(tensor.shape(), tensor.strides()).prepare_as::<M>().map_err(refusal)?;
    let mut managed = layout.initialize(Box::new(tensor));
    managed.set_data(data).set_dtype(dtype).set_device(HOST);
    // SAFETY: the description is the tensor's own, and the tensor is the context that it keeps.
    Ok(unsafe { managed.finish() })
}

/// A producer's tensor, which is released when this is dropped.
struct Imported {
    _tensor: ImportedDlpack,
}

// SAFETY: DLPack lets a consumer call the deleter from any thread, and nothing else mutates.
unsafe impl Send for Imported {}
// SAFETY: as above.
unsafe impl Sync for Imported {}

fn acquire(object: &Bound<'_, PyAny>) -> Result<(Foreign, Imported)> {
    let imported = dlpark::python::from_dlpack(object.as_borrowed(), None, None)?;
    let tensor = imported.validate().map_err(refusal)?;
    if ![DLDeviceType::CPU, DLDeviceType::CUDAHOST].contains(&tensor.device().device_type) {
        raise!(PyValueError, "[dlpack] the tensor is not in host memory; move it to the CPU first");
    }
    let given = tensor.dtype();
    let is_complex = given.code == DLDataTypeCode::COMPLEX;
    let part = match given.bits {
        64 if is_complex => Some(Dtype::F32),
        128 if is_complex => Some(Dtype::F64),
        _ => Dtype::ALL.into_iter().find(|&dtype| data_type(dtype) == given),
    };
    let Some(part) = part.filter(|_| given.lanes == 1) else {
        raise!(PyValueError, "[dlpack] no dtype matches {given:?}");
    };
    let strides = tensor.strides_or_compact().map_err(refusal)?;
    let foreign = Foreign {
        data: tensor.data_ptr().cast::<u8>().cast_mut().wrapping_add(tensor.byte_offset() as usize),
        shape: tensor.shape().iter().map(|&size| size as usize).collect(),
        strides: strides
            .iter()
            .map(|&stride| (stride as isize).wrapping_mul(given.bits as isize / 8))
            .collect(),
        part,
        is_complex,
        is_big_endian: false,
    };
    Ok((foreign, Imported { _tensor: imported }))
}

/// Copies a producer's tensor.
pub fn import(object: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> Result<Array> {
    let (foreign, _owner) = acquire(object)?;
    // SAFETY: the owner outlives the call.
    unsafe { foreign.copy(object.py(), dtype) }
}

/// Makes an array from a host tensor of any library that has the DLPack protocol, keeping its strides.
///
/// With `copy=False` the array shares the tensor's memory and sees later writes to it. Otherwise it
/// is a copy, in which 64-bit floats become 32-bit ones.
pub fn from_dlpack(x: &Bound<'_, PyAny>, copy: Option<bool>) -> Result<Array> {
    let (py, (foreign, owner)) = (x.py(), acquire(x)?);
    if foreign.strides.iter().any(|&stride| stride < 0) {
        raise!(
            PyValueError,
            "[from_dlpack] strides {:?} are negative; use array(x)",
            foreign.strides
        );
    }
    let shares = copy == Some(false);
    let Some(dtype) = foreign.native_dtype().filter(|&dtype| shares || dtype != Dtype::F64) else {
        if shares {
            raise!(PyValueError, "[from_dlpack] the tensor's dtype or alignment needs a copy");
        }
        // SAFETY: the owner outlives the call.
        return unsafe { foreign.copy(py, None) };
    };
    // SAFETY: the tensor holds the owner.
    let shared = unsafe { foreign.borrow(dtype, Box::new(owner)) }?;
    if shares {
        return Ok(Array::from_tensor(shared));
    }
    let span = shared.restride(&[shared.span().len() / dtype.size()], &[1], 0)?;
    Ok(Array::from_tensor(foreign::cast(py, span, dtype)?.restride(
        shared.shape(),
        shared.strides(),
        0,
    )?))
}
