//! What the transforms promise beyond each primitive's rule.

use mlx_spark::transforms::{grad, hessian, jacfwd, jacrev, jvp, value_and_grad, vjp, vmap};
use mlx_spark::*;

use crate::{assert_close, scalar, start, values, vector};

fn reduce(op: ReduceOp, x: &Array) -> Result<Array> {
    let x = &x.reshape(&[x.size()])?;
    Array::apply(Kernel::Reduce { op, axes: (0..x.ndim()).collect(), dtype: x.dtype() }, [x])?
        .reshape(&[])
}

fn slope(function: impl FnOnce(&Array) -> Result<Array>, at: &[f64]) -> Vec<f64> {
    values(&grad(|x| reduce(ReduceOp::Sum, &function(&x[0])?), &[vector(at)]).unwrap()[0])
}

#[test]
fn a_million_nodes_evaluate_differentiate_and_drop() {
    let _stream = start();
    // Every other node is a view, which keeps the chain from being fused into short programs.
    let chain = |x: &Array| (0..500_000).try_fold(x.clone(), |x, _| (-x).contiguous());
    let (value, gradient) = value_and_grad(|x| Ok(vec![chain(&x[0])?]), &[scalar(3.0)]).unwrap();
    assert_eq!((values(&value[0]), values(&gradient[0])), (vec![3.0], vec![1.0]));
    drop(chain(&scalar(1.0)).unwrap());
}

#[test]
fn derivatives_nest_to_any_order() {
    let _stream = start();
    fn derivative(order: usize, x: &Array) -> Result<Array> {
        match order {
            0 => x.unary(UnaryOp::Sin),
            _ => Ok(grad(|x| derivative(order - 1, &x[0]), std::slice::from_ref(x))?.remove(0)),
        }
    }
    for order in 0..6 {
        let want = (0.3 + order as f64 * std::f64::consts::FRAC_PI_2).sin();
        assert_close(&values(&derivative(order, &scalar(0.3)).unwrap()), &[want], 1e-12);
    }
}

#[test]
fn an_argument_is_distinct_from_the_same_array_closed_over() {
    let _stream = start();
    let x = scalar(5.0);
    let gradients = grad(|args| Ok(&args[0] * &x + &args[1] * 2), &[x.clone(), x.clone()]).unwrap();
    assert_eq!((values(&gradients[0]), values(&gradients[1])), (vec![5.0], vec![2.0]));
}

#[test]
fn evaluating_inside_grad_keeps_the_graph_and_its_values() {
    let _stream = start();
    let function = |x: &Array| {
        let y = (x * 2).unary(UnaryOp::Exp)? + 1;
        y.eval()?;
        Ok(&y * &y)
    };
    assert_close(&slope(function, &[0.5]), &[4.0 * (1f64.exp() + 1.0) * 1f64.exp()], 1e-12);
}

#[test]
fn state_evaluated_inside_grad_does_not_keep_earlier_steps() {
    let _stream = start();
    let mut states = vec![scalar(0.0)];
    for _ in 0..2 {
        let step = |w: &[Array]| {
            let next = &states[states.len() - 1] + &w[0];
            states.push(next.clone());
            next.eval().map(|()| next)
        };
        grad(step, &[scalar(1.0)]).unwrap();
    }
    assert!(states[1].origin().is_none());
}

#[test]
fn gradients_are_finite_at_zeros_and_infinities() {
    let _stream = start();
    let scan = |op, x: &Array| {
        Array::apply(Kernel::Scan { op, axis: 0, reverse: false, inclusive: true }, [x])
    };
    assert_eq!(slope(|x| reduce(ReduceOp::Prod, x), &[2.0, 0.0, 3.0]), [0.0, 6.0, 0.0]);
    assert_eq!(slope(|x| scan(ScanOp::Prod, x), &[2.0, 0.0, 3.0, 0.0]), [1.0, 8.0, 0.0, 0.0]);
    assert_eq!(slope(|p| binary(BinaryOp::Power, vector(&[0.0, 1.0]), p), &[3.0, 3.0]), [0.0, 0.0]);
    assert_eq!(
        slope(|x| binary(BinaryOp::Power, x, vector(&[0.0, 1.0, 2.0])), &[0.0; 3]),
        [0.0, 1.0, 0.0]
    );
    assert_eq!(
        slope(|x| binary(BinaryOp::LogAddExp, x, f64::NEG_INFINITY), &[f64::NEG_INFINITY, 1.0]),
        [0.5, 1.0]
    );
    assert_eq!(slope(|x| reduce(ReduceOp::Max, x), &[4.0, 1.0, 4.0]), [0.5, 0.0, 0.5]);
    assert_eq!(slope(|x| reduce(ReduceOp::Max, x), &[4.0, f64::NAN]), [0.0, 1.0]);
}

#[test]
fn stop_gradient_and_rounding_give_zero() {
    let _stream = start();
    assert_eq!(slope(|x| Ok(x * x.stop_gradient()?), &[3.0]), [3.0]);
    assert_eq!(slope(|x| x.astype(Dtype::I32)?.astype(Dtype::F64), &[3.5]), [0.0]);
}

#[test]
fn an_embedding_gradient_is_summed_in_float32() {
    let _stream = start();
    let (table, ids) = (
        Array::constant(1, &[2], Dtype::BF16).unwrap(),
        Array::constant(1, &[1024], Dtype::I32).unwrap(),
    );
    let lookup = |x: &[Array]| {
        reduce(ReduceOp::Sum, &Array::apply(Kernel::Gather { axis: 0 }, [&x[0], &ids])?)
    };
    assert_eq!(values(&grad(lookup, &[table]).unwrap()[0]), [0.0, 1024.0]);
}

#[test]
fn a_gradient_from_many_uses_is_summed_in_float32() {
    let _stream = start();
    let often =
        |x: &[Array]| (0..1024).try_fold(scalar(0.0), |sum, _| Ok(sum + x[0].astype(Dtype::F64)?));
    assert_eq!(
        values(&grad(often, &[Array::constant(1, &[], Dtype::BF16).unwrap()]).unwrap()[0]),
        [1024.0]
    );
}

#[test]
fn the_gradients_of_slices_and_lookups_are_added_in_place() {
    let _stream = start();
    let by_rows = |x: &Array| {
        (0..64).try_fold(vector(&[0.0]), |sum, i| {
            let looked_up = Array::apply(
                Kernel::Gather { axis: 0 },
                [x, &Array::constant(i / 2, &[1], Dtype::I32)?],
            )?;
            Ok(sum + x.slice(Window::along(&[64], 0, i..i + 1))? * i + looked_up)
        })
    };
    let want: Vec<f64> = (0..64).map(|i| f64::from(if i < 32 { i + 2 } else { i })).collect();
    assert_eq!(slope(by_rows, &[0.0; 64]), want);
    assert_eq!(Stream::current().counters().copied_bytes, 0);
}

#[test]
fn a_singular_determinant_has_the_adjugate_as_its_gradient() {
    let _stream = start();
    let gradient = slope(|a| ops::linalg::det(&a.reshape(&[2, 2])?), &[1.0, 2.0, 3.0, 6.0]);
    assert_close(&gradient, &[6.0, -3.0, -2.0, 1.0], 1e-12);
}

#[test]
fn jacobians_and_hessians_have_the_output_axes_first() {
    let _stream = start();
    let inputs = [vector(&[2.0, 3.0]), scalar(5.0)];
    let outer =
        |x: &[Array]| Ok(vec![x[0].expand_dims(&[1])? * vector(&[1.0, 10.0, 100.0]) * &x[1]]);
    for blocks in [jacfwd(outer, &inputs).unwrap(), jacrev(outer, &inputs).unwrap()] {
        assert_eq!((blocks[0][0].shape(), blocks[0][1].shape()), (&[2, 3, 2][..], &[2, 3][..]));
        assert_eq!(
            values(&blocks[0][0]),
            [5.0, 0.0, 50.0, 0.0, 500.0, 0.0, 0.0, 5.0, 0.0, 50.0, 0.0, 500.0]
        );
        assert_eq!(values(&blocks[0][1]), [2.0, 20.0, 200.0, 3.0, 30.0, 300.0]);
    }
    let blocks = hessian(|x| Ok(reduce(ReduceOp::Prod, &x[0])? * &x[1] * &x[1]), &inputs).unwrap();
    let all: Vec<Vec<f64>> = blocks.iter().flatten().map(values).collect();
    assert_eq!(all, [vec![0.0, 25.0, 25.0, 0.0], vec![30.0, 20.0], vec![30.0, 20.0], vec![12.0]]);
}

#[test]
fn vmap_and_grad_nest_either_way() {
    let _stream = start();
    let (w, xs) = (scalar(2.0), vector(&[1.0, 2.0, 3.0]));
    let loss = |w: &Array, x: &Array| Ok(w * w * x);
    let each = vmap(
        |x| grad(|w| loss(&w[0], &x[0]), std::slice::from_ref(&w)),
        std::slice::from_ref(&xs),
        &[Some(0)],
        &[Some(0)],
    );
    assert_eq!(values(&each.unwrap()[0]), [4.0, 8.0, 12.0]);
    let losses = |w: &Array| {
        Ok(vmap(|x| Ok(vec![loss(w, &x[0])?]), std::slice::from_ref(&xs), &[Some(0)], &[Some(0)])?
            .remove(0))
    };
    assert_eq!(slope(|w| losses(&w.reshape(&[])?), &[2.0]), [24.0]);
}

#[test]
fn misuse_is_named() {
    let _stream = start();
    let x = [vector(&[1.0, 2.0])];
    let same = |x: &[Array]| Ok(x.to_vec());
    let lookup = |i: &[Array]| Array::apply_many(Kernel::Gather { axis: 0 }, [&x[0], &i[0]]);
    let index = [Array::constant(0, &[2], Dtype::I32).unwrap()];
    let failures = [
        (value_and_grad(same, &x).map(drop), "must return a scalar"),
        (jvp(same, &x, &[scalar(1.0)]).map(drop), "tangent 0 has shape []"),
        (vjp(same, &x, &[]).map(drop), "needs 1 cotangents"),
        (vjp(lookup, &index, &x).map(drop), "stop_gradient"),
        (vmap(same, &x, &[Some(1)], &[Some(0)]).map(drop), "axis 1 is out of range"),
        (vmap(same, &x, &[None], &[Some(0)]).map(drop), "at least one input"),
        (vmap(same, &x, &[Some(0)], &[None]).map(drop), "needs an out axis"),
        (
            vmap(|x| x[0].eval().map(|()| Vec::new()), &x, &[Some(0)], &[]).map(drop),
            "has no value while",
        ),
    ];
    for (outcome, cause) in failures {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Value && error.message().contains(cause), "{error}");
    }
}
