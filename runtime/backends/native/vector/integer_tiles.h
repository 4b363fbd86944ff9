// The register tiles of the 8-bit GEMM. integer_gemm.cpp describes their method and their operands.
#pragma once

#include <array>

#include "backends/native/vector/integer_epilogue.h"

namespace tenon::TENON_ISA {

constexpr int kQuadLanes = kLanes<int32_t>;
template <bool kVnni>
constexpr int kIntegerTileRows = kVnni ? 6 : 4;

// Without VNNI, x is 16 bits wide. A `byte_weight` is widened in registers. A `widened_weight` has
// two vectors for each vector of quads: their even elements, and then their odd ones. For `runs`,
// which has tiles of its own in integer_runs.h, x stays in bytes.
enum class TileMethod { vnni, byte_weight, widened_weight, runs };

// The bytes of a row of x in a workspace. A widened row has two planes of this size, one of the
// even and one of the odd elements. An odd number of vectors spreads the rows over the cache's
// sets.
inline int64_t plane_bytes(int64_t depth) {
  return (ceil_div(depth, kVectorBytes) | 1) * kVectorBytes;
}

// The arguments of the tiles of one strip of rows and one panel.
struct IntegerTile {
  const uint8_t* x;
  int64_t pitch, quads;
  const std::byte* weight;
  // The sums start from `column_initial`, plus `row_initial` if x is widened.
  const int32_t *row_initial, *column_initial;
  int32_t* sums;
  // Each quad prefetches one address, and then advances it.
  const std::byte* prefetch;
  int64_t prefetch_step;
};

// Multiplies `count` tiles, one below the other, and advances `tile` past them.
template <TileMethod kMethod, int kRows, int kVectors>
void multiply_integer_tiles(IntegerTile& tile, int64_t count) {
  constexpr bool kVnni = kMethod == TileMethod::vnni;
  constexpr bool kIsWidened = kMethod == TileMethod::widened_weight;
  const int64_t pitch = tile.pitch;
  const int64_t prefetch_step = tile.prefetch_step;
  const std::byte* prefetch = tile.prefetch;
  for (; count > 0; --count) {
    Quads sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = load(tile.column_initial + j * kQuadLanes);
        if constexpr (!kVnni) sums[i][j] += tile.row_initial[i];
      }
    }
    const std::byte* weight = tile.weight;
    const uint8_t* x = tile.x;
    const uint8_t* const end = x + 4 * tile.quads;
    do {
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += prefetch_step;
      if constexpr (kVnni) {
        Quads w[kVectors];
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) w[j] = load_quads(weight + j * kVectorBytes);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const Quads quad = splat_quad(x + i * pitch);
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) add_dot_quads(sums[i][j], quad, w[j]);
        }
      } else {
        Shorts w_even[kVectors], w_odd[kVectors];
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) {
          if constexpr (kIsWidened) {
            w_even[j] = Shorts(load_quads(weight + 2 * j * kVectorBytes));
            w_odd[j] = Shorts(load_quads(weight + (2 * j + 1) * kVectorBytes));
          } else {
            // A load from one byte earlier saves a shift. The header precedes the first quad.
            w_even[j] = odd_signed(load_quads(weight + j * kVectorBytes - 1));
            w_odd[j] = odd_signed(load_quads(weight + j * kVectorBytes));
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const auto x_even = Shorts(splat_quad(x + i * pitch));
          const auto x_odd = Shorts(splat_quad(x + i * pitch + pitch / 2));
          // Two vectors go through each step together, so that no instruction waits for the last.
#pragma GCC unroll 2
          for (int j = 0; j < kVectors; j += 2) {
            const int k = std::min(j + 1, kVectors - 1);
            Shorts terms[]{x_even + w_odd[j], x_odd + w_even[j], x_even + w_odd[k],
                           x_odd + w_even[k]};
            pin(terms[0]), pin(terms[1]);
            if (k > j) pin(terms[2]), pin(terms[3]);
            Quads products[]{dot_pairs(terms[0], terms[1]), dot_pairs(terms[2], terms[3])};
            pin(products[0]);
            if (k > j) pin(products[1]);
            pin(sums[i][j] += products[0]);
            if (k > j) pin(sums[i][k] += products[1]);
          }
        }
      }
      weight += (kIsWidened ? 2 : 1) * kVectors * kVectorBytes;
      x += 4;
    } while (x != end);

    int32_t* const to = tile.sums;
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        store(to + i * kIntegerPanelVectors * kQuadLanes + j * kQuadLanes, sums[i][j]);
    }
    tile.x += kRows * pitch;
    tile.row_initial += kRows;
    tile.sums += kRows * kIntegerPanelVectors * kQuadLanes;
  }
  tile.prefetch = prefetch;
}

// Multiplies `rows` rows by a panel that is `vectors` wide, and advances `tile` past them.
template <TileMethod kMethod>
void multiply_strip(IntegerTile& tile, int64_t rows, int64_t vectors) {
  constexpr int kRows = kIntegerTileRows<kMethod == TileMethod::vnni>;
  constexpr int kVectors = kIntegerPanelVectors;
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_integer_tiles<kMethod, I / kVectors + 1, I % kVectors + 1>...};
  }(std::make_integer_sequence<int, kRows * kVectors>());
  const auto kernel = [&](int64_t height) {
    return kernels[(height - 1) * kVectors + vectors - 1];
  };
  if (rows >= kRows) kernel(kRows)(tile, rows / kRows);
  if (rows % kRows) kernel(rows % kRows)(tile, 1);
}

}  // namespace tenon::TENON_ISA
