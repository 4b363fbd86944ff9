#include <algorithm>

#include "plan/families.h"

namespace tenon::family {
namespace {

int64_t axis_of(const Signature& s) {
  const int64_t dim = s.integer("dim");
  need(dim >= 0 && dim < s.inputs[0].rank(), "an axis that its operand has");
  return dim;
}

Dims replaced(Dims shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

// `part` is `whole` but for its size along the node's axis, which is returned.
int64_t size_along(const Signature& s, const Layout& part, const Layout& whole) {
  const int64_t dim = axis_of(s);
  need(part.rank() == whole.rank() && dim < whole.rank(), "ranks that agree");
  need(replaced(part.shape, dim, 0) == replaced(whole.shape, dim, 0), "shapes that agree");
  return part.shape[dim];
}

void check_range(const Signature& s, const Layout& part) {
  const Layout& whole = s.inputs[0];
  const int64_t count = size_along(s, part, whole), size = whole.shape[axis_of(s)];
  const int64_t start = s.integer("start"), step = s.integer("step");
  need(part.dtype == whole.dtype, "dtypes that agree");
  const __int128 last = start + __int128{count - 1} * step;
  need(count == 0 || (step != 0 && start >= 0 && start < size && last >= 0 && last < size),
       "a range within its axis");
}

bool has_distinct_axes(Dims axes, int rank) {
  std::ranges::sort(axes);
  return axes.empty() || (axes.front() >= 0 && axes.back() < rank &&
                          std::ranges::adjacent_find(axes) == axes.end());
}

void need_wide(const Layout& x) {
  need(x.dtype == DType::i64 || is_floating(x.dtype), "int64 or a floating dtype");
}

}  // namespace

void reshape(const Signature& s) {
  const Layout &x = s.inputs[0], &y = s.outputs[0];
  need(x.dtype == y.dtype && x.numel() == y.numel(), "the same dtype and number of elements");
}

void expand(const Signature& s) {
  need_form(s.outputs[0], s.inputs[0].dtype, broadcast(s.inputs[0].shape, s.outputs[0].shape));
}

void diagonal(const Signature& s) {
  const Dims& shape = s.inputs[0].shape;
  need(shape.size() >= 2 && shape.end()[-2] == shape.back(), "square matrices");
  need_form(s.outputs[0], s.inputs[0].dtype, {shape.begin(), shape.end() - 1});
}

void permute(const Signature& s) {
  const Layout& x = s.inputs[0];
  Dims shape = s.dims("dims");
  need(std::ssize(shape) == x.rank() && has_distinct_axes(shape, x.rank()), "each axis once");
  for (int64_t& axis : shape) axis = x.shape[axis];
  need_form(s.outputs[0], x.dtype, shape);
}

void slice(const Signature& s) { check_range(s, s.outputs[0]); }

void slice_scatter(const Signature& s) {
  check_range(s, s.inputs[1]);
  need_form(s.outputs[0], s.inputs[0].dtype, s.inputs[0].shape);
}

void concat(const Signature& s) {
  const Layout& y = s.outputs[0];
  __int128 total = 0;
  for (const Layout& x : s.inputs) {
    need(x.dtype == y.dtype, "dtypes that agree");
    total += size_along(s, x, y);
  }
  need(total == y.shape[axis_of(s)], "sizes that add up");
}

void indexing(const Signature& s) {
  const Layout &x = s.inputs[0], &index = s.inputs[1];
  const int64_t dim = axis_of(s);
  const bool takes_slices = s.op == "take" || s.op == "put", writes = s.inputs.size() == 3;
  need(index.dtype == DType::i64, "an int64 index");
  need(index.rank() == (takes_slices ? 1 : x.rank()), "an index of another rank");
  const Dims touched = takes_slices ? replaced(x.shape, dim, index.numel()) : index.shape;
  need(std::ranges::equal(replaced(touched, dim, 0), x.shape, std::less_equal<>()),
       "an index that is no larger than its operand");
  need_form(writes ? s.inputs[2] : s.outputs[0], x.dtype, touched);
  if (writes) need_form(s.outputs[0], x.dtype, x.shape);
}

void nonzero(const Signature& s) { need_form(s.outputs[0], DType::i64, {s.outputs[0].numel()}); }

void arange(const Signature& s) { need(s.outputs[0].rank() == 1, "a vector as its result"); }

void uniform(const Signature& s) { need_form(s.inputs[0], DType::i64, {2}); }

void reduction(const Signature& s) {
  const Layout& x = s.inputs[0];
  need(has_distinct_axes(s.dims("dims"), x.rank()), "distinct axes that its operand has");
  Dims shape = x.shape;
  for (const int64_t axis : s.dims("dims")) shape[axis] = 1;
  need_form(s.outputs[0], x.dtype, shape);
}

void accumulation(const Signature& s) {
  need_wide(s.inputs[0]);
  reduction(s);
}

void places(const Signature& s) {
  const int64_t count = size_along(s, s.outputs[0], s.inputs[0]);
  need(s.outputs[0].dtype == DType::i64, "an int64 result");
  need(s.op == "argsort" ? count <= s.inputs[0].shape[axis_of(s)] : count == 1,
       "another size along its axis");
}

void along_axis(const Signature& s) {
  axis_of(s);
  need_wide(s.outputs[0]);
  for (const Layout& x : s.inputs) need_form(x, s.outputs[0].dtype, s.outputs[0].shape);
}

}  // namespace tenon::family
