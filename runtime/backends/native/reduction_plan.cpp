#include "backends/native/reduction_plan.h"

#include "base/threads.h"

namespace tenon {
namespace {

Walk walk_over(const Signature& signature, bool reduced) {
  const Layout &x = signature.inputs[0], &out = signature.outputs[0];
  Dims order = x.order();
  std::ranges::stable_partition(order, [&](int64_t axis) { return x.strides[axis] == 0; });
  std::vector<Walk::Axis> axes;
  for (const int64_t axis : order) {
    if ((out.shape[axis] == 1) != reduced) continue;
    axes.push_back({x.shape[axis], {x.strides[axis], reduced ? 0 : out.strides[axis]}});
  }
  return Walk(axes);
}

}  // namespace

ReductionPlan::ReductionPlan(const Signature& signature, bool regroups)
    : kept(walk_over(signature, false)),
      reduced(walk_over(signature, true)),
      threads(signature.threads),
      grain(ceil_div(kGrain, reduced.size())) {
  // Where outputs lie side by side, a thread with few of them would read memory in short pieces.
  const int64_t enough = kept.inner().strides[0] == 1 ? std::min(kept.inner().size * 4, kTile) : 8;
  if (regroups && kept.size() < enough * threads) {
    constexpr int64_t kFewestTerms = 16;
    shares = worker_count(threads, reduced.size(), std::max(kGrain / kept.size(), kFewestTerms));
  }
}

}  // namespace tenon
