//! Modules, kernels and launches.

use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Code, Out, in_context, put};
use crate::cubin::{self, Cubin};
use crate::exec::Launch;
use crate::fault::{ensure, fault};
use crate::memory::Place;
use crate::module::{Kernel, Module};
use crate::streams::Streams;

// Values of `CUfunction_attribute`.
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE_BYTES: u32 = 1;
const LOCAL_SIZE_BYTES: u32 = 3;
const NUM_REGS: u32 = 4;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<usize>, image: *const u8) -> Code {
    in_context("cuModuleLoadData", |device| {
        ensure!(!image.is_null(), InvalidValue, "the image is null");
        // SAFETY: the image is text with a terminator, or a cubin, whose header has zero bytes.
        let text = unsafe { CStr::from_ptr(image.cast()) };
        let image = if text.to_bytes().starts_with(cubin::MAGIC) {
            // SAFETY: the caller gives a whole cubin, which holds every range that its headers name.
            cubin::read(|offset, len| unsafe {
                std::slice::from_raw_parts(image.add(offset), len)
            })?
        } else {
            Cubin { ptx: text.to_string_lossy().into(), resources: Default::default() }
        };
        let loaded =
            Module::load(image, &device.machine.settings.profile, &mut device.machine.memory)?;
        put(module, device.objects.insert(loaded))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(handle: usize) -> Code {
    in_context("cuModuleUnload", |device| {
        device.advance(Streams::drain)?;
        let module = device.objects.get::<Module>(handle)?;
        module
            .globals
            .values()
            .try_for_each(|global| device.machine.memory.free(global.start, Place::Device))?;
        std::mem::take(&mut module.kernels)
            .into_values()
            .try_for_each(|kernel| device.objects.remove::<Arc<Kernel>>(kernel))?;
        device.objects.remove::<Module>(handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<usize>,
    handle: usize,
    name: *const c_char,
) -> Code {
    in_context("cuModuleGetFunction", |device| {
        // SAFETY: the caller gives a name with a terminator.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let module = device.objects.get::<Module>(handle)?;
        if let Some(&known) = module.kernels.get(&*name) {
            return put(function, known);
        }
        let kernel = Arc::new(module.kernel(&name)?);
        let kernel = device.objects.insert(kernel);
        device.objects.get::<Module>(handle)?.kernels.insert(name.into(), kernel);
        put(function, kernel)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: Out<u32>, attribute: u32, function: usize) -> Code {
    in_context("cuFuncGetAttribute", |device| {
        let kernel = device.objects.get::<Arc<Kernel>>(function)?;
        let found = match attribute {
            MAX_THREADS_PER_BLOCK => kernel.max_threads(),
            SHARED_SIZE_BYTES => kernel.static_shared_bytes,
            LOCAL_SIZE_BYTES => kernel.resources.local_bytes,
            NUM_REGS => kernel.resources.registers,
            MAX_DYNAMIC_SHARED_SIZE_BYTES => kernel.dynamic_shared_limit.load(Relaxed),
            _ => {
                return Err(fault!(
                    NotSupported,
                    "the simulator does not know function attribute {attribute}"
                ));
            }
        };
        put(value, found)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: usize, attribute: u32, bytes: u32) -> Code {
    in_context("cuFuncSetAttribute", |device| {
        ensure!(
            attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES,
            NotSupported,
            "the simulator cannot set function attribute {attribute}"
        );
        let kernel = device.objects.get::<Arc<Kernel>>(function)?;
        let room = device.machine.settings.profile.shared_bytes - kernel.static_shared_bytes;
        ensure!(
            bytes <= room,
            InvalidValue,
            "{} asks for {bytes} bytes of dynamic shared memory and {room} fit",
            kernel.name
        );
        kernel.dynamic_shared_limit.store(bytes, Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: usize,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared_bytes: u32,
    stream: usize,
    arguments: *const *const u8,
    extra: *const *const u8,
) -> Code {
    in_context("cuLaunchKernel", |device| {
        let kernel = device.objects.get::<Arc<Kernel>>(function)?.clone();
        let places = &kernel.program.parameters;
        ensure!(
            extra.is_null(),
            NotSupported,
            "the simulator takes arguments only through kernelParams"
        );
        ensure!(
            places.is_empty() || !arguments.is_null(),
            InvalidValue,
            "kernel {} needs arguments",
            kernel.name
        );
        let mut parameters = vec![0; places.last().map_or(0, |last| last.end)];
        for (index, place) in places.iter().enumerate() {
            // SAFETY: the caller gives a pointer to a value of each parameter's size.
            parameters[place.clone()].copy_from_slice(unsafe {
                std::slice::from_raw_parts(*arguments.add(index), place.len())
            });
        }
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let launch = Launch { kernel, grid, block, dynamic_shared_bytes, parameters };
        launch.check().map_err(|fault| fault.at(format_args!("kernel {}", launch.kernel.name)))?;
        if let Some(log) = &device.machine.settings.launched
            && !launch.kernel.launched.swap(true, Relaxed)
        {
            log.append(&launch.kernel.name)?;
        }
        device.submit(stream, move |machine| machine.run(&launch))
    })
}
