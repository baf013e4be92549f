// Reductions and scans. Both work in short runs that are combined as a tree, which bounds rounding
// error and needs no atomics, so results are the same on every run.
#include "scalar.cuh"

template <class Op, class Out> struct Fold {
  using State = Wide<Out>;
  static DEVICE State identity() { return Op::template identity<State>(); }
  static DEVICE State lift(auto x, i64) { return widen(cast<Out>(x)); }
  static DEVICE State combine(State a, State b) { return Op::combine(a, b); }
  static DEVICE Out finish(State state) { return cast<Out>(state); }
};

// The position of the first NaN, or else of the first extreme element.
template <class Op, class T> struct Position {
  struct State {
    Wide<T> value;
    u32 index;
  };
  static DEVICE State identity() { return {Op::template identity<Wide<T>>(), ~0u}; }
  static DEVICE State lift(T x, i64 index) { return {widen(x), u32(index)}; }
  static DEVICE State combine(State a, State b) {
    if (is_nan(a.value) != is_nan(b.value)) return is_nan(a.value) ? a : b;
    if (is_nan(a.value) || a.value == b.value) return a.index < b.index ? a : b;
    return (a.value < b.value) == same<Op, Max> ? b : a;
  }
  static DEVICE u32 finish(State state) { return state.index; }
};

// `p.depth` threads (a power of two) reduce `p.chunk` elements of one output. The source is `p.x` or
// an earlier pass's `p.states`; the result goes to `p.out`, or to `p.partial` for a further pass.
template <class R> DEVICE void reduce(const auto& p) {
  using State = typename R::State;
  // Neighbouring threads take whichever of outputs and elements lie side by side in memory.
  const int width = THREADS / p.depth, distance = p.along_rows ? 1 : width;
  const int level = threadIdx.x / distance % p.depth;
  i64 block = blockIdx.x;
  const i64 part = split(block, p.parts);
  const i64 output = block * width + (p.along_rows ? threadIdx.x / p.depth : threadIdx.x % width);

  State state = R::identity();
  if (output < p.kept.size) {
    const i64 base = p.kept.offsets(output)[0], end = min(p.reduced.size, (part + 1) * p.chunk);
    auto fold = [&](i64 i, i64 offset) {
      if constexpr (HAS(p.x)) state = R::combine(state, R::lift(p.x[base + offset], i));
      else state = R::combine(state, ((const State*)p.states)[base + offset]);
    };
    i64 i = part * p.chunk + level;
    if (p.reduced.rank <= 1) {
      _Pragma("unroll 4") for (; i < end; i += p.depth) fold(i, i * p.reduced.axes[0].strides[0]);
    } else {
      _Pragma("unroll 1") for (; i < end; i += p.depth) fold(i, p.reduced.offsets(i)[0]);
    }
  }

  __shared__ State tree[THREADS];
  for (int half = p.depth / 2; half > 0; half /= 2) {
    if (level >= half && level < 2 * half) tree[threadIdx.x] = state;
    __syncthreads();
    if (level < half) state = R::combine(state, tree[threadIdx.x + half * distance]);
  }
  if (level > 0 || output >= p.kept.size) return;
  if constexpr (HAS(p.out)) p.out[output] = R::finish(state);
  else ((State*)p.partial)[output * p.parts + part] = state;
}

// A thread scans one run of a line. With `p.totals` it gives only the run's total; with `p.out` it
// writes the results, starting from `p.carries`, the exclusive scan of those totals.
template <class Op, class T> DEVICE void scan(const auto& p) {
  i64 index = thread_index();
  if (index >= p.lines.size * p.runs) return;
  const i64 fast = split(index, p.along_rows ? p.runs : p.lines.size);
  const i64 line = p.along_rows ? index : fast, run = p.along_rows ? fast : index;
  const auto at = p.lines.offsets(line);

  Wide<T> state = Op::template identity<Wide<T>>();
  if constexpr (HAS(p.carries)) state = p.carries[line * p.runs + run];
  const i64 end = min(p.length, (run + 1) * p.run_length);
  _Pragma("unroll 1") for (i64 i = run * p.run_length; i < end; i++) {
    const Wide<T> x = widen(p.x[at[0] + i * p.x_step]), next = i == 0 ? x : Op::combine(state, x);
    if constexpr (HAS(p.out)) p.out[at[1] + i * p.out_step] = cast<T>(p.inclusive ? next : state);
    state = next;
  }
  if constexpr (HAS(p.totals)) p.totals[line * p.runs + run] = state;
}
