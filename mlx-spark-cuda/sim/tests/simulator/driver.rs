//! The driver's limits, its memory, and the order in which streams run.

use std::ffi::CStr;
use std::ptr::null_mut;

use crate::gpu::CUresult::{self, *};
use crate::gpu::sys::CUdevice_attribute::*;
use crate::gpu::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use crate::gpu::{Gpu, Launch, compile, control, fails, fetch, ffi, ok, sys};

const GIB: usize = 1 << 30;
const INCREMENT: &str = "KERNEL k(int* p) { atomicAdd(p, threadIdx.x == 0); }";

fn stream() -> sys::CUstream {
    fetch(|out| ffi!(sys::cuStreamCreate(out, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)))
}

fn record(stream: sys::CUstream) -> sys::CUevent {
    let event = fetch(|out| {
        ffi!(sys::cuEventCreate(out, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))
    });
    ok(ffi!(sys::cuEventRecord(event, stream)));
    event
}

fn try_allocate(bytes: usize) -> CUresult {
    ffi!(sys::cuMemAlloc_v2(&mut 0, bytes))
}

#[test]
fn devices_say_what_they_are() {
    let attributes = [
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        CU_DEVICE_ATTRIBUTE_INTEGRATED,
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
    ];
    for (settings, name, values) in [
        ("", c"NVIDIA GB10 (simulated)", [12, 1, 48, 101_376, 1, 24 << 20, 65535]),
        ("DEVICE=h100", c"NVIDIA H100 (simulated)", [9, 0, 132, 232_448, 0, 50 << 20, 65535]),
    ] {
        let (_gpu, mut text) = (Gpu::with(settings), [1u8; 64]);
        ok(ffi!(sys::cuDeviceGetName(text.as_mut_ptr().cast(), 64, 0)));
        assert_eq!(CStr::from_bytes_until_nul(&text).unwrap(), name);
        assert_eq!(
            attributes
                .map(|attribute| fetch(|out| ffi!(sys::cuDeviceGetAttribute(out, attribute, 0)))),
            values
        );
    }
}

#[test]
fn machine_code_runs_only_on_its_architecture() {
    let (gpu, cubin) = (Gpu::new(), compile(INCREMENT, "sm_90"));
    fails(
        gpu.load(&cubin, "k").err().unwrap(),
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        "sm_90 does not run on sm_121",
    );
    drop(gpu);
    assert!(Gpu::with("DEVICE=h100").load(&cubin, "k").is_ok());
}

#[test]
fn launches_keep_to_the_limits() {
    let gpu = Gpu::new();
    let (kernel, arguments) = (gpu.kernel(INCREMENT), [gpu.upload(&[0i32])]);
    for (launch, words) in [
        (kernel.sized(0, 32), "a grid of [0, 1, 1]"),
        (Launch { grid: [1, 65536, 1], ..kernel }, "a grid of"),
        (Launch { block: [64, 32, 1], ..kernel }, "2048 threads"),
        (Launch { shared: 49_153, ..kernel }, "limit of 49152"),
    ] {
        fails(launch.start(&arguments), CUDA_ERROR_INVALID_VALUE, words);
    }
    let opt_in = |bytes| {
        ffi!(sys::cuFuncSetAttribute(
            kernel.function,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            bytes
        ))
    };
    fails(opt_in(101_377), CUDA_ERROR_INVALID_VALUE, "101376 fit");
    ok(opt_in(101_376));
    ok(Launch { shared: 101_376, ..kernel }.run(&arguments));
    assert_eq!(gpu.download::<i32>(arguments[0], 1), [1]);

    let greedy = gpu.kernel(
        "KERNEL k(volatile int* p) { int r[100];
        _Pragma(\"unroll\") for (int i = 0; i < 100; i++) r[i] = *p;
        _Pragma(\"unroll\") for (int i = 0; i < 100; i++) *p = r[i]; }",
    );
    fails(
        greedy.sized(1, 1024).start(&arguments),
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
        "registers do not fit",
    );
    ok(greedy.sized(1, 256).run(&arguments));
}

#[test]
fn calls_need_a_context_and_live_handles() {
    let gpu = Gpu::new();
    fails(
        std::thread::spawn(|| try_allocate(4)).join().unwrap(),
        CUDA_ERROR_INVALID_CONTEXT,
        "no current context",
    );
    let (event, address) = (record(stream()), gpu.allocate(16));
    ok(ffi!(sys::cuEventDestroy_v2(event)));
    fails(ffi!(sys::cuEventSynchronize(event)), CUDA_ERROR_INVALID_HANDLE, "not a live Event");
    fails(
        ffi!(sys::cuMemsetD8Async(address, 0, 17, null_mut())),
        CUDA_ERROR_INVALID_VALUE,
        "out of bounds",
    );
    ok(ffi!(sys::cuMemFree_v2(address)));
    fails(ffi!(sys::cuMemFree_v2(address)), CUDA_ERROR_INVALID_VALUE, "does not start a live");
}

#[test]
fn the_page_cache_is_reported_as_used_but_gives_way() {
    let (gpu, mut free) = (Gpu::with("DEVICE=gb10-cached"), 0);
    assert_eq!(
        (fetch(|total| ffi!(sys::cuMemGetInfo_v2(&mut free, total))), free),
        (121 * GIB, 2 * GIB)
    );
    let weights = gpu.allocate(100 * GIB);
    fails(try_allocate(22 * GIB), CUDA_ERROR_OUT_OF_MEMORY, "are available");
    ok(ffi!(sys::cuMemFree_v2(weights)));
    ok(try_allocate(22 * GIB));
}

#[test]
fn pinned_memory_counts_only_where_memory_is_shared() {
    for (device, expected) in [("gb10", CUDA_ERROR_OUT_OF_MEMORY), ("h100", CUDA_SUCCESS)] {
        let _gpu = Gpu::with(&format!("DEVICE={device}\nMEMORY=1000"));
        fetch(|out| ffi!(sys::cuMemHostAlloc(out, 600, 0)));
        assert_eq!(try_allocate(600), expected);
    }
}

#[test]
fn one_chosen_allocation_fails() {
    let _gpu = Gpu::with("FAIL_ALLOCATION=1");
    assert_eq!([4; 3].map(try_allocate), [CUDA_SUCCESS, CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS]);
    ok(control::<extern "C" fn(i64) -> CUresult>("simFailAllocation")(0));
    assert_eq!([4; 2].map(try_allocate), [CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS]);
}

#[test]
fn a_missing_event_shows_stale_data() {
    let gpu = Gpu::new();
    let (producer, consumer, counter) = (stream(), stream(), gpu.upload(&[0i32]));
    let kernel = Launch { stream: producer, ..gpu.kernel(INCREMENT) };
    ok(kernel.start(&[counter]));
    let event = record(producer);
    ok(kernel.start(&[counter]));
    assert_eq!(gpu.download_on::<i32>(consumer, counter, 1), [0]);
    assert_eq!(gpu.download::<i32>(counter, 1), [0]);
    ok(ffi!(sys::cuStreamWaitEvent(consumer, event, 0)));
    assert_eq!(gpu.download_on::<i32>(consumer, counter, 1), [1]);
    ok(ffi!(sys::cuStreamDestroy_v2(producer)));
    ok(gpu.synchronize());
    assert_eq!(gpu.download_on::<i32>(consumer, counter, 1), [2]);
}

#[test]
fn the_default_stream_is_ordered_with_blocking_streams() {
    let gpu = Gpu::new();
    let (blocking, counter, kernel) = (
        fetch(|out| ffi!(sys::cuStreamCreate(out, 0))),
        gpu.upload(&[0i32]),
        gpu.kernel(INCREMENT),
    );
    ok(Launch { stream: blocking, ..kernel }.start(&[counter]));
    assert_eq!(gpu.download::<i32>(counter, 1), [1]);
    ok(kernel.start(&[counter]));
    assert_eq!(gpu.download_on::<i32>(blocking, counter, 1), [2]);
}

#[test]
fn a_staging_buffer_is_read_when_its_copy_runs() {
    let gpu = Gpu::new();
    let (stream, address) = (stream(), gpu.allocate(8));
    let staging = fetch(|out| ffi!(sys::cuMemHostAlloc(out, 4, 0)));
    ffi!(staging.cast::<i32>().write(1));
    ok(ffi!(sys::cuMemcpyHtoDAsync_v2(address, staging, 4, stream)));
    let event = record(stream);
    assert_eq!(ffi!(sys::cuEventQuery(event)), CUDA_ERROR_NOT_READY);
    ffi!(staging.cast::<i32>().write(2));
    ok(ffi!(sys::cuEventQuery(event)));
    // The second word was never written, and arrives poisoned.
    assert_eq!(gpu.download::<i32>(address, 2), [2, -1]);
}

#[test]
fn a_graph_replays_with_the_addresses_it_captured() {
    let gpu = Gpu::new();
    let (stream, counter, kernel) = (stream(), gpu.upload(&[0i32]), gpu.kernel(INCREMENT));
    ok(ffi!(sys::cuStreamBeginCapture_v2(
        stream,
        sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
    )));
    ok(Launch { stream, ..kernel }.start(&[counter]));
    let graph = fetch(|out| ffi!(sys::cuStreamEndCapture(stream, out)));
    let executable = fetch(|out| ffi!(sys::cuGraphInstantiateWithFlags(out, graph, 0)));
    ok(ffi!(sys::cuGraphDestroy(graph)));
    (0..3).for_each(|_| ok(ffi!(sys::cuGraphLaunch(executable, stream))));
    assert_eq!(gpu.download_on::<i32>(stream, counter, 1), [3]);
    ok(ffi!(sys::cuMemFree_v2(counter)));
    ok(ffi!(sys::cuGraphLaunch(executable, stream)));
    fails(gpu.synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "use after free");
}
