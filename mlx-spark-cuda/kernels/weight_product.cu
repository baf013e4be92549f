// out (m x n) = x (m x k) * weights (n x k) transposed, for the formats of weights.cuh.
#include "weights.cuh"

// Up to 8 * COLUMNS activation rows, at the speed of reading the weights.
//
// A block owns 16 * TILES weight rows, which are one contiguous run of memory, and its warps take
// turns along k. The order of summation depends on k alone, so a row's result is the same whatever
// other rows come with it.
template <class F, int TILES, int COLUMNS> DEVICE void few_rows(const auto& p) {
  using T = typename F::Value;
  using S = Step<F, TILES>;
  constexpr int ROWS = 16 * TILES, AHEAD = 4 / TILES;
  const int first_row = blockIdx.x * ROWS, steps = ceil_div(p.k, S::LENGTH);

  S ring[AHEAD];
  UNROLL for (int i = 0; i < AHEAD; i++) ring[i] = S::fetch(p, first_row, warp() + i * WARPS);
  const T* x[COLUMNS];
  UNROLL for (int i = 0; i < COLUMNS; i++) x[i] = p.x + min(8 * i + quad(), p.m - 1) * p.x_stride;

  f32 sums[TILES][COLUMNS][4] = {};
  for (int first = warp(); first < steps; first += AHEAD * WARPS) {
    UNROLL for (int i = 0; i < AHEAD; i++) {
      const int step = first + i * WARPS, k = S::lane_start(step);
      if (step >= steps) break;
      ring[i].accumulate(sums, [&](int column, int octet) {
        return k < p.k ? load<4>((const u32*)(x[column] + k + 8 * octet)) : Words{};
      });
      ring[i] = S::fetch(p, first_row, step + AHEAD * WARPS);
    }
  }

  // Four floats of padding put the lanes of a store in different banks.
  __shared__ __align__(16) f32 partial[WARPS][8 * COLUMNS][ROWS + 4];
  for_each_run(sums, [&](int m, int row, const auto& run) { store(&partial[warp()][m][row], run); });
  __syncthreads();
  for (int i = threadIdx.x; i < p.m * ROWS; i += THREADS) {
    const int m = i / ROWS, row = i % ROWS;
    f32 total = 0;
    UNROLL for (int w = 0; w < WARPS; w++) total += partial[w][m][row];
    if (first_row + row < p.n) p.out[i64(m) * p.n + first_row + row] = cast<T>(total);
  }
}

// Any number of activation rows, at the speed of the tensor cores.
//
// A warp owns 16 * TILES weight rows and meets all of the block's 8 * COLUMNS activation rows, so a
// weight is decoded once a block. The next step's weights and activations arrive during this one.
template <class F, int TILES, int COLUMNS> DEVICE void many_rows(const auto& p) {
  using T = typename F::Value;
  using S = Step<F, TILES>;
  constexpr int TOKENS = 8 * COLUMNS, ROWS = 16 * TILES * WARPS, OCTETS = S::LENGTH / 8;
  auto stages = (Words(*)[TOKENS][OCTETS])dynamic_shared();

  // Blocks sweep the weights a band of activation tiles at a time, which keeps the band in L2.
  constexpr int BAND = 4;
  const int token_tiles = ceil_div(p.m, TOKENS), band_blocks = BAND * ceil_div(p.n, ROWS);
  const int band = blockIdx.x / band_blocks, place = blockIdx.x % band_blocks;
  const int height = min(BAND, token_tiles - band * BAND);
  const int first_token = (band * BAND + place % height) * TOKENS;
  const int first_row = place / height * ROWS + warp() * 16 * TILES;

  // Spreads both a copy's eight consecutive octets and the reads of two quads over all banks.
  auto slot = [&](u32 step, u32 token, u32 octet) {
    return &stages[step % 2][token][octet ^ octet / 8 * 2 ^ token % 2];
  };
  auto stage = [&](int step) {
    const int octet = threadIdx.x % OCTETS, k = step * S::LENGTH + 8 * octet;
    // Unrolled, its addresses would be kept in registers that the sums need.
    _Pragma("unroll 1") for (int token = threadIdx.x / OCTETS; token < TOKENS; token += THREADS / OCTETS) {
      const bool valid = first_token + token < p.m && k < p.k;
      copy_async(slot(step, token, octet), p.x + (valid ? (first_token + token) * p.x_stride + k : 0), valid);
    }
  };

  const int steps = ceil_div(p.k, S::LENGTH);
  f32 sums[TILES][COLUMNS][4] = {};
  stage(0);
  S next = S::fetch(p, first_row, 0);
  for (int step = 0; step < steps; step++) {
    await_copies();
    S current = next;
    if (step + 1 < steps) stage(step + 1);
    next = S::fetch(p, first_row, step + 1);
    current.accumulate(sums, [&](int column, int octet) {
      return slot(step, quad(), quad_lane() * S::OCTETS + octet)[8 * column * OCTETS];
    });
  }
  for_each_run(sums, [&](int token, int row, const auto& run) {
    const int left = p.n - first_row - row;
    if (first_token + token >= p.m || left <= 0) return;
    T* out = p.out + i64(first_token + token) * p.n + first_row + row;
    Vec<T, 2 * TILES> values;
    UNROLL for (int i = 0; i < 2 * TILES; i++) values[i] = cast<T>(run[i]);
    if (p.n % (2 * TILES) == 0) store(out, values);
    else UNROLL for (int i = 0; i < 2 * TILES; i++) if (i < left) out[i] = values[i];
  });
}

// A few rows in any format and in float32, without the tensor cores. A warp owns one weight row and
// ROWS activation rows.
template <class F, int ROWS> DEVICE void few_rows_scalar(const auto& p) {
  using T = typename F::Value;
  const int groups = ceil_div(p.m, ROWS);
  const int row = blockIdx.x / groups * WARPS + warp(), first = blockIdx.x % groups * ROWS;
  if (row >= p.n) return;
  f32 sums[ROWS] = {};
  _Pragma("unroll 2") for (int k = 8 * lane(); k < p.k; k += 8 * 32) {
    const auto weights = eight_weights<F>(p, row, k);
    UNROLL for (int m = 0; m < ROWS; m++) {
      const auto x = load<8>(p.x + min(first + m, p.m - 1) * p.x_stride + k);
      UNROLL for (int i = 0; i < 8; i++) sums[m] = fmaf(widen(x[i]), widen(weights[i]), sums[m]);
    }
  }
  UNROLL for (int m = 0; m < ROWS; m++) {
    const f32 total = warp_reduce<32>(sums[m], Plus{});
    if (lane() == 0 && first + m < p.m) p.out[i64(first + m) * p.n + row] = cast<T>(total);
  }
}
