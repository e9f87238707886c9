#pragma once

#include <functional>
#include <set>

#include "recorder/collector/capture_writer.h"
#include "recorder/collector/ended_processes.h"
#include "recorder/journal/collector_protocol.h"

namespace torchrepro::collector {

struct Collection {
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
// thread of `torchrepro record` or `torchrepro collect`, outside the job. A journal is shared
// memory, so it stays readable after its process has died.
class Collector {
 public:
  // These are called at once, while the job runs.
  struct Listeners {
    // With each new reason why a process cannot be recorded.
    std::function<void(const std::string&)> on_refusal;
    // With the capture of a device fault or an alarm that a process has survived, or with those of
    // several ranks' alarms, or of a job that hangs after it was asked to stop. `is_repeat` says
    // that another rank's alarm has been given before.
    std::function<void(const std::vector<std::filesystem::path>&, bool is_repeat)> on_survived;
    // With the capture of a step that was saved on request.
    std::function<void(const std::filesystem::path&)> on_step;
    CaptureWriter::DefectFinder find_batch_defect;
    // Whether the captures of idle processes, one or all the ranks, show that the job hangs.
    std::function<bool(const std::vector<std::filesystem::path>&)> shows_hang;
  };

  // `command` is for the captures, and may be empty.
  Collector(const std::filesystem::path& folder, const std::string& command, Listeners listeners);

  // What the job must have in protocol::kSocketVariable.
  [[nodiscard]] const std::string& socket_name() const { return socket_name_; }

  // Serves the job, whose command has this process id, until the descriptor can be read.
  void serve_until(int command_pid, int readable);

  // Serves one process that is connected already, to its end. Returns whether it waits for a
  // report.
  bool serve_only(protocol::Peer peer);

  // `record` has got a signal that asks the job to stop. If the job hangs, its captures are written
  // without waiting for its end. After SIGINT, a process that exits or is killed gets no capture
  // for that, unless it has carried on with its work first.
  void note_stop_signal(int signal);

  // Makes the processes divide the machine's memory among themselves, whatever has launched them.
  void divide_memory() { divides_memory_ = true; }

  // Call once the command's own process has ended.
  Collection finish(int wait_status);

 private:
  // A job that goes on for longer after a signal has taken it for something else, such as "save
  // now".
  static constexpr int64_t kLongestShutdown = 60 * kSecond;
  static constexpr int64_t kMostStepsInShutdown = 1;

  // In collector.cpp.
  bool serve(int readable, bool may_wait);
  void accept_newcomers();
  void add(protocol::Peer peer);
  void receive_from(Process& process);
  void take_journal(Process& process, Descriptor file);
  void publish_sharing_processes();
  void poll_process(Process& process);
  void note_argument_error(const std::string& reason);
  void note_interrupt();
  [[nodiscard]] bool follows_interrupt(const Process& process) const;
  void handle_exit(Process& process);

  // In collector_captures.cpp.
  static bool has_raised_alarm(const Process& process);
  [[nodiscard]] bool adds_nothing(const Process& process, const Failure& failure) const;
  void handle_failure(Process& process, bool waits);
  bool write_from_worker(const Failure& failure);
  void write_survived_fault(Process& process, bool tells);
  std::vector<std::filesystem::path> write_capture_requests(Process& process);
  void report_capture_requests(const Process& first);
  std::optional<CaptureWriter::Written> write_file(const Process& process, Failure failure,
                                                   bool waits,
                                                   std::vector<std::string>& warnings) const;
  std::optional<std::filesystem::path> write(Process& process, const Failure& failure, bool waits);

  // In collector_hangs.cpp.
  void watch_for_hangs(int64_t now);
  [[nodiscard]] bool has_gone_on_since_signal(const Process& process) const;
  void watch_for_hang(Process& process, bool is_overdue);
  void write_hung_processes();
  void keep_if_hung(const std::vector<Process*>& processes);
  [[nodiscard]] bool is_helper(const Process& process) const;
  [[nodiscard]] std::optional<Failure> find_unresolved_failure(const Process& process) const;
  void write_unresolved_failure(Process& process);
  bool write_provisionally(Process& process, const Failure& failure);
  void keep_provisional(Process& process);
  void report_new_captures();

  Listeners listeners_;
  std::filesystem::path folder_;
  std::string socket_name_;
  Descriptor listener_;
  CaptureWriter writer_;
  int command_pid_ = 0;
  std::list<Process> living_;
  EndedProcesses ended_;
  Collection collection_;
  int64_t interrupted_at_ = 0;
  int64_t stop_signal_at_ = 0;
  int64_t watched_at_ = 0;
  std::weak_ptr<ProvisionalFolders> provisional_folders_;  // The provisional captures own them.
  bool has_unreported_cause_ = false;  // A capture shows why the job failed, and has not been told.
  bool divides_memory_ = false;
  std::set<int> reported_ranks_;  // Processes with a process group whose alarms have been told.
  bool has_answered_ = false;     // A process has waited for its capture.
};

}  // namespace torchrepro::collector
