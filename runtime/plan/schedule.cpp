#include "plan/schedule.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <unordered_map>

#include "kernel/schema.h"
#include "plan/checks.h"
#include "plan/empties.h"
#include "plan/keys.h"
#include "plan/views.h"

namespace tenon {
namespace {

using Home = Schedule::Buffer::Home;

// Where a value lies. Its layout outlives the scheduler's work.
struct Location {
  size_t buffer;
  int64_t offset;
  const Layout* layout;
};

// All that follows from a node's kind and its operands' layouts, once they have been checked.
struct Recipe {
  // A kernel: its place among the signatures, and those of its operands among the node's.
  struct Piece {
    size_t signature;
    std::vector<size_t> inputs, outputs;
  };

  std::vector<Layout> outputs;
  // Set for a view, which has no pieces.
  std::optional<int64_t> offset;
  std::vector<Piece> pieces;
};

// Whether two elements may share an address.
bool overlaps_itself(const Layout& layout) {
  const Dims order = layout.order();
  int64_t reach = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const int64_t size = layout.shape[*axis], step = std::abs(layout.strides[*axis]);
    if (size > 1 && step < reach) return layout.numel() > 0;
    reach += (size - 1) * step;
  }
  return false;
}

bool is_alike(const Layout& a, const Layout& b) { return a.dtype == b.dtype && a.shape == b.shape; }

class Scheduler {
 public:
  Scheduler(const FoldedGraph& folded, const Sizes& sizes, std::span<const Layout* const> inputs,
            PlanOptions options)
      : graph_(folded.graph),
        sizes_(sizes),
        inputs_(inputs),
        options_(options),
        locations_(graph_.values.size()),
        last_uses_(graph_.values.size()),
        is_updated_(inputs.size()) {
    for (size_t time = 0; time < graph_.nodes.size(); ++time) {
      for (const size_t value : graph_.nodes[time].inputs) last_uses_[value] = time;
    }
    for (const Named& output : graph_.outputs) last_uses_[output.value] = SIZE_MAX;
    for (const Update& update : graph_.updates) {
      last_uses_[update.value] = SIZE_MAX;
      allow_writes(update.input);
    }
    // An input's buffer has the input's own number.
    for (size_t i = 0; i < inputs.size(); ++i) {
      define(graph_.inputs[i].value, add_buffer({Home::input, i}, *inputs[i]));
    }
    for (const auto& [value, constant] : folded.constants) {
      define(value, add_buffer({Home::constant, value}, constant.layout));
    }
    for (size_t time = 0; time < graph_.nodes.size(); ++time) add_node(graph_.nodes[time], time);
    for (const Named& output : graph_.outputs) add_output(output.value);
    add_updates();
  }

  Schedule schedule;

 private:
  void allow_writes(size_t input) {
    if (overlaps_itself(*inputs_[input])) {
      throw Error(Error::Kind::shape, "the input '" + graph_.inputs[input].name +
                                          "' is updated, but several of its elements share one "
                                          "address, as after expand(). Use a clone() of it.");
    }
    is_updated_[input] = true;
  }

  const Layout& kept(Layout layout) { return layouts_.emplace_back(std::move(layout)); }

  Location add_buffer(Schedule::Buffer buffer, const Layout& layout) {
    schedule.buffers.push_back(buffer);
    needed_until_.push_back(0);
    return {schedule.buffers.size() - 1, 0, &layout};
  }

  Location temporary(const Layout& layout) {
    return add_buffer({Home::arena, 0, layout.bytes()}, layout);
  }

  void define(size_t value, Location location) {
    needed_until_[location.buffer] = std::max(needed_until_[location.buffer], last_uses_[value]);
    locations_[value] = location;
  }

  size_t add_signature(Signature signature) {
    schedule.signatures.push_back(std::move(signature));
    return schedule.signatures.size() - 1;
  }

  size_t add_copy_signature(const Layout& from, const Layout& to) {
    return add_signature({"copy", {from}, {to}, {}, options_.threads});
  }

  Location copy(const Location& from, Location to) {
    if (to.layout->numel() > 0) {
      schedule.calls.push_back({add_copy_signature(*from.layout, *to.layout),
                                {{from.buffer, from.offset}, {to.buffer, to.offset}}});
    }
    return to;
  }

  bool fills_temporary(const Location& x) const {
    const Schedule::Buffer& buffer = schedule.buffers[x.buffer];
    return buffer.home == Home::arena && x.layout->is_dense() && x.layout->bytes() == buffer.bytes;
  }

  bool is_whole_input(const Location& x) const {
    return x.buffer < inputs_.size() && x.offset == 0 && *x.layout == *inputs_[x.buffer];
  }

  void add_node(const Node& node, size_t time) {
    operands_.clear();
    results_.clear();
    for (const size_t value : node.inputs) operands_.push_back(locations_[value]);
    if (!node.overwrites.empty()) {
      add_calls(take_over(node, time));
    } else if (const Recipe& recipe = recipe_for(node); recipe.offset) {
      const auto [buffer, offset, layout] = operands_[0];
      results_.push_back({buffer, offset + *recipe.offset, &recipe.outputs[0]});
    } else {
      for (const Layout& layout : recipe.outputs) results_.push_back(temporary(layout));
      add_calls(recipe.pieces);
    }
    for (size_t i = 0; i < results_.size(); ++i) define(node.outputs[i], results_[i]);
  }

  void add_calls(const std::vector<Recipe::Piece>& pieces) {
    for (const auto& [signature, inputs, outputs] : pieces) {
      auto& operands = schedule.calls.emplace_back(signature).operands;
      operands.reserve(inputs.size() + outputs.size());
      for (const size_t i : inputs) operands.emplace_back(operands_[i].buffer, operands_[i].offset);
      for (const size_t i : outputs) operands.emplace_back(results_[i].buffer, 0);
    }
  }

  const Recipe& recipe_for(const Node& node) {
    key_.clear();
    append_key(key_, node.kind);
    for (const Location& x : operands_) append_key(key_, *x.layout);
    const auto [entry, is_new] = recipes_.try_emplace(key_);
    if (is_new) entry->second = make_recipe(checked_signature(node));
    return entry->second;
  }

  Recipe make_recipe(Signature s) {
    if (!is_view(s.op)) return {.outputs = s.outputs, .pieces = pieces_of(std::move(s))};
    if (const auto view = view_of(s)) return {{view->layout}, view->offset};
    const Layout &x = s.inputs[0], flat = Layout::row_major(x.dtype, x.shape);
    return {.outputs = {Layout::row_major(x.dtype, s.outputs[0].shape)},
            .pieces = {{add_copy_signature(x, flat), {0}, {0}}}};
  }

  std::vector<Recipe::Piece> pieces_of(Signature whole) {
    // In place, what is left of a write of nothing is a copy of its operand to itself.
    const std::string only = whole.in_place ? whole.op : "";
    std::vector<Recipe::Piece> pieces;
    for (auto& [signature, inputs, outputs] : without_empties(std::move(whole))) {
      if (!only.empty() && signature.op != only) continue;
      pieces.push_back(
          {add_signature(std::move(signature)), std::move(inputs), std::move(outputs)});
    }
    return pieces;
  }

  Signature checked_signature(const Node& node) const {
    Signature signature = sizes_.signature(graph_, node, options_.threads);
    signature.inputs.reserve(operands_.size());
    for (const Location& x : operands_) signature.inputs.push_back(*x.layout);
    if (!is_view(node.op)) check_work(signature);
    check_node(signature, sizes_);
    return signature;
  }

  // A broadcast operand takes no memory, and so could take any time. Attention exists to avoid
  // storing anything of its mask's size.
  void check_work(const Signature& s) const {
    for (const Layout& y : s.outputs) check_memory(y.bytes(), sizes_);
    const OpSchema* schema = find_schema(s.op);
    if (schema && schema->streams_inputs) return;
    for (const Layout& x : s.inputs) check_memory(x.bytes(), sizes_);
  }

  // Puts each output where the operand that it overwrites is, or where a copy of that is.
  std::vector<Recipe::Piece> take_over(const Node& node, size_t time) {
    Signature signature = checked_signature(node);
    std::map<size_t, int> readers;
    for (const Location& x : operands_) ++readers[x.buffer];
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const size_t place = node.overwrites[i];
      Location& x = operands_[place];
      if (!is_alike(*x.layout, signature.outputs[i])) {
        throw sizes_.misfit(node.op + " overwrites an operand of another dtype or shape");
      }
      const bool is_writable = is_whole_input(x) ? is_updated_[x.buffer] && !options_.inputs_overlap
                                                 : x.offset == 0 && fills_temporary(x);
      if (!is_writable || needed_until_[x.buffer] > time || readers[x.buffer] > 1) {
        x = copy(x, temporary(kept(signature.outputs[i])));
      }
      signature.inputs[place] = signature.outputs[i] = *x.layout;
      results_.push_back(x);
    }
    signature.in_place = true;
    return pieces_of(std::move(signature));
  }

  void add_output(size_t value) {
    const Location& x = locations_[value];
    Dims order = graph_.values[value].order;
    if (options_.row_major) std::iota(order.begin(), order.end(), 0);
    const Layout& layout = kept(Layout::dense(x.layout->dtype, x.layout->shape, order));
    const Schedule::Buffer buffer{Home::output, schedule.outputs.size(), layout.bytes()};
    if (*x.layout == layout && fills_temporary(x)) {
      schedule.buffers[x.buffer] = buffer;
    } else {
      copy(x, add_buffer(buffer, layout));
    }
    schedule.outputs.push_back(layout);
    schedule.output_orders.push_back(std::move(order));
  }

  // A value that another update could overwrite is first set aside.
  void add_updates() {
    std::vector<std::pair<Location, size_t>> writes;
    for (const auto& [input, value] : graph_.updates) {
      Location x = locations_[value];
      if (!is_alike(*x.layout, *inputs_[input])) {
        throw sizes_.misfit("the input '" + graph_.inputs[input].name +
                            "' is updated with a value of another dtype or shape");
      }
      if (x.buffer == input && is_whole_input(x)) continue;
      if (x.buffer < inputs_.size() && (is_updated_[x.buffer] || options_.inputs_overlap)) {
        x = copy(x, temporary(kept(sizes_.layout(graph_.values[value]))));
      }
      writes.emplace_back(x, input);
    }
    for (const auto& [x, input] : writes) copy(x, {input, 0, inputs_[input]});
  }

  const Graph& graph_;
  const Sizes& sizes_;
  const std::span<const Layout* const> inputs_;
  const PlanOptions options_;
  // By value.
  std::vector<Location> locations_;
  std::vector<size_t> last_uses_;
  // By buffer: the last node that reads any of the values so far defined in it.
  std::vector<size_t> needed_until_;
  std::vector<bool> is_updated_;
  std::deque<Layout> layouts_;
  std::unordered_map<std::string, Recipe> recipes_;
  // Of the current node.
  std::string key_;
  std::vector<Location> operands_, results_;
};

}  // namespace

Schedule make_schedule(const FoldedGraph& graph, const Sizes& sizes,
                       std::span<const Layout* const> inputs, PlanOptions options) {
  return std::move(Scheduler(graph, sizes, inputs, options).schedule);
}

}  // namespace tenon
