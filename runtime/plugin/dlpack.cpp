#include "plugin/dlpack.h"

#include <tenon/plugin.h>

#include <algorithm>

#include "base/error.h"
#include "kernel/validation.h"

namespace tenon {
namespace {

// Older copies of dlpack.h lack kDLBool.
constexpr uint8_t kBool = 6;
// In the order of `DType`.
constexpr std::array<uint8_t, 10> kDLPackCodes{kBool,  kDLUInt,  kDLInt,    kDLInt,   kDLInt,
                                               kDLInt, kDLFloat, kDLBfloat, kDLFloat, kDLFloat};
constexpr double kMaxAddressableElements = 0x1p53;

void require(bool condition, const char* message) {
  if (!condition) throw Error(Error::Kind::argument, message);
}

}  // namespace

DLDataType dlpack_type(DType dtype) {
  return {kDLPackCodes[static_cast<int>(dtype)], static_cast<uint8_t>(8 * item_size(dtype)), 1};
}

DType from_dlpack(DLDataType type) {
  for (size_t i = 0; i < kDLPackCodes.size(); ++i) {
    const DLDataType known = dlpack_type(static_cast<DType>(i));
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1) {
      return static_cast<DType>(i);
    }
  }
  throw Error(Error::Kind::dtype,
              "the dtype {code " + std::to_string(type.code) + ", bits " +
                  std::to_string(type.bits) + ", lanes " + std::to_string(type.lanes) +
                  "} is not one that Tenon supports. Use one such as {kDLFloat, 32, 1}.");
}

DLTensor dlpack_tensor(const Layout& layout, void* data) {
  return {data,
          {kDLCPU, 0},
          layout.rank(),
          dlpack_type(layout.dtype),
          const_cast<int64_t*>(layout.shape.data()),
          const_cast<int64_t*>(layout.strides.data()),
          0};
}

void check_sizes(const Dims& shape) {
  double count = 1;
  for (const int64_t size : shape) {
    if (size < 0) {
      throw Error(Error::Kind::shape, "a size is " + std::to_string(size) + ". Use 0 or more.");
    }
    count *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (count > kMaxAddressableElements) {
    throw Error(Error::Kind::shape,
                "a tensor of shape " + shape_text(shape) +
                    " is too large: the limit is 2^53 elements. Check its sizes.");
  }
}

void* read_tensor(const DLTensor* tensor, Layout& layout) {
  require(tensor, "the tensor is NULL. Give the address of a DLTensor.");
  if (tensor->device.device_type != kDLCPU) {
    throw Error(Error::Kind::argument,
                "the tensor is not on the CPU: its device type is " +
                    std::to_string(tensor->device.device_type) +
                    ". Give a tensor in host memory, with the device {kDLCPU, 0}.");
  }
  const int rank = tensor->ndim;
  if (rank < 0 || rank > TENON_MAX_RANK) {
    throw Error(Error::Kind::argument,
                "the tensor's ndim is " + std::to_string(rank) + ". Use 0 to 32.");
  }
  require(tensor->shape || rank == 0, "the tensor's shape is NULL. Give a size for each axis.");
  layout.dtype = from_dlpack(tensor->dtype);
  layout.shape.assign(tensor->shape, tensor->shape + rank);
  check_sizes(layout.shape);

  const bool is_empty = layout.numel() == 0;
  layout.strides.resize(rank);
  double extent = 0;
  for (int64_t axis = rank - 1, step = 1; axis >= 0; --axis) {
    const int64_t size = std::max<int64_t>(layout.shape[axis], 1);
    // Strides that address no element are replaced with row-major ones, whatever the caller gave.
    layout.strides[axis] = tensor->strides && size > 1 && !is_empty ? tensor->strides[axis] : step;
    extent += std::abs(static_cast<double>(layout.strides[axis])) * static_cast<double>(size - 1);
    step *= size;
  }
  if (extent > kMaxAddressableElements) {
    throw Error(Error::Kind::argument,
                "the tensor's strides are too large: " + shape_text(layout.strides) +
                    " span more than 2^53 elements. Count strides in elements, not in bytes.");
  }

  const uintptr_t address = reinterpret_cast<uintptr_t>(tensor->data) + tensor->byte_offset;
  require(is_empty || tensor->data, "the tensor's data is NULL. Point it at the elements.");
  require(is_empty || address % item_size(layout.dtype) == 0,
          "the tensor's data is misaligned. Align data + byte_offset to one element.");
  return reinterpret_cast<void*>(address);
}

}  // namespace tenon
