#pragma once

#include "replayer/replay.h"

// How certainty passes through an op.
namespace torchrepro::replayer {

// How a replay runs an op, compared with how the job did.
struct Manner {
  bool same_device_type;
  bool same_kernel;  // And so the same bits.
  bool by_form;
};

// Of the tensors that it reads, and of the random numbers that it draws.
Certainty certainty_of_inputs(const Capture& capture, const Op& op, Manner manner,
                              const std::function<Certainty(const View&)>& certainty_of);

Certainty certainty_of_results(const Capture& capture, const Op& op, Manner manner,
                               Certainty inputs);

}  // namespace torchrepro::replayer
