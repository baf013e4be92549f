//! The state of the simulated device and its one context.

use std::any::{Any, type_name};
use std::collections::HashMap;

use std::sync::Arc;

use crate::exec::{Counters, Launch, Multiprocessor, json_members};
use crate::fault::{Fault, Result, ensure, fault};
use crate::memory::{Memory, Place};
use crate::settings::Settings;
use crate::streams::{Mark, Streams};

/// What work on a stream can touch.
pub struct Machine {
    pub settings: Settings,
    pub memory: Memory,
    multiprocessor: Multiprocessor,
}

impl Machine {
    pub fn run(&mut self, launch: &Launch) -> Result {
        let blocks = launch.blocks().min(self.settings.sampled_blocks.unwrap_or(u64::MAX));
        let counters = self.settings.counters.as_ref().map(|_| Counters::default());
        let counters = self.multiprocessor.run(launch, blocks, &mut self.memory, counters)?;
        let (Some(log), Some(counters)) = (&self.settings.counters, counters) else {
            return Ok(());
        };
        let kernel = &launch.kernel;
        let shape = [
            ("blocks", launch.blocks()),
            ("blocks_run", blocks),
            ("threads", launch.threads()),
            ("registers", kernel.resources.registers.into()),
            ("local_bytes", kernel.resources.local_bytes.into()),
            ("shared_bytes", (kernel.static_shared_bytes + launch.dynamic_shared_bytes).into()),
        ];
        let (name, shape, counts) = (&kernel.name, json_members(shape), counters.to_json());
        log.append(&format!(r#"{{"version":1,"kernel":"{name}",{shape},{counts}}}"#))
    }
}

/// The objects behind handles. A handle is never used twice, so a stale one is always refused.
#[derive(Default)]
pub struct Objects {
    live: HashMap<usize, Box<dyn Any + Send>>,
    issued: usize,
}

impl Objects {
    /// A handle with no object. It is above the small numbers that name special streams.
    pub fn handle(&mut self) -> usize {
        self.issued += 1;
        self.issued + 0x100
    }

    pub fn insert(&mut self, object: impl Any + Send) -> usize {
        let handle = self.handle();
        self.live.insert(handle, Box::new(object));
        handle
    }

    pub fn get<T: Any>(&mut self, handle: usize) -> Result<&mut T> {
        self.live.get_mut(&handle).and_then(|object| object.downcast_mut()).ok_or_else(|| {
            let kind =
                type_name::<T>().rsplit("::").next().unwrap_or_default().trim_end_matches('>');
            fault!(InvalidHandle, "{handle:#x} is not a live {kind}")
        })
    }

    pub fn remove<T: Any>(&mut self, handle: usize) -> Result {
        self.get::<T>(handle)?;
        self.live.remove(&handle);
        Ok(())
    }
}

pub struct Device {
    pub machine: Machine,
    pub streams: Streams,
    pub objects: Objects,
    /// A fault in work that ran. As on hardware, every later call reports it.
    pub sticky: Option<Fault>,
}

impl Device {
    pub fn new(settings: Settings) -> Self {
        let memory = Memory::new(settings.sampled_blocks.is_none());
        let machine = Machine { settings, memory, multiprocessor: Multiprocessor::default() };
        Self { machine, streams: Streams::new(), objects: Objects::default(), sticky: None }
    }

    /// The memory that could still be allocated on the device, by reclaiming the page cache if need be.
    pub fn available_bytes(&self) -> u64 {
        let Machine { settings: Settings { profile, .. }, memory, .. } = &self.machine;
        let pinned = if profile.integrated { memory.used(Place::PinnedHost) } else { 0 };
        profile.memory_bytes.saturating_sub(memory.used(Place::Device) + pinned)
    }

    pub fn allocate(&mut self, len: usize, place: Place) -> Result<u64> {
        ensure!(len > 0, InvalidValue, "an allocation cannot be empty");
        let countdown = self.machine.settings.failing_allocation;
        self.machine.settings.failing_allocation = countdown.and_then(|left| left.checked_sub(1));
        ensure!(countdown != Some(0), OutOfMemory, "this allocation was made to fail");
        let profile = &self.machine.settings.profile;
        let available = if place == Place::Device || profile.integrated {
            self.available_bytes()
        } else {
            profile.memory_bytes
        };
        ensure!(
            len as u64 <= available,
            OutOfMemory,
            "{len} bytes were asked for and {available} are available"
        );
        Ok(self.machine.memory.allocate(len, place))
    }

    pub fn submit(
        &mut self,
        stream: usize,
        work: impl Fn(&mut Machine) -> Result + Send + Sync + 'static,
    ) -> Result {
        self.streams.submit(stream, Arc::new(work))
    }

    /// Queues a vendor library's computation, which ruins its workspace. Sampling skips the arithmetic.
    pub fn submit_library(
        &mut self,
        name: &'static str,
        stream: usize,
        (workspace, bytes): (u64, usize),
        compute: impl Fn(&mut Memory) -> Result + Send + Sync + 'static,
    ) -> Result {
        let work = move |machine: &mut Machine| {
            if bytes > 0 {
                machine.memory.write(workspace, bytes)?.fill(u8::MAX);
            }
            if machine.settings.sampled_blocks.is_some() {
                Ok(())
            } else {
                compute(&mut machine.memory)
            }
        };
        self.submit(stream, move |machine| work(machine).map_err(|fault| fault.at(name)))
    }

    /// Runs pending work in the way that `progress` chooses, and remembers a fault in it.
    pub fn advance(
        &mut self,
        progress: impl FnOnce(&mut Streams, &mut Machine) -> Result,
    ) -> Result {
        use crate::fault::Status::{CaptureUnsupported, NotReady};
        let outcome = progress(&mut self.streams, &mut self.machine);
        self.sticky = outcome
            .clone()
            .err()
            .filter(|fault| ![NotReady, CaptureUnsupported].contains(&fault.status));
        outcome
    }

    pub fn reach(&mut self, mark: Mark) -> Result {
        self.advance(|streams, machine| streams.reach(mark, machine))
    }

    pub fn synchronize(&mut self, stream: usize) -> Result {
        let end = self.streams.mark(stream)?;
        self.reach(end)
    }
}
