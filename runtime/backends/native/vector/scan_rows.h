// The inner loops of scans, over rows that follow one another in memory.
#pragma once

#include "backends/native/vector/accumulate.h"

namespace tenon::TENON_ISA {

using LaneIndices = Vector<int64_t>;

template <class V>
inline V permute(V value, LaneIndices sources) {
#if defined(__clang__)
  V result;
  for (int lane = 0; lane < kWideLanes; ++lane) result[lane] = value[sources[lane]];
  return result;
#else
  return __builtin_shuffle(value, sources);
#endif
}

// A place in a scan's input and output. Offsets count in the direction of the scan, so a reverse
// scan has steps of -1. An input step of 0 repeats the vector at `x`.
template <class T>
struct Cursor {
  const T* x;
  T* out;
  int64_t x_step, step;

  Cursor operator+(int64_t offset) const {
    return {x + offset * x_step, out + offset * step, x_step, step};
  }
  // The lowest addresses of the next `count` elements.
  const T* source(int64_t count) const { return x_step < 0 ? x - (count - 1) : x; }
  T* target(int64_t count) const { return step < 0 ? out - (count - 1) : out; }
};

// Scans rows of at least a vector, with a carry for each column.
template <class Op, class T>
void scan_wide_rows(Cursor<T> at, int64_t rows, int64_t stride, int64_t width, Wide<T>* carry) {
  // The last vector overlaps the one before it, so it keeps its own copy of their carries.
  const int64_t last = width - kWideLanes;
  const auto carry_of = [&](int64_t j) { return carry + (at.step < 0 ? last - j : j); };
  auto last_total = load(carry_of(last));
  for (int64_t i = 0; i < rows; ++i) {
    const Cursor<T> row = at + i * stride;
    const T* x = row.source(kWideLanes);
    T* out = row.target(kWideLanes);
    for (int64_t j = 0; j < last; j += kWideLanes) {
      const auto total = Op::apply(load(carry_of(j)), load_wide(x + j * at.x_step));
      store(carry_of(j), total);
      store_narrow(out + j * at.step, total);
    }
    last_total = Op::apply(last_total, load_wide(x + last * at.x_step));
    store_narrow(out + last * at.step, last_total);
  }
}

// Lane i takes lane i + kBy of `value`, or `filler` if there is none.
template <int kBy, class V, size_t... kLane>
inline V shifted(V value, V filler, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(value, filler,
                                 (kLane + kBy < kWideLanes ? kLane + kBy : kLane + kWideLanes)...);
}

// Scans one column. Its shuffles are constant, and none of them waits for the carry.
template <class Op, int kStep, class T>
[[gnu::always_inline]] inline void scan_column(Cursor<T> at, int64_t count, Wide<T> carry) {
  const auto identity = splat(Op::template kIdentity<Wide<T>>);
  const std::make_index_sequence<kWideLanes> lanes;
  const T* x = at.source(kWideLanes);
  T* out = at.target(kWideLanes);
  auto carries = splat(carry);
  int64_t i = 0;
  for (; i + kWideLanes <= count; i += kWideLanes) {
    auto local = load_wide(x + i * at.x_step);
    local = Op::apply(local, shifted<-kStep>(local, identity, lanes));
    if (kWideLanes > 2) local = Op::apply(local, shifted<-2 * kStep>(local, identity, lanes));
    if (kWideLanes > 4) local = Op::apply(local, shifted<-4 * kStep>(local, identity, lanes));
    store_narrow(out + i * kStep, Op::apply(local, carries));
    carries = Op::apply(splat(local[kStep > 0 ? kWideLanes - 1 : 0]), carries);
  }
  for (carry = carries[0]; i < count; ++i) {
    at.out[i * kStep] = carry = Op::apply(carry, Wide<T>{at.x[i * at.x_step]});
  }
}

// Scans rows narrower than a vector inside the registers. In each round a lane takes in the lane
// 1, 2, then 4 rows before it, and at last its column's total from the previous vector.
class NarrowScan {
 public:
  NarrowScan(int64_t width, bool reverse) {
    const auto mirror = [&](int64_t lane) { return reverse ? kWideLanes - 1 - lane : lane; };
    for (int place = 0; place < kWideLanes; ++place) {
      const int64_t lane = mirror(place);
      places_[lane] = place;
      columns_[lane] = reverse ? width - 1 - place % width : place % width;
      for (int round = 0; round <= kRounds; ++round) {
        const int64_t distance = round < kRounds ? width << round : (place / width + 1) * width;
        sources_[round][lane] = mirror((place - distance) & (kWideLanes - 1));
        distances_[round][lane] = round == kRounds || distance <= place ? distance : kNever;
      }
    }
  }

  // One scan of `count` elements, from a carry for each column.
  template <class Op, class T>
  void run(Cursor<T> at, int64_t count, const Wide<T>* carry) const {
    Vector<Wide<T>> start{};
    for (int lane = 0; lane < kWideLanes; ++lane) start[lane] = carry[columns_[lane]];
    sweep<Op, false>(at, count, start, kNever, 0);
  }

  // Scans of `period` elements each, end to end, whose first `skipped` inputs do not count.
  // `at` lies just after those of the first scan.
  template <class Op, class T>
  void run_many(Cursor<T> at, int64_t count, int64_t period, int64_t skipped) const {
    sweep<Op, true>(at, count, splat(Op::template kIdentity<Wide<T>>), period, skipped);
  }

 private:
  static constexpr int kRounds = std::countr_zero(unsigned{kWideLanes});
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  template <class Op, bool kMany, class T>
  [[gnu::noinline]] void sweep(Cursor<T> at, int64_t count, Vector<Wide<T>> carry, int64_t period,
                               int64_t skipped) const {
    LaneIndices sources[kRounds + 1], distances[kRounds + 1];
    for (int round = 0; round <= kRounds; ++round) {
      sources[round] = load(sources_[round]);
      distances[round] = load(distances_[round]);
    }
    // How far each lane is into its own scan.
    LaneIndices depth = kMany ? (load(places_) + skipped) % period : splat(kNever - 1);
    const int64_t advance = kWideLanes % period;
    const auto scan_vector = [&](const T* x, T* out) __attribute__((always_inline)) {
      auto total = load_wide(x);
      if (kMany) total = depth < skipped ? splat(Op::template kIdentity<Wide<T>>) : total;
#pragma GCC unroll 4
      for (int round = 0; round < kRounds; ++round) {
        const auto joined = Op::apply(total, permute(total, sources[round]));
        total = depth >= distances[round] ? joined : total;
      }
      total = depth >= distances[kRounds] ? Op::apply(total, carry) : total;
      carry = permute(total, sources[kRounds]);
      store_narrow(out, total);
      if (kMany) depth = depth >= period - advance ? depth + (advance - period) : depth + advance;
    };
    const int64_t rest = count % kWideLanes, whole = count - rest;
    const T* x = at.source(kWideLanes);
    T* out = at.target(kWideLanes);
    for (int64_t i = 0; i < whole; i += kWideLanes)
      scan_vector(x + i * at.x_step, out + i * at.step);
    if (rest == 0) return;
    T buffer[kWideLanes] = {};
    T* used = at.step < 0 ? buffer + kWideLanes - rest : buffer;
    std::copy_n((at + whole).source(rest), rest, used);
    scan_vector(buffer, buffer);
    std::copy_n(used, rest, (at + whole).target(rest));
  }

  int64_t places_[kWideLanes], columns_[kWideLanes];
  int64_t sources_[kRounds + 1][kWideLanes], distances_[kRounds + 1][kWideLanes];
};

}  // namespace tenon::TENON_ISA
