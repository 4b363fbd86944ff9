// The C API's functions for sessions.
#include "exec/session.h"

#include "capi/model.h"
#include "capi/status.h"
#include "plugin/dlpack.h"

using namespace tenon;

struct tenon_session {
  explicit tenon_session(const std::shared_ptr<const Model>& model)
      : session(model),
        layouts(model->inputs().size()),
        set_layouts(layouts.size()),
        inputs(layouts.size()) {}

  void set_input(std::string_view name, const DLTensor* value) {
    const size_t index = session.model().input_index(name);
    // A caller that ignores a failure must not run on the data of an earlier call.
    set_layouts[index] = nullptr;
    try {
      inputs[index] = {read_tensor(value, layouts[index])};
    } catch (const Error& error) {
      throw Error(error.kind, "input '" + std::string(name) + "': " + error.what());
    }
    session.model().check_input(index, layouts[index]);
    set_layouts[index] = &layouts[index];
  }

  void run() {
    has_outputs = false;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (set_layouts[index]) continue;
      throw Error(Error::Kind::argument, "input '" + session.model().inputs()[index].name +
                                             "' is not set. Call tenon_session_set_input first.");
    }
    session.prepare(set_layouts, inputs);
    session.run(inputs);
    has_outputs = true;
  }

  DLTensor output(std::string_view name) const {
    const size_t index = session.model().output_index(name);
    if (has_outputs) return dlpack_tensor(session.output_layouts()[index], session.output(index));
    throw Error(Error::Kind::argument,
                "the session has no outputs. Read them after tenon_session_run has succeeded.");
  }

  void release() {
    has_outputs = false;
    session.release();
    session.model().release();
    release_idle_memory();
  }

  Session session;
  std::vector<Layout> layouts;
  // Points into `layouts`, or is null for an input that is not set.
  std::vector<const Layout*> set_layouts;
  std::vector<Operand> inputs;
  bool has_outputs = false;
};

int tenon_session_create(const tenon_model* model, tenon_session** session) {
  return run_with_status([&] {
    *require_non_null(session, "session") = nullptr;
    *session = new tenon_session(require_non_null(model, "model")->model);
  });
}

void tenon_session_free(tenon_session* session) { delete session; }

int tenon_session_set_input(tenon_session* session, const char* name, const DLTensor* value) {
  return run_with_status([&] {
    require_non_null(session, "session")->set_input(require_non_null(name, "name"), value);
  });
}

int tenon_session_run(tenon_session* session) {
  return run_with_status([&] { require_non_null(session, "session")->run(); });
}

int tenon_session_output(const tenon_session* session, const char* name, DLTensor* value) {
  return run_with_status([&] {
    *require_non_null(value, "value") =
        require_non_null(session, "session")->output(require_non_null(name, "name"));
  });
}

int tenon_session_release_memory(tenon_session* session) {
  return run_with_status([&] { require_non_null(session, "session")->release(); });
}
