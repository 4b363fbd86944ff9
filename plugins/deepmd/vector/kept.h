// The results of an atom's GEMMs, which embed_attention saves and its gradient ops read back.
//
// The fitting net runs between those ops, on many atoms at once, so the results do not stay in
// cache. Streaming them through memory is still several times cheaper than computing them again.
#pragma once

#include "panel.h"

namespace deepmd {
namespace {

// A cursor that goes through one atom's rows of `kept`.
template <class T>
class KeptRows {
 public:
  KeptRows() = default;
  // With a `stride` of 0, nothing is kept.
  KeptRows(T* data, int64_t stride, bool is_saving)
      : next_(data), stride_(stride), is_saving_(is_saving) {}

  // Fills `rows` by `columns` elements of `out`, which take `kept_rows` rows of `kept`. `compute`
  // takes the index of the first plane that it has to compute.
  template <bool IsDual, class Compute>
  void produce(Panel<T, IsDual> out, int64_t rows, int64_t kept_rows, int64_t columns,
               Compute compute) {
    const bool is_reading = stride_ && !is_saving_;
    if (is_reading) read(out.planes[0], rows, columns);
    compute(int{is_reading});
    if (stride_ && is_saving_) save(out.planes[0], rows, kept_rows, columns);
    next_ += kept_rows * stride_;
  }

 private:
  void read(Matrix<T> to, int64_t rows, int64_t columns) const {
    constexpr int kRowsAhead = 4;
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = next_ + row * stride_;
      for (int64_t i = 0; i < padded_columns<T>(columns); i += kLanes<T>) {
        __builtin_prefetch(from + kRowsAhead * stride_ + i);
        store(to[row] + i, load(from + i));
      }
    }
  }

  void save(Matrix<T> from, int64_t rows, int64_t kept_rows, int64_t columns) const {
    const int64_t end = padded_columns<T>(columns);
    for (int64_t row = 0; row < rows; ++row) std::fill(from[row] + columns, from[row] + end, 0);
    for (int64_t row = 0; row < rows; ++row) {
      stream_copy(from[row], end, next_ + row * stride_);
      stream_zeros(next_ + row * stride_ + end, stride_ - end);
    }
    stream_zeros(next_ + rows * stride_, (kept_rows - rows) * stride_);
  }

  T* next_ = nullptr;
  int64_t stride_ = 0;
  bool is_saving_ = false;
};

}  // namespace
}  // namespace deepmd
