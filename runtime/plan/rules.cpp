#include "plan/rules.h"

#include <algorithm>
#include <ranges>

#include "plan/families.h"

namespace tenon {
namespace {

using namespace family;
using enum Rule::Kinds;
using enum Writes;

constexpr size_t kMany = SIZE_MAX;
constexpr int kBits = kBool | kIntegers;
constexpr std::string_view kPoolWindow = "kernel stride padding dilation count_include_pad";
constexpr std::string_view kConvWindow = "stride padding dilation groups training";

// clang-format off
constexpr Rule kRules[]{
  {"reshape", "", {1}, {1}, kAll, reshape},
  {"expand", "", {1}, {1}, kAll, expand},
  {"diagonal", "", {1}, {1}, kAll, diagonal},
  {"permute", "dims", {1}, {1}, kAll, permute},
  {"slice", "dim start step", {1}, {1}, kAll, slice},

  {"abs neg sign square floor ceil round trunc relu", "", {1}, {1}, kNumbers, elementwise, any_operand},
  {"relu6", "threshold", {1}, {1}, kNumbers, elementwise, any_operand},
  {"gelu", "approximate", {1}, {1}, kFloats, gelu, any_operand},
  {"bitwise_not", "", {1}, {1}, kBits, elementwise, any_operand},
  {"add", "alpha", {2}, {1}, kAll, elementwise, any_operand},
  {"sub", "alpha", {2}, {1}, kNumbers, elementwise, any_operand},
  {"mul maximum minimum", "", {2}, {1}, kAll, elementwise, any_operand},
  {"floor_divide remainder fmod pow", "", {2}, {1}, kNumbers, elementwise, any_operand},
  {"relu6_backward", "threshold", {2}, {1}, kFloats, elementwise, any_operand},
  {"bitwise_and bitwise_or bitwise_xor", "", {2}, {1}, kBits, elementwise, any_operand},
  {"bitwise_left_shift bitwise_right_shift", "", {2}, {1}, kIntegers, elementwise, any_operand},
  {"eq ne lt le gt ge", "", {2}, {1}, kAll, comparison, any_operand},
  {"where", "", {3}, {1}, kAll, elementwise, any_operand},
  {"elementwise_group", "steps operands parameters results", {1, kMany}, {1, kMany}, kAll,
   elementwise_group, any_operand},

  {"copy", "", {1}, {1}, kAll, copy},
  {"full", "value", {0}, {1}, kAll, [](const Signature&) {}},
  {"arange", "start step", {0}, {1}, kAll, arange},
  {"uniform", "", {1}, {1}, kAll, uniform},
  {"concat", "dim", {1, kMany}, {1}, kAll, concat},
  {"slice_scatter", "dim start step", {2}, {1}, kAll, slice_scatter, first_operand},
  {"take", "dim wrap", {2}, {1}, kAll, indexing},
  {"put", "dim wrap accumulate", {3}, {1}, kAll, indexing, first_operand},
  {"gather", "dim", {2}, {1}, kAll, indexing},
  {"scatter", "dim accumulate", {3}, {1}, kAll, indexing, first_operand},
  {"nonzero", "", {1}, {1}, kAll, nonzero},

  {"sum prod", "dims", {1}, {1}, kNumbers, accumulation},
  {"mean", "dims", {1}, {1}, kFloats, accumulation},
  {"amax amin", "dims", {1}, {1}, kAll, reduction},
  {"argmax argmin", "dim", {1}, {1}, kAll, places},
  {"argsort", "dim descending", {1}, {1}, kAll, places},
  {"cumsum cumprod", "dim exclusive reverse", {1}, {1}, kNumbers, along_axis},
  {"softmax log_softmax", "dim", {1}, {1}, kFloats, along_axis},
  {"softmax_backward log_softmax_backward", "dim", {2}, {1}, kFloats, along_axis},
  {"batch_norm", "eps", {5}, {1}, kFloats, normalization},
  {"batch_norm_training", "eps", {3}, {3}, kFloats, normalization},
  {"batch_norm_backward", "eps", {5}, {3}, kFloats, normalization},
  {"fused_batch_norm_training", "eps activation threshold", {3, 4}, {3}, kFloats, fused_batch_norm},
  {"fused_batch_norm_backward", "eps activation threshold", {6}, {3}, kFloats, fused_batch_norm},
  {"layer_norm", "eps", {3}, {1}, kFloats, normalization},
  {"layer_norm_backward", "eps", {3}, {3}, kFloats, normalization},

  {"matmul", "", {2}, {1}, kNumbers, matmul},
  {"linear", "", {2, 3}, {1}, kFloats, linear},
  {"fused_linear", "activation threshold", {2, 4}, {1}, kFloats, linear},
  {"attention", "scale mask_replaces zero_nans", {3, 4}, {1}, kFloats, attention},
  {"conv conv_transpose", kConvWindow, {2, 3}, {1}, kFloats, convolution},
  {"conv_weight_gradient", kConvWindow, {2}, {1}, kFloats, convolution},
  {"fused_conv", "stride padding dilation groups training activation threshold", {2, 4}, {1},
   kFloats, convolution},
  {"bottleneck", "stride padding activation parameters", {7, 8}, {1}, kFloats, bottleneck},
  {"max_pool max_pool_indices avg_pool avg_pool_backward", kPoolWindow, {1}, {1}, kFloats, pooling},
  {"max_pool_backward", kPoolWindow, {2}, {1}, kFloats, pooling},

  {"sgd_update", "has_velocity nesterov maximize", {3, kMany}, {1, kMany}, kFloats, update, its_state},
  {"adam_update", "amsgrad decoupled maximize", {6, kMany}, {4, kMany}, kFloats, update, its_state},
};
// clang-format on

auto words_of(std::string_view text) {
  return text | std::views::split(' ') | std::views::transform([](const auto& word) {
           return std::string_view(word.begin(), word.end());
         });
}

// An attribute's name decides its type, in every op.
bool has_its_type(std::string_view op, std::string_view name, const Attribute& value) {
  if (is_among(name, "dims kernel stride padding dilation operands results")) {
    return std::holds_alternative<Dims>(value);
  }
  if (is_among(name, "activation approximate steps")) {
    return std::holds_alternative<std::string>(value);
  }
  if (name == "parameters") return std::holds_alternative<std::vector<double>>(value);
  const bool may_be_real = op == "arange" || is_among(name, "alpha threshold eps scale value");
  return std::holds_alternative<int64_t>(value) ||
         (may_be_real && std::holds_alternative<double>(value));
}

void check_attributes(Signature& s, std::string_view names) {
  for (const char* repeated : {"shape", "size", "count", "order"}) s.attributes.erase(repeated);
  for (const auto& [name, value] : s.attributes) {
    if (!is_among(name, names)) throw Breach{"no attribute '" + name + "'"};
    if (!has_its_type(s.op, name, value)) throw Breach{"another type for '" + name + "'"};
  }
  for (const std::string_view name : words_of(names)) {
    if (!s.attributes.contains(name)) throw Breach{"the attribute '" + std::string(name) + "'"};
  }
}

}  // namespace

void Rule::apply(Signature& s) const {
  const auto has = [](const std::vector<Layout>& operands, Count count) {
    return operands.size() >= count.least && operands.size() <= count.most;
  };
  need(has(s.inputs, inputs) && has(s.outputs, outputs), "another number of operands or results");
  check_attributes(s, attributes);
  const DType dtype = (s.inputs.empty() ? s.outputs : s.inputs).back().dtype;
  need(kinds & (dtype == DType::b8   ? kBool
                : is_floating(dtype) ? kFloats
                                     : kIntegers),
       "another dtype");
  check(s);
}

const Rule* find_rule(std::string_view op) {
  static const auto* by_op = [] {
    auto* rules = new std::map<std::string_view, Rule>;
    std::vector<Rule> all = declared_rules();
    all.insert(all.begin(), std::begin(kRules), std::end(kRules));
    for (Rule& rule : all) {
      if (!rule.check) rule.check = elementwise;
      for (const std::string_view name : words_of(rule.ops)) rules->emplace(name, rule);
    }
    return rules;
  }();
  const auto found = by_op->find(op);
  return found == by_op->end() ? nullptr : &found->second;
}

bool is_among(std::string_view word, std::string_view words) {
  for (size_t at = 0; !word.empty() && (at = words.find(word, at)) != words.npos; ++at) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && end == std::min(words.find(' ', at), words.size())) {
      return true;
    }
  }
  return false;
}

}  // namespace tenon
