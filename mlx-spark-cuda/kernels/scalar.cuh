// The scalar operations, named as `UnaryOp` and `BinaryOp` name them, on widened values.
#pragma once
#include "complex.cuh"

template <class T> DEVICE bool is_nan(T x) { return !(x == x); }

namespace op {

#define UNARY(NAME) template <class T> DEVICE auto NAME(T x)
#define BINARY(NAME, RESULT) template <class T> DEVICE RESULT NAME(T a, T b)

#define REAL(NAME, FUNCTION) \
  UNARY(NAME) { return ::FUNCTION(x); }
REAL(floor, floor)
REAL(ceil, ceil)
REAL(trunc, trunc)
REAL(expm1, expm1)
REAL(erf, erf)
REAL(erfinv, erfinv)

#define INEXACT(NAME, FUNCTION)                                                                  \
  UNARY(NAME) {                                                                                  \
    if constexpr (same<T, c64>) return complex::narrow(complex::FUNCTION(complex::extend(x)));   \
    else return ::FUNCTION(x);                                                                   \
  }
INEXACT(sqrt, sqrt)
INEXACT(exp, exp)
INEXACT(log, log)
INEXACT(log2, log2)
INEXACT(log10, log10)
INEXACT(log1p, log1p)
INEXACT(sin, sin)
INEXACT(cos, cos)
INEXACT(tan, tan)
INEXACT(sinh, sinh)
INEXACT(cosh, cosh)
INEXACT(tanh, tanh)
INEXACT(arcsin, asin)
INEXACT(arccos, acos)
INEXACT(arctan, atan)
INEXACT(arcsinh, asinh)
INEXACT(arccosh, acosh)
INEXACT(arctanh, atanh)

// Two correctly rounded steps, as on the CPU; the device's own reciprocal root is approximate.
UNARY(rsqrt) {
  if constexpr (same<T, c64>) return complex::narrow(complex::rsqrt(complex::extend(x)));
  else return 1 / ::sqrt(x);
}
UNARY(negative) {
  if constexpr (is_integer<T>) return T(0 - Word<T>(x));
  else return -x;
}
UNARY(abs) {
  if constexpr (same<T, c64>) return hypotf(x.re, x.im);
  else if constexpr (is_float<T>) return fabs(x);
  else return x < 0 ? negative(x) : x;
}
UNARY(sign) {
  if constexpr (same<T, c64>) return x == T{} ? x : T{x.re / abs(x), x.im / abs(x)};
  else return is_nan(x) ? x : T((x > 0) - (x < 0));
}
UNARY(bitwise_invert) {
  if constexpr (same<T, bool>) return !x;
  else return T(~x);
}
UNARY(round) {
  if constexpr (same<T, c64>) return T{rint(x.re), rint(x.im)};
  else return rint(x);
}
UNARY(sigmoid) {
  const T small = ::exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}
UNARY(conjugate) { return T{x.re, -x.im}; }
UNARY(imag) { return x.im; }

#define WRAPPING(NAME, SYMBOL)                                           \
  BINARY(NAME, T) {                                                      \
    if constexpr (is_integer<T>) return T(Word<T>(a) SYMBOL Word<T>(b)); \
    else return a SYMBOL b;                                              \
  }
WRAPPING(add, +)
WRAPPING(subtract, -)
WRAPPING(multiply, *)
WRAPPING(bitwise_and, &)
WRAPPING(bitwise_or, |)
WRAPPING(bitwise_xor, ^)

BINARY(divide, T) {
  if constexpr (same<T, c64>) return complex::narrow(complex::divide(complex::extend(a), complex::extend(b)));
  else return a / b;
}
BINARY(remainder, T) {
  T rest;
  if constexpr (is_float<T>) {
    rest = fmod(a, b);
    if (rest == 0) return copysign(T(0), b);
  } else {
    if (b == 0) return a;
    rest = is_signed<T> && b == T(-1) ? 0 : a % b;
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
BINARY(floor_divide, T) {
  if constexpr (is_float<T>) {
    if (b == 0) return a / b;
    // Flooring a / b would be wrong where the division rounds up to a whole number.
    const T rest = fmod(a, b), whole = rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return whole == 0 ? copysign(T(0), a / b) : whole;
  } else {
    if (b == 0) return 0;
    if (is_signed<T> && b == T(-1)) return negative(a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
}
BINARY(power, T) {
  if constexpr (same<T, c64>) {
    return complex::narrow(complex::pow(complex::extend(a), complex::extend(b)));
  } else if constexpr (is_float<T>) {
    return pow(a, b);
  } else {
    if (b < 0 && abs(a) != 1) return 0;
    T result = 1;
    for (Word<T> bits = b; bits; bits >>= 1, a = multiply(a, a))
      if (bits & 1) result = multiply(result, a);
    return result;
  }
}
BINARY(maximum, T) { return is_nan(a) || (!is_nan(b) && b < a) ? a : b; }
BINARY(minimum, T) { return is_nan(a) || (!is_nan(b) && a < b) ? a : b; }
BINARY(logaddexp, T) {
  const T high = maximum(a, b), low = minimum(a, b);
  if constexpr (same<T, c64>) {
    using namespace complex;
    if (low.re == -INF32 || high.re == INF32) return high;
    return narrow(extend(high) + complex::log1p(complex::exp(extend(low) - extend(high))));
  } else {
    return isinf(high) ? high : high + ::log1p(::exp(low - high));
  }
}
BINARY(arctan2, T) { return atan2(a, b); }
BINARY(equal, bool) { return a == b; }
BINARY(not_equal, bool) { return !(a == b); }
BINARY(less, bool) { return a < b; }
BINARY(less_equal, bool) { return a <= b; }
BINARY(left_shift, T) { return u64(b) < 8 * sizeof(T) ? T(Word<T>(a) << b) : T(0); }
BINARY(right_shift, T) { return u64(b) < 8 * sizeof(T) ? T(a >> b) : T(a < 0 ? -1 : 0); }

}  // namespace op

// The associative operations of reductions, scans and scatters.
struct Sum {
  template <class T> static DEVICE T identity() { return cast<T>(0); }
  template <class T> static DEVICE T combine(T a, T b) { return op::add(a, b); }
};
struct Prod {
  template <class T> static DEVICE T identity() { return cast<T>(1); }
  template <class T> static DEVICE T combine(T a, T b) { return op::multiply(a, b); }
};
struct Max {
  template <class T> static DEVICE T identity() { return lowest<T>(); }
  template <class T> static DEVICE T combine(T a, T b) { return op::maximum(a, b); }
};
struct Min {
  template <class T> static DEVICE T identity() { return highest<T>(); }
  template <class T> static DEVICE T combine(T a, T b) { return op::minimum(a, b); }
};
struct LogAddExp {
  template <class T> static DEVICE T identity() { return cast<T>(-INF32); }
  template <class T> static DEVICE T combine(T a, T b) { return op::logaddexp(a, b); }
};
struct Replace {
  template <class T> static DEVICE T combine(T, T b) { return b; }
};
