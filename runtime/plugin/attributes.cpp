#include "plugin/attributes.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace tenon {
namespace {

[[noreturn]] void refuse(const std::string& name, const std::string& fault) {
  throw Error(Error::Kind::argument, "the attribute '" + name + "' " + fault);
}

template <class T>
const T& as(const Attribute& value, const char* name, const char* kind) {
  if (const T* held = std::get_if<T>(&value)) return *held;
  refuse(name, std::string("is of another kind. Give ") + kind + ".");
}

void assign(tenon_attribute& entry, Attribute& value) {
  using Reals = std::vector<double>;
  switch (entry.kind) {
    case TENON_REAL:
      if (const auto* whole = std::get_if<int64_t>(&value)) value = static_cast<double>(*whole);
      entry.real = as<double>(value, entry.name, "a number");
      break;
    case TENON_TEXT:
      entry.text = as<std::string>(value, entry.name, "a string").c_str();
      break;
    case TENON_INTEGERS:
      entry.integers = as<Dims>(value, entry.name, "integers").data();
      entry.count = std::ssize(std::get<Dims>(value));
      break;
    case TENON_REALS:
      if (const auto* all = std::get_if<Dims>(&value)) value = Reals(all->begin(), all->end());
      entry.reals = as<Reals>(value, entry.name, "numbers").data();
      entry.count = std::ssize(std::get<Reals>(value));
      break;
    default:
      entry.integer = as<int64_t>(value, entry.name, "an integer");
  }
}

}  // namespace

AttributeTable::AttributeTable(const tenon_op& op, Attributes given)
    : entries(op.attributes, op.attributes + op.attribute_count), values_(std::move(given)) {
  for (auto& [name, value] : values_) {
    const auto entry = std::ranges::find(entries, name, &tenon_attribute::name);
    if (entry == entries.end()) refuse(name, "is unknown to this plug-in. Upgrade the plug-in.");
    assign(*entry, value);
  }
  for (tenon_attribute& entry : entries) {
    if (entry.required && !values_.contains(entry.name)) {
      refuse(entry.name, "is missing, and has no default. Give it.");
    }
    if (!entry.text) entry.text = "";
  }
}

}  // namespace tenon
