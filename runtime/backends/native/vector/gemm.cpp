#include "backends/native/vector/gemm.h"

#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/gemm_tiles.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int64_t kRowBlock = 48;
constexpr int64_t kDepthBlock = 320;
// A block of the right matrix stays in the second-level cache while the rows pass.
constexpr int64_t kRightBlockBytes = (kIsa == Isa::avx512 ? 384 : 192) << 10;
// The longest sum that is carried in float. It is added up block by block.
constexpr int64_t kLongestFloatSum = 1 << 14;
// Costs count vector multiplications. Less than this is not worth a thread.
constexpr int64_t kThreadCost = 8192;

constexpr auto kConsecutive = spaced<kRowBlock>(1);

// The offsets of a stretch of a nest, kept while the same stretch is asked for.
template <int64_t Capacity>
class OffsetTable {
 public:
  Offsets operator()(const LoopNest& nest, Side side, int64_t first, int64_t count) {
    if (first != first_ || count != count_) nest.list_offsets(side, first, count, offsets_);
    first_ = first, count_ = count;
    return {offsets_, static_cast<size_t>(count)};
  }

 private:
  int64_t first_ = 0, count_ = 0, offsets_[Capacity];
};

template <class T>
const T* advanced(const T* optional, int64_t offset) {
  return optional ? optional + offset : nullptr;
}

}  // namespace

template <class T>
class Gemm<T>::Worker {
 public:
  Worker(const Gemm& plan, T* space)
      : plan_(plan),
        shape_(plan.shape_),
        activation_(plan.splits_depth() ? Activation<T>() : plan.activation_),
        packed_left_(space),
        packed_right_(space + (plan.packs_left_ ? kRowBlock * plan.depth_block_ : 0)) {}

  void multiply(const Factors<T>& factors, const Part& part) {
    if (plan_.uses_dots_) return multiply_by_dots(factors, part);
    for (int64_t column = part.columns.begin; column < part.columns.end;) {
      const Range columns{column, std::min(column + plan_.column_block_, part.columns.end)};
      int64_t k = part.depth.begin;
      do {
        const Range depth{k, std::min(k + plan_.depth_block_, part.depth.end)};
        Factors<T> block = factors;
        if (k > part.depth.begin) block.bias = nullptr, block.residual = block.out;
        k = depth.end;
        multiply_block(block, {part.rows, columns, depth},
                       k == part.depth.end ? activation_ : Activation<T>());
      } while (k < part.depth.end);
      column = columns.end;
    }
  }

 private:
  // Unless all are, only a panel that ends in part of a vector is packed.
  T* packed_panel(int64_t place, int64_t width) const {
    if (plan_.packs_right_) return packed_right_ + place * plan_.depth_block_;
    return width % kLanes<T> ? packed_right_ : nullptr;
  }

  void multiply_block(const Factors<T>& f, const Part& block, Activation<T> activation) {
    const int64_t depth = block.depth.end - block.depth.begin, pitch = plan_.panel_width_;
    const auto [first, end] = block.columns;
    const Offsets left_depth = left_depth_(shape_.depth, kLeft, block.depth.begin, depth);
    const Offsets right_depth = right_depth_(shape_.depth, kRight, block.depth.begin, depth);
    for (int64_t column = first; column < end; column += pitch) {
      const int64_t width = std::min(pitch, end - column);
      if (T* panel = packed_panel(column - first, width)) {
        pack(f.right, columns_(shape_.columns, kRight, column, width), right_depth, panel, pitch);
      }
    }

    Tile<T> tile;
    tile.left = plan_.packs_left_ ? packed_left_ : f.left;
    tile.left_depth = plan_.packs_left_ ? plan_.packed_left_depth_.data() : left_depth.data();
    tile.depth = depth;
    tile.activation = activation;
    for (int64_t row = block.rows.begin; row < block.rows.end; row += kRowBlock) {
      const int64_t height = std::min(kRowBlock, block.rows.end - row);
      const Offsets left_rows = left_rows_(shape_.rows, kLeft, row, height);
      const Offsets out_rows = out_rows_(plan_.target_rows_, kOut, row, height);
      if (plan_.packs_left_) pack(f.left, left_rows, left_depth, packed_left_, kRowBlock);
      for (int64_t i = 0, rows; i < height; i += rows) {
        // One or two rows left for last would not keep the multipliers busy.
        const int64_t rest = height - i;
        rows = rest <= kTileRows ? rest : rest <= kTileRows + 2 ? rest / 2 : kTileRows;
        tile.left_rows = plan_.packs_left_ ? &kConsecutive[i] : &left_rows[i];
        tile.out_rows = &out_rows[i];
        for (int64_t column = first; column < end; column += pitch) {
          tile.columns = std::min(pitch, end - column);
          const T* panel = packed_panel(column - first, tile.columns);
          tile.right = panel ? panel : f.right + column;
          tile.right_depth = panel ? plan_.packed_right_depth_.data() : right_depth.data();
          tile.bias = advanced(f.bias, column);
          tile.addend = advanced(f.residual, column);
          tile.out = f.out + column;
          multiply_tile(tile, rows);
        }
      }
    }
  }

  // The longer side passes once, a few vectors at a time, over all of the shorter side.
  void multiply_by_dots(const Factors<T>& f, const Part& part) {
    const bool tall = plan_.rows_ >= plan_.columns_;
    const Range longer = tall ? part.rows : part.columns, shorter = tall ? part.columns : part.rows;
    const auto vector = [&](bool is_row, int64_t index) {
      return part.depth.begin + (is_row ? f.left + shape_.rows.offset(kLeft, index)
                                        : f.right + shape_.columns.offset(kRight, index));
    };
    for (int64_t first = longer.begin; first < longer.end; first += kDots) {
      const int64_t count = std::min<int64_t>(kDots, longer.end - first);
      std::array<const T*, kDots> others;
      for (int64_t i = 0; i < kDots; ++i) others[i] = vector(tall, first + std::min(i, count - 1));
      for (int64_t j = shorter.begin; j < shorter.end; ++j) {
        const auto sums = dot_products(vector(!tall, j), others, part.depth.end - part.depth.begin);
        for (int64_t i = 0; i < count; ++i) {
          const int64_t row = tall ? first + i : j, column = tall ? j : first + i;
          const int64_t place = plan_.target_rows_.offset(kOut, row) + column;
          const T addend = (f.bias ? f.bias[column] : 0) + (f.residual ? f.residual[place] : 0);
          f.out[place] = activation_(static_cast<T>(sums[i] + addend));
        }
      }
    }
  }

  const Gemm& plan_;
  const Contraction& shape_;
  const Activation<T> activation_;
  T *const packed_left_, *const packed_right_;
  OffsetTable<kDepthBlock> left_depth_, right_depth_;
  OffsetTable<kRowBlock> left_rows_, out_rows_;
  OffsetTable<kPanelWidth<T>> columns_;
};

template <class T>
Gemm<T>::Gemm(Contraction contraction, Activation<T> activation, int threads)
    : shape_(std::move(contraction)),
      rows_(shape_.rows.size()),
      columns_(shape_.columns.size()),
      depth_(shape_.depth.size()),
      activation_(activation),
      threads_(threads) {
  const double by_dots = rows_ * columns_ * (1.3 * ceil_div(depth_, kLanes<T>) + 8);
  const double by_tiles = ceil_div(columns_, kLanes<T>) * (rows_ + 0.7 * kLanes<T>)*(depth_ + 3);
  uses_dots_ = shape_.depth.is_contiguous(kLeft) && shape_.depth.is_contiguous(kRight) &&
               std::min(rows_, columns_) <= 8 && by_dots < by_tiles;
  choose_parts();
  choose_blocks();
  target_rows_ = splits_depth() ? LoopNest{{rows_, {0, 0, columns_}}} : shape_.rows;
}

template <class T>
void Gemm<T>::choose_parts() {
  const int64_t batch = shape_.batch.size();
  // Multiplying, reading the two factors, and writing.
  const auto task_cost = [&](int64_t row_parts, int64_t column_parts, int64_t depth_parts) {
    const double rows = ceil_div(rows_, row_parts), depth = ceil_div(depth_, depth_parts);
    const double vectors = ceil_div(ceil_div(columns_, kLanes<T>), column_parts);
    const double columns = std::min<double>(columns_, vectors * kLanes<T>);
    const double products = rows * depth * (uses_dots_ ? columns / kLanes<T> : vectors);
    return products + 4 * depth * (rows + 2 * columns) / kLanes<T> +
           rows * vectors * (depth_parts > 1 ? 24 : 4) + 64;
  };
  const int64_t least_depth_parts =
      std::is_same_v<T, float> ? std::max<int64_t>(ceil_div(depth_, kLongestFloatSum), 1) : 1;
  const auto useful = static_cast<int64_t>(
      std::clamp<double>(batch * task_cost(1, 1, 1) / kThreadCost, 1, threads_));
  double best = std::numeric_limits<double>::infinity();
  for (int64_t r = 1; r <= std::min(useful, rows_); ++r) {
    for (int64_t c = 1; c <= std::min(useful / r, ceil_div(columns_, kLanes<T>)); ++c) {
      for (int64_t split = 1; split <= useful / (r * c); ++split) {
        const int64_t d = round_up(least_depth_parts, split);
        const double cost = ceil_div(batch * r * c * d, useful) * task_cost(r, c, d) +
                            (d > 1 ? kThreadCost / 2 : 0);
        if (cost < best) best = cost, row_parts_ = r, column_parts_ = c, depth_parts_ = d;
      }
    }
  }
  grain_ = std::max<int64_t>(tasks() / useful, 1);
  workers_ = worker_count(threads_, tasks(), grain_);
}

template <class T>
void Gemm<T>::choose_blocks() {
  const int64_t rows = ceil_div(rows_, row_parts_), depth = ceil_div(depth_, depth_parts_);
  const int64_t columns = ceil_div(ceil_div(columns_, kLanes<T>), column_parts_) * kLanes<T>;
  const Loop &row_loop = shape_.rows.innermost(), &depth_loop = shape_.depth.innermost();
  const int64_t right_pitch = std::abs(depth_loop.strides[kRight]) * int64_t{sizeof(T)};

  // Packing pays where what is packed is used several times, and is not in the first cache already.
  packs_right_ = !shape_.columns.is_contiguous(kRight) ||
                 (rows > 2 * kTileRows && (rows > kRowBlock || depth * right_pitch > 16384));
  packs_left_ = row_loop.strides[kLeft] == 1 && row_loop.size >= kLanes<T> &&
                std::abs(depth_loop.strides[kLeft]) * depth * sizeof(T) > 32768 &&
                columns > kLanes<T>;
  // Long rows that are read in place are streams, and a prefetcher follows only so many.
  depth_block_ = even_block(depth, !packs_right_ && right_pitch > 2048 ? 16 : kDepthBlock);
  panel_width_ = even_block(columns, kPanelWidth<T>, kLanes<T>);
  column_block_ = even_block(columns, kRightBlockBytes / sizeof(T) / depth_block_, panel_width_);

  const int64_t width =
      (packs_left_ ? kRowBlock : 0) + (packs_right_ ? column_block_ : panel_width_);
  worker_space_ = uses_dots_ ? 0 : round_up(width * depth_block_, kAlignment);
  for (int64_t k = 0; k < depth_block_; ++k) {
    packed_left_depth_.push_back(k * kRowBlock);
    packed_right_depth_.push_back(k * panel_width_);
  }
}

template <class T>
auto Gemm<T>::part(int64_t index) const -> Part {
  const auto next = [&](int64_t size, int64_t parts, int64_t unit) -> Range {
    if (parts == 1) return {0, size};
    const int64_t units = ceil_div(size, unit), place = index % parts;
    index /= parts;
    return {units * place / parts * unit, std::min(size, units * (place + 1) / parts * unit)};
  };
  return {next(rows_, row_parts_, 1), next(columns_, column_parts_, kLanes<T>),
          next(depth_, depth_parts_, 1)};
}

template <class T>
void Gemm<T>::operator()(const Factors<T>& factors, T* workspace) const {
  const LoopNest& batch = shape_.batch;
  T* const partial = workspace + workers_ * worker_space_;
  parallel_for(threads_, tasks(), grain_, [&](int64_t task, int64_t end, int index) {
    Worker worker(*this, workspace + index * worker_space_);
    while (task < end) {
      const int64_t number = task / batch.size();
      const Part ranges = part(number);
      for (int64_t item = task % batch.size(); item < batch.size() && task < end; ++item, ++task) {
        Factors<T> one{factors.left + batch.offset(kLeft, item),
                       factors.right + batch.offset(kRight, item)};
        if (splits_depth()) {
          const int64_t layer = number / (row_parts_ * column_parts_);
          one.out = partial + layer * outputs() + item * rows_ * columns_;
        } else {
          const int64_t place = batch.offset(kOut, item);
          one.out = factors.out + place;
          one.bias = advanced(factors.bias, item * columns_);
          one.residual = advanced(factors.residual, place);
        }
        worker.multiply(one, ranges);
      }
    }
  });
  if (splits_depth()) add_partial_sums(factors, partial);
}

template <class T>
void Gemm<T>::add_partial_sums(const Factors<T>& f, const T* partial) const {
  using Wide = Vector<double, kLanes<T>>;
  const int64_t lines = shape_.batch.size() * rows_, layer_size = outputs();
  const int64_t grain = ceil_div(kGrain, columns_ * depth_parts_);
  parallel_for(threads_, lines, grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t item = line / rows_;
      const int64_t place =
          shape_.batch.offset(kOut, item) + shape_.rows.offset(kOut, line % rows_);
      for (int64_t column = 0; column < columns_; column += kLanes<T>) {
        const int64_t count = columns_ - column;
        Wide total{};
        const auto add = [&](const T* from) {
          total += __builtin_convertvector(load_up_to(from + column, count), Wide);
        };
        for (int64_t i = 0; i < depth_parts_; ++i) add(partial + i * layer_size + line * columns_);
        if (f.bias) add(f.bias + item * columns_);
        if (f.residual) add(f.residual + place);
        const Vector<T> result = activation_(__builtin_convertvector(total, Vector<T>));
        store_up_to(f.out + place + column, result, count);
      }
    }
  });
}

template class Gemm<float>;
template class Gemm<double>;

}  // namespace tenon::TENON_ISA
