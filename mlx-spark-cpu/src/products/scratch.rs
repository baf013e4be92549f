//! Working memory that each thread keeps from one product to the next.
//!
//! The pool behind arrays takes a lock and can refuse. These buffers are taken inside tasks, many
//! times a product, and the caches bound their sizes.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

/// Larger buffers go back to the system: the work that needs them dwarfs their page faults.
const KEEP_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

// SAFETY: a `CacheLine` is 64 bytes with no padding, and any bytes are valid.
unsafe impl Zeroable for CacheLine {}
// SAFETY: as for `Zeroable`.
unsafe impl Pod for CacheLine {}

thread_local! {
    /// Small buffers and large ones. Few large ones are in use at once, and keeping them apart stops
    /// every buffer from growing to their size in turn.
    static SPARE: RefCell<[Vec<Vec<CacheLine>>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

/// Which of the spare buffers suit this many lines.
fn class(lines: usize) -> usize {
    usize::from(lines * size_of::<CacheLine>() > 1 << 20)
}

/// A slice aligned to a cache line, which holds whatever its last user left.
pub struct Scratch<T> {
    lines: Vec<CacheLine>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Scratch<T> {
    pub fn new(len: usize) -> Self {
        let needed = (len * size_of::<T>()).div_ceil(size_of::<CacheLine>());
        let mut lines =
            SPARE.with_borrow_mut(|spare| spare[class(needed)].pop()).unwrap_or_default();
        if lines.len() < needed {
            lines = vec![CacheLine::zeroed(); needed];
        }
        Self { lines, len, element: PhantomData }
    }

    pub fn filled(len: usize, value: T) -> Self {
        let mut scratch = Self::new(len);
        scratch.fill(value);
        scratch
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(
            &bytemuck::cast_slice::<_, u8>(&self.lines)[..self.len * size_of::<T>()],
        )
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes = bytemuck::cast_slice_mut::<_, u8>(&mut self.lines);
        bytemuck::cast_slice_mut(&mut bytes[..self.len * size_of::<T>()])
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        if size_of_val(&self.lines[..]) <= KEEP_BYTES {
            let lines = std::mem::take(&mut self.lines);
            SPARE.with_borrow_mut(|spare| spare[class(lines.len())].push(lines));
        }
    }
}
