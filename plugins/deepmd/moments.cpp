// moments: what `embed` would give if its nets were Chebyshev polynomials on pieces of their input.
// Its product with the nets' own series is then `embed`, which is how training uses it.
//
//   env (rows, slots, 4)
//   pieces (count, 3)             a neighbour type, a lower and an upper bound; sorted by those
//   result (rows, 4, count, 16)   the mean over slots of outer(env, T(env[0]))
//
// A slot counts in the last piece of its type that starts at or below env[0], or else in the first.
// T has the polynomials of degree 0 to 15 over that piece, and 0 for all the other pieces.
//
//   moments_gradient   given `grad` at the result, that of env
//   moments_tangent    the result's derivative along `direction`, which is shaped as env
#include <array>

#include "abi.h"
#include "ops.h"

namespace deepmd {
namespace {

constexpr int kTerms = 16;
enum { kEnv, kPieces, kGiven };
enum class Job { value, gradient, tangent };

struct Piece {
  double type, lower, upper;
};

// The polynomials at a point, and their derivatives.
template <class T>
struct Terms {
  Terms(const Piece& piece, T x) {
    const double scale = 2 / (piece.upper - piece.lower);
    const T u = (x - piece.lower) * scale - 1;
    // The derivative of T[n] is n U[n - 1]. The even and the odd ones do not wait for each other.
    const T twice = 4 * u * u - 2;
    values = {1, u, twice / 2, (twice - 1) * u};
    slopes = {0, 1, 2 * u, twice + 1};
    for (int n = 4; n < kTerms; ++n) {
      values[n] = twice * values[n - 2] - values[n - 4];
      slopes[n] = twice * slopes[n - 2] - slopes[n - 4];
    }
    for (int n = 0; n < kTerms; ++n) slopes[n] *= n * T(scale);
  }

  std::array<T, kTerms> values, slopes;
};

// `first` is the place of the slot's piece in the row's first moments, and `stride` leads to the
// next.
template <class T, Job job>
void add_slot(const tenon_call* call, int64_t slot, const Piece& piece, int64_t first,
              int64_t stride) {
  const T *env = input<T>(call, kEnv) + 4 * slot, share = T(1) / call->inputs[kEnv].shape[1];
  const Terms<T> terms(piece, env[0]);
  for (int a = 0; a < 4; ++a, first += stride) {
    if constexpr (job == Job::gradient) {
      const T* grad = input<T>(call, kGiven) + first;
      T* of_env = output<T>(call, 0) + 4 * slot;
      const auto dot = [&](auto& x) {
        return std::transform_reduce(grad, grad + kTerms, x.data(), T{});
      };
      of_env[a] += share * dot(terms.values);
      of_env[0] += share * env[a] * dot(terms.slopes);
    } else {
      const T* direction = job == Job::tangent ? input<T>(call, kGiven) + 4 * slot : env;
      const T direct = share * direction[a], through = share * direction[0] * env[a];
      T* result = output<T>(call, 0) + first;
      for (int n = 0; n < kTerms; ++n) {
        const T term = direct * terms.values[n];
        result[n] += job == Job::tangent ? term + through * terms.slopes[n] : term;
      }
    }
  }
}

template <class T, Job job>
int run(const tenon_call* call) {
  const Integers sel = integers(call->attributes[0]);
  const std::span<const Piece> pieces(input<Piece>(call, kPieces), call->inputs[kPieces].shape[0]);
  const int64_t slots = sum(sel), stride = kTerms * std::ssize(pieces);
  const int64_t size = 4 * (job == Job::gradient ? slots : stride);
  return parallel(call, call->inputs[kEnv].shape[0], 4, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      std::fill_n(output<T>(call, 0) + row * size, size, 0);
      int64_t first = row * slots;
      for (size_t type = 0; type < sel.size(); first += sel[type++]) {
        const auto own = std::ranges::equal_range(pieces, double(type), {}, &Piece::type);
        for (int64_t slot = first; slot < first + sel[type] && !own.empty(); ++slot) {
          const T x = input<T>(call, kEnv)[4 * slot];
          auto piece = own.begin();
          while (piece + 1 < own.end() && piece[1].lower <= x) ++piece;
          const int64_t place = 4 * row * stride + kTerms * (piece - pieces.begin());
          add_slot<T, job>(call, slot, *piece, place, stride);
        }
      }
    }
  });
}

template <Job job>
int shape(tenon_rule* given) {
  const Rule rule(given);
  const DLDataType real = rule.real(kEnv);
  const tenon_size rows = rule.size(kEnv, 0), count = rule.size(kPieces, 0);
  const Rule::Sizes env{rows, rule(sum(rule.sel(0))), rule(4)};
  const Rule::Sizes result{rows, rule(4), count, rule(kTerms)};
  rule.input(kEnv, "env", real, env);
  rule.input(kPieces, "pieces", kFloat64, {count, rule(3)});
  if (job == Job::gradient) rule.input(kGiven, "grad", real, result);
  if (job == Job::tangent) rule.input(kGiven, "direction", real, env);
  rule.output(0, real, job == Job::gradient ? env : result);
  return TENON_OK;
}

constexpr tenon_attribute kAttributes[]{required("sel", TENON_INTEGERS)};

template <Job job>
constexpr tenon_op op(const char* name, const char* inputs, const char* output) {
  return {name,        1, inputs,     output,
          kAttributes, 1, shape<job>, by_dtype<run<float, job>, run<double, job>>};
}

constexpr tenon_op kOps[]{op<Job::value>("moments", "env pieces", "result"),
                          op<Job::gradient>("moments_gradient", "env pieces grad", "of_env"),
                          op<Job::tangent>("moments_tangent", "env pieces direction", "result")};

}  // namespace

std::span<const tenon_op> moment_ops() { return kOps; }

}  // namespace deepmd
