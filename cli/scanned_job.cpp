#include "cli/scanned_job.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <list>

#include "base/debug_log.h"
#include "base/text.h"
#include "cli/job.h"
#include "cli/protected_job.h"
#include "formats/facts.h"
#include "recorder/journal/collector_protocol.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/report/scan_text.h"

namespace torchrepro::cli {
namespace {

using Clock = std::chrono::steady_clock;
using End = ScanResult::End;
using Doubt = ScanResult::Doubt;

// So that the bar catches up while a sample is slow to come.
constexpr int kMostWaitMilliseconds = 200;

// A job with no optimizer never says that it trains.
constexpr std::chrono::seconds kLongestSilentWait(60);

// The other ranks first get the time to join the collectives that the reading rank has begun.
constexpr std::chrono::seconds kBeforeRanksAreStopped(1);

constexpr size_t kMostSamplesProbed = 8;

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

bool has_random_dataset(const Diagnosis& diagnosis) {
  return diagnosis.findings != nullptr &&
         std::ranges::any_of(diagnosis.findings->described, &SampleDescription::passed_again);
}

// The fields of a _scan_target.Wanted.
std::string wanted_loader(const Capture& capture, const Diagnosis& diagnosis) {
  const Loader& loader = *loader_of(capture, diagnosis.fault->loader);
  const SampleFindings findings =
      diagnosis.findings != nullptr ? *diagnosis.findings : SampleFindings();
  Shape blamed = loader.stream ? Shape() : blamed_samples(diagnosis);
  blamed.resize(std::min(blamed.size(), kMostSamplesProbed));
  // No pass over a random dataset is more likely to show the fault than its first.
  const auto passes = has_random_dataset(diagnosis) ? 0 : loader.earlier_passes;
  return Json{{"dataset", loader.dataset},
              {"file", loader.file},
              {"text", loader.text},
              {"function", loader.function},
              {"identity", loader.identity},
              {"ordinal", loader.ordinal},
              {"earlier_passes", or_null(passes)},
              {"rank", fact(capture, facts::kRank)},
              {"blamed", blamed},
              {"total", findings.census ? or_null(findings.census->total) : Json()},
              {"fingerprint", findings.fingerprint}}
      .dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Doubt doubt_named(const std::string& name) {
  if (name == "other data") return Doubt::kOtherData;
  return name == "left out" ? Doubt::kLeftOut : Doubt::kUnknownPass;
}

class Scan {
 public:
  Scan(const std::vector<std::string>& command, const Capture& capture, const Diagnosis& diagnosis)
      : question_(write_sample_request(capture, *diagnosis.fault)),
        wait_notice_(describe_wait(capture, *loader_of(capture, diagnosis.fault->loader))) {
    result_.blamed = blamed_samples(diagnosis);
    if (has_random_dataset(diagnosis)) result_.doubt = Doubt::kRandom;
    const auto name = protocol::random_name();
    listener_ = protocol::listen(name);
    auto variables = variables_to_reach(name);
    variables[protocol::kScanVariable] = wanted_loader(capture, diagnosis);
    job_.emplace(command, variables);
  }

  ScanResult run() && {
    while (serve()) {
    }
    bar_.clear();
    const auto [exit, stop_reason] = job_->finish();
    if (!stop_reason.empty() && result_.end != End::kComplete) {
      result_.detail = stop_reason;
      if (result_.end == End::kNotReached) result_.end = End::kUnsafe;
    }
    if (result_.detail.empty()) result_.detail = exit;
    std::ranges::stable_sort(result_.all.found, {},
                             [](const auto& one) { return one.sample.index; });
    const auto is_blamed = [&](const auto& one) {
      return std::ranges::count(result_.blamed, one.sample.index) > 0;
    };
    if (result_.doubt != Doubt::kRandom && std::ranges::any_of(result_.all.found, is_blamed))
      result_.doubt = Doubt::kNone;
    return std::move(result_);
  }

 private:
  struct Connection {
    Descriptor socket;
    std::string unread;
    bool is_reader = false;
  };

  // Returns whether to go on.
  bool serve() {
    std::vector<pollfd> watched;
    for (const auto& one : connections_) watched.push_back({one.socket.get(), POLLIN, 0});
    for (const int other : {listener_.get(), job_->ended(), job_->interrupted()})
      watched.push_back({other, POLLIN, 0});
    checked(TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), kMostWaitMilliseconds)),
            "cannot wait for the job");
    auto event = watched.begin();
    std::erase_if(connections_,
                  [&](Connection& one) { return (event++)->revents != 0 && !read_lines(one); });
    if (result_.end == End::kComplete) return false;
    if (event[2].revents != 0) {
      if (reading_since_) result_.end = End::kInterrupted;
      result_.detail = "scan was interrupted";
      return false;
    }
    if (event[0].revents != 0) accept();
    if (reading_since_) {
      bar_.show(result_);
      if (Clock::now() > *reading_since_ + kBeforeRanksAreStopped) stop_other_ranks();
    } else if (Clock::now() > started_ + kLongestSilentWait) {
      say_what_is_awaited();
    }
    // What a process has sent before the job ended is still read.
    const bool has_news =
        std::any_of(watched.begin(), event + 1, [](pollfd one) { return one.revents != 0; });
    return !is_over_ && (event[1].revents == 0 || has_news);
  }

  void accept() {
    auto peer = protocol::accept(listener_.get());
    auto message = protocol::Message::kNotRecording;
    Descriptor none;
    if (!peer || !protocol::receive(peer->socket.get(), message, none)) return;
    if (message == protocol::Message::kNotRecording && !reading_since_) {
      result_.detail = protocol::read_not_recorded_reason(peer->socket.get());
      is_over_ = true;
    } else if (message == protocol::Message::kScanning &&
               protocol::send(peer->socket.get(), protocol::Message::kFile, question_.get())) {
      connections_.push_back({std::move(peer->socket)});
    }
  }

  // Returns whether the connection is still open.
  bool read_lines(Connection& from) {
    std::array<char, 1 << 16> buffer;
    const auto count = TEMP_FAILURE_RETRY(::read(from.socket.get(), buffer.data(), buffer.size()));
    if (count <= 0) {
      if (from.is_reader && result_.detail.empty())
        result_.detail = "the process that read the data has ended";
      is_over_ |= from.is_reader;
      return false;
    }
    auto& unread = from.unread.append(buffer.data(), count);
    size_t start = 0;
    for (size_t end = 0; (end = unread.find('\n', start)) != std::string::npos; start = end + 1) {
      const auto line = Json::parse(std::string_view(unread).substr(start, end - start));
      from.is_reader ? take_result(line) : take_notice(from, line);
    }
    unread.erase(0, start);
    return true;
  }

  void take_notice(Connection& from, const Json& line) {
    if (line.contains("rank")) ranks_.push_back(line["rank"].get<int>());
    if (reading_since_) return;
    if (line.contains("training")) say_what_is_awaited();
    if (!line.contains("reader")) return;
    reader_ = line["reader"].get<int>();
    from.is_reader = true;
    reading_since_ = Clock::now();
    result_.end = End::kStopped;
    protocol::send_value(from.socket.get(), true);
  }

  void take_result(const Json& line) {
    if (line.contains("total")) result_.total = line["total"].get<int64_t>();
    if (line.contains("doubt") && result_.doubt == Doubt::kNone)
      result_.doubt = doubt_named(line["doubt"].get<std::string>());
    if (line.contains("unread"))
      result_.other_loaders.push_back(from_line<Loader>(line["unread"].dump()).value_or(Loader()));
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

  void say_what_is_awaited() { std::fputs(std::exchange(wait_notice_, "").c_str(), stderr); }

  // A rank that waited for the reading one would time out, and its launcher would end the job.
  void stop_other_ranks() {
    for (const int rank : std::exchange(ranks_, {})) {
      if (rank == reader_) continue;
      debug_log("process {} is another rank, and is stopped while the data is read", rank);
      job_->pause(rank);
    }
  }

  Descriptor question_;
  std::string wait_notice_;  // Empty once it has been printed.
  Descriptor listener_;
  std::list<Connection> connections_;
  std::optional<ProtectedJob> job_;
  std::vector<int> ranks_;  // The ids of their processes.
  int reader_ = 0;
  Clock::time_point started_ = Clock::now();
  std::optional<Clock::time_point> reading_since_;
  bool is_over_ = false;
  ScanResult result_;
  ProgressBar bar_;
};

}  // namespace

ScanResult scan_job(const std::vector<std::string>& command, const Capture& capture,
                    const Diagnosis& diagnosis) {
  return Scan(command, capture, diagnosis).run();
}

}  // namespace torchrepro::cli
