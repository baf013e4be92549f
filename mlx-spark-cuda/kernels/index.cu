// Gather and scatter. `p.places` runs over the batch and index axes, with strides for the source or
// target and then for each index array; `p.slice` runs over the axes that are copied whole.
#include "scalar.cuh"

// The offset of a place in the source or target; false if an index is out of range.
template <int INDICES> DEVICE bool find(const auto& p, i64 place, i64& offset) {
  const auto at = p.places.offsets(place);
  offset = at[0];
  UNROLL for (int i = 0; i < INDICES; i++) {
    const i64 index = checked_index(p.indices[i][at[1 + i]], p.sizes[i], p.fault);
    if (index < 0) return false;
    offset += index * p.strides[i];
  }
  return true;
}

// Moves BYTES at a time, with the source's strides in bytes. A bad index gives zeros.
template <int BYTES, int INDICES> DEVICE void gather(const auto& p) {
  i64 place = thread_index(), offset;
  const i64 element = split(place, p.slice.size);
  if (place >= p.places.size) return;
  Vec<u8, BYTES> bytes = {};
  if (find<INDICES>(p, place, offset)) bytes = load<BYTES>((const u8*)p.source + offset + p.slice.offsets(element)[0]);
  store((u8*)p.out + thread_index() * BYTES, bytes);
}

// The first step of a scatter: the target offset of each update, or -1.
template <int INDICES> DEVICE void locate(const auto& p) {
  i64 place = thread_index(), offset;
  if (place < p.places.size) p.offsets[place] = find<INDICES>(p, place, offset) ? offset : -1;
}

// `p.order` sorts each batch's `p.count` updates by target. One thread applies all the updates of an
// element, in their original order, so there are no atomics and the result never varies.
template <class Op, class T> DEVICE void scatter(const auto& p) {
  i64 batch = thread_index();
  const i64 element = split(batch, p.slice.size);
  if (batch >= p.updated.size) return;
  i64 rank = split(batch, p.count);
  auto place = [&](i64 rank) {
    if constexpr (HAS(p.order)) return batch * p.count + p.order[batch * p.count + rank];
    else return batch * p.count + rank;
  };
  const i64 offset = p.offsets[place(rank)];
  if (offset < 0 || (rank > 0 && p.offsets[place(rank - 1)] == offset)) return;

  const auto at = p.slice.offsets(element);
  T& target = p.target[offset + at[0]];
  Wide<T> value = {};
  if constexpr (!same<Op, Replace>) value = widen(target);
  for (; rank < p.count && p.offsets[place(rank)] == offset; rank++)
    value = Op::combine(value, widen(p.updates[p.updated.offsets(place(rank))[0] + at[1]]));
  target = cast<T>(value);
}
