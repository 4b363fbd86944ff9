# Finds oneDNN, builds its backend, and puts the library and its licence beside the module.

# pip unpacks Intel's package at the root of the environment that holds the build requirements.
set(roots "")
foreach(prefix IN LISTS CMAKE_PREFIX_PATH nanobind_DIR)
  if(prefix MATCHES "(.*)/lib(64)?/python[^/]*/site-packages")
    list(APPEND roots "${CMAKE_MATCH_1}")
  endif()
endforeach()
find_package(dnnl CONFIG QUIET HINTS ${roots})

if(NOT dnnl_FOUND OR dnnl_VERSION VERSION_LESS 3.2)
  message(WARNING "oneDNN 3.2 or later was not found: Tenon will run on its native kernels alone.")
  return()
endif()
# The thread count and the watch for NaNs reach only OpenMP's workers.
if(NOT DNNL_CPU_RUNTIME STREQUAL "OMP")
  message(WARNING "The oneDNN in ${dnnl_DIR} runs on ${DNNL_CPU_RUNTIME}, and Tenon needs one for "
                  "OpenMP: Tenon will run on its native kernels alone.")
  return()
endif()
message(STATUS "oneDNN ${dnnl_VERSION}: ${dnnl_DIR}")

sources_in(onednn backends/onednn)
add_library(tenon_onednn OBJECT ${onednn})
target_link_libraries(tenon_onednn PUBLIC tenon_options DNNL::dnnl)
precompile_headers(tenon_onednn oneapi/dnnl/dnnl.hpp)
target_link_libraries(_runtime PRIVATE tenon_onednn)
target_link_libraries(tenon PRIVATE tenon_onednn)

get_target_property(library DNNL::dnnl LOCATION)
file(REAL_PATH "${library}" library)
install(PROGRAMS "${library}" DESTINATION tenon RENAME libdnnl.so.${dnnl_VERSION_MAJOR})

file(REAL_PATH "${dnnl_DIR}/../../.." root)
file(GLOB notices
  "${root}/share/doc/*dnn*/LICENSE*" "${root}/share/doc/*dnn*/THIRD-PARTY-PROGRAMS"
  "${root}/lib*/python*/site-packages/onednn_cpu_gomp-*.dist-info/LICENSE*")
install(FILES ${notices} DESTINATION tenon/licenses/onednn)
