#pragma once

#include <functional>
#include <set>

#include "recorder/handover.h"
#include "recorder/harvest/capture_writer.h"
#include "recorder/harvest/ended_processes.h"

namespace torchrepro::harvest {

struct Harvest {
  std::vector<std::filesystem::path> captures;
  std::vector<std::filesystem::path> steps;  // Saved on request. They are not among the captures.
  std::set<std::filesystem::path> told;      // Those that Listeners::on_survived has been given.
  std::vector<std::string> write_errors;     // What could not be written, and why.
  std::set<std::string> refusals;            // Why a process could not be recorded.
  int recorded_processes = 0;
  int failed_before_any_op = 0;
  bool interrupted = false;  // The job has ended because of Ctrl-C.
};

// Receives the journals of one job's processes, and decides which get a capture. It runs on one
// thread of `torchrepro record` or `torchrepro harvest`, outside the job. A journal is shared
// memory, so it stays readable after its process has died.
class Harvester {
 public:
  // These are called at once, while the job runs.
  struct Listeners {
    // With each new reason why a process cannot be recorded.
    std::function<void(const std::string&)> on_refusal;
    // With the capture of a device fault or an alarm that a process has survived, or with those of
    // several ranks' alarms. `is_repeat` says that another rank's alarm has been given before.
    std::function<void(const std::vector<std::filesystem::path>&, bool is_repeat)> on_survived;
    // With the capture of a step that was saved on request.
    std::function<void(const std::filesystem::path&)> on_step;
    CaptureWriter::FaultFinder find_fault;
  };

  // `command` is for the captures, and may be empty.
  Harvester(const std::filesystem::path& folder, const std::string& command, Listeners listeners);

  // What the job must have in handover::kSocketVariable.
  [[nodiscard]] const std::string& socket_name() const { return socket_name_; }

  // Serves the job, whose command has this process id, until the descriptor can be read.
  void serve_until(int command_pid, int readable);

  // Serves one process that is connected already, to its end. Returns whether it waits for a
  // report.
  bool serve_only(handover::Peer peer);

  // The user has pressed Ctrl-C. A process that now exits or is killed gets no capture for that,
  // unless it has carried on with its work first.
  void note_interrupt();

  // Call once the command's own process has ended.
  Harvest finish(int wait_status);

 private:
  bool serve(int readable, bool may_wait);
  void accept_newcomers();
  void add(handover::Peer peer);
  void receive_from(Process& process);
  void look_at(Process& process);
  void note_refusal(const std::string& reason);

  [[nodiscard]] bool follows_interrupt(const Process& process) const;
  void handle_exit(Process& process);
  void handle_failure(Process& process, bool waits);
  bool write_from_worker(const Failure& failure);
  void write_survived_fault(Process& process, bool tells);
  std::vector<std::filesystem::path> write_alarms(Process& process);
  void tell_alarms(const Process& first);
  std::optional<std::filesystem::path> write(const Process& process, const Failure& failure,
                                             bool waits);

  Listeners listeners_;
  std::string socket_name_;
  Descriptor listener_;
  CaptureWriter writer_;
  int command_pid_ = 0;
  std::list<Process> living_;
  EndedProcesses ended_;
  Harvest harvest_;
  int64_t interrupted_at_ = 0;
  std::set<int> told_ranks_;   // Processes with a process group whose alarms have been told.
  bool has_answered_ = false;  // A process has waited for its capture.
};

}  // namespace torchrepro::harvest
