//! Host memory that belongs to another library.

use std::sync::Arc;

use mlx_spark_array::{Array, Buffer, Device, Dtype, Executor, Program, Spec, Step, Tensor};
use pyo3::Python;

use crate::error::{Result, raise};
use crate::eval::detached;

/// A strided array in another library's memory.
pub struct Foreign {
    pub data: *mut u8,
    pub shape: Vec<usize>,
    /// In bytes.
    pub strides: Vec<isize>,
    /// The dtype of an element, or of each of its two parts if it is complex.
    pub part: Dtype,
    pub is_complex: bool,
    pub is_big_endian: bool,
}

struct Borrowed {
    start: usize,
    nbytes: usize,
    _owner: Box<dyn Send + Sync>,
}

impl Buffer for Borrowed {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn address(&self) -> *mut u8 {
        self.start as *mut u8
    }

    fn nbytes(&self) -> usize {
        self.nbytes
    }

    fn is_reusable(&self) -> bool {
        false
    }
}

impl Foreign {
    /// Our dtype with the same layout, if the elements can be used where they lie.
    pub fn native_dtype(&self) -> Option<Dtype> {
        let dtype = match (self.is_complex, self.part) {
            (false, dtype) => dtype,
            (true, Dtype::F32) => Dtype::C64,
            (true, _) => return None,
        };
        let mut offsets = self.strides.iter().copied().chain([self.data as isize]);
        let is_aligned = offsets.all(|offset| offset % dtype.size() as isize == 0);
        (is_aligned && !self.is_big_endian).then_some(dtype)
    }

    /// A tensor of `dtype` over the memory, which holds on to `owner`.
    ///
    /// # Safety
    /// The elements stay valid for as long as the tensor or `owner` lives.
    pub unsafe fn borrow(&self, dtype: Dtype, owner: Box<dyn Send + Sync>) -> Result<Tensor> {
        let spec = Spec::new(&self.shape, dtype);
        spec.validate("array")?;
        let (mut below, mut above) = (0usize, dtype.size());
        for (&size, &stride) in self.shape.iter().zip(&self.strides).filter(|_| spec.size() > 0) {
            let side = if stride < 0 { &mut below } else { &mut above };
            *side = side.saturating_add(stride.unsigned_abs().saturating_mul(size - 1));
        }
        let (Some(start), Some(nbytes)) =
            ((self.data as usize).checked_sub(below), below.checked_add(above))
        else {
            raise!(PyValueError, "[array] the strides {:?} leave the address space", self.strides);
        };
        let strides: Vec<isize> =
            self.strides.iter().map(|bytes| bytes / dtype.size() as isize).collect();
        Ok(Tensor::new(Arc::new(Borrowed { start, nbytes, _owner: owner }), spec, &strides, below)?)
    }

    /// A row-major copy as `dtype`. Without one, 64-bit floats become 32-bit ones, as in MLX.
    ///
    /// # Safety
    /// The elements are valid during the call.
    pub unsafe fn copy(mut self, py: Python<'_>, dtype: Option<Dtype>) -> Result<Array> {
        let narrowed = if self.part == Dtype::F64 { Dtype::F32 } else { self.part };
        let target = dtype.unwrap_or(if self.is_complex { Dtype::C64 } else { narrowed });
        if let Some(native) = self.native_dtype() {
            // SAFETY: the tensor is dropped before this returns.
            return Ok(Array::from_tensor(cast(
                py,
                unsafe { self.borrow(native, Box::new(())) }?,
                target,
            )?));
        }
        // Any other layout is gathered as bytes, which also undoes the byte order.
        let (shape, width) = (self.shape.clone(), self.part.size());
        self.shape.extend([1 + usize::from(self.is_complex), width]);
        self.strides.extend([width as isize, if self.is_big_endian { -1 } else { 1 }]);
        self.data = self.data.wrapping_add(if self.is_big_endian { width - 1 } else { 0 });
        // SAFETY: these are the same elements, and the tensor is dropped before this returns.
        let bytes = cast(py, unsafe { self.borrow(Dtype::U8, Box::new(())) }?, Dtype::U8)?;
        let copy = mlx_spark_array::with_stream(Device::Cpu, || {
            let mut values = Array::from_tensor(bytes).bitcast(self.part)?;
            if self.is_complex {
                let pairs = values.squeeze(&[shape.len() + 1])?.astype(Dtype::F32)?;
                values = pairs.bitcast(Dtype::C64)?;
            }
            values.reshape(&shape)?.astype(target)
        });
        Ok(copy?)
    }
}

/// Copies a host tensor into new row-major memory, at once, so that the source may then change.
pub fn cast(py: Python<'_>, source: Tensor, dtype: Dtype) -> Result<Tensor> {
    let stream = Device::Cpu.default_stream();
    let output = Executor::allocate(stream, &Spec::new(source.shape(), dtype))?;
    let mut program = Program::single(Step::Input(0), source.dtype());
    if dtype != source.dtype() {
        program.outputs[0] = program.push(Step::Cast(0), dtype);
    }
    if output.size() > 0 {
        let (backend, outputs) = (Device::Cpu.backend()?, std::slice::from_ref(&output));
        detached(py, || backend.map(stream, &program, &[source], outputs))?;
    }
    Ok(output)
}
