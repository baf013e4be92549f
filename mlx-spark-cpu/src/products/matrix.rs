//! Strided matrices, read and written as float32.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::prelude::*;
use mlx_spark_array::{Dtype, Element, Tensor};

use super::scratch::Scratch;
use super::vector::{Float, LANES, prefetch_all, transpose, transpose_from, with_float, with_simd};

/// A matrix whose values can be produced a block at a time.
pub trait Blocks: Sync {
    /// The number of rows and of columns.
    fn shape(&self) -> [usize; 2];

    /// Puts a block in `out`, with its rows `stride` apart.
    fn read(&self, rows: Range<usize>, cols: Range<usize>, out: &mut [f32], stride: usize);

    /// Puts the transpose of a block in `out`, with its rows `stride` apart.
    fn read_transposed(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        out: &mut [f32],
        stride: usize,
    ) {
        read_and_transpose(
            &|rows, cols, out, stride| self.read(rows, cols, out, stride),
            [rows, cols],
            out,
            stride,
        );
    }

    /// Hints that a block will be read soon.
    fn prefetch(&self, _rows: Range<usize>, _cols: Range<usize>) {}
}

/// A view of two axes of some memory. Every element inside its shape is valid for `'a`.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    data: *mut u8,
    dtype: Dtype,
    shape: [usize; 2],
    strides: [isize; 2],
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: a view only reads, except through `write`, whose callers rule out races.
unsafe impl Sync for Matrix<'_> {}

impl<'a> Matrix<'a> {
    /// The matrix along `axes`, at position `index` of the other axes in row-major order.
    pub fn of(tensor: &'a Tensor, axes: [usize; 2], index: usize) -> Self {
        Self::at(tensor, axes, (0..tensor.ndim()).filter(|axis| !axes.contains(axis)), index)
    }

    #[inline(always)]
    fn at(
        tensor: &'a Tensor,
        axes: [usize; 2],
        others: impl DoubleEndedIterator<Item = usize>,
        mut index: usize,
    ) -> Self {
        let (shape, strides) = (tensor.shape(), tensor.strides());
        let mut offset = 0;
        for axis in others.rev() {
            // Dividing is slow beside a tiny product, and the outermost axis needs none.
            let size = shape[axis];
            let (outer, place) =
                if index < size { (0, index) } else { (index / size, index % size) };
            (index, offset) = (outer, offset + place as isize * strides[axis]);
        }
        Self {
            data: tensor.data::<u8>().wrapping_offset(offset * tensor.dtype().size() as isize),
            dtype: tensor.dtype(),
            shape: [shape[axes[0]], shape[axes[1]]],
            strides: [strides[axes[0]], strides[axes[1]]],
            memory: PhantomData,
        }
    }

    /// Matrix `index` of a batch of matrices.
    #[inline(always)]
    pub fn in_batch(tensor: &'a Tensor, index: usize) -> Self {
        let axis = tensor.ndim() - 2;
        Self::at(tensor, [axis, axis + 1], 0..axis, index)
    }

    /// `values` as a row-major matrix.
    pub fn from_slice<T: Element>(values: &'a mut [T], [rows, cols]: [usize; 2]) -> Self {
        assert_eq!(values.len(), rows * cols);
        let (data, strides) = (values.as_mut_ptr().cast(), [cols as isize, 1]);
        Self { data, dtype: T::DTYPE, shape: [rows, cols], strides, memory: PhantomData }
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    pub fn cols(&self) -> usize {
        self.shape[1]
    }

    pub fn strides(&self) -> [isize; 2] {
        self.strides
    }

    /// Whether the elements of each row are adjacent.
    pub fn has_dense_rows(&self) -> bool {
        self.strides[1] == 1 || self.cols() == 1
    }

    /// Whether columns are cheaper to walk than rows.
    pub fn is_column_major(&self) -> bool {
        self.rows() > 1 && (self.cols() == 1 || self.strides[0] == 1 && self.strides[1] != 1)
    }

    pub fn transposed(self) -> Self {
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        Self { shape: [cols, rows], strides: [across, down], ..self }
    }

    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows() && cols.end <= self.cols());
        Self { data: self.address(rows.start, cols.start), shape: [rows.len(), cols.len()], ..self }
    }

    pub fn with_rows(self, rows: Range<usize>) -> Self {
        self.block(rows, 0..self.cols())
    }

    pub fn with_cols(self, cols: Range<usize>) -> Self {
        self.block(0..self.rows(), cols)
    }

    #[inline(always)]
    pub fn address(&self, row: usize, col: usize) -> *mut u8 {
        let offset = row as isize * self.strides[0] + col as isize * self.strides[1];
        self.data.wrapping_offset(offset * self.dtype.size() as isize)
    }

    #[inline(always)]
    pub fn element<T>(&self, row: usize, col: usize) -> *mut T {
        let offset = row as isize * self.strides[0] + col as isize * self.strides[1];
        self.data.cast::<T>().wrapping_offset(offset)
    }

    /// One element, as a type of its size.
    #[inline(always)]
    pub fn get<T: bytemuck::Pod>(&self, row: usize, col: usize) -> T {
        assert!(row < self.rows() && col < self.cols() && size_of::<T>() == self.dtype.size());
        // SAFETY: the element is inside the view, and any bits are a valid `T`.
        unsafe { self.element::<T>(row, col).read_unaligned() }
    }

    /// The rows, which must be dense, as slices of a type of the elements' size and alignment.
    #[inline(always)]
    pub fn dense_rows<T: bytemuck::Pod>(&self) -> impl Fn(usize) -> &'a [T] + Copy + use<'a, T> {
        assert!(self.has_dense_rows() && size_of::<T>() == self.dtype.size());
        let matrix = *self;
        #[inline(always)]
        move |row| {
            assert!(row < matrix.rows());
            // SAFETY: the row is inside the view and dense, and any bits are a valid `T`.
            unsafe { std::slice::from_raw_parts(matrix.element(row, 0), matrix.cols()) }
        }
    }

    /// Puts every value in `out`, with the rows `stride` apart.
    pub fn read_all(&self, out: &mut [f32], stride: usize) {
        if self.shape.contains(&0) {
            return;
        }
        if self.has_dense_rows() {
            with_simd!(simd => with_float!(self.dtype, T => self.read_dense::<T, _>(simd, out, stride)));
        } else if self.is_column_major() && self.rows() >= 4 {
            self.transposed().read_transposed(0..self.cols(), 0..self.rows(), out, stride);
        } else {
            with_float!(self.dtype, T => for row in 0..self.rows() {
                for (col, value) in out[row * stride..][..self.cols()].iter_mut().enumerate() {
                    *value = self.get::<T>(row, col).widen();
                }
            });
        }
    }

    /// These dense rows as a single one, if they are adjacent both here and at `stride`.
    #[inline(always)]
    fn flattened_for(&self, stride: usize) -> Self {
        let adjacent = stride == self.cols() && self.strides[0] == stride as isize;
        if adjacent {
            Self { shape: [1, self.rows() * stride], strides: [0, 1], ..*self }
        } else {
            *self
        }
    }

    #[inline(always)]
    fn read_dense<T: Float, S: Simd>(&self, simd: S, out: &mut [f32], stride: usize) {
        let matrix = self.flattened_for(stride);
        let row_at = matrix.dense_rows::<T>();
        for row in 0..matrix.rows() {
            T::widen_all(simd, row_at(row), &mut out[row * stride..][..matrix.cols()]);
        }
    }

    /// Sets every element from `values`, whose rows are `stride` apart.
    ///
    /// # Safety
    /// The view must be of an output or of a mutable slice, and nothing else may use it meanwhile.
    pub unsafe fn write(&self, values: &[f32], stride: usize) {
        if self.shape.contains(&0) {
            return;
        }
        if self.has_dense_rows() {
            // SAFETY: the caller's promise.
            with_simd!(simd => with_float!(self.dtype, T => unsafe {
                self.write_dense::<T, _>(simd, values, stride);
            }));
        } else if self.is_column_major() {
            let mut turned = Scratch::new(self.rows() * self.cols());
            transpose(values, stride, self.shape, &mut turned, self.rows());
            // SAFETY: these are the same elements.
            unsafe { self.transposed().write(&turned, self.rows()) };
        } else {
            with_float!(self.dtype, T => for row in 0..self.rows() {
                for (col, &value) in values[row * stride..][..self.cols()].iter().enumerate() {
                    // SAFETY: the element is inside the view, which the caller has to itself.
                    unsafe { self.element::<T>(row, col).write(T::narrow(value)) };
                }
            });
        }
    }

    /// # Safety
    /// As for [`Matrix::write`]; the rows must be dense, and `T` the element type.
    #[inline(always)]
    unsafe fn write_dense<T: Float, S: Simd>(&self, simd: S, values: &[f32], stride: usize) {
        for row in 0..self.rows() {
            let (whole, rest) = values[row * stride..][..self.cols()].as_chunks::<LANES>();
            // SAFETY: the caller's promise.
            let out = unsafe { std::slice::from_raw_parts_mut(self.element(row, 0), self.cols()) };
            let (out_whole, out_rest) = out.as_chunks_mut();
            for (values, out) in whole.iter().zip(out_whole) {
                T::store(simd, f32::load(simd, values), out);
            }
            for (&value, out) in rest.iter().zip(out_rest) {
                *out = T::narrow(value);
            }
        }
    }
}

impl Blocks for Matrix<'_> {
    fn shape(&self) -> [usize; 2] {
        self.shape
    }

    fn read(&self, rows: Range<usize>, cols: Range<usize>, out: &mut [f32], stride: usize) {
        self.block(rows, cols).read_all(out, stride);
    }

    fn read_transposed(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        out: &mut [f32],
        stride: usize,
    ) {
        let block = self.block(rows.clone(), cols.clone());
        if self.dtype != Dtype::F32 || !self.has_dense_rows() {
            let read = |rows, cols, out: &mut [f32], stride| self.read(rows, cols, out, stride);
            return read_and_transpose(&read, [rows, cols], out, stride);
        }
        for rows in pieces(0..block.rows(), LANES) {
            let (first, shape) = (block.element(rows.start, 0), [rows.len(), block.cols()]);
            // SAFETY: these are dense rows of floats inside the view.
            unsafe {
                transpose_from(first, self.strides[0], shape, &mut out[rows.start..], stride)
            };
        }
    }

    fn prefetch(&self, rows: Range<usize>, cols: Range<usize>) {
        if self.has_dense_rows() {
            for row in rows {
                prefetch_all(self.address(row, cols.start), cols.len() * self.dtype.size());
            }
        }
    }
}

type Read<'a> = &'a dyn Fn(Range<usize>, Range<usize>, &mut [f32], usize);

/// [`Blocks::read_transposed`] by way of [`Blocks::read`].
fn read_and_transpose(read: Read, [rows, cols]: [Range<usize>; 2], out: &mut [f32], stride: usize) {
    /// Sixteen rows of this many values stay in the first cache.
    const WIDTH: usize = 128;
    let mut piece = Scratch::new(LANES * WIDTH);
    for some_rows in pieces(rows.clone(), LANES) {
        for some_cols in pieces(cols.clone(), WIDTH) {
            let at = (some_cols.start - cols.start) * stride + some_rows.start - rows.start;
            let shape = [some_rows.len(), some_cols.len()];
            read(some_rows.clone(), some_cols, &mut piece, WIDTH);
            transpose(&piece, WIDTH, shape, &mut out[at..], stride);
        }
    }
}

/// Piece `index` of `range`, when it is cut every `size` elements.
#[inline]
pub fn piece(range: &Range<usize>, size: usize, index: usize) -> Range<usize> {
    let start = range.end.min(range.start + index * size);
    start..range.end.min(start + size)
}

/// `range`, cut every `size` elements.
#[inline]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    // `step_by` would divide, which is slow beside a tiny product.
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start + size);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
