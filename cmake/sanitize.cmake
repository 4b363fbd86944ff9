# Builds every target with the address and undefined-behaviour sanitizers, for tools/sanitize.py.
# The other settings here (unity builds, -O0, out-of-line checks) only shorten the build.

# tools/sanitize_batches.py gives each source its UNITY_GROUP.
include("${PROJECT_BINARY_DIR}/batches.cmake" OPTIONAL)
# Every kernel file declares `KernelRegistration registration(backend, add_kernels)`, and those two
# names would collide in a unity build. These macros give them a suffix for each source file.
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
    continue()
  elseif(type STREQUAL INTERFACE_LIBRARY)
    continue()
  endif()
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  target_compile_options(${target} PRIVATE ${sanitizers} -O0 -g1 -w
                         --param=asan-instrumentation-with-call-threshold=0)
  target_compile_definitions(${target} PRIVATE TENON_SANITIZE)
  target_link_options(${target} PRIVATE ${sanitizers})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    UNITY_BUILD_UNIQUE_ID TENON_SOURCE
    UNITY_BUILD_CODE_BEFORE_INCLUDE "${unique_name_macros}")
endforeach()
