#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "recorder/journal/journal_layout.h"

namespace torchrepro::collector {

// A place from which the collector can read tensors that a journal lacks, such as large weights,
// after the recorded process has failed.
//
// Only ReadsAfterFailure calls a source, on the Collector's thread, while the capture is written.
// It enforces the limits on total bytes and total time, so a source needs no budget. A source must
// still keep each single read from blocking forever.
class MemorySource {
 public:
  MemorySource() = default;
  MemorySource(const MemorySource&) = delete;
  MemorySource& operator=(const MemorySource&) = delete;
  virtual ~MemorySource() = default;

  // Reads from a storage as it was at `version`. `bytes` selects some runs of the storage, and
  // `into` is filled from the concatenation of those runs, starting `skip` bytes in. A large tensor
  // is read in many calls.
  //
  // Returns false if the source cannot give exactly these bytes, for example because the storage
  // has since been freed or written to. The tensor then stays unsaved.
  [[nodiscard]] virtual bool read(const journal::Version& version,
                                  const journal::StridedBytes& bytes, int64_t skip,
                                  std::span<std::byte> into) = 0;
};

}  // namespace torchrepro::collector
