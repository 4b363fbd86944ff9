// The C functions for plug-ins, configs and models.
#include "capi/model.h"

#include <optional>

#include "capi/defaults.h"
#include "capi/status.h"
#include "plugin/plugins.h"
#include "plugin/tensors.h"

using namespace tenon;

struct tenon_config {
  std::optional<int> threads;
  std::optional<bool> use_onednn;
};

namespace {

const Model& model_of(const tenon_model* model) { return *given(model, "model")->model; }

void describe(const std::vector<Port>& ports, int index, const char** name, DLTensor* spec) {
  if (index < 0 || index >= std::ssize(ports)) {
    throw Error(Error::Kind::argument, "the index is " + std::to_string(index) +
                                           ". Use one from 0 to below the count, which is " +
                                           std::to_string(ports.size()) + ".");
  }
  const Port& port = ports[index];
  if (name) *name = port.name.c_str();
  if (!spec) return;
  *spec = {.device = {kDLCPU, 0},
           .ndim = static_cast<int32_t>(port.shape.size()),
           .dtype = dlpack_type(port.dtype),
           .shape = const_cast<int64_t*>(port.shape.data())};
}

}  // namespace

int tenon_load_plugin(const char* path) {
  return status_of([&] { load_plugin(given(path, "path")); });
}

int tenon_config_create(tenon_config** config) {
  return status_of([&] {
    *given(config, "config") = nullptr;
    *config = new tenon_config;
  });
}

int tenon_config_set_threads(tenon_config* config, int threads) {
  return status_of([&] {
    if (threads < 1 || threads > kMostThreads) {
      throw Error(Error::Kind::argument, "threads is " + std::to_string(threads) +
                                             ". Use from 1 to " + std::to_string(kMostThreads) +
                                             ".");
    }
    given(config, "config")->threads = threads;
  });
}

int tenon_config_set_use_onednn(tenon_config* config, int use_onednn) {
  return status_of([&] { given(config, "config")->use_onednn = use_onednn != 0; });
}

void tenon_config_free(tenon_config* config) { delete config; }

int tenon_model_load(const char* path, const tenon_config* config, tenon_model** model) {
  return status_of([&] {
    *given(model, "model") = nullptr;
    const auto [threads, use_onednn] = config ? *config : tenon_config{};
    const ModelOptions options{.threads = threads ? *threads : default_threads(),
                               .use_onednn = use_onednn ? *use_onednn : default_use_onednn()};
    *model = new tenon_model{Model::load(given(path, "path"), options), options.threads};
  });
}

void tenon_model_free(tenon_model* model) { delete model; }

int tenon_model_threads(const tenon_model* model, int* threads) {
  return status_of([&] { *given(threads, "threads") = given(model, "model")->threads; });
}

int tenon_model_metadata(const tenon_model* model, const char* key, const char** value) {
  return status_of([&] {
    *given(value, "value") = nullptr;
    if (const std::string* found = model_of(model).metadata(given(key, "key"))) {
      *value = found->c_str();
    }
  });
}

int tenon_model_input_count(const tenon_model* model, int* count) {
  return status_of([&] { *given(count, "count") = std::ssize(model_of(model).inputs()); });
}

int tenon_model_output_count(const tenon_model* model, int* count) {
  return status_of([&] { *given(count, "count") = std::ssize(model_of(model).outputs()); });
}

int tenon_model_input(const tenon_model* model, int index, const char** name, DLTensor* spec) {
  return status_of([&] { describe(model_of(model).inputs(), index, name, spec); });
}

int tenon_model_output(const tenon_model* model, int index, const char** name, DLTensor* spec) {
  return status_of([&] { describe(model_of(model).outputs(), index, name, spec); });
}
