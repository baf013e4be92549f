//! Random bits.

use mlx_spark::{Dtype, Kernel};

use crate::support::*;

/// Threefry-2x32 with 20 rounds, as in "Parallel random numbers: as easy as 1, 2, 3".
fn threefry(key: [u32; 2], mut x: [u32; 2]) -> [u32; 2] {
    let keys = [key[0], key[1], 0x1bd1_1bda ^ key[0] ^ key[1]];
    for round in 0..=20 {
        if round % 4 == 0 {
            let s = round / 4;
            x = [
                x[0].wrapping_add(keys[s % 3]),
                x[1].wrapping_add(keys[(s + 1) % 3]).wrapping_add(s as u32),
            ];
        }
        if round < 20 {
            x[0] = x[0].wrapping_add(x[1]);
            x[1] = x[0] ^ x[1].rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]);
        }
    }
    x
}

#[test]
fn the_reference_gives_the_published_answers() {
    assert_eq!(threefry([0, 0], [0, 0]), [0x6b20_0159, 0x99ba_4efe]);
    assert_eq!(
        threefry([0x1319_8a2e, 0x0370_7344], [0x243f_6a88, 0x85a3_08d3]),
        [0xc492_3a9c, 0x483d_f7a0]
    );
}

#[test]
fn each_key_gives_its_own_stream() {
    for (count, layout) in [0, 1, 2, 77, 5001].into_iter().zip(Layout::ALL.into_iter().rev()) {
        let keys = Input::random(&[3, 2], Dtype::U32, layout, 1);
        let half = usize::div_ceil(count, 2);
        let word = |key: &[f64], n: usize| {
            let (first, second) = (n % half, n % half + half);
            let counter = [first as u32, if second < count { second as u32 } else { 0 }];
            threefry([key[0] as u32, key[1] as u32], counter)[n / half]
        };
        let expected: Vec<_> =
            keys.reals().chunks(2).flat_map(|key| (0..count).map(move |n| word(key, n))).collect();
        assert_exact(
            format!("{count} words"),
            &apply(Kernel::RandomBits(count), &[&keys.array]),
            &expected,
        );
    }
}
