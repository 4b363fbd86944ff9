#pragma once

#include "backends/onednn/primitive.h"

// What convolutions and linear layers share. Their inputs are (x, weight, [bias], [residual]).
namespace tenon::onednn {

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
};

// Runs `layer` on weights that are packed through the weight cache.
Kernel layer_kernel(const Signature& signature, const Layer& layer);

}  // namespace tenon::onednn
