#pragma once

#include <map>
#include <string>

#include "format/constant.h"

namespace tenon {

class Json;

// An open `.tenon` file whose header has been checked. Tensors are read only when asked for. The
// caller adds the file's name to an error.
class ModelFile {
 public:
  explicit ModelFile(const std::string& path);

  const std::string& graph() const { return graph_; }
  // The entries of the metadata that are not Tenon's own.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  // Null if the file has no such tensor.
  const Layout* layout(const std::string& name) const;
  Constant read(const std::string& name) const;

 private:
  struct Descriptor {
    ~Descriptor();
    int number;
  };
  struct Entry {
    Layout layout;
    int64_t begin;
  };

  std::string read_header();
  void take_metadata(const Json& header);
  void take_entries(const Json& header);
  void read_bytes(void* to, int64_t bytes, int64_t offset) const;

  Descriptor file_;
  int64_t size_ = 0, data_start_ = 0;
  std::string graph_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, Entry> entries_;
};

}  // namespace tenon
