// embed: the embedding nets, fused with the sum over neighbours.
//
//   env (rows, slots, 4), counts (rows, types), weights (types, count)
//   result (rows, 4, width)             the mean over slots of outer(env, net(env[0]))
//   kept (rows, slots, 2, kept_width)   the net's value and derivative, in rows padded to 64 bytes
//
// A section's empty slots are all alike, so the first stands for them all, and zeros are kept for
// the others. The net has one input, so its derivative is carried forward.
//
//   embed_gradient          given `grad` at the result, that of env
//   embed_weight_gradient   given the same, that of the weights
//   embed_second            given `direction` at embed_gradient's result, those of weights and grad
//
// embed_table, with its gradient: the same result from polynomials, which go on along their
// tangent.
//
//   table (types, intervals, 6, width)   the factors of each power, in rows padded to 64 bytes
//   bounds (types, 6)                    lower, upper, limit, fine, coarse, and its own intervals
#include "embedding.h"

#include <cstdlib>

#include "ops.h"

namespace deepmd {
namespace {

// Those of the widest instruction set that the CPU and TENON_ISA allow.
const Kernels* choose_kernels() {
  const char* variable = std::getenv("TENON_ISA");
  [[maybe_unused]] const std::string_view limit = variable ? variable : "";
#if defined(__x86_64__)
  if (limit != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    const bool is_wide = limit != "avx2" && __builtin_cpu_supports("avx512dq") &&
                         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return is_wide ? &avx512_kernels : &avx2_kernels;
  }
#endif
  return &baseline_kernels;
}

const Kernels* const kernels = choose_kernels();

constexpr int64_t kMostWidth = 1 << 16;

bool is_net(const Settings& settings) {
  const auto& [sel, widths, skips, activation] = settings;
  if (widths.empty() || widths.size() > kMostLayers || skips.size() != widths.size()) return false;
  int64_t inputs = 1;
  for (size_t i = 0; i < widths.size(); inputs = widths[i++]) {
    if (widths[i] < 1 || widths[i] > kMostWidth) return false;
    if (skips[i] && widths[i] != inputs && widths[i] != 2 * inputs) return false;
  }
  return true;
}

// The sizes that all these ops share. It checks env and counts.
struct Sizes {
  Sizes(const Rule& rule, int64_t columns) : real(rule.real(kEnv)), rows(rule.size(kEnv, 0)) {
    const Integers sel = rule.sel(0);
    const int64_t lanes = 8 * kRowBytes / (real.bits == 32 ? 32 : 64);
    types = rule(std::ssize(sel)), slots = rule(sum(sel)), four = rule(4);
    width = rule(columns), padded = rule((columns + lanes - 1) / lanes * lanes);
    rule.require(kernels, "a build for this CPU's instruction set");
    rule.input(kEnv, "env", real, {rows, slots, four});
    rule.input(kCounts, "counts", kInt32, {rows, types});
  }

  DLDataType real;
  tenon_size rows, types, slots, four, width, padded;
};

template <Job job>
int net_shape(tenon_rule* given) {
  const Rule rule(given);
  const Settings settings(given->attributes);
  rule.require(settings.activation <= Activation::silu, "an activation of DeePMD-kit's");
  if (!rule.require(is_net(settings), "1 to 16 layers whose widths and skips agree")) {
    return TENON_ERROR_ARGUMENT;
  }
  const auto [real, rows, types, slots, four, width, padded] = Sizes(rule, settings.width());
  const Rule::Sizes env{rows, slots, four}, weights{types, rule(settings.weights())};
  const Rule::Sizes result{rows, four, width}, kept{rows, slots, rule(2), padded};
  given->require_equal(given, rule(given->attributes[4].integer), padded, "kept_width");
  rule.input(kWeights, "weights", real, weights);
  if (job != Job::value) rule.input(kGrad, "grad", real, result);
  if (job == Job::gradient) rule.input(kKept, "kept", real, kept);
  if (job == Job::value) rule.output(1, real, kept);
  if (job == Job::second) rule.input(kDirection, "direction", real, env);
  rule.output(0, real, job == Job::value ? result : job == Job::gradient ? env : weights);
  if (job == Job::second) rule.output(1, real, result);
  return TENON_OK;
}

template <Job job>
int table_shape(tenon_rule* given) {
  const Rule rule(given);
  const int64_t columns = given->attributes[1].integer;
  if (!rule.require(columns > 0 && columns <= kMostWidth, "a width of 1 to 2^16")) {
    return TENON_ERROR_ARGUMENT;
  }
  const auto [real, rows, types, slots, four, width, padded] = Sizes(rule, columns);
  const tenon_size intervals = rule.size(kTable, 1);
  given->require_at_least(given, intervals, rule(1), "the table's intervals");
  rule.input(kTable, "table", real, {types, intervals, rule(6), padded});
  rule.input(kBounds, "bounds", kFloat64, {types, rule(6)});
  const Rule::Sizes env{rows, slots, four}, result{rows, four, width};
  if (job == Job::gradient) rule.input(kTableGrad, "grad", real, result);
  rule.output(0, real, job == Job::value ? result : env);
  return TENON_OK;
}

constexpr tenon_attribute kNetAttributes[]{
    required("sel", TENON_INTEGERS), required("widths", TENON_INTEGERS),
    required("skips", TENON_INTEGERS), required("activation", TENON_TEXT),
    required("kept_width", TENON_INTEGER)};
constexpr tenon_attribute kTableAttributes[]{required("sel", TENON_INTEGERS),
                                             required("width", TENON_INTEGER)};

template <Job job>
constexpr tenon_op net_op(const char* name, const char* inputs, const char* outputs) {
  const auto run = [](const tenon_call* call) { return kernels->run_nets(call, job); };
  const auto bytes = [](const tenon_call* call) { return kernels->net_scratch(call, job); };
  return {name, 1, inputs, outputs, kNetAttributes, 5, net_shape<job>, run, nullptr, bytes};
}

template <Job job>
int run_table(const tenon_call* call) {
  return kernels->run_table(call, job);
}

int64_t table_scratch(const tenon_call* call) { return kernels->table_scratch(call); }

constexpr tenon_op kOps[]{
    net_op<Job::value>("embed", "env counts weights", "result kept"),
    net_op<Job::gradient>("embed_gradient", "env counts weights grad kept", "of_env"),
    net_op<Job::weight_gradient>("embed_weight_gradient", "env counts weights grad", "of_weights"),
    net_op<Job::second>("embed_second", "env counts weights grad direction", "of_weights of_grad"),
    {"embed_table", 1, "env counts table bounds", "result", kTableAttributes, 2,
     table_shape<Job::value>, run_table<Job::value>, nullptr, table_scratch, "embed_table_gradient",
     "env counts table bounds grad:result", "env"},
    {"embed_table_gradient", 1, "env counts table bounds grad", "of_env", kTableAttributes, 2,
     table_shape<Job::gradient>, run_table<Job::gradient>, nullptr, table_scratch}};

}  // namespace

std::span<const tenon_op> embedding_ops() { return kOps; }

}  // namespace deepmd
