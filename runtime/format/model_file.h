// Reads the safetensors container of a `.tenon` file.
#pragma once

#include <map>
#include <string>

#include "format/constant.h"

namespace tenon {

class Json;

// An open `.tenon` file whose header has been validated. A tensor is read only on request. The
// caller adds the file's name to error messages.
class ModelFile {
 public:
  explicit ModelFile(const std::string& path);

  const std::string& graph() const { return graph_; }
  // The metadata entries whose keys do not start with "tenon.".
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  // Returns null if the file has no such tensor.
  const Layout* layout(const std::string& name) const;
  Constant read(const std::string& name) const;

 private:
  struct FileDescriptor {
    ~FileDescriptor();
    int fd;
  };
  struct TensorEntry {
    Layout layout;
    int64_t begin;
  };

  std::string read_header();
  void parse_metadata(const Json& header);
  void parse_tensor_entries(const Json& header);
  void read_bytes(void* to, int64_t bytes, int64_t offset) const;

  FileDescriptor file_;
  int64_t size_ = 0, data_start_ = 0;
  std::string graph_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, TensorEntry> entries_;
};

}  // namespace tenon
