# Builds the DeePMD plug-in. It uses only the public headers, and links no Tenon library.

add_library(deepmd_options INTERFACE)
target_include_directories(deepmd_options INTERFACE include)
target_compile_options(deepmd_options INTERFACE ${TENON_COMPILE_OPTIONS})

file(GLOB sources CONFIGURE_DEPENDS plugins/deepmd/*.cpp)
add_library(tenon_deepmd MODULE ${sources})
target_link_libraries(tenon_deepmd PRIVATE deepmd_options)
target_link_options(tenon_deepmd PRIVATE $<$<CONFIG:Release>:LINKER:-S>)
install(TARGETS tenon_deepmd LIBRARY DESTINATION tenon/lib)

# Compiles the plug-in's SIMD kernels for the instruction set `name`, with the flags that follow it.
function(add_deepmd_kernels name)
  add_library(deepmd_${name} STATIC plugins/deepmd/vector/kernels.cpp)
  target_compile_definitions(deepmd_${name} PRIVATE DEEPMD_KERNELS=${name}_kernels)
  target_compile_options(deepmd_${name} PRIVATE ${ARGN})
  target_link_libraries(deepmd_${name} PRIVATE deepmd_options)
  # A static library is linked after the target's own sources, as SIMD kernels must be. Only weak
  # symbols refer to these kernels, so the linker would drop them without WHOLE_ARCHIVE.
  target_link_libraries(tenon_deepmd PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,deepmd_${name}>")
endfunction()
