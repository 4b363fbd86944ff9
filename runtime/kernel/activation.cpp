#include "kernel/activation.h"

#include "kernel/registry.h"

namespace tenon {

std::string activation_of(const Signature& s) {
  return s.attributes.contains("activation") ? s.text("activation") : "none";
}

InPlaceActivation::InPlaceActivation(const Signature& s) {
  if (!s.attributes.contains("shift")) return;
  parameter = s.number("threshold");
  scale = s.number("scale");
  shift = s.number("shift");
  const std::string& name = s.text("activation");
  const bool is_clamp = name == "none" || name.starts_with("relu");
  if (is_clamp && scale == 1 && shift == 0) return;
  function =
      Registry::of(Backend::native).find_activation(is_clamp ? "none" : name, s.outputs[0].dtype);
}

Kernel with_activation_pass(const Signature& s, Kernel kernel) {
  const InPlaceActivation activation(s);
  if (!kernel || !activation) return kernel;
  kernel.run = [activation, output = s.outputs[0], threads = s.threads,
                layer = std::move(kernel.run)](const KernelArgs& a) {
    layer(a);
    parallel_for(threads, output.numel(), kGrainSize / 4, [&](int64_t begin, int64_t end, int) {
      activation(a.output() + begin * item_size(output.dtype), 1, end - begin, 0);
    });
  };
  return kernel;
}

}  // namespace tenon
