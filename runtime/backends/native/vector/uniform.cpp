// Uniform random numbers in [0, 1) from the counter-based generator Philox4x32-10 (Salmon et al.,
// 2011).
//
// Each number depends only on the seed, the stream and its row-major index, and not on the number
// of threads. Each SIMD lane computes one Philox block of four 32-bit words, which gives four
// floats or two doubles.
#include <algorithm>
#include <array>

#include "backends/native/vector/simd.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// Each lane holds a 32-bit word in its low half. Its high half is ignored.
using Words = Vector<uint64_t>;

Words widening_product(Words words, uint32_t factor) {
#if defined(__AVX512F__)
  return Words(_mm512_maskz_mul_epu32(0xff, __m512i(words), _mm512_set1_epi64(factor)));
#elif defined(__AVX2__)
  return Words(_mm256_mul_epu32(__m256i(words), _mm256_set1_epi64x(factor)));
#else
  return (words & 0xffffffff) * factor;
#endif
}

std::array<Words, 4> philox(Words block, uint64_t seed, uint64_t stream) {
  std::array<Words, 4> w{block, block >> 32, splat(stream), splat(stream >> 32)};
#pragma GCC unroll 10
  for (uint64_t round = 0; round < 10; ++round) {
    const Words first = widening_product(w[0], 0xd2511f53);
    const Words second = widening_product(w[2], 0xcd9e8d57);
    w = {second >> 32 ^ w[1] ^ (seed + round * 0x9e3779b9), second,
         first >> 32 ^ w[3] ^ ((seed >> 32) + round * 0xbb67ae85), first};
  }
  return w;
}

// Blocks are generated in batches, so that their rounds overlap in the CPU's pipeline.
constexpr int kBatchBlocks = 32;

template <class T>
constexpr int kBatchSize = kBatchBlocks * 16 / sizeof(T);

// Fills `out` with batch number `batch`. Each number has `bits` random bits.
template <class T>
void fill_batch(const uint64_t* state, int64_t batch, int bits, T* out) {
  uint64_t words[4][kBatchBlocks];
  Words block;
  for (int lane = 0; lane < kLanes<uint64_t>; ++lane) block[lane] = batch * kBatchBlocks + lane;
  for (int i = 0; i < kBatchBlocks; i += kLanes<uint64_t>) {
    const auto result = philox(block + i, state[0], state[1]);
    for (int word = 0; word < 4; ++word) store(&words[word][i], result[word]);
  }
  const T scale = T{1} / (int64_t{1} << bits);
  for (int i = 0; i < kBatchBlocks; ++i) {
    const auto word = [&](int index) { return static_cast<uint32_t>(words[index][i]); };
    for (size_t k = 0; k < 16 / sizeof(T); ++k) {
      if constexpr (std::is_same_v<T, float>) {
        out[4 * i + k] = static_cast<int32_t>(word(k) >> (32 - bits)) * scale;
      } else {
        out[2 * i + k] =
            static_cast<int64_t>((uint64_t{word(2 * k)} << 32 | word(2 * k + 1)) >> 11) * scale;
      }
    }
  }
}

template <class T>
Kernel uniform_kernel(const Signature& s, int bits) {
  return {[bits, count = s.outputs[0].numel(), threads = s.threads](const KernelArgs& a) {
    constexpr int64_t size = kBatchSize<T>;
    parallel_for(threads, ceil_div(count, size), kGrainSize / 4 / size,
                 [&](int64_t begin, int64_t end, int) {
                   for (int64_t batch = begin; batch < end; ++batch) {
                     T last_batch[size];
                     T* out = a.output<T>() + batch * size;
                     const int64_t remaining = count - batch * size;
                     fill_batch(a.input<uint64_t>(0), batch, bits,
                                remaining < size ? last_batch : out);
                     if (remaining < size) std::copy_n(last_batch, remaining, out);
                   }
                 });
  }};
}

Kernel prepare_uniform(const Signature& s) {
  const DType dtype = s.outputs[0].dtype;
  const int bits = dtype == DType::f64   ? 53
                   : dtype == DType::f32 ? 24
                   : dtype == DType::f16 ? 11
                                         : 8;
  const Signature required = with_layouts(s, [](const Layout& layout) {
    return Layout::row_major(compute_dtype(layout.dtype), layout.shape);
  });
  return with_staging(s, required, [&](const Signature& dense) {
    return visit_floating(dtype, [&]<class T>() { return uniform_kernel<T>(dense, bits); });
  });
}

void check_uniform(const Signature& s) {
  check_tensor("the generator's state", s.inputs[0], DType::i64, {2});
}

void add_kernels(Registry& registry) { registry.add("uniform", prepare_uniform, check_uniform); }

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
