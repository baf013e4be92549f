//! Computed values: strided views of a buffer.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::shape::{self, row_major};
use crate::{Axes, Buffer, Device, Dtype, Result, Shape, Spec, Strides, Window, ensure};

/// A strided view of a [`Buffer`]. Every element that it addresses lies inside the buffer.
pub struct Tensor {
    buffer: Arc<dyn Buffer>,
    dtype: Dtype,
    shape: Shape,
    strides: Strides,
    /// In bytes, and a multiple of the element size.
    offset: usize,
}

impl Tensor {
    /// A view of `buffer` whose first element is `offset` bytes in. It fails if an element would be
    /// misaligned or outside the buffer.
    pub fn new(
        buffer: Arc<dyn Buffer>,
        spec: Spec,
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        const OP: &str = "tensor";
        spec.validate(OP)?;
        let Spec { shape, dtype } = spec;
        ensure!(strides.len() == shape.len(), OP, "{strides:?} are not strides of shape {shape:?}");
        if !shape.contains(&0) {
            let unit = dtype.size() as i128;
            let (low, high) = reach(&shape, strides);
            let inside = low.saturating_mul(unit) >= -(offset as i128)
                && high.saturating_mul(unit) <= buffer.nbytes() as i128 - offset as i128 - unit;
            ensure!(inside, OP, "shape {shape:?} with strides {strides:?} leaves its buffer");
            let aligned = (buffer.address() as usize + offset).is_multiple_of(dtype.size());
            ensure!(aligned, OP, "the data is not aligned for {dtype}");
        }
        Ok(Self { buffer, dtype, shape, strides: Strides::from_slice(strides), offset })
    }

    /// A view of a new buffer of at least `spec.nbytes()`; `strides` address it densely.
    pub(crate) fn dense(buffer: Arc<dyn Buffer>, spec: &Spec, strides: Strides) -> Self {
        Self { buffer, dtype: spec.dtype, shape: shape::copied(&spec.shape), strides, offset: 0 }
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours on each axis, in elements. On an axis of size 1 it is
    /// arbitrary.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The number of axes.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that the elements take when stored densely.
    #[inline]
    pub fn nbytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    /// The shape and dtype.
    pub fn spec(&self) -> Spec {
        Spec::new(&self.shape, self.dtype)
    }

    /// The device that holds the elements.
    #[inline]
    pub fn device(&self) -> Device {
        self.buffer.device()
    }

    /// The memory under the view.
    #[inline]
    pub fn buffer(&self) -> &dyn Buffer {
        &*self.buffer
    }

    /// The buffer as the type that its backend made, if it is one.
    pub fn buffer_as<B: Buffer>(&self) -> Option<&B> {
        (self.buffer() as &dyn Any).downcast_ref()
    }

    /// The distance from the buffer's start to element `[0, 0, ...]`, in bytes.
    #[inline]
    pub fn byte_offset(&self) -> usize {
        self.offset
    }

    /// The address of element `[0, 0, ...]` on its device. Only a CPU tensor's may be dereferenced.
    #[inline]
    pub fn data<T>(&self) -> *mut T {
        self.buffer.address().wrapping_add(self.offset).cast()
    }

    /// Whether the elements are dense and the last axis varies fastest.
    #[inline]
    pub fn is_row_major(&self) -> bool {
        self.is_dense_in((0..self.ndim()).rev())
    }

    /// Whether the elements are dense in some order of the axes.
    pub fn is_dense(&self) -> bool {
        self.is_row_major() || {
            let mut axes: Axes = (0..self.ndim()).collect();
            axes.sort_unstable_by_key(|&axis| self.strides[axis]);
            self.is_dense_in(axes.into_iter())
        }
    }

    #[inline]
    fn is_dense_in(&self, fastest_first: impl Iterator<Item = usize>) -> bool {
        let mut expected = 1;
        for axis in fastest_first {
            if self.shape[axis] != 1 && self.strides[axis] != expected {
                return self.shape.contains(&0);
            }
            expected *= self.shape[axis] as isize;
        }
        true
    }

    /// The bytes of the buffer from the lowest element to the end of the highest.
    pub fn span(&self) -> Range<usize> {
        if self.size() == 0 {
            return 0..0;
        }
        let (low, high) = reach(&self.shape, &self.strides);
        let at =
            |element: i128| (self.offset as i128 + element * self.dtype.size() as i128) as usize;
        at(low)..at(high + 1)
    }

    /// Whether nothing else can see the buffer, so that whoever owns this tensor may overwrite it.
    #[inline]
    pub fn is_sole_owner(&self) -> bool {
        let sole = Arc::strong_count(&self.buffer) == 1;
        // Pairs with the release in `Arc`'s drop: reads by former owners precede our writes.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        sole && self.buffer.is_reusable()
    }

    /// Another view of the same buffer, starting `shift` elements from this one's first.
    /// It is checked as [`Tensor::new`] checks.
    pub fn restride(&self, shape: &[usize], strides: &[isize], shift: isize) -> Result<Self> {
        let offset =
            self.offset.wrapping_add_signed(shift.wrapping_mul(self.dtype.size() as isize));
        Self::new(self.buffer.clone(), Spec::new(shape, self.dtype), strides, offset)
    }

    /// The view repeated to `shape`.
    ///
    /// # Panics
    /// If the view does not broadcast to `shape`.
    #[must_use]
    pub fn broadcast_to(mut self, shape: &[usize]) -> Self {
        self.expand(shape);
        self
    }

    /// [`Tensor::broadcast_to`] in place.
    #[inline]
    pub(crate) fn expand(&mut self, shape: &[usize]) {
        if shape::same(&self.shape, shape) {
            return;
        }
        assert!(
            shape::broadcasts_to(&self.shape, shape),
            "{self:?} does not broadcast to {shape:?}"
        );
        let mut strides = Strides::from_elem(0, shape.len());
        let kept = self.shape.iter().zip(&self.strides).rev();
        for (new, (&size, &stride)) in strides.iter_mut().rev().zip(kept) {
            *new = if size == 1 { 0 } else { stride };
        }
        (self.shape, self.strides) = (shape::copied(shape), strides);
    }

    /// The view whose axis `i` is this one's axis `order[i]`.
    ///
    /// # Panics
    /// If `order` is not a permutation of the axes.
    #[must_use]
    pub fn transpose(&self, order: &[usize]) -> Self {
        assert!(order.len() == self.ndim() && (0..self.ndim()).all(|axis| order.contains(&axis)));
        Self {
            shape: order.iter().map(|&axis| self.shape[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
            ..self.clone()
        }
    }

    /// The same elements, in row-major order, under `shape`; `None` if that needs a copy.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        if shape::checked_size(shape) != Some(self.size()) {
            return None;
        }
        let strides = if self.is_row_major() { row_major(shape) } else { self.strides_for(shape)? };
        Some(Self {
            buffer: self.buffer.clone(),
            shape: Shape::from_slice(shape),
            strides,
            ..*self
        })
    }

    /// Deals the evenly spaced runs of this view out to the axes of `shape`, fastest first.
    fn strides_for(&self, shape: &[usize]) -> Option<Strides> {
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1);
        let mut strides = Strides::from_elem(0, shape.len());
        let (mut left, mut stride) = (1usize, 1isize);
        for (axis, &size) in shape.iter().enumerate().rev() {
            while !left.is_multiple_of(size) {
                let (&next_size, &next_stride) = old.next()?;
                if left == 1 {
                    stride = next_stride;
                } else if next_stride != stride * left as isize {
                    return None;
                }
                left *= next_size;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(strides)
    }

    /// The elements that a validated `window` selects.
    pub(crate) fn window(&self, window: &Window) -> Self {
        let mut view = self.clone();
        let mut shift = 0;
        for (axis, range) in window.0.iter().enumerate() {
            shift += range.start as isize * self.strides[axis];
            view.shape[axis] = range.len;
            view.strides[axis] *= if range.len > 1 { range.step } else { 1 };
        }
        if view.size() > 0 {
            view.offset = self.offset.wrapping_add_signed(shift * self.dtype.size() as isize);
        }
        view
    }

    /// The same bytes as elements of `spec`, whose last axis takes up any change of width;
    /// `None` if the layout or alignment does not allow it.
    pub(crate) fn reinterpret(&self, spec: &Spec) -> Option<Self> {
        if spec.dtype.size() == self.dtype.size() {
            return Some(Self { dtype: spec.dtype, ..self.clone() });
        }
        let strides = self.is_row_major().then(|| row_major(&spec.shape))?;
        Self::new(self.buffer.clone(), spec.clone(), &strides, self.offset).ok()
    }

    /// This view over the buffer of `bytes`, which starts with a copy of its [`Tensor::span`].
    pub(crate) fn rebased(&self, bytes: Tensor) -> Self {
        let offset = if self.size() == 0 { 0 } else { self.offset - self.span().start };
        Self { buffer: bytes.buffer, offset, ..self.clone() }
    }
}

/// The lowest and highest element offset of a non-empty view.
pub(crate) fn reach(shape: &[usize], strides: &[isize]) -> (i128, i128) {
    shape.iter().zip(strides).fold((0, 0), |(low, high), (&size, &stride)| {
        let extent = (size as i128 - 1) * stride as i128;
        (low + extent.min(0), high + extent.max(0))
    })
}

impl Clone for Tensor {
    /// Copies the lists as bytes, which a derived clone would do element by element.
    #[inline]
    fn clone(&self) -> Self {
        let (shape, strides) = (shape::copied(&self.shape), shape::copied(&self.strides));
        Self { buffer: self.buffer.clone(), shape, strides, ..*self }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} by {:?} on the {}", self.dtype, self.shape, self.strides, self.device())
    }
}
