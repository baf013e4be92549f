//! A kernel's parameter: its bytes and its C++ declaration, built together so that they always agree.

use std::fmt::Write;

use mlx_spark_array::{Dtype, Tensor};

use crate::layout::Layout;
use crate::memory::address;
use crate::vendor::driver::Ptr;

/// A layout's axes are padded to a multiple of this, so that one kernel serves several ranks.
const AXES_STEP: usize = 4;

/// The name of a dtype in `kernels/types.cuh`.
pub(crate) fn c_type(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::Bool => "bool",
        Dtype::U8 => "u8",
        Dtype::U16 => "u16",
        Dtype::U32 => "u32",
        Dtype::U64 => "u64",
        Dtype::I8 => "i8",
        Dtype::I16 => "i16",
        Dtype::I32 => "i32",
        Dtype::I64 => "i64",
        Dtype::F16 => "f16",
        Dtype::BF16 => "bf16",
        Dtype::F32 => "f32",
        Dtype::F64 => "f64",
        Dtype::C64 => "c64",
    }
}

/// Every field starts a new 64-bit word.
pub(crate) struct Fields {
    pub(super) declaration: String,
    pub(super) words: Vec<u64>,
}

impl Fields {
    pub(super) fn new() -> Self {
        Self { declaration: String::with_capacity(512), words: Vec::with_capacity(64) }
    }

    pub(super) fn push(&mut self, name: &str, value: impl Argument) {
        self.declaration.push_str("alignas(8) ");
        value.append(self);
        self.declaration.extend([" ", name, ";"]);
    }

    fn add(&mut self, c_type: std::fmt::Arguments, words: impl IntoIterator<Item = u64>) {
        self.declaration.write_fmt(c_type).expect("writing to a string cannot fail");
        self.words.extend(words);
    }
}

/// A value that a kernel can take.
pub(crate) trait Argument {
    /// Adds the value's type and words.
    fn append(self, fields: &mut Fields);
}

macro_rules! scalars {
    ($($type:ty => $name:literal, $bits:expr;)+) => {$(
        impl Argument for $type {
            fn append(self, fields: &mut Fields) {
                let bits: fn($type) -> u64 = $bits;
                fields.add(format_args!($name), [bits(self)]);
            }
        }
    )+};
}

scalars! {
    bool => "bool", u64::from;
    i32 => "i32", |value| value as u64;
    isize => "i64", |value| value as u64;
    usize => "i64", |value| value as u64;
    u64 => "u64", |value| value;
    f32 => "f32", |value| value.to_bits().into();
    f64 => "f64", f64::to_bits;
    Ptr => "void*", |pointer| pointer.0;
}

macro_rules! arrays {
    ($($type:ty),+) => {$(
        impl Argument for &[$type] {
            fn append(self, fields: &mut Fields) {
                fields.add(format_args!("Array<i64, {}>", self.len()), self.iter().map(|&value| value as u64));
            }
        }
    )+};
}

arrays!(isize, usize);

impl Argument for &Tensor {
    fn append(self, fields: &mut Fields) {
        fields.add(format_args!("{}*", c_type(self.dtype())), [address(self).0]);
    }
}

/// At least one tensor, all of one dtype.
impl Argument for &[Tensor] {
    fn append(self, fields: &mut Fields) {
        let addresses = self.iter().map(|tensor| address(tensor).0);
        fields.add(format_args!("Array<{}*, {}>", c_type(self[0].dtype()), self.len()), addresses);
    }
}

impl Argument for &Layout {
    fn append(self, fields: &mut Fields) {
        let (rank, operands) = (self.rank(), self.operands());
        let capacity = rank.next_multiple_of(AXES_STEP);
        let axes = self.words().iter().map(|&word| word as u64).chain(std::iter::repeat(0));
        let words = [self.size() as u64, rank as u64]
            .into_iter()
            .chain(axes.take(capacity * (1 + operands)));
        fields.add(format_args!("Layout<{capacity}, {operands}>"), words);
    }
}
