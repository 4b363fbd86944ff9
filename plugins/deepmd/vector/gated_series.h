// The kernels of embed_gated_series and its gradients.
//
// Algorithm. As in series.h, the slots are summed into (4, 16) moments for each piece, and one GEMM
// for each piece turns those into the result. The embedding is f (1 + w gate), so there are two
// sets of moments. The plain moments sum over all the atom's slots. The gated moments sum over the
// slots of one neighbour type, weighted by w, and their result is multiplied by that pair's gate.
//
// Layout. As in series.h. The rows of the gates follow those of the coefficients.
//
// Blocking. A thread takes a range of atoms. An atom's slots run in order of their type.
#pragma once

#include "mixed_slots.h"
#include "series.h"

namespace deepmd {
namespace {

// A set of pieces, which is emptied in time proportional to its size.
class PieceSet {
 public:
  PieceSet(ScratchAllocator& allocator, int64_t capacity)
      : capacity_(capacity),
        is_member_(allocator.take<bool>(capacity)),
        members_(allocator.take<int64_t>(capacity + 1)) {}

  void initialize() const { std::fill_n(is_member_, capacity_, false); }

  void insert(int64_t piece) {
    members_[size_] = piece;
    size_ += !std::exchange(is_member_[piece], true);
  }

  void clear() {
    for (const int64_t piece : members()) is_member_[piece] = false;
    size_ = 0;
  }

  // Returns the pieces in the order of their insertion.
  std::span<const int64_t> members() const { return {members_, size_}; }

 private:
  int64_t capacity_;
  bool* is_member_;
  int64_t* members_;
  size_t size_ = 0;
};

template <class T>
class GatedSeriesWorker {
 public:
  GatedSeriesWorker(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : call_(call),
        mode_(mode),
        attributes_(call->attributes),
        pieces_(input<Piece>(call, kGatedPieces), call->inputs[kGatedPieces].shape[0]),
        stride_(call->inputs[kWeights].shape[1]),
        used_(call, attributes_, allocator),
        plain_(allocator, attributes_.width),
        gated_(allocator, attributes_.width),
        moments_(allocator, 8 * pieces_.size(), kTerms),
        of_atom_(allocator, pieces_.size()),
        of_pair_(allocator, pieces_.size()),
        scales_(allocator.take<double>(pieces_.size())),
        env_(allocator.take<T>(4 * used_.slots())),
        locations_(allocator.take<Location<T>>(used_.slots())) {}

  // Runs the atoms from `begin` to `end`. `grad_weights`, if not null, receives this thread's sums.
  void run(int64_t begin, int64_t end, T* grad_weights) {
    grad_weights_ = grad_weights;
    std::ranges::transform(pieces_, scales_, [](Piece x) { return 2 / (x.upper - x.lower); });
    of_atom_.initialize();
    of_pair_.initialize();
    const int64_t result_size = 4 * attributes_.width, env_size = kMixedColumns * used_.slots();
    for (int64_t row = begin; row < end; ++row) {
      plain_.clear_sums();
      if (mode_ != EmbedMode::value)
        plain_.load_grad(input<T>(call_, kGatedGrad) + row * result_size);
      if (mode_ == EmbedMode::gradient)
        std::fill_n(output<T>(call_, 0) + row * env_size, env_size, 0);
      of_atom_.clear();
      for_pairs(used_.of_row(row), [&](std::span<const UsedSlot> slots) {
        const bool is_empty = input<int32_t>(call_, kNeighbourTypes)[slots[0].index] < 0;
        const bool has_gate = attributes_.gated && !(attributes_.smooth && is_empty);
        has_gate ? run_pair<true>(slots) : run_pair<false>(slots);
      });
      if (grad_weights) add_coefficient_gradient(of_atom_, false);
      if (mode_ != EmbedMode::value && mode_ != EmbedMode::second) continue;
      multiply_moments(of_atom_, false);
      plain_.store_sums(output<T>(call_, mode_ == EmbedMode::second) + row * result_size, false);
    }
  }

 private:
  Matrix<T> moments(int64_t piece, bool is_gated) const {
    return {moments_[8 * piece + 4 * is_gated], kTerms};
  }

  // Returns the position in the weights of a piece's coefficients, or in their transpose.
  int64_t offset(int64_t piece) const { return piece * kTerms * stride_; }
  int64_t gate_offset(int64_t pair) const { return offset(pieces_.size()) + pair * stride_; }

  void multiply_moments(const PieceSet& pieces, bool is_gated) const {
    const Matrix<T> sums = (is_gated ? gated_ : plain_).sums;
    for (const int64_t piece : pieces.members()) {
      const Matrix<T> right(const_cast<T*>(input<T>(call_, kWeights)) + offset(piece), stride_);
      gemm<T>({4, kTerms, attributes_.width, moments(piece, is_gated), right, sums, sums});
    }
  }

  void add_coefficient_gradient(const PieceSet& pieces, bool is_gated) const {
    const Matrix<T> grad = (is_gated ? gated_ : plain_).grad;
    for (const int64_t piece : pieces.members()) {
      const Matrix<T> sums(grad_weights_ + offset(piece), stride_);
      gemm<T>(
          {kTerms, 4, attributes_.width, transposed(moments(piece, is_gated)), grad, sums, sums});
    }
  }

  // Sets a piece's moments to zero, or in the gradient op to their gradients.
  void start_moments(int64_t piece, bool is_gated) const {
    const Matrix<T> sums = moments(piece, is_gated);
    if (mode_ != EmbedMode::gradient) {
      return unroll<4 * kTermVectors<T>>(
          [&](int i) { store(sums.data + i * kLanes<T>, Vector<T>{}); });
    }
    T* transpose = const_cast<T*>(input<T>(call_, kGatedTranspose)) + offset(piece);
    const Matrix<T> right(transpose, kTerms);
    gemm<T>({4, attributes_.width, kTerms, (is_gated ? gated_ : plain_).grad, right, sums});
  }

  // Locates the slots of one pair. Returns false if their series has no pieces.
  bool locate_slots(std::span<const UsedSlot> slots) {
    const double series = attributes_.gated ? 0 : slots[0].pair;
    const std::span<const Piece> own = std::ranges::equal_range(pieces_, series, {}, &Piece::type);
    if (own.empty()) return false;
    const int64_t first = own.data() - pieces_.data();
    for (size_t j = 0; j < slots.size(); ++j) {
      env_[4 * j] = input<T>(call_, kEnv)[kMixedColumns * slots[j].index];
    }
    locate(own, scales_ + first, env_, slots.size(), locations_);
    of_pair_.clear();
    for (size_t j = 0; j < slots.size(); ++j) of_pair_.insert(locations_[j].piece += first);
    return true;
  }

  // Calls `body(a, k, gate)` for each vector of a (4, width) matrix.
  template <class Body>
  void with_gate(int64_t pair, Body body) const {
    const T* gate = input<T>(call_, kWeights) + gate_offset(pair);
    for (int64_t k = 0; k < attributes_.width; k += kLanes<T>) {
      unroll<4>([&](int a) { body(a, k, load(gate + k)); });
    }
  }

  template <bool IsGated>
  void run_pair(std::span<const UsedSlot> slots) {
    if (!locate_slots(slots)) return;
    const size_t started = of_atom_.members().size();
    for (const int64_t piece : of_pair_.members()) of_atom_.insert(piece);
    for (const int64_t piece : of_atom_.members().subspan(started)) start_moments(piece, false);
    if (IsGated && mode_ != EmbedMode::value) {
      with_gate(slots[0].pair, [&](int a, int64_t k, Vector<T> gate) {
        store(gated_.grad[a] + k, gate * load(plain_.grad[a] + k));
      });
    }
    if constexpr (IsGated) {
      for (const int64_t piece : of_pair_.members()) start_moments(piece, true);
    }
    if (mode_ == EmbedMode::gradient) return gradient<IsGated>(slots);
    if (mode_ == EmbedMode::second) {
      sum_moments<IsGated, true>(slots);
    } else {
      sum_moments<IsGated, false>(slots);
    }
    if constexpr (IsGated) apply_gate(slots[0].pair);
  }

  void apply_gate(int64_t pair) const {
    gated_.clear_sums();
    multiply_moments(of_pair_, true);
    with_gate(pair, [&](int a, int64_t k, Vector<T> gate) {
      add(plain_.sums[a] + k, gate * load(gated_.sums[a] + k));
    });
    if (!grad_weights_) return;
    add_coefficient_gradient(of_pair_, true);
    with_gate(pair, [&](int a, int64_t k, Vector<T>) {
      add(grad_weights_ + gate_offset(pair) + k,
          load(plain_.grad[a] + k) * load(gated_.sums[a] + k));
    });
  }

  // Adds to the moments, or with `IsTangent` to their derivative along the input `direction`.
  template <bool IsGated, bool IsTangent>
  [[gnu::noinline]] void sum_moments(std::span<const UsedSlot> slots) const {
    const T share = used_.share(slots[0]);
    for (size_t j = 0; j < slots.size(); ++j) {
      const int64_t position = kMixedColumns * slots[j].index;
      const T* env = input<T>(call_, kEnv) + position;
      const T* direction = IsTangent ? input<T>(call_, kGatedDirection) + position : env;
      const auto [piece, u, scale] = locations_[j];
      const Powers<T> powers(u);
      const Matrix<T> sums = moments(piece, false);
      const T w = attributes_.smooth ? env[4] : 1, w_slope = attributes_.smooth ? direction[4] : 0;
      unroll<4>([&](int a) {
        const T direct = share * direction[a], chained = share * scale * direction[0] * env[a];
        const T gated = IsTangent ? direct * w + share * env[a] * w_slope : direct * w;
        const auto add_terms = [&](T* to, T of_values, T of_slopes) {
          unroll<kTermVectors<T>>([&](int i) {
            Vector<T> sum = load(to + i * kLanes<T>) + of_values * powers.values[i];
            if constexpr (IsTangent) sum += of_slopes * powers.slopes[i];
            store(to + i * kLanes<T>, sum);
          });
        };
        add_terms(sums[a], direct, chained);
        if constexpr (IsGated) add_terms(sums[4 + a], gated, chained * w);
      });
    }
  }

  template <bool IsGated>
  [[gnu::noinline]] void gradient(std::span<const UsedSlot> slots) const {
    const T share = used_.share(slots[0]);
    for (size_t j = 0; j < slots.size(); ++j) {
      const T* env = input<T>(call_, kEnv) + kMixedColumns * slots[j].index;
      const auto [piece, u, scale] = locations_[j];
      const Powers<T> powers(u);
      const Matrix<T> grad = moments(piece, false);
      const T w = attributes_.smooth ? env[4] : 1;
      Vector<T> sums[kMixedColumns] = {}, chained{};
      unroll<kTermVectors<T>>([&](int i) {
        Vector<T> along{}, along_gated{};
        unroll<4>([&](int a) {
          Vector<T> grad_term = load(grad[a] + i * kLanes<T>);
          if constexpr (IsGated) {
            const Vector<T> grad_gated = load(grad[4 + a] + i * kLanes<T>);
            grad_term += w * grad_gated;
            along_gated += env[a] * grad_gated;
          }
          sums[a] += grad_term * powers.values[i];
          along += env[a] * grad_term;
        });
        chained += along * powers.slopes[i];
        sums[4] += along_gated * powers.values[i];
      });
      sums[0] += scale * chained;
      T* to = output<T>(call_, 0) + kMixedColumns * slots[j].index;
      unroll<4>([&](int a) { to[a] = share * reduce_sum<T>(sums[a]); });
      if (IsGated && attributes_.smooth) to[4] = share * reduce_sum<T>(sums[4]);
    }
  }

  const tenon_call* call_;
  EmbedMode mode_;
  GatedAttributes attributes_;
  std::span<const Piece> pieces_;
  int64_t stride_;
  UsedSlots used_;
  // The atom's result and its gradient, and their parts that one pair's gate multiplies.
  AtomAccumulator<T> plain_, gated_;
  // Eight rows for each piece: its plain moments, then its gated moments.
  Matrix<T> moments_;
  // The pieces that the atom has used so far, and those of the current pair.
  PieceSet of_atom_, of_pair_;
  T* grad_weights_ = nullptr;
  double* scales_;
  // The current pair's inputs, four elements apart as `locate` takes them.
  T* env_;
  Location<T>* locations_;
};

}  // namespace
}  // namespace deepmd
