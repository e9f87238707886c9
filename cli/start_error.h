#pragma once

#include <string>
#include <vector>

namespace torchrepro::cli {

// Says why starting the user's command failed with this errno, for `record` and `scan`. It suggests
// a fix: "cannot run job.py: it is a Python script; did you mean `python job.py`?"
std::string describe_start_error(const std::vector<std::string>& command, int error);

}  // namespace torchrepro::cli
