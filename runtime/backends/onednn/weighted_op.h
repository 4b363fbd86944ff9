// The code that convolutions and linear layers share: packed weights, and a fused epilogue of bias,
// residual and activation. The inputs of these ops are (x, weight, [bias], [residual]).
#pragma once

#include "backends/onednn/primitive.h"
#include "kernel/activation.h"
#include "kernel/weight_cache.h"

namespace tenon::onednn {

// The weight cache's key for `weight` in the format `packed`. Declines a format that is opaque.
PackedFormat make_packed_format(const Layout& weight, const MemoryDesc& packed,
                                std::string_view packer);

// Scans a weight for values that are not finite, and for denormals.
WeightTraits scan_weight(const void* weight, const Layout& layout, int threads);

// Takes the layout of a (groups, outputs, inputs, ...) weight, and returns the layout in which
// every `factor` consecutive groups form one larger group.
Layout merge_groups(const Layout& weight, int64_t factor);

// The descriptor of the bias, which is empty if the op has none.
MemoryDesc bias_desc(const Signature& signature);

// Attributes whose post-ops add the residual and apply the activation, where the op has them.
// `output` describes both the output and the residual.
dnnl::primitive_attr make_epilogue_attributes(const Signature& signature, const MemoryDesc& output);

// A convolution or a linear layer, as oneDNN will run it.
struct WeightedOp {
  // It must be created with `any_format_desc` for the weight, and with `make_epilogue_attributes`.
  dnnl::primitive_desc descriptor;
  // The layout of the unpacked weight, with the axes that the descriptor expects.
  Layout weight;
  // Set this if oneDNN and the op's definition differ in which zeros they multiply by the weight,
  // as they do at a padded border. That changes the result if the weight is infinite or NaN.
  bool needs_finite_weights = false;
  int input_arg_id = DNNL_ARG_SRC;
  int output_arg_id = DNNL_ARG_DST;
  // How many of the weight's groups form one block-diagonal group in the descriptor.
  int64_t merged_groups = 1;
};

// Creates the kernel that runs `op`. It keeps the packed weight in the weight cache.
Kernel make_weighted_kernel(const Signature& signature, const WeightedOp& op);

}  // namespace tenon::onednn
