// Packs strided GEMM operands into contiguous panels. If the source is contiguous along the depth
// instead of along the panel's width, squares of it are transposed in registers.
#pragma once

#include <array>
#include <span>
#include <utility>

#include "backends/native/vector/epilogue.h"

namespace tenon::TENON_ISA {

// Transposes N vectors of N lanes. Each round interleaves the first half of the rows with the
// second.
template <class V, size_t N, int... Lane>
inline void transpose_square(V (&rows)[N], std::integer_sequence<int, Lane...>) {
#pragma GCC unroll 4
  for (size_t round = 1; round < N; round *= 2) {
    V mixed[N];
#pragma GCC unroll 8
    for (size_t i = 0; i < N / 2; ++i) {
      const V a = rows[i];
      const V b = rows[i + N / 2];
      mixed[2 * i] = __builtin_shufflevector(a, b, (Lane / 2 + Lane % 2 * N)...);
      mixed[2 * i + 1] = __builtin_shufflevector(a, b, (N / 2 + Lane / 2 + Lane % 2 * N)...);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < N; ++i) rows[i] = mixed[i];
  }
}

using Offsets = std::span<const int64_t>;

inline bool is_consecutive(Offsets offsets) {
  int64_t gaps = 0;
  for (size_t i = 1; i < offsets.size(); ++i) gaps |= offsets[i] - offsets[i - 1] - 1;
  return gaps == 0;
}

// The offsets 0, step, 2 * step, and so on.
template <int64_t Count>
constexpr std::array<int64_t, Count> strided_offsets(int64_t step) {
  std::array<int64_t, Count> offsets;
  for (int64_t i = 0; i < Count; ++i) offsets[i] = i * step;
  return offsets;
}

// Packs one vector's width of a panel whose columns are not contiguous in the source.
template <class T>
void pack_scattered(const T* from, Offsets columns, Offsets depth, T* to, int64_t pitch) {
  constexpr size_t kCount = kLanes<T>;
  // Lanes beyond the last column repeat that column.
  const T* lanes[kCount];
  for (size_t i = 0; i < kCount; ++i) lanes[i] = from + columns[std::min(i, columns.size() - 1)];
  for (size_t k = 0; k < depth.size();) {
    if (k + kCount <= depth.size() && is_consecutive(depth.subspan(k, kCount))) {
      Vector<T> square[kCount];
#pragma GCC unroll 16
      for (size_t i = 0; i < kCount; ++i) square[i] = load(lanes[i] + depth[k]);
      transpose_square(square, std::make_integer_sequence<int, kCount>());
#pragma GCC unroll 16
      for (size_t i = 0; i < kCount; ++i) store(to + (k + i) * pitch, square[i]);
      k += kCount;
      continue;
    }
    for (const size_t end = std::min(depth.size(), k + kCount); k < end; ++k) {
      for (size_t i = 0; i < kCount; ++i) to[k * pitch + i] = lanes[i][depth[k]];
    }
  }
}

// Sets to[k * pitch + j] = from[depth[k] + columns[j]]. It writes full vectors.
template <class T>
void pack(const T* from, Offsets columns, Offsets depth, T* to, int64_t pitch) {
  const int64_t width = std::ssize(columns);
  if (is_consecutive(columns)) {
    from += columns[0];
    for (const int64_t offset : depth) {
      int64_t j = 0;
      for (; j + kLanes<T> < width; j += kLanes<T>) store(to + j, load(from + offset + j));
      store(to + j, load_up_to(from + offset + j, width - j));
      to += pitch;
    }
  } else if (width <= kLanes<T>) {
    pack_scattered(from, columns, depth, to, pitch);
  } else {
    for (int64_t j = 0; j < width; j += kLanes<T>) {
      pack(from, columns.subspan(j, std::min<int64_t>(kLanes<T>, width - j)), depth, to + j, pitch);
    }
  }
}

struct MatrixAxis {
  int64_t size, step;
};

// As `pack`, for evenly spaced rows and columns.
template <class T>
void pack_matrix(const T* from, MatrixAxis rows, MatrixAxis columns, T* to, int64_t pitch) {
  constexpr int64_t kBlockSide = 64;
  const auto row_offsets = strided_offsets<kBlockSide>(rows.step);
  const auto column_offsets = strided_offsets<kBlockSide>(columns.step);
  for (int64_t i = 0; i < rows.size; i += kBlockSide) {
    for (int64_t j = 0; j < columns.size; j += kBlockSide) {
      pack(from + i * rows.step + j * columns.step,
           Offsets(column_offsets).first(std::min(kBlockSide, columns.size - j)),
           Offsets(row_offsets).first(std::min(kBlockSide, rows.size - i)), to + i * pitch + j,
           pitch);
    }
  }
}

}  // namespace tenon::TENON_ISA
