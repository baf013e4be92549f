//! Matrix products that select their matrices, blocks or inner ranges.

use mlx_spark_array::ScatterOp;

use crate::prelude::*;

/// Multiplies the matrices of `a` at `lhs_indices` by those of `b` at `rhs_indices`.
///
/// Indices count through an operand's flattened leading axes, and default to all of its matrices
/// in their own arrangement. The two broadcast together to give the result's leading axes.
/// Products that share a matrix of `b` are grouped, so the indices need not be sorted.
pub fn gather_mm(
    a: &Array,
    b: &Array,
    lhs_indices: Option<&Array>,
    rhs_indices: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "gather_mm";
    as_matrices(OP, a, b, |a, b| {
        let stack = merge_axes(b, 0, b.ndim() - 2)?;
        let batch = &b.shape()[..b.ndim() - 2];
        gathered_product(OP, a, lhs_indices, batch, rhs_indices, |a, chosen| {
            matmul(a, &take(&stack, chosen, 0)?)
        })
    })
}

/// Routes the matrices of `a` to right-hand matrices whose leading axes are `rhs_batch`.
/// `product` multiplies a stack of left matrices by the right ones with the given flat indices.
pub(crate) fn gathered_product(
    op: &'static str,
    a: &Array,
    lhs_indices: Option<&Array>,
    rhs_batch: &[usize],
    rhs_indices: Option<&Array>,
    product: impl FnOnce(&Array, &Array) -> Result<Array>,
) -> Result<Array> {
    let (lhs_batch, [rows, _]) = check::trailing(op, "the left operand", a)?;
    // Looking the indices up in a count checks their range and resolves negative ones.
    let positions = |batch: &[usize], indices: Option<&Array>| {
        let all = iota(batch.iter().product(), Dtype::I32)?;
        let chosen = indices.map_or_else(|| all.reshape(batch), |given| take(&all, given, 0));
        chosen.map_err(|error| error.in_op(op))
    };
    let (lhs, rhs) = (positions(lhs_batch, lhs_indices)?, positions(rhs_batch, rhs_indices)?);
    let batch = common_shape(op, [lhs.shape(), rhs.shape()])?;
    let flat = |indices: Array| flatten(&broadcast_to(indices, &batch)?, 0, -1);
    let (lhs, rhs, a) = (flat(lhs)?, flat(rhs)?, merge_axes(a, 0, lhs_batch.len())?);

    let choices: usize = rhs_batch.iter().product();
    let products = if rhs.size() <= 2 * choices {
        product(&take(&a, &lhs, 0)?, &rhs)?
    } else {
        let Routing { slots, owners, block } = Routing::new(&rhs, choices)?;
        let (count, spare) = (owners.size(), zeros(&[owners.size() * block], Dtype::I32)?);
        let sources = scatter(&spare, std::slice::from_ref(&slots), lhs, 0, ScatterOp::Replace)?;
        let blocks = take(&a, &sources.reshape(&[count, block])?, 0)?;
        let products = product(&merge_axes(&blocks, 1, 2)?, &owners)?;
        take(&products.reshape(&[count * block, rows, products.shape()[2]])?, &slots, 0)?
    };
    products.reshape(&[&batch, &products.shape()[1..]].concat())
}

/// Deals products into equal blocks that each use one right-hand matrix.
///
/// Each matrix's share is padded to whole blocks. With blocks of the mean share, at most twice as
/// many blocks as matrices are needed whatever the indices are, so shapes stay static while the
/// work and the copies of the matrices are at most doubled.
struct Routing {
    /// For each product, its place among the blocks' rows.
    slots: Array,
    /// For each block, its matrix.
    owners: Array,
    block: usize,
}

impl Routing {
    fn new(chosen: &Array, choices: usize) -> Result<Self> {
        let block = chosen.size().div_ceil(choices);
        let before = |x: &Array| cumsum(x, 0, false, false, None);
        let none = zeros(&[choices], Dtype::I32)?;
        let shares = scatter(&none, std::slice::from_ref(chosen), 1, 0, ScatterOp::Add)?;
        let blocks = floor_divide(add(&shares, block - 1)?, block)?;
        let padding = before(&subtract(multiply(&blocks, block)?, shares)?)?;
        let rank = argsort(&argsort(chosen, 0)?, 0)?.astype(Dtype::I32)?;
        let ends = cumsum(&blocks, 0, false, true, None)?;
        let owners = searchsorted(&ends, &iota(2 * choices - 1, Dtype::I32)?, Side::Right)?;
        let slots = add(rank, take(&padding, chosen, 0)?)?;
        Ok(Self { slots, owners: minimum(owners, choices - 1)?, block })
    }
}

/// For each `[start, stop)` pair in the last axis of `segments`, the product of those columns of
/// the matrix `a` with those rows of the matrix `b`.
pub fn segmented_mm(a: &Array, b: &Array, segments: &Array) -> Result<Array> {
    const OP: &str = "segmented_mm";
    let ([_, inner], [_, _]) = (check::dims(OP, "a", a)?, check::dims(OP, "b", b)?);
    check::integers(OP, "the segments", segments)?;
    let (batch, [pair]) = check::trailing(OP, "the segments", segments)?;
    ensure!(pair == 2, OP, "segments are pairs, but their shape is {:?}", segments.shape());
    let segments = saturate(segments, Dtype::I64)?;
    let bound = |which| expand_dims(&pick(&segments, batch.len(), which)?, [-2, -1]);
    let position = iota(inner, Dtype::I64)?;
    let inside = bitwise_and(less_equal(bound(0)?, &position)?, less(position, bound(1)?)?)?;
    matmul(&r#where(&inside, a, 0)?, &r#where(matrix_transpose(&inside)?, b, 0)?)
}

/// The matrix product with square blocks of the operands or the result masked out.
///
/// A mask has one entry for each block of `block_size` (32 or 64) rows and columns, rounded up.
/// A boolean mask zeroes the blocks where it is false, and any other mask scales them.
pub fn block_masked_mm(
    a: &Array,
    b: &Array,
    block_size: usize,
    mask_out: Option<&Array>,
    mask_lhs: Option<&Array>,
    mask_rhs: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "block_masked_mm";
    ensure!(matches!(block_size, 32 | 64), OP, "block_size must be 32 or 64, not {block_size}");
    let dtype = a.dtype().promote(b.dtype());
    let masked = |x: &Array, mask: Option<&Array>| {
        let Some(mask) = mask else { return Ok(x.clone()) };
        let (_, [rows, columns]) = check::trailing(OP, "a matrix", x)?;
        let blocks = [rows, columns].map(|length| length.div_ceil(block_size));
        let batch = &mask.shape()[..mask.ndim().saturating_sub(2)];
        check::broadcasts_to(OP, "a mask", &mask.shape()[batch.len()..], &blocks)?;
        let mut mask = broadcast_to(mask, &[batch, &blocks].concat())?;
        for (axis, length) in [(batch.len(), rows), (batch.len() + 1, columns)] {
            mask = narrow(&repeat(&mask, block_size, axis as isize)?, axis, 0, length)?;
        }
        match mask.dtype() {
            Dtype::Bool => r#where(mask, x, 0),
            _ => multiply(x, mask.astype(dtype)?),
        }
    };
    as_matrices(OP, a, b, |a, b| {
        masked(&matmul(&masked(a, mask_lhs)?, &masked(b, mask_rhs)?)?, mask_out)
    })
}
