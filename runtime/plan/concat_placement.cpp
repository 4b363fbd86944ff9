// The concatenations are visited from last to first, so that an inner one already has its offset in
// an outer one. Each input may then be stored in its slice of the output. A dense slice suits any
// kernel. A strided slice, such as some channels of channels-last images, is used only if the
// value's producer and all of its readers are registered as supporting it.
#include "plan/concat_placement.h"

#include <algorithm>

#include "kernel/registry.h"
#include "kernel/schema.h"

namespace tenon {
namespace {

// A kernel cannot fill its vectors from a slice whose contiguous runs are shorter than this.
constexpr int64_t kMinRunBytes = 64;

class ConcatPlacer {
 public:
  ConcatPlacer(const Graph& graph, const SizeEnvironment& sizes)
      : graph_(graph),
        sizes_(sizes),
        producers_(graph.values.size()),
        needs_dense_(graph.values.size()),
        needs_own_buffer_(graph.values.size()) {
    for (const NamedValue& output : graph.outputs) needs_own_buffer_[output.value] = true;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) note_needs(*node);
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (node->op == "concat" && node->outputs.size() == 1) place(*node);
    }
  }

  Placements placements;

 private:
  // Records what a node requires of its inputs. The nodes after it have been seen.
  void note_needs(const Node& node) {
    for (const size_t value : node.outputs) producers_[value] = &node;
    for (const size_t index : node.overwrites) needs_own_buffer_[node.inputs[index]] = true;
    // What reads a slice of a value gets a strided tensor in any case.
    if (node.op == "slice" || native_.slice_readers.contains(node.op)) return;
    for (const size_t value : node.inputs) needs_dense_[value] = true;
  }

  std::optional<int64_t> integer(const Node& node, const std::string& name) const {
    const auto found = node.attributes.find(name);
    const auto* size = found == node.attributes.end() ? nullptr : get_if<SymInt>(&found->second);
    return size ? std::optional(sizes_(*size)) : std::nullopt;
  }

  int64_t size_along(size_t value, int64_t dim) const {
    return sizes_(graph_.values[value].shape[dim]);
  }

  void place(const Node& concat) {
    const size_t result = concat.outputs[0];
    const int64_t dim = integer(concat, "dim").value_or(-1);
    const auto has_dim = [&](size_t value) {
      return dim >= 0 && dim < std::ssize(graph_.values[value].shape);
    };
    if (!has_dim(result) || !std::ranges::all_of(concat.inputs, has_dim)) return;
    if (!placements.contains(result) && place_over_inputs(concat, dim)) return;

    const auto outer = placements.find(result);
    const Placement whole = outer != placements.end() ? outer->second : whole_of(result);
    bool holds_input = false;
    int64_t start = 0;
    for (size_t i = 0; i < concat.inputs.size(); ++i) {
      const size_t value = split_source(std::span(concat.inputs).subspan(i), dim);
      holds_input |= try_place(value, slice_of(whole, dim, start, size_along(value, dim)), dim);
      const int64_t size = size_along(concat.inputs[i], dim);
      slices_.emplace(concat.inputs[i], slice_of(whole, dim, start, size));
      start += size;
    }
    if (holds_input) placements.emplace(result, whole);
  }

  // If a later concatenation has all the inputs side by side, as in a DenseNet, the result is the
  // slice that spans them.
  bool place_over_inputs(const Node& concat, int64_t dim) {
    if (concat.inputs.empty() || !slices_.contains(concat.inputs[0])) return false;
    const Placement& first = slices_.at(concat.inputs[0]);
    if (dim >= first.layout.rank()) return false;
    int64_t start = 0;
    for (const size_t value : concat.inputs) {
      const auto found = slices_.find(value);
      const int64_t size = size_along(value, dim);
      if (found == slices_.end() || found->second != slice_of(first, dim, start, size))
        return false;
      start += size;
    }
    if (!try_place(concat.outputs[0], slice_of(first, dim, 0, start), dim)) return false;
    placements.emplace(first.root, whole_of(first.root));
    return true;
  }

  Placement whole_of(size_t root) const { return {root, 0, sizes_.layout(graph_.values[root])}; }

  // If `inputs` begin with all the parts of one split along `dim`, in order, returns the value that
  // was split. Otherwise returns the first input.
  size_t split_source(std::span<const size_t> inputs, int64_t dim) const {
    std::optional<size_t> source;
    int64_t end = 0;
    for (const size_t value : inputs) {
      const Node* slice = producers_[value];
      if (!slice || slice->op != "slice" || slice->inputs.size() != 1) break;
      if (!source) source = slice->inputs[0];
      if (slice->inputs[0] != source || dim >= std::ssize(graph_.values[*source].shape)) break;
      if (integer(*slice, "dim") != dim || integer(*slice, "step") != 1) break;
      if (integer(*slice, "start") != end) break;
      end += size_along(value, dim);
      if (end == size_along(*source, dim)) return *source;
    }
    return inputs[0];
  }

  bool try_place(size_t value, Placement slice, int64_t dim) {
    const Node* producer = producers_[value];
    const OpSchema* schema = producer ? find_schema(producer->op) : nullptr;
    if (!schema || schema->is_view || !producer->overwrites.empty()) return false;
    if (needs_own_buffer_[value] || placements.contains(value)) return false;
    Layout own = sizes_.layout(graph_.values[value]);
    if (own.numel() == 0) return false;
    if (own == slice.layout) {
      // The kernel keeps its signature, even in the strides of axes of size 1.
      if (producer->op != "concat") slice.layout = std::move(own);
    } else if (needs_dense_[value] || !native_.slice_writers.contains(producer->op) ||
               !is_efficient(slice, own, dim)) {
      return false;
    }
    placements.emplace(value, std::move(slice));
    return true;
  }

  // Whether a strided slice has the memory order of `own`, and long contiguous runs.
  bool is_efficient(const Placement& slice, const Layout& own, int64_t dim) const {
    const Layout& x = slice.layout;
    return Layout::dense(x.dtype, x.shape, graph_.values[slice.root].order) == own &&
           x.shape[dim] * x.strides[dim] * item_size(x.dtype) >= kMinRunBytes;
  }

  const Graph& graph_;
  const SizeEnvironment& sizes_;
  const Registry& native_ = Registry::of(Backend::native);
  // By value index. An input or a constant has no producer.
  std::vector<const Node*> producers_;
  std::vector<bool> needs_dense_, needs_own_buffer_;
  // The slice of each value in the last concatenation that reads it, even if it is copied there.
  Placements slices_;
};

}  // namespace

Placements place_concatenations(const Graph& graph, const SizeEnvironment& sizes) {
  if (std::ranges::find(graph.nodes, "concat", &Node::op) == graph.nodes.end()) return {};
  return std::move(ConcatPlacer(graph, sizes).placements);
}

Placement slice_of(Placement whole, int64_t dim, int64_t start, int64_t size) {
  whole.offset += start * whole.layout.strides[dim] * item_size(whole.layout.dtype);
  whole.layout.shape[dim] = size;
  return whole;
}

}  // namespace tenon
