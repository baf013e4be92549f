//! Copies, fills and writes into windows.

use mlx_spark::{Array, AxisRange, Dtype, Kernel, Primitive, Scalar, Window};

use crate::support::*;

/// One dtype of each width, and the one that is aligned to less than its width.
const WIDTHS: [Dtype; 5] = [Dtype::U8, Dtype::BF16, Dtype::F32, Dtype::I64, Dtype::C64];

#[test]
fn views_are_copied_in_row_major_order() {
    for shape in [&[0, 4][..], &[9], &[3, 50], &[50, 3], &[83, 70], &[17, 4, 33], &[2, 3, 2, 3, 2]]
    {
        for (dtype, layout) in
            WIDTHS.into_iter().flat_map(|dtype| Layout::ALL.map(|layout| (dtype, layout)))
        {
            let x = Input::random(shape, dtype, layout, 1);
            assert_exact(
                format!("{shape:?}, {layout:?}"),
                &x.array.contiguous().unwrap(),
                &x.values,
            );
        }
    }
}

#[test]
fn a_large_transpose() {
    // The last two have strides that a cache aliases, which the CPU copies another way.
    for (shape, dtype) in
        [([259, 301], Dtype::I32), ([256, 75], Dtype::I64), ([512, 9], Dtype::I16)]
    {
        let x = Input::random(&shape, dtype, Layout::Transposed, 1);
        assert_exact("transpose", &x.array.contiguous().unwrap(), &x.values);
    }
}

#[test]
fn constants_and_counting() {
    init();
    for dtype in Dtype::ALL {
        let value = Rng(1).scalar(dtype);
        let filled = Array::constant(value, &[3, 201], dtype).unwrap().contiguous().unwrap();
        assert_exact("full", &filled, &[value; 603]);
    }
    for (len, dtype) in [(0, Dtype::I32), (40_000, Dtype::I32), (77, Dtype::I64)] {
        assert_exact(
            "iota",
            &apply(Kernel::Iota { len, dtype }, &[]),
            &(0..len).collect::<Vec<_>>(),
        );
    }
}

#[test]
fn an_update_touches_only_its_window() {
    let shape = [40, 45];
    let ranges = |rows: (usize, isize), columns: (usize, isize)| {
        [(rows, 19), (columns, 21)].map(|((start, step), len)| AxisRange { start, step, len })
    };
    for [rows, columns] in
        [ranges((3, 1), (5, 1)), ranges((39, -2), (44, -1)), ranges((0, 1), (1, 2))]
    {
        for (dtype, layout) in
            WIDTHS.into_iter().zip(Layout::ALL.into_iter().cycle().skip(rows.start))
        {
            let target = Input::random(&shape, dtype, Layout::Dense, 1);
            let update = Input::random(&[rows.len, columns.len], dtype, layout, 2);
            let mut expected = target.values.clone();
            let at = |range: AxisRange, i: usize| {
                range.start.wrapping_add_signed(i as isize * range.step)
            };
            for (n, &value) in update.values.iter().enumerate() {
                expected[position(
                    &[at(rows, n / columns.len), at(columns, n % columns.len)],
                    &shape,
                )] = value;
            }
            let got = target
                .array
                .slice_update(Window([rows, columns].into_iter().collect()), &update.array);
            assert_exact(format!("{rows:?}, {layout:?}"), &got.unwrap(), &expected);
            assert_exact("the target, which is still in use", &target.array, &target.values);
        }
    }
}

#[test]
fn concatenation() {
    for dtype in WIDTHS {
        let widths = [1, 70, 0, 5, 18].into_iter().zip(Layout::ALL);
        let parts: Vec<_> =
            widths.map(|(width, layout)| Input::random(&[20, width], dtype, layout, 1)).collect();
        let row = |row: usize| {
            parts.iter().flat_map(move |part| {
                &part.values[row * part.array.shape()[1]..][..part.array.shape()[1]]
            })
        };
        let expected: Vec<Scalar> = (0..20).flat_map(row).copied().collect();
        let got =
            Array::apply(Primitive::Concatenate(1), parts.iter().map(|part| &part.array)).unwrap();
        assert_exact("concatenate", &got, &expected);
    }
}
