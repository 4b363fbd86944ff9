#include <atomic>
#include <thread>

#include "backends/native/vector/scan_rows.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// The most columns that are scanned at once.
constexpr int64_t kTile = 2048;
// Elements that stay in a core's cache between being summed and being scanned.
constexpr int64_t kBlock = 1 << 15;

bool is_constant(const Layout& x) {
  return x.extent().second - x.extent().first == item_size(x.dtype);
}

int64_t row_width(const Layout& out, int64_t dim) {
  return out.shape[dim] == 1 ? 1 : out.strides[dim];
}

// A dense tensor as slabs of `length` rows of `width` columns, each scanned from row to row. An
// exclusive scan is an inclusive one of all rows but the last, written one row further on.
template <class T, class Op>
class Scan {
 public:
  explicit Scan(const Signature& s, Scratch& scratch)
      : length_(s.outputs[0].shape[s.integer("dim")]),
        width_(row_width(s.outputs[0], s.integer("dim"))),
        slab_(length_ * width_),
        slabs_(s.outputs[0].numel() / slab_),
        skipped_(s.flag("exclusive") ? width_ : 0),
        rows_(length_ - s.flag("exclusive")),
        reverse_(s.flag("reverse")),
        constant_(is_constant(s.inputs[0])),
        threads_(s.threads),
        narrow_(width_, reverse_) {
    const bool divides = slabs_ % threads_ == 0 || slabs_ >= 8 * threads_ ||
                         (width_ >= kTile && slabs_ * width_ >= kTile / 2 * threads_);
    chained_ = Op::kRegroups && !divides && width_ <= kTile && slab_ >= 4 * kBlock;
    running_ = scratch.reserve<Carry>(chained_ ? width_ : 0);
  }

  void operator()(const Arguments& a) const {
    const int64_t first = reverse_ ? slabs_ * slab_ - 1 : 0, step = reverse_ ? -1 : 1;
    T repeated[kWideLanes];
    std::fill_n(repeated, kWideLanes, *a.input<T>(0));
    const Cursor<T> at{constant_ ? repeated : a.input<T>(0) + first,
                       a.output<T>() + first + skipped_ * step, constant_ ? 0 : step, step};
    if (chained_) return scan_chained(at, running_(a));
    if (kInRegisters && width_ < kWideLanes && slab_ < kTile) return scan_short_slabs(at);
    scan_tiles(at);
  }

 private:
  using Carry = Wide<T>;
  static constexpr Carry kIdentity = Op::template kIdentity<Carry>;
  // A vector's worth of floats cannot overflow a double, in whatever order they are multiplied.
  static constexpr bool kInRegisters = Op::kRegroups || !std::is_same_v<T, double>;

  // Writes the row that an exclusive scan has before `at`.
  void start_slab(Cursor<T> at, int64_t columns) const {
    if (skipped_) std::fill_n(at.target(columns) - skipped_ * at.step, columns, T{kIdentity});
  }

  // `carry` is in the order of memory, and is used up.
  void scan_rows(Cursor<T> at, int64_t rows, int64_t columns, Carry* carry) const {
    if (columns >= kWideLanes) return scan_wide_rows<Op>(at, rows, width_, columns, carry);
    if (kInRegisters && width_ == 1) {
      return reverse_ ? scan_column<Op, -1>(at, rows, *carry)
                      : scan_column<Op, 1>(at, rows, *carry);
    }
    if (kInRegisters) return narrow_.run<Op>(at, rows * columns, carry);
    for (int64_t j = 0; j < columns; ++j) {
      Carry total = carry[reverse_ ? columns - 1 - j : j];
      for (int64_t i = j; i < rows * columns; i += columns) {
        *(at + i).out = total = Op::apply(total, *(at + i).x);
      }
    }
  }

  template <int kStep>
  void scan_columns(Cursor<T> at, int64_t begin, int64_t end) const {
    const int64_t rows = rows_, slab = slab_;
    const bool exclusive = skipped_;
    for (at = at + begin * slab; begin < end; ++begin, at = at + slab) {
      if (exclusive) at.out[-kStep] = T{kIdentity};
      scan_column<Op, kStep>(at, rows, kIdentity);
    }
  }

  void scan_short_slabs(Cursor<T> at) const {
    parallel_for(threads_, slabs_, kGrain / slab_, [&](int64_t begin, int64_t end, int) {
      // Without AVX-512's masks, scans that share a vector cost more than they save.
      if (width_ == 1 && kIsa != Isa::avx512) {
        return reverse_ ? scan_columns<-1>(at, begin, end) : scan_columns<1>(at, begin, end);
      }
      start_slab(at + begin * slab_, width_);
      narrow_.run_many<Op>(at + begin * slab_, (end - begin) * slab_ - skipped_, slab_, skipped_);
    });
  }

  void scan_tiles(Cursor<T> at) const {
    const int64_t for_threads = std::min(ceil_div(threads_, slabs_), width_ / 64);
    const int64_t tiles = round_up(ceil_div(width_, kTile), std::max<int64_t>(for_threads, 1));
    const int64_t grain = ceil_div(kGrain * tiles, slab_);
    parallel_for(threads_, slabs_ * tiles, grain, [&](int64_t begin, int64_t end, int) {
      alignas(kVectorBytes) Carry carry[kTile];
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t tile = unit % tiles, first = width_ * tile / tiles;
        const int64_t columns = width_ * (tile + 1) / tiles - first;
        const Cursor<T> corner = at + (unit / tiles * slab_ + first);
        std::fill_n(carry, columns, kIdentity);
        start_slab(corner, columns);
        scan_rows(corner, rows_, columns, carry);
      }
    });
  }

  // Threads take blocks of rows in turn. Each sums its block, adds that to the running total once
  // the previous block's is in, and scans the block from its cache. A block is only ever awaited
  // while a running thread holds it, so this ends however few threads OpenMP grants.
  void scan_chained(Cursor<T> at, Carry* running) const {
    const int64_t block_rows = kBlock / width_, blocks = ceil_div(rows_, block_rows);
    std::atomic<int64_t> taken = 0, summed = 0;
    parallel(threads_, [&](int) {
      alignas(kVectorBytes) Carry carry[kTile];
      for (int64_t unit = taken++; unit < slabs_ * blocks; unit = taken++) {
        const int64_t first = unit % blocks * block_rows,
                      rows = std::min(block_rows, rows_ - first);
        const Cursor<T> block = at + (unit / blocks * slab_ + first * width_);
        std::fill_n(carry, width_, constant_ ? Carry{*at.x} * rows : 0);
        if (!constant_) {
          Accumulator<T, WideSum>::add(carry, block.source(rows * width_),
                                       {rows, width_, width_, 1});
        }
        for (int spins = 0; summed.load(std::memory_order_acquire) != unit; ++spins) {
          if (spins > 1 << 12) std::this_thread::yield();
        }
        for (int64_t j = 0; j < width_; ++j) {
          const Carry before = first == 0 ? 0 : running[j];
          running[j] = before + std::exchange(carry[j], before);
        }
        summed.store(unit + 1, std::memory_order_release);
        if (first == 0) start_slab(block, width_);
        scan_rows(block, rows, width_, carry);
      }
    });
  }

  int64_t length_, width_, slab_, slabs_, skipped_, rows_;
  bool reverse_, constant_, chained_;
  int threads_;
  NarrowScan narrow_;
  Scratch::Slot<Carry> running_;
};

template <class Op>
Kernel prepare_scan(const Signature& signature) {
  const Layout &x = signature.inputs[0], &out = signature.outputs[0];
  const Layout dense = Layout::dense(widened(x.dtype), out.shape, out.order());
  Signature wanted = with_layouts(signature, [&](const Layout&) { return dense; });
  if (x.dtype == dense.dtype && is_constant(x)) wanted.inputs[0] = x;
  return staged(signature, wanted, [](const Signature& s) {
    Kernel kernel;
    visit_widened(s.inputs[0].dtype,
                  [&]<class T>() { kernel.run = Scan<T, Op>(s, kernel.scratch); });
    return kernel;
  });
}

void add_kernels(Registry& registry) {
  registry.add("cumsum", prepare_scan<WideSum>, check_same_shape_along_dim);
  registry.add("cumprod", prepare_scan<Product>, check_same_shape_along_dim);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
