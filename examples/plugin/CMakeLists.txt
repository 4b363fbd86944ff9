# cmake -S examples/plugin -B build/plugin -Dtenon_DIR=<the CMake package that `tenon info` shows>
cmake_minimum_required(VERSION 3.18)
project(cubes LANGUAGES C)

find_package(tenon CONFIG REQUIRED)

add_library(cubes MODULE cube.c)
target_link_libraries(cubes PRIVATE tenon::plugin)
