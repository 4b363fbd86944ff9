// A stable argsort along one axis, which also serves top-k: the output may be shorter than the
// axis.
//
// Each row is copied into (key, index) pairs, where the key is an unsigned integer that sorts as
// the value does. A small top-k uses a partial heap sort, a short row uses std::sort, and any other
// row an LSD radix sort. Threads divide the rows.
#include <numeric>

#include "backends/native/strided_iterator.h"
#include "kernel/registry.h"

namespace tenon {
namespace {

// Equal keys are ordered by index, which makes any sorting algorithm stable.
struct SortEntry {
  uint64_t key;
  int64_t index;

  bool operator<(const SortEntry& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

// Maps `value` to an unsigned integer with the same order. Both zeros are equal, and NaNs sort
// last.
template <class T>
uint64_t to_sort_key(T value) {
  if constexpr (is_half_v<T>) {
    return to_sort_key(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits kSign = ~(~Bits{0} >> 1);
    const Bits bits = std::bit_cast<Bits>(value);
    const Bits magnitude = bits & ~kSign;
    return value != value ? ~Bits{0} : bits & kSign ? kSign - magnitude : kSign + magnitude;
  } else {
    return static_cast<uint64_t>(value) - static_cast<uint64_t>(std::numeric_limits<T>::min());
  }
}

template <class T>
void read_entries(const std::byte* row, int64_t stride, uint64_t order_mask,
                  std::span<SortEntry> entries) {
  const T* x = reinterpret_cast<const T*>(row);
  for (int64_t i = 0; i < std::ssize(entries); ++i)
    entries[i] = {to_sort_key(x[i * stride]) ^ order_mask, i};
}

// Sorts by one byte at a time, from the lowest, and skips bytes that all keys share. Returns
// whichever of the two buffers holds the result.
std::span<SortEntry> radix_sort(std::span<SortEntry> entries, std::span<SortEntry> buffer) {
  uint64_t varying_bits = 0;
  for (const SortEntry& entry : entries) varying_bits |= entry.key ^ entries[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying_bits >> shift & 0xff) == 0) continue;
    std::array<int64_t, 256> bucket_offsets{};
    for (const SortEntry& entry : entries) ++bucket_offsets[entry.key >> shift & 0xff];
    std::exclusive_scan(bucket_offsets.begin(), bucket_offsets.end(), bucket_offsets.begin(),
                        int64_t{0});
    for (const SortEntry& entry : entries)
      buffer[bucket_offsets[entry.key >> shift & 0xff]++] = entry;
    std::swap(entries, buffer);
  }
  return entries;
}

// Returns a buffer that starts with the `count` smallest entries, in order.
std::span<SortEntry> sort_smallest(int64_t count, std::span<SortEntry> entries,
                                   std::span<SortEntry> buffer) {
  if (count <= std::ssize(entries) / 64) {
    std::partial_sort(entries.begin(), entries.begin() + count, entries.end());
  } else if (entries.size() < 96) {
    std::sort(entries.begin(), entries.end());
  } else {
    return radix_sort(entries, buffer);
  }
  return entries;
}

Kernel prepare_argsort(const Signature& s) {
  const Layout& x = s.inputs[0];
  const Layout& out = s.outputs[0];
  const int64_t dim = s.integer("dim");
  const int64_t length = x.shape[dim];
  const int64_t count = out.shape[dim];
  const int64_t x_stride = x.strides[dim];
  const int64_t out_stride = out.strides[dim];
  std::vector<StridedIterator::Axis> axes;
  for (const int64_t axis : x.order()) {
    if (axis == dim) continue;
    axes.push_back({x.shape[axis], {x.strides[axis] * item_size(x.dtype), out.strides[axis]}});
  }
  const StridedIterator rows(axes);
  const auto read = visit(x.dtype, []<class T>() { return &read_entries<T>; });
  const uint64_t order_mask = s.flag("descending") ? ~uint64_t{0} : 0;
  const int64_t grain = ceil_div(kGrainSize / 8, length);

  Kernel kernel;
  const auto buffers =
      kernel.scratch.reserve<SortEntry>(2 * length, worker_count(s.threads, rows.size(), grain));
  kernel.run = [=, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, rows.size(), grain, [&](int64_t begin, int64_t end, int worker) {
      const std::span entries(buffers(a, worker), length),
          buffer(buffers(a, worker) + length, length);
      const StridedIterator::Offsets steps = rows.inner().strides;
      rows.for_each_run(begin, end, [&](const StridedIterator::Offsets& offsets, int64_t run) {
        for (int64_t row = 0; row < run; ++row) {
          read(a.input(0) + offsets[0] + row * steps[0], x_stride, order_mask, entries);
          const std::span sorted = sort_smallest(count, entries, buffer);
          int64_t* indices = a.output<int64_t>() + offsets[1] + row * steps[1];
          for (int64_t i = 0; i < count; ++i) indices[i * out_stride] = sorted[i].index;
        }
      });
    });
  };
  return kernel;
}

void check_argsort(const Signature& s) {
  const int64_t count = checked_size_along_dim(s, s.outputs[0], s.inputs[0]);
  check(s.outputs[0].dtype == DType::i64, "an int64 output");
  check(count <= s.inputs[0].shape[checked_dim(s)], "an output no longer than the input along dim");
}

void add_kernels(Registry& registry) { registry.add("argsort", prepare_argsort, check_argsort); }

const KernelRegistration registration(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
