//! Devices and streams.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use mlx_spark_array::{Device, Stream, StreamGuard};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{FromPython, Rest, ToPython, mismatch, returned_by_pyo3};
use crate::error::{Result, raise};

/// A kind of device. It stands for the first device of that kind wherever one is expected.
#[pyclass(module = "mlx_spark.core", frozen, rename_all = "lowercase", from_py_object)]
#[derive(Clone, Copy, PartialEq)]
pub enum DeviceType {
    Cpu,
    Gpu,
}

#[pymethods]
impl DeviceType {
    /// `"cpu"` or `"gpu"`.
    #[getter]
    fn name(&self) -> String {
        Device::from(*self).to_string()
    }

    /// 0 for the CPU and 1 for the GPU.
    #[getter]
    fn value(&self) -> u8 {
        *self as u8
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        PyDevice::new(*self, 0).__eq__(other)
    }

    fn __hash__(&self) -> u64 {
        PyDevice::new(*self, 0).__hash__()
    }

    /// Pickled and copied by its name in the module.
    fn __reduce__(&self) -> String {
        format!("DeviceType.{}", self.name())
    }
}

impl From<DeviceType> for Device {
    fn from(kind: DeviceType) -> Self {
        if kind == DeviceType::Cpu { Self::Cpu } else { Self::Gpu }
    }
}

/// Where operations run. Arrays belong to no device.
#[pyclass(name = "Device", module = "mlx_spark.core", frozen)]
#[derive(Clone, Copy, PartialEq)]
pub struct PyDevice {
    /// The kind of device.
    #[pyo3(get, name = "type")]
    kind: DeviceType,
    index: usize,
}

#[pymethods]
impl PyDevice {
    #[new]
    #[pyo3(signature = (r#type, index=0))]
    fn new(r#type: DeviceType, index: usize) -> Self {
        Self { kind: r#type, index }
    }

    fn __repr__(&self) -> String {
        format!("Device({}, {})", self.kind.name(), self.index)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        Self::from_python(other).is_ok_and(|other| other == *self)
    }

    fn __hash__(&self) -> u64 {
        self.kind as u64
    }

    fn __getnewargs__(&self) -> (DeviceType, usize) {
        (self.kind, self.index)
    }
}

impl From<Device> for PyDevice {
    fn from(device: Device) -> Self {
        Self::new(if device == Device::Cpu { DeviceType::Cpu } else { DeviceType::Gpu }, 0)
    }
}

impl<'py> FromPython<'py> for PyDevice {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        match object.cast::<DeviceType>() {
            Ok(kind) => Ok(Self::new(*kind.get(), 0)),
            Err(_) => Ok(*object.cast::<Self>().map_err(|_| mismatch("a device", object))?.get()),
        }
    }
}

impl<'py> FromPython<'py> for Device {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        let chosen = PyDevice::from_python(object)?;
        if chosen.index > 0 {
            raise!(PyValueError, "there is one device of each kind, and no {}", chosen.__repr__());
        }
        let device = Self::from(chosen.kind);
        device.backend()?;
        Ok(device)
    }
}

impl<'py> ToPython<'py> for Device {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        PyDevice::from(self).to_python(py)
    }
}

/// An ordered queue of work on one device.
#[pyclass(name = "Stream", module = "mlx_spark.core", frozen)]
pub struct PyStream {
    stream: Stream,
    /// The only thread that may build operations on it, if there is one.
    owner: Option<ThreadId>,
}

#[pymethods]
impl PyStream {
    fn __eq__(&self, other: &Bound<'_, PyAny>) -> bool {
        other.cast::<Self>().is_ok_and(|other| other.get().stream == self.stream)
    }

    fn __hash__(&self) -> usize {
        self.stream.index()
    }

    /// The stream's device.
    #[getter]
    fn device(&self) -> PyDevice {
        self.stream.device().into()
    }

    /// What has been done on this stream: `kernels` run, `copied_bytes` of updates that could not
    /// be made in place, `transfers` between devices and their `transferred_bytes`, and
    /// `composed_fast_ops`, which had no kernel of their own.
    fn counters(&self) -> HashMap<&'static str, u64> {
        let counters = self.stream.counters();
        HashMap::from([
            ("kernels", counters.kernels),
            ("copied_bytes", counters.copied_bytes),
            ("transfers", counters.transfers),
            ("transferred_bytes", counters.transferred_bytes),
            ("composed_fast_ops", counters.composed_fast_ops),
        ])
    }

    fn __repr__(&self) -> String {
        format!("Stream({}, {})", self.device().__repr__(), self.stream.index())
    }
}

/// Stands for a different stream in each thread.
#[pyclass(module = "mlx_spark.core", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub struct ThreadLocalStream {
    device: Device,
    index: usize,
}

thread_local! {
    static LOCAL_STREAMS: RefCell<HashMap<usize, Stream>> = RefCell::default();
    static ENTERED: RefCell<Vec<StreamGuard>> = const { RefCell::new(Vec::new()) };
}

impl ThreadLocalStream {
    fn stream(&self) -> Result<Stream> {
        LOCAL_STREAMS.with_borrow_mut(|streams| match streams.get(&self.index) {
            Some(&stream) => Ok(stream),
            None => Ok(*streams.entry(self.index).or_insert(Stream::new(self.device)?)),
        })
    }
}

#[pymethods]
impl ThreadLocalStream {
    /// The device of its streams.
    #[getter]
    fn device(&self) -> PyDevice {
        self.device.into()
    }

    fn __repr__(&self) -> String {
        format!("ThreadLocalStream({}, {})", self.device().__repr__(), self.index)
    }
}

impl<'py> FromPython<'py> for Stream {
    fn from_python(object: &Bound<'py, PyAny>) -> Result<Self> {
        if let Ok(stream) = object.cast::<PyStream>() {
            let PyStream { stream, owner } = *stream.get();
            if owner.is_some_and(|owner| owner != thread::current().id()) {
                raise!(
                    PyRuntimeError,
                    "{stream:?} belongs to the thread that made it; to use a stream from several \
                     threads, make it with new_thread_unsafe_stream or new_thread_local_stream"
                );
            }
            Ok(stream)
        } else if let Ok(local) = object.cast::<ThreadLocalStream>() {
            local.get().stream()
        } else if PyDevice::from_python(object).is_ok() {
            Ok(Device::from_python(object)?.default_stream())
        } else {
            Err(mismatch("a stream or a device", object))
        }
    }
}

impl<'py> ToPython<'py> for Stream {
    fn to_python(self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        PyStream { stream: self, owner: None }.to_python(py)
    }
}

/// Runs the operations of a `with` block on a stream or a device.
#[pyclass(module = "mlx_spark.core", frozen)]
pub struct StreamContext(Stream);
returned_by_pyo3!(PyDevice, PyStream, ThreadLocalStream, StreamContext);

#[pymethods]
impl StreamContext {
    #[new]
    fn new(s: &Bound<'_, PyAny>) -> Result<Self> {
        Stream::from_python(s).map(Self)
    }

    fn __enter__(&self) {
        ENTERED.with_borrow_mut(|entered| entered.push(self.0.enter()));
    }

    #[pyo3(signature = (*_args))]
    fn __exit__(&self, _args: Rest<'_>) {
        ENTERED.with_borrow_mut(Vec::pop);
    }
}

/// A context manager that runs its block's operations on the stream or device `s`.
pub fn stream(s: Stream) -> StreamContext {
    StreamContext(s)
}

/// The device on which new operations run.
pub fn default_device() -> Device {
    Device::current()
}

/// Makes new operations run on `device`.
pub fn set_default_device(device: Device) -> Result<()> {
    Ok(device.set_default()?)
}

/// Whether the device exists and can be used.
pub fn is_available(device: PyDevice) -> bool {
    device.index == 0 && Device::from(device.kind).is_available()
}

/// How many devices of this kind can be used: 0 or 1.
pub fn device_count(device_type: PyDevice) -> usize {
    is_available(device_type).into()
}

/// Describes the device `d`, or the default one: its name, architecture and memory, among others.
pub fn device_info(py: Python<'_>, d: Option<Device>) -> Result<Bound<'_, PyDict>> {
    let backend = d.unwrap_or_else(Device::current).backend()?;
    let (info, facts) = (backend.info()?, PyDict::new(py));
    facts.set_item("device_name", info.name)?;
    facts.set_item("architecture", info.architecture)?;
    facts.set_item("total_memory", info.total_memory)?;
    facts.set_item("free_memory", info.available_memory)?;
    for (name, value) in info.details {
        facts.set_item(name, value)?;
    }
    Ok(facts)
}

/// Describes the default device.
pub fn default_device_info(py: Python<'_>) -> Result<Bound<'_, PyDict>> {
    device_info(py, None)
}

/// The stream on which this thread's new operations for `device` run.
pub fn default_stream(device: Device) -> Stream {
    device.default_stream()
}

/// Makes `stream` the one that this thread uses for its device.
pub fn set_default_stream(stream: Stream) {
    stream.set_default();
}

/// A new stream on `device`, on which only this thread may build operations. Any thread may use
/// their results.
pub fn new_stream(device: Device) -> Result<PyStream> {
    Ok(PyStream { stream: Stream::new(device)?, owner: Some(thread::current().id()) })
}

/// A new stream on `device`, which any thread may use.
pub fn new_thread_unsafe_stream(device: Device) -> Result<Stream> {
    Ok(Stream::new(device)?)
}

/// A name under which each thread gets a stream of its own on `device`.
pub fn new_thread_local_stream(device: Device) -> ThreadLocalStream {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    ThreadLocalStream { device, index: NEXT.fetch_add(1, Relaxed) }
}

/// Whether a CUDA device can be used.
pub fn has_cuda() -> bool {
    Device::Gpu.is_available()
}

/// The architectures for which kernels are compiled: that of the GPU, if there is one.
pub fn cuda_architectures() -> Result<Vec<String>> {
    let gpu = Device::Gpu.backend().ok().map(|backend| backend.info()).transpose()?;
    Ok(gpu.into_iter().map(|info| info.architecture).collect())
}

/// False: there is no Metal backend.
pub fn has_metal() -> bool {
    false
}

/// Adds the classes and the two device types to `core`.
pub fn install(core: &Bound<'_, PyModule>) -> PyResult<()> {
    core.add_class::<DeviceType>()?;
    core.add_class::<PyDevice>()?;
    core.add_class::<PyStream>()?;
    core.add_class::<ThreadLocalStream>()?;
    core.add_class::<StreamContext>()?;
    let kinds = core.getattr("DeviceType")?;
    ["cpu", "gpu"].into_iter().try_for_each(|name| core.add(name, kinds.getattr(name)?))
}
