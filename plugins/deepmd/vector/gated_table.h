// The kernels of embed_gated_table and its gradient.
//
// Algorithm. As in table.h, Horner's rule evaluates one interval's polynomials for each slot. The
// values are multiplied by 1 + w gate, and go straight into the atom's sums.
//
// Layout. As in table.h. A row of gates is padded like a row of coefficients.
//
// Blocking. A thread takes a range of atoms. The table is larger than the L2 cache, so each slot
// reads its interval from start to end, and meanwhile prefetches that of the next slot.
#pragma once

#include "mixed_slots.h"
#include "table.h"

namespace deepmd {
namespace {

template <class T>
class GatedTableWorker {
 public:
  GatedTableWorker(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : call_(call),
        mode_(mode),
        attributes_(call->attributes),
        stride_(call->inputs[kTable].shape[3]),
        used_(call, attributes_, allocator),
        atom_(allocator, attributes_.width),
        tangents_(allocator.take<T>(2 * 6 * stride_)) {}

  void run(int64_t begin, int64_t end, T* /*grad_weights*/) {
    // Two slots are located at a time, and each may need room for a tangent line.
    const PolynomialTable<T> tables[]{{call_, 0, tangents_, kGatedBounds},
                                      {call_, 0, tangents_ + 6 * stride_, kGatedBounds}};
    const int64_t result_size = 4 * attributes_.width, env_size = kMixedColumns * used_.slots();
    for (int64_t row = begin; row < end; ++row) {
      const std::span<const UsedSlot> slots = used_.of_row(row);
      if (slots.empty()) return;
      if (mode_ == EmbedMode::value) {
        atom_.clear_sums();
      } else {
        atom_.load_grad(input<T>(call_, kGatedTableGrad) + row * result_size);
        std::fill_n(output<T>(call_, 0) + row * env_size, env_size, 0);
      }
      Polynomials<T> next = tables[0].locate(env(slots[0])[0]);
      for (size_t j = 0; j < slots.size(); ++j) {
        const Polynomials<T> own = next;
        if (j + 1 < slots.size()) next = tables[(j + 1) % 2].locate(env(slots[j + 1])[0]);
        if (mode_ == EmbedMode::value) {
          forward(slots[j], own, next.coefficients);
        } else {
          gradient(slots[j], own, next.coefficients);
        }
      }
      if (mode_ == EmbedMode::value) {
        atom_.store_sums(output<T>(call_, 0) + row * result_size, false);
      }
    }
  }

 private:
  const T* env(const UsedSlot& slot) const {
    return input<T>(call_, kEnv) + kMixedColumns * slot.index;
  }

  // Prefetches the share of an interval that corresponds to the vector at column k.
  [[gnu::always_inline]] static void prefetch(const T* interval, int64_t k) {
    const char* first = reinterpret_cast<const char*>(interval + 6 * k);
    unroll<(6 * kVectorBytes + 63) / 64>([&](int i) { __builtin_prefetch(first + 64 * i); });
  }

  void forward(const UsedSlot& slot, Polynomials<T> polynomials, const T* next) const {
    const T *row = env(slot), *gate = input<T>(call_, kTableGates) + slot.pair * stride_;
    const T share = used_.share(slot), w = attributes_.smooth ? row[4] : 1;
    const T weighted[]{share * row[0], share * row[1], share * row[2], share * row[3]};
    const Matrix<T> sums = atom_.sums;
    for (int64_t k = 0; k < sums.stride; k += kLanes<T>) {
      prefetch(next, k);
      const Vector<T> value = polynomials.evaluate(k, stride_)[0] * (1 + w * load(gate + k));
      unroll<4>([&](int a) { add(sums[a] + k, weighted[a] * value); });
    }
  }

  void gradient(const UsedSlot& slot, Polynomials<T> polynomials, const T* next) const {
    const T *row = env(slot), *gates = input<T>(call_, kTableGates) + slot.pair * stride_;
    const T share = used_.share(slot), w = attributes_.smooth ? row[4] : 1;
    const Matrix<T> grad = atom_.grad;
    Vector<T> sums[kMixedColumns] = {}, chained{};
    for (int64_t k = 0; k < grad.stride; k += kLanes<T>) {
      prefetch(next, k);
      const auto [value, slope] = polynomials.evaluate(k, stride_);
      const Vector<T> gate = load(gates + k), factor = 1 + w * gate, embedding = value * factor;
      Vector<T> along = row[0] * load(grad[0] + k);
      unroll<3>([&](int a) { along += row[a + 1] * load(grad[a + 1] + k); });
      unroll<4>([&](int a) { sums[a] += load(grad[a] + k) * embedding; });
      chained += along * (slope * factor);
      sums[4] += along * (value * gate);
    }
    sums[0] += chained;
    T* to = output<T>(call_, 0) + kMixedColumns * slot.index;
    unroll<4>([&](int a) { to[a] = share * reduce_sum<T>(sums[a]); });
    if (attributes_.smooth) to[4] = share * reduce_sum<T>(sums[4]);
  }

  const tenon_call* call_;
  EmbedMode mode_;
  GatedAttributes attributes_;
  int64_t stride_;
  UsedSlots used_;
  AtomAccumulator<T> atom_;
  T* tangents_;
};

}  // namespace
}  // namespace deepmd
