// Binds plug-ins' ops. In Python their shape rules may run on symbolic sizes.
#include "plugin/plugins.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "plugin/kernel_call.h"
#include "plugin/shape_rule.h"
#include "plugin/table_validation.h"

namespace tenon {
namespace {

using AttributeMap = std::map<std::string, Attribute>;
// A dtype's code, and a shape of integers or symbols.
using SymbolicType = std::pair<int, std::vector<nb::object>>;

// Sizes as Python objects: a handle is an index into a list of integers and symbols. Handle 0 is
// the size 0, so that zeroed memory is a valid size.
class PythonSizeAlgebra final : public SizeAlgebra {
 public:
  PythonSizeAlgebra(nb::handle sym_min, nb::handle sym_max) : sym_min_(sym_min), sym_max_(sym_max) {
    constant(0);
  }

  tenon_size add_handle(nb::object size) {
    sizes_.push_back(std::move(size));
    return {std::ssize(sizes_) - 1};
  }

  nb::object at(tenon_size size) const {
    if (size.handle >= 0 && size.handle < std::ssize(sizes_)) return sizes_[size.handle];
    throw Error(Error::Kind::plugin,
                "the shape rule used the size handle " + std::to_string(size.handle) +
                    ", which Tenon did not issue. Make sizes with rule->constant().");
  }

  tenon_size constant(int64_t value) override { return add_handle(nb::int_(value)); }

  tenon_size combine(Operation operation, tenon_size a, tenon_size b) override {
    switch (operation) {
      case Operation::add:
        return add_handle(at(a) + at(b));
      case Operation::subtract:
        return add_handle(at(a) - at(b));
      case Operation::multiply:
        return add_handle(at(a) * at(b));
      case Operation::floor_divide:
        return add_handle(at(a).floor_div(at(b)));
      default:
        return add_handle((operation == Operation::minimum ? sym_min_ : sym_max_)(at(a), at(b)));
    }
  }

  bool is_equal(tenon_size a, tenon_size b) override { return at(a).equal(at(b)); }
  bool is_at_least(tenon_size a, tenon_size b) override { return at(a) >= at(b); }
  std::string describe(tenon_size size) override { return nb::str(at(size)).c_str(); }

 private:
  nb::handle sym_min_, sym_max_;
  std::vector<nb::object> sizes_;
};

std::vector<SymbolicType> infer(const PluginOp& op, const std::vector<SymbolicType>& inputs,
                                AttributeMap values, const std::map<std::string, nb::object>& sizes,
                                nb::handle sym_min, nb::handle sym_max) {
  PythonSizeAlgebra algebra(sym_min, sym_max);
  for (const auto& [name, size] : sizes) values[name] = int64_t{0};
  AttributeTable attributes(*op.table, {values.begin(), values.end()});
  for (tenon_attribute& entry : attributes.entries) {
    if (entry.kind == TENON_SIZE) entry.size = algebra.add_handle(sizes.at(entry.name));
  }
  std::vector<SizedType> operands;
  for (const auto& [dtype, shape] : inputs) {
    operands.push_back({static_cast<DType>(dtype)});
    for (const nb::object& size : shape) operands.back().sizes.push_back(algebra.add_handle(size));
  }
  std::vector<SymbolicType> outputs;
  for (const auto& [dtype, shape] :
       run_shape_rule(*op.table, algebra, operands, attributes.entries)) {
    outputs.push_back({static_cast<int>(dtype), {}});
    for (const tenon_size size : shape) outputs.back().second.push_back(algebra.at(size));
  }
  return outputs;
}

void run(const PluginOp& op, const std::vector<nb::handle>& inputs,
         const std::vector<nb::handle>& outputs, const AttributeMap& values, int threads,
         bool plain) {
  Signature signature{op.name, {}, {}, {values.begin(), values.end()}, threads};
  const auto read = [](const std::vector<nb::handle>& tensors, std::vector<Layout>& layouts) {
    std::vector<Operand> operands;
    for (const nb::handle tensor : tensors) {
      layouts.push_back(*tensor_of(tensor).layout);
      operands.push_back(tensor_of(tensor).operand());
    }
    return operands;
  };
  const auto input_operands = read(inputs, signature.inputs),
             output_operands = read(outputs, signature.outputs);
  const auto storages = share_storages(input_operands, output_operands);
  const nb::gil_scoped_release released;
  const Kernel kernel = plugin_kernel(*op.table, signature, plain);
  const PooledBuffer scratch(kernel.scratch.bytes());
  kernel.run({input_operands, output_operands, scratch.data()});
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
  return split_names(op.table->*list);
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
