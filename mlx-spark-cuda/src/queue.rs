//! Streams that number their work, so that a buffer can remember its last use without an event each.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use mlx_spark_array::Result;

use crate::lock;
use crate::vendor::driver::{Context, Event, Stream};

/// A flush that finds more events than this first drops those that have completed.
const EVENTS_KEPT: usize = 64;

/// A CUDA stream. Work gets a ticket once it is queued, and an event covers all tickets before it.
pub(crate) struct Queue {
    pub stream: Stream,
    issued: AtomicU64,
    completed: AtomicU64,
    /// Events not yet seen to complete, oldest first, each with the last ticket that it covers.
    events: Mutex<VecDeque<Milestone>>,
}

type Milestone = (u64, Arc<Event>);

impl Queue {
    pub fn new(context: Context) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(context)?,
            issued: 0.into(),
            completed: 0.into(),
            events: Mutex::default(),
        })
    }

    /// Gives a ticket to the work that the caller has just queued.
    pub fn issue(&'static self) -> Mark {
        Mark { queue: self, ticket: self.issued.fetch_add(1, Ordering::AcqRel) + 1 }
    }

    /// The end of all work that has a ticket.
    pub fn latest(&'static self) -> Mark {
        Mark { queue: self, ticket: self.issued.load(Ordering::Acquire) }
    }

    /// Records an event now, so that whoever waits for the work so far need not wait for more.
    pub fn flush(&'static self) -> Result<()> {
        if lock(&self.events).len() > EVENTS_KEPT {
            self.poll();
        }
        self.latest().milestone().map(drop)
    }

    /// Makes later work on this queue follow `mark`.
    pub fn follow(&'static self, mark: Mark) -> Result<()> {
        if mark.is_on(self) {
            return Ok(());
        }
        mark.milestone()?.map_or(Ok(()), |(_, event)| self.stream.wait(&event))
    }

    fn poll(&self) {
        let mut events = lock(&self.events);
        // After a fault nothing completes, and the next wait reports it.
        while let Some((ticket, _)) =
            events.pop_front_if(|(_, event)| event.is_done().unwrap_or(false))
        {
            self.completed.fetch_max(ticket, Ordering::AcqRel);
        }
    }
}

/// A point in a queue's work.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    queue: &'static Queue,
    ticket: u64,
}

impl Mark {
    pub fn is_on(self, queue: &Queue) -> bool {
        std::ptr::eq(self.queue, queue)
    }

    /// Moves this mark up to `other`, if that is on the same queue, and says whether it was.
    pub fn absorb(&mut self, other: Self) -> bool {
        let same = self.is_on(other.queue);
        if same {
            self.ticket = self.ticket.max(other.ticket);
        }
        same
    }

    /// Whether the work before the mark is known to have finished, without asking the driver.
    pub fn is_known_done(self) -> bool {
        self.queue.completed.load(Ordering::Acquire) >= self.ticket
    }

    /// Whether the work before the mark has finished. It stays false until the next flush.
    pub fn has_passed(self) -> bool {
        self.is_known_done() || {
            self.queue.poll();
            self.is_known_done()
        }
    }

    /// Blocks until the work before the mark has finished.
    pub fn wait(self) -> Result<()> {
        if let Some((ticket, event)) = self.milestone()? {
            event.synchronize()?;
            self.queue.completed.fetch_max(ticket, Ordering::AcqRel);
            lock(&self.queue.events).retain(|&(covered, _)| covered > ticket);
        }
        Ok(())
    }

    /// The first event that covers the mark, recorded now if there is none; `None` if it has passed.
    fn milestone(self) -> Result<Option<Milestone>> {
        let mut events = lock(&self.queue.events);
        if self.is_known_done() {
            return Ok(None);
        }
        let first = events.partition_point(|&(covered, _)| covered < self.ticket);
        if first == events.len() {
            // Read before recording: every ticket up to this one is already in the stream.
            let issued = self.queue.latest().ticket;
            events.push_back((issued, Arc::new(self.queue.stream.record()?)));
        }
        Ok(Some(events[first].clone()))
    }
}
