#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "format/constant.h"

namespace tenon {

class Sizes;
struct FoldedGraph;
struct Plan;
struct StagedGraph;

struct ModelOptions {
  int threads = 1;
  bool use_onednn = true;
};

// An input or an output of a model.
struct Port {
  std::string name;
  DType dtype;
  // -1 where a run decides the size.
  Dims shape;
  // For each axis: empty for a fixed size, a symbol's name, or "?" for another expression.
  std::vector<std::string> symbols;
};

// A graph with its constants. It is immutable, and any number of threads may share it. Each fault
// is an `Error`, or std::bad_alloc.
class Model {
 public:
  static std::shared_ptr<const Model> load(const std::string& path, ModelOptions options);
  // For a graph that this process made, which may update its inputs. It shares the constants.
  static std::shared_ptr<const Model> from_graph(std::string_view json,
                                                 const std::map<std::string, Constant>& constants,
                                                 ModelOptions options);
  ~Model();

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  // Null unless the model's file has this entry.
  const std::string* metadata(const std::string& key) const;
  // An unknown name is an argument error that lists the known ones.
  size_t input_index(std::string_view name) const;
  size_t output_index(std::string_view name) const;

  // Throws unless input `index` can have this layout, whatever the other inputs are.
  void check_input(size_t index, const Layout& layout) const;
  // Empty unless the model came from a file.
  const std::string& path() const;
  const FoldedGraph& folded() const;
  // Null unless the graph has control nodes.
  const StagedGraph* staged() const;
  // The plan of a graph that has none, for inputs of these layouts, from the cache if it is there.
  std::shared_ptr<const Plan> plan(std::span<const Layout* const> inputs, bool row_major,
                                   bool inputs_overlap = false) const;
  // The same for a stage. `key` tells it, its sizes and these arguments from all others.
  std::shared_ptr<const Plan> plan(const std::string& key, const FoldedGraph& stage,
                                   const Sizes& sizes, std::span<const Layout* const> inputs,
                                   bool row_major, bool inputs_overlap) const;
  // Drops the cached plans. A session keeps the one that it ran last.
  void release() const;

 private:
  struct State;

  explicit Model(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tenon
