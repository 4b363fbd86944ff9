#pragma once

#include "backends/onednn/primitive.h"
#include "kernel/weight_cache.h"

// What convolutions and linear layers share. Their inputs are (x, weight, [bias], [residual]).
namespace tenon::onednn {

// "none", "relu" or "relu6", and for a linear layer also "tanh", "gelu" or "gelu_tanh".
std::string activation_of(const Signature& signature);

PackedForm packed_form(const Layout& weight, const Descriptor& packed, std::string_view packer);
WeightTraits traits_of(const void* weight, const Layout& layout, int threads);

// The layout of a weight of (groups, outputs, inputs, ...) with every `factor` groups as one.
Layout merged(const Layout& weight, int64_t factor);

// Empty if there is no bias.
Descriptor describe_bias(const Signature& signature);

// Attributes that add the residual, described as `output`, and apply the activation, if any.
dnnl::primitive_attr fused_attributes(const Signature& signature, const Descriptor& output);

struct Layer {
  // Made with `any_order` weights and `fused_attributes`.
  dnnl::primitive_desc descriptor;
  // The weight's memory, with the axes that the descriptor expects.
  Layout weight;
  // Whether the op multiplies weights by zeros that oneDNN skips, or the reverse.
  bool needs_finite_weights = false;
  int input_role = DNNL_ARG_SRC, output_role = DNNL_ARG_DST;
  // The descriptor has this many of the weight's groups as one, with zeros between them.
  int64_t merged_groups = 1;
};

// Runs `layer` on weights that are packed through the weight cache.
Kernel layer_kernel(const Signature& signature, const Layer& layer);

}  // namespace tenon::onednn
