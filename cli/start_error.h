#pragma once

#include <string>
#include <vector>

namespace torchrepro::cli {

// Says why the user's command could not be started with this errno, and which command was probably
// meant: "cannot run job.py: it is a Python script; did you mean `python job.py`?"
std::string describe_start_error(const std::vector<std::string>& command, int error);

}  // namespace torchrepro::cli
