//! Programs on a few elements, run in one step with no plan, which would cost more than the work.

use mlx_spark_array::{Dtype, Program, Register, Step, Tensor};

use super::{binary, cast, unary};
use crate::layout::with_width;
use crate::memory::Stack;
use crate::number::compute_dtype;

const MOST_INSTRUCTIONS: usize = 16;
/// The bytes for one register.
const SLOT: usize = 1024;

/// Runs `program` and answers true if it is small, its dtypes are compute dtypes, and its tensors
/// are row-major or repeat one element. Otherwise it writes nothing.
pub(super) fn try_map(program: &Program, inputs: &[Tensor], outputs: &[Tensor]) -> bool {
    let [output] = outputs else { return false };
    let len = output.size();
    if program.instructions.len() > MOST_INSTRUCTIONS || len > SLOT || !output.is_row_major() {
        return false;
    }
    let mut arena = Stack::<{ MOST_INSTRUCTIONS * SLOT }>::new();
    let arena = arena.address();
    let mut values = [std::ptr::null::<u8>(); MOST_INSTRUCTIONS];
    for (index, instruction) in program.instructions.iter().enumerate() {
        let (dtype, slot) = (instruction.dtype, arena.wrapping_add(index * SLOT));
        if dtype != compute_dtype(dtype) || len * dtype.size() > SLOT {
            return false;
        }
        values[index] = slot;
        let (run, arguments): (_, [Register; 3]) = match instruction.step {
            Step::Input(input) => {
                let input = &inputs[usize::from(input)];
                if input.is_row_major() {
                    values[index] = input.data();
                } else if input.strides().iter().all(|&stride| stride == 0) {
                    // SAFETY: the tensor has this element, and the slot has room for `len` of them.
                    unsafe { repeat(input.data(), dtype, slot, len) };
                } else {
                    return false;
                }
                continue;
            }
            Step::Constant(bits) => {
                // SAFETY: an element is the low bytes of its bits, and the slot has room for `len`.
                unsafe { repeat((&raw const bits).cast(), dtype, slot, len) };
                continue;
            }
            Step::Cast(x) if program.dtype(x) == dtype => (cast::copy(dtype), [x; 3]),
            Step::Cast(x) => match cast::step(program.dtype(x), dtype) {
                (run, reached) if reached == dtype => (run, [x; 3]),
                _ => return false,
            },
            Step::Unary(op, x) => (unary::lower(op, program.dtype(x)), [x; 3]),
            Step::Binary(op, a, b) => (binary::lower(op, program.dtype(a)), [a, b, b]),
            Step::Select(condition, a, b) => (binary::select(dtype), [condition, a, b]),
        };
        // SAFETY: each earlier value is `len` dense elements, and the slot has room for as many.
        unsafe { run(slot, &arguments.map(|register| values[usize::from(register)]), len) };
    }
    let result = values[usize::from(program.outputs[0])];
    // SAFETY: the output is row-major, ours to write, and has the result's dtype.
    unsafe { std::ptr::copy(result, output.data(), len * output.dtype().size()) };
    true
}

/// # Safety
/// `element` is one of `dtype`, and `target` has aligned room for `len`.
#[inline]
unsafe fn repeat(element: *const u8, dtype: Dtype, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        with_width!(dtype.size(), T => {
            std::slice::from_raw_parts_mut(target.cast(), len).fill(element.cast::<T>().read_unaligned());
        });
    }
}
