// Runs a chain of elementwise ops without JIT compilation, by interpreting it one tile at a time.
//
// A tile is at most `kTileBytes` of each operand, so the intermediate values stay in the L1 cache,
// and the cost of interpretation is spread over hundreds of elements. Each instruction runs one
// precompiled loop from elementwise_loops.cpp over the whole tile. An operand that is strided,
// broadcast, or of another dtype is copied through a tile buffer. Threads divide the tiles.
//
// A single op on contiguous operands of the compute type skips all this, and calls its loop
// directly.
#include "backends/native/vector/elementwise_program.h"

#include <algorithm>

#include "backends/native/tiling.h"
#include "backends/native/vector/simd.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// Several tiles of this size fit in the L1 cache.
constexpr int64_t kTileBytes = 4096;

// The minimum number of elements that is worth a thread.
int64_t min_elements_per_thread(const ElementwiseProgram& program) {
  int64_t cost = 0;
  for (const ElementwiseProgram::Instruction& instruction : program.instructions)
    cost += instruction.loop.cost;
  return kGrainSize / std::min<int64_t>(cost, 8);
}

// The kernel for one op whose operands are contiguous or scalar, and all of the compute type.
Kernel direct_kernel(const Signature& s, const ElementwiseProgram& program,
                     const SharedAxis& axis) {
  const ElementwiseProgram::Instruction instruction = program.instructions[0];
  const int64_t item = item_size(program.type);
  const int64_t bytes = axis.size * item;
  const int64_t grain = min_elements_per_thread(program) * item;
  std::array<bool, kMaxOperands> is_scalar{};
  for (int i = 0; i < instruction.loop.arity; ++i)
    is_scalar[i] = axis.strides[1 + instruction.operands[i]] == 0;

  const auto run_range = [=](const KernelArgs& a, int64_t begin, int64_t end) {
    Vector<uint8_t> scalars[kMaxOperands];
    LoopOperands loop_operands{};
    for (int i = 0; i < instruction.loop.arity; ++i) {
      const std::byte* data = a.input(instruction.operands[i]);
      if (is_scalar[i] && item == 4)
        store(&scalars[i], splat(*a.input<uint32_t>(instruction.operands[i])));
      if (is_scalar[i] && item == 8)
        store(&scalars[i], splat(*a.input<uint64_t>(instruction.operands[i])));
      loop_operands[i] = {is_scalar[i] ? reinterpret_cast<std::byte*>(&scalars[i]) : data + begin,
                          is_scalar[i]};
    }
    instruction.loop(loop_operands, a.output() + begin, end - begin);
  };
  return {[=, threads = s.threads](const KernelArgs& a) {
    if (bytes <= grain) return run_range(a, 0, bytes);
    parallel_for(threads, ceil_div(bytes, kAlignment), grain / kAlignment,
                 [&](int64_t begin, int64_t end, int) {
                   run_range(a, begin * kAlignment, std::min(end * kAlignment, bytes));
                 });
  }};
}

// The shape of a tile of at most `capacity` elements: some whole inner axes, and a part of the next
// axis.
Dims tile_extents(const std::vector<SharedAxis>& axes, int64_t capacity) {
  Dims extents(axes.size(), 1);
  for (size_t axis = axes.size(); axis-- > 0; capacity /= extents[axis]) {
    if (axes[axis].size > capacity) {
      extents[axis] =
          capacity < kLanes<float> ? capacity : capacity / kLanes<float> * kLanes<float>;
      break;
    }
    extents[axis] = axes[axis].size;
  }
  return extents;
}

// Runs all the instructions of a program on one tile after another.
class TileInterpreter {
 public:
  // The strides in `axes` are those of the outputs, followed by those of the inputs.
  TileInterpreter(const Signature& s, const ElementwiseProgram& program,
                  const std::vector<SharedAxis>& axes, Scratch& scratch)
      : program_(program),
        extents_(tile_extents(axes, kTileBytes / item_size(program.type))),
        tiling_(axes, extents_),
        last_extents_(extents_) {
    while (split_axis_ + 1 < axes.size() && extents_[split_axis_ + 1] != axes[split_axis_ + 1].size)
      ++split_axis_;
    last_extents_[split_axis_] = last_extent(axes[split_axis_].size, extents_[split_axis_]);
    bytes_ = {product(extents_) * item_size(program.type),
              product(last_extents_) * item_size(program.type)};

    for (const Layout& output : s.outputs)
      outputs_.push_back(plan_access(axes, output.dtype, false));
    for (const Layout& input : s.inputs) inputs_.push_back(plan_access(axes, input.dtype, true));
    // An output that aliases an input may be written directly only by the last instruction.
    const int64_t last_value = std::ssize(inputs_) + std::ssize(program.instructions) - 1;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (s.in_place && program.results[i] != last_value) outputs_[i].is_direct = false;
    }

    const int workers = worker_count(s.threads, tile_count(), grain());
    buffer_bytes_ = round_up(bytes_[0], kAlignment);
    buffers_ = scratch.reserve(assign_buffers() * buffer_bytes_, workers);
    offsets_ = scratch.reserve<int64_t>(outputs_.size() + inputs_.size(), workers);
    values_ = scratch.reserve<LoopOperand>(last_value + 1, workers);
    buffered_ = scratch.reserve<BufferedTile>(inputs_.size(), workers);
  }

  int64_t tile_count() const { return tiling_.count(); }
  int64_t grain() const { return min_elements_per_thread(program_) / product(extents_); }

  void run(const KernelArgs& a, int64_t begin, int64_t end, int worker) const {
    const std::span offsets(offsets_(a, worker), outputs_.size() + inputs_.size());
    LoopOperand* values = values_(a, worker);
    BufferedTile* buffered = buffered_(a, worker);
    std::fill_n(buffered, inputs_.size(), BufferedTile{});
    const auto buffer = [&](int64_t index) { return buffers_(a, worker) + index * buffer_bytes_; };
    const auto output = [&](size_t i) { return a.output(i) + offsets[i] * outputs_[i].item_size; };

    for (int64_t tile = begin; tile < end; ++tile) {
      const auto last_tile_mask = tiling_.locate(tile, offsets);
      const bool is_last = (last_tile_mask >> split_axis_) & 1;
      for (size_t i = 0; i < inputs_.size(); ++i) {
        const OperandAccess& input = inputs_[i];
        const BufferedTile needed_tile{a.input(i) + offsets[outputs_.size() + i] * input.item_size,
                                       is_last};
        values[i] = {input.is_direct ? needed_tile.source : buffer(input.buffer), input.is_scalar};
        if (input.is_direct || buffered[i] == needed_tile) continue;
        run_unary_kernel(input.copies[is_last], needed_tile.source, buffer(input.buffer));
        buffered[i] = needed_tile;
      }
      for (size_t i = 0; i < destinations_.size(); ++i) {
        const auto& [loop, operands] = program_.instructions[i];
        std::byte* out = destinations_[i].is_output ? output(destinations_[i].index)
                                                    : buffer(destinations_[i].index);
        loop({values[operands[0]], values[operands[1]], values[operands[2]]}, out, bytes_[is_last]);
        values[inputs_.size() + i] = {out, false};
      }
      for (size_t i = 0; i < outputs_.size(); ++i) {
        if (outputs_[i].is_direct) continue;
        run_unary_kernel(outputs_[i].copies[is_last], values[program_.results[i]].data, output(i));
      }
    }
  }

 private:
  // How the tile of an input or an output is accessed: in place if `is_direct`, or through a
  // buffer.
  struct OperandAccess {
    int64_t item_size;
    bool is_direct, is_scalar;
    // The copies to or from the buffer: one for a full tile, and one for the last tile along the
    // split axis.
    std::array<Kernel, 2> copies;
    int64_t buffer;
  };
  // The tile that an input's buffer holds. A broadcast input often needs the same tile again.
  struct BufferedTile {
    const std::byte* source;
    bool is_last;
    bool operator==(const BufferedTile&) const = default;
  };
  // The output or the buffer that an instruction writes.
  struct Destination {
    bool is_output;
    int64_t index;
  };

  // Plans the access to the next operand. Call it for each output and then each input, in order.
  OperandAccess plan_access(const std::vector<SharedAxis>& axes, DType dtype, bool is_input) const {
    Layout tile_layout{dtype, extents_, {}};
    for (const SharedAxis& axis : axes)
      tile_layout.strides.push_back(axis.strides[outputs_.size() + inputs_.size()]);
    OperandAccess access{item_size(dtype),
                         tile_layout == Layout::row_major(program_.type, extents_),
                         is_input && tile_layout == Layout{dtype, extents_, Dims(axes.size())}};
    access.is_direct &= !access.is_scalar;
    if (is_input && access.is_direct) return access;

    const Dims vector{kVectorBytes / item_size(program_.type)};
    for (const bool is_last : {false, true}) {
      tile_layout.shape = is_last ? last_extents_ : extents_;
      const Layout buffer =
          Layout::row_major(program_.type, access.is_scalar ? vector : tile_layout.shape);
      access.copies[is_last] =
          is_input ? make_copy_kernel(access.is_scalar ? Layout{dtype} : tile_layout, buffer, 1)
                   : make_copy_kernel(buffer, tile_layout, 1);
    }
    return access;
  }

  // Assigns a buffer to each value, and reuses the buffers of dead values. Returns the number of
  // buffers.
  int64_t assign_buffers() {
    int64_t count = 0;
    for (OperandAccess& input : inputs_) input.buffer = input.is_direct ? -1 : count++;

    const int64_t first = std::ssize(inputs_);
    const int64_t instructions = std::ssize(program_.instructions);
    Dims last_use(first + instructions, -1), free_buffers;
    for (int64_t i = 0; i < instructions; ++i) {
      for (const int64_t value : program_.instructions[i].operands) last_use[value] = i;
    }
    for (const int64_t value : program_.results) last_use[value] = instructions;

    for (int64_t i = 0; i < instructions; ++i) {
      for (const int64_t value : program_.instructions[i].operands) {
        if (value < first || last_use[value] != i) continue;
        free_buffers.push_back(destinations_[value - first].index);
        last_use[value] = -1;
      }
      const Dims& results = program_.results;
      const int64_t output = std::find(results.begin(), results.end(), first + i) - results.begin();
      if (output < std::ssize(results) && outputs_[output].is_direct) {
        destinations_.push_back({true, output});
        continue;
      }
      if (free_buffers.empty()) free_buffers.push_back(count++);
      destinations_.push_back({false, free_buffers.back()});
      free_buffers.pop_back();
    }
    return count;
  }

  ElementwiseProgram program_;
  Dims extents_;
  Tiling tiling_;
  Dims last_extents_;
  size_t split_axis_ = 0;
  std::array<int64_t, 2> bytes_;
  int64_t buffer_bytes_;
  std::vector<OperandAccess> outputs_, inputs_;
  std::vector<Destination> destinations_;
  Scratch::Slot<std::byte> buffers_;
  Scratch::Slot<int64_t> offsets_;
  Scratch::Slot<LoopOperand> values_;
  Scratch::Slot<BufferedTile> buffered_;
};

}  // namespace

Kernel program_kernel(const Signature& s, const ElementwiseProgram& program) {
  std::vector<Layout> operands = s.outputs;
  operands.insert(operands.end(), s.inputs.begin(), s.inputs.end());
  const std::vector<SharedAxis> axes = shared_axes(operands);

  bool is_direct = program.instructions.size() == 1 && axes.size() == 1;
  for (size_t i = 0; i < operands.size(); ++i) {
    const int64_t stride = axes[0].strides[i];
    is_direct &= operands[i].dtype == program.type && (stride == 0 || stride == 1);
  }
  if (is_direct) return direct_kernel(s, program, axes[0]);

  Kernel kernel;
  TileInterpreter planned(s, program, axes, kernel.scratch);
  const int64_t grain = planned.grain();
  kernel.run = [grain, interpreter = std::move(planned), threads = s.threads](const KernelArgs& a) {
    parallel_for(
        threads, interpreter.tile_count(), grain,
        [&](int64_t begin, int64_t end, int worker) { interpreter.run(a, begin, end, worker); });
  };
  return kernel;
}

}  // namespace tenon::TENON_ISA
