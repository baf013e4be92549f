// Arrays made from their own indices.
#include "types.cuh"

template <class T> DEVICE void iota(const auto& p) {
  if (thread_index() < p.length) p.out[thread_index()] = T(thread_index());
}

// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
DEVICE Array<u32, 2> threefry(u32 key0, u32 key1, u32 x, u32 y) {
  const u32 keys[3] = {key0, key1, key0 ^ key1 ^ 0x1bd11bda};
  const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  x += keys[0], y += keys[1];
  UNROLL for (int group = 0; group < 5; group++) {
    UNROLL for (int round = 0; round < 4; round++) {
      const int bits = rotations[group % 2][round];
      x += y;
      y = (y << bits | y >> (32 - bits)) ^ x;
    }
    x += keys[(group + 1) % 3], y += keys[(group + 2) % 3] + group + 1;
  }
  return {x, y};
}

DEVICE void random_bits(const auto& p) {
  const i64 half = (p.count + 1) / 2;
  i64 key = thread_index();
  const i64 i = split(key, half);
  if (key >= p.key_count) return;
  const bool paired = half + i < p.count;
  const auto words = threefry(p.keys[2 * key], p.keys[2 * key + 1], i, paired ? half + i : 0);
  p.out[key * p.count + i] = words[0];
  if (paired) p.out[key * p.count + half + i] = words[1];
}
