// Binds kernel selection, the backends' registries, the caches and facts about the machine.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/host.h"
#include "bindings/bindings.h"
#include "kernel/weight_cache.h"
#include "plan/sizes.h"

namespace tenon {
namespace {

std::vector<Operand> operands_of(const std::vector<nb::handle>& tensors,
                                 const std::vector<Layout>& expected) {
  std::vector<Operand> operands;
  for (size_t i = 0; i < expected.size(); ++i) {
    const TensorObject& tensor = tensor_of(tensors.at(i));
    if (*tensor.layout != expected[i]) {
      throw Error(Error::Kind::internal,
                  "a kernel was prepared for " + tensors_text({expected[i]}) + " with strides " +
                      shape_text(expected[i].strides) + ", but got " +
                      tensors_text({*tensor.layout}) + " with strides " +
                      shape_text(tensor.layout->strides) + ". This is a bug in Tenon: report it.");
    }
    operands.push_back(tensor.operand());
  }
  return operands;
}

}  // namespace

std::vector<std::shared_ptr<const Storage>> share_storages(std::span<const Operand> inputs,
                                                           std::span<const Operand> outputs) {
  std::vector<std::shared_ptr<const Storage>> storages;
  storages.reserve(inputs.size() + outputs.size());
  for (const auto operands : {inputs, outputs}) {
    for (const Operand& operand : operands) storages.push_back(operand.storage->shared_from_this());
  }
  return storages;
}

const char* run_kernel(const Selection& selection, std::span<const Operand> inputs,
                       std::span<const Operand> outputs) {
  constexpr int64_t kMinElementsToReleaseGil = 4096;
  const Signature& signature = selection.signature;
  if (signature.outputs[0].numel() < kMinElementsToReleaseGil &&
      (signature.inputs.empty() || signature.inputs[0].numel() < kMinElementsToReleaseGil)) {
    return selection.run(inputs, outputs);
  }
  const auto storages = share_storages(inputs, outputs);
  const nb::gil_scoped_release released;
  return selection.run(inputs, outputs);
}

void bind_kernels(nb::module_& module) {
  nb::enum_<Backend>(module, "Backend")
      .value("onednn", Backend::onednn)
      .value("native", Backend::native);

  nb::class_<Selection>(module, "Selection")
      .def("__init__",
           [](Selection* self, std::string op, std::vector<Layout> inputs,
              std::vector<Layout> outputs, const std::map<std::string, Attribute>& attributes,
              int threads, bool in_place, bool ignore_cost, const std::vector<Backend>& backends,
              const std::pair<std::vector<bool>, std::vector<bool>>& dynamic_axes) {
             new (self) Selection({std::move(op),
                                   std::move(inputs),
                                   std::move(outputs),
                                   {attributes.begin(), attributes.end()},
                                   threads,
                                   in_place,
                                   ignore_cost,
                                   /*has_packed_weight=*/false,
                                   last_dynamic_axis(dynamic_axes.first, dynamic_axes.second)},
                                  backends);
           })
      .def("__bool__", [](const Selection& self) { return static_cast<bool>(self.kernel); })
      .def_ro("backend", &Selection::backend)
      .def_ro("refusals", &Selection::refusals)
      .def_prop_ro("note", [](const Selection& self) { return self.kernel.note; })
      .def_prop_ro("memory_bytes", [](const Selection& self) { return self.kernel.memory_bytes; })
      .def("run", [](const Selection& self, const std::vector<nb::handle>& inputs,
                     const std::vector<nb::handle>& outputs) {
        return run_kernel(self, operands_of(inputs, self.signature.inputs),
                          operands_of(outputs, self.signature.outputs));
      });

  module.def("kernel_names", [](Backend backend) { return Registry::of(backend).ops(); });
  module.def("backend_facts", [](Backend backend) { return Registry::of(backend).facts; });
  module.def("instruction_set", [] { return name_of(instruction_set()); });
  module.def("count_usable_cpus", count_usable_cpus);
  module.def("set_weight_cache_budget", set_weight_cache_budget);
  module.def("weight_cache_bytes", weight_cache_bytes);
  module.def("clear_weight_cache", clear_weight_cache);
  module.def("pooled_bytes_in_use", pooled_bytes_in_use);
  module.def("release_idle_memory", release_idle_memory);
}

}  // namespace tenon
