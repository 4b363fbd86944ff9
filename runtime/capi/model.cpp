// The C API's functions for plug-ins, configs and models.
#include "capi/model.h"

#include <optional>

#include "base/generator.h"
#include "capi/defaults.h"
#include "capi/status.h"
#include "plugin/dlpack.h"
#include "plugin/plugins.h"

using namespace tenon;

struct tenon_config {
  std::optional<int> threads;
  std::optional<bool> use_onednn;
};

namespace {

const Model& model_of(const tenon_model* model) { return *require_non_null(model, "model")->model; }

void describe_tensor(const std::vector<TensorInfo>& tensors, int index, const char** name,
                     DLTensor* spec) {
  if (index < 0 || index >= std::ssize(tensors)) {
    throw Error(Error::Kind::argument,
                "the index is " + std::to_string(index) +
                    ". Use one that is at least 0 and less than the count, " +
                    std::to_string(tensors.size()) + ".");
  }
  const TensorInfo& info = tensors[index];
  if (name) *name = info.name.c_str();
  if (!spec) return;
  *spec = {.device = {kDLCPU, 0},
           .ndim = static_cast<int32_t>(info.shape.size()),
           .dtype = dlpack_type(info.dtype),
           .shape = const_cast<int64_t*>(info.shape.data())};
}

}  // namespace

int tenon_load_plugin(const char* path) {
  return run_with_status([&] { load_plugin(require_non_null(path, "path")); });
}

int tenon_manual_seed(uint64_t seed) {
  return run_with_status([&] { seed_generator(seed); });
}

int tenon_config_create(tenon_config** config) {
  return run_with_status([&] {
    *require_non_null(config, "config") = nullptr;
    *config = new tenon_config;
  });
}

int tenon_config_set_threads(tenon_config* config, int threads) {
  return run_with_status([&] {
    if (threads < 1 || threads > kMaxThreads) {
      throw Error(Error::Kind::argument, "threads is " + std::to_string(threads) +
                                             ". Use a number from 1 to " +
                                             std::to_string(kMaxThreads) + ".");
    }
    require_non_null(config, "config")->threads = threads;
  });
}

int tenon_config_set_use_onednn(tenon_config* config, int use_onednn) {
  return run_with_status([&] { require_non_null(config, "config")->use_onednn = use_onednn != 0; });
}

void tenon_config_free(tenon_config* config) { delete config; }

int tenon_model_load(const char* path, const tenon_config* config, tenon_model** model) {
  return run_with_status([&] {
    *require_non_null(model, "model") = nullptr;
    const auto [threads, use_onednn] = config ? *config : tenon_config{};
    const ModelOptions options{.threads = threads ? *threads : default_threads(),
                               .use_onednn = use_onednn ? *use_onednn : default_use_onednn()};
    *model = new tenon_model{Model::load(require_non_null(path, "path"), options)};
  });
}

void tenon_model_free(tenon_model* model) { delete model; }

int tenon_model_threads(const tenon_model* model, int* threads) {
  return run_with_status(
      [&] { *require_non_null(threads, "threads") = model_of(model).options().threads; });
}

int tenon_model_metadata(const tenon_model* model, const char* key, const char** value) {
  return run_with_status([&] {
    *require_non_null(value, "value") = nullptr;
    if (const std::string* found = model_of(model).metadata(require_non_null(key, "key"))) {
      *value = found->c_str();
    }
  });
}

int tenon_model_input_count(const tenon_model* model, int* count) {
  return run_with_status(
      [&] { *require_non_null(count, "count") = std::ssize(model_of(model).inputs()); });
}

int tenon_model_output_count(const tenon_model* model, int* count) {
  return run_with_status(
      [&] { *require_non_null(count, "count") = std::ssize(model_of(model).outputs()); });
}

int tenon_model_input(const tenon_model* model, int index, const char** name, DLTensor* spec) {
  return run_with_status([&] { describe_tensor(model_of(model).inputs(), index, name, spec); });
}

int tenon_model_output(const tenon_model* model, int index, const char** name, DLTensor* spec) {
  return run_with_status([&] { describe_tensor(model_of(model).outputs(), index, name, spec); });
}
