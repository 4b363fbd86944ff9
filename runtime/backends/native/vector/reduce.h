// Runs a reducer over a plan. A reducer has a Carry with its kIdentity, `add` for a panel whose
// first row is term number `first`, `merge` for two carries, and `finish` to make an Output.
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
[[gnu::noinline]] void add_widened(typename Reducer::Carry* totals, const std::byte* x, Panel panel,
                                   int64_t first, Conversion input) {
  constexpr int64_t kBlockElements = 4 * ReductionPlan::kTile;
  alignas(kVectorBytes) T gathered[kBlockElements], widened[kBlockElements];
  // A block keeps the order that the panel has in memory.
  const bool is_column_major =
      panel.columns == 1 || std::abs(panel.row_stride) < std::abs(panel.column_stride);
  const int64_t max_rows =
      std::min(panel.rows, is_column_major ? kBlockElements : kBlockElements / panel.columns);
  const int64_t max_columns = kBlockElements / max_rows;

  for (int64_t column = 0; column < panel.columns; column += max_columns) {
    const int64_t columns = std::min(max_columns, panel.columns - column);
    for (int64_t row = 0; row < panel.rows; row += max_rows) {
      const int64_t rows = std::min(max_rows, panel.rows - row);
      const BlockMove::Block move =
          is_column_major
              ? BlockMove::Block{columns, rows, {panel.column_stride, panel.row_stride}, {rows, 1}}
              : BlockMove::Block{
                    rows, columns, {panel.row_stride, panel.column_stride}, {columns, 1}};
      const void* source =
          x + (row * panel.row_stride + column * panel.column_stride) * input.item_size;
      const bool is_dense =
          move.from.column == 1 && (move.rows == 1 || move.from.row == move.columns);
      if (!is_dense) {
        BlockMove(input.item_size, move)(source, gathered, move.rows, move.columns);
        source = gathered;
      }
      input.cast(source, widened, rows * columns);
      const Panel block =
          is_column_major ? Panel{rows, 1, columns, rows} : Panel{rows, columns, columns, 1};
      Reducer::add(totals + column, widened, block, first + row);
    }
  }
}

// Writes a tile of results, `stride` elements apart, to an output that is narrower than they are.
template <class Reducer>
[[gnu::noinline]] void store_narrowed(const Reducer& reducer, const typename Reducer::Carry* totals,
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
[[gnu::noinline]] void reduce_tile(const ReductionPlan& plan, typename Reducer::Carry* totals,
                                   const std::byte* x, Conversion input, int64_t count,
                                   int64_t begin, int64_t end) {
  std::fill_n(totals, count, Reducer::kIdentity);
  Panel panel{0, plan.reduced.inner().strides[0], count, plan.kept.inner().strides[0]};
  int64_t first = begin;
  plan.reduced.runs(begin, end, [&](const Walk::Offsets& at, int64_t rows) {
    panel.rows = rows;
    if (input.cast) {
      add_widened<Reducer, T>(totals, x + at[0] * input.item_size, panel, first, input);
    } else {
      Reducer::add(totals, reinterpret_cast<const T*>(x) + at[0], panel, first);
    }
    first += rows;
  });
}

// Calls `body(input offset, output offset, position, count)` on tiles of outputs [begin, end).
inline void for_each_tile(const ReductionPlan& plan, int64_t begin, int64_t end,
                          Callback<int64_t, int64_t, int64_t, int64_t> body) {
  const Walk::Offsets strides = plan.kept.inner().strides;
  int64_t position = begin;
  plan.kept.runs(begin, end, [&](const Walk::Offsets& at, int64_t count) {
    for (int64_t j = 0; j < count; j += ReductionPlan::kTile) {
      body(at[0] + j * strides[0], at[1] + j * strides[1], position + j,
           std::min(count - j, ReductionPlan::kTile));
    }
    position += count;
  });
}

template <class Reducer, class T>
Kernel prepare_reducer(const Signature& s, Reducer reducer) {
  using Carry = typename Reducer::Carry;
  using Output = typename Reducer::Output;
  const auto cast_if_needed = [](DType from, DType to) {
    return from == to ? nullptr : find_cast(from, to);
  };
  const DType input_dtype = s.inputs[0].dtype;
  const DType output_dtype = s.outputs[0].dtype;
  const Conversion input{item_size(input_dtype), cast_if_needed(input_dtype, dtype_of<T>)};
  const Conversion output{item_size(output_dtype), cast_if_needed(dtype_of<Output>, output_dtype)};
  const ReductionPlan plan(s, Reducer::kRegroups);
  Kernel kernel;
  const auto partials =
      kernel.scratch.reserve<Carry>(plan.shares > 1 ? plan.kept.size() : 0, plan.shares);
  kernel.run = [=](const Arguments& a) {
    const std::byte* x = a.input(0);
    auto* out = a.output<Output>();
    const int64_t terms = plan.reduced.size(), outputs = plan.kept.size();
    const int64_t out_stride = plan.kept.inner().strides[1];
    if (plan.shares > 1) {
      parallel(plan.threads, [&](int share) {
        if (share >= plan.shares) return;
        for_each_tile(plan, 0, outputs, [&](int64_t from, int64_t, int64_t at, int64_t count) {
          reduce_tile<Reducer, T>(plan, partials(a, share) + at, x + from * input.item_size, input,
                                  count, terms * share / plan.shares,
                                  terms * (share + 1) / plan.shares);
        });
      });
    }
    const int64_t grain = plan.shares > 1 ? kGrain / plan.shares : plan.grain;
    parallel_for(plan.threads, outputs, grain, [&](int64_t begin, int64_t end, int) {
      for_each_tile(plan, begin, end, [&](int64_t from, int64_t to, int64_t at, int64_t count) {
        alignas(kVectorBytes) Carry tile[ReductionPlan::kTile];
        Carry* totals = plan.shares > 1 ? partials(a) + at : tile;
        if (plan.shares == 1) {
          reduce_tile<Reducer, T>(plan, totals, x + from * input.item_size, input, count, 0, terms);
        }
        for (int share = 1; share < plan.shares; ++share) {
          const Carry* others = partials(a, share) + at;
          for (int64_t j = 0; j < count; ++j) totals[j] = Reducer::merge(totals[j], others[j]);
        }
        if (output.cast) {
          return store_narrowed(reducer, totals, count, a.output() + to * output.item_size,
                                out_stride, output);
        }
        for (int64_t j = 0; j < count; ++j) out[to + j * out_stride] = reducer.finish(totals[j]);
      });
    });
  };
  return kernel;
}

template <template <class, class> class Reducer, class Op>
Kernel prepare_reduction(const Signature& s) {
  return visit_widened(s.inputs[0].dtype,
                       [&]<class T>() { return prepare_reducer<Reducer<T, Op>, T>(s, {s}); });
}

}  // namespace tenon::TENON_ISA
