//! Arithmetic operators. They panic, at the caller's line, where [`binary`] would return an error.

use std::ops;

use crate::{Array, ArrayLike, BinaryOp, Result, UnaryOp, binary};

#[track_caller]
fn or_panic(result: Result<Array>) -> Array {
    match result {
        Ok(array) => array,
        Err(error) => panic!("{error}"),
    }
}

macro_rules! binary_operators {
    ($($op:ident: $trait:ident $method:ident, $assign_trait:ident $assign:ident;)+) => {$(
        binary_operators!(@array $op $trait $method, Array, &Array);
        binary_operators!(@number $op $trait $method, i32, f64);

        impl<T: Into<ArrayLike>> ops::$assign_trait<T> for Array {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                *self = or_panic(binary(BinaryOp::$op, &*self, other));
            }
        }
    )+};
    (@array $op:ident $trait:ident $method:ident, $($left:ty),+) => {$(
        impl<T: Into<ArrayLike>> ops::$trait<T> for $left {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: T) -> Array {
                or_panic(binary(BinaryOp::$op, self, other))
            }
        }
    )+};
    // One integer and one float type, so that a literal on the left needs no suffix.
    (@number $op:ident $trait:ident $method:ident, $($left:ty),+) => {$(
        binary_operators!(@pair $op $trait $method, $left, Array);
        binary_operators!(@pair $op $trait $method, $left, &Array);
    )+};
    (@pair $op:ident $trait:ident $method:ident, $left:ty, $right:ty) => {
        impl ops::$trait<$right> for $left {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: $right) -> Array {
                or_panic(binary(BinaryOp::$op, self, other))
            }
        }
    };
}

binary_operators! {
    Add: Add add, AddAssign add_assign;
    Subtract: Sub sub, SubAssign sub_assign;
    Multiply: Mul mul, MulAssign mul_assign;
    Divide: Div div, DivAssign div_assign;
    Remainder: Rem rem, RemAssign rem_assign;
    And: BitAnd bitand, BitAndAssign bitand_assign;
    Or: BitOr bitor, BitOrAssign bitor_assign;
    Xor: BitXor bitxor, BitXorAssign bitxor_assign;
    LeftShift: Shl shl, ShlAssign shl_assign;
    RightShift: Shr shr, ShrAssign shr_assign;
}

macro_rules! unary_operators {
    ($($op:ident: $trait:ident $method:ident for $operand:ty;)+) => {$(
        impl ops::$trait for $operand {
            type Output = Array;

            #[track_caller]
            fn $method(self) -> Array {
                or_panic(self.unary(UnaryOp::$op))
            }
        }
    )+};
}

unary_operators! {
    Negative: Neg neg for Array;
    Negative: Neg neg for &Array;
    Not: Not not for Array;
    Not: Not not for &Array;
}
