//! Cuts tensors of one shape into rectangles that suit all their strides.

use std::ops::Range;

use mlx_spark_array::{Axes, Tensor};
use smallvec::SmallVec;

use super::{Block, Nest, byte_stride};

/// What a tile covers.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Part of one long row.
    Segment,
    /// Several short rows, whole, so that each tile still has enough work.
    Band,
    /// A square, which uses whole cache lines of operands that run across the rows.
    Square,
}

/// Columns are the first output's densest axis. Operands are numbered outputs first.
pub(crate) struct Tiling<'a> {
    outputs: &'a [Tensor],
    inputs: &'a [Tensor],
    nest: Nest,
    form: Form,
    rows: usize,
    columns: usize,
}

/// One rectangle of every operand.
pub(crate) struct Tile<'a> {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    row: usize,
    column: usize,
    planes: &'a [Block],
}

impl Tile<'_> {
    #[inline]
    pub(crate) fn block(&self, operand: usize) -> Block {
        self.planes[operand].at(self.row, self.column)
    }
}

impl<'a> Tiling<'a> {
    /// The least capacity that [`Tiling::cut`] takes, and the longest row that counts as short.
    pub(crate) const MIN_CAPACITY: usize = 64;

    /// Chooses the axes and the form of the tiles. The tensors are not empty.
    pub(crate) fn new(outputs: &'a [Tensor], inputs: &'a [Tensor]) -> Self {
        let (lead, operands) = (&outputs[0], outputs.len() + inputs.len());
        let mut axes: Axes =
            (0..lead.ndim()).rev().filter(|&axis| lead.shape()[axis] > 1).collect();
        let density = |axis: &usize| lead.strides()[*axis].unsigned_abs();
        if !axes.iter().is_sorted_by_key(density) {
            axes.sort_unstable_by_key(density);
        }
        let mut nest = Nest::new(operands);
        for &axis in &axes {
            nest.push(
                lead.shape()[axis],
                outputs.iter().chain(inputs).map(|t| byte_stride(t, axis)),
            );
        }

        let across = (1..operands).find_map(|operand| {
            let step = |level: usize| nest.stride(level, operand).unsigned_abs();
            (1..nest.levels())
                .filter(|&level| (1..step(0)).contains(&step(level)))
                .min_by_key(|&l| step(l))
        });
        let is_tiny = nest.size(0) * nest.size(1) < Self::MIN_CAPACITY;
        let longest = || (1..nest.levels()).rev().max_by_key(|&level| nest.size(level));
        if let Some(level) = if is_tiny { longest() } else { across } {
            nest.make_second(level);
        }
        let form = if nest.levels() > 1 && nest.size(0) <= Self::MIN_CAPACITY {
            Form::Band
        } else if across.is_some() {
            Form::Square
        } else {
            Form::Segment
        };
        Self { outputs, inputs, nest, form, rows: 1, columns: 1 }
    }

    #[inline]
    fn operand(&self, operand: usize) -> &Tensor {
        self.outputs.get(operand).unwrap_or_else(|| &self.inputs[operand - self.outputs.len()])
    }

    /// Whether each tile of `operand` is dense and row-major.
    #[inline]
    pub(crate) fn is_dense(&self, operand: usize) -> bool {
        let (nest, width) = (&self.nest, self.operand(operand).dtype().size() as isize);
        let dense_rows = nest.levels() == 0 || nest.stride(0, operand) == width;
        dense_rows
            && match self.form {
                Form::Segment => true,
                Form::Band => nest.stride(1, operand) == width * nest.size(0) as isize,
                Form::Square => false,
            }
    }

    /// Whether tiles are squares, which gain more than others from being large.
    pub(crate) fn is_transposing(&self) -> bool {
        self.form == Form::Square
    }

    /// Sizes the tiles to hold at most `capacity` elements, a power of two.
    #[inline]
    pub(crate) fn cut(&mut self, capacity: usize) {
        let (height, width) = (self.nest.size(1), self.nest.size(0));
        (self.rows, self.columns) = match self.form {
            // Equal parts leave no sliver at the end of a row.
            Form::Segment => {
                (1, width.div_ceil(width.div_ceil(capacity)).next_multiple_of(32).min(width))
            }
            Form::Band => ((capacity / width).min(height), width),
            Form::Square => {
                let rows = height.min(1 << (capacity.ilog2() / 2));
                (rows, (capacity / rows.next_power_of_two()).min(width))
            }
        };
    }

    /// The elements in a full tile.
    #[inline]
    pub(crate) fn tile_size(&self) -> usize {
        self.rows * self.columns
    }

    /// The tiles down and across one plane.
    #[inline]
    fn grid(&self) -> (usize, usize) {
        (self.nest.size(1).div_ceil(self.rows), self.nest.size(0).div_ceil(self.columns))
    }

    /// The number of tiles.
    #[inline]
    pub(crate) fn count(&self) -> usize {
        let (down, across) = self.grid();
        down * across * self.nest.count_from(2)
    }

    /// Calls `work` on the tiles with these numbers.
    #[inline]
    pub(crate) fn visit(&self, tiles: Range<usize>, mut work: impl FnMut(&Tile)) {
        let (height, width) = (self.nest.size(1), self.nest.size(0));
        let (mut plane, mut row, mut column) = (0, 0, 0);
        if tiles.start > 0 {
            let (down, across) = self.grid();
            plane = tiles.start / across / down;
            row = tiles.start / across % down * self.rows;
            column = tiles.start % across * self.columns;
        }
        let mut planes = SmallVec::<[Block; 8]>::new();
        for _ in tiles {
            if planes.is_empty() {
                for (operand, tensor) in self.outputs.iter().chain(self.inputs).enumerate() {
                    planes.push(Block {
                        start: tensor
                            .data::<u8>()
                            .wrapping_offset(self.nest.offset(2, plane, operand)),
                        row_stride: self.nest.stride(1, operand),
                        column_stride: self.nest.stride(0, operand),
                    });
                }
            }
            let (rows, columns) = (self.rows.min(height - row), self.columns.min(width - column));
            work(&Tile { rows, columns, row, column, planes: &planes });
            column += columns;
            if column == width {
                (row, column) = (row + rows, 0);
            }
            if row == height {
                (plane, row) = (plane + 1, 0);
                planes.clear();
            }
        }
    }
}
