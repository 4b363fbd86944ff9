#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "base/error.h"

namespace tenon {

// The error for a model that contradicts its own format.
Error damaged(const std::string& fault);

// A part of untrusted JSON. Asking it for what it does not hold throws `damaged`.
class Json {
 public:
  // `name` is what messages call the whole.
  static Json parse(std::string_view text, std::string name);

  bool has(std::string_view key) const;
  Json operator[](std::string_view key) const;
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;

  bool is_list() const;
  bool is_text() const;
  bool is_table() const;

  bool flag() const;
  int64_t integer(int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  double real() const;
  const std::string& text() const;

  // Says where this part is, then `fault`.
  [[noreturn]] void refuse(const std::string& fault) const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const nlohmann::json& value)
      : document_(std::move(document)), value_(&value) {}

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
};

}  // namespace tenon
