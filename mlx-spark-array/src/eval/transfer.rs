//! Bringing values to the device that needs them.

use std::sync::atomic::Ordering::Relaxed;

use super::operands::Operands;
use crate::graph::{Computed, State};
use crate::{Array, Device, Dtype, Executor, Result, Source, Spec, Stream, Tensor};

/// The bytes that a CPU tensor spans.
struct HostSpan<'a>(&'a Tensor);

impl Source for HostSpan<'_> {
    fn read_at(&self, offset: usize, destination: &mut [u8]) -> Result<()> {
        Device::Cpu.backend()?.read(self.0.buffer(), self.0.span().start + offset, destination)
    }
}

impl Executor {
    /// Adds the computed `array` to the inputs of work on `stream`.
    #[inline]
    pub(super) fn add_operand(
        &mut self,
        inputs: &mut Operands,
        array: &Array,
        stream: Stream,
        last_use: bool,
    ) -> Result<()> {
        let mut state = array.state();
        let Computed { tensor, checks } = self.localise(&mut state, stream)?;
        self.checks.merge(checks);
        let donated = last_use && tensor.is_sole_owner();
        inputs.push(tensor.clone(), donated);
        Ok(())
    }

    /// Moves the computed `array` to the stream's device.
    pub(crate) fn migrate(&mut self, array: &Array, stream: Stream) -> Result<()> {
        self.localise(&mut array.state(), stream).map(drop)
    }

    /// The value replaces its old copy, so that weights are not held on both devices.
    #[inline]
    fn localise<'a>(&mut self, state: &'a mut State, stream: Stream) -> Result<&'a Computed> {
        let outcome = state.outcome.as_mut().expect("the array was evaluated");
        let computed = outcome.as_mut().map_err(|error| error.clone())?;
        if computed.tensor.device() != stream.device() {
            computed.tensor = self.transfer(&computed.tensor, stream)?;
        }
        Ok(computed)
    }

    /// A copy of `tensor`, which is on the other device, on the stream's.
    pub(super) fn transfer(&mut self, tensor: &Tensor, stream: Stream) -> Result<Tensor> {
        let (home, span) = (tensor.device(), tensor.span());
        if span.len() > 2 * tensor.nbytes() {
            let packed = self.duplicate(home.default_stream(), tensor.clone())?;
            return self.transfer(&packed, stream);
        }
        let bytes = Self::allocate(stream, &Spec::new(&[span.len()], Dtype::U8))?;
        if !span.is_empty() {
            match home {
                Device::Cpu => self.backend(stream)?.write(stream, &bytes, &HostSpan(tensor))?,
                Device::Gpu => {
                    // SAFETY: the new CPU buffer has `span.len()` bytes and no other user, and
                    // `read` only writes to it.
                    let destination =
                        unsafe { std::slice::from_raw_parts_mut(bytes.data(), span.len()) };
                    home.backend()?.read(tensor.buffer(), span.start, destination)?;
                }
            }
        }
        stream.0.transfers.fetch_add(1, Relaxed);
        stream.0.transferred_bytes.fetch_add(span.len() as u64, Relaxed);
        Ok(tensor.rebased(bytes))
    }
}
