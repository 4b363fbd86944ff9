// The embedding ops. A thread takes some atoms, and goes through their slots a block at a time.
#include "table.h"

namespace deepmd {
namespace {

template <class T>
class Worker {
 public:
  Worker(const tenon_call* call, Job job, Parts& parts)
      : call_(call),
        job_(job),
        settings_(call->attributes),
        width_(settings_.width),
        slots_(sum(settings_.sel)),
        net_(settings_, job >= Job::weight_gradient, parts),
        sums_(parts, 4, width_),
        grad_(parts, 4, width_),
        weighted_{{{parts.take<T>(4 * kBlock), 4}, {parts.take<T>(4 * kBlock), 4}}} {}

  // `of_weights` takes this thread's share of the weights' gradient.
  void run(int64_t begin, int64_t end, T* of_weights) {
    int64_t first = 0;
    for (size_t type = 0; type < settings_.sel.size(); first += settings_.sel[type++]) {
      weights_ = input<T>(call_, kWeights) + type * settings_.weights();
      table_ = {call_, static_cast<int64_t>(type), width_};
      is_loaded_ = false;
      for (int64_t row = begin; row < end; ++row) section(row, type, row * slots_ + first);
      if (of_weights && is_loaded_) net_.store_gradients(of_weights + type * settings_.weights());
    }
  }

 private:
  void section(int64_t row, size_t type, int64_t first) {
    const int64_t slots = settings_.sel[type], values = 4 * width_;
    const int64_t count =
        filled(input<int32_t>(call_, kCounts)[row * settings_.sel.size() + type], slots);
    const int64_t used = std::min(count + 1, slots);
    std::fill_n(sums_.data, 4 * sums_.stride, 0);
    for (int a = 0; a < 4 && job_ != Job::value; ++a) {
      std::fill_n(grad_[a] + grad_.stride - kLanes<T>, kLanes<T>, 0);
      std::copy_n(input<T>(call_, kGrad) + row * values + a * width_, width_, grad_[a]);
    }
    for (int64_t done = 0; done < used; done += kBlock) {
      const int64_t size = std::min(kBlock, used - done);
      std::fill_n(shares_, size, T(1) / slots_);
      if (count < done + size) shares_[count - done] = T(slots - count) / slots_;
      block(first + done, size);
    }
    if (job_ == Job::value && settings_.keeps) {
      std::fill_n(output<T>(call_, 1) + 2 * width_ * (first + used), 2 * width_ * (slots - used),
                  0);
    }
    if (job_ == Job::gradient) {
      std::fill_n(output<T>(call_, 0) + 4 * (first + used), 4 * (slots - used), 0);
    } else if (job_ != Job::weight_gradient) {
      T* result = output<T>(call_, job_ == Job::second) + row * values;
      if (type == 0) std::fill_n(result, values, 0);
      for (int a = 0; a < 4; ++a) {
        for (int64_t k = 0; k < width_; ++k) result[a * width_ + k] += sums_[a][k];
      }
    }
  }

  void block(int64_t slot, int64_t size) {
    const T* env = input<T>(call_, kEnv) + 4 * slot;
    const bool keeps = settings_.keeps && job_ <= Job::gradient;
    if (job_ == Job::gradient && keeps) {
      restore(input<T>(call_, kKept) + 2 * width_ * slot, size);
    } else if (keeps || job_ == Job::gradient || job_ == Job::second) {
      evaluate<2>(env, size);
    } else {
      evaluate<1>(env, size);
    }
    if (job_ == Job::gradient) return gradient(env, size, output<T>(call_, 0) + 4 * slot);
    if (keeps) keep(output<T>(call_, 1) + 2 * width_ * slot, size);
    const T* direction = job_ == Job::second ? input<T>(call_, kDirection) + 4 * slot : env;
    for (int64_t j = 0; j < round_up(size, kTileRows); ++j) {
      for (int a = 0; a < 4; ++a) {
        weighted_[0][j][a] = j < size ? shares_[j] * direction[4 * j + a] : 0;
        weighted_[1][j][a] = j < size ? weighted_[0][j][0] * env[4 * j + a] : 0;
      }
    }
    job_ == Job::second ? contract<2>(size) : contract<1>(size);
  }

  void keep(T* kept, int64_t size) const {
    for (int64_t row = 0; row < 2 * size; ++row) {
      std::copy_n(net_.outputs[row % 2][row / 2], width_, kept + row * width_);
    }
  }

  void restore(const T* kept, int64_t size) const {
    for (int64_t row = 0; row < 2 * size; ++row) {
      T* to = net_.outputs[row % 2][row / 2];
      store(to + padded<T>(width_) - kLanes<T>, Vector<T>{});
      std::copy_n(kept + row * width_, width_, to);
    }
  }

  // The result is the sum over orders of weighted^T outputs, which is linear in the outputs.
  template <int Count>
  void contract(int64_t size) {
    for (int order = 0; order < Count && job_ != Job::weight_gradient; ++order) {
      multiply<T>(
          {4, size, width_, transposed(weighted_[order]), net_.outputs[order], sums_, sums_});
    }
    if (job_ == Job::value) return;
    for (int order = 0; order < Count; ++order) {
      multiply<T>({size, 4, width_, weighted_[order], grad_, net_.arriving()[order]});
    }
    net_.template backward<Count>(size);
  }

  void gradient(const T* env, int64_t size, T* result) {
    const auto [values, slopes] = net_.outputs;
    for (int64_t j = 0; j < size; ++j) {
      Vector<T> direct[4] = {}, through[4] = {};
      for (int64_t k = 0; k < width_; k += kLanes<T>) {
        unroll<4>([&](int a) {
          direct[a] += load(grad_[a] + k) * load(values[j] + k);
          through[a] += load(grad_[a] + k) * load(slopes[j] + k);
        });
      }
      unroll<4>([&](int a) { direct[0] += env[4 * j + a] * through[a]; });
      unroll<4>([&](int a) { result[4 * j + a] = shares_[j] * total<T>(direct[a]); });
    }
  }

  template <int Count>
  void evaluate(const T* env, int64_t size) {
    bool is_covered = true;
    for (int64_t j = 0; j < size && is_covered; ++j) is_covered = table_.covers(env[4 * j]);
    const bool needs_net = !is_covered && net_.exists();
    if (needs_net) {
      if (!std::exchange(is_loaded_, true)) net_.load_weights(weights_);
      net_.template forward<Count>(env, size);
    }
    for (int64_t j = 0; j < size; ++j) {
      if (needs_net && !table_.covers(env[4 * j])) continue;
      table_.template evaluate<Count>(env[4 * j], net_.outputs, j);
    }
  }

  const tenon_call* call_;
  Job job_;
  Settings settings_;
  int64_t width_, slots_;
  Net<T> net_;
  Table<T> table_;
  const T* weights_ = nullptr;
  bool is_loaded_ = false;
  // (4, width): one section's part of the result, and the gradient at the result.
  Matrix<T> sums_, grad_;
  // (slots of the block, 4)
  Orders<T> weighted_;
  // Each slot's weight in the mean.
  T shares_[kBlock];
};

// A thread's scratch starts with its share of the weights' gradient.
template <class T>
struct Scratch {
  Scratch(const tenon_call* call, Job job) {
    const int64_t* shape = call->inputs[kWeights].shape;
    weights = job >= Job::weight_gradient ? shape[0] * shape[1] : 0;
    Parts parts;
    parts.take<T>(weights);
    const Worker<T> worker(call, job, parts);
    bytes = parts.bytes();
  }

  int64_t weights, bytes;
};

template <class T>
int run(const tenon_call* call, Job job) {
  const Scratch<T> each(call, job);
  const auto share = [&](int worker) {
    return reinterpret_cast<T*>(static_cast<char*>(call->scratch) + worker * each.bytes);
  };
  for (int worker = 0; worker < call->threads; ++worker)
    std::fill_n(share(worker), each.weights, 0);
  const int status =
      parallel(call, call->inputs[kEnv].shape[0], 1, [&](int64_t begin, int64_t end, int worker) {
        Parts parts(share(worker));
        T* of_weights = parts.take<T>(each.weights);
        Worker<T>(call, job, parts).run(begin, end, each.weights ? of_weights : nullptr);
      });
  T* result = output<T>(call, 0);
  std::fill_n(result, each.weights, 0);
  for (int worker = 0; worker < call->threads; ++worker) {
    for (int64_t i = 0; i < each.weights; ++i) result[i] += share(worker)[i];
  }
  return status;
}

bool is_single(const tenon_call* call) { return call->inputs[kEnv].dtype.bits == 32; }

}  // namespace

constinit const Kernels DEEPMD_KERNELS{
    [](const tenon_call* call, Job job) {
      return is_single(call) ? run<float>(call, job) : run<double>(call, job);
    },
    [](const tenon_call* call, Job job) {
      return call->threads *
             (is_single(call) ? Scratch<float>(call, job).bytes : Scratch<double>(call, job).bytes);
    }};

}  // namespace deepmd
