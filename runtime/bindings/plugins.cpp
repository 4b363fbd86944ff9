// Plug-ins for Python, whose sizes may be symbols.
#include "plugin/plugins.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "plugin/call.h"
#include "plugin/rule.h"
#include "plugin/table.h"

namespace tenon {
namespace {

using Given = std::map<std::string, Attribute>;
// A dtype's code, and a shape.
using Type = std::pair<int, std::vector<nb::object>>;

// A handle is a place in a list of integers and symbols. Zeroed memory is the size 0.
class Objects final : public SizeAlgebra {
 public:
  Objects(nb::handle least, nb::handle most) : least_(least), most_(most) { constant(0); }

  tenon_size keep(nb::object size) {
    sizes_.push_back(std::move(size));
    return {std::ssize(sizes_) - 1};
  }

  nb::object at(tenon_size size) const {
    if (size.handle >= 0 && size.handle < std::ssize(sizes_)) return sizes_[size.handle];
    throw Error(Error::Kind::plugin, "the shape rule made up a size. Make it with constant().");
  }

  tenon_size constant(int64_t value) override { return keep(nb::int_(value)); }

  tenon_size combine(Operation operation, tenon_size a, tenon_size b) override {
    switch (operation) {
      case Operation::add:
        return keep(at(a) + at(b));
      case Operation::subtract:
        return keep(at(a) - at(b));
      case Operation::multiply:
        return keep(at(a) * at(b));
      case Operation::floor_divide:
        return keep(at(a).floor_div(at(b)));
      default:
        return keep((operation == Operation::minimum ? least_ : most_)(at(a), at(b)));
    }
  }

  bool is_equal(tenon_size a, tenon_size b) override { return at(a).equal(at(b)); }
  bool is_at_least(tenon_size a, tenon_size b) override { return at(a) >= at(b); }
  std::string describe(tenon_size size) override { return nb::str(at(size)).c_str(); }

 private:
  nb::handle least_, most_;
  std::vector<nb::object> sizes_;
};

std::vector<Type> infer(const PluginOp& op, const std::vector<Type>& inputs, Given given,
                        const std::map<std::string, nb::object>& sizes, nb::handle least,
                        nb::handle most) {
  Objects objects(least, most);
  for (const auto& [name, size] : sizes) given[name] = int64_t{0};
  AttributeTable attributes(*op.table, {given.begin(), given.end()});
  for (tenon_attribute& entry : attributes.entries) {
    if (entry.kind == TENON_SIZE) entry.size = objects.keep(sizes.at(entry.name));
  }
  std::vector<SizedType> operands;
  for (const auto& [dtype, shape] : inputs) {
    operands.push_back({static_cast<DType>(dtype)});
    for (const nb::object& size : shape) operands.back().sizes.push_back(objects.keep(size));
  }
  std::vector<Type> outputs;
  for (const auto& [dtype, shape] : apply_rule(*op.table, objects, operands, attributes.entries)) {
    outputs.push_back({static_cast<int>(dtype), {}});
    for (const tenon_size size : shape) outputs.back().second.push_back(objects.at(size));
  }
  return outputs;
}

void run(const PluginOp& op, const std::vector<nb::handle>& inputs,
         const std::vector<nb::handle>& outputs, const Given& given, int threads, bool plain) {
  Signature signature{op.name, {}, {}, {given.begin(), given.end()}, threads};
  const auto read = [](const std::vector<nb::handle>& tensors, std::vector<Layout>& layouts) {
    std::vector<Operand> operands;
    for (const nb::handle tensor : tensors) {
      layouts.push_back(*tensor_of(tensor).layout);
      operands.push_back(tensor_of(tensor).operand());
    }
    return operands;
  };
  const auto from = read(inputs, signature.inputs), to = read(outputs, signature.outputs);
  const nb::gil_scoped_release released;
  const Kernel kernel = plugin_kernel(*op.table, signature, plain);
  const Block scratch(kernel.scratch.bytes());
  kernel.run({from, to, scratch.data()});
}

nb::object default_of(const tenon_attribute& entry) {
  if (entry.required) return nb::none();
  switch (entry.kind) {
    case TENON_REAL:
      return nb::float_(entry.real);
    case TENON_TEXT:
      return nb::str(entry.text ? entry.text : "");
    case TENON_INTEGERS:
      return nb::tuple(nb::cast(Dims(entry.integers, entry.integers + entry.count)));
    case TENON_REALS:
      return nb::tuple(nb::cast(std::vector(entry.reals, entry.reals + entry.count)));
    default:
      return nb::int_(entry.integer);
  }
}

nb::list attributes_of(const PluginOp& op) {
  nb::list all;
  for (const tenon_attribute& entry : std::span(op.table->attributes, op.table->attribute_count)) {
    all.append(nb::make_tuple(entry.name, entry.kind, default_of(entry)));
  }
  return all;
}

template <const char* tenon_op::* list>
std::vector<std::string> names_in(const PluginOp& op) {
  return words_of(op.table->*list);
}

}  // namespace

void bind_plugins(nb::module_& module) {
  nb::class_<PluginOp>(module, "PluginOp")
      .def_ro("name", &PluginOp::name)
      .def_ro("plugin", &PluginOp::plugin)
      .def_ro("version", &PluginOp::version)
      .def_prop_ro("inputs", names_in<&tenon_op::inputs>)
      .def_prop_ro("outputs", names_in<&tenon_op::outputs>)
      .def_prop_ro("attributes", attributes_of)
      .def_prop_ro("gradient", [](const PluginOp& op) { return op.table->gradient; })
      .def_prop_ro("gradient_inputs", names_in<&tenon_op::gradient_inputs>)
      .def_prop_ro("gradient_outputs", names_in<&tenon_op::gradient_outputs>)
      .def_prop_ro("has_plain_kernel", [](const PluginOp& op) { return !!op.table->plain_kernel; })
      .def("infer", infer)
      .def("run", run);
  module.def(
      "load_plugin",
      [](const nb::bytes& path, const std::vector<std::string>& taken) {
        return load_plugin({path.c_str(), path.size()}, taken);
      },
      nb::rv_policy::reference);
}

}  // namespace tenon
