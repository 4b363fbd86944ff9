// Copies between any two layouts and dtypes.
//
// Axes are merged where possible. The innermost axis of the output and one other axis then form 2-d
// blocks of at most `kBlockElements`, which fit in the L1 cache. The other axis is the one along
// which the input is contiguous, if there is one, so that a transpose reads and writes whole cache
// lines. Threads divide the blocks.
#include <algorithm>
#include <optional>

#include "backends/native/tiling.h"
#include "backends/native/vector/block_move.h"
#include "backends/native/vector/cast.h"
#include "backends/native/vector/simd.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int kTo = 0, kFrom = 1;
constexpr int64_t kBlockElements = 2048;
// The side of the largest square that is transposed in registers.
constexpr int64_t kSquareSide = 16;

// Copies one block. A dtype conversion needs contiguous elements, so a strided block is gathered
// into a buffer on the stack, or scattered from one.
class BlockCopy {
 public:
  BlockCopy(DType from, DType to, const BlockMove::Extents& largest)
      : from_size_(item_size(from)), to_size_(item_size(to)) {
    const auto& [rows, columns, from_strides, to_strides] = largest;
    if (from == to) {
      gather_.emplace(from_size_, largest);
      return;
    }
    cast_ = find_cast(from, to);
    const BlockStrides packed{columns, 1};
    const auto is_packed = [&](BlockStrides strides) {
      return strides.column == 1 && (largest.rows == 1 || strides.row == packed.row);
    };
    width_ = columns;
    if (!is_packed(from_strides)) gather_ = {from_size_, {rows, columns, from_strides, packed}};
    if (!is_packed(to_strides)) scatter_ = {to_size_, {rows, columns, packed, to_strides}};
  }

  // Whether no stack buffer is used, so that a block may be larger than the planned one.
  bool is_unbounded() const { return !cast_ || (!gather_ && !scatter_); }

  // The offsets are in elements, not in bytes.
  void operator()(const KernelArgs& arguments, int64_t from_offset, int64_t to_offset, int64_t rows,
                  int64_t columns) const {
    const std::byte* from = arguments.input(0) + from_offset * from_size_;
    std::byte* to = arguments.output() + to_offset * to_size_;
    if (!cast_) return (*gather_)(from, to, rows, columns);

    alignas(kAlignment) std::byte gathered[kBlockElements * 8], converted[kBlockElements * 8];
    if (gather_) (*gather_)(from, gathered, rows, columns);
    const std::byte* source = gather_ ? gathered : from;
    std::byte* target = scatter_ ? converted : to;
    if (columns == width_) {
      cast_(source, target, rows * columns);
    } else {
      for (int64_t first = 0; first < rows * width_; first += width_) {
        cast_(source + first * from_size_, target + first * to_size_, columns);
      }
    }
    if (scatter_) (*scatter_)(converted, to, rows, columns);
  }

 private:
  int64_t from_size_, to_size_, width_ = 0;
  Cast cast_ = nullptr;
  std::optional<BlockMove> gather_, scatter_;
};

// Chooses the axis that forms blocks with the innermost axis. It prefers the axis along which the
// input is contiguous, then the second innermost. If the blocks would be tiny, it takes a longer
// axis.
size_t choose_row_axis(const std::vector<SharedAxis>& axes) {
  size_t chosen = axes.size() - 2;
  for (size_t axis = 0; axis < axes.size() - 1; ++axis) {
    if (axes[axis].strides[kFrom] == 1 && std::abs(axes.back().strides[kFrom]) > 1) chosen = axis;
  }
  for (size_t axis = axes.size() - 1; axis-- > 0;) {
    const bool is_small = axes[chosen].size * axes.back().size < 64;
    if (is_small && axes[axis].size > axes[chosen].size) chosen = axis;
  }
  return chosen;
}

// The block size along an axis: the whole axis, or as many full squares as fit within `limit`.
int64_t extent_within(int64_t size, int64_t limit) {
  return size <= limit ? size : limit < kSquareSide ? limit : limit / kSquareSide * kSquareSide;
}

Kernel prepare_copy(const Signature& s) {
  std::vector<SharedAxis> axes = shared_axes(std::array{s.outputs[0], s.inputs[0]});
  const bool is_one_axis = axes.size() == 1;
  if (is_one_axis) axes.insert(axes.begin(), {1, {0, 0}});
  const size_t row_axis = choose_row_axis(axes);
  const size_t column_axis = axes.size() - 1;
  const SharedAxis& row_info = axes[row_axis];
  const SharedAxis& column_info = axes[column_axis];
  const BlockStrides from{row_info.strides[kFrom], column_info.strides[kFrom]};
  const BlockStrides to{row_info.strides[kTo], column_info.strides[kTo]};

  const int64_t min_rows = std::abs(from.column) > 1 ? std::min(row_info.size, 2 * kSquareSide) : 1;
  const int64_t columns = extent_within(column_info.size, kBlockElements / min_rows);
  const int64_t rows = extent_within(row_info.size, kBlockElements / columns);
  const BlockCopy copy(s.inputs[0].dtype, s.outputs[0].dtype, {rows, columns, from, to});

  if (is_one_axis && copy.is_unbounded()) {
    return {[=, size = column_info.size, threads = s.threads](const KernelArgs& a) {
      if (size <= kGrainSize) return copy(a, 0, 0, 1, size);
      parallel_for(threads, size, kGrainSize, [&](int64_t begin, int64_t end, int) {
        copy(a, begin * from.column, begin * to.column, 1, end - begin);
      });
    }};
  }

  Dims extents(axes.size(), 1);
  extents[row_axis] = rows;
  extents[column_axis] = columns;
  const Tiling tiling(axes, extents);
  if (tiling.count() == 1) return {[=](const KernelArgs& a) { copy(a, 0, 0, rows, columns); }};

  const int64_t last_rows = last_extent(row_info.size, rows);
  const int64_t last_columns = last_extent(column_info.size, columns);
  const int64_t grain = kGrainSize / (rows * columns);
  return {[=, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, tiling.count(), grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        int64_t offsets[2];
        const uint64_t last_mask = tiling.locate(block, offsets);
        copy(a, offsets[kFrom], offsets[kTo], last_mask >> row_axis & 1 ? last_rows : rows,
             last_mask >> column_axis & 1 ? last_columns : columns);
      }
    });
  }};
}

void check_copy(const Signature& s) {
  const Dims& shape = s.outputs[0].shape;
  check(broadcast_shapes(s.inputs[0].shape, shape) == shape,
        "an input that broadcasts to the output");
}

void add_kernels(Registry& registry) {
  registry.add("copy", prepare_copy, check_copy);
  registry.slice_writers.insert("copy");
  registry.slice_readers.insert("copy");
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
