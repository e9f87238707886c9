#pragma once

#include <map>
#include <string>
#include <vector>

namespace torchrepro {

using Facts = std::map<std::string, std::string, std::less<>>;

struct Finding {
  std::string rule;
  bool fault = false;  // Else it is only a note.
  std::string text;
  std::string next;
};

// What is wrong with a set-up, from the keys of formats/facts.h. A rule whose facts are absent
// says nothing.
std::vector<Finding> examine(const Facts& facts);

struct Checkup {
  Facts facts;
  std::string device;  // Empty if there is no accelerator that works.
  std::string error;   // Of one small convolution and one matrix product on it.
};

// Gathers this machine's facts, in a child process.
Checkup check_this_machine();

}  // namespace torchrepro
