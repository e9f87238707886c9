#pragma once

#include <string>
#include <vector>

#include "diagnosis/diagnosis.h"
#include "diagnosis/phrases.h"

// A diagnosis in the words that the user reads. Text from a capture is made safe to print.
namespace torchrepro {

struct Explanation {
  struct Line {
    std::string label;
    std::string text;
  };
  std::string headline;
  std::vector<Line> lines;
};

// For a replay that the user asked for.
Explanation explain_replay(const Capture& capture, const Diagnosis& diagnosis);

// For a job that has just ended: without a failure, it says what is known and claims no cause.
Explanation explain_job(const Capture& capture, const Diagnosis& diagnosis);

// "label 10 is out of range for 10 classes", or else the error's own message.
std::string headline_of(const Capture& capture, const Failed& failure);

// "target[11] = 10; valid labels are 0 to 9, or -100. 1 of 16 is bad."
std::string describe_offence(const ops::CheckedOperand& operand, const Offence& offence);

// Aligned in two columns.
std::string format_lines(const std::vector<Explanation::Line>& lines);

}  // namespace torchrepro
