//! Kernels, compiled when they are first launched.

mod arguments;
#[cfg(test)]
pub(crate) mod audit;
mod cache;
mod launch;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use mlx_spark_array::Result;

pub(crate) use arguments::c_type;
pub use cache::kernel_cache_directory;
pub(crate) use launch::Launch;

use crate::lock;
use crate::vendor::driver::{Context, Function};
use crate::vendor::nvrtc;

/// Beyond this many, loaded kernels are dropped, to come back from the disk as they are needed.
const LOADED_LIMIT: usize = 8192;

macro_rules! sources {
    ($($name:literal),+ $(,)?) => { [$(($name, include_str!(concat!("../../kernels/", $name)))),+] };
}

static SOURCES: &[(&str, &str)] = &sources![
    "attention.cu",
    "complex.cuh",
    "conv.cu",
    "gated_delta.cu",
    "generate.cu",
    "index.cu",
    "linalg.cu",
    "map.cu",
    "matmul.cu",
    "quantize.cu",
    "reduce.cu",
    "rope.cu",
    "rows.cu",
    "scalar.cuh",
    "sort.cu",
    "tensor_core.cuh",
    "types.cuh",
    "weight_product.cu",
    "weights.cuh",
];

/// Everything that decides a kernel's code. Sizes, strides and constants are never part of it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Recipe {
    file: &'static str,
    name: &'static str,
    /// The statements of the entry point.
    body: String,
    /// The fields of its parameter.
    fields: String,
    block: Block,
}

/// What a kernel's blocks need.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Block {
    threads: usize,
    shared_bytes: usize,
    /// How many should fit on a multiprocessor, which caps their registers; 0 lets the compiler choose.
    resident: usize,
}

impl Recipe {
    fn entry(&self) -> String {
        format!("mlx_{}", self.name)
    }

    fn source(&self) -> String {
        let Self { file, body, fields, block: Block { threads, resident, .. }, .. } = self;
        format!(
            "constexpr int THREADS = {threads};\n#include \"{file}\"\nstruct Parameters {{ {fields} }};\n\
             extern \"C\" __global__ void __launch_bounds__(THREADS, {resident}) {}(const __grid_constant__ Parameters p) {{\n{body}\n}}\n",
            self.entry()
        )
    }

    fn compile(&self, options: &[String]) -> Result<(Vec<u8>, String)> {
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        nvrtc::compile(&format!("{}.cu", self.entry()), &self.source(), SOURCES, &options)
    }
}

fn options((major, minor): (u32, u32)) -> Vec<String> {
    // From Blackwell on, the `a` targets add the block-scaled instructions.
    let suffix = if major >= 10 { "a" } else { "" };
    // Without contraction, each operation rounds as on the CPU; kernels call `fma` where they mean it.
    // NVRTC's own cache would repeat ours, and starts the driver.
    // Line information costs nothing at run time, and names the source in a sanitizer's report.
    let fixed = [
        "--std=c++20",
        "--minimal",
        "--no-cache",
        "--fmad=false",
        "--generate-line-info",
        "--device-as-default-execution-space",
    ];
    fixed
        .map(String::from)
        .into_iter()
        .chain([format!("--gpu-architecture=sm_{major}{minor}{suffix}")])
        .collect()
}

/// The kernels that are loaded.
pub(crate) struct Kernels {
    options: Vec<String>,
    /// Covers the compiler, its options and the sources, so that a stale entry is never found.
    fingerprint: u64,
    loaded: Mutex<HashMap<Recipe, Arc<Function>>>,
}

impl Kernels {
    pub fn new(compute_capability: (u32, u32)) -> Result<Self> {
        let options = options(compute_capability);
        let fingerprint = cache::hash((nvrtc::version()?, &options, SOURCES));
        Ok(Self { options, fingerprint, loaded: Mutex::default() })
    }

    fn function(&self, context: Context, recipe: Recipe) -> Result<Arc<Function>> {
        if let Some(function) = lock(&self.loaded).get(&recipe) {
            return Ok(function.clone());
        }
        let cubin = self.cubin(&recipe)?;
        let Block { threads, shared_bytes, .. } = recipe.block;
        // SAFETY: the cubin is fresh from NVRTC, or has passed its checksum.
        let function = unsafe {
            Function::load(context, &cubin, &recipe.entry(), threads as u32, shared_bytes as u32)?
        };
        let mut loaded = lock(&self.loaded);
        if loaded.len() >= LOADED_LIMIT {
            loaded.clear();
        }
        Ok(loaded.entry(recipe).or_insert(Arc::new(function)).clone())
    }

    fn cubin(&self, recipe: &Recipe) -> Result<Vec<u8>> {
        let name =
            format!("{}-{:016x}", recipe.name, cache::hash((self.fingerprint, recipe.source())));
        let path = kernel_cache_directory().map(|directory| directory.join(name));
        if let Some(cubin) = path.as_deref().and_then(cache::read) {
            return Ok(cubin);
        }
        let (cubin, _) = recipe.compile(&self.options)?;
        if let Some(path) = path {
            // The cache only saves time.
            drop(cache::write(&path, &cubin));
        }
        Ok(cubin)
    }
}
