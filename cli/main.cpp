#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <span>

#include "base/error.h"
#include "base/openmp_binding.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/usage.h"

namespace torchrepro::cli {
namespace {

constexpr const char* kAbout =
    R"(Records the step in which a PyTorch job fails, replays it, and shrinks it to a few lines.)";

constexpr const char* kExamples = R"(Example:
  torchrepro record -- python train.py
  torchrepro replay torchrepro-out/train-step41207.repro
  torchrepro minimize torchrepro-out/train-step41207.repro

Run `torchrepro COMMAND --help` for a command's options.)";

void before_any_library(int /*argc*/, char** /*argv*/, char** environment) {
  hide_openmp_binding(environment);
}

// The dynamic loader calls this entry before the constructor of libgomp, which libtorch loads. That
// constructor would bind this process to one core if OMP_PROC_BIND or a similar variable is set.
[[gnu::used, gnu::section(".preinit_array")]] auto* const preinit_entry = &before_any_library;

// The Python launcher added libtorch's folder to LD_LIBRARY_PATH for this program. The job and
// other child processes must get the user's own value.
void restore_library_path() {
  if (std::getenv("TORCHREPRO_HOME") == nullptr) return;
  if (const char* old = std::getenv("TORCHREPRO_OLD_LIBRARY_PATH")) {
    ::setenv("LD_LIBRARY_PATH", old, /*replace=*/1);
    ::unsetenv("TORCHREPRO_OLD_LIBRARY_PATH");
  } else {
    ::unsetenv("LD_LIBRARY_PATH");
  }
}

// Returns the job's command line. It starts after "--", or at the first word that no flag took.
std::vector<std::string> job_command_line(std::vector<std::string> unparsed,
                                          std::span<const std::string> from_dashes) {
  if (unparsed.empty() && !from_dashes.empty()) {
    from_dashes = from_dashes.subspan(1);
  } else if (!unparsed.empty() && unparsed[0].starts_with('-')) {
    throw CLI::ValidationError("there is no option " + unparsed[0]);
  }
  unparsed.insert(unparsed.end(), from_dashes.begin(), from_dashes.end());
  if (unparsed.empty()) throw CLI::RequiredError("A command to run");
  return unparsed;
}

using Commands = std::map<std::string, Command>;

Commands define_commands(CLI::App& app) {
  Commands commands;
#define TORCHREPRO_DEFINE_COMMAND(name) commands[#name] = define_##name(*app.add_subcommand(#name));
  TORCHREPRO_FOR_EACH_COMMAND(TORCHREPRO_DEFINE_COMMAND)
#undef TORCHREPRO_DEFINE_COMMAND
  return commands;
}

// Fills in the flags of the chosen command. Throws CLI::ParseError.
void parse_command_line(CLI::App& app, const Commands& commands, int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const auto chosen = argc > 1 ? commands.find(words[1]) : commands.end();
  auto* job = chosen != commands.end() ? chosen->second.job : nullptr;
  // The job's arguments are kept from CLI11, which would split an argument such as "[a,b]".
  const auto dashes = job != nullptr ? std::ranges::find(words, "--") : words.end();
  app.parse(static_cast<int>(dashes - words.begin()), argv);
  for (const CLI::App* parser : app.get_subcommands()) {
    if (auto* line = commands.at(parser->get_name()).job)
      *line = job_command_line(parser->remaining(), {dashes, words.end()});
  }
}

int run(int argc, char** argv) {
  CLI::App app(kAbout, "torchrepro");
  app.set_version_flag("--version", "torchrepro " TORCHREPRO_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(24);
  const Commands commands = define_commands(app);
  app.footer(kExamples);  // The commands would inherit a footer that was set before them.
  try {
    parse_command_line(app, commands, argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError(describe_usage_error(app, error));
  }
  if (const auto chosen = app.get_subcommands(); !chosen.empty())
    return commands.at(chosen[0]->get_name()).action();
  std::fputs(app.help().c_str(), stderr);
  return kBadInput;
}

}  // namespace

std::string python_program() {
  const char* python = std::getenv("TORCHREPRO_PYTHON");
  return python != nullptr ? python : "python3";
}

}  // namespace torchrepro::cli

int main(int argc, char** argv) {
  using namespace torchrepro;
  try {
    cli::restore_library_path();
    return cli::run(argc, argv);
  } catch (const InputError& error) {
    std::fprintf(stderr, "torchrepro: %s\n", error.what());
    return cli::kBadInput;
  } catch (const std::system_error& error) {
    std::fprintf(stderr, "torchrepro: %s\n", printable(error.what()).c_str());
    return cli::kBadInput;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "torchrepro: internal error: %s\n",
                 printable(first_line(error.what())).c_str());
    return cli::kCannotTell;
  }
}
