#pragma once

#include "replayer/replay.h"

// When an error in a replay is the job's failure, and when it is only the replay's own.
namespace torchrepro::replayer {

// Whether the op raised the job's error from its own checks, and did not just pass on a device's.
bool raised_by_itself(const Op& op);

bool repeats_device_error(const Capture& capture, const std::string& message);

// For an error that no offending element explains, on a device that is still alive.
bool error_counts(const Capture& capture, const Op& op, const std::string& message,
                  bool inputs_known);

// The message for an offence that no kernel here can be asked about.
std::string own_message(const ops::CheckedOperand& operand, const Offence& offence);

// "10", "0.25", "nan"
std::string to_string(const Number& number);

// "0 to 9, or -100"
std::string valid_values(const ops::CheckedOperand& operand);

}  // namespace torchrepro::replayer
