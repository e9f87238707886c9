#pragma once

#include <filesystem>

#include "formats/completion.h"
#include "recorder/collector/memory/live_process.h"

namespace torchrepro::collector {

// Reads the tensors of a capture from the process that the capture is of.
class ProcessTensors final : public JobTensors {
 public:
  struct Limits {
    int64_t kept = 0;
    int64_t read = 0;
  };

  // The capture must have been assembled from the process's journal. Temporary files go into
  // `folder`.
  ProcessTensors(LiveProcess& process, const Capture& capture, std::filesystem::path folder,
                 Limits limits)
      : process_(process), capture_(capture), folder_(std::move(folder)), limits_(limits) {}

  void note_faulting_op(size_t op) override;
  State state_of(const Wanted& wanted) override;
  std::vector<Blob> read(std::span<const Wanted> wanted) override;
  void lend_device(const Device& device) override;
  [[nodiscard]] int64_t most_bytes_kept() const override { return limits_.kept; }
  [[nodiscard]] int64_t most_bytes_read() const override { return limits_.read; }

 private:
  // The children that read a paused process have their own link, because a child may be killed in
  // the middle of a request.
  struct LinkForChildren {
    explicit LinkForChildren(LiveProcess& process)
        : socket(process.link().open_second_socket()),
          memory(link, process.devices(), /*is_ending=*/false) {}

    Descriptor socket;
    ProcessLink link{socket.get()};
    JobMemory memory;
  };

  std::vector<Blob> copy_to_file(std::span<const MemoryRange> ranges);
  std::vector<Blob> read_on_demand(std::span<const MemoryRange> ranges);

  LiveProcess& process_;
  const Capture& capture_;
  std::filesystem::path folder_;
  Limits limits_;
  std::optional<LinkForChildren> children_;
};

}  // namespace torchrepro::collector
