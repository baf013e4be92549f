//! Gathers, scatters and their index checks.

use mlx_spark::{Array, BinaryOp, Dtype, ErrorKind, Kernel, Scalar, ScatterOp, binary};

use crate::reference;
use crate::support::*;

/// A table `B ++ K ++ R` and random indices `B ++ I` into it.
struct Lookup {
    axis: usize,
    table_shape: Vec<usize>,
    list_shape: Vec<usize>,
    indices: Vec<Input>,
}

impl Lookup {
    fn new([b, k, i, r]: [&[usize]; 4], dtype: Dtype, layout: Layout) -> Self {
        let (shape, mut rng) = ([b, i].concat(), Rng(7));
        let index = |&size: &usize| {
            let lowest = if dtype.is_signed() { -(size as i64) } else { 0 };
            let draw = |_| lowest + (rng.bits() % (size as i64 - lowest) as u64) as i64;
            Input::new(
                &(0..shape.iter().product::<usize>()).map(draw).collect::<Vec<_>>(),
                &shape,
                dtype,
                layout,
            )
        };
        let indices = k.iter().map(index).collect();
        Self {
            axis: b.len(),
            table_shape: [b, k, r].concat(),
            list_shape: [b, i, r].concat(),
            indices,
        }
    }

    /// The position in the table of each element of the list.
    fn places(&self) -> impl Iterator<Item = usize> {
        let rank = self.indices[0].array.ndim();
        (0..self.list_shape.iter().product()).map(move |n| {
            let at = coordinates(n, &self.list_shape);
            let which = position(&at[..rank], &self.list_shape[..rank]);
            let sizes = &self.table_shape[self.axis..];
            let wrap = |(index, &size): (&Input, _)| {
                index.values[which].to_f64().rem_euclid(size as f64) as usize
            };
            let picked: Vec<_> = self.indices.iter().zip(sizes).map(wrap).collect();
            position(&[&at[..self.axis], &picked, &at[rank..]].concat(), &self.table_shape)
        })
    }

    fn apply(&self, kernel: Kernel, leading: &[&Array]) -> Array {
        let indices = self.indices.iter().map(|index| &index.array);
        apply(kernel, &leading.iter().copied().chain(indices).collect::<Vec<_>>())
    }

    fn check_gather(&self, dtype: Dtype, layout: Layout) {
        let table = Input::random(&self.table_shape, dtype, layout, 1);
        let expected: Vec<_> = self.places().map(|n| table.values[n]).collect();
        let got = self.apply(Kernel::Gather { axis: self.axis }, &[&table.array]);
        assert_exact(format!("gather from {:?}, {layout:?}", self.table_shape), &got, &expected);
    }

    fn check_scatter(&self, op: ScatterOp, dtype: Dtype, layout: Layout) {
        let table = Input::random(&self.table_shape, dtype, layout, 1);
        let updates = Input::random(&self.list_shape, dtype, layout, 2);
        let combine = match (op, dtype) {
            (ScatterOp::Replace, _) => None,
            (ScatterOp::Max, _) | (ScatterOp::Add, Dtype::Bool) => Some(BinaryOp::Maximum),
            (ScatterOp::Min, _) | (ScatterOp::Multiply, Dtype::Bool) => Some(BinaryOp::Minimum),
            (ScatterOp::Add, _) => Some(BinaryOp::Add),
            (ScatterOp::Multiply, _) => Some(BinaryOp::Multiply),
        };
        let mut expected = table.values.clone();
        for (n, &update) in self.places().zip(&updates.values) {
            expected[n] =
                combine.map_or(update, |op| reference::binary(op, expected[n], update, dtype));
        }
        let got =
            self.apply(Kernel::Scatter { op, axis: self.axis }, &[&table.array, &updates.array]);
        // The few terms of a sum may cancel, leaving the accumulator's error.
        let scale = 4.0 * tolerance(dtype.accumulator()) / tolerance(dtype);
        assert_close(
            format!("{op:?} into {:?}, {layout:?}", self.table_shape),
            &got,
            &expected,
            scale,
        );
    }
}

const OPS: [ScatterOp; 5] =
    [ScatterOp::Replace, ScatterOp::Add, ScatterOp::Multiply, ScatterOp::Max, ScatterOp::Min];
const ELEMENTS: [&[usize]; 4] = [&[], &[11], &[23], &[]];
const ROWS: [&[usize]; 4] = [&[], &[5], &[2, 4], &[37]];

#[test]
fn every_dtype_of_element_and_of_index() {
    for parts in [ELEMENTS, ROWS] {
        for dtype in Dtype::ALL {
            let lookup = Lookup::new(
                parts,
                if dtype.is_integer() { dtype } else { Dtype::I32 },
                Layout::Dense,
            );
            lookup.check_gather(dtype, Layout::Dense);
            OPS.into_iter().for_each(|op| lookup.check_scatter(op, dtype, Layout::Dense));
        }
    }
}

#[test]
fn any_axes_in_any_layout() {
    let cases: [[&[usize]; 4]; 6] = [
        ROWS,
        [&[3], &[7], &[9], &[]],
        [&[2, 3], &[4, 5], &[6], &[2, 3]],
        [&[], &[4], &[], &[3, 2, 5]],
        [&[], &[30, 20], &[2, 600], &[]],
        [&[2], &[3], &[0], &[4]],
    ];
    for (parts, layout) in
        cases.into_iter().flat_map(|parts| Layout::ALL.map(|layout| (parts, layout)))
    {
        let lookup = Lookup::new(parts, Dtype::I32, layout);
        lookup.check_gather(Dtype::F32, layout);
        lookup.check_scatter(ScatterOp::Replace, Dtype::F32, layout);
        lookup.check_scatter(ScatterOp::Add, Dtype::F32, layout);
    }
}

#[test]
fn lookups_large_enough_to_split() {
    let cases: [[&[usize]; 4]; 2] = [[&[], &[9], &[32], &[2100]], [&[40], &[50], &[400], &[]]];
    for parts in cases {
        let lookup = Lookup::new(parts, Dtype::I32, Layout::Dense);
        lookup.check_gather(Dtype::I32, Layout::Dense);
        lookup.check_scatter(ScatterOp::Replace, Dtype::I32, Layout::Dense);
        lookup.check_scatter(ScatterOp::Add, Dtype::I32, Layout::Dense);
    }
}

#[test]
fn a_few_updates_to_a_large_narrow_table() {
    for (dtype, layout) in [(Dtype::BF16, Layout::Reversed), (Dtype::I8, Layout::Transposed)] {
        let lookup = Lookup::new([&[], &[12], &[20], &[2, 400]], Dtype::I64, Layout::Dense);
        lookup.check_scatter(ScatterOp::Add, dtype, layout);
        let lookup = Lookup::new([&[2], &[900], &[5], &[]], Dtype::U16, Layout::Dense);
        lookup.check_scatter(ScatterOp::Max, dtype, layout);
    }
}

#[test]
fn a_bfloat16_histogram_counts_past_256() {
    let (bins, one) = (array(&[0, 0], &[2], Dtype::BF16), array(&[1], &[], Dtype::BF16));
    let indices = array(&[1; 1000], &[1000], Dtype::I32);
    assert_exact(
        "count",
        &apply(Kernel::Scatter { op: ScatterOp::Add, axis: 0 }, &[&bins, &one, &indices]),
        &[0, 1000],
    );
}

#[test]
fn an_index_out_of_range_is_an_error_that_lasts() {
    let table = Input::random(&[5, 3], Dtype::F32, Layout::Dense, 1);
    let update = array(&[1], &[], Dtype::F32);
    let bad = [
        (5, Dtype::I32),
        (-6, Dtype::I8),
        (30_000_000, Dtype::U32),
        (1 << 32, Dtype::I64),
        (u64::MAX.into(), Dtype::U64),
    ];
    for (index, dtype) in bad {
        let indices = array(&[0, index, 4].map(Scalar::Int), &[3], dtype);
        let scatter =
            |op| apply(Kernel::Scatter { op, axis: 0 }, &[&table.array, &update, &indices]);
        let gather = apply(Kernel::Gather { axis: 0 }, &[&table.array, &indices]);
        for failed in [gather, scatter(ScatterOp::Replace), scatter(ScatterOp::Add)] {
            let derived = binary(BinaryOp::Add, &failed, 1).unwrap();
            for array in [&derived, &failed, &failed] {
                let error = array.to_bytes().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Index, "{error}");
                assert!(
                    error.message().contains(&index.to_string()),
                    "{error} does not name {index}"
                );
            }
        }
    }
    assert_exact("the table", &table.array, &table.values);
}
