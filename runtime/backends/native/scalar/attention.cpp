// Attention for a block of queries at a time, by the kernels of its parts, each on one thread.
#include <algorithm>
#include <array>

#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon {
namespace {

constexpr int64_t kMostQueries = 96;
enum { kQuery, kKey, kValue, kMask };

Layout matrix_of(const Layout& x, int64_t rows) {
  return {x.dtype, {rows, x.shape.back()}, {x.strides[x.rank() - 2], x.strides.back()}};
}

// The address of a row in one of the matrices of `x`.
void* locate(const Layout& x, const Operand& operand, int64_t matrix, int64_t row) {
  int64_t offset = row * x.strides[x.rank() - 2];
  for (int axis = x.rank() - 3; axis >= 0; matrix /= x.shape[axis--]) {
    offset += matrix % x.shape[axis] * x.strides[axis];
  }
  return static_cast<std::byte*>(operand.data) + offset * item_size(x.dtype);
}

// The four steps for a block of `rows` queries.
struct Steps {
  Steps(const Signature& s, int64_t rows) {
    const Layout &k = s.inputs[kKey], &out = s.outputs[0];
    const int64_t keys = k.shape[k.rank() - 2];
    const Layout scores = Layout::row_major(out.dtype, {rows, keys});
    Layout transposed = matrix_of(k, keys);
    std::swap(transposed.shape[0], transposed.shape[1]);
    std::swap(transposed.strides[0], transposed.strides[1]);
    const Layout mask =
        s.inputs.size() > kMask ? matrix_of(s.inputs[kMask], rows) : Layout{out.dtype};
    const Registry& native = Registry::of(Backend::native);
    score = native.prepare({"matmul", {matrix_of(s.inputs[kQuery], rows), transposed}, {scores}});
    shift = native.prepare(
        {"add", {mask, scores}, {scores}, {{"alpha", s.attribute("scale")}}, 1, true});
    weigh = native.prepare({"softmax", {scores}, {scores}, {{"dim", int64_t{1}}}});
    mix = native.prepare(
        {"matmul", {scores, matrix_of(s.inputs[kValue], keys)}, {matrix_of(out, rows)}});
  }

  int64_t scratch() const {
    return std::max(
        {score.scratch.bytes(), shift.scratch.bytes(), weigh.scratch.bytes(), mix.scratch.bytes()});
  }

  Kernel score, shift, weigh, mix;
};

Kernel prepare_wide(const Signature& s) {
  const Layout& out = s.outputs[0];
  const int64_t queries = out.shape[out.rank() - 2],
                matrices = out.numel() / queries / out.shape.back();
  const int64_t rows = ceil_div(queries, ceil_div(queries, kMostQueries)),
                blocks = ceil_div(queries, rows);
  const int64_t bytes = rows * s.inputs[kKey].shape[out.rank() - 2] * item_size(out.dtype);
  const Steps whole(s, rows), last(s, queries - (blocks - 1) * rows);
  Kernel kernel;
  const auto scores = kernel.scratch.reserve(bytes, s.threads),
             weights = kernel.scratch.reserve(bytes, s.threads);
  const auto spare = kernel.scratch.reserve(std::max(whole.scratch(), last.scratch()), s.threads);
  kernel.run = [=](const Arguments& a) {
    parallel_for(s.threads, matrices * blocks, 1, [&](int64_t begin, int64_t end, int worker) {
      const auto run = [&](const Kernel& step, std::initializer_list<Operand> inputs,
                           Operand output) {
        step.run({{inputs.begin(), inputs.size()}, {&output, 1}, spare(a, worker)});
      };
      double zero = 0;
      const Operand raw{scores(a, worker)}, shares{weights(a, worker)};
      for (int64_t task = begin; task < end; ++task) {
        const int64_t matrix = task / blocks, first = task % blocks * rows;
        const Steps& steps = first + rows >= queries ? last : whole;
        const auto input = [&](size_t i, int64_t row) {
          return Operand{i < s.inputs.size() ? locate(s.inputs[i], a.inputs[i], matrix, row)
                                             : &zero};
        };
        run(steps.score, {input(kQuery, first), input(kKey, 0)}, raw);
        run(steps.shift, {input(kMask, first), raw}, raw);
        run(steps.weigh, {raw}, shares);
        run(steps.mix, {shares, input(kValue, 0)},
            {locate(s.outputs[0], a.outputs[0], matrix, first)});
      }
    });
  };
  return kernel;
}

Kernel prepare_attention(const Signature& s) {
  const auto wide = [](const Layout& x) {
    return x.dtype == widened(x.dtype) ? x : Layout::row_major(widened(x.dtype), x.shape);
  };
  return staged(s, with_layouts(s, wide), prepare_wide);
}

void add_kernels(Registry& registry) { registry.add("attention", prepare_attention); }

const KernelFile file(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
