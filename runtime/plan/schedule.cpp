#include "plan/schedule.h"

#include <algorithm>
#include <numeric>

#include "plan/checks.h"
#include "plan/empties.h"
#include "plan/views.h"

namespace tenon {
namespace {

using Home = Schedule::Buffer::Home;
using Location = Schedule::Location;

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

  Location add_buffer(Schedule::Buffer buffer, const Layout& layout) {
    schedule.buffers.push_back(buffer);
    needed_until_.push_back(0);
    return {schedule.buffers.size() - 1, 0, layout};
  }

  Location temporary(const Layout& layout) {
    return add_buffer({Home::arena, 0, layout.bytes()}, layout);
  }

  void define(size_t value, Location location) {
    needed_until_[location.buffer] = std::max(needed_until_[location.buffer], last_uses_[value]);
    locations_[value] = std::move(location);
  }

  Location copy(const Location& from, Location to) {
    if (to.layout.numel() > 0) {
      schedule.calls.push_back({{"copy", {from.layout}, {to.layout}, {}, options_.threads},
                                {{from.buffer, from.offset}, {to.buffer, to.offset}}});
    }
    return to;
  }

  bool fills_temporary(const Location& x) const {
    const Schedule::Buffer& buffer = schedule.buffers[x.buffer];
    return buffer.home == Home::arena && x.layout.is_dense() && x.layout.bytes() == buffer.bytes;
  }

  bool is_whole_input(const Location& x) const {
    return x.buffer < inputs_.size() && x.offset == 0 && x.layout == *inputs_[x.buffer];
  }

  void add_node(const Node& node, size_t time) {
    Signature signature = sizes_.signature(graph_, node, options_.threads);
    std::vector<Location> inputs, outputs;
    for (const size_t value : node.inputs) {
      inputs.push_back(locations_[value]);
      signature.inputs.push_back(inputs.back().layout);
    }
    if (!is_view(node.op)) check_work(signature);
    check_node(signature, sizes_);
    if (is_view(node.op)) return define(node.outputs[0], view(signature, inputs[0]));

    if (node.overwrites.empty()) {
      for (const Layout& layout : signature.outputs) outputs.push_back(temporary(layout));
    } else {
      outputs = take_over(node, time, signature, inputs);
    }
    for (Part& part : without_empties(std::move(signature))) {
      // In place, what is left of a write of nothing is a copy of its operand to itself.
      if (!node.overwrites.empty() && part.signature.op != node.op) continue;
      Schedule::Call& call = schedule.calls.emplace_back(std::move(part.signature));
      for (const size_t i : part.inputs)
        call.operands.emplace_back(inputs[i].buffer, inputs[i].offset);
      for (const size_t i : part.outputs) call.operands.emplace_back(outputs[i].buffer, 0);
    }
    for (size_t i = 0; i < outputs.size(); ++i) define(node.outputs[i], outputs[i]);
  }

  // A broadcast operand takes no memory, and so could take any time. Attention exists to avoid
  // storing anything of its mask's size.
  void check_work(const Signature& s) const {
    for (const Layout& y : s.outputs) check_memory(y.bytes(), sizes_);
    if (s.op == "attention") return;
    for (const Layout& x : s.inputs) check_memory(x.bytes(), sizes_);
  }

  Location view(const Signature& signature, const Location& x) {
    if (const auto view = view_of(signature)) {
      return {x.buffer, x.offset + view->offset, view->layout};
    }
    Location flat = copy(x, temporary(Layout::row_major(x.layout.dtype, x.layout.shape)));
    flat.layout = Layout::row_major(x.layout.dtype, signature.outputs[0].shape);
    return flat;
  }

  // Puts each output where the operand that it overwrites is, or where a copy of that is.
  std::vector<Location> take_over(const Node& node, size_t time, Signature& signature,
                                  std::vector<Location>& inputs) {
    std::map<size_t, int> readers;
    for (const Location& x : inputs) ++readers[x.buffer];
    std::vector<Location> outputs;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const size_t place = node.overwrites[i];
      Location& x = inputs[place];
      if (!is_alike(x.layout, signature.outputs[i])) {
        throw sizes_.misfit(node.op + " overwrites an operand of another dtype or shape");
      }
      const bool is_writable = is_whole_input(x) ? is_updated_[x.buffer] && !options_.inputs_overlap
                                                 : x.offset == 0 && fills_temporary(x);
      if (!is_writable || needed_until_[x.buffer] > time || readers[x.buffer] > 1) {
        x = copy(x, temporary(signature.outputs[i]));
      }
      signature.inputs[place] = signature.outputs[i] = x.layout;
      outputs.push_back(x);
    }
    signature.in_place = true;
    return outputs;
  }

  void add_output(size_t value) {
    const Location& x = locations_[value];
    Dims order = graph_.values[value].order;
    if (options_.row_major) std::iota(order.begin(), order.end(), 0);
    const Layout layout = Layout::dense(x.layout.dtype, x.layout.shape, order);
    const Schedule::Buffer buffer{Home::output, schedule.outputs.size(), layout.bytes()};
    if (x.layout == layout && fills_temporary(x)) {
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
      if (!is_alike(x.layout, *inputs_[input])) {
        throw sizes_.misfit("the input '" + graph_.inputs[input].name +
                            "' is updated with a value of another dtype or shape");
      }
      if (x.buffer == input && is_whole_input(x)) continue;
      if (x.buffer < inputs_.size() && (is_updated_[x.buffer] || options_.inputs_overlap)) {
        x = copy(x, temporary(sizes_.layout(graph_.values[value])));
      }
      writes.emplace_back(x, input);
    }
    for (const auto& [x, input] : writes) copy(x, {input, 0, *inputs_[input]});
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
};

}  // namespace

Schedule make_schedule(const FoldedGraph& graph, const Sizes& sizes,
                       std::span<const Layout* const> inputs, PlanOptions options) {
  return std::move(Scheduler(graph, sizes, inputs, options).schedule);
}

}  // namespace tenon
