//! The leaves of a module tree.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mlx_spark_array::Array;

use crate::module;

/// A cell that holds one of a model's arrays.
///
/// A clone is the same cell, so putting one in two layers ties their weights: the parameter is listed
/// once, under its first name, and gets the sum of both gradients.
#[derive(Clone)]
pub struct Param(Arc<Mutex<Cell>>);

struct Cell {
    value: Array,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Trainable,
    Frozen,
    Statistic,
}

module!(Param {});

impl Param {
    /// A trainable parameter.
    pub fn new(value: Array) -> Self {
        Self::with_role(value, Role::Trainable)
    }

    /// A parameter that starts frozen.
    pub fn frozen(value: Array) -> Self {
        Self::with_role(value, Role::Frozen)
    }

    /// A value that its layer updates, such as a running mean. It is never trainable.
    pub fn statistic(value: Array) -> Self {
        Self::with_role(value, Role::Statistic)
    }

    fn with_role(value: Array, role: Role) -> Self {
        Self(Arc::new(Mutex::new(Cell { value, role })))
    }

    fn cell(&self) -> MutexGuard<'_, Cell> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The current value.
    pub fn get(&self) -> Array {
        self.cell().value.clone()
    }

    /// Replaces the value, in every layer that shares this parameter.
    pub fn set(&self, value: Array) {
        self.cell().value = value;
    }

    /// Whether it gets a gradient. Integers, such as packed weights, never do.
    pub fn is_trainable(&self) -> bool {
        let cell = self.cell();
        cell.role == Role::Trainable && cell.value.dtype().is_inexact()
    }

    /// Whether it was made by [`Param::statistic`].
    pub fn is_statistic(&self) -> bool {
        self.cell().role == Role::Statistic
    }

    /// Freezes or unfreezes it. Gradients still pass through a frozen parameter's layer.
    pub fn set_trainable(&self, trainable: bool) {
        let mut cell = self.cell();
        if cell.role != Role::Statistic {
            cell.role = if trainable { Role::Trainable } else { Role::Frozen };
        }
    }

    /// A number that only the clones of this parameter share, while any of them lives.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl From<Array> for Param {
    fn from(value: Array) -> Self {
        Self::new(value)
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Param").field(&self.get()).finish()
    }
}

/// The value of a parameter that a layer may lack.
pub(crate) fn value(param: &Option<Param>) -> Option<Array> {
    param.as_ref().map(Param::get)
}

/// A field for a layer that behaves differently in training, which is how it starts.
/// [`ModuleExt::train`](crate::ModuleExt::train) sets it.
#[derive(Debug, Default)]
pub struct Mode {
    evaluating: AtomicBool,
}

module!(Mode {});

impl Mode {
    /// Whether the layer is training.
    pub fn is_training(&self) -> bool {
        !self.evaluating.load(Ordering::Relaxed)
    }

    pub(crate) fn set(&self, training: bool) {
        self.evaluating.store(!training, Ordering::Relaxed);
    }
}
