#pragma once

#include "formats/completion.h"
#include "recorder/collector/capture_folder.h"
#include "recorder/collector/failure.h"
#include "recorder/collector/process.h"

namespace torchrepro::collector {

// Makes the capture of one failure from a process's journal, and writes the file. The Collector
// decides which failures get a capture, and calls this class on its only thread.
class CaptureWriter {
 public:
  // A process stops waiting for the collector soon after this time.
  static constexpr std::chrono::minutes kLongestPause{4};

  struct Written {
    std::filesystem::path path;
    Capture capture;  // The snapshots have been removed.
    FirstFindings findings;
  };

  // See replayer/analysis/completion.h.
  struct Analyses {
    std::function<FirstFindings(const Capture&)> take_first_look;
    std::function<std::optional<BatchDefect>(Capture&, const FirstFindings&, JobTensors*)>
        complete_capture;
    std::function<std::optional<BatchDefect>(Capture&, JobTensors&)> explain_non_finite;
  };

  // The facts go into every capture.
  CaptureWriter(const std::filesystem::path& folder, Facts facts, Analyses analyses,
                ByteListener& progress)
      : folder_(folder, progress), facts_(std::move(facts)), analyses_(std::move(analyses)) {}

  // Writes the capture, or returns nothing if the process ran no op. If `live` is not null, the
  // process is asked about its samples, and for the tensors that the journal lacks unless they lie
  // on a dead device. Throws if the journal is damaged or no file can be written.
  std::optional<Written> write(const Process& process, const Failure& failure, LiveProcess* live,
                               std::vector<std::string>& warnings) const;

  // Adds to a written capture what takes longer to get: tensors from a dead device, and findings
  // that need the whole model. The new file replaces the old one. After any error, the old file
  // stays.
  void complete(const Written& written, const JournalReader& journal, LiveProcess& live) const;

  // Explains a value that is not finite while its process pauses, until the deadline at the latest.
  // `write` uses the result if the Process holds it.
  [[nodiscard]] Capture explain(const Process& process, const Failure& failure, LiveProcess& live,
                                std::chrono::steady_clock::time_point deadline) const;

 private:
  CaptureFolder folder_;
  Facts facts_;
  Analyses analyses_;
};

}  // namespace torchrepro::collector
