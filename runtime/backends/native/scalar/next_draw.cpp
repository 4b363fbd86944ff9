// The source of a graph's randomness: the generator's state, which `uniform` turns into numbers.
#include "base/generator.h"
#include "kernel/registry.h"
#include "kernel/validation.h"

namespace tenon {
namespace {

Kernel prepare_next_draw(const Signature& s) {
  return {[stride = s.outputs[0].strides[0]](const KernelArgs& a) {
    const auto [seed, draws] = next_draw();
    a.output<uint64_t>()[0] = seed;
    a.output<uint64_t>()[stride] = draws;
  }};
}

void check_next_draw(const Signature& s) {
  check_tensor("the generator's state", s.outputs[0], DType::i64, {2});
}

void add_kernels(Registry& registry) {
  registry.add("next_draw", prepare_next_draw, check_next_draw);
}

const KernelRegistration registration(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
