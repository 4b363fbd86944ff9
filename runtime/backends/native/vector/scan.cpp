// cumsum and cumprod. Floats are accumulated in double.
//
// The dense tensor is viewed as (slabs, length, width), and is scanned along `length`. `slabs`
// merges the axes outside `dim` in memory and `width` those inside it, so a slab is a matrix of
// `length` rows. There are three ways to divide the work:
//
// - Many short slabs are scanned as one contiguous array, several to a SIMD vector.
// - A few long slabs are scanned in one pass by all threads, which pass the running total from
//   block to block (a chained scan).
// - Otherwise each task scans one tile of up to `kTileColumns` columns of one slab.
//
// The inner loops are in scan_rows.h.
#include <atomic>
#include <thread>

#include "backends/native/vector/scan_rows.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// The maximum number of columns that are scanned at once.
constexpr int64_t kTileColumns = 2048;
// The number of elements in a block of a chained scan. A block stays in the L2 cache between its
// sum and its scan.
constexpr int64_t kChainBlockSize = 1 << 15;

// Whether `x` is one element, broadcast. The gradient of a sum is such a tensor.
bool is_broadcast_scalar(const Layout& x) {
  return x.extent().second - x.extent().first == item_size(x.dtype);
}

int64_t row_width(const Layout& out, int64_t dim) {
  return out.shape[dim] == 1 ? 1 : out.strides[dim];
}

// An exclusive scan is computed as an inclusive scan of all rows but the last, with the output
// shifted by one row (`exclusive_shift_` elements).
template <class T, class Op>
class Scan {
 public:
  explicit Scan(const Signature& s, Scratch& scratch)
      : length_(s.outputs[0].shape[s.integer("dim")]),
        width_(row_width(s.outputs[0], s.integer("dim"))),
        slab_size_(length_ * width_),
        slabs_(s.outputs[0].numel() / slab_size_),
        exclusive_shift_(s.flag("exclusive") ? width_ : 0),
        rows_(length_ - s.flag("exclusive")),
        reverse_(s.flag("reverse")),
        is_scalar_input_(is_broadcast_scalar(s.inputs[0])),
        threads_(s.threads),
        narrow_(width_, reverse_) {
    // Whether whole slabs, or tiles of their columns, give every thread a similar amount of work.
    const bool keeps_threads_busy =
        slabs_ % threads_ == 0 || slabs_ >= 8 * threads_ ||
        (width_ >= kTileColumns && slabs_ * width_ >= kTileColumns / 2 * threads_);
    is_chained_ = Op::kMayReorder && !keeps_threads_busy && width_ <= kTileColumns &&
                  slab_size_ >= 4 * kChainBlockSize;
    running_total_ = scratch.reserve<Carry>(is_chained_ ? width_ : 0);
  }

  void operator()(const KernelArgs& a) const {
    const int64_t first = reverse_ ? slabs_ * slab_size_ - 1 : 0;
    const int64_t step = reverse_ ? -1 : 1;
    // A broadcast scalar is read from this one vector of copies, with a step of 0.
    T scalar_lanes[kWideLanes];
    std::fill_n(scalar_lanes, kWideLanes, *a.input<T>(0));
    const ScanCursor<T> cursor{is_scalar_input_ ? scalar_lanes : a.input<T>(0) + first,
                               a.output<T>() + first + exclusive_shift_ * step,
                               is_scalar_input_ ? 0 : step, step};
    if (is_chained_) return scan_chained(cursor, running_total_(a));
    if (kMayScanWithinVector && width_ < kWideLanes && slab_size_ < kTileColumns)
      return scan_short_slabs(cursor);
    scan_tiles(cursor);
  }

 private:
  using Carry = Wide<T>;
  static constexpr Carry kIdentity = Op::template kIdentity<Carry>;
  // A scan within a vector reorders the terms. That is safe for a product of floats too: one vector
  // of them cannot overflow a double, in any order.
  static constexpr bool kMayScanWithinVector = Op::kMayReorder || !std::is_same_v<T, double>;

  // For an exclusive scan, writes the identity into the row before `cursor`.
  void start_slab(ScanCursor<T> cursor, int64_t columns) const {
    if (exclusive_shift_ != 0)
      std::fill_n(cursor.target(columns) - exclusive_shift_ * cursor.step, columns, T{kIdentity});
  }

  // `carry` has one entry for each column, in memory order, and is overwritten.
  void scan_rows(ScanCursor<T> cursor, int64_t rows, int64_t columns, Carry* carry) const {
    if (columns >= kWideLanes) return scan_wide_rows<Op>(cursor, rows, width_, columns, carry);
    if (kMayScanWithinVector && width_ == 1) {
      return reverse_ ? scan_column<Op, -1>(cursor, rows, *carry)
                      : scan_column<Op, 1>(cursor, rows, *carry);
    }
    if (kMayScanWithinVector) return narrow_.run<Op>(cursor, rows * columns, carry);
    for (int64_t j = 0; j < columns; ++j) {
      Carry total = carry[reverse_ ? columns - 1 - j : j];
      for (int64_t i = j; i < rows * columns; i += columns) {
        total = Op::apply(total, *(cursor + i).x);
        *(cursor + i).out = total;
      }
    }
  }

  template <int kStep>
  void scan_single_column_slabs(ScanCursor<T> cursor, int64_t begin, int64_t end) const {
    const int64_t rows = rows_;
    const int64_t slab_size = slab_size_;
    const bool exclusive = exclusive_shift_ != 0;
    for (cursor = cursor + begin * slab_size; begin < end; ++begin, cursor = cursor + slab_size) {
      if (exclusive) cursor.out[-kStep] = T{kIdentity};
      scan_column<Op, kStep>(cursor, rows, kIdentity);
    }
  }

  void scan_short_slabs(ScanCursor<T> cursor) const {
    parallel_for(threads_, slabs_, kGrainSize / slab_size_, [&](int64_t begin, int64_t end, int) {
      // Without AVX-512's masks, packing several scans into a vector costs more than it saves.
      if (width_ == 1 && kIsa != Isa::avx512) {
        return reverse_ ? scan_single_column_slabs<-1>(cursor, begin, end)
                        : scan_single_column_slabs<1>(cursor, begin, end);
      }
      start_slab(cursor + begin * slab_size_, width_);
      narrow_.run_many<Op>(cursor + begin * slab_size_,
                           (end - begin) * slab_size_ - exclusive_shift_, slab_size_,
                           exclusive_shift_);
    });
  }

  void scan_tiles(ScanCursor<T> cursor) const {
    const int64_t tiles_for_threads = std::min(ceil_div(threads_, slabs_), width_ / 64);
    const int64_t tiles =
        round_up(ceil_div(width_, kTileColumns), std::max<int64_t>(tiles_for_threads, 1));
    const int64_t grain = ceil_div(kGrainSize * tiles, slab_size_);
    parallel_for(threads_, slabs_ * tiles, grain, [&](int64_t begin, int64_t end, int) {
      alignas(kVectorBytes) Carry carry[kTileColumns];
      for (int64_t task = begin; task < end; ++task) {
        const int64_t tile = task % tiles;
        const int64_t first = width_ * tile / tiles;
        const int64_t columns = width_ * (tile + 1) / tiles - first;
        const ScanCursor<T> corner = cursor + (task / tiles * slab_size_ + first);
        std::fill_n(carry, columns, kIdentity);
        start_slab(corner, columns);
        scan_rows(corner, rows_, columns, carry);
      }
    });
  }

  // Threads take blocks of rows in order. A thread sums its block, waits until the previous block
  // has been added to the running total, adds its own sum, and then scans its block from the cache.
  // A thread only waits for a block that a running thread holds, so the scan finishes however few
  // threads OpenMP grants.
  void scan_chained(ScanCursor<T> cursor, Carry* running_total) const {
    const int64_t block_rows = kChainBlockSize / width_;
    const int64_t blocks = ceil_div(rows_, block_rows);
    std::atomic<int64_t> next_block = 0, summed_blocks = 0;
    parallel_for(threads_, slabs_ * blocks, 1, [&](int64_t, int64_t, int) {
      alignas(kVectorBytes) Carry carry[kTileColumns];
      for (int64_t task = next_block++; task < slabs_ * blocks; task = next_block++) {
        const int64_t first = task % blocks * block_rows;
        const int64_t rows = std::min(block_rows, rows_ - first);
        const ScanCursor<T> block = cursor + (task / blocks * slab_size_ + first * width_);
        std::fill_n(carry, width_, is_scalar_input_ ? Carry{*cursor.x} * rows : 0);
        if (!is_scalar_input_) {
          Accumulator<T, WideSum>::add(carry, block.source(rows * width_),
                                       {rows, width_, width_, 1});
        }
        for (int spins = 0; summed_blocks.load(std::memory_order_acquire) != task; ++spins) {
          if (spins > 1 << 12) std::this_thread::yield();
        }
        for (int64_t j = 0; j < width_; ++j) {
          const Carry previous_total = first == 0 ? 0 : running_total[j];
          running_total[j] = previous_total + std::exchange(carry[j], previous_total);
        }
        summed_blocks.store(task + 1, std::memory_order_release);
        if (first == 0) start_slab(block, width_);
        scan_rows(block, rows, width_, carry);
      }
    });
  }

  int64_t length_, width_, slab_size_, slabs_, exclusive_shift_, rows_;
  bool reverse_, is_scalar_input_, is_chained_;
  int threads_;
  NarrowScan narrow_;
  Scratch::Slot<Carry> running_total_;
};

template <class Op>
Kernel prepare_scan(const Signature& signature) {
  const Layout& x = signature.inputs[0];
  const Layout& out = signature.outputs[0];
  const Layout dense = Layout::dense(compute_dtype(x.dtype), out.shape, out.order());
  Signature required = with_layouts(signature, [&](const Layout&) { return dense; });
  if (x.dtype == dense.dtype && is_broadcast_scalar(x)) required.inputs[0] = x;
  return with_staging(signature, required, [](const Signature& s) {
    Kernel kernel;
    visit_compute_type(s.inputs[0].dtype,
                       [&]<class T>() { kernel.run = Scan<T, Op>(s, kernel.scratch); });
    return kernel;
  });
}

void add_kernels(Registry& registry) {
  registry.add("cumsum", prepare_scan<WideSum>, check_same_shape_along_dim);
  registry.add("cumprod", prepare_scan<Product>, check_same_shape_along_dim);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
