#pragma once

#include <ATen/core/ivalue.h>

#include "recorder/encoding/hooked_op.h"
#include "recorder/journal/journal.h"

// Counts the collectives of each process group in the journal's header, and keeps the latest calls.
// The log outlasts the windows, because ranks may diverge long before one of them times out. The
// dispatcher hook feeds it on the thread that calls the collective.
namespace torchrepro::recorder {

// Describes a call of a collective, except for its number, frame and step. Returns nullopt if the
// process group has no name, because the ranks' calls are matched by that name. The caller must
// hold no lock, since a process group may be implemented in Python.
std::optional<Collective> describe_collective(const HookedOp& op,
                                              c10::ArrayRef<c10::IValue> arguments);

// Writes the calls into the header. The Recording calls it under the recording's lock.
class CollectiveLog {
 public:
  explicit CollectiveLog(Journal& journal) : journal_(journal) {}

  void add(const Collective& call);

  // Clears the log and ignores all later calls. Counts that may have missed a call would show a
  // false mismatch between ranks.
  void stop();

 private:
  Journal& journal_;
  uint64_t last_sequence_ = 0;
  bool stopped_ = false;
};

}  // namespace torchrepro::recorder
