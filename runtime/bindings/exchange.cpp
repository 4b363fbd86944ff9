// The parts of the buffer protocol and of DLPack that NumPy cannot provide for tensors.
#include <tenon/dltensor.h>

#include "bindings/bindings.h"

namespace tenon {
namespace {

// Exposes the bytes that a tensor spans as a Python buffer. While a writable buffer exists, nothing
// that is derived from the storage is cached.
class ExportedBuffer {
 public:
  ExportedBuffer(const TensorObject& tensor, bool writable)
      : storage_(tensor.storage), writable_(writable) {
    pull_from_linked(*storage_);
    const auto [first, last] = tensor.layout->extent();
    bytes_ = {tensor.data + first, tensor.data + last};
    if (writable_) ++storage_->exports;
    ++thread_state().uncacheable_events;
  }
  ~ExportedBuffer() {
    if (!writable_) return;
    ++storage_->unseen_writes;
    --storage_->exports;
  }
  ExportedBuffer(const ExportedBuffer&) = delete;

  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const ExportedBuffer& exported = *nb::inst_ptr<ExportedBuffer>(self);
    return PyBuffer_FillInfo(view, self, exported.bytes_.data(), std::ssize(exported.bytes_),
                             !exported.writable_, flags);
  }

 private:
  std::shared_ptr<Storage> storage_;
  std::span<std::byte> bytes_;
  bool writable_;
};

// Mirrors DLManagedTensorVersioned, which an older dlpack.h on the build machine would lack.
struct VersionedTensor {
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  DLTensor tensor;
};
constexpr uint64_t kReadOnlyFlag = 1;

struct DLPackCapsule {
  explicit DLPackCapsule(nb::handle capsule) {
    const auto content = [&](const char* name) {
      return PyCapsule_IsValid(capsule.ptr(), name) ? PyCapsule_GetPointer(capsule.ptr(), name)
                                                    : nullptr;
    };
    if (auto* managed = static_cast<VersionedTensor*>(content("dltensor_versioned"))) {
      // Another major version may have a different struct layout.
      if (managed->major != 1) {
        const std::string message =
            "expected DLPack major version 1, got " + std::to_string(managed->major);
        throw nb::buffer_error(message.c_str());
      }
      tensor = &managed->tensor;
      is_read_only = managed->flags & kReadOnlyFlag;
    } else if (auto* plain = static_cast<DLManagedTensor*>(content("dltensor"))) {
      tensor = &plain->dl_tensor;
    } else {
      throw nb::buffer_error(
          "a DLPack capsule can be consumed only once, and this one is used up or holds no tensor");
    }
  }

  DLTensor* tensor;
  bool is_read_only = false;
};

}  // namespace

void bind_exchange(nb::module_& module) {
  static PyType_Slot slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(ExportedBuffer::get_buffer)}, {}};
  nb::class_<ExportedBuffer>(module, "ExportedBuffer", nb::type_slots(slots))
      .def("__init__", [](ExportedBuffer* self, nb::handle tensor, bool writable) {
        new (self) ExportedBuffer(tensor_of(tensor), writable);
      });
  module.def("retag_dlpack", [](nb::handle capsule, int from, int to) {
    DLDataType& type = DLPackCapsule(capsule).tensor->dtype;
    if (type.code != from || type.bits != 16) return false;
    type.code = static_cast<uint8_t>(to);
    return true;
  });
  module.def("is_dlpack_read_only",
             [](nb::handle capsule) { return DLPackCapsule(capsule).is_read_only; });
}

}  // namespace tenon
