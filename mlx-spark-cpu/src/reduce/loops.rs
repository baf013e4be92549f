//! The inner loops of reductions and of combining scatters.

use mlx_spark_array::{Complex32, Dtype, ReduceOp};

use crate::layout::Block;
use crate::number::{Number, fold, with_number};
use crate::simd::vectorized;

/// The loops for one combination in one compute dtype. They take dense elements.
pub(crate) struct Loops {
    /// `(totals, values, len)`: combines each value into its total.
    pub(crate) accumulate: unsafe fn(*mut u8, *const u8, usize),
    /// `(totals, rows, count, len, fresh)`: combines `count` rows, at least one, into the totals,
    /// or if `fresh` replaces the totals with their combination.
    pub(crate) accumulate_rows: unsafe fn(*mut u8, Block, usize, usize, bool),
    /// `(results, values, runs, len)`: combines each run of `len` values, at least one.
    pub(crate) fold: unsafe fn(*mut u8, *const u8, usize, usize),
    /// `(base, offsets, values)`: combines each value, in order, into the element at its offset.
    pub(crate) scatter: unsafe fn(*mut u8, &[isize], *const u8),
}

/// A combination, as a type so that its loops are plain functions.
trait Combine<T> {
    fn apply(a: T, b: T) -> T;
    /// The same, in the form that vectorises along a run: five times faster for a float extreme.
    fn fold(a: T, b: T) -> T;
    /// A value that changes nothing when it is combined with `first`, the first of a run.
    fn seed(first: T) -> T;
}

/// An element that loops can read as a `T` without a separate conversion.
trait Stored<T>: Copy {
    fn widen(self) -> T;
}

impl<T: Number> Stored<T> for T {
    #[inline(always)]
    fn widen(self) -> T {
        self
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Bf16Bits(u16);

impl Stored<f32> for Bf16Bits {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }
}

/// The identities of the arithmetic types.
trait Identities {
    const ZERO: Self;
    const ONE: Self;
}

macro_rules! identities {
    ($($($type:ty),+: $zero:expr, $one:expr;)+) => {$($(
        impl Identities for $type {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
        }
    )+)+};
}

identities! {
    u8, i32, u32, i64, u64: 0, 1;
    f32, f64: 0.0, 1.0;
    Complex32: Complex32::ZERO, Complex32::ONE;
}

macro_rules! combinations {
    ($($name:ident: $method:ident, |$a:ident, $b:ident| $fold:expr, |$first:pat_param| $seed:expr;)+) => {$(
        struct $name;

        impl<T: Number + Identities> Combine<T> for $name {
            #[inline(always)]
            fn apply(a: T, b: T) -> T {
                a.$method(b)
            }

            #[inline(always)]
            fn fold($a: T, $b: T) -> T {
                $fold
            }

            #[inline(always)]
            fn seed($first: T) -> T {
                $seed
            }
        }
    )+};
}

combinations! {
    Sum: plus, |a, b| a.plus(b), |_| T::ZERO;
    Product: times, |a, b| a.times(b), |_| T::ONE;
    Largest: larger, |a, b| if b.less(a) | a.is_nan() { a } else { b }, |first| first;
    Smallest: smaller, |a, b| if a.less(b) | a.is_nan() { a } else { b }, |first| first;
}

impl Loops {
    pub(crate) fn new(op: ReduceOp, dtype: Dtype) -> Self {
        match (op, dtype) {
            // Wrapping arithmetic does not care about the sign.
            (ReduceOp::Sum, Dtype::I32 | Dtype::U32) => Self::of::<u32, Sum>(),
            (ReduceOp::Sum, Dtype::I64 | Dtype::U64) => Self::of::<u64, Sum>(),
            (ReduceOp::Sum, Dtype::F32) => Self::of::<f32, Sum>(),
            (ReduceOp::Sum, Dtype::F64) => Self::of::<f64, Sum>(),
            (ReduceOp::Sum, Dtype::C64) => Self::of::<Complex32, Sum>(),
            (ReduceOp::Prod, Dtype::I32 | Dtype::U32) => Self::of::<u32, Product>(),
            (ReduceOp::Prod, Dtype::I64 | Dtype::U64) => Self::of::<u64, Product>(),
            (ReduceOp::Prod, Dtype::F32) => Self::of::<f32, Product>(),
            (ReduceOp::Prod, Dtype::F64) => Self::of::<f64, Product>(),
            (ReduceOp::Prod, Dtype::C64) => Self::of::<Complex32, Product>(),
            // What is left of sums and products is `bool`'s "or" and "and".
            (ReduceOp::Max | ReduceOp::Sum, _) => {
                with_number!(dtype, T => Self::of::<T, Largest>())
            }
            (ReduceOp::Min | ReduceOp::Prod, _) => {
                with_number!(dtype, T => Self::of::<T, Smallest>())
            }
        }
    }

    /// Sums in `float32` whose rows and runs are `bfloat16`, the commonest that need converting.
    pub(super) fn bf16_sum() -> Self {
        Self {
            accumulate_rows: accumulate_rows::<Bf16Bits, f32, Sum>,
            fold: fold_runs::<Bf16Bits, f32, Sum>,
            ..Self::of::<f32, Sum>()
        }
    }

    fn of<T: Number, C: Combine<T>>() -> Self {
        Self {
            accumulate_rows: accumulate_rows::<T, T, C>,
            accumulate: accumulate::<T, C>,
            fold: fold_runs::<T, T, C>,
            scatter: scatter::<T, C>,
        }
    }
}

/// Wider vectors go only to the common, 32-bit types, to keep the build short.
#[inline(always)]
fn dispatch<T>(kernel: impl FnOnce()) {
    if const { size_of::<T>() == 4 } { vectorized(kernel) } else { kernel() }
}

unsafe fn accumulate<T: Number, C: Combine<T>>(totals: *mut u8, values: *const u8, len: usize) {
    // SAFETY: the caller gives `len` elements at each pointer, apart.
    let (totals, values) = unsafe {
        (
            std::slice::from_raw_parts_mut(totals.cast::<T>(), len),
            std::slice::from_raw_parts(values.cast::<T>(), len),
        )
    };
    dispatch::<T>(
        #[inline(always)]
        move || {
            for (total, &value) in totals.iter_mut().zip(values) {
                *total = C::apply(*total, value);
            }
        },
    );
}

unsafe fn accumulate_rows<S: Stored<T>, T: Number, C: Combine<T>>(
    totals: *mut u8,
    rows: Block,
    count: usize,
    len: usize,
    fresh: bool,
) {
    dispatch::<T>(
        #[inline(always)]
        move || {
            let (totals, mut column) = (totals.cast::<T>(), 0);
            // SAFETY: the caller gives `count` dense rows and one of totals, each of `len` elements.
            unsafe {
                if const { size_of::<T>() == 4 } {
                    column = strips::<S, T, C, 32>(totals, rows, count, column..len, fresh);
                }
                column = strips::<S, T, C, 8>(totals, rows, count, column..len, fresh);
                strips::<S, T, C, 1>(totals, rows, count, column..len, fresh);
            }
        },
    );
}

/// Does as many of the columns as strips of `N` cover, each with its totals in registers, and gives
/// the first column left over.
///
/// # Safety
/// As for [`Loops::accumulate_rows`], on these columns.
#[inline(always)]
unsafe fn strips<S: Stored<T>, T: Number, C: Combine<T>, const N: usize>(
    totals: *mut T,
    rows: Block,
    count: usize,
    mut columns: std::ops::Range<usize>,
    fresh: bool,
) -> usize {
    while columns.len() >= N {
        // SAFETY: the caller's promise.
        unsafe {
            let place = totals.add(columns.start).cast::<[T; N]>();
            let first = rows.start.cast::<S>().add(columns.start);
            let mut strip = [T::zeroed(); N];
            for (i, total) in strip.iter_mut().enumerate() {
                *total = first.add(i).read().widen();
            }
            for row in 1..count {
                let values = first.byte_offset(row as isize * rows.row_stride);
                for (i, total) in strip.iter_mut().enumerate() {
                    *total = C::apply(*total, values.add(i).read().widen());
                }
            }
            if !fresh {
                for (total, &earlier) in strip.iter_mut().zip(&*place) {
                    *total = C::apply(earlier, *total);
                }
            }
            place.write(strip);
        }
        columns.start += N;
    }
    columns.start
}

unsafe fn fold_runs<S: Stored<T>, T: Number, C: Combine<T>>(
    results: *mut u8,
    values: *const u8,
    runs: usize,
    len: usize,
) {
    dispatch::<T>(
        #[inline(always)]
        move || {
            for index in 0..runs {
                // SAFETY: the caller gives this many runs, and room for a result of each.
                unsafe {
                    let run = std::slice::from_raw_parts(values.cast::<S>().add(index * len), len);
                    results.cast::<T>().add(index).write(fold(
                        run,
                        C::seed(run[0].widen()),
                        S::widen,
                        C::fold,
                    ));
                }
            }
        },
    );
}

unsafe fn scatter<T: Number, C: Combine<T>>(base: *mut u8, offsets: &[isize], values: *const u8) {
    for (index, &offset) in offsets.iter().enumerate() {
        // SAFETY: the caller gives offsets of elements that it may write, and a value for each.
        unsafe {
            let place = base.offset(offset).cast::<T>();
            *place = C::apply(*place, *values.cast::<T>().add(index));
        }
    }
}
