//! A simulated NVIDIA GPU for tests: a PTX interpreter behind stand-ins for the CUDA driver and
//! the vendor libraries.
//!
//! The crate is a C library that `cargo xtask sim` puts where the dynamic loader looks for
//! `libcuda.so`. It is stricter than hardware, and it rejects what it does not know.
//! `docs/simulator.md` lists its checks, settings and blind spots.
//!
//! A call enters through `api`, changes the `device`, and leaves work on its `streams`. A kernel is
//! parsed by `ptx`, turned into operations on whole warps by `decode`, and run by `exec`.

mod api;
mod cubin;
mod decode;
mod device;
mod exec;
mod fault;
mod float;
mod memory;
mod module;
mod ptx;
mod settings;
mod streams;
mod vendor;
