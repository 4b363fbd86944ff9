// The inner loops of cumsum and cumprod, over rows that are adjacent in memory. The loop depends on
// the width of a row:
//
// - Rows of at least one vector keep a carry for each column, and need no shuffles.
// - A single column is scanned within each vector by shifts of 1, 2 and 4 lanes (Hillis-Steele).
// - Rows narrower than a vector use the same method, with shuffles chosen at run time.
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

// A position in a scan's input and output. Offsets count in the direction of the scan, so a reverse
// scan has steps of -1. An input step of 0 repeats the vector at `x`.
template <class T>
struct ScanCursor {
  const T* x;
  T* out;
  int64_t x_step, step;

  ScanCursor operator+(int64_t offset) const {
    return {x + offset * x_step, out + offset * step, x_step, step};
  }
  // The lowest addresses of the next `count` elements.
  const T* source(int64_t count) const { return x_step < 0 ? x - (count - 1) : x; }
  T* target(int64_t count) const { return step < 0 ? out - (count - 1) : out; }
};

// Scans rows that are at least one vector wide, with a carry for each column.
template <class Op, class T>
void scan_wide_rows(ScanCursor<T> cursor, int64_t rows, int64_t stride, int64_t width,
                    Wide<T>* carry) {
  // The last vector overlaps the previous one, so it keeps its own copy of the shared carries.
  const int64_t last = width - kWideLanes;
  const auto carry_of = [&](int64_t j) { return carry + (cursor.step < 0 ? last - j : j); };
  auto last_total = load(carry_of(last));
  for (int64_t i = 0; i < rows; ++i) {
    const ScanCursor<T> row = cursor + i * stride;
    const T* x = row.source(kWideLanes);
    T* out = row.target(kWideLanes);
    for (int64_t j = 0; j < last; j += kWideLanes) {
      const auto total = Op::apply(load(carry_of(j)), load_wide(x + j * cursor.x_step));
      store(carry_of(j), total);
      store_narrow(out + j * cursor.step, total);
    }
    last_total = Op::apply(last_total, load_wide(x + last * cursor.x_step));
    store_narrow(out + last * cursor.step, last_total);
  }
}

// Lane i of the result is lane i + kBy of `value`, or a lane of `filler` if that is out of range.
template <int kBy, class V, size_t... kLane>
inline V shift_lanes(V value, V filler, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(value, filler,
                                 (kLane + kBy < kWideLanes ? kLane + kBy : kLane + kWideLanes)...);
}

// Scans one contiguous column. The shuffles are compile-time constants, and none of them depends on
// the carry, so consecutive vectors overlap in the pipeline.
template <class Op, int kStep, class T>
[[gnu::always_inline]] inline void scan_column(ScanCursor<T> cursor, int64_t count, Wide<T> carry) {
  const auto identity = splat(Op::template kIdentity<Wide<T>>);
  const std::make_index_sequence<kWideLanes> lanes;
  const T* x = cursor.source(kWideLanes);
  T* out = cursor.target(kWideLanes);
  auto carries = splat(carry);
  int64_t i = 0;
  for (; i + kWideLanes <= count; i += kWideLanes) {
    auto local = load_wide(x + i * cursor.x_step);
    local = Op::apply(local, shift_lanes<-kStep>(local, identity, lanes));
    if (kWideLanes > 2) local = Op::apply(local, shift_lanes<-2 * kStep>(local, identity, lanes));
    if (kWideLanes > 4) local = Op::apply(local, shift_lanes<-4 * kStep>(local, identity, lanes));
    store_narrow(out + i * kStep, Op::apply(local, carries));
    carries = Op::apply(splat(local[kStep > 0 ? kWideLanes - 1 : 0]), carries);
  }
  for (carry = carries[0]; i < count; ++i) {
    carry = Op::apply(carry, Wide<T>{cursor.x[i * cursor.x_step]});
    cursor.out[i * kStep] = carry;
  }
}

// Scans rows that are narrower than a vector, in registers. In successive rounds, each lane is
// combined with the lane 1, 2 and 4 rows before it, and finally with its column's total from the
// previous vector.
class NarrowScan {
 public:
  NarrowScan(int64_t width, bool reverse) {
    const auto mirror = [&](int64_t lane) { return reverse ? kWideLanes - 1 - lane : lane; };
    for (int position = 0; position < kWideLanes; ++position) {
      const int64_t lane = mirror(position);
      positions_[lane] = position;
      columns_[lane] = reverse ? width - 1 - position % width : position % width;
      for (int round = 0; round <= kRounds; ++round) {
        const int64_t distance = round < kRounds ? width << round : (position / width + 1) * width;
        sources_[round][lane] = mirror((position - distance) & (kWideLanes - 1));
        distances_[round][lane] = round == kRounds || distance <= position ? distance : kNever;
      }
    }
  }

  // Runs one scan of `count` elements, starting from a carry for each column.
  template <class Op, class T>
  void run(ScanCursor<T> cursor, int64_t count, const Wide<T>* carry) const {
    Vector<Wide<T>> start{};
    for (int lane = 0; lane < kWideLanes; ++lane) start[lane] = carry[columns_[lane]];
    scan<Op, false>(cursor, count, start, kNever, 0);
  }

  // Runs consecutive scans of `period` elements each. The first `skipped` inputs of each scan are
  // ignored. `cursor` points just after the skipped inputs of the first scan.
  template <class Op, class T>
  void run_many(ScanCursor<T> cursor, int64_t count, int64_t period, int64_t skipped) const {
    scan<Op, true>(cursor, count, splat(Op::template kIdentity<Wide<T>>), period, skipped);
  }

 private:
  static constexpr int kRounds = std::countr_zero(unsigned{kWideLanes});
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  template <class Op, bool kManyScans, class T>
  [[gnu::noinline]] void scan(ScanCursor<T> cursor, int64_t count, Vector<Wide<T>> carry,
                              int64_t period, int64_t skipped) const {
    LaneIndices sources[kRounds + 1], distances[kRounds + 1];
    for (int round = 0; round <= kRounds; ++round) {
      sources[round] = load(sources_[round]);
      distances[round] = load(distances_[round]);
    }
    // The position of each lane within its own scan.
    LaneIndices positions = kManyScans ? (load(positions_) + skipped) % period : splat(kNever - 1);
    const int64_t advance = kWideLanes % period;
    const auto scan_vector = [&](const T* x, T* out) __attribute__((always_inline)) {
      auto total = load_wide(x);
      if (kManyScans) total = positions < skipped ? splat(Op::template kIdentity<Wide<T>>) : total;
#pragma GCC unroll 4
      for (int round = 0; round < kRounds; ++round) {
        const auto joined = Op::apply(total, permute(total, sources[round]));
        total = positions >= distances[round] ? joined : total;
      }
      total = positions >= distances[kRounds] ? Op::apply(total, carry) : total;
      carry = permute(total, sources[kRounds]);
      store_narrow(out, total);
      if (kManyScans)
        positions =
            positions >= period - advance ? positions + (advance - period) : positions + advance;
    };
    const int64_t remainder = count % kWideLanes;
    const int64_t full_count = count - remainder;
    const T* x = cursor.source(kWideLanes);
    T* out = cursor.target(kWideLanes);
    for (int64_t i = 0; i < full_count; i += kWideLanes)
      scan_vector(x + i * cursor.x_step, out + i * cursor.step);
    if (remainder == 0) return;
    T buffer[kWideLanes] = {};
    T* used = cursor.step < 0 ? buffer + kWideLanes - remainder : buffer;
    std::copy_n((cursor + full_count).source(remainder), remainder, used);
    scan_vector(buffer, buffer);
    std::copy_n(used, remainder, (cursor + full_count).target(remainder));
  }

  int64_t positions_[kWideLanes], columns_[kWideLanes];
  int64_t sources_[kRounds + 1][kWideLanes], distances_[kRounds + 1][kWideLanes];
};

}  // namespace tenon::TENON_ISA
