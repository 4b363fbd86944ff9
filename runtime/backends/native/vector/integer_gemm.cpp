// The 8-bit GEMM.
//
// Layout: the weight is packed as int8, in panels of `kPanelColumns` columns. The last panel is
// only as many vectors wide as it needs. A panel holds each column's sum, each column's sum of
// w[2i] * w[2i + 1], a row with the number of its runs (see below), and then the elements as (quad,
// column, 4), where a quad is four steps of depth.
//
// With VNNI, x is uint8 and is read in place if possible. One instruction multiplies a broadcast
// quad of x by a vector of quads of the weight.
//
// Without it, the 8-bit multiplication would saturate, so x is widened to 16 bits. The tile then
// uses Winograd's inner product, which needs half as many multiplications:
//   x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
// The last two terms are summed once for each row and once for each column. If a weight is
// small enough to be cut into long runs, the 8-bit method of integer_runs.h is faster.
//
// Blocking: a block of rows of x stays in the L2 cache while each panel is multiplied by it, over
// the whole depth, and the next panel is prefetched. The sums of a few tiles at a time go through a
// small buffer to the epilogue. Partial sums may wrap around, which leaves the result exact.
#include "backends/native/vector/integer_gemm.h"

#include "backends/native/vector/blocking.h"
#include "backends/native/vector/integer_runs.h"
#include "backends/native/vector/simd_helpers.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int64_t kPanelColumns = IntegerGemm::kPanelColumns;
constexpr int64_t kHeaderRows = 3;
constexpr int64_t kHeaderBytesPerColumn = kHeaderRows * sizeof(int32_t);
// The rows whose sums go to the epilogue together. It is a multiple of both heights of a tile.
constexpr int64_t kStripRows = kIsa == Isa::avx512 ? 24 : 120;
constexpr int64_t kMinBlockRows = 24;
constexpr int64_t kMaxBlockRows = 240;
// For this many rows, widening a panel once is cheaper than widening it in every tile.
constexpr int64_t kMinRowsToWiden = 64;

int64_t bytes_per_column(int64_t depth) { return kHeaderBytesPerColumn + round_up(depth, 4); }

// The value of a uint8 or int8 zero point, after its tensor has been shifted to uint8.
int32_t as_unsigned(uint8_t zero_point, bool is_signed) {
  return is_signed ? zero_point ^ 0x80 : zero_point;
}

// The rows of x as the tiles read them.
struct PreparedRows {
  const uint8_t* data;
  int64_t pitch;
  // For each row: what its sums start from, and the sum of x - x_zero.
  int32_t *initial, *totals;
};

// Calls `body(offset, bytes, is_valid)` for each vector of a row, after shifting it to uint8.
// `is_valid` has 0xff in the bytes that belong to the row. Memory up to `limit` may be read.
template <class Body>
[[gnu::always_inline]] inline void for_each_vector(const uint8_t* row, int64_t depth,
                                                   const uint8_t* limit, Quads flip,
                                                   Quads is_in_tail, const Body& body) {
  int64_t k = 0;
  for (; k + kVectorBytes <= depth; k += kVectorBytes)
    body(k, load_quads(row + k) ^ flip, ~Quads{});
  if (k == depth) return;
  const bool is_readable = limit - row >= k + kVectorBytes;
  const Quads tail = is_readable ? load_quads(row + k) : Quads(load_first(row + k, depth - k));
  body(k, tail ^ flip, is_in_tail);
}

template <bool kInBytes>
PreparedRows prepare_rows(const IntegerRows x, int64_t depth, bool needs_totals,
                          std::byte* workspace) {
  const int64_t plane = plane_bytes(depth);
  const int64_t pitch = kInBytes ? plane : 2 * plane;
  auto* const copy = reinterpret_cast<uint8_t*>(workspace);
  auto* const initial = reinterpret_cast<int32_t*>(copy + x.count * pitch);
  int32_t* const totals = initial + x.count;
  const bool is_in_place = kInBytes && !x.is_signed && depth % 4 == 0;
  const PreparedRows rows{is_in_place ? x.data : copy, is_in_place ? x.pitch : pitch, initial,
                          totals};
  if (is_in_place && !needs_totals) return rows;

  const auto flip = Quads(splat<uint8_t>(x.is_signed ? 0x80 : 0));
  uint8_t tail_mask[kVectorBytes] = {};
  std::fill_n(tail_mask, depth % kVectorBytes, 0xff);
  const Quads is_in_tail = load_quads(tail_mask);
  const uint8_t* limit = x.data + (x.count - 1) * x.pitch + depth;
  Quads zero{};
  for (int64_t i = 0; i < x.count; ++i) {
    if (i == 0 || x.zero_points.step)
      zero = Quads(splat<uint8_t>(as_unsigned(x.zero_points[i], x.is_signed)));
    uint8_t* to = copy + i * pitch;
    Quads products{}, total{};
    for_each_vector(x.data + i * x.pitch, depth, limit, flip, is_in_tail,
                    [&](int64_t k, Quads bytes, Quads is_valid) {
                      bytes = (bytes & is_valid) | (zero & ~is_valid);
                      const Shorts even = even_unsigned(bytes) - even_unsigned(zero);
                      const Shorts odd = odd_unsigned(bytes) - even_unsigned(zero);
                      if (needs_totals) total += dot_pairs(even + odd, splat<int16_t>(1));
                      if constexpr (kInBytes) {
                        store(to + k, bytes);
                      } else {
                        store(to + k, even);
                        store(to + plane + k, odd);
                        products -= dot_pairs(even, odd);
                      }
                    });
    if (!kInBytes) initial[i] = sum_lanes_pairwise(products);
    if (needs_totals) totals[i] = sum_lanes_pairwise(total);
  }
  return rows;
}

// sums[i][j] -= row_factor(i) * column_factors[j]
template <class RowFactor>
void subtract_outer_product(int32_t* sums, int64_t rows, const RowFactor& row_factor,
                            const int32_t* column_factors, int64_t vectors) {
  for (int64_t i = 0; i < rows; ++i, sums += kPanelColumns) {
    const Quads factor = splat<int32_t>(row_factor(i));
    for (int64_t j = 0; j < vectors * kQuadLanes; j += kQuadLanes) {
      store(sums + j, load(sums + j) - factor * load(column_factors + j));
    }
  }
}

// The space for a panel that is cut into runs, which is more than a widened one needs.
int64_t converted_panel_bytes(int64_t depth) { return RunPanel::max_bytes(ceil_div(depth, 4)); }

// Converts `count` vectors of quads for `TileMethod::widened_weight`.
void widen_panel(const std::byte* from, int64_t count, std::byte* to) {
  for (; count > 0; --count, from += kVectorBytes, to += 2 * kVectorBytes) {
    const Quads quads = load_quads(from);
    store(to, even_signed(quads));
    store(to + kVectorBytes, odd_signed(quads));
  }
}

template <TileMethod kMethod>
void multiply_block(const IntegerRows& x, const IntegerWeight& weight, int64_t depth, int64_t first,
                    int64_t end, const IntegerEpilogue& epilogue, std::byte* workspace) {
  constexpr bool kIsCut = kMethod == TileMethod::runs;
  constexpr bool kInBytes = kIsCut || kMethod == TileMethod::vnni;
  // The zero point of a packed column, which is int8.
  const auto weight_zero = [&](int64_t column) {
    return as_unsigned(weight.zero_points[column], weight.is_signed) - 128;
  };
  const auto x_zero = [&](int64_t row) { return as_unsigned(x.zero_points[row], x.is_signed); };
  const int64_t zero_count = weight.zero_points.step ? end - first : 1;
  const uint8_t* zeros = weight.zero_points.from(first).data;
  const uint8_t symmetric = weight.is_signed ? 0 : 128;
  uint8_t differences = 0;
  for (int64_t j = 0; j < zero_count; ++j) differences |= zeros[j] ^ symmetric;
  const bool has_weight_zeros = differences != 0;
  const bool has_row_zeros = kInBytes && x.zero_points.step != 0;
  // The runs' tiles subtract 128 from x themselves.
  const int32_t shared_zero = (has_row_zeros ? 0 : x_zero(0)) - (kIsCut ? 128 : 0);

  const PreparedRows rows =
      prepare_rows<kInBytes>(x, depth, has_weight_zeros, workspace + converted_panel_bytes(depth));
  alignas(kVectorBytes) int32_t sums[kStripRows * kPanelColumns];
  alignas(kVectorBytes) int32_t column_initial[kPanelColumns];
  alignas(kVectorBytes) int32_t weight_zeros[kPanelColumns] = {};
  const int64_t tiles = ceil_div(x.count, (kIsCut ? kRunTileRows : kIntegerTileRows<kInBytes>));
  IntegerTile tile{.pitch = rows.pitch,
                   .quads = ceil_div(depth, 4),
                   .column_initial = column_initial,
                   .prefetch_step = ceil_div(4 * kPanelColumns, tiles)};
  RunPanel runs(workspace, tile.quads);
  for (int64_t column = first; column < end; column += kPanelColumns) {
    const int64_t columns = std::min(kPanelColumns, end - column);
    const int64_t vectors = ceil_div(columns, kQuadLanes);
    const int64_t width = vectors * kQuadLanes;
    const std::byte* panel = weight.packed + column * bytes_per_column(depth);
    const auto* column_sums = reinterpret_cast<const int32_t*>(panel);
    for (int64_t j = 0; j < width; j += kQuadLanes) {
      const Quads term =
          kInBytes ? load(column_sums + j) * shared_zero : load(column_sums + width + j);
      store(column_initial + j, -term);
    }
    for (int64_t j = 0; has_weight_zeros && j < columns; ++j) {
      weight_zeros[j] = weight_zero(column + j);
    }
    tile.weight = panel + width * kHeaderBytesPerColumn;
    if constexpr (kMethod == TileMethod::widened_weight) {
      widen_panel(tile.weight, tile.quads * vectors, workspace);
      tile.weight = workspace;
    } else if constexpr (kIsCut) {
      runs.count = cut_panel<true>(tile.weight, tile.quads, vectors, &runs);
    }
    tile.prefetch = panel + width * bytes_per_column(depth);
    tile.x = rows.data;
    tile.row_initial = rows.initial;
    for (int64_t row = 0; row < x.count; row += kStripRows) {
      const int64_t count = std::min(kStripRows, x.count - row);
      tile.sums = sums;
      if constexpr (kIsCut) {
        multiply_run_strip(tile, runs, count, vectors);
      } else {
        multiply_strip<kMethod>(tile, count, vectors);
      }
      if (has_row_zeros) {
        const auto zero = [&](int64_t i) { return x_zero(row + i); };
        subtract_outer_product(sums, count, zero, column_sums, vectors);
      }
      if (has_weight_zeros) {
        const auto total = [&](int64_t i) { return rows.totals[row + i]; };
        subtract_outer_product(sums, count, total, weight_zeros, vectors);
      }
      epilogue(sums, row, count, column, columns);
    }
  }
}

bool can_use_runs() { return kIsa != Isa::baseline && !has_vnni(); }

// Fills in the header of a panel from its elements.
void write_panel_header(std::byte* panel, int64_t width, int64_t quads) {
  auto* header = reinterpret_cast<int32_t*>(panel);
  for (int64_t j = 0; j < width; j += kQuadLanes) {
    Quads sums{}, products{};
    for (int64_t quad = 0; quad < quads; ++quad) {
      const Quads w = load(header + (kHeaderRows + quad) * width + j);
      sums += dot_pairs(even_signed(w) + odd_signed(w), splat<int16_t>(1));
      products += dot_pairs(even_signed(w), odd_signed(w));
    }
    store(header + j, sums);
    store(header + width + j, products);
  }
  const std::byte* elements = panel + width * kHeaderBytesPerColumn;
  const int64_t runs =
      can_use_runs() ? cut_panel<false>(elements, quads, width / kQuadLanes, nullptr) : 0;
  std::fill_n(header + 2 * width, width, runs);
}

// Whether the columns [first, end) have runs that are long enough to beat Winograd's method.
bool are_runs_faster(const std::byte* packed, int64_t depth, int64_t rows, int64_t first,
                     int64_t end) {
  // Relative to one quad of a run for one row: the end of a run costs 1, and the following two
  // are the costs of cutting a quad, and of a quad and a row by Winograd's method.
  constexpr double kCutCost = 3;
  constexpr double kWinogradCost = 1.42;
  if (!can_use_runs() || rows + kCutCost >= kWinogradCost * rows) return false;
  int64_t quads = 0, runs = 0;
  for (int64_t column = first; column < end; column += kPanelColumns) {
    const int64_t width = round_up(std::min(kPanelColumns, end - column), kQuadLanes);
    quads += ceil_div(depth, 4);
    runs += reinterpret_cast<const int32_t*>(packed + column * bytes_per_column(depth))[2 * width];
  }
  return (quads + runs) * (rows + kCutCost) < kWinogradCost * quads * rows;
}

}  // namespace

IntegerGemm::IntegerGemm(int64_t columns, int64_t depth) : columns_(columns), depth_(depth) {}

int64_t IntegerGemm::packed_bytes() const {
  return round_up(columns_, kQuadLanes) * bytes_per_column(depth_);
}

void IntegerGemm::pack(const uint8_t* weight, int64_t column_stride, int64_t depth_stride,
                       bool is_signed, std::byte* packed, int64_t first, int64_t end) const {
  const uint8_t flip = is_signed ? 0 : 0x80;
  const int64_t depth = depth_;
  for (int64_t column = first; column < end; column += kPanelColumns) {
    const int64_t columns = std::min(kPanelColumns, columns_ - column);
    const int64_t width = round_up(columns, kQuadLanes);
    std::byte* panel = packed + column * bytes_per_column(depth);
    auto* quads = reinterpret_cast<uint8_t*>(panel + width * kHeaderBytesPerColumn);
    for (int64_t k = 0; k < depth; k += 4, quads += 4 * width) {
      const uint8_t* from = weight + column * column_stride + k * depth_stride;
      const auto copy = [&](auto count) {
        for (int64_t j = 0; j < columns; ++j) {
          for (int64_t i = 0; i < count; ++i) {
            quads[4 * j + i] = from[j * column_stride + i * depth_stride] ^ flip;
          }
        }
      };
      if (columns < width || k + 4 > depth) {
        std::fill_n(quads, 4 * width, 0);
        copy(std::min<int64_t>(4, depth - k));
      } else {
        copy(std::integral_constant<int64_t, 4>());
      }
    }
    write_panel_header(panel, width, ceil_div(depth, 4));
  }
}

int64_t IntegerGemm::block_rows(int64_t rows) const {
  // Without VNNI, tiles have four or six rows.
  const int64_t unit = has_vnni() ? kIntegerTileRows<true> : 12;
  const int64_t row_bytes = plane_bytes(depth_) * (has_vnni() ? 1 : 2);
  const int64_t limit = std::clamp(row_block_bytes() / row_bytes, kMinBlockRows, kMaxBlockRows);
  return std::min(rows, balanced_block_size(rows, limit, unit));
}

int64_t IntegerGemm::workspace_bytes(int64_t block_rows) const {
  return converted_panel_bytes(depth_) +
         block_rows * (2 * plane_bytes(depth_) + 2 * sizeof(int32_t));
}

int64_t IntegerGemm::grain(int64_t block_rows) const {
  // A few rows cost as much as a tile, since they wait for the weight. The epilogue costs about as
  // much as 32 steps of depth.
  constexpr int64_t kMinProductsPerThread = 16'384 * kQuadLanes;
  const int64_t products = std::max<int64_t>(block_rows, 4) * (depth_ + 32) * kPanelColumns;
  return ceil_div(kMinProductsPerThread, products);
}

void IntegerGemm::multiply(const IntegerRows& x, const IntegerWeight& weight, int64_t first,
                           int64_t end, const IntegerEpilogue& epilogue,
                           std::byte* workspace) const {
  end = std::min(end, columns_);
  const auto multiply = [&] {
    if (has_vnni()) return multiply_block<TileMethod::vnni>;
    if (are_runs_faster(weight.packed, depth_, x.count, first, end)) {
      return multiply_block<TileMethod::runs>;
    }
    return x.count < kMinRowsToWiden ? multiply_block<TileMethod::byte_weight>
                                     : multiply_block<TileMethod::widened_weight>;
  }();
  multiply(x, weight, depth_, first, end, epilogue, workspace);
}

}  // namespace tenon::TENON_ISA
