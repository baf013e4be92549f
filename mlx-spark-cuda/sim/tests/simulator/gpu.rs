//! A small safe layer over the driver and NVRTC.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
pub use cudarc::driver::sys::{self, CUresult};
use cudarc::nvrtc::sys as nvrtc;

/// Calls a C function of the simulator or of NVRTC.
macro_rules! ffi {
    ($call:expr) => {
        // SAFETY: host pointers are to live values of the declared types. The simulator checks
        // every handle and device address.
        unsafe { $call }
    };
}
pub(crate) use ffi;

/// The output of a driver call that must succeed.
pub fn fetch<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = MaybeUninit::uninit();
    ok(call(value.as_mut_ptr()));
    // SAFETY: a call that succeeds has written its output.
    unsafe { value.assume_init() }
}

#[track_caller]
pub fn ok(status: CUresult) {
    assert_eq!(status, CUresult::CUDA_SUCCESS, "{}", last_fault());
}

/// Checks a call's status, and that the simulator's explanation holds `words`.
#[track_caller]
pub fn fails(status: CUresult, expected: CUresult, words: &str) {
    let explanation = last_fault();
    assert!(status == expected && explanation.contains(words), "{status:?}: {explanation}");
}

/// One of the simulator's own entry points.
pub fn control<F: Copy>(name: &str) -> F {
    let missing = "run these tests under `cargo xtask sim`";
    assert!(ffi!(sys::is_culib_present()), "{missing}");
    *ffi!(sys::culib().get(name.as_bytes())).expect(missing)
}

pub fn last_fault() -> String {
    let mut text = [0u8; 2048];
    control::<extern "C" fn(*mut u8, usize)>("simLastFault")(text.as_mut_ptr(), text.len());
    CStr::from_bytes_until_nul(&text).unwrap().to_string_lossy().into()
}

/// Compiles CUDA C++ in which `KERNEL` starts a kernel's definition.
pub fn compile(source: &str, architecture: &str) -> Vec<u8> {
    let source =
        CString::new(format!("#define KERNEL extern \"C\" __global__ void\n{source}")).unwrap();
    // NVRTC's own cache would call into the driver through an undocumented table.
    let options = [&format!("-arch={architecture}"), "-lineinfo", "--no-cache"]
        .map(|o| CString::new(o).unwrap());
    let (mut program, mut len) = (null_mut(), 0);
    ffi!(nvrtc::nvrtcCreateProgram(&mut program, source.as_ptr(), null(), 0, null(), null()))
        .result()
        .unwrap();
    if ffi!(nvrtc::nvrtcCompileProgram(program, 3, options.each_ref().map(|o| o.as_ptr()).as_ptr()))
        .result()
        .is_err()
    {
        let log: Vec<c_char> = ffi!(cudarc::nvrtc::result::get_program_log(program)).unwrap();
        panic!("{}", String::from_utf8_lossy(bytemuck::cast_slice(&log)));
    }
    ffi!(nvrtc::nvrtcGetCUBINSize(program, &mut len)).result().unwrap();
    let mut cubin = vec![0u8; len];
    ffi!(nvrtc::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast())).result().unwrap();
    ffi!(nvrtc::nvrtcDestroyProgram(&mut program)).result().unwrap();
    cubin
}

/// A fresh device, which one test at a time holds.
pub struct Gpu {
    _turn: MutexGuard<'static, ()>,
}

impl Gpu {
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(settings: &str) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let gpu = Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) };
        let settings = CString::new(settings).unwrap();
        ok(control::<extern "C" fn(*const c_char) -> CUresult>("simReset")(settings.as_ptr()));
        ok(ffi!(sys::cuCtxSetCurrent(fetch(|out| sys::cuDevicePrimaryCtxRetain(out, 0)))));
        gpu
    }

    pub fn allocate(&self, bytes: usize) -> u64 {
        fetch(|out| ffi!(sys::cuMemAlloc_v2(out, bytes)))
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values));
        ok(ffi!(sys::cuMemcpyHtoDAsync_v2(
            address,
            values.as_ptr().cast(),
            size_of_val(values),
            null_mut()
        )));
        ok(self.synchronize());
        address
    }

    pub fn download<T: Pod>(&self, address: u64, count: usize) -> Vec<T> {
        self.download_on(null_mut(), address, count)
    }

    pub fn download_on<T: Pod>(&self, stream: sys::CUstream, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); count];
        ok(ffi!(sys::cuMemcpyDtoHAsync_v2(
            values.as_mut_ptr().cast(),
            address,
            count * size_of::<T>(),
            stream
        )));
        values
    }

    pub fn synchronize(&self) -> CUresult {
        ffi!(sys::cuCtxSynchronize())
    }

    /// Loads a cubin, or PTX with a terminator, and finds a kernel in it.
    pub fn load(&self, image: &[u8], name: &str) -> Result<Launch, CUresult> {
        let (mut module, mut function, name) =
            (null_mut(), null_mut(), CString::new(name).unwrap());
        ffi!(sys::cuModuleLoadData(&mut module, image.as_ptr().cast()))
            .result()
            .map_err(|error| error.0)?;
        ffi!(sys::cuModuleGetFunction(&mut function, module, name.as_ptr()))
            .result()
            .map_err(|error| error.0)?;
        Ok(Launch { function, grid: [1; 3], block: [32, 1, 1], shared: 0, stream: null_mut() })
    }

    /// Compiles the kernel named `k`.
    pub fn kernel(&self, source: &str) -> Launch {
        self.load(&compile(source, "sm_121a"), "k").unwrap_or_else(|_| panic!("{}", last_fault()))
    }
}

/// A kernel with its configuration, by default one warp.
#[derive(Clone, Copy)]
pub struct Launch {
    pub function: sys::CUfunction,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub stream: sys::CUstream,
}

impl Launch {
    pub fn sized(self, blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], ..self }
    }

    /// Queues the kernel. A parameter of fewer than eight bytes takes the low bytes of its argument.
    pub fn start(self, arguments: &[u64]) -> CUresult {
        let Self { function, grid: [gx, gy, gz], block: [bx, by, bz], shared, stream } = self;
        let mut pointers: Vec<_> =
            arguments.iter().map(|argument| (&raw const *argument).cast_mut().cast()).collect();
        ffi!(sys::cuLaunchKernel(
            function,
            gx,
            gy,
            gz,
            bx,
            by,
            bz,
            shared,
            stream,
            pointers.as_mut_ptr(),
            null_mut()
        ))
    }

    /// Runs the kernel to its end.
    pub fn run(self, arguments: &[u64]) -> CUresult {
        ok(self.start(arguments));
        ffi!(sys::cuCtxSynchronize())
    }
}

/// A fixed stream of random bits (SplitMix64).
pub fn random(mut state: u64) -> impl Iterator<Item = u64> {
    std::iter::repeat_with(move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    })
}

/// Whole numbers from -4 to 4, whose products and sums every format holds exactly.
pub fn small_numbers(seed: u64, count: usize) -> Vec<f32> {
    random(seed).take(count).map(|bits| (bits % 9) as f32 - 4.0).collect()
}
