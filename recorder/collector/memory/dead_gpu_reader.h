#pragma once

#include "base/sandbox/child.h"
#include "recorder/collector/memory/process_link.h"
#include "recorder/journal/transfer_buffer.h"

namespace torchrepro::collector {

// A child of the collector that reads a job's GPU memory after a fault has killed the job's
// context. The child makes a context of its own, and answers requests of the kind kCopy as a job
// does. The collector itself never uses CUDA, because it must remain able to fork.
class DeadGpuReader {
 public:
  // The error of a copy when no GPU can give the child a context.
  static constexpr std::string_view kNoRoom =
      "the GPU is too full for a second process, or allows only one";

  DeadGpuReader(const DeviceStatus& status, const SharedBlocks& shared,
                const protocol::TransferBuffer& buffer);

  ProcessLink& link() { return link_; }

 private:
  DeadGpuReader(const DeviceStatus& status, const SharedBlocks& shared,
                const protocol::TransferBuffer& buffer, std::pair<Descriptor, Descriptor> sockets);

  Descriptor socket_;
  sandbox::Child child_;
  ProcessLink link_;
};

}  // namespace torchrepro::collector
