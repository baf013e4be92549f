//! What goes wrong, and the driver's code for it.

/// The result of anything that the simulated device can refuse.
pub type Result<T = ()> = std::result::Result<T, Fault>;

macro_rules! statuses {
    ($($variant:ident = $code:literal $name:literal $text:literal,)+) => {
        /// A `CUresult` other than success.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Status { $($variant = $code),+ }

        /// The name and the description of a `CUresult`.
        pub fn describe(code: u32) -> Option<[&'static std::ffi::CStr; 2]> {
            match code {
                0 => Some([c"CUDA_SUCCESS", c"no error"]),
                $($code => Some([$name, $text]),)+
                _ => None,
            }
        }
    };
}

statuses! {
    InvalidValue = 1 c"CUDA_ERROR_INVALID_VALUE" c"invalid argument",
    OutOfMemory = 2 c"CUDA_ERROR_OUT_OF_MEMORY" c"out of memory",
    NotInitialized = 3 c"CUDA_ERROR_NOT_INITIALIZED" c"the driver is not initialized",
    NoDevice = 100 c"CUDA_ERROR_NO_DEVICE" c"no device was found",
    InvalidDevice = 101 c"CUDA_ERROR_INVALID_DEVICE" c"no such device",
    InvalidImage = 200 c"CUDA_ERROR_INVALID_IMAGE" c"invalid kernel image",
    InvalidContext = 201 c"CUDA_ERROR_INVALID_CONTEXT" c"invalid context",
    NoBinaryForGpu = 209 c"CUDA_ERROR_NO_BINARY_FOR_GPU" c"the image is for another GPU",
    InvalidPtx = 218 c"CUDA_ERROR_INVALID_PTX" c"invalid or unknown PTX",
    InvalidHandle = 400 c"CUDA_ERROR_INVALID_HANDLE" c"invalid handle",
    IllegalState = 401 c"CUDA_ERROR_ILLEGAL_STATE" c"not allowed in the present state",
    NotFound = 500 c"CUDA_ERROR_NOT_FOUND" c"no such symbol",
    NotReady = 600 c"CUDA_ERROR_NOT_READY" c"not ready",
    IllegalAddress = 700 c"CUDA_ERROR_ILLEGAL_ADDRESS" c"illegal memory access",
    OutOfResources = 701 c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES" c"the launch needs too many resources",
    Timeout = 702 c"CUDA_ERROR_LAUNCH_TIMEOUT" c"the launch timed out",
    Misaligned = 716 c"CUDA_ERROR_MISALIGNED_ADDRESS" c"misaligned address",
    LaunchFailed = 719 c"CUDA_ERROR_LAUNCH_FAILED" c"the launch failed",
    NotSupported = 801 c"CUDA_ERROR_NOT_SUPPORTED" c"not supported",
    CaptureUnsupported = 900 c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED" c"not allowed during capture",
}

/// A refusal, with the explanation that real hardware would not give.
#[derive(Clone, Debug)]
pub struct Fault {
    pub status: Status,
    pub message: String,
}

impl Fault {
    /// Says where the fault happened, ahead of what it was.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// A [`Fault`] from a [`Status`] and a format string.
macro_rules! fault {
    ($status:ident, $($message:tt)+) => {
        $crate::fault::Fault { status: $crate::fault::Status::$status, message: format!($($message)+) }
    };
}

/// Returns a [`Fault`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($fault:tt)+) => {
        if !$condition {
            return Err($crate::fault::fault!($($fault)+));
        }
    };
}

pub(crate) use {ensure, fault};
