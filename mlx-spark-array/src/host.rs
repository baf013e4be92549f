//! Moving values between arrays and ordinary Rust memory.

use crate::eval::settle;
use crate::shape::checked_size;
use crate::{
    Array, Device, Dtype, Element, Executor, Result, Scalar, Spec, Tensor, ensure, error,
    with_stream,
};

impl Array {
    /// A copy of `values`, which are in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        let count = values.len();
        ensure!(
            checked_size(shape) == Some(count),
            "array",
            "{count} values do not fill shape {shape:?}"
        );
        // SAFETY: an `Element` has no padding, so all of its bytes are initialised.
        let bytes =
            unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        Self::from_bytes(bytes, shape, T::DTYPE)
    }

    /// A copy of `bytes`, which hold little-endian elements in row-major order.
    pub fn from_bytes(bytes: &[u8], shape: &[usize], dtype: Dtype) -> Result<Self> {
        let spec = Spec::new(shape, dtype);
        spec.validate("array")?;
        let count = bytes.len();
        ensure!(
            spec.nbytes() == count,
            "array",
            "{count} bytes do not fill {dtype} shape {shape:?}"
        );
        let tensor = Executor::allocate(Device::Cpu.default_stream(), &spec)?;
        // SAFETY: the new CPU buffer holds `count` bytes, and nothing else refers to it.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), tensor.data(), count) };
        Ok(Self::from_tensor(tensor))
    }

    /// Computes the value and waits for it.
    pub fn eval(&self) -> Result<()> {
        crate::eval([self])
    }

    /// Computes the value and gives it where it lies. Its memory stays valid and is not reused
    /// while the tensor lives.
    pub fn tensor(&self) -> Result<Tensor> {
        self.eval()?;
        settle(self)
    }

    /// As [`Array::tensor`], after moving the value to `device` if it lies elsewhere.
    pub fn tensor_on(&self, device: Device) -> Result<Tensor> {
        self.eval()?;
        Executor::run(|executor| executor.migrate(self, device.default_stream()))?;
        settle(self)
    }

    /// Computes the value and copies its row-major bytes into `destination`, which has
    /// [`Array::nbytes`] of them. The value stays on its device.
    pub fn read_into(&self, destination: &mut [u8]) -> Result<()> {
        let (needed, given) = (self.nbytes(), destination.len());
        ensure!(needed == given, "read", "the array has {needed} bytes, the destination {given}");
        let mut tensor = self.tensor()?;
        if given == 0 {
            return Ok(());
        }
        if !tensor.is_row_major() {
            tensor = with_stream(tensor.device(), || Self::from_tensor(tensor).contiguous())?
                .tensor()?;
        }
        tensor.device().backend()?.read(tensor.buffer(), tensor.byte_offset(), destination)
    }

    /// Computes the value and gives its row-major bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = zeroed(self.nbytes())?;
        self.read_into(&mut bytes)?;
        Ok(bytes)
    }

    /// Computes the value and gives its elements in row-major order, cast to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        // Any byte can lie under a `bool` array, and only 0 and 1 are Rust `bool`s.
        let source = if T::DTYPE == Dtype::Bool {
            self.astype(Dtype::Bool)?.bitcast(Dtype::U8)?
        } else {
            self.clone()
        };
        let source = source.astype(T::DTYPE)?;
        let mut values = zeroed::<T>(self.size())?;
        // SAFETY: the bytes are the vector's own. Any pattern is a valid `Element` but for `bool`,
        // and the cast above wrote only 0 and 1.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), source.nbytes()) };
        source.read_into(bytes)?;
        Ok(values)
    }

    /// Computes an array of one element and gives that element.
    pub fn to_scalar(&self) -> Result<Scalar> {
        ensure!(
            self.size() == 1,
            "item",
            "needs an array of one element, got shape {:?}",
            self.shape()
        );
        if let Some(constant) = self.as_constant() {
            return Ok(constant);
        }
        let mut word = [0; 8];
        self.read_into(&mut word[..self.dtype().size()])?;
        Ok(Scalar::from_bytes(&word, self.dtype()))
    }

    /// Computes an array of one element and gives that element, cast to `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        let word = self.to_scalar()?.to_bits(T::DTYPE).to_le_bytes();
        // SAFETY: no element is wider than the word, and `to_bits` gives a valid one.
        Ok(unsafe { word.as_ptr().cast::<T>().read_unaligned() })
    }
}

/// A broadcast view can be far larger than memory, so its host copy must fail softly.
fn zeroed<T: Element>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| {
        error!(
            OutOfMemory,
            "read",
            "cannot allocate {} bytes for a copy on the host",
            len * size_of::<T>()
        )
    })?;
    values.resize(len, T::default());
    Ok(values)
}
