#include "recorder/block.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "base/known_stderr.h"
#include "base/openmp_binding.h"
#include "recorder/journal/collector_protocol.h"
#include "recorder/journal/warning.h"

namespace torchrepro::recorder {
namespace {

namespace fs = std::filesystem;

template <typename Function>
fs::path folder_of_library_with(Function* function) {
  Dl_info library{};
  if (::dladdr(reinterpret_cast<void*>(function), &library) == 0)
    throw std::runtime_error("cannot find a library's folder");
  return fs::absolute(library.dli_fname).parent_path();
}

// The collector runs under setsid, so that the signal that ends this process does not end it too.
int spawn_collector(const std::string& folder, const std::string& rescue, int socket, int report) {
  const std::string program = folder_of_library_with(spawn_collector) / "bin" / "torchrepro";
  const std::string path = fs::absolute(folder);
  const char* old = std::getenv("LD_LIBRARY_PATH");
  std::string libraries = fmt::format(
      "LD_LIBRARY_PATH={}{}{}", folder_of_library_with(c10::GetExceptionString).string(),
      old != nullptr && *old != '\0' ? ":" : "", old != nullptr ? old : "");
  std::vector<char*> environment = {libraries.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("LD_LIBRARY_PATH=")) environment.push_back(*entry);
  }
  environment.push_back(nullptr);
  const std::array<const char*, 6> arguments = {"torchrepro", "collect",      path.c_str(),
                                                "--rescue",   rescue.c_str(), nullptr};

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, report, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  int error = 0;
  call_unbound([&] {
    error = ::posix_spawn(&pid, program.c_str(), &actions, &attributes,
                          const_cast<char* const*>(arguments.data()), environment.data());
  });
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + program);
  return pid;
}

std::string read_to_end(const GuardedDescriptor& file) {
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0;
       (count = TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), buffer.size()))) > 0;) {
    text.append(buffer.data(), count);
  }
  return text;
}

}  // namespace

Block::Block(const std::string& folder, const Options& options, const Facts& facts,
             FrameSource frames) {
  if (is_recording()) return;
  remember_stderr();
  try {
    auto [job_end, collector_end] = protocol::socket_pair();
    std::array<int, 2> ends{};
    checked(::pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
    report_ = GuardedDescriptor(Descriptor(ends[0]));
    const Descriptor written(ends[1]);
    collector_ = spawn_collector(folder, options.rescue, collector_end.get(), written.get());
    owner_ = ::getpid();
    if (!start(std::move(job_end), options, facts, frames)) reap();
  } catch (const std::exception& error) {
    reap();
    warn_once(std::string("not recording: ") + error.what());
  }
}

// A forked child may also exit the block, and must not end its parent's recording.
bool Block::is_ours() const { return collector_ != 0 && owner_ == ::getpid(); }

void Block::reap() {
  if (!is_ours()) return;
  ::kill(collector_, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(collector_, nullptr, 0));
  collector_ = 0;
  report_ = {};
}

Block::Report Block::end() {
  const bool has_request = is_ours() && flush_capture_requests(/*waits_for_losses=*/true);
  if (is_ours() && (check_devices() || has_request)) return await_report();
  if (is_ours()) finish(0);
  reap();
  return {};
}

Block::Report Block::fail(const Exception& exception) {
  if (!is_ours() || !is_recording()) return end();
  note_failure(exception);
  return await_report();
}

Block::Report Block::await_report() {
  notify_collector();
  finish(0);
  const std::string result = read_to_end(report_);
  // If the job has closed the pipe, the collector is still at work, and prints the report itself.
  TEMP_FAILURE_RETRY(::waitpid(std::exchange(collector_, 0), nullptr, 0));
  report_ = {};
  const size_t split = result.find('\0');
  return split == std::string::npos ? Report{}
                                    : Report{result.substr(0, split), result.substr(split + 1)};
}

}  // namespace torchrepro::recorder
