// Norms, softmax and their kin. A block owns one row and reads it WIDTH values at a time; passes
// after the first find it in the cache.
#include "types.cuh"

template <class T, int WIDTH> struct Row {
  using W = Wide<T>;
  const T* x;
  i64 length;

  DEVICE Row(const auto& p) : x(p.x + p.rows.offsets(blockIdx.x)[0]), length(p.length) {}

  static DEVICE Array<W, WIDTH> read(const T* from) {
    const auto narrow = load<WIDTH>(from);
    Array<W, WIDTH> wide;
    UNROLL for (int i = 0; i < WIDTH; i++) wide[i] = widen(narrow[i]);
    return wide;
  }

  DEVICE void for_each(auto visit) const {
    _Pragma("unroll 2") for (i64 at = threadIdx.x * WIDTH; at < length; at += THREADS * WIDTH) visit(at, read(x + at));
  }

  DEVICE W mean(auto term) const {
    W sum = 0;
    for_each([&](i64, auto values) {
      UNROLL for (int i = 0; i < WIDTH; i++) sum += term(values[i]);
    });
    return block_reduce(sum, Plus{}) / W(length);
  }

  // `change(at, values)` turns the values into the results, in place.
  DEVICE void write(T* out, auto change) const {
    for_each([&](i64 at, auto values) {
      change(at, values);
      Vec<T, WIDTH> narrow;
      UNROLL for (int i = 0; i < WIDTH; i++) narrow[i] = cast<T>(values[i]);
      store(out + blockIdx.x * length + at, narrow);
    });
  }

  // The sum of exp(x - shift), in one pass. The shift is the largest value, held finite so that
  // infinities give infinities and not NaN.
  struct Exponentials {
    W shift, sum;
  };
  DEVICE Exponentials exponentials() const {
    W shift = -LARGEST<W>, sum = 0;
    for_each([&](i64, auto values) {
      W high = shift;
      UNROLL for (int i = 0; i < WIDTH; i++) high = fmax(high, values[i]);
      high = fmin(high, LARGEST<W>);
      if (high > shift && !isinf(sum)) sum *= exp(shift - high);
      shift = high;
      UNROLL for (int i = 0; i < WIDTH; i++) sum += exp(values[i] - shift);
    });
    const W high = block_reduce(shift, Larger{});
    return {high, block_reduce(sum * exp(shift - high), Plus{})};
  }
};

// Layer norm if CENTRED, or else RMS norm.
template <class T, int WIDTH, bool CENTRED> DEVICE void normalize(const auto& p) {
  using R = Row<T, WIDTH>;
  using W = Wide<T>;
  const R row(p);
  W centre = 0;
  if constexpr (CENTRED) centre = row.mean([](W x) { return x; });
  const W factor = 1 / sqrt(row.mean([&](W x) { return (x - centre) * (x - centre); }) + p.eps);
  row.write(p.out, [&](i64 at, Array<W, WIDTH>& values) {
    UNROLL for (int i = 0; i < WIDTH; i++) values[i] = (values[i] - centre) * factor;
    if constexpr (HAS(p.weight)) {
      const auto weight = R::read(p.weight + at);
      UNROLL for (int i = 0; i < WIDTH; i++) values[i] *= weight[i] + p.weight_offset;
    }
    if constexpr (HAS(p.bias)) {
      const auto bias = R::read(p.bias + at);
      UNROLL for (int i = 0; i < WIDTH; i++) values[i] += bias[i];
    }
  });
}

template <class T, int WIDTH> DEVICE void softmax(const auto& p) {
  const Row<T, WIDTH> row(p);
  const auto total = row.exponentials();
  const Wide<T> factor = 1 / total.sum;
  row.write(p.out, [&](i64, auto& values) {
    UNROLL for (int i = 0; i < WIDTH; i++) values[i] = exp(values[i] - total.shift) * factor;
  });
}

template <class T, int WIDTH> DEVICE void logsumexp(const auto& p) {
  const auto total = Row<T, WIDTH>(p).exponentials();
  if (threadIdx.x == 0) p.out[blockIdx.x] = cast<T>(total.shift + log(total.sum));
}

template <class T, int WIDTH> DEVICE void cross_entropy(const auto& p) {
  const Row<T, WIDTH> row(p);
  const auto total = row.exponentials();
  if (threadIdx.x > 0) return;
  const i64 target = checked_index(p.targets[blockIdx.x], p.length, p.fault);
  p.out[blockIdx.x] = target < 0 ? 0 : (total.shift - widen(row.x[target])) + log(total.sum);
}
