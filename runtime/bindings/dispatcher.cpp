// The dispatch cache, and `Dispatcher`, the base class of every op. A call is looked up by its
// signature. A hit replays the cached kernels without Python. A miss runs the op in Python, which
// records them.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <structmember.h>

#include <array>
#include <cstring>
#include <unordered_map>

#include "bindings/cache_entry.h"
#include "bindings/stable_abi.h"

namespace tenon {
namespace {

constexpr size_t kMaxCacheEntries = 1 << 14;

struct DispatcherObject {
  PyObject ob_base;
  // The number of leading arguments that may be Python numbers which act as tensors, so that their
  // values are not part of the cache key.
  int number_operands;
};

// The cache key of a call: its arguments encoded as 64-bit words, with everything that may change
// what the op does.
class CallKey {
 public:
  // Builds the key. Returns false if the call cannot be cached, because it has too many arguments
  // or one of a type that cannot be encoded.
  bool build(PyObject* op, PyObject* args, PyObject* kwargs) {
    add(op);
    add(current_flags());
    const int numbers = reinterpret_cast<DispatcherObject*>(op)->number_operands;
    int index = 0;
    for (const nb::handle argument : nb::borrow<nb::tuple>(args)) {
      if (!add_argument(argument.ptr(), index++ < numbers)) return false;
    }
    PyObject *name, *value;
    for (Py_ssize_t position = 0; kwargs && PyDict_Next(kwargs, &position, &name, &value);) {
      add(Tag::keyword);
      if (!add_argument(name, false) || !add_argument(value, false)) return false;
    }
    recording = thread_state().grad_enabled && any_requires_grad_;
    add(recording);
    return size_ <= words_.size();
  }

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), size_ * sizeof(uint64_t)};
  }
  std::span<PyObject* const> operands() const { return {operands_.data(), operand_count_}; }

  bool recording = false;

 private:
  enum class Tag : uint64_t { keyword, repeat, integer, real, text, slice, sequence };

  template <class T>
  void add(T value) {
    uint64_t word = 0;
    std::memcpy(&word, &value, sizeof value);
    if (size_ < words_.size()) words_[size_] = word;
    ++size_;
  }

  bool add_operand(PyObject* value) {
    if (operand_count_ == operands_.size()) return false;
    operands_[operand_count_++] = value;
    return true;
  }

  bool add_tensor(PyObject* value) {
    const TensorObject& tensor = tensor_of(value);
    if (tensor.is_stale() && thread_state().grad_enabled) return false;
    any_requires_grad_ |= tensor.requires_grad;
    for (size_t i = 0; i < operand_count_; ++i) {
      if (operands_[i] != value) continue;
      add(Tag::repeat);
      add(i);
      return true;
    }
    add(tensor.layout_object);
    // A fused op is replaced by its decomposition only if its own operands require gradients.
    add(tensor.requires_grad);
    return add_operand(value);
  }

  bool add_argument(PyObject* value, bool is_operand) {
    if (size_ >= words_.size()) return false;
    if (is_tensor(value)) return add_tensor(value);
    if (is_operand &&
        (PyFloat_CheckExact(value) || PyLong_CheckExact(value) || PyBool_Check(value))) {
      add(Py_TYPE(value));
      return add_operand(value);
    }
    if (PyLong_CheckExact(value)) {
      int overflow = 0;
      add(Tag::integer);
      add(PyLong_AsLongLongAndOverflow(value, &overflow));
      return !overflow;
    }
    if (PyFloat_CheckExact(value)) {
      add(Tag::real);
      add(PyFloat_AsDouble(value));
      return true;
    }
    if (value == Py_None || value == Py_Ellipsis || PyBool_Check(value) ||
        nb::handle(value).type().is(hooks.dtype_type)) {
      add(value);
      return true;
    }
    if (PyTuple_Check(value) || PyList_CheckExact(value)) {
      add(Tag::sequence);
      const bool is_list = PyList_CheckExact(value);
      add(Py_SIZE(value) * 2 + is_list);
      for (Py_ssize_t i = 0; i < Py_SIZE(value); ++i) {
        PyObject* item = is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i);
        if (!add_argument(item, false)) return false;
      }
      return true;
    }
    if (PySlice_Check(value)) {
      add(Tag::slice);
      const auto [start, stop, step] = slice_fields(value);
      return add_argument(start, false) && add_argument(stop, false) && add_argument(step, false);
    }
    return PyUnicode_CheckExact(value) && add_text(value);
  }

  bool add_text(PyObject* text) {
    Py_ssize_t length = 0;
    const char* bytes = PyUnicode_AsUTF8AndSize(text, &length);
    if (!bytes) {
      PyErr_Clear();
      return false;
    }
    add(Tag::text);
    add(length);
    for (Py_ssize_t start = 0; start < length; start += 8) {
      uint64_t word = 0;
      std::memcpy(&word, bytes + start, std::min<size_t>(8, length - start));
      add(word);
    }
    return true;
  }

  std::array<uint64_t, 96> words_;
  std::array<PyObject*, 16> operands_;
  size_t size_ = 0, operand_count_ = 0;
  bool any_requires_grad_ = false;
};

struct CacheSlot {
  // Keeps the op and the layouts alive, since their addresses are in the key and must not be
  // reused.
  nb::object kept_alive;
  // Keeps `entry` alive. That is null if the op must run in Python.
  nb::object owner;
  const DispatchCacheEntry* entry;
};

struct StringHash : std::hash<std::string_view> {
  using is_transparent = void;
};
using DispatchCache = std::unordered_map<std::string, CacheSlot, StringHash, std::equal_to<>>;

DispatchCache& dispatch_cache() {
  static auto* entries = new DispatchCache;
  return *entries;
}

void clear_dispatch_cache() { DispatchCache().swap(dispatch_cache()); }

// Runs the op in Python, and caches what it recorded.
nb::object run_and_cache(nb::handle op, const CallKey& key, nb::handle args, PyObject* kwargs) {
  nb::list operands, kept_alive;
  kept_alive.append(op);
  for (const nb::handle operand : key.operands()) {
    operands.append(operand);
    if (is_tensor(operand)) kept_alive.append(nb::handle(tensor_of(operand).layout_object));
  }
  const nb::object recorded =
      op.attr("_learn")(operands, args, kwargs ? nb::borrow(kwargs) : nb::dict());
  const nb::object entry = recorded[1];
  if (dispatch_cache().size() >= kMaxCacheEntries) clear_dispatch_cache();
  dispatch_cache().try_emplace(
      std::string(key.bytes()),
      CacheSlot{kept_alive, entry,
                entry.is_none() ? nullptr : nb::cast<DispatchCacheEntry*>(entry)});
  return recorded[0];
}

PyObject* dispatch_call(PyObject* op, PyObject* args, PyObject* kwargs) try {
  if (CallKey key; thread_state().intercepts == 0 && key.build(op, args, kwargs)) {
    const auto found = dispatch_cache().find(key.bytes());
    if (found == dispatch_cache().end())
      return run_and_cache(op, key, args, kwargs).release().ptr();
    if (const DispatchCacheEntry* entry = found->second.entry) {
      // Hold a reference, because another thread may clear the cache while a kernel runs.
      const nb::object owner = found->second.owner;
      nb::object result = entry->run(key.operands(), key.recording);
      if (result.is_valid()) return result.release().ptr();
    }
  }
  static PyObject* const name = PyUnicode_InternFromString("_call");
  const nb::dict empty;
  return PyObject_CallMethodObjArgs(op, name, args, kwargs ? kwargs : empty.ptr(), nullptr);
} catch (...) {
  set_python_error(op);
  return nullptr;
}

PyObject* bind_as_method(PyObject* op, PyObject* tensor, PyObject*) {
  return tensor && is_tensor(tensor) ? bound_method(op, tensor) : Py_NewRef(op);
}

PyMemberDef members[] = {{"_number_operands", T_INT, offsetof(DispatcherObject, number_operands)},
                         {}};

PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(dispatch_call)},
                       {Py_tp_descr_get, reinterpret_cast<void*>(bind_as_method)},
                       {Py_tp_members, members},
                       {}};

PyType_Spec specification{"tenon._runtime.Dispatcher", sizeof(DispatcherObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

using StepFields = std::tuple<nb::object, std::vector<int>, std::vector<int>>;

ReplayStep make_step(const StepFields& fields) {
  const auto& [call, sources, last_uses] = fields;
  const nb::object kernel = call.attr("kernel");
  ReplayStep step{call,
                  nb::cast<bool>(call.attr("differentiable")),
                  nb::cast<bool>(call.attr("links_output")),
                  sources,
                  {},
                  kernel.is_none() ? nullptr : nb::cast<const Selection*>(kernel),
                  nb::cast<int64_t>(call.attr("offset")),
                  last_uses};
  for (const nb::handle layout : call.attr("outputs")) step.outputs.emplace_back(layout);
  return step;
}

}  // namespace

void bind_dispatcher(nb::module_& module) {
  module.attr("Dispatcher") = nb::steal(PyType_FromSpec(&specification));
  module.attr("MAX_CACHE_ENTRY_VALUES") = DispatchCacheEntry::kMaxValues;
  module.def("clear_dispatch_cache", clear_dispatch_cache);

  nb::class_<DispatchCacheEntry>(module, "DispatchCacheEntry")
      .def("__init__",
           [](DispatchCacheEntry* self, nb::list numbers, std::vector<nb::object> constants,
              const std::vector<StepFields>& steps, int target, std::vector<int> results) {
             DispatchCacheEntry entry{{}, std::move(constants), {}, target, std::move(results)};
             for (const nb::handle layout : numbers) {
               entry.numbers.push_back(layout.is_none() ? std::nullopt
                                                        : std::optional(LayoutRef(layout)));
             }
             for (const StepFields& fields : steps) entry.steps.push_back(make_step(fields));
             new (self) DispatchCacheEntry(std::move(entry));
           });
}

}  // namespace tenon
