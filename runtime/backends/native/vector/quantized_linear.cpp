// integer_linear, quantized_linear and requantized_linear, on `IntegerGemm`.
#include "backends/native/quantization_checks.h"
#include "backends/native/vector/integer_gemm.h"
#include "backends/native/work_grid.h"
#include "kernel/registry.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {
namespace {

// The inputs. Each op has the first few, and may have a residual after them.
enum LinearInput {
  kX,
  kWeight,
  kXZero,
  kWeightZero,
  kXScale,
  kWeightScale,
  kBias,
  kYScale,
  kYZero
};

size_t residual_index(const Signature& s) {
  return s.op == "requantized_linear" ? kYZero + 1 : kBias + 1;
}

void pack_integer_weight(const Layout& layout, const uint8_t* weight, std::byte* to, int threads) {
  constexpr int64_t kPanel = IntegerGemm::kPanelColumns;
  const int64_t columns = layout.shape[0];
  const IntegerGemm gemm(columns, layout.shape[1]);
  const int64_t grain = ceil_div(kGrainSize, kPanel * layout.shape[1]);
  parallel_for(threads, ceil_div(columns, kPanel), grain, [&](int64_t begin, int64_t end, int) {
    gemm.pack(weight, layout.strides[0], layout.strides[1], layout.dtype == DType::i8, to,
              begin * kPanel, std::min(end * kPanel, columns));
  });
}

class QuantizedLinear {
 public:
  QuantizedLinear(const Signature& s, Scratch& scratch)
      : s_(s),
        gemm_(s.inputs[kWeight].shape[0], s.inputs[kWeight].shape[1]),
        activation_(s),
        format_(s.inputs[kWeight], "integer", {}, gemm_.packed_bytes()),
        residual_(residual_index(s)),
        grid_(make_grid(s)),
        block_rows_(gemm_.block_rows(grid_.max_rows())),
        packed_(scratch.reserve(s.has_packed_weight ? 0 : format_.bytes)),
        workspace_(scratch.reserve(gemm_.workspace_bytes(block_rows_), grid_.workers())) {}

  void operator()(const KernelArgs& a) const {
    const auto pack = [&](std::byte* to, WeightTraits&) {
      pack_integer_weight(s_.inputs[kWeight], a.input<uint8_t>(kWeight), to, s_.threads);
    };
    const PackedWeight packed =
        s_.has_packed_weight ? PackedWeight{a.input(kWeight)}
                             : get_packed_weight(a.inputs[kWeight], format_, packed_(a), pack);
    const IntegerWeight weight{packed.data, s_.inputs[kWeight].dtype == DType::i8,
                               parameter<uint8_t>(a, kWeightZero)};
    grid_.run([&](WorkGrid::Range part, WorkGrid::Range panels, int worker) {
      for (int64_t row = part.begin; row < part.end; row += block_rows_) {
        gemm_.multiply(rows(a, row, std::min(block_rows_, part.end - row)), weight,
                       panels.begin * IntegerGemm::kPanelColumns,
                       panels.end * IntegerGemm::kPanelColumns, epilogue(a, row),
                       workspace_(a, worker));
      }
    });
  }

 private:
  WorkGrid make_grid(const Signature& s) const {
    const int64_t rows = s.outputs[0].shape[0];
    const int64_t panels = ceil_div(s.outputs[0].shape[1], IntegerGemm::kPanelColumns);
    const int64_t tile_rows = std::min<int64_t>(rows, 4);
    return {rows, 1, panels, gemm_.grain(tile_rows) * tile_rows, s.threads};
  }

  template <class T>
  PerIndex<T> parameter(const KernelArgs& a, LinearInput input) const {
    return {a.input<T>(input), s_.inputs[input].numel() > 1};
  }

  IntegerRows rows(const KernelArgs& a, int64_t row, int64_t count) const {
    const Layout& x = s_.inputs[kX];
    return {a.input<uint8_t>(kX) + row * x.shape[1], count, x.shape[1], x.dtype == DType::i8,
            parameter<uint8_t>(a, kXZero).from(row)};
  }

  IntegerEpilogue epilogue(const KernelArgs& a, int64_t row) const {
    const DType dtype = s_.outputs[0].dtype;
    const int64_t pitch = s_.outputs[0].shape[1];
    IntegerEpilogue result{.out = {a.output() + row * pitch * item_size(dtype), dtype, pitch}};
    if (dtype == DType::i32) return result;
    result.row_scales = parameter<float>(a, kXScale).from(row);
    result.column_scales = parameter<float>(a, kWeightScale);
    result.bias = a.input<float>(kBias);
    result.activation = &activation_;
    if (a.inputs.size() > residual_) {
      result.residual = {a.input<float>(residual_) + row * pitch, DType::f32, pitch};
    }
    if (dtype != DType::f32) {
      result.out.scale = *a.input<float>(kYScale);
      result.out.zero_point = *a.input<uint8_t>(kYZero);
    }
    return result;
  }

  Signature s_;
  IntegerGemm gemm_;
  LayerActivation activation_;
  PackedFormat format_;
  size_t residual_;
  WorkGrid grid_;
  int64_t block_rows_;
  Scratch::Slot<std::byte> packed_, workspace_;
};

Kernel prepare_quantized_linear(const Signature& given) {
  Signature required = with_layouts(
      given, [](const Layout& layout) { return Layout::row_major(layout.dtype, layout.shape); });
  required.inputs[kWeight] = given.inputs[kWeight];
  return with_staging(given, required, [](const Signature& s) {
    Kernel kernel{.note = has_vnni() ? "vnni" : "int16"};
    kernel.run = QuantizedLinear(s, kernel.scratch);
    return kernel;
  });
}

void check_quantized_linear(const Signature& s) {
  const Layout& x = s.inputs[kX];
  const Layout& weight = s.inputs[kWeight];
  check(x.rank() == 2 && weight.rank() == 2, "an input and a weight with two axes each");
  check(x.shape[1] == weight.shape[1], "an input with as many columns as the weight");
  check(x.shape[1] <= kMaxIntegerDepth, "at most 32768 input features");
  check_bytes("the weight", weight);
  check_scalar_or_vector("the input's zero point", s.inputs[kXZero], x.dtype, x.shape[0]);
  check_scalar_or_vector("the weight's zero point", s.inputs[kWeightZero], weight.dtype,
                         weight.shape[0]);
  const Dims shape{x.shape[0], weight.shape[0]};
  if (s.op == "integer_linear") return check_tensor("the output", s.outputs[0], DType::i32, shape);

  check_scalar_or_vector("the input's scale", s.inputs[kXScale], DType::f32, x.shape[0]);
  check_scalar_or_vector("the weight's scale", s.inputs[kWeightScale], DType::f32, weight.shape[0]);
  check_tensor("the bias", s.inputs[kBias], DType::f32, {weight.shape[0]});
  if (s.inputs.size() > residual_index(s)) {
    check_tensor("the residual", s.inputs.back(), DType::f32, shape);
  }
  const Layout& y = s.outputs[0];
  const bool is_requantized = s.op == "requantized_linear";
  if (is_requantized) check_quantized(s, "the output", y, kYScale);
  check_tensor("the output", y, is_requantized ? y.dtype : DType::f32, shape);
}

bool can_pack_integer_weight(const Signature& layer) {
  const Layout& weight = layer.inputs[0];
  return is_8bit(weight.dtype) && weight.rank() == 2 && weight.numel() > 0;
}

std::shared_ptr<Storage> pack_integer_storage(const Layout& layout, const void* weight,
                                              int threads) {
  const auto packed =
      std::make_shared<Storage>(IntegerGemm(layout.shape[0], layout.shape[1]).packed_bytes());
  pack_integer_weight(layout, static_cast<const uint8_t*>(weight), packed->data(), threads);
  return packed;
}

void add_kernels(Registry& registry) {
  for (const char* op : {"integer_linear", "quantized_linear", "requantized_linear"}) {
    registry.add(op, prepare_quantized_linear, check_quantized_linear);
    registry.weight_packings[op] = {can_pack_integer_weight, pack_integer_storage};
  }
  registry.facts["vnni"] = has_vnni() ? "yes" : "no";
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
