//! Loaded modules, their kernels, and the limits on a launch.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::cubin::{Cubin, Resources};
use crate::decode::decode;
use crate::exec::Launch;
use crate::exec::program::Program;
use crate::exec::registers::LANES;
use crate::fault::{Result, ensure, fault};
use crate::memory::{Memory, Place};
use crate::ptx::{self, Source, Space};
use crate::settings::Profile;

/// The shared memory that a block may use without opting in to more.
pub const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
pub const MAX_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const REGISTERS_PER_BLOCK: u32 = 65536;
const MAX_PARAMETER_BYTES: usize = 32764;

pub struct Module {
    pub text: Arc<str>,
    pub source: Source,
    /// The addresses of the global and constant variables.
    pub globals: HashMap<String, Range<u64>>,
    resources: HashMap<String, Resources>,
    /// The handle of each kernel that has been asked for.
    pub kernels: HashMap<String, usize>,
}

/// A line of PTX, counted from zero, with the few before it.
pub fn excerpt(text: &str, line: u32) -> String {
    let lines = text
        .lines()
        .enumerate()
        .take(line as usize + 1)
        .filter(|(_, text)| !text.trim().is_empty());
    let lines: Vec<String> =
        lines.map(|(index, text)| format!("  PTX line {}: {}", index + 1, text.trim())).collect();
    lines[lines.len().saturating_sub(3)..].join("\n")
}

impl Module {
    /// Loads a cubin, or PTX as a cubin without resources.
    pub fn load(image: Cubin, profile: &Profile, memory: &mut Memory) -> Result<Self> {
        let source = ptx::parse(&image.ptx)?;
        let is_binary = !image.resources.is_empty();
        let (target, device) = (&source.target, profile.architecture);
        ensure!(
            runs_on(target, is_binary, device),
            NoBinaryForGpu,
            "code for {target} does not run on sm_{device}"
        );
        let mut globals = HashMap::new();
        for variable in source.variables.iter().filter(|variable| variable.space != Space::Shared) {
            let len = variable.bytes.max(1) as usize;
            let address = memory.allocate(len, Place::Device);
            memory.write(address, len)?[..variable.initial.len()]
                .copy_from_slice(&variable.initial);
            globals.insert(variable.name.clone(), address..address + variable.bytes);
        }
        Ok(Self {
            text: image.ptx.into(),
            source,
            globals,
            resources: image.resources,
            kernels: HashMap::new(),
        })
    }

    /// Decodes a kernel, which is when an unknown instruction is rejected.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let function = self
            .source
            .functions
            .iter()
            .find(|function| function.is_kernel && function.name == name);
        let function =
            function.ok_or_else(|| fault!(NotFound, "the module has no kernel {name}"))?;
        let program =
            decode(self, function).map_err(|fault| fault.at(format_args!("kernel {name}")))?;
        let static_shared_bytes = program.shared.iter().map(|variable| variable.len() as u32).sum();
        ensure!(
            static_shared_bytes <= DEFAULT_SHARED_BYTES,
            InvalidPtx,
            "{name} has more than 48 KiB of static shared memory"
        );
        let parameter_bytes = program.parameters.last().map_or(0, |last| last.end);
        ensure!(
            parameter_bytes <= MAX_PARAMETER_BYTES,
            InvalidPtx,
            "{name} has {parameter_bytes} bytes of parameters"
        );
        Ok(Kernel {
            name: name.into(),
            text: self.text.clone(),
            program,
            resources: self.resources.get(name).copied().unwrap_or_default(),
            declared_threads: function.max_threads.unwrap_or(MAX_THREADS),
            required_block: function.required_block,
            static_shared_bytes,
            dynamic_shared_limit: AtomicU32::new(DEFAULT_SHARED_BYTES - static_shared_bytes),
            launched: AtomicBool::new(false),
        })
    }
}

/// Machine code runs within its major version, PTX on anything later, and an `a` target only on its own.
fn runs_on(target: &str, is_binary: bool, device: u32) -> bool {
    let Ok(version) = target.trim_start_matches("sm_").trim_end_matches(['a', 'f']).parse::<u32>()
    else {
        return false;
    };
    match target.as_bytes().last() {
        Some(b'a') => version == device,
        suffix => {
            version <= device
                && (version / 10 == device / 10 || !is_binary && suffix != Some(&b'f'))
        }
    }
}

pub struct Kernel {
    pub name: String,
    text: Arc<str>,
    pub program: Program,
    pub resources: Resources,
    declared_threads: u32,
    required_block: Option<[u32; 3]>,
    pub static_shared_bytes: u32,
    pub dynamic_shared_limit: AtomicU32,
    pub launched: AtomicBool,
}

impl Kernel {
    pub fn excerpt(&self, line: u32) -> String {
        excerpt(&self.text, line)
    }

    /// The threads whose registers fit a multiprocessor. Each quarter of it serves whole warps, eight registers at a time.
    pub fn resident_threads(&self) -> u32 {
        let per_warp = self.resources.registers.max(1).next_multiple_of(8) * LANES as u32;
        REGISTERS_PER_BLOCK / 4 / per_warp * 4 * LANES as u32
    }

    /// The largest block that can be launched.
    pub fn max_threads(&self) -> u32 {
        self.declared_threads.min(self.resident_threads())
    }
}

impl Launch {
    /// Checks a launch against the limits of the device and of its kernel.
    pub fn check(&self) -> Result {
        let Self { kernel, grid, block, dynamic_shared_bytes: shared, .. } = self;
        let fits = |shape: &[u32; 3], limits: [u32; 3]| {
            shape.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size))
        };
        ensure!(
            fits(grid, MAX_GRID),
            InvalidValue,
            "a grid of {grid:?} is empty or exceeds {MAX_GRID:?}"
        );
        ensure!(
            fits(block, MAX_BLOCK),
            InvalidValue,
            "a block of {block:?} is empty or exceeds {MAX_BLOCK:?}"
        );
        let (threads, declared, registers) =
            (self.threads(), kernel.declared_threads, kernel.resources.registers);
        ensure!(
            threads <= declared.into(),
            InvalidValue,
            "a block of {threads} threads exceeds {declared}"
        );
        ensure!(
            threads <= kernel.resident_threads().into(),
            OutOfResources,
            "{threads} threads of {registers} registers do not fit"
        );
        let required = kernel.required_block.unwrap_or(*block);
        ensure!(
            required == *block,
            InvalidValue,
            "a block of {block:?} is not the required {required:?}"
        );
        let limit = kernel.dynamic_shared_limit.load(Ordering::Relaxed);
        ensure!(
            *shared <= limit,
            InvalidValue,
            "{shared} bytes of dynamic shared memory exceed the kernel's limit of {limit}"
        );
        Ok(())
    }
}
