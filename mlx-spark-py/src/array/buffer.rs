//! The buffer protocol, in both directions.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use mlx_spark_array::shape::row_major;
use mlx_spark_array::{Array, Device, Dtype, Tensor};
use pyo3::ffi;
use pyo3::prelude::*;

use super::PyArray;
use super::foreign::{self, Foreign};
use crate::error::{Class, Result, raise};
use crate::eval::detached;

/// The `struct` format of each dtype. There is none for `bfloat16`; its name makes NumPy's refusal
/// say why.
fn format(dtype: Dtype) -> &'static CStr {
    match dtype {
        Dtype::Bool => c"?",
        Dtype::U8 => c"B",
        Dtype::U16 => c"H",
        Dtype::U32 => c"I",
        Dtype::U64 => c"Q",
        Dtype::I8 => c"b",
        Dtype::I16 => c"h",
        Dtype::I32 => c"i",
        Dtype::I64 => c"q",
        Dtype::F16 => c"e",
        Dtype::BF16 => c"bfloat16",
        Dtype::F32 => c"f",
        Dtype::F64 => c"d",
        Dtype::C64 => c"Zf",
    }
}

/// What an exported view points into. Holding the tensor keeps its memory from being reused.
struct Export {
    tensor: Tensor,
    shape: Vec<isize>,
    strides: Vec<isize>,
}

/// Computes the array and describes its host memory in `view`.
///
/// # Safety
/// `view` is valid for writes.
pub unsafe fn export(
    owner: Bound<'_, PyArray>,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> Result<()> {
    let (py, array) = (owner.py(), owner.get().array());
    let wants = |request: c_int| flags & request == request;
    if wants(ffi::PyBUF_F_CONTIGUOUS) && array.ndim() > 1 {
        raise!(PyBufferError, "[array] cannot export a column-major buffer");
    }
    let mut tensor = detached(py, || array.tensor_on(Device::Cpu))?;
    let orders = [ffi::PyBUF_C_CONTIGUOUS, ffi::PyBUF_F_CONTIGUOUS, ffi::PyBUF_ANY_CONTIGUOUS];
    let needs_copy =
        !tensor.is_row_major() && (!wants(ffi::PyBUF_STRIDES) || orders.into_iter().any(wants));
    if needs_copy {
        if wants(ffi::PyBUF_WRITABLE) {
            raise!(PyBufferError, "[array] a strided array has no writable contiguous buffer");
        }
        tensor = foreign::cast(py, tensor, array.dtype())?;
    }
    let width = array.dtype().size() as isize;
    let shape = tensor.shape().iter().map(|&size| size as isize).collect();
    let strides = tensor.strides().iter().map(|stride| stride.wrapping_mul(width)).collect();
    let export = Box::leak(Box::new(Export { tensor, shape, strides }));
    let mut filled = ffi::Py_buffer::new();
    filled.buf = export.tensor.data();
    filled.obj = owner.into_ptr();
    filled.len = array.nbytes() as isize;
    filled.itemsize = width;
    filled.readonly = needs_copy.into();
    filled.ndim = if wants(ffi::PyBUF_ND) { array.ndim() as c_int } else { 1 };
    filled.format = if wants(ffi::PyBUF_FORMAT) {
        format(array.dtype()).as_ptr().cast_mut()
    } else {
        null_mut()
    };
    filled.shape = if wants(ffi::PyBUF_ND) { export.shape.as_mut_ptr() } else { null_mut() };
    filled.strides =
        if wants(ffi::PyBUF_STRIDES) { export.strides.as_mut_ptr() } else { null_mut() };
    filled.internal = std::ptr::from_mut(export).cast();
    // SAFETY: the caller's promise.
    unsafe { view.write(filled) };
    Ok(())
}

/// Frees what [`export`] kept.
///
/// # Safety
/// `export` filled `view`, and it has not been released.
pub unsafe fn release(view: *mut ffi::Py_buffer) {
    // SAFETY: `internal` is the box that `export` leaked.
    drop(unsafe { Box::from_raw((*view).internal.cast::<Export>()) });
}

/// Whether the object has the buffer protocol.
pub fn is_exporter(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is live.
    unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

/// Copies an object's buffer.
pub fn import(object: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> Result<Array> {
    let py = object.py();
    let mut view = MaybeUninit::<ffi::Py_buffer>::uninit();
    // SAFETY: a successful request fills the view, whose memory is valid until it is released.
    unsafe {
        if ffi::PyObject_GetBuffer(object.as_ptr(), view.as_mut_ptr(), ffi::PyBUF_RECORDS_RO) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        let array =
            describe(py, view.assume_init_ref()).and_then(|foreign| foreign.copy(py, dtype));
        ffi::PyBuffer_Release(view.as_mut_ptr());
        array
    }
}

/// # Safety
/// `view` answers a `PyBUF_RECORDS_RO` request.
unsafe fn describe(py: Python<'_>, view: &ffi::Py_buffer) -> Result<Foreign> {
    // SAFETY: each list is null or has `ndim` entries, and the format is null or a C string.
    let (shape, strides, format) = unsafe {
        let list = |first: *mut isize| {
            (!first.is_null()).then(|| std::slice::from_raw_parts(first, view.ndim as usize))
        };
        let format = if view.format.is_null() { c"B" } else { CStr::from_ptr(view.format) };
        (list(view.shape).unwrap_or_default(), list(view.strides), format.to_string_lossy())
    };
    let shape: Vec<usize> = shape.iter().map(|&size| size as usize).collect();
    let dense = || row_major(&shape).iter().map(|stride| stride * view.itemsize).collect();
    let code = format.trim_start_matches(['@', '=', '<', '>', '!']);
    let is_complex = code.starts_with('Z');
    let width = view.itemsize as usize / (1 + usize::from(is_complex));
    let is_part = |dtype: &Dtype| {
        dtype.size() == width
            && match code.trim_start_matches('Z') {
                "?" => *dtype == Dtype::Bool,
                "b" | "h" | "i" | "l" | "q" | "n" => dtype.is_signed(),
                "B" | "H" | "I" | "L" | "Q" | "N" | "c" => dtype.is_unsigned(),
                "e" | "f" | "d" => dtype.is_float(),
                "bfloat16" => *dtype == Dtype::BF16,
                _ => false,
            }
    };
    let Some(part) = Dtype::ALL.into_iter().find(is_part) else {
        return Err(
            Class::Argument.error(py, format!("[array] no dtype has the buffer format {format:?}"))
        );
    };
    let (strides, is_big_endian) =
        (strides.map_or_else(dense, Vec::from), format.starts_with(['>', '!']));
    Ok(Foreign { data: view.buf.cast(), shape, strides, part, is_complex, is_big_endian })
}
