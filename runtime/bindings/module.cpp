// Defines the module `tenon._runtime`, its per-thread state, and the translation of errors.
#include "base/generator.h"
#include "base/warning.h"
#include "bindings/bindings.h"

namespace tenon {
namespace {

PyObject* process_flags = nullptr;

void raise_error(const Error& error, nb::handle op) try {
  // A path in the message may not be valid UTF-8.
  const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
  const nb::object raised = nb::handle(hooks.make_error)(static_cast<int>(error.kind), message, op);
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
} catch (nb::python_error& interruption) {
  // A Ctrl-C that arrived during the kernel is raised when `make_error` runs.
  interruption.restore();
}

void warn_in_python(const std::string& message) {
  const nb::gil_scoped_acquire held;
  if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) < 0) throw nb::python_error();
}

// The caller keeps the tensor alive while the runtime uses it.
GeneratorState* generator_state(nb::handle tensor) {
  return tensor.is_none() ? nullptr : reinterpret_cast<GeneratorState*>(tensor_of(tensor).data);
}

void bind_state(nb::module_& module) {
  module.def("is_grad_enabled", [] { return thread_state().grad_enabled; });
  module.def("set_grad_enabled", [](bool enabled) {
    ++thread_state().uncacheable_events;
    return std::exchange(thread_state().grad_enabled, enabled);
  });
  module.def("adjust_interceptor_count", [](int change) { thread_state().intercepts += change; });
  module.def("mark_uncacheable", [] { return thread_state().uncacheable_events++; });
  module.def("current_flags", [] { return nb::borrow(current_flags()); });
  module.def("set_process_flags", [](nb::handle flags) { process_flags = flags.ptr(); });
  module.def(
      "set_thread_flags",
      [](nb::handle flags) {
        ++thread_state().uncacheable_events;
        PyObject* previous =
            std::exchange(thread_state().flags, flags.is_none() ? nullptr : flags.ptr());
        return previous ? nb::borrow(previous) : nb::none();
      },
      nb::arg().none());
  module.def("set_process_generator",
             [](nb::handle state) { set_process_generator(generator_state(state)); });
  module.def(
      "set_thread_generator",
      [](nb::handle state) { set_thread_generator(generator_state(state)); }, nb::arg().none());
  module.def("set_types", [](nb::handle tensor, nb::handle dtype, nb::handle make_error) {
    hooks.tensor_type = tensor.inc_ref().ptr();
    hooks.dtype_type = dtype.inc_ref().ptr();
    hooks.make_error = make_error.inc_ref().ptr();
  });
  module.def("set_recorder", [](nb::handle record) { hooks.record = record.inc_ref().ptr(); });
}

}  // namespace

ThreadState& thread_state() {
  static thread_local ThreadState state;
  return state;
}

PyObject* current_flags() { return thread_state().flags ? thread_state().flags : process_flags; }

void set_python_error(nb::handle op) {
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    raise_error(error, op);
  } catch (const OutOfMemory& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(
        PyExc_MemoryError,
        "Tenon could not allocate a tensor. Use a smaller batch, or free other tensors.");
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

}  // namespace tenon

NB_MODULE(_runtime, module) {
  using namespace tenon;
  // The dispatch cache deliberately outlives the interpreter.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error&) {
      set_python_error(nb::none());
    } catch (const std::bad_alloc&) {
      set_python_error(nb::none());
    }
  });
  warning_handler = warn_in_python;
  bind_state(module);
  bind_tensor(module);
  bind_exchange(module);
  bind_kernels(module);
  bind_plugins(module);
  bind_dispatcher(module);
  bind_model(module);
}
