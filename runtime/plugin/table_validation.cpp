#include "plugin/table_validation.h"

#include <algorithm>
#include <set>
#include <span>

#include "base/error.h"

namespace tenon {
namespace {

void require(bool condition, const std::string& problem) {
  if (!condition) throw Error(Error::Kind::plugin, problem + ". Correct the plug-in's table.");
}

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

void add_name(std::set<std::string>& names, const char* given, const std::string& owner) {
  const std::string name = given ? given : "";
  const auto is_identifier_character = [](char c) {
    return is_letter(c) || c == '_' || (c >= '0' && c <= '9');
  };
  require(is_letter(name[0]) && std::ranges::all_of(name, is_identifier_character),
          owner + " has the name '" + name +
              "', which is not a C identifier that starts with a letter");
  require(names.insert(name).second, owner + " has the name '" + name + "' twice");
}

std::span<const tenon_attribute> attributes_of(const tenon_op& op) {
  return {op.attributes, static_cast<size_t>(op.attribute_count)};
}

// In Python, an op's inputs and attributes become the parameters of a function that also has `out`.
void check_parameter(const std::string& name, const std::string& owner) {
  const auto reserved = split_names(
      "False None True and as assert async await break class continue def del elif else except "
      "finally for from global if import in is lambda nonlocal not or out pass raise return try "
      "while with yield");
  require(!std::ranges::count(reserved, name), owner + " has the reserved name '" + name + "'");
}

void check_op(const tenon_op& op) {
  const std::string owner = std::string("op ") + op.name;
  require(op.version >= 1,
          owner + " has version " + std::to_string(op.version) + ", but versions start at 1");
  require(op.shape && op.kernel, owner + " lacks a shape rule or a kernel");
  require(op.inputs && !split_names(op.outputs).empty(), owner + " lacks its inputs or outputs");
  require(op.attribute_count == 0 || (op.attribute_count > 0 && op.attributes),
          owner + " has attribute_count " + std::to_string(op.attribute_count) +
              ", but no array of that many attributes");
  std::set<std::string> names;
  for (const char* list : {op.inputs, op.outputs}) {
    for (const std::string& name : split_names(list)) add_name(names, name.c_str(), owner);
  }
  for (const std::string& name : split_names(op.inputs)) check_parameter(name, owner);
  for (const tenon_attribute& entry : attributes_of(op)) {
    add_name(names, entry.name, owner);
    check_parameter(entry.name, owner);
    const bool has_items = entry.kind == TENON_INTEGERS ? !!entry.integers : !!entry.reals;
    require(entry.kind >= TENON_INTEGER && entry.kind <= TENON_SIZE &&
                (entry.count == 0 || (entry.count > 0 && has_items)),
            owner + " gives the attribute '" + entry.name + "' the kind " +
                std::to_string(entry.kind) + " and the count " + std::to_string(entry.count) +
                ", but the kind must be from TENON_INTEGER to TENON_SIZE, and a list needs that "
                "many items");
  }
}

void check_gradient(const tenon_op& op, std::span<const tenon_op> ops) {
  const std::string owner = std::string("the gradient of op ") + op.name;
  const auto gradient = std::ranges::find(ops, std::string(op.gradient), &tenon_op::name);
  require(gradient != ops.end(), owner + " is " + op.gradient + ", which the plug-in lacks");
  const auto sources = split_names(op.gradient_inputs), targets = split_names(op.gradient_outputs);
  require(sources.size() == split_names(gradient->inputs).size() &&
              targets.size() == split_names(gradient->outputs).size(),
          owner + " does not list one name for each input and output of " + op.gradient);

  const auto inputs = split_names(op.inputs);
  std::set<std::string> known(inputs.begin(), inputs.end()), without_gradient = known;
  for (const std::string& name : split_names(op.outputs)) known.insert({name, "grad:" + name});
  for (const std::string& name : sources) {
    require(known.contains(name), owner + " reads '" + name + "', which that op lacks");
  }
  for (const std::string& name : targets) {
    require(name == "-" || without_gradient.erase(name),
            owner + " gives '" + name + "', which is not an input of that op or is listed twice");
  }
  const auto own = attributes_of(op);
  for (const tenon_attribute& entry : attributes_of(*gradient)) {
    const auto same = std::ranges::find(own, std::string(entry.name), &tenon_attribute::name);
    require(same == own.end() ? !entry.required : same->kind == entry.kind,
            owner + " needs the attribute '" + entry.name + "', of the same kind, on that op");
  }
}

}  // namespace

std::vector<std::string> split_names(const char* list) {
  std::vector<std::string> words(1);
  for (const char c : std::string_view(list ? list : "")) {
    if (c == ' ') {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  std::erase(words, "");
  return words;
}

void check_table(const tenon_plugin& plugin) {
  std::set<std::string> own, names;
  add_name(own, plugin.name, "the plug-in");
  require(plugin.ops && plugin.op_count > 0, "the plug-in has no ops");
  const std::span ops(plugin.ops, plugin.op_count);
  for (const tenon_op& op : ops) {
    add_name(names, op.name, "an op");
    check_op(op);
  }
  for (const tenon_op& op : ops) {
    if (op.gradient) check_gradient(op, ops);
  }
}

}  // namespace tenon
