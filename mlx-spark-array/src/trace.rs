//! Keeping a function's graph while a transform looks at it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::graph::next_id;
use crate::{Array, Primitive, Result, Spec, View};

pub(crate) struct TraceState {
    /// Every array computed from the trace's arguments has a larger id.
    pub first_id: u64,
    live: AtomicBool,
    sizes_read: AtomicBool,
}

impl TraceState {
    #[inline]
    pub fn is_live(&self) -> bool {
        self.live.load(Relaxed)
    }

    #[cold]
    pub fn note_sizes_read(&self) {
        if !UNOBSERVED.get() {
            self.sizes_read.store(true, Relaxed);
        }
    }
}

thread_local! {
    static UNOBSERVED: Cell<bool> = const { Cell::new(false) };
}

/// Runs a check whose reading of sizes does not count for [`Trace::sizes_were_read`]. Nothing that
/// it learns of them may change the graph that is built.
#[inline]
pub fn unobserved<T>(check: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            UNOBSERVED.set(self.0);
        }
    }
    let _restore = Restore(UNOBSERVED.replace(true));
    check()
}

/// The span in which a transform runs a function. Until it is dropped, every array computed from
/// its arguments keeps its [`Array::origin`], even when evaluated, and is never overwritten.
pub struct Trace(Arc<TraceState>);

impl Trace {
    /// Starts a trace.
    pub fn begin() -> Self {
        Self(Arc::new(TraceState {
            first_id: next_id(1),
            live: true.into(),
            sizes_read: false.into(),
        }))
    }

    /// An argument with `array`'s value and an identity of its own.
    pub fn watch(&self, array: &Array) -> Result<Array> {
        Array::traced(View::Identity.into(), std::slice::from_ref(array), &self.0)
    }

    /// An argument with no value: evaluating anything computed from it is an error.
    pub fn placeholder(&self, spec: Spec) -> Result<Array> {
        Array::traced(Primitive::Placeholder(spec), &[], &self.0)
    }

    /// Whether `array` may have been computed from this trace's arguments. A walk of the graph
    /// stops where this is false.
    pub fn may_reach(&self, array: &Array) -> bool {
        array.id() > self.0.first_id && array.is_traced()
    }

    /// Whether any code has asked for the sizes of an array of this trace, which must be the
    /// outermost. If none has, the function builds the same graph for arguments of any size.
    pub fn sizes_were_read(&self) -> bool {
        self.0.sizes_read.load(Relaxed)
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.0.live.store(false, Relaxed);
    }
}
