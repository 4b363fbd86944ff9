#pragma once

#include "backends/native/contraction.h"
#include "backends/native/vector/epilogue.h"

namespace tenon::TENON_ISA {

// A planned matrix product in float or double. The output's columns must be contiguous, and the
// bias is a dense (batch, columns).
template <class T>
class Gemm {
 public:
  Gemm(Contraction contraction, Activation<T> activation, int threads);

  // The elements of aligned memory that a run needs.
  int64_t workspace() const { return workers_ * worker_space_ + partial_space(); }
  void operator()(const Factors<T>& factors, T* workspace) const;

 private:
  struct Range {
    int64_t begin, end;
  };
  struct Part {
    Range rows, columns, depth;
  };
  class Worker;

  void choose_parts();
  void choose_blocks();
  bool splits_depth() const { return depth_parts_ > 1; }
  int64_t outputs() const { return shape_.batch.size() * rows_ * columns_; }
  int64_t partial_space() const { return splits_depth() ? depth_parts_ * outputs() : 0; }
  int64_t tasks() const { return shape_.batch.size() * row_parts_ * column_parts_ * depth_parts_; }
  Part part(int64_t index) const;
  void add_partial_sums(const Factors<T>& factors, const T* partial) const;

  Contraction shape_;
  int64_t rows_, columns_, depth_;
  Activation<T> activation_;
  int threads_, workers_;

  // A task is one part of one product in the batch. Where the depth is split, tasks write dense
  // partial sums, which a second step adds in double.
  int64_t row_parts_ = 1, column_parts_ = 1, depth_parts_ = 1, grain_;
  LoopNest target_rows_;

  bool uses_dots_, packs_left_, packs_right_;
  int64_t depth_block_, column_block_, panel_width_, worker_space_;
  std::vector<int64_t> packed_left_depth_, packed_right_depth_;
};

extern template class Gemm<float>;
extern template class Gemm<double>;

}  // namespace tenon::TENON_ISA
