#pragma once

#include <functional>
#include <set>

#include "recorder/collector/capture_writer.h"
#include "recorder/collector/ended_processes.h"
#include "recorder/collector/rescue/rescue.h"
#include "recorder/journal/collector_protocol.h"

namespace torchrepro::collector {

// What the Collector has collected by the end of a job.
struct Collection {
  struct Rescue {
    std::filesystem::path capture;  // Empty if the rescue was made before the capture.
    RescueResult result;
    bool is_of_rank = false;  // The process was one of several ranks.
  };

  std::vector<std::filesystem::path> captures;
  std::vector<std::filesystem::path> steps;  // Requested steps, which are not listed in `captures`.
  std::set<std::filesystem::path>
      reported;                 // The captures that were passed to Listeners::on_survived.
  std::vector<Rescue> rescues;  // Without those passed to RescueListeners::on_survived.
  std::vector<std::string> write_errors;       // What could not be written, and why.
  std::set<std::string> not_recorded_reasons;  // The reasons why processes could not be recorded.
  int recorded_processes = 0;
  int failed_before_any_op = 0;
  bool interrupted = false;  // The job has ended because of Ctrl-C.
};

// Raises this process's limit on descriptors. A collector needs three for each recorded process,
// and one for each chunk of a dead GPU's expandable segments.
void allow_more_descriptors();

// Receives the journals of one job's processes, and decides which processes get a capture. The
// Collector runs on one thread of `torchrepro record` or `torchrepro collect`, outside the job. A
// journal is shared memory, so it stays readable after its process has died.
class Collector {
 public:
  // Callbacks that the Collector calls on its own thread, while the job runs.
  struct Listeners {
    // Called with each new reason why a process cannot be recorded.
    std::function<void(const std::string&)> on_not_recorded;
    // Called with captures that must be reported before the job ends. They show a device fault or a
    // non-finite event that the job survived, an error at Python's prompt, or a job that hangs
    // after it was asked to stop. `is_repeat` means that another rank's non-finite event was
    // already reported.
    std::function<void(const std::vector<std::filesystem::path>&, bool is_repeat)> on_survived;
    // Called with the capture of a step that was saved on request.
    std::function<void(const std::filesystem::path&)> on_step;
    CaptureWriter::Analyses analyses;
    ByteListener* progress;  // Must outlive the Collector.
    // Returns whether the captures of one idle process, or of all ranks, show that the job hangs.
    std::function<bool(const std::vector<std::filesystem::path>&)> shows_hang;
  };

  struct RescueListeners {
    // Returns how often the user has pressed Ctrl-C. A rescue is given up if the count grows.
    std::function<int()> count_interrupts;
    // Called with the rescues whose captures have been passed to `on_survived`.
    std::function<void(std::span<const Collection::Rescue>)> on_survived;
  };

  // `command` is stored in the captures as a fact, and may be empty.
  Collector(const std::filesystem::path& folder, const std::string& command, Listeners listeners);

  // Returns the value that the job needs in the environment variable protocol::kSocketVariable.
  [[nodiscard]] const std::string& socket_name() const { return socket_name_; }

  // Serves the job's processes until the descriptor `readable` can be read. `command_pid` is the
  // process that `record` started.
  void serve_until(int command_pid, int readable);

  // Serves one connected process until it ends. Returns whether the process is waiting for a
  // report.
  bool serve_only(protocol::Peer peer);

  // Called when `record` gets a signal that asks the job to stop. If the job hangs, its captures
  // are written without waiting for its end. After SIGINT, a process gets no capture for exiting or
  // being killed, unless it first resumed its work.
  void note_stop_signal(int signal);

  // Makes the processes divide the machine's memory among themselves, whatever has launched them.
  void divide_memory() { divides_memory_ = true; }

  // Makes the Collector report a job that runs no op for this many nanoseconds. Without a time, the
  // limit follows the job's own pauses.
  void watch_for_stalls(std::optional<int64_t> limit) { stall_watch_.emplace().limit = limit; }

  // Makes the Collector rescue the training state of a process that fails.
  void enable_rescues(RescueMode mode, RescueListeners listeners) {
    rescue_mode_ = mode;
    rescue_listeners_ = std::move(listeners);
  }

  // Writes the remaining captures. Call this function once the command's process has ended.
  Collection finish(int wait_status);

 private:
  // How long to wait before writing the capture of a device fault or a capture request. Most device
  // faults end the process within this time, and the capture then includes the traceback. The same
  // holds for a NaN that the job checks for itself. The wait also lets the other ranks reach the
  // NaN.
  static constexpr int64_t kCaptureDelay = kSecond;

  // A job that runs longer than this after a signal has not treated the signal as a request to
  // stop. It may have taken the signal to mean "save now", for example.
  static constexpr int64_t kLongestShutdown = 60 * kSecond;
  static constexpr int64_t kMostStepsInShutdown = 1;

  // collector.cpp defines the functions that serve the sockets and track the processes.
  bool serve(int readable, bool may_wait);
  void accept_new_processes();
  void add(protocol::Peer peer);
  void receive_from(Process& process);
  void take_journal(Process& process, Descriptor file);
  void publish_sharing_processes();
  void poll_process(Process& process);
  void show_saving_of_steps();
  void note_not_recorded_reason(const std::string& reason);
  void note_interrupt();
  [[nodiscard]] bool follows_interrupt(const Process& process) const;
  void handle_exit(Process& process);

  // collector_captures.cpp defines the functions that write captures. `live` is null unless the
  // process serves requests.
  static bool has_capture_request(const Process& process);
  [[nodiscard]] bool is_redundant(const Process& process, const Failure& failure) const;
  void handle_failure(Process& process, LiveProcess* live);
  void handle_ending(Process& process);
  bool write_from_worker(const Failure& failure);
  void write_survived_fault(Process& process, LiveProcess* live, bool reports);
  void write_fault_of_running(Process& process, bool reports);
  std::vector<std::filesystem::path> write_capture_requests(Process& process);
  void report_capture_requests(const Process& first);
  std::optional<CaptureWriter::Written> write_file(const Process& process, Failure failure,
                                                   LiveProcess* live,
                                                   std::vector<std::string>& warnings) const;
  std::optional<std::filesystem::path> write(Process& process, const Failure& failure,
                                             LiveProcess* live);

  // Defined in collector_rescues.cpp. `capture` is the capture of the process's failure, or null if
  // the process has only announced that it exits with an error.
  void rescue(Process& process, LiveProcess& live, const CaptureWriter::Written* capture);
  void note_missed_rescue(const Process& process, const std::filesystem::path& capture);
  void report_rescues_of_reported_captures();

  void handle_pause(Process& process);  // Defined in collector_pauses.cpp.

  // collector_hangs.cpp defines the functions that detect a hung job.
  void watch_for_hangs(int64_t now);
  [[nodiscard]] bool has_continued_since_signal(const Process& process) const;
  void watch_for_hang(Process& process, bool is_overdue);
  [[nodiscard]] Failure failure_of_idle(const Process& process) const;
  void write_hung_processes();
  void keep_if_hung(const std::vector<Process*>& processes);
  [[nodiscard]] bool is_helper(const Process& process) const;
  [[nodiscard]] std::optional<Failure> find_unresolved_failure(const Process& process) const;
  void write_unresolved_failure(Process& process);
  bool write_provisionally(Process& process, const Failure& failure);
  void keep_provisional(Process& process);
  void report_new_captures();

  // collector_stalls.cpp defines the functions that report a job that stands still.
  struct StallWatch {
    std::optional<int64_t> limit;
    // What has been done in the job's present pause.
    bool has_asked = false;
    bool has_reached_limit = false;
    // The captures of the last stall that was reported. They are removed unless the job fails.
    std::vector<std::unique_ptr<ProvisionalCapture>> captures;
  };
  void watch_for_stall();
  void ask_for_stalled_threads();
  void report_stall();
  void settle_stall_captures(bool job_failed);

  Listeners listeners_;
  std::optional<StallWatch> stall_watch_;
  RescueMode rescue_mode_ = RescueMode::kNever;
  RescueListeners rescue_listeners_;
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
  // A capture shows why the job failed, and has not been reported.
  bool has_unreported_cause_ = false;
  bool divides_memory_ = false;
  int64_t step_bytes_shown_ = 0;  // How many bytes of requested steps were saved at the last look.
  int64_t paused_step_ = -1;  // The step in which a rank last paused, and when that pause must end.
  std::chrono::steady_clock::time_point pause_deadline_;
  // The pids of the ranks whose non-finite events have been reported.
  std::set<int> reported_ranks_;
  bool has_waiting_process_ = false;  // A process has waited for its capture.
};

}  // namespace torchrepro::collector
