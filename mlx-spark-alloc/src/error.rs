//! Refusals, with the figures behind them.

use std::fmt;

/// A byte count that prints in binary units, such as `1.50 GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0.max(1).ilog2() / 10 {
            0 => write!(f, "{} bytes", self.0),
            power => {
                let scaled = self.0 as f64 / (1u64 << (10 * power)) as f64;
                write!(f, "{scaled:.2} {}", UNITS[power as usize - 1])
            }
        }
    }
}

/// What stood in the way of an allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The limit given to [`Budget::set_limit`](crate::Budget::set_limit).
    Limit(usize),
    /// The machine has too little left once this reserve is set aside.
    Reserve(usize),
    /// The budget allowed it, but the system or the driver refused with this message.
    System(String),
}

/// An allocation was refused. Nothing was lost, and smaller requests still work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    /// The bytes asked for.
    pub requested: usize,
    /// The bytes that the budget could still grant.
    pub available: usize,
    /// The bytes that the budget's pools hold.
    pub held: usize,
    /// What stood in the way.
    pub cause: Cause,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "out of memory: {} needed, {} available, {} in use",
            Bytes(self.requested),
            Bytes(self.available),
            Bytes(self.held),
        )?;
        let remedy = "Use smaller arrays or free some";
        match &self.cause {
            Cause::Limit(limit) => {
                write!(f, ". {remedy}, or raise the memory limit of {}", Bytes(*limit))
            }
            Cause::Reserve(reserve) => {
                write!(f, ". {remedy}, or lower the reserve of {}", Bytes(*reserve))
            }
            Cause::System(message) => write!(f, " ({message}). {remedy}"),
        }
    }
}

impl std::error::Error for OutOfMemory {}
