#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <set>
#include <vector>

#include "recorder/handover.h"
#include "recorder/harvest/journal_reader.h"

namespace torchrepro::harvest {

struct Harvest {
  std::vector<std::filesystem::path> captures;
  std::vector<std::string> write_errors;  // What could not be written, and why.
  std::set<std::string> refusals;         // Why a process could not be recorded.
  int recorded_processes = 0;
  int failed_before_any_op = 0;
};

// Receives the journals of one job's processes, and writes a capture for each that fails. It runs
// on one thread of `torchrepro record` or `torchrepro harvest`, outside the job. A journal is
// shared memory, so it stays readable after its process has died.
class Harvester {
 public:
  using RefusalListener = std::function<void(const std::string&)>;

  // `on_refusal` is called at once with each new reason why a process cannot be recorded.
  Harvester(std::filesystem::path folder, RefusalListener on_refusal);

  // What the job must have in handover::kSocketVariable.
  [[nodiscard]] const std::string& socket_name() const { return socket_name_; }

  // Serves the job until this descriptor can be read.
  void serve_until(int readable);

  // Serves one process that is connected already, to its end. Returns whether it is still alive.
  bool serve_only(handover::Peer peer);

  // The user has pressed Ctrl-C. From now on, a process gets a capture only for an uncaught
  // exception or a crash, and not for its exit code or for being killed.
  void note_interrupt() { interrupted_ = true; }

  // Call once the command's own process has ended.
  Harvest finish(int pid, int wait_status);

 private:
  struct Process {
    handover::Peer peer;
    std::filesystem::file_time_type started;
    std::unique_ptr<JournalReader> journal;
    std::optional<std::chrono::system_clock::time_point> gone = {};
  };

  bool serve(int readable, int timeout);
  bool receive_from(Process& process);
  void note_refusal(const std::string& reason);
  void handle_exit(Process process);
  void write(Process& process, bool alive, std::optional<int> wait_status = {});

  std::filesystem::path folder_;
  RefusalListener on_refusal_;
  std::string socket_name_;
  Descriptor listener_;
  std::list<Process> living_;
  // Processes that ended without recording how. Healthy jobs kill their helpers too, so these get a
  // capture only if the job as a whole fails.
  std::list<Process> ended_without_status_;
  Harvest harvest_;
  bool interrupted_ = false;
};

}  // namespace torchrepro::harvest
