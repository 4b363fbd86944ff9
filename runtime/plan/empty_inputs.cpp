#include "plan/empty_inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "kernel/schema.h"

namespace tenon {
namespace {

bool is_empty(const Layout& layout) { return layout.numel() == 0; }

std::vector<size_t> all_indices(size_t count) {
  std::vector<size_t> result(count);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

std::vector<KernelPart> run_unchanged(Signature s) {
  std::vector<KernelPart> parts(1,
                                {{}, all_indices(s.inputs.size()), all_indices(s.outputs.size())});
  parts[0].signature = std::move(s);
  return parts;
}

std::vector<KernelPart> fill_outputs(const Signature& s, double value) {
  std::vector<KernelPart> parts;
  for (size_t i = 0; i < s.outputs.size(); ++i) {
    if (is_empty(s.outputs[i])) continue;
    parts.push_back({{"full", {}, {s.outputs[i]}, {{"value", value}}, s.threads}, {}, {i}});
  }
  return parts;
}

// Fills the output with input `index`, read in `layout` and broadcast.
std::vector<KernelPart> copy_input(const Signature& s, size_t index, const Layout& layout) {
  return {{{"copy", {layout}, s.outputs, {}, s.threads}, {index}, {0}}};
}

// Broadcasts the bias along axis 1 of the output.
std::vector<KernelPart> copy_bias(const Signature& s) {
  if (s.inputs.size() < 3) return fill_outputs(s, 0);
  Layout bias = s.inputs[2];
  bias.shape.resize(s.outputs[0].rank() - 1, 1);
  bias.strides.resize(bias.shape.size(), 0);
  return copy_input(s, 2, bias);
}

std::vector<KernelPart> skip_empty_inputs(Signature s) {
  std::vector<size_t> kept = all_indices(s.inputs.size());
  std::erase_if(kept, [&](size_t index) { return is_empty(s.inputs[index]); });
  std::erase_if(s.inputs, is_empty);
  return {{std::move(s), kept, {0}}};
}

// An optimizer's step count advances even for an empty parameter. In this layout the kernel touches
// none of that parameter's memory.
std::vector<KernelPart> run_with_empty_inputs(Signature s) {
  for (auto* layouts : {&s.inputs, &s.outputs}) {
    std::ranges::replace_if(*layouts, is_empty, Layout::row_major(DType::f32, {0}));
  }
  return run_unchanged(std::move(s));
}

}  // namespace

std::vector<KernelPart> lower_empty_inputs(Signature s) {
  if (std::ranges::all_of(s.outputs, is_empty)) return {};
  const auto empty = std::ranges::find_if(s.inputs, is_empty);
  if (empty == s.inputs.end()) return run_unchanged(std::move(s));
  // A plug-in's kernels take empty inputs.
  const OpSchema* schema = find_schema(s.op);
  if (!schema) return run_unchanged(std::move(s));

  const bool applies = !schema->on_empty_input || is_empty(s.inputs[*schema->on_empty_input]);
  const OnEmpty policy = applies ? schema->on_empty : OnEmpty::shape_error;
  switch (policy) {
    case OnEmpty::zeros:
      return fill_outputs(s, 0);
    case OnEmpty::ones:
      return fill_outputs(s, 1);
    case OnEmpty::nan:
      return fill_outputs(s, NAN);
    case OnEmpty::bias:
      return copy_bias(s);
    case OnEmpty::first_input:
      return copy_input(s, 0, s.inputs[0]);
    case OnEmpty::skip:
      return skip_empty_inputs(std::move(s));
    case OnEmpty::run:
      return run_with_empty_inputs(std::move(s));
    case OnEmpty::shape_error:
    case OnEmpty::index_error:
      break;
  }
  throw Error(policy == OnEmpty::index_error ? Error::Kind::index : Error::Kind::shape,
              s.op + ": an input of shape " + shape_text(empty->shape) +
                  " is empty, so there is no result of shape " + shape_text(s.outputs[0].shape) +
                  ". Give the model inputs for which that tensor has elements.");
}

}  // namespace tenon
