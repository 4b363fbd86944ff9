// The kernels of embed_series and its gradients.
//
// Algorithm. On one piece, an embedding is (1, u, ..., u^15) times a (16, width) matrix of
// coefficients. The sum over slots is therefore taken first: each slot adds outer(env, powers of u)
// to the (4, 16) *moments* of its piece, and one small GEMM for each piece that the atom uses turns
// the moments into the result. The work for a slot does not depend on the width. The gradient runs
// the same steps backwards.
//
// Layout. A piece's coefficients are 16 rows, padded to 64 bytes. The gradient reads their
// transpose, so that its GEMM needs no sums across SIMD lanes.
//
// Blocking. A thread takes a range of atoms, with neighbour types as the outer loop, so one net's
// pieces stay in cache.
#pragma once

#include "atom.h"

namespace deepmd {
namespace {

template <class T>
constexpr int kTermVectors = kTerms / kLanes<T>;

// One value for each term of a series.
template <class T>
using Terms = std::array<Vector<T>, kTermVectors<T>>;

// Returns the SIMD vector whose lanes are `value(term)` for the terms of vector `index`.
template <class T, class Value>
[[gnu::always_inline]] inline Vector<T> by_term(int index, Value value) {
  return [&]<int... Lane>(std::integer_sequence<int, Lane...>) __attribute__((always_inline)) {
    return Vector<T>{T(value(index * kLanes<T> + Lane))...};
  }(std::make_integer_sequence<int, kLanes<T>>());
}

// The powers of u, and their derivatives with respect to u.
template <class T>
struct Powers {
  [[gnu::always_inline]] explicit Powers(T u) {
    const Vector<T> one = Vector<T>{} + 1;
    std::array<Vector<T>, 4> squares{u * one};
    unroll<3>([&](int bit) { squares[bit + 1] = squares[bit] * squares[bit]; });
    unroll<kTermVectors<T>>([&](int i) {
      // The lane of term k gets u^(k - 1), from the binary digits of k - 1.
      Vector<T> previous = one;
      unroll<4>([&](int bit) {
        const Vector<T> digit = by_term<T>(i, [=](int k) { return k > 0 && (k - 1) >> bit & 1; });
        previous = digit != 0 ? previous * squares[bit] : previous;
      });
      const Vector<T> degree = by_term<T>(i, [](int k) { return k; });
      values[i] = degree != 0 ? previous * u : one;
      slopes[i] = degree * previous;
    });
  }

  Terms<T> values, slopes;
};

// A row of the input `pieces`.
struct Piece {
  double type, lower, upper;
};

// Where an input falls in a series. `u` runs from -1 to 1 across the piece, and `scale` is du/dx.
template <class T>
struct Location {
  int64_t piece;
  T u, scale;
};

// Locates the inputs of `count` rows of env, each in the last piece that starts at or below it, or
// else in the first. `scales` has each piece's du/dx. The binary search takes each step for all the
// rows at once, which hides its latency. It stays within `pieces` whatever their values.
template <class T>
[[gnu::noinline]] void locate(std::span<const Piece> pieces, const double* scales, const T* env,
                              int64_t count, Location<T>* locations) {
  for (int64_t row = 0; row < count; ++row) locations[row].piece = 0;
  for (size_t remaining = pieces.size(); remaining > 1; remaining -= remaining / 2) {
    for (int64_t row = 0; row < count; ++row) {
      const int64_t first = locations[row].piece, middle = first + remaining / 2;
      locations[row].piece = first + (middle - first) * (pieces[middle].lower <= env[4 * row]);
    }
  }
  for (int64_t row = 0; row < count; ++row) {
    const int64_t piece = locations[row].piece;
    const double u = (env[4 * row] - pieces[piece].lower) * scales[piece] - 1;
    locations[row] = {piece, T(std::clamp(u, -1.0, 1.0)), T(scales[piece])};
  }
}

template <class T>
class SeriesWorker {
 public:
  SeriesWorker(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : call_(call),
        mode_(mode),
        sel_(integers(call->attributes[0])),
        all_pieces_(input<Piece>(call, kPieces), call->inputs[kPieces].shape[0]),
        stride_(call->inputs[kWeights].shape[2]),
        atom_(allocator, call->attributes[1].integer),
        moments_(allocator, 4 * all_pieces_.size(), kTerms),
        scales_(allocator.take<double>(all_pieces_.size())),
        is_used_(allocator.take<bool>(all_pieces_.size())),
        used_(allocator.take<int64_t>(all_pieces_.size())),
        locations_(allocator.take<Location<T>>(std::ranges::max(sel_))) {}

  // Runs the atoms from `begin` to `end`. `grad_weights`, if not null, receives this thread's sums.
  void run(int64_t begin, int64_t end, T* grad_weights) {
    const bool has_result = mode_ == EmbedMode::value || mode_ == EmbedMode::second;
    const int64_t result_size = 4 * atom_.width;
    std::fill_n(is_used_, all_pieces_.size(), false);
    for (size_t type = 0; type < sel_.size(); ++type) {
      pieces_ = std::ranges::equal_range(all_pieces_, double(type), {}, &Piece::type);
      std::ranges::transform(pieces_, scales_, [](Piece x) { return 2 / (x.upper - x.lower); });
      for (int64_t row = begin; row < end; ++row) {
        SlotRange section(call_, sel_, row, type);
        if (pieces_.empty()) section.used = 0;
        locate_slots(section);
        const T* grad = mode_ == EmbedMode::value ? nullptr : input<T>(call_, kSeriesGrad);
        if (mode_ == EmbedMode::gradient) {
          gradient(section, grad + row * result_size);
          continue;
        }
        mode_ == EmbedMode::second ? sum_moments<true>(section) : sum_moments<false>(section);
        if (grad_weights) add_weight_gradient(grad + row * result_size, grad_weights);
        if (!has_result) continue;
        multiply_moments();
        atom_.store_sums(output<T>(call_, mode_ == EmbedMode::second) + row * result_size,
                         type > 0);
      }
    }
  }

 private:
  Matrix<T> moments(int64_t piece) const { return {moments_[4 * piece], kTerms}; }

  // Returns the offset of a piece of the current type in the coefficients, or in their transpose.
  int64_t offset(int64_t piece) const {
    return (pieces_.data() + piece - all_pieces_.data()) * kTerms * stride_;
  }

  std::span<const int64_t> used_pieces() const { return {used_, used_count_}; }

  // Locates each slot, and lists the pieces that have one.
  void locate_slots(SlotRange section) {
    locate(pieces_, scales_, input<T>(call_, kEnv) + 4 * section.first, section.used, locations_);
    for (const Location<T>& location : std::span(locations_, section.used)) {
      is_used_[location.piece] = true;
    }
    size_t count = 0;
    for (size_t piece = 0; piece < pieces_.size(); ++piece) {
      used_[count] = piece;
      count += std::exchange(is_used_[piece], false);
    }
    used_count_ = count;
  }

  // Computes the moments, or with `IsTangent` their derivative along the input `direction`.
  template <bool IsTangent>
  [[gnu::noinline]] void sum_moments(SlotRange section) const {
    for (const int64_t piece : used_pieces()) {
      unroll<4 * kTermVectors<T>>(
          [&](int i) { store(moments(piece).data + i * kLanes<T>, Vector<T>{}); });
    }
    const T* env = input<T>(call_, kEnv) + 4 * section.first;
    const T* direction = IsTangent ? input<T>(call_, kSeriesDirection) + 4 * section.first : env;
    for (int64_t slot = 0; slot < section.used; ++slot, env += 4, direction += 4) {
      const auto [piece, u, scale] = locations_[slot];
      const Powers<T> powers(u);
      const T weight = section.weight(slot);
      const Matrix<T> sums = moments(piece);
      unroll<4>([&](int a) {
        const T direct = weight * direction[a];
        const T chained = weight * scale * direction[0] * env[a];
        unroll<kTermVectors<T>>([&](int i) {
          Vector<T> term = direct * powers.values[i];
          if constexpr (IsTangent) term += chained * powers.slopes[i];
          add(sums[a] + i * kLanes<T>, term);
        });
      });
    }
  }

  void multiply_moments() const {
    T* coefficients = const_cast<T*>(input<T>(call_, kWeights));
    atom_.clear_sums();
    for (const int64_t piece : used_pieces()) {
      const Matrix<T> right(coefficients + offset(piece), stride_);
      gemm<T>({4, kTerms, atom_.width, moments(piece), right, atom_.sums, atom_.sums});
    }
  }

  void add_weight_gradient(const T* grad, T* grad_weights) const {
    atom_.load_grad(grad);
    for (const int64_t piece : used_pieces()) {
      const Matrix<T> sums(grad_weights + offset(piece), stride_);
      gemm<T>({kTerms, 4, atom_.width, transposed(moments(piece)), atom_.grad, sums, sums});
    }
  }

  // Here `moments_` holds the gradients of the moments.
  [[gnu::noinline]] void gradient(SlotRange section, const T* grad) const {
    T* transpose = const_cast<T*>(input<T>(call_, kTranspose));
    for (const int64_t piece : used_pieces()) {
      const Matrix<T> right(transpose + offset(piece), kTerms);
      gemm<T>({4, atom_.width, kTerms, {grad, atom_.width, 1}, right, moments(piece)});
    }
    const T* env = input<T>(call_, kEnv) + 4 * section.first;
    T* result = output<T>(call_, 0) + 4 * section.first;
    for (int64_t slot = 0; slot < section.used; ++slot) {
      const auto [piece, u, scale] = locations_[slot];
      const Powers<T> powers(u);
      const auto terms = [&](int64_t k) {
        return std::array{powers.values[k / kLanes<T>], scale * powers.slopes[k / kLanes<T>]};
      };
      slot_gradient<T>(moments(piece), env + 4 * slot, section.weight(slot), terms,
                       result + 4 * slot);
    }
    std::fill(result + 4 * section.used, result + 4 * section.slots, 0);
  }

  const tenon_call* call_;
  EmbedMode mode_;
  Integers sel_;
  // The pieces of all neighbour types, and those of the current one.
  std::span<const Piece> all_pieces_, pieces_;
  int64_t stride_;
  AtomAccumulator<T> atom_;
  // Four rows for each piece of the current type.
  Matrix<T> moments_;
  double* scales_;
  bool* is_used_;
  int64_t* used_;
  size_t used_count_ = 0;
  Location<T>* locations_;
};

}  // namespace
}  // namespace deepmd
