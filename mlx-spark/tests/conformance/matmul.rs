//! Matrix products.

use mlx_spark_array::{Array, Complex32, Dtype, Kernel, Scalar};

use crate::support::*;

/// The `scale` for a sum of `terms` products of numbers in `-1..1`. Rounding errors are bounded
/// through the sum of the terms' magnitudes, which is about a quarter of their number.
pub fn summing(terms: usize, dtype: Dtype) -> f64 {
    terms as f64 / 4.0 * tolerance(dtype.accumulator()) / tolerance(dtype)
}

/// The sum of the products of `a` and `b`.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let mut sum = 0.0;
    for index in 0..a.len() {
        sum += a[index] * b[index];
    }
    sum
}

/// The product of each row of `a` with each row of `b`.
pub fn row_products(a: &[f64], b: &[f64], depth: usize) -> Vec<f64> {
    a.chunks(depth).flat_map(|a| b.chunks(depth).map(|b| dot(a, b))).collect()
}

/// The transpose of a row-major matrix with `cols` columns.
pub fn transposed(values: &[f64], cols: usize) -> Vec<f64> {
    (0..cols).flat_map(|col| values[col..].iter().step_by(cols).copied()).collect()
}

fn matmul(a: &Array, b: &Array) -> Array {
    apply(Kernel::Matmul, &[a, b])
}

fn check([rows, depth, cols]: [usize; 3], dtype: Dtype, layouts: [Layout; 2]) {
    let a = Input::random(&[rows, depth], dtype, layouts[0], 1);
    let b = Input::random(&[depth, cols], dtype, layouts[1], 2);
    let expected = row_products(&a.reals(), &transposed(&b.reals(), cols), depth);
    let label = format!("{rows} x {depth} x {cols}, {layouts:?}");
    assert_close(label, &matmul(&a.array, &b.array), &expected, summing(depth, dtype));
}

const AS_STORED: [[Layout; 2]; 2] =
    [[Layout::Dense, Layout::Transposed], [Layout::Dense, Layout::Dense]];

#[test]
fn few_rows() {
    for (dtype, layouts) in
        FLOATS.into_iter().flat_map(|dtype| AS_STORED.map(|layouts| (dtype, layouts)))
    {
        for size in [[1, 256, 70], [2, 72, 33], [3, 77, 19], [4, 128, 17], [9, 160, 14], [1, 3, 1]]
        {
            check(size, dtype, layouts);
        }
    }
}

#[test]
fn few_columns() {
    for layout in [Layout::Dense, Layout::Transposed] {
        for size in [[50, 67, 1], [37, 64, 3], [200, 3, 2]] {
            check(size, Dtype::F32, [layout, Layout::Dense]);
        }
    }
}

#[test]
fn many_rows() {
    for (dtype, layouts) in
        FLOATS.into_iter().flat_map(|dtype| AS_STORED.map(|layouts| (dtype, layouts)))
    {
        for size in [[17, 35, 13], [20, 270, 103]] {
            check(size, dtype, layouts);
        }
    }
    // A right factor in two slabs, and one too large to stay in a cache.
    check([15, 400, 21], Dtype::F32, AS_STORED[1]);
    check([13, 520, 260], Dtype::F32, AS_STORED[0]);
    // More rows and columns than one task takes, and an outer product.
    check([410, 5, 430], Dtype::F32, AS_STORED[0]);
    check([410, 5, 430], Dtype::BF16, AS_STORED[1]);
    check([40, 1, 50], Dtype::BF16, AS_STORED[1]);
}

#[test]
fn work_for_several_threads() {
    check([1, 512, 301], Dtype::BF16, AS_STORED[0]);
    check([2, 200, 301], Dtype::F32, AS_STORED[1]);
}

#[test]
fn long_sums() {
    check([1, 70_001, 1], Dtype::F32, AS_STORED[1]);
    check([14, 4200, 5], Dtype::BF16, [Layout::Transposed, Layout::Dense]);
    // A BF16 sum would stop growing at 256.
    let ones = |shape: &[usize]| array(&[1.0; 4096], shape, Dtype::BF16);
    assert_exact("ones", &matmul(&ones(&[1, 4096]), &ones(&[4096, 1])), &[4096.0]);
}

#[test]
fn every_pair_of_layouts() {
    for layouts in Layout::ALL.into_iter().flat_map(|a| Layout::ALL.map(|b| [a, b])) {
        check([2, 33, 18], Dtype::BF16, layouts);
        check([14, 9, 18], Dtype::F32, layouts);
        check([3, 5, 4], Dtype::F64, layouts);
    }
}

#[test]
fn batches_broadcast() {
    let batches: [(&[usize], &[usize]); 5] =
        [(&[2, 3], &[2, 3]), (&[2, 3], &[]), (&[], &[3]), (&[2, 1], &[1, 3]), (&[70], &[70])];
    for ((a_batch, b_batch), layout) in
        batches.into_iter().flat_map(|pair| Layout::ALL.map(|layout| (pair, layout)))
    {
        for [rows, depth, cols] in [[1, 20, 7], [4, 3, 2], [13, 6, 9]] {
            let a = Input::random(&[a_batch, &[rows, depth]].concat(), Dtype::F32, layout, 3);
            let b = Input::random(&[b_batch, &[depth, cols]].concat(), Dtype::F32, layout, 4);
            let got = matmul(&a.array, &b.array);
            let (batch, a, b) = (&got.shape()[..got.ndim() - 2], a.reals(), b.reals());
            let product = |index: usize| {
                let at = coordinates(index, batch);
                let first = |own: &[usize]| position(&at[at.len() - own.len()..], own);
                let a = &a[first(a_batch) * rows * depth..][..rows * depth];
                let b = &b[first(b_batch) * depth * cols..][..depth * cols];
                row_products(a, &transposed(b, cols), depth)
            };
            let expected: Vec<_> = (0..batch.iter().product()).flat_map(product).collect();
            assert_close(
                format!("{a_batch:?}, {b_batch:?}, {layout:?}"),
                &got,
                &expected,
                summing(depth, Dtype::F32),
            );
        }
    }
}

#[test]
fn doubles() {
    check([200, 7, 195], Dtype::F64, AS_STORED[0]);
    check([1, 300, 5], Dtype::F64, AS_STORED[1]);
}

#[test]
fn complex_numbers() {
    let [rows, depth, cols] = [5, 19, 7];
    let complex = |value: Scalar| match value {
        Scalar::Complex(z) => num_complex::Complex64::new(z.re.into(), z.im.into()),
        other => panic!("{other:?} is not complex"),
    };
    for layout in Layout::ALL {
        let a = Input::random(&[rows, depth], Dtype::C64, layout, 5);
        let b = Input::random(&[depth, cols], Dtype::C64, layout, 6);
        let element = |index: usize| {
            let term = |k| {
                complex(a.values[index / cols * depth + k])
                    * complex(b.values[k * cols + index % cols])
            };
            let sum: num_complex::Complex64 = (0..depth).map(term).sum();
            Complex32::new(sum.re as f32, sum.im as f32)
        };
        let expected: Vec<_> = (0..rows * cols).map(element).collect();
        assert_close(
            format!("{layout:?}"),
            &matmul(&a.array, &b.array),
            &expected,
            summing(depth, Dtype::C64),
        );
    }
}

#[test]
fn no_terms_give_zeros() {
    let empty = |shape: &[usize]| array::<f64>(&[], shape, Dtype::F32);
    assert_exact("empty", &matmul(&empty(&[2, 3, 0]), &empty(&[0, 4])), &[0.0; 24]);
}

#[test]
fn special_values_stay_in_their_rows() {
    for (dtype, rows) in FLOATS.into_iter().flat_map(|dtype| [(dtype, 3), (dtype, 19)]) {
        let (depth, cols) = (70, 21);
        let (mut a, mut b) = (vec![0.5; rows * depth], vec![0.25; cols * depth]);
        (a[depth + 3], b[5 * depth + 17], b[6 * depth]) = (f64::NAN, f64::INFINITY, 2f64.powi(-20));
        let weights = array(&b, &[cols, depth], dtype).transpose(&[1, 0]).unwrap();
        let got = matmul(&array(&a, &[rows, depth], dtype), &weights);
        assert_close(format!("{rows} rows"), &got, &row_products(&a, &b, depth), 0.0);
    }
}
