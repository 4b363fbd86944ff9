// Binds `Layout`, and `TensorBase`, which holds a tensor's storage, layout and autograd links.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#include <structmember.h>

#include <cstring>

#include "bindings/bindings.h"
#include "kernel/validation.h"

namespace tenon {
namespace {

PyTypeObject* base_type = nullptr;

TensorObject& fields(PyObject* self) { return *reinterpret_cast<TensorObject*>(self); }

nb::object make_tensor(std::shared_ptr<Storage> storage, std::byte* data, PyObject* layout_object,
                       const Layout* layout, nb::handle type = hooks.tensor_type) {
  auto* python_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  PyObject* self = PyType_GenericAlloc(python_type, 0);
  if (!self) throw nb::python_error();
  TensorObject& tensor = fields(self);
  new (&tensor.storage) std::shared_ptr<Storage>(std::move(storage));
  tensor.data = data;
  tensor.layout_object = Py_NewRef(layout_object);
  tensor.layout = layout;
  return nb::steal(self);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(fields(self).edge);
  Py_VISIT(fields(self).parent);
  Py_VISIT(fields(self).origin);
  return 0;
}

int clear(PyObject* self) {
  Py_CLEAR(fields(self).edge);
  Py_CLEAR(fields(self).parent);
  Py_CLEAR(fields(self).origin);
  return 0;
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  clear(self);
  fields(self).storage.~shared_ptr();
  Py_DECREF(fields(self).layout_object);
  PyObject_GC_Del(self);
  Py_DECREF(type);
}

// Delegates the buffer protocol to the array that `Tensor.numpy()` returns.
int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  const nb::object array = nb::steal(PyObject_CallMethod(self, "numpy", nullptr));
  return array.is_valid() ? PyObject_GetBuffer(array.ptr(), view, flags) : -1;
}

template <uint64_t (*read)(const TensorObject&)>
PyObject* get_integer(PyObject* self, void*) {
  return PyLong_FromUnsignedLongLong(read(fields(self)));
}

uint64_t version(const TensorObject& tensor) { return tensor.storage->version; }
uint64_t storage_id(const TensorObject& tensor) { return tensor.storage->id; }
uint64_t base_id(const TensorObject& tensor) { return base_storage(*tensor.storage).id; }
uint64_t storage_bytes(const TensorObject& tensor) { return tensor.storage->bytes(); }
uint64_t address(const TensorObject& tensor) { return reinterpret_cast<uint64_t>(tensor.data); }
uint64_t access(const TensorObject& tensor) { return static_cast<int>(tensor.storage->access); }
uint64_t stale(const TensorObject& tensor) { return tensor.is_stale(); }

PyMemberDef members[] = {{"_layout", T_OBJECT, offsetof(TensorObject, layout_object), READONLY},
                         {"_edge", T_OBJECT, offsetof(TensorObject, edge)},
                         {"_parent", T_OBJECT, offsetof(TensorObject, parent), READONLY},
                         {"_origin", T_OBJECT, offsetof(TensorObject, origin), READONLY},
                         {"_seen_version", T_ULONGLONG, offsetof(TensorObject, seen_version)},
                         {"_requires_grad", T_BOOL, offsetof(TensorObject, requires_grad)},
                         {}};

PyGetSetDef getters[] = {
    {"version", get_integer<version>, nullptr, "How many times this memory was written in place."},
    {"_storage_id", get_integer<storage_id>},
    {"_base_id", get_integer<base_id>},
    {"_storage_bytes", get_integer<storage_bytes>},
    {"_address", get_integer<address>},
    {"_access", get_integer<access>},
    {"_stale", get_integer<stale>},
    {}};

PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                       {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                       {Py_tp_clear, reinterpret_cast<void*>(clear)},
                       {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                       {Py_tp_members, members},
                       {Py_tp_getset, getters},
                       {}};

PyType_Spec specification{"tenon._runtime.TensorBase", sizeof(TensorObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                              Py_TPFLAGS_DISALLOW_INSTANTIATION,
                          slots};

// Stores a new reference to `value`, which may be null, and then releases the field's old one.
void assign(PyObject*& field, PyObject* value) {
  Py_XDECREF(std::exchange(field, Py_XNewRef(value)));
}

void link(TensorObject& view, nb::handle parent, nb::handle origin) {
  assign(view.parent, parent.is_none() ? nullptr : parent.ptr());
  assign(view.origin, origin.ptr());
  view.seen_version = view.storage->version;
}

// Records the parent of a view, and the call that made it unless autograd did not see that call.
void link_to_parent(nb::handle view, nb::handle parent, nb::handle origin) {
  const TensorObject& source = tensor_of(parent);
  const bool untracked =
      source.is_untracked() || (source.requires_grad && !thread_state().grad_enabled);
  link(fields(view.ptr()), parent, untracked ? nb::handle(Py_None) : origin);
}

// Throws unless a view at `offset` bytes stays within the memory that its parent spans. A cached
// dispatch replays only views that passed this check with the same layouts.
void check_view_bounds(const Layout& parent, const Layout& view, int64_t offset) {
  if (view.numel() == 0) return;
  const auto [parent_begin, parent_end] = parent.extent();
  const auto [begin, end] = view.extent();
  if (offset + begin >= parent_begin && offset + end <= parent_end) return;
  throw Error(Error::Kind::index, "a view of shape " + shape_text(view.shape) + " at byte " +
                                      std::to_string(offset) + " leaves its tensor of shape " +
                                      shape_text(parent.shape) +
                                      ". Use a range within the tensor.");
}

bool overlaps(const TensorObject& a, const TensorObject& b) {
  if (a.storage != b.storage && &base_storage(*a.storage) == &base_storage(*b.storage)) return true;
  if (a.storage != b.storage && !a.storage->is_shared() && !b.storage->is_shared()) return false;
  const auto [a_first, a_last] = a.layout->extent();
  const auto [b_first, b_last] = b.layout->extent();
  return a.data + a_first < b.data + b_last && b.data + b_first < a.data + a_last;
}

// Whether the one tensor in `holder` is the only way to reach its memory. A view keeps its parent
// alive, which matters only if something else refers to the parent too.
bool is_sole_owner(nb::list holder) {
  PyObject* object = PyList_GetItem(holder.ptr(), 0);
  if (!object) throw nb::python_error();
  const TensorObject* tensor = &tensor_of(object);
  const std::shared_ptr<Storage>& storage = tensor->storage;
  if (Py_REFCNT(object) > 1 || is_linked(*storage)) return false;
  long tensors = 1;
  for (; tensor->parent; tensor = &fields(tensor->parent), ++tensors) {
    if (Py_REFCNT(tensor->parent) > 1) return false;
  }
  return storage.use_count() == tensors && !storage->is_shared() &&
         storage->access == Storage::Access::writable;
}

}  // namespace

bool is_tensor(nb::handle object) {
  return object.type().is(hooks.tensor_type) || PyObject_TypeCheck(object.ptr(), base_type);
}

TensorObject& tensor_of(nb::handle object) {
  if (!is_tensor(object)) {
    const std::string message =
        std::string("expected a Tensor, got ") + nb::inst_name(object).c_str();
    throw nb::type_error(message.c_str());
  }
  return fields(object.ptr());
}

nb::object allocate(const LayoutRef& layout) {
  auto storage = std::make_shared<Storage>(layout.value->extent().second);
  std::byte* data = storage->data();
  return make_tensor(std::move(storage), data, layout.object.ptr(), layout.value);
}

nb::object make_view(nb::handle parent, const LayoutRef& layout, int64_t offset,
                     nb::handle origin) {
  const TensorObject& source = tensor_of(parent);
  nb::object view =
      make_tensor(source.storage, source.data + offset, layout.object.ptr(), layout.value);
  link_to_parent(view, parent, origin);
  return view;
}

void link_copy(nb::handle copy, nb::handle parent, nb::handle origin) {
  link_storages(tensor_of(copy), tensor_of(parent));
  link_to_parent(copy, parent, origin);
}

bool store_number(nb::handle number, DType dtype, void* to) {
  return visit(dtype, [&]<class T>() {
    T value;
    bool exact = true;
    if (is_floating(dtype) || PyFloat_Check(number.ptr())) {
      const double real = PyFloat_AsDouble(number.ptr());
      if (real == -1 && PyErr_Occurred()) throw nb::python_error();
      value = convert<T>(real);
    } else {
      int overflow = 0;
      const int64_t integer = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
      value = convert<T>(integer);
      exact = !overflow && convert<int64_t>(value) == integer;
    }
    std::memcpy(to, &value, sizeof value);
    return exact;
  });
}

bool conflicts(const TensorObject& target, const TensorObject& source) {
  return overlaps(target, source) &&
         !(target.data == source.data && *target.layout == *source.layout);
}

void bind_tensor(nb::module_& module) {
  nb::class_<Layout>(module, "Layout")
      .def("__init__",
           [](Layout* self, int dtype, Dims shape, Dims strides) {
             new (self) Layout{static_cast<DType>(dtype), std::move(shape), std::move(strides)};
           })
      .def("is_dense", &Layout::is_dense)
      .def("order", &Layout::order)
      .def("extent", &Layout::extent)
      .def("matches", [](const Layout& self, const Layout& other) { return self == other; });

  base_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&specification));
  module.attr("TensorBase") = nb::handle(base_type);

  module.def("allocate", [](nb::handle layout) { return allocate(LayoutRef(layout)); });
  module.def("scalar", [](nb::handle number, nb::handle layout) {
    nb::object result = allocate(LayoutRef(layout));
    store_number(number, tensor_of(result).layout->dtype, tensor_of(result).data);
    return result;
  });
  module.def("wrap", [](nb::handle owner, uint64_t address, nb::handle layout, bool writable) {
    const std::shared_ptr<void> owner_reference(owner.inc_ref().ptr(), [](void* object) {
      const nb::gil_scoped_acquire gil;
      Py_DECREF(static_cast<PyObject*>(object));
    });
    auto storage = std::make_shared<Storage>(owner_reference);
    if (!writable) storage->access = Storage::Access::read_only;
    return make_tensor(std::move(storage), reinterpret_cast<std::byte*>(address), layout.ptr(),
                       LayoutRef(layout).value);
  });
  module.def("placeholder", [](nb::handle region, nb::handle layout) {
    // The tensor has a storage of its own, so it overlaps no other, but it borrows its addresses.
    const TensorObject& borrowed = tensor_of(region);
    const LayoutRef ref(layout);
    const auto [first, last] = ref.value->extent();
    if (first < 0 || last > borrowed.layout->extent().second) {
      throw nb::value_error("a placeholder must fit in its region");
    }
    auto storage = std::make_shared<Storage>(std::shared_ptr<void>(borrowed.storage));
    storage->exports = 0;
    return make_tensor(std::move(storage), borrowed.data, layout.ptr(), ref.value);
  });
  module.def(
      "view",
      [](nb::handle parent, nb::handle layout, int64_t offset, nb::handle origin) {
        const LayoutRef view(layout);
        check_view_bounds(*tensor_of(parent).layout, *view.value, offset);
        return make_view(parent, view, offset, origin);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("alias", [](nb::handle source, nb::type_object type) {
    const TensorObject& from = tensor_of(source);
    if (!PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()), base_type)) {
      const std::string message =
          std::string("expected a subclass of Tensor, got ") + nb::type_name(type).c_str();
      throw nb::type_error(message.c_str());
    }
    return make_tensor(from.storage, from.data, from.layout_object, from.layout, type);
  });
  module.def(
      "link",
      [](nb::handle view, nb::handle parent, nb::handle origin) {
        link(tensor_of(view), parent, origin);
      },
      nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("rebind", [](nb::handle target, nb::handle source) {
    TensorObject &to = tensor_of(target), &from = tensor_of(source);
    to.storage = from.storage;
    to.data = from.data;
    to.layout = from.layout;
    assign(to.layout_object, from.layout_object);
    ++thread_state().uncacheable_events;
  });
  module.def("set_version", [](nb::handle tensor, uint64_t version) {
    tensor_of(tensor).storage->version = version;
    push_to_linked(*tensor_of(tensor).storage);
  });
  module.def("link_copy", link_copy);
  module.def("push_to_linked",
             [](nb::handle tensor) { push_to_linked(*tensor_of(tensor).storage); });
  module.def("is_exported_through_link", [](nb::handle tensor) {
    return is_exported_through_link(*tensor_of(tensor).storage);
  });
  module.def("set_access", [](nb::handle tensor, int access) {
    tensor_of(tensor).storage->access = static_cast<Storage::Access>(access);
    ++thread_state().uncacheable_events;
  });
  module.def("overlaps",
             [](nb::handle a, nb::handle b) { return overlaps(tensor_of(a), tensor_of(b)); });
  module.def("is_sole_owner", is_sole_owner);
}

}  // namespace tenon
