// The linear algebra that cuSOLVER does not do for us. Matrices are dense, one after another.
#include "scalar.cuh"

template <class T> DEVICE T conjugated(T x) {
  if constexpr (same<T, c64>) return op::conjugate(x);
  else return x;
}

// The sum of `term(i)` for i in [begin, end), in every thread of the block.
template <class T> DEVICE T block_sum(i64 begin, i64 end, auto term) {
  T sum = {};
  for (i64 i = begin + threadIdx.x; i < end; i += THREADS) sum = sum + term(i);
  if constexpr (same<T, c64>) return {block_reduce(sum.re, Plus{}), block_reduce(sum.im, Plus{})};
  else return block_reduce(sum, Plus{});
}

// Flags each matrix that holds an infinity or NaN: anywhere, or in its lower triangle. Any strides.
template <class T> DEVICE void find_non_finite(const auto& p) {
  i64 matrix = thread_index();
  const i64 column = split(matrix, p.shape[2]), row = split(matrix, p.shape[1]);
  if (matrix >= p.shape[0] || (p.lower && column > row)) return;
  const T x = p.a[matrix * p.strides[0] + row * p.strides[1] + column * p.strides[2]];
  if (is_nan(x - x)) p.failed[matrix] = 1;
}

// Turns a matrix's `p.k` swaps, counted from 1, into swaps counted from 0 and the order of its rows.
DEVICE void row_order(const auto& p) {
  const i64 matrix = thread_index();
  if (matrix >= p.count) return;
  u32* rows = p.rows + matrix * p.m;
  for (i64 i = 0; i < p.m; i++) rows[i] = i;
  for (i64 i = 0; i < p.k; i++) {
    const u32 other = p.pivots[matrix * p.k + i] - 1, displaced = rows[i];
    p.swaps[matrix * p.k + i] = other;
    rows[i] = rows[other], rows[other] = displaced;
  }
}

// R (k x n, row-major) from the column-major result of `geqrf`.
template <class T> DEVICE void upper_triangle(const auto& p) {
  i64 matrix = thread_index();
  const i64 column = split(matrix, p.n), row = split(matrix, p.k);
  if (matrix < p.count) p.out[thread_index()] = row <= column ? p.a[(matrix * p.n + column) * p.m + row] : T{};
}

// A block forms one of the `p.columns` columns of the column-major Q, by reflecting a unit vector.
template <class T> DEVICE void form_q(const auto& p) {
  i64 matrix = blockIdx.x;
  const i64 column = split(matrix, p.columns);
  T* q = p.out + blockIdx.x * p.m;
  // Each thread touches only its own elements of q.
  for (i64 i = threadIdx.x; i < p.m; i += THREADS) q[i] = cast<T>(i == column);
  for (i64 j = min(column, p.k - 1); j >= 0; j--) {
    auto v = [&](i64 i) { return i > j ? p.a[(matrix * p.n + j) * p.m + i] : cast<T>(i == j); };
    const T step = p.factors[matrix * p.k + j] * block_sum<T>(0, p.m, [&](i64 i) { return conjugated(v(i)) * q[i]; });
    for (i64 i = threadIdx.x; i < p.m; i += THREADS) q[i] = q[i] - v(i) * step;
  }
}

// A block substitutes through one column of the column-major `p.x`, in place. `p.a` is row-major.
template <class T> DEVICE void solve_triangular(const auto& p) {
  const i64 matrix = blockIdx.x / p.columns;
  T* x = p.x + blockIdx.x * p.n;
  for (i64 step = 0; step < p.n; step++) {
    const i64 i = p.upper ? p.n - 1 - step : step;
    const T* row = p.a + (matrix * p.n + i) * p.n;
    const T known = block_sum<T>(p.upper ? i + 1 : 0, p.upper ? p.n : i, [&](i64 j) { return row[j] * x[j]; });
    if (threadIdx.x == 0) {
      x[i] = p.unit_diagonal ? x[i] - known : op::divide(x[i] - known, row[i]);
      if (!p.unit_diagonal && row[i] == T{}) p.failed[matrix] = 1;
    }
    __syncthreads();
  }
}

// A block finds one element of column `p.column` of the row-major L. Unlike `potrf`, this accepts a
// semi-definite matrix: a pivot that is zero within rounding gives a column of zeros.
template <class T> DEVICE void cholesky_column(const auto& p) {
  using Real = Choose<same<T, f64>, f64, f32>;
  i64 matrix = blockIdx.x;
  const i64 j = p.column, i = j + split(matrix, p.n - j);
  const T* a = p.a + matrix * p.n * p.n;
  T* l = p.out + matrix * p.n * p.n;
  auto remainder = [&](i64 row) {
    return a[row * p.n + j] - block_sum<T>(0, j, [&](i64 c) { return l[row * p.n + c] * conjugated(l[j * p.n + c]); });
  };
  const Real pivot = cast<Real>(remainder(j));
  const T value = remainder(i);
  if (threadIdx.x > 0) return;

  const Real noise = Real(p.tolerance) * op::abs(a[j * p.n + j]);
  T element = {};
  if (pivot > 0) {
    element = i == j ? cast<T>(sqrt(pivot)) : value * cast<T>(1 / sqrt(pivot));
  } else if (!(pivot >= -noise && op::abs(value) <= sqrt(noise) * sqrt(op::abs(a[i * p.n + i])))) {
    p.failed[matrix] = 1;
  }
  l[j * p.n + i] = {};
  l[i * p.n + j] = element;
}
