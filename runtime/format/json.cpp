#include "format/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

namespace tenon {
namespace {

constexpr int kMaxDepth = 128;

// The parser recurses, so deep nesting must be refused before it could overflow the stack.
bool is_too_deep(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxDepth; ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return depth > kMaxDepth;
}

std::optional<std::string> path_to(const nlohmann::json& target, const nlohmann::json& root) {
  if (&target == &root) return "";
  if (!root.is_structured()) return std::nullopt;
  for (const auto& item : root.items()) {
    if (const auto rest = path_to(target, item.value())) return "/" + item.key() + *rest;
  }
  return std::nullopt;
}

// Prints a scalar or a short list of scalars, and names the type of anything larger.
std::string summarize(const nlohmann::json& value) {
  constexpr size_t kMaxItems = 40, kMaxCharacters = 100;
  if (value.is_object()) return "an object";
  if (value.is_array() &&
      (value.size() > kMaxItems || std::ranges::any_of(value, &nlohmann::json::is_structured))) {
    return "a list of " + std::to_string(value.size()) + " items";
  }
  const std::string text = value.dump(-1, ' ', true);
  return text.size() > kMaxCharacters ? text.substr(0, kMaxCharacters) + "..." : text;
}

}  // namespace

Error damaged_model_error(const std::string& problem) {
  return {Error::Kind::model_file,
          "the model is damaged: " + problem + ". Download, copy or export it again."};
}

struct Json::Document {
  nlohmann::json root;
  std::string name;
};

Json Json::parse(std::string_view text, std::string name) {
  if (is_too_deep(text))
    throw damaged_model_error(name + " is nested too deeply (the limit is " +
                              std::to_string(kMaxDepth) + " levels)");
  const auto document = std::make_shared<Document>();
  document->root = nlohmann::json::parse(text.begin(), text.end(), nullptr, false);
  if (document->root.is_discarded()) throw damaged_model_error(name + " is not JSON");
  document->name = std::move(name);
  return {document, document->root};
}

bool Json::has(std::string_view key) const { return value_->contains(key); }

Json Json::operator[](std::string_view key) const {
  const auto found = value_->find(key);
  if (found == value_->end()) fail("has no '" + std::string(key) + "'");
  return {document_, *found};
}

std::vector<Json> Json::items() const {
  if (!is_list()) fail_expecting("a list");
  std::vector<Json> result;
  for (const nlohmann::json& item : *value_) result.push_back({document_, item});
  return result;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!is_object()) fail_expecting("an object");
  std::vector<std::pair<std::string, Json>> result;
  for (const auto& item : value_->items()) {
    result.emplace_back(item.key(), Json(document_, item.value()));
  }
  return result;
}

bool Json::is_list() const { return value_->is_array(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_object() const { return value_->is_object(); }

bool Json::flag() const { return value_->is_boolean() ? value_->get<bool>() : integer(0, 1); }

int64_t Json::integer(int64_t min, int64_t max) const {
  if (!value_->is_number_integer() ||
      (value_->is_number_unsigned() && value_->get<uint64_t>() > INT64_MAX)) {
    fail_expecting("a 64-bit integer");
  }
  const auto value = value_->get<int64_t>();
  if (value < min || value > max) {
    const std::string upper = max == INT64_MAX ? " or more" : " to " + std::to_string(max);
    fail("is out of range: expected " + std::to_string(min) + upper + ", got " +
         std::to_string(value));
  }
  return value;
}

double Json::real() const {
  if (!value_->is_number()) fail_expecting("a number");
  return value_->get<double>();
}

const std::string& Json::text() const {
  if (!is_string()) fail_expecting("a string");
  const auto& value = value_->get_ref<const std::string&>();
  if (value.find('\0') != value.npos) fail_expecting("a string without null characters");
  return value;
}

void Json::fail_expecting(const std::string& expected) const {
  fail("is invalid: expected " + expected + ", got " + summarize(*value_));
}

void Json::fail(const std::string& problem) const {
  const std::string path = path_to(*value_, document_->root).value_or("");
  throw damaged_model_error((path.empty() ? "" : path.substr(1) + " of ") + document_->name + " " +
                            problem);
}

}  // namespace tenon
