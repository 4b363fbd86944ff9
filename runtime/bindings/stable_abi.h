// Two operations of each small eager op that Python's stable ABI lacks. A build for the stable ABI
// goes through Python objects for them, and any other build uses the faster, direct calls.
#pragma once

#include <nanobind/nanobind.h>

#include <array>

namespace tenon {

// Returns borrowed references to a slice's start, stop and step.
inline std::array<PyObject*, 3> slice_fields(PyObject* slice) {
#if defined(Py_LIMITED_API)
  static PyObject* const names[] = {PyUnicode_InternFromString("start"),
                                    PyUnicode_InternFromString("stop"),
                                    PyUnicode_InternFromString("step")};
  // The slice keeps each field alive.
  const auto field = [&](int index) { return nanobind::getattr(slice, names[index]).ptr(); };
  return {field(0), field(1), field(2)};
#else
  const auto* fields = reinterpret_cast<PySliceObject*>(slice);
  return {fields->start, fields->stop, fields->step};
#endif
}

// Returns a new reference to `function` bound to `self`, or null with a Python error set.
inline PyObject* bound_method(PyObject* function, PyObject* self) {
#if defined(Py_LIMITED_API)
  static PyObject* const method_type =
      nanobind::getattr(nanobind::module_::import_("types"), "MethodType").release().ptr();
  PyObject* const arguments[] = {function, self};
  return PyObject_Vectorcall(method_type, arguments, 2, nullptr);
#else
  return PyMethod_New(function, self);
#endif
}

}  // namespace tenon
