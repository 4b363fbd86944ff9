#include "backends/onednn/layer.h"

#include <cmath>
#include <optional>

#include "backends/onednn/special_values.h"

namespace tenon::onednn {
namespace {

constexpr size_t kWeight = 1, kBias = 2, kResidual = 3;
constexpr int kResidualRole = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1;

// In place, the residual is no operand: the primitive adds to what the output holds.
bool reads_residual(const Signature& signature) {
  return signature.inputs.size() > kResidual && !signature.in_place;
}

const void* optional_input(const Arguments& arguments, size_t index) {
  return index < arguments.inputs.size() ? arguments.input(index) : nullptr;
}

// Fetches a layer's weights in the order that its primitive chose.
class Weights {
 public:
  Weights(Kernel& kernel, const Layer& layer, int threads)
      : weight_(layer.weight),
        plain_(merged(layer.weight, layer.merged_groups)),
        form_(packed_form(weight_, layer.descriptor.weights_desc(0), "onednn")),
        reorder_(Primitive::reorder(kernel, describe(plain_), layer.descriptor.weights_desc(0))),
        spare_(kernel.scratch.reserve(form_.bytes)),
        threads_(threads) {
    if (const int64_t factor = layer.merged_groups; factor > 1) {
      // Each group's block lies on the diagonal of its merged group.
      Layout from = weight_, to = plain_;
      from.shape.insert(from.shape.begin(), plain_.shape[0]);
      from.strides.insert(from.strides.begin(), factor * weight_.strides[0]);
      from.shape[1] = factor;
      to.shape = from.shape;
      to.strides.insert(to.strides.begin() + 1, weight_.shape[1] * plain_.strides[1] +
                                                    weight_.shape[2] * plain_.strides[2]);
      merge_ = copy_kernel(from, to, threads);
      merged_ = kernel.scratch.reserve(plain_.bytes());
    }
  }

  PackedWeight operator()(const Arguments& arguments) const {
    const Operand& weight = arguments.inputs[kWeight];
    const auto pack = [&](std::byte* to, WeightTraits& traits) {
      traits = traits_of(weight.data, weight_, threads_);
      if (merge_) {
        std::fill_n(merged_(arguments), plain_.bytes(), std::byte{});
        run_on(merge_, weight.data, merged_(arguments));
      }
      reorder_(arguments, {merge_ ? merged_(arguments) : weight.data, to});
    };
    return packed_weight(weight, form_, spare_(arguments), pack);
  }

 private:
  Layout weight_, plain_;
  PackedForm form_;
  Primitive reorder_;
  Kernel merge_;
  Scratch::Slot<std::byte> spare_, merged_;
  int threads_;
};

}  // namespace

std::string activation_of(const Signature& signature) {
  return signature.attributes.contains("activation") ? signature.text("activation") : "none";
}

PackedForm packed_form(const Layout& weight, const Descriptor& packed, std::string_view packer) {
  require(packed.get_format_kind() == dnnl::memory::format_kind::blocked,
          "oneDNN wants these weights in an opaque form");
  Dims order;
  for (const Dims& part : {packed.get_padded_dims(), packed.get_strides(), packed.get_inner_blks(),
                           packed.get_inner_idxs()}) {
    order.insert(order.end(), part.begin(), part.end());
  }
  return {weight, packer, order, static_cast<int64_t>(packed.get_size())};
}

WeightTraits traits_of(const void* weight, const Layout& layout, int threads) {
  const auto [least, greatest] = magnitudes(weight, layout, threads);
  return {!std::isfinite(greatest), std::fpclassify(least) == FP_SUBNORMAL};
}

Layout merged(const Layout& weight, int64_t factor) {
  if (factor == 1) return weight;
  Dims shape = weight.shape;
  shape[0] /= factor;
  shape[1] *= factor;
  shape[2] *= factor;
  return Layout::row_major(weight.dtype, shape);
}

Descriptor describe_bias(const Signature& signature) {
  return signature.inputs.size() > kBias ? describe(signature.inputs[kBias]) : Descriptor();
}

dnnl::primitive_attr fused_attributes(const Signature& signature, const Descriptor& output) {
  dnnl::post_ops steps;
  if (signature.in_place) {
    steps.append_sum();
  } else if (reads_residual(signature)) {
    steps.append_binary(dnnl::algorithm::binary_add, output);
  }
  const std::string activation = activation_of(signature);
  if (activation == "relu") {
    steps.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
  } else if (activation == "relu6") {
    steps.append_eltwise(dnnl::algorithm::eltwise_clip, 0, signature.number<float>("threshold"));
  } else if (activation == "tanh") {
    steps.append_eltwise(dnnl::algorithm::eltwise_tanh, 0, 0);
  } else if (activation == "gelu") {
    steps.append_eltwise(dnnl::algorithm::eltwise_gelu_erf, 0, 0);
  } else if (activation == "gelu_tanh") {
    steps.append_eltwise(dnnl::algorithm::eltwise_gelu_tanh, 0, 0);
  }
  return attributes(steps);
}

Kernel layer_kernel(const Signature& signature, const Layer& layer) {
  const bool activates = activation_of(signature) != "none";
  std::optional<NanGuard> guard;
  if (activates || !signature.in_place) guard.emplace(signature);

  Kernel kernel;
  std::vector roles{layer.input_role, DNNL_ARG_WEIGHTS, layer.output_role, DNNL_ARG_BIAS};
  // Asked about this role where the first post-op is of another kind, oneDNN answers with garbage.
  if (reads_residual(signature)) roles.push_back(kResidualRole);
  const Primitive primitive(kernel, layer.descriptor, roles);
  const Weights weights(kernel, layer, signature.threads);
  kernel.run = [=, needs_finite = layer.needs_finite_weights, merges = layer.merged_groups > 1,
                input = signature.inputs[0], threads = signature.threads](const Arguments& a) {
    if (merges && !std::isfinite(magnitudes(a.input(0), input, threads).greatest)) {
      a.refusal = "merged groups would pass an infinity or a NaN to each other";
      return;
    }
    const PackedWeight packed = weights(a);
    if (needs_finite && packed.traits.non_finite) {
      a.refusal = "oneDNN would mishandle an infinite or NaN weight at the border";
      return;
    }
    const auto compute = [&] {
      primitive(a, {a.input(0), packed.data, a.output(), optional_input(a, kBias),
                    optional_input(a, kResidual)});
    };
    // A flushed weight times an infinity is a false NaN, so flushing is guarded too.
    if (guard && (activates || packed.traits.denormal)) {
      (*guard)(a, compute, packed.traits.denormal);
    } else {
      compute();
    }
  };
  return kernel;
}

}  // namespace tenon::onednn
