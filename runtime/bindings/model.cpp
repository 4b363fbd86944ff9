// Binds `Model` and `Session`.
#include "exec/model.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <chrono>

#include "bindings/bindings.h"
#include "exec/session.h"
#include "plan/graph_validation.h"
#include "plan/plan.h"

namespace tenon {
namespace {

nb::list describe_tensors(const std::vector<TensorInfo>& infos) {
  nb::list result;
  for (const TensorInfo& info : infos) {
    nb::list shape;
    for (size_t axis = 0; axis < info.shape.size(); ++axis) {
      shape.append(info.shape[axis] < 0 ? nb::cast(info.symbols[axis])
                                        : nb::cast(info.shape[axis]));
    }
    result.append(nb::make_tuple(info.name, static_cast<int>(info.dtype), shape));
  }
  return result;
}

nb::list describe_extensions(const Model& model) {
  nb::list result;
  for (const auto& [output, input, axis] : model.folded().extensions) {
    result.append(nb::make_tuple(output, input, axis));
  }
  return result;
}

// Runs Python's signal handlers periodically, so that Ctrl-C interrupts a long run.
class SignalPoll final : public Poll {
 public:
  // Delays the next check, so that a short run never waits for the GIL.
  void restart() { next_ = Clock::now() + std::chrono::milliseconds(100); }

  // Python runs signal handlers only on the main thread, so no other waits for the GIL.
  bool is_due() const override { return Clock::now() >= next_ && gettid() == getpid(); }

  void run() override {
    const nb::gil_scoped_acquire gil;
    restart();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point next_;
};

// Adapts a `Session` to Python: inputs and outputs are tensors, and a run releases the GIL.
class SessionObject {
 public:
  explicit SessionObject(std::shared_ptr<Model> model) : session_(std::move(model), &poll_) {}

  // With a `cache_capacity`, an output that extends an input in place is returned as its shape.
  nb::list run(const nb::list& inputs, nb::handle dense, bool row_major, int64_t cache_capacity) {
    const BusyGuard guard(*this);
    poll_.restart();
    prepare(inputs, row_major, cache_capacity);
    const Plan& plan = *session_.plan();
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (plan.is_updated[i]) check_writable(i);
    }
    nb::list outputs;
    outputs_.assign(plan.outputs.size(), nullptr);
    if (cache_capacity > 0) {
      for (const auto& [output, input, axis] : session_.model().folded().extensions) {
        outputs_[output] = inputs_[input].data;
      }
    }
    const std::vector<LayoutRef>& layouts = output_layouts(dense);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i]) {
        outputs.append(nb::cast(plan.outputs[i].shape));
        continue;
      }
      const nb::object output = allocate(layouts[i]);
      outputs_[i] = tensor_of(output).data;
      outputs.append(output);
    }
    try {
      const nb::gil_scoped_release released;
      session_.run(inputs_, outputs_);
    } catch (...) {
      bump_versions(plan);
      throw;
    }
    bump_versions(plan);
    return outputs;
  }

  nb::list steps(const nb::list& inputs) {
    const BusyGuard guard(*this);
    prepare(inputs, session_.plan() && session_.plan()->row_major);
    nb::list result;
    for (const Plan::KernelCall& call : session_.plan()->calls) {
      const auto& selection = call.selection;
      result.append(nb::make_tuple(selection->signature.op, name_of(selection->backend),
                                   selection->kernel.note));
    }
    return result;
  }

  void release() {
    const BusyGuard guard(*this);
    session_.release();
    output_layouts_.clear();
  }

  int64_t arena_bytes() const { return session_.arena_bytes(); }

 private:
  // Marks the session as in use, to keep other threads out while the GIL is released. The inputs
  // stay alive until it ends.
  struct BusyGuard {
    explicit BusyGuard(SessionObject& session) : session(session) {
      if (!std::exchange(session.is_busy_, true)) return;
      throw Error(Error::Kind::argument,
                  "the session is running on another thread. Give each thread its own.");
    }
    ~BusyGuard() {
      session.storages_.clear();
      session.layout_objects_.clear();
      session.is_busy_ = false;
    }

    SessionObject& session;
  };

  void prepare(const nb::list& inputs, bool row_major, int64_t cache_capacity = 0) {
    layouts_.clear();
    inputs_.clear();
    for (const nb::handle input : inputs) {
      const TensorObject& tensor = tensor_of(input);
      storages_.push_back(tensor.storage);
      layout_objects_.push_back(nb::borrow(tensor.layout_object));
      layouts_.push_back(tensor.layout);
      inputs_.push_back(tensor.operand());
    }
    if (session_.is_prepared(layouts_, row_major, cache_capacity)) return;
    const nb::gil_scoped_release released;
    session_.prepare(layouts_, inputs_, row_major, cache_capacity);
  }

  void check_writable(size_t input) const {
    if (storages_[input]->access == Storage::Access::writable) return;
    throw Error(Error::Kind::argument, "the input '" + session_.model().inputs()[input].name +
                                           "' is updated, but its memory is read-only. Use a "
                                           "clone() of it.");
  }

  void bump_versions(const Plan& plan) const {
    for (size_t i = 0; i < storages_.size(); ++i) {
      if (!plan.is_updated[i]) continue;
      ++storages_[i]->version;
      push_to_linked(*storages_[i]);
    }
  }

  const std::vector<LayoutRef>& output_layouts(nb::handle dense) {
    const std::shared_ptr<const Plan>& plan = session_.plan();
    if (const auto found = output_layouts_.find(plan); found != output_layouts_.end())
      return found->second;
    std::erase_if(output_layouts_, [](const auto& entry) { return entry.first.expired(); });
    std::vector<LayoutRef> layouts;
    for (size_t i = 0; i < plan->outputs.size(); ++i) {
      const Layout& output = plan->outputs[i];
      const Layout layout = Layout::dense(output.dtype, output.shape, plan->output_orders[i]);
      // A decoder has many outputs of one layout, and a new plan for each token.
      if (i > 0 && *layouts.back().value == layout) {
        layouts.push_back(layouts.back());
        continue;
      }
      layouts.emplace_back(dense(static_cast<int>(layout.dtype), nb::tuple(nb::cast(layout.shape)),
                                 nb::tuple(nb::cast(plan->output_orders[i]))));
      if (*layouts.back().value != layout) {
        throw nb::value_error("dense() must return the dense layout of its arguments, but did not");
      }
    }
    return output_layouts_[plan] = std::move(layouts);
  }

  SignalPoll poll_;
  Session session_;
  bool is_busy_ = false;
  // The Python layouts of each plan's outputs.
  std::map<std::weak_ptr<const Plan>, std::vector<LayoutRef>, std::owner_less<>> output_layouts_;
  // The inputs and outputs of the current call.
  std::vector<std::shared_ptr<Storage>> storages_;
  std::vector<nb::object> layout_objects_;
  std::vector<const Layout*> layouts_;
  std::vector<Operand> inputs_;
  std::vector<void*> outputs_;
};

// With `takes_constants`, this empties `tensors`, so that the model can free each weight as it
// packs it.
void make_model(Model* self, std::string_view graph, nb::dict tensors, int threads, bool use_onednn,
                bool expects_new_sizes, bool takes_constants) {
  std::map<std::string, Constant> constants;
  for (const auto [name, object] : tensors) {
    const TensorObject& tensor = tensor_of(object);
    constants[nb::cast<std::string>(name)] = {*tensor.layout, tensor.storage, tensor.data};
  }
  if (takes_constants) tensors.clear();
  const nb::gil_scoped_release released;
  new (self) Model(graph, std::move(constants), {threads, use_onednn, expects_new_sizes});
}

std::unique_ptr<Model> load_model(const nb::bytes& path, int threads, bool use_onednn) {
  const std::string name(path.c_str(), path.size());
  const nb::gil_scoped_release released;
  return Model::load(name, {threads, use_onednn});
}

void check_call(std::string op, std::vector<Layout> inputs, std::vector<Layout> outputs,
                const std::map<std::string, Attribute>& attributes) {
  Signature signature{std::move(op), std::move(inputs), std::move(outputs)};
  signature.attributes.insert(attributes.begin(), attributes.end());
  check_node(signature, SizeEnvironment());
}

// Returns a number that changes whenever any of the tensors does, or nothing if another library can
// write one.
std::optional<uint64_t> revisions(const nb::list& tensors) {
  uint64_t sum = 0;
  for (const nb::handle tensor : tensors) {
    const Storage& storage = *tensor_of(tensor).storage;
    pull_from_linked(storage);
    if (storage.is_shared()) return std::nullopt;
    sum += storage.revision();
  }
  return sum;
}

}  // namespace

void bind_model(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Model>(module, "Model")
      .def("__init__", make_model, "graph"_a, "constants"_a, "threads"_a, "use_onednn"_a,
           "expects_new_sizes"_a = true, "takes_constants"_a = false)
      .def_static("load", load_model, "path"_a, "threads"_a, "use_onednn"_a)
      .def_prop_ro("inputs", [](const Model& self) { return describe_tensors(self.inputs()); })
      .def_prop_ro("outputs", [](const Model& self) { return describe_tensors(self.outputs()); })
      .def_prop_ro("extensions", describe_extensions)
      .def("release", &Model::release);

  nb::class_<SessionObject>(module, "Session")
      .def(nb::init<std::shared_ptr<Model>>(), "model"_a)
      .def("run", &SessionObject::run, "inputs"_a, "dense"_a, "row_major"_a, "cache_capacity"_a = 0)
      .def("steps", &SessionObject::steps, "inputs"_a)
      .def("release", &SessionObject::release)
      .def_prop_ro("arena_bytes", &SessionObject::arena_bytes);

  module.def("check_call", check_call);
  module.def("revisions", revisions);
  module.def("blocks_allocated", blocks_allocated);
}

}  // namespace tenon
