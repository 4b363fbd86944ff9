// The micro-kernel for a few rows times a packed weight, as when a decoder generates one token.
//
// It is bound by the weight's memory traffic. It multiplies several panels at once, which gives the
// FMA units enough independent sums, and the memory several streams. Each sum has the order of the
// one in gemm_tiles.h, so both kernels give the same bits.
#pragma once

#include "backends/native/vector/gemm_tiles.h"

namespace tenon::TENON_ISA {

// One step along the depth of a panel whose elements are stored as `Stored`: T, or for float the
// upper 16 bits. packed_weight.h describes that layout.
template <class T, class Stored>
[[gnu::always_inline]] inline std::array<Vector<T>, kTileVectors> load_panel_row(
    const Stored* row) {
  std::array<Vector<T>, kTileVectors> vectors;
  if constexpr (std::is_same_v<T, Stored>) {
    for (int j = 0; j < kTileVectors; ++j) vectors[j] = load(row + j * kLanes<T>);
  } else {
    for (int j = 0; j < kTileVectors / 2; ++j) {
      const auto words = load(reinterpret_cast<const uint32_t*>(row) + j * kLanes<T>);
      vectors[j] = reinterpret_cast<Vector<T>>(words << 16);
      vectors[j + kTileVectors / 2] = reinterpret_cast<Vector<T>>(words & 0xffff0000);
    }
  }
  return vectors;
}

// Multiplies `Rows` rows by `Panels` consecutive panels, which replace `tile.right`. `tile.columns`
// counts the columns of all of them.
template <class T, class Stored, int Rows, int Panels>
void multiply_few_rows(const PanelTile<T>& tile, const Stored* panels) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  constexpr int64_t kLineElements = kAlignment / sizeof(Stored);
  constexpr int64_t kDistance = 4096 / Panels / sizeof(Stored);
  const int64_t panel_size = tile.depth * kWidth;
  Vector<T> sums[Rows][Panels * kTileVectors] = {};
  for (int64_t k = 0; k < tile.depth; ++k) {
#pragma GCC unroll 8
    for (int panel = 0; panel < Panels; ++panel) {
      const Stored* row = panels + panel * panel_size + k * kWidth;
#pragma GCC unroll 8
      for (int i = 0; i < kWidth; i += kLineElements) __builtin_prefetch(row + kDistance + i);
      const auto right = load_panel_row<T>(row);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const T left = tile.left[tile.left_rows[i] + k];
#pragma GCC unroll 8
        for (int j = 0; j < kTileVectors; ++j) sums[i][panel * kTileVectors + j] += left * right[j];
      }
    }
  }
  // The copy lets `sums` stay in registers, although the loops below index at run time.
  T results[Rows][Panels * kWidth];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 32
    for (int j = 0; j < Panels * kTileVectors; ++j) store(results[i] + j * kLanes<T>, sums[i][j]);
  }
  for (int i = 0; i < Rows; ++i) {
    for (int64_t j = 0; j < tile.columns; j += kLanes<T>) {
      const int64_t offset = tile.out_rows[i] + j, count = tile.columns - j;
      Vector<T> sum = load(results[i] + j);
      if (tile.bias) sum += load_up_to(tile.bias + j, count);
      if (tile.addend) sum += load_up_to(tile.addend + offset, count);
      store_up_to(tile.out + offset, tile.activation(sum), count);
    }
  }
}

// How many panels to multiply at once, so that the sums fill at most half of the registers.
constexpr int panels_per_step(int64_t rows) { return rows == 1 ? 4 : rows == 2 ? 2 : 1; }

// Multiplies up to `kTileRows` rows by one panel, or by `panels_per_step(rows)` of them.
template <class T, class Stored>
void multiply_few_rows(const PanelTile<T>& tile, const Stored* panels, int64_t rows) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{std::pair{&multiply_few_rows<T, Stored, I + 1, 1>,
                                &multiply_few_rows<T, Stored, I + 1, panels_per_step(I + 1)>}...};
  }(std::make_integer_sequence<int, kTileRows>());
  const auto [one_panel, several_panels] = kernels[rows - 1];
  (tile.columns > kPanelWidth<T> ? several_panels : one_panel)(tile, panels);
}

}  // namespace tenon::TENON_ISA
