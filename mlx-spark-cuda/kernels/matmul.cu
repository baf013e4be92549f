// The product for small matrices, where cuBLASLt would cost more to load than it saves, and for
// problems that it declines. It takes any strides.
#include "complex.cuh"

template <class T, int TILE> DEVICE void small_product(const auto& p) {
  static_assert(THREADS == TILE * TILE);
  __shared__ Wide<T> a[TILE][TILE + 1], b[TILE][TILE + 1];
  const int y = threadIdx.x / TILE, x = threadIdx.x % TILE;
  i64 batch = blockIdx.x;
  const i64 column = split(batch, ceil_div<i64>(p.n, TILE)) * TILE + x;
  const i64 row = split(batch, ceil_div<i64>(p.m, TILE)) * TILE + y;
  const auto at = p.batches.offsets(batch);
  const bool inside = row < p.m && column < p.n;

  Wide<T> total = {};
  for (i64 k = 0; k < p.k; k += TILE) {
    const int count = min(i64(TILE), p.k - k);
    __syncthreads();
    if (row < p.m && x < count) a[y][x] = widen(p.a[at[0] + row * p.a_strides[0] + (k + x) * p.a_strides[1]]);
    if (column < p.n && y < count) b[y][x] = widen(p.b[at[1] + (k + y) * p.b_strides[0] + column * p.b_strides[1]]);
    __syncthreads();
    if (!inside) continue;
    Wide<T> sum = {};
    for (int i = 0; i < count; i++) sum = sum + a[y][i] * b[i][x];
    total = total + sum;
  }
  if (inside) p.out[at[2] + row * p.out_stride + column] = cast<T>(total);
}
