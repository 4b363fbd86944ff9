// The innermost loops of the matrix product. They find elements through tables of offsets or by
// strides, so the same code reads packed panels, strided matrices and the patches of a convolution.
#pragma once

#include <array>
#include <utility>

#include "backends/native/vector/epilogue.h"

namespace tenon::TENON_ISA {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorRegisters / 8;
template <class T>
constexpr int64_t kPanelWidth = kTileVectors * kLanes<T>;

// These stand for tables of evenly spaced offsets.
struct Stride {
  int64_t operator[](int64_t index) const { return index * step; }

  int64_t step;
};

template <int64_t Step>
struct FixedStride {
  int64_t operator[](int64_t index) const { return index * Step; }
};

// out[out_rows[i] + j] = activation(bias[j] + addend[out_rows[i] + j] + the sum over k of
// left[left_rows[i] + left_depth[k]] * right[right_depth[k] + j]). `right` is read in whole
// vectors.
template <class T, class Table = const int64_t*, class LeftDepth = Table, class RightDepth = Table>
struct Tile {
  const T *left, *right, *bias, *addend;
  T* out;
  Table left_rows, out_rows;
  LeftDepth left_depth;
  RightDepth right_depth;
  int64_t depth, columns;
  Activation<T> activation;
  // With strides, every second step also fetches ahead[ahead_depth[k]] into the second-level cache.
  const T* ahead;
  Table ahead_depth;
};

// Rows of adjacent elements times a packed panel.
template <class T>
using PanelTile = Tile<T, Stride, FixedStride<1>, FixedStride<kPanelWidth<T>>>;

template <class T, int Rows, int Vectors, class Operands = Tile<T>>
[[gnu::always_inline]] inline void multiply_tile(const Operands& tile) {
  constexpr int kLast = Vectors - 1;
  const T* rows[Rows];
  Vector<T> sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    rows[i] = tile.left + tile.left_rows[i];
#pragma GCC unroll 8
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = Vector<T>{};
      __builtin_prefetch(tile.out + tile.out_rows[i] + j * kLanes<T>, 1);
    }
  }
  const auto step = [&](int64_t k) __attribute__((always_inline)) {
    const T* right = tile.right + tile.right_depth[k];
    const int64_t offset = tile.left_depth[k];
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) sums[i][j] += rows[i][offset] * load(right + j * kLanes<T>);
    }
  };
  int64_t k = 0;
  if constexpr (std::is_same_v<decltype(tile.left_rows), Stride>) {
    for (; k + 4 <= tile.depth; k += 4) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        if (i % 2 == 0) __builtin_prefetch(tile.ahead + tile.ahead_depth[k + i], 0, 2);
        step(k + i);
      }
    }
  }
  for (; k < tile.depth; ++k) step(k);

  const auto last = tile;  // A local copy, which the stores cannot alias.
  const int64_t tail = last.columns - kLast * kLanes<T>;
  const auto read = [&](const T* from, int j) __attribute__((always_inline)) {
    return j < kLast ? load(from + j * kLanes<T>) : load_up_to(from + j * kLanes<T>, tail);
  };
  const auto for_each_sum = [&](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const int64_t row = last.out_rows[i];
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) body(sums[i][j], row, j);
    }
  };
  if (last.bias) for_each_sum([&](auto& sum, int64_t, int j) { sum += read(last.bias, j); });
  if (last.addend) {
    for_each_sum([&](auto& sum, int64_t row, int j) { sum += read(last.addend + row, j); });
  }
  if (!last.activation.is_identity()) {
    for_each_sum([&](auto& sum, int64_t, int) { sum = last.activation(sum); });
  }
  for_each_sum([&](auto& sum, int64_t row, int j) {
    T* to = last.out + row + j * kLanes<T>;
    j < kLast ? store(to, sum) : store_up_to(to, sum, tail);
  });
}

// Multiplies a tile of `rows` rows.
template <class T>
void multiply_tile(const Tile<T>& tile, int64_t rows) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_tile<T, I / kTileVectors + 1, I % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  kernels[(rows - 1) * kTileVectors + (tile.columns - 1) / kLanes<T>](tile);
}

// Multiplies the tiles numbered [first, end), of which the first starts `row` rows below `top`.
template <class T, int Rows, int Vectors, class Operands>
void multiply_tiles(const Operands& top, int64_t row, int64_t first, int64_t end) {
  Operands tile = top;
  const auto descend = [&](int64_t rows, int64_t tiles) {
    tile.left += tile.left_rows[rows];
    tile.out += tile.out_rows[rows];
    if (tile.addend) tile.addend += tile.out_rows[rows];
    tile.ahead += tile.ahead_depth[tile.depth * tiles];
  };
  for (descend(row, first); first < end; ++first, descend(Rows, 1)) {
    multiply_tile<T, Rows, Vectors>(tile);
  }
}

// Multiplies any number of rows by one panel, in tiles of even heights: one or two rows left for
// last would not keep the multipliers busy. Each tile fetches its share of `tile.ahead`.
template <class T, class... Depths>
inline void multiply_panel(Tile<T, Stride, Depths...> tile, int64_t rows) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{
        &multiply_tiles<T, I / kTileVectors + 1, I % kTileVectors + 1, decltype(tile)>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const int64_t tiles = ceil_div(rows, kTileRows), height = rows / tiles, taller = rows % tiles;
  const int64_t kernel = (height - 1) * kTileVectors + (tile.columns - 1) / kLanes<T>;
  tile.ahead_depth.step = std::min<int64_t>(ceil_div(tile.ahead_depth.step, tiles), 32 / sizeof(T));
  if (taller) kernels[kernel + kTileVectors](tile, 0, 0, taller);
  kernels[kernel](tile, taller * (height + 1), taller, tiles);
}

// The size of the fewest equal blocks, in whole units and of at most `limit`, that cover `size`.
inline int64_t even_block(int64_t size, int64_t limit, int64_t unit = 1) {
  const int64_t units = std::max<int64_t>(ceil_div(size, unit), 1);
  return ceil_div(units, ceil_div(units, limit / unit)) * unit;
}

// The sum of the lanes, in a tree.
template <class T, int N = kLanes<T>>
inline T fold(Vector<T, N> value) {
  if constexpr (N == 2) {
    return value[0] + value[1];
  } else {
    const auto halves = std::bit_cast<std::array<std::array<T, N / 2>, 2>>(value);
    return fold<T, N / 2>(load<T, N / 2>(halves[0].data()) + load<T, N / 2>(halves[1].data()));
  }
}

constexpr int kDots = 4;

// The dot product of `shared` with each of `others`.
template <class T>
inline std::array<double, kDots> dot_products(const T* shared,
                                              const std::array<const T*, kDots>& others,
                                              int64_t length) {
  constexpr int64_t kBlock = 64 * kLanes<T>;
  std::array<double, kDots> totals{};
  for (int64_t k = 0; k < length;) {
    const int64_t end = std::min(length, k + kBlock);
    Vector<T> sums[kDots] = {};
    for (; k + kLanes<T> <= end; k += kLanes<T>) {
      for (int i = 0; i < kDots; ++i) sums[i] += load(shared + k) * load(others[i] + k);
    }
    if (k < end) {
      const Vector<T> tail = load_first(shared + k, end - k);
#pragma GCC unroll 8
      for (int i = 0; i < kDots; ++i) sums[i] += tail * load_first(others[i] + k, end - k);
      k = end;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kDots; ++i) totals[i] += fold<T>(sums[i]);
  }
  return totals;
}

}  // namespace tenon::TENON_ISA
