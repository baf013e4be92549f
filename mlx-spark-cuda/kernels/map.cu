// What generated elementwise kernels are made of. A thread computes WIDTH neighbours of the fastest
// axis, and `p.layout` steps over such groups.
#include "scalar.cuh"

enum Access { VECTOR, BROADCAST, STRIDED };

template <int WIDTH, Access ACCESS, class T> DEVICE Vec<T, WIDTH> read(const T* from, i64 group_stride) {
  if constexpr (ACCESS == VECTOR) {
    return load<WIDTH>(from);
  } else {
    Vec<T, WIDTH> values;
    UNROLL for (int i = 0; i < WIDTH; i++) values[i] = from[ACCESS == BROADCAST ? 0 : i * (group_stride / WIDTH)];
    return values;
  }
}

// These keep the generated text, which is also the key of the kernel, short.
#define BEGIN(N)                              \
  constexpr int WIDTH = N;                    \
  if (thread_index() >= p.layout.size) return; \
  const auto at = p.layout.offsets(thread_index());
#define INPUT(N, ACCESS) const auto x##N = read<WIDTH, ACCESS>(p.t##N + at[N], p.layout.axes[0].strides[N]);
#define OUTPUT(N, T) Vec<T, WIDTH> y##N;
#define EACH UNROLL for (int i = 0; i < WIDTH; i++)
#define UNARY_STEP(T, OP, A) cast<T>(op::OP(widen(A)))
#define BINARY_STEP(T, OP, A, B) cast<T>(op::OP(widen(A), widen(B)))
#define STORE(N) store(p.t##N + at[N], y##N);
