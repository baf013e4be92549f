// A stable sort of each line: tiles are sorted in shared memory, then merged pairwise.
#include "types.cuh"

// An unsigned key with the order that `Kernel::Sort` specifies.
template <class T> DEVICE Word<T> sort_key(T x) {
  using Key = Word<T>;
  constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
  if constexpr (is_half<T>) {
    return sort_key(widen(x));
  } else if constexpr (same<T, c64>) {
    return x.re != x.re || x.im != x.im ? ~Key(0) : Key(sort_key(x.re)) << 32 | sort_key(x.im);
  } else if constexpr (is_float<T>) {
    const Key bits = same<T, f32> ? Key(__float_as_uint(x)) : Key(__double_as_longlong(x));
    return x != x ? ~Key(0) : x == 0 ? SIGN : bits & SIGN ? ~bits : bits | SIGN;
  } else {
    return is_signed<T> ? Key(x) ^ SIGN : Key(x);
  }
}

// Positions break ties, which makes every entry of a line distinct and the sort stable.
template <class T> struct alignas(2 * sizeof(Word<T>)) Entry {
  Word<T> key;
  u32 position;
  DEVICE bool operator<(const Entry& other) const { return key < other.key || (key == other.key && position < other.position); }
};

// Places an entry: in the output after the last pass, or else in `p.runs` for the next.
template <class T> DEVICE void place(const auto& p, i64 line, i64 rank, Entry<T> entry) {
  if constexpr (HAS(p.runs)) {
    ((Entry<T>*)p.runs)[line * p.length + rank] = entry;
  } else {
    const auto at = p.lines.offsets(line);
    if constexpr (HAS(p.positions)) p.positions[at[1] + rank * p.out_step] = entry.position;
    else p.values[at[1] + rank * p.out_step] = p.x[at[0] + entry.position * p.x_step];
  }
}

// A bitonic sort of runs of `p.width` entries, a power of two; a tile holds several short lines.
template <class T, int TILE> DEVICE void sort_tiles(const auto& p) {
  __shared__ Entry<T> tile[TILE];
  auto for_each_slot = [&](auto visit) {
    _Pragma("unroll 1") for (int slot = threadIdx.x; slot < TILE; slot += THREADS) {
      i64 line = i64(blockIdx.x) * TILE + slot;
      const i64 position = split(line, ceil_div<i64>(p.length, p.width) * p.width);
      visit(tile[slot], line, position, line < p.lines.size && position < p.length);
    }
  };
  for_each_slot([&](Entry<T>& entry, i64 line, i64 position, bool valid) {
    entry = {~Word<T>(0), ~0u};
    if (valid) entry = {sort_key(p.x[p.lines.offsets(line)[0] + position * p.x_step]), u32(position)};
  });
  for (int size = 2; size <= p.width; size *= 2) {
    for (int gap = size / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < TILE / 2; pair += THREADS) {
        const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (gap == size / 2 ? size - 1 : gap);
        const Entry<T> a = tile[low], b = tile[high];
        if (b < a) tile[low] = b, tile[high] = a;
      }
    }
  }
  __syncthreads();
  for_each_slot([&](Entry<T>& entry, i64 line, i64 rank, bool valid) {
    if (valid) place<T>(p, line, rank, entry);
  });
}

// Merges neighbouring runs of `p.width`: an entry moves up by the number of smaller entries in the
// other run.
template <class T> DEVICE void merge_runs(const auto& p) {
  i64 line = thread_index();
  const i64 position = split(line, p.length);
  if (line >= p.lines.size) return;
  const Entry<T>* entries = (const Entry<T>*)p.sorted + line * p.length;
  const Entry<T> entry = entries[position];
  const i64 other = min((position & -p.width) ^ p.width, p.length);
  i64 low = other, high = min(other + p.width, p.length);
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (entries[middle] < entry) low = middle + 1;
    else high = middle;
  }
  place<T>(p, line, (position & ~p.width) + low - other, entry);
}
