//! Lazy arrays, their primitives and the evaluator.
//!
//! An [`Array`] is a node in a graph of [`Primitive`]s. Building a node checks its arguments and
//! settles its shape and dtype; nothing is computed until [`eval`] or a read. The evaluator turns
//! nodes into calls on a [`Backend`], which sees only computed [`Tensor`]s.

mod array;
mod backend;
mod display;
mod dtype;
mod error;
mod eval;
mod fork;
mod graph;
mod host;
mod math;
mod operators;
mod primitive;
mod program;
mod scalar;
pub mod shape;
mod stream;
mod tensor;
mod trace;
mod views;

pub use array::Array;
pub use backend::{Backend, Buffer, Check, DeviceInfo, MemoryStats, Source, install};
pub use dtype::{Dtype, Element};
pub use error::{Error, ErrorKind, Result};
pub use eval::{Executor, Operand, async_eval, eval, set_interrupt_hook, synchronize};
pub use fork::fork_generation;
pub use graph::Node;
pub use half::{bf16, f16};
pub use math::{ArrayLike, binary, promote, select};
pub use num_complex::Complex32;
pub use primitive::*;
pub use program::{Instruction, Program, Register, Step};
pub use scalar::Scalar;
pub use shape::{Axes, Shape, Spec, Strides};
pub use stream::{Counters, Device, Stream, StreamGuard, with_stream};
pub use tensor::Tensor;
pub use trace::{Trace, unobserved};

/// Locks a mutex whose data stays valid if a holder panics, as all of this crate's do.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
