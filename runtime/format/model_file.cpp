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

constexpr int kFormat = 1;
constexpr int64_t kLengthBytes = 8;
constexpr std::string_view kMetadata = "__metadata__";
// In the order of `DType`.
constexpr std::array<std::string_view, 10> kCodes{"BOOL", "U8",  "I8",   "I16", "I32",
                                                  "I64",  "F16", "BF16", "F32", "F64"};

[[noreturn]] void refuse(const std::string& message) {
  throw Error(Error::Kind::model_file, message);
}

[[noreturn]] void refuse_cut_short(const std::string& detail) {
  refuse("the file is cut short: " + detail + ". Download, copy or export it again.");
}

[[noreturn]] void refuse_unreadable() {
  refuse("the file cannot be read: " + std::generic_category().message(errno) +
         ". Check its path and its permissions.");
}

// Names what users take for a model, by how it starts.
[[noreturn]] void refuse_other_kind(std::string_view start) {
  constexpr const char* kDeepmd =
      "not a Tenon model. If it is DeePMD-kit's, run `tenon convert FILE MODEL.tenon`.";
  constexpr std::pair<std::string_view, const char*> kKinds[]{
      {"PK\x03\x04",
       "a zip archive, as torch.save() writes. Export the model with tenon.export()."},
      {"\x80", "a pickle, which could run code. Export the model with tenon.export()."},
      {"\x08", "an ONNX model, which the runtime does not read. Convert it to .tenon in Python."},
      {"\n", kDeepmd},
      {"\x89HDF", kDeepmd},
      {"version https://git-lfs", "a Git LFS pointer, not the data. Run `git lfs pull`."},
      {"<", "a web page. Download the raw file instead."},
      {"\x1f\x8b", "a compressed file. Unpack it with gunzip."}};
  for (const auto& [prefix, kind] : kKinds) {
    if (start.starts_with(prefix)) refuse(std::string("this is ") + kind);
  }
  refuse("this is not a Tenon model, or its start is damaged. Give a file from tenon.export().");
}

Layout layout_of(const Json& entry) {
  const auto code = std::ranges::find(kCodes, entry["dtype"].text());
  if (code == kCodes.end()) entry["dtype"].refuse("is not a dtype of Tenon");
  Dims shape;
  for (const Json& size : entry["shape"].items()) shape.push_back(size.integer());
  if (!is_valid_shape(shape)) entry["shape"].refuse("is not one that a tensor can have");
  return Layout::row_major(static_cast<DType>(code - kCodes.begin()), shape);
}

}  // namespace

ModelFile::Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
ModelFile::ModelFile(const std::string& path)
    : file_{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
  struct stat status;
  if (file_.number < 0 || fstat(file_.number, &status) != 0) refuse_unreadable();
  if (S_ISDIR(status.st_mode)) refuse("this is a folder. Give the path of a .tenon file.");
  if (!S_ISREG(status.st_mode)) refuse("this is a pipe or a device. Give a regular file.");
  size_ = status.st_size;
  if (size_ == 0) refuse("the file is empty. Download, copy or export it again.");

  const Json header = Json::parse(read_header(), "its header");
  take_metadata(header);
  take_entries(header);
}

std::string ModelFile::read_header() {
  std::string start(std::min<int64_t>(size_, 32), 0);
  read_bytes(start.data(), std::ssize(start), 0);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(size_, kLengthBytes));
  if (length > kMostHeaderBytes || (size_ > kLengthBytes && start[kLengthBytes] != '{')) {
    refuse_other_kind(start);
  }
  data_start_ = kLengthBytes + static_cast<int64_t>(length);
  if (size_ < data_start_) refuse_cut_short("it ends within its header");
  std::string text(length, 0);
  read_bytes(text.data(), std::ssize(text), kLengthBytes);
  return text;
}

void ModelFile::take_metadata(const Json& header) {
  if (!header.has(kMetadata) || !header[kMetadata].has("tenon.format")) {
    refuse(
        "this is a safetensors checkpoint, which has weights but no graph. Load it into its model "
        "with tenon.load(), and export that with tenon.export().");
  }
  const Json format = header[kMetadata]["tenon.format"];
  const std::string& text = format.text();
  int64_t version = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), version).ptr;
  if (version < 1 || *end) format.refuse("is not a version");
  if (version > kFormat) {
    refuse("format " + text + " is newer than this Tenon reads (up to " + std::to_string(kFormat) +
           "). Upgrade Tenon.");
  }
  graph_ = header[kMetadata]["tenon.graph"].text();
  for (const auto& [key, value] : header[kMetadata].members()) {
    if (!key.starts_with("tenon.")) metadata_.emplace(key, value.text());
  }
}

void ModelFile::take_entries(const Json& header) {
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (const auto& [name, entry] : header.members()) {
    if (name == kMetadata) continue;
    const Layout layout = layout_of(entry);
    const std::vector<Json> offsets = entry["data_offsets"].items();
    if (offsets.size() != 2) entry["data_offsets"].refuse("is not a pair");
    const int64_t begin = offsets[0].integer(0, INT64_MAX / 2), end = offsets[1].integer(begin);
    if (end - begin != layout.bytes()) entry.refuse("has too many or few bytes for its shape");
    entries_.emplace(name, Entry{layout, begin});
    spans.emplace_back(begin, end);
  }
  std::ranges::sort(spans);
  int64_t needed = data_start_;
  for (const auto& [begin, end] : spans) {
    if (data_start_ + begin != needed) throw damaged("its tensors overlap, or leave a gap");
    needed = data_start_ + end;
  }
  const std::string has = "it has " + std::to_string(size_) + " bytes";
  if (size_ < needed) refuse_cut_short(has + " of " + std::to_string(needed));
  if (size_ > needed)
    throw damaged(has + ", and its header accounts for " + std::to_string(needed));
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
    throw damaged("'" + name + "' holds booleans that are neither 0 nor 1");
  }
  return {layout, storage, storage->data()};
}

void ModelFile::read_bytes(void* to, int64_t bytes, int64_t offset) const {
  for (int64_t done = 0; done < bytes;) {
    const auto count =
        pread(file_.number, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count == 0) refuse_cut_short("it shrank while it was read");
    if (count < 0 && errno != EINTR) refuse_unreadable();
    done += std::max<int64_t>(count, 0);
  }
}

}  // namespace tenon
