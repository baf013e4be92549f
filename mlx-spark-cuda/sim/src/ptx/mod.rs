//! PTX as it is written: its syntax tree and its types.

mod lexer;
mod parser;

pub use parser::parse;

use crate::float::Format;

/// A parsed module.
#[derive(Default)]
pub struct Source {
    /// The architecture, as in `sm_121a`.
    pub target: String,
    pub variables: Vec<Variable>,
    pub functions: Vec<Function>,
}

/// A kernel or a device function.
#[derive(Default)]
pub struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub results: Vec<Variable>,
    pub parameters: Vec<Variable>,
    /// The block size that `.maxntid` allows.
    pub max_threads: Option<u32>,
    /// The block shape that `.reqntid` demands.
    pub required_block: Option<[u32; 3]>,
    pub body: Vec<Statement>,
}

/// A state space.
#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Register,
    Parameter,
    Local,
    Shared,
    Global,
    Constant,
}

impl Space {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "reg" => Self::Register,
            "param" | "param::entry" | "param::func" => Self::Parameter,
            "local" => Self::Local,
            "shared" | "shared::cta" => Self::Shared,
            "global" => Self::Global,
            "const" => Self::Constant,
            _ => return None,
        })
    }
}

/// A declared name.
#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    pub element: Type,
    pub alignment: u64,
    /// The size, which is zero for dynamic shared memory.
    pub bytes: u64,
    /// The `N` of `%r<N>`, which declares `N` numbered registers.
    pub numbered: Option<u32>,
    pub initial: Vec<u8>,
}

pub enum Statement {
    Declaration(Variable),
    Label(String),
    /// A named table of labels for `brx.idx`.
    Targets(String, Vec<Operand>),
    Block(Vec<Statement>),
    Instruction(Instruction),
}

pub struct Instruction {
    pub line: u32,
    pub guard: Option<Operand>,
    /// The name with its modifiers, as in `ld.global.f32`.
    pub opcode: String,
    pub operands: Vec<Operand>,
}

#[derive(Clone, Debug)]
pub enum Operand {
    Name(String),
    /// `!p`
    Not(String),
    Integer(u64),
    F32(u32),
    F64(u64),
    /// `[base + offset]`
    Address(Box<Operand>, i64),
    /// `{a, b}` or `(a, b)`
    List(Vec<Operand>),
    /// `a|p`
    Both(Box<[Operand; 2]>),
}

impl Operand {
    /// The bits of a literal, as a value of type `ty`.
    pub fn literal(&self, ty: Type) -> Option<u64> {
        Some(match (self, ty) {
            (Self::Integer(value), Type::Predicate) => u64::from(*value != 0),
            (Self::F32(bits), Type::F64) => f64::from(f32::from_bits(*bits)).to_bits(),
            (Self::F64(bits), Type::F32) => (f64::from_bits(*bits) as f32).to_bits().into(),
            (Self::F32(bits), _) => (*bits).into(),
            (Self::Integer(bits) | Self::F64(bits), _) => *bits,
            _ => return None,
        })
    }
}

/// The type of an instruction or a variable. Untyped bits count as unsigned.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Predicate,
    Unsigned(u32),
    Signed(u32),
    Float(Format),
    /// Two values in one register, as in `bf16x2`.
    Pair(Format),
}

impl Type {
    pub const U32: Self = Self::Unsigned(32);
    pub const U64: Self = Self::Unsigned(64);
    pub const F32: Self = Self::Float(Format::F32);
    pub const F64: Self = Self::Float(Format::F64);

    pub fn named(name: &str) -> Option<Self> {
        let format = |name| match name {
            "f64" => Some(Format::F64),
            "f32" => Some(Format::F32),
            "tf32" => Some(Format::Tf32),
            "f16" => Some(Format::F16),
            "bf16" => Some(Format::Bf16),
            "e4m3" => Some(Format::E4m3),
            "e5m2" => Some(Format::E5m2),
            "e2m1" => Some(Format::E2m1),
            _ => None,
        };
        match name.split_at_checked(1)? {
            ("p", "red") => Some(Self::Predicate),
            ("b" | "u", bits @ ("8" | "16" | "32" | "64")) => bits.parse().ok().map(Self::Unsigned),
            ("s", bits @ ("8" | "16" | "32" | "64")) => bits.parse().ok().map(Self::Signed),
            _ => match name.strip_suffix("x2") {
                Some(element) => {
                    format(element).filter(|format| format.bits() <= 32).map(Self::Pair)
                }
                None => format(name).map(Self::Float),
            },
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Predicate => 1,
            Self::Unsigned(bits) | Self::Signed(bits) => bits,
            Self::Float(format) => format.bits(),
            Self::Pair(format) => 2 * format.bits(),
        }
    }

    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub fn is_wide(self) -> bool {
        self.bits() == 64
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_))
    }

    /// The integer that the low bits of `word` stand for.
    pub fn integer(self, word: u64) -> i128 {
        let unused = 64 - self.bits();
        if self.is_signed() {
            ((word << unused) as i64 >> unused).into()
        } else {
            (word << unused >> unused).into()
        }
    }

    /// The integer of this type that is nearest to `value`.
    pub fn saturate(self, value: i128) -> u64 {
        let least = if self.is_signed() { -1 << (self.bits() - 1) } else { 0 };
        value.clamp(least, least + (1 << self.bits()) - 1) as u64
    }
}
