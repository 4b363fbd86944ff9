#include "plan/empties.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "kernel/schema.h"

namespace tenon {
namespace {

bool is_empty(const Layout& layout) { return layout.numel() == 0; }

std::vector<size_t> places(size_t count) {
  std::vector<size_t> result(count);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

std::vector<Part> whole(Signature s) {
  std::vector<Part> parts(1, {{}, places(s.inputs.size()), places(s.outputs.size())});
  parts[0].signature = std::move(s);
  return parts;
}

std::vector<Part> filled(const Signature& s, double value) {
  std::vector<Part> parts;
  for (size_t i = 0; i < s.outputs.size(); ++i) {
    if (is_empty(s.outputs[i])) continue;
    parts.push_back({{"full", {}, {s.outputs[i]}, {{"value", value}}, s.threads}, {}, {i}});
  }
  return parts;
}

// The output is input `place`, read as `layout` and broadcast.
std::vector<Part> copied(const Signature& s, size_t place, const Layout& layout) {
  return {{{"copy", {layout}, s.outputs, {}, s.threads}, {place}, {0}}};
}

std::vector<Part> bias_alone(const Signature& s) {
  if (s.inputs.size() < 3) return filled(s, 0);
  Layout bias = s.inputs[2];
  bias.shape.resize(s.outputs[0].rank() - 1, 1);
  bias.strides.resize(bias.shape.size(), 0);
  return copied(s, 2, bias);
}

std::vector<Part> concat_of_the_rest(Signature s) {
  std::vector<size_t> kept = places(s.inputs.size());
  std::erase_if(kept, [&](size_t place) { return is_empty(s.inputs[place]); });
  std::erase_if(s.inputs, is_empty);
  return {{std::move(s), kept, {0}}};
}

// The step of an empty parameter still counts, and in this layout its row touches no memory.
std::vector<Part> update_of_every_row(Signature s) {
  for (auto* layouts : {&s.inputs, &s.outputs}) {
    std::ranges::replace_if(*layouts, is_empty, Layout::row_major(DType::f32, {0}));
  }
  return whole(std::move(s));
}

}  // namespace

std::vector<Part> without_empties(Signature s) {
  if (std::ranges::all_of(s.outputs, is_empty)) return {};
  const auto empty = std::ranges::find_if(s.inputs, is_empty);
  if (empty == s.inputs.end()) return whole(std::move(s));
  // A plug-in's kernels take empty inputs.
  const OpSchema* schema = find_schema(s.op);
  if (!schema) return whole(std::move(s));

  const bool applies = !schema->on_empty_input || is_empty(s.inputs[*schema->on_empty_input]);
  const OnEmpty policy = applies ? schema->on_empty : OnEmpty::shape_error;
  switch (policy) {
    case OnEmpty::zeros:
      return filled(s, 0);
    case OnEmpty::ones:
      return filled(s, 1);
    case OnEmpty::nan:
      return filled(s, NAN);
    case OnEmpty::bias:
      return bias_alone(s);
    case OnEmpty::first_input:
      return copied(s, 0, s.inputs[0]);
    case OnEmpty::skip:
      return concat_of_the_rest(std::move(s));
    case OnEmpty::run:
      return update_of_every_row(std::move(s));
    case OnEmpty::shape_error:
    case OnEmpty::index_error:
      break;
  }
  throw Error(policy == OnEmpty::index_error ? Error::Kind::index : Error::Kind::shape,
              s.op + ": an operand of shape " + shape_text(empty->shape) +
                  " is empty, and so cannot give a result of shape " +
                  shape_text(s.outputs[0].shape) + ". Give inputs that leave it some elements.");
}

}  // namespace tenon
