//! Loads, stores, atomics and asynchronous copies, with every check on an address.

use std::ops::Range;

use super::counters::Request;
use super::program::{
    Access, Addressing, Instruction, LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW, ScalarFn,
};
use super::registers::{LANES, Mask, Slot, lanes_in, vectorised};
use super::warp::{Context, Warp};
use crate::fault::{Result, ensure, fault};
use crate::memory::Place;

/// The bytes that each lane moves.
pub type Payload = [[u8; 16]; LANES];
pub const EMPTY: Payload = [[0; 16]; LANES];

type Addresses = [u64; LANES];

/// A `cp.async` of one lane that has not been waited for.
pub struct PendingCopy {
    lane: usize,
    /// How many groups the lane had committed before it.
    group: u32,
    destination: Range<usize>,
}

/// The state space that an address leads to.
#[derive(Clone, Copy, PartialEq)]
enum Window {
    Global,
    Shared,
    Local,
    Parameter,
}

impl Addressing {
    #[inline(always)]
    fn window(self, address: u64) -> Window {
        match (self, address >> 32 << 32) {
            (Self::Shared, _) | (Self::Generic, SHARED_WINDOW) => Window::Shared,
            (Self::Generic, LOCAL_WINDOW) => Window::Local,
            (Self::Generic, PARAMETER_WINDOW) => Window::Parameter,
            _ => Window::Global,
        }
    }
}

/// The lanes whose `len` bytes lie within `size` bytes from `start`.
#[inline(always)]
fn within(addresses: &Addresses, len: usize, start: u64, size: usize) -> Mask {
    let last = (size - len) as u64;
    (0..LANES).fold(0, |mask, lane| {
        mask | Mask::from(addresses[lane].wrapping_sub(start) <= last) << lane
    })
}

#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

#[inline(always)]
fn exchange<const STORE: bool>(memory: &mut [u8], value: &mut [u8]) {
    if STORE { memory.copy_from_slice(value) } else { value.copy_from_slice(memory) }
}

/// Evaluates `$body` with `$name` as a constant that equals `$bytes`, so that it unrolls.
macro_rules! sized {
    ($name:ident = $bytes:expr, [$($size:literal),+], $body:expr) => {
        match $bytes {
            $($size => {
                const $name: usize = $size;
                $body
            })+
            other => unreachable!("decoding admits no access of {other} bytes"),
        }
    };
}

impl Warp {
    #[inline(always)]
    pub(super) fn addresses(&self, access: Access, base: Slot) -> Addresses {
        let mut addresses = if base.is_wide() {
            *self.registers.get(base)
        } else {
            self.registers.get::<u32>(base).map(u64::from)
        };
        let kept = if access.addressing == Addressing::Shared { u32::MAX.into() } else { u64::MAX };
        addresses
            .iter_mut()
            .for_each(|address| *address = address.wrapping_add_signed(access.offset) & kept);
        addresses
    }

    /// Moves `access.bytes` bytes for each lane in `mask`, from memory or to it.
    pub(super) fn transfer<const STORE: bool>(
        &mut self,
        context: &mut Context,
        access: Access,
        addresses: &Addresses,
        mask: Mask,
        payload: &mut Payload,
    ) -> Result {
        // SAFETY: `cuInit` has checked the CPU's features.
        unsafe {
            sized!(
                N = access.bytes,
                [1, 2, 4, 8, 16],
                transfer::<N, STORE>(self, context, access.addressing, addresses, mask, payload)
            )
        }
    }

    #[inline(always)]
    pub(super) fn load(
        &mut self,
        context: &mut Context,
        access: Access,
        instruction: &Instruction,
        mask: Mask,
    ) -> Result {
        let addresses = self.addresses(access, instruction.arguments()[0]);
        let first = mask.trailing_zeros() as usize;
        // Lanes that all read one parameter or one global value need one check between them.
        let uniform =
            matches!(
                access.addressing.window(addresses[first]),
                Window::Global | Window::Parameter
            ) && addresses.iter().fold(true, |same, &address| same & (address == addresses[first]));
        let mut payload = EMPTY;
        self.transfer::<false>(
            context,
            access,
            &addresses,
            if uniform { 1 << first } else { mask },
            &mut payload,
        )?;
        if context.counters.is_some()
            && access.addressing.window(addresses[first]) == Window::Global
        {
            let bytes =
                Request { addresses: &addresses, mask, len: access.bytes.into() }.distinct_bytes();
            self.in_flight.issue(instruction.results(), bytes);
            self.note_in_flight();
        }
        for (index, &result) in instruction.results().iter().enumerate() {
            sized!(N = access.element, [1, 2, 4, 8], {
                let sign = u64::from(access.signed) << (8 * N - 1);
                let element = |lane: usize| {
                    (word(&payload[lane][index * N..][..N]) ^ sign).wrapping_sub(sign)
                };
                if uniform {
                    let value = element(first);
                    self.registers.fill(result, mask, |_| value);
                } else {
                    self.registers.fill(result, mask, element);
                }
            });
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn store(
        &mut self,
        context: &mut Context,
        access: Access,
        instruction: &Instruction,
        mask: Mask,
    ) -> Result {
        let mut payload = EMPTY;
        for (index, &value) in instruction.arguments()[1..].iter().enumerate() {
            sized!(N = access.element, [1, 2, 4, 8], {
                for (lane, bytes) in payload.iter_mut().enumerate() {
                    bytes[index * N..][..N]
                        .copy_from_slice(&self.registers.lane(value, lane).to_le_bytes()[..N]);
                }
            });
        }
        self.transfer::<true>(
            context,
            access,
            &self.addresses(access, instruction.arguments()[0]),
            mask,
            &mut payload,
        )
    }

    pub(super) fn atomic(
        &mut self,
        context: &mut Context,
        access: Access,
        update: &ScalarFn,
        instruction: &Instruction,
        mask: Mask,
    ) -> Result {
        let (addresses, len) =
            (self.addresses(access, instruction.arguments()[0]), usize::from(access.bytes));
        for lane in lanes_in(mask) {
            self.culprit = lane;
            let (address, me) = (addresses[lane], context.clock.observer(self.thread(lane)));
            check_alignment(address, len)?;
            let bytes = if access.addressing.window(address) == Window::Shared {
                let offset = address as u32 as usize;
                context.shared.variable(offset, len)?;
                context.shared.update(me, offset..offset + len)?
            } else {
                context.memory.read(address, len)?;
                if let Some(watch) = &mut context.watch
                    && watch.covers(context.memory.find(address, len)?.0.start, true)
                {
                    watch.read(me, address, len)?;
                }
                context.memory.write(address, len)?
            };
            let mut arguments = self.arguments(instruction, lane);
            arguments[0] = word(bytes);
            bytes.copy_from_slice(&update(arguments).to_le_bytes()[..len]);
            self.registers.set_lane(instruction.results()[0], lane, arguments[0]);
        }
        if let Some(counters) = &mut context.counters {
            let (request, address) =
                (Request { addresses: &addresses, mask, len }, addresses[self.culprit]);
            if access.addressing.window(address) == Window::Shared {
                counters.record_shared(request);
            } else {
                let (allocation, _) = context.memory.find(address, len)?;
                counters.record_global((allocation.start, allocation.len), true, request);
            }
        }
        Ok(())
    }

    pub(super) fn copy_async(
        &mut self,
        context: &mut Context,
        [to, from]: [Access; 2],
        instruction: &Instruction,
        mask: Mask,
    ) -> Result {
        let [destinations, sources, sizes, ..] = instruction.slots;
        let (destinations, sources) =
            (self.addresses(to, destinations), self.addresses(from, sources));
        let (len, mut payload, mut whole) = (usize::from(to.bytes), EMPTY, 0);
        for lane in lanes_in(mask) {
            self.culprit = lane;
            // What is not read from the source is filled with zeros.
            match self.registers.lane(sizes, lane) as usize {
                0 => {}
                size if size == len => whole |= 1 << lane,
                size => {
                    ensure!(
                        size < len,
                        LaunchFailed,
                        "cp.async reads {size} bytes for a copy of {len}"
                    );
                    check_alignment(sources[lane], len)?;
                    payload[lane][..size]
                        .copy_from_slice(context.memory.read(sources[lane], size)?);
                }
            }
        }
        self.transfer::<false>(context, from, &sources, whole, &mut payload)?;
        self.transfer::<true>(context, to, &destinations, mask, &mut payload)?;
        for lane in lanes_in(mask) {
            let destination = destinations[lane] as usize..destinations[lane] as usize + len;
            context.shared.hold(destination.clone());
            self.copies.push(PendingCopy { lane, group: self.committed[lane], destination });
        }
        if let Some(counters) = &mut context.counters {
            counters.async_copies += 1;
            self.note_in_flight();
        }
        Ok(())
    }

    fn note_in_flight(&mut self) {
        self.in_flight.note_peak(self.copies.iter().map(|copy| copy.destination.len()).sum());
    }

    /// Delivers the copies of each lane in `mask`, except those of its `newest` committed groups.
    pub(super) fn wait_copies(&mut self, context: &mut Context, newest: u32, mask: Mask) {
        let (first_thread, committed) = (self.thread(0), &self.committed);
        let is_due = |copy: &mut PendingCopy| {
            mask >> copy.lane & 1 == 1 && copy.group + newest < committed[copy.lane]
        };
        for copy in self.copies.extract_if(.., is_due) {
            context
                .shared
                .deliver(context.clock.observer(first_thread + copy.lane), copy.destination);
        }
    }

    /// Releases the destinations of copies that were never waited for, so later blocks can use them.
    pub(super) fn abandon_copies(&mut self, context: &mut Context) {
        self.copies
            .drain(..)
            .for_each(|copy| context.shared.deliver(context.clock.observer(0), copy.destination));
    }
}

fn check_alignment(address: u64, len: usize) -> Result {
    ensure!(
        address.is_multiple_of(len as u64),
        Misaligned,
        "misaligned access of {len} bytes at {address:#x}"
    );
    Ok(())
}

vectorised! {
    /// Serves the lanes one allocation at a time. Nearly always, all are in the first.
    unsafe fn transfer<const N: usize, const STORE: bool>(
        warp: &mut Warp,
        context: &mut Context,
        addressing: Addressing,
        addresses: &Addresses,
        mut mask: Mask,
        payload: &mut Payload,
    ) -> Result {
        if addresses.iter().fold(0, |bits, address| bits | address) % N as u64 != 0 {
            for lane in lanes_in(mask) {
                warp.culprit = lane;
                check_alignment(addresses[lane], N)?;
            }
        }
        while mask != 0 {
            warp.culprit = mask.trailing_zeros() as usize;
            mask &= !match addressing.window(addresses[warp.culprit]) {
                Window::Global => transfer_global::<N, STORE>(warp, context, addresses, mask, payload)?,
                Window::Shared => transfer_shared::<N, STORE>(warp, context, addresses, mask, payload)?,
                Window::Local => transfer_local::<N, STORE>(warp, context, addresses, mask, payload)?,
                Window::Parameter => {
                    ensure!(!STORE, IllegalAddress, "write to a kernel's parameter");
                    read_parameters::<N>(warp, context, addresses, mask, payload)?
                }
            };
        }
        Ok(())
    }
}

// Each function below serves the culprit and the other lanes in its allocation, and returns them.

#[inline(always)]
fn transfer_global<const N: usize, const STORE: bool>(
    warp: &mut Warp,
    context: &mut Context,
    addresses: &Addresses,
    mask: Mask,
    payload: &mut Payload,
) -> Result<Mask> {
    let checks_reads = context.memory.checks_reads;
    let (allocation, _) = context.memory.find(addresses[warp.culprit], N)?;
    let (start, served) =
        (allocation.start, mask & within(addresses, N, allocation.start, allocation.len));
    // Pinned memory holds flags that any thread may raise.
    let (size, is_device) = (allocation.len, allocation.place == Place::Device);
    let mut watch = context
        .watch
        .as_deref_mut()
        .and_then(|watch| (is_device && watch.covers(start, STORE)).then_some(watch));
    let (bytes, written) = allocation.contents();
    for lane in lanes_in(served) {
        warp.culprit = lane;
        let offset = (addresses[lane] - start) as usize;
        let bits = (((1u32 << N) - 1) << (offset % 16)) as u16;
        if STORE {
            written[offset / 16] |= bits;
        } else if bits & !written[offset / 16] != 0 && checks_reads {
            let first = offset / 16 * 16 + (bits & !written[offset / 16]).trailing_zeros() as usize;
            return Err(allocation.unwritten(first));
        }
        let (memory, value) = (&mut bytes[offset..offset + N], &mut payload[lane][..N]);
        if let Some(watch) = &mut watch {
            let (me, address) = (context.clock.observer(warp.thread(lane)), addresses[lane]);
            if STORE {
                watch.write(me, address, N, memory != value)?
            } else {
                watch.read(me, address, N)?
            }
        }
        exchange::<STORE>(memory, value);
    }
    if let Some(counters) = &mut context.counters {
        counters.record_global((start, size), STORE, Request { addresses, mask: served, len: N });
    }
    Ok(served)
}

#[inline(always)]
fn transfer_shared<const N: usize, const STORE: bool>(
    warp: &mut Warp,
    context: &mut Context,
    addresses: &Addresses,
    mask: Mask,
    payload: &mut Payload,
) -> Result<Mask> {
    let address = addresses[warp.culprit];
    let variable = context.shared.variable(address as u32 as usize, N)?;
    let served =
        mask & within(addresses, N, (address >> 32 << 32) + variable.start as u64, variable.len());
    for lane in lanes_in(served) {
        warp.culprit = lane;
        let (me, offset, value) = (
            context.clock.observer(warp.thread(lane)),
            addresses[lane] as u32 as usize,
            &mut payload[lane][..N],
        );
        if STORE {
            context.shared.write(me, offset, value)?
        } else {
            context.shared.read(me, offset, value)?
        }
    }
    if let Some(counters) = &mut context.counters {
        counters.record_shared(Request { addresses, mask: served, len: N });
    }
    Ok(served)
}

/// The lanes in `mask` that are within the `size` bytes of a window, if the culprit is.
#[inline(always)]
fn within_window(
    warp: &Warp,
    addresses: &Addresses,
    mask: Mask,
    len: usize,
    size: usize,
    what: &str,
) -> Result<Mask> {
    let (window, offset) =
        (addresses[warp.culprit] >> 32 << 32, addresses[warp.culprit] as u32 as usize);
    if offset + len > size {
        return Err(fault!(
            IllegalAddress,
            "out of bounds: {len} bytes at byte {offset} of {size} bytes of {what}"
        ));
    }
    Ok(mask & within(addresses, len, window, size))
}

#[inline(always)]
fn transfer_local<const N: usize, const STORE: bool>(
    warp: &mut Warp,
    context: &Context,
    addresses: &Addresses,
    mask: Mask,
    payload: &mut Payload,
) -> Result<Mask> {
    let size = context.program.local_bytes;
    let served = within_window(warp, addresses, mask, N, size, "local memory")?;
    for lane in lanes_in(served) {
        exchange::<STORE>(
            &mut warp.local[lane * size + addresses[lane] as u32 as usize..][..N],
            &mut payload[lane][..N],
        );
    }
    Ok(served)
}

#[inline(always)]
fn read_parameters<const N: usize>(
    warp: &Warp,
    context: &Context,
    addresses: &Addresses,
    mask: Mask,
    payload: &mut Payload,
) -> Result<Mask> {
    let served = within_window(warp, addresses, mask, N, context.parameters.len(), "parameters")?;
    for lane in lanes_in(served) {
        payload[lane][..N]
            .copy_from_slice(&context.parameters[addresses[lane] as u32 as usize..][..N]);
    }
    Ok(served)
}
