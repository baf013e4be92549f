// Convolutions, channels last. Arrays in `p` have one entry for each spatial axis.
#include "types.cuh"

// The offset in `p.x` of the channels that a tap reads for a row of the output; false where it reads
// padding or a gap of the dilation.
template <int AXES> DEVICE bool tap_source(const auto& p, i64 row, i64 tap, i64& offset) {
  offset = 0;
  UNROLL for (int axis = AXES - 1; axis >= 0; axis--) {
    const i64 position = split(row, p.positions[axis]), step = axis == 0 ? tap : split(tap, p.taps[axis]);
    i64 at = position * p.strides[axis] + step * p.kernel_dilations[axis] - p.padding[axis];
    if (at < 0 || (p.input_dilations[axis] > 1 && split(at, p.input_dilations[axis]) != 0) || at >= p.sizes[axis]) return false;
    offset += at * p.x_strides[1 + axis];
  }
  offset += row * p.x_strides[0];
  return true;
}

// One filter a channel. A thread owns WIDTH channels of ROWS output rows, which share its weights.
template <class T, int AXES, int WIDTH, int ROWS> DEVICE void depthwise_conv(const auto& p) {
  i64 band = thread_index();
  const i64 channel = split(band, p.channels / WIDTH) * WIDTH, first = band * ROWS;
  if (first >= p.rows) return;
  Wide<T> sums[ROWS][WIDTH] = {};
  _Pragma("unroll 1") for (i64 tap = 0; tap < p.tap_count; tap++) {
    Wide<T> weights[WIDTH];
    UNROLL for (int c = 0; c < WIDTH; c++) weights[c] = widen(p.weights[(channel + c) * p.tap_count + tap]);
    UNROLL for (int r = 0; r < ROWS; r++) {
      i64 offset;
      if (first + r >= p.rows || !tap_source<AXES>(p, first + r, tap, offset)) continue;
      const auto x = load<WIDTH>(p.x + offset + channel * p.x_strides[AXES + 1]);
      UNROLL for (int c = 0; c < WIDTH; c++) sums[r][c] = fma(widen(x[c]), weights[c], sums[r][c]);
    }
  }
  UNROLL for (int r = 0; r < ROWS; r++) {
    Vec<T, WIDTH> out;
    UNROLL for (int c = 0; c < WIDTH; c++) out[c] = cast<T>(sums[r][c]);
    if (first + r < p.rows) store(p.out + (first + r) * p.channels + channel, out);
  }
}

// Writes the windows of `p.rows` output rows as [row, group, tap, channel], which turns any other
// convolution into a matrix product. `p.channels` counts one group's.
template <class T, int AXES, int WIDTH> DEVICE void unfold(const auto& p) {
  i64 row = thread_index(), offset;
  const i64 channel = split(row, p.channels / WIDTH) * WIDTH, tap = split(row, p.tap_count), group = split(row, p.groups);
  if (row >= p.rows) return;
  Vec<T, WIDTH> x = {};
  if (tap_source<AXES>(p, p.first_row + row, tap, offset))
    x = load<WIDTH>(p.x + offset + (group * p.channels + channel) * p.x_strides[AXES + 1]);
  store(p.out + thread_index() * WIDTH, x);
}
