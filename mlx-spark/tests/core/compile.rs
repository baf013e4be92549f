//! Tracing, fusion, the cache and shapeless replay.

use mlx_spark::compile::{compile, compile_shapeless};
use mlx_spark::ops::random;
use mlx_spark::transforms::{grad, vmap};
use mlx_spark::*;

use crate::{scalar, start, values, vector};

fn kernels_to_evaluate(arrays: &[Array]) -> u64 {
    let before = Stream::current().counters().kernels;
    eval(arrays).unwrap();
    Stream::current().counters().kernels - before
}

#[test]
fn a_chain_is_one_kernel_and_a_second_call_does_not_trace() {
    let _stream = start();
    let compiled = compile(|x| {
        let mean = &x[0] * 0.5 + &x[1] * 0.5;
        Ok(vec![(&x[0] - &mean).unary(UnaryOp::Abs)? + (&x[0] * 0.5), mean])
    });
    for shift in [0.0, 2.0] {
        let outputs =
            compiled.call(&[vector(&[1.0 + shift, 4.0]), vector(&[3.0 + shift, 0.0])]).unwrap();
        assert_eq!(kernels_to_evaluate(&outputs), 1);
        assert_eq!(
            (values(&outputs[0]), values(&outputs[1])),
            (vec![1.5 + shift / 2.0, 4.0], vec![2.0 + shift, 2.0])
        );
    }
    assert_eq!((compiled.statistics().traces, compiled.statistics().hits), (1, 1));
    let plan = compiled.plan(&[vector(&[0.0; 2]), vector(&[0.0; 2])]).unwrap();
    assert!(plan.to_string().contains("fused[multiply multiply add subtract abs add]"), "{plan}");
}

#[test]
fn a_last_use_donates_and_any_other_does_not() {
    let _stream = start();
    let compiled = compile(|x| Ok(vec![x[0].reshape(&[2, 1])? + 1, &x[0] * 2]));
    let (x, kept) = (vector(&[1.0, 2.0]), vector(&[3.0, 4.0]));
    let buffer = x.tensor().unwrap().data::<u8>();
    let (donated, shared) =
        (compiled.call(&[x]).unwrap(), compiled.call(std::slice::from_ref(&kept)).unwrap());
    assert_eq!(donated[1].tensor().unwrap().data(), buffer);
    let all: Vec<_> = donated.iter().chain(&shared).chain([&kept]).map(values).collect();
    assert_eq!(all, [[2.0, 3.0], [2.0, 4.0], [4.0, 5.0], [6.0, 8.0], [3.0, 4.0]]);
}

/// Seeded graphs of elementwise steps, broadcasts and reductions that feed each other at random.
#[test]
fn random_graphs_give_the_eager_bits() {
    let _stream = start();
    for seed in 0..60u64 {
        let function = |arguments: &[Array]| {
            let mut state = seed;
            let mut below = |limit: usize| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                (state >> 33) as usize % limit
            };
            let mut pool = arguments.to_vec();
            for _ in 0..20 + 4 * seed {
                let (a, b) =
                    (&pool[pool.len() - 1 - below(pool.len().min(3))], &pool[below(pool.len())]);
                pool.push(match below(9) {
                    0 => Array::apply(
                        Kernel::Reduce {
                            op: ReduceOp::Max,
                            axes: Axes::from_slice(&[below(2)]),
                            dtype: a.dtype(),
                        },
                        [a],
                    )?,
                    1 => a.broadcast_to(&[3, 5])?,
                    2 => a.astype([Dtype::BF16, Dtype::F32][below(2)])?,
                    3 => a.unary(UnaryOp::Tanh)?,
                    4 => select(&binary(BinaryOp::Less, a, b)?, a, 0.25)?,
                    5 | 6 => a * 0.5 - b * 0.25,
                    _ => (a * b).unary(UnaryOp::Sin)?,
                });
            }
            Ok((0..12).map(|_| pool[below(pool.len())].clone()).collect())
        };
        let ramp = |shape: &[usize]| {
            (0..shape[0] * shape[1]).map(|i| i as f32 / 7.0 - 0.4).collect::<Vec<_>>()
        };
        let arguments =
            [[3, 5], [1, 5], [3, 1]].map(|shape| Array::from_slice(&ramp(&shape), &shape).unwrap());
        let bytes =
            |outputs: Vec<Array>| outputs.iter().map(|y| y.to_bytes().unwrap()).collect::<Vec<_>>();
        assert_eq!(
            bytes(compile(function).call(&arguments).unwrap()),
            bytes(function(&arguments).unwrap()),
            "seed {seed}"
        );
    }
}

#[test]
fn random_draws_advance_as_they_do_eagerly() {
    let _stream = start();
    let draw = |_: &[Array]| Ok(vec![random::bits(&[2], None)?]);
    let compiled = compile(draw);
    let three = |function: &dyn Fn(&[Array]) -> Result<Vec<Array>>| {
        random::seed(1).unwrap();
        [(); 3].map(|()| values(&function(&[]).unwrap()[0]))
    };
    let eager = three(&draw);
    assert_ne!(eager[0], eager[1]);
    assert_eq!(three(&|x| compiled.call(x)), eager);
    assert_eq!(compiled.statistics().traces, 1);
}

#[test]
fn a_failed_call_leaves_the_random_state_usable() {
    let _stream = start();
    let compiled = compile(|x| {
        Ok(vec![Array::apply(Kernel::Gather { axis: 0 }, [&random::bits(&[2], None)?, &x[0]])?])
    });
    let outputs = compiled.call(&[Array::constant(7, &[], Dtype::I32).unwrap()]).unwrap();
    assert_eq!(eval(&outputs).unwrap_err().kind(), ErrorKind::Index);
    random::bits(&[2], None).unwrap().eval().unwrap();
}

#[test]
fn a_large_array_made_inside_is_not_kept_between_calls() {
    let _stream = start();
    let captures = |len: usize| {
        let compiled = compile(|x| {
            Ok(vec![Array::apply(Kernel::Iota { len, dtype: Dtype::I32 }, [])? + &x[0]])
        });
        compiled.plan(&[scalar(1.0)]).unwrap().to_string().contains("captured")
    };
    assert_eq!((captures(100), captures(100_000)), (true, false));
}

#[test]
fn the_gradient_of_a_loop_of_assignments_is_updated_in_place() {
    let _stream = start();
    let loss = |x: &[Array]| {
        let row = |i: usize| Window::along(&[64, 256], 0, i..i + 1);
        let y = (0..64).try_fold(x[0].stop_gradient()?, |y, i| {
            y.slice_update(row(i), &(x[0].slice(row(i))? * 2))
        })?;
        ops::sum(&(&y * &y), .., false)
    };
    let x = Array::constant(1, &[64, 256], Dtype::F64).unwrap();
    assert_eq!(
        values(&compile(|x| grad(loss, x)).call(std::slice::from_ref(&x)).unwrap()[0]),
        [8.0; 64 * 256]
    );
    assert!(Stream::current().counters().copied_bytes <= x.nbytes() as u64);
}

#[test]
fn a_traced_array_that_is_closed_over_is_not_cached() {
    let _stream = start();
    let weight = std::cell::RefCell::new(scalar(0.0));
    let compiled = compile(|x| Ok(vec![&x[0] * &*weight.borrow() * &*weight.borrow()]));
    for w in [2.0, 5.0] {
        let loss = |w: &[Array]| {
            weight.replace(w[0].clone());
            Ok(compiled.call(&[scalar(3.0)])?.remove(0))
        };
        assert_eq!(values(&grad(loss, &[scalar(w)]).unwrap()[0]), [6.0 * w]);
    }
}

#[test]
fn closing_over_an_argument_is_refused() {
    let _stream = start();
    let x = scalar(1.0);
    let stale = &x + 1;
    let error = compile(|y| Ok(vec![&y[0] * &stale])).call(&[x]).unwrap_err();
    assert!(error.message().contains("also closes over its argument"), "{error}");
}

#[test]
fn shapeless_replays_unless_a_size_was_read() {
    let _stream = start();
    let blind = compile_shapeless(|x| Ok(vec![&x[0] * 2]));
    let counting = compile_shapeless(|x| Ok(vec![&x[0] * x[0].size()]));
    let nested = compile_shapeless(|x| counting.call(x));
    for n in 1..4 {
        let x = [vector(&vec![1.0; n])];
        assert_eq!(values(&blind.call(&x).unwrap()[0]), vec![2.0; n]);
        assert_eq!(values(&counting.call(&x).unwrap()[0]), vec![n as f64; n]);
        assert_eq!(values(&nested.call(&x).unwrap()[0]), vec![n as f64; n]);
    }
    assert_eq!((blind.statistics().traces, counting.statistics().traces), (1, 3));
}

#[test]
fn vmap_is_shapeless_unless_a_size_matters() {
    let _stream = start();
    let mapped = |function: fn(&[Array]) -> Result<Vec<Array>>| {
        compile_shapeless(move |x| vmap(function, x, &[Some(0)], &[Some(0)]))
    };
    let blind = mapped(|x| Ok(vec![&x[0] * 2]));
    let counting = mapped(|x| Ok(vec![&x[0] * x[0].size()]));
    let repeating = mapped(|_| Ok(vec![scalar(7.0)]));
    for n in 1..4 {
        let x = [Array::constant(1, &[n, n], Dtype::F64).unwrap()];
        assert_eq!(values(&blind.call(&x).unwrap()[0]), vec![2.0; n * n]);
        assert_eq!(values(&counting.call(&x).unwrap()[0]), vec![n as f64; n * n]);
        assert_eq!(values(&repeating.call(&x).unwrap()[0]), vec![7.0; n]);
    }
    assert_eq!(blind.statistics().traces, 1);
}

#[test]
fn the_cache_is_bounded_and_keeps_what_is_in_use() {
    let _stream = start();
    let compiled = compile(|x| Ok(vec![&x[0] + 1]));
    for n in 1..200 {
        compiled.call(&[vector(&vec![0.0; n])]).unwrap();
        compiled.call(&[scalar(0.0)]).unwrap();
    }
    let statistics = compiled.statistics();
    assert_eq!((statistics.entries, statistics.traces, statistics.evictions), (128, 200, 72));
}
