#pragma once

#include "formats/sample_question.h"
#include "recorder/collector/capture_folder.h"
#include "recorder/collector/failure.h"
#include "recorder/collector/process.h"

namespace torchrepro::collector {

// Makes the capture of one failure from a process's journal, and writes it. The Collector decides
// which failures get one.
class CaptureWriter {
 public:
  struct Written {
    std::filesystem::path path;
    Capture capture;  // Without its tensors' bytes.
  };

  // Says what is wrong with the capture's batch, if its samples may explain the failure.
  using FaultFinder = std::function<std::optional<Fault>(const Capture&)>;

  // The facts go into every capture.
  CaptureWriter(const std::filesystem::path& folder, Facts facts, FaultFinder find_fault)
      : folder_(folder), facts_(std::move(facts)), find_fault_(std::move(find_fault)) {}

  // Nothing if the process ran no op. If it `waits`, it is asked for tensors that the journal
  // lacks, and about its samples. Throws if the journal is damaged or no file can be written.
  std::optional<Written> write(const Process& process, const Failure& failure, bool waits,
                               std::vector<std::string>& warnings) const;

 private:
  void examine_samples(int socket, const Capture& as_saved, Capture& capture) const;

  CaptureFolder folder_;
  Facts facts_;
  FaultFinder find_fault_;
};

}  // namespace torchrepro::collector
