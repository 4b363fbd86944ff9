// Attention for one panel of queries at a time. Each query has a lane, so that the scores are a
// product of the keys with that panel, and the softmax needs no sum across lanes.
#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/gemm_tiles.h"
#include "backends/native/vector/math.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

enum { kQuery, kKey, kValue, kMask };
// These many keys' weights stay in the first cache, and are summed on their own.
constexpr int64_t kKeyBlock = 256;
// Fewer vector multiplications are not worth a thread.
constexpr int64_t kThreadCost = 8192;
// A score this far below the largest has a weight of exactly zero, in double too.
constexpr double kVanishing = 750;

template <class T>
struct Matrix {
  T* data;
  int64_t row_step, column_step;

  static Matrix of(const Layout& x, const Operand& operand, int64_t index) {
    T* data = static_cast<T*>(operand.data);
    for (int axis = x.rank() - 3; axis >= 0; index /= x.shape[axis--]) {
      data += index % x.shape[axis] * x.strides[axis];
    }
    return {data, x.strides.end()[-2], x.strides.back()};
  }
  T* row(int64_t index) const { return data + index * row_step; }
};

// The largest magnitude in the first `columns` of each row, in whole vectors. A NaN is the largest.
template <class T>
T largest(Matrix<T> x, int64_t rows, int64_t columns) {
  Bits<Vector<T>> most{};
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const auto bits = bits_of(abs(load(x.row(i) + j)));
      most = bits > most ? bits : most;
    }
  }
  auto bits = most[0];
  for (int lane = 1; lane < kLanes<T>; ++lane) bits = std::max(bits, most[lane]);
  return std::bit_cast<T>(bits);
}

// exp(x) for x <= 0, or zero where that is no normal number.
template <class V>
[[gnu::always_inline]] inline V decay(V x) {
  constexpr Lane<V> kLowest = (std::numeric_limits<Lane<V>>::min_exponent - 1) * std::numbers::ln2;
  if constexpr (std::is_same_v<Lane<V>, float>) {
    // A sum with kShift is rounded to an integer, and its low bits are then a float's exponent.
    constexpr float kShift = 0x1.8p23f + 127, kLog2e = std::numbers::log2e_v<float>;
    const V shifted = x * kLog2e + kShift;
    const V fraction = polynomial(x * kLog2e - (shifted - kShift), Approximations<float>::kExp2);
    return x < kLowest ? V{} : fraction * reinterpret_cast<V>(bits_of(shifted) << kFractionBits<V>);
  } else {
    return x < kLowest ? V{} : exp(x);
  }
}

template <class T>
struct Plan {
  Plan(const Signature& s, Scratch& scratch)
      : inputs(s.inputs),
        output(s.outputs[0]),
        queries(output.shape.end()[-2]),
        keys(inputs[kKey].shape.end()[-2]),
        features(inputs[kKey].shape.back()),
        outputs(output.shape.back()),
        panels(ceil_div(queries, kPanelWidth<T>)),
        tasks(output.numel() / queries / outputs * panels),
        grain(ceil_div(kThreadCost, keys * (features + outputs) * kTileVectors)),
        scale(s.number<T>("scale")),
        is_masked(inputs.size() > kMask),
        mask_replaces(s.flag("mask_replaces")),
        zero_nans(s.flag("zero_nans")),
        copies_keys(panels > 1 || inputs[kKey].strides.back() != 1),
        copies_values(panels > 1 || inputs[kValue].strides.back() != 1 || outputs % kLanes<T>) {
    const auto reserve = [&](int64_t rows, int64_t columns) {
      return scratch.reserve<T>(rows * round_up(columns, kLanes<T>),
                                worker_count(s.threads, tasks, grain));
    };
    query = reserve(features, kPanelWidth<T>);
    key = reserve(copies_keys ? keys : 0, features);
    value = reserve(copies_values ? keys : 0, outputs);
    mask = reserve(is_masked ? keys : 0, kPanelWidth<T>);
    scores = reserve(keys, kPanelWidth<T>);
  }

  std::vector<Layout> inputs;
  Layout output;
  int64_t queries, keys, features, outputs, panels, tasks, grain;
  T scale;
  bool is_masked, mask_replaces, zero_nans;
  // The rows of one head lie far apart, and would evict each other while they are read again.
  bool copies_keys, copies_values;
  Scratch::Slot<T> query, key, value, mask, scores;
};

// One worker's pass over the queries of one matrix.
template <class T>
class Head {
 public:
  Head(const Plan<T>& plan, const Arguments& a, int worker, int64_t index)
      : plan_(plan),
        query_(plan.query(a, worker)),
        mask_(plan.mask(a, worker)),
        scores_(plan.scores(a, worker)),
        out_(Matrix<T>::of(plan.output, a.outputs[0], index)) {
    const auto input = [&](int i) { return Matrix<T>::of(plan.inputs[i], a.inputs[i], index); };
    const auto copy = [&](Matrix<T> x, int64_t columns, T* to) -> Matrix<T> {
      const int64_t pitch = round_up(columns, kLanes<T>);
      pack_matrix(x.data, {plan.keys, x.row_step}, {columns, x.column_step}, to, pitch);
      return {to, pitch, 1};
    };
    queries_ = input(kQuery), keys_ = input(kKey), values_ = input(kValue);
    if (plan.is_masked) masks_ = input(kMask);
    if (plan.copies_keys) keys_ = copy(keys_, plan.features, plan.key(a, worker));
    if (plan.copies_values) values_ = copy(values_, plan.outputs, plan.value(a, worker));
  }

  void attend(int64_t panel) {
    const int64_t query = panel * kWidth;
    count_ = std::min(kWidth, plan_.queries - query);
    begin_ = 0, end_ = plan_.keys;
    transpose(queries_, query, plan_.features, query_);
    for (int64_t lane = 0; lane < count_; lane += kLanes<T>) {
      for (T* at = query_ + lane; at < query_ + plan_.features * kWidth; at += kWidth) {
        store(at, load(at) * plan_.scale);
      }
    }
    if (plan_.is_masked) {
      if (masks_.row_step != 0 || !has_mask_) read_mask(query);
      if (plan_.panels > 1) skip_hidden_keys();
    }
    score();
    if (!plan_.is_masked) {
      find_largest([](V score, const T*) { return score; });
    } else if (plan_.mask_replaces) {
      find_largest([](V score, const T* mask) { return load(mask) != 0 ? load(mask) : score; });
    } else {
      find_largest([](V score, const T* mask) { return score + load(mask); });
    }
    mix(out_.row(query));
  }

 private:
  using V = Vector<T>;
  static constexpr int64_t kWidth = kPanelWidth<T>;

  void transpose(Matrix<T> x, int64_t query, int64_t length, T* to) const {
    pack_matrix(x.row(query), {length, x.column_step}, {count_, x.row_step}, to, kWidth);
  }

  void read_mask(int64_t query) {
    transpose(masks_, query, plan_.keys, mask_);
    has_mask_ = true;
    for (int64_t lane = 0; lane < count_; lane += kLanes<T>) {
      V most = splat(-kInfinity<T>);
      for (int64_t key = 0; key < plan_.keys; ++key) {
        const V mask = load(mask_ + key * kWidth + lane);
        most = mask > most ? mask : most;
      }
      store(mask_top_ + lane, most);
    }
  }

  // Whether, for each query, the key's mask lies more than `gap` below the highest.
  bool is_hidden(int64_t key, T gap) const {
    bool hidden = true;
    for (int64_t lane = 0; lane < count_; ++lane) {
      hidden &= mask_[key * kWidth + lane] < mask_top_[lane] - gap;
    }
    return hidden;
  }

  // Leaves out the keys at either end whose weights are zero whatever their scores are, unless a
  // special value could come through them.
  void skip_hidden_keys() {
    if (!is_hidden(0, kVanishing) && !is_hidden(end_ - 1, kVanishing)) return;
    if (largest_key_ < 0) {
      const bool is_finite = std::isfinite(largest(values_, plan_.keys, plan_.outputs));
      largest_key_ = is_finite ? largest(keys_, plan_.keys, plan_.features) : kInfinity<T>;
    }
    const T largest_query = largest<T>({query_, kWidth, 1}, plan_.features, count_);
    const T gap = kVanishing + 2 * plan_.features * largest_query * largest_key_;
    while (is_hidden(begin_, gap)) ++begin_;
    while (is_hidden(end_ - 1, gap)) --end_;
  }

  void score() {
    if (plan_.queries == 1 && queries_.column_step == 1) {
      return score_by_dots();
    }
    multiply_panel(PanelTile<T>{.left = keys_.row(begin_),
                                .right = query_,
                                .out = scores_ + begin_ * kWidth,
                                .left_rows = {keys_.row_step},
                                .out_rows = {kWidth},
                                .depth = plan_.features,
                                .columns = round_up(count_, kLanes<T>),
                                .ahead = query_},
                   end_ - begin_);
  }

  // A lone query would leave the other lanes idle.
  void score_by_dots() {
    for (int64_t key = 0; key < end_; key += kDots) {
      std::array<const T*, kDots> keys;
      for (int i = 0; i < kDots; ++i) keys[i] = keys_.row(std::min(key + i, end_ - 1));
      const auto sums = dot_products<T>(queries_.data, keys, plan_.features);
      for (int i = 0; i < kDots && key + i < end_; ++i) {
        store(scores_ + (key + i) * kWidth, splat<T>(sums[i] * plan_.scale));
      }
    }
  }

  // Masks the scores, and finds each query's largest. NaNs are skipped.
  void find_largest(auto masked) {
    T* const scores = scores_;
    const T* const mask = mask_;
    for (int64_t lane = 0; lane < count_; lane += kLanes<T>) {
      V most = splat(-kInfinity<T>);
      for (int64_t at = begin_ * kWidth + lane, end = end_ * kWidth; at < end; at += kWidth) {
        const V score = masked(load(scores + at), mask + at);
        store(scores + at, score);
        most = score > most ? score : most;
      }
      store(top_ + lane, most);
    }
  }

  // Turns some keys' scores into weights, and adds those to the totals.
  void weigh(int64_t first, int64_t keys, T* totals) const {
    for (int64_t lane = 0; lane < count_; lane += kLanes<T>) {
      const V most = load(top_ + lane);
      V total{};
      T* at = scores_ + first * kWidth + lane;
      for (int64_t key = 0; key < keys; ++key, at += kWidth) {
        const V weight = decay(load(at) - most);
        store(at, weight);
        total += weight;
      }
      store(totals + lane, load(totals + lane) + total);
    }
  }

  // Adds some keys' values, by their weights, to the results of `rows` queries from `lane` on.
  void add_values(int64_t first, int64_t keys, int64_t lane, int64_t rows, T* out) const {
    for (int64_t column = 0; column < plan_.outputs; column += kWidth) {
      multiply_panel(
          Tile<T, Stride, FixedStride<kWidth>, Stride>{
              .left = scores_ + first * kWidth + lane,
              .right = values_.row(first) + column,
              .addend = first > begin_ ? out + column : nullptr,
              .out = out + column,
              .left_rows = {1},
              .out_rows = {out_.row_step},
              .right_depth = {values_.row_step},
              .depth = keys,
              .columns = std::min(kWidth, plan_.outputs - column),
              .ahead = scores_},
          rows);
    }
  }

  // A NaN or an infinite largest score needs no care: it reaches the result through the total.
  void mix(T* out) {
    T totals[kWidth]{};
    for (int64_t key = begin_; key < end_; key += kKeyBlock) {
      const int64_t keys = std::min(kKeyBlock, end_ - key);
      weigh(key, keys, totals);
      add_values(key, keys, 0, count_, out);
    }
    for (int64_t lane = 0; lane < count_; ++lane, out += out_.row_step) {
      if (plan_.zero_nans && std::isnan(totals[lane])) {
        for (int64_t key = begin_; key < end_; ++key) scores_[key * kWidth + lane] = 0;
        add_values(begin_, end_ - begin_, lane, 1, out);
        continue;
      }
      const T share = 1 / totals[lane];
      for (int64_t j = 0, outputs = plan_.outputs; j < outputs; j += kLanes<T>) {
        store_up_to(out + j, load_up_to(out + j, outputs - j) * share, outputs - j);
      }
    }
  }

  const Plan<T>& plan_;
  // Each has a row of `kWidth` queries for each feature or key.
  T *const query_, *const mask_, *const scores_;
  Matrix<T> out_, queries_, keys_, values_, masks_{};
  // The queries in this panel, and the keys that count for them.
  int64_t count_, begin_, end_;
  // For each query, the highest mask and the largest score.
  T mask_top_[kWidth], top_[kWidth];
  bool has_mask_ = false;
  // Negative until it is needed.
  T largest_key_ = -1;
};

template <class T>
Kernel attention_kernel(const Signature& s) {
  Kernel kernel;
  kernel.run = [plan = Plan<T>(s, kernel.scratch), threads = s.threads](const Arguments& a) {
    parallel_for(threads, plan.tasks, plan.grain, [&](int64_t task, int64_t end, int worker) {
      while (task < end) {
        Head<T> head(plan, a, worker, task / plan.panels);
        do head.attend(task % plan.panels);
        while (++task < end && task % plan.panels);
      }
    });
  };
  return kernel;
}

Kernel prepare(const Signature& s) {
  const DType type = widened(s.outputs[0].dtype);
  Signature wanted = with_layouts(
      s, [&](const Layout& x) { return x.dtype == type ? x : Layout::row_major(type, x.shape); });
  Layout& out = wanted.outputs[0];
  if (out.strides.back() != 1) out = Layout::row_major(type, out.shape);
  return visit_floating(type, [&]<class T>() { return staged(s, wanted, attention_kernel<T>); });
}

void check_attention(const Signature& s) {
  const Layout &q = s.inputs[0], &k = s.inputs[1], &v = s.inputs[2];
  check(q.rank() >= 2 && k.rank() >= 2 && v.rank() >= 2, "inputs with at least two axes");
  const auto batch_of = [&](int64_t rows, int64_t columns) {
    return with_size(with_size(q.shape, q.rank() - 2, rows), q.rank() - 1, columns);
  };
  const int64_t queries = q.shape.end()[-2], keys = k.shape.end()[-2];
  check_tensor("the keys", k, q.dtype, batch_of(keys, q.shape.back()));
  check_tensor("the values", v, q.dtype, batch_of(keys, v.shape.back()));
  if (s.inputs.size() > 3) check_tensor("the mask", s.inputs[3], q.dtype, batch_of(queries, keys));
  check_tensor("the output", s.outputs[0], q.dtype, batch_of(queries, v.shape.back()));
}

void add_kernels(Registry& registry) { registry.add("attention", prepare, check_attention); }

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
