// A cache-blocked GEMM in the style of BLIS: out = activation(left * right + bias + residual).
//
// Layout: the operands are reached through tables of offsets (contraction.h), so they may have any
// strides. An operand is packed into contiguous panels only if it is reused enough to be worth the
// copy.
//
// Blocking, from the outermost loop to the innermost:
//
// - A block of columns, so that the block of `right` fits in the L2 cache.
// - A block of up to `kDepthBlock` along the depth. Later blocks add to the output.
// - A block of `kRowBlock` rows, which is the unit in which `left` is packed.
// - A tile of up to 6 rows by one panel of columns, which the micro-kernel in gemm_tiles.h holds in
//   registers.
//
// Threads: a cost model splits the rows, the columns and the depth into tasks. A GEMM with very few
// rows or columns and a contiguous depth uses dot products instead of tiles.
#include "backends/native/vector/gemm.h"

#include "backends/native/vector/blocking.h"
#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/gemm_tiles.h"
#include "base/caches.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int64_t kRowBlock = 48;
constexpr int64_t kDepthBlock = 320;
// The minimum work that is worth a thread. Costs are counted in vector multiplications.
constexpr int64_t kMinCostPerThread = 8192;

constexpr auto kConsecutive = strided_offsets<kRowBlock>(1);

// The offsets of a range of a loop nest. They are recomputed only when another range is requested.
template <int64_t Capacity>
class OffsetTable {
 public:
  Offsets operator()(const LoopNest& nest, GemmOperand operand, int64_t first, int64_t count) {
    if (first != first_ || count != count_) nest.list_offsets(operand, first, count, offsets_);
    first_ = first;
    count_ = count;
    return {offsets_, static_cast<size_t>(count)};
  }

 private:
  int64_t first_ = 0;
  int64_t count_ = 0, offsets_[Capacity];
};

template <class T>
const T* offset_or_null(const T* optional, int64_t offset) {
  return optional ? optional + offset : nullptr;
}

}  // namespace

template <class T>
class Gemm<T>::Worker {
 public:
  Worker(const Gemm& plan, T* workspace)
      : plan_(plan),
        contraction_(plan.contraction_),
        activation_(plan.splits_depth() ? ClampActivation<T>() : plan.activation_),
        packed_left_(workspace),
        packed_right_(workspace + (plan.packs_left_ ? kRowBlock * plan.depth_block_ : 0)) {}

  void multiply(const GemmOperands<T>& operands, const Subproblem& part) {
    if (plan_.uses_dots_) return multiply_by_dots(operands, part);
    for (int64_t column = part.columns.begin; column < part.columns.end;) {
      const IndexRange columns{column, std::min(column + plan_.column_block_, part.columns.end)};
      int64_t k = part.depth.begin;
      do {
        const IndexRange depth{k, std::min(k + plan_.depth_block_, part.depth.end)};
        GemmOperands<T> block = operands;
        if (k > part.depth.begin) {
          // The output holds the sum so far, bias included.
          block.bias = nullptr;
          block.residual = block.out;
        }
        k = depth.end;
        multiply_block(block, {part.rows, columns, depth},
                       k == part.depth.end ? activation_ : ClampActivation<T>());
      } while (k < part.depth.end);
      column = columns.end;
    }
  }

 private:
  // The packed copy of a panel of `right`, or null if the panel is read in place. A panel that ends
  // in a partial vector is always packed, because the micro-kernel reads full vectors.
  T* packed_panel(int64_t column_offset, int64_t width) const {
    if (plan_.packs_right_) return packed_right_ + column_offset * plan_.depth_block_;
    return width % kLanes<T> ? packed_right_ : nullptr;
  }

  void multiply_block(const GemmOperands<T>& operands, const Subproblem& block,
                      ClampActivation<T> activation) {
    const int64_t depth = block.depth.end - block.depth.begin;
    const int64_t pitch = plan_.panel_width_;
    const auto [first, end] = block.columns;
    const Offsets left_depth = left_depth_(contraction_.depth, kLeft, block.depth.begin, depth);
    const Offsets right_depth = right_depth_(contraction_.depth, kRight, block.depth.begin, depth);
    for (int64_t column = first; column < end; column += pitch) {
      const int64_t width = std::min(pitch, end - column);
      if (T* panel = packed_panel(column - first, width)) {
        pack(operands.right, columns_(contraction_.columns, kRight, column, width), right_depth,
             panel, pitch);
      }
    }

    GemmTile<T> tile;
    tile.left = plan_.packs_left_ ? packed_left_ : operands.left;
    tile.left_depth = plan_.packs_left_ ? plan_.packed_left_depth_.data() : left_depth.data();
    tile.depth = depth;
    tile.activation = activation;
    for (int64_t row = block.rows.begin; row < block.rows.end; row += kRowBlock) {
      const int64_t height = std::min(kRowBlock, block.rows.end - row);
      const Offsets left_rows = left_rows_(contraction_.rows, kLeft, row, height);
      const Offsets out_rows = out_rows_(plan_.target_rows_, kOut, row, height);
      if (plan_.packs_left_) pack(operands.left, left_rows, left_depth, packed_left_, kRowBlock);
      for (int64_t i = 0, rows; i < height; i += rows) {
        // A last tile of one or two rows would leave the FMA units idle, so the last two tiles
        // split their rows evenly.
        const int64_t remaining_rows = height - i;
        rows = remaining_rows <= kTileRows       ? remaining_rows
               : remaining_rows <= kTileRows + 2 ? remaining_rows / 2
                                                 : kTileRows;
        tile.left_rows = plan_.packs_left_ ? &kConsecutive[i] : &left_rows[i];
        tile.out_rows = &out_rows[i];
        for (int64_t column = first; column < end; column += pitch) {
          tile.columns = std::min(pitch, end - column);
          const T* panel = packed_panel(column - first, tile.columns);
          tile.right = panel ? panel : operands.right + column;
          tile.right_depth = panel ? plan_.packed_right_depth_.data() : right_depth.data();
          tile.bias = offset_or_null(operands.bias, column);
          tile.addend = offset_or_null(operands.residual, column);
          tile.out = operands.out + column;
          multiply_tile(tile, rows);
        }
      }
    }
  }

  // Reads the operand with more vectors once, `kDots` vectors at a time, and multiplies them by
  // every vector of the other operand.
  void multiply_by_dots(const GemmOperands<T>& operands, const Subproblem& part) {
    const bool is_tall = plan_.rows_ >= plan_.columns_;
    const IndexRange longer = is_tall ? part.rows : part.columns;
    const IndexRange shorter = is_tall ? part.columns : part.rows;
    const auto vector = [&](bool is_row, int64_t index) {
      return part.depth.begin + (is_row
                                     ? operands.left + contraction_.rows.offset(kLeft, index)
                                     : operands.right + contraction_.columns.offset(kRight, index));
    };
    for (int64_t first = longer.begin; first < longer.end; first += kDots) {
      const int64_t count = std::min<int64_t>(kDots, longer.end - first);
      std::array<const T*, kDots> others;
      for (int64_t i = 0; i < kDots; ++i)
        others[i] = vector(is_tall, first + std::min(i, count - 1));
      for (int64_t j = shorter.begin; j < shorter.end; ++j) {
        const auto sums =
            dot_products(vector(!is_tall, j), others, part.depth.end - part.depth.begin);
        for (int64_t i = 0; i < count; ++i) {
          const int64_t row = is_tall ? first + i : j;
          const int64_t column = is_tall ? j : first + i;
          const int64_t out_offset = plan_.target_rows_.offset(kOut, row) + column;
          const T addend = (operands.bias ? operands.bias[column] : 0) +
                           (operands.residual ? operands.residual[out_offset] : 0);
          operands.out[out_offset] = activation_(static_cast<T>(sums[i] + addend));
        }
      }
    }
  }

  const Gemm& plan_;
  const Contraction& contraction_;
  const ClampActivation<T> activation_;
  T *const packed_left_, *const packed_right_;
  OffsetTable<kDepthBlock> left_depth_, right_depth_;
  OffsetTable<kRowBlock> left_rows_, out_rows_;
  OffsetTable<kPanelWidth<T>> columns_;
};

template <class T>
Gemm<T>::Gemm(Contraction contraction, ClampActivation<T> activation, int threads)
    : contraction_(std::move(contraction)),
      rows_(contraction_.rows.size()),
      columns_(contraction_.columns.size()),
      depth_(contraction_.depth.size()),
      activation_(activation),
      threads_(threads) {
  const double dots_cost = rows_ * columns_ * (1.3 * ceil_div(depth_, kLanes<T>) + 8);
  const double tiles_cost = ceil_div(columns_, kLanes<T>) * (rows_ + 0.7 * kLanes<T>)*(depth_ + 3);
  uses_dots_ = contraction_.depth.is_contiguous(kLeft) &&
               contraction_.depth.is_contiguous(kRight) && std::min(rows_, columns_) <= 8 &&
               dots_cost < tiles_cost;
  choose_parts();
  choose_blocks();
  target_rows_ = splits_depth() ? LoopNest{{rows_, {0, 0, columns_}}} : contraction_.rows;
}

template <class T>
void Gemm<T>::choose_parts() {
  const int64_t batch = contraction_.batch.size();
  // The cost of the multiplications, of reading both operands, and of writing the output.
  const auto task_cost = [&](int64_t row_parts, int64_t column_parts, int64_t depth_parts) {
    const double rows = ceil_div(rows_, row_parts);
    const double depth = ceil_div(depth_, depth_parts);
    const double vectors = ceil_div(ceil_div(columns_, kLanes<T>), column_parts);
    const double columns = std::min<double>(columns_, vectors * kLanes<T>);
    const double multiplications = rows * depth * (uses_dots_ ? columns / kLanes<T> : vectors);
    return multiplications + 4 * depth * (rows + 2 * columns) / kLanes<T> +
           rows * vectors * (depth_parts > 1 ? 24 : 4) + 64;
  };
  const int64_t min_depth_parts =
      std::is_same_v<T, float> ? std::max<int64_t>(ceil_div(depth_, kMaxFloatReductionSize), 1) : 1;
  const auto useful_threads = static_cast<int64_t>(
      std::clamp<double>(batch * task_cost(1, 1, 1) / kMinCostPerThread, 1, threads_));
  double best_cost = std::numeric_limits<double>::infinity();
  for (int64_t r = 1; r <= std::min(useful_threads, rows_); ++r) {
    for (int64_t c = 1; c <= std::min(useful_threads / r, ceil_div(columns_, kLanes<T>)); ++c) {
      for (int64_t split = 1; split <= useful_threads / (r * c); ++split) {
        const int64_t d = round_up(min_depth_parts, split);
        const double cost = ceil_div(batch * r * c * d, useful_threads) * task_cost(r, c, d) +
                            (d > 1 ? kMinCostPerThread / 2 : 0);
        if (cost < best_cost) {
          best_cost = cost;
          row_parts_ = r;
          column_parts_ = c;
          depth_parts_ = d;
        }
      }
    }
  }
  grain_ = std::max<int64_t>(tasks() / useful_threads, 1);
  workers_ = worker_count(threads_, tasks(), grain_);
}

template <class T>
void Gemm<T>::choose_blocks() {
  const int64_t rows = ceil_div(rows_, row_parts_);
  const int64_t depth = ceil_div(depth_, depth_parts_);
  const int64_t columns = ceil_div(ceil_div(columns_, kLanes<T>), column_parts_) * kLanes<T>;
  const GemmLoop &row_loop = contraction_.rows.innermost(),
                 &depth_loop = contraction_.depth.innermost();
  const int64_t right_pitch = std::abs(depth_loop.strides[kRight]) * int64_t{sizeof(T)};

  // Packing pays if the operand is used several times and does not already fit in the L1 cache.
  packs_right_ = !contraction_.columns.is_contiguous(kRight) ||
                 (rows > 2 * kTileRows && (rows > kRowBlock || depth * right_pitch > 16384));
  packs_left_ = row_loop.strides[kLeft] == 1 && row_loop.size >= kLanes<T> &&
                std::abs(depth_loop.strides[kLeft]) * depth * sizeof(T) > 32768 &&
                columns > kLanes<T>;
  // Each long row that is read in place is a stream, and the hardware prefetcher tracks only a few.
  depth_block_ = balanced_block_size(depth, !packs_right_ && right_pitch > 2048 ? 16 : kDepthBlock);
  panel_width_ = balanced_block_size(columns, kPanelWidth<T>, kLanes<T>);
  // A block of the right matrix stays in the L2 cache while all the rows are multiplied by it.
  const int64_t block_bytes = l2_cache_bytes() * 3 / 8;
  column_block_ =
      balanced_block_size(columns, block_bytes / sizeof(T) / depth_block_, panel_width_);

  const int64_t width =
      (packs_left_ ? kRowBlock : 0) + (packs_right_ ? column_block_ : panel_width_);
  worker_workspace_ = uses_dots_ ? 0 : round_up(width * depth_block_, kAlignment);
  for (int64_t k = 0; k < depth_block_; ++k) {
    packed_left_depth_.push_back(k * kRowBlock);
    packed_right_depth_.push_back(k * panel_width_);
  }
}

template <class T>
auto Gemm<T>::part(int64_t index) const -> Subproblem {
  const auto next = [&](int64_t size, int64_t parts, int64_t unit) -> IndexRange {
    if (parts == 1) return {0, size};
    const int64_t units = ceil_div(size, unit);
    const int64_t position = index % parts;
    index /= parts;
    return {units * position / parts * unit, std::min(size, units * (position + 1) / parts * unit)};
  };
  return {next(rows_, row_parts_, 1), next(columns_, column_parts_, kLanes<T>),
          next(depth_, depth_parts_, 1)};
}

template <class T>
void Gemm<T>::operator()(const GemmOperands<T>& operands, T* workspace) const {
  const LoopNest& batch = contraction_.batch;
  T* const partial = workspace + workers_ * worker_workspace_;
  parallel_for(threads_, tasks(), grain_, [&](int64_t task, int64_t end, int index) {
    Worker worker(*this, workspace + index * worker_workspace_);
    while (task < end) {
      const int64_t part_index = task / batch.size();
      const Subproblem ranges = part(part_index);
      for (int64_t item = task % batch.size(); item < batch.size() && task < end; ++item, ++task) {
        GemmOperands<T> item_operands{operands.left + batch.offset(kLeft, item),
                                      operands.right + batch.offset(kRight, item)};
        if (splits_depth()) {
          const int64_t depth_part = part_index / (row_parts_ * column_parts_);
          item_operands.out = partial + depth_part * outputs() + item * rows_ * columns_;
        } else {
          const int64_t out_offset = batch.offset(kOut, item);
          item_operands.out = operands.out + out_offset;
          item_operands.bias = offset_or_null(operands.bias, item * columns_);
          item_operands.residual = offset_or_null(operands.residual, out_offset);
        }
        worker.multiply(item_operands, ranges);
      }
    }
  });
  if (splits_depth()) add_partial_sums(operands, partial);
}

template <class T>
void Gemm<T>::add_partial_sums(const GemmOperands<T>& operands, const T* partial) const {
  using WideVector = Vector<double, kLanes<T>>;
  const int64_t total_rows = contraction_.batch.size() * rows_;
  const int64_t part_size = outputs();
  const int64_t grain = ceil_div(kGrainSize, columns_ * depth_parts_);
  parallel_for(threads_, total_rows, grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t flat_row = begin; flat_row < end; ++flat_row) {
      const int64_t item = flat_row / rows_;
      const int64_t out_offset =
          contraction_.batch.offset(kOut, item) + contraction_.rows.offset(kOut, flat_row % rows_);
      for (int64_t column = 0; column < columns_; column += kLanes<T>) {
        const int64_t count = columns_ - column;
        WideVector total{};
        const auto add = [&](const T* from) {
          total += __builtin_convertvector(load_up_to(from + column, count), WideVector);
        };
        for (int64_t i = 0; i < depth_parts_; ++i)
          add(partial + i * part_size + flat_row * columns_);
        if (operands.bias) add(operands.bias + item * columns_);
        if (operands.residual) add(operands.residual + out_offset);
        const Vector<T> result = activation_(__builtin_convertvector(total, Vector<T>));
        store_up_to(operands.out + out_offset + column, result, count);
      }
    }
  });
}

template class Gemm<float>;
template class Gemm<double>;

}  // namespace tenon::TENON_ISA
