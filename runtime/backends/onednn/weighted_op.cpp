#include "backends/onednn/weighted_op.h"

#include <cmath>
#include <optional>

#include "backends/onednn/special_values.h"

namespace tenon::onednn {
namespace {

// Indices among the op's inputs.
constexpr size_t kWeight = 1;
constexpr size_t kBias = 2;
constexpr size_t kResidual = 3;

// The residual is the second operand of the first post-op.
constexpr int kResidualArgId = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1;

// Whether the residual is an argument of the primitive. In place it is not, because the output
// already holds the residual and the primitive adds to it.
bool reads_residual(const Signature& signature) {
  return signature.inputs.size() > kResidual && !signature.in_place;
}

const void* optional_input(const KernelArgs& arguments, size_t index) {
  return index < arguments.inputs.size() ? arguments.input(index) : nullptr;
}

// Gets an op's weight from the weight cache, packed in the format that its primitive chose.
class WeightPacker {
 public:
  WeightPacker(Kernel& kernel, const WeightedOp& op, int threads)
      : weight_(op.weight),
        unpacked_(merge_groups(op.weight, op.merged_groups)),
        format_(make_packed_format(weight_, op.descriptor.weights_desc(0), "onednn")),
        reorder_(
            Primitive::reorder(kernel, to_memory_desc(unpacked_), op.descriptor.weights_desc(0))),
        uncached_buffer_(kernel.scratch.reserve(format_.bytes)),
        threads_(threads) {
    if (const int64_t factor = op.merged_groups; factor > 1) {
      // A merged group is block-diagonal. View both layouts as (merged groups, factor, outputs,
      // inputs, ...), so that one strided copy puts each original group on its diagonal.
      Layout from = weight_;
      Layout to = unpacked_;
      from.shape.insert(from.shape.begin(), unpacked_.shape[0]);
      from.strides.insert(from.strides.begin(), factor * weight_.strides[0]);
      from.shape[1] = factor;
      to.shape = from.shape;
      const int64_t diagonal_stride =
          weight_.shape[1] * unpacked_.strides[1] + weight_.shape[2] * unpacked_.strides[2];
      to.strides.insert(to.strides.begin() + 1, diagonal_stride);
      merge_copy_ = make_copy_kernel(from, to, threads);
      merged_buffer_ = kernel.scratch.reserve(unpacked_.bytes());
    }
  }

  PackedWeight operator()(const KernelArgs& arguments) const {
    const Operand& weight = arguments.inputs[kWeight];
    const auto pack = [&](std::byte* to, WeightTraits& traits) {
      traits = scan_weight(weight.data, weight_, threads_);
      if (merge_copy_) {
        std::fill_n(merged_buffer_(arguments), unpacked_.bytes(), std::byte{});
        run_unary_kernel(merge_copy_, weight.data, merged_buffer_(arguments));
      }
      reorder_(arguments, {merge_copy_ ? merged_buffer_(arguments) : weight.data, to});
    };
    return get_packed_weight(weight, format_, uncached_buffer_(arguments), pack);
  }

 private:
  Layout weight_;
  // The layout that the reorder reads. It differs from `weight_` only if groups are merged.
  Layout unpacked_;
  PackedFormat format_;
  Primitive reorder_;
  Kernel merge_copy_;
  // This holds the packed weight when the cache cannot.
  Scratch::Slot<std::byte> uncached_buffer_;
  Scratch::Slot<std::byte> merged_buffer_;
  int threads_;
};

}  // namespace

PackedFormat make_packed_format(const Layout& weight, const MemoryDesc& packed,
                                std::string_view packer) {
  require(packed.get_format_kind() == dnnl::memory::format_kind::blocked,
          "oneDNN wants these weights in an opaque format");
  Dims format_key;
  for (const Dims& part : {packed.get_padded_dims(), packed.get_strides(), packed.get_inner_blks(),
                           packed.get_inner_idxs()}) {
    format_key.insert(format_key.end(), part.begin(), part.end());
  }
  return {weight, packer, format_key, static_cast<int64_t>(packed.get_size())};
}

WeightTraits scan_weight(const void* weight, const Layout& layout, int threads) {
  const auto [min, max] = magnitude_range(weight, layout, threads);
  return {!std::isfinite(max), std::fpclassify(min) == FP_SUBNORMAL};
}

Layout merge_groups(const Layout& weight, int64_t factor) {
  if (factor == 1) return weight;
  Dims shape = weight.shape;
  shape[0] /= factor;
  shape[1] *= factor;
  shape[2] *= factor;
  return Layout::row_major(weight.dtype, shape);
}

MemoryDesc bias_desc(const Signature& signature) {
  return signature.inputs.size() > kBias ? to_memory_desc(signature.inputs[kBias]) : MemoryDesc();
}

dnnl::primitive_attr make_epilogue_attributes(const Signature& signature,
                                              const MemoryDesc& output) {
  dnnl::post_ops post_ops;
  if (signature.in_place) {
    post_ops.append_sum();
  } else if (reads_residual(signature)) {
    post_ops.append_binary(dnnl::algorithm::binary_add, output);
  }
  const std::string activation = activation_of(signature);
  if (activation == "relu") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
  } else if (activation == "relu6") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_clip, 0, signature.number<float>("threshold"));
  } else if (activation == "tanh") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_tanh, 0, 0);
  } else if (activation == "gelu") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_gelu_erf, 0, 0);
  } else if (activation == "gelu_tanh") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_gelu_tanh, 0, 0);
  } else if (activation == "sigmoid") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_logistic, 0, 0);
  } else if (activation == "silu") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_swish, 1, 0);
  } else if (activation == "hardswish") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_hardswish, 1.0f / 6, 0.5f);
  } else if (activation == "leaky_relu") {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_relu, signature.number<float>("threshold"), 0);
  }
  if (const InPlaceActivation rest(signature); rest.scale != 1 || rest.shift != 0) {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_linear, rest.scale, rest.shift);
  }
  return make_attributes(post_ops);
}

Kernel make_weighted_kernel(const Signature& signature, const WeightedOp& op) {
  const bool has_activation = activation_of(signature) != "none";
  std::optional<NanGuard> guard;
  if (has_activation || !signature.in_place) guard.emplace(signature);

  Kernel kernel;
  std::vector arg_ids{op.input_arg_id, DNNL_ARG_WEIGHTS, op.output_arg_id, DNNL_ARG_BIAS};
  // Pass this ID only if the first post-op is binary. Otherwise oneDNN returns a garbage
  // descriptor.
  if (reads_residual(signature)) arg_ids.push_back(kResidualArgId);
  const Primitive primitive(kernel, op.descriptor, arg_ids);
  const WeightPacker get_weight(kernel, op, signature.threads);
  kernel.run = [=, needs_finite = op.needs_finite_weights, has_merged_groups = op.merged_groups > 1,
                input = signature.inputs[0], threads = signature.threads](const KernelArgs& args) {
    if (has_merged_groups && !std::isfinite(magnitude_range(args.input(0), input, threads).max)) {
      args.fallback_reason = "merged groups would pass an infinity or a NaN to each other";
      return;
    }
    const PackedWeight packed = get_weight(args);
    if (needs_finite && packed.traits.non_finite) {
      args.fallback_reason = "oneDNN would mishandle an infinite or NaN weight at the border";
      return;
    }
    const auto compute = [&] {
      primitive(args, {args.input(0), packed.data, args.output(), optional_input(args, kBias),
                       optional_input(args, kResidual)});
    };
    // Denormal weights are flushed to zero for speed. Zero times infinity would then give a NaN
    // that the op should not produce, so flushing needs the guard too.
    if (guard && (has_activation || packed.traits.denormal)) {
      (*guard)(args, compute, packed.traits.denormal);
    } else {
      compute();
    }
  };
  return kernel;
}

}  // namespace tenon::onednn
