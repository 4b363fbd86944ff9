// Runs a reducer over a plan. A reducer has a Carry with its kIdentity, `add` for a panel whose
// first row is term number `first`, `merge` for two carries, and `finish` to make an Output.
#pragma once

#include "backends/native/reduction_plan.h"
#include "backends/native/vector/accumulate.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {

// Accumulates terms [begin, end) of the `count` neighbouring outputs that start at `x`.
template <class Reducer, class T>
[[gnu::noinline]] void reduce_tile(const ReductionPlan& plan, typename Reducer::Carry* totals,
                                   const T* x, int64_t count, int64_t begin, int64_t end) {
  std::fill_n(totals, count, Reducer::kIdentity);
  Panel panel{0, plan.reduced.inner().strides[0], count, plan.kept.inner().strides[0]};
  int64_t first = begin;
  plan.reduced.runs(begin, end, [&](const Walk::Offsets& at, int64_t rows) {
    panel.rows = rows;
    Reducer::add(totals, x + at[0], panel, first);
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
  const ReductionPlan plan(s, Reducer::kRegroups);
  Kernel kernel;
  const auto partials =
      kernel.scratch.reserve<Carry>(plan.shares > 1 ? plan.kept.size() : 0, plan.shares);
  kernel.run = [=](const Arguments& a) {
    const T* x = a.input<T>(0);
    auto* out = a.output<typename Reducer::Output>();
    const int64_t terms = plan.reduced.size(), outputs = plan.kept.size();
    const int64_t out_stride = plan.kept.inner().strides[1];
    if (plan.shares > 1) {
      parallel(plan.threads, [&](int share) {
        if (share >= plan.shares) return;
        for_each_tile(plan, 0, outputs, [&](int64_t from, int64_t, int64_t at, int64_t count) {
          reduce_tile<Reducer>(plan, partials(a, share) + at, x + from, count,
                               terms * share / plan.shares, terms * (share + 1) / plan.shares);
        });
      });
    }
    const int64_t grain = plan.shares > 1 ? kGrain / plan.shares : plan.grain;
    parallel_for(plan.threads, outputs, grain, [&](int64_t begin, int64_t end, int) {
      for_each_tile(plan, begin, end, [&](int64_t from, int64_t to, int64_t at, int64_t count) {
        alignas(kVectorBytes) Carry tile[ReductionPlan::kTile];
        Carry* totals = plan.shares > 1 ? partials(a) + at : tile;
        if (plan.shares == 1) reduce_tile<Reducer>(plan, totals, x + from, count, 0, terms);
        for (int share = 1; share < plan.shares; ++share) {
          const Carry* others = partials(a, share) + at;
          for (int64_t j = 0; j < count; ++j) totals[j] = Reducer::merge(totals[j], others[j]);
        }
        for (int64_t j = 0; j < count; ++j) out[to + j * out_stride] = reducer.finish(totals[j]);
      });
    });
  };
  return kernel;
}

// `layout` itself if its dtype is one that kernels compute in, else a dense one of that dtype.
inline Layout widened_layout(const Layout& layout) {
  const DType dtype = widened(layout.dtype);
  return dtype == layout.dtype ? layout : Layout::dense(dtype, layout.shape, layout.order());
}

template <template <class, class> class Reducer, class Op>
Kernel prepare_reduction(const Signature& signature) {
  return staged(signature, with_layouts(signature, widened_layout), [](const Signature& s) {
    return visit_widened(s.inputs[0].dtype,
                         [&]<class T>() { return prepare_reducer<Reducer<T, Op>, T>(s, {s}); });
  });
}

}  // namespace tenon::TENON_ISA
