//! Elementwise operations.

use serde::{Deserialize, Serialize};

use super::{Signature, common_shape};
use crate::{Dtype, Result, Spec};

/// An operation on single elements.
///
/// The 16-bit floats are computed in `float32` and rounded to nearest even. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScalarOp {
    /// A conversion. To `bool`: whether the value is not zero. Between integers: the low bits.
    /// From a float to an integer: truncated and saturated, with NaN giving 0. To a 16-bit float:
    /// through `float32`. From complex to a real number: the real part.
    Cast(Dtype),
    /// A function of one value.
    Unary(UnaryOp),
    /// A function of two values of one dtype.
    Binary(BinaryOp),
    /// The second input where the first, a `bool`, is true, or else the third.
    Select,
}

impl ScalarOp {
    /// The name of the function that users know it as.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cast(_) => "astype",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Select => "where",
        }
    }

    pub(super) fn infer(self, call: Signature) -> Result<Spec> {
        let dtype = match self {
            Self::Cast(dtype) => call.count(1).map(|()| dtype)?,
            Self::Unary(op) => {
                let [x] = call.exactly()?;
                op.result(call.dtype(x, |dtype| op.accepts(dtype))?)
            }
            Self::Binary(op) => {
                let [a, _] = call.exactly()?;
                call.same_dtype(call.inputs)?;
                op.result(call.dtype(a, |dtype| op.accepts(dtype))?)
            }
            Self::Select => {
                let [condition, a, _] = call.exactly()?;
                call.dtype(condition, |dtype| dtype == Dtype::Bool)?;
                call.same_dtype(&call.inputs[1..])?;
                a.dtype()
            }
        };
        Ok(Spec { shape: common_shape(call.op, call.inputs)?, dtype })
    }
}

// Classes of dtype, as bits of an operation's domain.
const BOOL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 4;
const COMPLEX: u8 = 8;
const INEXACT: u8 = FLOAT | COMPLEX;
const NUMBER: u8 = INT | INEXACT;
const ANY: u8 = BOOL | NUMBER;

fn class(dtype: Dtype) -> u8 {
    match dtype {
        Dtype::Bool => BOOL,
        Dtype::C64 => COMPLEX,
        _ if dtype.is_float() => FLOAT,
        _ => INT,
    }
}

macro_rules! operations {
    ($(#[$about:meta])* $kind:ident { $($(#[$doc:meta])* $variant:ident $name:literal $domain:expr;)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $kind {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant),+
        }

        impl $kind {
            /// Every operation of this kind.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name of the function that users know it as.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            /// Whether backends implement it for inputs of `dtype`.
            pub fn accepts(self, dtype: Dtype) -> bool {
                let domain = match self { $(Self::$variant => $domain),+ };
                domain & class(dtype) != 0
            }
        }
    };
}

operations! {
    /// A function of one element. Complex functions take their principal values.
    UnaryOp {
        Negative "negative" NUMBER;
        /// Complex values give `float32`.
        Abs "abs" NUMBER;
        /// NaN stays NaN; a complex value gives `z / |z|`, and 0 at 0.
        Sign "sign" NUMBER;
        /// Flips each bit of an integer; negates a `bool`.
        Not "bitwise_invert" BOOL | INT;
        Floor "floor" FLOAT;
        Ceil "ceil" FLOAT;
        Trunc "trunc" FLOAT;
        /// Ties go to the even integer; complex parts are rounded apart.
        Round "round" INEXACT;
        Sqrt "sqrt" INEXACT;
        Rsqrt "rsqrt" INEXACT;
        Exp "exp" INEXACT;
        Expm1 "expm1" FLOAT;
        Log "log" INEXACT;
        Log2 "log2" INEXACT;
        Log10 "log10" INEXACT;
        Log1p "log1p" INEXACT;
        Sin "sin" INEXACT;
        Cos "cos" INEXACT;
        Tan "tan" INEXACT;
        Sinh "sinh" INEXACT;
        Cosh "cosh" INEXACT;
        Tanh "tanh" INEXACT;
        Arcsin "arcsin" INEXACT;
        Arccos "arccos" INEXACT;
        Arctan "arctan" INEXACT;
        Arcsinh "arcsinh" INEXACT;
        Arccosh "arccosh" INEXACT;
        Arctanh "arctanh" INEXACT;
        Erf "erf" FLOAT;
        Erfinv "erfinv" FLOAT;
        Sigmoid "sigmoid" FLOAT;
        Conjugate "conjugate" COMPLEX;
        /// Gives `float32`. The real part is a cast.
        Imag "imag" COMPLEX;
    }
}

impl UnaryOp {
    /// The dtype of the result for an input of `dtype`.
    pub fn result(self, dtype: Dtype) -> Dtype {
        if matches!(self, Self::Abs | Self::Imag) { dtype.to_real() } else { dtype }
    }
}

operations! {
    /// A function of two elements. Complex values are ordered by real part, then imaginary part.
    BinaryOp {
        Add "add" NUMBER;
        Subtract "subtract" NUMBER;
        Multiply "multiply" NUMBER;
        Divide "divide" INEXACT;
        /// Rounds towards minus infinity, as NumPy does. An integer divided by 0 gives 0.
        FloorDivide "floor_divide" INT | FLOAT;
        /// Has the divisor's sign. An integer divided by 0 leaves itself.
        Remainder "remainder" INT | FLOAT;
        /// An integer to a negative power is truncated: 0, unless the base is 1 or -1.
        Power "power" NUMBER;
        /// NaN if either input is.
        Maximum "maximum" NUMBER;
        /// NaN if either input is.
        Minimum "minimum" NUMBER;
        LogAddExp "logaddexp" INEXACT;
        Arctan2 "arctan2" FLOAT;
        Equal "equal" ANY;
        NotEqual "not_equal" ANY;
        /// "Greater" is this with the inputs swapped.
        Less "less" ANY;
        LessEqual "less_equal" ANY;
        And "bitwise_and" BOOL | INT;
        Or "bitwise_or" BOOL | INT;
        Xor "bitwise_xor" BOOL | INT;
        /// A count that is negative, or the width or more, shifts every bit out.
        LeftShift "left_shift" INT;
        /// Keeps the sign of a signed integer. Counts are as for `left_shift`.
        RightShift "right_shift" INT;
    }
}

impl BinaryOp {
    /// The dtype of the result for inputs of `dtype`.
    pub fn result(self, dtype: Dtype) -> Dtype {
        match self {
            Self::Equal | Self::NotEqual | Self::Less | Self::LessEqual => Dtype::Bool,
            _ => dtype,
        }
    }
}
