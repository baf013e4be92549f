//! Lazy arrays, their primitives and the evaluator.
