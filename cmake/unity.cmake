# Compiles the sources in batches, as a unity build. Much of the compiler's time goes into the
# standard library's templates, which a batch instantiates only once.

# A larger batch builds sooner, but takes longer to rebuild.
if(TENON_SANITIZE)
  set(max_batch_size 64)
else()
  set(max_batch_size 10)
endif()
execute_process(
  COMMAND ${Python_EXECUTABLE} "${CMAKE_CURRENT_LIST_DIR}/unity_batches.py" ${max_batch_size}
  OUTPUT_VARIABLE assign_batches COMMAND_ERROR_IS_FATAL ANY)
cmake_language(EVAL CODE "${assign_batches}")

# Every kernel file declares `KernelRegistration registration(backend, add_kernels)`, and those two
# names would collide in a batch. These macros give them a suffix for each source file.
set(unique_name_macros [[
#define TENON_PASTE(name, id) name##id
#define TENON_UNIQUE(name, id) TENON_PASTE(name, id)
#define add_kernels TENON_UNIQUE(add_kernels, TENON_SOURCE)
#define registration(...) TENON_UNIQUE(registration, TENON_SOURCE)(__VA_ARGS__)]])

get_directory_property(targets BUILDSYSTEM_TARGETS)
foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  if(target MATCHES "^nanobind")
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  elseif(NOT type STREQUAL INTERFACE_LIBRARY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
      UNITY_BUILD_UNIQUE_ID TENON_SOURCE
      UNITY_BUILD_CODE_BEFORE_INCLUDE "${unique_name_macros}")
    # GCC takes a source that a batch includes for a header, and warns of its file-local types.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  endif()
endforeach()
