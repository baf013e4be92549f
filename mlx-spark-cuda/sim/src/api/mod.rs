//! The C entry points, under the names and with the layouts of CUDA 13.0.
//!
//! Each relies on its caller to pass what NVIDIA's header demands. An output is a nullable
//! reference, and a handle is a number that only means something to [`Objects`](crate::device::Objects).

#![allow(non_snake_case)]

mod context;
mod control;
mod cublaslt;
mod cufft;
mod cusolver;
mod launch;
mod memory;
mod stream;

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::device::Device;
use crate::fault::{Result, Status, ensure, fault};

/// A `CUresult`, or a vendor library's status.
type Code = u32;

/// Where a function puts a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Result {
    out.ok_or_else(|| fault!(InvalidValue, "an output pointer is null"))?.write(value);
    Ok(())
}

struct Driver {
    /// Present once `cuInit` has been called.
    device: Option<Device>,
    last_fault: String,
}

/// One lock serialises all calls, and work runs on the thread that waits for it.
static DRIVER: Mutex<Driver> = Mutex::new(Driver { device: None, last_fault: String::new() });

thread_local! {
    /// This thread's current context, or zero.
    static CONTEXT: Cell<usize> = const { Cell::new(0) };
}

fn driver() -> MutexGuard<'static, Driver> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a call, and explains a fault on standard error unless a correct program could meet it.
fn call(name: &str, body: impl FnOnce(&mut Driver) -> Result) -> Code {
    let mut driver = driver();
    let was_stuck = driver.device.as_ref().is_some_and(|device| device.sticky.is_some());
    let Err(fault) = body(&mut driver) else { return 0 };
    if !was_stuck && fault.status != Status::NotReady {
        driver.last_fault = format!("{name}: {}", fault.message);
        if fault.status != Status::OutOfMemory {
            eprintln!("simulated GPU: {}", driver.last_fault);
        }
    }
    fault.status as Code
}

/// Makes a call that needs `cuInit`.
fn with_device(name: &str, body: impl FnOnce(&mut Device) -> Result) -> Code {
    call(name, |driver| {
        body(
            driver
                .device
                .as_mut()
                .ok_or_else(|| fault!(NotInitialized, "cuInit has not been called"))?,
        )
    })
}

/// Makes a call that needs a current context in working order.
fn in_context(name: &str, body: impl FnOnce(&mut Device) -> Result) -> Code {
    with_device(name, |device| {
        ensure!(CONTEXT.get() != 0, InvalidContext, "this thread has no current context");
        device.sticky.clone().map_or_else(|| body(device), Err)
    })
}

/// The codes with which a vendor library reports each kind of fault.
struct Statuses {
    no_context: Code,
    invalid_handle: Code,
    invalid_value: Code,
    not_supported: Code,
    failed: Code,
}

impl Statuses {
    /// Makes a call of the library.
    fn call(&self, name: &str, body: impl FnOnce(&mut Device) -> Result) -> Code {
        let code = in_context(name, body);
        let translations = [
            (0, 0),
            (Status::NotInitialized as Code, self.no_context),
            (Status::InvalidContext as Code, self.no_context),
            (Status::InvalidHandle as Code, self.invalid_handle),
            (Status::InvalidValue as Code, self.invalid_value),
            (Status::NotSupported as Code, self.not_supported),
        ];
        translations.into_iter().find(|(from, _)| *from == code).map_or(self.failed, |(_, to)| to)
    }
}
