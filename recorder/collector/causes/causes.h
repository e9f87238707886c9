#pragma once

#include "recorder/collector/failure.h"
#include "recorder/journal/clues.h"

// Works out the Cause of a failure from a process's clues and its trace. The CaptureWriter calls
// `add_cause` for each capture, once the ending has been added and the graphs have been spliced.
// Each of the other functions has a file of its own, and returns nothing without evidence.
namespace torchrepro::collector {

// `with_earlier_steps` returns the same trace with all the steps that the journal still has.
void add_cause(Capture& capture, const Failure& failure, const journal::Clues& clues,
               const std::function<Capture()>& with_earlier_steps);

std::optional<Cause> find_memory_cause(const Capture& capture, const journal::Clues& clues,
                                       const std::function<Capture()>& with_earlier_steps);
// Sets the leak if one growing tensor takes a quarter of the living tensors' bytes.
void add_growing_tensor(OutOfMemory& memory, const Capture& capture, const Device& device,
                        const Capture& with_earlier_steps);
std::optional<Cause> find_autograd_cause(const Capture& capture, const journal::Clues& clues);
std::optional<Cause> find_reducer_cause(const Capture& capture, const journal::Clues& clues);
// `failed` is the index of the op that has rejected its arguments.
std::optional<Cause> find_shape_change(const Capture& capture, size_t failed,
                                       const Capture& with_earlier_steps);

inline Place place_of(const Capture& capture, const Op& op) {
  return {op.frame, op.step, operator_of(capture, op).name};
}

// Returns the number in the capture of the storage that has this id in the journal.
std::optional<uint32_t> storage_with_id(const Capture& capture, uint64_t journal_id);

}  // namespace torchrepro::collector
