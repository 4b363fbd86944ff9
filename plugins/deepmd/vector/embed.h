// The nets' ops. A thread takes some atoms, and goes through their slots a block at a time.
#pragma once

#include "atom.h"
#include "net.h"

namespace deepmd {
namespace {

template <class T>
class NetWorker {
 public:
  NetWorker(const tenon_call* call, Job job, Parts& parts)
      : call_(call),
        job_(job),
        settings_(call->attributes),
        kept_width_(round_up(settings_.width(), kRowBytes / sizeof(T))),
        net_(settings_, job >= Job::weight_gradient, parts),
        atom_(parts, settings_.width()),
        outputs_{{{parts, kBlock, atom_.width}, {parts, kBlock, atom_.width}}},
        weighted_{{{parts.take<T>(4 * kBlock), 4}, {parts.take<T>(4 * kBlock), 4}}} {}

  // `of_weights` takes this thread's share of the weights' gradient.
  void run(int64_t begin, int64_t end, T* of_weights) {
    for (size_t type = 0; type < settings_.sel.size(); ++type) {
      const int64_t place = type * settings_.weights(), values = 4 * atom_.width;
      if (job_ != Job::gradient) net_.load_weights(input<T>(call_, kWeights) + place);
      for (int64_t row = begin; row < end; ++row) {
        const Section section(call_, settings_.sel, row, type);
        if (job_ != Job::value) atom_.load_grad(input<T>(call_, kGrad) + row * values);
        job_ == Job::gradient ? gradient(section) : evaluate(section);
        if (job_ == Job::gradient || job_ == Job::weight_gradient) continue;
        atom_.store_sums(output<T>(call_, job_ == Job::second) + row * values, type > 0);
      }
      if (of_weights) net_.store_gradients(of_weights + place);
    }
    finish_streaming();
  }

 private:
  void gradient(Section section) const {
    const T* env = input<T>(call_, kEnv) + 4 * section.first;
    const int64_t width = kept_width_;
    const T* kept = input<T>(call_, kKept) + 2 * width * section.first;
    T* result = output<T>(call_, 0) + 4 * section.first;
    for (int64_t slot = 0; slot < section.used; ++slot, kept += 2 * width) {
      const auto embedding = [=](int64_t k) {
        __builtin_prefetch(kept + 4 * width + 2 * k);
        return std::array{load(kept + k), load(kept + width + k)};
      };
      atom_.gradient(env + 4 * slot, section.share(slot), embedding, result + 4 * slot);
    }
    std::fill(result + 4 * section.used, result + 4 * section.slots, 0);
  }

  void evaluate(Section section) {
    atom_.clear_sums();
    // Blocks of equal size, so that none is left with a slot or two.
    const int64_t blocks = std::max<int64_t>(round_up(section.used, kBlock) / kBlock, 1);
    const int64_t step = round_up((section.used + blocks - 1) / blocks, kTileRows);
    for (int64_t done = 0; done < section.used; done += step) {
      block(section, done, std::min(step, section.used - done));
    }
    if (job_ != Job::value) return;
    stream_zeros(output<T>(call_, 1) + 2 * kept_width_ * (section.first + section.used),
                 2 * kept_width_ * (section.slots - section.used));
  }

  void block(Section section, int64_t done, int64_t size) {
    const int64_t slot = section.first + done;
    const T* env = input<T>(call_, kEnv) + 4 * slot;
    const T* direction = job_ == Job::second ? input<T>(call_, kDirection) + 4 * slot : env;
    for (int64_t j = 0; j < round_up(size, kTileRows); ++j) {
      for (int a = 0; a < 4; ++a) {
        weighted_[0][j][a] = j < size ? T(section.share(done + j)) * direction[4 * j + a] : 0;
        weighted_[1][j][a] = j < size ? weighted_[0][j][0] * env[4 * j + a] : 0;
      }
    }
    if (job_ == Job::value) return value(env, size, output<T>(call_, 1) + 2 * kept_width_ * slot);
    job_ == Job::second ? train<2>(env, size) : train<1>(env, size);
  }

  // The net's last layer writes straight to `kept`.
  void value(const T* env, int64_t size, T* kept) {
    const Orders<T> outputs{{{kept, 2 * kept_width_}, {kept + kept_width_, 2 * kept_width_}}};
    net_.template forward<2>(env, size, outputs);
    contract(0, size, outputs);
    for (int64_t row = 0; row < 2 * size; ++row) {
      for (int64_t k = atom_.width; k < kept_width_; ++k) kept[row * kept_width_ + k] = 0;
    }
  }

  // The result is the sum over orders of weighted^T outputs, which is linear in the outputs.
  template <int Count>
  void train(const T* env, int64_t size) {
    net_.template forward<Count>(env, size, outputs_);
    for (int order = 0; order < Count; ++order) {
      if (job_ == Job::second) contract(order, size, outputs_);
      multiply<T>({size, 4, atom_.width, weighted_[order], atom_.grad, net_.arriving()[order]});
    }
    net_.template backward<Count>(size);
  }

  void contract(int order, int64_t size, const Orders<T>& outputs) const {
    const Matrix<T> sums = atom_.sums;
    multiply<T>({4, size, atom_.width, transposed(weighted_[order]), outputs[order], sums, sums});
  }

  const tenon_call* call_;
  Job job_;
  Settings settings_;
  int64_t kept_width_;
  Net<T> net_;
  Atom<T> atom_;
  // (slots of the block, width) and (slots of the block, 4)
  Orders<T> outputs_, weighted_;
};

// A thread's scratch starts with its share of the weights' gradient.
template <class T>
struct NetScratch {
  NetScratch(const tenon_call* call, Job job) {
    const int64_t* shape = call->inputs[kWeights].shape;
    weights = job >= Job::weight_gradient ? shape[0] * shape[1] : 0;
    Parts parts;
    parts.take<T>(weights);
    const NetWorker<T> worker(call, job, parts);
    bytes = parts.bytes();
  }

  int64_t weights, bytes;
};

template <class T>
int run_nets(const tenon_call* call, Job job) {
  const NetScratch<T> each(call, job);
  const auto share = [&](int worker) {
    return reinterpret_cast<T*>(static_cast<char*>(call->scratch) + worker * each.bytes);
  };
  for (int worker = 0; worker < call->threads; ++worker)
    std::fill_n(share(worker), each.weights, 0);
  const int status =
      parallel(call, call->inputs[kEnv].shape[0], 1, [&](int64_t begin, int64_t end, int worker) {
        Parts parts(share(worker));
        T* of_weights = parts.take<T>(each.weights);
        NetWorker<T>(call, job, parts).run(begin, end, each.weights ? of_weights : nullptr);
      });
  T* result = output<T>(call, 0);
  std::fill_n(result, each.weights, 0);
  for (int worker = 0; worker < call->threads; ++worker) {
    for (int64_t i = 0; i < each.weights; ++i) result[i] += share(worker)[i];
  }
  return status;
}

}  // namespace
}  // namespace deepmd
