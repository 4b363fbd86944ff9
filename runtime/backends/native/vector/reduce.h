// The driver of sum, mean, prod, amax, amin, argmax and argmin.
//
// Outputs are computed in tiles of up to `ReductionPlan::kTile`, whose states stay in the L1 cache
// while the input streams past in memory order. Threads divide the outputs. If there are few
// outputs, threads divide the terms instead, and their partial states are merged. Kernels compute
// in int64, float or double, and other dtypes are converted a block at a time.
//
// A Reducer has these members:
//
// - `State` and `kIdentity`: the accumulator of one output, and its initial value.
// - `add(states, x, matrix, first)`: accumulates a matrix whose first row is term number `first`.
// - `merge(a, b)`: combines two states.
// - `Output` and `finish(state)`: the type of a result, and the result for a final state.
#pragma once

#include "backends/native/reduction_plan.h"
#include "backends/native/vector/accumulate.h"
#include "backends/native/vector/block_move.h"
#include "backends/native/vector/cast.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {

// How a tensor's dtype relates to the type that the reducer reads or writes.
struct Conversion {
  // The size of the tensor's elements.
  int64_t item_size;
  // Null if the two types are the same.
  Cast cast;
};

// As `Reducer::add`, for an input that is narrower than T. The input is widened one small block at
// a time, so a reduction needs no memory in proportion to its input.
template <class Reducer, class T>
[[gnu::noinline]] void add_widened(typename Reducer::State* totals, const std::byte* x,
                                   StridedMatrix matrix, int64_t first, Conversion input) {
  constexpr int64_t kBlockElements = 4 * ReductionPlan::kTile;
  alignas(kVectorBytes) T gathered[kBlockElements], widened[kBlockElements];
  // A block keeps the order that the matrix has in memory.
  const bool is_column_major =
      matrix.columns == 1 || std::abs(matrix.row_stride) < std::abs(matrix.column_stride);
  const int64_t max_rows =
      std::min(matrix.rows, is_column_major ? kBlockElements : kBlockElements / matrix.columns);
  const int64_t max_columns = kBlockElements / max_rows;

  for (int64_t column = 0; column < matrix.columns; column += max_columns) {
    const int64_t columns = std::min(max_columns, matrix.columns - column);
    for (int64_t row = 0; row < matrix.rows; row += max_rows) {
      const int64_t rows = std::min(max_rows, matrix.rows - row);
      const BlockMove::Extents move =
          is_column_major
              ? BlockMove::Extents{columns,
                                   rows,
                                   {matrix.column_stride, matrix.row_stride},
                                   {rows, 1}}
              : BlockMove::Extents{
                    rows, columns, {matrix.row_stride, matrix.column_stride}, {columns, 1}};
      const void* source =
          x + (row * matrix.row_stride + column * matrix.column_stride) * input.item_size;
      const bool is_dense =
          move.from.column == 1 && (move.rows == 1 || move.from.row == move.columns);
      if (!is_dense) {
        BlockMove(input.item_size, move)(source, gathered, move.rows, move.columns);
        source = gathered;
      }
      input.cast(source, widened, rows * columns);
      const StridedMatrix block = is_column_major ? StridedMatrix{rows, 1, columns, rows}
                                                  : StridedMatrix{rows, columns, columns, 1};
      Reducer::add(totals + column, widened, block, first + row);
    }
  }
}

// Writes a tile of results, `stride` elements apart, to an output that is narrower than they are.
template <class Reducer>
[[gnu::noinline]] void store_narrowed(const Reducer& reducer, const typename Reducer::State* totals,
                                      int64_t count, std::byte* out, int64_t stride,
                                      Conversion output) {
  typename Reducer::Output results[ReductionPlan::kTile], narrowed[ReductionPlan::kTile];
  for (int64_t j = 0; j < count; ++j) results[j] = reducer.finish(totals[j]);
  if (stride == 1) return output.cast(results, out, count);
  output.cast(results, narrowed, count);
  BlockMove(output.item_size, {1, count, {0, 1}, {0, stride}})(narrowed, out, 1, count);
}

// Accumulates terms [begin, end) of the `count` neighbouring outputs that start at `x`.
template <class Reducer, class T>
[[gnu::noinline]] void reduce_tile(const ReductionPlan& plan, typename Reducer::State* totals,
                                   const std::byte* x, Conversion input, int64_t count,
                                   int64_t begin, int64_t end) {
  std::fill_n(totals, count, Reducer::kIdentity);
  StridedMatrix matrix{0, plan.reduced.inner().strides[0], count, plan.kept.inner().strides[0]};
  int64_t first = begin;
  plan.reduced.for_each_run(begin, end, [&](const StridedIterator::Offsets& offsets, int64_t rows) {
    matrix.rows = rows;
    if (input.cast) {
      add_widened<Reducer, T>(totals, x + offsets[0] * input.item_size, matrix, first, input);
    } else {
      Reducer::add(totals, reinterpret_cast<const T*>(x) + offsets[0], matrix, first);
    }
    first += rows;
  });
}

// Calls `body(input offset, output offset, flat index, count)` for each tile of the outputs [begin,
// end).
inline void for_each_tile(const ReductionPlan& plan, int64_t begin, int64_t end,
                          FunctionRef<int64_t, int64_t, int64_t, int64_t> body) {
  const StridedIterator::Offsets strides = plan.kept.inner().strides;
  int64_t position = begin;
  plan.kept.for_each_run(begin, end, [&](const StridedIterator::Offsets& offsets, int64_t count) {
    for (int64_t j = 0; j < count; j += ReductionPlan::kTile) {
      body(offsets[0] + j * strides[0], offsets[1] + j * strides[1], position + j,
           std::min(count - j, ReductionPlan::kTile));
    }
    position += count;
  });
}

template <class Reducer, class T>
Kernel prepare_reducer(const Signature& s, Reducer reducer) {
  using State = typename Reducer::State;
  using Output = typename Reducer::Output;
  const auto cast_if_needed = [](DType from, DType to) {
    return from == to ? nullptr : find_cast(from, to);
  };
  const DType input_dtype = s.inputs[0].dtype;
  const DType output_dtype = s.outputs[0].dtype;
  const Conversion input{item_size(input_dtype), cast_if_needed(input_dtype, dtype_of<T>)};
  const Conversion output{item_size(output_dtype), cast_if_needed(dtype_of<Output>, output_dtype)};
  const ReductionPlan plan(s, Reducer::kMayReorder);
  Kernel kernel;
  const auto partials =
      kernel.scratch.reserve<State>(plan.splits > 1 ? plan.kept.size() : 0, plan.splits);
  kernel.run = [=](const KernelArgs& a) {
    const std::byte* x = a.input(0);
    auto* out = a.output<Output>();
    const int64_t terms = plan.reduced.size();
    const int64_t output_count = plan.kept.size();
    const int64_t out_stride = plan.kept.inner().strides[1];
    if (plan.splits > 1) {
      parallel(plan.threads, [&](int split) {
        if (split >= plan.splits) return;
        for_each_tile(plan, 0, output_count,
                      [&](int64_t input_offset, int64_t, int64_t index, int64_t count) {
                        reduce_tile<Reducer, T>(plan, partials(a, split) + index,
                                                x + input_offset * input.item_size, input, count,
                                                terms * split / plan.splits,
                                                terms * (split + 1) / plan.splits);
                      });
      });
    }
    const int64_t grain = plan.splits > 1 ? kGrainSize / plan.splits : plan.grain;
    parallel_for(plan.threads, output_count, grain, [&](int64_t begin, int64_t end, int) {
      for_each_tile(plan, begin, end,
                    [&](int64_t input_offset, int64_t output_offset, int64_t index, int64_t count) {
                      alignas(kVectorBytes) State tile[ReductionPlan::kTile];
                      State* totals = plan.splits > 1 ? partials(a) + index : tile;
                      if (plan.splits == 1) {
                        reduce_tile<Reducer, T>(plan, totals, x + input_offset * input.item_size,
                                                input, count, 0, terms);
                      }
                      for (int split = 1; split < plan.splits; ++split) {
                        const State* others = partials(a, split) + index;
                        for (int64_t j = 0; j < count; ++j)
                          totals[j] = Reducer::merge(totals[j], others[j]);
                      }
                      if (output.cast) {
                        return store_narrowed(reducer, totals, count,
                                              a.output() + output_offset * output.item_size,
                                              out_stride, output);
                      }
                      for (int64_t j = 0; j < count; ++j)
                        out[output_offset + j * out_stride] = reducer.finish(totals[j]);
                    });
    });
  };
  return kernel;
}

template <template <class, class> class Reducer, class Op>
Kernel prepare_reduction(const Signature& s) {
  return visit_compute_type(s.inputs[0].dtype,
                            [&]<class T>() { return prepare_reducer<Reducer<T, Op>, T>(s, {s}); });
}

}  // namespace tenon::TENON_ISA
