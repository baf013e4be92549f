//! The one GPU of the process, started on first use.

use std::sync::{Arc, Mutex, OnceLock};

use mlx_spark_alloc::{Budget, Capacity, Pool};
use mlx_spark_array::{Result, Stream, bail, fork_generation};

use crate::jit::Kernels;
use crate::lock;
use crate::memory::{DeviceMemory, PinnedMemory};
use crate::ops::Plans;
use crate::queue::Queue;
use crate::vendor::driver::{self, Context, Device, Properties};

/// Streams beyond this many share CUDA streams, which orders more work but never less.
const QUEUES: usize = 16;
/// The shared memory of a GB10's block, which the kernels are sized for.
const SHARED_MEMORY_NEEDED: usize = 99 << 10;
const PINNED_CACHE_BYTES: usize = 128 << 20;

pub(crate) struct Gpu {
    pub properties: Properties,
    pub context: Context,
    pub memory: Arc<Pool<DeviceMemory>>,
    pub pinned: Arc<Pool<PinnedMemory>>,
    pub kernels: Kernels,
    pub plans: Plans,
    /// Copies to the host have a queue of their own, so that they never wait behind later work.
    pub downloads: Queue,
    queues: Vec<Queue>,
    generation: u32,
}

static GPU: OnceLock<Gpu> = OnceLock::new();

impl Gpu {
    /// The GPU, started if need be. A failure to start is not remembered.
    pub fn get() -> Result<&'static Self> {
        static STARTING: Mutex<()> = Mutex::new(());
        let Some(gpu) = GPU.get() else {
            let _starting = lock(&STARTING);
            return GPU.get().map_or_else(|| Self::start().map(|gpu| GPU.get_or_init(|| gpu)), Ok);
        };
        if gpu.generation != fork_generation() {
            bail!(
                Device,
                "gpu",
                "CUDA cannot be used in a process forked after its parent started the GPU; use the \
                 CPU here, or spawn the process instead"
            );
        }
        Ok(gpu)
    }

    /// The GPU, if this process has started it.
    pub fn started() -> Option<&'static Self> {
        GPU.get().filter(|gpu| gpu.generation == fork_generation())
    }

    fn start() -> Result<Self> {
        let device = Device::first()?;
        driver::version()?;
        let properties = device.properties()?;
        if properties.compute_capability < (8, 0)
            || properties.shared_memory_per_block < SHARED_MEMORY_NEEDED
        {
            bail!(
                Device,
                "gpu",
                "the {} is too old: the kernels need compute capability 8.0 and 99 KB of shared memory. \
                 Choose the CPU with `--device cpu` or MLX_SPARK_DEVICE=cpu",
                properties.name
            );
        }
        let kernels = Kernels::new(properties.compute_capability)?;
        let context = device.context()?;
        let total = properties.total_memory;
        let budget = if properties.shares_host_memory {
            // The driver counts the page cache as used there, so the host's own figures are used.
            Budget::host()
        } else {
            Budget::new(move || Capacity { total, available: context.free_memory().unwrap_or(0) })
        };
        let pinned = Pool::new(PinnedMemory(context), Budget::host());
        pinned.set_cache_limit(PINNED_CACHE_BYTES);
        Ok(Self {
            properties,
            context,
            memory: Pool::new(DeviceMemory(context), budget),
            pinned,
            kernels,
            plans: Plans::default(),
            downloads: Queue::new(context)?,
            queues: (0..QUEUES).map(|_| Queue::new(context)).collect::<Result<_>>()?,
            generation: fork_generation(),
        })
    }

    pub fn queue(&self, stream: Stream) -> &Queue {
        &self.queues[stream.index() % QUEUES]
    }
}
