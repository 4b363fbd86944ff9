#include "bindings/cache_entry.h"

#include <array>

namespace tenon {
namespace {

// The live values of one replay. Unlike a vector, it needs no allocation.
class ValueStack {
 public:
  ~ValueStack() {
    for (int i = 0; i < size_; ++i) Py_XDECREF(items_[i]);
  }
  void push(nb::object value) { items_[size_++] = value.release().ptr(); }
  void drop(int index) { Py_CLEAR(items_[index]); }
  nb::handle operator[](int index) const { return items_[index]; }
  int size() const { return size_; }

  template <class Index>
  nb::object tuple(size_t count, Index index) const {
    nb::object result = nb::steal(PyTuple_New(static_cast<Py_ssize_t>(count)));
    if (!result.is_valid()) throw nb::python_error();
    for (size_t i = 0; i < count; ++i) {
      PyTuple_SetItem(result.ptr(), i, Py_NewRef(items_[index(i)]));
    }
    return result;
  }

 private:
  std::array<PyObject*, DispatchCacheEntry::kMaxValues> items_;
  int size_ = 0;
};

bool can_overwrite(const TensorObject& target, const ReplayStep& step, const ValueStack& values) {
  if (target.storage->access != Storage::Access::writable) return false;
  if (target.is_untracked() && thread_state().grad_enabled) return false;
  for (const int index : step.sources) {
    const TensorObject& source = tensor_of(values[index]);
    if (conflicts(target, source)) return false;
    // The kernel was prepared for one particular aliasing of its operands.
    if (source.data == target.data && &source != &target) return false;
  }
  return true;
}

void launch(const ReplayStep& step, ValueStack& values, int target) {
  // The union leaves the array uninitialized.
  union Operands {
    Operands() {}
    Operand items[DispatchCacheEntry::kMaxValues];
  } operands;
  size_t count = 0;
  for (const int index : step.sources) operands.items[count++] = tensor_of(values[index]).operand();
  for (const LayoutRef& layout : step.outputs) {
    values.push(target < 0 ? allocate(layout) : nb::borrow(values[target]));
    operands.items[count++] = tensor_of(values[values.size() - 1]).operand();
  }
  const std::span<const Operand> all(operands.items, count);
  run_kernel(*step.selection, all.first(step.sources.size()), all.last(step.outputs.size()));
  if (step.links_output) link_copy(values[values.size() - 1], values[step.sources[0]], step.call);
  if (target < 0) return;
  // Autograd does not record this write, so a view that was up to date stays up to date.
  TensorObject& written = tensor_of(values[target]);
  const uint64_t old_version = written.storage->version++;
  if (written.seen_version == old_version) ++written.seen_version;
  push_to_linked(*written.storage);
}

void record(const ReplayStep& step, const ValueStack& values) {
  bool any_requires_grad = false;
  for (const int index : step.sources) any_requires_grad |= tensor_of(values[index]).requires_grad;
  if (!any_requires_grad) return;
  const size_t first = values.size() - step.outputs.size();
  nb::handle(hooks.record)(
      step.call, values.tuple(step.sources.size(), [&](size_t i) { return step.sources[i]; }),
      values.tuple(step.outputs.size(), [&](size_t i) { return first + i; }));
}

}  // namespace

nb::object DispatchCacheEntry::run(std::span<PyObject* const> operands, bool recording) const {
  ValueStack values;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!numbers[i]) {
      values.push(nb::borrow(operands[i]));
      continue;
    }
    values.push(allocate(*numbers[i]));
    const TensorObject& number = tensor_of(values[i]);
    if (!store_number(operands[i], number.layout->dtype, number.data)) return {};
  }
  for (const nb::object& constant : constants) values.push(constant);
  if (target >= 0 && !can_overwrite(tensor_of(values[target]), steps[0], values)) return {};

  for (const ReplayStep& step : steps) {
    if (step.selection) {
      launch(step, values, target);
    } else {
      values.push(make_view(values[step.sources[0]], step.outputs[0], step.offset, step.call));
    }
    if (recording && step.differentiable) record(step, values);
    for (const int index : step.last_uses) values.drop(index);
  }
  if (results.size() == 1) return nb::borrow(values[results[0]]);
  return values.tuple(results.size(), [&](size_t i) { return results[i]; });
}

}  // namespace tenon
