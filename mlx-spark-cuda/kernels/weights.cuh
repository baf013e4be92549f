// Weight formats. A weight matrix has `p.n` rows of `p.k` codes, each row a little-endian bit stream
// that starts `p.weight_stride` bytes after the last. Every product rounds a decoded weight once,
// to the activations' dtype, so all products of one matrix multiply by the same numbers.
#pragma once
#include "tensor_core.cuh"

// `dequantize` itself rounds an affine weight after the product as well as after the sum.
enum Rounding { ONCE, STEPWISE };

template <class T> struct Dense {
  using Value = T;
  static constexpr int BITS = 8 * sizeof(T), GROUP = 8;
  struct Group {};
  static DEVICE Group group(const auto&, i64) { return {}; }
};

template <class T, int BITS_, int GROUP_> struct Affine {
  using Value = T;
  static constexpr int BITS = BITS_, GROUP = GROUP_;
  struct Group {
    T scale, bias;
  };
  static DEVICE Group group(const auto& p, i64 index) {
    return {p.scales[index], p.biases[index]};
  }
  template <Rounding ROUNDING> static DEVICE f32 value(u32 code, Group group) {
    // Or-ing into 2^23 converts without the slow conversion unit.
    const f32 whole = __uint_as_float(0x4b000000 | code) - 0x1p23f;
    if constexpr (ROUNDING == ONCE) return fmaf(whole, widen(group.scale), widen(group.bias));
    else return widen(cast<T>(whole * widen(group.scale))) + widen(group.bias);
  }
};

// The small floats are placed in a float32's fields and rebiased, which handles their subnormals too.
DEVICE f32 from_e2m1(u32 code) { return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * 0x1p126f; }
DEVICE f32 from_e4m3(u32 code) {
  return (code & 127) == 127 ? NAN32 : __uint_as_float((code & 128) << 24 | (code & 127) << 20) * 0x1p120f;
}
DEVICE f32 from_e8m0(u32 code) { return code == 0 ? 0x1p-127f : code == 255 ? NAN32 : __uint_as_float(code << 23); }

// E2M1 or E4M3 codes. Groups of 16 (NVFP4) have E4M3 scales, and groups of 32 (MX) powers of two.
template <class T, int BITS_, int GROUP_> struct Microscaled {
  using Value = T;
  static constexpr int BITS = BITS_, GROUP = GROUP_;
  struct Group {
    u8 scale;
  };
  static DEVICE Group group(const auto& p, i64 index) { return {p.scales[index]}; }
  template <Rounding> static DEVICE f32 value(u32 code, Group group) {
    return (BITS == 4 ? from_e2m1(code) : from_e4m3(code)) *
           (GROUP == 16 ? from_e4m3(group.scale) : from_e8m0(group.scale));
  }
};

template <class F> constexpr bool is_dense = same<F, Dense<typename F::Value>>;

// Decodes weights k to k + 7 of a row, for any format. k is a multiple of 8.
template <class F, Rounding ROUNDING = ONCE>
DEVICE Vec<typename F::Value, 8> eight_weights(const auto& p, i64 row, i64 k) {
  using T = typename F::Value;
  const u8* bytes = (const u8*)p.weights + row * p.weight_stride + k / 8 * F::BITS;
  if constexpr (is_dense<F>) {
    return load<8>((const T*)bytes);
  } else {
    u64 codes = 0;
    if constexpr (F::BITS % 4 == 0) {
      UNROLL for (int i = 0; i < F::BITS / 4; i++) codes |= u64(((const u32*)bytes)[i]) << 32 * i;
    } else {
      UNROLL for (int i = 0; i < F::BITS; i++) codes |= u64(bytes[i]) << 8 * i;
    }
    auto group = F::group(p, row * p.group_stride + k / F::GROUP);
    Vec<T, 8> weights;
    UNROLL for (int i = 0; i < 8; i++)
      weights[i] = cast<T>(F::template value<ROUNDING>(u32(codes >> F::BITS * i) & (1 << F::BITS) - 1, group));
    return weights;
  }
}

// Sixteen bytes of one row with their scales, as a lane holds them for the tensor cores.
template <class F> struct Chunk {
  using T = typename F::Value;
  static constexpr int CODES = 128 / F::BITS, OCTETS = CODES / 8;
  static constexpr int GROUPS = CODES > F::GROUP ? CODES / F::GROUP : 1;
  Words words;
  typename F::Group groups[GROUPS];

  DEVICE void fetch(const auto& p, int row, u32 k) {
    words = load_streaming((const u8*)p.weights + k / 8 * F::BITS + i64(row) * p.weight_stride);
    UNROLL for (int i = 0; i < GROUPS; i++) groups[i] = F::group(p, k / F::GROUP + i + i64(row) * p.group_stride);
  }

  // Takes the next eight weights, as four packed pairs. Shifting the rest down, rather than indexing
  // them, keeps them in registers in a loop that is not unrolled.
  DEVICE Words take(int octet) {
    if (GROUPS == 2 && octet == OCTETS / 2) groups[0] = groups[GROUPS - 1];
    const auto group = groups[0];
    Words pairs;
    if constexpr (is_dense<F>) {
      pairs = words;
    } else if constexpr (same<F, Affine<T, 4, F::GROUP>>) {
      // A code in the low mantissa bits of BASE (128 or 1024) reads as BASE + code, exactly.
      constexpr u32 BASE = same<T, bf16> ? 0x43004300 : 0x64006400;
      constexpr u32 ONE = same<T, bf16> ? 0x3f803f80 : 0x3c003c00;
      UNROLL for (int i = 0; i < 4; i++) {
        u32 based;
        asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;"  // (a & b) | c
            : "=r"(based)
            : "r"(__byte_perm(words[0], words[0] >> 4, 0x0400 + 0x0101 * i)), "r"(BASE));
        u32 codes = fma_pairs<T>(based, ONE, BASE | 0x80008000);
        pairs[i] = fma_pairs<T>(codes, group.scale.bits * 0x10001u, group.bias.bits * 0x10001u);
      }
    } else {
      auto weight = [&](int i) {
        const int bit = i * F::BITS;
        return F::template value<ONCE>(words[bit / 32] >> bit % 32 & (1 << F::BITS) - 1, group);
      };
      UNROLL for (int i = 0; i < 4; i++) pairs[i] = pack<T>(weight(2 * i), weight(2 * i + 1));
    }
    UNROLL for (int i = F::BITS / 4; i < 4; i++) words[i - F::BITS / 4] = words[i];
    return pairs;
  }
};

// A warp's share of one step along k: 16 * TILES weight rows, 64 bytes of each.
//
// A dot product may take its terms in any order, so a lane keeps the consecutive codes that it
// loaded and the activations are read to match. The stored layout then needs no repacking, and the
// weights never pass through shared memory. A quad takes neighbouring rows, so that a lane's sums
// can be stored together.
template <class F, int TILES> struct Step {
  using T = typename F::Value;
  static constexpr int CODES = Chunk<F>::CODES, OCTETS = Chunk<F>::OCTETS, LENGTH = 4 * CODES;
  Chunk<F> chunks[2 * TILES];

  static DEVICE int lane_start(int step) { return step * LENGTH + quad_lane() * CODES; }

  // Rows past the last repeat it, and their sums are never stored. Past the end of a row, a chunk
  // decodes to zeros.
  static DEVICE Step fetch(const auto& p, int first_row, int step) {
    Step fetched = {};
    if (lane_start(step) < p.k) {
      UNROLL for (int i = 0; i < 2 * TILES; i++)
        fetched.chunks[i].fetch(p, min(first_row + 2 * TILES * quad() + i, p.n - 1), lane_start(step));
    }
    return fetched;
  }

  // `activations(column, octet)` gives the eight values of activation row 8 * column + quad() that
  // meet this lane's `octet`.
  template <int COLUMNS> DEVICE void accumulate(f32 (&sums)[TILES][COLUMNS][4], auto activations) {
    // Unrolled with many columns, it would decode so far ahead that registers spill.
#pragma unroll(COLUMNS > 4 ? 1 : OCTETS)
    for (int octet = 0; octet < OCTETS; octet++) {
      Words weights[2 * TILES];
      UNROLL for (int i = 0; i < 2 * TILES; i++) weights[i] = chunks[i].take(octet);
      UNROLL for (int column = 0; column < COLUMNS; column++) {
        Words x = activations(column, octet);
        UNROLL for (int half = 0; half < 4; half += 2) {
          UNROLL for (int tile = 0; tile < TILES; tile++) {
            const Words &top = weights[2 * tile], &bottom = weights[2 * tile + 1];
            Words a = {top[half], bottom[half], top[half + 1], bottom[half + 1]};
            mma<T>(sums[tile][column], a, x[half], x[half + 1]);
          }
        }
      }
    }
  }
};

// Calls `visit(activation row, first weight row, sums)` for each run of 2 * TILES sums in this lane.
template <int TILES, int COLUMNS> DEVICE void for_each_run(const f32 (&sums)[TILES][COLUMNS][4], auto visit) {
  UNROLL for (int token = 0; token < 2 * COLUMNS; token++) {
    Vec<f32, 2 * TILES> run;
    UNROLL for (int i = 0; i < 2 * TILES; i++) run[i] = sums[i / 2][token / 2][i % 2 * 2 + token % 2];
    visit(token / 2 * 8 + 2 * quad_lane() + token % 2, 2 * TILES * quad(), run);
  }
}
