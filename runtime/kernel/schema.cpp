#include "kernel/schema.h"

#include <algorithm>
#include <unordered_map>

namespace tenon {
namespace {

// This long function runs once, and `cold` spares the compiler from inlining into it.
[[gnu::cold]] std::vector<OpSchema> make_schemas();
#include "kernel/op_schemas.inc"

// Joins words as "a, b or c".
std::string alternatives(const std::vector<std::string>& words) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 == words.size() ? " or " : ", ";
    text += words[i];
  }
  return text;
}

std::string in_quotes(std::string_view word) { return "'" + std::string(word) + "'"; }

// Such as "1 output", "2 or 3 inputs" or "1 or more inputs".
std::string arity_text(OpSchema::Arity arity, const std::string& noun) {
  const std::string min = std::to_string(arity.min);
  if (arity.max == kUnbounded) return min + " or more " + noun + "s";
  if (arity.max == arity.min) return min + " " + noun + (arity.min == 1 ? "" : "s");
  const char* joint = arity.max == arity.min + 1 ? " or " : " to ";
  return min + joint + std::to_string(arity.max) + " " + noun + "s";
}

void check_arity(const OpSchema& schema, const Signature& s) {
  const auto fits = [](size_t count, OpSchema::Arity arity) {
    return count >= arity.min && count <= arity.max;
  };
  if (fits(s.inputs.size(), schema.inputs) && fits(s.outputs.size(), schema.outputs)) return;
  throw ValidationError{
      arity_text(schema.inputs, "input") + " and " + arity_text(schema.outputs, "output"),
      std::to_string(s.inputs.size()) + " and " + std::to_string(s.outputs.size())};
}

void check_attribute(const AttributeSchema& schema, const Attribute& value) {
  const auto refuse = [&](const std::string& expected) {
    throw ValidationError{in_quotes(schema.name) + " to be " + expected, attribute_text(value)};
  };
  // In the order of `AttributeType`.
  constexpr const char* kTypeNames[]{"an integer", "a number", "a string", "a list of integers",
                                     "a list of floats"};
  if (!schema.has_type(value)) refuse(kTypeNames[static_cast<int>(schema.type)]);
  if (schema.choices.empty() || std::ranges::count(schema.choices, std::get<std::string>(value))) {
    return;
  }
  std::vector<std::string> choices;
  for (const std::string_view choice : schema.choices) choices.push_back(in_quotes(choice));
  refuse(alternatives(choices));
}

[[noreturn]] void refuse_unknown_attribute(const OpSchema& schema, const std::string& name) {
  std::vector<std::string> known;
  for (const AttributeSchema& attribute : schema.attributes)
    known.push_back(in_quotes(attribute.name));
  throw ValidationError{
      known.empty() ? "no attributes" : "an attribute named " + alternatives(known),
      in_quotes(name)};
}

void check_attributes(const OpSchema& schema, const Signature& s) {
  for (const auto& [name, value] : s.attributes) {
    const auto found = std::ranges::find(schema.attributes, name, &AttributeSchema::name);
    if (found == schema.attributes.end()) refuse_unknown_attribute(schema, name);
    check_attribute(*found, value);
  }
  for (const AttributeSchema& attribute : schema.attributes) {
    if (s.attributes.contains(attribute.name)) continue;
    throw ValidationError{"the attribute " + in_quotes(attribute.name), "a node without it"};
  }
}

void check_dtype(const OpSchema& schema, const Signature& s) {
  const DType actual = (schema.data_input ? s.inputs[*schema.data_input] : s.outputs[0]).dtype;
  if (schema.accepts(actual)) return;
  std::vector<std::string> accepted;
  for (int code = 0; code <= static_cast<int>(DType::f64); ++code) {
    const auto dtype = static_cast<DType>(code);
    if (schema.accepts(dtype)) accepted.emplace_back(name_of(dtype));
  }
  throw ValidationError{alternatives(accepted), std::string(name_of(actual))};
}

}  // namespace

bool AttributeSchema::has_type(const Attribute& value) const {
  switch (type) {
    case AttributeType::integer:
      return std::holds_alternative<int64_t>(value);
    case AttributeType::number:
      return std::holds_alternative<int64_t>(value) || std::holds_alternative<double>(value);
    case AttributeType::string:
      return std::holds_alternative<std::string>(value);
    case AttributeType::integers:
      return std::holds_alternative<Dims>(value);
    default:
      return std::holds_alternative<std::vector<double>>(value);
  }
}

void OpSchema::validate(Signature& signature) const {
  for (const char* implied : kImpliedAttributes) signature.attributes.erase(implied);
  check_arity(*this, signature);
  check_attributes(*this, signature);
  check_dtype(*this, signature);
}

std::span<const OpSchema> op_schemas() {
  // Never destroyed, since other threads may still plan while the process exits.
  static const auto* schemas = new std::vector<OpSchema>(make_schemas());
  return *schemas;
}

const OpSchema* find_schema(std::string_view op) {
  static const auto* by_name = [] {
    auto* schemas = new std::unordered_map<std::string_view, const OpSchema*>;
    for (const OpSchema& schema : op_schemas()) schemas->emplace(schema.name, &schema);
    return schemas;
  }();
  const auto found = by_name->find(op);
  return found == by_name->end() ? nullptr : found->second;
}

}  // namespace tenon
