# Links the pair style into LAMMPS without changing LAMMPS's sources. LAMMPS's CMake project reads
# this file when it is configured with -DCMAKE_PROJECT_lammps_INCLUDE=<this file>.

function(tenon_add_pair_style)
  set(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  find_package(tenon CONFIG REQUIRED PATHS "${here}/../cmake/tenon" NO_DEFAULT_PATH)

  # This folder is already on LAMMPS's include path, so none of its other files must be recompiled.
  file(READ "${here}/pair_tenon.h" header)
  get_property(styles GLOBAL PROPERTY PAIR)
  if(NOT styles MATCHES "pair_deepmd\\.h")
    string(APPEND header "#ifdef PAIR_CLASS\nPairStyle(deepmd,PairTenon);\n#endif\n")
  endif()
  file(CONFIGURE OUTPUT "${LAMMPS_STYLE_HEADERS_DIR}/pair_tenon.h" CONTENT "${header}" @ONLY)
  AddStyleHeader("${LAMMPS_STYLE_HEADERS_DIR}/pair_tenon.h" PAIR)
  GenerateStyleHeader("${LAMMPS_STYLE_HEADERS_DIR}" PAIR pair)

  file(GLOB sources "${here}/pair_tenon.cpp" "${here}/tenon_*.cpp")
  get_target_property(headers tenon::tenon INTERFACE_INCLUDE_DIRECTORIES)
  get_target_property(library tenon::tenon IMPORTED_LOCATION)
  get_filename_component(folder "${library}" DIRECTORY)
  set_source_files_properties(${sources} PROPERTIES INCLUDE_DIRECTORIES "${headers}"
                              COMPILE_OPTIONS -std=c++17 SKIP_PRECOMPILE_HEADERS ON)
  target_sources(lammps PRIVATE ${sources})
  target_link_libraries(lammps PRIVATE "${library}")
  set_property(TARGET lammps lmp APPEND PROPERTY INSTALL_RPATH "${folder}")
endfunction()

cmake_language(DEFER CALL tenon_add_pair_style)
