// Attention with an online softmax, so that no matrix of scores is ever stored.
//
// The query heads that share a key head are taken together: a key head's "rows" run over queries,
// then over its `p.group` heads, and so each key and value is read once for all of them.
//
// With few queries, blocks also divide the keys into spans of `p.span`, and `merge_spans` combines
// their results in order. Spans and tiles start at fixed keys and a hidden key adds exactly zero, so a
// query's result does not depend on which other queries come with it.
#include "tensor_core.cuh"

// The softmax of one query over some keys: the largest score, and the sum of exp(score - high).
struct Weights {
  f32 high = -LARGEST<f32>, sum = 0;

  // Raises `high` to cover a score, and gives the factor on whatever was accumulated before.
  DEVICE f32 cover(f32 score) {
    const f32 before = high;
    high = fmaxf(high, score);
    const f32 factor = __expf(before - high);
    sum *= factor;
    return factor;
  }

  // The factor that turns accumulated values into the output.
  DEVICE f32 finish(const auto& p, int head) {
    f32 factor = 1;
    if constexpr (HAS(p.sinks)) {
      const f32 sink = widen(p.sinks[head]);
      factor = cover(sink);
      sum += __expf(sink - high);
    }
    return sum == 0 ? 0 : factor / sum;
  }
};

// A block's share of the work.
struct Task {
  int batch, key_head, span, first_row, rows, begin, end;

  DEVICE Task(const auto& p, int block_rows, int tile_keys) {
    rows = p.queries * p.group;
    const int tiles = ceil_div(rows, block_rows);
    u32 block = blockIdx.x;
    // Under a causal mask the last rows see the most keys, so they start first.
    first_row = (tiles - 1 - block % tiles) * block_rows, block /= tiles;
    span = block % p.spans, block /= p.spans;
    key_head = block % p.key_heads, batch = block / p.key_heads;
    const int first = position(p, first_row), last = position(p, min(first_row + block_rows, rows) - 1);
    begin = max(span * p.span, max(first - p.reach_back, 0) / tile_keys * tile_keys);
    end = min(min((span + 1) * p.span, p.keys), last + p.reach_ahead + 1);
  }

  DEVICE int position(const auto& p, int row) const { return p.keys - p.queries + row / p.group; }
  DEVICE int head(const auto& p, int row) const { return key_head * p.group + row % p.group; }
  DEVICE i64 row_offset(const auto& p, const auto& strides, int row) const {
    return batch * strides[0] + head(p, row) * strides[1] + row / p.group * strides[2];
  }
  DEVICE i64 key_offset(const auto& strides, int key) const { return batch * strides[0] + key_head * strides[1] + key * strides[2]; }
};

// What one row needs in order to mask its scores and to store its result.
struct Query {
  int first_key, last_key, head;
  i64 mask_offset, index;

  DEVICE Query(const auto& p, const Task& task, int row) {
    const int position = task.position(p, row);
    first_key = position - p.reach_back;
    last_key = row < task.rows ? min(position + p.reach_ahead, task.end - 1) : -1;
    head = task.head(p, row);
    index = (i64(task.batch) * p.key_heads * p.group + head) * p.queries + row / p.group;
    if constexpr (HAS(p.mask)) mask_offset = task.row_offset(p, p.mask_strides, row);
  }

  DEVICE f32 score(const auto& p, int key, f32 dot) const {
    if (key < first_key || key > last_key) return -INF32;
    if constexpr (HAS(p.mask)) {
      const auto mask = p.mask[mask_offset + key * p.mask_strides[3]];
      if constexpr (sizeof(mask) == 1) return mask ? dot * p.scale : -INF32;
      else return dot * p.scale + widen(mask);
    }
    return dot * p.scale;
  }

  // Gives the factor for `put`. `leader` is true in one thread of the row.
  DEVICE f32 conclude(const auto& p, const Task& task, Weights weights, bool leader) const {
    if constexpr (HAS(p.out)) return weights.finish(p, head);
    else if (leader) ((Weights*)p.span_weights)[index * p.spans + task.span] = weights;
    return 1;
  }

  template <class T> DEVICE void put(const auto& p, const Task& task, int feature, f32 value) const {
    if constexpr (HAS(p.out)) p.out[index * p.value_size + feature] = cast<T>(value);
    else p.span_values[(index * p.spans + task.span) * p.value_size + feature] = value;
  }
};

// Rows of SIZE 16-bit values in shared memory, padded with zeros to whole fragments. A further 16
// bytes a row put the eight rows of a matrix in different banks.
template <int ROWS, int SIZE> struct Tile {
  static constexpr int FRAGMENTS = ceil_div(SIZE, 16), OCTETS = 2 * FRAGMENTS;
  Words words[ROWS][OCTETS + 1];

  // Starts to copy the first `count` rows, and fills the others with zeros.
  DEVICE void fill(const auto* source, int count, auto offset) {
    for (u32 i = threadIdx.x; i < ROWS * OCTETS; i += THREADS) {
      const int row = i / OCTETS, octet = i % OCTETS;
      const bool valid = row < count && 8 * octet < SIZE;
      copy_async(&words[row][octet], source + (valid ? offset(row) + 8 * octet : 0), valid);
    }
  }
};

// On the tensor cores, for 16-bit floats and sizes that are multiples of 8. A warp owns 16 rows.
// Values arrive while scores are computed, and the next keys while the values are applied.
template <class T, int KEY_SIZE, int VALUE_SIZE, int KEYS> DEVICE void flash_attention(const auto& p) {
  struct Tiles {
    Tile<16 * WARPS, KEY_SIZE> q;
    Tile<KEYS, KEY_SIZE> k;
    Tile<KEYS, VALUE_SIZE> v;
  }& tiles = *(Tiles*)dynamic_shared();
  constexpr int KEY_FRAGMENTS = ceil_div(KEY_SIZE, 16), VALUE_FRAGMENTS = ceil_div(VALUE_SIZE, 16);

  const Task task(p, 16 * WARPS, KEYS);
  const int top = task.first_row + 16 * warp();
  const Query queries[2] = {{p, task, top + quad()}, {p, task, top + quad() + 8}};
  auto fetch = [&](auto& tile, const T* source, const auto& strides, int first) {
    tile.fill(source + task.key_offset(strides, first), task.end - first, [&](int key) { return key * strides[2]; });
  };
  if (task.begin < task.end) {
    tiles.q.fill(p.q, task.rows - task.first_row, [&](int row) { return task.row_offset(p, p.q_strides, task.first_row + row); });
    fetch(tiles.k, p.k, p.k_strides, task.begin);
  }

  f32 sums[2 * VALUE_FRAGMENTS][4] = {};
  Weights weights[2];
  for (int first = task.begin; first < task.end; first += KEYS) {
    await_copies();
    fetch(tiles.v, p.v, p.v_strides, first);
    Words probabilities[KEYS / 16];
    if (top < task.rows) {
      f32 scores[KEYS / 8][4] = {};
      UNROLL for (int f = 0; f < KEY_FRAGMENTS; f++) {
        const Words q = load_matrices(&tiles.q.words[16 * warp() + lane() % 16][2 * f + lane() / 16]);
        UNROLL for (int j = 0; j < KEYS / 16; j++) {
          const Words k = load_matrices(&tiles.k.words[16 * j + lane() / 16 * 8 + lane() % 8][2 * f + lane() / 8 % 2]);
          mma<T>(scores[2 * j], q, k[0], k[1]);
          mma<T>(scores[2 * j + 1], q, k[2], k[3]);
        }
      }
      UNROLL for (int r = 0; r < 2; r++) {
        f32 high = -INF32;
        UNROLL for (int i = 0; i < KEYS / 4; i++) {
          f32& score = scores[i / 2][2 * r + i % 2];
          score = queries[r].score(p, first + i / 2 * 8 + 2 * quad_lane() + i % 2, score);
          high = fmaxf(high, score);
        }
        const f32 factor = weights[r].cover(warp_reduce<4>(high, Larger{}));
        if (factor != 1) {
          UNROLL for (int j = 0; j < 2 * VALUE_FRAGMENTS; j++) sums[j][2 * r] *= factor, sums[j][2 * r + 1] *= factor;
        }
        UNROLL for (int j = 0; j < KEYS / 8; j++) {
          const f32 left = __expf(scores[j][2 * r] - weights[r].high), right = __expf(scores[j][2 * r + 1] - weights[r].high);
          weights[r].sum += left + right;
          probabilities[j / 2][j % 2 * 2 + r] = pack<T>(left, right);
        }
      }
    }

    await_copies();
    if (first + KEYS < task.end) fetch(tiles.k, p.k, p.k_strides, first + KEYS);
    if (top >= task.rows) continue;
    UNROLL for (int j = 0; j < KEYS / 16; j++) {
      UNROLL for (int f = 0; f < VALUE_FRAGMENTS; f++) {
        const Words v = load_matrices<true>(&tiles.v.words[16 * j + lane() % 16][2 * f + lane() / 16]);
        mma<T>(sums[2 * f], probabilities[j], v[0], v[1]);
        mma<T>(sums[2 * f + 1], probabilities[j], v[2], v[3]);
      }
    }
  }

  UNROLL for (int r = 0; r < 2; r++) weights[r].sum = warp_reduce<4>(weights[r].sum, Plus{});
  UNROLL for (int r = 0; r < 2; r++) {
    if (top + quad() + 8 * r >= task.rows) break;
    const f32 factor = queries[r].conclude(p, task, weights[r], quad_lane() == 0);
    UNROLL for (int i = 0; i < VALUE_SIZE / 4; i++)
      queries[r].template put<T>(p, task, i / 2 * 8 + 2 * quad_lane() + i % 2, sums[i / 2][2 * r + i % 2] * factor);
  }
}

// In float32 arithmetic, for any dtype and any sizes up to 32 * SLOTS. A warp owns one row, with its
// features spread over the lanes.
template <class T, int SLOTS> DEVICE void scalar_attention(const auto& p) {
  const Task task(p, WARPS, 1);
  const int row = task.first_row + warp();
  if (row >= task.rows) return;
  const Query query(p, task, row);
  auto read = [](const T* from, int size, int slot) { return 32 * slot + lane() < size ? widen(from[32 * slot + lane()]) : 0.f; };

  f32 q[SLOTS], sums[SLOTS] = {};
  UNROLL for (int i = 0; i < SLOTS; i++) q[i] = read(p.q + task.row_offset(p, p.q_strides, row), p.key_size, i);
  Weights weights;
  for (int key = max(task.begin, query.first_key); key <= query.last_key; key++) {
    const T *k = p.k + task.key_offset(p.k_strides, key), *v = p.v + task.key_offset(p.v_strides, key);
    f32 dot = 0, values[SLOTS];
    UNROLL for (int i = 0; i < SLOTS; i++) dot = fmaf(q[i], read(k, p.key_size, i), dot), values[i] = read(v, p.value_size, i);
    const f32 score = query.score(p, key, warp_reduce<32>(dot, Plus{}));
    if (score == -INF32) continue;
    const f32 factor = weights.cover(score), weight = __expf(score - weights.high);
    weights.sum += weight;
    UNROLL for (int i = 0; i < SLOTS; i++) sums[i] = fmaf(weight, values[i], sums[i] * factor);
  }
  const f32 factor = query.conclude(p, task, weights, lane() == 0);
  UNROLL for (int i = 0; i < SLOTS; i++)
    if (32 * i + lane() < p.value_size) query.template put<T>(p, task, 32 * i + lane(), sums[i] * factor);
}

// A thread combines the spans of one output value.
template <class T> DEVICE void merge_spans(const auto& p) {
  i64 index = thread_index();
  const i64 feature = split(index, p.value_size);
  if (index >= p.rows) return;
  Weights weights;
  f32 value = 0;
  _Pragma("unroll 4") for (i64 span = index * p.spans; span < (index + 1) * p.spans; span++) {
    const Weights part = ((const Weights*)p.span_weights)[span];
    const f32 factor = weights.cover(part.high), weight = __expf(part.high - weights.high);
    weights.sum += part.sum * weight;
    value = value * factor + p.span_values[span * p.value_size + feature] * weight;
  }
  p.out[thread_index()] = cast<T>(value * weights.finish(p, index / p.queries % p.heads));
}
