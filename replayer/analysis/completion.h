#pragma once

#include "formats/completion.h"

// Completes a capture while its process still waits: chooses the tensors to read from a dead
// device, and stores the findings that need the whole model. `record` passes these functions to the
// collector. They fork, so the caller must follow the rules in replayer/analysis/replay.h.
namespace torchrepro {

FirstFindings take_first_look(const Capture& capture);

// `device` is null unless a device has died. If the device cannot be read, a fact says why. Returns
// the batch's defect if the process should be asked about its samples again.
std::optional<BatchDefect> complete_capture(Capture& capture, const FirstFindings& first,
                                            JobTensors* device);

}  // namespace torchrepro
