// A linear layer on a pre-packed weight: out = activation(x * weight^T + bias + residual).
//
// Layout: the weight is packed as (depth block, panel, k, column), where a panel is `kPanelWidth`
// output columns. It depends on neither the number of rows nor the number of threads. The rows of x
// are read in place.
//
// Blocking: a block of rows of x stays in the L2 cache while each panel of a depth block is
// multiplied by it, with the micro-kernel of gemm_tiles.h. The next panel is prefetched meanwhile.
// An `InPlaceActivation` is applied to each panel's output while that is still in the cache.
#include "backends/native/vector/gemm_packed.h"

#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/gemm_tiles.h"

namespace tenon::TENON_ISA {
namespace {

// The L2 cache holds a block of rows of this size, the current panel, and the next panel.
constexpr int64_t kRowBlockBytes = (kIsa == Isa::avx512 ? 384 : 208) << 10;
constexpr int64_t kDepthBlock = kIsa == Isa::avx512 ? 384 : 768;
// The maximum depth that is accumulated in float.
constexpr int64_t kMaxFloatReductionSize = 1 << 14;
// The minimum number of vector multiplications that is worth a thread.
constexpr int64_t kMinCostPerThread = 8192;

}  // namespace

template <class T>
bool PackedGemm<T>::is_worthwhile(const Signature& s) {
  const Layout& x = s.inputs[0];
  return x.shape[0] > 4 && x.strides[1] == 1 && can_pack(s.inputs[1]);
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
      row_block_(balanced_block_size(rows_, kRowBlockBytes / sizeof(T) / depth_block_, kTileRows)),
      x_(s.inputs[0]),
      weight_(s.inputs[1]),
      form_(weight_, "native", {}, panels_ * kPanelWidth<T> * depth_ * sizeof(T)),
      activation_(s),
      in_place_activation_(s),
      is_weight_packed_(s.has_packed_weight),
      threads_(s.threads) {}

template <class T>
int64_t PackedGemm<T>::panel_offset(int64_t k, int64_t panel) const {
  return (k * panels_ + panel * std::min(depth_block_, depth_ - k)) * kPanelWidth<T>;
}

template <class T>
void PackedGemm<T>::pack_weight(const T* weight, T* to) const {
  const int64_t grain = ceil_div(kGrainSize, depth_ * kPanelWidth<T>);
  parallel_for(threads_, panels_, grain, [&](int64_t panel, int64_t end, int) {
    for (; panel < end; ++panel) {
      const int64_t column = panel * kPanelWidth<T>;
      for (int64_t k = 0; k < depth_; k += depth_block_) {
        pack_matrix(weight + column * weight_.strides[0] + k * weight_.strides[1],
                    {std::min(depth_block_, depth_ - k), weight_.strides[1]},
                    {std::min(kPanelWidth<T>, columns_ - column), weight_.strides[0]},
                    to + panel_offset(k, panel), kPanelWidth<T>);
      }
    }
  });
}

template <class T>
void PackedGemm<T>::multiply(const GemmOperands<T>& operands, int64_t row, int64_t first_panel,
                             int64_t end) const {
  const int64_t rows = std::min(row_block_, rows_ - row);
  PanelTile<T> tile{
      .left_rows = {x_.strides[0]}, .out_rows = {columns_}, .prefetch_depth = {kPanelWidth<T>}};
  for (int64_t k = 0; k < depth_; k += depth_block_) {
    const bool is_last = k + depth_block_ >= depth_;
    const T* addend = k > 0 ? operands.out : operands.residual;
    tile.left = operands.left + tile.left_rows[row] + k;
    tile.depth = std::min(depth_block_, depth_ - k);
    if (is_last) tile.activation = activation_;
    for (int64_t panel = first_panel; panel < end; ++panel) {
      const int64_t column = panel * kPanelWidth<T>;
      const int64_t out_offset = row * columns_ + column;
      tile.right = operands.right + panel_offset(k, panel);
      tile.prefetch = operands.right +
                      (panel + 1 < end ? panel_offset(k, panel + 1)
                                       : panel_offset(is_last ? 0 : k + depth_block_, first_panel));
      tile.columns = std::min(kPanelWidth<T>, columns_ - column);
      tile.bias = operands.bias && k == 0 ? operands.bias + column : nullptr;
      tile.addend = addend ? addend + out_offset : nullptr;
      tile.out = operands.out + out_offset;
      multiply_panel(tile, rows);
      if (is_last) in_place_activation_(tile.out, rows, tile.columns, columns_);
    }
  }
}

template <class T>
void PackedGemm<T>::operator()(const KernelArgs& a, std::byte* buffer) const {
  GemmOperands<T> operands = GemmOperands<T>::from_arguments(a);
  const auto pack = [&](std::byte* to, WeightTraits&) {
    pack_weight(a.input<T>(1), reinterpret_cast<T*>(to));
  };
  const PackedWeight packed = is_weight_packed_
                                  ? PackedWeight{a.input(1)}
                                  : get_packed_weight(a.inputs[1], form_, buffer, pack);
  operands.right = reinterpret_cast<const T*>(packed.data);

  // A task is one panel for one block of rows. If there are few rows, the threads therefore divide
  // the weight.
  const int64_t tasks = ceil_div(rows_, row_block_) * panels_;
  const int64_t grain = ceil_div(kMinCostPerThread, row_block_ * depth_ * kTileVectors);
  parallel_for(threads_, tasks, grain, [&](int64_t task, int64_t end, int) {
    while (task < end) {
      const int64_t first = task % panels_;
      const int64_t count = std::min(panels_ - first, end - task);
      multiply(operands, task / panels_ * row_block_, first, first + count);
      task += count;
    }
  });
}

template class PackedGemm<float>;
template class PackedGemm<double>;

}  // namespace tenon::TENON_ISA
