// linear_4bit, on `Gemm4Bit`.
#include "backends/native/vector/gemm_4bit.h"
#include "backends/native/work_grid.h"
#include "kernel/registry.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {
namespace {

enum Input4Bit { kRowsInput, kNibbles, kScales, kZeroPoints, kBiasInput, kResidualInput };

// The minimum number of products that is worth a thread.
constexpr int64_t kMinNibbleProducts = 8192 * kLanes<int8_t>;

// An input that the kernel reads in its packed form: the nibbles, the scales or the zero points.
class PackedInput {
 public:
  PackedInput(const Signature& s, Input4Bit index, Scratch& scratch)
      : index_(index),
        layout_(s.inputs[index]),
        is_ready_(layout_.rank() == 0 || (index == kNibbles && s.has_packed_weight)),
        format_(layout_, "4bit", {}, is_ready_ ? 0 : Gemm4Bit::packed_bytes(layout_)),
        buffer_(scratch.reserve(format_.bytes)),
        threads_(s.threads) {}

  PackedWeight operator()(const KernelArgs& a) const {
    if (is_ready_) return {a.input(index_)};
    return get_packed_weight(a.inputs[index_], format_, buffer_(a),
                             [&](std::byte* to, WeightTraits&) {
                               Gemm4Bit::pack(layout_, a.input(index_), to, threads_);
                             });
  }

 private:
  Input4Bit index_;
  Layout layout_;
  bool is_ready_;
  PackedFormat format_;
  Scratch::Slot<std::byte> buffer_;
  int threads_;
};

class Linear4Bit {
 public:
  Linear4Bit(const Signature& s, Scratch& scratch)
      : columns_(s.outputs[0].shape[1]),
        depth_(s.inputs[kRowsInput].shape[1]),
        grid_(make_grid(s.outputs[0].shape[0], s.threads)),
        gemm_(s.inputs[kNibbles], grid_.max_rows(), depth_, s.flag("quantize_input")),
        activation_(s),
        nibbles_(s, kNibbles, scratch),
        scales_(s, kScales, scratch),
        zero_points_(s, kZeroPoints, scratch),
        has_float_zero_points_(s.inputs[kZeroPoints].dtype == DType::f32),
        has_one_zero_point_(s.inputs[kZeroPoints].rank() == 0),
        workspace_(scratch.reserve(gemm_.workspace_bytes(), grid_.workers())) {}

  const char* method() const { return gemm_.method(); }

  void operator()(const KernelArgs& a) const {
    const PackedWeight nibbles = nibbles_(a), scales = scales_(a), zero_points = zero_points_(a);
    const Weight4Bit weight = describe_weight(nibbles.data, scales.data, zero_points.data);
    const bool has_residual = a.inputs.size() > kResidualInput;
    grid_.run([&](WorkGrid::Range part, WorkGrid::Range panels, int worker) {
      for (int64_t row = part.begin; row < part.end; row += gemm_.block_rows()) {
        const int64_t rows = std::min(gemm_.block_rows(), part.end - row);
        const Output4Bit output{
            a.output<float>() + row * columns_, a.input<float>(kBiasInput),
            has_residual ? a.input<float>(kResidualInput) + row * columns_ : nullptr, &activation_};
        gemm_.multiply(a.input<float>(kRowsInput) + row * depth_, rows, weight, panels.begin,
                       panels.end, output, workspace_(a, worker));
      }
    });
  }

 private:
  WorkGrid make_grid(int64_t rows, int threads) const {
    // A few rows cost as much as four, since they wait for the weight.
    const int64_t products = ceil_div(4, rows) * depth_ * Gemm4Bit::kPanelColumns;
    const int64_t panels = ceil_div(columns_, Gemm4Bit::kPanelColumns);
    return {rows, 1, panels, ceil_div(kMinNibbleProducts, products), threads};
  }

  Weight4Bit describe_weight(const std::byte* nibbles, const std::byte* scales,
                             const std::byte* zero_points) const {
    Weight4Bit weight{nibbles, reinterpret_cast<const float*>(scales)};
    const auto* floats = reinterpret_cast<const float*>(zero_points);
    const auto* bytes = reinterpret_cast<const uint8_t*>(zero_points);
    if (has_one_zero_point_) {
      weight.zero_point = has_float_zero_points_ ? *floats : *bytes;
      // The op defines an infinite zero point as NaN. `Gemm4Bit::pack` converts those of blocks.
      if (std::isinf(weight.zero_point)) weight.zero_point = NAN;
    } else if (has_float_zero_points_) {
      weight.float_zero_points = floats;
    } else {
      weight.byte_zero_points = bytes;
    }
    return weight;
  }

  int64_t columns_, depth_;
  WorkGrid grid_;
  Gemm4Bit gemm_;
  LayerActivation activation_;
  PackedInput nibbles_, scales_, zero_points_;
  bool has_float_zero_points_, has_one_zero_point_;
  Scratch::Slot<std::byte> workspace_;
};

Kernel prepare_linear_4bit(const Signature& given) {
  const Signature required = with_layouts(
      given, [](const Layout& layout) { return Layout::row_major(layout.dtype, layout.shape); });
  return with_staging(given, required, [](const Signature& s) {
    Kernel kernel;
    const Linear4Bit linear(s, kernel.scratch);
    kernel.note = linear.method();
    kernel.run = linear;
    return kernel;
  });
}

void check_linear_4bit(const Signature& s) {
  const Layout& x = s.inputs[kRowsInput];
  const Layout& weight = s.inputs[kNibbles];
  const Layout& zero_points = s.inputs[kZeroPoints];
  check(x.rank() == 2 && weight.rank() == 3, "an input with two axes and a weight with three");
  check(Gemm4Bit::has_valid_blocks(weight),
        "a uint8 weight in blocks of 16, 32, 64, 128 or 256 nibbles");
  const int64_t columns = weight.shape[0];
  const Dims blocks{columns, ceil_div(x.shape[1], 2 * weight.shape[2])};
  check(weight.shape[1] == blocks[1], "as many blocks as cover a row of the input");
  check_tensor("the weight's scale", s.inputs[kScales], DType::f32, blocks);
  check_tensor("the weight's zero point", zero_points,
               zero_points.dtype == DType::f32 ? DType::f32 : DType::u8,
               zero_points.rank() == 0 ? Dims{} : blocks);
  check_tensor("the bias", s.inputs[kBiasInput], DType::f32, {columns});
  const Dims shape{x.shape[0], columns};
  if (s.inputs.size() > kResidualInput) {
    check_tensor("the residual", s.inputs[kResidualInput], DType::f32, shape);
  }
  check_tensor("the output", s.outputs[0], DType::f32, shape);
}

bool can_pack_nibbles(const Signature& layer) {
  const Layout& weight = layer.inputs[0];
  return Gemm4Bit::has_valid_blocks(weight) && weight.numel() > 0 &&
         weight == Layout::row_major(weight.dtype, weight.shape);
}

std::shared_ptr<Storage> pack_nibbles(const Layout& layout, const void* weight, int threads) {
  const auto packed = std::make_shared<Storage>(Gemm4Bit::packed_bytes(layout));
  Gemm4Bit::pack(layout, static_cast<const std::byte*>(weight), packed->data(), threads);
  return packed;
}

void add_kernels(Registry& registry) {
  registry.weight_packings["linear_4bit"] = {can_pack_nibbles, pack_nibbles};
  registry.add("linear_4bit", prepare_linear_4bit, check_linear_4bit);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
