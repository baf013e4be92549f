//! Tests of the backend's own machinery. Its kernels are tested by the conformance suite.

mod math;
mod parallel;
