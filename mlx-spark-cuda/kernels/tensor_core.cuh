// The matrix and asynchronous-copy instructions that GB10 and H100 share.
#pragma once
#include "types.cuh"

// Sixteen bytes: the widest load, and eight 16-bit values.
using Words = Vec<u32, 4>;

// In a matrix fragment, four neighbouring lanes (a quad) share a row.
DEVICE int quad() { return lane() / 4; }
DEVICE int quad_lane() { return lane() % 4; }

// Rounds two values to T and packs them, `low` first.
template <class T> DEVICE u32 pack(f32 low, f32 high) {
  u32 pair;
  if constexpr (same<T, bf16>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// a * b + c on packed pairs of T, rounded once.
template <class T> DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 pair;
  if constexpr (same<T, bf16>) asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  else asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

// sum (16 x 8) += a (16 x 16) * b (16 x 8). With g = quad() and t = 2 * quad_lane():
// a holds (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8) and their right neighbours;
// b holds (t, g), (t + 8, g) and the values below them; sum holds (g, t), (g, t + 1), (g + 8, t),
// (g + 8, t + 1).
template <class T> DEVICE void mma(f32 (&sum)[4], const Words& a, u32 b0, u32 b1) {
#define MMA(TYPE)                                                                         \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "             \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                            \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, bf16>) MMA("bf16");
  else MMA("f16");
#undef MMA
}

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Loads four 8 x 8 matrices; lanes 8i to 8i + 7 name the rows of matrix i.
template <bool TRANSPOSE = false> DEVICE Words load_matrices(const void* row) {
  Words m;
#define LDMATRIX(SUFFIX)                                                                  \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" SUFFIX ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                           \
               : "r"(shared_address(row))                                                 \
               : "memory")
  if constexpr (TRANSPOSE) LDMATRIX(".trans");
  else LDMATRIX("");
#undef LDMATRIX
  return m;
}

// Starts a copy of 16 bytes to shared memory, or a fill with zeros if not `valid`.
DEVICE void copy_async(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(__cvta_generic_to_global(global)), "r"(valid ? 16 : 0)
               : "memory");
}

// Waits for every copy that the block has started, and for all its threads.
DEVICE void await_copies() {
  asm volatile("cp.async.commit_group;\n\tcp.async.wait_group 0;" ::: "memory");
  __syncthreads();
}

// Loads data that is read once, leaving the L1 cache to the activations.
DEVICE Words load_streaming(const void* global) {
  Words w;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
               : "l"(__cvta_generic_to_global(global)));
  return w;
}
