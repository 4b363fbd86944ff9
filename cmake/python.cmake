# Builds the Python extension module. It uses Python's stable ABI if the wheel's `py-api` asks for
# that, which nanobind supports from Python 3.12.

find_package(nanobind CONFIG REQUIRED)
if(SKBUILD_SABI_COMPONENT)
  set(stable_abi STABLE_ABI)
endif()
nanobind_add_module(_runtime NOMINSIZE ${stable_abi} NB_DOMAIN tenon)

# The bindings are an object library because CMake links a target's own sources last, and the SIMD
# kernels must come last (see add_instruction_set). They need the settings of nanobind's module.
glob_runtime_sources(bindings bindings)
add_library(tenon_bindings OBJECT ${bindings})
get_target_property(nanobind_libraries _runtime LINK_LIBRARIES)
get_target_property(nanobind_definitions _runtime COMPILE_DEFINITIONS)
target_link_libraries(tenon_bindings PRIVATE tenon_runtime ${nanobind_libraries})
target_compile_definitions(tenon_bindings PRIVATE ${nanobind_definitions})

target_link_libraries(_runtime PRIVATE tenon_bindings tenon_runtime tenon_options)
set_target_properties(_runtime PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _runtime LIBRARY DESTINATION tenon)
