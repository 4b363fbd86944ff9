// Fused attention: softmax(q * k^T * scale + mask) * v, without the full matrix of scores.
//
// Layout: a task is one panel of `kPanelWidth` queries of one head. The panel is transposed, so
// that each query has a SIMD lane. The scores, of shape (keys, panel), are then one GEMM of the
// keys with the panel, and the softmax needs no reduction across lanes.
//
// Blocking: the panel's scores for all keys are computed first, and then each query's maximum. The
// exponentials and their GEMM with the values follow in blocks of `kKeyBlock` keys, and the output
// is divided by the sum at the end. Keys at either end that the mask hides from the whole panel are
// skipped, which halves the work of causal attention.
#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/gemm_tiles.h"
#include "backends/native/vector/math.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

enum { kQuery, kKey, kValue, kMask };
// The weights of this many keys stay in the L1 cache. Each block has its own partial sum.
constexpr int64_t kKeyBlock = 256;
// The minimum number of vector multiplications that is worth a thread.
constexpr int64_t kMinCostPerThread = 8192;
// A score this far below the maximum has a softmax weight of exactly zero, even in double.
constexpr double kUnderflowGap = 750;

// One head of an operand: its last two axes.
template <class T>
struct HeadMatrix {
  T* data;
  int64_t row_step, column_step;

  static HeadMatrix of_head(const Layout& x, const Operand& operand, int64_t index) {
    T* data = static_cast<T*>(operand.data);
    for (int axis = x.rank() - 3; axis >= 0; index /= x.shape[axis--]) {
      data += index % x.shape[axis] * x.strides[axis];
    }
    return {data, x.strides.end()[-2], x.strides.back()};
  }
  T* row(int64_t index) const { return data + index * row_step; }
};

// The maximum magnitude in the first `columns` of each row, which are read in full vectors. A NaN
// counts as larger than any number.
template <class T>
T max_magnitude(HeadMatrix<T> x, int64_t rows, int64_t columns) {
  Bits<Vector<T>> maximum{};
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const auto bits = bits_of(abs(load(x.row(i) + j)));
      maximum = bits > maximum ? bits : maximum;
    }
  }
  auto bits = maximum[0];
  for (int lane = 1; lane < kLanes<T>; ++lane) bits = std::max(bits, maximum[lane]);
  return std::bit_cast<T>(bits);
}

// exp(x) for x <= 0. A result that would be denormal is flushed to zero.
template <class V>
[[gnu::always_inline]] inline V exp_of_nonpositive(V x) {
  constexpr Lane<V> kLowest = (std::numeric_limits<Lane<V>>::min_exponent - 1) * std::numbers::ln2;
  if constexpr (std::is_same_v<Lane<V>, float>) {
    // Adding kShift rounds to an integer, and leaves the biased exponent in the low bits.
    constexpr float kShift = 0x1.8p23f + 127;
    constexpr float kLog2e = std::numbers::log2e_v<float>;
    const V shifted = x * kLog2e + kShift;
    const V fraction = polynomial(x * kLog2e - (shifted - kShift), Approximations<float>::kExp2);
    return x < kLowest ? V{} : fraction * reinterpret_cast<V>(bits_of(shifted) << kFractionBits<V>);
  } else {
    return x < kLowest ? V{} : exp(x);
  }
}

// The sizes, options and per-worker scratch buffers of an attention kernel.
template <class T>
struct AttentionPlan {
  AttentionPlan(const Signature& s, Scratch& scratch)
      : inputs(s.inputs),
        output(s.outputs[0]),
        queries(output.shape.end()[-2]),
        keys(inputs[kKey].shape.end()[-2]),
        features(inputs[kKey].shape.back()),
        outputs(output.shape.back()),
        panels(ceil_div(queries, kPanelWidth<T>)),
        tasks(output.numel() / queries / outputs * panels),
        grain(ceil_div(kMinCostPerThread, keys * (features + outputs) * kTileVectors)),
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
  // The rows of one head may be far apart, and would evict each other from the cache while several
  // panels read them. They are then copied to a dense buffer.
  bool copies_keys, copies_values;
  Scratch::Slot<T> query, key, value, mask, scores;
};

// Computes the attention of one head on one worker, a panel of queries at a time.
template <class T>
class HeadWorker {
 public:
  HeadWorker(const AttentionPlan<T>& plan, const KernelArgs& a, int worker, int64_t index)
      : plan_(plan),
        query_panel_(plan.query(a, worker)),
        mask_panel_(plan.mask(a, worker)),
        scores_(plan.scores(a, worker)),
        out_(HeadMatrix<T>::of_head(plan.output, a.outputs[0], index)) {
    const auto input = [&](int i) {
      return HeadMatrix<T>::of_head(plan.inputs[i], a.inputs[i], index);
    };
    const auto copy = [&](HeadMatrix<T> x, int64_t columns, T* to) -> HeadMatrix<T> {
      const int64_t pitch = round_up(columns, kLanes<T>);
      pack_matrix(x.data, {plan.keys, x.row_step}, {columns, x.column_step}, to, pitch);
      return {to, pitch, 1};
    };
    queries_ = input(kQuery);
    keys_ = input(kKey);
    values_ = input(kValue);
    if (plan.is_masked) masks_ = input(kMask);
    if (plan.copies_keys) keys_ = copy(keys_, plan.features, plan.key(a, worker));
    if (plan.copies_values) values_ = copy(values_, plan.outputs, plan.value(a, worker));
  }

  void attend(int64_t panel) {
    const int64_t query = panel * kWidth;
    query_count_ = std::min(kWidth, plan_.queries - query);
    key_begin_ = 0;
    key_end_ = plan_.keys;
    transpose(queries_, query, plan_.features, query_panel_);
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      for (T* row = query_panel_ + lane; row < query_panel_ + plan_.features * kWidth;
           row += kWidth) {
        store(row, load(row) * plan_.scale);
      }
    }
    if (plan_.is_masked) {
      if (masks_.row_step != 0 || !has_mask_) read_mask(query);
      if (plan_.panels > 1) skip_hidden_keys();
    }
    compute_scores();
    if (!plan_.is_masked) {
      mask_and_find_max([](V score, const T*) { return score; });
    } else if (plan_.mask_replaces) {
      mask_and_find_max(
          [](V score, const T* mask) { return load(mask) != 0 ? load(mask) : score; });
    } else {
      mask_and_find_max([](V score, const T* mask) { return score + load(mask); });
    }
    compute_output(out_.row(query));
  }

 private:
  using V = Vector<T>;
  static constexpr int64_t kWidth = kPanelWidth<T>;

  void transpose(HeadMatrix<T> x, int64_t query, int64_t length, T* to) const {
    pack_matrix(x.row(query), {length, x.column_step}, {query_count_, x.row_step}, to, kWidth);
  }

  void read_mask(int64_t query) {
    transpose(masks_, query, plan_.keys, mask_panel_);
    has_mask_ = true;
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      V maximum = splat(-kInfinity<T>);
      for (int64_t key = 0; key < plan_.keys; ++key) {
        const V mask = load(mask_panel_ + key * kWidth + lane);
        maximum = mask > maximum ? mask : maximum;
      }
      store(max_mask_ + lane, maximum);
    }
  }

  // Whether, for every query of the panel, this key's mask is more than `gap` below that query's
  // maximum mask.
  bool is_hidden(int64_t key, T gap) const {
    bool hidden = true;
    for (int64_t lane = 0; lane < query_count_; ++lane) {
      hidden &= mask_panel_[key * kWidth + lane] < max_mask_[lane] - gap;
    }
    return hidden;
  }

  // Skips the keys at either end whose weights are zero whatever their scores are. Nothing is
  // skipped if a NaN or an infinity could propagate through those keys.
  void skip_hidden_keys() {
    if (!is_hidden(0, kUnderflowGap) && !is_hidden(key_end_ - 1, kUnderflowGap)) return;
    if (max_key_ < 0) {
      const bool is_finite = std::isfinite(max_magnitude(values_, plan_.keys, plan_.outputs));
      max_key_ = is_finite ? max_magnitude(keys_, plan_.keys, plan_.features) : kInfinity<T>;
    }
    const T max_query = max_magnitude<T>({query_panel_, kWidth, 1}, plan_.features, query_count_);
    const T gap = kUnderflowGap + 2 * plan_.features * max_query * max_key_;
    while (is_hidden(key_begin_, gap)) ++key_begin_;
    while (is_hidden(key_end_ - 1, gap)) --key_end_;
  }

  void compute_scores() {
    if (plan_.queries == 1 && queries_.column_step == 1) {
      return compute_scores_by_dots();
    }
    multiply_panel(PanelTile<T>{.left = keys_.row(key_begin_),
                                .right = query_panel_,
                                .out = scores_ + key_begin_ * kWidth,
                                .left_rows = {keys_.row_step},
                                .out_rows = {kWidth},
                                .depth = plan_.features,
                                .columns = round_up(query_count_, kLanes<T>),
                                .prefetch = query_panel_},
                   key_end_ - key_begin_);
  }

  // A single query would leave the other lanes of a panel idle, so it uses dot products.
  void compute_scores_by_dots() {
    for (int64_t key = 0; key < key_end_; key += kDots) {
      std::array<const T*, kDots> keys;
      for (int i = 0; i < kDots; ++i) keys[i] = keys_.row(std::min(key + i, key_end_ - 1));
      const auto sums = dot_products<T>(queries_.data, keys, plan_.features);
      for (int i = 0; i < kDots && key + i < key_end_; ++i) {
        store(scores_ + (key + i) * kWidth, splat<T>(sums[i] * plan_.scale));
      }
    }
  }

  // Applies the mask to the scores, and finds each query's maximum score. NaNs are ignored.
  void mask_and_find_max(auto apply_mask) {
    T* const scores = scores_;
    const T* const mask = mask_panel_;
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      V maximum = splat(-kInfinity<T>);
      for (int64_t offset = key_begin_ * kWidth + lane, end = key_end_ * kWidth; offset < end;
           offset += kWidth) {
        const V score = apply_mask(load(scores + offset), mask + offset);
        store(scores + offset, score);
        maximum = score > maximum ? score : maximum;
      }
      store(max_score_ + lane, maximum);
    }
  }

  // Replaces the scores of a block of keys with their exponentials, and adds those to `totals`.
  void exponentiate(int64_t first, int64_t keys, T* totals) const {
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      const V maximum = load(max_score_ + lane);
      V total{};
      T* row = scores_ + first * kWidth + lane;
      for (int64_t key = 0; key < keys; ++key, row += kWidth) {
        const V weight = exp_of_nonpositive(load(row) - maximum);
        store(row, weight);
        total += weight;
      }
      store(totals + lane, load(totals + lane) + total);
    }
  }

  // Adds the weighted values of a block of keys to the outputs of `rows` queries, starting at
  // `lane`.
  void add_values(int64_t first, int64_t keys, int64_t lane, int64_t rows, T* out) const {
    for (int64_t column = 0; column < plan_.outputs; column += kWidth) {
      multiply_panel(
          GemmTile<T, Stride, FixedStride<kWidth>, Stride>{
              .left = scores_ + first * kWidth + lane,
              .right = values_.row(first) + column,
              .addend = first > key_begin_ ? out + column : nullptr,
              .out = out + column,
              .left_rows = {1},
              .out_rows = {out_.row_step},
              .right_depth = {values_.row_step},
              .depth = keys,
              .columns = std::min(kWidth, plan_.outputs - column),
              .prefetch = scores_},
          rows);
    }
  }

  // Computes the softmax and multiplies it by the values. A NaN or an infinite maximum needs no
  // special case, because it reaches the output through the total.
  void compute_output(T* out) {
    T totals[kWidth]{};
    for (int64_t key = key_begin_; key < key_end_; key += kKeyBlock) {
      const int64_t keys = std::min(kKeyBlock, key_end_ - key);
      exponentiate(key, keys, totals);
      add_values(key, keys, 0, query_count_, out);
    }
    for (int64_t lane = 0; lane < query_count_; ++lane, out += out_.row_step) {
      if (plan_.zero_nans && std::isnan(totals[lane])) {
        for (int64_t key = key_begin_; key < key_end_; ++key) scores_[key * kWidth + lane] = 0;
        add_values(key_begin_, key_end_ - key_begin_, lane, 1, out);
        continue;
      }
      const T scale = 1 / totals[lane];
      for (int64_t j = 0, outputs = plan_.outputs; j < outputs; j += kLanes<T>) {
        store_up_to(out + j, load_up_to(out + j, outputs - j) * scale, outputs - j);
      }
    }
  }

  const AttentionPlan<T>& plan_;
  // Each buffer has a row of `kWidth` queries for each feature or key.
  T *const query_panel_, *const mask_panel_, *const scores_;
  HeadMatrix<T> out_, queries_, keys_, values_, masks_{};
  // The number of queries in this panel, and the range of keys that are not skipped.
  int64_t query_count_, key_begin_, key_end_;
  // The maximum mask and the maximum score of each query.
  T max_mask_[kWidth], max_score_[kWidth];
  bool has_mask_ = false;
  // The maximum magnitude in the keys. It is negative until it is first needed.
  T max_key_ = -1;
};

template <class T>
Kernel attention_kernel(const Signature& s) {
  Kernel kernel;
  kernel.run = [plan = AttentionPlan<T>(s, kernel.scratch),
                threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, plan.tasks, plan.grain, [&](int64_t task, int64_t end, int worker) {
      while (task < end) {
        HeadWorker<T> head(plan, a, worker, task / plan.panels);
        do head.attend(task % plan.panels);
        while (++task < end && task % plan.panels);
      }
    });
  };
  return kernel;
}

Kernel prepare(const Signature& s) {
  const DType type = compute_dtype(s.outputs[0].dtype);
  Signature wanted = with_layouts(
      s, [&](const Layout& x) { return x.dtype == type ? x : Layout::row_major(type, x.shape); });
  Layout& out = wanted.outputs[0];
  if (out.strides.back() != 1) out = Layout::row_major(type, out.shape);
  return visit_floating(type,
                        [&]<class T>() { return with_staging(s, wanted, attention_kernel<T>); });
}

void check_attention(const Signature& s) {
  const Layout& q = s.inputs[0];
  const Layout& k = s.inputs[1];
  const Layout& v = s.inputs[2];
  check(q.rank() >= 2 && k.rank() >= 2 && v.rank() >= 2, "inputs with at least two axes");
  const auto batch_of = [&](int64_t rows, int64_t columns) {
    return with_size(with_size(q.shape, q.rank() - 2, rows), q.rank() - 1, columns);
  };
  const int64_t queries = q.shape.end()[-2];
  const int64_t keys = k.shape.end()[-2];
  check_tensor("the keys", k, q.dtype, batch_of(keys, q.shape.back()));
  check_tensor("the values", v, q.dtype, batch_of(keys, v.shape.back()));
  if (s.inputs.size() > 3) check_tensor("the mask", s.inputs[3], q.dtype, batch_of(queries, keys));
  check_tensor("the output", s.outputs[0], q.dtype, batch_of(queries, v.shape.back()));
}

void add_kernels(Registry& registry) { registry.add("attention", prepare, check_attention); }

const KernelRegistration file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
