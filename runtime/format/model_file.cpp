#include "format/model_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <system_error>

#include "format/json.h"
#include "format/limits.h"

namespace tenon {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int kFormatVersion = 1;
constexpr int64_t kLengthBytes = 8;
constexpr std::string_view kMetadata = "__metadata__";
// In the order of `DType`.
constexpr std::array<std::string_view, 10> kSafetensorsDTypes{"BOOL", "U8",  "I8",   "I16", "I32",
                                                              "I64",  "F16", "BF16", "F32", "F64"};

[[noreturn]] void fail(const std::string& message) {
  throw Error(Error::Kind::model_file, message);
}

[[noreturn]] void fail_truncated(const std::string& detail) {
  fail("the file is cut short: " + detail + ". Download, copy or export it again.");
}

[[noreturn]] void fail_unreadable() {
  fail("the file cannot be read: " + std::generic_category().message(errno) +
       ". Check its path and its permissions.");
}

// Says what a file that is not a Tenon model really is, judging by its first bytes. This runs
// without Python, so it repeats the commonest cases of tenon/importers/formats.py.
[[noreturn]] void fail_wrong_format(std::string_view start) {
  constexpr const char* kDeepmdAdvice =
      "not a Tenon model. If it is DeePMD-kit's, run `tenon convert FILE MODEL.tenon`.";
  constexpr std::pair<std::string_view, const char*> kKnownFormats[]{
      {"PK\x03\x04",
       "a zip archive, as PyTorch writes. Export the model to ONNX, unless it is DeePMD-kit's, "
       "and run `tenon convert FILE MODEL.tenon`."},
      {"\x80",
       "a pickle, which could run code. Export the model to ONNX, and run `tenon convert`."},
      {"\x08",
       "an ONNX model, which the runtime does not read. Run `tenon convert FILE MODEL.tenon`."},
      {"\n", kDeepmdAdvice},
      {"\x89HDF", kDeepmdAdvice},
      {"version https://git-lfs", "a Git LFS pointer, not the data. Run `git lfs pull`."},
      {"<", "a web page. Download the raw file instead."},
      {"\x1f\x8b", "a compressed file. Unpack it with gunzip."}};
  for (const auto& [prefix, description] : kKnownFormats) {
    if (start.starts_with(prefix)) fail(std::string("this is ") + description);
  }
  fail("this is not a Tenon model, or its start is damaged. Give a file from tenon.export().");
}

Layout parse_layout(const Json& entry) {
  const auto code = std::ranges::find(kSafetensorsDTypes, entry["dtype"].text());
  if (code == kSafetensorsDTypes.end())
    entry["dtype"].fail_expecting("the safetensors code of a Tenon dtype, such as F32");
  Dims shape;
  for (const Json& size : entry["shape"].items()) shape.push_back(size.integer());
  if (!is_valid_shape(shape)) entry["shape"].fail_expecting(kValidShapeRule);
  return Layout::row_major(static_cast<DType>(code - kSafetensorsDTypes.begin()), shape);
}

}  // namespace

ModelFile::FileDescriptor::~FileDescriptor() {
  if (fd >= 0) close(fd);
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
ModelFile::ModelFile(const std::string& path)
    : file_{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
  struct stat status;
  if (file_.fd < 0 || fstat(file_.fd, &status) != 0) fail_unreadable();
  if (S_ISDIR(status.st_mode)) fail("this is a folder. Give the path of a .tenon file.");
  if (!S_ISREG(status.st_mode)) fail("this is a pipe or a device. Give a regular file.");
  size_ = status.st_size;
  if (size_ == 0) fail("the file is empty. Download, copy or export it again.");

  const Json header = Json::parse(read_header(), "its header");
  parse_metadata(header);
  parse_tensor_entries(header);
}

std::string ModelFile::read_header() {
  std::string start(std::min<int64_t>(size_, 32), 0);
  read_bytes(start.data(), std::ssize(start), 0);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(size_, kLengthBytes));
  if (length > kMaxHeaderBytes || (size_ > kLengthBytes && start[kLengthBytes] != '{')) {
    fail_wrong_format(start);
  }
  data_start_ = kLengthBytes + static_cast<int64_t>(length);
  if (size_ < data_start_) fail_truncated("it ends within its header");
  std::string text(length, 0);
  read_bytes(text.data(), std::ssize(text), kLengthBytes);
  return text;
}

void ModelFile::parse_metadata(const Json& header) {
  if (!header.has(kMetadata) || !header[kMetadata].has("tenon.format")) {
    fail(
        "this is a safetensors checkpoint, which has weights but no graph. Load it into its model "
        "with tenon.load(), and export that with tenon.export().");
  }
  const Json format = header[kMetadata]["tenon.format"];
  const std::string& text = format.text();
  int64_t version = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), version).ptr;
  if (version < 1 || *end) format.fail_expecting("a version number");
  if (version > kFormatVersion) {
    fail("format " + text + " is newer than this Tenon reads (up to " +
         std::to_string(kFormatVersion) + "). Upgrade Tenon.");
  }
  graph_ = header[kMetadata]["tenon.graph"].text();
  for (const auto& [key, value] : header[kMetadata].members()) {
    if (!key.starts_with("tenon.")) metadata_.emplace(key, value.text());
  }
}

void ModelFile::parse_tensor_entries(const Json& header) {
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (const auto& [name, entry] : header.members()) {
    if (name == kMetadata) continue;
    const Layout layout = parse_layout(entry);
    const std::vector<Json> offsets = entry["data_offsets"].items();
    if (offsets.size() != 2) entry["data_offsets"].fail_expecting("a start and an end");
    const int64_t begin = offsets[0].integer(0, INT64_MAX / 2);
    const int64_t end = offsets[1].integer(begin);
    if (end - begin != layout.bytes()) {
      entry.fail("has " + std::to_string(end - begin) + " bytes, but its dtype and shape need " +
                 std::to_string(layout.bytes()));
    }
    entries_.emplace(name, TensorEntry{layout, begin});
    spans.emplace_back(begin, end);
  }
  std::ranges::sort(spans);
  int64_t expected_end = data_start_;
  for (const auto& [begin, end] : spans) {
    if (data_start_ + begin != expected_end) {
      throw damaged_model_error("its tensors overlap, or leave a gap: expected one at offset " +
                                std::to_string(expected_end - data_start_) + ", got " +
                                std::to_string(begin));
    }
    expected_end = data_start_ + end;
  }
  const std::string has = "it has " + std::to_string(size_) + " bytes";
  if (size_ < expected_end) fail_truncated(has + " of " + std::to_string(expected_end));
  if (size_ > expected_end) {
    throw damaged_model_error(has + ", but its header accounts for " +
                              std::to_string(expected_end));
  }
}

const Layout* ModelFile::layout(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second.layout;
}

Constant ModelFile::read(const std::string& name) const {
  const auto& [layout, begin] = entries_.at(name);
  const auto storage = std::make_shared<Storage>(layout.bytes());
  const std::byte* data = storage->data();
  read_bytes(storage->data(), layout.bytes(), data_start_ + begin);
  // Kernels rely on a boolean being 0 or 1.
  if (layout.dtype == DType::b8 &&
      std::any_of(data, data + layout.bytes(), [](std::byte b) { return b > std::byte{1}; })) {
    throw damaged_model_error("'" + name + "' holds booleans that are neither 0 nor 1");
  }
  return {layout, storage, storage->data()};
}

void ModelFile::read_bytes(void* to, int64_t bytes, int64_t offset) const {
  for (int64_t done = 0; done < bytes;) {
    const auto count = pread(file_.fd, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count == 0) fail_truncated("it shrank while it was read");
    if (count < 0 && errno != EINTR) fail_unreadable();
    done += std::max<int64_t>(count, 0);
  }
}

}  // namespace tenon
