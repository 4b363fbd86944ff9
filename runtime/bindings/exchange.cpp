// What NumPy cannot do for us when memory is lent to other libraries.
#include <tenon/dltensor.h>

#include "bindings/bindings.h"

namespace tenon {
namespace {

// The bytes that a tensor spans, as a Python buffer. While a writable one lives, nothing made
// from the storage is cached.
class Loan {
 public:
  Loan(const TensorObject& tensor, bool writable) : storage_(tensor.storage), writable_(writable) {
    pull_from_linked(*storage_);
    const auto [first, last] = tensor.layout->extent();
    bytes_ = {tensor.data + first, tensor.data + last};
    if (writable_) ++storage_->exports;
    ++thread_state().taints;
  }
  ~Loan() {
    if (!writable_) return;
    ++storage_->unseen_writes;
    --storage_->exports;
  }
  Loan(const Loan&) = delete;

  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const Loan& loan = *nb::inst_ptr<Loan>(self);
    return PyBuffer_FillInfo(view, self, loan.bytes_.data(), std::ssize(loan.bytes_),
                             !loan.writable_, flags);
  }

 private:
  std::shared_ptr<Storage> storage_;
  std::span<std::byte> bytes_;
  bool writable_;
};

// DLManagedTensorVersioned, which an older dlpack.h on the machine would lack.
struct Versioned {
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  DLTensor tensor;
};
constexpr uint64_t kReadOnly = 1;

struct Capsule {
  explicit Capsule(nb::handle capsule) {
    const auto content = [&](const char* name) {
      return PyCapsule_IsValid(capsule.ptr(), name) ? PyCapsule_GetPointer(capsule.ptr(), name)
                                                    : nullptr;
    };
    if (auto* managed = static_cast<Versioned*>(content("dltensor_versioned"))) {
      // Another major version lays out the rest in another way.
      if (managed->major != 1) throw nb::buffer_error("its major version is not 1");
      tensor = &managed->tensor;
      is_read_only = managed->flags & kReadOnly;
    } else if (auto* plain = static_cast<DLManagedTensor*>(content("dltensor"))) {
      tensor = &plain->dl_tensor;
    } else {
      throw nb::buffer_error("a capsule serves once, and this one is used up or holds no tensor");
    }
  }

  DLTensor* tensor;
  bool is_read_only = false;
};

}  // namespace

void bind_exchange(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(Loan::get_buffer)}, {}};
  nb::class_<Loan>(module, "Loan", nb::type_slots(slots))
      .def("__init__", [](Loan* self, nb::handle tensor, bool writable) {
        new (self) Loan(tensor_of(tensor), writable);
      });
  module.def("retag_dlpack", [](nb::handle capsule, int from, int to) {
    DLDataType& type = Capsule(capsule).tensor->dtype;
    if (type.code != from || type.bits != 16) return false;
    type.code = static_cast<uint8_t>(to);
    return true;
  });
  module.def("is_dlpack_read_only",
             [](nb::handle capsule) { return Capsule(capsule).is_read_only; });
}

}  // namespace tenon
