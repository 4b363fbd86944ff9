// The schedule of a recurrent layer. Each step multiplies the state by the recurrent weight, with
// the micro-kernel of gemm_tiles.h, and computes the gates while that product is in the L1 cache.
//
// Layout: the hidden units are divided into blocks of at most `kPanelWidth`. The weight is packed
// as (block, gate, k, unit), whatever the batch and the number of threads.
//
// Blocking: a tile is one block for up to `kRowBlock` sequences. Consecutive steps visit the panels
// in opposite orders, so that a step starts with the part of the weight that is still in the cache.
//
// Threads: if the weight fits in the L2 cache, each thread runs all steps of its own sequences, and
// never waits. Otherwise each thread keeps its own blocks of the weight, and all meet at each step.
#include "backends/native/vector/recurrent_plan.h"

#include <numeric>

#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/gemm_tiles.h"
#include "base/caches.h"
#include "kernel/validation.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int64_t kRowBlock = 48;
// Costs are counted in vector multiplications. These are the minimum work that is worth a thread,
// the cost of one gate's activation, and the cost of loading a vector of the weight.
constexpr int64_t kMinCostPerThread = 16384;
constexpr int64_t kActivationCost = 48;
constexpr int64_t kLoadCost = 4;

Cell cell_of(const Signature& s) {
  if (s.op.starts_with("lstm")) return Cell::lstm;
  if (s.op.starts_with("gru")) {
    return s.flag("linear_before_reset") ? Cell::gru_linear_first : Cell::gru_reset_first;
  }
  return s.text("nonlinearity") == "tanh" ? Cell::rnn_tanh : Cell::rnn_relu;
}

}  // namespace

RecurrentShape::RecurrentShape(const Signature& s)
    : cell(cell_of(s)),
      gates(cell == Cell::lstm        ? 4
            : s.op.starts_with("gru") ? 3
                                      : 1),
      states(cell == Cell::lstm ? 2 : 1),
      reverse(s.flag("reverse")) {}

void check_states(const Signature& s, const RecurrentShape& shape, size_t first_input,
                  size_t first_output) {
  const DType dtype = s.inputs[0].dtype;
  for (int i = 0; i < shape.states; ++i) {
    check_tensor("each state", s.inputs[first_input + i], dtype, shape.state_shape());
    check_tensor("each state", s.outputs[first_output + i], dtype, shape.state_shape());
  }
  if (s.inputs.size() > first_input + shape.states) {
    check_tensor("the lengths", s.inputs.back(), DType::i64, {shape.batch});
  }
}

Signature with_recurrent_layouts(const Signature& s) {
  return with_layouts(s, [](const Layout& layout) {
    if (layout.numel() == 0) return layout;
    return Layout::row_major(compute_dtype(layout.dtype), layout.shape);
  });
}

SequenceLengths::SequenceLengths(const KernelArgs& a, size_t index, const RecurrentShape& shape)
    : lengths_(index < a.inputs.size() ? a.input<int64_t>(index) : nullptr) {
  for (int64_t row = 0; lengths_ && row < shape.batch; ++row) {
    if (lengths_[row] >= 0 && lengths_[row] <= shape.steps) continue;
    throw Error(Error::Kind::index, "sequence " + std::to_string(row) + " has the length " +
                                        std::to_string(lengths_[row]) +
                                        ". Pass lengths from 0 to " + std::to_string(shape.steps) +
                                        ", the number of steps in the input.");
  }
}

template <class T>
RecurrentPlan<T>::RecurrentPlan(const RecurrentShape& shape, Pass pass, int threads)
    : shape_(shape),
      pass_(pass),
      vectors_(ceil_div(shape.hidden, kLanes<T>)),
      blocks_(ceil_div(vectors_, kTileVectors)),
      format_(Layout::row_major(sizeof(T) == 4 ? DType::f32 : DType::f64,
                                {shape.width(), shape.hidden}),
              "recurrent", {static_cast<int64_t>(pass)},
              blocks_ * shape.gates * panel_size() * sizeof(T)) {
  const auto block_cost = [&](int64_t rows) {
    const int64_t per_vector = std::max(rows, kLoadCost) * shape.hidden + rows * kActivationCost;
    return per_vector * shape.gates * vectors_ / blocks_;
  };
  splits_batch_ =
      shape.batch > 1 && shape.width() * shape.hidden * int64_t{sizeof(T)} <= l2_cache_bytes() / 2;
  if (splits_batch_) {
    const int64_t cost_per_row = block_cost(kLoadCost) / kLoadCost * blocks_;
    row_parts_ = 1;
    grain_ = ceil_div(kMinCostPerThread, cost_per_row * std::max<int64_t>(shape.steps, 1));
  } else {
    // The sequences are divided too, if the blocks alone cannot be shared equally.
    const int64_t balanced_parts = threads / std::gcd<int64_t>(threads, blocks_);
    row_parts_ = std::max(ceil_div(shape.batch, kRowBlock),
                          std::min(balanced_parts, ceil_div(shape.batch, kTileRows)));
    grain_ = ceil_div(kMinCostPerThread * shape.phases(), block_cost(shape.batch / row_parts_));
  }
  const int64_t tasks = splits_batch_ ? shape.batch : blocks_ * row_parts_;
  threads_ = worker_count(threads, tasks, grain_) > 1 ? threads : 1;
}

template <class T>
int64_t RecurrentPlan<T>::first_unit(int64_t block) const {
  return std::min(shape_.hidden, vectors_ * block / blocks_ * kLanes<T>);
}

template <class T>
int64_t RecurrentPlan<T>::panel_size() const {
  return shape_.hidden * kPanelWidth<T>;
}

template <class T>
PackedWeight RecurrentPlan<T>::pack(const Operand& weight, std::byte* buffer) const {
  const int64_t hidden = shape_.hidden;
  const int64_t unit_stride = pass_ == Pass::forward ? hidden : 1;
  const int64_t depth_stride = pass_ == Pass::forward ? 1 : hidden;
  const int64_t grain = ceil_div(kGrainSize, panel_size());
  return get_packed_weight(weight, format_, buffer, [&](std::byte* to, WeightTraits&) {
    parallel_for(threads_, blocks_ * shape_.gates, grain, [&](int64_t panel, int64_t end, int) {
      for (; panel < end; ++panel) {
        const int64_t block = panel / shape_.gates, gate = panel % shape_.gates;
        const T* square = static_cast<const T*>(weight.data) + gate * hidden * hidden;
        pack_matrix(square + first_unit(block) * unit_stride, {hidden, depth_stride},
                    {first_unit(block + 1) - first_unit(block), unit_stride},
                    reinterpret_cast<T*>(to) + panel * panel_size(), kPanelWidth<T>);
      }
    });
  });
}

template <class T>
void RecurrentPlan<T>::run_tasks(int64_t stage, int64_t first, int64_t end, int64_t first_row,
                                 int64_t end_row, int64_t row_parts,
                                 FunctionRef<int64_t, const StepTile&> body) const {
  const bool ascending = stage / shape_.phases() % 2 == 0;
  const int64_t rows = end_row - first_row;
  for (int64_t i = first; i < end; ++i) {
    const int64_t task = ascending ? i : first + end - 1 - i;
    const int64_t block = task / row_parts, part = task % row_parts;
    body(stage, {first_row + rows * part / row_parts, first_row + rows * (part + 1) / row_parts,
                 block, first_unit(block), first_unit(block + 1) - first_unit(block), ascending});
  }
}

template <class T>
void RecurrentPlan<T>::run(int64_t stages, FunctionRef<int64_t, const StepTile&> body) const {
  if (splits_batch_) {
    return parallel_for(threads_, shape_.batch, grain_, [&](int64_t row, int64_t end_row, int) {
      const int64_t parts = ceil_div(end_row - row, kRowBlock);
      for (int64_t stage = 0; stage < stages; ++stage) {
        run_tasks(stage, 0, blocks_ * parts, row, end_row, parts, body);
      }
    });
  }
  for (int64_t stage = 0; stage < stages; ++stage) {
    parallel_for(threads_, blocks_ * row_parts_, grain_, [&](int64_t first, int64_t end, int) {
      run_tasks(stage, first, end, 0, shape_.batch, row_parts_, body);
    });
  }
}

template <class T>
void RecurrentPlan<T>::multiply(const PackedWeight& weight, const StepTile& tile, int gate,
                                StepMatrix<const T> left, StepMatrix<T> out, bool accumulate,
                                const T* bias) const {
  if (tile.first_row == tile.end_row) return;
  const T* panels = reinterpret_cast<const T*>(weight.data);
  const int64_t panel = tile.block * shape_.gates + gate;
  const int64_t next_panel =
      std::clamp<int64_t>(panel + (tile.ascending ? 1 : -1), 0, blocks_ * shape_.gates - 1);
  T* const target = out.row(tile.first_row) + tile.first_unit;
  const PanelTile<T> operands{.left = left.row(tile.first_row),
                              .right = panels + panel * panel_size(),
                              .bias = bias ? bias + tile.first_unit : nullptr,
                              .addend = accumulate ? target : nullptr,
                              .out = target,
                              .left_rows = {left.pitch},
                              .out_rows = {out.pitch},
                              .depth = shape_.hidden,
                              .columns = tile.units,
                              .prefetch = panels + next_panel * panel_size(),
                              .prefetch_depth = {kPanelWidth<T>}};
  multiply_panel(operands, tile.end_row - tile.first_row);
}

template class RecurrentPlan<float>;
template class RecurrentPlan<double>;

}  // namespace tenon::TENON_ISA
