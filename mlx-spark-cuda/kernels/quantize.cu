// Between values and the formats of weights.cuh. A thread converts eight neighbours.
#include "scalar.cuh"
#include "weights.cuh"

// Writes the weights to `p.out` (n x k).
template <class F, Rounding ROUNDING> DEVICE void dequantize(const auto& p) {
  i64 row = thread_index();
  const i64 k = 8 * split(row, p.k / 8);
  if (row < p.n) store(p.out + 8 * thread_index(), eight_weights<F, ROUNDING>(p, row, k));
}

// Affine quantization, step for step as docs/quantization.md gives it.
template <class T, int BITS, int GROUP> DEVICE void quantize(const auto& p) {
  constexpr int LANES = GROUP / 8;
  constexpr f32 TOP = (1 << BITS) - 1;
  const i64 octet = thread_index();
  const bool inside = octet < p.octets;
  const Vec<T, 8> values = inside ? load<8>(p.x + 8 * octet) : Vec<T, 8>{};
  f32 low = widen(values[0]), high = low;
  UNROLL for (int i = 1; i < 8; i++) low = op::minimum(low, widen(values[i])), high = op::maximum(high, widen(values[i]));
  low = warp_reduce<LANES>(low, Min::combine<f32>), high = warp_reduce<LANES>(high, Max::combine<f32>);
  if (!inside) return;

  f32 scale = op::maximum((high - low) / TOP, 1e-7f), bias = low;
  if (BITS > 1) {
    const bool from_low = fabsf(low) > fabsf(high);
    const f32 anchor = from_low ? low : high, step = from_low ? scale : -scale, steps_to_zero = rintf(anchor / step);
    scale = steps_to_zero == 0 ? step : anchor / steps_to_zero;
    bias = steps_to_zero == 0 ? 0 : anchor;
  }
  u64 codes = 0;
  UNROLL for (int i = 0; i < 8; i++)
    codes |= u64(u32(fminf(fmaxf(rintf((widen(values[i]) - bias) / scale), 0), TOP))) << BITS * i;
  using Unit = Choose<BITS % 4 == 0, u32, u8>;
  UNROLL for (int i = 0; i < BITS / sizeof(Unit); i++)
    ((Unit*)p.codes)[octet * (BITS / sizeof(Unit)) + i] = codes >> 8 * sizeof(Unit) * i;
  if (octet % LANES == 0) p.scales[octet / LANES] = cast<T>(scale), p.biases[octet / LANES] = cast<T>(bias);
}
