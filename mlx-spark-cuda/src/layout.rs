//! One shape with the strides of several operands, in the fewest axes.

use smallvec::SmallVec;

/// The Rust side of `Layout` in `kernels/types.cuh`.
#[derive(Clone)]
pub(crate) struct Layout {
    operands: usize,
    /// For each axis, fastest first: its size, then each operand's stride. There is at least one.
    words: SmallVec<[isize; 24]>,
}

impl Layout {
    /// The row-major traversal of `shape`.
    pub fn new(shape: &[usize], strides: &[&[isize]]) -> Self {
        Self::over((0..shape.len()).rev(), shape, strides)
    }

    /// The traversal of some axes of `shape`, named fastest first. Axes of size 1 are dropped, and
    /// neighbours that every operand spaces evenly are merged.
    pub fn over(
        axes: impl IntoIterator<Item = usize>,
        shape: &[usize],
        strides: &[&[isize]],
    ) -> Self {
        let mut words = SmallVec::<[isize; 24]>::new();
        let width = 1 + strides.len();
        for axis in axes.into_iter().filter(|&axis| shape[axis] != 1) {
            let steps = strides.iter().map(|strides| strides[axis]);
            match words.rchunks_mut(width).next() {
                Some([size, inner @ ..])
                    if inner.iter().map(|stride| stride * *size).eq(steps.clone()) =>
                {
                    *size *= shape[axis] as isize;
                }
                _ => words.extend([shape[axis] as isize].into_iter().chain(steps)),
            }
        }
        if words.is_empty() {
            words.resize(width, 1);
        }
        Self { operands: strides.len(), words }
    }

    pub fn operands(&self) -> usize {
        self.operands
    }

    pub fn words(&self) -> &[isize] {
        &self.words
    }

    /// Each axis's size and strides, fastest first.
    pub fn axes(&self) -> impl ExactSizeIterator<Item = (usize, &[isize])> {
        self.words.chunks(1 + self.operands).map(|axis| (axis[0] as usize, &axis[1..]))
    }

    pub fn rank(&self) -> usize {
        self.axes().len()
    }

    pub fn size(&self) -> usize {
        self.axes().map(|(size, _)| size).product()
    }

    /// The size of the fastest axis.
    pub fn inner_size(&self) -> usize {
        self.words[0] as usize
    }

    /// An operand's stride on the fastest axis.
    pub fn inner_stride(&self, operand: usize) -> isize {
        self.words[1 + operand]
    }

    /// Whether an operand is dense on the fastest axis, and a multiple of `width` on every other.
    pub fn has_vectors(&self, operand: usize, width: usize) -> bool {
        self.inner_stride(operand) == 1
            && self
                .axes()
                .skip(1)
                .all(|(_, strides)| strides[operand].unsigned_abs().is_multiple_of(width))
    }

    /// The traversal that visits every `width`-th element of the fastest axis.
    pub fn in_vectors(mut self, width: usize) -> Self {
        self.words[0] /= width as isize;
        self.words[1..=self.operands].iter_mut().for_each(|stride| *stride *= width as isize);
        self
    }

    /// An operand's offset for the element that is `index`-th in the traversal.
    pub fn offset(&self, operand: usize, mut index: usize) -> isize {
        let mut offset = 0;
        for (size, strides) in self.axes() {
            offset += (index % size) as isize * strides[operand];
            index /= size;
        }
        offset
    }
}
