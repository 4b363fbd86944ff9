# nlohmann-json is headers alone. Its package on PyPI has no CMake files, so Python is asked.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json; print(nlohmann_json.__path__[0])"
  OUTPUT_VARIABLE json_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(TENON_JSON_HEADERS nlohmann/json.hpp HINTS ${json_package}/include REQUIRED)
target_include_directories(tenon_runtime SYSTEM PRIVATE ${TENON_JSON_HEADERS})
