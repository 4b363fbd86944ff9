// kv_cache_update: for each batch entry, the first `start` rows of the past, then the new rows, and
// then zeros. All operands have the axes (batch, head, row, feature).
//
// The output may extend the past in place, if they have the same address and strides. The past is
// then never written, because the caller may still hold it.
#include <cstring>

#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon {
namespace {

enum { kPast, kNew, kStarts };

void check_start(int64_t start, int64_t past_rows, int64_t max_start, bool is_in_place) {
  if (start < 0 || start > max_start) {
    throw Error(Error::Kind::index, "the new rows start at " + std::to_string(start) +
                                        ", but the cache allows 0 to " + std::to_string(max_start) +
                                        ". Make the sequence lengths agree with the past keys.");
  }
  if (is_in_place && start != past_rows) {
    throw Error(Error::Kind::argument,
                "the output shares its memory with the past, whose rows would be overwritten. Give "
                "the output its own memory.");
  }
}

Kernel update_kernel(const Signature& s) {
  const Layout& y = s.outputs[0];
  const int64_t heads = y.shape[1], rows = y.shape[2];
  // A plan gives an empty input one axis.
  const auto rows_of = [](const Layout& x) { return x.numel() ? x.shape[2] : 0; };
  const int64_t past_rows = rows_of(s.inputs[kPast]), new_rows = rows_of(s.inputs[kNew]);
  const int64_t item = item_size(y.dtype), row_bytes = y.shape[3] * item;
  return {[=, inputs = s.inputs, threads = s.threads](const KernelArgs& a) {
    const bool is_in_place = past_rows > 0 && a.input(kPast) == a.output();
    const auto start_of = [&](int64_t batch) {
      return a.input<int64_t>(kStarts)[batch * inputs[kStarts].strides[0]];
    };
    for (int64_t batch = 0; batch < y.shape[0]; ++batch) {
      check_start(start_of(batch), past_rows, std::min(past_rows, rows - new_rows), is_in_place);
    }
    const int64_t first_row = is_in_place ? past_rows : 0;
    const auto update_head = [&](int64_t batch, int64_t head) {
      const auto offset = [&](const Layout& x, int64_t row) {
        return (batch * x.strides[0] + head * x.strides[1] + row * x.strides[2]) * item;
      };
      const int64_t start = start_of(batch);
      for (int64_t row = first_row; row < rows; ++row) {
        std::byte* to = a.output() + offset(y, row);
        if (row < start) {
          std::memcpy(to, a.input(kPast) + offset(inputs[kPast], row), row_bytes);
        } else if (row < start + new_rows) {
          std::memcpy(to, a.input(kNew) + offset(inputs[kNew], row - start), row_bytes);
        } else {
          std::memset(to, 0, row_bytes);
        }
      }
    };
    const int64_t grain = kGrainSize / std::max<int64_t>((rows - first_row) * y.shape[3], 1);
    parallel_for(threads, y.shape[0] * heads, grain, [&](int64_t task, int64_t end, int) {
      for (; task < end; ++task) update_head(task / heads, task % heads);
    });
  }};
}

Kernel prepare(const Signature& s) {
  const Signature required = with_layouts(s, [](const Layout& x) {
    const bool has_dense_rows = x.rank() == 1 || x.numel() == 0 || x.strides.back() == 1;
    return has_dense_rows ? x : Layout::row_major(x.dtype, x.shape);
  });
  return with_staging(s, required, update_kernel);
}

void check_update(const Signature& s) {
  const Layout& y = s.outputs[0];
  check(y.rank() == 4 && s.inputs[kPast].rank() == 4 && s.inputs[kNew].rank() == 4,
        "a past, new rows and an output with four axes each");
  const auto with_rows_of = [&](const Layout& x) { return with_size(y.shape, 2, x.shape[2]); };
  check_tensor("the past", s.inputs[kPast], y.dtype, with_rows_of(s.inputs[kPast]));
  check_tensor("the new rows", s.inputs[kNew], y.dtype, with_rows_of(s.inputs[kNew]));
  check_tensor("the starts", s.inputs[kStarts], DType::i64, {y.shape[0]});
  check(s.inputs[kNew].shape[2] <= y.shape[2], "an output with room for the new rows");
}

void add_kernels(Registry& registry) { registry.add("kv_cache_update", prepare, check_update); }

const KernelRegistration registration(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
