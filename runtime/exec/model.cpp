#include "exec/model.h"

#include <algorithm>

#include "format/model_file.h"
#include "plan/graph_validation.h"

namespace tenon {
namespace {

std::vector<TensorInfo> describe_values(const Graph& graph, const std::vector<NamedValue>& named) {
  std::vector<TensorInfo> result;
  for (const auto& [name, value] : named) {
    TensorInfo& info = result.emplace_back(name, graph.values[value].dtype);
    for (const auto& [number, is_computed] : graph.values[value].shape) {
      const bool is_symbol = is_computed && graph.sizes[number].op == SizeInstruction::Op::symbol;
      info.shape.push_back(is_computed ? -1 : number);
      info.symbols.push_back(is_symbol ? graph.sizes[number].symbol : is_computed ? "?" : "");
    }
  }
  return result;
}

size_t index_of(std::string_view name, const std::vector<TensorInfo>& infos,
                const std::string& role) {
  const auto found = std::ranges::find(infos, name, &TensorInfo::name);
  if (found != infos.end()) return found - infos.begin();
  std::string known;
  for (const TensorInfo& info : infos) known += (known.empty() ? "'" : ", '") + info.name + "'";
  throw Error(Error::Kind::argument,
              "the model has no " + role + " '" + std::string(name) + "'. " +
                  (known.empty() ? "It has no " + role + "s, so do not name one."
                                 : "Its " + role + "s are " + known + ". Use one of those."));
}

void treat_sizes_as_recurring(std::vector<Node>& nodes) {
  for (Node& node : nodes) {
    node.last_dynamic_axis = -1;
    for (Subgraph& graph : node.graphs) treat_sizes_as_recurring(graph.nodes);
  }
}

TensorSource in_memory_source(std::map<std::string, Constant>& constants) {
  const auto layout = [&constants](const std::string& name) {
    return constants.contains(name) ? &constants.at(name).layout : nullptr;
  };
  return {layout, [&constants](const std::string& name) { return std::move(constants.at(name)); }};
}

}  // namespace

Model::Model(std::string_view json, const TensorSource& tensors, ModelOptions options,
             std::string path)
    : options_(options), path_(std::move(path)) {
  if (options.threads < 1) {
    throw Error(Error::Kind::argument,
                "threads is " + std::to_string(options.threads) + ". Use 1 or more.");
  }
  Graph graph = parse_graph(json);
  check_ops(graph, path_.empty() ? Origin::process : Origin::file);
  inputs_ = describe_values(graph, graph.inputs);
  outputs_ = describe_values(graph, graph.outputs);
  folded_ = fold_constants(std::move(graph), tensors, options.threads);
  if (!options.expects_new_sizes) treat_sizes_as_recurring(folded_.graph.nodes);
  if (std::ranges::any_of(folded_.graph.nodes, is_control, &Node::op)) {
    stages_ = std::make_unique<StagedGraph>(partition_into_stages(folded_));
  }
}

Model::Model(std::string_view json, std::map<std::string, Constant> constants, ModelOptions options)
    : Model(json, in_memory_source(constants), options, "") {}

std::unique_ptr<Model> Model::load(const std::string& path, ModelOptions options) {
  if (path.find('\0') != path.npos) {
    throw Error(Error::Kind::argument, "the path holds a null character. Remove it.");
  }
  try {
    const ModelFile file(path);
    const TensorSource tensors{[&](const std::string& name) { return file.layout(name); },
                               [&](const std::string& name) { return file.read(name); }};
    std::unique_ptr<Model> model(new Model(file.graph(), tensors, options, path));
    model->metadata_ = file.metadata();
    return model;
  } catch (const Error& error) {
    throw Error(error.kind, path + ": " + error.what());
  }
}

const std::string* Model::metadata(const std::string& key) const {
  const auto found = metadata_.find(key);
  return found == metadata_.end() ? nullptr : &found->second;
}

size_t Model::input_index(std::string_view name) const { return index_of(name, inputs(), "input"); }

size_t Model::output_index(std::string_view name) const {
  return index_of(name, outputs(), "output");
}

void Model::check_input(size_t index, const Layout& layout) const {
  tenon::check_input(folded_.graph, index, layout);
}

void Model::release() const { plans_.clear(); }

}  // namespace tenon
