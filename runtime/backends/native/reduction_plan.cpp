#include "backends/native/reduction_plan.h"

#include "base/threads.h"

namespace tenon {
namespace {

// An iterator over either the reduced axes or the kept axes, with any broadcast axes outermost.
StridedIterator iterate_axes(const Signature& signature, bool reduced) {
  const Layout& x = signature.inputs[0];
  const Layout& out = signature.outputs[0];
  Dims order = x.order();
  std::ranges::stable_partition(order, [&](int64_t axis) { return x.strides[axis] == 0; });
  std::vector<StridedIterator::Axis> axes;
  for (const int64_t axis : order) {
    if ((out.shape[axis] == 1) != reduced) continue;
    axes.push_back({x.shape[axis], {x.strides[axis], reduced ? 0 : out.strides[axis]}});
  }
  return StridedIterator(axes);
}

}  // namespace

ReductionPlan::ReductionPlan(const Signature& signature, bool may_reorder)
    : kept(iterate_axes(signature, false)),
      reduced(iterate_axes(signature, true)),
      threads(signature.threads),
      grain(ceil_div(kGrainSize, reduced.size())) {
  // If the outputs are adjacent in the input, a thread with few outputs would read only short runs.
  const int64_t min_outputs_per_thread =
      kept.inner().strides[0] == 1 ? std::min(kept.inner().size * 4, kTile) : 8;
  if (may_reorder && kept.size() < min_outputs_per_thread * threads) {
    constexpr int64_t kMinTermsPerThread = 16;
    splits = worker_count(threads, reduced.size(),
                          std::max(kGrainSize / kept.size(), kMinTermsPerThread));
  }
}

}  // namespace tenon
