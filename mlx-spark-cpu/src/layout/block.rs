//! Copies of rectangles, between any strides.

use super::transpose;
use crate::simd::vectorized;

/// Evaluates `$body` with `$T` naming the unsigned integer of `$width` bytes.
macro_rules! with_width {
    ($width:expr, $T:ident => $body:expr) => {
        match $width {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}
pub(crate) use with_width;

/// Rows shorter than this are not worth a vector loop each.
const SHORT_ROW: usize = 8;

/// The corner and strides of a rectangle of elements.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) start: *mut u8,
    pub(crate) row_stride: isize,
    pub(crate) column_stride: isize,
}

// SAFETY: a block is only an address; every access through it is unsafe.
unsafe impl Sync for Block {}

impl Block {
    /// Rows of `columns` elements of `width` bytes, one after another.
    #[inline]
    pub(crate) fn dense(start: *mut u8, width: usize, columns: usize) -> Self {
        Self { start, row_stride: (width * columns) as isize, column_stride: width as isize }
    }

    /// One row.
    #[inline]
    pub(crate) fn line(start: *mut u8, stride: isize) -> Self {
        Self { start, row_stride: 0, column_stride: stride }
    }

    /// The rectangle whose corner is this one's element `(row, column)`.
    #[inline]
    pub(crate) fn at(self, row: usize, column: usize) -> Self {
        self.shifted(row as isize * self.row_stride + column as isize * self.column_stride)
    }

    #[inline]
    pub(crate) fn shifted(self, bytes: isize) -> Self {
        Self { start: self.start.wrapping_offset(bytes), ..self }
    }

    pub(super) fn transposed(self) -> Self {
        Self { start: self.start, row_stride: self.column_stride, column_stride: self.row_stride }
    }

    /// Copies `rows` by `columns` elements of `width` bytes.
    ///
    /// # Safety
    /// Both rectangles are valid, and nothing else uses `target`, this rectangle included.
    pub(crate) unsafe fn copy_to(self, target: Self, width: usize, rows: usize, columns: usize) {
        let by_columns = columns < rows
            && (columns < SHORT_ROW
                || target.row_stride == width as isize && self.row_stride == width as isize);
        // SAFETY: the caller's promise; transposing both rectangles pairs the same elements.
        unsafe {
            with_width!(width, T => if by_columns {
                copy::<T>(self.transposed(), target.transposed(), columns, rows);
            } else {
                copy::<T>(self, target, rows, columns);
            });
        }
    }
}

/// # Safety
/// As for [`Block::copy_to`].
#[inline(never)]
unsafe fn copy<T: Copy>(source: Block, target: Block, rows: usize, columns: usize) {
    let width = size_of::<T>() as isize;
    let side = transpose::side::<T>();
    let turns = |a: Block, b: Block| a.row_stride == width && b.column_stride == width;
    // SAFETY: each call covers a different part of the same rectangles.
    unsafe {
        if rows < side || columns < side || !(turns(source, target) || turns(target, source)) {
            return copy_rows::<T>(source, target, rows, columns);
        }
        if !turns(source, target) {
            return copy::<T>(source.transposed(), target.transposed(), columns, rows);
        }
        let (whole_rows, whole_columns) = (rows - rows % side, columns - columns % side);
        for row in (0..whole_rows).step_by(side) {
            for column in (0..whole_columns).step_by(side) {
                let (from, to) = (source.at(row, column), target.at(row, column));
                transpose::square::<T>(from.start, from.column_stride, to.start, to.row_stride);
            }
        }
        let (from, to) = (source.at(0, whole_columns), target.at(0, whole_columns));
        copy_rows::<T>(from.transposed(), to.transposed(), columns - whole_columns, whole_rows);
        copy_rows::<T>(
            source.at(whole_rows, 0),
            target.at(whole_rows, 0),
            rows - whole_rows,
            columns,
        );
    }
}

/// # Safety
/// As for [`Block::copy_to`].
#[inline(never)]
unsafe fn copy_rows<T: Copy>(source: Block, target: Block, rows: usize, columns: usize) {
    let width = size_of::<T>() as isize;
    let (step, target_step) = (source.column_stride, target.column_stride);
    vectorized(
        #[inline(always)]
        move || {
            for row in 0..rows {
                let from = source.at(row, 0).start.cast::<T>();
                let to = target.at(row, 0).start.cast::<T>();
                // SAFETY: every branch touches only the row's elements. Complex elements are aligned only
                // to their parts, hence the unaligned accesses.
                unsafe {
                    if target_step == width && step == width {
                        std::ptr::copy_nonoverlapping(
                            from.cast::<u8>(),
                            to.cast(),
                            columns * size_of::<T>(),
                        );
                    } else if target_step == width && step == 0 {
                        let value = from.read_unaligned();
                        for i in 0..columns {
                            to.add(i).write_unaligned(value);
                        }
                    } else if target_step == width && step == -width {
                        for i in 0..columns {
                            to.add(i).write_unaligned(from.sub(i).read_unaligned());
                        }
                    } else {
                        for i in 0..columns as isize {
                            let value = from.byte_offset(i * step).read_unaligned();
                            to.byte_offset(i * target_step).write_unaligned(value);
                        }
                    }
                }
            }
        },
    );
}
