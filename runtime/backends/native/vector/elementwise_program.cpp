#include "backends/native/vector/elementwise_program.h"

#include <algorithm>

#include "backends/native/tiling.h"
#include "backends/native/vector/simd.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// Several tiles fit in the first-level cache.
constexpr int64_t kTileBytes = 4096;

// Elements below which a second thread does not pay.
int64_t grain_of(const Program& program) {
  int64_t cost = 0;
  for (const Program::Step& step : program.steps) cost += step.loop.cost;
  return kGrain / std::min<int64_t>(cost, 8);
}

// One op on dense operands and scalars of its own type needs no tiles.
Kernel direct_kernel(const Signature& s, const Program& program, const SharedAxis& axis) {
  const Program::Step step = program.steps[0];
  const int64_t item = item_size(program.type), bytes = axis.size * item;
  const int64_t grain = grain_of(program) * item;
  std::array<bool, kMostOperands> is_scalar{};
  for (int i = 0; i < step.loop.arity; ++i) is_scalar[i] = axis.strides[1 + step.operands[i]] == 0;

  const auto run_range = [=](const Arguments& a, int64_t begin, int64_t end) {
    Vector<uint8_t> scalars[kMostOperands];
    Streams streams{};
    for (int i = 0; i < step.loop.arity; ++i) {
      const std::byte* data = a.input(step.operands[i]);
      if (is_scalar[i] && item == 4)
        store(&scalars[i], splat(*a.input<uint32_t>(step.operands[i])));
      if (is_scalar[i] && item == 8)
        store(&scalars[i], splat(*a.input<uint64_t>(step.operands[i])));
      streams[i] = {is_scalar[i] ? reinterpret_cast<std::byte*>(&scalars[i]) : data + begin,
                    is_scalar[i]};
    }
    step.loop(streams, a.output() + begin, end - begin);
  };
  return {[=, threads = s.threads](const Arguments& a) {
    if (bytes <= grain) return run_range(a, 0, bytes);
    parallel_for(threads, ceil_div(bytes, kAlignment), grain / kAlignment,
                 [&](int64_t begin, int64_t end, int) {
                   run_range(a, begin * kAlignment, std::min(end * kAlignment, bytes));
                 });
  }};
}

// A tile holds the inner axes whole, and a part of the next one.
Dims tile_extents(const std::vector<SharedAxis>& axes, int64_t room) {
  Dims extents(axes.size(), 1);
  for (size_t axis = axes.size(); axis-- > 0; room /= extents[axis]) {
    if (axes[axis].size > room) {
      extents[axis] = room < kLanes<float> ? room : room / kLanes<float> * kLanes<float>;
      break;
    }
    extents[axis] = axes[axis].size;
  }
  return extents;
}

// Runs every step on one tile after another. An operand that is not dense within a tile, or is
// of another type, passes through a buffer.
class Interpreter {
 public:
  // The operands of `axes` are the outputs, then the inputs.
  Interpreter(const Signature& s, const Program& program, const std::vector<SharedAxis>& axes,
              Scratch& scratch)
      : program_(program),
        extents_(tile_extents(axes, kTileBytes / item_size(program.type))),
        tiling_(axes, extents_),
        last_extents_(extents_) {
    while (cut_axis_ + 1 < axes.size() && extents_[cut_axis_ + 1] != axes[cut_axis_ + 1].size)
      ++cut_axis_;
    last_extents_[cut_axis_] = last_extent(axes[cut_axis_].size, extents_[cut_axis_]);
    bytes_ = {product(extents_) * item_size(program.type),
              product(last_extents_) * item_size(program.type)};

    for (const Layout& output : s.outputs) outputs_.push_back(port(axes, output.dtype, false));
    for (const Layout& input : s.inputs) inputs_.push_back(port(axes, input.dtype, true));
    // An output that is an input may be written only once no step is left to read it.
    const int64_t last_value = std::ssize(inputs_) + std::ssize(program.steps) - 1;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (s.in_place && program.results[i] != last_value) outputs_[i].is_direct = false;
    }

    const int workers = worker_count(s.threads, tile_count(), grain());
    buffer_bytes_ = round_up(bytes_[0], kAlignment);
    buffers_ = scratch.reserve(assign_buffers() * buffer_bytes_, workers);
    offsets_ = scratch.reserve<int64_t>(outputs_.size() + inputs_.size(), workers);
    values_ = scratch.reserve<Stream>(last_value + 1, workers);
    gathered_ = scratch.reserve<Gathered>(inputs_.size(), workers);
  }

  int64_t tile_count() const { return tiling_.count(); }
  int64_t grain() const { return grain_of(program_) / product(extents_); }

  void run(const Arguments& a, int64_t begin, int64_t end, int worker) const {
    const std::span offsets(offsets_(a, worker), outputs_.size() + inputs_.size());
    Stream* values = values_(a, worker);
    Gathered* gathered = gathered_(a, worker);
    std::fill_n(gathered, inputs_.size(), Gathered{});
    const auto buffer = [&](int64_t index) { return buffers_(a, worker) + index * buffer_bytes_; };
    const auto output = [&](size_t i) { return a.output(i) + offsets[i] * outputs_[i].item_size; };

    for (int64_t tile = begin; tile < end; ++tile) {
      const bool is_last = tiling_.locate(tile, offsets) >> cut_axis_ & 1;
      for (size_t i = 0; i < inputs_.size(); ++i) {
        const Port& input = inputs_[i];
        const Gathered wanted{a.input(i) + offsets[outputs_.size() + i] * input.item_size, is_last};
        values[i] = {input.is_direct ? wanted.source : buffer(input.buffer), input.is_uniform};
        if (input.is_direct || gathered[i] == wanted) continue;
        run_on(input.copies[is_last], wanted.source, buffer(input.buffer));
        gathered[i] = wanted;
      }
      for (size_t i = 0; i < targets_.size(); ++i) {
        const auto& [loop, operands] = program_.steps[i];
        std::byte* out =
            targets_[i].is_output ? output(targets_[i].index) : buffer(targets_[i].index);
        loop({values[operands[0]], values[operands[1]], values[operands[2]]}, out, bytes_[is_last]);
        values[inputs_.size() + i] = {out, false};
      }
      for (size_t i = 0; i < outputs_.size(); ++i) {
        if (outputs_[i].is_direct) continue;
        run_on(outputs_[i].copies[is_last], values[program_.results[i]].data, output(i));
      }
    }
  }

 private:
  // How a tile of an input or output is reached.
  struct Port {
    int64_t item_size;
    bool is_direct, is_uniform;
    // To or from a buffer: for a whole tile, and for the last one along the cut axis.
    std::array<Kernel, 2> copies;
    int64_t buffer;
  };
  // What an input's buffer holds. A broadcast input often needs the same again.
  struct Gathered {
    const std::byte* source;
    bool is_last;
    bool operator==(const Gathered&) const = default;
  };
  // Where a step writes.
  struct Target {
    bool is_output;
    int64_t index;
  };

  // The port of the next operand.
  Port port(const std::vector<SharedAxis>& axes, DType dtype, bool is_input) const {
    Layout own{dtype, extents_, {}};
    for (const SharedAxis& axis : axes)
      own.strides.push_back(axis.strides[outputs_.size() + inputs_.size()]);
    Port port{item_size(dtype), own == Layout::row_major(program_.type, extents_),
              is_input && own == Layout{dtype, extents_, Dims(axes.size())}};
    port.is_direct &= !port.is_uniform;
    if (is_input && port.is_direct) return port;

    const Dims vector{kVectorBytes / item_size(program_.type)};
    for (const bool is_last : {false, true}) {
      own.shape = is_last ? last_extents_ : extents_;
      const Layout buffer = Layout::row_major(program_.type, port.is_uniform ? vector : own.shape);
      port.copies[is_last] = is_input
                                 ? copy_kernel(port.is_uniform ? Layout{dtype} : own, buffer, 1)
                                 : copy_kernel(buffer, own, 1);
    }
    return port;
  }

  // Steps take over the buffers of values that are no longer needed. Returns the buffers' number.
  int64_t assign_buffers() {
    int64_t count = 0;
    for (Port& input : inputs_) input.buffer = input.is_direct ? -1 : count++;

    const int64_t first = std::ssize(inputs_), steps = std::ssize(program_.steps);
    Dims last_use(first + steps, -1), idle;
    for (int64_t i = 0; i < steps; ++i) {
      for (const int64_t value : program_.steps[i].operands) last_use[value] = i;
    }
    for (const int64_t value : program_.results) last_use[value] = steps;

    for (int64_t i = 0; i < steps; ++i) {
      for (const int64_t value : program_.steps[i].operands) {
        if (value < first || last_use[value] != i) continue;
        idle.push_back(targets_[value - first].index);
        last_use[value] = -1;
      }
      const Dims& results = program_.results;
      const int64_t output = std::find(results.begin(), results.end(), first + i) - results.begin();
      if (output < std::ssize(results) && outputs_[output].is_direct) {
        targets_.push_back({true, output});
        continue;
      }
      if (idle.empty()) idle.push_back(count++);
      targets_.push_back({false, idle.back()});
      idle.pop_back();
    }
    return count;
  }

  Program program_;
  Dims extents_;
  Tiling tiling_;
  Dims last_extents_;
  size_t cut_axis_ = 0;
  std::array<int64_t, 2> bytes_;
  int64_t buffer_bytes_;
  std::vector<Port> outputs_, inputs_;
  std::vector<Target> targets_;
  Scratch::Slot<std::byte> buffers_;
  Scratch::Slot<int64_t> offsets_;
  Scratch::Slot<Stream> values_;
  Scratch::Slot<Gathered> gathered_;
};

}  // namespace

Kernel program_kernel(const Signature& s, const Program& program) {
  std::vector<Layout> operands = s.outputs;
  operands.insert(operands.end(), s.inputs.begin(), s.inputs.end());
  const std::vector<SharedAxis> axes = shared_axes(operands);

  bool is_direct = program.steps.size() == 1 && axes.size() == 1;
  for (size_t i = 0; i < operands.size(); ++i) {
    is_direct &= operands[i].dtype == program.type && (axes[0].strides[i] & ~1) == 0;
  }
  if (is_direct) return direct_kernel(s, program, axes[0]);

  Kernel kernel;
  Interpreter planned(s, program, axes, kernel.scratch);
  const int64_t grain = planned.grain();
  kernel.run = [grain, interpreter = std::move(planned), threads = s.threads](const Arguments& a) {
    parallel_for(
        threads, interpreter.tile_count(), grain,
        [&](int64_t begin, int64_t end, int worker) { interpreter.run(a, begin, end, worker); });
  };
  return kernel;
}

}  // namespace tenon::TENON_ISA
