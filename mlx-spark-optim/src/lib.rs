//! Optimizers, learning-rate schedules and training checkpoints.
//!
//! An optimization method is a [`Rule`]: a step on one tensor and its state. [`Optimizer`] applies
//! one to a whole module; the Python optimizers call the same [`step`].

mod checkpoint;
mod clip;
mod optimizer;
mod rule;
mod rules;
pub mod schedules;

pub use checkpoint::{Checkpoint, Identity, Progress};
pub use clip::{clip_factor, clip_grad_norm, global_norm, scale_gradient};
pub use optimizer::Optimizer;
pub use rule::{Clock, Rule, State, initial_state, step};
pub use rules::*;
pub use schedules::Schedule;
