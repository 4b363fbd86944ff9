# cmake -S examples/c -B build/c -Dtenon_DIR=<the CMake package that `tenon info` shows>
cmake_minimum_required(VERSION 3.18)
project(tenon_examples LANGUAGES C CXX)

find_package(tenon 0.1 CONFIG REQUIRED)
find_package(Threads REQUIRED)

add_executable(predict predict.c)
target_link_libraries(predict PRIVATE tenon::tenon)

add_executable(serve serve.cpp)
target_compile_features(serve PRIVATE cxx_std_17)
target_link_libraries(serve PRIVATE tenon::tenon Threads::Threads)
