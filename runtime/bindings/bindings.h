#pragma once

#include <nanobind/nanobind.h>

#include "base/layout.h"
#include "base/storage.h"
#include "bindings/linked_copies.h"
#include "kernel/selection.h"

namespace tenon {

namespace nb = nanobind;

// The base of `tenon.Tensor`. `_runtime.pyi` describes the fields that Python sees.
struct TensorObject {
  PyObject ob_base;
  std::shared_ptr<Storage> storage;
  std::byte* data;
  PyObject* layout_object;
  const Layout* layout;
  PyObject* edge;
  PyObject* parent;
  PyObject* origin;
  uint64_t seen_version;
  bool requires_grad;

  Operand operand() const {
    pull_from_linked(*storage);
    return {data, storage.get()};
  }
  // A view whose memory was written since its place in the autograd graph was last worked out.
  bool is_stale() const { return parent && seen_version != storage->version; }
  // A view through which autograd could not follow a write.
  bool is_untracked() const { return parent && origin == Py_None; }
};

bool is_tensor(nb::handle object);
TensorObject& tensor_of(nb::handle object);

// A Python `Layout` with its C++ side, which is slow to look up.
struct LayoutRef {
  explicit LayoutRef(nb::handle layout)
      : object(nb::borrow(layout)), value(nb::cast<const Layout*>(layout)) {}

  nb::object object;
  const Layout* value;
};

nb::object allocate(const LayoutRef& layout);
// A view of `parent`, `offset` bytes further on. `origin` is the call that made it.
nb::object make_view(nb::handle parent, const LayoutRef& layout, int64_t offset, nb::handle origin);
// Makes the fresh tensor `copy` behave as a view of `parent`. `origin` is the call that made it.
void link_copy(nb::handle copy, nb::handle parent, nb::handle origin);
// Stores a Python number as `dtype`. False if it is an integer that `dtype` cannot hold.
bool store_number(nb::handle number, DType dtype, void* to);
// Whether writing `target` element by element could change what is yet to be read from `source`.
bool conflicts(const TensorObject& target, const TensorObject& source);

// Runs a kernel, without the GIL unless it is too small for that to pay.
const char* run_kernel(const Selection& selection, std::span<const Operand> inputs,
                       std::span<const Operand> outputs);

// What the calling thread has switched on.
struct ThreadState {
  bool grad_enabled = true;
  // While positive, every op goes through Python.
  int intercepts = 0;
  // Grows when an op does something that its signature does not determine, such as read data.
  uint64_t taints = 0;
  // The `Flags` in force, or null for the process's. Python keeps every `Flags` alive.
  PyObject* flags = nullptr;
};

ThreadState& thread_state();
PyObject* current_flags();

// What Python lends the binding when `tenon` is imported.
struct Hooks {
  PyObject *tensor_type, *dtype_type, *record, *make_error;
};
inline Hooks hooks;

// Sets the Python error for the exception being handled.
void set_python_error(nb::handle op);

void bind_tensor(nb::module_& module);
void bind_exchange(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_plugins(nb::module_& module);
void bind_dispatcher(nb::module_& module);
void bind_model(nb::module_& module);

}  // namespace tenon
