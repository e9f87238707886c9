#pragma once

#include <array>

#include "diagnosis/diagnosis.h"
#include "doctor/rules.h"

namespace torchrepro {

struct Modes {
  Diagnosis cpu;
  Diagnosis gpu;
  Diagnosis blocking;
  Diagnosis without_cudnn;  // Blocking too, unless only the gpu mode fails.

  [[nodiscard]] std::array<std::pair<const char*, const Diagnosis*>, 4> by_name() const {
    return {{{"cpu", &cpu}, {"gpu", &gpu}, {"blocking", &blocking}, {"no_cudnn", &without_cudnn}}};
  }
};

struct Verdict {
  std::string name;  // program, device, cudnn, async, multi_device, environment or not_reproduced
  std::string text;
  std::string next;
};

Modes replay_in_every_mode(const Capture& capture, ReplayOptions options);

Verdict judge_modes(const Capture& capture, const Modes& modes);

}  // namespace torchrepro
