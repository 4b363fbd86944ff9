// What the two attention kernels share. attention.cpp chooses between them.
#pragma once

#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/math.h"
#include "kernel/kernel.h"

namespace tenon::TENON_ISA {

// One head of an operand: its last two axes.
template <class T>
struct HeadMatrix {
  T* data;
  int64_t row_step, column_step;

  static HeadMatrix of_head(const Layout& x, const Operand& operand, int64_t head) {
    T* data = static_cast<T*>(operand.data);
    for (int axis = x.rank() - 3; axis >= 0; head /= x.shape[axis--]) {
      data += head % x.shape[axis] * x.strides[axis];
    }
    return {data, x.strides.end()[-2], x.strides.back()};
  }
  T* row(int64_t index) const { return data + index * row_step; }
};

// Copies rows to a dense buffer, in which they are padded with zeros to whole vectors.
template <class T>
HeadMatrix<T> copy_padded(HeadMatrix<T> x, int64_t rows, int64_t columns, T* to) {
  const int64_t pitch = round_up(columns, kLanes<T>);
  if (x.column_step == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; j += kLanes<T>) {
        store(to + i * pitch + j, load_up_to(x.row(i) + j, columns - j));
      }
    }
  } else {
    pack_matrix(x.data, {rows, x.row_step}, {columns, x.column_step}, to, pitch);
    for (int64_t i = 0; i < rows; ++i) std::fill(to + i * pitch + columns, to + (i + 1) * pitch, 0);
  }
  return {to, pitch, 1};
}

// The sizes and options of softmax(q * k^T * scale + mask) * v. All axes but the last two are
// flattened into one index, which is called the head.
template <class T>
struct AttentionProblem {
  enum { kQuery, kKey, kValue, kMask };

  explicit AttentionProblem(const Signature& s)
      : inputs(s.inputs),
        output(s.outputs[0]),
        num_queries(output.shape.end()[-2]),
        num_keys(inputs[kKey].shape.end()[-2]),
        head_dim(inputs[kKey].shape.back()),
        value_dim(output.shape.back()),
        num_heads(output.numel() / num_queries / value_dim),
        group_size(output.rank() > 2 ? output.shape.end()[-3] / inputs[kKey].shape.end()[-3] : 1),
        causal_offset(s.flag("is_causal")
                          ? std::clamp(s.integer("causal_offset"), -num_queries, num_keys)
                          : num_keys),
        scale(s.number<T>("scale")),
        is_masked(inputs.size() > kMask),
        mask_replaces(s.flag("mask_replaces")),
        zero_nans(s.flag("zero_nans")),
        zero_masked_rows(s.flag("zero_masked_rows")) {}

  // The number of leading keys that causality lets this query see.
  int64_t visible_keys(int64_t query) const {
    return std::clamp<int64_t>(query + causal_offset + 1, 0, num_keys);
  }

  // Whether a query whose softmax is NaN gets weights of zero instead.
  bool has_zero_weights(const KernelArgs& a, int64_t head, int64_t query) const {
    if (zero_nans || !zero_masked_rows || !is_masked) return zero_nans;
    const auto masks = HeadMatrix<T>::of_head(inputs[kMask], a.inputs[kMask], head);
    for (int64_t key = 0; key < num_keys; ++key) {
      if (masks.row(query)[key * masks.column_step] != -kInfinity<T>) return false;
    }
    return true;
  }

  std::vector<Layout> inputs;
  Layout output;
  // `head_dim` is the size of a query or a key, and `value_dim` the size of a value.
  int64_t num_queries, num_keys, head_dim, value_dim;
  // Each `group_size` consecutive heads of the queries share one head of the keys and the values.
  int64_t num_heads, group_size;
  // Query i sees the keys up to i + `causal_offset`. Without causality that is all of them.
  int64_t causal_offset;
  T scale;
  // With `mask_replaces`, nonzero mask elements replace the scores instead of being added to them.
  bool is_masked, mask_replaces, zero_nans, zero_masked_rows;
};

// exp(x) for x <= 0. A result that would be denormal is flushed to zero.
template <class V>
[[gnu::always_inline]] inline V exp_of_nonpositive(V x) {
  constexpr Lane<V> kLowest = (std::numeric_limits<Lane<V>>::min_exponent - 1) * std::numbers::ln2;
  if constexpr (std::is_same_v<Lane<V>, float>) {
    // Adding kShift rounds to an integer, and leaves the biased exponent in the low bits.
    constexpr float kShift = 0x1.8p23f + 127;
    constexpr float kLog2e = std::numbers::log2e_v<float>;
    const V shifted = x * kLog2e + kShift;
    const V fraction = polynomial(x * kLog2e - (shifted - kShift), Approximations<float>::kExp2);
    return x < kLowest ? V{} : fraction * reinterpret_cast<V>(bits_of(shifted) << kFractionBits<V>);
  } else {
    return x < kLowest ? V{} : exp(x);
  }
}

// The minimum number of vector multiplications that is worth a thread.
constexpr int64_t kMinAttentionCostPerThread = 8192;

// Both take float or double operands, and an output whose last axis is contiguous.
template <class T>
Kernel panel_attention_kernel(const Signature& s);
template <class T>
Kernel row_attention_kernel(const Signature& s);

}  // namespace tenon::TENON_ISA
