//! Size classes, and the store of released blocks.

use std::collections::VecDeque;

use crate::Allocation;

const SMALLEST: usize = 64;
const LARGEST_BINNED: usize = 1 << 20;
const CLASSES_PER_DOUBLING: usize = 4;
const BINS: usize = bin(LARGEST_BINNED) + 1;
/// Large blocks are mostly weights, so they are rounded only to the largest page size in use.
const LARGE_STEP: usize = 64 << 10;

/// The size of the block that serves a request for `bytes`.
#[inline]
pub(crate) fn size_class(bytes: usize) -> usize {
    if bytes > LARGEST_BINNED {
        return bytes.checked_next_multiple_of(LARGE_STEP).unwrap_or(usize::MAX);
    }
    let bytes = bytes.max(SMALLEST);
    let step = ((1 << bytes.ilog2()) / CLASSES_PER_DOUBLING).max(SMALLEST);
    (bytes + step - 1) & !(step - 1)
}

/// Whether a block of `size` bytes may serve a request of the size class `class`.
pub(crate) fn fits(size: usize, class: usize) -> bool {
    size == class || (class > LARGEST_BINNED && size > class && size - class <= class / 4)
}

const fn bin(class: usize) -> usize {
    let doubling = class.ilog2();
    let step = class >> (doubling - CLASSES_PER_DOUBLING.ilog2());
    (doubling - SMALLEST.ilog2()) as usize * CLASSES_PER_DOUBLING + step - CLASSES_PER_DOUBLING
}

/// Blocks that nothing uses. The newest is reused first, as it is likeliest to be in the
/// processor's cache.
pub(crate) struct Cache<B> {
    binned: [Vec<Allocation<B>>; BINS],
    /// Oldest first. A search costs little beside filling a block of over a mebibyte.
    large: VecDeque<Allocation<B>>,
    bytes: usize,
}

impl<B> Cache<B> {
    pub(crate) fn new() -> Self {
        Self { binned: std::array::from_fn(|_| Vec::new()), large: VecDeque::new(), bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn put(&mut self, allocation: Allocation<B>) {
        self.bytes += allocation.size();
        match allocation.size() {
            size @ ..=LARGEST_BINNED => self.binned[bin(size)].push(allocation),
            _ => self.large.push_back(allocation),
        }
    }

    pub(crate) fn take(&mut self, class: usize) -> Option<Allocation<B>> {
        let allocation = if class <= LARGEST_BINNED {
            self.binned[bin(class)].pop()?
        } else {
            let sizes = self.large.iter().map(Allocation::size).enumerate().rev();
            let best = sizes.filter(|&(_, size)| fits(size, class)).min_by_key(|&(_, size)| size);
            self.large.remove(best?.0)?
        };
        self.bytes -= allocation.size();
        Some(allocation)
    }

    /// Removes blocks until at most `bytes` are left: the oldest large ones, then the largest.
    pub(crate) fn shrink_to(&mut self, bytes: usize) -> Vec<Allocation<B>> {
        let mut evicted = Vec::new();
        while self.bytes > bytes {
            let next = self.large.pop_front();
            let next = next.or_else(|| self.binned.iter_mut().rev().find_map(Vec::pop));
            let Some(allocation) = next else { break };
            self.bytes -= allocation.size();
            evicted.push(allocation);
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_waste_little_and_have_a_bin_each() {
        let mut class_of_bin = [None; BINS];
        for bytes in 0..=LARGEST_BINNED {
            let class = size_class(bytes);
            assert!(class >= bytes && class - bytes <= SMALLEST.max(bytes / 4), "{bytes}");
            assert_eq!(*class_of_bin[bin(class)].get_or_insert(class), class);
        }
        assert_eq!(size_class(LARGEST_BINNED + 1), LARGEST_BINNED + LARGE_STEP);
        assert_eq!(size_class(usize::MAX - 1), usize::MAX);
    }
}
