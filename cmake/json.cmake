# Finds the header-only library nlohmann-json. Its PyPI package has no CMake files, so this script
# asks Python where the package is installed.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nlohmann_json; print(nlohmann_json.__path__[0])"
  OUTPUT_VARIABLE json_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(TENON_JSON_HEADERS nlohmann/json.hpp HINTS ${json_package}/include REQUIRED)
target_include_directories(tenon_runtime SYSTEM PRIVATE ${TENON_JSON_HEADERS})
