cmake_minimum_required(VERSION 3.24)
project(tenon LANGUAGES C CXX)

option(TENON_PYTHON "Build the Python extension module as well as libtenon" ON)
option(TENON_ONEDNN "Build the oneDNN backend if oneDNN is found" ON)
option(TENON_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
set(TENON_INSTRUCTION_SETS "baseline;avx2;avx512" CACHE STRING
    "Instruction sets of the native kernels. The widest set of the target CPU must be listed")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(TENON_PYTHON)
  set(python_components Development.Module ${SKBUILD_SABI_COMPONENT})
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter ${python_components})
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(tenon_options INTERFACE)
target_include_directories(tenon_options INTERFACE runtime)
target_link_libraries(tenon_options INTERFACE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# Emit RPATH instead of RUNPATH. The loader searches RPATH before LD_LIBRARY_PATH, where a cluster's
# environment modules may put a different oneDNN.
target_link_options(tenon_options INTERFACE LINKER:--disable-new-dtags)
# Signed integers wrap on overflow, as in NumPy. Never add -ffast-math or another option that
# assumes finite floats, since the kernels must propagate NaN and infinity.
set(TENON_COMPILE_OPTIONS
  -Wall -Wextra -Wno-psabi -Wno-missing-field-initializers -fwrapv -fno-math-errno
  -ffp-contract=fast)
target_compile_options(tenon_options INTERFACE ${TENON_COMPILE_OPTIONS})

# Precompiles the common standard headers, and any others given after `target`. That pays for a
# target with many batches of sources (see cmake/unity.cmake).
function(precompile_headers target)
  set(headers algorithm array atomic bit cmath functional map memory mutex numeric optional ranges
              span string unordered_map variant vector ${ARGN})
  list(TRANSFORM headers REPLACE "(.+)" "<\\1>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()

# Sets `result` to the C++ sources in the given folders of runtime/.
function(glob_runtime_sources result)
  list(TRANSFORM ARGN REPLACE "(.+)" "runtime/\\1/*.cpp")
  file(GLOB found CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# The part of the runtime that is the same for every instruction set.
glob_runtime_sources(portable
  base kernel backends/native backends/native/scalar plugin format plan exec)
add_library(tenon_runtime OBJECT ${portable})
target_include_directories(tenon_runtime PUBLIC include)
target_link_libraries(tenon_runtime PUBLIC tenon_options)
precompile_headers(tenon_runtime)
include(cmake/json.cmake)

include(cmake/libtenon.cmake)
if(TENON_PYTHON)
  include(cmake/python.cmake)
endif()

# Links a library of kernels into libtenon and into the Python extension module.
function(link_kernels library)
  target_link_libraries(tenon PRIVATE ${library})
  if(TENON_PYTHON)
    target_link_libraries(_runtime PRIVATE ${library})
  endif()
endfunction()

include(cmake/lammps.cmake)
include(cmake/deepmd.cmake)

if(TENON_ONEDNN)
  include(cmake/onednn.cmake)
endif()

# Compiles the SIMD kernels for the instruction set `name`, with the compiler flags that follow it.
#
# The linker keeps the first copy that it sees of each inline function. The instruction sets are
# therefore linked last, from the narrowest to the widest, so that no code calls a copy that was
# compiled for a wider instruction set than its own.
function(add_instruction_set name)
  if(NOT name IN_LIST TENON_INSTRUCTION_SETS)
    return()
  endif()
  glob_runtime_sources(kernels backends/native/vector)
  add_library(tenon_${name} OBJECT ${kernels})
  target_compile_definitions(tenon_${name} PRIVATE TENON_ISA=${name})
  target_compile_options(tenon_${name} PRIVATE ${ARGN})
  target_link_libraries(tenon_${name} PRIVATE tenon_options)
  precompile_headers(tenon_${name} ${intrinsics})
  link_kernels(tenon_${name})
  add_deepmd_kernels(${name} ${ARGN})
endfunction()

# With contraction on, the compiler picks different fused multiply-adds in a loop's SIMD body and in
# its scalar tail. An optimizer's update of an element would then depend on the element's index.
set_source_files_properties(runtime/backends/native/vector/update.cpp PROPERTIES
                            COMPILE_OPTIONS -ffp-contract=off)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(intrinsics immintrin.h)
  file(STRINGS /proc/cpuinfo host_has_avx2 REGEX " avx2 " LIMIT_COUNT 1)
endif()
# A machine with AVX2 never picks the baseline kernels, so it builds them at -O1, in half the time.
if(host_has_avx2 AND "avx2" IN_LIST TENON_INSTRUCTION_SETS)
  add_instruction_set(baseline $<$<CONFIG:Release>:-O1>)
else()
  add_instruction_set(baseline)
endif()
if(intrinsics)
  set(avx2 -mavx2 -mfma -mf16c -mbmi2)
  add_instruction_set(avx2 ${avx2})
  add_instruction_set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl
                      -mprefer-vector-width=512)
endif()

include(cmake/unity.cmake)
if(TENON_SANITIZE)
  include(cmake/sanitize.cmake)
endif()
