#pragma once

#include <string>
#include <vector>

#include "formats/facts.h"

// The rules about a set-up. They only read facts, so they serve for this machine and for a capture.
namespace torchrepro {

// The rule that takes a status of cuDNN or cuBLAS for a full GPU.
constexpr const char* kOutOfMemoryRule = "out_of_memory";

struct Finding {
  std::string rule;
  bool fault = false;  // Else it is only a note.
  std::string text;
  std::string next;
};

// What is wrong with a set-up, from the keys of formats/facts.h. A rule whose facts are absent
// says nothing.
std::vector<Finding> examine(const Facts& facts);

}  // namespace torchrepro
