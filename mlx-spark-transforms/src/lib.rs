//! Differentiation and vectorisation of array functions.
//!
//! A transform runs a function once, walks the graph that it built, and applies one rule for each
//! primitive. Rules build ordinary arrays, so transforms nest in any order. Functions here take and
//! give flat lists of arrays; modules and the bindings flatten their trees first.

mod checkpoint;
mod custom;
mod differentiate;
mod graph;
mod jacobian;
mod rules;
mod tape;
mod vmap;

pub use checkpoint::checkpoint;
pub use custom::{CustomRules, JvpRule, VjpRule, VmapRule};
pub use differentiate::{grad, jvp, value_and_grad, vjp};
pub use graph::{Graph, Slot, Step};
pub use jacobian::{hessian, jacfwd, jacrev};
pub use vmap::vmap;
