# Builds libtenon, and installs it in the Python package with its headers and its CMake package.

glob_runtime_sources(capi capi)
add_library(tenon_capi OBJECT ${capi})
target_link_libraries(tenon_capi PRIVATE tenon_runtime)
add_library(tenon SHARED)
target_link_libraries(tenon PRIVATE tenon_capi tenon_runtime tenon_options)
# OpenMP's worker threads and the fork handlers outlive a dlclose, so `-z nodelete` keeps the
# library loaded.
set(exports "${CMAKE_CURRENT_LIST_DIR}/libtenon.map")
target_link_options(tenon PRIVATE "LINKER:--version-script=${exports}" "LINKER:-z,nodelete"
                    "LINKER:--no-undefined" $<$<CONFIG:Release>:-s>)
set_target_properties(tenon PROPERTIES INSTALL_RPATH "$ORIGIN/.." LINK_DEPENDS "${exports}")

file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version}")
include(CMakePackageConfigHelpers)
write_basic_package_version_file(tenon-config-version.cmake VERSION ${version}
                                 COMPATIBILITY AnyNewerVersion)

install(TARGETS tenon LIBRARY DESTINATION tenon/lib)
install(DIRECTORY include/tenon DESTINATION tenon/include)
install(FILES cmake/tenon-config.cmake "${PROJECT_BINARY_DIR}/tenon-config-version.cmake"
        DESTINATION tenon/lib/cmake/tenon)
