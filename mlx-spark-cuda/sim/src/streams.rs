//! Streams, whose work runs as late as the rules allow.
//!
//! Nothing runs until the host waits for it, and then only what it was ordered after. Code that
//! forgets an event or a synchronisation therefore sees stale data every time, not once in a while.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::device::Machine;
use crate::fault::{Result, ensure, fault};

/// The legacy default stream, which is ordered with every blocking stream.
pub const DEFAULT: usize = 0;

/// A kernel, a copy or a vendor library's call. A graph may run it many times.
pub type Work = Arc<dyn Fn(&mut Machine) -> Result + Send + Sync>;

/// A moment in a stream: when its first `position` steps are done.
#[derive(Clone, Copy)]
pub struct Mark {
    stream: usize,
    position: u64,
}

enum Step {
    Run(Work),
    Wait(Mark),
}

#[derive(Default)]
struct Stream {
    steps: VecDeque<Step>,
    done: u64,
    blocking: bool,
    /// A destroyed stream is kept until its work is done.
    destroyed: bool,
    /// The work so far, while a graph is being captured.
    capture: Option<Vec<Work>>,
    /// The end of the stream when it was last queried.
    queried: Option<u64>,
}

pub struct Streams(BTreeMap<usize, Stream>);

impl Streams {
    pub fn new() -> Self {
        Self(BTreeMap::from([(DEFAULT, Stream::default())]))
    }

    pub fn create(&mut self, handle: usize, blocking: bool) {
        self.0.retain(|_, stream| !stream.destroyed || !stream.steps.is_empty());
        self.0.insert(handle, Stream { blocking, ..Stream::default() });
    }

    pub fn destroy(&mut self, handle: usize) -> Result {
        ensure!(handle != DEFAULT, InvalidHandle, "the default stream cannot be destroyed");
        self.get(handle)?.destroyed = true;
        Ok(())
    }

    fn get(&mut self, handle: usize) -> Result<&mut Stream> {
        let stream = self.0.get_mut(&handle).filter(|stream| !stream.destroyed);
        stream.ok_or_else(|| fault!(InvalidHandle, "{handle:#x} is not a live stream"))
    }

    /// The marks that new work on a stream must follow because of the default stream.
    fn implicit_waits(&self, handle: usize) -> Vec<Step> {
        let blocking = self.0[&handle].blocking;
        let precedes = |other: usize, stream: &Stream| {
            if handle == DEFAULT { stream.blocking } else { blocking && other == DEFAULT }
        };
        let pending = self
            .0
            .iter()
            .filter(|(other, stream)| !stream.steps.is_empty() && precedes(**other, stream));
        pending
            .map(|(&other, stream)| {
                Step::Wait(Mark {
                    stream: other,
                    position: stream.done + stream.steps.len() as u64,
                })
            })
            .collect()
    }

    /// Appends a step, if any, and returns the new end of the stream.
    fn append(&mut self, handle: usize, step: Option<Step>) -> Result<Mark> {
        ensure!(
            self.get(handle)?.capture.is_none(),
            CaptureUnsupported,
            "the stream is being captured"
        );
        let waits = self.implicit_waits(handle);
        let stream = self.get(handle)?;
        stream.steps.extend(waits.into_iter().chain(step));
        Ok(Mark { stream: handle, position: stream.done + stream.steps.len() as u64 })
    }

    pub fn submit(&mut self, handle: usize, work: Work) -> Result {
        match &mut self.get(handle)?.capture {
            Some(graph) => graph.push(work),
            None => _ = self.append(handle, Some(Step::Run(work)))?,
        }
        Ok(())
    }

    pub fn wait(&mut self, handle: usize, mark: Option<Mark>) -> Result {
        self.append(handle, mark.map(Step::Wait)).map(drop)
    }

    /// The end of a stream as it is now.
    pub fn mark(&mut self, handle: usize) -> Result<Mark> {
        self.append(handle, None)
    }

    pub fn begin_capture(&mut self, handle: usize) -> Result {
        ensure!(handle != DEFAULT, CaptureUnsupported, "the default stream cannot be captured");
        ensure!(
            self.get(handle)?.capture.is_none(),
            IllegalState,
            "the stream is already being captured"
        );
        self.get(handle)?.capture = Some(Vec::new());
        Ok(())
    }

    pub fn end_capture(&mut self, handle: usize) -> Result<Vec<Work>> {
        self.get(handle)?
            .capture
            .take()
            .ok_or_else(|| fault!(IllegalState, "the stream is not being captured"))
    }

    fn is_reached(&self, mark: Mark) -> bool {
        self.0.get(&mark.stream).is_none_or(|stream| stream.done >= mark.position)
    }

    /// Runs what must precede `mark`, and nothing else.
    pub fn reach(&mut self, mark: Mark, machine: &mut Machine) -> Result {
        let mut goals = vec![mark];
        while let Some(&goal) = goals.last() {
            if self.is_reached(goal) {
                goals.pop();
            } else if let Some(Step::Wait(other)) = self.0[&goal.stream].steps.front()
                && !self.is_reached(*other)
            {
                goals.push(*other);
            } else if let Some(stream) = self.0.get_mut(&goal.stream) {
                stream.done += 1;
                if let Some(Step::Run(work)) = stream.steps.pop_front() {
                    work(machine)?;
                }
            }
        }
        Ok(())
    }

    /// Says "not ready" the first time that a mark is polled, and reaches it when asked again.
    pub fn poll(&mut self, mark: Mark, machine: &mut Machine) -> Result {
        if !self.is_reached(mark)
            && let Some(stream) = self.0.get_mut(&mark.stream)
            && stream.queried < Some(mark.position)
        {
            stream.queried = Some(mark.position);
            return Err(fault!(NotReady, "the work is pending"));
        }
        self.reach(mark, machine)
    }

    /// Runs everything, the newest stream first.
    pub fn drain(&mut self, machine: &mut Machine) -> Result {
        ensure!(
            self.0.values().all(|stream| stream.capture.is_none()),
            CaptureUnsupported,
            "a stream is being captured"
        );
        let end = |(&stream, state): (&usize, &Stream)| Mark {
            stream,
            position: state.done + state.steps.len() as u64,
        };
        let ends: Vec<Mark> = self.0.iter().rev().map(end).collect();
        ends.into_iter().try_for_each(|mark| self.reach(mark, machine))
    }
}
