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
// The number of keys in a block, whose softmax weights stay in the L1 cache. Each block has its own
// partial sum.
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

  static HeadMatrix of_head(const Layout& x, const Operand& operand, int64_t head) {
    T* data = static_cast<T*>(operand.data);
    for (int axis = x.rank() - 3; axis >= 0; head /= x.shape[axis--]) {
      data += head % x.shape[axis] * x.strides[axis];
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
        num_queries(output.shape.end()[-2]),
        num_keys(inputs[kKey].shape.end()[-2]),
        head_dim(inputs[kKey].shape.back()),
        value_dim(output.shape.back()),
        num_panels(ceil_div(num_queries, kPanelWidth<T>)),
        num_tasks(output.numel() / num_queries / value_dim * num_panels),
        grain(ceil_div(kMinCostPerThread, num_keys * (head_dim + value_dim) * kTileVectors)),
        scale(s.number<T>("scale")),
        is_masked(inputs.size() > kMask),
        mask_replaces(s.flag("mask_replaces")),
        zero_nans(s.flag("zero_nans")),
        copies_keys(num_panels > 1 || inputs[kKey].strides.back() != 1),
        copies_values(num_panels > 1 || inputs[kValue].strides.back() != 1 ||
                      value_dim % kLanes<T>) {
    const auto reserve = [&](int64_t rows, int64_t columns) {
      return scratch.reserve<T>(rows * round_up(columns, kLanes<T>),
                                worker_count(s.threads, num_tasks, grain));
    };
    query_buffer = reserve(head_dim, kPanelWidth<T>);
    key_buffer = reserve(copies_keys ? num_keys : 0, head_dim);
    value_buffer = reserve(copies_values ? num_keys : 0, value_dim);
    mask_buffer = reserve(is_masked ? num_keys : 0, kPanelWidth<T>);
    scores_buffer = reserve(num_keys, kPanelWidth<T>);
  }

  std::vector<Layout> inputs;
  Layout output;
  // `head_dim` is the size of a query or a key, and `value_dim` the size of a value.
  int64_t num_queries, num_keys, head_dim, value_dim, num_panels, num_tasks, grain;
  T scale;
  // With `mask_replaces`, nonzero mask elements replace the scores instead of being added to them.
  // With `zero_nans`, NaN softmax weights become 0.
  bool is_masked, mask_replaces, zero_nans;
  // The rows of one head may be far apart, and would evict each other from the cache while several
  // panels read them. They are then copied to a dense buffer.
  bool copies_keys, copies_values;
  Scratch::Slot<T> query_buffer, key_buffer, value_buffer, mask_buffer, scores_buffer;
};

// Computes the attention of one head on one worker, a panel of queries at a time.
template <class T>
class HeadWorker {
 public:
  HeadWorker(const AttentionPlan<T>& plan, const KernelArgs& a, int worker, int64_t head)
      : plan_(plan),
        query_panel_(plan.query_buffer(a, worker)),
        mask_panel_(plan.mask_buffer(a, worker)),
        scores_(plan.scores_buffer(a, worker)),
        out_(HeadMatrix<T>::of_head(plan.output, a.outputs[0], head)) {
    const auto input = [&](int i) {
      return HeadMatrix<T>::of_head(plan.inputs[i], a.inputs[i], head);
    };
    const auto copy = [&](HeadMatrix<T> x, int64_t columns, T* to) -> HeadMatrix<T> {
      const int64_t pitch = round_up(columns, kLanes<T>);
      pack_matrix(x.data, {plan.num_keys, x.row_step}, {columns, x.column_step}, to, pitch);
      return {to, pitch, 1};
    };
    queries_ = input(kQuery);
    keys_ = input(kKey);
    values_ = input(kValue);
    if (plan.is_masked) masks_ = input(kMask);
    if (plan.copies_keys) keys_ = copy(keys_, plan.head_dim, plan.key_buffer(a, worker));
    if (plan.copies_values) values_ = copy(values_, plan.value_dim, plan.value_buffer(a, worker));
  }

  void attend(int64_t panel) {
    const int64_t query = panel * kWidth;
    query_count_ = std::min(kWidth, plan_.num_queries - query);
    key_begin_ = 0;
    key_end_ = plan_.num_keys;
    transpose(queries_, query, plan_.head_dim, query_panel_);
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      for (T* row = query_panel_ + lane; row < query_panel_ + plan_.head_dim * kWidth;
           row += kWidth) {
        store(row, load(row) * plan_.scale);
      }
    }
    if (plan_.is_masked) {
      // A mask that is broadcast over the queries is loaded only once.
      if (masks_.row_step != 0 || !is_mask_loaded_) read_mask(query);
      if (plan_.num_panels > 1) skip_hidden_keys();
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
    transpose(masks_, query, plan_.num_keys, mask_panel_);
    is_mask_loaded_ = true;
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      V maximum = splat(-kInfinity<T>);
      for (int64_t key = 0; key < plan_.num_keys; ++key) {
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
      const bool is_finite = std::isfinite(max_magnitude(values_, plan_.num_keys, plan_.value_dim));
      max_key_ = is_finite ? max_magnitude(keys_, plan_.num_keys, plan_.head_dim) : kInfinity<T>;
    }
    const T max_query = max_magnitude<T>({query_panel_, kWidth, 1}, plan_.head_dim, query_count_);
    // No score exceeds head_dim * max_query * max_key_ in magnitude, so two scores differ by at
    // most twice that.
    const T gap = kUnderflowGap + 2 * plan_.head_dim * max_query * max_key_;
    while (is_hidden(key_begin_, gap)) ++key_begin_;
    while (is_hidden(key_end_ - 1, gap)) --key_end_;
  }

  void compute_scores() {
    if (plan_.num_queries == 1 && queries_.column_step == 1) {
      return compute_scores_by_dots();
    }
    multiply_panel(PanelTile<T>{.left = keys_.row(key_begin_),
                                .right = query_panel_,
                                .out = scores_ + key_begin_ * kWidth,
                                .left_rows = {keys_.row_step},
                                .out_rows = {kWidth},
                                .depth = plan_.head_dim,
                                .columns = round_up(query_count_, kLanes<T>),
                                .prefetch = query_panel_},
                   key_end_ - key_begin_);
  }

  // A single query would leave the other lanes of a panel idle, so it uses dot products.
  void compute_scores_by_dots() {
    for (int64_t key = 0; key < key_end_; key += kDots) {
      std::array<const T*, kDots> keys;
      for (int i = 0; i < kDots; ++i) keys[i] = keys_.row(std::min(key + i, key_end_ - 1));
      const auto sums = dot_products<T>(queries_.data, keys, plan_.head_dim);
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
  void exponentiate(int64_t first_key, int64_t key_count, T* totals) const {
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      const V maximum = load(max_score_ + lane);
      V total{};
      T* row = scores_ + first_key * kWidth + lane;
      for (int64_t key = 0; key < key_count; ++key, row += kWidth) {
        const V weight = exp_of_nonpositive(load(row) - maximum);
        store(row, weight);
        total += weight;
      }
      store(totals + lane, load(totals + lane) + total);
    }
  }

  // Adds the weighted values of a block of keys to the outputs of `rows` queries, starting at
  // `lane`.
  void add_values(int64_t first_key, int64_t key_count, int64_t lane, int64_t rows, T* out) const {
    for (int64_t column = 0; column < plan_.value_dim; column += kWidth) {
      multiply_panel(
          GemmTile<T, Stride, FixedStride<kWidth>, Stride>{
              .left = scores_ + first_key * kWidth + lane,
              .right = values_.row(first_key) + column,
              .addend = first_key > key_begin_ ? out + column : nullptr,
              .out = out + column,
              .left_rows = {1},
              .out_rows = {out_.row_step},
              .right_depth = {values_.row_step},
              .depth = key_count,
              .columns = std::min(kWidth, plan_.value_dim - column),
              .prefetch = scores_},
          rows);
    }
  }

  // Computes the softmax and multiplies it by the values. A NaN or an infinite maximum needs no
  // special case, because it reaches the output through the total.
  void compute_output(T* out) {
    T totals[kWidth]{};
    for (int64_t key = key_begin_; key < key_end_; key += kKeyBlock) {
      const int64_t key_count = std::min(kKeyBlock, key_end_ - key);
      exponentiate(key, key_count, totals);
      add_values(key, key_count, 0, query_count_, out);
    }
    for (int64_t lane = 0; lane < query_count_; ++lane, out += out_.row_step) {
      if (plan_.zero_nans && std::isnan(totals[lane])) {
        // Zero weights are still multiplied by the values, so that a NaN or an infinity there
        // propagates.
        for (int64_t key = key_begin_; key < key_end_; ++key) scores_[key * kWidth + lane] = 0;
        add_values(key_begin_, key_end_ - key_begin_, lane, 1, out);
        continue;
      }
      const T scale = 1 / totals[lane];
      for (int64_t j = 0, value_dim = plan_.value_dim; j < value_dim; j += kLanes<T>) {
        store_up_to(out + j, load_up_to(out + j, value_dim - j) * scale, value_dim - j);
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
  bool is_mask_loaded_ = false;
  // The maximum magnitude in the keys. It is negative until it is first needed.
  T max_key_ = -1;
};

template <class T>
Kernel attention_kernel(const Signature& s) {
  Kernel kernel;
  kernel.run = [plan = AttentionPlan<T>(s, kernel.scratch),
                threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, plan.num_tasks, plan.grain, [&](int64_t task, int64_t end, int worker) {
      while (task < end) {
        // Consecutive panels of one head share a HeadWorker, which copies keys and values once.
        HeadWorker<T> head(plan, a, worker, task / plan.num_panels);
        do head.attend(task % plan.num_panels);
        while (++task < end && task % plan.num_panels);
      }
    });
  };
  return kernel;
}

Kernel prepare(const Signature& s) {
  const DType type = compute_dtype(s.outputs[0].dtype);
  Signature required = with_layouts(
      s, [&](const Layout& x) { return x.dtype == type ? x : Layout::row_major(type, x.shape); });
  Layout& out = required.outputs[0];
  if (out.strides.back() != 1) out = Layout::row_major(type, out.shape);
  return visit_floating(type,
                        [&]<class T>() { return with_staging(s, required, attention_kernel<T>); });
}

void check_attention(const Signature& s) {
  const Layout& q = s.inputs[0];
  const Layout& k = s.inputs[1];
  const Layout& v = s.inputs[2];
  check(q.rank() >= 2 && k.rank() >= 2 && v.rank() >= 2, "inputs with at least two axes");
  const auto batched_shape = [&](int64_t rows, int64_t columns) {
    return with_size(with_size(q.shape, q.rank() - 2, rows), q.rank() - 1, columns);
  };
  const int64_t query_count = q.shape.end()[-2];
  const int64_t key_count = k.shape.end()[-2];
  check_tensor("the keys", k, q.dtype, batched_shape(key_count, q.shape.back()));
  check_tensor("the values", v, q.dtype, batched_shape(key_count, v.shape.back()));
  if (s.inputs.size() > 3)
    check_tensor("the mask", s.inputs[3], q.dtype, batched_shape(query_count, key_count));
  check_tensor("the output", s.outputs[0], q.dtype, batched_shape(query_count, v.shape.back()));
}

void add_kernels(Registry& registry) { registry.add("attention", prepare, check_attention); }

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
