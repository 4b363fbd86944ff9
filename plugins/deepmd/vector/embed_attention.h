// The kernels of embed_attention and its gradients.
//
// Algorithm. One atom at a time, the used slots go through the embedding net and the attention
// layers, and a GEMM contracts the result with the environment matrix. Each gradient op runs the
// forward pass again, but reads the results of the attention layers' GEMMs from `kept`.
// embed_attention_second runs both passes on dual numbers.
//
// Layout. See panel.h. The panels are laid out again for each atom, so they are no larger than its
// neighbours need.
//
// Blocking. A thread takes a range of atoms, and copies the weights into its scratch once.
#pragma once

#include <optional>

#include "attention.h"
#include "panel_net.h"

namespace deepmd {
namespace {

template <class T, bool IsDual>
class AttentionPasses {
 public:
  using P = Panel<T, IsDual>;

  AttentionPasses(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : call_(call),
        mode_(mode),
        attributes_(call->attributes),
        width_(attributes_.net.width()),
        used_(call, attributes_, allocator),
        net_(attributes_, mode, allocator),
        attention_(attributes_, mode, allocator),
        grad_rows_(allocator, 4, width_),
        grad_columns_(allocator, width_, 4),
        panel_allocator_(allocator) {
    allocate(allocator, used_.slots());
  }

  void run(int64_t begin, int64_t end, T* grad_weights) {
    net_.load(input<T>(call_, kWeights), grad_weights);
    attention_.load(input<T>(call_, kWeights), grad_weights);
    for (int64_t row = begin; row < end; ++row) {
      const std::span<const UsedSlot> slots = used_.of_row(row);
      if (slots.empty()) return;
      ScratchAllocator allocator = panel_allocator_;
      allocate(allocator, slots.size());
      gather_env(slots);
      net_.forward(slots, env_, env_.from(4), attention_.input());
      attention_.forward(slots, env_, kept_rows(row));
      if (mode_ == EmbedMode::value || IsDual) contract(row, slots.size());
      if (mode_ != EmbedMode::value) backward(row, slots);
      if (mode_ == EmbedMode::gradient) scatter_gradient(row, slots);
    }
    finish_streaming();
    if (!grad_weights) return;
    net_.finish_weight_gradient();
    attention_.finish_weight_gradient();
  }

 private:
  void allocate(ScratchAllocator& allocator, int64_t count) {
    for (P* panel : {&env_, &grad_env_}) *panel = P(allocator, kMixedColumns, count);
    weighted_ = P(allocator, 4, count);
    weighted_transpose_ = P(allocator, count, 4);
    result_ = P(allocator, width_, 4);
    grad_ = P(allocator, mode_ == EmbedMode::value ? 0 : width_, count);
    net_.allocate(allocator, count);
    attention_.allocate(allocator, count);
  }

  KeptRows<T> kept_rows(int64_t row) const {
    const bool is_saving = mode_ == EmbedMode::value;
    const DLTensor& kept = is_saving ? call_->outputs[1] : call_->inputs[kAttentionKept];
    const int64_t size = attributes_.layers * attributes_.kept_rows() * attributes_.kept_width;
    return {static_cast<T*>(kept.data) + row * size, attributes_.kept_width, is_saving};
  }

  void gather_env(std::span<const UsedSlot> slots) const {
    const Columns<T, IsDual> columns{std::ssize(slots)};
    columns.fill_constant(env_, kMixedColumns, 0);
    columns.fill_constant(weighted_, 4, 0);
    for (int order = 0; order <= IsDual; ++order) {
      const T* all = input<T>(call_, order ? int{kAttentionDirection} : int{kEnv});
      for (int64_t j = 0; j < columns.count; ++j) {
        const T* from = all + kMixedColumns * slots[j].index;
        const T weight = used_.share(slots[j]);
        for (int a = 0; a < kMixedColumns; ++a) env_.planes[order][a][j] = from[a];
        for (int a = 0; a < 4; ++a) weighted_.planes[order][a][j] = weight * from[a];
      }
    }
  }

  // Writes the atom's result, or with dual numbers its derivative.
  void contract(int64_t row, int64_t count) const {
    transpose(weighted_, 4, count, weighted_transpose_);
    multiply({width_, count, 4}, attention_.output(), weighted_transpose_, result_);
    T* to = output<T>(call_, IsDual) + row * 4 * width_;
    for (int a = 0; a < 4; ++a) {
      for (int64_t k = 0; k < width_; ++k) *to++ = result_.planes[IsDual][k][a];
    }
  }

  void backward(int64_t row, std::span<const UsedSlot> slots) const {
    const int64_t count = slots.size();
    const T* grad = input<T>(call_, kAttentionGrad) + row * 4 * width_;
    grad_rows_.load({grad, width_, 1});
    grad_columns_.load({grad, 1, width_});
    grad_columns_.multiply(weighted_, count, grad_);
    grad_rows_.multiply(attention_.output(), count, grad_env_);
    for (int64_t j = 0; j < count; ++j) {
      const T weight = used_.share(slots[j]);
      for (int a = 0; a < 4; ++a) grad_env_.planes[0][a][j] *= weight;
    }
    Columns<T, IsDual>{count}.fill_constant(grad_env_.from(4), 1, 0);
    attention_.backward(grad_, grad_env_);
    net_.backward(slots, env_.from(4), grad_, grad_env_, grad_env_.from(4));
  }

  void scatter_gradient(int64_t row, std::span<const UsedSlot> slots) const {
    T* result = output<T>(call_, 0);
    std::fill_n(result + row * used_.slots() * kMixedColumns, used_.slots() * kMixedColumns, 0);
    for (size_t j = 0; j < slots.size(); ++j) {
      T* to = result + kMixedColumns * slots[j].index;
      for (int a = 0; a < kMixedColumns; ++a) to[a] = grad_env_.planes[0][a][j];
    }
  }

  const tenon_call* call_;
  EmbedMode mode_;
  AttentionAttributes attributes_;
  int64_t width_;
  UsedSlots used_;
  PanelNet<T, IsDual> net_;
  AttentionLayers<T, IsDual> attention_;
  // The gradient of the atom's (4, width) result, and its transpose.
  ConstantMatrix<T> grad_rows_, grad_columns_;
  // Each atom's panels start here.
  ScratchAllocator panel_allocator_;
  // `weighted_` is the environment matrix times each slot's share of the mean. `grad_env_` is an
  // output only of embed_attention_gradient, so its plane of derivatives is never read.
  P env_, grad_env_, weighted_, weighted_transpose_, result_, grad_;
};

template <class T>
class AttentionWorker {
 public:
  AttentionWorker(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator) {
    if (mode == EmbedMode::second) {
      dual_.emplace(call, mode, allocator);
    } else {
      plain_.emplace(call, mode, allocator);
    }
  }

  void run(int64_t begin, int64_t end, T* grad_weights) {
    dual_ ? dual_->run(begin, end, grad_weights) : plain_->run(begin, end, grad_weights);
  }

 private:
  std::optional<AttentionPasses<T, false>> plain_;
  std::optional<AttentionPasses<T, true>> dual_;
};

}  // namespace
}  // namespace deepmd
