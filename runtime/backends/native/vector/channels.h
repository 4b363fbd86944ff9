// Passes over a dense tensor that treat each channel of axis 1 on its own.
#pragma once

#include <array>

#include "backends/native/vector/accumulate.h"
#include "kernel/kernel.h"

namespace tenon::TENON_ISA {

// Two sums over `count` elements, as doubles or as vectors of them.
template <class V = double>
struct Tally {
  double count;
  V first, second;
};

// Long planes of one channel are taken in pieces. Otherwise the tensor is taken as rows of `width`
// elements, the last perhaps shorter, in which each column belongs to one channel.
template <class T>
class Channels {
 public:
  // N numbers for each column, or for each channel where planes are long.
  template <size_t N>
  using Table = std::array<T*, N>;
  static constexpr int kBlockRows = kVectorRegisters / 2;

  Channels(const Layout& x, int threads, Scratch& scratch)
      : count(x.shape[1]),
        size_(x.numel()),
        plane_(count == 1 ? size_ : x.strides[1]),
        by_planes_(plane_ >= 2 * kLanes<T>),
        width_(by_planes_ ? count : folded(count * plane_)),
        padded_(round_up(width_, kLanes<T>)),
        unit_(by_planes_ ? 1 : width_),
        units_(ceil_div(size_, unit_)),
        grain_(ceil_div(kGrain, unit_)),
        threads_(threads),
        workers_(worker_count(threads, units_, grain_)),
        table_(scratch.reserve<T>(padded_, kMostColumns)),
        tallies_(scratch.reserve<Tally<>>(count, workers_)),
        sums_(scratch.reserve<double>(by_planes_ ? 0 : 2 * padded_, workers_)) {}

  // The table of `values(channel)`, an array. It replaces the previous table.
  template <size_t N>
  Table<N> tabulate(const Arguments& a, const auto& values) const {
    static_assert(N <= kMostColumns);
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

  // Calls `body(offset, part, entries)` on every vector, with its entries of the table.
  template <size_t N>
  void map(Table<N> table, const auto& body) const {
    parallel_for(threads_, units_, grain_, [&](int64_t begin, int64_t end, int) {
      // Local copies, which the stores cannot alias.
      const auto apply = body;
      const Table<N> columns = table;
      if (by_planes_) {
        return for_each_piece(begin, end, plane_, [&](int64_t at, int64_t size, int64_t channel) {
          const auto entries =
              entries_of(columns, [&](T* column) { return splat(column[channel]); });
          for_each_part<T>(size, [&](auto part) { apply(at, part, entries); });
        });
      }
      for (int64_t at = begin * width_; at < end * width_; at += width_) {
        for_each_part<T>(std::min(width_, size_ - at), [&](auto part) {
          apply(at, part, entries_of(columns, [&](T* column) { return part.read(column); }));
        });
      }
    });
  }

  // A tally for each channel. `statistic` measures a piece of a plane, or one vector of columns in
  // a block of rows, and merges tallies.
  template <class Statistic>
  const Tally<>* measure(const Arguments& a, const Statistic& statistic) const {
    parallel_for(threads_, units_, grain_, [&](int64_t begin, int64_t end, int worker) {
      Tally<>* tallies = tallies_(a, worker);
      std::fill_n(tallies, count, Tally<>{});
      if (!by_planes_) return measure_rows(statistic, begin, end, sums_(a, worker), tallies);
      for_each_piece(begin, end, kPiece, [&](int64_t at, int64_t size, int64_t channel) {
        Statistic::merge(tallies[channel], statistic.piece(at, size, channel));
      });
    });
    Tally<>* total = tallies_(a);
    for (int worker = 1; worker < workers_; ++worker) {
      for (int64_t channel = 0; channel < count; ++channel) {
        const Tally<>& tally = tallies_(a, worker)[channel];
        if (tally.count > 0) Statistic::merge(total[channel], tally);
      }
    }
    return total;
  }

  const int64_t count;

 private:
  static constexpr int kMostColumns = 4;
  static constexpr int64_t kPiece = 32 * kLanes<T>;

  // Several narrow rows make one, of whole vectors.
  int64_t folded(int64_t row) const {
    const int64_t whole = std::lcm(row, kLanes<T>);
    return row < 8 * kLanes<T> && size_ >= whole * kBlockRows ? whole : row;
  }

  template <size_t N>
  [[gnu::always_inline]] static auto entries_of(const Table<N>& table, const auto& read) {
    std::array<Vector<T>, N> entries;
    for (size_t k = 0; k < N; ++k) entries[k] = read(table[k]);
    return entries;
  }

  // Calls `body(offset, size, channel)` on pieces of planes, none longer than `longest`.
  void for_each_piece(int64_t begin, int64_t end, int64_t longest, const auto& body) const {
    int64_t channel = begin / plane_ % count, plane_end = (begin / plane_ + 1) * plane_;
    while (begin < end) {
      const int64_t size = std::min({longest, plane_end - begin, end - begin});
      body(begin, size, channel);
      if ((begin += size) < plane_end) continue;
      plane_end += plane_;
      if (++channel == count) channel = 0;
    }
  }

  template <class Statistic>
  void measure_rows(const Statistic statistic, int64_t begin, int64_t end, double* firsts,
                    Tally<>* tallies) const {
    double* seconds = firsts + padded_;
    std::fill_n(firsts, 2 * padded_, 0.0);
    const int64_t stride = width_, whole = std::min(end, size_ / width_);
    const int64_t rest = whole < end ? size_ % width_ : 0;
    const auto add_block = [&](int64_t row, auto rows, int64_t width) {
      for_each_part<T>(width, [&](auto part) {
        // The next block is fetched in the order of memory, which the reads below do not follow.
        const int64_t ahead = (row + rows) * stride + part.start * rows;
        for (int64_t i = 0; i < rows * kLanes<T>; i += kAlignment / sizeof(T)) {
          statistic.prefetch(ahead + i);
        }
        const auto halves = statistic.block(row * stride, rows, stride, part);
        for (int half = 0; half < kHalves<T>; ++half) {
          const int64_t j = part.start + half * kWideLanes;
          Tally<Vector<double>> total{double(row - begin), load(firsts + j), load(seconds + j)};
          Statistic::merge(total, halves[half]);
          store(firsts + j, total.first);
          store(seconds + j, total.second);
        }
      });
    };
    int64_t row = begin;
    for (; row + kBlockRows <= whole; row += kBlockRows) {
      add_block(row, std::integral_constant<int, kBlockRows>(), width_);
    }
    if (row < whole) add_block(row, whole - row, width_);
    for (int64_t j = 0, channel = 0; j < width_; j += plane_) {
      for (int64_t k = j; k < j + plane_ && whole > begin; ++k) {
        Statistic::merge(tallies[channel], Tally<>{double(whole - begin), firsts[k], seconds[k]});
      }
      if (j < rest) {
        Statistic::merge(tallies[channel], statistic.piece(whole * stride + j, plane_, j));
      }
      if (++channel == count) channel = 0;
    }
  }

  const int64_t size_, plane_;
  const bool by_planes_;
  const int64_t width_, padded_;
  // Threads divide the tensor in units of an element or of a row.
  const int64_t unit_, units_, grain_;
  const int threads_, workers_;
  const Scratch::Slot<T> table_;
  const Scratch::Slot<Tally<>> tallies_;
  const Scratch::Slot<double> sums_;
};

}  // namespace tenon::TENON_ISA
