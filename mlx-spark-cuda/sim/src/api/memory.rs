//! Allocations and copies.
//!
//! An asynchronous copy touches pinned host memory when it runs, which may be much later. It reads
//! pageable memory at once, and a copy to pageable memory returns only when it is done.

use super::{Code, Out, in_context, put};
use crate::device::Device;
use crate::fault::{Fault, Result, Status, ensure};
use crate::memory::Place;
use crate::streams::Streams;

/// The portable, device-map and write-combined flags of `cuMemHostAlloc`.
const HOST_FLAGS: u32 = 0b111;

impl Device {
    /// Checks that a range lies in one allocation of `place`, as the driver does before it queues a copy.
    pub(super) fn check_range(&mut self, address: u64, len: usize, place: Place) -> Result {
        let (allocation, _) = self
            .machine
            .memory
            .find(address, len)
            .map_err(|fault| Fault { status: Status::InvalidValue, ..fault })?;
        ensure!(allocation.place == place, InvalidValue, "{address:#x} is not {place:?} memory");
        Ok(())
    }

    fn is_pinned(&self, host: *const u8) -> bool {
        self.machine.memory.place(host as u64) == Some(Place::PinnedHost)
    }

    fn copy(&mut self, to: (u64, Place), from: (u64, Place), len: usize, stream: usize) -> Result {
        self.check_range(to.0, len, to.1)?;
        self.check_range(from.0, len, from.1)?;
        self.submit(stream, move |machine| machine.memory.copy(to.0, from.0, len))
    }

    /// Freeing waits for all work, as the driver's does.
    fn free(&mut self, address: u64, place: Place) -> Result {
        self.advance(Streams::drain)?;
        self.machine.memory.free(address, place)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Code {
    in_context("cuMemGetInfo", |device| {
        let profile = device.machine.settings.profile;
        put(free, device.available_bytes().saturating_sub(profile.page_cache_bytes))?;
        put(total, profile.memory_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, len: usize) -> Code {
    in_context("cuMemAlloc", |device| put(address, device.allocate(len, Place::Device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Code {
    in_context("cuMemFree", |device| device.free(address, Place::Device))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, len: usize, flags: u32) -> Code {
    in_context("cuMemHostAlloc", |device| {
        ensure!(flags & !HOST_FLAGS == 0, InvalidValue, "unknown flags {flags:#x}");
        put(address, device.allocate(len, Place::PinnedHost)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Code {
    in_context("cuMemFreeHost", |device| device.free(address, Place::PinnedHost))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(address: Out<u64>, host: u64, flags: u32) -> Code {
    in_context("cuMemHostGetDevicePointer", |device| {
        ensure!(flags == 0, InvalidValue, "the flags must be zero");
        device.check_range(host, 1, Place::PinnedHost)?;
        put(address, host)
    })
}

/// Makes a call that moves `len` bytes, which does nothing at all if there are none.
fn moving(name: &str, len: usize, body: impl FnOnce(&mut Device) -> Result) -> Code {
    in_context(name, |device| if len == 0 { Ok(()) } else { body(device) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    len: usize,
    stream: usize,
) -> Code {
    moving("cuMemcpyHtoDAsync", len, |device| {
        if device.is_pinned(from) {
            return device.copy((to, Place::Device), (from as u64, Place::PinnedHost), len, stream);
        }
        device.check_range(to, len, Place::Device)?;
        // SAFETY: the caller gives `len` readable bytes.
        let staged = unsafe { std::slice::from_raw_parts(from, len) }.to_vec();
        device.submit(stream, move |machine| {
            machine.memory.write(to, len).map(|bytes| bytes.copy_from_slice(&staged))
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    len: usize,
    stream: usize,
) -> Code {
    moving("cuMemcpyDtoHAsync", len, |device| {
        if device.is_pinned(to) {
            return device.copy((to as u64, Place::PinnedHost), (from, Place::Device), len, stream);
        }
        device.check_range(from, len, Place::Device)?;
        device.synchronize(stream)?;
        let bytes = device.machine.memory.snapshot(from, len)?;
        // SAFETY: the caller gives room for `len` bytes.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), len) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: usize) -> Code {
    moving("cuMemcpyDtoDAsync", len, |device| {
        device.copy((to, Place::Device), (from, Place::Device), len, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, value: u8, len: usize, stream: usize) -> Code {
    moving("cuMemsetD8Async", len, |device| {
        device.check_range(to, len, Place::Device)?;
        device.submit(stream, move |machine| {
            machine.memory.write(to, len).map(|bytes| bytes.fill(value))
        })
    })
}
