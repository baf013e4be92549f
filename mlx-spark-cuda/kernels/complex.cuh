// Complex arithmetic and functions, with principal values and signed zeros on the branch cuts.
#pragma once
#include "types.cuh"

template <class R> DEVICE Complex<R> operator-(Complex<R> z) { return {-z.re, -z.im}; }
template <class R> DEVICE Complex<R> operator+(Complex<R> a, Complex<R> b) { return {a.re + b.re, a.im + b.im}; }
template <class R> DEVICE Complex<R> operator-(Complex<R> a, Complex<R> b) { return {a.re - b.re, a.im - b.im}; }
template <class R> DEVICE Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class R> DEVICE bool operator==(Complex<R> a, Complex<R> b) { return a.re == b.re && a.im == b.im; }
template <class R> DEVICE bool operator<(Complex<R> a, Complex<R> b) { return a.re < b.re || (a.re == b.re && a.im < b.im); }
template <class R> DEVICE bool operator<=(Complex<R> a, Complex<R> b) { return a < b || a == b; }

// Functions work in double precision, where no square of a float32 overflows or cancels. They are
// templates only so that a kernel which does not use them does not pay to compile them.
namespace complex {

using c128 = Complex<f64>;
template <class R> DEVICE c128 extend(Complex<R> z) { return {z.re, z.im}; }
template <class R> DEVICE c64 narrow(Complex<R> z) { return {f32(z.re), f32(z.im)}; }

template <class Z> DEVICE f64 norm(Z z) { return z.re * z.re + z.im * z.im; }
template <class Z> DEVICE Z scaled(Z z, f64 factor) { return {z.re * factor, z.im * factor}; }
template <class Z> DEVICE Z times_i(Z z) { return {-z.im, z.re}; }
template <class Z> DEVICE Z over_i(Z z) { return {z.im, -z.re}; }
template <class Z> DEVICE Z plus(Z z, f64 real) { return {z.re + real, z.im}; }

template <class Z> DEVICE Z divide(Z a, Z b) {
  if (b == Z{}) return {a.re / fabs(b.re), a.im / fabs(b.re)};
  const Z product = a * Z{b.re, -b.im};
  return {product.re / norm(b), product.im / norm(b)};
}

template <class Z> DEVICE Z sqrt(Z z) {
  if (isinf(z.im)) return {INF32, z.im};
  if (z == Z{}) return {0, z.im};
  const f64 large = ::sqrt((fabs(z.re) + ::sqrt(norm(z))) / 2), small = fabs(z.im) / (2 * large);
  return z.re >= 0 ? Z{large, copysign(small, z.im)} : Z{small, copysign(large, z.im)};
}
template <class Z> DEVICE Z rsqrt(Z z) { return divide(Z{1, 0}, sqrt(z)); }

template <class Z> DEVICE Z exp(Z z) {
  const f64 length = ::exp(z.re);
  if (length == 0) return {};
  return {length * ::cos(z.im), z.im == 0 ? z.im : length * ::sin(z.im)};
}
template <class Z> DEVICE Z log(Z z) { return {::log(norm(z)) / 2, ::atan2(z.im, z.re)}; }
template <class Z> DEVICE Z log2(Z z) { return scaled(log(z), 1.4426950408889634); }
template <class Z> DEVICE Z log10(Z z) { return scaled(log(z), 0.4342944819032518); }
template <class Z> DEVICE Z log1p(Z z) {
  const f64 square = norm(z) < 0.25 ? ::log1p(2 * z.re + norm(z)) : ::log(norm(plus(z, 1)));
  return {square / 2, ::atan2(z.im, 1 + z.re)};
}
template <class Z> DEVICE Z pow(Z base, Z exponent) {
  if (exponent == Z{}) return {1, 0};
  return base == Z{} && exponent.re > 0 ? Z{} : exp(exponent * log(base));
}

template <class Z> DEVICE Z sinh(Z z) { return {::sinh(z.re) * ::cos(z.im), ::cosh(z.re) * ::sin(z.im)}; }
template <class Z> DEVICE Z cosh(Z z) { return {::cosh(z.re) * ::cos(z.im), ::sinh(z.re) * ::sin(z.im)}; }
template <class Z> DEVICE Z tanh(Z z) {
  const f64 x = ::tanh(z.re), y = ::tan(z.im);
  return divide(Z{x, y}, Z{1, x * y});
}
template <class Z> DEVICE Z sin(Z z) { return over_i(sinh(times_i(z))); }
template <class Z> DEVICE Z cos(Z z) { return cosh(times_i(z)); }
template <class Z> DEVICE Z tan(Z z) { return over_i(tanh(times_i(z))); }

// These three follow Kahan's formulas, which keep the sign of a zero on the cuts.
template <class Z> DEVICE Z asin(Z z) {
  const Z a = sqrt(plus(-z, 1)), b = sqrt(plus(z, 1));
  return {::atan2(z.re, a.re * b.re - a.im * b.im), ::asinh(a.re * b.im - a.im * b.re)};
}
template <class Z> DEVICE Z acos(Z z) {
  const Z a = sqrt(plus(-z, 1)), b = sqrt(plus(z, 1));
  return {2 * ::atan2(a.re, b.re), ::asinh(b.re * a.im - b.im * a.re)};
}
template <class Z> DEVICE Z acosh(Z z) {
  const Z a = sqrt(plus(z, -1)), b = sqrt(plus(z, 1));
  return {::asinh(a.re * b.re + a.im * b.im), 2 * ::atan2(a.im, b.re)};
}
template <class Z> DEVICE Z asinh(Z z) { return over_i(asin(times_i(z))); }
template <class Z> DEVICE Z atanh(Z z) { return scaled(log1p(z) - log1p(-z), 0.5); }
template <class Z> DEVICE Z atan(Z z) { return over_i(atanh(times_i(z))); }

}  // namespace complex
