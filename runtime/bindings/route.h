#pragma once

#include <optional>

#include "bindings/bindings.h"

namespace tenon {

// One kernel or view of a route. It reads numbered values, and appends its outputs to them.
struct Step {
  // The Python `Call`, for autograd.
  nb::object call;
  bool differentiable;
  // Whether the output is a linked copy of the only source.
  bool links_output;
  std::vector<int> sources;
  std::vector<LayoutRef> outputs;
  // Null for a view, which starts `offset` bytes into its source.
  const Selection* selection;
  int64_t offset;
  // Values that nothing reads after this step.
  std::vector<int> last_uses;
};

// What an op did for one signature, replayed with no Python. Its values are the op's operands,
// then `constants`, then the steps' outputs. `tenon.dispatch.routes` builds it.
struct Route {
  static constexpr int kMaxValues = 48;

  // The result, or nothing if these operands need a check that only Python makes.
  nb::object run(std::span<PyObject* const> operands, bool recording) const;

  // For each operand, its layout as a tensor if it is a Python number.
  std::vector<std::optional<LayoutRef>> numbers;
  std::vector<nb::object> constants;
  std::vector<Step> steps;
  // The operand that the only step writes, or -1.
  int target;
  std::vector<int> results;
};

}  // namespace tenon
