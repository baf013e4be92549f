//! Elementwise operations with promotion: what the operators and `mlx-spark-ops` are built on.

use smallvec::smallvec;

use crate::{Array, BinaryOp, Dtype, Result, Scalar, ScalarOp, UnaryOp, ensure};

/// An array, or a plain number that adapts to the array beside it.
#[derive(Clone, Debug)]
pub enum ArrayLike {
    /// An array, whose dtype takes part in promotion.
    Array(Array),
    /// A number, which widens the other operand only to a new class: bool to integer to float.
    Scalar(Scalar),
}

impl ArrayLike {
    /// The array, or the number in its default dtype.
    pub fn into_array(self) -> Result<Array> {
        match self {
            Self::Array(array) => Ok(array),
            Self::Scalar(value) => Self::Scalar(value).into_dtype("array", value.default_dtype()),
        }
    }

    /// The value as `dtype`. A plain integer that does not fit is an error of `op`.
    #[inline]
    pub fn into_dtype(self, op: &'static str, dtype: Dtype) -> Result<Array> {
        match self {
            Self::Array(array) if array.dtype() == dtype => Ok(array),
            Self::Array(array) => array.astype(dtype),
            Self::Scalar(value) => {
                if let (Scalar::Int(value), Some((low, high))) = (value, dtype.integer_range()) {
                    ensure!(
                        (low..=high).contains(&value),
                        op,
                        "{value} is out of range for {dtype}"
                    );
                }
                Array::constant(value, &[], dtype)
            }
        }
    }
}

impl From<Array> for ArrayLike {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl From<&Array> for ArrayLike {
    fn from(array: &Array) -> Self {
        Self::Array(array.clone())
    }
}

impl<T: Into<Scalar>> From<T> for ArrayLike {
    fn from(value: T) -> Self {
        Self::Scalar(value.into())
    }
}

/// The dtype in which `a` and `b` are combined.
pub fn promote(a: &ArrayLike, b: &ArrayLike) -> Dtype {
    use ArrayLike::{Array, Scalar};
    match (a, b) {
        (Array(a), Array(b)) => a.dtype().promote(b.dtype()),
        (Array(array), Scalar(value)) | (Scalar(value), Array(array)) => {
            value.dtype_beside(array.dtype())
        }
        (Scalar(a), Scalar(b)) => a.default_dtype().promote(b.default_dtype()),
    }
}

/// Applies `op` to `a` and `b`, broadcast and promoted. Integers become `float32` for an operation
/// that needs floats, and arithmetic on `bool`s gives whether the integer result is not zero.
#[inline]
pub fn binary(op: BinaryOp, a: impl Into<ArrayLike>, b: impl Into<ArrayLike>) -> Result<Array> {
    apply_binary(op, a.into(), b.into())
}

fn apply_binary(op: BinaryOp, a: ArrayLike, b: ArrayLike) -> Result<Array> {
    let promoted = promote(&a, &b);
    let dtype = match promoted {
        _ if op.accepts(promoted) => promoted,
        Dtype::Bool if op.accepts(Dtype::U8) => Dtype::U8,
        _ => promoted.to_inexact(),
    };
    let inputs = smallvec![a.into_dtype(op.name(), dtype)?, b.into_dtype(op.name(), dtype)?];
    let result = Array::build_one(ScalarOp::Binary(op).into(), inputs, None)?;
    let shift = matches!(op, BinaryOp::LeftShift | BinaryOp::RightShift);
    if promoted == Dtype::Bool && dtype == Dtype::U8 && !shift {
        result.astype(Dtype::Bool)
    } else {
        Ok(result)
    }
}

/// Takes from `a` where `condition` is not zero and from `b` elsewhere, broadcast and promoted.
pub fn select(
    condition: &Array,
    a: impl Into<ArrayLike>,
    b: impl Into<ArrayLike>,
) -> Result<Array> {
    let (a, b) = (a.into(), b.into());
    let dtype = promote(&a, &b);
    let (a, b) = (a.into_dtype("where", dtype)?, b.into_dtype("where", dtype)?);
    Array::apply(ScalarOp::Select, [&condition.astype(Dtype::Bool)?, &a, &b])
}

impl Array {
    /// The elements converted to `dtype`, as [`ScalarOp::Cast`] describes.
    pub fn astype(&self, dtype: Dtype) -> Result<Self> {
        if dtype == self.dtype() {
            Ok(self.clone())
        } else {
            Self::apply(ScalarOp::Cast(dtype), [self])
        }
    }

    /// Applies `op` to each element. Integers become `float32` for an operation that needs floats;
    /// where an operation changes nothing, as rounding an integer does, the array itself returns.
    pub fn unary(&self, op: UnaryOp) -> Result<Self> {
        use UnaryOp::*;
        let dtype = self.dtype();
        match op {
            _ if op.accepts(dtype) => Self::apply(ScalarOp::Unary(op), [self]),
            Abs | Sign | Conjugate => Ok(self.clone()),
            Floor | Ceil | Trunc | Round if !dtype.is_inexact() => Ok(self.clone()),
            Imag => Self::constant(0, self.shape(), dtype),
            Negative => Self::apply(ScalarOp::Unary(op), [self]),
            _ => Self::apply(ScalarOp::Unary(op), [&self.astype(dtype.to_inexact())?]),
        }
    }
}
