// Attention for many queries, without the full matrix of scores.
//
// Layout: a task is one panel of `kPanelWidth` queries of one head. The panel is transposed, so
// that each query has a SIMD lane. The scores, of shape (keys, panel), are then one GEMM of the
// keys with the panel, and the softmax needs no reduction across lanes. The keys are copied to
// dense rows, and the values to dense panels of columns.
//
// Blocking: the first GEMM masks the scores of all keys, and finds each query's maximum. The
// exponentials and their GEMM with the values follow in blocks of `kKeyBlock` keys, and the last
// block divides by the sum. Keys at either end that the mask or causality hides from the whole
// panel are skipped, which halves the work of causal attention.
#include <numeric>

#include "backends/native/vector/attention.h"
#include "backends/native/vector/gemm_packing.h"
#include "backends/native/vector/gemm_tiles.h"
#include "backends/native/vector/simd_helpers.h"

namespace tenon::TENON_ISA {
namespace {

// The number of keys in a block, whose softmax weights and values stay in the L1 cache together.
constexpr int64_t kKeyBlock = kIsa == Isa::avx512 ? 64 : 128;
// A score this far below the maximum has a softmax weight of exactly zero, even in double.
constexpr double kUnderflowGap = 750;

// Calls `body.operator()<N>()` with N equal to `count`, which is from 1 to `Max`.
template <int Max>
[[gnu::always_inline]] inline void with_constant(int64_t count, const auto& body) {
  if constexpr (Max > 1) {
    if (count < Max) return with_constant<Max - 1>(count, body);
  }
  body.template operator()<Max>();
}

// Calls `body(i, j)` for each element of a tile, with constant indices once it is unrolled.
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void for_each_in_tile(const auto& body) {
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Vectors; ++j) body(i, j);
  }
}

// The maximum magnitude of `count` elements, which are read in full vectors. A NaN counts as larger
// than any number.
template <class T>
T max_magnitude(const T* x, int64_t count) {
  Bits<Vector<T>> maximum{};
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const auto bits = bits_of(abs(load(x + i)));
    maximum = bits > maximum ? bits : maximum;
  }
  auto bits = maximum[0];
  for (int lane = 1; lane < kLanes<T>; ++lane) bits = std::max(bits, maximum[lane]);
  return std::bit_cast<T>(bits);
}

// Writes the first `columns` of `rows` rows, times `scale`, as the lanes of a panel. The lanes
// beyond those rows repeat the last one.
template <class T>
void transpose_to_panel(HeadMatrix<T> x, int64_t rows, int64_t columns, T scale, T* panel) {
  constexpr int kCount = kLanes<T>;
  for (int64_t first = 0; first < rows; first += kCount, panel += kCount) {
    const T* lanes[kCount];
    for (int i = 0; i < kCount; ++i) lanes[i] = x.row(std::min(first + i, rows - 1));
    if (lanes[0] == lanes[kCount - 1]) {
      for (int64_t j = 0; j < columns; ++j) {
        store(panel + j * kPanelWidth<T>, splat(lanes[0][j * x.column_step] * scale));
      }
    } else if (x.column_step == 1 && columns >= kCount) {
      for (int64_t next = 0; next < columns; next += kCount) {
        // The last square may overlap the one before it.
        const int64_t j = std::min(next, columns - kCount);
        Vector<T> square[kCount];
#pragma GCC unroll 16
        for (int i = 0; i < kCount; ++i) square[i] = load(lanes[i] + j) * scale;
        transpose_square(square, std::make_integer_sequence<int, kCount>());
#pragma GCC unroll 16
        for (int i = 0; i < kCount; ++i) store(panel + (j + i) * kPanelWidth<T>, square[i]);
      }
    } else {
      for (int64_t j = 0; j < columns; ++j) {
        T* to = panel + j * kPanelWidth<T>;
        for (int i = 0; i < kCount; ++i) to[i] = lanes[i][j * x.column_step] * scale;
      }
    }
  }
}

// The tasks and the per-worker scratch buffers of the kernel.
template <class T>
struct PanelPlan : AttentionProblem<T> {
  using Problem = AttentionProblem<T>;
  using Problem::num_keys, Problem::head_dim, Problem::value_dim;

  PanelPlan(const Signature& s, Scratch& scratch)
      : Problem(s),
        num_panels(ceil_div(this->num_queries, kPanelWidth<T>)),
        group_tasks(this->group_size * num_panels),
        num_tasks(this->num_heads * num_panels),
        grain(
            ceil_div(kMinAttentionCostPerThread, num_keys * (head_dim + value_dim) * kTileVectors)),
        key_pitch(round_up(head_dim, kLanes<T>)) {
    const auto reserve = [&](int64_t rows, int64_t columns) {
      return scratch.reserve<T>(rows * round_up(columns, kLanes<T>),
                                worker_count(s.threads, num_tasks, grain));
    };
    query_buffer = reserve(head_dim, kPanelWidth<T>);
    key_buffer = reserve(num_keys, head_dim);
    value_buffer = reserve(num_keys, value_dim);
    mask_buffer = reserve(this->is_masked ? num_keys : 0, kPanelWidth<T>);
    scores_buffer = reserve(num_keys, kPanelWidth<T>);
  }

  // Early and late panels alternate, so that threads get equal shares of causal attention.
  int64_t panel_at(int64_t position) const {
    return position % 2 ? num_panels - 1 - position / 2 : position / 2;
  }

  int64_t num_panels, group_tasks, num_tasks, grain, key_pitch;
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
        keys_(plan.key_buffer(a, worker)),
        values_(plan.value_buffer(a, worker)) {
    copy_padded(input(Problem::kKey, group), plan.num_keys, plan.head_dim, keys_);
    HeadMatrix<T> values = input(Problem::kValue, group);
    for (int64_t column = 0; column < plan.value_dim; column += kWidth) {
      copy_padded(values, plan.num_keys, std::min(kWidth, plan.value_dim - column),
                  values_ + column * plan.num_keys);
      values.data += kWidth * values.column_step;
    }
  }

  void attend(int64_t head, int64_t panel) {
    if (std::exchange(head_, head) != head) {
      queries_ = input(Problem::kQuery, head);
      if (plan_.is_masked) masks_ = input(Problem::kMask, head);
      out_ = HeadMatrix<T>::of_head(plan_.output, arguments_.outputs[0], head);
    }
    first_query_ = panel * kWidth;
    query_count_ = std::min(kWidth, plan_.num_queries - first_query_);
    key_begin_ = 0;
    key_end_ = std::max<int64_t>(plan_.visible_keys(first_query_ + query_count_ - 1), 1);
    if (key_end_ < plan_.num_keys && !are_values_finite()) key_end_ = plan_.num_keys;
    transpose(queries_, plan_.head_dim, plan_.scale, query_panel_);
    with_constant<kTileVectors>(ceil_div(query_count_, kLanes<T>), [&]<int Vectors>() {
      if (plan_.is_masked) {
        read_mask<Vectors>();
        if (plan_.num_panels > 1) skip_hidden_keys<Vectors>();
      }
      compute_scores<Vectors>();
      compute_output<Vectors>();
    });
  }

 private:
  using Problem = AttentionProblem<T>;
  using V = Vector<T>;
  static constexpr int64_t kWidth = kPanelWidth<T>;

  HeadMatrix<T> input(int index, int64_t head) const {
    return HeadMatrix<T>::of_head(plan_.inputs[index], arguments_.inputs[index], head);
  }

  void transpose(HeadMatrix<T> x, int64_t columns, T scale, T* to) const {
    x.data = x.row(first_query_);
    transpose_to_panel(x, query_count_, columns, scale, to);
  }

  // A NaN or an infinity in a value propagates even through a weight of zero.
  bool are_values_finite() {
    const int64_t count = plan_.num_keys * round_up(plan_.value_dim, kLanes<T>);
    if (max_value_ < 0) max_value_ = max_magnitude(values_, count);
    return std::isfinite(max_value_);
  }

  // Returns `x` with minus infinity for those queries of a vector from which causality hides `key`.
  V hide_if_later(V x, int64_t key, int vector) const {
    const int64_t first_lane = key - plan_.causal_offset - first_query_ - vector * kLanes<T>;
    const auto lane = static_cast<LaneInteger<T>>(std::clamp<int64_t>(first_lane, 0, kLanes<T>));
    return lane_indices<T>() < lane ? splat(-kInfinity<T>) : x;
  }

  template <int Vectors>
  void read_mask() {
    // Consecutive tasks have the same mask if it is broadcast over the heads or over the queries.
    const bool is_causal = plan_.causal_offset < plan_.num_keys;
    const LoadedMask wanted{masks_.row(first_query_), is_causal ? first_query_ : 0, query_count_};
    if (std::exchange(loaded_mask_, wanted) == wanted) return;
    transpose(masks_, key_end_, 1, mask_panel_);
    V maxima[Vectors];
    std::ranges::fill(maxima, splat(-kInfinity<T>));
    const int64_t first_hidden = plan_.visible_keys(first_query_);
    for (int64_t key = 0; key < key_end_; ++key) {
      for (int j = 0; j < Vectors; ++j) {
        V mask = load(mask_panel_ + key * kWidth + j * kLanes<T>);
        if (key >= first_hidden) mask = hide_if_later(mask, key, j);
        maxima[j] = mask > maxima[j] ? mask : maxima[j];
      }
    }
    std::ranges::copy(maxima, max_mask_);
  }

  // Whether, for every query of the panel, this key's mask is more than `gap` below that query's
  // maximum mask.
  template <int Vectors>
  bool is_hidden(int64_t key, T gap) const {
    Vector<LaneInteger<T>> is_visible{};
    for (int j = 0; j < Vectors; ++j) {
      is_visible |= ~(load(mask_panel_ + key * kWidth + j * kLanes<T>) < max_mask_[j] - gap);
    }
    const auto words = std::bit_cast<std::array<uint64_t, kVectorBytes / 8>>(is_visible);
    return std::reduce(words.begin(), words.end(), uint64_t{0}, std::bit_or()) == 0;
  }

  // Skips the keys at either end whose weights are zero whatever their scores are. Nothing is
  // skipped if a NaN or an infinity could propagate through those keys.
  template <int Vectors>
  void skip_hidden_keys() {
    const bool has_hidden_end =
        is_hidden<Vectors>(0, kUnderflowGap) || is_hidden<Vectors>(key_end_ - 1, kUnderflowGap);
    if (!has_hidden_end || !are_values_finite()) return;
    if (max_key_ < 0) max_key_ = max_magnitude(keys_, plan_.num_keys * plan_.key_pitch);
    // No score exceeds this in magnitude, so two scores differ by at most twice as much.
    V max_score{};
    for (int64_t i = 0; i < plan_.head_dim; ++i) {
      for (int j = 0; j < Vectors; ++j) {
        max_score += abs(load(query_panel_ + i * kWidth + j * kLanes<T>)) * max_key_;
      }
    }
    const T gap = kUnderflowGap + 2 * max_magnitude(reinterpret_cast<T*>(&max_score), kLanes<T>);
    while (is_hidden<Vectors>(key_begin_, gap)) ++key_begin_;
    while (is_hidden<Vectors>(key_end_ - 1, gap)) --key_end_;
  }

  // Writes the masked scores, and finds each query's maximum. The maximum ignores NaNs.
  template <int Vectors>
  [[gnu::noinline, gnu::flatten]] void compute_scores() {
    std::fill_n(max_score_, Vectors, splat(-kInfinity<T>));
    int64_t key = key_begin_;
    for (; key + kTileRows <= key_end_; key += kTileRows) score_tile<kTileRows, Vectors>(key);
    for (; key + 2 <= key_end_; key += 2) score_tile<2, Vectors>(key);
    if (key < key_end_) score_tile<1, Vectors>(key);
  }

  template <int Rows, int Vectors>
  void score_tile(int64_t key) {
    const int64_t pitch = plan_.key_pitch, depth = plan_.head_dim;
    const T* const keys = keys_ + key * pitch;
    const T* const queries = query_panel_;
    V sums[Rows][Vectors];
    for_each_in_tile<Rows, Vectors>([&](int i, int j) { sums[i][j] = V{}; });
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      for_each_in_tile<Rows, Vectors>([&](int i, int j) {
        sums[i][j] += keys[i * pitch + k] * load(queries + k * kWidth + j * kLanes<T>);
      });
    }
    const auto offset = [&](int i, int j) { return (key + i) * kWidth + j * kLanes<T>; };
    if (plan_.is_masked && plan_.mask_replaces) {
      for_each_in_tile<Rows, Vectors>([&](int i, int j) {
        const V mask = load(mask_panel_ + offset(i, j));
        sums[i][j] = mask != 0 ? mask : sums[i][j];
      });
    } else if (plan_.is_masked) {
      for_each_in_tile<Rows, Vectors>(
          [&](int i, int j) { sums[i][j] += load(mask_panel_ + offset(i, j)); });
    }
    if (key + Rows - 1 > first_query_ + plan_.causal_offset) {
      for_each_in_tile<Rows, Vectors>(
          [&](int i, int j) { sums[i][j] = hide_if_later(sums[i][j], key + i, j); });
    }
    T* const scores = scores_;
    V maxima[Vectors];
    for_each_in_tile<1, Vectors>([&](int, int j) { maxima[j] = max_score_[j]; });
    for_each_in_tile<Rows, Vectors>([&](int i, int j) {
      store(scores + offset(i, j), sums[i][j]);
      maxima[j] = sums[i][j] > maxima[j] ? sums[i][j] : maxima[j];
    });
    for_each_in_tile<1, Vectors>([&](int, int j) { max_score_[j] = maxima[j]; });
  }

  // Replaces the scores of a block of keys with their exponentials, and adds those to `totals`.
  template <int Vectors>
  [[gnu::noinline, gnu::flatten]] void exponentiate(T* scores, int64_t key_count, V* totals) const {
    V maxima[Vectors], sums[Vectors] = {};
    std::copy_n(max_score_, Vectors, maxima);
    for (int64_t key = 0; key < key_count; ++key, scores += kWidth) {
      for_each_in_tile<1, Vectors>([&](int, int j) {
        const V weight = exp_of_nonpositive(load(scores + j * kLanes<T>) - maxima[j]);
        store(scores + j * kLanes<T>, weight);
        sums[j] += weight;
      });
    }
    for (int j = 0; j < Vectors; ++j) totals[j] += sums[j];
  }

  // The weights of a block of keys times a panel of their values, for some of the queries.
  struct ValueTile {
    const T *weights, *values;
    // If this is not null, each query's sum is finally multiplied by its factor.
    const T* factors;
    T* out;
    int64_t key_count, out_step, columns;
    bool adds_to_output;
  };

  template <int Rows, int Vectors>
  [[gnu::noinline, gnu::flatten]] static void multiply_values(const ValueTile& tile) {
    V sums[Rows][Vectors];
    for_each_in_tile<Rows, Vectors>([&](int i, int j) { sums[i][j] = V{}; });
    const auto [weights, values, factors, out, key_count, out_step, columns, adds_to_output] = tile;
#pragma GCC unroll 2
    for (int64_t key = 0; key < key_count; ++key) {
      for_each_in_tile<Rows, Vectors>([&](int i, int j) {
        sums[i][j] += weights[key * kWidth + i] * load(values + (key * Vectors + j) * kLanes<T>);
      });
    }
    const auto address = [&](int i, int j) { return out + i * out_step + j * kLanes<T>; };
    const auto count = [&](int j) { return j + 1 < Vectors ? kLanes<T> : columns - j * kLanes<T>; };
    if (adds_to_output) {
      for_each_in_tile<Rows, Vectors>(
          [&](int i, int j) { sums[i][j] += load_up_to(address(i, j), count(j)); });
    }
    if (factors) for_each_in_tile<Rows, Vectors>([&](int i, int j) { sums[i][j] *= factors[i]; });
    for_each_in_tile<Rows, Vectors>(
        [&](int i, int j) { store_up_to(address(i, j), sums[i][j], count(j)); });
  }

  // Adds the weighted values of a block of keys to the outputs of the queries [begin, end).
  void add_values(int64_t first_key, int64_t key_count, int64_t begin, int64_t end,
                  const T* factors) const {
    for (int64_t column = 0; column < plan_.value_dim; column += kWidth) {
      const int64_t columns = std::min(kWidth, plan_.value_dim - column);
      const T* values =
          values_ + column * plan_.num_keys + first_key * round_up(columns, kLanes<T>);
      for (int64_t lane = begin, rows; lane < end; lane += rows) {
        // A last tile of one or two rows would leave the FMA units idle.
        const int64_t rest = end - lane;
        rows = rest <= kTileRows ? rest : rest < 2 * kTileRows ? rest / 2 : kTileRows;
        const ValueTile tile{.weights = scores_ + first_key * kWidth + lane,
                             .values = values,
                             .factors = factors ? factors + lane : nullptr,
                             .out = out_.row(first_query_ + lane) + column,
                             .key_count = key_count,
                             .out_step = out_.row_step,
                             .columns = columns,
                             .adds_to_output = first_key > key_begin_};
        with_constant<kTileVectors>(ceil_div(columns, kLanes<T>), [&]<int Vectors>() {
          with_constant<kTileRows>(rows, [&]<int Rows>() { multiply_values<Rows, Vectors>(tile); });
        });
      }
    }
  }

  // Computes the softmax and multiplies it by the values. A NaN or an infinite maximum needs no
  // special case, because it reaches the output through the total.
  template <int Vectors>
  void compute_output() {
    V totals[Vectors] = {};
    T factors[kWidth];
    for (int64_t key = key_begin_; key < key_end_; key += kKeyBlock) {
      const int64_t key_count = std::min(kKeyBlock, key_end_ - key);
      const bool is_last = key + key_count == key_end_;
      exponentiate<Vectors>(scores_ + key * kWidth, key_count, totals);
      for (int j = 0; is_last && j < Vectors; ++j) store(factors + j * kLanes<T>, 1 / totals[j]);
      add_values(key, key_count, 0, query_count_, is_last ? factors : nullptr);
    }
    for (int64_t lane = 0; lane < query_count_; ++lane) {
      if (!std::isnan(factors[lane])) continue;
      if (!plan_.has_zero_weights(arguments_, head_, first_query_ + lane)) continue;
      // Zero weights are still multiplied by the values, so that a NaN or an infinity there
      // propagates.
      for (int64_t key = key_begin_; key < key_end_; ++key) scores_[key * kWidth + lane] = 0;
      add_values(key_begin_, key_end_ - key_begin_, lane, lane + 1, nullptr);
    }
  }

  // What the mask buffer holds: its source, the first query if that matters, and how many queries.
  using LoadedMask = std::tuple<const T*, int64_t, int64_t>;

  const PanelPlan<T>& plan_;
  const KernelArgs& arguments_;
  // Each of these buffers has a row of `kWidth` queries for each feature or key.
  T *const query_panel_, *const mask_panel_, *const scores_;
  T *const keys_, *const values_;
  int64_t head_ = -1;
  HeadMatrix<T> queries_{}, masks_{}, out_{};
  // The queries of this panel, and the range of keys that are not skipped.
  int64_t first_query_, query_count_, key_begin_, key_end_;
  // The maximum mask and the maximum score of each query.
  V max_mask_[kTileVectors], max_score_[kTileVectors];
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
