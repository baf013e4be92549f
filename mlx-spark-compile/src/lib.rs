//! Tracing, fusion and replay of array functions.
