//! Tracing, fusion and replay of array functions.
//!
//! [`compile`] runs a function once on placeholders, simplifies the graph, joins its elementwise
//! steps into programs and fixes when each buffer is released. Later calls with the same shapes and
//! dtypes add a single node to the lazy graph, which replays that [`Plan`]. Results are the eager
//! ones bit for bit. [`Exported`] keeps traced functions in a file.

mod cache;
mod export;
mod fuse;
mod plan;
mod simplify;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mlx_spark_array::{Array, Result};

pub use cache::{Cache, Statistics};
pub use export::{Exported, ExportedTrace, Imported};
pub use plan::Plan;

static ENABLED: AtomicBool = AtomicBool::new(true);

/// Switches compilation on or off for the process. While it is off, compiled functions run as
/// written, and may evaluate or print their arrays.
pub fn set_enabled(enabled: bool) {
    ENABLED.store(enabled, Relaxed);
}

/// Whether compilation is on.
pub fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}

/// A function and its plans.
pub struct Compiled<F> {
    function: F,
    cache: Cache<(), ()>,
}

/// Compiles `function`, for each combination of shapes and dtypes that it is called with.
///
/// The function's own code runs only while it is traced. Arrays that it closes over are constants
/// from then on, so whatever changes must be an argument. The random state advances as it would
/// without compilation.
pub fn compile<F: Fn(&[Array]) -> Result<Vec<Array>>>(function: F) -> Compiled<F> {
    Compiled { function, cache: Cache::new(false) }
}

/// As [`compile`], but one trace serves arguments of any size, as long as nothing read a size while
/// it was made. A function that does read sizes is traced again, and so stays right.
pub fn compile_shapeless<F: Fn(&[Array]) -> Result<Vec<Array>>>(function: F) -> Compiled<F> {
    Compiled { function, cache: Cache::new(true) }
}

impl<F: Fn(&[Array]) -> Result<Vec<Array>>> Compiled<F> {
    /// The function's outputs, as lazy arrays.
    pub fn call(&self, arguments: &[Array]) -> Result<Vec<Array>> {
        Ok(self.cache.call((), arguments, |arguments| Ok(((self.function)(arguments)?, ())))?.0)
    }

    /// The plan for arguments like these. Its `Display` lists the steps.
    pub fn plan(&self, arguments: &[Array]) -> Result<Arc<Plan>> {
        self.cache.plan((), arguments, |arguments| Ok(((self.function)(arguments)?, ())))
    }

    /// How the function's cache has been used.
    pub fn statistics(&self) -> Statistics {
        self.cache.statistics()
    }
}
