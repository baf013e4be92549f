// The gated delta rule: P = g S; S' = P + beta (v - P k) k^T; y = S' q.
#include "types.cuh"

// The rows of a head's state evolve independently. Eight lanes hold ROWS of them in registers for the
// whole sequence, so the state is read and written once, and a step costs the same arithmetic
// whether it is decoded alone or prefilled.
constexpr int ROW_LANES = 8, ROWS = 2, BLOCK_ROWS = THREADS / ROW_LANES * ROWS;
constexpr int STAGED_STEPS = 16;

DEVICE f32 row_sum(f32 value) { return warp_reduce<ROW_LANES>(value, Plus{}); }

template <class T, int DK> DEVICE void gated_delta(const auto& p) {
  using Quad = Vec<f32, 4>;
  constexpr int QUADS = ceil_div(DK, 4 * ROW_LANES), PADDED = 4 * ROW_LANES * QUADS;
  __shared__ Quad keys[STAGED_STEPS][PADDED / 4], queries[STAGED_STEPS][PADDED / 4];
  __shared__ f32 values[STAGED_STEPS][BLOCK_ROWS], decays[STAGED_STEPS], betas[STAGED_STEPS];
  __shared__ bool live[STAGED_STEPS];

  const int slabs = ceil_div(p.value_size, BLOCK_ROWS);
  const int block_row = blockIdx.x % slabs * BLOCK_ROWS;
  const int head = blockIdx.x / slabs % p.value_heads, batch = blockIdx.x / slabs / p.value_heads;
  const int key_head = head / (p.value_heads / p.key_heads);
  const int part = threadIdx.x % ROW_LANES, local_row = threadIdx.x / ROW_LANES * ROWS;

  // Calls `visit(quad, offset, count)` for each run of up to four state values that this lane owns.
  Quad state[ROWS][QUADS] = {};
  auto for_each_quad = [&](auto visit) {
    UNROLL for (int r = 0; r < ROWS; r++) {
      const int row = block_row + local_row + r;
      UNROLL for (int j = 0; j < QUADS; j++) {
        const int column = 4 * (j * ROW_LANES + part);
        if (row < p.value_size && column < DK)
          visit(state[r][j], (i64(blockIdx.x / slabs) * p.value_size + row) * DK + column, DK - column);
      }
    }
  };
  for_each_quad([&](Quad& quad, i64 offset, int count) {
    const f32* from = p.state + offset;
    if constexpr (DK % 4 == 0) quad = load<4>(from);
    else UNROLL for (int i = 0; i < 4; i++) quad[i] = i < count ? from[i] : 0;
  });

  for (int first = 0; first < p.steps; first += STAGED_STEPS) {
    const int count = min(STAGED_STEPS, p.steps - first);
    auto at = [&](const auto& strides, int step, int h) { return batch * strides[0] + (first + step) * strides[1] + h * strides[2]; };
    __syncthreads();
    _Pragma("unroll 4") for (int i = threadIdx.x; i < count * PADDED; i += THREADS) {
      const int step = i / PADDED, d = i % PADDED;
      ((f32*)keys)[i] = d < DK ? widen(p.k[at(p.k_strides, step, key_head) + d]) : 0;
      ((f32*)queries)[i] = d < DK ? widen(p.q[at(p.q_strides, step, key_head) + d]) : 0;
    }
    for (int i = threadIdx.x; i < count * BLOCK_ROWS; i += THREADS) {
      const int step = i / BLOCK_ROWS, row = block_row + i % BLOCK_ROWS;
      values[step][i % BLOCK_ROWS] = row < p.value_size ? widen(p.v[at(p.v_strides, step, head) + row]) : 0;
    }
    if (const int step = threadIdx.x; step < count) {
      const i64 token = i64(batch) * p.steps + first + step;
      decays[step] = p.decay[token * p.value_heads + head];
      betas[step] = p.beta[token * p.value_heads + head];
      live[step] = true;
      if constexpr (HAS(p.mask)) live[step] = p.mask[token];
    }
    __syncthreads();

    for (int step = 0; step < count; step++) {
      f32 y[ROWS] = {};
      if (live[step]) {
        Quad k[QUADS];
        f32 delta[ROWS] = {};
        UNROLL for (int j = 0; j < QUADS; j++) k[j] = keys[step][j * ROW_LANES + part];
        UNROLL for (int r = 0; r < ROWS; r++) {
          UNROLL for (int i = 0; i < 4 * QUADS; i++) {
            state[r][i / 4][i % 4] *= decays[step];
            delta[r] = fmaf(state[r][i / 4][i % 4], k[i / 4][i % 4], delta[r]);
          }
          delta[r] = betas[step] * (values[step][local_row + r] - row_sum(delta[r]));
        }
        UNROLL for (int j = 0; j < QUADS; j++) {
          const Quad q = queries[step][j * ROW_LANES + part];
          UNROLL for (int i = 0; i < 4 * ROWS; i++) {
            f32& s = state[i / 4][j][i % 4];
            s = fmaf(delta[i / 4], k[j][i % 4], s);
            y[i / 4] = fmaf(s, q[i % 4], y[i / 4]);
          }
        }
        UNROLL for (int r = 0; r < ROWS; r++) y[r] = row_sum(y[r]);
      }
      const i64 out = ((i64(batch) * p.steps + first + step) * p.value_heads + head) * p.value_size;
      UNROLL for (int r = 0; r < ROWS; r++) {
        const int row = block_row + local_row + r;
        if (part == 0 && row < p.value_size) p.out[out + row] = cast<T>(y[r]);
      }
    }
  }

  for_each_quad([&](const Quad& quad, i64 offset, int count) {
    f32* to = p.new_state + offset;
    if constexpr (DK % 4 == 0) store(to, quad);
    else UNROLL for (int i = 0; i < 4; i++) if (i < count) to[i] = quad[i];
  });
}
