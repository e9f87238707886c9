#pragma once

#include "formats/sample_messages.h"
#include "recorder/collector/capture_folder.h"
#include "recorder/collector/failure.h"
#include "recorder/collector/process.h"

namespace torchrepro::collector {

// Makes the capture of one failure from a process's journal, and writes the file. The Collector
// decides which failures get a capture, and calls this class on its only thread.
class CaptureWriter {
 public:
  struct Written {
    std::filesystem::path path;
    Capture capture;  // The snapshots have been removed.
  };

  // Returns what is wrong with the capture's batch, if the samples may explain the failure.
  using DefectFinder = std::function<std::optional<BatchDefect>(const Capture&)>;

  // The facts go into every capture.
  CaptureWriter(const std::filesystem::path& folder, Facts facts, DefectFinder find_batch_defect)
      : folder_(folder), facts_(std::move(facts)), find_defect_(std::move(find_batch_defect)) {}

  // Writes the capture, or returns nothing if the process ran no op. `process_is_waiting` means
  // that the process is waiting for requests. It is then asked for the tensors that the journal
  // lacks, and about its samples. Throws if the journal is damaged or no file can be written.
  std::optional<Written> write(const Process& process, const Failure& failure,
                               bool process_is_waiting, std::vector<std::string>& warnings) const;

 private:
  void examine_samples(int socket, const Capture& as_saved, Capture& capture) const;

  CaptureFolder folder_;
  Facts facts_;
  DefectFinder find_defect_;
};

}  // namespace torchrepro::collector
