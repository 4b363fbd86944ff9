# Finds oneDNN, builds its backend, and installs the library and its licence in the Python package.
# Set dnnl_DIR to build against a particular oneDNN.

# pip unpacks Intel's package at the root of the environment that holds the build requirements.
set(roots "")
foreach(prefix IN LISTS CMAKE_PREFIX_PATH nanobind_DIR)
  if(prefix MATCHES "(.*)/lib(64)?/python[^/]*/site-packages")
    list(APPEND roots "${CMAKE_MATCH_1}")
  endif()
endforeach()
find_package(dnnl CONFIG QUIET HINTS ${roots})

if(NOT dnnl_FOUND OR dnnl_VERSION VERSION_LESS 3.2)
  message(WARNING "oneDNN 3.2 or later was not found, so Tenon will use only its native kernels. "
                  "To use oneDNN, set dnnl_DIR to the folder that holds dnnl-config.cmake.")
  return()
endif()
# Tenon sets the thread count and detects NaNs through OpenMP, so oneDNN must use the same threads.
if(NOT DNNL_CPU_RUNTIME STREQUAL "OMP")
  message(WARNING "The oneDNN in ${dnnl_DIR} is built for ${DNNL_CPU_RUNTIME}, but Tenon needs an "
                  "OpenMP build, so it will use only its native kernels. To use oneDNN, set "
                  "dnnl_DIR to a build with DNNL_CPU_RUNTIME=OMP.")
  return()
endif()
message(STATUS "oneDNN ${dnnl_VERSION}: ${dnnl_DIR}")

glob_runtime_sources(onednn backends/onednn backends/onednn/spot_check)
add_library(tenon_onednn OBJECT ${onednn})
target_link_libraries(tenon_onednn PUBLIC tenon_options DNNL::dnnl)
link_kernels(tenon_onednn)

get_target_property(library DNNL::dnnl LOCATION)
file(REAL_PATH "${library}" library)
install(PROGRAMS "${library}" DESTINATION tenon RENAME libdnnl.so.${dnnl_VERSION_MAJOR})

file(REAL_PATH "${dnnl_DIR}/../../.." root)
file(GLOB notices
  "${root}/share/doc/*dnn*/LICENSE*" "${root}/share/doc/*dnn*/THIRD-PARTY-PROGRAMS"
  "${root}/lib*/python*/site-packages/onednn_cpu_gomp-*.dist-info/LICENSE*")
install(FILES ${notices} DESTINATION tenon/licenses/onednn)
