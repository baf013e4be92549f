//! Custom rules, checkpoints and users' primitives.

use std::sync::Arc;

use mlx_spark::compile::compile;
use mlx_spark::transforms::{CustomRules, checkpoint, grad, jvp, vjp, vmap};
use mlx_spark::*;

use crate::{assert_close, scalar, start, values, vector};

/// `a * b`, claiming slopes of 7 and 11 in reverse only.
fn product(x: &[Array]) -> Result<Vec<Array>> {
    let rules = CustomRules {
        vjp: Some(Arc::new(|_, c, _| Ok(vec![&c[0] * 7, &c[0] * 11]))),
        ..Default::default()
    };
    rules.attach(x, vec![&x[0] * &x[1]])
}

#[test]
fn a_rule_replaces_only_its_own_transform() {
    let _stream = start();
    let (x, one) = ([scalar(2.0), scalar(3.0)], scalar(1.0));
    let (y, gradients) = vjp(product, &x, std::slice::from_ref(&one)).unwrap();
    assert_eq!(
        [values(&y[0]), values(&gradients[0]), values(&gradients[1])],
        [[6.0], [7.0], [11.0]]
    );
    assert_eq!(values(&jvp(product, &x, &[one.clone(), one]).unwrap().1[0]), [5.0]);
}

#[test]
fn a_rule_survives_vmap_and_compile() {
    let _stream = start();
    let x = [vector(&[1.0, 2.0]), scalar(3.0)];
    let compiled = compile(product);
    let batched = |x: &[Array]| vmap(|x| compiled.call(x), x, &[Some(0), None], &[Some(0)]);
    let gradients = vjp(batched, &x, &[vector(&[1.0, 10.0])]).unwrap().1;
    assert_eq!((values(&gradients[0]), values(&gradients[1])), (vec![7.0, 70.0], vec![121.0]));
}

#[test]
fn forward_and_batch_rules_are_used_together() {
    let _stream = start();
    let function = |x: &[Array]| {
        let rules = CustomRules {
            jvp: Some(Arc::new(|_, t| Ok(vec![&t[0] * 5]))),
            vmap: Some(Arc::new(|x, _| Ok(vec![&x[0] + 100]))),
            vjp: None,
        };
        rules.attach(x, vec![x[0].clone()])
    };
    let batched = |x: &[Array]| vmap(function, x, &[Some(0)], &[Some(0)]);
    let (y, tangents) = jvp(batched, &[vector(&[1.0, 2.0])], &[vector(&[1.0, 3.0])]).unwrap();
    assert_eq!((values(&y[0]), values(&tangents[0])), (vec![101.0, 102.0], vec![5.0, 15.0]));
}

#[test]
fn a_checkpoint_recomputes_with_the_same_draws_and_reaches_what_it_closes_over() {
    let _stream = start();
    let gradient = |checkpointed: bool| {
        ops::random::seed(3).unwrap();
        let loss = |x: &[Array]| {
            let block = || {
                Ok(vec![Array::apply(
                    FastOp::LogSumExp,
                    [&(&x[0] * (ops::random::bits(&[4], None)? >> 30))],
                )?])
            };
            let y = if checkpointed { checkpoint(block)? } else { block()? };
            (&y[0] * &y[0]).reshape(&[])
        };
        let before = Stream::current().counters().kernels;
        let x = Array::from_slice(&[0.1f32, 0.2, 0.3, 0.4], &[4]).unwrap();
        (values(&grad(loss, &[x]).unwrap()[0]), Stream::current().counters().kernels - before)
    };
    let ((kept, plain_kernels), (recomputed, kernels)) = (gradient(false), gradient(true));
    assert_eq!(kept, recomputed);
    assert!(kept.iter().any(|&slope| slope != 0.0) && kernels > plain_kernels);
}

#[test]
fn a_checkpoint_with_a_shared_mask_vectorises() {
    let _stream = start();
    let mask = Array::from_slice(&[true, false], &[2]).unwrap();
    let masked = |x: &[Array]| checkpoint(|| Ok(vec![select(&mask, &x[0], 0)?]));
    let ones = [Array::constant(1, &[2, 2], Dtype::F64).unwrap()];
    let gradients = vjp(|x| vmap(masked, x, &[Some(0)], &[Some(0)]), &ones, &ones).unwrap().1;
    assert_eq!(values(&gradients[0]), [1.0, 0.0, 1.0, 0.0]);
}

/// `x^3` for `float64`, computed by a loop of its own on the host.
struct Cube;

impl CustomOp for Cube {
    fn name(&self) -> &'static str {
        "cube"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Vec<Spec>> {
        Ok(vec![inputs[0].spec().clone()])
    }

    fn eval(
        &self,
        _: &mut Executor,
        _: Stream,
        inputs: Vec<Operand>,
        outputs: &[Spec],
    ) -> Result<Vec<Tensor>> {
        let x = Array::from_tensor(inputs[0].tensor.clone()).to_vec::<f64>()?;
        let cubes: Vec<f64> = x.iter().map(|x| x * x * x).collect();
        Ok(vec![Array::from_slice(&cubes, &outputs[0].shape)?.tensor()?])
    }

    fn vjp(&self, x: &[Array], _: &[Array], cotangents: &[Array]) -> Result<Vec<Option<Array>>> {
        Ok(vec![Some(&cotangents[0] * &x[0] * &x[0] * 3)])
    }
}

#[test]
fn a_users_primitive_differentiates_and_a_missing_rule_raises() {
    let _stream = start();
    let cube = |x: &[Array]| Array::apply_custom(Arc::new(Cube), x);
    let x = [scalar(2.0)];
    let slope = |x: &[Array]| Ok(grad(|x| Ok(cube(x)?.remove(0)), x)?.remove(0));
    assert_close(&values(&compile(cube).call(&x).unwrap()[0]), &[8.0], 0.0);
    assert_close(&values(&slope(&x).unwrap()), &[12.0], 0.0);
    assert_close(&values(&grad(slope, &x).unwrap()[0]), &[12.0], 0.0);
    assert_eq!(jvp(cube, &x, &x).unwrap_err().to_string(), "[cube] has no jvp rule");
}
