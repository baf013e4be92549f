//! Entry points of the simulator's own, with which tests steer it.

use std::ffi::{CStr, c_char};

use super::context::put_text;
use super::{Code, call, driver, with_device};
use crate::device::Device;
use crate::settings::Settings;

/// Discards the device with everything on it, and starts a new one. `settings` replaces the
/// environment, with lines such as `DEVICE=h100`.
#[unsafe(no_mangle)]
unsafe extern "C" fn simReset(settings: *const c_char) -> Code {
    call("simReset", |driver| {
        // SAFETY: the caller gives text with a terminator.
        let text = unsafe { CStr::from_ptr(settings) }.to_string_lossy();
        let setting = |name: &str| {
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.into()))
        };
        driver.device = Some(Device::new(Settings::new(setting)?));
        driver.last_fault.clear();
        Ok(())
    })
}

/// Lets `successes` allocations through and fails the next. A negative number fails none.
#[unsafe(no_mangle)]
extern "C" fn simFailAllocation(successes: i64) -> Code {
    with_device("simFailAllocation", |device| {
        device.machine.settings.failing_allocation = successes.try_into().ok();
        Ok(())
    })
}

/// Copies the explanation of the last fault into a buffer of `capacity` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn simLastFault(buffer: *mut c_char, capacity: usize) {
    // SAFETY: the caller gives the capacity of its buffer.
    unsafe { put_text(&driver().last_fault, buffer, capacity) };
}
