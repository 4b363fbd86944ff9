// What the embedding ops' rules share with their kernels, which are built for each instruction set.
#pragma once

#include <array>
#include <string_view>

#include "abi.h"

namespace deepmd {

enum class Activation { none, tanh, relu, relu6, softplus, sigmoid, gelu, silu };
constexpr std::array<std::string_view, 8> kActivations{"none",     "tanh",    "relu", "relu6",
                                                       "softplus", "sigmoid", "gelu", "silu"};
constexpr int kMostLayers = 16;
// Rows of `table` and of `kept` are a multiple of this long, so that any vector reads them whole.
constexpr int kRowBytes = 64;

// The places of the inputs.
enum { kEnv, kCounts, kWeights, kGrad, kDirection, kKept = kDirection };
enum { kTable = kWeights, kBounds, kTableGrad };

struct Settings {
  explicit Settings(const tenon_attribute* attributes)
      : sel(integers(attributes[0])),
        widths(integers(attributes[1])),
        skips(integers(attributes[2])),
        activation(static_cast<Activation>(std::ranges::find(kActivations, attributes[3].text) -
                                           kActivations.begin())) {}

  int64_t width() const { return widths.back(); }

  // Those of one net: for each layer its matrix, its bias and its timestep.
  int64_t weights() const {
    int64_t count = 0, inputs = 1;
    for (const int64_t outputs : widths) count += (inputs + 2) * outputs, inputs = outputs;
    return count;
  }

  Integers sel, widths, skips;
  Activation activation;
};

enum class Job { value, gradient, weight_gradient, second };

struct Kernels {
  int (*run_nets)(const tenon_call* call, Job job);
  int (*run_table)(const tenon_call* call, Job job);
  int64_t (*net_scratch)(const tenon_call* call, Job job);
  int64_t (*table_scratch)(const tenon_call* call);
};

// Each is defined if its instruction set was built.
[[gnu::weak]] extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels;

}  // namespace deepmd
