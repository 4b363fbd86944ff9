// The kernels of `embed` and its gradients.
//
// Algorithm. For one atom and one neighbour type, the net maps a block of slots to (slots, width)
// embeddings. A GEMM with the slots' weighted rows of env adds them to the atom's (4, width)
// result. `embed` also stores the embeddings and their derivatives in `kept`, so embed_gradient
// runs no net. The weight gradients run the net again and backpropagate.
//
// Layout. Matrices are row-major with one row for each slot, padded to whole SIMD vectors.
//
// Blocking. A thread takes a range of atoms. Neighbour types are the outer loop, so one net's
// weights stay in cache for all those atoms. Slots run in blocks of at most kBlockSlots.
#pragma once

#include "atom.h"
#include "net.h"

namespace deepmd {
namespace {

template <class T>
class NetWorker {
 public:
  NetWorker(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : call_(call),
        mode_(mode),
        attributes_(call->attributes),
        kept_width_(round_up(attributes_.width(), kRowBytes / sizeof(T))),
        net_(attributes_, mode >= EmbedMode::weight_gradient, allocator),
        atom_(allocator, attributes_.width()),
        outputs_{{{allocator, kBlockSlots, atom_.width}, {allocator, kBlockSlots, atom_.width}}},
        weighted_{
            {{allocator.take<T>(4 * kBlockSlots), 4}, {allocator.take<T>(4 * kBlockSlots), 4}}} {}

  // Runs the atoms from `begin` to `end`. `grad_weights`, if not null, receives this thread's sums.
  void run(int64_t begin, int64_t end, T* grad_weights) {
    for (size_t type = 0; type < attributes_.sel.size(); ++type) {
      const int64_t offset = type * attributes_.weights();
      const int64_t result_size = 4 * atom_.width;
      if (mode_ != EmbedMode::gradient) net_.load_weights(input<T>(call_, kWeights) + offset);
      for (int64_t row = begin; row < end; ++row) {
        const SlotRange section(call_, attributes_.sel, row, type);
        if (mode_ != EmbedMode::value) atom_.load_grad(input<T>(call_, kGrad) + row * result_size);
        mode_ == EmbedMode::gradient ? gradient(section) : evaluate(section);
        if (mode_ == EmbedMode::gradient || mode_ == EmbedMode::weight_gradient) continue;
        atom_.store_sums(output<T>(call_, mode_ == EmbedMode::second) + row * result_size,
                         type > 0);
      }
      if (grad_weights) net_.store_gradients(grad_weights + offset);
    }
    finish_streaming();
  }

 private:
  void gradient(SlotRange section) const {
    const T* env = input<T>(call_, kEnv) + 4 * section.first;
    const int64_t width = kept_width_;
    const T* kept = input<T>(call_, kKept) + 2 * width * section.first;
    T* result = output<T>(call_, 0) + 4 * section.first;
    for (int64_t slot = 0; slot < section.used; ++slot, kept += 2 * width) {
      const auto embedding = [=](int64_t k) {
        __builtin_prefetch(kept + 4 * width + 2 * k);
        return std::array{load(kept + k), load(kept + width + k)};
      };
      slot_gradient<T>(atom_.grad, env + 4 * slot, section.weight(slot), embedding,
                       result + 4 * slot);
    }
    std::fill(result + 4 * section.used, result + 4 * section.slots, 0);
  }

  void evaluate(SlotRange section) {
    atom_.clear_sums();
    // The blocks are of nearly equal size, so that the last is not left with only a slot or two.
    const int64_t blocks = std::max<int64_t>(round_up(section.used, kBlockSlots) / kBlockSlots, 1);
    const int64_t step = round_up((section.used + blocks - 1) / blocks, kTileRows);
    for (int64_t done = 0; done < section.used; done += step) {
      run_block(section, done, std::min(step, section.used - done));
    }
    if (mode_ != EmbedMode::value) return;
    stream_zeros(output<T>(call_, 1) + 2 * kept_width_ * (section.first + section.used),
                 2 * kept_width_ * (section.slots - section.used));
  }

  // Runs `size` slots, starting at slot `done` of the section.
  void run_block(SlotRange section, int64_t done, int64_t size) {
    const int64_t slot = section.first + done;
    const T* env = input<T>(call_, kEnv) + 4 * slot;
    const T* direction = mode_ == EmbedMode::second ? input<T>(call_, kDirection) + 4 * slot : env;
    for (int64_t j = 0; j < round_up(size, kTileRows); ++j) {
      for (int a = 0; a < 4; ++a) {
        weighted_[0][j][a] = j < size ? T(section.weight(done + j)) * direction[4 * j + a] : 0;
        weighted_[1][j][a] = j < size ? weighted_[0][j][0] * env[4 * j + a] : 0;
      }
    }
    if (mode_ == EmbedMode::value) {
      return forward_block(env, size, output<T>(call_, 1) + 2 * kept_width_ * slot);
    }
    mode_ == EmbedMode::second ? backward_block<2>(env, size) : backward_block<1>(env, size);
  }

  // The net's last layer writes directly into `kept`.
  void forward_block(const T* env, int64_t size, T* kept) {
    const MatrixByOrder<T> outputs{
        {{kept, 2 * kept_width_}, {kept + kept_width_, 2 * kept_width_}}};
    net_.template forward<2>(env, size, outputs);
    accumulate(0, size, outputs);
    for (int64_t row = 0; row < 2 * size; ++row) {
      for (int64_t k = atom_.width; k < kept_width_; ++k) kept[row * kept_width_ + k] = 0;
    }
  }

  // The op's scalar objective is linear in the net's outputs of each derivative order, so the
  // gradient of those outputs is the GEMM of weighted_[order] with the atom's grad.
  template <int NumOrders>
  void backward_block(const T* env, int64_t size) {
    net_.template forward<NumOrders>(env, size, outputs_);
    for (int order = 0; order < NumOrders; ++order) {
      if (mode_ == EmbedMode::second) accumulate(order, size, outputs_);
      gemm<T>({size, 4, atom_.width, weighted_[order], atom_.grad, net_.grad_output()[order]});
    }
    net_.template backward<NumOrders>(size);
  }

  // Adds weighted_[order]^T outputs[order] to the atom's result.
  void accumulate(int order, int64_t size, const MatrixByOrder<T>& outputs) const {
    const Matrix<T> sums = atom_.sums;
    gemm<T>({4, size, atom_.width, transposed(weighted_[order]), outputs[order], sums, sums});
  }

  const tenon_call* call_;
  EmbedMode mode_;
  NetAttributes attributes_;
  int64_t kept_width_;
  EmbeddingNet<T> net_;
  AtomAccumulator<T> atom_;
  // For each derivative order: the block's (slots, width) embeddings and (slots, 4) weighted env.
  MatrixByOrder<T> outputs_, weighted_;
};

}  // namespace
}  // namespace deepmd
