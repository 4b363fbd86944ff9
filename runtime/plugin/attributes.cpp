#include "plugin/attributes.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "kernel/validation.h"

namespace tenon {
namespace {

[[noreturn]] void fail(const std::string& name, const std::string& problem) {
  throw Error(Error::Kind::argument, "the attribute '" + name + "' " + problem);
}

template <class T>
const T& get_as(const Attribute& value, const char* name, const char* expected) {
  if (const T* held = std::get_if<T>(&value)) return *held;
  fail(name, "has the wrong type: expected " + std::string(expected) + ", got " +
                 attribute_text(value) + ". Give a value of that type.");
}

void assign(tenon_attribute& entry, Attribute& value) {
  using Floats = std::vector<double>;
  switch (entry.kind) {
    case TENON_REAL:
      if (const auto* integer = std::get_if<int64_t>(&value)) value = static_cast<double>(*integer);
      entry.real = get_as<double>(value, entry.name, "a number");
      break;
    case TENON_TEXT:
      entry.text = get_as<std::string>(value, entry.name, "a string").c_str();
      break;
    case TENON_INTEGERS:
      entry.integers = get_as<Dims>(value, entry.name, "integers").data();
      entry.count = std::ssize(std::get<Dims>(value));
      break;
    case TENON_REALS:
      if (const auto* integers = std::get_if<Dims>(&value))
        value = Floats(integers->begin(), integers->end());
      entry.reals = get_as<Floats>(value, entry.name, "numbers").data();
      entry.count = std::ssize(std::get<Floats>(value));
      break;
    default:
      entry.integer = get_as<int64_t>(value, entry.name, "an integer");
  }
}

}  // namespace

AttributeTable::AttributeTable(const tenon_op& op, Attributes given)
    : entries(op.attributes, op.attributes + op.attribute_count), values_(std::move(given)) {
  for (auto& [name, value] : values_) {
    const auto entry = std::ranges::find(entries, name, &tenon_attribute::name);
    if (entry == entries.end()) fail(name, "is unknown to this plug-in. Upgrade the plug-in.");
    assign(*entry, value);
  }
  for (tenon_attribute& entry : entries) {
    if (entry.required && !values_.contains(entry.name)) {
      fail(entry.name, "is missing, and has no default. Give a value for it.");
    }
    if (!entry.text) entry.text = "";
  }
}

}  // namespace tenon
