//! Expected values were drawn by MLX 0.32.5 with the key of seed 7.

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_ops::{self as ops, random};

use crate::assert_close;

fn key() -> Result<Array> {
    mlx_spark_cpu::install();
    random::key(7)
}

#[test]
fn continuous_streams_are_those_of_mlx() -> Result<()> {
    let key = Some(&key()?);
    let cases = [
        (random::uniform(-1, 2, &[3], None, key)?, [-0.3250461, 0.2784812, 0.360828]),
        (random::normal(&[3], None, None, None, key)?, [-0.7554662, -0.1861579, -0.1165474]),
        (random::gumbel(&[3], None, key)?, [-0.3999319, 0.1590668, 0.2350657]),
        (random::laplace(&[3], None, 0.0, 1.0, key)?, [0.7985759, 0.1597922, 0.0973717]),
        (
            random::truncated_normal(-1, 2, Some(&[3]), None, key)?,
            [-0.4047613, 0.0188207, 0.0752132],
        ),
    ];
    cases.iter().for_each(|(drawn, expected)| assert_close(drawn, expected, 1e-6));
    Ok(())
}

#[test]
fn discrete_streams_are_those_of_mlx() -> Result<()> {
    let key = Some(&key()?);
    let cases: [(Array, &[i32]); 5] = [
        (random::randint(-5, 100, &[5], None, key)?, &[1, 16, 63, 35, 65]),
        (random::shuffled_indices(6, key)?, &[0, 1, 5, 3, 2, 4]),
        (random::bernoulli(0.5, Some(&[6]), key)?, &[1, 1, 1, 1, 0, 1]),
        (random::categorical(&ops::zeros(&[4, 9], None)?, -1, None, None, key)?, &[8, 2, 1, 0]),
        (random::categorical(&ops::zeros(&[9], None)?, -1, None, Some(4), key)?, &[2, 2, 4, 2]),
    ];
    for (drawn, expected) in cases {
        assert_eq!(drawn.to_vec::<i32>()?, expected);
    }
    Ok(())
}

#[test]
fn the_state_advances_as_in_mlx_and_can_be_restored() -> Result<()> {
    random::set_state(key()?)?;
    assert_eq!(random::next_key()?.to_vec::<u32>()?, [1948237315, 1058547403]);
    let saved = random::state()?;
    assert_eq!(saved.to_vec::<u32>()?, [966301609, 989289821]);
    let first = random::bits(&[4], None)?.to_vec::<u32>()?;
    random::set_state(saved)?;
    assert_eq!(random::bits(&[4], None)?.to_vec::<u32>()?, first);
    Ok(())
}

#[test]
fn randint_reaches_every_value_at_the_ends_of_each_dtype() -> Result<()> {
    let key = Some(&key()?);
    for dtype in [Dtype::I8, Dtype::I32, Dtype::U32, Dtype::I64, Dtype::U64] {
        let (lowest, highest) = dtype.integer_range().unwrap();
        for low in [lowest, highest - 5] {
            let bound = |value| mlx_spark_array::Scalar::Int(value);
            let drawn = random::randint(bound(low), bound(low + 5), &[200], dtype, key)?;
            let mut offsets = ops::subtract(drawn, bound(low))?.to_vec::<i64>()?;
            offsets.sort_unstable();
            offsets.dedup();
            assert_eq!(offsets, [0, 1, 2, 3, 4], "{dtype} from {low}");
        }
    }
    Ok(())
}
