# The package file for `find_package(tenon CONFIG)`. All paths are relative to this file.
#
#   tenon::tenon   libtenon and its headers, for a program that runs models
#   tenon::plugin  only the headers, for a plug-in

if(TARGET tenon::tenon)
  return()
endif()

get_filename_component(_tenon_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(tenon::plugin INTERFACE IMPORTED)
set_target_properties(tenon::plugin PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${_tenon_root}/include")

add_library(tenon::tenon SHARED IMPORTED)
set_target_properties(tenon::tenon PROPERTIES
  IMPORTED_LOCATION "${_tenon_root}/lib/libtenon.so"
  IMPORTED_SONAME libtenon.so
  INTERFACE_INCLUDE_DIRECTORIES "${_tenon_root}/include")

unset(_tenon_root)
