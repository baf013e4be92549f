//! The inner loops of reductions and of combining scatters.

use mlx_spark_array::{Complex32, Dtype, ReduceOp};

use crate::number::{Number, fold, with_number};
use crate::simd::vectorized;

/// The loops for one combination in one compute dtype. They take dense elements.
pub(crate) struct Loops {
    /// `(totals, values, len)`: combines each value into its total.
    pub(crate) accumulate: unsafe fn(*mut u8, *const u8, usize),
    /// `(results, values, runs, len)`: combines each run of `len` values, at least one.
    pub(crate) fold: unsafe fn(*mut u8, *const u8, usize, usize),
    /// `(base, offsets, values)`: combines each value, in order, into the element at its offset.
    pub(crate) scatter: unsafe fn(*mut u8, &[isize], *const u8),
}

/// A combination, as a type so that its loops are plain functions.
trait Combine<T> {
    fn apply(a: T, b: T) -> T;
    /// A value that changes nothing when it is combined with `first`, the first of a run.
    fn seed(first: T) -> T;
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
    ($($name:ident: $method:ident, |$first:pat_param| $seed:expr;)+) => {$(
        struct $name;

        impl<T: Number + Identities> Combine<T> for $name {
            #[inline(always)]
            fn apply(a: T, b: T) -> T {
                a.$method(b)
            }

            #[inline(always)]
            fn seed($first: T) -> T {
                $seed
            }
        }
    )+};
}

combinations! {
    Sum: plus, |_| T::ZERO;
    Product: times, |_| T::ONE;
    Largest: larger, |first| first;
    Smallest: smaller, |first| first;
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

    fn of<T: Number, C: Combine<T>>() -> Self {
        Self { accumulate: accumulate::<T, C>, fold: fold_runs::<T, C>, scatter: scatter::<T, C> }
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

unsafe fn fold_runs<T: Number, C: Combine<T>>(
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
                    let run = std::slice::from_raw_parts(values.cast::<T>().add(index * len), len);
                    results.cast::<T>().add(index).write(fold(
                        run,
                        C::seed(run[0]),
                        |x| x,
                        C::apply,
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
