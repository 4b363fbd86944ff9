// A C++17 wrapper of <tenon/tenon.h>. Each class owns its handle, and a failure throws
// tenon::Error.
#ifndef TENON_TENON_HPP_
#define TENON_TENON_HPP_

#include <tenon/tenon.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace tenon {
// This namespace keeps these classes distinct, for linkers and debuggers, from the library's
// internal classes of the same names.
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& message) : std::runtime_error(message), code_(code) {}

  // Returns one of the TENON_ERROR_* codes.
  int code() const noexcept { return code_; }

 private:
  int code_;
};

namespace detail {

inline void check(int status) {
  if (status != TENON_OK) throw Error(status, tenon_last_error());
}

template <class T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

template <class T, class Create, class... Arguments>
Handle<T> create(void (*destroy)(T*), Create make, Arguments... arguments) {
  T* handle = nullptr;
  check(make(arguments..., &handle));
  return {handle, destroy};
}

template <class T>
constexpr DLDataType dtype_of() {
  static_assert(std::is_arithmetic_v<T>, "Pass a DLTensor for other element types.");
  // Older copies of dlpack.h lack kDLBool.
  constexpr int kBool = 6;
  constexpr int integer_code = std::is_signed_v<T> ? kDLInt : kDLUInt;
  constexpr int number_code = std::is_floating_point_v<T> ? int{kDLFloat} : integer_code;
  return {std::is_same_v<T, bool> ? kBool : number_code, 8 * sizeof(T), 1};
}

}  // namespace detail

inline void load_plugin(const std::string& path) { detail::check(tenon_load_plugin(path.c_str())); }
inline void manual_seed(uint64_t seed) { detail::check(tenon_manual_seed(seed)); }

class Config {
 public:
  Config() : handle_(detail::create(tenon_config_free, tenon_config_create)) {}

  Config& threads(int count) {
    detail::check(tenon_config_set_threads(get(), count));
    return *this;
  }
  Config& use_onednn(bool enabled) {
    detail::check(tenon_config_set_use_onednn(get(), enabled));
    return *this;
  }

  tenon_config* get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<tenon_config> handle_;
};

// Describes an input or an output of a model. A dynamic dimension is -1.
struct Port {
  std::string name;
  DLDataType dtype;
  std::vector<int64_t> shape;
};

// A loaded model. Any number of threads may share one.
class Model {
 public:
  explicit Model(const std::string& path, const Config& config = Config())
      : handle_(detail::create(tenon_model_free, tenon_model_load, path.c_str(), config.get())) {}

  int threads() const {
    int count = 0;
    detail::check(tenon_model_threads(get(), &count));
    return count;
  }
  // Returns null if the file's metadata has no such key.
  const char* metadata(const std::string& key) const {
    const char* value = nullptr;
    detail::check(tenon_model_metadata(get(), key.c_str(), &value));
    return value;
  }
  std::vector<Port> inputs() const { return ports(tenon_model_input_count, tenon_model_input); }
  std::vector<Port> outputs() const { return ports(tenon_model_output_count, tenon_model_output); }

  tenon_model* get() const noexcept { return handle_.get(); }

 private:
  template <class Count, class Describe>
  std::vector<Port> ports(Count count_ports, Describe describe) const {
    int count = 0;
    detail::check(count_ports(get(), &count));
    std::vector<Port> all;
    for (int index = 0; index < count; ++index) {
      const char* name = nullptr;
      DLTensor spec{};
      detail::check(describe(get(), index, &name, &spec));
      all.push_back({name, spec.dtype, {spec.shape, spec.shape + spec.ndim}});
    }
    return all;
  }

  detail::Handle<tenon_model> handle_;
};

// The elements of an output, in row-major order. They are valid until the session's next run.
template <class T>
struct Output {
  const T* data;
  std::vector<int64_t> shape;

  size_t size() const noexcept {
    size_t count = 1;
    for (const int64_t length : shape) count *= static_cast<size_t>(length);
    return count;
  }
  const T* begin() const noexcept { return data; }
  const T* end() const noexcept { return data + size(); }
  const T& operator[](size_t index) const noexcept { return data[index]; }
};

// Runs a model. Only one thread at a time may use a session, which may outlive its model.
class Session {
 public:
  explicit Session(const Model& model)
      : handle_(detail::create(tenon_session_free, tenon_session_create, model.get())) {}

  // Neither overload copies the data, which each run reads again. The second takes it as row-major.
  void set_input(const std::string& name, const DLTensor& value) {
    detail::check(tenon_session_set_input(get(), name.c_str(), &value));
  }
  template <class T>
  void set_input(const std::string& name, const T* data, std::vector<int64_t> shape) {
    const auto rank = static_cast<int32_t>(shape.size());
    constexpr DLDataType dtype = detail::dtype_of<T>();
    set_input(name, {const_cast<T*>(data), {kDLCPU, 0}, rank, dtype, shape.data(), nullptr, 0});
  }

  void run() { detail::check(tenon_session_run(get())); }

  DLTensor output(const std::string& name) const {
    DLTensor value{};
    detail::check(tenon_session_output(get(), name.c_str(), &value));
    return value;
  }
  template <class T>
  Output<T> output(const std::string& name) const {
    const DLTensor value = output(name);
    constexpr DLDataType wanted = detail::dtype_of<T>();
    if (value.dtype.code != wanted.code || value.dtype.bits != wanted.bits) {
      const auto text = [](DLDataType dtype) {
        return "{code " + std::to_string(dtype.code) + ", bits " + std::to_string(dtype.bits) + "}";
      };
      throw Error(TENON_ERROR_DTYPE, "output '" + name + "' has the dtype " + text(value.dtype) +
                                         ", but was read as " + text(wanted) +
                                         ". Use the element type that Model::outputs() gives.");
    }
    return {static_cast<const T*>(value.data), {value.shape, value.shape + value.ndim}};
  }

  void release_memory() { detail::check(tenon_session_release_memory(get())); }

  tenon_session* get() const noexcept { return handle_.get(); }

 private:
  detail::Handle<tenon_session> handle_;
};

}  // namespace v1
}  // namespace tenon

#endif  // TENON_TENON_HPP_
