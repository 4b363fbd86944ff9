// An exact 8-bit tile on VPMADDUBSW, for CPUs without VNNI and weights that are mostly small, as
// those with one scale or a reduced range are.
//
// The instruction multiplies uint8 by int8 and adds pairs, saturating at 16 bits. It is exact for a
// pair with |w0 + w1| <= 128. A quad with any other pair is split into its even and odd elements.
//
// The pairs of consecutive quads are then added in 16 bits, which may wrap around. A sum that
// starts from -128 * sum(w) ends as the sum of (x - 128) * w, which fits if sum(|w|) <= 255. So
// each panel is cut into runs of quads that meet this bound in every lane, and only a run's total
// is widened.
#pragma once

#include "backends/native/vector/integer_tiles.h"

namespace tenon::TENON_ISA {

// The quads of a run multiply the bytes [begin, end) of each row of x.
struct QuadRun {
  int32_t begin, end;
};

// A panel that is cut into runs. For each run, `vectors` has the initial sums and then the quads.
struct RunPanel {
  // Each quad gives at most two runs.
  static int64_t max_bytes(int64_t quads) {
    return 2 * quads * 2 * kIntegerPanelVectors * kVectorBytes +
           round_up(2 * quads * sizeof(QuadRun), kVectorBytes);
  }
  RunPanel(std::byte* memory, int64_t quads)
      : vectors(memory),
        runs(reinterpret_cast<QuadRun*>(memory +
                                        2 * quads * 2 * kIntegerPanelVectors * kVectorBytes)) {}

  std::byte* vectors;
  QuadRun* runs;
  int64_t count = 0;
};

inline bool any_lane(Shorts mask) {
#if defined(__AVX512BW__)
  return _mm512_movepi16_mask(__m512i(mask));
#elif defined(__AVX2__)
  return _mm256_movemask_epi8(__m256i(mask));
#else
  return sum_lanes_pairwise(Quads(mask & 1));
#endif
}

// Cuts the quads of a packed panel into runs, and returns their number. Without `kWrites` it only
// counts them, and `panel` may be null.
template <int kVectors, bool kWrites>
int64_t cut_into_runs(const std::byte* weight, int64_t quads, const RunPanel* panel) {
  constexpr int64_t kRowBytes = kVectors * kVectorBytes;
  const auto ones = Quads(splat<int8_t>(1));
  std::byte* initial = kWrites ? panel->vectors : nullptr;
  int64_t count = 0;
  QuadRun run{};
  Shorts sums[kVectors] = {}, magnitudes[kVectors] = {};
  const auto finish_run = [&](int32_t next_begin) __attribute__((always_inline)) {
    for (int j = 0; j < kVectors; ++j) {
      if constexpr (kWrites) store(initial + j * kVectorBytes, sums[j] * -128);
      sums[j] = magnitudes[j] = Shorts{};
    }
    if constexpr (kWrites) {
      panel->runs[count] = run;
      initial += (1 + (run.end - run.begin) / 4) * kRowBytes;
    }
    ++count;
    run = {next_begin, next_begin};
  };
  // Adds the elements of a quad that `mask` selects, in a new run if the current one is full.
  const auto append = [&](const Quads(&quad)[kVectors],
                          int32_t mask) __attribute__((always_inline)) {
    Shorts added[kVectors], is_full{};
    for (int j = 0; j < kVectors; ++j) {
      const auto w = Vector<int8_t>(quad[j] & mask);
      added[j] = dot_byte_pairs(Quads(w < 0 ? -w : w), ones);
      is_full |= magnitudes[j] + added[j] > 255;
    }
    if (any_lane(is_full)) finish_run(run.end);
    run.end += 4;
    for (int j = 0; j < kVectors; ++j) {
      magnitudes[j] += added[j];
      sums[j] += dot_byte_pairs(ones, quad[j] & mask);
      if constexpr (kWrites) {
        store(initial + (run.end - run.begin) / 4 * kRowBytes + j * kVectorBytes, quad[j] & mask);
      }
    }
  };
  for (; quads > 0; --quads, weight += kRowBytes) {
    Quads quad[kVectors];
    Shorts saturates{};
    for (int j = 0; j < kVectors; ++j) {
      quad[j] = load_quads(weight + j * kVectorBytes);
      const Shorts pair = dot_byte_pairs(ones, quad[j]);
      saturates |= (pair < 0 ? -pair : pair) > 128;
    }
    if (any_lane(saturates)) {
      append(quad, 0x00ff00ff);
      finish_run(run.end - 4);
      append(quad, ~0x00ff00ff);
    } else {
      append(quad, ~0);
    }
  }
  finish_run(0);
  return count;
}

// Multiplies `count` tiles by x - 128, one below the other, and advances `tile` past them. The
// 32-bit sums stay in memory.
template <int kRows, int kVectors>
void multiply_run_tiles(IntegerTile& tile, const RunPanel& panel, int64_t count) {
  constexpr int kSums = kRows * kVectors;
  constexpr int64_t kSumPitch = kIntegerPanelVectors * kQuadLanes;
  const auto offset = [](int n) { return n / kVectors * kSumPitch + n % kVectors * kQuadLanes; };
  const int64_t pitch = tile.pitch;
  const int64_t prefetch_step = tile.prefetch_step;
  const std::byte* prefetch = tile.prefetch;
  const std::span runs(panel.runs, panel.count);
  for (; count > 0; --count) {
    int32_t* totals = tile.sums;
    const uint8_t* const rows = tile.x;
    for (int j = 0; j < kVectors; ++j) {
      const Quads initial = load(tile.column_initial + j * kQuadLanes);
      for (int i = 0; i < kRows; ++i) store(totals + offset(i * kVectors + j), initial);
    }
    const std::byte* weight = panel.vectors;
    for (const QuadRun& run : runs) {
      Shorts sums[kSums];
#pragma GCC unroll 24
      for (int n = 0; n < kSums; ++n)
        sums[n] = Shorts(load_quads(weight + n % kVectors * kVectorBytes));
      weight += kVectors * kVectorBytes;
      const uint8_t* x = rows + run.begin;
      const uint8_t* const end = rows + run.end;
      do {
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += prefetch_step;
        Quads w[kVectors];
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) w[j] = load_quads(weight + j * kVectorBytes);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          const Quads quad = splat_quad(x + i * pitch);
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) add_byte_pairs(sums[i * kVectors + j], quad, w[j]);
        }
        weight += kVectors * kVectorBytes;
        x += 4;
      } while (x != end);
      // This stops the compiler from keeping the totals in the registers that the sums need.
      asm volatile("" : "+r"(totals));
#pragma GCC unroll 24
      for (int n = 0; n < kSums; ++n) {
        store(totals + offset(n), load(totals + offset(n)) + dot_pairs(sums[n], splat<int16_t>(1)));
      }
    }
    tile.x += kRows * pitch;
    tile.sums += kRows * kSumPitch;
  }
  tile.prefetch = prefetch;
}

constexpr int kRunTileRows = 6;

// The next two functions take a panel that is `vectors` wide.
template <bool kWrites>
int64_t cut_panel(const std::byte* weight, int64_t quads, int64_t vectors, const RunPanel* panel) {
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&cut_into_runs<I + 1, kWrites>...};
  }(std::make_integer_sequence<int, kIntegerPanelVectors>());
  return kernels[vectors - 1](weight, quads, panel);
}

inline void multiply_run_strip(IntegerTile& tile, const RunPanel& panel, int64_t rows,
                               int64_t vectors) {
  constexpr int kVectors = kIntegerPanelVectors;
  static constexpr auto kernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_run_tiles<I / kVectors + 1, I % kVectors + 1>...};
  }(std::make_integer_sequence<int, kRunTileRows * kVectors>());
  const auto kernel = [&](int64_t height) {
    return kernels[(height - 1) * kVectors + vectors - 1];
  };
  if (rows >= kRunTileRows) kernel(kRunTileRows)(tile, panel, rows / kRunTileRows);
  if (rows % kRunTileRows) kernel(rows % kRunTileRows)(tile, panel, 1);
}

}  // namespace tenon::TENON_ISA
