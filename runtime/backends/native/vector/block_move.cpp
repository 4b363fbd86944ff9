// The inner loops of the strided copy. One of them is chosen from a block's strides:
//
// - Contiguous or broadcast rows are copied a vector at a time, with aligned stores.
// - Two or three planes are interleaved into pixels, or split from them, as for RGB images.
// - A transpose works on squares of up to 16x16 elements, shuffled in registers.
// - Anything else is copied element by element.
#include "backends/native/vector/block_move.h"

#include <algorithm>
#include <utility>

#include "backends/native/vector/simd.h"

namespace tenon::TENON_ISA {
namespace {

using Extents = BlockMove::Extents;
using MoveFunction = void (*)(const void*, void*, const Extents&);

// If rows are shorter than this, the inner loop runs down the columns.
constexpr int64_t kShortRow = 8;

template <class T>
void move_elements(const T* from, T* to, Extents block) {
  if (block.columns < kShortRow && block.rows > block.columns) {
    std::swap(block.rows, block.columns);
    std::swap(block.from.row, block.from.column);
    std::swap(block.to.row, block.to.column);
  }
  for (int64_t row = 0; row < block.rows; ++row, from += block.from.row, to += block.to.row) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < block.columns; ++i) {
      to[i * block.to.column] = from[i * block.from.column];
    }
  }
}

// Copies contiguous rows, or with `kFills` fills each row with one element. On some CPUs this is
// faster than the string instructions that memcpy chooses.
template <class T, bool kFills>
void move_rows(const T* from, T* to, Extents block) {
  const int64_t columns = block.columns;
  const int64_t last = columns - kLanes<T>;
  for (int64_t row = 0; row < block.rows; ++row, from += block.from.row, to += block.to.row) {
    const auto first = splat(*from);
    if (last < 0) {
      store_first(to, kFills ? first : load_first(from, columns), columns);
      continue;
    }
    store(to, kFills ? first : load(from));
    const int64_t aligned = kLanes<T> - reinterpret_cast<uintptr_t>(to) % kVectorBytes / sizeof(T);
#pragma GCC unroll 2
    for (int64_t i = aligned; i < last; i += kLanes<T>)
      store(to + i, kFills ? first : load(from + i));
    store(to + last, kFills ? first : load(from + last));
  }
}

// Interleaves `kPlanes` separate planes into pixels.
template <class T, int kPlanes>
void interleave(const T* __restrict from, T* __restrict to, Extents block) {
  for (int64_t i = 0; i < block.rows; ++i) {
    for (int plane = 0; plane < kPlanes; ++plane) {
      to[i * kPlanes + plane] = from[plane * block.from.column + i];
    }
  }
}

template <class T, int kPlanes>
void deinterleave(const T* __restrict from, T* __restrict to, Extents block) {
#pragma omp simd
  for (int64_t i = 0; i < block.columns; ++i) {
    for (int plane = 0; plane < kPlanes; ++plane) {
      to[plane * block.to.row + i] = from[i * kPlanes + plane];
    }
  }
}

// Interleaves the lanes of `a` and `b`, starting from lane `kFirst` of each.
template <int kFirst, class V, int... kLane>
V zip(V a, V b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...);
}

template <class T, int N>
void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr auto lanes = std::make_integer_sequence<int, N>();
  Vector<T, N> lines[N], zipped[N];
#pragma GCC unroll 16
  for (int i = 0; i < N; ++i) lines[i] = load<T, N>(from + i * from_stride);
#pragma GCC unroll 4
  for (int width = 1; width < N; width *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < N / 2; ++i) {
      zipped[2 * i] = zip<0>(lines[i], lines[i + N / 2], lanes);
      zipped[2 * i + 1] = zip<N / 2>(lines[i], lines[i + N / 2], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < N; ++i) lines[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < N; ++i) store(to + i * to_stride, lines[i]);
}

// Covers the block with the largest squares that fit. The squares at the edges overlap their
// neighbours.
template <class T, int N = std::min(kLanes<T>, 16)>
void transpose(const T* from, T* to, Extents block) {
  if (std::min(block.rows, block.columns) < N) {
    if constexpr (N * sizeof(T) > 16) return transpose<T, N / 2>(from, to, block);
    return move_elements(from, to, block);
  }
  for (int64_t i = 0; i < block.rows; i += N) {
    for (int64_t j = 0; j < block.columns; j += N) {
      const int64_t row = std::min(i, block.rows - N);
      const int64_t column = std::min(j, block.columns - N);
      transpose_square<T, N>(from + column * block.from.column + row, block.from.column,
                             to + row * block.to.row + column, block.to.row);
    }
  }
}

template <class T, void (*kLoop)(const T*, T*, Extents)>
void type_erased(const void* from, void* to, const Extents& block) {
  kLoop(static_cast<const T*>(from), static_cast<T*>(to), block);
}

template <class T>
MoveFunction choose_loop(const Extents& block) {
  const auto& [rows, columns, from, to] = block;
  if (to.column != 1) return type_erased<T, move_elements<T>>;
  if (from.row == 1 && to.row == columns) {
    if (columns == 2) return type_erased<T, interleave<T, 2>>;
    if (columns == 3) return type_erased<T, interleave<T, 3>>;
  }
  if (from.row == 1 && from.column == rows) {
    if (rows == 2) return type_erased<T, deinterleave<T, 2>>;
    if (rows == 3) return type_erased<T, deinterleave<T, 3>>;
  }
  if (kIsa == Isa::avx512 || columns >= kLanes<T>) {
    if (from.column == 1) return type_erased<T, move_rows<T, false>>;
    if (from.column == 0) return type_erased<T, move_rows<T, true>>;
  }
  return from.row == 1 ? type_erased<T, transpose<T>> : type_erased<T, move_elements<T>>;
}

}  // namespace

BlockMove::BlockMove(int64_t item_size, const Extents& largest)
    : from_(largest.from),
      to_(largest.to),
      loop_(item_size == 1   ? choose_loop<uint8_t>(largest)
            : item_size == 2 ? choose_loop<uint16_t>(largest)
            : item_size == 4 ? choose_loop<uint32_t>(largest)
                             : choose_loop<uint64_t>(largest)) {}

}  // namespace tenon::TENON_ISA
