// Element types, conversions and indexing. No CUDA header is used: each costs NVRTC more time than
// a whole kernel.
//
// A kernel is a function template whose one parameter, `p`, is a struct that the launching Rust code
// declares field by field. THREADS, the block size, is defined before this file.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
// Whether the launch passed an optional field.
#define HAS(field) (requires { field; })
#define NAN32 __uint_as_float(0x7fc00000)
#define INF32 __uint_as_float(0x7f800000)

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
template <class Real> struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;
};
using c64 = Complex<f32>;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <bool, class A, class B> struct Choice {
  using Type = B;
};
template <class A, class B> struct Choice<true, A, B> {
  using Type = A;
};
template <bool FIRST, class A, class B> using Choose = typename Choice<FIRST, A, B>::Type;

template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_float = same<T, f32> || same<T, f64>;
template <class T> constexpr bool is_signed = same<T, i8> || same<T, i16> || same<T, i32> || same<T, i64>;
template <class T> constexpr bool is_integer = is_signed<T> || same<T, u8> || same<T, u16> || same<T, u32> || same<T, u64>;

// The type in which values of T are computed and summed.
template <class T> using Wide = Choose<is_half<T>, f32, T>;
// An unsigned type in which arithmetic on T wraps.
template <class T> using Word = Choose<sizeof(T) == 8, u64, u32>;

// The extremes of bool, an integer, or a float (its infinities).
template <class T> DEVICE T highest() {
  if constexpr (same<T, c64>) return {INF32, INF32};
  else if constexpr (is_float<T>) return INF32;
  else return T(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>));
}
template <class T> DEVICE T lowest() {
  if constexpr (same<T, c64>) return {-INF32, -INF32};
  else if constexpr (is_float<T>) return -INF32;
  else return is_signed<T> ? T(~highest<T>()) : T(0);
}
template <class T> constexpr T LARGEST = same<T, f32> ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;

template <class T> DEVICE Wide<T> widen(T x) {
  if constexpr (same<T, bf16>) {
    return __uint_as_float(u32(x.bits) << 16);
  } else if constexpr (same<T, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else {
    return x;
  }
}

// Converts as `ScalarOp::Cast` specifies.
template <class To, class From> DEVICE To cast(From x) {
  if constexpr (same<To, From>) {
    return x;
  } else if constexpr (is_half<From>) {
    return cast<To>(widen(x));
  } else if constexpr (same<From, c64>) {
    if constexpr (same<To, bool>) return x.re != 0 || x.im != 0;
    else return cast<To>(x.re);
  } else if constexpr (same<To, c64>) {
    return {f32(x), 0};
  } else if constexpr (is_half<To>) {
    To rounded;
    if constexpr (same<To, bf16>) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(f32(x)));
    else asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(f32(x)));
    return rounded;
  } else if constexpr (is_integer<To> && is_float<From>) {
    if (x != x) return 0;
    return x <= From(lowest<To>()) ? lowest<To>() : x >= From(highest<To>()) ? highest<To>() : To(x);
  } else {
    return To(x);
  }
}

template <class T> DEVICE T from_bits(u64 bits) {
  if constexpr (is_half<T>) return {u16(bits)};
  else if constexpr (same<T, c64>) return {__uint_as_float(bits), __uint_as_float(bits >> 32)};
  else if constexpr (same<T, f32>) return __uint_as_float(bits);
  else if constexpr (same<T, f64>) return __longlong_as_double(bits);
  else return T(bits);
}

template <class T, int N, int ALIGNMENT = alignof(T)> struct alignas(ALIGNMENT) Array {
  T items[N];
  DEVICE T& operator[](int i) { return items[i]; }
  DEVICE const T& operator[](int i) const { return items[i]; }
};

// Values that move in one access, or in accesses of 16 bytes. Their address must be as aligned.
template <class T, int N> using Vec = Array<T, N, (N * sizeof(T) < 16 ? N * sizeof(T) : 16)>;

// The compiler splits a plain copy of small elements, so the access is made in whole words.
template <class T, int N> union Packet {
  static constexpr int BYTES = N * sizeof(T);
  Vec<T, N> values;
  Choose<(BYTES >= 4), Vec<u32, (BYTES + 3) / 4>, Choose<BYTES == 2, u16, u8>> words;
};
template <int N, class T> DEVICE Vec<T, N> load(const T* from) {
  Packet<T, N> packet;
  packet.words = ((const Packet<T, N>*)from)->words;
  return packet.values;
}
template <class T, int N, int ALIGNMENT> DEVICE void store(T* to, const Array<T, N, ALIGNMENT>& values) {
  Packet<T, N> packet = {values};
  ((Packet<T, N>*)to)->words = packet.words;
}

constexpr int WARPS = THREADS / 32;
DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int warp() { return threadIdx.x / 32; }
DEVICE i64 thread_index() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

DEVICE void* dynamic_shared() {
  extern __shared__ Vec<u32, 4> dynamic_shared_memory[];
  return dynamic_shared_memory;
}

template <class T> DEVICE constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

// Takes the fastest digit off a non-negative index: gives `index % size` and leaves the quotient.
DEVICE i64 split(i64& index, i64 size) {
  const i64 quotient = (index | size) >> 32 ? i64(u64(index) / u64(size)) : i64(u32(index) / u32(size));
  const i64 digit = index - quotient * size;
  index = quotient;
  return digit;
}

// One shape with the strides of several operands, fastest axis first.
template <int CAPACITY, int OPERANDS> struct Layout {
  i64 size, rank;
  struct {
    i64 size, strides[OPERANDS];
  } axes[CAPACITY];

  // Where each operand holds the element that is `index`-th in row-major order.
  DEVICE Array<i64, OPERANDS> offsets(i64 index) const {
    Array<i64, OPERANDS> at = {};
    UNROLL for (int axis = 0; axis < CAPACITY; axis++) {
      const bool last = axis + 1 == CAPACITY || axis + 1 >= rank;
      const i64 digit = last ? index : split(index, axes[axis].size);
      UNROLL for (int i = 0; i < OPERANDS; i++) at[i] += digit * axes[axis].strides[i];
      if (last) break;
    }
    return at;
  }
};

struct Plus {
  template <class T> DEVICE T operator()(T a, T b) const { return a + b; }
};
// Ignores NaN.
struct Larger {
  template <class T> DEVICE T operator()(T a, T b) const { return fmax(a, b); }
};

// Combines over each group of LANES lanes; every lane gets the result.
template <int LANES, class T> DEVICE T warp_reduce(T value, auto combine) {
  UNROLL for (int step = LANES / 2; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(~0u, value, step));
  return value;
}

// Combines over the block; every thread gets the result.
template <class T> DEVICE T block_reduce(T value, auto combine) {
  value = warp_reduce<32>(value, combine);
  if constexpr (WARPS > 1) {
    __shared__ T partial[WARPS];
    __syncthreads();
    if (lane() == 0) partial[warp()] = value;
    __syncthreads();
    value = warp_reduce<WARPS>(partial[lane() % WARPS], combine);
  }
  return value;
}

// Counts a negative index from the end. One that is out of range gives -1 and is reported to the host.
template <class Index> DEVICE i64 checked_index(Index index, i64 size, void* fault) {
  const i64 wrapped = is_signed<Index> && i64(index) < 0 ? i64(index) + size : i64(index);
  if (u64(wrapped) < u64(size)) return wrapped;
  // One store, so that the index and the size belong together whichever thread writes last.
  store((i64*)fault, Vec<i64, 2>{i64(index), size + 1});
  return -1;
}
