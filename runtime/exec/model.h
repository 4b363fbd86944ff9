#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "exec/plan_cache.h"
#include "kernel/weight_cache.h"
#include "plan/stages.h"

namespace tenon {

struct ModelOptions {
  int threads = 1;
  bool use_onednn = true;
  // Whether dynamic dimensions are likely to change from call to call. Layers that have them then
  // get kernels that need no JIT compilation.
  bool expects_new_sizes = true;
};

// The name, dtype and shape of a model's input or output.
struct TensorInfo {
  std::string name;
  DType dtype;
  // A dynamic dimension is -1.
  Dims shape;
  // For each axis: an empty string for a static size, the name of a symbol, or "?" for any other
  // expression.
  std::vector<std::string> symbols;
};

// A graph with its constants and its cached plans. Any number of threads may share it. Every
// failure is an `Error` or std::bad_alloc.
class Model {
 public:
  static std::unique_ptr<Model> load(const std::string& path, ModelOptions options);
  // Takes a graph that this process made, which may update its inputs. The constants are not
  // copied, and one that nothing else holds is freed once it is folded or packed.
  Model(std::string_view json, std::map<std::string, Constant> constants, ModelOptions options);

  const ModelOptions& options() const { return options_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  // Returns null unless the model's file has this metadata entry.
  const std::string* metadata(const std::string& key) const;
  // For an unknown name, these throw an argument error that lists the known names.
  size_t input_index(std::string_view name) const;
  size_t output_index(std::string_view name) const;

  // Throws unless the input at `index` can have this layout, whatever the other inputs are.
  void check_input(size_t index, const Layout& layout) const;
  // The path is empty unless the model came from a file.
  const std::string& path() const { return path_; }
  const FoldedGraph& folded() const { return folded_; }
  // Returns null unless the graph has control nodes.
  const StagedGraph* stages() const { return stages_.get(); }
  PlanCache& plans() const { return plans_; }
  const WeightOwner& weight_owner() const { return weight_owner_; }
  // Drops the cached plans. Each session keeps the plan that it ran last.
  void release() const;

 private:
  Model(std::string_view json, const TensorSource& tensors, ModelOptions options, std::string path);

  ModelOptions options_;
  std::string path_;
  std::map<std::string, std::string> metadata_;
  std::vector<TensorInfo> inputs_, outputs_;
  FoldedGraph folded_;
  std::unique_ptr<const StagedGraph> stages_;
  mutable PlanCache plans_;
  WeightOwner weight_owner_;
};

}  // namespace tenon
