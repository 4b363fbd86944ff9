#pragma once

#include "backends/native/walk.h"
#include "kernel/signature.h"

namespace tenon {

// How a reduction reads its input, in the order of memory, and how threads share it.
struct ReductionPlan {
  // The most outputs that are accumulated at once.
  static constexpr int64_t kTile = 1024;

  // `regroups` says whether the terms of one output may be taken in any order.
  ReductionPlan(const Signature& signature, bool regroups);

  // Over the outputs, with offsets in the input and the output.
  Walk kept;
  // Over the terms of one output, with offsets in the input.
  Walk reduced;
  int threads;
  // The fewest outputs that are worth a thread.
  int64_t grain;
  // Above 1, each thread takes a share of every output's terms, in place of a share of the outputs.
  int shares = 1;
};

}  // namespace tenon
