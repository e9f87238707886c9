#include "recorder/collector/socket_memory_source.h"

#include "recorder/journal/collector_protocol.h"

namespace torchrepro::collector {

bool SocketMemorySource::read(const journal::Version& version, const journal::StridedBytes& bytes,
                              int64_t skip, std::span<std::byte> into) {
  if (!is_responding_) return false;
  const protocol::Request request{version, bytes, skip, std::ssize(into)};
  bool found = false;
  is_responding_ = protocol::send_value(socket_, request) &&
                   protocol::receive_value(socket_, found) &&
                   (!found || protocol::receive_bytes(socket_, into));
  return is_responding_ && found;
}

}  // namespace torchrepro::collector
