//! Elementwise programs: the one form in which backends receive elementwise work.

use smallvec::{SmallVec, smallvec};

use crate::{BinaryOp, Dtype, ScalarOp, UnaryOp};

/// The result of an earlier instruction, by its position in the program.
pub type Register = u8;

/// What one instruction computes. [`ScalarOp`] gives the meaning of each operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// The element of the input tensor at this position.
    Input(u8),
    /// A number, as [`Scalar::to_bits`](crate::Scalar::to_bits) gives it for the instruction's dtype.
    Constant(u64),
    /// A conversion to the instruction's dtype.
    Cast(Register),
    /// A function of one value.
    Unary(UnaryOp, Register),
    /// A function of two values of one dtype.
    Binary(BinaryOp, Register, Register),
    /// The second value where the first, a `bool`, is true, or else the third.
    Select(Register, Register, Register),
}

impl Step {
    /// The step that applies `op` to `arguments`.
    pub fn apply(op: ScalarOp, arguments: &[Register]) -> Self {
        match op {
            ScalarOp::Cast(_) => Self::Cast(arguments[0]),
            ScalarOp::Unary(op) => Self::Unary(op, arguments[0]),
            ScalarOp::Binary(op) => Self::Binary(op, arguments[0], arguments[1]),
            ScalarOp::Select => Self::Select(arguments[0], arguments[1], arguments[2]),
        }
    }
}

/// One step and the dtype to which its result is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// What is computed.
    pub step: Step,
    /// The dtype of the result.
    pub dtype: Dtype,
}

/// Straight-line code that runs once for each element.
///
/// Every result is rounded to its dtype and no two steps are contracted into one, so the outcome
/// does not depend on how operations were grouped into programs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// The instructions, each using only earlier ones.
    pub instructions: SmallVec<[Instruction; 4]>,
    /// The register stored to each output tensor, which has that register's dtype.
    pub outputs: SmallVec<[Register; 4]>,
}

impl Program {
    /// The most instructions in a program.
    pub const MAX_INSTRUCTIONS: usize = 96;
    /// The most input tensors of a program.
    pub const MAX_INPUTS: usize = 16;
    /// The most output tensors of a program.
    pub const MAX_OUTPUTS: usize = 8;

    /// The program that stores one step: a copy of `Input(0)`, or a fill with a `Constant`.
    pub fn single(step: Step, dtype: Dtype) -> Self {
        Self { instructions: smallvec![Instruction { step, dtype }], outputs: smallvec![0] }
    }

    /// Appends an instruction and returns its register.
    pub fn push(&mut self, step: Step, dtype: Dtype) -> Register {
        debug_assert!(self.instructions.len() < Self::MAX_INSTRUCTIONS);
        self.instructions.push(Instruction { step, dtype });
        (self.instructions.len() - 1) as Register
    }

    /// The dtype of `register`.
    #[inline]
    pub fn dtype(&self, register: Register) -> Dtype {
        self.instructions[usize::from(register)].dtype
    }
}
