#pragma once

#include <string>
#include <vector>

#include "formats/facts.h"

// The rules that find problems in a machine's set-up: its driver, GPU architecture and libraries.
// The rules only read facts, so `doctor` applies them to this machine and the diagnosis applies
// them to a capture.
namespace torchrepro {

// Names the rule that recognises a cuDNN or cuBLAS status as a sign of a full GPU.
constexpr const char* kOutOfMemoryRule = "out_of_memory";

struct Finding {
  std::string rule;
  bool is_problem = false;  // True for a set-up problem, and false for a harmless note.
  std::string text;
  // Tells the user what to do. It is empty for a note.
  std::string next;
};

// Applies every rule to the facts, whose keys are in formats/facts.h. A rule reports nothing if the
// facts that it needs are absent.
std::vector<Finding> examine(const Facts& facts);

}  // namespace torchrepro
