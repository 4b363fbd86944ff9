#pragma once

#include "backends/native/strided_iterator.h"
#include "kernel/signature.h"

namespace tenon {

// The loop order of a reduction, which follows the input's memory order, and the division of its
// work among threads. A "term" is an input element that contributes to an output.
struct ReductionPlan {
  // The maximum number of outputs that are accumulated at once.
  static constexpr int64_t kTile = 1024;

  // `may_reorder` says whether the terms of one output may be combined in any order.
  ReductionPlan(const Signature& signature, bool may_reorder);

  // Iterates over the outputs, with offsets in the input and in the output.
  StridedIterator kept;
  // Iterates over the terms of one output, with offsets in the input.
  StridedIterator reduced;
  int threads;
  // The minimum number of outputs that is worth a thread.
  int64_t grain;
  // If this is above 1, the terms of every output are split among this many threads. Otherwise the
  // threads divide the outputs.
  int splits = 1;
};

}  // namespace tenon
