// The GEMM on 4-bit blocks. The weight stays in four bits, and each tile unpacks it in registers.
//
// Layout: a word is eight consecutive nibbles of a column. The words are packed as (panel, word,
// column), and the scales and zero points as (panel, block, column), with zeros beyond the last
// column. A single row therefore reads the weight in one sequential stream.
//
// The depth is divided into groups of at most 32 elements. A prepared row of x holds, for each
// group, its elements, their scale and their sum. A tile sums a group's products with the raw
// nibbles, and then adds (sum - zero_point * x_sum) * x_scale * weight_scale to its float totals.
//
// A quantised row holds int8, with the even elements of each word before the odd ones, to match the
// low and the high nibbles. Without VNNI the sums are 16-bit: a lane adds 16 products, and
// 16 * 15 * 128 cannot saturate. A float row is multiplied by nibbles that are masked but not
// shifted, so its elements are divided by the nibbles' place values beforehand.
#include "backends/native/vector/gemm_4bit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "backends/native/vector/blocking.h"

namespace tenon::TENON_ISA {
namespace {

enum class Arithmetic { floats, shorts, vnni };

constexpr int kNibbleVectors = Gemm4Bit::kPanelColumns / kFloatLanes;
constexpr int kNibbleTileRows = kVectorRegisters / 4;
// More rows of floats than this go to gemm_4bit_expanded.cpp.
constexpr int kMaxFloatRows = 4;
constexpr int64_t kWordElements = 8;
constexpr int64_t kMaxGroupSize = 32;
constexpr int64_t kMaxBlockSize = 256;
// A tile prefetches the weight this far ahead.
constexpr int64_t kPrefetchBytes = 2048;

// This follows the elements of each group of a prepared row.
struct GroupTerms {
  // The sum is that of the elements times `scale`.
  float scale, negated_sum;
};

constexpr int64_t group_bytes(int64_t group_size, bool is_quantized) {
  return group_size * (is_quantized ? 1 : sizeof(float)) + sizeof(GroupTerms);
}

// The arguments of the tiles of one panel.
struct NibbleTile {
  const std::byte* x;
  int64_t pitch, groups;
  // A block has 2 ** `block_shift` groups.
  int block_shift;
  Weight4Bit weight;
  Output4Bit output;
  int64_t out_pitch, columns;
};

template <int kRows, class Body>
[[gnu::always_inline]] inline void for_each_sum(const Body& body) {
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 2
    for (int j = 0; j < kNibbleVectors; ++j) body(i, j);
  }
}

// Makes the compiler keep an array in memory, and finish with it before the code that follows.
[[gnu::always_inline]] inline void keep_in_memory(void* array) {
  asm volatile("" : : "r"(array) : "memory");
}

[[gnu::always_inline]] inline Quads load_word(const std::byte* nibbles, int word, int j) {
  const std::byte* from = nibbles + (word * kNibbleVectors + j) * kVectorBytes;
  if (j * kVectorBytes % 64 == 0) __builtin_prefetch(from + kPrefetchBytes);
  return load_quads(from);
}

template <int kRows>
using TileSums = Vector<float>[kRows][kNibbleVectors];

// The next two functions sum the products of one group.
template <int kRows, int kWords>
[[gnu::always_inline]] inline void multiply_floats(const std::byte* x, int64_t pitch,
                                                   const std::byte* nibbles,
                                                   TileSums<kRows>& sums) {
  Quads words[kNibbleVectors];
#pragma GCC unroll 32
  for (int k = 0; k < kWords * kWordElements; ++k) {
    Vector<float> w[kNibbleVectors];
    for_each_sum<1>([&](int, int j) {
      if (k % 8 == 0) words[j] = load_word(nibbles, k / 8, j);
      if (k % 8 == 4) words[j] >>= 16;
      w[j] = __builtin_convertvector(words[j] & (15 << k % 4 * 4), Vector<float>);
    });
    for_each_sum<kRows>([&](int i, int j) {
      const float factor = reinterpret_cast<const float*>(x + i * pitch)[k];
      Vector<float> sum = k == 0 ? factor * w[j] : factor * w[j] + sums[i][j];
      pin(sum);
      sums[i][j] = sum;
    });
  }
}

template <bool kVnni, int kRows, int kWords>
[[gnu::always_inline]] inline void multiply_bytes(const std::byte* x, int64_t pitch,
                                                  const std::byte* nibbles,
                                                  TileSums<kRows>& results) {
  std::conditional_t<kVnni, Quads, Shorts> sums[kRows][kNibbleVectors];
  Quads words[kNibbleVectors];
#pragma GCC unroll 8
  for (int half = 0; half < 2 * kWords; ++half) {
    Quads w[kNibbleVectors];
    for_each_sum<1>([&](int, int j) {
      words[j] = half % 2 ? words[j] >> 4 : load_word(nibbles, half / 2, j);
      w[j] = words[j] & 0x0f0f0f0f;
    });
    for_each_sum<kRows>([&](int i, int j) {
      const Quads quad = splat_quad(x + i * pitch + 4 * half);
      if constexpr (kVnni) {
        Quads sum = half == 0 ? Quads{} : sums[i][j];
        add_dot_quads(sum, w[j], quad);
        pin(sum);
        sums[i][j] = sum;
      } else {
        Shorts sum = dot_byte_pairs(w[j], quad);
        if (half > 0) sum += sums[i][j];
        pin(sum);
        sums[i][j] = sum;
      }
    });
  }
  for_each_sum<kRows>([&](int i, int j) {
    if constexpr (kVnni) {
      results[i][j] = __builtin_convertvector(sums[i][j], Vector<float>);
    } else {
      const Quads sum = dot_pairs(sums[i][j], splat<int16_t>(1));
      results[i][j] = __builtin_convertvector(sum, Vector<float>);
    }
  });
}

template <Arithmetic kArithmetic, int kRows, int kWords>
[[gnu::flatten]] void multiply_nibble_tile(const NibbleTile& tile, int64_t row) {
  constexpr bool kIsQuantized = kArithmetic != Arithmetic::floats;
  constexpr int64_t kGroupBytes = group_bytes(kWords * kWordElements, kIsQuantized);
  const int64_t pitch = tile.pitch;
  const std::byte* x = tile.x + row * pitch;
  const Weight4Bit& weight = tile.weight;
  const std::byte* nibbles = weight.nibbles;
  // The registers belong to a group's sums.
  TileSums<kRows> totals;
  Vector<float> zero_points[kNibbleVectors];
  for_each_sum<kRows>([&](int i, int j) { totals[i][j] = Vector<float>{}; });
  for_each_sum<1>([&](int, int j) { zero_points[j] = splat(weight.zero_point); });
  const bool has_block_zero_points = weight.has_block_zero_points();
  for (int64_t group = 0; group < tile.groups; ++group) {
    const int64_t offset = (group >> tile.block_shift) * Gemm4Bit::kPanelColumns;
    __builtin_prefetch(weight.scales + offset + kPrefetchBytes / 16);
    if (has_block_zero_points) {
      for_each_sum<1>(
          [&](int, int j) { zero_points[j] = weight.zero_points(offset + j * kFloatLanes); });
    }
    TileSums<kRows> sums;
    if constexpr (kIsQuantized) {
      multiply_bytes<kArithmetic == Arithmetic::vnni, kRows, kWords>(x, pitch, nibbles, sums);
    } else {
      multiply_floats<kRows, kWords>(x, pitch, nibbles, sums);
    }
    x += kGroupBytes;
    nibbles += kWords * kNibbleVectors * kVectorBytes;
    keep_in_memory(totals);
    keep_in_memory(zero_points);
    Vector<float> scales[kNibbleVectors];
    for_each_sum<1>(
        [&](int, int j) { scales[j] = load(weight.scales + offset + j * kFloatLanes); });
    for_each_sum<kRows>([&](int i, int j) {
      const GroupTerms& terms = reinterpret_cast<const GroupTerms*>(x + i * pitch)[-1];
      const Vector<float> sum = kIsQuantized ? sums[i][j] * terms.scale : sums[i][j];
      const Vector<float> centered =
          fused_multiply_add(zero_points[j], splat(terms.negated_sum), sum);
      totals[i][j] = fused_multiply_add(centered, scales[j], totals[i][j]);
    });
  }

  const Output4Bit output = tile.output;
  for (int64_t j = 0; j * kFloatLanes < tile.columns; ++j) {
    const int64_t count = tile.columns - j * kFloatLanes;
    const Vector<float> bias = load_up_to(output.bias + j * kFloatLanes, count);
    for (int i = 0; i < kRows; ++i) {
      const int64_t offset = (row + i) * tile.out_pitch + j * kFloatLanes;
      Vector<float> y = totals[i][j] + bias;
      if (output.residual) y += load_up_to(output.residual + offset, count);
      store_up_to(output.out + offset, output.activation->clamp(y), count);
    }
  }
}

// Covers the rows [row, rows) with tiles of `kRows` rows, and the rest with lower ones.
template <Arithmetic kArithmetic, int kWords, int kRows = kNibbleTileRows>
void multiply_nibble_panel(const NibbleTile& tile, int64_t row, int64_t rows) {
  for (; row + kRows <= rows; row += kRows)
    multiply_nibble_tile<kArithmetic, kRows, kWords>(tile, row);
  if constexpr (kRows > 1) multiply_nibble_panel<kArithmetic, kWords, kRows / 2>(tile, row, rows);
}

template <int kWords>
auto find_panel_kernel(bool quantizes_input) {
  if (!quantizes_input) return multiply_nibble_panel<Arithmetic::floats, kWords, kMaxFloatRows>;
  return has_vnni() ? multiply_nibble_panel<Arithmetic::vnni, kWords>
                    : multiply_nibble_panel<Arithmetic::shorts, kWords>;
}

template <int kSize>
void copy_group(const float* x, std::byte* to) {
  static constexpr float kInversePlaces[]{1, 0x1p-4, 0x1p-8, 0x1p-12};
  Vector<float> factors, sum{};
  for (int lane = 0; lane < kFloatLanes; ++lane) factors[lane] = kInversePlaces[lane % 4];
  for (int k = 0; k < kSize; k += kFloatLanes) {
    sum += load(x + k);
    store(to + k * sizeof(float), load(x + k) * factors);
  }
  store(to + kSize * sizeof(float), GroupTerms{1, -sum_lanes_pairwise(sum)});
}

// Returns the largest magnitude, or NaN if there is one. Magnitudes are ordered as their bits are.
float max_magnitude(const float* x, int64_t count) {
  const auto max = [](auto a, auto b) { return a > b ? a : b; };
  Quads largest{};
  for (int64_t k = 0; k < count; k += kFloatLanes)
    largest = max(largest, Quads(load(x + k)) & INT32_MAX);
  return std::bit_cast<float>(reduce_lanes(largest, max));
}

template <int kSize>
void quantize_group(const float* x, float scale, const ByteRounder& rounder, std::byte* to) {
  constexpr int kVectors = std::min(kSize / kFloatLanes, ByteRounder::kMaxVectors);
  Quads total{};
  for (int k = 0; k < kSize; k += kVectors * kFloatLanes) {
    Vector<float> values[kVectors];
    for (int i = 0; i < kVectors; ++i) values[i] = load(x + k + i * kFloatLanes) / scale;
    const Vector<uint8_t> bytes = rounder(values);
    const Vector<uint8_t> ordered = [&]<int... kByte>(std::integer_sequence<int, kByte...>) {
      return __builtin_shufflevector(bytes, bytes,
                                     (kByte / 8 * 8 + kByte % 4 * 2 + kByte / 4 % 2)...);
    }(std::make_integer_sequence<int, kVectorBytes>());
    std::memcpy(to + k, &ordered, kVectors * kFloatLanes);
    Quads ones{};
    for (int lane = 0; lane < kVectors * kFloatLanes / 4; ++lane) ones[lane] = 0x01010101;
    total += dot_pairs(dot_byte_pairs(ones, Quads(bytes)), splat<int16_t>(1));
  }
  store(to + kSize, GroupTerms{scale, static_cast<float>(-sum_lanes_pairwise(total)) * scale});
}

template <int kGroupSize>
[[gnu::flatten]] void prepare_groups(const float* x, int64_t depth, int64_t block_size,
                                     bool quantizes_input, std::byte* to) {
  const ByteRounder rounder({DType::i8, 0});
  float padded[kMaxBlockSize];
  for (int64_t start = 0; start < depth; start += block_size) {
    const float* block = x + start;
    if (depth - start < block_size) {
      std::fill(std::copy(block, x + depth, padded), padded + block_size, 0);
      block = padded;
    }
    const float scale = quantizes_input ? max_magnitude(block, block_size) / 127 : 1;
    for (int64_t k = 0; k < block_size; k += kGroupSize) {
      if (quantizes_input) {
        quantize_group<kGroupSize>(block + k, scale, rounder, to);
      } else {
        copy_group<kGroupSize>(block + k, to);
      }
      to += group_bytes(kGroupSize, quantizes_input);
    }
  }
}

// Whether each group of a prepared row of floats has a finite sum.
bool has_finite_sums(const std::byte* row, int64_t group_size, int64_t depth) {
  for (int64_t k = 0; k < depth; k += group_size) {
    row += group_bytes(group_size, false);
    if (!std::isfinite(reinterpret_cast<const GroupTerms*>(row)[-1].negated_sum)) return false;
  }
  return true;
}

// Packs a row-major matrix of (columns, count) elements of `kBytes` as (panel, count, column).
template <int kBytes>
void pack_columns(const std::byte* from, int64_t columns, int64_t count, std::byte* to,
                  int threads) {
  constexpr int64_t kWidth = Gemm4Bit::kPanelColumns;
  const int64_t grain = ceil_div(kGrainSize, kWidth * count);
  parallel_for(threads, ceil_div(columns, kWidth), grain, [&](int64_t panel, int64_t end, int) {
    for (; panel < end; ++panel) {
      const int64_t start = panel * kWidth * count * kBytes;
      const int64_t width = std::min(kWidth, columns - panel * kWidth);
      if (width < kWidth) std::memset(to + start, 0, kWidth * count * kBytes);
      for (int64_t k = 0; k < count; ++k) {
        for (int64_t j = 0; j < width; ++j) {
          std::memcpy(to + start + (k * kWidth + j) * kBytes,
                      from + start + (j * count + k) * kBytes, kBytes);
        }
      }
    }
  });
}

}  // namespace

bool Gemm4Bit::has_valid_blocks(const Layout& weight) {
  if (weight.dtype != DType::u8 || weight.rank() != 3) return false;
  const int64_t bytes = weight.shape[2];
  return bytes >= 8 && bytes <= kMaxBlockSize / 2 && std::has_single_bit<uint64_t>(bytes);
}

int64_t Gemm4Bit::packed_bytes(const Layout& layout) {
  return layout.bytes() / layout.shape[0] * round_up(layout.shape[0], kPanelColumns);
}

void Gemm4Bit::pack(const Layout& layout, const std::byte* from, std::byte* to, int threads) {
  const int64_t columns = layout.shape[0];
  const int64_t bytes = layout.bytes() / columns;
  if (layout.rank() == 3) return pack_columns<4>(from, columns, bytes / 4, to, threads);
  if (layout.dtype != DType::f32) return pack_columns<1>(from, columns, bytes, to, threads);
  pack_columns<4>(from, columns, bytes / 4, to, threads);
  // The op defines an infinite scale or zero point as NaN.
  const std::span values(reinterpret_cast<float*>(to), packed_bytes(layout) / sizeof(float));
  std::ranges::replace_if(values, [](float value) { return std::isinf(value); }, NAN);
}

Gemm4Bit::Gemm4Bit(const Layout& weight, int64_t rows, int64_t depth, bool quantizes_input)
    : columns_(weight.shape[0]),
      depth_(depth),
      blocks_(weight.shape[1]),
      block_size_(2 * weight.shape[2]),
      quantizes_input_(quantizes_input),
      expands_weight_(!quantizes_input && rows > kMaxFloatRows),
      group_size_(std::min(block_size_, kMaxGroupSize)) {
  const int64_t bytes =
      blocks_ * block_size_ / group_size_ * group_bytes(group_size_, quantizes_input);
  // An odd number of cache lines spreads the rows over the cache's sets.
  row_bytes_ = (ceil_div(bytes, 64) | 1) * 64;
  const int64_t cached_bytes = expands_weight_ ? kExpandedDepth * sizeof(float) : row_bytes_;
  const int64_t limit = std::clamp<int64_t>(row_block_bytes() / cached_bytes, 16, 192);
  block_rows_ = std::min(rows, balanced_block_size(rows, limit, kNibbleTileRows));
}

int64_t Gemm4Bit::workspace_bytes() const {
  const int64_t expanded_bytes = kExpandedDepth * kPanelColumns * sizeof(float);
  return std::max(expanded_bytes, expands_weight_ ? 0 : block_rows_ * row_bytes_);
}

const char* Gemm4Bit::method() const {
  if (quantizes_input_) return has_vnni() ? "vnni" : "int16";
  return expands_weight_ ? "expanded" : "float";
}

void Gemm4Bit::multiply(const float* x, int64_t rows, const Weight4Bit& weight, int64_t first,
                        int64_t end, const Output4Bit& output, std::byte* workspace) const {
  const auto expand_and_multiply = [&] {
    multiply_expanded(x, rows, weight, first, end, output, reinterpret_cast<float*>(workspace));
  };
  if (expands_weight_) return expand_and_multiply();
  const auto prepare_row = group_size_ == 16 ? prepare_groups<16> : prepare_groups<32>;
  for (int64_t i = 0; i < rows; ++i) {
    std::byte* row = workspace + i * row_bytes_;
    prepare_row(x + i * depth_, depth_, block_size_, quantizes_input_, row);
    // The tiles subtract the zero point's share last, which would turn an infinity into NaN.
    if (!quantizes_input_ && !has_finite_sums(row, group_size_, blocks_ * block_size_)) {
      return expand_and_multiply();
    }
  }
  const auto kernel = group_size_ == 16 ? find_panel_kernel<2>(quantizes_input_)
                                        : find_panel_kernel<4>(quantizes_input_);
  const auto advance = [](auto* pointer, int64_t count) {
    return pointer ? pointer + count : nullptr;
  };
  const int shift = std::countr_zero<uint64_t>(block_size_ / group_size_);
  NibbleTile tile{workspace, row_bytes_, blocks_ << shift, shift, weight, output, columns_};
  for (int64_t panel = first; panel < end; ++panel) {
    const int64_t column = panel * kPanelColumns;
    const int64_t block = column * blocks_;
    tile.weight.nibbles = weight.nibbles + block * block_size_ / 2;
    tile.weight.scales = weight.scales + block;
    tile.weight.byte_zero_points = advance(weight.byte_zero_points, block);
    tile.weight.float_zero_points = advance(weight.float_zero_points, block);
    tile.output.out = output.out + column;
    tile.output.bias = output.bias + column;
    tile.output.residual = advance(output.residual, column);
    tile.columns = std::min(kPanelColumns, columns_ - column);
    kernel(tile, 0, rows);
    output.activation->in_place(tile.output.out, rows, tile.columns, columns_);
  }
}

}  // namespace tenon::TENON_ISA
