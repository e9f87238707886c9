#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

// The commands of the `torchrepro` program. To add a command NAME, add a line to the list below,
// and write cli/NAME.cpp with the function `Command define_NAME(CLI::App& parser)`. That function
// gives the parser the command's help and flags, and returns the action. main.cpp calls every such
// function, parses the command line, and then runs the chosen command's action.
namespace torchrepro::cli {

// `torchrepro --help` lists the commands in this order.
// clang-format off
#define TORCHREPRO_FOR_EACH_COMMAND(COMMAND) \
  COMMAND(record)                            \
  COMMAND(replay)                            \
  COMMAND(compare)                           \
  COMMAND(minimize)                          \
  COMMAND(verify)                            \
  COMMAND(scan)                              \
  COMMAND(inspect)                           \
  COMMAND(doctor)                            \
  COMMAND(build)                             \
  COMMAND(collect)                           \
  COMMAND(tensors)
// clang-format on

// Exit codes.
constexpr int kDone = 0;
constexpr int kFailure = 1;
constexpr int kBadInput = 2;
constexpr int kCannotTell = 125;

struct Command {
  // Returns the exit code. Throws InputError for bad usage or a file that cannot be read. It must
  // own the variables that the parser writes to, since it outlives the function that defined it.
  std::function<int()> action;
  // A command that runs the user's job points this at the variable for the job's command line.
  std::vector<std::string>* job = nullptr;
};

#define TORCHREPRO_DECLARE_COMMAND(name) Command define_##name(CLI::App& parser);
TORCHREPRO_FOR_EACH_COMMAND(TORCHREPRO_DECLARE_COMMAND)
#undef TORCHREPRO_DECLARE_COMMAND

// Returns the Python interpreter that started this program.
std::string python_program();

}  // namespace torchrepro::cli
