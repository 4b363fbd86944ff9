// A linear layer on a pre-packed weight: out = activation(x * weight^T + bias + residual).
//
// Layout: packed_weight.h describes the weight, whose packed form depends on neither the number of
// rows nor the number of threads. The rows of x are read in place.
//
// Blocking: a block of rows of x stays in the L2 cache while each panel of a depth block is
// multiplied by it, with the micro-kernel of gemm_tiles.h. The next panel is prefetched meanwhile.
// An `InPlaceActivation` is applied to each panel's output while that is still in the cache. A
// panel of 16-bit weights is first widened into a buffer. Up to `kTileRows` rows use the
// micro-kernel of gemm_few_rows.h instead.
#include "backends/native/vector/gemm_packed.h"

#include "backends/native/vector/blocking.h"
#include "backends/native/vector/gemm_few_rows.h"
#include "backends/native/vector/gemm_packing.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int64_t kDepthBlock = kIsa == Isa::avx512 ? 384 : 768;
// The minimum number of vector multiplications that is worth a thread.
constexpr int64_t kMinCostPerThread = 8192;

bool are_bfloat16(const float* x, int64_t count) {
  constexpr int64_t kBlockSize = 1024;
  uint32_t bits = 0;
  for (int64_t i = 0; i < count && !(bits & 0xffff); i += kBlockSize) {
    for (int64_t j = i; j < std::min(count, i + kBlockSize); ++j) {
      bits |= std::bit_cast<uint32_t>(x[j]);
    }
  }
  return !(bits & 0xffff);
}

void narrow_panel(const float* from, int64_t depth, uint16_t* to) {
  constexpr int64_t kHalf = kPanelWidth<float> / 2;
  const auto* bits = reinterpret_cast<const uint32_t*>(from);
  for (int64_t k = 0; k < depth; ++k, bits += 2 * kHalf, to += 2 * kHalf) {
    for (int64_t j = 0; j < kHalf; j += kLanes<float>) {
      store(to + 2 * j, load(bits + j) >> 16 | (load(bits + kHalf + j) & 0xffff0000));
    }
  }
}

// Returns a panel whose elements are T. If they are stored in 16 bits, that is `buffer`.
template <class T, class Stored>
const T* widen_panel(const Stored* panel, int64_t depth, T* buffer) {
  if constexpr (std::is_same_v<T, Stored>) {
    return panel;
  } else {
    for (int64_t i = 0; i < depth * kPanelWidth<T>; i += kPanelWidth<T>) {
      const auto row = load_panel_row<T>(panel + i);
      for (int j = 0; j < kTileVectors; ++j) store(buffer + i + j * kLanes<T>, row[j]);
    }
    return buffer;
  }
}

}  // namespace

template <class T>
bool PackedGemm<T>::is_worthwhile(const Signature& s) {
  const Layout& x = s.inputs[0];
  // A layer whose number of rows varies will have its weight packed for another call anyway.
  const bool has_many_rows = x.shape[0] > 4 || s.last_dynamic_axis == 0;
  return has_many_rows && x.strides[1] == 1 && can_pack(s.inputs[1]);
}

template <class T>
bool PackedGemm<T>::can_pack(const Layout& weight) {
  return weight.shape[0] >= kLanes<T> && weight.numel() >= 1024 &&
         (sizeof(T) == 8 || weight.shape[1] <= kMaxFloatReductionSize);
}

template <class T>
PackedGemm<T>::PackedGemm(const Signature& s)
    : rows_(s.inputs[0].shape[0]),
      columns_(s.inputs[1].shape[0]),
      depth_(s.inputs[1].shape[1]),
      panels_(ceil_div(columns_, kPanelWidth<T>)),
      depth_block_(balanced_block_size(depth_, kDepthBlock, kLanes<T>)),
      row_block_(
          balanced_block_size(rows_, row_block_bytes() / sizeof(T) / depth_block_, kTileRows)),
      header_{depth_, depth_block_, panels_, kPanelWidth<T>},
      x_(s.inputs[0]),
      weight_(s.inputs[1]),
      form_(weight_, "native", {}, panels_ * kPanelWidth<T> * depth_ * sizeof(T)),
      activation_(s),
      in_place_activation_(s),
      is_weight_packed_(s.has_packed_weight),
      threads_(s.threads) {}

template <class T>
template <class Stored>
void PackedGemm<T>::pack_weight(const T* weight, Stored* to) const {
  constexpr bool kNarrows = !std::is_same_v<T, Stored>;
  const int64_t grain = ceil_div(kGrainSize, depth_ * kPanelWidth<T>);
  parallel_for(threads_, panels_, grain, [&](int64_t panel, int64_t end, int) {
    std::vector<T> buffer(kNarrows ? depth_block_ * kPanelWidth<T> : 0);
    for (; panel < end; ++panel) {
      const int64_t column = panel * kPanelWidth<T>;
      for (int64_t k = 0; k < depth_; k += depth_block_) {
        const int64_t depth = std::min(depth_block_, depth_ - k);
        const auto pack_panel = [&](T* packed) {
          pack_matrix(weight + column * weight_.strides[0] + k * weight_.strides[1],
                      {depth, weight_.strides[1]},
                      {std::min(kPanelWidth<T>, columns_ - column), weight_.strides[0]}, packed,
                      kPanelWidth<T>);
        };
        if constexpr (kNarrows) {
          pack_panel(buffer.data());
          narrow_panel(buffer.data(), depth, to + header_.panel_offset(k, panel));
        } else {
          pack_panel(to + header_.panel_offset(k, panel));
        }
      }
    }
  });
}

template <class T>
std::shared_ptr<Storage> PackedGemm<T>::pack_for_model(const Layout& layout, const T* weight,
                                                       int threads) {
  const Layout row = Layout::row_major(layout.dtype, {1, layout.shape[1]});
  const PackedGemm gemm({.op = "linear", .inputs = {row, layout}, .threads = threads});
  const auto pack_as = [&]<class Stored>(Stored) {
    const int64_t bytes = gemm.form_.bytes / sizeof(T) * sizeof(Stored);
    const auto packed = std::make_shared<Storage>(sizeof(PackedWeightHeader) + bytes);
    auto* header = new (packed->data()) PackedWeightHeader(gemm.header_);
    header->is_bfloat16 = !std::is_same_v<T, Stored>;
    gemm.pack_weight(weight, reinterpret_cast<Stored*>(header + 1));
    return packed;
  };
  if constexpr (std::is_same_v<T, float>) {
    if (are_bfloat16(weight, layout.numel())) return pack_as(uint16_t{});
  }
  return pack_as(T{});
}

template <class T>
int64_t PackedGemm<T>::scratch_bytes() const {
  // An eager weight is packed into the scratch if the cache does not keep it. A model's weight may
  // need a widened panel for each thread.
  if (!is_weight_packed_) return form_.bytes;
  return rows_ > kTileRows ? threads_ * depth_block_ * kPanelWidth<T> * sizeof(T) : 0;
}

template <class T>
template <class Stored>
void PackedGemm<T>::multiply(const GemmOperands<T>& operands, const Stored* weight, int64_t row,
                             int64_t first_panel, int64_t end, T* buffer) const {
  const int64_t rows = std::min(row_block_, rows_ - row);
  const int64_t max_step = panels_per_step(rows_);
  PanelTile<T> tile{.left_rows = {x_.strides[0]},
                    .out_rows = {columns_},
                    .prefetch_depth = {kPanelWidth<T> * sizeof(Stored) / sizeof(T)}};
  for (int64_t k = 0; k < depth_; k += depth_block_) {
    const bool is_last = k + depth_block_ >= depth_;
    const T* addend = k > 0 ? operands.out : operands.residual;
    tile.left = operands.left + tile.left_rows[row] + k;
    tile.depth = std::min(depth_block_, depth_ - k);
    if (is_last) tile.activation = activation_;
    for (int64_t panel = first_panel, step; panel < end; panel += step) {
      step = panel + max_step <= end ? max_step : 1;
      const int64_t column = panel * kPanelWidth<T>;
      const int64_t out_offset = row * columns_ + column;
      const Stored* right = weight + header_.panel_offset(k, panel);
      tile.columns = std::min(step * kPanelWidth<T>, columns_ - column);
      tile.bias = operands.bias && k == 0 ? operands.bias + column : nullptr;
      tile.addend = addend ? addend + out_offset : nullptr;
      tile.out = operands.out + out_offset;
      if (rows_ <= kTileRows) {
        multiply_few_rows(tile, right, rows);
      } else {
        const int64_t next =
            panel + 1 < end ? header_.panel_offset(k, panel + 1)
                            : header_.panel_offset(is_last ? 0 : k + depth_block_, first_panel);
        tile.right = widen_panel(right, tile.depth, buffer);
        tile.prefetch = reinterpret_cast<const T*>(weight + next);
        multiply_panel(tile, rows);
      }
      if (is_last) in_place_activation_(tile.out, rows, tile.columns, columns_);
    }
  }
}

template <class T>
void PackedGemm<T>::operator()(const KernelArgs& a, std::byte* scratch) const {
  const GemmOperands<T> operands = GemmOperands<T>::from_arguments(a);
  T* const buffers = reinterpret_cast<T*>(scratch);
  if (!is_weight_packed_) {
    const auto pack = [&](std::byte* to, WeightTraits&) {
      pack_weight(a.input<T>(1), reinterpret_cast<T*>(to));
    };
    const PackedWeight packed = get_packed_weight(a.inputs[1], form_, scratch, pack);
    return run(operands, reinterpret_cast<const T*>(packed.data), buffers);
  }
  const PackedWeightHeader& header = PackedWeightHeader::of(a.input(1));
  if constexpr (std::is_same_v<T, float>) {
    if (header.is_bfloat16) return run(operands, header.elements<uint16_t>(), buffers);
  }
  run(operands, header.elements<T>(), buffers);
}

template <class T>
template <class Stored>
void PackedGemm<T>::run(const GemmOperands<T>& operands, const Stored* weight, T* buffers) const {
  // A task is one panel for one block of rows. If there are few rows, the threads therefore divide
  // the weight.
  const int64_t tasks = ceil_div(rows_, row_block_) * panels_;
  const int64_t grain = ceil_div(kMinCostPerThread, row_block_ * depth_ * kTileVectors);
  parallel_for(threads_, tasks, grain, [&](int64_t task, int64_t end, int worker) {
    T* const buffer = buffers + worker * depth_block_ * kPanelWidth<T>;
    while (task < end) {
      const int64_t first = task % panels_;
      const int64_t count = std::min(panels_ - first, end - task);
      multiply(operands, weight, task / panels_ * row_block_, first, first + count, buffer);
      task += count;
    }
  });
}

template class PackedGemm<float>;
template class PackedGemm<double>;

}  // namespace tenon::TENON_ISA
