// Rotary positions. A thread turns one pair of features, or copies one beyond `p.dims`, in HEADS
// heads, which share the angle.
#include "types.cuh"

template <class T, int HEADS> DEVICE void rope(const auto& p) {
  const i64 pairs = p.dims / 2;
  i64 batch = thread_index();
  const i64 i = split(batch, p.shape[3] - pairs), token = split(batch, p.shape[2]);
  const i64 first_head = split(batch, ceil_div<i64>(p.shape[1], HEADS)) * HEADS;
  if (batch >= p.shape[0]) return;

  Wide<T> sine = 0, cosine = 1;
  if (i < pairs) {
    // A float32 angle is off by 0.01 at a position of 100,000, so whole turns are removed in float64.
    f64 angle = f64(p.offsets[batch * p.offset_stride] + token) * p.scale;
    if constexpr (HAS(p.periods)) angle /= p.periods[i];
    else angle *= exp2(f64(i) * p.log2_ratio);
    const f64 turns = angle * 0.15915494309189535;
    const Wide<T> half_turns = 2 * (turns - rint(turns));
    sine = sinpi(half_turns), cosine = cospi(half_turns);
  }
  const i64 first = i >= pairs ? pairs + i : p.traditional ? 2 * i : i, second = first + (p.traditional ? 1 : pairs);
  for (i64 head = first_head; head < min(first_head + HEADS, p.shape[1]); head++) {
    const T* x = p.x + batch * p.strides[0] + head * p.strides[1] + token * p.strides[2];
    T* out = p.out + ((batch * p.shape[1] + head) * p.shape[2] + token) * p.shape[3];
    if (i >= pairs) {
      out[first] = x[first * p.strides[3]];
    } else {
      const Wide<T> a = widen(x[first * p.strides[3]]), b = widen(x[second * p.strides[3]]);
      out[first] = cast<T>(a * cosine - b * sine);
      out[second] = cast<T>(b * cosine + a * sine);
    }
  }
}
