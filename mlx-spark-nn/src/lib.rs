//! Neural network modules and losses.
