#include "plan/schedule.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <set>
#include <unordered_map>

#include "kernel/schema.h"
#include "plan/cache_key.h"
#include "plan/concat_placement.h"
#include "plan/empty_inputs.h"
#include "plan/graph_validation.h"
#include "plan/views.h"

namespace tenon {
namespace {

using Region = Schedule::Buffer::Region;

// The equivalence class of the copies that the scheduler adds. No node has it.
constexpr size_t kCopyClass = SIZE_MAX;

// Where a value is stored. `layout` points to memory that lasts as long as the scheduler.
struct ValueLocation {
  size_t buffer;
  int64_t offset;
  const Layout* layout;
};

// Whether two elements may have the same address, as they do after `expand`.
bool overlaps_itself(const Layout& layout) {
  const Dims order = layout.order();
  int64_t extent = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const int64_t size = layout.shape[*axis], step = std::abs(layout.strides[*axis]);
    if (size > 1 && step < extent) return layout.numel() > 0;
    extent += (size - 1) * step;
  }
  return false;
}

bool has_same_dtype_and_shape(const Layout& a, const Layout& b) {
  return a.dtype == b.dtype && a.shape == b.shape;
}

// Builds `schedule` in its constructor: first the nodes, then the outputs, then the input updates.
class Scheduler {
 public:
  Scheduler(const FoldedGraph& folded, const SizeEnvironment& sizes,
            std::span<const Layout* const> inputs, PlanOptions options,
            LoweredNodeCache& lowered_nodes)
      : graph_(folded.graph),
        sizes_(sizes),
        inputs_(inputs),
        options_(options),
        lowered_nodes_(lowered_nodes),
        placements_(place_concatenations(graph_, sizes)),
        locations_(graph_.values.size()),
        last_uses_(graph_.values.size()),
        is_input_updated_(inputs.size()) {
    for (size_t node_index = 0; node_index < graph_.nodes.size(); ++node_index) {
      for (const size_t value : graph_.nodes[node_index].inputs) last_uses_[value] = node_index;
      for (const size_t value : graph_.nodes[node_index].outputs) last_uses_[value] = node_index;
    }
    // Outputs and updates stay live past the last node.
    for (const NamedValue& output : graph_.outputs) last_uses_[output.value] = SIZE_MAX;
    for (const InputUpdate& update : graph_.updates) {
      last_uses_[update.value] = SIZE_MAX;
      mark_updated(update.input);
    }
    // The buffer of input i has the index i.
    for (size_t i = 0; i < inputs.size(); ++i) {
      define(graph_.inputs[i].value, add_buffer({Region::input, i}, *inputs[i]));
    }
    if (options.cache_capacity > 0) {
      for (const Extension& extension : folded.extensions) extend_in_place(extension);
    }
    for (const auto& [value, constant] : folded.constants) {
      define(value, add_buffer({Region::constant, value}, constant.layout));
    }
    for (size_t node_index = 0; node_index < graph_.nodes.size(); ++node_index)
      add_node(graph_.nodes[node_index], node_index);
    for (const NamedValue& output : graph_.outputs) add_output(output.value);
    add_updates();
  }

  Schedule schedule;

 private:
  void mark_updated(size_t input) {
    if (overlaps_itself(*inputs_[input])) {
      throw Error(Error::Kind::shape, "the input '" + graph_.inputs[input].name +
                                          "' is updated, but several of its elements share one "
                                          "address, as after expand(). Use a clone() of it.");
    }
    is_input_updated_[input] = true;
  }

  // Places an output in the memory of the input that it extends.
  void extend_in_place(const Extension& extension) {
    const auto [output, input, axis] = extension;
    const size_t value = graph_.outputs[output].value;
    const Layout& past = *inputs_[input];
    const Dims full_shape = with_size(past.shape, axis, options_.cache_capacity);
    Layout layout = sizes_.layout(graph_.values[value]);
    layout.strides = Layout::row_major(past.dtype, full_shape).strides;
    if (layout.shape[axis] > options_.cache_capacity ||
        past !=
            Layout{layout.dtype, with_size(layout.shape, axis, past.shape[axis]), layout.strides}) {
      throw Error(Error::Kind::shape, "the input '" + graph_.inputs[input].name +
                                          "' has no room for " + tensors_text({layout}) +
                                          ". Give it a larger capacity.");
    }
    std::erase_if(placements_, [&](const auto& entry) { return entry.second.root == value; });
    placements_[value] = {value, 0, std::move(layout)};
    root_buffers_[value] = input;
  }

  // Stores a layout, so that a `ValueLocation` may point to it.
  const Layout& store_layout(Layout layout) { return layouts_.emplace_back(std::move(layout)); }

  ValueLocation add_buffer(Schedule::Buffer buffer, const Layout& layout) {
    schedule.buffers.push_back(buffer);
    needed_until_.push_back(0);
    return {schedule.buffers.size() - 1, 0, &layout};
  }

  ValueLocation add_temporary(const Layout& layout) {
    return add_buffer({Region::arena, 0, layout.bytes()}, layout);
  }

  void define(size_t value, ValueLocation location) {
    needed_until_[location.buffer] = std::max(needed_until_[location.buffer], last_uses_[value]);
    locations_[value] = location;
  }

  // Returns the memory for a node's output: a slice of a concatenation, or else a new buffer.
  ValueLocation add_result(size_t value, const Layout& layout) {
    const auto found = placements_.find(value);
    if (found == placements_.end()) return add_temporary(layout);
    const auto& [root, offset, slice] = found->second;
    if (!root_buffers_.contains(root)) {
      root_buffers_[root] = add_temporary(placements_.at(root).layout).buffer;
      needed_until_.back() = last_uses_[root];
    }
    return {root_buffers_[root], offset, &slice};
  }

  LoweredNode::LoweredKernel lower_copy(const Layout& from, const Layout& to) const {
    return {{"copy", {from}, {to}, {}, options_.threads}, {0}, {0}};
  }

  ValueLocation copy(const ValueLocation& from, ValueLocation to) {
    if (to.layout->numel() == 0) return to;
    key_.clear();
    append_key(key_, kCopyClass);
    append_key(key_, *from.layout);
    append_key(key_, *to.layout);
    LoweredNode& lowered = lowered_nodes_.get(
        key_, [&] { return LoweredNode{.kernels = {lower_copy(*from.layout, *to.layout)}}; });
    schedule.calls.push_back(
        {&lowered.kernels[0], {{from.buffer, from.offset}, {to.buffer, to.offset}}});
    return to;
  }

  // Whether `x` covers a whole arena buffer, which can then be reused for another value.
  bool fills_temporary(const ValueLocation& x) const {
    const Schedule::Buffer& buffer = schedule.buffers[x.buffer];
    return buffer.region == Region::arena && x.layout->is_dense() &&
           x.layout->bytes() == buffer.bytes;
  }

  bool is_whole_input(const ValueLocation& x) const {
    return x.buffer < inputs_.size() && x.offset == 0 && *x.layout == *inputs_[x.buffer];
  }

  void add_node(const Node& node, size_t node_index) {
    node_inputs_.clear();
    node_outputs_.clear();
    for (const size_t value : node.inputs) node_inputs_.push_back(locations_[value]);
    if (!node.overwrites.empty()) take_over_inputs(node, node_index);
    LoweredNode& lowered = get_lowered(node);
    if (lowered.view_offset) {
      const auto [buffer, offset, layout] = node_inputs_[0];
      node_outputs_.push_back({buffer, offset + *lowered.view_offset, &lowered.outputs[0]});
    } else {
      for (size_t i = node_outputs_.size(); i < node.outputs.size(); ++i)
        node_outputs_.push_back(add_result(node.outputs[i], lowered.outputs[i]));
      if (node.op == "concat" && placements_.contains(node.outputs[0])) {
        complete_concatenation(node);
      } else {
        add_calls(lowered.kernels);
      }
    }
    for (size_t i = 0; i < node_outputs_.size(); ++i) define(node.outputs[i], node_outputs_[i]);
  }

  void add_calls(std::vector<LoweredNode::LoweredKernel>& kernels) {
    for (LoweredNode::LoweredKernel& kernel : kernels) {
      auto& operands = schedule.calls.emplace_back(&kernel).operands;
      operands.reserve(kernel.inputs.size() + kernel.outputs.size());
      for (const size_t i : kernel.inputs)
        operands.emplace_back(node_inputs_[i].buffer, node_inputs_[i].offset);
      for (const size_t i : kernel.outputs)
        operands.emplace_back(node_outputs_[i].buffer, node_outputs_[i].offset);
    }
  }

  // Copies the inputs that are not yet in their slices of the result.
  void complete_concatenation(const Node& node) {
    const int64_t dim = sizes_(std::get<SymInt>(node.attributes.at("dim")));
    int64_t start = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueLocation& x = node_inputs_[i];
      auto [root, offset, slice] =
          slice_of(placements_.at(node.outputs[0]), dim, start, x.layout->shape[dim]);
      start += x.layout->shape[dim];
      const size_t buffer = node_outputs_[0].buffer;
      if (x.buffer == buffer && x.offset == offset && *x.layout == slice) continue;
      if (!copied_inputs_.emplace(node.inputs[i], buffer, offset).second) continue;
      copy(x, {buffer, offset, &store_layout(std::move(slice))});
    }
  }

  // Nodes share a LoweredNode if they have the same class, dynamic sizes and operand layouts.
  LoweredNode& get_lowered(const Node& node) {
    key_.clear();
    append_key(key_, node.equivalence_class);
    for (const SymInt size : node.dynamic_sizes) append_key(key_, sizes_(size));
    append_key(key_, node_inputs_.size());
    for (const ValueLocation& x : node_inputs_) append_key(key_, *x.layout);
    for (const size_t value : node.outputs) {
      const auto found = placements_.find(value);
      append_key(key_, found != placements_.end());
      if (found != placements_.end()) append_key(key_, found->second.layout);
    }
    return lowered_nodes_.get(key_, [&] { return lower(node); });
  }

  LoweredNode lower(const Node& node) const {
    Signature s = checked_signature(node);
    if (is_view(s.op)) return lower_view(s);
    s.in_place = !node.overwrites.empty();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (s.in_place) s.outputs[i] = s.inputs[node.overwrites[i]];
      const auto found = placements_.find(node.outputs[i]);
      if (found != placements_.end()) s.outputs[i] = found->second.layout;
    }
    LoweredNode lowered{.outputs = s.outputs};
    for (auto& [signature, inputs, outputs] : lower_empty_inputs(std::move(s))) {
      // An in-place write of an empty source lowers to a copy of the destination onto itself.
      if (!node.overwrites.empty() && signature.op != node.op) continue;
      lowered.kernels.push_back({std::move(signature), std::move(inputs), std::move(outputs)});
    }
    return lowered;
  }

  LoweredNode lower_view(const Signature& s) const {
    if (auto view = view_of(s)) return {{std::move(view->layout)}, view->offset};
    // This is a reshape that strides cannot express, so it copies.
    const Layout& x = s.inputs[0];
    return {.outputs = {Layout::row_major(x.dtype, s.outputs[0].shape)},
            .kernels = {lower_copy(x, Layout::row_major(x.dtype, x.shape))}};
  }

  Signature checked_signature(const Node& node) const {
    Signature signature = sizes_.signature(graph_, node, options_.threads);
    signature.inputs.reserve(node_inputs_.size());
    for (const ValueLocation& x : node_inputs_) signature.inputs.push_back(*x.layout);
    if (!is_view(node.op)) check_dense_sizes(signature);
    check_node(signature, sizes_);
    signature.has_packed_weight = node.has_packed_weight;
    signature.last_dynamic_axis = node.last_dynamic_axis;
    return signature;
  }

  // A broadcast input takes no memory, so a small model file could request an unbounded amount of
  // work. Each tensor must therefore fit in memory as if it were dense, unless the op exists to
  // avoid storing it, as attention does with its mask.
  void check_dense_sizes(const Signature& s) const {
    for (const Layout& y : s.outputs) check_memory(y.bytes(), sizes_);
    const OpSchema* schema = find_schema(s.op);
    if (schema && schema->streams_inputs) return;
    for (const Layout& x : s.inputs) check_memory(x.bytes(), sizes_);
  }

  // Gives each output of a node that overwrites inputs the memory of its input, or of a copy if
  // that input is still needed or may not be written.
  void take_over_inputs(const Node& node, size_t node_index) {
    std::map<size_t, int> readers;
    for (const ValueLocation& x : node_inputs_) ++readers[x.buffer];
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      ValueLocation& x = node_inputs_[node.overwrites[i]];
      Layout output = sizes_.layout(graph_.values[node.outputs[i]]);
      if (!has_same_dtype_and_shape(*x.layout, output)) {
        throw sizes_.inconsistency_error(node.op + ": expected the overwritten input to be " +
                                         tensors_text({output}) + " like its output, got " +
                                         tensors_text({*x.layout}));
      }
      const bool is_writable = is_whole_input(x)
                                   ? is_input_updated_[x.buffer] && !options_.inputs_alias
                                   : x.offset == 0 && fills_temporary(x);
      if (!is_writable || needed_until_[x.buffer] > node_index || readers[x.buffer] > 1) {
        x = copy(x, add_temporary(store_layout(std::move(output))));
      }
      node_outputs_.push_back(x);
    }
  }

  // Makes the value's buffer the output if it can, and otherwise copies the value.
  void add_output(size_t value) {
    const ValueLocation& x = locations_[value];
    Dims order = graph_.values[value].order;
    if (options_.row_major) std::iota(order.begin(), order.end(), 0);
    if (x.buffer < inputs_.size() && root_buffers_.contains(value)) {
      // It extends an input in place.
      schedule.outputs.push_back(*x.layout);
      schedule.output_orders.push_back(std::move(order));
      return;
    }
    const Layout& layout = store_layout(Layout::dense(x.layout->dtype, x.layout->shape, order));
    const Schedule::Buffer buffer{Region::output, schedule.outputs.size(), layout.bytes()};
    if (*x.layout == layout && fills_temporary(x)) {
      schedule.buffers[x.buffer] = buffer;
    } else {
      copy(x, add_buffer(buffer, layout));
    }
    schedule.outputs.push_back(layout);
    schedule.output_orders.push_back(std::move(order));
  }

  // Writes the updates after everything else. If a new value is stored in an input that another
  // update could overwrite, it is first copied to a temporary.
  void add_updates() {
    std::vector<std::pair<ValueLocation, size_t>> writes;
    for (const auto& [input, value] : graph_.updates) {
      ValueLocation x = locations_[value];
      if (!has_same_dtype_and_shape(*x.layout, *inputs_[input])) {
        throw sizes_.inconsistency_error("the input '" + graph_.inputs[input].name + "' is " +
                                         tensors_text({*inputs_[input]}) +
                                         ", but is updated with " + tensors_text({*x.layout}));
      }
      if (x.buffer == input && is_whole_input(x)) continue;
      if (x.buffer < inputs_.size() && (is_input_updated_[x.buffer] || options_.inputs_alias)) {
        x = copy(x, add_temporary(store_layout(sizes_.layout(graph_.values[value]))));
      }
      writes.emplace_back(x, input);
    }
    for (const auto& [x, input] : writes) copy(x, {input, 0, inputs_[input]});
  }

  const Graph& graph_;
  const SizeEnvironment& sizes_;
  const std::span<const Layout* const> inputs_;
  const PlanOptions options_;
  LoweredNodeCache& lowered_nodes_;
  Placements placements_;
  // The buffer of each `Placement::root` that is in use.
  std::unordered_map<size_t, size_t> root_buffers_;
  // Each value that a concatenation has copied, with the buffer and the offset of that copy.
  std::set<std::tuple<size_t, size_t, int64_t>> copied_inputs_;
  // By value index: where the value is, and the index of the last node that reads it.
  std::vector<ValueLocation> locations_;
  std::vector<size_t> last_uses_;
  // By buffer index: the last node that reads any of the values defined in the buffer so far.
  std::vector<size_t> needed_until_;
  // By input index: whether the graph updates that input.
  std::vector<bool> is_input_updated_;
  std::deque<Layout> layouts_;
  // Temporaries for the current node, kept to avoid allocations.
  std::string key_;
  std::vector<ValueLocation> node_inputs_, node_outputs_;
};

}  // namespace

Schedule make_schedule(const FoldedGraph& graph, const SizeEnvironment& sizes,
                       std::span<const Layout* const> inputs, PlanOptions options,
                       LoweredNodeCache& lowered_nodes) {
  return std::move(Scheduler(graph, sizes, inputs, options, lowered_nodes).schedule);
}

}  // namespace tenon
