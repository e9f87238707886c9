#pragma once

#include "replayer/machine.h"

namespace torchrepro::diagnosis {

// The tensor that holds the bad elements of a failure.
struct Suspect {
  size_t op;
  bool is_output;  // Else the op reads it.
  View view;
  Shape position;  // Of the first.
  bool alone;      // Whether there is no other.
  std::function<at::Tensor(const at::Tensor& values)> offending;
};

// Nothing if no one element is to blame.
std::optional<Suspect> suspect_of(const Capture& capture, const Failed& failure);

// Replays what leads to the suspect, and leaves it in the machine's memory. `before` sees each op
// that runs, just before it does; `loaded` sees every op, once what was saved for it is loaded.
void replay_to(const Suspect& suspect, replayer::Machine& machine,
               const replayer::Machine::Visit& before, const replayer::Machine::Visit& loaded = {});

}  // namespace torchrepro::diagnosis
