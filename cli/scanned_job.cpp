#include "cli/scanned_job.h"

#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "base/signals.h"
#include "base/text.h"
#include "cli/job.h"
#include "formats/facts.h"
#include "recorder/handover.h"
#include "report/scan_text.h"

namespace torchrepro::cli {
namespace {

using Clock = std::chrono::steady_clock;
using End = ScanResult::End;

// So that the bar catches up while a sample is slow to come.
constexpr int kMostWaitMilliseconds = 200;

// Redraws one line on a terminal. A log gets a line now and then.
class ProgressBar {
 public:
  void show(const ScanResult& result) {
    const auto now = Clock::now();
    if (!started_) due_ = *(started_ = now) + (on_terminal_ ? Clock::duration() : kInLog);
    if (now < due_) return;
    due_ = now + (on_terminal_ ? kOnTerminal : kInLog);
    const auto text =
        describe_progress(result, std::chrono::duration<double>(now - *started_).count());
    fmt::print(stderr, fmt::runtime(on_terminal_ ? "\r\x1b[K{}" : "torchrepro: {}\n"), text);
  }

  void clear() const {
    if (on_terminal_ && started_) std::fputs("\r\x1b[K", stderr);
  }

 private:
  static constexpr Clock::duration kOnTerminal = std::chrono::milliseconds(100);
  static constexpr Clock::duration kInLog = std::chrono::seconds(10);

  bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::optional<Clock::time_point> started_;
  Clock::time_point due_;
};

std::vector<int> children_of_this_process() {
  std::vector<int> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = parse_integer(entry.path().filename().string());
    std::string line;
    if (!pid || !std::getline(std::ifstream(entry.path() / "stat"), line)) continue;
    char state = 0;
    int parent = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
    if (parent == ::getpid()) children.push_back(static_cast<int>(*pid));
  }
  return children;
}

// Orphans become this process's children. So parents die first, and no launcher restarts a worker.
void kill_orphans(const std::vector<int>& spared) {
  for (bool found = true; std::exchange(found, false);) {
    for (const int child : children_of_this_process()) {
      if (std::ranges::count(spared, child) > 0 || ::kill(child, SIGKILL) != 0) continue;
      TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
      found = true;
    }
  }
}

std::string wanted_loader(const Capture& capture, const Loader& loader) {
  return Json{{"dataset", loader.dataset},
              {"identity", loader.identity},
              {"ordinal", loader.ordinal},
              {"rank", fact(capture, facts::kRank)}}
      .dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string describe_exit(int status) {
  return WIFSIGNALED(status) ? "the command died of " + signal_name(WTERMSIG(status))
                             : fmt::format("the command exited with {}", WEXITSTATUS(status));
}

class Scan {
 public:
  Scan(const std::vector<std::string>& command, const Capture& capture, const Fault& fault)
      : question_(write_question(capture, fault)) {
    const auto name = handover::random_name();
    listener_ = handover::listen(name);
    auto variables = variables_to_reach(name);
    variables[handover::kScanVariable] = wanted_loader(capture, *loader_of(capture, fault.loader));
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    spared_ = children_of_this_process();
    // The job's output must not mix with the findings.
    const Descriptor own_output(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
    const auto restore = c10::make_scope_exit([&] { ::dup2(own_output.get(), STDOUT_FILENO); });
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
    job_.emplace(command, variables);
  }

  ScanResult run() && {
    while (serve()) {
    }
    bar_.clear();
    if (!job_ended_) ::kill(job_->pid(), SIGKILL);
    while (!job_ended_) job_ended_ = job_->next_event() == Job::Event::kEnded;
    job_.reset();
    kill_orphans(spared_);
    std::ranges::stable_sort(result_.all.found, {},
                             [](const auto& one) { return one.sample.index; });
    return std::move(result_);
  }

 private:
  // Returns whether to go on.
  bool serve() {
    std::array<pollfd, 2> watched = {
        {{scanner_ ? scanner_.get() : listener_.get(), POLLIN, 0}, {job_->events(), POLLIN, 0}}};
    checked(TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), kMostWaitMilliseconds)),
            "cannot wait for the job");
    if (watched[0].revents != 0 && !(scanner_ ? read_lines() : accept())) return false;
    if (scanner_) bar_.show(result_);
    if (watched[1].revents == 0) return true;
    job_ended_ = job_->next_event() == Job::Event::kEnded;
    if (!job_ended_) {
      result_.end = End::kInterrupted;
    } else if (result_.detail.empty()) {
      result_.detail = describe_exit(job_->wait_status());
    }
    return false;
  }

  bool accept() {
    auto peer = handover::accept(listener_.get());
    auto message = handover::Message::kNotRecording;
    Descriptor none;
    if (!peer || !handover::receive(peer->socket.get(), message, none)) return true;
    if (message == handover::Message::kNotRecording) {
      result_.detail = handover::read_refusal(peer->socket.get());
      return false;
    }
    if (message != handover::Message::kScanning) return true;
    scanner_ = std::move(peer->socket);
    result_.end = End::kStopped;
    return handover::send(scanner_.get(), handover::Message::kFile, question_.get());
  }

  bool read_lines() {
    std::array<char, 1 << 16> buffer;
    const auto count = TEMP_FAILURE_RETRY(::read(scanner_.get(), buffer.data(), buffer.size()));
    if (count <= 0) {
      if (result_.detail.empty()) result_.detail = "the process that read the data has ended";
      return false;
    }
    unread_.append(buffer.data(), count);
    size_t start = 0;
    for (size_t end = 0; (end = unread_.find('\n', start)) != std::string::npos; start = end + 1)
      take(Json::parse(std::string_view(unread_).substr(start, end - start)));
    unread_.erase(0, start);
    return result_.end != End::kComplete;
  }

  void take(const Json& line) {
    if (line.contains("total")) result_.total = line["total"].get<int64_t>();
    result_.scanned = line.value("scanned", result_.scanned);
    result_.detail = line.value("error", result_.detail);
    if (line.contains("complete")) result_.end = End::kComplete;
    if (!line.contains("chunk")) return;
    auto [found, unchecked, reason] =
        from_line<ScannedChunk>(line["chunk"].dump()).value_or(ScannedChunk());
    for (auto& finding : found) {
      finding.sample.index += line.value("first", int64_t{0});
      result_.all.found.push_back(std::move(finding));
    }
    if (result_.all.unchecked == 0) result_.all.reason = reason;
    result_.all.unchecked += unchecked;
  }

  Descriptor question_;
  Descriptor listener_;
  Descriptor scanner_;
  std::vector<int> spared_;  // The children that this process had before the job.
  std::optional<Job> job_;
  bool job_ended_ = false;
  std::string unread_;
  ScanResult result_;
  ProgressBar bar_;
};

}  // namespace

ScanResult scan_job(const std::vector<std::string>& command, const Capture& capture,
                    const Fault& fault) {
  return Scan(command, capture, fault).run();
}

}  // namespace torchrepro::cli
