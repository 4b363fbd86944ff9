#include "tenon_files.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string_view>

extern char** environ;

namespace tenon_lammps {
namespace {

// A .tenon file starts with the length of its header in 8 bytes, followed by that JSON header. So
// does a training checkpoint, which has no graph, and names its format early in the header.
bool is_tenon_file(const std::string& file) {
  char start[256] = {};
  std::ifstream stream(file, std::ios::binary);
  if (!stream) {
    const bool is_ascii = std::all_of(file.begin(), file.end(), isascii);
    throw std::runtime_error("cannot open the model " + file + ": " + std::strerror(errno) +
                             (is_ascii ? ". Check its path, or its spelling if it is a keyword."
                                       : ". LAMMPS alters a name that is not ASCII. Rename it."));
  }
  stream.read(start, sizeof start);
  const bool is_checkpoint =
      std::string_view(start, sizeof start).find("\"tenon md train ") != std::string_view::npos;
  return std::memcmp(start + 4, "\0\0\0\0{", 5) == 0 && !is_checkpoint;
}

// Runs a program and returns its output. If the program fails, its output is thrown as the error.
std::string run_and_capture(std::vector<std::string> command) {
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  int pipe_ends[2];
  if (pipe2(pipe_ends, O_CLOEXEC) != 0) throw std::runtime_error(std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // LAMMPS may be reading its script from standard input, so the child must not consume that.
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, pipe_ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(pipe_ends[1]);

  std::string text;
  char buffer[512];
  for (ssize_t count; (count = read(pipe_ends[0], buffer, sizeof buffer)) != 0;) {
    if (count > 0) text.append(buffer, count);
    if (count < 0 && errno != EINTR) break;
  }
  close(pipe_ends[0]);
  if (failure) throw std::runtime_error("cannot run " + command[0] + ": " + std::strerror(failure));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (!text.empty() && text.back() == '\n') text.pop_back();
  if (status == 0) return text;
  throw std::runtime_error(
      text.empty() ? "the conversion of " + command.back() + " ended early; see above." : text);
}

}  // namespace

std::optional<Potential> try_open(const std::string& file, const Options& options) {
  if (!is_tenon_file(file)) return {};
  Potential potential(file, file);
  if (options.embedding == (potential.is_tabulated ? "exact" : "tabulate")) return {};
  if (!options.precision.empty() && options.precision != potential.precision) return {};
  return potential;
}

std::string convert(const std::string& file, const Options& options) {
  std::vector<std::string> flags;
  if (!options.embedding.empty()) flags.push_back("--" + options.embedding);
  if (!options.precision.empty()) flags.insert(flags.end(), {"--precision", options.precision});

  const char* converter = std::getenv("TENON_LAMMPS_CONVERTER");
  if (!converter || !*converter) {
    std::string command = "tenon convert";
    for (const std::string& flag : flags) command += " " + flag;
    const char* problem =
        is_tenon_file(file) ? " was saved with other options." : " is not a .tenon file.";
    throw std::runtime_error(file + problem + " Run `" + command + " " + file +
                             " converted.tenon`, and name that file here.");
  }
  std::vector<std::string> command;
  std::istringstream lines(converter);
  for (std::string line; std::getline(lines, line);) command.push_back(line);
  command.insert(command.end(), flags.begin(), flags.end());
  command.insert(command.end(), {"--", file});
  return run_and_capture(command);
}

}  // namespace tenon_lammps
