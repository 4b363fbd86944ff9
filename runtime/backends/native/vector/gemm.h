// The general matrix multiplication, for operands with any strides. gemm.cpp describes the
// algorithm.
#pragma once

#include "backends/native/contraction.h"
#include "backends/native/vector/epilogue.h"

namespace tenon::TENON_ISA {

// A planned GEMM in float or double. The output's columns must be contiguous, and the bias must be
// dense with shape (batch, columns).
template <class T>
class Gemm {
 public:
  Gemm(Contraction contraction, ClampActivation<T> activation, int threads);

  // The number of elements of aligned scratch memory that a run needs.
  int64_t workspace() const { return workers_ * worker_workspace_ + partial_sums_size(); }
  void operator()(const GemmOperands<T>& operands, T* workspace) const;

 private:
  struct IndexRange {
    int64_t begin, end;
  };
  // The part of one GEMM that a task or a cache block covers.
  struct Subproblem {
    IndexRange rows, columns, depth;
  };
  class Worker;

  void choose_parts();
  void choose_blocks();
  bool splits_depth() const { return depth_parts_ > 1; }
  int64_t outputs() const { return contraction_.batch.size() * rows_ * columns_; }
  int64_t partial_sums_size() const { return splits_depth() ? depth_parts_ * outputs() : 0; }
  int64_t tasks() const {
    return contraction_.batch.size() * row_parts_ * column_parts_ * depth_parts_;
  }
  Subproblem part(int64_t index) const;
  void add_partial_sums(const GemmOperands<T>& operands, const T* partial) const;

  Contraction contraction_;
  int64_t rows_, columns_, depth_;
  ClampActivation<T> activation_;
  int threads_, workers_;

  // A task is one subproblem of one GEMM in the batch. If the depth is split (split-K), tasks write
  // dense partial sums, which a second pass adds in double.
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  int64_t depth_parts_ = 1, grain_;
  LoopNest target_rows_;

  bool uses_dots_, packs_left_, packs_right_;
  int64_t depth_block_, column_block_, panel_width_, worker_workspace_;
  std::vector<int64_t> packed_left_depth_, packed_right_depth_;
};

extern template class Gemm<float>;
extern template class Gemm<double>;

}  // namespace tenon::TENON_ISA
