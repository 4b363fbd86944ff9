#include "exec/model.h"

#include <algorithm>

#include "exec/plan_cache.h"
#include "format/model_file.h"
#include "plan/checks.h"
#include "plan/keys.h"
#include "plan/stages.h"

namespace tenon {
namespace {

std::vector<Port> ports(const Graph& graph, const std::vector<Named>& named) {
  std::vector<Port> result;
  for (const auto& [name, value] : named) {
    Port& port = result.emplace_back(name, graph.values[value].dtype);
    for (const auto& [number, is_computed] : graph.values[value].shape) {
      const bool is_symbol = is_computed && graph.sizes[number].op == Instruction::Op::symbol;
      port.shape.push_back(is_computed ? -1 : number);
      port.symbols.push_back(is_symbol ? graph.sizes[number].symbol : is_computed ? "?" : "");
    }
  }
  return result;
}

size_t index_of(std::string_view name, const std::vector<Port>& ports, const std::string& kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::string known;
  for (const Port& port : ports) known += (known.empty() ? "'" : ", '") + port.name + "'";
  throw Error(Error::Kind::argument,
              "the model has no " + kind + " '" + std::string(name) + "'. " +
                  (known.empty() ? "It has none at all. Name none."
                                 : "Its " + kind + "s are " + known + ". Use one of those."));
}

}  // namespace

struct Model::State {
  State(std::string_view json, const Tensors& tensors, ModelOptions options, std::string file)
      : options(options), path(std::move(file)) {
    if (options.threads < 1) {
      throw Error(Error::Kind::argument,
                  "threads is " + std::to_string(options.threads) + ". Use 1 or more.");
    }
    Graph graph = parse_graph(json);
    check_ops(graph, path.empty() ? Origin::process : Origin::file);
    inputs = ports(graph, graph.inputs);
    outputs = ports(graph, graph.outputs);
    folded = fold_constants(std::move(graph), tensors, options.threads);
    if (std::ranges::any_of(folded.graph.nodes, is_control, &Node::op)) {
      staged = std::make_unique<StagedGraph>(cut_into_stages(folded));
    }
  }

  ModelOptions options;
  std::string path;
  std::map<std::string, std::string> metadata;
  std::vector<Port> inputs, outputs;
  FoldedGraph folded;
  std::unique_ptr<const StagedGraph> staged;
  PlanCache plans;
};

Model::Model(std::unique_ptr<State> state) : state_(std::move(state)) {}

Model::~Model() = default;

std::shared_ptr<const Model> Model::load(const std::string& path, ModelOptions options) {
  if (path.find('\0') != path.npos) {
    throw Error(Error::Kind::argument, "the path holds a null character. Remove it.");
  }
  try {
    const ModelFile file(path);
    const Tensors tensors{[&](const std::string& name) { return file.layout(name); },
                          [&](const std::string& name) { return file.read(name); }};
    auto state = std::make_unique<State>(file.graph(), tensors, options, path);
    state->metadata = file.metadata();
    return std::shared_ptr<const Model>(new Model(std::move(state)));
  } catch (const Error& error) {
    throw Error(error.kind, path + ": " + error.what());
  }
}

std::shared_ptr<const Model> Model::from_graph(std::string_view json,
                                               const std::map<std::string, Constant>& constants,
                                               ModelOptions options) {
  const auto layout = [&](const std::string& name) {
    return constants.contains(name) ? &constants.at(name).layout : nullptr;
  };
  const Tensors tensors{layout, [&](const std::string& name) { return constants.at(name); }};
  return std::shared_ptr<const Model>(
      new Model(std::make_unique<State>(json, tensors, options, "")));
}

const std::vector<Port>& Model::inputs() const { return state_->inputs; }

const std::vector<Port>& Model::outputs() const { return state_->outputs; }

const std::string* Model::metadata(const std::string& key) const {
  const auto found = state_->metadata.find(key);
  return found == state_->metadata.end() ? nullptr : &found->second;
}

size_t Model::input_index(std::string_view name) const { return index_of(name, inputs(), "input"); }

size_t Model::output_index(std::string_view name) const {
  return index_of(name, outputs(), "output");
}

void Model::check_input(size_t index, const Layout& layout) const {
  tenon::check_input(state_->folded.graph, index, layout);
}

const std::string& Model::path() const { return state_->path; }

const FoldedGraph& Model::folded() const { return state_->folded; }

const StagedGraph* Model::staged() const { return state_->staged.get(); }

std::shared_ptr<const Plan> Model::plan(std::span<const Layout* const> inputs, bool row_major,
                                        bool inputs_overlap) const {
  std::string key{row_major, inputs_overlap};
  for (const Layout* layout : inputs) append_key(key, *layout);
  if (auto found = state_->plans.find(key)) return found;
  return plan(key, folded(), Sizes(folded().graph, inputs), inputs, row_major, inputs_overlap);
}

std::shared_ptr<const Plan> Model::plan(const std::string& key, const FoldedGraph& stage,
                                        const Sizes& sizes, std::span<const Layout* const> inputs,
                                        bool row_major, bool inputs_overlap) const {
  if (auto found = state_->plans.find(key)) return found;
  const auto [threads, use_onednn] = state_->options;
  Plan plan = make_plan(stage, sizes, inputs, {threads, use_onednn, row_major, inputs_overlap});
  return state_->plans.add(key, std::make_shared<const Plan>(std::move(plan)));
}

void Model::release() const { state_->plans.clear(); }

}  // namespace tenon
