//! The `f32` functions against their `f64` counterparts, across every exponent.

use mlx_spark_cpu::math;

const TOLERANCE_ULPS: f64 = 4.0;

/// Bit patterns spread over all of `f32`, and the neighbours of the values where formulas change.
fn samples(step: usize) -> impl Iterator<Item = f32> + Clone {
    let edges = [0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 10.0, 20.0, 88.722_84, 89.415_985, 103.972, 1e9];
    let edges = edges.into_iter().chain([f32::MIN_POSITIVE, f32::MAX, std::f32::consts::PI]);
    let edges = edges.flat_map(|x| [x.next_down(), x, x.next_up()]).flat_map(|x| [x, -x]);
    (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(edges).chain([f32::NAN])
}

fn is_close(got: f32, want: f64) -> bool {
    let rounded = want as f32;
    if !rounded.is_finite() || want == 0.0 {
        return got.to_bits() == rounded.to_bits() || (got.is_nan() && want.is_nan());
    }
    let ulp = f64::from(rounded.abs()) - f64::from(rounded.abs().next_down());
    (f64::from(got) - want).abs() <= TOLERANCE_ULPS * ulp
}

fn check(name: &str, limit: f32, ours: fn(f32) -> f32, exact: fn(f64) -> f64) {
    for x in samples(100_003).filter(|x| x.is_nan() || x.abs() <= limit) {
        let (got, want) = (ours(x), exact(x.into()));
        assert!(is_close(got, want), "{name}({x:e}) = {got:e}, not {want:e}");
    }
}

#[test]
fn functions_of_one_value() {
    let all = f32::INFINITY;
    check("exp", all, math::exp, f64::exp);
    check("expm1", all, math::expm1, f64::exp_m1);
    check("log", all, math::log, f64::ln);
    check("log2", all, math::log2, f64::log2);
    check("log10", all, math::log10, f64::log10);
    check("log1p", all, math::log1p, f64::ln_1p);
    check("sigmoid", all, math::sigmoid, |x| 1.0 / (1.0 + (-x).exp()));
    check("tanh", all, math::tanh, f64::tanh);
    check("sinh", all, math::sinh, f64::sinh);
    check("cosh", all, math::cosh, f64::cosh);
    check("asinh", all, math::asinh, libm::asinh);
    check("acosh", all, math::acosh, f64::acosh);
    check("atanh", all, math::atanh, libm::atanh);
    check("erf", all, math::erf, libm::erf);
    check("atan", all, math::atan, f64::atan);
    check("asin", all, math::asin, f64::asin);
    check("acos", all, math::acos, f64::acos);
    check("sin", math::TRIG_LIMIT, math::sin, f64::sin);
    check("cos", math::TRIG_LIMIT, math::cos, f64::cos);
    check("tan", math::TRIG_LIMIT, math::tan, f64::tan);
}

#[test]
fn erfinv_inverts_erf() {
    check("erfinv", f32::INFINITY, math::erfinv, |x| match x.abs() {
        1.0 => x * f64::INFINITY,
        // Newton's method, which converges from zero because erf is concave.
        ..1.0 => (0..30)
            .fold(x * 0.0, |y, _| {
                y - (libm::erf(y) - x) * (y * y).exp() / std::f64::consts::FRAC_2_SQRT_PI
            })
            .copysign(x),
        _ => f64::NAN,
    });
}

#[test]
fn functions_of_two_values() {
    let values = samples(20_000_003).chain((1..40).map(|k| k as f32 * 0.73 - 9.0));
    for (x, y) in values.clone().flat_map(|x| values.clone().map(move |y| (x, y))) {
        let (a, b) = (f64::from(x), f64::from(y));
        assert!(is_close(math::pow(x, y), a.powf(b)), "pow({x:e}, {y:e})");
        assert!(is_close(math::atan2(x, y), a.atan2(b)), "atan2({x:e}, {y:e})");
    }
}

#[test]
fn whole_powers_and_their_logarithms_are_exact() {
    assert!(
        (1..=5).all(|n| (-27..28i32).all(|x| math::pow(x as f32, n as f32) == x.pow(n) as f32))
    );
    assert!((-126..128).all(|n| math::log2(2f32.powi(n)) == n as f32));
    assert!((0..=10).all(|n| math::log10(10f32.powi(n)) == n as f32));
}
