//! Language models and the command, on the device that `MLX_SPARK_DEVICE` names.

mod accounting;
mod cache;
mod command;
mod containers;
mod download;
mod fixture;
mod media_files;
mod reference;
mod sampling;
mod session;
mod speculation;
