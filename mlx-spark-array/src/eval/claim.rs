//! The exclusive right to compute a node.
//!
//! A thread claims a node before it looks at the node's inputs, and holds only claims on the path
//! from a root to its current node. It waits only for descendants of what it holds, so in a graph
//! without cycles no two threads wait for each other.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crate::{Node, Result, bail, fork_generation};

const IDLE: u32 = 0;
const DONE: u32 = 1;
/// A claimed node's status is this plus the claimant's fork generation.
const CLAIMED: u32 = 2;

/// Dropping an unfinished claim leaves the node for a later evaluation.
pub(super) struct Claim {
    pub node: Arc<Node>,
    finished: bool,
}

impl Claim {
    /// Claims `node`. If another thread has or had it, this pauses and gives `None`, and the caller
    /// looks at the array again.
    pub fn acquire(node: Arc<Node>) -> Result<Option<Self>> {
        let ours = CLAIMED + fork_generation();
        match node.status.compare_exchange(IDLE, ours, Acquire, Acquire) {
            Ok(_) => return Ok(Some(Self { node, finished: false })),
            Err(DONE) => {}
            Err(status) if status != ours => {
                bail!(
                    Device,
                    "eval",
                    "another thread was computing this array when the process forked"
                )
            }
            // Two threads seldom want one node, so polling costs less than a lock in each.
            Err(_) => std::thread::sleep(Duration::from_micros(50)),
        }
        Ok(None)
    }

    /// Marks the node as computed, from when the claim is dropped. Its outputs hold their outcomes.
    pub fn finish(&mut self) {
        self.finished = true;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.node.status.store(if self.finished { DONE } else { IDLE }, Release);
    }
}
