//! The unsettled verdicts that a value depends on.

use std::sync::Arc;

use crate::{Check, Result};

/// A set of [`Check`]s, shared between the many values that usually have the same one.
#[derive(Clone, Default)]
pub(crate) struct Checks(Option<Arc<[Arc<dyn Check>]>>);

impl Checks {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Adds `other`'s checks, and drops any that have passed if that changes the set.
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        match (&self.0, &other.0) {
            (_, None) => {}
            (None, _) => self.clone_from(other),
            (Some(ours), Some(theirs)) if Arc::ptr_eq(ours, theirs) => {}
            (_, Some(theirs)) => self.add(theirs),
        }
    }

    pub fn add(&mut self, checks: &[Arc<dyn Check>]) {
        let mut all: Vec<_> =
            self.iter().chain(checks).filter(|check| !check.has_passed()).cloned().collect();
        all.sort_unstable_by_key(|check| Arc::as_ptr(check).addr());
        all.dedup_by(|a, b| Arc::ptr_eq(a, b));
        self.0 = (!all.is_empty()).then(|| all.into());
    }

    pub fn wait(&self) -> Result<()> {
        self.iter().try_for_each(|check| check.wait())
    }

    fn iter(&self) -> impl Iterator<Item = &Arc<dyn Check>> {
        self.0.iter().flat_map(|checks| checks.iter())
    }
}
