#pragma once

#include "recorder/harvest/capture_folder.h"
#include "recorder/harvest/failure.h"
#include "recorder/harvest/process.h"

namespace torchrepro::harvest {

// Makes the capture of one failure from a process's journal, and writes it. The Harvester decides
// which failures get one.
class CaptureWriter {
 public:
  using Facts = decltype(Capture::facts);

  struct Written {
    std::filesystem::path path;
    Capture capture;  // Without its tensors' bytes.
  };

  // The facts go into every capture.
  CaptureWriter(const std::filesystem::path& folder, Facts facts)
      : folder_(folder), facts_(std::move(facts)) {}

  // Nothing if the process ran no op. If it `waits`, it is asked for tensors that the journal
  // lacks. Throws if the journal is damaged or no file can be written.
  std::optional<Written> write(const Process& process, const Failure& failure, bool waits,
                               std::vector<std::string>& warnings) const;

 private:
  CaptureFolder folder_;
  Facts facts_;
};

}  // namespace torchrepro::harvest
