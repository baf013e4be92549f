//! Streams, events and graphs.

use std::sync::Arc;

use super::{Code, Out, in_context, put};
use crate::device::Device;
use crate::fault::{Result, ensure};
use crate::streams::{Mark, Work};

const NON_BLOCKING: u32 = 1;
/// The blocking-synchronisation and disable-timing flags.
const EVENT_FLAGS: u32 = 0b11;

/// Where an event was last recorded. One that never was counts as done.
struct Event(Option<Mark>);

/// Captured work, with the addresses and arguments that it had then.
struct Graph(Arc<[Work]>);

struct GraphExec(Arc<[Work]>);

impl Device {
    fn event(&mut self, handle: usize) -> Result<Option<Mark>> {
        Ok(self.objects.get::<Event>(handle)?.0)
    }

    fn poll(&mut self, mark: Mark) -> Result {
        self.advance(|streams, machine| streams.poll(mark, machine))
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<usize>, flags: u32) -> Code {
    in_context("cuStreamCreate", |device| {
        ensure!(flags <= NON_BLOCKING, InvalidValue, "unknown flags {flags:#x}");
        let handle = device.objects.handle();
        device.streams.create(handle, flags != NON_BLOCKING);
        put(stream, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: usize) -> Code {
    in_context("cuStreamDestroy", |device| device.streams.destroy(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: usize) -> Code {
    in_context("cuStreamSynchronize", |device| device.synchronize(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: usize) -> Code {
    in_context("cuStreamQuery", |device| {
        device.streams.mark(stream).and_then(|end| device.poll(end))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32) -> Code {
    in_context("cuStreamWaitEvent", |device| {
        ensure!(flags == 0, NotSupported, "the simulator does not know flags {flags:#x}");
        device.event(event).and_then(|mark| device.streams.wait(stream, mark))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<usize>, flags: u32) -> Code {
    in_context("cuEventCreate", |device| {
        ensure!(
            flags & !EVENT_FLAGS == 0,
            NotSupported,
            "the simulator does not know flags {flags:#x}"
        );
        put(event, device.objects.insert(Event(None)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: usize) -> Code {
    in_context("cuEventDestroy", |device| device.objects.remove::<Event>(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: usize, stream: usize) -> Code {
    in_context("cuEventRecord", |device| {
        device.objects.get::<Event>(event)?.0 = Some(device.streams.mark(stream)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: usize) -> Code {
    in_context("cuEventQuery", |device| {
        device.event(event)?.map_or(Ok(()), |mark| device.poll(mark))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: usize) -> Code {
    in_context("cuEventSynchronize", |device| {
        device.event(event)?.map_or(Ok(()), |mark| device.reach(mark))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: usize, _mode: u32) -> Code {
    in_context("cuStreamBeginCapture", |device| device.streams.begin_capture(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: usize, graph: Out<usize>) -> Code {
    in_context("cuStreamEndCapture", |device| {
        put(graph, device.objects.insert(Graph(device.streams.end_capture(stream)?.into())))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: usize) -> Code {
    in_context("cuGraphDestroy", |device| device.objects.remove::<Graph>(graph))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(
    executable: Out<usize>,
    graph: usize,
    flags: u64,
) -> Code {
    in_context("cuGraphInstantiateWithFlags", |device| {
        ensure!(flags == 0, NotSupported, "the simulator does not know flags {flags:#x}");
        let work = device.objects.get::<Graph>(graph)?.0.clone();
        put(executable, device.objects.insert(GraphExec(work)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: usize) -> Code {
    in_context("cuGraphExecDestroy", |device| device.objects.remove::<GraphExec>(executable))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: usize, stream: usize) -> Code {
    in_context("cuGraphLaunch", |device| {
        let nodes = device.objects.get::<GraphExec>(executable)?.0.clone();
        device.submit(stream, move |machine| nodes.iter().try_for_each(|work| work(machine)))
    })
}
