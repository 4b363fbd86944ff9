#include "plan/views.h"

#include "kernel/schema.h"

namespace tenon {
namespace {

std::optional<ViewLayout> reshape_view(const Layout& x, Layout result) {
  // Merge adjacent axes that are contiguous with each other into runs, each with a size and a
  // stride. The new axes must then split those runs evenly.
  std::vector<std::pair<int64_t, int64_t>> runs;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape[axis], stride = x.strides[axis];
    if (size == 1) continue;
    if (!runs.empty() && runs.back().second == size * stride) {
      runs.back() = {runs.back().first * size, stride};
    } else {
      runs.emplace_back(size, stride);
    }
  }
  int64_t remaining = 1, stride = 1;
  for (int axis = result.rank(); axis-- > 0;) {
    const int64_t size = result.shape[axis];
    if (remaining == 1 && size > 1) {
      std::tie(remaining, stride) = runs.back();
      runs.pop_back();
    }
    if (remaining % size != 0) return std::nullopt;
    result.strides[axis] = stride;
    remaining /= size;
    stride *= size;
  }
  return ViewLayout{result};
}

}  // namespace

bool is_view(std::string_view op) {
  const OpSchema* schema = find_schema(op);
  return schema && schema->is_view;
}

void check_view(const Signature& s) {
  const Layout &x = s.inputs[0], &y = s.outputs[0];
  if (s.op == "reshape") {
    check(x.dtype == y.dtype && x.numel() == y.numel(), "the same dtype and number of elements");
  } else if (s.op == "permute") {
    const Dims& dims = s.dims("dims");
    check(std::ssize(dims) == x.rank() && are_distinct_axes(dims, x.rank()),
          "dims to list each axis once");
    Dims shape;
    for (const int64_t axis : dims) shape.push_back(x.shape[axis]);
    check_tensor("the output", y, x.dtype, shape);
  } else if (s.op == "expand") {
    check_tensor("the output", y, x.dtype, broadcast_shapes(x.shape, y.shape));
  } else if (s.op == "slice") {
    check_slice(s, y);
  } else {
    check(s.op == "diagonal", "a view that the planner implements");
    check(x.rank() >= 2 && x.shape.end()[-2] == x.shape.back(), "square matrices");
    check_tensor("the output", y, x.dtype, {x.shape.begin(), x.shape.end() - 1});
  }
}

std::optional<ViewLayout> view_of(const Signature& s) {
  const Layout& x = s.inputs[0];
  ViewLayout view{s.outputs[0]};
  Dims& strides = view.layout.strides;
  if (view.layout.numel() == 0) return view;
  if (s.op == "reshape") return reshape_view(x, view.layout);

  if (s.op == "permute") {
    for (int axis = 0; axis < x.rank(); ++axis) strides[axis] = x.strides[s.dims("dims")[axis]];
  } else if (s.op == "expand") {
    const int added = view.layout.rank() - x.rank();
    for (int axis = -added; axis < x.rank(); ++axis) {
      strides[added + axis] = axis < 0 || x.shape[axis] == 1 ? 0 : x.strides[axis];
    }
  } else if (s.op == "slice") {
    const int64_t dim = s.integer("dim");
    strides = x.strides;
    if (view.layout.shape[dim] > 1) strides[dim] *= s.integer("step");
    view.offset = s.integer("start") * x.strides[dim] * item_size(x.dtype);
  } else {
    strides.assign(x.strides.begin(), x.strides.end() - 1);
    strides.back() += x.strides.back();
  }
  return view;
}

}  // namespace tenon
