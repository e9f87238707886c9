#pragma once

#include "recorder/collector/memory_source.h"

namespace torchrepro::collector {

// Reads tensors from the failed process itself, over its socket. The process must be waiting for
// requests: see recorder/journal/collector_protocol.h. Once the process has stopped responding,
// every read fails at once.
class SocketMemorySource final : public MemorySource {
 public:
  // The caller keeps the socket open.
  explicit SocketMemorySource(int socket) : socket_(socket) {}

  [[nodiscard]] bool read(const journal::Version& version, const journal::StridedBytes& bytes,
                          int64_t skip, std::span<std::byte> into) override;

 private:
  int socket_;
  bool is_responding_ = true;
};

}  // namespace torchrepro::collector
