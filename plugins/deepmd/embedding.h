// Definitions that the embedding ops' shape rules share with their SIMD kernels.
#pragma once

#include <array>
#include <string_view>

#include "abi.h"

namespace deepmd {

enum class Activation { none, tanh, relu, relu6, softplus, sigmoid, gelu, silu };
constexpr std::array<std::string_view, 8> kActivations{"none",     "tanh",    "relu", "relu6",
                                                       "softplus", "sigmoid", "gelu", "silu"};
constexpr int kMaxLayers = 16;
// Rows of `kept` and of coefficients are padded to this many bytes, a SIMD vector of any width.
constexpr int kRowBytes = 64;
// The number of terms in a piece of a series. It must equal NUM_TERMS in tenon/md/series.py.
constexpr int kTerms = 16;

// The indices of the inputs of the net ops, of the series ops, and of the table ops.
enum { kEnv, kCounts, kWeights, kGrad, kDirection, kKept = kDirection };
enum { kPieces = kWeights + 1, kSeriesGrad, kSeriesDirection, kTranspose = kSeriesDirection };
enum { kTable = kWeights, kBounds, kTableGrad };

struct NetAttributes {
  explicit NetAttributes(const tenon_attribute* attributes)
      : sel(integers(attributes[0])),
        widths(integers(attributes[1])),
        skips(integers(attributes[2])),
        activation(static_cast<Activation>(std::ranges::find(kActivations, attributes[3].text) -
                                           kActivations.begin())) {}

  int64_t width() const { return widths.back(); }

  // The number of weights in one net: each layer has a matrix, a bias and a timestep.
  int64_t weights() const {
    int64_t count = 0;
    int64_t inputs = 1;
    for (const int64_t outputs : widths) {
      count += (inputs + 2) * outputs;
      inputs = outputs;
    }
    return count;
  }

  Integers sel, widths, skips;
  Activation activation;
};

// Which op a kernel runs: embed, embed_gradient, embed_weight_gradient or embed_second, or their
// counterparts for series and tables.
enum class EmbedMode { value, gradient, weight_gradient, second };

struct Kernel {
  int (*run)(const tenon_call* call, EmbedMode mode);
  int64_t (*scratch_bytes)(const tenon_call* call, EmbedMode mode);
};

// The entry points of one instruction set's kernels.
struct KernelTable {
  Kernel nets, series, table;
  Kernel angle_nets, angle_series, angle_table;
  Kernel attention, gated_series, gated_table, symmetric;
};

// These are weak symbols: the address is null if that instruction set was not built.
[[gnu::weak]] extern const KernelTable baseline_kernels, avx2_kernels, avx512_kernels;

}  // namespace deepmd
