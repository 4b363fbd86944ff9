// Attention for a few queries, as when a decoder generates one token. It is bound by the memory
// traffic of the keys and the values, which it reads once for all the heads that share them.
//
// Layout: a row is one query of one head. The rows of a group of heads are scored together, with a
// SIMD lane for each key.
//
// Blocking: a task is a block of `kKeyBlock` keys of one group. It leaves each row's maximum score,
// its sum of exponentials and its weighted values. A second loop rescales the blocks to a common
// maximum and adds them. The blocks do not depend on the number of threads, so neither does the
// result.
#include "backends/native/vector/attention.h"
#include "backends/native/vector/axis_slice.h"
#include "backends/native/vector/gemm_tiles.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int64_t kKeyBlock = 128;
// How many keys ahead of the dot products the keys are prefetched.
constexpr int64_t kPrefetchDistance = 16;

// Returns the vector whose lane i is the sum of the lanes of `sums[i]`.
template <int kDistance, class V, size_t N, int... kLane>
[[gnu::always_inline]] inline V sum_each(V (&sums)[N], std::integer_sequence<int, kLane...> lanes) {
#pragma GCC unroll 8
  for (int i = 0; i < kDistance; ++i) {
    const V a = sums[i];
    const V b = sums[i + kDistance];
    sums[i] = __builtin_shufflevector(a, b, (kLane & kDistance ? N + kLane : kLane)...) +
              __builtin_shufflevector(a, b, ((kLane & kDistance ? N : 0) + (kLane ^ kDistance))...);
  }
  if constexpr (kDistance > 1) return sum_each<kDistance / 2>(sums, lanes);
  return sums[0];
}

template <class T>
void prefetch_row(const T* row, int64_t length) {
  for (int64_t i = 0; i < length; i += kAlignment / sizeof(T)) __builtin_prefetch(row + i, 0, 2);
}

template <class T>
class RowAttention : AttentionProblem<T> {
 public:
  RowAttention(const Signature& s, Scratch& scratch)
      : Problem(s),
        rows_(this->group_size * this->num_queries),
        num_groups_(this->num_heads / this->group_size),
        num_blocks_(ceil_div(this->num_keys, kKeyBlock)),
        key_pitch_(round_up(this->head_dim, kLanes<T>)),
        value_pitch_(round_up(this->value_dim, kLanes<T>)),
        partial_pitch_(value_pitch_ + kLanes<T>),
        grain_(ceil_div(kMinAttentionCostPerThread * kLanes<T>,
                        std::min(kKeyBlock, this->num_keys) * (key_pitch_ + value_pitch_) * rows_)),
        copies_keys_(this->inputs[kKey].strides.back() != 1 || this->head_dim != key_pitch_),
        copies_values_(this->inputs[kValue].strides.back() != 1 || this->value_dim != value_pitch_),
        threads_(s.threads) {
    const int workers = worker_count(threads_, num_groups_ * num_blocks_, grain_);
    queries_ = scratch.reserve<T>(rows_ * key_pitch_, workers);
    keys_ = scratch.reserve<T>(copies_keys_ ? kKeyBlock * key_pitch_ : 0, workers);
    values_ = scratch.reserve<T>(copies_values_ ? kKeyBlock * value_pitch_ : 0, workers);
    scores_ = scratch.reserve<T>(rows_ * kKeyBlock, workers);
    partials_ = scratch.reserve<T>(num_groups_ * num_blocks_ * rows_ * partial_pitch_);
  }

  void operator()(const KernelArgs& a) const {
    const auto attend = [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t group = task / num_blocks_;
        const int64_t block = task % num_blocks_;
        if (task == begin || block == 0) read_queries(a, group, queries_(a, worker));
        attend_to_block(a, worker, group, block);
      }
    };
    parallel_for(threads_, num_groups_ * num_blocks_, grain_, attend);
    const int64_t grain = ceil_div(kGrainSize, num_blocks_ * partial_pitch_);
    parallel_for(threads_, num_groups_ * rows_, grain, [&](int64_t row, int64_t end, int) {
      for (; row < end; ++row) add_blocks(a, row / rows_, row % rows_);
    });
  }

 private:
  using Problem = AttentionProblem<T>;
  using Problem::kQuery, Problem::kKey, Problem::kValue, Problem::kMask;
  using V = Vector<T>;
  // A partial result holds the weighted values, and then these two numbers.
  enum { kMaximum, kTotal };

  HeadMatrix<T> input(const KernelArgs& a, int index, int64_t head) const {
    return HeadMatrix<T>::of_head(this->inputs[index], a.inputs[index], head);
  }
  int64_t head_of(int64_t group, int64_t row) const {
    return group * this->group_size + row / this->num_queries;
  }
  T* partial(const KernelArgs& a, int64_t group, int64_t block, int64_t row) const {
    return partials_(a) + ((group * num_blocks_ + block) * rows_ + row) * partial_pitch_;
  }

  void read_queries(const KernelArgs& a, int64_t group, T* to) const {
    for (int64_t row = 0; row < rows_; ++row, to += key_pitch_) {
      const HeadMatrix<T> queries = input(a, kQuery, head_of(group, row));
      const T* query = queries.row(row % this->num_queries);
      for (int64_t i = 0; i < this->head_dim; ++i) {
        to[i] = query[i * queries.column_step] * this->scale;
      }
      std::fill(to + this->head_dim, to + key_pitch_, 0);
    }
  }

  void attend_to_block(const KernelArgs& a, int worker, int64_t group, int64_t block) const {
    const int64_t first = block * kKeyBlock;
    const int64_t count = std::min(kKeyBlock, this->num_keys - first);
    HeadMatrix<T> keys = input(a, kKey, group);
    HeadMatrix<T> values = input(a, kValue, group);
    keys.data = keys.row(first);
    values.data = values.row(first);
    if (copies_keys_) keys = copy_padded(keys, count, this->head_dim, keys_(a, worker));
    if (copies_values_) values = copy_padded(values, count, this->value_dim, values_(a, worker));

    T* const scores = scores_(a, worker);
    compute_scores(queries_(a, worker), keys, values, count, scores);
    for (int64_t row = 0; row < rows_; ++row) {
      apply_masks(a, group, row, first, count, scores + row * kKeyBlock);
      exponentiate(scores + row * kKeyBlock, count, partial(a, group, block, row) + value_pitch_);
    }
    for (int64_t column = 0; column < value_pitch_; column += kPanelWidth<T>) {
      multiply_panel(
          GemmTile<T, Stride, FixedStride<1>, Stride>{
              .left = scores,
              .right = values.data + column,
              .out = partial(a, group, block, 0) + column,
              .left_rows = {kKeyBlock},
              .out_rows = {partial_pitch_},
              .right_depth = {values.row_step},
              .depth = count,
              .columns = std::min(kPanelWidth<T>, value_pitch_ - column),
              .prefetch = scores},
          rows_);
    }
  }

  // It also prefetches the values, which are next read a few columns at a time.
  void compute_scores(const T* queries, HeadMatrix<T> keys, HeadMatrix<T> values, int64_t count,
                      T* scores) const {
    const int64_t pitch = key_pitch_;
    for (int64_t key = 0; key < count; key += kLanes<T>) {
      const T* key_rows[kLanes<T>];
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        key_rows[lane] = keys.row(std::min(key + lane, count - 1));
        prefetch_row(keys.row(key + lane + kPrefetchDistance), pitch);
        prefetch_row(values.row(key + lane), value_pitch_);
      }
      for (int64_t row = 0; row < rows_; ++row) {
        V sums[kLanes<T>] = {};
        for (int64_t i = 0; i < pitch; i += kLanes<T>) {
          const V query = load(queries + row * pitch + i);
#pragma GCC unroll 16
          for (int lane = 0; lane < kLanes<T>; ++lane) {
            sums[lane] += query * load(key_rows[lane] + i);
          }
        }
        store(scores + row * kKeyBlock + key,
              sum_each<kLanes<T> / 2>(sums, std::make_integer_sequence<int, kLanes<T>>()));
      }
    }
  }

  // Masks a row's scores for the keys [first, first + count), and pads them to whole vectors.
  void apply_masks(const KernelArgs& a, int64_t group, int64_t row, int64_t first, int64_t count,
                   T* scores) const {
    const int64_t query = row % this->num_queries;
    if (this->is_masked) {
      const HeadMatrix<T> masks = input(a, kMask, head_of(group, row));
      const T* mask = masks.row(query) + first * masks.column_step;
      const bool replaces = this->mask_replaces;
      for (int64_t key = 0; key < count; ++key) {
        const T value = mask[key * masks.column_step];
        scores[key] = replaces && value != 0 ? value : scores[key] + value;
      }
    }
    const int64_t visible = std::clamp<int64_t>(this->visible_keys(query) - first, 0, count);
    std::fill(scores + visible, scores + round_up(count, kLanes<T>), -kInfinity<T>);
  }

  static void exponentiate(T* scores, int64_t count, T* statistics) {
    const auto slice = AxisSlice<T>::row(round_up(count, kLanes<T>));
    const T maximum = slice.max(scores)[0];
    // A block whose keys are all hidden has weights of zero, and not of NaN.
    const T shift = maximum == -kInfinity<T> ? 0 : maximum;
    slice.for_each([&](auto at) { at.set(scores, exp_of_nonpositive(at(scores) - shift)); });
    statistics[kMaximum] = maximum;
    statistics[kTotal] = slice.sum([&](auto at) { return at(scores); })[0];
  }

  // A NaN or an infinite maximum needs no special case, because it reaches the total.
  void add_blocks(const KernelArgs& a, int64_t group, int64_t row) const {
    T maximum = -kInfinity<T>;
    for (int64_t block = 0; block < num_blocks_; ++block) {
      maximum = std::max(maximum, partial(a, group, block, row)[value_pitch_ + kMaximum]);
    }
    // The sum replaces the partial result of the first block.
    T* const sums = partial(a, group, 0, row);
    double total = 0;
    for (int64_t block = 0; block < num_blocks_; ++block) {
      const T* part = partial(a, group, block, row);
      const V factor = exp_of_nonpositive(splat(part[value_pitch_ + kMaximum] - maximum));
      total += factor[0] * part[value_pitch_ + kTotal];
      for (int64_t i = 0; i < value_pitch_; i += kLanes<T>) {
        store(sums + i, load(part + i) * factor + (block ? load(sums + i) : V{}));
      }
    }
    const int64_t head = head_of(group, row), query = row % this->num_queries;
    T* const out = HeadMatrix<T>::of_head(this->output, a.outputs[0], head).row(query);
    if (std::isnan(total) && this->has_zero_weights(a, head, query)) {
      return weigh_by_zero(input(a, kValue, group), out);
    }
    const T scale = 1 / total;
    for (int64_t i = 0; i < this->value_dim; ++i) out[i] = sums[i] * scale;
  }

  // Zero weights are still multiplied by the values, so that a NaN or an infinity there propagates.
  void weigh_by_zero(HeadMatrix<T> values, T* out) const {
    std::fill_n(out, this->value_dim, 0);
    for (int64_t key = 0; key < this->num_keys; ++key) {
      const T* value = values.row(key);
      for (int64_t i = 0; i < this->value_dim; ++i) out[i] += 0 * value[i * values.column_step];
    }
  }

  int64_t rows_, num_groups_, num_blocks_, key_pitch_, value_pitch_, partial_pitch_, grain_;
  bool copies_keys_, copies_values_;
  int threads_;
  Scratch::Slot<T> queries_, keys_, values_, scores_, partials_;
};

}  // namespace

template <class T>
Kernel row_attention_kernel(const Signature& s) {
  Kernel kernel{.note = "rows"};
  kernel.run = RowAttention<T>(s, kernel.scratch);
  return kernel;
}

template Kernel row_attention_kernel<float>(const Signature&);
template Kernel row_attention_kernel<double>(const Signature&);

}  // namespace tenon::TENON_ISA
