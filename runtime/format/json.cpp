#include "format/json.h"

#include <nlohmann/json.hpp>
#include <optional>

namespace tenon {
namespace {

constexpr int kDeepest = 128;

bool is_too_deep(std::string_view text) {
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && depth <= kDeepest; ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) i += c == '\\';
    if (!quoted) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > kDeepest;
}

std::optional<std::string> path_to(const nlohmann::json& part, const nlohmann::json& whole) {
  if (&part == &whole) return "";
  if (!whole.is_structured()) return std::nullopt;
  for (const auto& item : whole.items()) {
    if (const auto rest = path_to(part, item.value())) return "/" + item.key() + *rest;
  }
  return std::nullopt;
}

}  // namespace

Error damaged(const std::string& fault) {
  return {Error::Kind::model_file,
          "the model is damaged: " + fault + ". Download, copy or export it again."};
}

struct Json::Document {
  nlohmann::json root;
  std::string name;
};

Json Json::parse(std::string_view text, std::string name) {
  if (is_too_deep(text)) throw damaged(name + " is nested too deeply");
  const auto document = std::make_shared<Document>();
  document->root = nlohmann::json::parse(text.begin(), text.end(), nullptr, false);
  if (document->root.is_discarded()) throw damaged(name + " is not JSON");
  document->name = std::move(name);
  return {document, document->root};
}

bool Json::has(std::string_view key) const { return value_->contains(key); }

Json Json::operator[](std::string_view key) const {
  const auto found = value_->find(key);
  if (found == value_->end()) refuse("has no '" + std::string(key) + "'");
  return {document_, *found};
}

std::vector<Json> Json::items() const {
  if (!is_list()) refuse("is not a list");
  std::vector<Json> result;
  for (const nlohmann::json& item : *value_) result.push_back({document_, item});
  return result;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!is_table()) refuse("is not a table");
  std::vector<std::pair<std::string, Json>> result;
  for (const auto& item : value_->items()) {
    result.emplace_back(item.key(), Json(document_, item.value()));
  }
  return result;
}

bool Json::is_list() const { return value_->is_array(); }
bool Json::is_text() const { return value_->is_string(); }
bool Json::is_table() const { return value_->is_object(); }

bool Json::flag() const { return value_->is_boolean() ? value_->get<bool>() : integer(0, 1); }

int64_t Json::integer(int64_t least, int64_t most) const {
  if (!value_->is_number_integer() ||
      (value_->is_number_unsigned() && value_->get<uint64_t>() > INT64_MAX)) {
    refuse("is not an integer of 64 bits");
  }
  const auto value = value_->get<int64_t>();
  if (value < least || value > most) refuse("is out of range, at " + std::to_string(value));
  return value;
}

double Json::real() const {
  if (!value_->is_number()) refuse("is not a number");
  return value_->get<double>();
}

const std::string& Json::text() const {
  if (!is_text()) refuse("is not a string");
  const auto& value = value_->get_ref<const std::string&>();
  if (value.find('\0') != value.npos) refuse("holds a null character");
  return value;
}

void Json::refuse(const std::string& fault) const {
  const std::string path = path_to(*value_, document_->root).value_or("");
  throw damaged((path.empty() ? "" : path.substr(1) + " of ") + document_->name + " " + fault);
}

}  // namespace tenon
