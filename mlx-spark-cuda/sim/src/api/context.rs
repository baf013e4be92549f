//! Starting the driver, describing the device, and its primary context.

use std::ffi::c_char;

use super::{CONTEXT, Code, Out, call, in_context, put, with_device};
use crate::device::Device;
use crate::exec::registers::{LANES, cpu_is_supported};
use crate::fault::{Result, Status, describe, ensure, fault};
use crate::module::{DEFAULT_SHARED_BYTES, MAX_BLOCK, MAX_GRID, MAX_THREADS, REGISTERS_PER_BLOCK};
use crate::settings::{Profile, Settings};
use crate::streams::Streams;

const PRIMARY_CONTEXT: usize = 0xc0;

/// Copies as much of `text` as fits, with a terminator.
///
/// # Safety
/// `buffer` has room for `capacity` bytes.
pub(super) unsafe fn put_text(text: &str, buffer: *mut c_char, capacity: usize) {
    let bytes = text.bytes().take(capacity.saturating_sub(1)).chain([0]).take(capacity);
    // SAFETY: at most `capacity` bytes are written.
    bytes.enumerate().for_each(|(index, byte)| unsafe { buffer.add(index).write(byte as c_char) });
}

fn describing(name: &str, ordinal: i32, body: impl FnOnce(&Profile) -> Result) -> Code {
    with_device(name, |device| {
        ensure!(ordinal == 0, InvalidDevice, "there is no device {ordinal}");
        body(&device.machine.settings.profile)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Code {
    call("cuInit", |driver| {
        ensure!(flags == 0, InvalidValue, "the flags must be zero");
        ensure!(cpu_is_supported(), NoDevice, "the simulator needs a CPU with AVX2, FMA and BMI2");
        if driver.device.is_none() {
            driver.device = Some(Device::new(Settings::from_environment()?));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<i32>) -> Code {
    call("cuDriverGetVersion", |_| put(version, 13000))
}

fn error_text(code: Code, which: usize, text: Out<*const c_char>) -> Code {
    let found = describe(code).map(|texts| texts[which].as_ptr());
    if put(text, found.unwrap_or_default()).is_ok() && found.is_some() {
        0
    } else {
        Status::InvalidValue as Code
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: Code, name: Out<*const c_char>) -> Code {
    error_text(code, 0, name)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: Code, description: Out<*const c_char>) -> Code {
    error_text(code, 1, description)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Code {
    with_device("cuDeviceGetCount", |_| put(count, 1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> Code {
    describing("cuDeviceGet", ordinal, |_| put(device, ordinal))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) -> Code {
    describing("cuDeviceGetName", device, |profile| {
        ensure!(!name.is_null() && capacity > 0, InvalidValue, "the name has no room");
        // SAFETY: the caller gives the capacity of its buffer.
        unsafe { put_text(profile.name, name, capacity as usize) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Code {
    describing("cuDeviceTotalMem", device, |profile| put(bytes, profile.memory_bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) -> Code {
    describing("cuDeviceGetAttribute", device, |profile| {
        put(value, device_attribute(profile, attribute)?)
    })
}

/// The value of a `CUdevice_attribute`.
fn device_attribute(profile: &Profile, attribute: u32) -> Result<u32> {
    Ok(match attribute {
        1 => MAX_THREADS,
        2..=4 => MAX_BLOCK[attribute as usize - 2],
        5..=7 => MAX_GRID[attribute as usize - 5],
        8 => DEFAULT_SHARED_BYTES,
        10 => LANES as u32,
        12 | 82 => REGISTERS_PER_BLOCK,
        16 => profile.multiprocessors,
        18 => profile.integrated.into(),
        // Mapping host memory, and unified addressing.
        19 | 41 => 1,
        38 => profile.l2_bytes,
        39 => profile.threads_per_multiprocessor,
        75 => profile.architecture / 10,
        76 => profile.architecture % 10,
        // A multiprocessor's shared memory includes 1 KiB that the system keeps from each block.
        81 => profile.shared_bytes + 1024,
        97 => profile.shared_bytes,
        _ => {
            return Err(fault!(
                NotSupported,
                "the simulator does not know device attribute {attribute}"
            ));
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: i32) -> Code {
    describing("cuDevicePrimaryCtxRetain", device, |_| put(context, PRIMARY_CONTEXT))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> Code {
    with_device("cuCtxSetCurrent", |_| {
        ensure!(
            [0, PRIMARY_CONTEXT].contains(&context),
            InvalidContext,
            "{context:#x} is not a context"
        );
        CONTEXT.set(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<usize>) -> Code {
    with_device("cuCtxGetCurrent", |_| put(context, CONTEXT.get()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Code {
    in_context("cuCtxSynchronize", |device| device.advance(Streams::drain))
}
