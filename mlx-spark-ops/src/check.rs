//! Argument checks that many functions share.

pub use mlx_spark_array::shape::resolve_axis as axis;

use crate::prelude::*;

/// `a` and `axis` counted from the front, or without an axis the flattened `a` and 0.
pub fn axis_or_flat(op: &'static str, a: &Array, given: Option<isize>) -> Result<(Array, usize)> {
    match given {
        Some(given) => Ok((a.clone(), axis(op, given, a.ndim())?)),
        None => Ok((flatten(a, 0, -1)?, 0)),
    }
}

/// `dtype`, which must be a real floating type.
pub fn floating(op: &'static str, dtype: Dtype) -> Result<Dtype> {
    ensure!(dtype.is_float(), op, "expected a real floating dtype, but got {dtype}");
    Ok(dtype)
}

pub fn integers(op: &'static str, name: &str, a: &Array) -> Result<()> {
    ensure!(a.dtype().is_integer(), op, "{name} must be integers, but got {}", a.dtype());
    Ok(())
}

/// The shape of `a`, which must have `N` axes.
pub fn dims<const N: usize>(op: &'static str, name: &str, a: &Array) -> Result<[usize; N]> {
    let shape = a.shape();
    shape
        .try_into()
        .map_err(|_| error!(Value, op, "{name} must have {N} axes, not shape {shape:?}"))
}

/// The leading axes of `a` and its last `N`.
pub fn trailing<'a, const N: usize>(
    op: &'static str,
    name: &str,
    a: &'a Array,
) -> Result<(&'a [usize], [usize; N])> {
    match a.shape().split_last_chunk() {
        Some((batch, last)) => Ok((batch, *last)),
        None => bail!(Value, op, "{name} must have at least {N} axes, not shape {:?}", a.shape()),
    }
}

pub fn broadcasts_to(op: &'static str, name: &str, from: &[usize], to: &[usize]) -> Result<()> {
    let fits = mlx_spark_array::shape::broadcasts_to(from, to);
    ensure!(fits, op, "{name} of shape {from:?} cannot be broadcast to shape {to:?}");
    Ok(())
}

/// The sum of some lengths, which must be a possible length itself.
pub fn total_length(op: &'static str, lengths: &[usize]) -> Result<usize> {
    let total = lengths.iter().fold(0usize, |total, &length| total.saturating_add(length));
    Spec::new(&[total], Dtype::U8).validate(op)?;
    Ok(total)
}

/// The most arrays that one call returns, since each costs memory even while it is lazy.
pub fn part_count(op: &'static str, count: usize) -> Result<usize> {
    const LIMIT: usize = 1 << 20;
    ensure!(count <= LIMIT, op, "cannot make {count} separate arrays; the limit is {LIMIT}");
    Ok(count)
}

/// The distance from 1 to the next value of an inexact dtype.
pub fn epsilon(dtype: Dtype) -> f64 {
    match dtype {
        Dtype::F16 => f16::EPSILON.into(),
        Dtype::BF16 => bf16::EPSILON.into(),
        Dtype::F64 => f64::EPSILON,
        _ => f32::EPSILON.into(),
    }
}

/// Declares an option that Python passes as a string.
macro_rules! named_choices {
    (
        $(#[$about:meta])* $name:ident $parameter:literal {
            $($(#[$doc:meta])* $variant:ident $text:literal,)+
        }
    ) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$doc])* $variant),+
        }

        impl std::str::FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => bail!(Value, $parameter, "expected one of {:?}, not {text:?}", [$($text),+]),
                }
            }
        }
    };
}
pub(crate) use named_choices;
