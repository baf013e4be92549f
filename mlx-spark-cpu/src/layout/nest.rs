//! Nested loops over several operands, with as few levels as their strides allow.

use smallvec::SmallVec;

/// Loop levels, innermost first. Asking past the last gives a level of size 1.
pub(crate) struct Nest {
    operands: usize,
    sizes: SmallVec<[usize; 4]>,
    /// The operands' strides, level by level.
    strides: SmallVec<[isize; 16]>,
}

impl Nest {
    #[inline]
    pub(crate) fn new(operands: usize) -> Self {
        Self { operands, sizes: SmallVec::new(), strides: SmallVec::new() }
    }

    /// Adds an outer level, merging it into the last if it continues that one in every operand.
    #[inline]
    pub(crate) fn push(&mut self, size: usize, strides: impl IntoIterator<Item = isize>) {
        if size == 1 {
            return;
        }
        let start = self.strides.len();
        for stride in strides {
            self.strides.push(stride);
        }
        if let Some(inner_size) = self.sizes.last_mut() {
            let (inner, outer) = self.strides[start - self.operands..].split_at(self.operands);
            if inner.iter().zip(outer).all(|(a, &b)| a.wrapping_mul(*inner_size as isize) == b) {
                *inner_size *= size;
                return self.strides.truncate(start);
            }
        }
        self.sizes.push(size);
    }

    #[inline]
    pub(crate) fn levels(&self) -> usize {
        self.sizes.len()
    }

    #[inline]
    pub(crate) fn size(&self, level: usize) -> usize {
        self.sizes.get(level).copied().unwrap_or(1)
    }

    #[inline]
    pub(crate) fn stride(&self, level: usize, operand: usize) -> isize {
        self.strides.get(level * self.operands + operand).copied().unwrap_or(0)
    }

    /// The iterations of the levels from `level` outwards.
    #[inline]
    pub(crate) fn count_from(&self, level: usize) -> usize {
        self.sizes.iter().skip(level).product()
    }

    /// Where `operand` is at iteration `index` of the levels from `level` outwards.
    #[inline]
    pub(crate) fn offset(&self, mut level: usize, mut index: usize, operand: usize) -> isize {
        let mut offset = 0;
        while index >= self.size(level) {
            offset += (index % self.sizes[level]) as isize * self.stride(level, operand);
            index /= self.sizes[level];
            level += 1;
        }
        offset + index as isize * self.stride(level, operand)
    }

    /// Moves a level to position 1, keeping the order of the others.
    pub(crate) fn make_second(&mut self, level: usize) {
        self.sizes[1..=level].rotate_right(1);
        self.strides[self.operands..(level + 1) * self.operands].rotate_right(self.operands);
    }
}
