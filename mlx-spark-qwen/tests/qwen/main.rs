//! What needs no device. The models themselves are tested in `mlx-spark/tests/qwen`, on each.

mod config;
mod text;
