# Builds Tenon's targets with the address and undefined-behaviour sanitizers, for tools/sanitize.py.
# The other settings here (-O0, out-of-line checks) only shorten the build.

set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
get_directory_property(targets BUILDSYSTEM_TARGETS)
foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  if(target MATCHES "^nanobind" OR type STREQUAL INTERFACE_LIBRARY)
    continue()
  endif()
  target_compile_options(${target} PRIVATE ${sanitizers} -O0 -g1 -w
                         --param=asan-instrumentation-with-call-threshold=0)
  target_compile_definitions(${target} PRIVATE TENON_SANITIZE)
  target_link_options(${target} PRIVATE ${sanitizers})
endforeach()
