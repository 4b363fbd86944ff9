// Checked access to the JSON in a model file.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/error.h"

namespace tenon {

// Returns the error for a model that violates the file format.
Error damaged_model_error(const std::string& problem);

// A value in an untrusted JSON document. An accessor throws the error of `damaged_model_error` if
// the value has another type or lacks the key.
class Json {
 public:
  // `name` is what error messages call the document.
  static Json parse(std::string_view text, std::string name);

  bool has(std::string_view key) const;
  Json operator[](std::string_view key) const;
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;

  bool is_list() const;
  bool is_string() const;
  bool is_object() const;

  bool flag() const;
  int64_t integer(int64_t min = INT64_MIN, int64_t max = INT64_MAX) const;
  double real() const;
  const std::string& text() const;

  // Throws an error that gives this value's path in the document, followed by `problem`.
  [[noreturn]] void fail(const std::string& problem) const;
  // Throws an error that gives this value's path, what was `expected` there, and the value.
  [[noreturn]] void fail_expecting(const std::string& expected) const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const nlohmann::json& value)
      : document_(std::move(document)), value_(&value) {}

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
};

}  // namespace tenon
