#include "cli/scanned_job.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <list>

#include "base/debug_log.h"
#include "base/text.h"
#include "cli/job.h"
#include "cli/progress_bar.h"
#include "cli/protected_job.h"
#include "formats/facts.h"
#include "recorder/journal/collector_protocol.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/report/scan_output.h"

namespace torchrepro::cli {
namespace {

using Clock = std::chrono::steady_clock;
using End = ScanResult::End;

// The wait is bounded so that the progress bar is redrawn even while a sample is slow to load.
constexpr int kMostWaitMilliseconds = 200;

// After this long, a notice says what the scan waits for. A job with no optimizer never sends
// the "training" message that would trigger the notice sooner.
constexpr std::chrono::seconds kLongestSilentWait(60);

// Before they are stopped, the other ranks get time to join any collective that the reading rank
// has begun.
constexpr std::chrono::seconds kBeforeRanksAreStopped(1);

// The job fetches at most this many blamed samples to recognize the DataLoader.
constexpr size_t kMostSamplesFetched = 8;

bool has_random_dataset(const Diagnosis& diagnosis) {
  return diagnosis.findings != nullptr &&
         std::ranges::any_of(diagnosis.findings->described, &SampleDescription::passed_again);
}

// Returns JSON by which the job recognizes the DataLoader: the fields of Python's class `Wanted`.
std::string wanted_loader(const Capture& capture, const Diagnosis& diagnosis) {
  const Loader& loader = *loader_of(capture, diagnosis.defect->loader);
  const SampleFindings findings =
      diagnosis.findings != nullptr ? *diagnosis.findings : SampleFindings();
  Shape blamed = loader.is_iterable ? Shape() : blamed_samples(diagnosis);
  blamed.resize(std::min(blamed.size(), kMostSamplesFetched));
  // In a random dataset, the first pass is as likely to show the defect as the pass that failed.
  const auto passes = has_random_dataset(diagnosis) ? 0 : loader.earlier_passes;
  return dump_json({{"dataset", loader.dataset},
                    {"file", loader.file},
                    {"text", loader.text},
                    {"function", loader.function},
                    {"identity", loader.identity},
                    {"ordinal", loader.ordinal},
                    {"earlier_passes", or_null(passes)},
                    {"rank", fact(capture, facts::kRank)},
                    {"blamed", blamed},
                    {"total", findings.census ? or_null(findings.census->total) : Json()},
                    {"fingerprint", findings.fingerprint}});
}

ScanResult::InconclusiveReason parse_data_mismatch(const std::string& name) {
  if (name == "other data") return ScanResult::InconclusiveReason::kOtherData;
  return name == "left out" ? ScanResult::InconclusiveReason::kLeftOut
                            : ScanResult::InconclusiveReason::kUnknownPass;
}

// Serves the connections of one scanned job, and accumulates their results.
class Scan {
 public:
  Scan(const std::vector<std::string>& command, const Capture& capture, const Diagnosis& diagnosis)
      : request_(write_sample_request(capture, *diagnosis.defect)),
        wait_notice_(describe_wait(capture, *loader_of(capture, diagnosis.defect->loader))) {
    result_.blamed = blamed_samples(diagnosis);
    if (has_random_dataset(diagnosis))
      result_.inconclusive = ScanResult::InconclusiveReason::kRandom;
    const auto name = protocol::random_name();
    listener_ = protocol::listen(name);
    auto variables = variables_to_reach(name);
    variables[protocol::kScanVariable] = wanted_loader(capture, diagnosis);
    job_.emplace(command, variables);
  }

  ScanResult run() && {
    while (serve()) {
    }
    if (reading_since_) bar_.clear();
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
    // A blamed sample that has the defect again shows that the right data was read.
    if (result_.inconclusive != ScanResult::InconclusiveReason::kRandom &&
        std::ranges::any_of(result_.all.found, is_blamed))
      result_.inconclusive = ScanResult::InconclusiveReason::kNone;
    return std::move(result_);
  }

 private:
  struct Connection {
    Descriptor socket;
    std::string unread;
    bool is_reader = false;
  };

  // Waits briefly for messages and handles them. Returns whether the scan continues.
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
    const bool has_new_connection = event[0].revents != 0;
    const bool has_job_ended = event[1].revents != 0;
    const bool is_interrupted = event[2].revents != 0;
    if (is_interrupted) {
      if (reading_since_) result_.end = End::kInterrupted;
      result_.detail = "scan was interrupted";
      return false;
    }
    if (has_new_connection) accept();
    if (reading_since_) {
      const std::chrono::duration<double> elapsed = Clock::now() - *reading_since_;
      bar_.show(share_scanned(result_), describe_scan_progress(result_, elapsed.count()));
      if (Clock::now() > *reading_since_ + kBeforeRanksAreStopped) stop_other_ranks();
    } else if (Clock::now() > started_ + kLongestSilentWait) {
      print_wait_notice();
    }
    // Messages that were sent before the job ended are still read.
    const bool has_news =
        std::any_of(watched.begin(), event + 1, [](pollfd one) { return one.revents != 0; });
    return !is_over_ && (!has_job_ended || has_news);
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
               protocol::send(peer->socket.get(), protocol::Message::kFile, request_.get())) {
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
    if (line.contains("training")) print_wait_notice();
    if (!line.contains("reader")) return;
    reader_ = line["reader"].get<int>();
    from.is_reader = true;
    reading_since_ = Clock::now();
    result_.end = End::kStopped;
    protocol::send_value(from.socket.get(), true);
  }

  void take_result(const Json& line) {
    if (line.contains("total")) result_.total = line["total"].get<int64_t>();
    if (line.contains("inconclusive") &&
        result_.inconclusive == ScanResult::InconclusiveReason::kNone)
      result_.inconclusive = parse_data_mismatch(line["inconclusive"].get<std::string>());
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

  void print_wait_notice() { std::fputs(std::exchange(wait_notice_, "").c_str(), stderr); }

  // A rank that waited for the reading rank would time out, and the launcher would then end the
  // job.
  void stop_other_ranks() {
    for (const int rank : std::exchange(ranks_, {})) {
      if (rank == reader_) continue;
      debug_log("process {} is another rank, and is stopped while the data is read", rank);
      job_->pause(rank);
    }
  }

  Descriptor request_;
  std::string wait_notice_;  // It is emptied when it has been printed.
  Descriptor listener_;
  std::list<Connection> connections_;
  std::optional<ProtectedJob> job_;
  std::vector<int> ranks_;  // The process ids of the ranks that are not stopped yet.
  int reader_ = 0;          // The id of the process that reads the data.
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
