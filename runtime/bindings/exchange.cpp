// What NumPy cannot do for us when memory is lent to other libraries.
#include "bindings/bindings.h"

namespace tenon {
namespace {

// The bytes that a tensor spans, as a Python buffer. While a writable one lives, nothing made
// from the storage is cached.
class Loan {
 public:
  Loan(const TensorObject& tensor, bool writable) : storage_(tensor.storage), writable_(writable) {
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

// The type code of the DLTensor in a capsule, followed by the width in bits.
uint8_t* dlpack_type(nb::handle capsule) {
  constexpr int kVersionedHeader = 32, kTypeOffset = 20;
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned");
  void* managed =
      PyCapsule_GetPointer(capsule.ptr(), versioned ? "dltensor_versioned" : "dltensor");
  if (!managed) throw nb::python_error();
  // Another major version lays the rest out in another way.
  if (versioned && *static_cast<uint32_t*>(managed) != 1) {
    throw nb::buffer_error("its DLPack is not of version 1");
  }
  return static_cast<uint8_t*>(managed) + (versioned ? kVersionedHeader : 0) + kTypeOffset;
}

}  // namespace

void bind_exchange(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(Loan::get_buffer)}, {}};
  nb::class_<Loan>(module, "Loan", nb::type_slots(slots))
      .def("__init__", [](Loan* self, nb::handle tensor, bool writable) {
        new (self) Loan(tensor_of(tensor), writable);
      });
  module.def("retag_dlpack", [](nb::handle capsule, int from, int to) {
    uint8_t* type = dlpack_type(capsule);
    if (type[0] != from || type[1] != 16) return false;
    type[0] = static_cast<uint8_t>(to);
    return true;
  });
}

}  // namespace tenon
