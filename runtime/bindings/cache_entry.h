// An entry of the dispatch cache: the kernels and views that one op call ran, ready for replay.
#pragma once

#include <optional>

#include "bindings/bindings.h"

namespace tenon {

// One kernel or view to replay. It reads values by index, and appends its outputs to the values.
struct ReplayStep {
  // The Python `Call`, which autograd records.
  nb::object call;
  bool differentiable;
  // Whether the output is a linked copy of the only source.
  bool links_output;
  std::vector<int> sources;
  std::vector<LayoutRef> outputs;
  // This is null for a view, which starts `offset` bytes into its source.
  const Selection* selection;
  int64_t offset;
  // The values that nothing reads after this step, and that can be freed.
  std::vector<int> last_uses;
};

// The steps that an op ran for one signature, replayed without Python. The values are the op's
// operands, then `constants`, then the steps' outputs. `tenon.dispatch.dispatch_cache` records the
// steps.
struct DispatchCacheEntry {
  static constexpr int kMaxValues = 48;

  // Returns the op's result, or a null object if these operands need a check that only Python
  // makes.
  nb::object run(std::span<PyObject* const> operands, bool recording) const;

  // For each operand that is a Python number, the layout of the tensor that holds it.
  std::vector<std::optional<LayoutRef>> numbers;
  std::vector<nb::object> constants;
  std::vector<ReplayStep> steps;
  // For an in-place op, which has one step: the index of the operand that it writes. Otherwise -1.
  int target;
  std::vector<int> results;
};

}  // namespace tenon
