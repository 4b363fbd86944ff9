// The GEMM micro-kernels.
//
// A micro-kernel holds a tile of up to `kTileRows` rows by `kTileVectors` vectors in registers: 6x4
// vectors with AVX-512, and 6x2 otherwise. For each step along the depth, it loads one row of
// `right`, broadcasts one element of each row of `left`, and does an FMA for each accumulator. The
// epilogue is applied before the tile is stored.
//
// Elements are addressed through tables of offsets or through strides, so the same code reads
// packed panels, strided matrices and the patches of a convolution.
#pragma once

#include <array>
#include <utility>

#include "backends/native/vector/epilogue.h"

namespace tenon::TENON_ISA {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorRegisters / 8;
template <class T>
constexpr int64_t kPanelWidth = kTileVectors * kLanes<T>;

// `Stride` and `FixedStride` act as tables of evenly spaced offsets.
struct Stride {
  int64_t operator[](int64_t index) const { return index * step; }

  int64_t step;
};

template <int64_t Step>
struct FixedStride {
  int64_t operator[](int64_t index) const { return index * Step; }
};

// The arguments of a micro-kernel, which computes
//   sum = the sum over k of left[left_rows[i] + left_depth[k]] * right[right_depth[k] + j]
//   out[out_rows[i] + j] = activation(sum + bias[j] + addend[out_rows[i] + j])
// `bias` and `addend` may be null. `right` is read in full vectors, even beyond `columns`.
template <class T, class Table = const int64_t*, class LeftDepth = Table, class RightDepth = Table>
struct GemmTile {
  const T *left, *right, *bias, *addend;
  T* out;
  Table left_rows, out_rows;
  LeftDepth left_depth;
  RightDepth right_depth;
  int64_t depth, columns;
  ClampActivation<T> activation;
  // If the tables are strides, every second step prefetches prefetch[prefetch_depth[k]] into the L2
  // cache.
  const T* prefetch;
  Table prefetch_depth;
};

// A tile whose left rows are contiguous and whose right operand is a packed panel.
template <class T>
using PanelTile = GemmTile<T, Stride, FixedStride<1>, FixedStride<kPanelWidth<T>>>;

template <class T, int Rows, int Vectors, class Operands = GemmTile<T>>
[[gnu::always_inline]] inline void multiply_tile(const Operands& tile) {
  constexpr int kLastVector = Vectors - 1;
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
        if (i % 2 == 0) __builtin_prefetch(tile.prefetch + tile.prefetch_depth[k + i], 0, 2);
        step(k + i);
      }
    }
  }
  for (; k < tile.depth; ++k) step(k);

  const auto args = tile;  // A local copy, which the stores cannot alias.
  const int64_t tail = args.columns - kLastVector * kLanes<T>;
  const auto read = [&](const T* from, int j) __attribute__((always_inline)) {
    return j < kLastVector ? load(from + j * kLanes<T>) : load_up_to(from + j * kLanes<T>, tail);
  };
  const auto for_each_sum = [&](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const int64_t row = args.out_rows[i];
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j) body(sums[i][j], row, j);
    }
  };
  if (args.bias) for_each_sum([&](auto& sum, int64_t, int j) { sum += read(args.bias, j); });
  if (args.addend) {
    for_each_sum([&](auto& sum, int64_t row, int j) { sum += read(args.addend + row, j); });
  }
  if (!args.activation.is_identity()) {
    for_each_sum([&](auto& sum, int64_t, int) { sum = args.activation(sum); });
  }
  for_each_sum([&](auto& sum, int64_t row, int j) {
    T* to = args.out + row + j * kLanes<T>;
    if (j < kLastVector) {
      store(to, sum);
    } else {
      store_up_to(to, sum, tail);
    }
  });
}

// Runs the micro-kernel that is specialised for `rows` rows and for the tile's number of columns.
template <class T>
void multiply_tile(const GemmTile<T>& tile, int64_t rows) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_tile<T, I / kTileVectors + 1, I % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const int64_t kernel = (rows - 1) * kTileVectors + (tile.columns - 1) / kLanes<T>;
  kernels[kernel](tile);
}

// Multiplies the tiles numbered [first, end). Tile `first` starts `row` rows below `top`.
template <class T, int Rows, int Vectors, class Operands>
void multiply_tiles(const Operands& top, int64_t row, int64_t first, int64_t end) {
  Operands tile = top;
  const auto advance = [&](int64_t rows, int64_t tiles) {
    tile.left += tile.left_rows[rows];
    tile.out += tile.out_rows[rows];
    if (tile.addend) tile.addend += tile.out_rows[rows];
    tile.prefetch += tile.prefetch_depth[tile.depth * tiles];
  };
  for (advance(row, first); first < end; ++first, advance(Rows, 1)) {
    multiply_tile<T, Rows, Vectors>(tile);
  }
}

// Multiplies any number of rows by one panel. The tiles have nearly equal heights, because a last
// tile of one or two rows would leave the FMA units idle. Each tile prefetches its share of
// `tile.prefetch`.
template <class T, class... Depths>
inline void multiply_panel(GemmTile<T, Stride, Depths...> tile, int64_t rows) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{
        &multiply_tiles<T, I / kTileVectors + 1, I % kTileVectors + 1, decltype(tile)>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const int64_t tiles = ceil_div(rows, kTileRows);
  const int64_t height = rows / tiles;
  const int64_t taller_tiles = rows % tiles;
  const int64_t kernel = (height - 1) * kTileVectors + (tile.columns - 1) / kLanes<T>;
  tile.prefetch_depth.step =
      std::min<int64_t>(ceil_div(tile.prefetch_depth.step, tiles), 32 / sizeof(T));
  if (taller_tiles) kernels[kernel + kTileVectors](tile, 0, 0, taller_tiles);
  kernels[kernel](tile, taller_tiles * (height + 1), taller_tiles, tiles);
}

constexpr int kDots = 4;

// The dot products of `shared` with each of `others`. Sums over blocks are added in double.
template <class T>
inline std::array<double, kDots> dot_products(const T* shared,
                                              const std::array<const T*, kDots>& others,
                                              int64_t length) {
  constexpr int64_t kBlockSize = 64 * kLanes<T>;
  std::array<double, kDots> totals{};
  for (int64_t k = 0; k < length;) {
    const int64_t end = std::min(length, k + kBlockSize);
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
    for (int i = 0; i < kDots; ++i) totals[i] += sum_lanes_pairwise(sums[i]);
  }
  return totals;
}

}  // namespace tenon::TENON_ISA
