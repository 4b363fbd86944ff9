// The ops from 8-bit tensors to an 8-bit tensor: `quantized_add`, `quantized_avg_pool` and
// `table_lookup`. The elementwise ones take dense tensors in one order, and threads divide the
// elements. The pool is channels-last, with channels as the SIMD lanes, and threads divide the
// output pixels.
#include "backends/native/pooling_geometry.h"
#include "backends/native/quantization_checks.h"
#include "backends/native/vector/bytes.h"
#include "backends/native/vector/epilogue.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

// Makes the output and the inputs of its rank dense, in the output's order.
Signature with_dense_operands(const Signature& s) {
  const Dims order = s.outputs[0].order();
  return with_layouts(s, [&](const Layout& layout) {
    return layout.rank() == std::ssize(order) ? Layout::dense(layout.dtype, layout.shape, order)
                                              : Layout::row_major(layout.dtype, layout.shape);
  });
}

Kernel prepare_quantized_add(const Signature& signature) {
  return with_staging(signature, with_dense_operands(signature), [](const Signature& s) {
    return Kernel{[count = s.outputs[0].numel(), threads = s.threads,
                   clamp = ClampActivation<float>(s), a_dtype = s.inputs[0].dtype,
                   b_dtype = s.inputs[3].dtype, y_dtype = s.outputs[0].dtype](const KernelArgs& a) {
      parallel_for(threads, count, kGrainSize, [&](int64_t begin, int64_t end, int) {
        const float y_scale = *a.input<float>(6);
        const Vector<float> a_factor = splat(*a.input<float>(1) / y_scale);
        const Vector<float> b_factor = splat(*a.input<float>(4) / y_scale);
        const ByteLoader load_a({a_dtype, *a.input<uint8_t>(2)});
        const ByteLoader load_b({b_dtype, *a.input<uint8_t>(5)});
        const ByteRounder rounder({y_dtype, *a.input<uint8_t>(7)}, clamp.low / y_scale,
                                  clamp.high / y_scale);
        const uint8_t* left = a.input<uint8_t>(0) + begin;
        const uint8_t* right = a.input<uint8_t>(3) + begin;
        round_row(rounder, a.output<uint8_t>() + begin, end - begin, [=](int64_t i, int64_t n) {
          return fused_multiply_add(load_a(left + i, n), a_factor, load_b(right + i, n) * b_factor);
        });
      });
    }};
  });
}

void check_quantized_add(const Signature& s) {
  const Layout& y = s.outputs[0];
  check_quantized(s, "the first term", s.inputs[0], 1);
  check_quantized(s, "the second term", s.inputs[3], 4);
  check_quantized(s, "the output", y, 6);
  check(s.inputs[0].shape == y.shape && s.inputs[3].shape == y.shape,
        "two terms with the shape of the output");
}

// Sums one vector of channels over a window. A float holds the sum of 2^16 bytes exactly.
[[gnu::always_inline]] inline Vector<float> sum_window(const ByteLoader& load_pixel,
                                                       const uint8_t* image, int64_t channels,
                                                       std::span<const int64_t> taps,
                                                       int64_t count) {
  constexpr size_t kExactTaps = 1 << 16;
  Vector<float> total{};
  for (size_t first = 0; first < taps.size(); first += kExactTaps) {
    Vector<float> partial{};
    for (const int64_t tap : taps.subspan(first, std::min(kExactTaps, taps.size() - first)))
      partial += load_pixel(image + tap * channels, count);
    total += partial;
  }
  return total;
}

Kernel prepare_channels_last_avg_pool(const Signature& s) {
  const PoolingGeometry geometry(s, s.inputs[0].shape, s.outputs[0].shape);
  const int64_t channels = geometry.channels;
  const int64_t pixels = geometry.images * geometry.output_plane;
  const int64_t grain = ceil_div(kGrainSize, channels * geometry.max_taps);
  Kernel kernel;
  const auto buffers =
      kernel.scratch.reserve<int64_t>(geometry.max_taps, worker_count(s.threads, pixels, grain));
  kernel.run = [=, threads = s.threads, x_dtype = s.inputs[0].dtype,
                y_dtype = s.outputs[0].dtype](const KernelArgs& a) {
    parallel_for(threads, pixels, grain, [&](int64_t begin, int64_t end, int worker) {
      const ByteLoader load_pixel({x_dtype, *a.input<uint8_t>(2)});
      const ByteRounder rounder({y_dtype, *a.input<uint8_t>(4)});
      const float factor = *a.input<float>(1) / *a.input<float>(3);
      const int64_t image_size = geometry.input_plane * channels;
      const uint8_t* image = a.input<uint8_t>(0) + begin / geometry.output_plane * image_size;
      auto pixel = geometry.pixel_at(begin % geometry.output_plane);
      for (int64_t i = begin; i < end; ++i) {
        const auto taps = geometry.taps(pixel, buffers(a, worker));
        const float divisor = geometry.divisor(pixel);
        round_row(rounder, a.output<uint8_t>() + i * channels, channels, [&](int64_t c, int64_t n) {
          return sum_window(load_pixel, image + c, channels, taps, n) * factor / divisor;
        });
        if (geometry.advance(pixel)) image += image_size;
      }
    });
  };
  return kernel;
}

Kernel prepare_quantized_avg_pool(const Signature& s) {
  Signature required = s;
  for (Layout* layout : {&required.inputs[0], &required.outputs[0]})
    *layout = Layout::channels_last(layout->dtype, layout->shape);
  return with_staging(s, required, prepare_channels_last_avg_pool);
}

void check_quantized_avg_pool(const Signature& s) {
  check_quantized(s, "the input", s.inputs[0], 1);
  check_quantized(s, "the output", s.outputs[0], 3);
  check_pooling_windows(s, s.inputs[0], s.outputs[0]);
}

void look_up(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t count) {
  int64_t i = 0;
#if defined(__AVX2__)
  // A shuffle reads one row of 16 entries. Each half of the table is stored as the differences of
  // its rows, and an index accumulates those of all rows up to its own.
  constexpr int kRow = 16, kHalf = 128, kUnroll = 2;
  Vector<int8_t> differences[2][kHalf / kRow];
  for (int start = 0; start < 2 * kHalf; start += kRow) {
    auto* to = reinterpret_cast<uint8_t*>(&differences[start / kHalf][start % kHalf / kRow]);
    auto row = load<uint8_t, kRow>(table + start);
    if (start % kHalf) row ^= load<uint8_t, kRow>(table + start - kRow);
    for (int offset = 0; offset < kVectorBytes; offset += kRow) store(to + offset, row);
  }
  for (; i + kUnroll * kVectorBytes <= count; i += kUnroll * kVectorBytes) {
    const auto* from = reinterpret_cast<const int8_t*>(x + i);
    Vector<int8_t> index[kUnroll], low[kUnroll] = {}, high[kUnroll] = {};
    for (int j = 0; j < kUnroll; ++j) index[j] = load(from + j * kVectorBytes) & (kHalf - 1);
#pragma GCC unroll 8
    for (int row = 0; row < kHalf / kRow; ++row) {
      for (int j = 0; j < kUnroll; ++j) {
        pin(low[j] ^= shuffle_bytes(differences[0][row], index[j]));
        pin(high[j] ^= shuffle_bytes(differences[1][row], index[j]));
        pin(index[j] -= kRow);
      }
    }
    for (int j = 0; j < kUnroll; ++j)
      store(y + i + j * kVectorBytes, load(from + j * kVectorBytes) < 0 ? high[j] : low[j]);
  }
#endif
  for (; i < count; ++i) y[i] = table[x[i]];
}

Kernel prepare_table_lookup(const Signature& signature) {
  return with_staging(signature, with_dense_operands(signature), [](const Signature& s) {
    return Kernel{[count = s.outputs[0].numel(), threads = s.threads,
                   flip = ZeroPoint(s.inputs[0].dtype, 0).flip](const KernelArgs& a) {
      parallel_for(threads, count, kGrainSize, [&](int64_t begin, int64_t end, int) {
        uint8_t table[256];
        std::rotate_copy(a.input<uint8_t>(1), a.input<uint8_t>(1) + flip, a.input<uint8_t>(1) + 256,
                         table);
        look_up(table, a.input<uint8_t>(0) + begin, a.output<uint8_t>() + begin, end - begin);
      });
    }};
  });
}

void check_table_lookup(const Signature& s) {
  const Layout& table = s.inputs[1];
  check_bytes("the table", table);
  check_tensor("the table", table, table.dtype, {256});
  check_tensor("the output", s.outputs[0], table.dtype, s.inputs[0].shape);
}

void add_kernels(Registry& registry) {
  registry.add("quantized_add", prepare_quantized_add, check_quantized_add);
  registry.add("quantized_avg_pool", prepare_quantized_avg_pool, check_quantized_avg_pool);
  registry.add("table_lookup", prepare_table_lookup, check_table_lookup);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
