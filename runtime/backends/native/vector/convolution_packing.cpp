// A packed weight is the panels of `PackedFilters`, followed by its `WeightTraits`.
#include "backends/native/vector/convolution_packing.h"

#include "kernel/convolution_cost.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

int64_t panel_bytes(const Layout& weight) {
  return round_up(weight.shape[0], kPanelFilters) * (weight.bytes() / weight.shape[0]);
}

// A layer with a 2-d window is left out. Winograd's method makes its weight up to four times as
// large, which takes too long to redo on every run.
bool is_wide_layer(const Signature& layer) {
  constexpr int64_t kMinChannels = 128;
  const Layout& weight = layer.inputs[0];
  const bool is_pointwise = weight.rank() == 4 && weight.shape[2] * weight.shape[3] == 1;
  if (weight.dtype != DType::f32 || !(weight.rank() == 3 || is_pointwise)) return false;
  return layer.attributes.contains("groups") && layer.integer("groups") == 1 &&
         std::min(weight.shape[0], weight.shape[1]) >= kMinChannels && weight.numel() > 0 &&
         weight.numel() / weight.shape[0] <= kMaxFloatReductionSize;
}

std::shared_ptr<Storage> pack_weight(const Layout& layout, const void* weight, int threads) {
  Scratch scratch;
  const PackedFilters filters(layout, layout.rank() == 3 ? Dims{2, 1} : Dims{2, 3, 1}, scratch,
                              threads);
  const auto packed = std::make_shared<Storage>(panel_bytes(layout) + sizeof(WeightTraits));
  // A weight without a storage is packed into the scratch memory.
  const Operand source{const_cast<void*>(weight)};
  const WeightTraits traits = filters({{&source, 1}, {}, packed->data()}, 0).traits;
  new (packed->data() + panel_bytes(layout)) WeightTraits(traits);
  return packed;
}

void add_kernels(Registry& registry) {
  for (const char* op : {"conv", "fused_conv"}) {
    registry.weight_packings[op] = {is_wide_layer, pack_weight};
  }
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace

PackedWeight model_panels(const KernelArgs& arguments, const Layout& weight) {
  const std::byte* panels = arguments.input(1);
  return {panels, *reinterpret_cast<const WeightTraits*>(panels + panel_bytes(weight))};
}

}  // namespace tenon::TENON_ISA
