# Builds the pair style into LAMMPS, whose sources it leaves as they are. LAMMPS's own CMake project
# reads this file when it is configured with -DCMAKE_PROJECT_lammps_INCLUDE=<its path>.

function(tenon_add_pair_style)
  set(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  find_package(tenon CONFIG REQUIRED PATHS "${here}/../cmake/tenon" NO_DEFAULT_PATH)

  # LAMMPS finds headers in that folder already, so that none of its other files is compiled anew.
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
