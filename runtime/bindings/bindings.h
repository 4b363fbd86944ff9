// What the source files of the Python module `tenon._runtime` share.
#pragma once

#include <nanobind/nanobind.h>

#include "base/layout.h"
#include "base/storage.h"
#include "bindings/linked_copies.h"
#include "kernel/selection.h"

namespace tenon {

namespace nb = nanobind;

// The C layout of the base class of `tenon.Tensor`. `_runtime.pyi` documents the fields that Python
// sees.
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
  // Whether this is a view whose memory was written after its autograd edge was last computed.
  bool is_stale() const { return parent && seen_version != storage->version; }
  // Whether this is a view through which autograd cannot track a write.
  bool is_untracked() const { return parent && origin == Py_None; }
};

bool is_tensor(nb::handle object);
TensorObject& tensor_of(nb::handle object);

// A Python `Layout` together with its C++ value, which is slow to look up.
struct LayoutRef {
  explicit LayoutRef(nb::handle layout)
      : object(nb::borrow(layout)), value(nb::cast<const Layout*>(layout)) {}

  nb::object object;
  const Layout* value;
};

nb::object allocate(const LayoutRef& layout);
// Returns a view that starts `offset` bytes after `parent`. `origin` is the call that made the
// view.
nb::object make_view(nb::handle parent, const LayoutRef& layout, int64_t offset, nb::handle origin);
// Makes the fresh tensor `copy` behave as a view of `parent`. `origin` is the call that made it.
void link_copy(nb::handle copy, nb::handle parent, nb::handle origin);
// Stores a Python number as `dtype`. Returns false if it is an integer that `dtype` cannot hold.
bool store_number(nb::handle number, DType dtype, void* to);
// Whether writing `target` element by element could change elements of `source` that are still to
// be read.
bool conflicts(const TensorObject& target, const TensorObject& source);

// Keeps the operands' memory alive while the GIL is released, when another thread may assign to a
// tensor's `data`.
std::vector<std::shared_ptr<const Storage>> share_storages(std::span<const Operand> inputs,
                                                           std::span<const Operand> outputs);

// Runs a kernel, and releases the GIL meanwhile unless the tensors are too small for that to pay.
const char* run_kernel(const Selection& selection, std::span<const Operand> inputs,
                       std::span<const Operand> outputs);

// The modes that the calling thread has set.
struct ThreadState {
  bool grad_enabled = true;
  // While this is positive, every op bypasses the dispatch cache and runs through Python.
  int intercepts = 0;
  // Counts the times that an op did something that its signature does not determine, such as
  // reading data. A call during which this changes is not cached.
  uint64_t uncacheable_events = 0;
  // The thread's `Flags`, or null to use the process-wide ones. Python keeps every `Flags` alive.
  PyObject* flags = nullptr;
};

ThreadState& thread_state();
PyObject* current_flags();

// The Python types and callbacks that `tenon` registers when it is imported.
struct Hooks {
  PyObject *tensor_type, *dtype_type, *record, *make_error;
};
inline Hooks hooks;

// Translates the C++ exception being handled into a Python error, attributed to `op`.
void set_python_error(nb::handle op);

void bind_tensor(nb::module_& module);
void bind_exchange(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_plugins(nb::module_& module);
void bind_dispatcher(nb::module_& module);
void bind_model(nb::module_& module);

}  // namespace tenon
