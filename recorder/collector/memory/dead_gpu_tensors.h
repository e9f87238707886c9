#pragma once

#include <filesystem>

#include "formats/completion.h"
#include "recorder/collector/memory/live_process.h"

namespace torchrepro::collector {

// Reads the tensors of a capture from the dead GPU of the process that the capture is of.
class DeadGpuTensors final : public DeadDeviceTensors {
 public:
  struct Limits {
    int64_t kept = 0;
    int64_t read = 0;
  };

  // The capture must have been assembled from the process's journal. Temporary files go into
  // `folder`.
  DeadGpuTensors(LiveProcess& process, const Capture& capture, std::filesystem::path folder,
                 Limits limits)
      : process_(process), capture_(capture), folder_(std::move(folder)), limits_(limits) {}

  void note_faulting_op(size_t op) override;
  State state_of(const Wanted& wanted) override;
  std::vector<Blob> read(std::span<const Wanted> wanted) override;
  [[nodiscard]] int64_t most_bytes_kept() const override { return limits_.kept; }
  [[nodiscard]] int64_t most_bytes_read() const override { return limits_.read; }

 private:
  LiveProcess& process_;
  const Capture& capture_;
  std::filesystem::path folder_;
  Limits limits_;
};

}  // namespace torchrepro::collector
