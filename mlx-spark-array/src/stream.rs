//! Devices, streams, and the choice of where new operations run.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, error, lock};

/// Where an operation runs. Arrays have no device: the evaluator moves their data as needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Device {
    /// The host's cores.
    Cpu,
    /// The CUDA device.
    Gpu,
}

static DEFAULT_IS_GPU: AtomicBool = AtomicBool::new(false);

impl Device {
    /// The device on which this thread's new operations run.
    #[inline]
    pub fn current() -> Self {
        let fallback = || if DEFAULT_IS_GPU.load(Relaxed) { Self::Gpu } else { Self::Cpu };
        SCOPE.get().device.unwrap_or_else(fallback)
    }

    /// Makes this the default device: of every thread, or, inside [`Stream::enter`], of that scope.
    pub fn set_default(self) -> Result<()> {
        self.backend()?;
        match SCOPE.get() {
            Scope { device: None, .. } => DEFAULT_IS_GPU.store(self == Self::Gpu, Relaxed),
            scope => SCOPE.set(Scope { device: Some(self), ..scope }),
        }
        Ok(())
    }

    /// The stream on which this thread's new operations for the device run.
    #[inline]
    pub fn default_stream(self) -> Stream {
        SCOPE.get().streams[self as usize]
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Cpu { "cpu" } else { "gpu" })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            _ => Err(error!(Value, "device", "unknown device {name:?}; use cpu or gpu")),
        }
    }
}

/// What the evaluator has done on a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Calls of a backend's kernels; a fused elementwise program is one.
    pub kernels: u64,
    /// Bytes copied because an array to be updated in place was still in use elsewhere.
    pub copied_bytes: u64,
    /// Moves of an array from one device to the other.
    pub transfers: u64,
    /// The bytes of those moves.
    pub transferred_bytes: u64,
    /// Fast operations that were built from their composed definition.
    pub composed_fast_ops: u64,
}

pub(crate) struct StreamState {
    device: Device,
    index: usize,
    pub kernels: AtomicU64,
    pub copied_bytes: AtomicU64,
    pub transfers: AtomicU64,
    pub transferred_bytes: AtomicU64,
    composed_fast_ops: AtomicU64,
}

impl StreamState {
    const fn new(device: Device, index: usize) -> Self {
        Self {
            device,
            index,
            kernels: AtomicU64::new(0),
            copied_bytes: AtomicU64::new(0),
            transfers: AtomicU64::new(0),
            transferred_bytes: AtomicU64::new(0),
            composed_fast_ops: AtomicU64::new(0),
        }
    }
}

/// An ordered queue of work on one device. Any thread may use it, and it lasts as long as the
/// process.
#[derive(Clone, Copy)]
pub struct Stream(pub(crate) &'static StreamState);

static CPU_STREAM: StreamState = StreamState::new(Device::Cpu, 0);
static GPU_STREAM: StreamState = StreamState::new(Device::Gpu, 1);
const FIRST_STREAMS: [Stream; 2] = [Stream(&CPU_STREAM), Stream(&GPU_STREAM)];
static LATER_STREAMS: Mutex<Vec<Stream>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
struct Scope {
    device: Option<Device>,
    streams: [Stream; 2],
}

thread_local! {
    static SCOPE: Cell<Scope> = const { Cell::new(Scope { device: None, streams: FIRST_STREAMS }) };
}

impl Stream {
    /// A new stream on `device`.
    pub fn new(device: Device) -> Result<Self> {
        device.backend()?;
        let mut later = lock(&LATER_STREAMS);
        let stream =
            Self(Box::leak(Box::new(StreamState::new(device, FIRST_STREAMS.len() + later.len()))));
        later.push(stream);
        Ok(stream)
    }

    /// The stream on which this thread's new operations run.
    #[inline]
    pub fn current() -> Self {
        Device::current().default_stream()
    }

    /// Every stream so far, in order of [`Stream::index`].
    pub fn all() -> Vec<Self> {
        [&FIRST_STREAMS[..], &lock(&LATER_STREAMS)].concat()
    }

    /// The stream's device.
    #[inline]
    pub fn device(self) -> Device {
        self.0.device
    }

    /// A small number that no other stream, on either device, has.
    #[inline]
    pub fn index(self) -> usize {
        self.0.index
    }

    /// Makes this the stream that this thread uses for its device.
    pub fn set_default(self) {
        let mut scope = SCOPE.get();
        scope.streams[self.device() as usize] = self;
        SCOPE.set(scope);
    }

    /// Runs this thread's new operations on this stream until the guard is dropped.
    #[inline]
    pub fn enter(self) -> StreamGuard {
        let outer = SCOPE.get();
        SCOPE.set(Scope { device: Some(self.device()), ..outer });
        self.set_default();
        StreamGuard { outer, same_thread: PhantomData }
    }

    /// What has been done on this stream since it was made.
    pub fn counters(self) -> Counters {
        Counters {
            kernels: self.0.kernels.load(Relaxed),
            copied_bytes: self.0.copied_bytes.load(Relaxed),
            transfers: self.0.transfers.load(Relaxed),
            transferred_bytes: self.0.transferred_bytes.load(Relaxed),
            composed_fast_ops: self.0.composed_fast_ops.load(Relaxed),
        }
    }

    /// Records that a fast operation was built from its definition.
    pub fn count_composed_fast_op(self) {
        self.0.composed_fast_ops.fetch_add(1, Relaxed);
    }
}

/// Restores the thread's earlier device and streams when dropped.
#[must_use = "the stream is left as soon as the guard is dropped"]
pub struct StreamGuard {
    outer: Scope,
    same_thread: PhantomData<*const ()>,
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        SCOPE.set(self.outer);
    }
}

/// Calls `build` with its new operations on `stream`, or on a device's default stream.
pub fn with_stream<T>(stream: impl Into<Stream>, build: impl FnOnce() -> T) -> T {
    let _guard = stream.into().enter();
    build()
}

impl From<Device> for Stream {
    fn from(device: Device) -> Self {
        device.default_stream()
    }
}

impl PartialEq for Stream {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Stream {}

impl std::hash::Hash for Stream {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.index().hash(state);
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({}, {})", self.device(), self.index())
    }
}
