// Attention for many queries, without the full matrix of scores.
//
// Layout: a task is one panel of `kPanelWidth` queries of one head. The panel is transposed, so
// that each query has a SIMD lane. The scores, of shape (keys, panel), are then one GEMM of the
// keys with the panel, and the softmax needs no reduction across lanes.
//
// Blocking: the panel's scores for all keys are computed first, and then each query's maximum. The
// exponentials and their GEMM with the values follow in blocks of `kKeyBlock` keys, and the output
// is divided by the sum at the end. Keys at either end that the mask or causality hides from the
// whole panel are skipped, which halves the work of causal attention.
#include <numeric>

#include "backends/native/vector/attention.h"
#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/gemm_tiles.h"
#include "backends/native/vector/simd_helpers.h"

namespace tenon::TENON_ISA {
namespace {

// The number of keys in a block, whose softmax weights stay in the L1 cache. Each block has its own
// partial sum.
constexpr int64_t kKeyBlock = 256;
// A score this far below the maximum has a softmax weight of exactly zero, even in double.
constexpr double kUnderflowGap = 750;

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

// The tasks and the per-worker scratch buffers of the kernel.
template <class T>
struct PanelPlan : AttentionProblem<T> {
  using Problem = AttentionProblem<T>;
  using Problem::inputs, Problem::num_keys, Problem::head_dim, Problem::value_dim;

  PanelPlan(const Signature& s, Scratch& scratch)
      : Problem(s),
        num_panels(ceil_div(this->num_queries, kPanelWidth<T>)),
        group_tasks(this->group_size * num_panels),
        num_tasks(this->num_heads * num_panels),
        grain(
            ceil_div(kMinAttentionCostPerThread, num_keys * (head_dim + value_dim) * kTileVectors)),
        copies_keys(group_tasks > 1 || inputs[Problem::kKey].strides.back() != 1),
        copies_values(group_tasks > 1 || inputs[Problem::kValue].strides.back() != 1 ||
                      value_dim % kLanes<T>) {
    const auto reserve = [&](int64_t rows, int64_t columns) {
      return scratch.reserve<T>(rows * round_up(columns, kLanes<T>),
                                worker_count(s.threads, num_tasks, grain));
    };
    query_buffer = reserve(head_dim, kPanelWidth<T>);
    key_buffer = reserve(copies_keys ? num_keys : 0, head_dim);
    value_buffer = reserve(copies_values ? num_keys : 0, value_dim);
    mask_buffer = reserve(this->is_masked ? num_keys : 0, kPanelWidth<T>);
    scores_buffer = reserve(num_keys, kPanelWidth<T>);
  }

  // Early and late panels alternate, so that threads get equal shares of causal attention.
  int64_t panel_at(int64_t position) const {
    return position % 2 ? num_panels - 1 - position / 2 : position / 2;
  }

  int64_t num_panels, group_tasks, num_tasks, grain;
  // The rows of one head may be far apart, and would evict each other from the cache while several
  // panels read them. They are then copied to a dense buffer.
  bool copies_keys, copies_values;
  Scratch::Slot<T> query_buffer, key_buffer, value_buffer, mask_buffer, scores_buffer;
};

// Computes the attention of the heads that share one head of keys, a panel of queries at a time.
template <class T>
class GroupWorker {
 public:
  GroupWorker(const PanelPlan<T>& plan, const KernelArgs& a, int worker, int64_t group)
      : plan_(plan),
        arguments_(a),
        query_panel_(plan.query_buffer(a, worker)),
        mask_panel_(plan.mask_buffer(a, worker)),
        scores_(plan.scores_buffer(a, worker)),
        keys_(input(Problem::kKey, group)),
        values_(input(Problem::kValue, group)) {
    const auto copy = [&](HeadMatrix<T> x, int64_t columns, T* to) -> HeadMatrix<T> {
      const int64_t pitch = round_up(columns, kLanes<T>);
      pack_matrix(x.data, {plan.num_keys, x.row_step}, {columns, x.column_step}, to, pitch);
      return {to, pitch, 1};
    };
    if (plan.copies_keys) keys_ = copy(keys_, plan.head_dim, plan.key_buffer(a, worker));
    if (plan.copies_values) values_ = copy(values_, plan.value_dim, plan.value_buffer(a, worker));
  }

  void attend(int64_t head, int64_t panel) {
    first_query_ = panel * kWidth;
    query_count_ = std::min(kWidth, plan_.num_queries - first_query_);
    key_begin_ = 0;
    key_end_ = std::max<int64_t>(plan_.visible_keys(first_query_ + query_count_ - 1), 1);
    if (key_end_ < plan_.num_keys && !are_values_finite()) key_end_ = plan_.num_keys;
    transpose(input(Problem::kQuery, head), plan_.head_dim, query_panel_);
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      for (T* row = query_panel_ + lane; row < query_panel_ + plan_.head_dim * kWidth;
           row += kWidth) {
        store(row, load(row) * plan_.scale);
      }
    }
    if (plan_.is_masked) {
      read_mask(input(Problem::kMask, head));
      if (plan_.num_panels > 1) skip_hidden_keys();
    }
    compute_scores();
    hide_later_keys(scores_);
    if (!plan_.is_masked) {
      mask_and_find_max([](V score, const T*) { return score; });
    } else if (plan_.mask_replaces) {
      mask_and_find_max(
          [](V score, const T* mask) { return load(mask) != 0 ? load(mask) : score; });
    } else {
      mask_and_find_max([](V score, const T* mask) { return score + load(mask); });
    }
    out_ = HeadMatrix<T>::of_head(plan_.output, arguments_.outputs[0], head);
    compute_output(head);
  }

 private:
  using Problem = AttentionProblem<T>;
  using V = Vector<T>;
  static constexpr int64_t kWidth = kPanelWidth<T>;

  HeadMatrix<T> input(int index, int64_t head) const {
    return HeadMatrix<T>::of_head(plan_.inputs[index], arguments_.inputs[index], head);
  }

  void transpose(HeadMatrix<T> x, int64_t length, T* to) const {
    pack_matrix(x.row(first_query_), {length, x.column_step}, {query_count_, x.row_step}, to,
                kWidth);
  }

  // A NaN or an infinity in a value propagates even through a weight of zero.
  bool are_values_finite() {
    if (max_value_ < 0) max_value_ = max_magnitude(values_, plan_.num_keys, plan_.value_dim);
    return std::isfinite(max_value_);
  }

  // Writes minus infinity for each key that causality hides from a query.
  void hide_later_keys(T* panel) const {
    for (int64_t key = std::max(plan_.visible_keys(first_query_), key_begin_); key < key_end_;
         ++key) {
      const int64_t hidden_from = std::min(key - plan_.causal_offset - first_query_, query_count_);
      std::fill_n(panel + key * kWidth, hidden_from, -kInfinity<T>);
    }
  }

  void read_mask(HeadMatrix<T> masks) {
    // Consecutive tasks have the same mask if it is broadcast over the heads or over the queries.
    const bool is_causal = plan_.causal_offset < plan_.num_keys;
    const LoadedMask wanted{masks.row(first_query_), is_causal ? first_query_ : 0, query_count_};
    if (std::exchange(loaded_mask_, wanted) == wanted) return;
    transpose(masks, key_end_, mask_panel_);
    hide_later_keys(mask_panel_);
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      V maximum = splat(-kInfinity<T>);
      for (int64_t key = 0; key < key_end_; ++key) {
        const V mask = load(mask_panel_ + key * kWidth + lane);
        maximum = mask > maximum ? mask : maximum;
      }
      store(max_mask_ + lane, maximum);
    }
  }

  // Whether, for every query of the panel, this key's mask is more than `gap` below that query's
  // maximum mask.
  bool is_hidden(int64_t key, T gap) const {
    Vector<LaneInteger<T>> is_visible{};
    for (int64_t lane = 0; lane < query_count_; lane += kLanes<T>) {
      const auto is_query = lane_indices<T>() < static_cast<LaneInteger<T>>(query_count_ - lane);
      const V mask = load(mask_panel_ + key * kWidth + lane);
      is_visible |= is_query & ~(mask < load(max_mask_ + lane) - gap);
    }
    const auto words = std::bit_cast<std::array<uint64_t, kVectorBytes / 8>>(is_visible);
    return std::reduce(words.begin(), words.end(), uint64_t{0}, std::bit_or()) == 0;
  }

  // Skips the keys at either end whose weights are zero whatever their scores are. Nothing is
  // skipped if a NaN or an infinity could propagate through those keys.
  void skip_hidden_keys() {
    if (!is_hidden(0, kUnderflowGap) && !is_hidden(key_end_ - 1, kUnderflowGap)) return;
    if (!are_values_finite()) return;
    if (max_key_ < 0) max_key_ = max_magnitude(keys_, plan_.num_keys, plan_.head_dim);
    const T max_query = max_magnitude<T>({query_panel_, kWidth, 1}, plan_.head_dim, query_count_);
    // No score exceeds head_dim * max_query * max_key_ in magnitude, so two scores differ by at
    // most twice that.
    const T gap = kUnderflowGap + 2 * plan_.head_dim * max_query * max_key_;
    while (is_hidden(key_begin_, gap)) ++key_begin_;
    while (is_hidden(key_end_ - 1, gap)) --key_end_;
  }

  void compute_scores() {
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
  void compute_output(int64_t head) {
    T* out = out_.row(first_query_);
    T totals[kWidth]{};
    for (int64_t key = key_begin_; key < key_end_; key += kKeyBlock) {
      const int64_t key_count = std::min(kKeyBlock, key_end_ - key);
      exponentiate(key, key_count, totals);
      add_values(key, key_count, 0, query_count_, out);
    }
    for (int64_t lane = 0; lane < query_count_; ++lane, out += out_.row_step) {
      if (std::isnan(totals[lane]) &&
          plan_.has_zero_weights(arguments_, head, first_query_ + lane)) {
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

  // What the mask buffer holds: its source, the first query if that matters, and how many queries.
  using LoadedMask = std::tuple<const T*, int64_t, int64_t>;

  const PanelPlan<T>& plan_;
  const KernelArgs& arguments_;
  // Each buffer has a row of `kWidth` queries for each feature or key.
  T *const query_panel_, *const mask_panel_, *const scores_;
  HeadMatrix<T> keys_, values_, out_;
  // The queries of this panel, and the range of keys that are not skipped.
  int64_t first_query_, query_count_, key_begin_, key_end_;
  // The maximum mask and the maximum score of each query.
  T max_mask_[kWidth], max_score_[kWidth];
  LoadedMask loaded_mask_{};
  // The maximum magnitudes in the keys and the values. Each is negative until it is first needed.
  T max_key_ = -1, max_value_ = -1;
};

}  // namespace

template <class T>
Kernel panel_attention_kernel(const Signature& s) {
  Kernel kernel{.note = "panels"};
  kernel.run = [plan = PanelPlan<T>(s, kernel.scratch), threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, plan.num_tasks, plan.grain, [&](int64_t task, int64_t end, int worker) {
      while (task < end) {
        // The tasks of one group share a GroupWorker, which copies the keys and the values once.
        const int64_t group = task / plan.group_tasks;
        GroupWorker<T> group_worker(plan, a, worker, group);
        do {
          group_worker.attend(group * plan.group_size + task % plan.group_size,
                              plan.panel_at(task % plan.group_tasks / plan.group_size));
        } while (++task < end && task % plan.group_tasks);
      }
    });
  };
  return kernel;
}

template Kernel panel_attention_kernel<float>(const Signature&);
template Kernel panel_attention_kernel<double>(const Signature&);

}  // namespace tenon::TENON_ISA
