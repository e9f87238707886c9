#include "recorder/collector/causes/stalled_threads.h"

#include <poll.h>

#include <algorithm>
#include <ranges>

#include "base/python_source.h"
#include "recorder/collector/decoder.h"
#include "recorder/collector/sources.h"
#include "recorder/journal/collector_protocol.h"

namespace torchrepro::collector {
namespace {

using protocol::ThreadLines;

constexpr int kMillisecondsForAnswer = 4000;

Descriptor connect_to_lines(const std::string& collector, int pid, std::optional<int> worker) {
  try {
    return protocol::connect(protocol::lines_socket_name(collector, pid, worker));
  } catch (const std::system_error&) {
    return {};  // No process has this name.
  }
}

std::vector<ThreadLines> read_answer(const Descriptor& socket) {
  pollfd watch{socket.get(), POLLIN, 0};
  std::string text;
  if (!socket || ::poll(&watch, 1, kMillisecondsForAnswer) <= 0 ||
      !protocol::receive_list(socket.get(), text))
    return {};
  return nlohmann::json::parse(text).get<std::vector<ThreadLines>>();
}

// The training loop is the innermost loop around the call of `backward`. The user's own loops
// around that loop count too, and so do those of the same library, such as its loop over the
// epochs.
bool is_in_training_loop(const JournalReader& journal, const std::vector<ThreadLines>& threads) {
  Capture scratch;
  std::optional<std::filesystem::path> folder_of_loop;
  for (uint32_t id = Decoder(journal, scratch).frame(journal.header().backward_frame); id != 0;
       id = scratch.frames[id - 1].caller) {
    const Frame& frame = scratch.frames[id - 1];
    const PythonSource source =
        read_source(scratch, frame.file, std::filesystem::file_time_type::max());
    const bool is_own = !is_installed(frame.file, fact(scratch, facts::kStandardLibrary));
    // A notebook's cell has no file, and is on a stack only while the cell runs.
    const bool is_cell = is_own && source.empty();
    if (!is_cell && !source.are_in_one_loop(frame.line, frame.line)) continue;
    const auto folder = std::filesystem::path(frame.file).parent_path();
    if (!folder_of_loop) folder_of_loop = folder;
    const auto is_in_loop = [&](const ThreadLines::Line& line) {
      return line.file == frame.file && line.function == frame.function &&
             (is_cell || source.are_in_one_loop(frame.line, line.line));
    };
    const auto has_such_line = [&](const ThreadLines& thread) {
      return std::ranges::any_of(thread.lines, is_in_loop);
    };
    if ((is_own || folder == folder_of_loop) && std::ranges::any_of(threads, has_such_line))
      return true;
  }
  return false;
}

Stall::Thread add_thread(Capture& capture, const ThreadLines& thread, bool is_loader_worker) {
  uint32_t caller = 0;
  for (const auto& [file, function, line] : std::views::reverse(thread.lines)) {
    capture.frames.push_back({caller, file, function, std::max(line, 0)});
    caller = capture.frames.size();
  }
  return {{caller}, thread.is_main && !is_loader_worker, is_loader_worker, thread.sample};
}

}  // namespace

std::optional<StalledThreads> ask_for_threads(const std::string& collector,
                                              const JournalReader& journal) {
  const int pid = journal.header().pid;
  StalledThreads threads{read_answer(connect_to_lines(collector, pid, {}))};
  if (threads.own.empty()) return std::nullopt;
  threads.is_in_training_loop = is_in_training_loop(journal, threads.own);
  // All workers are asked before any answer is read, so that they answer at the same time.
  std::vector<Descriptor> workers;
  for (int worker = 0; worker < protocol::kMostLoaderWorkers; ++worker) {
    if (auto socket = connect_to_lines(collector, pid, worker))
      workers.push_back(std::move(socket));
  }
  for (const Descriptor& worker : workers)
    std::ranges::copy_if(read_answer(worker), std::back_inserter(threads.loader_workers),
                         &ThreadLines::is_main);
  return threads;
}

std::vector<Stall::Thread> add_threads(Capture& capture, const StalledThreads& threads) {
  std::vector<Stall::Thread> added;
  added.reserve(threads.own.size() + threads.loader_workers.size());
  for (const auto& thread : threads.own) added.push_back(add_thread(capture, thread, false));
  for (const auto& thread : threads.loader_workers)
    added.push_back(add_thread(capture, thread, true));
  return added;
}

}  // namespace torchrepro::collector
