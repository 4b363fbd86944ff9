// The loops of batch norm: reductions and elementwise passes over a dense tensor, with separate
// values for each channel (axis 1).
//
// There are two ways to traverse the tensor:
//
// - If a channel's contiguous plane is at least two vectors long, as in NCHW, the planes are
//   processed in pieces, and the channel's values are broadcast.
// - Otherwise, as in NHWC, the tensor is seen as rows in which each column belongs to one channel.
//   The SIMD lanes are columns. Narrow rows are folded into wider ones, so the last row may be
//   shorter.
//
// A piece, or a block of `kBlockRows` rows, is summed in T. Those sums are merged in double.
#pragma once

#include <array>

#include "backends/native/vector/accumulate.h"
#include "kernel/kernel.h"

namespace tenon::TENON_ISA {

// Two sums over the same `count` elements. V is a double or a vector of doubles.
template <class V = double>
struct PartialSums {
  double count;
  V first, second;
};

// Runs per-channel reductions and elementwise passes over one layout.
template <class T>
class ChannelLoops {
 public:
  // N arrays, each with a value for every column, or for every channel if planes are long.
  template <size_t N>
  using Table = std::array<T*, N>;
  static constexpr int kBlockRows = kVectorRegisters / 2;

  ChannelLoops(const Layout& x, int threads, Scratch& scratch)
      : count(x.shape[1]),
        size_(x.numel()),
        plane_(count == 1 ? size_ : x.strides[1]),
        by_planes_(plane_ >= 2 * kLanes<T>),
        width_(by_planes_ ? count : folded_width(count * plane_)),
        padded_(round_up(width_, kLanes<T>)),
        unit_(by_planes_ ? 1 : width_),
        units_(ceil_div(size_, unit_)),
        grain_(ceil_div(kGrainSize, unit_)),
        threads_(threads),
        workers_(worker_count(threads, units_, grain_)),
        table_(scratch.reserve<T>(padded_, kMaxTableArrays)),
        channel_sums_(scratch.reserve<PartialSums<>>(count, workers_)),
        column_sums_(scratch.reserve<double>(by_planes_ ? 0 : 2 * padded_, workers_)) {}

  // Builds a table from `values(channel)`, which returns an array of N. It overwrites the previous
  // table.
  template <size_t N>
  Table<N> make_table(const KernelArgs& a, const auto& values) const {
    static_assert(N <= kMaxTableArrays);
    Table<N> table;
    for (size_t k = 0; k < N; ++k) table[k] = table_(a, k);
    for (int64_t channel = 0; channel < count; ++channel) {
      const std::array<T, N> row = values(channel);
      for (size_t k = 0; k < N; ++k) table[k][channel] = row[k];
    }
    if (width_ == count) return table;
    for (T* column : table) {
      for (int64_t channel = count - 1; channel >= 0; --channel) {
        std::fill_n(column + channel * plane_, plane_, T{column[channel]});
      }
      for (int64_t j = count * plane_; j < width_; ++j) column[j] = column[j - count * plane_];
    }
    return table;
  }

  // Calls `body(offset, chunk, entries)` on every vector of the tensor, with that vector's entries
  // of the table.
  template <size_t N>
  void map(Table<N> table, const auto& body) const {
    parallel_for(threads_, units_, grain_, [&](int64_t begin, int64_t end, int) {
      // Local copies, which the stores cannot alias.
      const auto apply = body;
      const Table<N> columns = table;
      if (by_planes_) {
        return for_each_piece(
            begin, end, plane_, [&](int64_t offset, int64_t size, int64_t channel) {
              const auto entries =
                  read_entries(columns, [&](T* column) { return splat(column[channel]); });
              for_each_chunk<T>(size, [&](auto chunk) { apply(offset, chunk, entries); });
            });
      }
      for (int64_t offset = begin * width_; offset < end * width_; offset += width_) {
        for_each_chunk<T>(std::min(width_, size_ - offset), [&](auto chunk) {
          apply(offset, chunk,
                read_entries(columns, [&](T* column) { return chunk.read(column); }));
        });
      }
    });
  }

  // Reduces each channel to its sums. `statistic` has `piece`, which sums a piece of a plane,
  // `block`, which sums one vector of columns over a block of rows, and `merge`.
  template <class Statistic>
  const PartialSums<>* reduce(const KernelArgs& a, const Statistic& statistic) const {
    parallel_for(threads_, units_, grain_, [&](int64_t begin, int64_t end, int worker) {
      PartialSums<>* channel_sums = channel_sums_(a, worker);
      std::fill_n(channel_sums, count, PartialSums<>{});
      if (!by_planes_)
        return reduce_rows(statistic, begin, end, column_sums_(a, worker), channel_sums);
      for_each_piece(begin, end, kPieceSize, [&](int64_t offset, int64_t size, int64_t channel) {
        Statistic::merge(channel_sums[channel], statistic.piece(offset, size, channel));
      });
    });
    PartialSums<>* total = channel_sums_(a);
    for (int worker = 1; worker < workers_; ++worker) {
      for (int64_t channel = 0; channel < count; ++channel) {
        const PartialSums<>& sums = channel_sums_(a, worker)[channel];
        if (sums.count > 0) Statistic::merge(total[channel], sums);
      }
    }
    return total;
  }

  const int64_t count;

 private:
  static constexpr int kMaxTableArrays = 4;
  static constexpr int64_t kPieceSize = 32 * kLanes<T>;

  // The row width after several narrow rows are folded into one row of full vectors.
  int64_t folded_width(int64_t row) const {
    const int64_t full_width = std::lcm(row, kLanes<T>);
    return row < 8 * kLanes<T> && size_ >= full_width * kBlockRows ? full_width : row;
  }

  template <size_t N>
  [[gnu::always_inline]] static auto read_entries(const Table<N>& table, const auto& read) {
    std::array<Vector<T>, N> entries;
    for (size_t k = 0; k < N; ++k) entries[k] = read(table[k]);
    return entries;
  }

  // Calls `body(offset, size, channel)` on pieces of planes of at most `max_size` elements.
  void for_each_piece(int64_t begin, int64_t end, int64_t max_size, const auto& body) const {
    int64_t channel = begin / plane_ % count;
    int64_t plane_end = (begin / plane_ + 1) * plane_;
    while (begin < end) {
      const int64_t size = std::min({max_size, plane_end - begin, end - begin});
      body(begin, size, channel);
      begin += size;
      if (begin < plane_end) continue;
      plane_end += plane_;
      if (++channel == count) channel = 0;
    }
  }

  template <class Statistic>
  void reduce_rows(const Statistic statistic, int64_t begin, int64_t end, double* firsts,
                   PartialSums<>* channel_sums) const {
    double* seconds = firsts + padded_;
    std::fill_n(firsts, 2 * padded_, 0.0);
    const int64_t stride = width_;
    const int64_t full_rows = std::min(end, size_ / width_);
    const int64_t last_row_width = full_rows < end ? size_ % width_ : 0;
    const auto add_block = [&](int64_t row, auto rows, int64_t width) {
      for_each_chunk<T>(width, [&](auto chunk) {
        // The reads below go down the columns, so the next block is prefetched in memory order.
        const int64_t prefetch_offset = (row + rows) * stride + chunk.start * rows;
        for (int64_t i = 0; i < rows * kLanes<T>; i += kAlignment / sizeof(T)) {
          statistic.prefetch(prefetch_offset + i);
        }
        const auto halves = statistic.block(row * stride, rows, stride, chunk);
        for (int half = 0; half < kHalves<T>; ++half) {
          const int64_t j = chunk.start + half * kWideLanes;
          PartialSums<Vector<double>> total{double(row - begin), load(firsts + j),
                                            load(seconds + j)};
          Statistic::merge(total, halves[half]);
          store(firsts + j, total.first);
          store(seconds + j, total.second);
        }
      });
    };
    int64_t row = begin;
    for (; row + kBlockRows <= full_rows; row += kBlockRows) {
      add_block(row, std::integral_constant<int, kBlockRows>(), width_);
    }
    if (row < full_rows) add_block(row, full_rows - row, width_);
    for (int64_t j = 0, channel = 0; j < width_; j += plane_) {
      for (int64_t k = j; k < j + plane_ && full_rows > begin; ++k) {
        Statistic::merge(channel_sums[channel],
                         PartialSums<>{double(full_rows - begin), firsts[k], seconds[k]});
      }
      if (j < last_row_width) {
        Statistic::merge(channel_sums[channel], statistic.piece(full_rows * stride + j, plane_, j));
      }
      if (++channel == count) channel = 0;
    }
  }

  const int64_t size_, plane_;
  const bool by_planes_;
  const int64_t width_, padded_;
  // Threads divide the tensor in units, which are elements if planes are long and rows otherwise.
  const int64_t unit_, units_, grain_;
  const int threads_, workers_;
  const Scratch::Slot<T> table_;
  const Scratch::Slot<PartialSums<>> channel_sums_;
  const Scratch::Slot<double> column_sums_;
};

}  // namespace tenon::TENON_ISA
