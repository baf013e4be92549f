//! Elementary functions of `f32` that vectorise.
//!
//! None of them branches, calls or looks anything up, so a loop over one becomes vector code inside
//! [`vectorized`](crate::simd::vectorized). They give the same bits on every processor, and are
//! within 4 units in the last place for all inputs, subnormal and non-finite ones included. The
//! coefficients are minimax fits for relative error, lowest power first.

use std::f32::consts::{FRAC_1_PI, FRAC_PI_2, LN_2, LOG2_E, PI};

/// [`sin`], [`cos`] and [`tan`] are accurate for magnitudes up to this.
pub const TRIG_LIMIT: f32 = 100_000.0;

/// Adding this rounds to an integer, which is then in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;
/// What `LN_2` and `PI` lost in rounding.
const LN_2_REST: f32 = -1.904_654_2e-9;
const PI_REST: [f32; 2] = [-8.742_278e-8, -3.430_249e-15];

/// Horner's rule in `x^2` on pairs of terms, which halves the chain of dependent steps. These
/// functions wait on such chains far more than on the number of steps.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let pair = |k: usize| x.mul_add(coefficients[2 * k + 1], coefficients[2 * k]);
    let mut sum = if N % 2 == 1 { coefficients[N - 1] } else { pair(N / 2 - 1) };
    for k in (0..(N - 1) / 2).rev() {
        sum = sum.mul_add(x * x, pair(k));
    }
    sum
}

#[inline(always)]
fn pick(condition: bool, yes: f32, no: f32) -> f32 {
    if condition { yes } else { no }
}

/// Keeps NaN, and costs two instructions.
#[inline(always)]
fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = pick(x < low, low, x);
    pick(x > high, high, x)
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) << 23) as u32)
}

/// `(n, r)` with `x = n ln 2 + r`.
#[inline(always)]
fn reduce_by_ln_2(x: f32) -> (i32, f32) {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x));
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, r)
}

#[inline(always)]
fn expm1_near_zero(r: f32) -> f32 {
    let tail = [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_265, 0.001_387_067_5];
    polynomial(r, tail).mul_add(r * r, r)
}

/// `2^n e^r`. Scaling in two steps reaches both the subnormals and infinity.
#[inline(always)]
fn scaled_exp(n: i32, r: f32) -> f32 {
    let half = power_of_two(n >> 1);
    expm1_near_zero(r).mul_add(half, half) * power_of_two(n.wrapping_sub(n >> 1))
}

/// `e^x`.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (n, r) = reduce_by_ln_2(clamp(x, -105.0, 89.0));
    scaled_exp(n, r)
}

/// `e^x - 1`, for `x` from -80 to 80.
#[inline(always)]
fn expm1_moderate(x: f32) -> f32 {
    let (n, r) = reduce_by_ln_2(x);
    let scale = power_of_two(n);
    expm1_near_zero(r).mul_add(scale, scale - 1.0)
}

/// `e^x - 1`.
#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    let (n, r) = reduce_by_ln_2(clamp(x, -20.0, 89.0));
    // 2^n itself can overflow where the result does not.
    let half = power_of_two(n.wrapping_sub(1));
    pick(x.abs() < 1e-20, x, 2.0 * expm1_near_zero(r).mul_add(half, half - 0.5))
}

/// `(e, f)` with `x = 2^e (1 + f)` and `1 + f` within a factor of root two of one.
#[inline(always)]
fn split_exponent(x: f32) -> (f32, f32) {
    let subnormal = x < f32::MIN_POSITIVE;
    let bits = pick(subnormal, x * 8_388_608.0, x).to_bits() as i32;
    let e = bits.wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let f = f32::from_bits(bits.wrapping_sub(e << 23) as u32) - 1.0;
    (e as f32 - pick(subnormal, 23.0, 0.0), f)
}

#[inline(always)]
fn log1p_near_zero(f: f32) -> f32 {
    #[rustfmt::skip]
    let tail = [
        -0.499_999_88, 0.333_333_25, -0.250_016, 0.200_020_02, -0.166_087_54, 0.141_811_5,
        -0.132_447_62, 0.129_092_02, -0.076_235_786,
    ];
    polynomial(f, tail).mul_add(f * f, f)
}

/// `ordinary` where `x` is positive and finite, and otherwise the logarithm of `x` in any base.
#[inline(always)]
fn with_log_limits(x: f32, ordinary: f32) -> f32 {
    let limit = pick(x == 0.0, f32::NEG_INFINITY, pick(x < 0.0, f32::NAN, x));
    pick((x > 0.0) & (x < f32::INFINITY), ordinary, limit)
}

/// The natural logarithm.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    let (e, f) = split_exponent(x);
    with_log_limits(x, e.mul_add(LN_2, log1p_near_zero(f)))
}

/// The logarithm to base two, exact at its powers.
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    let (e, f) = split_exponent(x);
    with_log_limits(x, log1p_near_zero(f).mul_add(LOG2_E, e))
}

/// The logarithm to base ten, exact at its powers.
#[inline(always)]
pub fn log10(x: f32) -> f32 {
    use std::f64::consts::{LOG10_2, LOG10_E};
    let (e, f) = split_exponent(x);
    with_log_limits(x, (f64::from(e) * LOG10_2 + f64::from(log1p_near_zero(f)) * LOG10_E) as f32)
}

/// `ln(1 + x)`.
#[inline(always)]
pub fn log1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    let (e, f) = split_exponent(sum);
    let lost_in_sum = (x - (sum - 1.0)) / sum;
    let result = with_log_limits(sum, e.mul_add(LN_2, log1p_near_zero(f) + lost_in_sum));
    pick(x == 0.0, x, result)
}

/// `ln(e^a + e^b)`.
#[inline(always)]
pub fn logaddexp(a: f32, b: f32) -> f32 {
    // Equal infinities have no difference.
    let gap = pick(a == b, 0.0, (a - b).abs());
    pick(a > b, a, b) + log1p(exp(-gap))
}

/// `x` to the power `y`, with the special cases of C's `powf`. It works in `f64`, so a power that
/// `f32` can hold exactly is exact.
#[inline(always)]
pub fn pow(x: f32, y: f32) -> f32 {
    let magnitude = x.abs();
    let (e, f) = split_exponent(magnitude);
    let s = f64::from(f) / (2.0 + f64::from(f));
    let mut series = 2.0 / 13.0;
    for odd in [11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = f64::mul_add(series, s * s, 2.0 / odd);
    }
    let whole_part = f64::from(with_log_limits(magnitude, e));
    let logarithm = (series * s).mul_add(std::f64::consts::LOG2_E, whole_part);
    let power = exp2_wide((logarithm * f64::from(y)).clamp(-160.0, 130.0)) as f32;
    let power = pick(y == 2.0, x * x, pick(y == 3.0, cube(magnitude), power));
    let power = pick((y == 0.0) | (magnitude == 1.0), 1.0, power);

    let whole = y.trunc() == y;
    let odd = whole & ((0.5 * y).trunc() != 0.5 * y);
    let undefined = !whole & (x < 0.0) & (x > f32::NEG_INFINITY);
    pick(undefined, f32::NAN, pick(odd, power.copysign(x), power))
}

/// `pow(x, 3)`, at less cost.
#[inline(always)]
pub fn cube(x: f32) -> f32 {
    (f64::from(x) * f64::from(x) * f64::from(x)) as f32
}

/// `2^x` to ten digits, for `x` in the range of `f32` exponents.
#[inline(always)]
fn exp2_wide(x: f64) -> f64 {
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let shifted = x + ROUNDER;
    let r = (x - (shifted - ROUNDER)) * std::f64::consts::LN_2;
    let mut series = 1.0 / 362_880.0;
    for factorial in [40_320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = f64::mul_add(series, r, 1.0 / factorial);
    }
    series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    pick(x >= 0.0, 1.0, small) / (1.0 + small)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let magnitude = x.abs();
    let grown = expm1_moderate(2.0 * pick(magnitude > 10.0, 10.0, magnitude));
    (grown / (grown + 2.0)).copysign(x)
}

/// `e^x / 2` for positive `x`, finite wherever the true value is.
#[inline(always)]
fn half_exp(x: f32) -> f32 {
    let (n, r) = reduce_by_ln_2(pick(x > 90.0, 90.0, x));
    scaled_exp(n.wrapping_sub(1), r)
}

/// The hyperbolic sine.
#[inline(always)]
pub fn sinh(x: f32) -> f32 {
    let magnitude = x.abs();
    let grown = expm1_moderate(magnitude);
    let moderate = 0.5 * (grown + grown / (grown + 1.0));
    pick(magnitude < 20.0, moderate, half_exp(magnitude)).copysign(x)
}

/// The hyperbolic cosine.
#[inline(always)]
pub fn cosh(x: f32) -> f32 {
    let half = half_exp(x.abs());
    half + 0.25 / half
}

/// `ln(1 + excess)`, or for an `x` so large that squaring it is needless or unsafe, `ln(2x)`.
#[inline(always)]
fn inverse_hyperbolic(x: f32, excess: f32) -> f32 {
    let large = x > 1e9;
    log1p(pick(large, x, excess)) + pick(large, LN_2, 0.0)
}

/// The inverse hyperbolic sine.
#[inline(always)]
pub fn asinh(x: f32) -> f32 {
    let a = x.abs();
    inverse_hyperbolic(a, a + a * a / (1.0 + a.mul_add(a, 1.0).sqrt())).copysign(x)
}

/// The inverse hyperbolic cosine.
#[inline(always)]
pub fn acosh(x: f32) -> f32 {
    let t = x - 1.0;
    pick(x < 1.0, f32::NAN, inverse_hyperbolic(x, t + t.mul_add(t, 2.0 * t).sqrt()))
}

/// The inverse hyperbolic tangent.
#[inline(always)]
pub fn atanh(x: f32) -> f32 {
    let a = x.abs();
    pick(a > 1.0, f32::NAN, 0.5 * log1p(2.0 * a / (1.0 - a))).copysign(x)
}

/// The error function.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    erf_from_exponent(erf_exponent(x))
}

/// The first half of [`erf`]: `-ln(erfc |x|)`, with the sign of `x`. A loop over each half is faster
/// than one over both, whose chain of dependent steps is too long for the processor to overlap.
#[inline(always)]
pub fn erf_exponent(x: f32) -> f32 {
    // A fit of ln(erfc a) / a, which is smooth on the whole range. Past 4 the result rounds to 1.
    #[rustfmt::skip]
    let slope = [
        -std::f32::consts::FRAC_2_SQRT_PI, -0.636_615_1, -0.102_831_68, 0.019_399_866,
        -0.000_372_789_33, -0.001_064_815_9, 0.000_269_073_82, -6.923_791e-6, -4.018_378e-6,
    ];
    let a = pick(x.abs() > 4.0, 4.0, x.abs());
    (a * polynomial(a, slope)).copysign(x)
}

/// The second half of [`erf`].
#[inline(always)]
pub fn erf_from_exponent(exponent: f32) -> f32 {
    expm1_moderate(-exponent.abs()).copysign(exponent)
}

/// The inverse of the error function.
#[inline(always)]
pub fn erfinv(x: f32) -> f32 {
    // Fits of erfinv(x) / x in w = -ln(1 - x^2), the variable that M. Giles proposed.
    #[rustfmt::skip]
    let (centre, tail) = (
        [
            1.501_409_4, 0.246_640_71, -0.004_177_694, -0.001_253_693_8, 0.000_218_597_08,
            -4.400_566e-6, -3.528_152e-6, 3.440_43e-7, 2.850_422e-8,
        ],
        [
            2.832_976_8, 1.001_674_2, 0.009_440_363, -0.007_622_791_5, 0.005_734_179,
            -0.003_672_827_3, 0.001_355_625_2, 0.000_100_314_08, -0.000_202_135_28,
        ],
    );
    let w = -log(x.mul_add(-x, 1.0));
    let ratio = pick(w < 5.0, polynomial(w - 2.5, centre), polynomial(w.sqrt() - 3.0, tail));
    x * pick(w == f32::INFINITY, w, ratio)
}

/// `sin(x + phase * pi)`, for a phase of zero or a half.
#[inline(always)]
fn shifted_sin(x: f32, phase: f32) -> f32 {
    let shifted = x.mul_add(FRAC_1_PI, phase) + ROUNDER;
    let n = shifted - ROUNDER - phase;
    let r = n.mul_add(-PI_REST[1], n.mul_add(-PI_REST[0], n.mul_add(-PI, x)));
    let tail = [-0.166_666_67, 0.008_333_350_5, -0.000_198_430_7, 2.762_449_6e-6, -2.543_527_9e-8];
    let sine = polynomial(r * r, tail).mul_add(r * r * r, r);
    f32::from_bits(sine.to_bits() ^ (shifted.to_bits() << 31))
}

/// The sine, for magnitudes up to [`TRIG_LIMIT`].
#[inline(always)]
pub fn sin(x: f32) -> f32 {
    pick(x == 0.0, x, shifted_sin(x, 0.0))
}

/// The cosine, for magnitudes up to [`TRIG_LIMIT`].
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    pick(x.abs() < 2e-4, 1.0, shifted_sin(x, 0.5))
}

/// The tangent, for magnitudes up to [`TRIG_LIMIT`].
#[inline(always)]
pub fn tan(x: f32) -> f32 {
    sin(x) / cos(x)
}

/// The angle of the point `(x, y)`.
#[inline(always)]
pub fn atan2(y: f32, x: f32) -> f32 {
    #[rustfmt::skip]
    let tail = [
        -0.333_331_53, 0.199_937_69, -0.142_110_24, 0.106_658_92, -0.075_519_89, 0.043_209_33,
        -0.016_366_43, 0.002_920_328_2,
    ];
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise > run;
    // Two zeros or two infinities have no quotient, but they do have an angle.
    let diagonal = pick(run == 0.0, 0.0, 1.0);
    let t = pick(rise == run, diagonal, pick(steep, run, rise) / pick(steep, rise, run));
    let angle = polynomial(t * t, tail).mul_add(t * t * t, t);
    let angle = pick(steep, FRAC_PI_2 - angle, angle);
    pick(x.is_sign_negative(), PI - angle, angle).copysign(y)
}

/// The inverse tangent.
#[inline(always)]
pub fn atan(x: f32) -> f32 {
    atan2(x, 1.0)
}

/// The inverse sine.
#[inline(always)]
pub fn asin(x: f32) -> f32 {
    atan2(x, x.mul_add(-x, 1.0).sqrt())
}

/// The inverse cosine.
#[inline(always)]
pub fn acos(x: f32) -> f32 {
    atan2(x.mul_add(-x, 1.0).sqrt(), x)
}
