// embed: the embedding nets, fused with the sum over neighbours.
//
//   env (rows, slots, 4), counts (rows, types), weights (types, count)
//   table (types, intervals, 6, width rounded up to 16), with no intervals if there is none
//   bounds (types, 6)             the table's lower, upper, limit, fine, coarse and own intervals
//   result (rows, 4, width)       the mean over slots of outer(env, net(env[0]))
//   kept (rows, slots, 2, width)  the net's value and derivative; without `keeps`, 0 in place of 2
//
// A section's empty slots are all alike, so the first stands for them all, and zeros are kept for
// the others. A table serves within its bounds. Beyond them the net does, or else the table's
// tangent. The net has one input, so its derivative is carried forward. The gradients compute again
// whatever was not kept.
//
//   embed_gradient          given `grad` at the result, that of env
//   embed_weight_gradient   given the same, that of the weights
//   embed_second            given `direction` at embed_gradient's result, those of weights and grad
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

bool is_net(const Settings& settings) {
  const auto& [sel, widths, skips, activation, width, keeps] = settings;
  if (widths.size() > kMostLayers || skips.size() != widths.size()) return false;
  int64_t inputs = 1;
  for (size_t i = 0; i < widths.size(); inputs = widths[i++]) {
    if (widths[i] < 1 || widths[i] > 1 << 16) return false;
    if (skips[i] && widths[i] != inputs && widths[i] != 2 * inputs) return false;
  }
  return widths.empty() ? width > 0 && width <= 1 << 16 : width == inputs;
}

template <Job job>
int shape(tenon_rule* given) {
  const Rule rule(given);
  const Settings settings(given->attributes);
  const Integers sel = rule.sel(0);
  rule.require(kernels, "a build for this CPU's instruction set");
  rule.require(settings.activation <= Activation::silu, "an activation of DeePMD-kit's");
  if (!rule.require(is_net(settings), "up to 16 layers whose widths and skips agree")) {
    return TENON_ERROR_ARGUMENT;
  }
  const DLDataType real = rule.real(kEnv);
  const tenon_size rows = rule.size(kEnv, 0), types = rule(std::ssize(sel));
  const tenon_size intervals = job <= Job::gradient ? rule.size(kTable, 1) : rule(0);
  const tenon_size padded = rule((settings.width + kTableLanes - 1) / kTableLanes * kTableLanes);
  const Rule::Sizes env{rows, rule(sum(sel)), rule(4)}, weights{types, rule(settings.weights())};
  const Rule::Sizes result{rows, rule(4), rule(settings.width)};
  given->require_at_least(given, intervals, rule(settings.widths.empty()), "the table's intervals");
  rule.input(kEnv, "env", real, env);
  rule.input(kCounts, "counts", kInt32, {rows, types});
  rule.input(kWeights, "weights", real, weights);
  rule.input(kTable, "table", real, {types, intervals, rule(6), padded});
  rule.input(kBounds, "bounds", kFloat64, {types, rule(6)});
  if (job != Job::value) rule.input(kGrad, "grad", real, result);
  const Rule::Sizes kept{rows, rule(sum(sel)), rule(2 * settings.keeps), rule(settings.width)};
  if (job == Job::gradient) rule.input(kKept, "kept", real, kept);
  if (job == Job::value) rule.output(1, real, kept);
  if (job == Job::second) rule.input(kDirection, "direction", real, env);
  rule.output(0, real, job == Job::value ? result : job == Job::gradient ? env : weights);
  if (job == Job::second) rule.output(1, real, result);
  return TENON_OK;
}

constexpr tenon_attribute kAttributes[]{
    required("sel", TENON_INTEGERS),   required("widths", TENON_INTEGERS),
    required("skips", TENON_INTEGERS), required("activation", TENON_TEXT),
    required("width", TENON_INTEGER),  {.name = "keeps", .kind = TENON_INTEGER}};

template <Job job>
constexpr tenon_op op(const char* name, const char* inputs, const char* outputs) {
  const auto run = [](const tenon_call* call) { return kernels->run(call, job); };
  const auto bytes = [](const tenon_call* call) { return kernels->scratch_bytes(call, job); };
  return {name, 1, inputs, outputs, kAttributes, 6, shape<job>, run, nullptr, bytes};
}

constexpr tenon_op kOps[]{
    op<Job::value>("embed", "env counts weights table bounds", "result kept"),
    op<Job::gradient>("embed_gradient", "env counts weights table bounds grad kept", "of_env"),
    op<Job::weight_gradient>("embed_weight_gradient", "env counts weights table bounds grad",
                             "of_weights"),
    op<Job::second>("embed_second", "env counts weights table bounds grad direction",
                    "of_weights of_grad")};

}  // namespace

std::span<const tenon_op> embedding_ops() { return kOps; }

}  // namespace deepmd
