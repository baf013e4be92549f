//! The devices that can be simulated, and the environment variables that steer a run.

use std::env;
use std::fs::File;
use std::io::Write;

use crate::fault::{Result, fault};

const GIB: u64 = 1 << 30;

/// What distinguishes one GPU from another.
#[derive(Clone, Copy)]
pub struct Profile {
    pub name: &'static str,
    /// The compute capability, as in `sm_121`.
    pub architecture: u32,
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    /// The most shared memory that a block can opt in to.
    pub shared_bytes: u32,
    pub l2_bytes: u32,
    /// Whether the GPU shares the host's memory.
    pub integrated: bool,
    pub memory_bytes: u64,
    /// Memory that the driver reports as used, though an allocation reclaims it.
    pub page_cache_bytes: u64,
}

const GB10: Profile = Profile {
    name: "NVIDIA GB10 (simulated)",
    architecture: 121,
    multiprocessors: 48,
    threads_per_multiprocessor: 1536,
    shared_bytes: 99 << 10,
    l2_bytes: 24 << 20,
    integrated: true,
    memory_bytes: 121 * GIB,
    page_cache_bytes: 0,
};

const H100: Profile = Profile {
    name: "NVIDIA H100 (simulated)",
    architecture: 90,
    multiprocessors: 132,
    threads_per_multiprocessor: 2048,
    shared_bytes: 227 << 10,
    l2_bytes: 50 << 20,
    integrated: false,
    memory_bytes: 79 * GIB,
    page_cache_bytes: 0,
};

impl Profile {
    /// The profile of this name, with `memory_bytes` in place of its own memory if given.
    pub fn named(name: &str, memory_bytes: Option<u64>) -> Result<Self> {
        let sized = |profile: Self| Self {
            memory_bytes: memory_bytes.unwrap_or(profile.memory_bytes),
            ..profile
        };
        match name {
            "gb10" => Ok(sized(GB10)),
            // As on a Spark that has read a model's files: 2 GiB of 121 are reported free.
            "gb10-cached" => {
                Ok(Self { page_cache_bytes: sized(GB10).memory_bytes / 121 * 119, ..sized(GB10) })
            }
            "h100" => Ok(sized(H100)),
            _ => {
                Err(fault!(NoDevice, "unknown device `{name}`: expected gb10, gb10-cached or h100"))
            }
        }
    }
}

/// The settings of one run.
pub struct Settings {
    pub profile: Profile,
    /// Run only this many blocks of each launch, and so check no read for unwritten memory.
    pub sampled_blocks: Option<u64>,
    /// The number of allocations that succeed before one is made to fail.
    pub failing_allocation: Option<u64>,
    /// Receives the name of each kernel when it is first launched.
    pub launched: Option<Log>,
    /// Receives the counts of each launch.
    pub counters: Option<Log>,
}

impl Settings {
    /// Reads the `MLX_SPARK_SIM_*` variables.
    pub fn from_environment() -> Result<Self> {
        Self::new(|name| env::var(format!("MLX_SPARK_SIM_{name}")).ok())
    }

    /// Reads each setting by the last part of its variable's name.
    pub fn new(setting: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let number = |name| {
            let parse = |text: String| {
                text.parse().map_err(|_| {
                    fault!(InvalidValue, "MLX_SPARK_SIM_{name} is `{text}`, not a whole number")
                })
            };
            setting(name).map(parse).transpose()
        };
        Ok(Self {
            profile: Profile::named(
                setting("DEVICE").as_deref().unwrap_or("gb10"),
                number("MEMORY")?,
            )?,
            sampled_blocks: number("BLOCKS")?,
            failing_allocation: number("FAIL_ALLOCATION")?,
            launched: setting("LAUNCHED").map(Log::open).transpose()?,
            counters: setting("COUNTERS").map(Log::open).transpose()?,
        })
    }
}

/// A file of lines that several processes may append to.
pub struct Log(File);

impl Log {
    fn open(path: String) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&path);
        file.map(Self).map_err(|error| fault!(InvalidValue, "cannot open {path}: {error}"))
    }

    /// Appends a line in one write, so that lines never interleave.
    pub fn append(&self, line: &str) -> Result {
        (&self.0)
            .write_all(format!("{line}\n").as_bytes())
            .map_err(|error| fault!(LaunchFailed, "cannot log: {error}"))
    }
}
