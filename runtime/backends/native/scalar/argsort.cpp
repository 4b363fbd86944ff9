#include <numeric>

#include "backends/native/walk.h"
#include "kernel/registry.h"

namespace tenon {
namespace {

// Ties fall to the index, which makes every sort of entries stable.
struct Entry {
  uint64_t key;
  int64_t index;

  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

// An unsigned number that is ordered as `value` is, with both zeros equal and every NaN last.
template <class T>
uint64_t key_of(T value) {
  if constexpr (is_half_v<T>) {
    return key_of(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits kSign = ~(~Bits{0} >> 1);
    const Bits bits = std::bit_cast<Bits>(value), magnitude = bits & ~kSign;
    return value != value ? ~Bits{0} : bits & kSign ? kSign - magnitude : kSign + magnitude;
  } else {
    return static_cast<uint64_t>(value) - static_cast<uint64_t>(std::numeric_limits<T>::min());
  }
}

template <class T>
void read_entries(const std::byte* row, int64_t stride, uint64_t flip, std::span<Entry> entries) {
  const T* x = reinterpret_cast<const T*>(row);
  for (int64_t i = 0; i < std::ssize(entries); ++i) entries[i] = {key_of(x[i * stride]) ^ flip, i};
}

// Sorts byte by byte from the lowest, and returns whichever buffer holds the result.
std::span<Entry> radix_sort(std::span<Entry> entries, std::span<Entry> spare) {
  uint64_t varying = 0;
  for (const Entry& entry : entries) varying |= entry.key ^ entries[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 0xff) == 0) continue;
    std::array<int64_t, 256> places{};
    for (const Entry& entry : entries) ++places[entry.key >> shift & 0xff];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    for (const Entry& entry : entries) spare[places[entry.key >> shift & 0xff]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

// Returns entries whose first `count` are the smallest, in order.
std::span<Entry> sort_first(int64_t count, std::span<Entry> entries, std::span<Entry> spare) {
  if (count <= std::ssize(entries) / 64) {
    std::partial_sort(entries.begin(), entries.begin() + count, entries.end());
  } else if (entries.size() < 96) {
    std::sort(entries.begin(), entries.end());
  } else {
    return radix_sort(entries, spare);
  }
  return entries;
}

Kernel prepare_argsort(const Signature& s) {
  const Layout &x = s.inputs[0], &out = s.outputs[0];
  const int64_t dim = s.integer("dim"), length = x.shape[dim], count = out.shape[dim];
  const int64_t x_stride = x.strides[dim], out_stride = out.strides[dim];
  std::vector<Walk::Axis> axes;
  for (const int64_t axis : x.order()) {
    if (axis == dim) continue;
    axes.push_back({x.shape[axis], {x.strides[axis] * item_size(x.dtype), out.strides[axis]}});
  }
  const Walk rows(axes);
  const auto read = visit(x.dtype, []<class T>() { return &read_entries<T>; });
  const uint64_t flip = s.flag("descending") ? ~uint64_t{0} : 0;
  const int64_t grain = ceil_div(kGrain / 8, length);

  Kernel kernel;
  const auto buffers =
      kernel.scratch.reserve<Entry>(2 * length, worker_count(s.threads, rows.size(), grain));
  kernel.run = [=, threads = s.threads](const Arguments& a) {
    parallel_for(threads, rows.size(), grain, [&](int64_t begin, int64_t end, int worker) {
      const std::span entries(buffers(a, worker), length),
          spare(buffers(a, worker) + length, length);
      const Walk::Offsets steps = rows.inner().strides;
      rows.runs(begin, end, [&](const Walk::Offsets& at, int64_t run) {
        for (int64_t row = 0; row < run; ++row) {
          read(a.input(0) + at[0] + row * steps[0], x_stride, flip, entries);
          const std::span sorted = sort_first(count, entries, spare);
          int64_t* indices = a.output<int64_t>() + at[1] + row * steps[1];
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

const KernelFile file(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
