#pragma once

#include <ATen/core/ivalue.h>

#include "recorder/encoding/hooked_op.h"
#include "recorder/journal/journal.h"

// Counts the collectives of each process group in the journal's header, and keeps the latest ones.
// They outlast the windows, since ranks may go different ways long before one of them times out.
namespace torchrepro::recorder {

// Without its number, frame and step. Nothing if the group has no name, by which the ranks' calls
// could be matched. A group may be written in Python, so no lock may be held.
std::optional<Collective> describe_collective(const HookedOp& op,
                                              c10::ArrayRef<c10::IValue> arguments);

// Called under the recording's lock.
class CollectiveLog {
 public:
  explicit CollectiveLog(Journal& journal) : journal_(journal) {}

  void add(const Collective& call);

  // For good. Counts that may have missed a call would show a mismatch where there is none.
  void stop();

 private:
  Journal& journal_;
  uint64_t last_sequence_ = 0;
  bool stopped_ = false;
};

}  // namespace torchrepro::recorder
