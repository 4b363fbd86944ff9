// `moments` is `embed` with piecewise Chebyshev polynomials in place of the nets. A matmul of its
// result with the nets' Chebyshev coefficients gives `embed`, which is how training uses it.
//
//   env (rows, slots, 4)
//   pieces (count, 3)             neighbour type, lower bound, upper bound; sorted in that order
//   result (rows, 4, count, 16)   the mean over slots of outer(env, T(env[0]))
//
// A slot belongs to the last piece of its type that starts at or below env[0], or to the first
// piece if none does. T holds the polynomials of degree 0 to 15 on that piece, and 0 for all other
// pieces.
//
//   moments_gradient   returns the gradient of env, given the gradient `grad` of the result
//   moments_tangent    returns the derivative of the result along `direction`, shaped like env
//
// Threads take at least 4 rows each. A slot finds its piece by linear search, gets its 16 terms
// from a recurrence, and updates four contiguous runs of 16 values.
#include <array>

#include "abi.h"
#include "ops.h"

namespace deepmd {
namespace {

constexpr int kTerms = 16;
// The indices of the inputs. The third is `grad` or `direction`.
enum { kEnv, kPieces, kThirdInput };
enum class MomentsMode { value, gradient, tangent };

struct Piece {
  double type, lower, upper;
};

// The Chebyshev polynomials of a piece at one point, and their derivatives.
template <class T>
struct ChebyshevTerms {
  ChebyshevTerms(const Piece& piece, T x) {
    const double scale = 2 / (piece.upper - piece.lower);
    const T u = (x - piece.lower) * scale - 1;
    // The derivative of T[n] is n U[n - 1]. The recurrence steps by two, so that the even and the
    // odd terms form independent dependency chains.
    const T two_t2 = 4 * u * u - 2;
    values = {1, u, two_t2 / 2, (two_t2 - 1) * u};
    slopes = {0, 1, 2 * u, two_t2 + 1};
    for (int n = 4; n < kTerms; ++n) {
      values[n] = two_t2 * values[n - 2] - values[n - 4];
      slopes[n] = two_t2 * slopes[n - 2] - slopes[n - 4];
    }
    for (int n = 0; n < kTerms; ++n) slopes[n] *= n * T(scale);
  }

  std::array<T, kTerms> values, slopes;
};

// Handles one slot. `offset` locates its piece's moments for column 0 of env, and `stride` is the
// distance to those for the next column.
template <class T, MomentsMode mode>
void add_slot(const tenon_call* call, int64_t slot, const Piece& piece, int64_t offset,
              int64_t stride) {
  const T* env = input<T>(call, kEnv) + 4 * slot;
  const T weight = T(1) / call->inputs[kEnv].shape[1];
  const ChebyshevTerms<T> terms(piece, env[0]);
  for (int a = 0; a < 4; ++a, offset += stride) {
    if constexpr (mode == MomentsMode::gradient) {
      const T* grad = input<T>(call, kThirdInput) + offset;
      T* grad_env = output<T>(call, 0) + 4 * slot;
      const auto dot = [&](auto& x) {
        return std::transform_reduce(grad, grad + kTerms, x.data(), T{});
      };
      grad_env[a] += weight * dot(terms.values);
      grad_env[0] += weight * env[a] * dot(terms.slopes);
    } else {
      const T* direction =
          mode == MomentsMode::tangent ? input<T>(call, kThirdInput) + 4 * slot : env;
      const T direct = weight * direction[a];
      const T chained = weight * direction[0] * env[a];
      T* result = output<T>(call, 0) + offset;
      for (int n = 0; n < kTerms; ++n) {
        const T term = direct * terms.values[n];
        result[n] += mode == MomentsMode::tangent ? term + chained * terms.slopes[n] : term;
      }
    }
  }
}

template <class T, MomentsMode mode>
int run(const tenon_call* call) {
  const Integers sel = integers(call->attributes[0]);
  const std::span<const Piece> pieces(input<Piece>(call, kPieces), call->inputs[kPieces].shape[0]);
  const int64_t slots = sum(sel), stride = kTerms * std::ssize(pieces);
  const int64_t size = 4 * (mode == MomentsMode::gradient ? slots : stride);
  return parallel(call, call->inputs[kEnv].shape[0], 4, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      std::fill_n(output<T>(call, 0) + row * size, size, 0);
      int64_t first = row * slots;
      for (size_t type = 0; type < sel.size(); first += sel[type++]) {
        const auto type_pieces = std::ranges::equal_range(pieces, double(type), {}, &Piece::type);
        for (int64_t slot = first; slot < first + sel[type] && !type_pieces.empty(); ++slot) {
          const T x = input<T>(call, kEnv)[4 * slot];
          auto piece = type_pieces.begin();
          while (piece + 1 < type_pieces.end() && piece[1].lower <= x) ++piece;
          const int64_t offset = 4 * row * stride + kTerms * (piece - pieces.begin());
          add_slot<T, mode>(call, slot, *piece, offset, stride);
        }
      }
    }
  });
}

template <MomentsMode mode>
int shape(tenon_rule* raw_rule) {
  const ShapeRule rule(raw_rule);
  const DLDataType dtype = rule.float_dtype(kEnv);
  const tenon_size rows = rule.size(kEnv, 0), count = rule.size(kPieces, 0);
  const ShapeRule::Sizes env{rows, rule(sum(rule.sel(0))), rule(4)};
  const ShapeRule::Sizes result{rows, rule(4), count, rule(kTerms)};
  rule.input(kEnv, "env", dtype, env);
  rule.input(kPieces, "pieces", kFloat64, {count, rule(3)});
  if (mode == MomentsMode::gradient) rule.input(kThirdInput, "grad", dtype, result);
  if (mode == MomentsMode::tangent) rule.input(kThirdInput, "direction", dtype, env);
  rule.output(0, dtype, mode == MomentsMode::gradient ? env : result);
  return TENON_OK;
}

constexpr tenon_attribute kAttributes[]{required("sel", TENON_INTEGERS)};

template <MomentsMode mode>
constexpr tenon_op make_op(const char* name, const char* inputs, const char* output) {
  return {name,        1, inputs,      output,
          kAttributes, 1, shape<mode>, dispatch_dtype<run<float, mode>, run<double, mode>>};
}

constexpr tenon_op kOps[]{
    make_op<MomentsMode::value>("moments", "env pieces", "result"),
    make_op<MomentsMode::gradient>("moments_gradient", "env pieces grad", "of_env"),
    make_op<MomentsMode::tangent>("moments_tangent", "env pieces direction", "result")};

}  // namespace

std::span<const tenon_op> moment_ops() { return kOps; }

}  // namespace deepmd
