//! The array functions of MLX-Spark, under the names that MLX gives them.
//!
//! Each function checks its arguments, settles the result's shape and dtype, and returns a lazy
//! [`Array`](mlx_spark_array::Array) on the current stream. Parameters come in MLX's order, and
//! three kinds of them take several Rust types:
//!
//! | Parameter | Accepts |
//! |---|---|
//! | `impl Into<ArrayLike>` | an array, or a number that adapts to the array beside it |
//! | `impl Into<Axes>` | `..` for all axes, one axis, or an array or slice of axes |
//! | `impl Into<Option<_>>` | the value itself, or `None` |
//!
//! ```
//! use mlx_spark_ops as ops;
//! # mlx_spark_cpu::install();
//!
//! let x = ops::reshape(&ops::arange(0, 6, 1, None)?, &[2, -1])?;
//! let centred = ops::subtract(&x, ops::mean(&x, -1, true)?)?;
//! assert_eq!(ops::sum(&ops::square(&centred)?, .., false)?.item::<f32>()?, 4.0);
//! # Ok::<(), mlx_spark_array::Error>(())
//! ```

mod axes;
mod check;
mod compare;
mod conv;
mod create;
mod diagonals;
mod einsum;
mod elementwise;
pub mod fast;
pub mod fft;
mod hadamard;
pub mod index;
mod join;
pub mod linalg;
mod lookup;
mod prelude;
mod products;
mod quantization;
pub mod random;
mod reduce;
mod scan;
mod shape;
mod softmax;
mod sorting;
mod sparse_products;
mod windows;

pub use axes::Axes;
pub use compare::*;
pub use conv::*;
pub use create::*;
pub use diagonals::*;
pub use einsum::*;
pub use elementwise::*;
pub use hadamard::*;
pub use join::*;
pub use lookup::*;
pub use products::*;
pub use quantization::*;
pub use reduce::*;
pub use scan::*;
pub use shape::*;
pub use softmax::*;
pub use sorting::*;
pub use sparse_products::*;
pub use windows::*;
